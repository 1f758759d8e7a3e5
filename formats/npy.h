/* NumPy's .npy files. */
#ifndef CVY_FORMATS_NPY_H
#define CVY_FORMATS_NPY_H

#include <stdio.h>

#include "core/error.h"

/* In C order and the host's byte order. The caller frees data. */
typedef struct cvy_array {
    int dims;
    int64_t shape[CONVOY_MAX_DIMS];
    int64_t elements;
    convoy_dtype dtype;
    void *data;
    int stored_bits;    /* of the file's type */
    int64_t rounded;    /* elements that dtype could not hold exactly */
    int64_t overflowed; /* those of them that were finite, but beyond its range */
    double largest_overflow;
} cvy_array;

/* Reads float16, float32 or float64, in either order and byte order, as dtype. An integer dtype
 * takes integers of any width instead. */
convoy_status cvy_npy_read(const char *path, convoy_dtype dtype, cvy_array *array, cvy_reason *why);
convoy_status cvy_npy_read_stream(FILE *file, convoy_dtype dtype, cvy_array *array,
                                  cvy_reason *why);

/* Writes bf16 as float32. The old file survives a failure. */
convoy_status cvy_npy_write(const char *path, const cvy_array *array, cvy_reason *why);

#endif
