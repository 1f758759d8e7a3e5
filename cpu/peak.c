/* Independent chains of multiply-adds, enough for two ports with a latency of up to six. */
#include "cpu/peak.h"

#include "cpu/simd/vector.h"

enum { CHAINS = 12 };

static float run(int64_t steps, float factor)
{
    const vec step = vec_splat(factor);
    vec sums[CHAINS], total = vec_zero();
    CVY_UNROLL
    for (int i = 0; i < CHAINS; i++)
        sums[i] = vec_splat((float)i);
    for (int64_t n = 0; n < steps; n++) {
        CVY_UNROLL
        for (int i = 0; i < CHAINS; i++)
            sums[i] = vec_fma(sums[i], step, step);
    }
    CVY_UNROLL
    for (int i = 0; i < CHAINS; i++)
        total += sums[i];
    return vec_sum(total);
}

const cvy_peak_kernel CVY_ISA_NAME(cvy_peak) = {2 * CHAINS * VEC_LANES, run};
