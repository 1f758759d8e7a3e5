/* cpu.prologue and cuda.prologue: pre(x) as a pass of its own, into the workspace. */
#include <string.h>

#include "core/element.h"
#include "core/tensor_ops.h"
#include "dispatch/child.h"
#include "dispatch/cost.h"
#include "dispatch/solvers.h"

/* The child reads a dense x whose channels are innermost if they are so in the caller's. */
static convoy_status rewrite(const convoy_problem *normal, const cvy_problem *p, cvy_rewrite *plain,
                             cvy_reason *why)
{
    convoy_problem child = *normal;
    child.pre_scale = child.pre_bias = child.pre_per_image = 0;
    child.pre_act = CONVOY_ACT_NONE;
    child.pre_alpha = 0;
    if (cvy_has_strides(normal->x_strides))
        child.layout = p->x.channel < p->x.axis[CVY_W] ? CONVOY_LAYOUT_NHWC : CONVOY_LAYOUT_NCHW;
    memset(child.x_strides, 0, sizeof child.x_strides);
    const convoy_status status = cvy_rewrite_as(&child, plain, why);
    if (status == CONVOY_OK)
        plain->workspace_bytes = cvy_tensor_bytes(&plain->given, CVY_X);
    return status;
}

static bool list(const cvy_solver *solver, const cvy_request *request, cvy_offers *offers,
                 cvy_reason *why)
{
    if (!cvy_has_prologue(&request->problem->prologue))
        return cvy_decline(why, "the problem has no prologue");
    cvy_rewrite plain;
    if (rewrite(request->given, request->problem, &plain, why) != CONVOY_OK)
        return false;
    plain.seconds =
        cvy_pass_seconds(request->machine, solver->device, 2 * (double)plain.workspace_bytes);
    return cvy_list_children(solver, request, &plain, offers, why);
}

static bool list_cpu(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    return list(&cvy_cpu_prologue_solver, request, offers, why);
}

static bool list_cuda(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    return list(&cvy_cuda_prologue_solver, request, offers, why);
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    cvy_rewrite plain;
    const convoy_status status = rewrite(&plan->given, &plan->problem, &plain, why);
    return status == CONVOY_OK ? cvy_prepare_child(plan, &plain, why) : status;
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    const cvy_problem *p = &plan->problem;
    const cvy_child *child = plan->state;
    const cvy_prologue *pre = &p->prologue;
    const cvy_elementwise pass = {
        .extent = {p->batch, p->groups * p->in_channels, {p->in[0], p->in[1], p->in[2]}},
        .x = {(void *)args->x, p->dtype, p->x},
        .y = {args->workspace, p->dtype, child->plan.problem.x},
        .epilogue = {.scale = pre->scale, .bias = pre->bias, .act = pre->act, .alpha = pre->alpha},
        .scale = args->pre_scale,
        .bias = args->pre_bias,
        .image_stride = pre->image_stride};
    cvy_enter(args, CVY_STAGING);
    const convoy_status status =
        plan->device->ops->tensor->elementwise(plan->device, &pass, args->stream, why);
    cvy_args rest = *args;
    rest.x = args->workspace;
    rest.pre_scale = rest.pre_bias = NULL;
    return status == CONVOY_OK ? cvy_run_child(plan, &rest, why) : status;
}

const cvy_solver cvy_cpu_prologue_solver =
    CVY_SEPARATE_PASS_SOLVER("cpu.prologue", CONVOY_DEVICE_CPU, list_cpu, prepare, run);
const cvy_solver cvy_cuda_prologue_solver =
    CVY_SEPARATE_PASS_SOLVER("cuda.prologue", CONVOY_DEVICE_CUDA, list_cuda, prepare, run);
