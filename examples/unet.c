/* A small residual U-Net as one graph, run at two sizes on weights that are packed once.
 *
 *     cc unet.c $(pkg-config --cflags --libs convoy) && ./a.out */
#include <convoy.h>
#include <stdio.h>
#include <stdlib.h>

enum { WIDTH = 16, MOST_PARAMETERS = 32 };

static convoy_graph *graph;
static float *parameters[MOST_PARAMETERS];
static int parameter_count;

static void check(convoy_status status)
{
    if (status != CONVOY_OK) {
        fprintf(stderr, "%s\n", convoy_last_error());
        exit(1);
    }
}

static convoy_value add(convoy_node node, convoy_value a, convoy_value b)
{
    const convoy_value operands[] = {a, b};
    convoy_value value;
    node.size = sizeof node;
    node.operands = operands;
    node.operand_count = (a != 0) + (b != 0);
    check(convoy_graph_add(graph, &node, &value));
    return value;
}

/* The graph holds only a filter's shape. A real program would load the values. */
static convoy_value conv(convoy_value x, int64_t inputs, int64_t outputs, int64_t stride)
{
    const int64_t count = outputs * inputs * 9;
    float *values = parameters[parameter_count++] = malloc(sizeof(float) * (size_t)count);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(i % 7 - 2) / (float)(inputs * 9);
    const convoy_node filter = {
        .kind = CONVOY_NODE_PARAMETER, .dims = 4, .shape = {outputs, inputs, 3, 3}};
    const convoy_node layer = {.kind = CONVOY_NODE_CONV, .stride = {stride, stride}, .pad = {1, 1}};
    return add(layer, x, add(filter, 0, 0));
}

static convoy_value residual_block(convoy_value x, int64_t channels)
{
    convoy_value v = x;
    for (int i = 0; i < 2; i++) {
        v = add((convoy_node){.kind = CONVOY_NODE_GROUP_NORM, .groups = 4, .epsilon = 1e-5f}, v, 0);
        v = add((convoy_node){.kind = CONVOY_NODE_ACTIVATION, .act = CONVOY_ACT_SILU}, v, 0);
        v = conv(v, channels, channels, 1);
    }
    return add((convoy_node){.kind = CONVOY_NODE_ADD}, x, v);
}

static void build(void)
{
    const int64_t wide = 2 * WIDTH;
    check(convoy_graph_create(NULL, &graph));
    const convoy_value x =
        add((convoy_node){.kind = CONVOY_NODE_INPUT, .dims = 4, .shape = {1, 3, 64, 64}}, 0, 0);
    const convoy_value skip = residual_block(conv(x, 3, WIDTH, 1), WIDTH);
    convoy_value v = residual_block(conv(skip, WIDTH, wide, 2), wide);
    v = conv(add((convoy_node){.kind = CONVOY_NODE_UPSAMPLE, .stride = {2, 2}}, v, 0), wide, WIDTH,
             1);
    v = add((convoy_node){.kind = CONVOY_NODE_CONCAT, .axis = 1}, skip, v);
    check(convoy_graph_output(graph, conv(v, wide, 1, 1)));
}

/* Packs too, unless *packed already holds the weights of the plan `like`. */
static convoy_graph_plan *run(convoy_context *context, int64_t side, const convoy_graph_plan *like,
                              void **packed)
{
    const convoy_graph_plan_options options = {
        .size = sizeof options,
        .inputs = &(convoy_view){.dims = 4, .shape = {1, 3, side, side}},
        .like = like};
    convoy_graph_plan *plan;
    convoy_graph_details details = {.size = sizeof details};
    check(convoy_graph_plan_create(context, graph, &options, &plan));
    check(convoy_graph_plan_info(plan, &details));

    void *workspace = malloc(details.workspace_bytes);
    if (!like) {
        const convoy_graph_pack_args pack = {.size = sizeof pack,
                                             .parameters = (const void *const *)parameters,
                                             .packed = *packed = malloc(details.packed_bytes),
                                             .workspace = workspace,
                                             .workspace_bytes = details.workspace_bytes};
        check(convoy_graph_pack(plan, &pack));
    }

    float *x = malloc(sizeof(float) * (size_t)(3 * side * side)),
          *y = malloc(sizeof(float) * (size_t)(side * side));
    for (int64_t i = 0; i < 3 * side * side; i++)
        x[i] = (float)(i % 11) / 10;
    const convoy_graph_run_args args = {.size = sizeof args,
                                        .inputs = (const void *[]){x},
                                        .outputs = (void *[]){y},
                                        .packed = *packed,
                                        .workspace = workspace,
                                        .workspace_bytes = details.workspace_bytes};
    check(convoy_graph_run(plan, &args));
    printf("%dx%d: %d layers and %d other steps; y starts with %.3f\n", (int)side, (int)side,
           details.layers, details.other_steps, y[0]);
    free(x);
    free(y);
    free(workspace);
    return plan;
}

int main(void)
{
    convoy_context *context;
    void *packed = NULL;
    char text[4096];
    check(convoy_context_create(NULL, &context));
    build();
    convoy_graph_plan *first = run(context, 64, NULL, &packed);
    convoy_graph_plan_destroy(run(context, 96, first, &packed));
    check(convoy_graph_plan_explain(first, text, sizeof text, NULL));
    fputs(text, stdout);

    while (parameter_count > 0)
        free(parameters[--parameter_count]);
    free(packed);
    convoy_graph_plan_destroy(first);
    convoy_graph_destroy(graph);
    convoy_context_destroy(context);
    return 0;
}
