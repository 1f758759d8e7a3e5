/* States each node as plain steps, and hands them to the fusion rules in order. */
#include "graph/lower.h"

#include <stdlib.h>

#include "graph/constants.h"
#include "graph/fuse.h"
#include "graph/patterns.h"
#include "graph/quantized.h"
#include "graph/shapes.h"
#include "graph/views.h"

typedef struct {
    int uses;
    int tensor, term;
    int output;          /* the first that it is, plus 1 */
    bool one_pixel;      /* at any size of the inputs */
    cvy_pattern pattern; /* with no activation for a table */
} value_facts;

typedef struct {
    cvy_program *program;
    value_facts *values;
    convoy_value value; /* that is being lowered */
    const cvy_node *node;
    int result; /* its tensor */
} lowering;

static const value_facts *operand(const lowering *l, int index)
{
    return &l->values[cvy_node_operand(l->node, index)];
}

static const cvy_view *result_shape(const lowering *l)
{
    return &l->program->shapes[l->value];
}

static int channel_vector(const lowering *l, int term)
{
    return cvy_constant_vector(l->program, term, result_shape(l)->size[1]);
}

static cvy_graph_step step_from(const lowering *l, cvy_graph_step_kind kind, int x)
{
    return (cvy_graph_step){
        .kind = kind, .node = l->value, .slots = {[CVY_SLOT_X] = x, [CVY_SLOT_Y] = l->result}};
}

static int lower_constant(const lowering *l)
{
    static const int steps[] = {[CONVOY_NODE_ADD] = CVY_STEP_ADD,
                                [CONVOY_NODE_SUBTRACT] = CVY_STEP_SUBTRACT,
                                [CONVOY_NODE_MULTIPLY] = CVY_STEP_MULTIPLY,
                                [CONVOY_NODE_DIVIDE] = CVY_STEP_DIVIDE,
                                [CONVOY_NODE_SQRT] = CVY_STEP_SQRT};
    const convoy_node *given = &l->node->given;
    if (given->kind == CONVOY_NODE_PARAMETER)
        return cvy_parameter_term(l->program, l->node);
    if (given->kind == CONVOY_NODE_NUMBER)
        return cvy_number_term(l->program, given->number);
    return cvy_combine(l->program, steps[given->kind], operand(l, 0)->term, operand(l, 1)->term);
}

static int lower_layer(const lowering *l)
{
    cvy_graph_step step = step_from(l, CVY_LAYER, operand(l, 0)->tensor);
    step.sum = l->result;
    if (l->node->given.kind == CONVOY_NODE_QUANTIZE)
        step.y_grid = cvy_grid_of(l->program, l->node, l->value, l->result);
    if (l->node->given.kind == CONVOY_NODE_DEQUANTIZE) {
        step.x_grid =
            cvy_grid_of(l->program, l->node, cvy_node_operand(l->node, 0), operand(l, 0)->tensor);
        step.slots[CVY_SLOT_X_ZERO] = operand(l, 1)->tensor;
    }
    if (l->program->terms[operand(l, 2)->term].dtype != CONVOY_S32)
        step.slots[CVY_SLOT_BIAS] = channel_vector(l, operand(l, 2)->term);
    if (l->node->given.kind == CONVOY_NODE_PAD)
        step.slots[CVY_SLOT_FILTER_VECTOR] = channel_vector(l, cvy_number_term(l->program, 1));
    return cvy_add_layer(l->program, &step);
}

static int lower_affine(const lowering *l, int x, int scale, int bias)
{
    cvy_graph_step step = step_from(l, CVY_ELEMENTWISE, x);
    step.slots[CVY_SLOT_SCALE] = channel_vector(l, scale);
    step.slots[CVY_SLOT_BIAS] = channel_vector(l, bias);
    return cvy_add_epilogue(l->program, &step);
}

static int lower_with_constant(const lowering *l)
{
    cvy_program *p = l->program;
    const bool constant_first = operand(l, 0)->term != 0;
    const int x = operand(l, constant_first)->tensor, c = operand(l, !constant_first)->term;
    switch (l->node->given.kind) {
    case CONVOY_NODE_ADD:
        return lower_affine(l, x, 0, c);
    case CONVOY_NODE_MULTIPLY:
        return lower_affine(l, x, c, 0);
    case CONVOY_NODE_DIVIDE:
        return lower_affine(l, x, cvy_combine(p, CVY_STEP_DIVIDE, cvy_number_term(p, 1), c), 0);
    default:
        if (constant_first)
            return lower_affine(l, x, cvy_number_term(p, -1), c);
        return lower_affine(l, x, 0, cvy_combine(p, CVY_STEP_MULTIPLY, c, cvy_number_term(p, -1)));
    }
}

/* A tensor of one pixel as dense f32, for a scale. */
static int gate_vector(const lowering *l, int gate)
{
    cvy_program *p = l->program;
    if (p->tensors[gate].dtype == CONVOY_F32 && cvy_sole_source(p, gate))
        return gate;
    const int copy = cvy_new_tensor(p, &p->tensors[gate].view, CONVOY_F32);
    cvy_add_copy(p, l->value, gate, copy);
    return copy;
}

static bool is_gate(const lowering *l, int side)
{
    const cvy_view *own = &l->program->graph->nodes[cvy_node_operand(l->node, side)].shape;
    return l->node->given.kind == CONVOY_NODE_MULTIPLY && operand(l, side)->one_pixel &&
           !operand(l, !side)->one_pixel && own->size[1] == l->node->shape.size[1];
}

/* A sum or a product, with that side as x. */
static cvy_graph_step binary_step(const lowering *l, int side)
{
    cvy_graph_step step = step_from(l, CVY_ELEMENTWISE, operand(l, side)->tensor);
    const bool multiplies = l->node->given.kind == CONVOY_NODE_MULTIPLY;
    step.slots[multiplies ? CVY_SLOT_FACTOR : CVY_SLOT_RESIDUAL] = operand(l, !side)->tensor;
    return step;
}

/* A side that broadcasts would be computed again for each copy. Of the rest, the step that came
 * later takes the other's result while that is still being kept, and a layer comes first. */
static int merit_as_host(const lowering *l, int side)
{
    const cvy_program *p = l->program;
    const cvy_graph_step step = binary_step(l, side);
    if (!cvy_same_shape(&p->graph->nodes[cvy_node_operand(l->node, side)].shape, &l->node->shape))
        return 0;
    if (!cvy_fits_epilogue(p, &step))
        return 1;
    const bool is_layer = cvy_sole_source(p, step.slots[CVY_SLOT_X])->kind == CVY_LAYER;
    return 2 + is_layer * CONVOY_MAX_NODES + cvy_node_operand(l->node, side);
}

static int lower_binary(const lowering *l)
{
    cvy_program *p = l->program;
    if (operand(l, 0)->term || operand(l, 1)->term)
        return lower_with_constant(l);
    for (int side = 0; side < 2; side++)
        if (is_gate(l, side)) {
            cvy_graph_step step = step_from(l, CVY_ELEMENTWISE, operand(l, !side)->tensor);
            step.slots[CVY_SLOT_SCALE] = gate_vector(l, operand(l, side)->tensor);
            return cvy_add_step(p, &step);
        }
    const bool subtracts = l->node->given.kind == CONVOY_NODE_SUBTRACT;
    const int side = subtracts || merit_as_host(l, 1) > merit_as_host(l, 0);
    cvy_graph_step step = binary_step(l, side);
    if (subtracts)
        step.slots[CVY_SLOT_SCALE] = channel_vector(l, cvy_number_term(p, -1));
    return merit_as_host(l, side) > 0 ? cvy_add_epilogue(p, &step) : cvy_add_step(p, &step);
}

static int lower_activation(const lowering *l)
{
    const convoy_node *given = &l->node->given;
    const cvy_pattern *pattern = &l->values[l->value].pattern;
    const int x = pattern->x ? l->values[pattern->x].tensor : operand(l, 0)->tensor;
    cvy_graph_step step = step_from(l, CVY_ELEMENTWISE, x);
    step.post = (cvy_step_activation){pattern->x ? pattern->act : given->act, given->alpha,
                                      given->clip_min, given->clip_max};
    if (step.post.alpha == 0)
        step.post.alpha = cvy_default_alpha(step.post.act);
    if (step.post.act == CONVOY_ACT_PRELU)
        step.slots[CVY_SLOT_SLOPE] = channel_vector(l, operand(l, 1)->term);
    return cvy_add_epilogue(l->program, &step);
}

static int lower_batch_norm(const lowering *l)
{
    cvy_program *p = l->program;
    const int epsilon = cvy_number_term(p, l->node->given.epsilon);
    const int variance = cvy_combine(p, CVY_STEP_ADD, operand(l, 2)->term, epsilon);
    const int gamma = operand(l, 3)->term ? operand(l, 3)->term : cvy_number_term(p, 1);
    const int beta = operand(l, 4)->term ? operand(l, 4)->term : cvy_number_term(p, 0);
    const int scale =
        cvy_combine(p, CVY_STEP_DIVIDE, gamma, cvy_combine(p, CVY_STEP_SQRT, variance, 0));
    const int shift = cvy_combine(p, CVY_STEP_MULTIPLY, operand(l, 1)->term, scale);
    return lower_affine(l, operand(l, 0)->tensor, scale,
                        cvy_combine(p, CVY_STEP_SUBTRACT, beta, shift));
}

static cvy_graph_step norm_step(const lowering *l, cvy_graph_step_kind kind, int x)
{
    cvy_graph_step step = step_from(l, kind, x);
    step.slots[CVY_SLOT_SCALE] = channel_vector(l, operand(l, 1)->term);
    step.slots[CVY_SLOT_BIAS] = channel_vector(l, operand(l, 2)->term);
    step.groups = cvy_or_one(l->node->given.groups);
    step.centred = l->node->given.kind != CONVOY_NODE_RMS_NORM;
    step.epsilon = l->node->given.epsilon;
    return step;
}

static int lower_group_norm(const lowering *l)
{
    cvy_program *p = l->program;
    const int64_t images = result_shape(l)->size[0], channels = result_shape(l)->size[1];
    cvy_graph_step moments = step_from(l, CVY_MOMENTS, operand(l, 0)->tensor);
    moments.slots[CVY_SLOT_Y] = cvy_new_vector(p, images, 2 * channels);
    cvy_add_step(p, &moments);

    cvy_graph_step factors = norm_step(l, CVY_NORM_FACTORS, moments.slots[CVY_SLOT_Y]);
    factors.slots[CVY_SLOT_Y] = cvy_new_vector(p, images, channels);
    factors.slots[CVY_SLOT_SECOND] = cvy_new_vector(p, images, channels);
    cvy_add_step(p, &factors);

    cvy_graph_step norm = step_from(l, CVY_ELEMENTWISE, operand(l, 0)->tensor);
    norm.slots[CVY_SLOT_SCALE] = factors.slots[CVY_SLOT_Y];
    norm.slots[CVY_SLOT_BIAS] = factors.slots[CVY_SLOT_SECOND];
    return cvy_add_step(p, &norm);
}

static int lower_spread(const lowering *l)
{
    cvy_graph_step step = step_from(l, CVY_SPREAD, operand(l, 0)->tensor);
    const int added = CVY_AXES + 2 - l->node->shape.dims;
    for (int a = 0; a < CVY_AXES; a++)
        step.factors[a] = a < added ? 1 : cvy_or_one(l->node->given.stride[a - added]);
    step.shuffles = l->node->given.kind == CONVOY_NODE_PIXEL_SHUFFLE;
    return cvy_add_step(l->program, &step);
}

static int lower_view(const lowering *l)
{
    cvy_program *p = l->program;
    int parts[CVY_MOST_OPERANDS] = {0};
    for (int i = 0; i < l->node->given.operand_count; i++)
        parts[i] = operand(l, i)->tensor;
    if (l->node->given.kind == CONVOY_NODE_CONCAT)
        cvy_concatenate(p, l->value, parts, l->result);
    else
        cvy_place(p, l->result, parts[0], l->node->given.axis,
                  cvy_slice_start(l->node, &p->tensors[parts[0]].view));
    return p->step_of[l->value];
}

/* Gives the step that covers the node, or 0. */
static int lower_tensor(const lowering *l)
{
    const convoy_value source = l->values[l->value].pattern.x;
    if (source && l->node->given.kind == CONVOY_NODE_QUANTIZE)
        return cvy_add_lookup(l->program, l->value, source, l->values[source].tensor, l->result);
    cvy_graph_step norm;
    switch (l->values[l->value].pattern.x ? CONVOY_NODE_ACTIVATION : l->node->given.kind) {
    case CONVOY_NODE_INPUT:
        return 0;
    case CONVOY_NODE_ADD:
    case CONVOY_NODE_SUBTRACT:
    case CONVOY_NODE_MULTIPLY:
    case CONVOY_NODE_DIVIDE:
        return lower_binary(l);
    case CONVOY_NODE_ACTIVATION:
        return lower_activation(l);
    case CONVOY_NODE_BATCH_NORM:
        return lower_batch_norm(l);
    case CONVOY_NODE_GROUP_NORM:
        return lower_group_norm(l);
    case CONVOY_NODE_LAYER_NORM:
    case CONVOY_NODE_RMS_NORM:
        norm = norm_step(l, CVY_CHANNEL_NORM, operand(l, 0)->tensor);
        return cvy_add_step(l->program, &norm);
    case CONVOY_NODE_UPSAMPLE:
    case CONVOY_NODE_PIXEL_SHUFFLE:
        return lower_spread(l);
    case CONVOY_NODE_CONCAT:
    case CONVOY_NODE_SLICE:
        return lower_view(l);
    default:
        return lower_layer(l);
    }
}

static bool has_one_pixel(const lowering *l)
{
    const convoy_node_kind kind = l->node->given.kind;
    bool one = kind != CONVOY_NODE_INPUT;
    for (int i = 0; i < l->node->given.operand_count; i++)
        one &= !operand(l, i)->tensor || operand(l, i)->one_pixel;
    for (int d = 2; d < l->node->shape.dims; d++)
        one &= l->node->shape.size[d] == 1;
    return one || kind == CONVOY_NODE_GLOBAL_AVGPOOL || kind == CONVOY_NODE_GLOBAL_MAXPOOL;
}

/* An input is the caller's, and so is an output unless it is a part of something else. */
static int new_result(const lowering *l)
{
    const value_facts *facts = &l->values[l->value];
    const int index =
        cvy_new_tensor(l->program, result_shape(l), cvy_tensor_dtype(l->program->graph, l->node));
    cvy_graph_tensor *t = &l->program->tensors[index];
    t->uses = facts->uses;
    if (l->node->given.kind == CONVOY_NODE_INPUT) {
        t->space = CVY_IN_INPUT;
        t->index = l->node->index;
        t->has_strides = true;
    } else if (facts->output && l->node->given.kind != CONVOY_NODE_SLICE) {
        t->space = CVY_IN_OUTPUT;
        t->index = facts->output - 1;
    } else if (t->dtype == CONVOY_S8) { /* kernels read u8 in place */
        t->dtype = CONVOY_U8;
    }
    return index;
}

/* From the outputs backwards, so that a node which none needs stays without uses. */
static void count_uses(const convoy_graph *graph, value_facts *values)
{
    for (int i = graph->output_count - 1; i >= 0; i--) {
        values[graph->outputs[i]].uses++;
        values[graph->outputs[i]].output = i + 1;
    }
    for (convoy_value v = graph->count; v > 0; v--) {
        const cvy_node *node = &graph->nodes[v];
        if (values[v].uses == 0)
            continue;
        values[v].pattern = node->given.kind == CONVOY_NODE_QUANTIZE
                                ? (cvy_pattern){.x = cvy_table_source(graph, v)}
                                : cvy_match_activation(graph, v);
        if (values[v].pattern.x)
            values[values[v].pattern.x].uses++;
        for (int i = 0; !values[v].pattern.x && i < node->given.operand_count; i++)
            values[cvy_node_operand(node, i)].uses++;
    }
}

/* The inner nodes of a pattern belong to its step, unless something else needs them. */
static void cover_patterns(cvy_program *p, const value_facts *values)
{
    for (convoy_value v = p->graph->count; v > 0; v--) {
        const cvy_node *node = &p->graph->nodes[v];
        for (int i = 0; p->step_of[v] && i < node->given.operand_count; i++)
            if (values[cvy_node_operand(node, i)].uses == 0 &&
                !p->graph->nodes[cvy_node_operand(node, i)].constant)
                p->step_of[cvy_node_operand(node, i)] = p->step_of[v];
    }
}

static bool finish_output(cvy_program *p, const value_facts *values, int index,
                          const convoy_view *given, cvy_reason *why)
{
    const convoy_value value = p->graph->outputs[index];
    int tensor = values[value].tensor;
    if (p->tensors[tensor].space != CVY_IN_OUTPUT || p->tensors[tensor].index != index) {
        const int from = tensor;
        tensor = cvy_new_tensor(p, &p->shapes[value], p->tensors[from].dtype);
        p->tensors[tensor].space = CVY_IN_OUTPUT;
        p->tensors[tensor].index = index;
        cvy_graph_step *copy = &p->steps[cvy_add_copy(p, value, from, tensor)];
        if (cvy_is_integer(p->tensors[from].dtype)) /* only a layer reads integers */
            copy->kind = CVY_LAYER;
    }
    p->outputs[index] = tensor;
    if (!given || (given->layout == CONVOY_LAYOUT_DEFAULT && !cvy_has_strides(given->strides)))
        return true;
    p->tensors[tensor].has_strides = true;
    if (cvy_take_strides(given, CVY_Y, &p->tensors[tensor].view, why))
        return true;
    cvy_locate(why, "output %d", index);
    return false;
}

convoy_status cvy_lower_graph(cvy_program *p, const convoy_view *outputs, cvy_reason *why)
{
    const convoy_graph *graph = p->graph;
    lowering l = {.program = p, .values = calloc((size_t)graph->count + 1, sizeof(value_facts))};
    if (!l.values)
        return cvy_no_memory(why, "a graph's values");
    count_uses(graph, l.values);
    for (l.value = 1; l.value <= graph->count; l.value++) {
        value_facts *facts = &l.values[l.value];
        l.node = &graph->nodes[l.value];
        if (facts->uses > 0 && l.node->constant) {
            facts->term = lower_constant(&l);
        } else if (facts->uses > 0) {
            facts->one_pixel =
                facts->pattern.x ? l.values[facts->pattern.x].one_pixel : has_one_pixel(&l);
            facts->tensor = l.result = new_result(&l);
            p->step_of[l.value] = lower_tensor(&l);
        }
    }
    cover_patterns(p, l.values);
    bool valid = true;
    for (int i = 0; valid && i < graph->output_count; i++)
        valid = finish_output(p, l.values, i, outputs ? &outputs[i] : NULL, why);
    free(l.values);
    if (!valid)
        return CONVOY_ERROR_INVALID;
    return cvy_finish_fusion(p) ? CONVOY_OK : cvy_no_memory(why, "a graph's steps");
}
