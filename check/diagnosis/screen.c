/* Computes y with a fast solver and keeps the largest difference of each stretch. */
#include "check/diagnosis/screen.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "check/scan.h"
#include "core/arith.h"
#include "dispatch/plan.h"
#include "dispatch/quota.h"

#define LONGEST_SCREEN_SECONDS 5.0

typedef struct {
    const void *y, *expected;
    convoy_dtype dtype;
    int shift; /* from an offset to its stretch */
    /* The bits of a difference, which are ordered as differences are, above its place. */
    _Atomic uint64_t *largest;
} comparison;

static uint64_t compare_run(const void *argument, const cvy_run_of *run)
{
    const comparison c = *(const comparison *)argument;
    for (int64_t i = 0, offset = run->offset; i < run->count; i++, offset += run->step) {
        const float got = cvy_load(c.y, c.dtype, offset);
        const float expected = c.expected      ? cvy_load(c.expected, c.dtype, offset)
                               : isfinite(got) ? got
                                               : 0;
        if (got == expected || (isnan(got) && isnan(expected)))
            continue;
        const uint64_t place = (uint64_t)offset & ((UINT64_C(1) << c.shift) - 1);
        const uint64_t key = (uint64_t)cvy_float_bits(fabsf(got - expected)) << 32 | place;
        _Atomic uint64_t *largest = &c.largest[offset >> c.shift];
        uint64_t seen = atomic_load_explicit(largest, memory_order_relaxed);
        while (seen < key && !atomic_compare_exchange_weak(largest, &seen, key)) {
        }
    }
    return 0;
}

static void add_suspects(cvy_evidence *e, const void *expected)
{
    const cvy_view *view = &e->stated.y;
    _Atomic uint64_t largest[CVY_MAX_SUSPECTS] = {0};
    comparison c = {e->y, expected, e->stated.problem.dtype, .largest = largest};
    while ((cvy_view_span(view) - 1) >> c.shift >= CVY_MAX_SUSPECTS)
        c.shift++;
    cvy_scan(e->pool, view, compare_run, &c);
    for (int64_t i = 0; i < CVY_MAX_SUSPECTS; i++)
        if (largest[i])
            e->points[e->count++] =
                cvy_point_from_offset(view, (i << c.shift) + (uint32_t)largest[i]);
}

static convoy_status compare_with(const convoy_plan *plan, cvy_evidence *e, cvy_reason *why)
{
    const cvy_device *cpu = plan->core.device;
    const cvy_inputs *in = &e->stated.inputs;
    const size_t sizes[] = {plan->core.candidate.packed_bytes, plan->entry.workspace_bytes,
                            cvy_tensor_bytes(&plan->core.given, CVY_Y)};
    void *buffers[CVY_COUNT(sizes)] = {NULL};
    convoy_status status = CONVOY_OK;
    for (int i = 0; i < CVY_COUNT(sizes) && status == CONVOY_OK; i++)
        status = cpu->ops->allocate(cpu, sizes[i], &buffers[i], why);
    const convoy_run_args args = {.x = in->x,
                                  .packed = buffers[0],
                                  .scale = in->scale,
                                  .bias = in->bias,
                                  .residual = in->residual,
                                  .y = buffers[2],
                                  .workspace = buffers[1],
                                  .workspace_bytes = sizes[1]};
    if (status == CONVOY_OK)
        status = cvy_pack(plan, in->w, buffers[0], NULL, why);
    if (status == CONVOY_OK)
        status = cvy_run(plan, &args, why);
    if (status == CONVOY_OK)
        add_suspects(e, args.y);
    for (int i = 0; i < CVY_COUNT(sizes); i++)
        cpu->ops->release(cpu, buffers[i]);
    return status;
}

static bool is_affordable(const convoy_plan *plan)
{
    const size_t bytes =
        plan->core.candidate.packed_bytes + cvy_tensor_bytes(&plan->core.given, CVY_Y);
    cvy_reason unused;
    return plan->entry.seconds <= LONGEST_SCREEN_SECONDS &&
           cvy_require_memory("", (double)bytes, &unused) == CONVOY_OK;
}

convoy_status cvy_screen(const convoy_context *context, const convoy_problem *normal,
                         cvy_evidence *e, bool *screened, cvy_reason *why)
{
    convoy_context on_cpu = *context;
    convoy_problem direct = *normal;
    on_cpu.wanted = CONVOY_DEVICE_CPU;
    on_cpu.tuning = (cvy_tuning){0};
    direct.math = CONVOY_MATH_DIRECT;
    convoy_plan *plan = NULL;
    convoy_status status =
        cvy_plan_create(&(cvy_query){&on_cpu, &direct, {0}, CVY_LIKELY}, &plan, why);
    *screened = status == CONVOY_OK && is_affordable(plan);
    if (*screened) {
        status = compare_with(plan, e, why);
    } else if (status == CONVOY_OK || status == CONVOY_ERROR_DECLINED) {
        add_suspects(e, NULL);
        status = CONVOY_OK;
    }
    convoy_plan_destroy(plan);
    return status;
}
