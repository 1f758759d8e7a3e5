/* The long activations of an array. Compiled once for each instruction set. */

/* Each is one long chain, so several must be interleaved to keep the vector units busy. */
#if !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "cpu/smooth.h"

#include "cpu/simd/activation.h"

enum { CHAINS = 4 };

CVY_INLINE void activate(float *values, int64_t vectors, convoy_act act, float alpha)
{
    for (; vectors >= CHAINS; vectors -= CHAINS, values += CHAINS * VEC_LANES) {
        CVY_UNROLL
        for (int i = 0; i < CHAINS * VEC_LANES; i += VEC_LANES)
            vec_store(values + i, vec_activate(vec_load(values + i), act, alpha));
    }
    for (; vectors > 0; vectors--, values += VEC_LANES)
        vec_store(values, vec_activate(vec_load(values), act, alpha));
}

void CVY_ISA_NAME(cvy_activate_smoothly)(float *values, int64_t vectors, convoy_act act,
                                         float alpha)
{
    if (act == CONVOY_ACT_GELU)
        activate(values, vectors, CONVOY_ACT_GELU, 0);
    else if (act == CONVOY_ACT_SILU)
        activate(values, vectors, CONVOY_ACT_SILU, 0);
    else if (act == CONVOY_ACT_SIGMOID)
        activate(values, vectors, CONVOY_ACT_SIGMOID, 0);
    else if (act == CONVOY_ACT_TANH)
        activate(values, vectors, CONVOY_ACT_TANH, 0);
    else if (act == CONVOY_ACT_HARDSWISH)
        activate(values, vectors, CONVOY_ACT_HARDSWISH, 0);
    else
        activate(values, vectors, act, alpha);
}
