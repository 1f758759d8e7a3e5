/* The oneDNN module: the solver's calls. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/module.h"
#include "cpu/onednn/library.h"
#include "cpu/onednn/search.h"

static convoy_status report(dnnl_status_t status, convoy_status kind, const char *doing,
                            cvy_reason *why)
{
    if (status == dnnl_success)
        return CONVOY_OK;
    return cvy_fail(why, status == dnnl_out_of_memory ? CONVOY_ERROR_MEMORY : kind,
                    "oneDNN could not %s: %s", doing, dnnl_status2str(status));
}

static void release(cvy_plan *plan)
{
    if (plan->state)
        cvy_dnnl_destroy(plan->state);
    free(plan->state);
    plan->state = NULL;
}

/* By name: a hit in oneDNN's cache of primitives shifts the order of its implementations. */
static dnnl_status_t build_named(cvy_dnnl_pipeline *line, const cvy_plan *plan,
                                 cvy_dnnl_route route, dnnl_engine_t engine)
{
    for (route.implementation = 0;; route.implementation++) {
        const dnnl_status_t status =
            cvy_dnnl_build(line, &plan->problem, plan->given.rank, &route, engine);
        if (status != dnnl_success)
            return status;
        char name[CVY_VARIANT_SIZE];
        cvy_dnnl_name(&route, line, name);
        if (strcmp(name, plan->candidate.variant) == 0)
            return status;
        cvy_dnnl_destroy(line);
    }
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    cvy_dnnl_route route;
    memcpy(&route, plan->candidate.choice, sizeof route);
    dnnl_engine_t engine;
    if (!cvy_dnnl_engine(plan->machine->cpu.isa, &engine, why))
        return CONVOY_ERROR_DECLINED;
    cvy_dnnl_pipeline *line = malloc(sizeof *line);
    if (!line)
        return cvy_no_memory(why, "a oneDNN plan");
    plan->state = line;
    const int threads = cvy_dnnl_swap_threads(plan->machine->cpu.threads);
    dnnl_status_t status = build_named(line, plan, route, engine);
    if (status == dnnl_success)
        status = cvy_dnnl_compile(line);
    cvy_dnnl_swap_threads(threads);
    /* Two implementations may share a name, and the thread count may have changed. */
    const uint64_t promised = plan->candidate.weight_format;
    if (status == dnnl_success)
        cvy_dnnl_set_sizes(&plan->candidate, &plan->problem, &route, line);
    if (route.format_is_fixed && plan->candidate.weight_format != promised)
        status = dnnl_unimplemented;
    if (status == dnnl_success && line->packed_weights)
        status = cvy_dnnl_remember(plan->candidate.weight_format, line->packed_weights,
                                   route.lifted, route.winograd);
    if (status != dnnl_success)
        release(plan);
    return report(status, CONVOY_ERROR_DECLINED, "create the primitive", why);
}

static convoy_status pack(const cvy_plan *plan, const void *w, void *packed, void *stream,
                          cvy_reason *why)
{
    (void)stream;
    if (cvy_is_pooling(plan->problem.op))
        return CONVOY_OK;
    const int threads = cvy_dnnl_swap_threads(plan->machine->cpu.threads);
    const dnnl_status_t status = cvy_dnnl_pack(plan->state, &plan->problem, w, packed);
    cvy_dnnl_swap_threads(threads);
    return report(status, CONVOY_ERROR_DEVICE, "pack the weights", why);
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    const int threads = cvy_dnnl_swap_threads(plan->machine->cpu.threads);
    const dnnl_status_t status = cvy_dnnl_run(plan->state, args);
    cvy_dnnl_swap_threads(threads);
    return report(status, CONVOY_ERROR_DEVICE, "run", why);
}

static convoy_status conversion_share(const cvy_plan *plan, const cvy_args *args, double *share,
                                      cvy_reason *why)
{
    const int threads = cvy_dnnl_swap_threads(plan->machine->cpu.threads);
    const dnnl_status_t status = cvy_dnnl_conversion_share(plan->state, args, share);
    cvy_dnnl_swap_threads(threads);
    return report(status, CONVOY_ERROR_DEVICE, "run", why);
}

static void describe(const cvy_plan *plan, cvy_description *description)
{
    const cvy_dnnl_pipeline *line = plan->state;
    for (const cvy_dnnl_step *step = line->steps; step < line->steps + line->step_count; step++) {
        if (step->when == CVY_DNNL_IN_PLACE)
            continue;
        cvy_kernel_use *use = &description->kernels[description->kernel_count++];
        const char *implementation = "";
        dnnl_primitive_desc_query(step->pd, dnnl_query_impl_info_str, 0, (void *)&implementation);
        snprintf(use->name, sizeof use->name, "%s %s", step->job, implementation);
        use->converts_layout = step->converts_layout;
    }
    snprintf(description->tiles, sizeof description->tiles,
             "%s from %s to %s, with %zu bytes moved in conversions and passes around it",
             line->implementation, line->x_layout, line->y_layout, line->moved_bytes);
}

static const cvy_solver solver = {
    .name = "onednn",
    .device = CONVOY_DEVICE_CPU,
    .vendor = true,
    .capabilities = {CVY_FORWARD | CVY_DATA_GRADIENT | CVY_WEIGHT_GRADIENT,
                     CVY_CONVOLUTIONS | CVY_POOLINGS, CVY_FLOAT_TYPES | CVY_BYTE_TYPES,
                     CVY_ZERO_PADDING, CVY_BASIC_ACTS, CVY_QUANTIZED | CVY_MIXED_TYPES},
    .list = cvy_dnnl_list,
    .prepare = prepare,
    .pack = pack,
    .run = run,
    .describe = describe,
    .conversion_share = conversion_share,
    .release = release};

CONVOY_API const cvy_module convoy_module = {.abi = CVY_MODULE_ABI,
                                             .package_version = PACKAGE_VERSION,
                                             .open = cvy_dnnl_open,
                                             .solver = &solver};
