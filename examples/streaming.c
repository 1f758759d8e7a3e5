/* Ten dilated causal layers of 128 channels, on one thread. The signal goes through whole, and then
 * in chunks of 64 samples; the program compares the results and the times.
 *
 *     cc streaming.c $(pkg-config --cflags --libs convoy) -lm && ./a.out */
#include <convoy.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { LAYERS = 10, CHANNELS = 128, TAPS = 3, LENGTH = 8192, CHUNK = 64, ROUNDS = 5 };

/* Channels last, so that a chunk is a piece of the signal. */
static float x[LENGTH][CHANNELS], whole[LENGTH][CHANNELS], joined[LENGTH][CHANNELS];
static float w[CHANNELS * CHANNELS * TAPS];

static void check(convoy_status status)
{
    if (status != CONVOY_OK) {
        fprintf(stderr, "%s\n", convoy_last_error());
        exit(1);
    }
}

static double now(void)
{
    struct timespec t;
    timespec_get(&t, TIME_UTC);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

static convoy_graph *build(void)
{
    char text[2048];
    int used = snprintf(text, sizeof text,
                        "graph\nx0 = input shape=1x%dx%d\nw = parameter shape=%dx%dx%d\n", CHANNELS,
                        LENGTH, CHANNELS, CHANNELS, TAPS);
    for (int i = 0; i < LAYERS; i++)
        used += snprintf(text + used, sizeof text - (size_t)used,
                         "c%d = conv x%d w pad=causal dilation=%d\nx%d = activation c%d act=relu\n",
                         i, i, 1 << i, i + 1, i);
    snprintf(text + used, sizeof text - (size_t)used, "output x%d\n", LAYERS);
    convoy_graph *graph;
    check(convoy_graph_parse(text, &graph));
    return graph;
}

static convoy_graph_pack_args pack(const convoy_graph_plan *plan, size_t packed_bytes,
                                   size_t workspace_bytes)
{
    const convoy_graph_pack_args args = {.size = sizeof args,
                                         .parameters = (const void *[]){w},
                                         .packed = aligned_alloc(64, packed_bytes),
                                         .workspace = malloc(workspace_bytes),
                                         .workspace_bytes = workspace_bytes};
    check(convoy_graph_pack(plan, &args));
    return args;
}

static double run_whole(convoy_context *context, const convoy_graph *graph)
{
    const convoy_view view = {
        .dims = 3, .shape = {1, CHANNELS, LENGTH}, .layout = CONVOY_LAYOUT_NHWC};
    const convoy_graph_plan_options options = {
        .size = sizeof options, .inputs = &view, .outputs = &view};
    convoy_graph_plan *plan;
    convoy_graph_details details = {.size = sizeof details};
    check(convoy_graph_plan_create(context, graph, &options, &plan));
    check(convoy_graph_plan_info(plan, &details));
    const convoy_graph_pack_args memory = pack(plan, details.packed_bytes, details.workspace_bytes);
    const convoy_graph_run_args args = {.size = sizeof args,
                                        .inputs = (const void *[]){x},
                                        .outputs = (void *[]){whole},
                                        .packed = memory.packed,
                                        .workspace = memory.workspace,
                                        .workspace_bytes = memory.workspace_bytes};
    double best = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        const double start = now();
        check(convoy_graph_run(plan, &args));
        best = fmin(best, now() - start);
    }
    free(memory.packed);
    free(memory.workspace);
    convoy_graph_plan_destroy(plan);
    return best;
}

static double run_in_chunks(convoy_context *context, const convoy_graph *graph)
{
    const convoy_streaming_options options = {
        .size = sizeof options, .chunk = CHUNK, .layout = CONVOY_LAYOUT_NHWC};
    convoy_streaming_plan *plan;
    convoy_streaming_details details = {.size = sizeof details};
    check(convoy_streaming_plan_create(context, graph, &options, &plan));
    check(convoy_streaming_plan_info(plan, &details));
    const convoy_graph_pack_args memory =
        pack(details.graph_plan, details.packed_bytes, details.workspace_bytes);
    convoy_streaming_args args = {.size = sizeof args,
                                  .length = CHUNK,
                                  .packed = memory.packed,
                                  .state = aligned_alloc(64, details.state_bytes),
                                  .workspace = memory.workspace,
                                  .workspace_bytes = memory.workspace_bytes};
    double best = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        const double start = now();
        for (args.position = 0; args.position < LENGTH; args.position += CHUNK) {
            args.inputs = (const void *[]){x[args.position]};
            args.outputs = (void *[]){joined[args.position]};
            check(convoy_streaming_run(plan, &args));
        }
        best = fmin(best, now() - start);
    }
    free(args.state);
    free(memory.packed);
    free(memory.workspace);
    convoy_streaming_plan_destroy(plan);
    return best;
}

int main(void)
{
    for (int i = 0; i < LENGTH * CHANNELS; i++)
        x[i / CHANNELS][i % CHANNELS] = (float)(i % 17) / 16;
    for (int i = 0; i < CHANNELS * CHANNELS * TAPS; i++)
        w[i] = (float)(i % 7 - 2) / (CHANNELS * TAPS);

    convoy_context *context;
    check(convoy_context_create(
        &(convoy_context_options){.size = sizeof(convoy_context_options), .threads = 1}, &context));
    convoy_graph *graph = build();
    const double whole_seconds = run_whole(context, graph),
                 chunk_seconds = run_in_chunks(context, graph);
    float difference = 0;
    for (int t = 0; t < LENGTH; t++)
        for (int c = 0; c < CHANNELS; c++)
            difference = fmaxf(difference, fabsf(whole[t][c] - joined[t][c]));
    printf(
        "largest difference %.4f; a chunk takes %.0f us, %.2f times its share of the whole call\n",
        difference, 1e6 * chunk_seconds * CHUNK / LENGTH, chunk_seconds / whole_seconds);
    convoy_graph_destroy(graph);
    convoy_context_destroy(context);
    return 0;
}
