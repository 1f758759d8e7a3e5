/* Graphs with integers: what is joined, that it stays right, and what is refused. */
#include "tests/graph_fixture.h"

/* q is bytes, and d what they stand for. */
#define START                                                                                      \
    "graph\nq = input shape=3x8x9x10 dtype=u8\nd = dequantize q scale=0.0123 zero=120\n"           \
    "w = parameter shape=8x8x3x3 dtype=s8\nb = parameter shape=8 dtype=s32\n"                      \
    "c = parameter shape=8\n"
#define LAYER "a = conv d w b pad=1\nm = multiply a c\n"
#define ROUNDED(to, from)                                                                          \
    to "q = quantize " from " dtype=s8 scale=0.0217 zero=-5\n" to " = dequantize " to              \
       "q scale=0.0217 zero=-5\n"
#define END(from) "y = quantize " from " dtype=u8 scale=0.0311 zero=100"

/* Each graph ends in y, and is left with that many layers and other steps. */
static const struct {
    const char *nodes;
    int layers, others;
} rules[] = {
    {LAYER END("m"), 1, 0},
    {LAYER "s = add m d\ny = activation s act=silu", 1, 0},
    {LAYER ROUNDED("e", "m") "s = add e d\n" END("s"), 2, 0},
    {LAYER ROUNDED("e", "m") "h = activation e act=hardsigmoid\ns = multiply e h\n" END("s"), 1, 1},
    {"h = activation d act=sigmoid\n" ROUNDED(
         "e", "h") "n = number number=3\nt = subtract n e\ns = multiply d t\n" END("s"),
     0, 1},
    {"s = activation d act=tanh\ny = quantize s dtype=s8 scale=0.01", 0, 1},
    {"s = activation d c act=prelu\n" END("s"), 1, 0},
    {LAYER ROUNDED("e", "m") "j = concat d e axis=1\n" END("j"), 3, 0},
    {LAYER "p = maxpool d kernel=3 pad=1\nj = concat m p axis=1\n" END("j"), 2, 0},
    {"g = global_avgpool d\n" ROUNDED("e", "g") "s = multiply d e\n" END("s"), 3, 0},
    {"v = parameter shape=8x4x2x2 dtype=u8 zero=131\nt = transposed d v c stride=2 groups=2\n" END(
         "t"),
     1, 0},
    {"z = input shape=1x1x1x1 dtype=u8\ne = dequantize q z scale=0.01\ny = conv e w pad=1", 1, 0},
    {"x = input shape=3x8x9x10\n" ROUNDED("e", "x") "y = conv e w b", 2, 0},
    {"x = input shape=3x8x1x1\n" LAYER "s = add m x\n" END("s"), 1, 0},
    /* An image's bytes keep its layout, so the lookup may not write over them. */
    {"x = input shape=1x8x20x20\nv = parameter shape=32x8x3x3 dtype=s8\n" ROUNDED(
         "e", "x") "h = activation e act=tanh\n" ROUNDED("f", "h") "y = conv f v pad=1",
     2, 1},
    /* What only floats can do gets them. */
    {"f = parameter shape=8x8x3x3\nt = conv d f\n" END("t"), 3, 0},
    {"n = group_norm d groups=2 epsilon=1e-5\n" END("n"), 2, 2},
    {LAYER "y = group_norm m groups=2 epsilon=1e-5", 1, 3},
    {LAYER "s = multiply m d\n" END("s"), 3, 1},
    {LAYER END("m") "\noutput m", 2, 0},
    {LAYER END("m") "\noutput y q", 3, 0},
};

static void each_rule_joins_its_nodes(void **state)
{
    (void)state;
    convoy_context *context = context_with((convoy_context_options){0});
    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++) {
        char text[1024];
        snprintf(text, sizeof text, START "%s\noutput y", rules[i].nodes);
        convoy_graph *first = graph_of(text);
        char *printed = text_of(first);
        convoy_graph *graph = graph_of(printed);
        assert_true(graph->identity == first->identity);
        assert_right_in_steps(context, graph, rules[i].layers, rules[i].others);
        convoy_graph_destroy(graph);
        convoy_graph_destroy(first);
        free(printed);
    }
    convoy_context_destroy(context);
}

static void misplaced_integers_are_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"y = activation q act=relu", "operand 1 is u8, but must be in floating point"},
        {"y = multiply d b", "operand 2 is s32, but must be in floating point"},
        {"r = activation d act=relu\ny = conv r w", "needs an x that comes from dequantize"},
        {"y = dequantize d", "dequantize needs an input or a quantize node"},
        {"y = dequantize w", "must be a tensor"},
        {"y = dequantize q zero=-1", "zero=-1 is outside u8"},
        {"y = dequantize q q", "needs one element"},
        {"y = quantize d", "quantize needs dtype=u8 or s8"},
        {"y = quantize d dtype=u8 scale=-1", "scale=-1 must be finite"},
        {"o = parameter shape=1 dtype=s32\ny = conv d w o", "a bias of s32 has 1 values, needs 8"},
        {"y = input shape=1x2x3 dtype=f16", "an input has the graph's type"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char text[1024];
        convoy_graph *graph = NULL;
        snprintf(text, sizeof text, START "%s\noutput y", cases[i][0]);
        assert_int_equal(convoy_graph_parse(text, &graph), CONVOY_ERROR_INVALID);
        if (!strstr(convoy_last_error(), cases[i][1]))
            fail_msg("%s: %s", cases[i][0], convoy_last_error());
    }
}

static void a_gpu_declines_with_a_reason(void **state)
{
    (void)state;
    convoy_context *context = context_on("h100");
    convoy_graph *graph = graph_of(START LAYER "output m");
    convoy_graph_plan *plan = NULL;
    assert_int_equal(convoy_graph_plan_create(context, graph, NULL, &plan), CONVOY_ERROR_DECLINED);
    if (!strstr(convoy_last_error(), "dtype is u8: integers run on a CPU"))
        fail_msg("%s", convoy_last_error());
    convoy_graph_destroy(graph);
    convoy_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_rule_joins_its_nodes),
                                       cmocka_unit_test(misplaced_integers_are_refused),
                                       cmocka_unit_test(a_gpu_declines_with_a_reason)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
