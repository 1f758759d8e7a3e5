/* The reference as a solver, which the planner takes only when it is named. */
#include "core/arith.h"
#include "core/element.h"
#include "core/solver.h"
#include "ref/reference.h"

#define OPERATIONS_PER_SECOND 5e8

static bool list(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    (void)why;
    cvy_candidate candidate = {.seconds = cvy_operations(request->problem) / OPERATIONS_PER_SECOND};
    if (!cvy_is_pooling(request->given->op)) {
        const int64_t order[] = {request->given->w_layout, request->given->flip};
        candidate.packed_bytes = cvy_tensor_bytes(request->given, CVY_W_TENSOR);
        candidate.weight_format =
            cvy_weight_format(request->problem, "ref", order, CVY_COUNT(order));
    }
    cvy_offer(offers, &candidate);
    return true;
}

static convoy_status pack(const cvy_plan *plan, const void *w, void *packed, void *stream,
                          cvy_reason *why)
{
    (void)stream, (void)why;
    if (plan->candidate.packed_bytes > 0)
        memcpy(packed, w, plan->candidate.packed_bytes);
    return CONVOY_OK;
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    (void)why;
    const cvy_inputs inputs = {args->x, args->packed, args->residual, args->scale, args->bias};
    const cvy_reference r = cvy_reference_of(&plan->given, &inputs);
    const int64_t outputs = cvy_view_elements(&r.y);
    for (int64_t i = 0; i < outputs; i++) {
        const cvy_point output = cvy_point_at(&r.y, i);
        cvy_store(args->y, r.problem.dtype, cvy_point_offset(&r.y, &output),
                  (float)cvy_reference_at(&r, &output).value);
    }
    return CONVOY_OK;
}

static const cvy_solver reference = {.name = "ref",
                                     .device = CONVOY_DEVICE_CPU,
                                     .named_only = true,
                                     .capabilities = {CVY_FORWARD, CVY_CONVOLUTIONS | CVY_POOLINGS,
                                                      CVY_FLOAT_TYPES, CVY_MAPPED_PADDINGS,
                                                      CVY_KERNEL_ACTS, 0},
                                     .list = list,
                                     .pack = pack,
                                     .run = run};

const cvy_solver *const cvy_ref_solvers[] = {&reference, NULL};
