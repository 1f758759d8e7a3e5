/* Finds how each value follows the inputs in time, and builds the graph of one block. */
#include "graph/causal.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#include "core/arith.h"
#include "graph/kinds.h"
#include "graph/shapes.h"

enum { TIME = 2 };

/* A value has `up` samples for every `down` of the inputs. */
typedef struct {
    int64_t up, down;
    int64_t lead; /* zeros before those, which the next layer must take as its padding */
    int64_t tail; /* samples after them, which the next node must slice off */
    /* Of a node with a window: the samples of x that it needs from before a block, and those by
     * which its padding falls short of its extent. */
    int64_t history, shortfall;
    int64_t stride, trim; /* a transposed layer's extent is stride + trim */
    convoy_value restated;
} timing;

static bool has_window(convoy_node_kind kind)
{
    return kind == CONVOY_NODE_CONV || kind == CONVOY_NODE_MAXPOOL || kind == CONVOY_NODE_AVGPOOL;
}

static bool is_time_slice(const convoy_node *node)
{
    return node->kind == CONVOY_NODE_SLICE && node->axis == TIME;
}

static bool multiplies_rate(convoy_node_kind kind)
{
    return kind == CONVOY_NODE_TRANSPOSED || kind == CONVOY_NODE_UPSAMPLE ||
           kind == CONVOY_NODE_PIXEL_SHUFFLE;
}

static bool time_layer(const convoy_graph *graph, const cvy_node *node, const timing *x, timing *t,
                       cvy_reason *why)
{
    convoy_problem p;
    if (!cvy_node_problem(graph, node, &graph->nodes[cvy_node_operand(node, 0)].shape, &p, why))
        return false;
    const int64_t extent = cvy_window_extent(&p, 0), before = x->lead + p.pad[0];
    if (node->given.padding == CONVOY_PADDING_SAME &&
        (extent > 1 || node->given.kind == CONVOY_NODE_PAD))
        return cvy_decline(why, "\"same\" padding is not causal");
    if (p.pad[0] && (p.pad_mode != CONVOY_PAD_ZEROS || (cvy_is_pooling(p.op) && !p.count_pad)))
        return cvy_decline(why, "its padding does not count as zeros");
    if (node->given.kind == CONVOY_NODE_PAD) {
        t->lead = before;
        return p.pad_end[0] == 0 || cvy_decline(why, "it pads after the end");
    }
    if (p.op == CONVOY_OP_TRANSPOSED) {
        t->history = (extent - 1) / t->stride;
        t->trim = extent - t->stride;
        t->tail = t->trim - p.pad_end[0] + p.output_padding[0];
        return (p.pad[0] == 0 && t->tail >= 0) ||
               cvy_decline(why,
                           "a causal transposed layer has pad=0, and pad_end=%" PRId64 " or less",
                           t->trim + p.output_padding[0]);
    }
    t->history = before;
    t->shortfall = extent - before;
    t->tail = p.pad_end[0];
    if (t->shortfall < 1 || t->shortfall > t->stride)
        return cvy_decline(why,
                           "it pads %" PRId64 " before x, but a causal layer like it pads %" PRId64,
                           before, extent - 1);
    return (!p.ceil_mode && (t->tail == 0 || t->stride == 1)) ||
           cvy_decline(why, "its last window would pass the end");
}

/* All of a node's tensors must run at one rate, which becomes its own for now. */
static bool follow_operands(const convoy_graph *graph, const cvy_node *node, const timing *all,
                            timing *t, cvy_reason *why)
{
    const convoy_node *given = &node->given;
    for (int i = 0; i < given->operand_count; i++) {
        const convoy_value v = cvy_node_operand(node, i);
        if (v == 0 || graph->nodes[v].constant)
            continue;
        if (t->up && (t->up != all[v].up || t->down != all[v].down))
            return cvy_decline(why, "its operands have different rates");
        if (all[v].lead && !has_window(given->kind) && given->kind != CONVOY_NODE_PAD)
            return cvy_decline(why, "only a convolution or a pooling may read a padded tensor");
        if (all[v].tail && !is_time_slice(given))
            return cvy_decline(
                why, "its operand runs %" PRId64 " samples past the input: slice them off",
                all[v].tail);
        t->up = all[v].up;
        t->down = all[v].down;
    }
    return true;
}

static bool time_node(const convoy_graph *graph, const cvy_node *node, const timing *all, timing *t,
                      cvy_reason *why)
{
    const convoy_node *given = &node->given;
    const timing *x = &all[cvy_node_operand(node, 0)];
    if (cvy_is_integer(given->dtype))
        return cvy_decline(why, "a stream holds no integers");
    if (given->kind == CONVOY_NODE_INPUT) {
        t->up = t->down = 1;
        return node->shape.dims == TIME + 1 || cvy_decline(why, "an input needs one spatial axis");
    }
    if (given->kind == CONVOY_NODE_GROUP_NORM || given->kind == CONVOY_NODE_GLOBAL_AVGPOOL ||
        given->kind == CONVOY_NODE_GLOBAL_MAXPOOL ||
        (given->kind == CONVOY_NODE_CONCAT && given->axis == TIME))
        return cvy_decline(why, "%s spans all of time", cvy_node_kinds[given->kind].name);
    if (!follow_operands(graph, node, all, t, why))
        return false;
    if (is_time_slice(given))
        return (given->start == 0 && given->end == (x->tail ? -x->tail : INT64_MAX)) ||
               cvy_decline(why, "a slice of time may only drop the last %" PRId64 " samples",
                           x->tail);
    t->stride = given->kind == CONVOY_NODE_PAD ? 1 : cvy_or_one(given->stride[0]);
    *(multiplies_rate(given->kind) ? &t->up : &t->down) *= t->stride;
    const int64_t common = cvy_gcd(t->up, t->down);
    assert(common > 0); /* some operand is a tensor */
    t->up /= common;
    t->down /= common;
    if (cvy_max(t->up, t->down) > CVY_MOST_HOP)
        return cvy_decline(why, "the strides up to here pass the limit of %d", CVY_MOST_HOP);
    return !(has_window(given->kind) || given->kind == CONVOY_NODE_TRANSPOSED ||
             given->kind == CONVOY_NODE_PAD) ||
           time_layer(graph, node, x, t, why);
}

static bool find_timings(const convoy_graph *graph, timing *all, int64_t *hop, cvy_reason *why)
{
    int64_t length = 0;
    *hop = 1;
    for (convoy_value v = 1; v <= graph->count; v++) {
        const cvy_node *node = &graph->nodes[v];
        if (node->constant)
            continue;
        bool streams = time_node(graph, node, all, &all[v], why);
        if (streams && node->given.kind == CONVOY_NODE_INPUT) {
            length = length ? length : node->shape.size[TIME];
            streams =
                length == node->shape.size[TIME] || cvy_decline(why, "the inputs differ in length");
        }
        if (streams && (*hop *= all[v].down / cvy_gcd(*hop, all[v].down)) > CVY_MOST_HOP)
            streams = cvy_decline(why, "the strides up to here pass the limit of %d", CVY_MOST_HOP);
        if (!streams) {
            cvy_locate(why, "%s cannot stream", cvy_label_of(node->name, v).text);
            return false;
        }
    }
    for (int i = 0; i < graph->output_count; i++)
        if (all[graph->outputs[i]].lead || all[graph->outputs[i]].tail)
            return cvy_decline(why, "output %d cannot stream: it has samples beyond the input's",
                               i);
    return true;
}

/* How many samples of each value the first `samples` of the inputs settle. */
static void count_ready(const convoy_graph *graph, const timing *all, int64_t samples,
                        int64_t *ready)
{
    for (convoy_value v = 1; v <= graph->count; v++) {
        const cvy_node *node = &graph->nodes[v];
        ready[v] = node->given.kind == CONVOY_NODE_INPUT ? samples : INT64_MAX;
        for (int i = 0; i < node->given.operand_count; i++)
            if (cvy_node_operand(node, i))
                ready[v] = cvy_min(ready[v], ready[cvy_node_operand(node, i)]);
        if (multiplies_rate(node->given.kind))
            ready[v] *= all[v].stride;
        if (has_window(node->given.kind))
            ready[v] = cvy_floor_div(ready[v] - all[v].shortfall, cvy_or_one(all[v].stride)) + 1;
    }
}

static bool tabulate_ready(const convoy_graph *graph, const timing *all, cvy_block_graph *b)
{
    int64_t *ready = calloc((size_t)graph->count + 1, sizeof *ready);
    b->ready =
        ready ? calloc((size_t)((b->hop + 1) * graph->output_count), sizeof *b->ready) : NULL;
    for (int64_t t = 0; b->ready && t <= b->hop; t++) {
        count_ready(graph, all, t, ready);
        for (int i = 0; i < graph->output_count; i++)
            b->ready[t * graph->output_count + i] = ready[graph->outputs[i]];
    }
    free(ready);
    return b->ready != NULL;
}

/* Puts a new input before *x, and makes the end of both an output. */
static convoy_status add_history(cvy_block_graph *b, int64_t length, convoy_value *x,
                                 convoy_value *next, cvy_reason *why)
{
    const cvy_view shape = b->graph->nodes[*x].shape;
    const convoy_node input = {.kind = CONVOY_NODE_INPUT,
                               .dims = shape.dims,
                               .shape = {shape.size[0], shape.size[1], length}};
    convoy_value parts[2] = {0, *x};
    const convoy_node both = {
        .kind = CONVOY_NODE_CONCAT, .operand_count = 2, .operands = parts, .axis = TIME};
    const convoy_node end = {.kind = CONVOY_NODE_SLICE,
                             .operand_count = 1,
                             .operands = x,
                             .axis = TIME,
                             .start = -length,
                             .end = INT64_MAX};
    convoy_status status = cvy_graph_add(b->graph, &input, &parts[0], why);
    if (status == CONVOY_OK)
        status = cvy_graph_add(b->graph, &both, x, why);
    return status == CONVOY_OK ? cvy_graph_add(b->graph, &end, next, why) : status;
}

static convoy_status restate(const cvy_node *node, timing *all, timing *t, cvy_block_graph *b,
                             convoy_value *next_histories, cvy_reason *why)
{
    convoy_value operands[CVY_MOST_OPERANDS] = {0};
    convoy_node given = node->given;
    for (int i = 0; i < given.operand_count; i++)
        operands[i] = all[given.operands[i]].restated;
    if (given.kind == CONVOY_NODE_PAD || is_time_slice(&given)) {
        t->restated = operands[0];
        return CONVOY_OK;
    }
    given.operands = operands;
    given.name = node->name;
    if (has_window(given.kind) || given.kind == CONVOY_NODE_TRANSPOSED) {
        const bool transposed = given.kind == CONVOY_NODE_TRANSPOSED;
        given.padding = CONVOY_PADDING_UNEVEN;
        given.pad[0] = transposed ? t->history * t->stride : 0;
        given.pad_end[0] = cvy_max(t->trim, 0);
        given.output_padding[0] = cvy_max(-t->trim, 0);
    }
    const convoy_status status =
        t->history ? add_history(b, t->history, operands, &next_histories[b->histories++], why)
                   : CONVOY_OK;
    return status == CONVOY_OK ? cvy_graph_add(b->graph, &given, &t->restated, why) : status;
}

/* The inputs come first, so that they keep their indices. */
static convoy_status build(const convoy_graph *graph, int64_t batch, timing *all,
                           cvy_block_graph *b, convoy_value *next_histories, cvy_reason *why)
{
    const convoy_graph_options options = {.dtype = graph->dtype, .math = graph->math};
    convoy_status status = cvy_graph_create(&options, &b->graph, why);
    for (convoy_value v = 1; v <= graph->count && status == CONVOY_OK; v++) {
        convoy_node input = graph->nodes[v].given;
        input.shape[0] = batch ? batch : input.shape[0];
        input.shape[TIME] = b->block;
        if (input.kind == CONVOY_NODE_INPUT)
            status = cvy_graph_add(b->graph, &input, &all[v].restated, why);
    }
    for (convoy_value v = 1; v <= graph->count && status == CONVOY_OK; v++)
        if (graph->nodes[v].given.kind != CONVOY_NODE_INPUT)
            status = restate(&graph->nodes[v], all, &all[v], b, next_histories, why);
    for (int i = 0; i < graph->output_count && status == CONVOY_OK; i++)
        status = cvy_graph_output(b->graph, all[graph->outputs[i]].restated, why);
    for (int i = 0; i < b->histories && status == CONVOY_OK; i++)
        status = cvy_graph_output(b->graph, next_histories[i], why);
    return status;
}

convoy_status cvy_make_block_graph(const convoy_graph *graph, int64_t batch, int64_t length,
                                   cvy_block_graph *b, cvy_reason *why)
{
    *b = (cvy_block_graph){0};
    if (graph->output_count == 0)
        return cvy_invalid(why, "the graph has no output");
    timing *all = calloc((size_t)graph->count + 1, sizeof *all);
    convoy_value *next_histories = calloc((size_t)graph->count, sizeof *next_histories);
    convoy_status status = cvy_no_memory(why, "a streaming plan");
    if (all && next_histories && !find_timings(graph, all, &b->hop, why)) {
        status = CONVOY_ERROR_INVALID;
    } else if (all && next_histories && tabulate_ready(graph, all, b)) {
        b->block = cvy_round_up(length, b->hop);
        status = build(graph, batch, all, b, next_histories, why);
    }
    free(all);
    free(next_histories);
    return status;
}
