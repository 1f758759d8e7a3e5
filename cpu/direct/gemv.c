/* One pixel times several panels of weights. Compiled once for each instruction set. */
#include "cpu/direct/gemv.h"

#include "cpu/simd/vector.h"

enum { DEPTH = 4 }; /* the rows that a panel takes before the next has its turn */

CVY_INLINE void add_to_vector(const vec x[DEPTH], int depth, const float *weights, int64_t pitch,
                              float *sums, int lanes)
{
    vec sum = vec_load(sums);
    CVY_UNROLL
    for (int i = 0; i < depth; i++)
        sum = vec_fma(x[i], vec_load_as(weights, CONVOY_F32, i * pitch, lanes), sum);
    vec_store(sums, sum);
}

CVY_INLINE void add_rows(const cvy_gemv_job *job, int64_t first, int depth)
{
    vec x[DEPTH];
    CVY_UNROLL
    for (int i = 0; i < depth; i++)
        x[i] = vec_splat(job->x[job->offsets[first + i]]);
    for (int p = 0; p < job->panel_count; p++) {
        const cvy_gemv_panel panel = job->panels[p];
        const float *weights = panel.weights + first * panel.n;
        int64_t i = 0;
        for (; i + VEC_LANES <= panel.n; i += VEC_LANES)
            add_to_vector(x, depth, weights + i, panel.n, panel.sums + i, VEC_LANES);
        if (i < panel.n)
            add_to_vector(x, depth, weights + i, panel.n, panel.sums + i, (int)(panel.n - i));
    }
}

static void multiply(const cvy_gemv_job *job)
{
    int64_t first = 0;
    for (; first + DEPTH <= job->k; first += DEPTH)
        add_rows(job, first, DEPTH);
    for (; first < job->k; first++)
        add_rows(job, first, 1);
}

const cvy_gemv_kernel CVY_ISA_NAME(cvy_gemv) = multiply;
