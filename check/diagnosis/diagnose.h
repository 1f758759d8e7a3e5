/* Says whether a y is right, and why it differs. docs/diagnose.md describes the method. */
#ifndef CVY_CHECK_DIAGNOSIS_DIAGNOSE_H
#define CVY_CHECK_DIAGNOSIS_DIAGNOSE_H

#include "check/diagnosis/map.h"
#include "check/diagnosis/search.h"
#include "dispatch/context.h"

typedef struct cvy_case {
    const convoy_problem *normal;
    convoy_tensors inputs; /* and any statistics or dbias */
    const void *y;         /* or dx, or dw */
    const cvy_pool *pool;
    int64_t budget;               /* products for one pass of the reference; 0 for the usual */
    const convoy_context *screen; /* if set, its CPU solvers look for suspects in all of y */
    const cvy_point *suspect;     /* may be NULL */
    const cvy_data_facts *facts;  /* NULL if not known */
} cvy_case;

/* The errors that are left under one more hypothesis. */
typedef struct cvy_step_taken {
    char text[160];
    double relative_rms, share_wrong;
} cvy_step_taken;

typedef struct cvy_diagnosis {
    cvy_causes causes;
    cvy_causes faults; /* those that the problem's math does not admit: y is right without any */
    char details[CVY_CAUSE_COUNT][512];
    cvy_width precision; /* the narrowest type that operands or sums went through */
    double effective_bits;

    convoy_problem problem;
    int64_t outputs, recomputed;
    bool screened;
    /* Against the problem as stated. */
    cvy_point worst;
    double got, expected, bound, error_over_bound;

    int step_count;
    cvy_step_taken steps[CVY_MAX_CHOSEN + 2];
    bool map_is_of_remainder;
    cvy_map map;
} cvy_diagnosis;

convoy_status cvy_diagnose(const cvy_case *c, cvy_diagnosis *d, cvy_reason *why);

/* For people. */
void cvy_diagnosis_write(const cvy_diagnosis *d, FILE *out);

#endif
