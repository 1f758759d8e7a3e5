/* The reference as a solver, which the planner takes only when it is named. */
#include "core/arith.h"
#include "core/integer.h"
#include "core/solver.h"
#include "ref/gradient.h"
#include "ref/statistics.h"

#define OPERATIONS_PER_SECOND 5e8

static bool list(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    (void)why;
    cvy_candidate candidate = {.seconds = cvy_operations(request->problem) / OPERATIONS_PER_SECOND};
    if (cvy_operand_outline(request->given, CVY_OPERAND_W).present) {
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

static void write_statistics(const cvy_reference *r, const cvy_args *args)
{
    const int64_t channels = r->y.size[1];
    for (int64_t i = 0; i < r->y.size[0] * channels; i++) {
        const cvy_exact_moments m = cvy_reference_moments(r, args->y, i / channels, i % channels);
        args->statistics[2 * i] = (float)m.value[0];
        args->statistics[2 * i + 1] = (float)m.value[1];
    }
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    (void)why;
    const convoy_tensors inputs = {.x = args->x,
                                   .w = args->packed,
                                   .scale = args->scale,
                                   .bias = args->bias,
                                   .residual = args->residual,
                                   .slope = args->slope,
                                   .pre_scale = args->pre_scale,
                                   .pre_bias = args->pre_bias,
                                   .dy = args->dy,
                                   .sum_bias = args->sum_bias};
    cvy_reference r = cvy_reference_of(&plan->given, &inputs);
    if (args->x_zero)
        r.problem.x_zero = cvy_load_integer(args->x_zero, r.dtypes[CVY_X], 0);
    void *const results[] = {args->y, args->dx, args->dw};
    const int64_t outputs = cvy_view_elements(&r.y);
    for (int64_t i = 0; i < outputs; i++) {
        const cvy_point output = cvy_point_at(&r.y, i);
        cvy_store_number(results[plan->given.pass], r.dtypes[CVY_Y],
                         cvy_point_offset(&r.y, &output), cvy_reference_at(&r, &output).value);
    }
    if (args->statistics)
        write_statistics(&r, args);
    for (int64_t k = 0; args->dbias && k < r.w.size[1]; k++)
        args->dbias[k] = (float)cvy_bias_gradient(&r, k).value;
    return CONVOY_OK;
}

static const cvy_solver reference = {
    .name = "ref",
    .device = CONVOY_DEVICE_CPU,
    .named_only = true,
    .capabilities = {CVY_FORWARD | CVY_DATA_GRADIENT | CVY_WEIGHT_GRADIENT,
                     CVY_CONVOLUTIONS | CVY_POOLINGS, CVY_FLOAT_TYPES | CVY_BYTE_TYPES,
                     CVY_MAPPED_PADDINGS, CVY_ALL_ACTS,
                     CVY_PROLOGUE | CVY_STATISTICS | CVY_MIXED_TYPES | CVY_QUANTIZED},
    .list = list,
    .pack = pack,
    .run = run};

const cvy_solver *const cvy_ref_solvers[] = {&reference, NULL};
