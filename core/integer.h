/* Integer tensor elements one at a time: u8, s8 and s32. */
#ifndef CVY_CORE_INTEGER_H
#define CVY_CORE_INTEGER_H

#include "core/element.h"
#include "core/shape.h"

static inline int32_t cvy_integer_min(convoy_dtype dtype)
{
    return dtype == CONVOY_U8 ? 0 : dtype == CONVOY_S8 ? INT8_MIN : INT32_MIN;
}

static inline int32_t cvy_integer_max(convoy_dtype dtype)
{
    return dtype == CONVOY_U8 ? UINT8_MAX : dtype == CONVOY_S8 ? INT8_MAX : INT32_MAX;
}

static inline int32_t cvy_load_integer(const void *tensor, convoy_dtype dtype, int64_t index)
{
    return dtype == CONVOY_U8   ? ((const uint8_t *)tensor)[index]
           : dtype == CONVOY_S8 ? ((const int8_t *)tensor)[index]
                                : ((const int32_t *)tensor)[index];
}

/* The value must be in the type's range. */
static inline void cvy_store_integer(void *tensor, convoy_dtype dtype, int64_t index, int32_t value)
{
    if (dtype == CONVOY_S32)
        ((int32_t *)tensor)[index] = value;
    else
        ((uint8_t *)tensor)[index] = (uint8_t)value;
}

/* An element of any type. */
static inline double cvy_load_number(const void *tensor, convoy_dtype dtype, int64_t index)
{
    return cvy_is_integer(dtype) ? (double)cvy_load_integer(tensor, dtype, index)
                                 : (double)cvy_load(tensor, dtype, index);
}

/* A float is rounded. An integer must be one that the type holds. */
static inline void cvy_store_number(void *tensor, convoy_dtype dtype, int64_t index, double value)
{
    if (cvy_is_integer(dtype))
        cvy_store_integer(tensor, dtype, index, (int32_t)value);
    else
        cvy_store(tensor, dtype, index, (float)value);
}

#endif
