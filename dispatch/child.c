/* Lists, prepares and runs the child plans of rewriting solvers. */
#include "dispatch/child.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/mix.h"
#include "dispatch/solvers.h"

convoy_status cvy_rewrite_as(const convoy_problem *given, cvy_rewrite *rewrite, cvy_reason *why)
{
    convoy_problem normal;
    const convoy_status status = cvy_normalise(given, &normal, why);
    if (status != CONVOY_OK)
        return status;
    *rewrite = (cvy_rewrite){.given = normal, .runs = 1};
    cvy_lower(&normal, &rewrite->problem);
    return CONVOY_OK;
}

static uint64_t hash_text(uint64_t hash, const char *text)
{
    for (; text && *text; text++)
        hash = cvy_mix(hash + (unsigned char)*text);
    return hash;
}

/* Where the same bytes stand for another filter in the child, the two formats differ. This turns
 * either into the other. A parent that leaves w alone shares its child's formats. The op counts,
 * since a convolution and a transposed layer can have one child and yet read w differently. */
static uint64_t translate_format(const cvy_solver *parent, const cvy_problem *p,
                                 const cvy_rewrite *rewrite, uint64_t format)
{
    const cvy_problem *child = &rewrite->problem;
    const bool same_filter = rewrite->packed_bytes == 0 && child->pass == p->pass &&
                             memcmp(child->kernel, p->kernel, sizeof p->kernel) == 0 &&
                             memcmp(&child->w, &p->w, sizeof p->w) == 0;
    if (format == 0 || same_filter)
        return format;
    return format ^ hash_text(hash_text(p->op, parent->name), rewrite->label);
}

typedef struct {
    cvy_offers offers;
    cvy_offers *parents;
    const cvy_solver *parent, *child;
    const cvy_problem *problem;
    const cvy_rewrite *rewrite;
    int count;
} relay;

static void pass_on(cvy_offers *offers, const cvy_candidate *child)
{
    relay *r = (relay *)offers;
    const cvy_rewrite *rewrite = r->rewrite;
    cvy_candidate candidate = *child;
    if (snprintf(candidate.variant, sizeof candidate.variant, "%s%s%s:%s",
                 rewrite->label ? rewrite->label : "", rewrite->label ? "/" : "", r->child->name,
                 child->variant) >= (int)sizeof candidate.variant)
        return;
    candidate.seconds = child->seconds * (double)rewrite->runs + rewrite->seconds;
    candidate.workspace_bytes += cvy_workspace_round(rewrite->workspace_bytes);
    candidate.packed_bytes += cvy_workspace_round(rewrite->packed_bytes);
    candidate.weight_format =
        translate_format(r->parent, r->problem, rewrite, child->weight_format);
    cvy_offer(r->parents, &candidate);
    r->count++;
}

/* False where the variant that was asked for is another child's: [label/]child:variant. */
static bool may_be_named(const char *variant, const cvy_solver *child)
{
    const char *colon = variant ? strchr(variant, ':') : NULL;
    const size_t length = strlen(child->name);
    return !colon || ((size_t)(colon - variant) >= length &&
                      strncmp(colon - length, child->name, length) == 0);
}

bool cvy_list_children(const cvy_solver *parent, const cvy_request *request,
                       const cvy_rewrite *rewrite, cvy_offers *offers, cvy_reason *why)
{
    const size_t own = cvy_workspace_round(rewrite->workspace_bytes);
    cvy_request child = *request;
    child.problem = &rewrite->problem;
    child.given = &rewrite->given;
    child.variant = request->variant ? strchr(request->variant, ':') : NULL;
    child.variant = child.variant ? child.variant + 1 : NULL;
    child.weight_format =
        translate_format(parent, request->problem, rewrite, request->weight_format);
    child.packing_seconds /= (double)rewrite->runs;
    if (child.workspace_cap != SIZE_MAX)
        child.workspace_cap = child.workspace_cap > own ? child.workspace_cap - own : 0;
    relay r = {{pass_on}, offers, parent, .problem = request->problem, .rewrite = rewrite};
    for (int i = 0; (r.child = cvy_solver_at(i)) && r.child != parent; i++)
        if (r.child->device == parent->device && !r.child->named_only &&
            may_be_named(request->variant, r.child) &&
            cvy_is_capable(&r.child->capabilities, child.problem, why))
            r.child->list(&child, &r.offers, why);
    return r.count > 0 || cvy_decline(why, "no solver takes the rewritten problem");
}

bool cvy_has_label(const cvy_candidate *candidate, const char *label)
{
    const size_t length = strlen(label);
    return strncmp(candidate->variant, label, length) == 0 && candidate->variant[length] == '/';
}

static cvy_candidate child_of(const cvy_plan *parent, const cvy_rewrite *rewrite)
{
    cvy_candidate child = parent->candidate;
    const char *name = parent->candidate.variant;
    name += rewrite->label ? strlen(rewrite->label) + 1 : 0;
    const size_t length = strcspn(name, ":");
    for (int i = 0; (child.solver = cvy_solver_at(i)); i++)
        if (strncmp(child.solver->name, name, length) == 0 && child.solver->name[length] == '\0')
            break;
    snprintf(child.variant, sizeof child.variant, "%s", name + length + 1);
    child.seconds = (child.seconds - rewrite->seconds) / (double)rewrite->runs;
    child.workspace_bytes -= cvy_workspace_round(rewrite->workspace_bytes);
    child.packed_bytes -= cvy_workspace_round(rewrite->packed_bytes);
    child.weight_format =
        translate_format(parent->candidate.solver, &parent->problem, rewrite, child.weight_format);
    return child;
}

convoy_status cvy_child_create(const cvy_plan *parent, const cvy_rewrite *rewrite, cvy_child *child,
                               cvy_reason *why)
{
    *child = (cvy_child){*parent, cvy_workspace_round(rewrite->workspace_bytes),
                         cvy_workspace_round(rewrite->packed_bytes)};
    child->plan.given = rewrite->given;
    child->plan.problem = rewrite->problem;
    child->plan.candidate = child_of(parent, rewrite);
    child->plan.state = NULL;
    const cvy_solver *solver = child->plan.candidate.solver;
    return solver->prepare ? solver->prepare(&child->plan, why) : CONVOY_OK;
}

void cvy_child_destroy(cvy_child *child)
{
    cvy_release_state(&child->plan);
}

convoy_status cvy_prepare_child(cvy_plan *plan, const cvy_rewrite *rewrite, cvy_reason *why)
{
    cvy_child *child = malloc(sizeof *child);
    if (!child)
        return cvy_no_memory(why, "a child plan");
    const convoy_status status = cvy_child_create(plan, rewrite, child, why);
    if (status == CONVOY_OK)
        plan->state = child;
    else
        free(child);
    return status;
}

convoy_status cvy_pack_child(const cvy_plan *plan, const void *w, void *packed, void *stream,
                             cvy_reason *why)
{
    const cvy_child *child = plan->state;
    if (child->plan.candidate.packed_bytes == 0)
        return CONVOY_OK;
    return child->plan.candidate.solver->pack(&child->plan, w,
                                              (char *)packed + child->packed_offset, stream, why);
}

convoy_status cvy_run_child(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    const cvy_child *child = plan->state;
    cvy_args own = *args;
    if (child->workspace_offset > 0)
        own.workspace = (char *)args->workspace + child->workspace_offset;
    if (child->packed_offset > 0)
        own.packed = (const char *)args->packed + child->packed_offset;
    return child->plan.candidate.solver->run(&child->plan, &own, why);
}

void cvy_describe_child(const cvy_plan *plan, cvy_description *description)
{
    const cvy_child *child = plan->state;
    if (child->plan.candidate.solver->describe)
        child->plan.candidate.solver->describe(&child->plan, description);
}

void cvy_release_child(cvy_plan *plan)
{
    cvy_child_destroy(plan->state);
    free(plan->state);
}
