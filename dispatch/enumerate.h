/* Asks each solver that a query admits for its candidates. */
#ifndef CVY_DISPATCH_ENUMERATE_H
#define CVY_DISPATCH_ENUMERATE_H

#include "dispatch/context.h"

typedef struct cvy_query {
    const convoy_context *context;
    const convoy_problem *problem; /* in normal form */
    convoy_plan_options options;
    cvy_breadth breadth;
} cvy_query;

typedef struct cvy_listener {
    /* `barred` is NULL, or says which of the query's options rules the candidate out. */
    void (*offered)(struct cvy_listener *listener, const cvy_candidate *candidate,
                    const char *barred);
    /* `solver` is NULL for a vendor whose module is not loaded. */
    void (*declined)(struct cvy_listener *listener, const char *name, const cvy_solver *solver,
                     const char *reason);
} cvy_listener;

/* Fails where options.solver names none of the solvers for the context's devices. */
convoy_status cvy_enumerate(const cvy_query *query, cvy_listener *listener, cvy_reason *why);

/* solver:variant */
void cvy_candidate_name(const cvy_candidate *candidate, char name[CONVOY_SOLVER_NAME_SIZE]);

/* NULL for a GPU that is only described. */
const cvy_device *cvy_context_device(const convoy_context *context, convoy_device kind);

#endif
