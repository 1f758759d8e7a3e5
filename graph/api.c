/* The public calls for graphs. */
#include "dispatch/api.h"

#include <string.h>

#include "core/writer.h"
#include "graph/plan.h"
#include "graph/shapes.h"
#include "graph/text.h"

#define TAKE(type, callers, ours, why) cvy_take_struct(#type, callers, ours, sizeof(type), why)

convoy_status convoy_graph_create(const convoy_graph_options *options, convoy_graph **graph)
{
    CVY_REQUIRE(graph);
    cvy_reason why;
    convoy_graph_options all;
    const convoy_status status = TAKE(convoy_graph_options, options, &all, &why);
    return cvy_publish(status == CONVOY_OK ? cvy_graph_create(&all, graph, &why) : status, &why);
}

convoy_status convoy_graph_add(convoy_graph *graph, const convoy_node *node, convoy_value *value)
{
    CVY_REQUIRE(graph);
    CVY_REQUIRE(node);
    CVY_REQUIRE(value);
    cvy_reason why;
    convoy_node all;
    const convoy_status status = TAKE(convoy_node, node, &all, &why);
    return cvy_publish(status == CONVOY_OK ? cvy_graph_add(graph, &all, value, &why) : status,
                       &why);
}

convoy_status convoy_graph_output(convoy_graph *graph, convoy_value value)
{
    CVY_REQUIRE(graph);
    cvy_reason why;
    return cvy_publish(cvy_graph_output(graph, value, &why), &why);
}

convoy_status convoy_graph_parse(const char *text, convoy_graph **graph)
{
    CVY_REQUIRE(text);
    CVY_REQUIRE(graph);
    cvy_reason why;
    return cvy_publish(cvy_graph_parse(text, graph, &why), &why);
}

convoy_status convoy_graph_format(const convoy_graph *graph, char *text, size_t capacity,
                                  size_t *needed)
{
    CVY_REQUIRE(graph);
    cvy_reason why;
    char *whole = NULL;
    const convoy_status status = cvy_graph_format(graph, &whole, &why);
    return cvy_publish(cvy_give_text(status, whole, text, capacity, needed), &why);
}

convoy_status convoy_graph_output_shapes(const convoy_graph *graph, const convoy_view *inputs,
                                         convoy_view *outputs)
{
    CVY_REQUIRE(graph);
    CVY_REQUIRE(outputs);
    cvy_reason why;
    cvy_view *shapes;
    const convoy_status status = cvy_graph_shapes(graph, inputs, &shapes, &why);
    if (status != CONVOY_OK)
        return cvy_publish(status, &why);
    for (int i = 0; i < graph->output_count; i++) {
        outputs[i] = (convoy_view){.dims = shapes[graph->outputs[i]].dims};
        memcpy(outputs[i].shape, shapes[graph->outputs[i]].size, sizeof outputs[i].shape);
    }
    free(shapes);
    return CONVOY_OK;
}

convoy_status convoy_graph_plan_create(convoy_context *context, const convoy_graph *graph,
                                       const convoy_graph_plan_options *options,
                                       convoy_graph_plan **plan)
{
    CVY_REQUIRE(context);
    CVY_REQUIRE(graph);
    CVY_REQUIRE(plan);
    cvy_reason why;
    convoy_graph_plan_options all;
    convoy_status status = TAKE(convoy_graph_plan_options, options, &all, &why);
    if (status == CONVOY_OK)
        status = cvy_graph_plan_create(context, graph, &all, plan, &why);
    return cvy_publish(status, &why);
}

convoy_status convoy_graph_plan_info(const convoy_graph_plan *plan, convoy_graph_details *details)
{
    CVY_REQUIRE(plan);
    CVY_REQUIRE(details);
    cvy_reason why;
    convoy_graph_details all = {.input_count = plan->input_count,
                                .parameter_count = plan->parameter_count,
                                .output_count = plan->output_count,
                                .outputs = plan->outputs,
                                .workspace_bytes = plan->workspace_bytes,
                                .packed_bytes = plan->packed_bytes,
                                .weight_format = plan->weight_format,
                                .estimated_seconds = cvy_graph_seconds(plan)};
    for (int s = 1; s < plan->program.step_count; s++)
        ++*(plan->layers.of_step[s].plan ? &all.layers : &all.other_steps);
    return cvy_publish(cvy_give_struct("convoy_graph_details", &all, sizeof all, details, &why),
                       &why);
}

convoy_status convoy_graph_plan_step(const convoy_graph_plan *plan, int32_t index,
                                     convoy_graph_step *step)
{
    CVY_REQUIRE(plan);
    CVY_REQUIRE(step);
    cvy_reason why;
    const int count = plan->program.step_count - 1;
    if (index < 0 || index >= count)
        return cvy_publish(cvy_invalid(&why, "there is no step %d among %d", index, count), &why);
    const int s = index + 1, *first = &plan->first_covered[s];
    const convoy_plan *layer = plan->layers.of_step[s].plan;
    const convoy_graph_step all = {.plan = layer,
                                   .problem = layer ? &layer->core.given : NULL,
                                   .node = plan->program.steps[s].node,
                                   .node_count = first[1] - first[0],
                                   .nodes = plan->covered + first[0],
                                   .estimated_seconds = cvy_step_seconds(plan, s)};
    return cvy_publish(cvy_give_struct("convoy_graph_step", &all, sizeof all, step, &why), &why);
}

convoy_status convoy_graph_plan_explain(const convoy_graph_plan *plan, char *text, size_t capacity,
                                        size_t *needed)
{
    CVY_REQUIRE(plan);
    cvy_reason why;
    cvy_writer writer;
    char *whole = NULL;
    if (cvy_writer_open(&writer))
        cvy_write_graph_explanation(writer.stream, plan);
    const convoy_status status = cvy_writer_close(&writer, &whole, &why);
    return cvy_publish(cvy_give_text(status, whole, text, capacity, needed), &why);
}

convoy_status convoy_graph_pack(const convoy_graph_plan *plan, const convoy_graph_pack_args *args)
{
    CVY_REQUIRE(plan);
    CVY_REQUIRE(args);
    cvy_reason why;
    convoy_graph_pack_args all;
    const convoy_status status = TAKE(convoy_graph_pack_args, args, &all, &why);
    return cvy_publish(status == CONVOY_OK ? cvy_graph_pack(plan, &all, &why) : status, &why);
}

convoy_status convoy_graph_run(const convoy_graph_plan *plan, const convoy_graph_run_args *args)
{
    CVY_REQUIRE(plan);
    CVY_REQUIRE(args);
    cvy_reason why;
    convoy_graph_run_args all;
    const convoy_status status = TAKE(convoy_graph_run_args, args, &all, &why);
    return cvy_publish(status == CONVOY_OK ? cvy_graph_run(plan, &all, &why) : status, &why);
}
