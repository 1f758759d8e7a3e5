/* Chunks of a causal graph, joined, are what one whole call gives. */
#include "check/random.h"
#include "core/element.h"
#include "graph/shapes.h"
#include "tests/graph_fixture.h"
#include "tests/sweep.h"

#define START "x = input shape=2x8x203\nw = parameter shape=8x8x3\nc = parameter shape=8\n"

static const char *const causal[] = {
    "y = conv x w c pad=causal dilation=40",
    /* a gated residual block, and a layer whose extra samples are sliced off */
    "a = conv x w pad=causal dilation=2\nt = activation a act=tanh\ns = activation a act=sigmoid\n"
    "g = multiply t s\nb = conv g w c pad=2\nd = slice b axis=2 end=-2\nr = add d x\n"
    "y = layer_norm r c c epsilon=1e-5\noutput g",
    /* the zeros that stand for a block's future become NaN */
    "n = rms_norm x\na = conv n w pad=causal\ny = transposed a w stride=2 pad_end=1",
    /* a codec: down by 2 and by 3, and up again */
    "v = parameter shape=8x8x6\np = pad x pad=2 pad_end=0\na = conv p w c stride=2\n"
    "e = activation a act=elu\nb = conv e v stride=3 pad=3 pad_end=0\n"
    "t = transposed b v c stride=3\nu = slice t axis=2 end=-3\n"
    "y = transposed u w stride=2 pad=0 pad_end=1\noutput b",
    "m = maxpool x kernel=2 stride=2\na = avgpool m kernel=5 pad=causal count_pad=1\n"
    "u = upsample a stride=3\nb = conv u w pad=causal\ny = transposed b w stride=5 "
    "output_padding=2",
};

typedef struct {
    const cvy_device *device;
    convoy_streaming_plan *plan;
    convoy_streaming_args args;
} stream;

static void *device_memory(const cvy_device *d, size_t bytes)
{
    void *memory = NULL;
    cvy_reason why;
    assert_ok(d->ops->allocate(d, bytes + 1, &memory, &why), &why);
    assert_ok(d->ops->fill(d, memory, 0xff, bytes, NULL, &why), &why);
    return memory;
}

static stream open_stream(convoy_context *context, const cvy_graph_trial *whole,
                          convoy_layout layout, int64_t chunk)
{
    stream s = {whole->plan->device, .args = {.size = sizeof s.args}};
    const convoy_streaming_options options = {sizeof options, .chunk = chunk, .layout = layout};
    convoy_streaming_details details = {.size = sizeof details};
    assert_succeeds(convoy_streaming_plan_create(context, whole->graph, &options, &s.plan));
    assert_succeeds(convoy_streaming_plan_info(s.plan, &details));
    convoy_graph_pack_args pack = whole->pack;
    s.args.packed = pack.packed = device_memory(s.device, details.packed_bytes);
    s.args.workspace = pack.workspace = device_memory(s.device, details.workspace_bytes);
    s.args.workspace_bytes = pack.workspace_bytes = details.workspace_bytes;
    s.args.state = device_memory(s.device, details.state_bytes);
    assert_succeeds(convoy_graph_pack(details.graph_plan, &pack));
    return s;
}

static void close_stream(stream *s)
{
    s->device->ops->release(s->device, (void *)s->args.packed);
    s->device->ops->release(s->device, s->args.workspace);
    s->device->ops->release(s->device, s->args.state);
    convoy_streaming_plan_destroy(s->plan);
}

/* Between a dense chunk and the samples from `start` on of a whole tensor. */
static void copy_chunk(const cvy_device *d, cvy_view chunk, void *data, const cvy_view *whole,
                       void *whole_data, int64_t start, bool into_whole)
{
    const cvy_tensor part = {(float *)whole_data + start * whole->stride[2], CONVOY_F32,
                             cvy_strides_of(whole)};
    const cvy_tensor own = {data, CONVOY_F32, cvy_strides_of(&chunk)};
    const cvy_elementwise copy = {cvy_extent_of(&chunk), .x = into_whole ? own : part,
                                  .y = into_whole ? part : own};
    cvy_reason why;
    assert_true(start + chunk.size[2] <= whole->size[2]);
    if (chunk.size[2] > 0)
        assert_ok(d->ops->tensor->elementwise(d, &copy, NULL, &why), &why);
}

enum { MOST_OUTPUTS = 2, CHUNK_BYTES = 1 << 18 };

/* Streams the trial's input into its outputs, and gives a digest of them. */
static uint64_t stream_through(stream *s, const cvy_graph_trial *whole, convoy_layout layout,
                               int64_t longest)
{
    const cvy_device *d = s->device;
    const cvy_program *program = &whole->plan->program;
    const cvy_view *x = &whole->shapes[1];
    cvy_random random = cvy_random_stream(1, (uint64_t)longest);
    void *input = device_memory(d, CHUNK_BYTES);
    void *outputs[MOST_OUTPUTS] = {device_memory(d, CHUNK_BYTES), device_memory(d, CHUNK_BYTES)};
    int64_t given[MOST_OUTPUTS] = {0};
    convoy_streaming_args args = s->args;
    args.inputs = (const void *[]){input};
    args.outputs = outputs;
    for (; args.position < x->size[2]; args.position += args.length) {
        convoy_view shapes[MOST_OUTPUTS];
        cvy_view chunk = *x;
        chunk.size[2] = args.length =
            cvy_min(cvy_random_in(&random, 0, longest), x->size[2] - args.position);
        cvy_lay_densely(&chunk, layout);
        copy_chunk(d, chunk, input, x, whole->device[0], args.position, false);
        assert_succeeds(convoy_streaming_run(s->plan, &args));
        assert_succeeds(
            convoy_streaming_output_shapes(s->plan, args.position, args.length, shapes));
        for (int i = 0; i < whole->graph->output_count; i++) {
            memcpy(chunk.size, shapes[i].shape, sizeof chunk.size);
            memcpy(chunk.stride, shapes[i].strides, sizeof chunk.stride);
            copy_chunk(d, chunk, outputs[i], &program->tensors[program->outputs[i]].view,
                       whole->run.outputs[i], given[i], true);
            given[i] += chunk.size[2];
        }
    }
    for (int i = 0; i < whole->graph->output_count; i++)
        assert_int_equal(given[i], program->tensors[program->outputs[i]].view.size[2]);
    uint64_t digest = 0;
    cvy_reason why;
    assert_ok(cvy_graph_trial_fetch(whole, &digest, &why), &why);
    d->ops->release(d, input);
    for (int i = 0; i < MOST_OUTPUTS; i++)
        d->ops->release(d, outputs[i]);
    return digest;
}

static void check_chunkings(convoy_context *context, const char *nodes, bool direct,
                            convoy_layout layout, int64_t chunk)
{
    char text[4096];
    snprintf(text, sizeof text, "graph math=%s\n" START "%s\noutput y", direct ? "direct" : "fp32",
             nodes);
    convoy_graph *graph = graph_of(text);
    convoy_graph_plan *plan = graph_plan_with(context, graph, (convoy_graph_plan_options){0});
    cvy_graph_trial whole = open_graph(graph, NULL, plan);
    stream s = open_stream(context, &whole, layout, chunk);
    uint64_t first = 0;
    for (int64_t longest = 2; longest < 300; longest *= 11) {
        const uint64_t digest = stream_through(&s, &whole, layout, longest);
        judge_outputs(&whole);
        first = first ? first : digest;
        assert_true(!direct || digest == first);
    }
    close_stream(&s);
    cvy_graph_trial_close(&whole);
    convoy_graph_plan_destroy(plan);
    convoy_graph_destroy(graph);
}

static void any_chunking_gives_the_whole_calls_result(void **state)
{
    convoy_context *context = *state ? sweep_open_gpu() : context_with((convoy_context_options){0});
    for (int i = 0; i < 2 * CVY_COUNT(causal); i++)
        check_chunkings(context, causal[i / 2], i % 2,
                        i % 4 < 2 ? CONVOY_LAYOUT_NCHW : CONVOY_LAYOUT_NHWC, 20);
    convoy_context_destroy(context);
}

/* Writes the nodes from t<i> to t<i + 1>, and follows the signal's length. */
static void draw_causal_layer(FILE *out, cvy_random *random, int i, int *length)
{
    const int taps = (int)cvy_random_in(random, 1, 5), dilation = (int)cvy_random_in(random, 1, 3);
    const int extent = (taps - 1) * dilation + 1, stride = (int)cvy_random_in(random, 1, 5);
    const int before = extent - (int)cvy_random_in(random, 1, cvy_min(stride, extent));
    const int kind = (int)cvy_random_in(random, *length < 30 ? 3 : 0, *length > 400 ? 3 : 5);
    fprintf(out, "w%d = parameter shape=8x8x%d\n", i, taps);
    if (kind == 0)
        fprintf(out, "u%d = conv t%d w%d c stride=%d dilation=%d pad=%d pad_end=0\n", i, i, i,
                stride, dilation, before);
    if (kind == 1 || kind == 2)
        fprintf(out, "p%d = pad t%d pad=%d pad_end=0\nu%d = %s p%d kernel=%d stride=%d\n", i, i,
                before, i, kind == 1 ? "maxpool" : "avgpool", i, extent, stride);
    if (kind == 3)
        fprintf(out, "a%d = conv t%d w%d dilation=%d pad=causal\nu%d = add a%d t%d\n", i, i, i,
                dilation, i, i, i);
    if (kind == 4)
        fprintf(out,
                "u%d = transposed t%d w%d c stride=%d dilation=%d pad_end=%d output_padding=%d\n",
                i, i, i, stride, dilation, (int)cvy_max(extent - stride, 0),
                (int)cvy_max(stride - extent, 0));
    if (kind == 5)
        fprintf(out, "u%d = upsample t%d stride=%d\n", i, i, stride);
    fprintf(out, "t%d = activation u%d act=%s\n", i + 1, i, cvy_one_in(random, 2) ? "elu" : "none");
    *length = kind < 3 ? *length / stride + 1 : kind > 3 ? *length * stride : *length;
}

static void random_strides_and_blocks_stream(void **state)
{
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    const uint64_t seed = (uint64_t)sweep_setting("CONVOY_TEST_SEED", 1);
    (void)state;
    for (int64_t index = 0; index < sweep_setting("CONVOY_TEST_PROBLEMS", 20); index++) {
        cvy_random random = cvy_random_stream(seed, (uint64_t)index);
        const int layers = (int)cvy_random_in(&random, 1, 4);
        char nodes[2048];
        FILE *out = fmemopen(nodes, sizeof nodes, "w");
        assert_non_null(out);
        fputs("t0 = activation x act=none\n", out);
        for (int i = 0, length = 203; i < layers; i++)
            draw_causal_layer(out, &random, i, &length);
        fprintf(out, "y = multiply t%d c\noutput t%d", layers, layers / 2);
        fclose(out);
        check_chunkings(context, nodes, index % 2,
                        index % 4 < 2 ? CONVOY_LAYOUT_NCHW : CONVOY_LAYOUT_NHWC,
                        cvy_random_in(&random, 1, 40));
    }
    convoy_context_destroy(context);
}

static void a_chunk_may_be_as_long_as_any_tensor(void **state)
{
    convoy_context *context = context_with((convoy_context_options){0});
    convoy_graph *graph = graph_of("graph\n" START "y = upsample x stride=4\noutput y");
    convoy_streaming_plan *plan = NULL;
    convoy_view y;
    const int64_t longest = CVY_MAX_ELEMENTS / 2 / 8 / 4;
    (void)state;
    assert_succeeds(convoy_streaming_plan_create(context, graph, NULL, &plan));
    assert_succeeds(convoy_streaming_output_shapes(plan, INT64_MAX, longest, &y));
    assert_int_equal(y.shape[2], 4 * longest);
    assert_fails(convoy_streaming_output_shapes(plan, 0, longest + 1, &y), CONVOY_ERROR_INVALID,
                 "or length over");
    convoy_streaming_plan_destroy(plan);
    convoy_graph_destroy(graph);
    convoy_context_destroy(context);
}

static void what_needs_the_future_is_refused(void **state)
{
    static const char *const cases[][2] = {
        {"y = group_norm x groups=8", "y cannot stream: group_norm spans all of time"},
        {"g = global_avgpool x\ny = multiply x g", "g cannot stream: global_avgpool spans"},
        {"y = conv x w pad=1", "it pads 1 before x, but a causal layer like it pads 2"},
        {"y = conv x w pad=same", "\"same\" padding is not causal"},
        {"y = conv x w pad=2", "output 0 cannot stream"},
        {"y = conv x w pad=causal pad_mode=reflect", "does not count as zeros"},
        {"y = maxpool x kernel=3 pad=causal", "does not count as zeros"},
        {"y = conv x w stride=2 pad=1", "its last window would pass the end"},
        {"y = transposed x w stride=2 pad=1", "a causal transposed layer has pad=0"},
        {"y = slice x axis=2 start=1", "a slice of time"},
        {"a = conv x w pad=2\ny = activation a act=relu", "slice them off"}};
    convoy_context *context = context_with((convoy_context_options){0});
    (void)state;
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        char text[512];
        convoy_streaming_plan *plan = NULL;
        snprintf(text, sizeof text, "graph\n" START "%s\noutput y", cases[i][0]);
        convoy_graph *graph = graph_of(text);
        assert_fails(convoy_streaming_plan_create(context, graph, NULL, &plan),
                     CONVOY_ERROR_INVALID, cases[i][1]);
        assert_null(plan);
        convoy_graph_destroy(graph);
    }
    convoy_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_chunking_gives_the_whole_calls_result),
        {"the same on the GPU", any_chunking_gives_the_whole_calls_result,
         .initial_state = &(bool){true}},
        cmocka_unit_test(random_strides_and_blocks_stream),
        cmocka_unit_test(a_chunk_may_be_as_long_as_any_tensor),
        cmocka_unit_test(what_needs_the_future_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
