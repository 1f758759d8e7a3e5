/* Plans: made from the planner's choice or from any candidate of a survey, packed and run. */
#ifndef CVY_DISPATCH_PLAN_H
#define CVY_DISPATCH_PLAN_H

#include "dispatch/buffers.h"
#include "dispatch/planner.h"

struct convoy_plan {
    cvy_plan core; /* core.candidate.solver does nothing for an empty batch */
    const convoy_context *context;
    cvy_entry entry;
    cvy_buffers buffers;
    convoy_plan_options options;
    char wanted_solver[CONVOY_SOLVER_NAME_SIZE]; /* what options.solver points to */
};

/* The planner's choice. convoy_plan_destroy() frees it. */
convoy_status cvy_plan_create(const cvy_query *query, convoy_plan **plan, cvy_reason *why);

/* A plan for a viable entry of that query's survey. A vendor may still decline. */
convoy_status cvy_plan_from_entry(const cvy_query *query, const cvy_entry *entry,
                                  convoy_plan **plan, cvy_reason *why);

/* convoy_pack() and convoy_run(), giving the reason by argument. */
convoy_status cvy_pack(const convoy_plan *plan, const void *w, void *packed, void *stream,
                       cvy_reason *why);
convoy_status cvy_run(const convoy_plan *plan, const convoy_run_args *args, cvy_reason *why);
convoy_status cvy_run_observed(const convoy_plan *plan, const convoy_run_args *args,
                               cvy_observer *observer, cvy_reason *why);

/* The share of a run that only converts layout, measured on arguments that a run has accepted. */
convoy_status cvy_conversion_share(const convoy_plan *plan, const convoy_run_args *args,
                                   double *share, cvy_reason *why);

#endif
