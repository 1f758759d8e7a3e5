/* Joins steps into epilogues, paddings, transposed layers, prologues and statistics. */
#include "graph/fuse.h"

#include <stdlib.h>

#include "core/arith.h"
#include "core/capabilities.h"
#include "graph/constants.h"
#include "graph/quantized.h"
#include "graph/shapes.h"

/* Summing taps may make a filter this many times larger. Past that it is mostly repeats. */
enum { MOST_FILTER_GROWTH = 4 };

/* True for none too. */
static bool is_constant(const cvy_program *p, int tensor)
{
    return p->tensors[tensor].space == CVY_IN_PACKED;
}

static bool has_affine(const cvy_graph_step *step)
{
    return step->slots[CVY_SLOT_SCALE] || step->slots[CVY_SLOT_BIAS];
}

static bool has_constant_affine(const cvy_program *p, const cvy_graph_step *step)
{
    return is_constant(p, step->slots[CVY_SLOT_SCALE]) &&
           is_constant(p, step->slots[CVY_SLOT_BIAS]);
}

/* The step whose scale and bias take further constants: for a group norm, that which makes its
 * factors. */
static cvy_graph_step *affine_owner(const cvy_program *p, cvy_graph_step *step)
{
    cvy_graph_step *maker = &p->steps[p->tensors[step->slots[CVY_SLOT_SCALE]].producer];
    return maker->kind == CVY_NORM_FACTORS ? maker : step;
}

/* A step computes act((scale * v + bias) * factor + residual). The element-wise one must not go
 * back in that order, except that constants fold. */
bool cvy_fits_epilogue(const cvy_program *p, const cvy_graph_step *e)
{
    cvy_graph_step *host = cvy_sole_source(p, e->slots[CVY_SLOT_X]);
    if (!host || host->kind == CVY_SPREAD || host->post.act != CONVOY_ACT_NONE)
        return false;
    const int *own = host->slots, *more = e->slots;
    if (p->tensors[own[CVY_SLOT_Y]].view.size[1] != p->tensors[more[CVY_SLOT_Y]].view.size[1])
        return false;
    if (has_affine(e) &&
        (!has_constant_affine(p, e) || !has_constant_affine(p, affine_owner(p, host)) ||
         own[CVY_SLOT_FACTOR] || (more[CVY_SLOT_SCALE] && own[CVY_SLOT_RESIDUAL])))
        return false;
    if (more[CVY_SLOT_FACTOR] &&
        (host->kind != CVY_ELEMENTWISE || own[CVY_SLOT_FACTOR] || own[CVY_SLOT_RESIDUAL]))
        return false;
    return !more[CVY_SLOT_RESIDUAL] || (host->kind != CVY_CHANNEL_NORM && !own[CVY_SLOT_RESIDUAL]);
}

static void fold_affine(cvy_program *p, int *own, const int *more)
{
    const int64_t channels = p->tensors[more[CVY_SLOT_Y]].view.size[1];
    const int scale = p->tensors[more[CVY_SLOT_SCALE]].term;
    int bias = p->tensors[own[CVY_SLOT_BIAS]].term;
    if (scale) {
        const int before = p->tensors[own[CVY_SLOT_SCALE]].term;
        own[CVY_SLOT_SCALE] =
            cvy_constant_vector(p, cvy_combine(p, CVY_STEP_MULTIPLY, before, scale), channels);
        bias = bias ? cvy_combine(p, CVY_STEP_MULTIPLY, bias, scale) : 0;
    }
    bias = cvy_combine(p, CVY_STEP_ADD, bias, p->tensors[more[CVY_SLOT_BIAS]].term);
    own[CVY_SLOT_BIAS] = cvy_constant_vector(p, bias, channels);
}

/* The host moves to the end, since a residual may be computed after it. */
int cvy_add_epilogue(cvy_program *p, const cvy_graph_step *e)
{
    if (!cvy_fits_epilogue(p, e))
        return cvy_add_step(p, e);
    cvy_graph_step *host = cvy_sole_source(p, e->slots[CVY_SLOT_X]), joined = *host;
    if (has_affine(e))
        fold_affine(p, affine_owner(p, &joined)->slots, e->slots);
    static const cvy_slot taken[] = {CVY_SLOT_FACTOR, CVY_SLOT_RESIDUAL, CVY_SLOT_SLOPE,
                                     CVY_SLOT_Y};
    for (int i = 0; i < CVY_COUNT(taken); i++)
        if (e->slots[taken[i]])
            joined.slots[taken[i]] = e->slots[taken[i]];
    joined.post = e->post;
    return host->absorbed_by = cvy_add_step(p, &joined);
}

static const convoy_node *node_of(const cvy_program *p, convoy_value value)
{
    return &p->graph->nodes[value].given;
}

static bool has_padding(const convoy_node *node)
{
    int64_t any = node->padding > CONVOY_PADDING_UNEVEN;
    for (int a = 0; a < CONVOY_MAX_RANK; a++)
        any |= node->pad[a] | node->pad_end[a];
    return any != 0;
}

/* A maximum ignores its own padding, and so may an average. */
static bool takes_padding(const convoy_node *layer, const convoy_node *pad)
{
    const bool zeros = pad->pad_mode == CONVOY_PAD_ZEROS;
    if (layer->kind == CONVOY_NODE_AVGPOOL)
        return zeros && !layer->ceil_mode && (layer->count_pad || !has_padding(layer));
    return layer->kind == CONVOY_NODE_CONV &&
           (!has_padding(layer) || (zeros && layer->pad_mode == CONVOY_PAD_ZEROS));
}

static bool pads_by_numbers(const convoy_node *node)
{
    return node->pad_mode == CONVOY_PAD_ZEROS && node->padding <= CONVOY_PADDING_UNEVEN;
}

static int64_t end_padding(const convoy_node *node, int axis)
{
    return node->padding == CONVOY_PADDING_UNEVEN ? node->pad_end[axis] : node->pad[axis];
}

/* Repeated inputs meet sums of neighbouring taps, which is a transposed layer with a longer
 * kernel. Those sums round the filter once more, so math=direct rules them out. */
static bool takes_upsampling(const cvy_program *p, const cvy_graph_step *step,
                             const convoy_node *upsample)
{
    const convoy_node *layer = node_of(p, step->node), *pad = node_of(p, step->pad);
    if (layer->kind != CONVOY_NODE_CONV || layer->groups > 1 || !pads_by_numbers(layer) ||
        !pads_by_numbers(pad) || p->graph->math == CONVOY_MATH_DIRECT)
        return false;
    const cvy_view *w = &p->graph->nodes[layer->operands[1]].shape;
    double growth = 1;
    for (int a = 0; a < w->dims - 2; a++) {
        if (layer->stride[a] > 1 || layer->dilation[a] > 1 ||
            cvy_max(layer->pad[a] + pad->pad[a], end_padding(layer, a) + end_padding(pad, a)) >=
                w->size[a + 2])
            return false;
        growth *= 1 + (double)(cvy_or_one(upsample->stride[a]) - 1) / (double)w->size[a + 2];
    }
    return growth <= MOST_FILTER_GROWTH;
}

/* The step that computes a layer's x, if it does no more than one node of that kind. */
static cvy_graph_step *source_of_kind(const cvy_program *p, const cvy_graph_step *layer,
                                      convoy_node_kind kind)
{
    cvy_graph_step *source = cvy_sole_source(p, layer->slots[CVY_SLOT_X]);
    return source && node_of(p, source->node)->kind == kind &&
                   (source->kind == CVY_SPREAD || source->sum == source->slots[CVY_SLOT_Y])
               ? source
               : NULL;
}

int cvy_add_layer(cvy_program *p, const cvy_graph_step *given)
{
    cvy_graph_step layer = *given, *source = source_of_kind(p, &layer, CONVOY_NODE_PAD);
    if (source && takes_padding(node_of(p, layer.node), node_of(p, source->node))) {
        layer.pad = source->node;
        layer.slots[CVY_SLOT_X] = source->slots[CVY_SLOT_X];
        source->absorbed_by = p->step_count;
    }
    source = source_of_kind(p, &layer, CONVOY_NODE_UPSAMPLE);
    if (source && takes_upsampling(p, &layer, node_of(p, source->node))) {
        const int repeats = cvy_number_term(p, (float)cvy_volume(source->factors));
        layer.upsample = source->node;
        layer.slots[CVY_SLOT_X] = source->slots[CVY_SLOT_X];
        layer.slots[CVY_SLOT_FILTER_VECTOR] =
            cvy_constant_vector(p, repeats, p->tensors[layer.slots[CVY_SLOT_X]].view.size[1]);
        source->absorbed_by = p->step_count;
    }
    return cvy_add_step(p, &layer);
}

bool cvy_needs_separate_residual(const cvy_program *p, const cvy_graph_step *step)
{
    const int residual = step->slots[CVY_SLOT_RESIDUAL];
    if (step->kind != CVY_LAYER || !residual)
        return false;
    const cvy_view *y = &p->tensors[step->slots[CVY_SLOT_Y]].view, *r = &p->tensors[residual].view;
    const cvy_graph_tensor *root = &p->tensors[cvy_root_of(p, residual, NULL)];
    bool varies = cvy_view_elements(y) == 1;
    for (int d = 0; d < r->dims; d++)
        varies |= r->size[d] > 1 && (!root->has_strides || root->view.stride[d] != 0);
    return !varies || !cvy_same_shape(&p->tensors[step->sum].view, y);
}

/* Appends the step, or a layer and then the rest of its epilogue. */
static int keep(cvy_program *p, cvy_graph_step step)
{
    if (!cvy_needs_separate_residual(p, &step))
        return cvy_add_step(p, &step);
    cvy_graph_step rest = {.kind = CVY_ELEMENTWISE, .node = step.node, .post = step.post};
    rest.slots[CVY_SLOT_X] = step.sum;
    rest.slots[CVY_SLOT_RESIDUAL] = step.slots[CVY_SLOT_RESIDUAL];
    rest.slots[CVY_SLOT_SLOPE] = step.slots[CVY_SLOT_SLOPE];
    rest.slots[CVY_SLOT_Y] = step.slots[CVY_SLOT_Y];
    step.slots[CVY_SLOT_RESIDUAL] = step.slots[CVY_SLOT_SLOPE] = 0;
    step.slots[CVY_SLOT_Y] = step.sum;
    step.post = (cvy_step_activation){0};
    const int layer = cvy_add_step(p, &step);
    cvy_add_step(p, &rest);
    return layer;
}

/* Rebuilds the list without the absorbed steps. */
static bool compact(cvy_program *p)
{
    cvy_graph_step *old = p->steps;
    const int count = p->step_count;
    size_t kept = 1;
    for (int s = 1; s < count; s++)
        kept += old[s].absorbed_by ? 0 : 1 + cvy_needs_separate_residual(p, &old[s]);
    cvy_graph_step *steps = calloc(kept, sizeof *steps);
    int *moved = calloc((size_t)count, sizeof *moved);
    if (steps && moved) {
        p->steps = steps;
        p->step_count = 1;
        for (int s = 1; s < count; s++)
            moved[s] = old[s].absorbed_by ? 0 : keep(p, old[s]);
        for (convoy_value v = 1; v <= p->graph->count; v++) {
            int s = p->step_of[v];
            while (old[s].absorbed_by)
                s = old[s].absorbed_by;
            p->step_of[v] = moved[s];
        }
    }
    const bool done = steps && moved;
    free(done ? old : steps);
    free(moved);
    return done;
}

static void take_prologue(cvy_program *p, int index)
{
    cvy_graph_step *layer = &p->steps[index], *e = cvy_sole_source(p, layer->slots[CVY_SLOT_X]);
    const convoy_node_kind kind = node_of(p, layer->node)->kind;
    if ((kind != CONVOY_NODE_CONV && kind != CONVOY_NODE_TRANSPOSED) || !e ||
        e->kind != CVY_ELEMENTWISE || e->slots[CVY_SLOT_FACTOR] || e->slots[CVY_SLOT_RESIDUAL] ||
        !(CVY_KERNEL_ACTS >> e->post.act & 1) ||
        !cvy_same_shape(&p->tensors[e->slots[CVY_SLOT_X]].view,
                        &p->tensors[e->slots[CVY_SLOT_Y]].view))
        return;
    layer->slots[CVY_SLOT_X] = e->slots[CVY_SLOT_X];
    layer->slots[CVY_SLOT_PRE_SCALE] = e->slots[CVY_SLOT_SCALE];
    layer->slots[CVY_SLOT_PRE_BIAS] = e->slots[CVY_SLOT_BIAS];
    layer->pre = e->post;
    e->absorbed_by = index;
}

static void give_statistics(cvy_program *p, cvy_graph_step *moments)
{
    const int producer = p->tensors[moments->slots[CVY_SLOT_X]].producer;
    cvy_graph_step *layer = &p->steps[producer];
    if (!producer || layer->kind != CVY_LAYER || layer->slots[CVY_SLOT_SECOND] ||
        cvy_is_integer(p->tensors[layer->slots[CVY_SLOT_X]].dtype))
        return;
    layer->slots[CVY_SLOT_SECOND] = moments->slots[CVY_SLOT_Y];
    moments->absorbed_by = producer;
}

bool cvy_finish_fusion(cvy_program *p)
{
    if (!compact(p) || !cvy_join_conversions(p))
        return false;
    for (int s = 1; s < p->step_count; s++) {
        if (p->steps[s].kind == CVY_LAYER)
            take_prologue(p, s);
        if (p->steps[s].kind == CVY_MOMENTS)
            give_statistics(p, &p->steps[s]);
    }
    return compact(p);
}
