/* cpu.statistics and cuda.statistics: y's means and variances by a pass of their own. */
#include "core/arith.h"
#include "core/element.h"
#include "core/tensor_ops.h"
#include "dispatch/child.h"
#include "dispatch/cost.h"
#include "dispatch/solvers.h"

/* What the pass may take. The small one serves under a cap on the workspace. */
#define SMALL "small"
enum { SMALL_BYTES = 8 << 10 };
static const size_t usual_bytes[] = {2 << 20, 32 << 20}; /* by device */

/* The part of y that one pass measures: some images, or some channels of one image. */
static cvy_extent piece_of_y(const cvy_problem *p, const cvy_device *device, bool small)
{
    cvy_extent e = {p->batch, p->groups * p->out_channels, {p->out[0], p->out[1], p->out[2]}};
    while (device && e.batch * e.channels > 1 &&
           device->ops->tensor->moments_workspace(&e) >
               (small ? SMALL_BYTES : usual_bytes[device->kind])) {
        int64_t *longer = e.batch > 1 ? &e.batch : &e.channels;
        *longer = cvy_ceil_div(*longer, 2);
    }
    return e;
}

/* `device` is NULL for a GPU that is only described. */
static convoy_status rewrite(const convoy_problem *normal, const cvy_device *device, bool small,
                             cvy_rewrite *plain, cvy_reason *why)
{
    convoy_problem child = *normal;
    child.statistics = 0;
    const convoy_status status = cvy_rewrite_as(&child, plain, why);
    plain->label = small ? SMALL : NULL;
    if (status == CONVOY_OK && device) {
        const cvy_extent piece = piece_of_y(&plain->problem, device, small);
        plain->workspace_bytes = device->ops->tensor->moments_workspace(&piece);
    }
    return status;
}

static bool list(const cvy_solver *solver, const cvy_request *request, cvy_offers *offers,
                 cvy_reason *why)
{
    const cvy_problem *p = request->problem;
    if (!p->statistics)
        return cvy_decline(why, "the problem has statistics=0");
    const bool all = request->breadth == CVY_EVERY || request->workspace_cap != SIZE_MAX;
    bool offered = false;
    for (int small = 0; small <= all; small++) {
        cvy_rewrite plain;
        if (rewrite(request->given, request->device, small, &plain, why) != CONVOY_OK)
            return false;
        const cvy_extent piece = piece_of_y(p, request->device, small);
        const double passes = (double)(cvy_ceil_div(p->batch, piece.batch) *
                                       cvy_ceil_div(p->groups * p->out_channels, piece.channels));
        plain.seconds =
            passes * cvy_pass_seconds(request->machine, solver->device,
                                      (double)cvy_tensor_bytes(request->given, CVY_Y) / passes);
        offered |= cvy_list_children(solver, request, &plain, offers, why);
        if (plain.workspace_bytes <= SMALL_BYTES)
            break;
    }
    return offered;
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
    const convoy_status status =
        rewrite(&plan->given, plan->device, cvy_has_label(&plan->candidate, SMALL), &plain, why);
    return status == CONVOY_OK ? cvy_prepare_child(plan, &plain, why) : status;
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    const cvy_problem *p = &plan->problem;
    cvy_args layer = *args;
    layer.statistics = NULL;
    convoy_status status = cvy_run_child(plan, &layer, why);
    cvy_enter(args, CVY_FINISHING);
    const cvy_extent piece = piece_of_y(p, plan->device, cvy_has_label(&plan->candidate, SMALL));
    const int64_t channels = p->groups * p->out_channels;
    for (int64_t n = 0; n < p->batch; n += piece.batch)
        for (int64_t c = 0; c < channels && status == CONVOY_OK; c += piece.channels) {
            const int64_t first = n * p->y.image + c * p->y.channel;
            cvy_moments pass = {
                piece,
                {(char *)args->y + first * cvy_element_bytes(p->y_dtype), p->y_dtype, p->y},
                args->statistics + 2 * (n * channels + c),
                args->workspace};
            pass.extent.batch = cvy_min(piece.batch, p->batch - n);
            pass.extent.channels = cvy_min(piece.channels, channels - c);
            status = plan->device->ops->tensor->moments(plan->device, &pass, args->stream, why);
        }
    return status;
}

const cvy_solver cvy_cpu_statistics_solver =
    CVY_SEPARATE_PASS_SOLVER("cpu.statistics", CONVOY_DEVICE_CPU, list_cpu, prepare, run);
const cvy_solver cvy_cuda_statistics_solver =
    CVY_SEPARATE_PASS_SOLVER("cuda.statistics", CONVOY_DEVICE_CUDA, list_cuda, prepare, run);
