/* How far a right result may lie from the reference. docs/accuracy.md derives these bounds. */
#ifndef CVY_REF_BOUND_H
#define CVY_REF_BOUND_H

#include "core/solver.h"
#include "ref/nearby.h"

/* What is known of the inputs as a whole. */
typedef struct cvy_data_facts {
    double x_peak, w_peak; /* no finite element is larger in magnitude */
    double quantum;        /* if not 0, every product is a small whole multiple of this */
    bool integers;         /* x and w are integers under 2^11 */
    bool non_finite;       /* x or w has a NaN or an infinity */
    bool absorbs; /* tiny terms follow huge ones of their sign, so their roundings all go one way */
} cvy_data_facts;

/* What a result is held to. */
typedef struct cvy_tolerance {
    cvy_accuracy accuracy;
    cvy_data_facts data;
    const cvy_weighting *weighting; /* for dw, and for our solvers with `gain` or `split` */
    const cvy_nearby *nearby;       /* for a foreign one with `gain`, within its reach */
} cvy_tolerance;

typedef enum cvy_match {
    CVY_MATCH,
    CVY_MATCH_LOST_NAN, /* a NaN was lost by a candidate that says it may */
    CVY_MISMATCH
} cvy_match;

typedef struct cvy_comparison {
    cvy_match match;
    double bound;
    double error_over_bound; /* infinite for a wrong NaN or infinity */
} cvy_comparison;

/* Whether the problem's math admits a candidate that rounds so. */
bool cvy_math_admits(const convoy_problem *normal, const cvy_accuracy *accuracy, cvy_reason *why);

cvy_comparison cvy_compare(const cvy_reference *r, const cvy_tolerance *tolerance,
                           const cvy_point *output, const cvy_exact *exact, double got);

cvy_comparison cvy_compare_bias_gradient(const cvy_reference *r, const cvy_tolerance *tolerance,
                                         const cvy_exact *exact, double got);

#endif
