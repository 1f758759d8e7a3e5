/* Activations and the prologue in f64, with the errors that a kernel's may have. */
#ifndef CVY_REF_ACTIVATION_H
#define CVY_REF_ACTIVATION_H

#include "core/shape.h"

#define CVY_UNIT 0x1p-24 /* u: the largest relative error of one rounding to f32 */

/* The largest relative error of one rounding to a type. */
double cvy_type_unit(convoy_dtype dtype);

/* The problem's own activation, where `alpha` is its slope or that of one channel of a PReLU. */
double cvy_reference_activate(const convoy_problem *p, double alpha, double v);

static inline double cvy_reference_activation(const convoy_problem *p, double v)
{
    return cvy_reference_activate(p, p->alpha, v);
}

double cvy_steepest_slope(convoy_act act, double alpha);

/* A smooth activation's error is absolute, as in 1 + erf(v): some units of this. 0 for others. */
double cvy_smooth_error_scale(convoy_act act, double alpha, double argument);

/* An activation's own error, where its result is to be rounded to dtype. */
double cvy_activation_bound(convoy_act act, double alpha, convoy_dtype dtype, double argument,
                            double value);

/* An input after the prologue. A right kernel's may differ by `doubt`, which is infinite where it
 * may be a NaN. */
typedef struct cvy_input {
    double value, doubt;
} cvy_input;

static inline bool cvy_asks_for_prologue(const convoy_problem *p)
{
    return p->pre_scale || p->pre_bias || p->pre_act != CONVOY_ACT_NONE;
}

cvy_input cvy_reference_prologue(const convoy_problem *p, double scale, double x, double bias);

#endif
