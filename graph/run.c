/* Checks a run's buffers once, and then runs a graph's steps. */
#include "core/element.h"
#include "graph/plan.h"

bool cvy_check_graph_memory(const convoy_graph_plan *plan, const void *packed,
                            const void *workspace, size_t workspace_bytes, cvy_reason *why)
{
    const cvy_footprint weights = cvy_block_footprint(plan->packed_bytes);
    const cvy_footprint scratch = cvy_block_footprint(plan->workspace_bytes);
    if (!plan->device)
        return cvy_decline(why, "a plan for a described GPU cannot run");
    if (workspace_bytes < plan->workspace_bytes)
        return cvy_decline(why, "the workspace has %zu bytes, but this plan needs %zu",
                           workspace_bytes, plan->workspace_bytes);
    return (!plan->packed_bytes ||
            cvy_check_pointer("packed", packed, CONVOY_PACKED_ALIGNMENT, why)) &&
           (!plan->workspace_bytes || cvy_check_pointer("the workspace", workspace, 1, why)) &&
           (!cvy_share_bytes(packed, &weights, workspace, &scratch) ||
            cvy_decline(why, "the workspace shares memory with the packed weights"));
}

static const void *port_data(const convoy_graph_plan *plan, const convoy_graph_run_args *args,
                             int port)
{
    return port < plan->input_count ? args->inputs[port] : args->outputs[port - plan->input_count];
}

/* An output is held against the ports before it. */
static bool check_port(const convoy_graph_plan *plan, const convoy_graph_run_args *args, int index,
                       cvy_reason *why)
{
    const cvy_port *port = &plan->ports[index];
    const void *data = port_data(plan, args, index);
    const cvy_footprint packed = cvy_block_footprint(plan->packed_bytes);
    const cvy_footprint workspace = cvy_block_footprint(plan->workspace_bytes);
    if (!cvy_check_pointer("its data", data, port->alignment, why))
        return false;
    if (cvy_share_bytes(data, &port->footprint, args->workspace, &workspace))
        return cvy_decline(why, "it shares memory with the workspace");
    if (index < plan->input_count)
        return true;
    if (cvy_share_bytes(data, &port->footprint, args->packed, &packed))
        return cvy_decline(why, "it shares memory with the packed weights");
    for (int other = 0; other < index; other++)
        if (plan->ports[other].footprint.span > 0 &&
            cvy_share_bytes(data, &port->footprint, port_data(plan, args, other),
                            &plan->ports[other].footprint))
            return cvy_decline(why, "it shares memory with %s %d, which the run would overwrite",
                               other < plan->input_count ? "input" : "output",
                               other < plan->input_count ? other : other - plan->input_count);
    return true;
}

static bool check_run(const convoy_graph_plan *plan, const convoy_graph_run_args *args,
                      cvy_reason *why)
{
    if (!args->inputs || !args->outputs)
        return cvy_decline(why, "%s is NULL", args->inputs ? "outputs" : "inputs");
    if (!cvy_check_graph_memory(plan, args->packed, args->workspace, args->workspace_bytes, why))
        return false;
    for (int i = 0; i < plan->input_count + plan->output_count; i++)
        if (plan->ports[i].footprint.span > 0 && !check_port(plan, args, i, why)) {
            const bool is_input = i < plan->input_count;
            cvy_locate(why, "%s %d", is_input ? "input" : "output",
                       is_input ? i : i - plan->input_count);
            return false;
        }
    return true;
}

/* One step with its buffers. */
typedef struct {
    const cvy_device *device;
    const cvy_graph_step *step;
    const cvy_graph_tensor *tensors[CVY_SLOTS];
    void *data[CVY_SLOTS]; /* NULL for an empty slot */
    void *scratch, *stream;
} binding;

static char *start_of(const cvy_graph_tensor *t, const convoy_graph_run_args *args)
{
    switch (t->space) {
    case CVY_IN_INPUT:
        return (char *)args->inputs[t->index];
    case CVY_IN_OUTPUT:
        return args->outputs[t->index];
    case CVY_IN_PACKED:
        return (char *)args->packed;
    default:
        return cvy_aligned_workspace(args->workspace);
    }
}

static cvy_tensor tensor_at(const binding *b, cvy_slot slot, const cvy_view *extent)
{
    const cvy_view view = cvy_broadcast_view(&b->tensors[slot]->view, extent);
    return (cvy_tensor){b->data[slot], b->tensors[slot]->dtype, cvy_strides_of(&view)};
}

static cvy_epilogue epilogue_of(const binding *b)
{
    const cvy_step_activation *post = &b->step->post;
    return (cvy_epilogue){.scale = b->data[CVY_SLOT_SCALE] != NULL,
                          .bias = b->data[CVY_SLOT_BIAS] != NULL,
                          .residual = b->data[CVY_SLOT_RESIDUAL] != NULL,
                          .act = post->act,
                          .alpha = post->alpha,
                          .clip_min = post->clip_min,
                          .clip_max = post->clip_max};
}

static convoy_status run_layer(const binding *b, const cvy_graph_layer *layer, const char *packed,
                               cvy_reason *why)
{
    const cvy_args args = {
        .x = b->data[CVY_SLOT_X],
        .packed = packed ? packed + layer->offset : NULL,
        .sum_bias = layer->sum_bias ? (const void *)(packed + layer->sum_bias_offset) : NULL,
        .x_zero = b->data[CVY_SLOT_X_ZERO],
        .residual = b->data[CVY_SLOT_RESIDUAL],
        .scale = b->data[CVY_SLOT_SCALE],
        .bias = b->data[CVY_SLOT_BIAS],
        .slope = b->data[CVY_SLOT_SLOPE],
        .pre_scale = b->data[CVY_SLOT_PRE_SCALE],
        .pre_bias = b->data[CVY_SLOT_PRE_BIAS],
        .y = b->data[CVY_SLOT_Y],
        .statistics = b->data[CVY_SLOT_SECOND],
        .workspace = b->scratch,
        .stream = b->stream};
    return layer->plan->core.candidate.solver->run(&layer->plan->core, &args, why);
}

static convoy_status run_by_image(binding *b, const cvy_graph_layer *layer, const char *packed,
                                  cvy_reason *why)
{
    convoy_status status = CONVOY_OK;
    for (int64_t n = 0; n < b->tensors[CVY_SLOT_Y]->view.size[0] && status == CONVOY_OK; n++) {
        status = run_layer(b, layer, packed, why);
        for (int slot = 0; slot < CVY_SLOTS; slot++) {
            const cvy_graph_tensor *t = b->tensors[slot];
            if (t->view.size[0] > 1)
                b->data[slot] =
                    (char *)b->data[slot] + t->view.stride[0] * cvy_element_bytes(t->dtype);
        }
    }
    return status;
}

static convoy_status run_elementwise(const binding *b, cvy_reason *why)
{
    const cvy_view *y = &b->tensors[CVY_SLOT_Y]->view;
    const cvy_elementwise op = {.extent = cvy_extent_of(y),
                                .x = tensor_at(b, CVY_SLOT_X, y),
                                .factor = tensor_at(b, CVY_SLOT_FACTOR, y),
                                .residual = tensor_at(b, CVY_SLOT_RESIDUAL, y),
                                .y = tensor_at(b, CVY_SLOT_Y, y),
                                .epilogue = epilogue_of(b),
                                .scale = b->data[CVY_SLOT_SCALE],
                                .bias = b->data[CVY_SLOT_BIAS],
                                .slope = b->data[CVY_SLOT_SLOPE],
                                .image_stride =
                                    b->tensors[CVY_SLOT_SCALE]->view.size[0] > 1 ? y->size[1] : 0};
    return b->device->ops->tensor->elementwise(b->device, &op, b->stream, why);
}

/* Where the tensors have an axis to spare, it takes over the phases of the last axis. */
static convoy_status run_spread(const binding *b, cvy_reason *why)
{
    const cvy_view *x = &b->tensors[CVY_SLOT_X]->view, *y = &b->tensors[CVY_SLOT_Y]->view;
    cvy_elementwise op = {.extent = cvy_extent_of(x),
                          .x = tensor_at(b, CVY_SLOT_X, x),
                          .y = tensor_at(b, CVY_SLOT_Y, y)};
    int64_t phases[CVY_AXES], x_steps[CVY_AXES], y_steps[CVY_AXES];
    op.extent.channels = y->size[1];
    for (int a = CVY_W; a >= CVY_D; a--) {
        phases[a] = b->step->factors[a];
        x_steps[a] = b->step->shuffles ? op.x.strides.channel : 0;
        y_steps[a] = op.y.strides.axis[a];
        op.x.strides.channel *= b->step->shuffles ? phases[a] : 1;
        op.y.strides.axis[a] *= phases[a];
    }
    if (x->dims < CONVOY_MAX_DIMS) {
        op.extent.size[CVY_D] = phases[CVY_W];
        op.x.strides.axis[CVY_D] = x_steps[CVY_W];
        op.y.strides.axis[CVY_D] = y_steps[CVY_W];
        phases[CVY_W] = 1;
    }
    convoy_status status = CONVOY_OK;
    for (int64_t phase = 0; phase < cvy_volume(phases) && status == CONVOY_OK; phase++) {
        int64_t x_at = 0, y_at = 0, rest = phase;
        for (int a = CVY_W; a >= CVY_D; rest /= phases[a--]) {
            x_at += rest % phases[a] * x_steps[a];
            y_at += rest % phases[a] * y_steps[a];
        }
        op.x.data = (char *)b->data[CVY_SLOT_X] + x_at * cvy_element_bytes(op.x.dtype);
        op.y.data = (char *)b->data[CVY_SLOT_Y] + y_at * cvy_element_bytes(op.y.dtype);
        status = b->device->ops->tensor->elementwise(b->device, &op, b->stream, why);
    }
    return status;
}

static convoy_status run_norm(const binding *b, cvy_reason *why)
{
    const cvy_tensor_ops *ops = b->device->ops->tensor;
    const cvy_graph_step *step = b->step;
    const cvy_view *x = &b->tensors[CVY_SLOT_X]->view, *y = &b->tensors[CVY_SLOT_Y]->view;
    if (step->kind == CVY_MOMENTS) {
        const cvy_moments op = {cvy_extent_of(x), tensor_at(b, CVY_SLOT_X, x), b->data[CVY_SLOT_Y],
                                b->scratch};
        return ops->moments(b->device, &op, b->stream, why);
    }
    if (step->kind == CVY_NORM_FACTORS) {
        const cvy_norm_factors op = {.batch = y->size[0],
                                     .channels = y->size[1],
                                     .groups = step->groups,
                                     .statistics = b->data[CVY_SLOT_X],
                                     .gamma = b->data[CVY_SLOT_SCALE],
                                     .beta = b->data[CVY_SLOT_BIAS],
                                     .epsilon = step->epsilon,
                                     .scale = b->data[CVY_SLOT_Y],
                                     .bias = b->data[CVY_SLOT_SECOND]};
        return ops->norm_factors(b->device, &op, b->stream, why);
    }
    const cvy_channel_norm op = {.extent = cvy_extent_of(y),
                                 .x = tensor_at(b, CVY_SLOT_X, y),
                                 .y = tensor_at(b, CVY_SLOT_Y, y),
                                 .centred = step->centred,
                                 .epsilon = step->epsilon,
                                 .epilogue = epilogue_of(b),
                                 .scale = b->data[CVY_SLOT_SCALE],
                                 .bias = b->data[CVY_SLOT_BIAS],
                                 .slope = b->data[CVY_SLOT_SLOPE]};
    return ops->channel_norm(b->device, &op, b->stream, why);
}

convoy_status cvy_graph_run_step(const convoy_graph_plan *plan, const convoy_graph_run_args *args,
                                 int step, cvy_reason *why)
{
    const cvy_program *p = &plan->program;
    const cvy_graph_layer *layer = &plan->layers.of_step[step];
    binding b = {.device = plan->device,
                 .step = &p->steps[step],
                 .scratch = cvy_aligned_workspace(args->workspace),
                 .stream = args->stream};
    if (p->tensors[b.step->slots[CVY_SLOT_Y]].view.size[0] == 0)
        return CONVOY_OK;
    for (int slot = 0; slot < CVY_SLOTS; slot++) {
        const cvy_graph_tensor *t = b.tensors[slot] = &p->tensors[b.step->slots[slot]];
        b.data[slot] = b.step->slots[slot] ? start_of(t, args) + t->offset : NULL;
    }
    switch (b.step->kind) {
    case CVY_LAYER:
        return cvy_runs_by_image(p, b.step) ? run_by_image(&b, layer, args->packed, why)
                                            : run_layer(&b, layer, args->packed, why);
    case CVY_SPREAD:
        return run_spread(&b, why);
    case CVY_LOOKUP:
        cvy_cpu_look_up(b.device, &(cvy_lookup){p->tables[b.step->table], b.data[CVY_SLOT_X],
                                                b.data[CVY_SLOT_Y], &b.tensors[CVY_SLOT_X]->view,
                                                &b.tensors[CVY_SLOT_Y]->view});
        return CONVOY_OK;
    case CVY_ELEMENTWISE:
        return run_elementwise(&b, why);
    default:
        return run_norm(&b, why);
    }
}

convoy_status cvy_graph_run(const convoy_graph_plan *plan, const convoy_graph_run_args *args,
                            cvy_reason *why)
{
    convoy_status status = check_run(plan, args, why) ? CONVOY_OK : CONVOY_ERROR_INVALID;
    for (int s = 1; s < plan->program.step_count && status == CONVOY_OK; s++)
        status = cvy_graph_run_step(plan, args, s, why);
    return status;
}
