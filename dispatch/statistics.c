/* cpu.statistics and cuda.statistics: y's means and variances by a pass of their own. */
#include "core/tensor_ops.h"
#include "dispatch/child.h"
#include "dispatch/cost.h"
#include "dispatch/solvers.h"

static cvy_extent extent_of_y(const cvy_problem *p)
{
    return (cvy_extent){p->batch, p->groups * p->out_channels, {p->out[0], p->out[1], p->out[2]}};
}

/* `device` is NULL for a GPU that is only described. */
static convoy_status rewrite(const convoy_problem *normal, const cvy_device *device,
                             cvy_rewrite *plain, cvy_reason *why)
{
    convoy_problem child = *normal;
    child.statistics = 0;
    const convoy_status status = cvy_rewrite_as(&child, plain, why);
    if (status == CONVOY_OK && device) {
        const cvy_extent y = extent_of_y(&plain->problem);
        plain->workspace_bytes = device->ops->tensor->moments_workspace(&y);
    }
    return status;
}

static bool list(const cvy_solver *solver, const cvy_request *request, cvy_offers *offers,
                 cvy_reason *why)
{
    if (!request->problem->statistics)
        return cvy_decline(why, "the problem has statistics=0");
    cvy_rewrite plain;
    if (rewrite(request->given, request->device, &plain, why) != CONVOY_OK)
        return false;
    plain.seconds = cvy_pass_seconds(request->machine, solver->device,
                                     (double)cvy_tensor_bytes(request->given, CVY_Y));
    return cvy_list_children(solver, request, &plain, offers, why);
}

static bool list_cpu(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    return list(&cvy_cpu_statistics_solver, request, offers, why);
}

static bool list_cuda(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    return list(&cvy_cuda_statistics_solver, request, offers, why);
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    cvy_rewrite plain;
    const convoy_status status = rewrite(&plan->given, plan->device, &plain, why);
    return status == CONVOY_OK ? cvy_prepare_child(plan, &plain, why) : status;
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    const cvy_problem *p = &plan->problem;
    cvy_args layer = *args;
    layer.statistics = NULL;
    const convoy_status status = cvy_run_child(plan, &layer, why);
    if (status != CONVOY_OK)
        return status;
    const cvy_moments pass = {
        extent_of_y(p), {args->y, p->y_dtype, p->y}, args->statistics, args->workspace};
    cvy_enter(args, CVY_FINISHING);
    return plan->device->ops->tensor->moments(plan->device, &pass, args->stream, why);
}

#define STATISTICS_SOLVER(solver_name, solver_device, solver_list)                                 \
    {                                                                                              \
        .name = (solver_name), .device = (solver_device),                                          \
        .capabilities = {CVY_FORWARD,     CVY_CONVOLUTIONS | CVY_POOLINGS,                         \
                         CVY_FLOAT_TYPES, CVY_MAPPED_PADDINGS,                                     \
                         CVY_ALL_ACTS,    CVY_PROLOGUE | CVY_STATISTICS},                          \
        .list = (solver_list), .prepare = prepare, .pack = cvy_pack_child, .run = run,             \
        .describe = cvy_describe_child, .release = cvy_release_child                               \
    }

const cvy_solver cvy_cpu_statistics_solver =
    STATISTICS_SOLVER("cpu.statistics", CONVOY_DEVICE_CPU, list_cpu);
const cvy_solver cvy_cuda_statistics_solver =
    STATISTICS_SOLVER("cuda.statistics", CONVOY_DEVICE_CUDA, list_cuda);
