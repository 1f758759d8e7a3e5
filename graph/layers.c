/* States each layer's step as a problem, and plans it. */
#include "graph/layers.h"

#include <stdlib.h>
#include <string.h>

#include "core/arith.h"
#include "graph/shapes.h"

/* A node's layer before any fusion. That of an input copies it. */
static bool plain_problem(const cvy_program *p, convoy_value value, convoy_problem *normal,
                          cvy_reason *why)
{
    const cvy_node *node = &p->graph->nodes[value];
    const convoy_value x = cvy_node_operand(node, 0) ? cvy_node_operand(node, 0) : value;
    return cvy_node_problem(p->graph, node, &p->shapes[x], normal, why);
}

static bool absorb_padding(const cvy_program *p, convoy_value value, convoy_problem *layer,
                           cvy_reason *why)
{
    convoy_problem pad;
    if (!plain_problem(p, value, &pad, why))
        return false;
    for (int a = 0; a < layer->rank; a++) {
        layer->pad[a] += pad.pad[a];
        layer->pad_end[a] += pad.pad_end[a];
    }
    layer->pad_mode = pad.pad_mode;
    layer->count_pad = layer->op == CONVOY_OP_AVGPOOL;
    return true;
}

/* Each new tap is the sum of `stride` neighbouring ones, which is an average pooling of the
 * filter, scaled back up. That pooling also swaps the channel axes, as a transposed layer needs. */
static void absorb_upsampling(const convoy_node *upsample, convoy_problem *layer,
                              convoy_problem *summing)
{
    const cvy_view w = cvy_view_of(layer, CVY_W_TENSOR);
    *summing = (convoy_problem){.op = CONVOY_OP_AVGPOOL,
                                .rank = layer->rank,
                                .count_pad = 1,
                                .scale = 1,
                                .dtype = layer->dtype};
    memcpy(summing->x, w.size, sizeof summing->x);
    memcpy(summing->x_strides, w.stride, sizeof summing->x_strides);
    layer->op = CONVOY_OP_TRANSPOSED;
    layer->flip = 1;
    layer->w_layout = CONVOY_W_HWIO;
    layer->w[0] = w.size[1];
    layer->w[1] = w.size[0];
    for (int a = 0; a < layer->rank; a++) {
        const int64_t stride = cvy_or_one(upsample->stride[a]), taps = w.size[a + 2];
        summing->kernel[a] = layer->stride[a] = stride;
        summing->pad[a] = stride - 1;
        layer->w[a + 2] = layer->kernel[a] = taps + stride - 1;
        layer->pad[a] = taps - 1 - layer->pad[a];
        layer->pad_end[a] = taps - 1 - layer->pad_end[a];
    }
    const cvy_view summed = cvy_view_of(layer, CVY_W_TENSOR);
    memcpy(summing->y_strides, summed.stride, sizeof summing->y_strides);
    summing->y_strides[0] = summed.stride[1];
    summing->y_strides[1] = summed.stride[0];
}

static void take_integers(const cvy_program *p, const cvy_graph_step *step, convoy_problem *layer)
{
    const int *slots = step->slots;
    layer->dtype = p->tensors[slots[CVY_SLOT_X]].dtype;
    layer->y_dtype = (convoy_operand_dtype)(p->tensors[slots[CVY_SLOT_Y]].dtype + 1);
    if (layer->residual)
        layer->residual_dtype =
            (convoy_operand_dtype)(p->tensors[slots[CVY_SLOT_RESIDUAL]].dtype + 1);
    layer->x_scale = step->x_grid.scale;
    layer->x_zero = step->x_grid.zero;
    layer->y_scale = step->y_grid.scale;
    layer->y_zero = step->y_grid.zero;
    layer->residual_scale = step->residual_grid.scale;
    layer->residual_zero = step->residual_grid.zero;
    if (cvy_runs_by_image(p, step))
        layer->x[0] = 1;
}

static void take_tensors(const cvy_program *p, const cvy_graph_step *step, convoy_problem *layer)
{
    const int *slots = step->slots;
    const cvy_view *x = &p->tensors[slots[CVY_SLOT_X]].view,
                   *y = &p->tensors[slots[CVY_SLOT_Y]].view;
    memcpy(layer->x, x->size, sizeof layer->x);
    layer->x[0] = cvy_max(layer->x[0], 1); /* an empty batch still packs its weights */
    layer->layout = cvy_layout_of(x);
    layer->y_layout = cvy_layout_of(y);
    memcpy(layer->x_strides, x->stride, sizeof layer->x_strides);
    memcpy(layer->y_strides, y->stride, sizeof layer->y_strides);
    if (slots[CVY_SLOT_RESIDUAL]) {
        const cvy_view residual = cvy_broadcast_view(&p->tensors[slots[CVY_SLOT_RESIDUAL]].view, y);
        memcpy(layer->residual_strides, residual.stride, sizeof layer->residual_strides);
    }
    layer->residual = slots[CVY_SLOT_RESIDUAL] != 0;
    layer->scale = slots[CVY_SLOT_SCALE] != 0;
    layer->bias = slots[CVY_SLOT_BIAS] != 0;
    layer->act = step->post.act;
    layer->alpha = step->post.alpha;
    layer->clip_min = step->post.clip_min;
    layer->clip_max = step->post.clip_max;
    layer->pre_scale = slots[CVY_SLOT_PRE_SCALE] != 0;
    layer->pre_bias = slots[CVY_SLOT_PRE_BIAS] != 0;
    layer->pre_per_image = p->tensors[slots[CVY_SLOT_PRE_SCALE]].view.size[0] > 1;
    layer->pre_act = step->pre.act;
    layer->pre_alpha = step->pre.alpha;
    layer->statistics = slots[CVY_SLOT_SECOND] != 0;
    take_integers(p, step, layer);
}

static convoy_status plan_problem(const cvy_query *common, convoy_problem *problem, uint64_t format,
                                  convoy_plan **plan, cvy_reason *why)
{
    cvy_query query = *common;
    query.problem = problem;
    query.options.weight_format = format;
    return cvy_plan_create(&query, plan, why);
}

/* Networks repeat their layers, mostly close together. */
static bool borrow_plan(cvy_graph_layer *layer, const cvy_graph_layer *first,
                        const convoy_problem *normal, uint64_t format)
{
    enum { REACH = 64 };
    for (const cvy_graph_layer *earlier = layer - 1; earlier > first && layer - earlier < REACH;
         earlier--)
        if (earlier->plan && earlier->plan->options.weight_format == format &&
            /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): a miss only costs time */
            memcmp(&earlier->plan->core.given, normal, sizeof *normal) == 0) {
            layer->plan = earlier->plan;
            return layer->borrowed = true;
        }
    return false;
}

static convoy_status plan_layer(const cvy_query *query, const cvy_program *p, int index,
                                uint64_t format, cvy_layers *layers, cvy_reason *why)
{
    const cvy_graph_step *step = &p->steps[index];
    const cvy_node *node = &p->graph->nodes[step->node];
    cvy_graph_layer *layer = &layers->of_step[index];
    convoy_problem problem, summing;
    if (!plain_problem(p, step->node, &problem, why) ||
        (step->pad && !absorb_padding(p, step->pad, &problem, why)))
        return CONVOY_ERROR_INVALID;
    convoy_status status = CONVOY_OK;
    if (step->upsample) {
        absorb_upsampling(&p->graph->nodes[step->upsample].given, &problem, &summing);
        if ((status = cvy_normalise(&summing, &summing, why)) == CONVOY_OK)
            status = plan_problem(query, &summing, 0, &layer->summing, why);
    }
    take_tensors(p, step, &problem);
    const cvy_node *bias = &p->graph->nodes[cvy_node_operand(node, 2)];
    problem.sum_bias = bias->given.dtype == CONVOY_S32;
    layer->sum_bias = problem.sum_bias ? bias->index + 1 : 0;
    if (status == CONVOY_OK)
        status = cvy_normalise(&problem, &problem, why);
    if (cvy_node_operand(node, 1) && !cvy_is_pooling(problem.op))
        layer->parameter = p->graph->nodes[cvy_node_operand(node, 1)].index + 1;
    if (status != CONVOY_OK || borrow_plan(layer, layers->of_step, &problem, format))
        return status;
    status = plan_problem(query, &problem, format, &layer->plan, why);
    return status == CONVOY_ERROR_DECLINED && format
               ? plan_problem(query, &problem, 0, &layer->plan, why)
               : status;
}

convoy_status cvy_plan_layers(const cvy_query *query, const cvy_program *p, const uint64_t *formats,
                              cvy_layers *layers, cvy_reason *why)
{
    *layers = (cvy_layers){.of_step = calloc((size_t)p->step_count, sizeof(cvy_graph_layer)),
                           .step_of_node = calloc((size_t)p->graph->count + 1, sizeof(int))};
    if (!layers->of_step || !layers->step_of_node)
        return cvy_no_memory(why, "a graph's layers");
    layers->count = p->step_count;
    for (int s = 1; s < p->step_count; s++) {
        const convoy_value node = p->steps[s].node;
        if (p->steps[s].kind == CVY_LOOKUP && query->context->wanted != CONVOY_DEVICE_CPU)
            return cvy_fail(why, CONVOY_ERROR_DECLINED, "%s: integers run on a CPU",
                            cvy_label_of(p->graph->nodes[node].name, node).text);
        if (p->steps[s].kind != CVY_LAYER)
            continue;
        layers->step_of_node[node] = s;
        const convoy_status status =
            plan_layer(query, p, s, formats ? formats[node] : 0, layers, why);
        if (status != CONVOY_OK) {
            cvy_locate(why, "%s", cvy_label_of(p->graph->nodes[node].name, node).text);
            return status;
        }
    }
    return CONVOY_OK;
}

void cvy_close_layers(cvy_layers *layers)
{
    for (int s = 0; s < layers->count; s++) {
        if (!layers->of_step[s].borrowed)
            convoy_plan_destroy(layers->of_step[s].plan);
        convoy_plan_destroy(layers->of_step[s].summing);
    }
    free(layers->of_step);
    free(layers->step_of_node);
    *layers = (cvy_layers){0};
}

size_t cvy_sum_bias_bytes(const cvy_graph_layer *layer)
{
    const cvy_problem *p = &layer->plan->core.problem;
    return layer->sum_bias ? (size_t)(p->groups * p->out_channels) * sizeof(int32_t) : 0;
}

size_t cvy_filter_bytes(const cvy_graph_layer *layer)
{
    const bool is_made = layer->summing || !layer->parameter;
    return is_made ? cvy_workspace_round(cvy_tensor_bytes(&layer->plan->core.given, CVY_W_TENSOR))
                   : 0;
}

size_t cvy_packing_workspace(const cvy_graph_layer *layer)
{
    return cvy_filter_bytes(layer) + (layer->summing ? layer->summing->entry.workspace_bytes : 0);
}
