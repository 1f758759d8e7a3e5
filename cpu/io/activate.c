/* Activations of a microkernel's vectors. Compiled once for each instruction set. */

/* Each is one long chain, so several must be interleaved to keep the vector units busy. */
#if !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "cpu/io/activate.h"

enum { CHAINS = 4 };

CVY_INLINE void activate_group(float *values, int count, int lanes, const cvy_activation *a)
{
    vec v[CHAINS];
    CVY_UNROLL
    for (int i = 0; i < count; i++)
        v[i] = vec_load_as(values, CONVOY_F32, i * VEC_LANES, lanes);
    vec_activate_all(v, count, a);
    CVY_UNROLL
    for (int i = 0; i < count; i++)
        vec_store_as(values, CONVOY_F32, i * VEC_LANES, v[i], lanes);
}

void cvy_activate(float *values, int64_t count, const cvy_activation *a)
{
    const cvy_activation activation = *a;
    for (; count >= CHAINS * VEC_LANES; count -= CHAINS * VEC_LANES, values += CHAINS * VEC_LANES)
        activate_group(values, CHAINS, VEC_LANES, &activation);
    if (count >= 2 * VEC_LANES) {
        activate_group(values, 2, VEC_LANES, &activation);
        count -= 2 * VEC_LANES;
        values += 2 * VEC_LANES;
    }
    for (; count > 0; count -= VEC_LANES, values += VEC_LANES)
        activate_group(values, 1, vec_count(count), &activation);
}

/* Vectors from `first` on. `whole` promises that they have all their lanes. */
CVY_INLINE void store_group(const vec *sums, vec scale, vec bias, const cvy_vector_targets *to,
                            const cvy_activation *a, int64_t first, int count, bool whole)
{
    const int lanes = whole ? VEC_LANES : vec_count(to->lanes - first * to->lane_step);
    vec v[CHAINS];
    CVY_UNROLL
    for (int i = 0; i < count; i++)
        v[i] = vec_fma(sums[first + i], scale, bias);
    if (to->residual) {
        CVY_UNROLL
        for (int i = 0; i < count; i++)
            v[i] += vec_load_as(to->residual, CONVOY_F32, (first + i) * to->residual_step, lanes);
    }
    vec_activate_all(v, count, a);
    CVY_UNROLL
    for (int i = 0; i < count; i++)
        vec_store_as(to->y, CONVOY_F32, (first + i) * to->y_step, v[i], lanes);
}

void cvy_vector_epilogue(const vec *sums, vec scale, vec bias, const cvy_vector_targets *to,
                         const cvy_activation *a)
{
    const cvy_vector_targets targets = *to;
    const cvy_activation activation = *a;
    int64_t i = 0;
    if (targets.lanes - (targets.count - 1) * targets.lane_step >= VEC_LANES) {
        for (; i + CHAINS <= targets.count; i += CHAINS)
            store_group(sums, scale, bias, &targets, &activation, i, CHAINS, true);
        if (i + 2 <= targets.count) {
            store_group(sums, scale, bias, &targets, &activation, i, 2, true);
            i += 2;
        }
    }
    for (; i < targets.count; i++)
        store_group(sums, scale, bias, &targets, &activation, i, 1, false);
}
