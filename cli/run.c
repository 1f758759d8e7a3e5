/* convoy run: computes one layer from .npy files. */
#include <stdlib.h>

#include "cli/layer.h"
#include "cli/print.h"
#include "core/element.h"
#include "core/units.h"
#include "dispatch/quota.h"

enum { MAX_BUFFERS = 8 };

/* Memory on the plan's device. After a failure the calls below do nothing. */
typedef struct {
    const cvy_device *device;
    void *buffers[MAX_BUFFERS];
    int count;
    convoy_status status;
    cvy_reason *why;
} arena;

static size_t array_bytes(const cvy_array *array)
{
    return (size_t)(array->elements * cvy_element_bytes(array->dtype));
}

static void *take(arena *a, size_t bytes)
{
    void **buffer = &a->buffers[a->count++];
    if (a->status == CONVOY_OK)
        a->status = a->device->ops->allocate(a->device, bytes, buffer, a->why);
    return *buffer;
}

static void *place(arena *a, const cvy_array *array)
{
    if (!array->data || a->device->kind == CONVOY_DEVICE_CPU)
        return array->data;
    void *buffer = take(a, array_bytes(array));
    if (a->status == CONVOY_OK && buffer)
        a->status = a->device->ops->copy(a->device, buffer, array->data, array_bytes(array),
                                         CVY_TO_DEVICE, NULL, a->why);
    return buffer;
}

static convoy_status compute(const convoy_plan *plan, const cli_layer *layer, const cvy_array *y,
                             cvy_reason *why)
{
    const cvy_device *device = plan->core.device;
    arena a = {.device = device, .why = why};
    const void *w = place(&a, &layer->w);
    void *packed = take(&a, plan->core.candidate.packed_bytes);
    convoy_run_args args = {.packed = packed, .workspace_bytes = plan->entry.workspace_bytes};
    args.x = place(&a, &layer->x);
    args.scale = place(&a, &layer->scale);
    args.bias = place(&a, &layer->bias);
    args.residual = place(&a, &layer->residual);
    args.y = place(&a, y);
    args.workspace = take(&a, args.workspace_bytes);

    convoy_status status = a.status;
    if (status == CONVOY_OK)
        status = cvy_pack(plan, w, packed, NULL, why);
    if (status == CONVOY_OK)
        status = cvy_run(plan, &args, why);
    if (status == CONVOY_OK && y->elements > 0)
        status = device->ops->copy(device, y->data, args.y, array_bytes(y), CVY_TO_HOST, NULL, why);
    if (status == CONVOY_OK)
        status = device->ops->synchronize(device, NULL, why);
    for (int i = 0; i < a.count; i++)
        device->ops->release(device, a.buffers[i]);
    return status;
}

static convoy_status run_layer(const cli_options *options, const convoy_context *context,
                               const cli_layer *layer, cvy_reason *why)
{
    const cvy_query query = {context, &layer->problem, options->plan, CVY_LIKELY};
    cvy_array y = cli_array_for(&layer->problem, CVY_Y);
    convoy_plan *plan;
    convoy_status status = cvy_require_memory("", (double)array_bytes(&y), why);
    if (status != CONVOY_OK || (status = cvy_plan_create(&query, &plan, why)) != CONVOY_OK)
        return status;
    /* The gaps of a view stay zero. */
    y.data = calloc(array_bytes(&y) + 1, 1);
    status = y.data ? compute(plan, layer, &y, why)
                    : cvy_no_memory(why, cvy_bytes_text((double)array_bytes(&y)).text);
    if (status == CONVOY_OK)
        status = cvy_npy_write(options->output, &y, why);
    if (status == CONVOY_OK && options->json)
        cli_json_line(&layer->problem, json_pack("{ss}", "solver", plan->entry.name));
    free(y.data);
    convoy_plan_destroy(plan);
    return status;
}

static cli_exit run(const cli_options *options)
{
    if (!options->output)
        return cli_bad_usage("run needs -o FILE for the result");
    cli_layer layer;
    convoy_context *context = NULL;
    cvy_reason why;
    cli_exit status = cli_layer_load(options, &layer);
    if (status == CLI_FINE)
        status = cli_open_context(options, &context);
    if (status == CLI_FINE)
        status = cli_fail(run_layer(options, context, &layer, &why), &why);
    convoy_context_destroy(context);
    cli_layer_free(&layer);
    return status;
}

const cli_command cli_run_command = {
    "run",
    "PROBLEM --x FILE --w FILE -o FILE",
    "compute one layer from .npy files",
    "Arrays are shaped as they lie in memory, so N x spatial x C for layout=nhwc, and x= and w=\n"
    "may be left out of the problem. bf16 travels as float32.\n",
    CLI_PLAN_FLAGS "batch-invariant set only json x w scale bias residual output",
    run};
