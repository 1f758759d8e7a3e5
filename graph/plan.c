/* Makes a graph's plan: lowers it, chooses the layout and the solvers, and lays out memory. */
#include "graph/plan.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/arith.h"
#include "core/element.h"
#include "core/mix.h"
#include "dispatch/cost.h"
#include "graph/cap.h"
#include "graph/lower.h"
#include "graph/memory.h"
#include "graph/shapes.h"
#include "graph/views.h"

void convoy_graph_plan_destroy(convoy_graph_plan *plan)
{
    if (!plan)
        return;
    cvy_close_layers(&plan->layers);
    cvy_program_close(&plan->program);
    free(plan->ports);
    free(plan->outputs);
    free(plan->covered);
    free(plan->first_covered);
    free(plan->names);
    free(plan);
}

static double pass_seconds(const convoy_graph_plan *plan, const cvy_graph_step *step)
{
    double bytes = 0;
    for (int slot = 0; slot < CVY_SLOTS; slot++) {
        const cvy_graph_tensor *t = &plan->program.tensors[step->slots[slot]];
        if (step->slots[slot])
            bytes += (double)(cvy_view_elements(&t->view) * cvy_element_bytes(t->dtype));
    }
    return cvy_pass_seconds(&plan->context->machine, plan->device_kind, bytes);
}

double cvy_step_seconds(const convoy_graph_plan *plan, int step)
{
    const convoy_plan *layer = plan->layers.of_step[step].plan;
    return layer ? layer->entry.seconds : pass_seconds(plan, &plan->program.steps[step]);
}

double cvy_graph_seconds(const convoy_graph_plan *plan)
{
    double seconds = 0;
    for (int s = 1; s < plan->program.step_count; s++)
        seconds += cvy_step_seconds(plan, s);
    return seconds;
}

/* On one thread, so that the choice of layout, and with it the bits, do not follow the count. */
static double layer_seconds(const cvy_layers *layers)
{
    double seconds = 0;
    for (int s = 1; s < layers->count; s++)
        if (layers->of_step[s].plan)
            seconds += layers->of_step[s].plan->entry.candidate.seconds;
    return seconds;
}

static convoy_status plan_in(convoy_graph_plan *plan, const cvy_query *query, convoy_layout layout,
                             const uint64_t *formats, cvy_reason *why)
{
    cvy_close_layers(&plan->layers);
    plan->layout = layout;
    cvy_lay_out(&plan->program, layout);
    return cvy_plan_layers(query, &plan->program, formats, &plan->layers, why);
}

/* Memory must buy speed. On a CPU, charging each run a third of the packing gives up about 1% of
 * the estimated speed for up to a third of the packed bytes. */
enum { RUNS_THAT_PRICE_MEMORY = 3 };

/* Also chooses the weight formats. Layers convert as they load and store, so the ends of the graph
 * cost no pass in either layout. */
static convoy_status choose_layout(convoy_graph_plan *plan, cvy_query query, cvy_reason *why)
{
    if (query.options.runs_per_packing == 0 && plan->device_kind == CONVOY_DEVICE_CPU)
        query.options.runs_per_packing = RUNS_THAT_PRICE_MEMORY;
    convoy_status status = plan_in(plan, &query, CONVOY_LAYOUT_NCHW, NULL, why);
    cvy_layers first = plan->layers;
    plan->layers = (cvy_layers){0};
    if (status == CONVOY_OK)
        status = plan_in(plan, &query, CONVOY_LAYOUT_NHWC, NULL, why);
    if (status == CONVOY_OK && layer_seconds(&first) <= layer_seconds(&plan->layers)) {
        const cvy_layers second = plan->layers;
        plan->layers = first;
        first = second;
        plan->layout = CONVOY_LAYOUT_NCHW;
        cvy_lay_out(&plan->program, plan->layout);
    }
    cvy_close_layers(&first);
    return status;
}

/* Vectors and then filters, in orders that do not depend on the sizes. */
static void place_weights(convoy_graph_plan *plan)
{
    const cvy_program *p = &plan->program;
    size_t end = cvy_place_constants(&plan->program);
    uint64_t format = cvy_mix(plan->identity + end);
    for (convoy_value v = 1; v <= p->graph->count; v++) {
        cvy_graph_layer *layer = &plan->layers.of_step[plan->layers.step_of_node[v]];
        if (!layer->plan || layer->plan->entry.candidate.packed_bytes == 0)
            continue;
        layer->offset = end;
        layer->sum_bias_offset = end +=
            cvy_workspace_round(layer->plan->entry.candidate.packed_bytes);
        end += cvy_workspace_round(cvy_sum_bias_bytes(layer));
        format = cvy_mix(cvy_mix(format + layer->plan->entry.candidate.weight_format) + end);
    }
    plan->packed_bytes = end;
    plan->weight_format = format ? format : 1;
}

static convoy_status choose_solvers(convoy_graph_plan *plan,
                                    const convoy_graph_plan_options *options, cvy_reason *why)
{
    const convoy_graph_plan *like = options->like;
    const cvy_query query = {.context = plan->context,
                             .options.runs_per_packing = options->runs_per_packing};
    uint64_t *formats = calloc((size_t)plan->node_count + 1, sizeof *formats);
    if (!formats)
        return cvy_no_memory(why, "a graph's weight formats");
    convoy_status status = like ? CONVOY_OK : choose_layout(plan, query, why);
    const convoy_graph_plan *model = like ? like : plan;
    for (int s = 1; status == CONVOY_OK && s < model->layers.count; s++)
        if (model->layers.of_step[s].plan)
            formats[model->program.steps[s].node] =
                model->layers.of_step[s].plan->entry.candidate.weight_format;
    if (status == CONVOY_OK && (like || query.options.runs_per_packing == 0))
        status = plan_in(plan, &query, model->layout, formats, why);
    if (status == CONVOY_OK)
        place_weights(plan);
    if (status == CONVOY_OK && options->packed_cap && plan->packed_bytes > options->packed_cap) {
        status = cvy_shrink_formats(&query, &plan->program, &plan->layers,
                                    plan->packed_bytes - options->packed_cap, formats, why);
        if (status == CONVOY_OK &&
            (status = plan_in(plan, &query, plan->layout, formats, why)) == 0)
            place_weights(plan);
    }
    free(formats);
    return status;
}

/* Every step's scratch comes first and at one place, where it stays in the cache. */
static bool place_workspace(convoy_graph_plan *plan)
{
    cvy_program *p = &plan->program;
    int64_t scratch = 0, packing = 0;
    for (int s = 1; s < p->step_count; s++) {
        const cvy_graph_layer *layer = &plan->layers.of_step[s];
        if (layer->plan) {
            scratch = cvy_max(scratch, (int64_t)layer->plan->entry.workspace_bytes);
            packing = cvy_max(packing, (int64_t)cvy_packing_workspace(layer));
        } else if (p->steps[s].kind == CVY_MOMENTS && plan->device) {
            const cvy_extent x = cvy_extent_of(&p->tensors[p->steps[s].slots[CVY_SLOT_X]].view);
            if (x.batch > 0)
                scratch =
                    cvy_max(scratch, (int64_t)plan->device->ops->tensor->moments_workspace(&x));
        }
    }
    size_t end = cvy_workspace_round((size_t)scratch);
    if (!cvy_place_tensors(p, &end))
        return false;
    end = (size_t)cvy_max((int64_t)end, packing);
    plan->workspace_bytes = end ? end + CVY_WORKSPACE_ALIGNMENT : 0;
    return true;
}

static cvy_port port_of(const cvy_view *view, convoy_dtype dtype)
{
    return (cvy_port){cvy_footprint_of(view, cvy_element_bytes(dtype)),
                      (size_t)cvy_element_bytes(dtype)};
}

static bool describe_ports(convoy_graph_plan *plan)
{
    const cvy_program *p = &plan->program;
    plan->ports = calloc((size_t)plan->input_count + (size_t)plan->output_count, sizeof(cvy_port));
    plan->outputs = calloc((size_t)plan->output_count, sizeof(convoy_view));
    if (!plan->ports || !plan->outputs)
        return false;
    for (const cvy_graph_tensor *t = p->tensors + 1; t < p->tensors + p->tensor_count; t++)
        if (t->space == CVY_IN_INPUT && !t->parent)
            plan->ports[t->index] = port_of(&t->view, t->dtype);
    for (int i = 0; i < plan->output_count; i++) {
        const cvy_graph_tensor *t = &p->tensors[p->outputs[i]];
        convoy_view *view = &plan->outputs[i];
        plan->ports[plan->input_count + i] = port_of(&t->view, t->dtype);
        *view = (convoy_view){.dims = t->view.dims, .layout = cvy_layout_of(&t->view)};
        memcpy(view->shape, t->view.size, sizeof view->shape);
        memcpy(view->strides, t->view.stride, sizeof view->strides);
    }
    return true;
}

/* A counting sort of the nodes by their steps. */
static bool list_covered(convoy_graph_plan *plan)
{
    const cvy_program *p = &plan->program;
    int *first = plan->first_covered = calloc((size_t)p->step_count + 1, sizeof(int));
    if (!first)
        return false;
    for (convoy_value v = 1; v <= plan->node_count; v++)
        first[p->step_of[v]] += p->step_of[v] != 0;
    for (int s = 1; s <= p->step_count; s++)
        first[s] += first[s - 1];
    plan->covered = calloc((size_t)first[p->step_count] + 1, sizeof *plan->covered);
    plan->names = calloc((size_t)plan->node_count + 1, sizeof *plan->names);
    if (!plan->covered || !plan->names)
        return false;
    for (convoy_value v = plan->node_count; v > 0; v--) {
        memcpy(plan->names[v], p->graph->nodes[v].name, CVY_NODE_NAME_SIZE);
        if (p->step_of[v])
            plan->covered[--first[p->step_of[v]]] = v;
    }
    return true;
}

static convoy_status build(convoy_graph_plan *plan, const convoy_graph_plan_options *options,
                           cvy_reason *why)
{
    convoy_status status = cvy_lower_graph(&plan->program, options->outputs, why);
    if (status == CONVOY_OK)
        status = choose_solvers(plan, options, why);
    if (status == CONVOY_OK &&
        !(place_workspace(plan) && describe_ports(plan) && list_covered(plan)))
        return cvy_no_memory(why, "a graph's plan");
    return status;
}

static bool check_options(const convoy_context *context, const convoy_graph *graph,
                          const convoy_graph_plan_options *options, cvy_reason *why)
{
    if (context->wanted == CONVOY_DEVICE_AUTO)
        return cvy_decline(why, "a graph needs a context for the CPU or a GPU, not for either");
    if (options->runs_per_packing < 0)
        return cvy_decline(why, "runs_per_packing is %" PRId64 ", needs 0 or more",
                           options->runs_per_packing);
    return !options->like ||
           (options->like->identity == graph->identity &&
            options->like->node_count == graph->count &&
            options->like->device_kind == context->wanted) ||
           cvy_decline(why, "`like` is a plan for another graph or device");
}

convoy_status cvy_graph_plan_create(const convoy_context *context, const convoy_graph *graph,
                                    const convoy_graph_plan_options *options,
                                    convoy_graph_plan **plan, cvy_reason *why)
{
    if (!check_options(context, graph, options, why))
        return CONVOY_ERROR_INVALID;
    cvy_view *shapes;
    convoy_status status = cvy_graph_shapes(graph, options->inputs, &shapes, why);
    if (status != CONVOY_OK)
        return status;
    convoy_graph_plan *made = malloc(sizeof *made);
    if (made)
        *made = (convoy_graph_plan){.context = context,
                                    .device = cvy_context_device(context, context->wanted),
                                    .device_kind = context->wanted,
                                    .identity = graph->identity,
                                    .node_count = graph->count,
                                    .input_count = graph->input_count,
                                    .parameter_count = graph->parameter_count,
                                    .output_count = graph->output_count};
    status = made && cvy_program_open(&made->program, graph, shapes)
                 ? build(made, options, why)
                 : cvy_no_memory(why, "a graph's plan");
    free(shapes);
    if (status != CONVOY_OK) {
        convoy_graph_plan_destroy(made);
        return status;
    }
    made->program.graph = NULL;
    made->program.shapes = NULL;
    *plan = made;
    return CONVOY_OK;
}
