/* The epilogue of sums that a microkernel holds in vectors. A kernel inlines at most a scale, a
 * bias, a residual and a clamp or leak; every longer activation is a call to these. They take the
 * activations of cvy_kernels_can_apply(). For microkernel files only. */
#ifndef CVY_CPU_IO_ACTIVATE_H
#define CVY_CPU_IO_ACTIVATE_H

#include "cpu/io/activation.h"

/* Where vector i goes: to y + i * y_step, with lanes - i * lane_step lanes or all. */
typedef struct cvy_vector_targets {
    float *y;
    const float *residual; /* may be NULL */
    int64_t y_step, residual_step;
    int64_t count, lanes, lane_step;
} cvy_vector_targets;

#define cvy_activate CVY_ISA_NAME(cvy_activate)
#define cvy_vector_epilogue CVY_ISA_NAME(cvy_vector_epilogue)

/* In place. */
void cvy_activate(float *values, int64_t count, const cvy_activation *a);

/* Stores act(sums[i] * scale + bias + residual). */
void cvy_vector_epilogue(const vec *sums, vec scale, vec bias, const cvy_vector_targets *to,
                         const cvy_activation *a);

/* In place, on a constant count of vectors that otherwise stay in registers. */
CVY_INLINE void vec_activate_registers(vec *v, int count, const cvy_activation *a)
{
    if (a->act == CONVOY_ACT_NONE)
        return;
    if (cvy_act_clamps(a->act)) {
        CVY_UNROLL
        for (int i = 0; i < count; i++)
            v[i] = vec_clamp(v[i], a->low, a->high);
        return;
    }
    vec spilled[VEC_REGISTERS];
    CVY_UNROLL
    for (int i = 0; i < count; i++)
        spilled[i] = v[i];
    cvy_activate((float *)spilled, count * VEC_LANES, a);
    CVY_UNROLL
    for (int i = 0; i < count; i++)
        v[i] = spilled[i];
}

#endif
