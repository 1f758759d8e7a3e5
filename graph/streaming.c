/* Runs a causal 1D graph on chunks of any length.
 *
 * Time is cut into blocks of one length, whatever the chunks are. A block that is not yet full is
 * computed with zeros for its future, and again when more has come; only a full one moves the
 * histories on. So each output is always computed at the same place of the same plan. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/arith.h"
#include "core/element.h"
#include "dispatch/api.h"
#include "graph/causal.h"
#include "graph/plan.h"
#include "graph/shapes.h"

enum { TIME = 2, USUAL_CHUNK = 256 };

struct convoy_streaming_plan {
    cvy_block_graph block; /* without its graph */
    convoy_graph_plan *plan;
    int inputs, outputs; /* the caller's */
    convoy_layout layout;
    convoy_dtype dtype;
    /* By port of the block's plan. Inputs and histories lie in the state; the caller's outputs in
     * the workspace, after the plan's own. */
    cvy_view *views;
    size_t *offsets;
    size_t state_bytes, workspace_bytes;
    int64_t longest_chunk; /* whose tensors stay within the limit on elements */
};

void convoy_streaming_plan_destroy(convoy_streaming_plan *s)
{
    if (!s)
        return;
    convoy_graph_destroy(s->block.graph);
    convoy_graph_plan_destroy(s->plan);
    free(s->block.ready);
    free(s->views);
    free(s->offsets);
    free(s);
}

/* All ports lie alike, so that a history is copied in long runs. */
static convoy_status plan_block(convoy_streaming_plan *s, const convoy_context *context,
                                convoy_layout layout, cvy_reason *why)
{
    const convoy_graph *graph = s->block.graph;
    convoy_view *ports =
        calloc((size_t)graph->input_count + (size_t)graph->output_count, sizeof *ports);
    if (!ports)
        return cvy_no_memory(why, "a streaming plan");
    for (const cvy_node *node = graph->nodes + 1; node <= graph->nodes + graph->count; node++)
        if (node->given.kind == CONVOY_NODE_INPUT)
            s->views[node->index] = node->shape;
    for (int i = 0; i < graph->output_count; i++)
        s->views[graph->input_count + i] = graph->nodes[graph->outputs[i]].shape;
    for (int i = 0; i < graph->input_count + graph->output_count; i++) {
        cvy_lay_densely(&s->views[i], layout);
        ports[i] = (convoy_view){.dims = s->views[i].dims, .layout = layout};
        memcpy(ports[i].shape, s->views[i].size, sizeof ports[i].shape);
    }
    convoy_graph_plan *earlier = s->plan;
    const convoy_graph_plan_options options = {
        .inputs = ports, .outputs = ports + graph->input_count, .like = earlier};
    const convoy_status status = cvy_graph_plan_create(context, graph, &options, &s->plan, why);
    if (status == CONVOY_OK)
        convoy_graph_plan_destroy(earlier);
    free(ports);
    return status;
}

static size_t bytes_of(const convoy_streaming_plan *s, const cvy_view *view)
{
    return (size_t)(cvy_view_elements(view) * cvy_element_bytes(s->dtype));
}

static void place_ports(convoy_streaming_plan *s)
{
    const int first_output = s->plan->input_count;
    size_t state = 0, workspace = cvy_workspace_round(s->plan->workspace_bytes);
    int64_t largest = s->block.block;
    for (int i = 0; i < first_output + s->outputs; i++) {
        if (i < s->inputs || i >= first_output)
            largest = cvy_max(largest, cvy_view_elements(&s->views[i]));
        size_t *end = i < first_output ? &state : &workspace;
        s->offsets[i] = *end;
        *end += cvy_workspace_round(bytes_of(s, &s->views[i]));
    }
    for (int h = 0; h < s->block.histories; h++)
        s->offsets[first_output + s->outputs + h] = s->offsets[s->inputs + h];
    s->longest_chunk = CVY_MAX_ELEMENTS / largest * s->block.block;
    s->state_bytes = state;
    s->workspace_bytes = workspace + CVY_WORKSPACE_ALIGNMENT;
}

static convoy_status build(convoy_streaming_plan *s, const convoy_context *context,
                           const convoy_graph *graph, const convoy_streaming_options *options,
                           cvy_reason *why)
{
    if (options->chunk < 0 || options->chunk > CVY_MAX_WINDOW || options->batch < 0)
        return cvy_invalid(why,
                           "chunk is %" PRId64 " and batch %" PRId64
                           ": neither may be negative, or chunk over %" PRId64,
                           options->chunk, options->batch, CVY_MAX_WINDOW);
    if ((unsigned)options->layout > CONVOY_LAYOUT_NHWC)
        return cvy_invalid(why, "layout is %d, which is none of its values", options->layout);
    *s = (convoy_streaming_plan){.inputs = graph->input_count,
                                 .outputs = graph->output_count,
                                 .layout = options->layout,
                                 .dtype = graph->dtype};
    convoy_status status = cvy_make_block_graph(
        graph, options->batch, options->chunk ? options->chunk : USUAL_CHUNK, &s->block, why);
    if (status != CONVOY_OK)
        return status;
    const size_t ports = (size_t)s->block.graph->input_count + (size_t)s->block.graph->output_count;
    s->views = calloc(ports, sizeof *s->views);
    s->offsets = calloc(ports, sizeof *s->offsets);
    if (!s->views || !s->offsets)
        return cvy_no_memory(why, "a streaming plan");
    status = plan_block(s, context, CONVOY_LAYOUT_NHWC, why);
    if (status == CONVOY_OK && s->plan->layout != CONVOY_LAYOUT_NHWC)
        status = plan_block(s, context, s->plan->layout, why);
    if (status == CONVOY_OK)
        place_ports(s);
    convoy_graph_destroy(s->block.graph);
    s->block.graph = NULL;
    return status;
}

convoy_status convoy_streaming_plan_create(convoy_context *context, const convoy_graph *graph,
                                           const convoy_streaming_options *options,
                                           convoy_streaming_plan **plan)
{
    CVY_REQUIRE(context);
    CVY_REQUIRE(graph);
    CVY_REQUIRE(plan);
    cvy_reason why;
    convoy_streaming_options all;
    convoy_streaming_plan *made = NULL;
    convoy_status status =
        cvy_take_struct("convoy_streaming_options", options, &all, sizeof all, &why);
    if (status == CONVOY_OK)
        status = (made = calloc(1, sizeof *made)) ? build(made, context, graph, &all, &why)
                                                  : cvy_no_memory(&why, "a streaming plan");
    if (status == CONVOY_OK)
        *plan = made;
    else
        convoy_streaming_plan_destroy(made);
    return cvy_publish(status, &why);
}

convoy_status convoy_streaming_plan_info(const convoy_streaming_plan *plan,
                                         convoy_streaming_details *details)
{
    CVY_REQUIRE(plan);
    CVY_REQUIRE(details);
    cvy_reason why;
    const convoy_streaming_details all = {.graph_plan = plan->plan,
                                          .block = plan->block.block,
                                          .state_bytes = plan->state_bytes,
                                          .workspace_bytes = plan->workspace_bytes,
                                          .packed_bytes = plan->plan->packed_bytes};
    return cvy_publish(cvy_give_struct("convoy_streaming_details", &all, sizeof all, details, &why),
                       &why);
}

static int64_t ready(const convoy_streaming_plan *s, int output, int64_t samples)
{
    const int64_t *table = s->block.ready + output, hop = s->block.hop;
    return samples / hop * table[hop * s->outputs] + table[samples % hop * s->outputs];
}

/* The caller's tensor for that port. Blocks all start in one phase, so only the offset counts. */
static cvy_view chunk_view(const convoy_streaming_plan *s, int port, int64_t position,
                           int64_t length)
{
    const int output = port - s->plan->input_count;
    const int64_t start = position % s->block.block;
    cvy_view view = s->views[port];
    view.size[TIME] =
        output < 0 ? length : ready(s, output, start + length) - ready(s, output, start);
    cvy_lay_densely(&view, s->layout);
    return view;
}

static bool check_span(const convoy_streaming_plan *s, int64_t position, int64_t length,
                       cvy_reason *why)
{
    return (position >= 0 && length >= 0 && length <= s->longest_chunk) ||
           cvy_decline(why,
                       "position is %" PRId64 " and length %" PRId64
                       ": neither may be negative, or length over %" PRId64,
                       position, length, s->longest_chunk);
}

convoy_status convoy_streaming_output_shapes(const convoy_streaming_plan *plan, int64_t position,
                                             int64_t length, convoy_view *outputs)
{
    CVY_REQUIRE(plan);
    CVY_REQUIRE(outputs);
    cvy_reason why;
    if (!check_span(plan, position, length, &why))
        return cvy_publish(CONVOY_ERROR_INVALID, &why);
    for (int i = 0; i < plan->outputs; i++) {
        const cvy_view view = chunk_view(plan, plan->plan->input_count + i, position, length);
        outputs[i] = (convoy_view){.dims = view.dims, .layout = plan->layout};
        memcpy(outputs[i].shape, view.size, sizeof view.size);
        memcpy(outputs[i].strides, view.stride, sizeof view.stride);
    }
    return CONVOY_OK;
}

typedef struct {
    const void *data;
    cvy_footprint footprint;
} buffer;

/* The inputs, the packed weights, and then all that is written. */
static buffer buffer_at(const convoy_streaming_plan *s, const convoy_streaming_args *args,
                        int index)
{
    const buffer blocks[] = {{args->packed, cvy_block_footprint(s->plan->packed_bytes)},
                             {args->state, cvy_block_footprint(s->state_bytes)},
                             {args->workspace, cvy_block_footprint(s->workspace_bytes)}};
    const int output = index - s->inputs - CVY_COUNT(blocks);
    if (index >= s->inputs && output < 0)
        return blocks[index - s->inputs];
    const cvy_view view = chunk_view(s, output < 0 ? index : s->plan->input_count + output,
                                     args->position, args->length);
    return (buffer){output < 0 ? args->inputs[index] : args->outputs[output],
                    cvy_block_footprint(bytes_of(s, &view))};
}

static bool check_run(const convoy_streaming_plan *s, const convoy_streaming_args *args,
                      cvy_reason *why)
{
    if (!args->inputs || !args->outputs)
        return cvy_decline(why, "%s is NULL", args->inputs ? "outputs" : "inputs");
    if (args->workspace_bytes < s->workspace_bytes)
        return cvy_decline(why, "the workspace has %zu bytes, but this plan needs %zu",
                           args->workspace_bytes, s->workspace_bytes);
    if (!check_span(s, args->position, args->length, why) ||
        !cvy_check_graph_memory(s->plan, args->packed, args->workspace, args->workspace_bytes,
                                why) ||
        !cvy_check_pointer("the workspace", args->workspace, 1, why) ||
        !cvy_check_pointer("state", args->state, CONVOY_PACKED_ALIGNMENT, why))
        return false;
    for (int i = 0; i < s->inputs + 3 + s->outputs; i++) {
        const buffer own = buffer_at(s, args, i);
        const bool is_tensor = i < s->inputs || i >= s->inputs + 3;
        if (is_tensor && own.footprint.span > 0 &&
            !cvy_check_pointer("an input or output", own.data, (size_t)cvy_element_bytes(s->dtype),
                               why))
            return false;
        for (int j = 0; i > s->inputs && own.footprint.span > 0 && j < i; j++) {
            const buffer other = buffer_at(s, args, j);
            if (other.footprint.span > 0 &&
                cvy_share_bytes(own.data, &own.footprint, other.data, &other.footprint))
                return cvy_decline(
                    why, "an output, the state or the workspace shares memory with another buffer");
        }
    }
    return true;
}

/* Samples of a port's block, from `in_block` on, and of the caller's tensor, from `in_chunk` on. */
typedef struct {
    int64_t in_block, in_chunk, length;
} span;

static convoy_status copy_span(const convoy_streaming_plan *s, const convoy_streaming_args *args,
                               int port, void *block, span part, cvy_reason *why)
{
    const int output = port - s->plan->input_count;
    const cvy_view chunk = chunk_view(s, port, args->position, args->length),
                   *own = &s->views[port];
    const int64_t bytes = cvy_element_bytes(s->dtype);
    if (part.length == 0 || chunk.size[0] == 0)
        return CONVOY_OK;
    char *callers = output < 0 ? (char *)args->inputs[port] : args->outputs[output];
    const cvy_tensor outer = {callers + part.in_chunk * chunk.stride[TIME] * bytes, s->dtype,
                              cvy_strides_of(&chunk)};
    const cvy_tensor inner = {(char *)block + part.in_block * own->stride[TIME] * bytes, s->dtype,
                              cvy_strides_of(own)};
    const cvy_elementwise copy = {.extent = {own->size[0], own->size[1], {1, 1, part.length}},
                                  .x = output < 0 ? outer : inner,
                                  .y = output < 0 ? inner : outer};
    return s->plan->device->ops->tensor->elementwise(s->plan->device, &copy, args->stream, why);
}

/* A history is read before its successor is written over it, by one of the plan's last steps. */
static convoy_status run_block(const convoy_streaming_plan *s, const convoy_streaming_args *args,
                               void *const *ports, span part, cvy_reason *why)
{
    const convoy_graph_plan *plan = s->plan;
    const cvy_device *d = plan->device;
    const bool full = part.in_block + part.length == s->block.block;
    const int64_t start = args->position % s->block.block;
    const convoy_graph_run_args run = {.inputs = (const void *const *)ports,
                                       .outputs = ports + plan->input_count,
                                       .packed = args->packed,
                                       .workspace = args->workspace,
                                       .stream = args->stream};
    convoy_status status = CONVOY_OK;
    for (int i = 0; i < s->inputs && status == CONVOY_OK; i++) {
        if (part.in_block == 0 && !full)
            status = d->ops->fill(d, ports[i], 0, bytes_of(s, &s->views[i]), args->stream, why);
        if (status == CONVOY_OK)
            status = copy_span(s, args, i, ports[i], part, why);
    }
    const int steps = plan->program.step_count - (full ? 0 : s->block.histories);
    for (int step = 1; step < steps && status == CONVOY_OK; step++)
        status = cvy_graph_run_step(plan, &run, step, why);
    for (int i = 0; i < s->outputs && status == CONVOY_OK; i++) {
        const int64_t first = ready(s, i, part.in_block);
        const span settled = {first, ready(s, i, start + part.in_chunk) - ready(s, i, start),
                              ready(s, i, part.in_block + part.length) - first};
        status = copy_span(s, args, plan->input_count + i, run.outputs[i], settled, why);
    }
    return status;
}

static convoy_status run_chunk(const convoy_streaming_plan *s, const convoy_streaming_args *args,
                               cvy_reason *why)
{
    const cvy_device *d = s->plan->device;
    const int first_output = s->plan->input_count;
    void *ports[2 * CVY_MOST_OPERANDS] = {0};
    for (int i = 0; i < first_output + s->plan->output_count; i++) {
        const bool in_workspace = i >= first_output && i < first_output + s->outputs;
        ports[i] = (in_workspace ? cvy_aligned_workspace(args->workspace) : (char *)args->state) +
                   s->offsets[i];
    }
    convoy_status status = args->position
                               ? CONVOY_OK
                               : d->ops->fill(d, args->state, 0, s->state_bytes, args->stream, why);
    span part = {.in_block = args->position % s->block.block};
    for (; part.in_chunk < args->length && status == CONVOY_OK;
         part.in_chunk += part.length, part.in_block = 0) {
        part.length = cvy_min(args->length - part.in_chunk, s->block.block - part.in_block);
        status = run_block(s, args, ports, part, why);
    }
    return status;
}

convoy_status convoy_streaming_run(const convoy_streaming_plan *plan,
                                   const convoy_streaming_args *args)
{
    CVY_REQUIRE(plan);
    CVY_REQUIRE(args);
    cvy_reason why;
    convoy_streaming_args all;
    convoy_status status = cvy_take_struct("convoy_streaming_args", args, &all, sizeof all, &why);
    if (status == CONVOY_OK)
        status = check_run(plan, &all, &why) ? run_chunk(plan, &all, &why) : CONVOY_ERROR_INVALID;
    return cvy_publish(status, &why);
}
