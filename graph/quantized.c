/* A conversion is lowered as a layer, a pooling of one tap. So it takes epilogues as any layer
 * does, and what is left to do here is to bypass it. */
#include "graph/quantized.h"

#include <stdlib.h>

#include "core/integer.h"
#include "graph/fuse.h"
#include "graph/shapes.h"

/* Over this, a pooling of integers might not be able to stage its window. */
enum { MOST_POOLED_PIXELS = 1 << 21 };

enum { FEW_CHANNELS = 16 };

cvy_grid cvy_grid_of(const cvy_program *p, const cvy_node *conversion, convoy_value value,
                     int tensor)
{
    const int shift = cvy_integer_min(p->tensors[tensor].dtype) -
                      cvy_integer_min(p->graph->nodes[value].given.dtype);
    return (cvy_grid){conversion->given.scale, conversion->given.zero + shift};
}

int cvy_add_lookup(cvy_program *p, convoy_value quantize, convoy_value source, int x, int y)
{
    uint8_t counted[CVY_BYTE_VALUES];
    cvy_fill_table(p->graph, quantize, source, counted);
    for (int i = 0; i < CVY_BYTE_VALUES; i++)
        p->tables[p->table_count][(uint8_t)(i + cvy_integer_min(p->tensors[x].dtype))] =
            (uint8_t)(counted[i] + cvy_integer_min(p->tensors[y].dtype));
    return cvy_add_step(p, &(cvy_graph_step){.kind = CVY_LOOKUP,
                                             .node = quantize,
                                             .slots = {[CVY_SLOT_X] = x, [CVY_SLOT_Y] = y},
                                             .table = p->table_count++});
}

static convoy_node_kind kind_of(const cvy_program *p, const cvy_graph_step *step)
{
    return p->graph->nodes[step->node].given.kind;
}

static bool reads_integers(const cvy_program *p, const cvy_graph_step *step)
{
    return step->kind == CVY_LAYER && cvy_is_integer(p->tensors[step->slots[CVY_SLOT_X]].dtype);
}

static bool only_dequantizes(const cvy_program *p, const cvy_graph_step *step)
{
    return reads_integers(p, step) && kind_of(p, step) == CONVOY_NODE_DEQUANTIZE &&
           !step->slots[CVY_SLOT_SCALE] && !step->slots[CVY_SLOT_BIAS] &&
           !step->slots[CVY_SLOT_RESIDUAL] && step->post.act == CONVOY_ACT_NONE;
}

static const cvy_graph_step *dequantizer_of(const cvy_program *p, int tensor)
{
    const cvy_graph_step *source = &p->steps[p->tensors[tensor].producer];
    return p->tensors[tensor].producer && only_dequantizes(p, source) ? source : NULL;
}

static bool could_read_integers(const cvy_program *p, const cvy_graph_step *step)
{
    const cvy_view *x = &p->tensors[step->slots[CVY_SLOT_X]].view;
    const convoy_node_kind kind = kind_of(p, step);
    if (step->kind == CVY_ELEMENTWISE)
        return !step->slots[CVY_SLOT_FACTOR] &&
               cvy_same_shape(x, &p->tensors[step->slots[CVY_SLOT_Y]].view);
    if (step->kind != CVY_LAYER || kind == CONVOY_NODE_PAD)
        return false;
    if (kind == CONVOY_NODE_CONV || kind == CONVOY_NODE_TRANSPOSED)
        return cvy_is_integer(
            p->graph->nodes[cvy_node_operand(&p->graph->nodes[step->node], 1)].given.dtype);
    return (kind != CONVOY_NODE_GLOBAL_AVGPOOL && kind != CONVOY_NODE_GLOBAL_MAXPOOL) ||
           cvy_volume(cvy_extent_of(x).size) <= MOST_POOLED_PIXELS;
}

/* An element-wise step becomes the conversion's own layer, with itself as the epilogue. */
static void bypass_x(const cvy_program *p, cvy_graph_step *step)
{
    const cvy_graph_step *source = dequantizer_of(p, step->slots[CVY_SLOT_X]);
    if (!source || !could_read_integers(p, step))
        return;
    cvy_graph_step layer = *step;
    layer.slots[CVY_SLOT_X] = source->slots[CVY_SLOT_X];
    layer.slots[CVY_SLOT_X_ZERO] = source->slots[CVY_SLOT_X_ZERO];
    layer.x_grid = source->x_grid;
    if (step->kind == CVY_ELEMENTWISE) {
        layer.kind = CVY_LAYER;
        layer.node = source->node;
        layer.sum = step->slots[CVY_SLOT_Y];
    }
    if (!cvy_needs_separate_residual(p, &layer))
        *step = layer;
}

static void bypass_residual(const cvy_program *p, cvy_graph_step *step)
{
    const cvy_graph_step *source = dequantizer_of(p, step->slots[CVY_SLOT_RESIDUAL]);
    if (!source || source->slots[CVY_SLOT_X_ZERO] || !reads_integers(p, step))
        return;
    cvy_graph_step layer = *step;
    layer.slots[CVY_SLOT_RESIDUAL] = source->slots[CVY_SLOT_X];
    layer.residual_grid = source->x_grid;
    if (!cvy_needs_separate_residual(p, &layer))
        *step = layer;
}

/* Of a root and all its parts. */
typedef struct {
    int readers;
    bool float_writer; /* a step that cannot write integers */
    int quantizer;     /* the step whose work its writers take over */
} root_facts;

static void count_steps(const cvy_program *p, root_facts *roots)
{
    for (const cvy_graph_step *step = p->steps + 1; step < p->steps + p->step_count; step++)
        for (int slot = 0; slot < CVY_SLOTS; slot++) {
            root_facts *root = &roots[cvy_root_of(p, step->slots[slot], NULL)];
            root->readers += slot < CVY_SLOT_Y;
            root->float_writer |= slot >= CVY_SLOT_Y && !reads_integers(p, step);
        }
}

static bool is_private(const cvy_program *p, int tensor)
{
    return !p->tensors[tensor].parent && p->tensors[tensor].space == CVY_IN_WORKSPACE;
}

/* A tensor that only a quantize node reads is written as integers. Where it is a concatenation,
 * each of its parts is. */
static void write_integers(cvy_program *p, root_facts *roots)
{
    for (int s = 1; s < p->step_count; s++) {
        const int x = p->steps[s].slots[CVY_SLOT_X];
        if (kind_of(p, &p->steps[s]) == CONVOY_NODE_QUANTIZE && is_private(p, x) &&
            p->tensors[x].dtype == CONVOY_F32 && roots[x].readers == 1 && !roots[x].float_writer)
            roots[x].quantizer = s;
    }
    for (int s = 1; s < p->step_count; s++) {
        cvy_graph_step *writer = &p->steps[s];
        const int root = cvy_root_of(p, writer->slots[CVY_SLOT_Y], NULL);
        cvy_graph_step *quantizer = &p->steps[roots[root].quantizer];
        if (!roots[root].quantizer)
            continue;
        writer->y_grid = quantizer->y_grid;
        quantizer->absorbed_by = s;
        if (writer->slots[CVY_SLOT_Y] == root)
            writer->slots[CVY_SLOT_Y] = quantizer->slots[CVY_SLOT_Y];
    }
    for (int t = 1; t < p->tensor_count; t++) {
        const int quantizer = roots[cvy_root_of(p, t, NULL)].quantizer;
        if (quantizer)
            p->tensors[t].dtype = p->tensors[p->steps[quantizer].slots[CVY_SLOT_Y]].dtype;
    }
    for (int t = 1; t < p->tensor_count; t++)
        if (roots[t].quantizer)
            p->tensors[t].parent = p->steps[roots[t].quantizer].slots[CVY_SLOT_Y];
}

/* An image has too few channels to fill vectors. So it is quantized as it lies, in one flat pass,
 * and the first layer changes its layout. */
static void keep_layouts_of_images(cvy_program *p)
{
    for (const cvy_graph_step *step = p->steps + 1; step < p->steps + p->step_count; step++) {
        const cvy_graph_tensor *x = &p->tensors[step->slots[CVY_SLOT_X]];
        cvy_graph_tensor *y = &p->tensors[step->slots[CVY_SLOT_Y]];
        if (kind_of(p, step) == CONVOY_NODE_QUANTIZE && x->space == CVY_IN_INPUT &&
            is_private(p, step->slots[CVY_SLOT_Y]) && y->view.size[1] < FEW_CHANNELS) {
            cvy_lay_densely(&y->view, cvy_layout_of(&x->view));
            y->has_strides = true;
        }
    }
}

/* Each reader of a conversion is its heir, should the conversion turn out to have no use left. */
bool cvy_join_conversions(cvy_program *p)
{
    root_facts *roots = calloc((size_t)p->tensor_count, sizeof *roots);
    int *heirs = calloc((size_t)p->step_count, sizeof *heirs);
    for (int s = 1; roots && heirs && s < p->step_count; s++) {
        cvy_graph_step *step = &p->steps[s];
        heirs[p->tensors[step->slots[CVY_SLOT_X]].producer] = s;
        heirs[p->tensors[step->slots[CVY_SLOT_RESIDUAL]].producer] = s;
        bypass_x(p, step);
        bypass_residual(p, step);
    }
    const bool allocated = roots && heirs;
    if (allocated)
        count_steps(p, roots);
    for (int s = 1; allocated && s < p->step_count; s++) {
        const int y = p->steps[s].slots[CVY_SLOT_Y];
        if (only_dequantizes(p, &p->steps[s]) && is_private(p, y) && roots[y].readers == 0)
            p->steps[s].absorbed_by = heirs[s];
    }
    if (allocated)
        write_integers(p, roots);
    keep_layouts_of_images(p);
    free(roots);
    free(heirs);
    return allocated;
}
