/* A graph's public calls, its text, and the commands that take it. */
#include "tests/graph_fixture.h"
#include "tests/program.h"

#define START "graph\nx = input shape=1x4x6x6\nw = parameter shape=4x4x3x3\n"
#define SMALL START "a = conv x w pad=1\nb = group_norm a epsilon=1e-5\ny = conv b w\noutput y\n"

static convoy_value add(convoy_graph *graph, convoy_node node, convoy_value a, convoy_value b)
{
    convoy_value value = 0;
    node.size = sizeof node;
    node.operands = (convoy_value[]){a, b};
    node.operand_count = (a != 0) + (b != 0);
    assert_succeeds(convoy_graph_add(graph, &node, &value));
    return value;
}

static void a_graph_gives_the_numbers_worked_by_hand(void **state)
{
    convoy_context *context = context_with((convoy_context_options){0});
    convoy_graph *graph = NULL;
    (void)state;
    assert_succeeds(convoy_graph_create(NULL, &graph));
    const convoy_value x =
        add(graph, (convoy_node){.kind = CONVOY_NODE_INPUT, .dims = 3, .shape = {1, 1, 3}}, 0, 0);
    const convoy_value w = add(
        graph, (convoy_node){.kind = CONVOY_NODE_PARAMETER, .dims = 3, .shape = {1, 1, 3}}, 0, 0);
    const convoy_value two =
        add(graph, (convoy_node){.kind = CONVOY_NODE_NUMBER, .number = 2}, 0, 0);
    convoy_value v = add(graph, (convoy_node){.kind = CONVOY_NODE_UPSAMPLE, .stride = {2}}, x, 0);
    v = add(graph, (convoy_node){.kind = CONVOY_NODE_CONV, .pad = {1}}, v, w);
    assert_succeeds(
        convoy_graph_output(graph, add(graph, (convoy_node){.kind = CONVOY_NODE_DIVIDE}, v, two)));
    convoy_graph_plan *plan = graph_plan_with(context, graph, (convoy_graph_plan_options){0});
    convoy_graph_destroy(graph);

    convoy_graph_details details = {.size = sizeof details};
    convoy_graph_step step = {.size = sizeof step};
    assert_succeeds(convoy_graph_plan_info(plan, &details));
    assert_succeeds(convoy_graph_plan_step(plan, 0, &step));
    assert_int_equal(step.problem->op, CONVOY_OP_TRANSPOSED);
    assert_int_equal(step.node_count, 3);
    assert_int_equal(details.outputs[0].shape[2], 6);
    assert_fails(convoy_graph_plan_step(plan, 1, &step), CONVOY_ERROR_INVALID, "no step 1 among 1");

    float input[] = {1, 2, 3}, filter[] = {2, 20, 200}, y[6];
    void *packed = malloc(details.packed_bytes), *workspace = malloc(details.workspace_bytes);
    const convoy_graph_pack_args pack = {sizeof pack, (const void *[]){filter}, packed,
                                         workspace,   details.workspace_bytes,  NULL};
    const convoy_graph_run_args run = {sizeof run, (const void *[]){input}, (void *[]){y}, packed,
                                       workspace,  details.workspace_bytes, NULL};
    assert_succeeds(convoy_graph_pack(plan, &pack));
    filter[0] = NAN; /* a run needs no parameter */
    assert_succeeds(convoy_graph_run(plan, &run));
    assert_memory_equal(y, ((float[]){110, 211, 221, 322, 332, 33}), sizeof y);
    free(packed);
    free(workspace);
    convoy_graph_plan_destroy(plan);
    convoy_context_destroy(context);
}

static void a_malformed_graph_is_refused_with_its_cause(void **state)
{
    static const char *const cases[][2] = {
        {"", "no line such as \"output y\""},
        {"x = input shape=1x1x1", "line 1: a graph starts with the word"},
        {START "y = conv x v", "line 4: no earlier line defines \"v\""},
        {START "y = convolution x w", "no kind of node; there are input, parameter"},
        {START "y = conv x", "y: operand 2 is missing"},
        {START "y = conv x x", "must be a parameter of the graph's type"},
        {START "y = conv x w w w", "takes at most 3"},
        {START "y = conv x w strides=2", "did you mean stride?"},
        {START "y = conv x w epsilon=1", "epsilon does not apply to conv"},
        {START "y = conv x w stride=1x2x3", "has 3 numbers, but needs 2"},
        {START "y = conv x w stride=0", "each number must be from 1"},
        {START "y = group_norm x groups=0", "each number must be from 1"},
        {START "y = quantize x dtype=u8 scale=0", "scale=0 must be at least"},
        {START "y = conv x w pad = 1", "no spaces around ="},
        {START "y = conv x, w", "only spaces separate operands"},
        {START "y = multiply x 2", "a number is a node"},
        {START "y = conv x w dilation=9", "the output is empty"},
        {START "y = add x w", "is no vector of channels"},
        {START "c = parameter shape=6\ny = add x c", "has 6 values, needs 1 or 4"},
        {START "a = conv x w\ny = add x a", "1x4x6x6 and 1x4x4x4 do not broadcast"},
        {START "a = conv x w\ny = concat x a axis=1", "differ on another axis than 1"},
        {START "y = divide x x", "must be a constant"},
        {START "y = slice x axis=4", "axis is 4"},
        {START "y = slice x axis=1 start=4", "only a batch may be empty"},
        {START "y = group_norm x groups=3", "does not divide"},
        {START "y = layer_norm x epsilon=0,5", "is not a number"},
        {START "y = activation x act=prelu", "takes a slope"},
        {START "y = pixel_shuffle x stride=3", "must divide"},
        {START "y = upsample x stride=16777216", "passes the limit"},
        {START "x = activation x act=relu", "\"x\" is taken"},
        {START "output w", "must be a tensor"},
        {START "y\xc2\xa0= conv x w", "no-break space"}};
    (void)state;
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        convoy_graph *graph = NULL;
        assert_fails(convoy_graph_parse(cases[i][0], &graph), CONVOY_ERROR_INVALID, cases[i][1]);
        assert_null(graph);
    }
}

static void text_as_people_save_it_reads_the_same(void **state)
{
    convoy_graph *clean = graph_of(START "y = conv x w pad=1\noutput y");
    convoy_graph *typed =
        graph_of("\xef\xbb\xbf# mine\r\nGraph\r\n\r\nx=input shape=1,4,6,6 # in\r"
                 "\tw =  Parameter\tshape=4X4X3X3\r\ny= conv x w PAD=1x1  \r\nOutput y\r\n\r\n");
    char *expected = text_of(clean), *got = text_of(typed);
    (void)state;
    assert_string_equal(got, expected);
    free(expected);
    free(got);
    convoy_graph_destroy(clean);
    convoy_graph_destroy(typed);
}

static void an_open_clip_is_written_with_its_infinite_limit(void **state)
{
    convoy_graph *graph = graph_of(START "y = activation x act=clip clip_max=2\noutput y");
    char *text = text_of(graph);
    (void)state;
    assert_contains(text, "clip_min=-inf clip_max=2\n");
    convoy_graph_destroy(graph_of(text));
    free(text);
    convoy_graph_destroy(graph);
}

/* The longest chain that is allowed, with names that clash. Its constants need many rounds. */
static void the_largest_graph_plans_and_one_more_node_is_refused(void **state)
{
    convoy_context *context = context_with((convoy_context_options){0});
    convoy_graph *graph = graph_of("graph\nx = input shape=1x2x3\none = number number=1\noutput x");
    convoy_value v = 1;
    (void)state;
    while (graph->count < CONVOY_MAX_NODES)
        v = add(graph, (convoy_node){.kind = CONVOY_NODE_MULTIPLY, .name = "a b#=%\n"}, v, 2);
    const convoy_node more = {.size = sizeof more, .kind = CONVOY_NODE_NUMBER};
    assert_fails(convoy_graph_add(graph, &more, &v), CONVOY_ERROR_INVALID, "limit of 16384 nodes");
    assert_succeeds(convoy_graph_output(graph, v));
    char *text = text_of(graph);
    convoy_graph *parsed = graph_of(text);
    convoy_graph_plan *plan = graph_plan_with(context, parsed, (convoy_graph_plan_options){0});
    cvy_graph_trial trial = open_graph(parsed, NULL, plan);
    judge_graph(&trial);
    cvy_graph_trial_close(&trial);
    free(text);
    convoy_graph_plan_destroy(plan);
    convoy_graph_destroy(parsed);
    convoy_graph_destroy(graph);
    convoy_context_destroy(context);
}

static void wrong_buffers_and_options_are_named(void **state)
{
    convoy_context *context = context_with((convoy_context_options){0});
    convoy_graph *graph = graph_of(SMALL), *other = graph_of(START "y = conv x w\noutput y");
    convoy_graph_plan *plan = graph_plan_with(context, graph, (convoy_graph_plan_options){0}),
                      *unmade = NULL;
    cvy_graph_trial trial = open_graph(graph, NULL, plan);
    convoy_graph_run_args run = trial.run;
    convoy_graph_pack_args pack = trial.pack;
    (void)state;
    run.outputs = trial.device;
    assert_fails(convoy_graph_run(plan, &run), CONVOY_ERROR_INVALID,
                 "output 0: it shares memory with input 0");
    run.outputs = (void *[]){NULL};
    assert_fails(convoy_graph_run(plan, &run), CONVOY_ERROR_INVALID, "output 0: its data is NULL");
    run.workspace_bytes = 1;
    assert_fails(convoy_graph_run(plan, &run), CONVOY_ERROR_INVALID, "the workspace has 1 bytes");
    pack.parameters = (const void *[]){pack.packed};
    assert_fails(convoy_graph_pack(plan, &pack), CONVOY_ERROR_INVALID, "parameter 0 shares memory");

    convoy_graph_plan_options options = {sizeof options, .like = plan};
    assert_fails(convoy_graph_plan_create(context, other, &options, &unmade), CONVOY_ERROR_INVALID,
                 "another graph");
    options.inputs = &(convoy_view){4, .shape = {1, 5, 6, 6}};
    assert_fails(convoy_graph_plan_create(context, graph, &options, &unmade), CONVOY_ERROR_INVALID,
                 "x: the input has 5 channels, needs 4");
    options.inputs = &(convoy_view){4, .shape = {1, 4, 2, 2}};
    assert_fails(convoy_graph_plan_create(context, graph, &options, &unmade), CONVOY_ERROR_INVALID,
                 "y: the output is empty");
    options = (convoy_graph_plan_options){sizeof options,
                                          .outputs = &(convoy_view){.strides = {1, 1, 1, 1}}};
    assert_fails(convoy_graph_plan_create(context, graph, &options, &unmade), CONVOY_ERROR_INVALID,
                 "overlap");
    assert_null(unmade);
    cvy_graph_trial_close(&trial);
    convoy_graph_plan_destroy(plan);
    convoy_graph_destroy(graph);
    convoy_graph_destroy(other);
    convoy_context_destroy(context);
}

#define WIDE "graph\nx = input shape=1x64x32x32\nw = parameter shape=64x64x3x3\n"

static void a_cap_trades_speed_for_packed_bytes(void **state)
{
    convoy_context *context = context_with((convoy_context_options){0});
    convoy_graph *graph = graph_of(
        WIDE "a = conv x w pad=1\nb = maxpool a kernel=2 stride=2\ny = conv b w\noutput y");
    convoy_graph_plan *fastest = graph_plan_with(context, graph, (convoy_graph_plan_options){0});
    const size_t own = 2 * sizeof(float[64][64][3][3]);
    convoy_graph_plan_options options = {sizeof options, .packed_cap = own + own / 10};
    convoy_graph_plan *small = graph_plan_with(context, graph, options), *unmade = NULL;
    (void)state;
    assert_true(fastest->packed_bytes > options.packed_cap);
    assert_true(small->packed_bytes <= options.packed_cap);
    cvy_graph_trial trial = open_graph(graph, NULL, small);
    judge_graph(&trial);
    options.packed_cap = own / 2;
    assert_fails(convoy_graph_plan_create(context, graph, &options, &unmade), CONVOY_ERROR_DECLINED,
                 "even the smallest");
    cvy_graph_trial_close(&trial);
    convoy_graph_plan_destroy(fastest);
    convoy_graph_plan_destroy(small);
    convoy_graph_destroy(graph);
    convoy_context_destroy(context);
}

static size_t workspace_for_blocks(convoy_context *context, int blocks)
{
    convoy_graph *graph = graph_of(WIDE "output x");
    convoy_value v = 1;
    for (int i = 0; i < blocks; i++) {
        const convoy_node conv = {.kind = CONVOY_NODE_CONV, .pad = {1, 1}};
        v = add(graph, (convoy_node){.kind = CONVOY_NODE_ADD}, v,
                add(graph, conv, add(graph, conv, v, 2), 2));
    }
    assert_succeeds(convoy_graph_output(graph, v));
    convoy_graph_plan *plan = graph_plan_with(context, graph, (convoy_graph_plan_options){0});
    const size_t bytes = plan->workspace_bytes;
    convoy_graph_plan_destroy(plan);
    convoy_graph_destroy(graph);
    return bytes;
}

static void memory_does_not_grow_with_depth(void **state)
{
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    (void)state;
    assert_int_equal(workspace_for_blocks(context, 40), workspace_for_blocks(context, 4));
    convoy_context_destroy(context);
}

static void the_commands_take_a_graph(void **state)
{
    (void)state;
    write_text("small.graph", "# a comment\n" SMALL);
    assert_contains(expect(0, "convoy verify small.graph --set 'dtype=bf16 layout=nhwc'")->out,
                    "small.graph: ok");
    assert_contains(expect(0, "convoy explain small.graph --set x=2x4x9x9")->out, "2x4x7x7");
    assert_contains(expect(0, "convoy explain small.graph --gpu H100")->out, "cuda.");
    assert_contains(expect(0, "convoy profile small.graph --budget 0.001")->out, "norm_factors");
    assert_contains(expect(0, "convoy import small.graph | tee layers.txt")->out, "statistics=1");
    expect(0, "convoy explain layers.txt");
    json_t *lines = json_lines(expect(0, "convoy bench small.graph --budget 0.001 --json")->out);
    assert_true(json_is_true(json_object_get(json_array_get(lines, 0), "verified")));
    assert_true(number_at(json_array_get(lines, 0), "seconds") > 0);
    json_decref(lines);
    assert_contains(expect(2, "convoy bench small.graph --all")->err, "for single layers");
    assert_contains(expect(2, "convoy bench small.graph --set pad=1")->err, "--set takes x");
    write_text("bad.graph", START "y = conv w x\n");
    assert_contains(expect(2, "convoy verify bad.graph")->err, "bad.graph: line 4");
}

static void verify_says_only_what_it_knows(void **state)
{
    const long mebibytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) >> 20;
    char command[128];
    (void)state;
    write_text("nan.graph", START "n = number number=-1\nr = sqrt n\ny = multiply x r\noutput y");
    assert_contains(expect(2, "convoy verify nan.graph")->err, "output 0 cannot be judged");
    write_text("half.graph", "graph dtype=f16\nx = input shape=1x4x64x1024 dtype=f16\n"
                             "n = number number=7e4\ny = multiply x n\noutput y");
    expect(0, "convoy verify half.graph --set x=1x4x8x8");
    snprintf(command, sizeof command, "convoy bench half.graph --set x=%ldx4x128x1024",
             mebibytes * 2 / 3);
    assert_contains(expect(2, command)->err, "out of memory: the tensors take");
    write_text("bytes.graph", START "y = quantize x dtype=u8\noutput y");
    assert_contains(expect(2, "convoy verify bytes.graph --set dtype=f16")->err, "must stay f32");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_graph_gives_the_numbers_worked_by_hand),
        cmocka_unit_test(a_malformed_graph_is_refused_with_its_cause),
        cmocka_unit_test(text_as_people_save_it_reads_the_same),
        cmocka_unit_test(an_open_clip_is_written_with_its_infinite_limit),
        cmocka_unit_test(the_largest_graph_plans_and_one_more_node_is_refused),
        cmocka_unit_test(wrong_buffers_and_options_are_named),
        cmocka_unit_test(a_cap_trades_speed_for_packed_bytes),
        cmocka_unit_test(memory_does_not_grow_with_depth),
        cmocka_unit_test(the_commands_take_a_graph),
        cmocka_unit_test(verify_says_only_what_it_knows),
    };
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
