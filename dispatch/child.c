/* Lists, prepares and runs the child plans of rewriting solvers. */
#include "dispatch/child.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dispatch/solvers.h"

/* The same bytes stand for another filter in the child, so the two formats differ. This turns
 * either into the other. */
static uint64_t translate_format(uint64_t format)
{
    return format ? format ^ UINT64_C(0x9e3779b97f4a7c15) : 0;
}

typedef struct {
    cvy_offers offers;
    cvy_offers *parents;
    const cvy_solver *child;
    int count;
} relay;

static void pass_on(cvy_offers *offers, const cvy_candidate *child)
{
    relay *r = (relay *)offers;
    cvy_candidate candidate = *child;
    snprintf(candidate.variant, sizeof candidate.variant, "%.24s:%.70s", r->child->name,
             child->variant);
    candidate.weight_format = translate_format(child->weight_format);
    cvy_offer(r->parents, &candidate);
    r->count++;
}

/* Children compute: they are not rewritten again, and are never the reference. */
static bool can_be_child(const cvy_solver *parent, const cvy_solver *solver)
{
    return solver->device == parent->device && solver->run != cvy_run_child && !solver->named_only;
}

bool cvy_list_children(const cvy_solver *parent, const cvy_request *request,
                       const convoy_problem *rewritten, cvy_offers *offers, cvy_reason *why)
{
    cvy_problem problem;
    cvy_lower(rewritten, &problem);
    cvy_request child = *request;
    child.problem = &problem;
    child.given = rewritten;
    child.weight_format = translate_format(request->weight_format);
    relay r = {{pass_on}, .parents = offers};
    for (int i = 0; (r.child = cvy_solver_at(i)); i++)
        if (can_be_child(parent, r.child) && cvy_is_capable(&r.child->capabilities, &problem, why))
            r.child->list(&child, &r.offers, why);
    return r.count > 0 || cvy_decline(why, "no solver takes the rewritten problem");
}

static cvy_candidate child_of(const cvy_candidate *parent)
{
    cvy_candidate child = *parent;
    const size_t length = strcspn(parent->variant, ":");
    for (int i = 0; (child.solver = cvy_solver_at(i)); i++)
        if (strncmp(child.solver->name, parent->variant, length) == 0 &&
            child.solver->name[length] == '\0')
            break;
    snprintf(child.variant, sizeof child.variant, "%s", parent->variant + length + 1);
    child.weight_format = translate_format(parent->weight_format);
    return child;
}

convoy_status cvy_prepare_child(cvy_plan *plan, const convoy_problem *rewritten, cvy_reason *why)
{
    cvy_plan *child = malloc(sizeof *child);
    if (!child)
        return cvy_no_memory(why, "a child plan");
    *child = *plan;
    child->given = *rewritten;
    child->candidate = child_of(&plan->candidate);
    cvy_lower(rewritten, &child->problem);
    const cvy_solver *solver = child->candidate.solver;
    const convoy_status status = solver->prepare ? solver->prepare(child, why) : CONVOY_OK;
    if (status == CONVOY_OK)
        plan->state = child;
    else
        free(child);
    return status;
}

convoy_status cvy_pack_child(const cvy_plan *plan, const void *w, void *packed, void *stream,
                             cvy_reason *why)
{
    const cvy_plan *child = plan->state;
    return child->candidate.solver->pack(child, w, packed, stream, why);
}

convoy_status cvy_run_child(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    const cvy_plan *child = plan->state;
    return child->candidate.solver->run(child, args, why);
}

void cvy_describe_child(const cvy_plan *plan, cvy_description *description)
{
    const cvy_plan *child = plan->state;
    if (child->candidate.solver->describe)
        child->candidate.solver->describe(child, description);
}

void cvy_release_child(cvy_plan *plan)
{
    cvy_release_state(plan->state);
    free(plan->state);
}
