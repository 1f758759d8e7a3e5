/* Child plans. A rewriting solver restates its problem, or a part of it, and offers the candidates
 * that other solvers have for that. Its children are the solvers of its device that come before it
 * in cvy_solver_at(), so a child may be a rewriting solver too, but never its own ancestor. */
#ifndef CVY_DISPATCH_CHILD_H
#define CVY_DISPATCH_CHILD_H

#include "core/solver.h"

typedef struct cvy_rewrite {
    convoy_problem given;
    cvy_problem problem; /* the parent may change its `w`, to an order that no w_layout names */
    const char *label;   /* a literal that tells a parent's rewrites apart, or NULL */
    /* The parent's own, beyond the child's. */
    size_t workspace_bytes, packed_bytes;
    double seconds;
    int64_t runs; /* of the child, in one of the parent */
} cvy_rewrite;

/* Normalises and lowers a problem, for one run of the child and nothing else. */
convoy_status cvy_rewrite_as(const convoy_problem *given, cvy_rewrite *rewrite, cvy_reason *why);

/* A candidate's variant is "label/" and then its child's whole name. */
bool cvy_list_children(const cvy_solver *parent, const cvy_request *request,
                       const cvy_rewrite *rewrite, cvy_offers *offers, cvy_reason *why);

/* Whether a candidate came from the rewrite with that label. */
bool cvy_has_label(const cvy_candidate *candidate, const char *label);

/* The parent's own bytes come first in the workspace and in the packed weights. */
typedef struct cvy_child {
    cvy_plan plan;
    size_t workspace_offset, packed_offset;
} cvy_child;

/* Makes the child that the plan's candidate names. cvy_child_destroy() frees what it holds. */
convoy_status cvy_child_create(const cvy_plan *parent, const cvy_rewrite *rewrite, cvy_child *child,
                               cvy_reason *why);
void cvy_child_destroy(cvy_child *child);

/* The same as plan->state, which is a cvy_child, or a larger struct that starts with one. */
convoy_status cvy_prepare_child(cvy_plan *plan, const cvy_rewrite *rewrite, cvy_reason *why);

/* The rest of such a solver. A parent that remaps tensors passes a changed copy of its arguments,
 * with `workspace` and `packed` as it got them. */
convoy_status cvy_pack_child(const cvy_plan *plan, const void *w, void *packed, void *stream,
                             cvy_reason *why);
convoy_status cvy_run_child(const cvy_plan *plan, const cvy_args *args, cvy_reason *why);
void cvy_describe_child(const cvy_plan *plan, cvy_description *description);
void cvy_release_child(cvy_plan *plan);

/* A solver that takes one feature out of any forward float problem, and runs it as a pass. */
#define CVY_SEPARATE_PASS_SOLVER(its_name, its_device, its_list, its_prepare, its_run)             \
    {                                                                                              \
        .name = (its_name), .device = (its_device),                                                \
        .capabilities = {CVY_FORWARD,     CVY_CONVOLUTIONS | CVY_POOLINGS,                         \
                         CVY_FLOAT_TYPES, CVY_MAPPED_PADDINGS,                                     \
                         CVY_ALL_ACTS,    CVY_PROLOGUE | CVY_STATISTICS},                          \
        .list = (its_list), .prepare = (its_prepare), .pack = cvy_pack_child, .run = (its_run),    \
        .describe = cvy_describe_child, .release = cvy_release_child                               \
    }

#endif
