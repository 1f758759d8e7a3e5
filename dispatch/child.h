/* Child plans. A rewriting solver turns its problem into another that gives the same y from the
 * same buffers, and offers the candidates that the other solvers have for that. */
#ifndef CVY_DISPATCH_CHILD_H
#define CVY_DISPATCH_CHILD_H

#include "core/solver.h"

/* A candidate's variant is its child's whole name. `rewritten` is in normal form. */
bool cvy_list_children(const cvy_solver *parent, const cvy_request *request,
                       const convoy_problem *rewritten, cvy_offers *offers, cvy_reason *why);

/* Makes the child plan that the candidate names, as plan->state. */
convoy_status cvy_prepare_child(cvy_plan *plan, const convoy_problem *rewritten, cvy_reason *why);

/* The rest of a solver whose state is a child plan. */
convoy_status cvy_pack_child(const cvy_plan *plan, const void *w, void *packed, void *stream,
                             cvy_reason *why);
convoy_status cvy_run_child(const cvy_plan *plan, const cvy_args *args, cvy_reason *why);
void cvy_describe_child(const cvy_plan *plan, cvy_description *description);
void cvy_release_child(cvy_plan *plan);

#endif
