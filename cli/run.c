/* convoy run: computes one layer from .npy files. */
#include <stdlib.h>

#include "cli/layer.h"
#include "cli/print.h"
#include "core/element.h"
#include "core/units.h"
#include "dispatch/quota.h"
#include "formats/file.h"

enum { MAX_BUFFERS = CVY_OPERANDS + 2 };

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

static convoy_status compute(const convoy_plan *plan, const cli_layer *layer, cvy_reason *why)
{
    const cvy_device *device = plan->core.device;
    arena a = {.device = device, .why = why};
    convoy_tensors placed = {0};
    for (cvy_operand_id id = 0; id < CVY_OPERANDS; id++)
        cvy_set_operand(&placed, id, place(&a, &layer->arrays[id]));
    void *packed = take(&a, plan->core.candidate.packed_bytes);
    convoy_run_args args = cvy_run_args_of(&placed);
    args.packed = packed;
    args.workspace_bytes = plan->entry.workspace_bytes;
    args.workspace = take(&a, args.workspace_bytes);

    convoy_status status = a.status;
    if (status == CONVOY_OK)
        status = cvy_pack(plan, placed.w, packed, NULL, why);
    if (status == CONVOY_OK)
        status = cvy_run(plan, &args, why);
    for (cvy_operand_id id = CVY_INPUT_OPERANDS; id < CVY_OPERANDS && status == CONVOY_OK; id++) {
        const cvy_array *result = &layer->arrays[id];
        if (result->elements > 0 && device->kind != CONVOY_DEVICE_CPU)
            status = device->ops->copy(device, result->data, cvy_operand_in(&placed, id),
                                       array_bytes(result), CVY_TO_HOST, NULL, why);
    }
    if (status == CONVOY_OK)
        status = device->ops->synchronize(device, NULL, why);
    for (int i = 0; i < a.count; i++)
        device->ops->release(device, a.buffers[i]);
    return status;
}

static const char *path_for(const cli_options *options, const cli_layer *layer, cvy_operand_id id)
{
    return id == cvy_result_of(layer->problem.pass) ? options->output : options->files[id];
}

/* The gaps of a view stay zero. */
static convoy_status make_results(const cli_options *options, cli_layer *layer, cvy_reason *why)
{
    for (cvy_operand_id id = CVY_INPUT_OPERANDS; id < CVY_OPERANDS; id++) {
        if (!cvy_operand_outline(&layer->problem, id).present)
            continue;
        if (!path_for(options, layer, id))
            return cvy_invalid(why, "this problem needs --%s FILE", cli_flag_of(id).text);
        for (cvy_operand_id other = CVY_INPUT_OPERANDS; other < id; other++)
            if (layer->arrays[other].data &&
                strcmp(path_for(options, layer, id), path_for(options, layer, other)) == 0)
                return cvy_invalid(why, "two results cannot both go to %s", options->output);
        cvy_array *result = &layer->arrays[id];
        *result = cli_array_for(&layer->problem, id);
        const convoy_status status = cvy_require_memory("", (double)array_bytes(result), why);
        if (status != CONVOY_OK)
            return status;
        if (!(result->data = calloc(array_bytes(result) + 1, 1)))
            return cvy_no_memory(why, cvy_bytes_text((double)array_bytes(result)).text);
    }
    return CONVOY_OK;
}

static convoy_status run_layer(const cli_options *options, const convoy_context *context,
                               cli_layer *layer, cvy_reason *why)
{
    const cvy_query query = {context, &layer->problem, options->plan, CVY_LIKELY};
    convoy_plan *plan;
    convoy_status status = make_results(options, layer, why);
    /* So that a bad path for one result does not leave another written. */
    for (cvy_operand_id id = CVY_INPUT_OPERANDS; id < CVY_OPERANDS && status == CONVOY_OK; id++)
        if (layer->arrays[id].data)
            status = cvy_output_probe(path_for(options, layer, id), why);
    if (status != CONVOY_OK || (status = cvy_plan_create(&query, &plan, why)) != CONVOY_OK)
        return status;
    status = compute(plan, layer, why);
    for (cvy_operand_id id = CVY_INPUT_OPERANDS; id < CVY_OPERANDS && status == CONVOY_OK; id++)
        if (layer->arrays[id].data)
            status = cvy_npy_write(path_for(options, layer, id), &layer->arrays[id], why);
    if (status == CONVOY_OK && options->json)
        cli_json_line(&layer->problem, json_pack("{ss}", "solver", plan->entry.name));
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
    "may be left out of the problem. bf16 travels as float32. pass=dx reads --dy and --w, and\n"
    "pass=dw reads --dy and --x.\n",
    CLI_PLAN_FLAGS CLI_OPERAND_FLAGS "batch-invariant set only json output",
    run};
