/* Copies a matrix of any type and strides into lines of f32. For microkernel files only. */
#ifndef CVY_CPU_IO_COPY_H
#define CVY_CPU_IO_COPY_H

#include "cpu/simd/vector.h"

/* Fewer lines than this move faster one element at a time. */
enum { LEAST_TO_TRANSPOSE = VEC_LANES == 4 ? 3 : 5 };

/* to[line * to_line + i] = from[line * from_line + i * from_step] */
typedef struct {
    const void *from;
    int64_t from_line, from_step;
    float *to;
    int64_t to_line;
    int64_t lines, length;
    bool no_gaps; /* what a stride of 2 or 4 passes over may be read */
} cvy_matrix_copy;

#define cvy_copy_matrix CVY_ISA_NAME(cvy_copy_matrix)

/* May rewrite *m as a simpler copy of the same elements. */
void cvy_copy_matrix(cvy_matrix_copy *m, convoy_dtype dtype);

CVY_INLINE vec load_evens(const void *from, convoy_dtype dtype, int64_t index, int count)
{
    const int span = 2 * count - 1;
    return vec_even(vec_load_as(from, dtype, index, vec_count(span)),
                    vec_load_as(from, dtype, index + VEC_LANES, vec_count(span - VEC_LANES)));
}

/* `count` elements that lie 1, 2 or 4 apart. */
CVY_INLINE vec load_spaced(const void *from, convoy_dtype dtype, int64_t index, int spacing,
                           int count)
{
    if (spacing == 1)
        return vec_load_as(from, dtype, index, count);
    if (spacing == 2)
        return load_evens(from, dtype, index, count);
    const int span = 2 * count - 1;
    return vec_even(load_evens(from, dtype, index, vec_count(span)),
                    load_evens(from, dtype, index + 2 * VEC_LANES, vec_count(span - VEC_LANES)));
}

CVY_INLINE void copy_spaced(float *to, int64_t to_step, const void *from, convoy_dtype dtype,
                            int64_t start, int64_t from_step, int64_t count)
{
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
        CVY_UNROLL
        for (int j = 0; j < 4; j++)
            to[(i + j) * to_step] = cvy_load(from, dtype, start + (i + j) * from_step);
    }
    for (; i < count; i++)
        to[i * to_step] = cvy_load(from, dtype, start + i * from_step);
}

#endif
