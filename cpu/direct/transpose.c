/* Transposes squares of weights straight into their steps of a panel. */
#include "cpu/direct/transpose.h"

#include "cpu/simd/vector.h"

/* The hardware follows neither so many rows of w, nor the scattered steps. */
enum { FETCHED_BYTES = 256, FETCHED_STEPS = CVY_STEPS_AHEAD - CVY_LINE_FLOATS };

CVY_INLINE void transpose_square(const cvy_panel_job *job, convoy_dtype dtype, int64_t k, int64_t i,
                                 int columns, int count)
{
    vec square[VEC_LANES];
    const int64_t bytes = cvy_element_bytes(dtype);
    const char *row = (const char *)job->w + (k * job->pitch + i) * bytes;
    CVY_UNROLL
    for (int j = 0; j < VEC_LANES; j++, row += job->pitch * bytes) {
        square[j] = j < columns ? vec_load_as(row, dtype, 0, count) : vec_zero();
        if (j < columns)
            vec_prefetch_l2(row + FETCHED_BYTES);
    }
    vec_transpose(square);
    float *to = job->to + k;
    CVY_UNROLL
    for (int j = 0; j < VEC_LANES; j++)
        if (j < count) {
            vec_store_as(to, CONVOY_F32, job->steps[i + j] * job->columns, square[j], columns);
            if (columns == CVY_LINE_FLOATS || j % 2 == 0)
                vec_prefetch_l2(to + job->steps[i + j + FETCHED_STEPS] * job->columns);
        }
}

static void transpose(const cvy_panel_job *given)
{
    const cvy_panel_job job = *given;
    for (int64_t i = 0; i < job.count; i += VEC_LANES)
        for (int64_t k = 0; k < job.columns; k += VEC_LANES) {
            const int columns = vec_count(job.columns - k), count = vec_count(job.count - i);
            if (job.dtype != CONVOY_F32 || count < VEC_LANES)
                transpose_square(&job, job.dtype, k, i, columns, count);
            else if (columns < VEC_LANES)
                transpose_square(&job, CONVOY_F32, k, i, columns, VEC_LANES);
            else
                transpose_square(&job, CONVOY_F32, k, i, VEC_LANES, VEC_LANES);
        }
}

const cvy_panel_kernel CVY_ISA_NAME(cvy_panel_transposer) = {transpose};
