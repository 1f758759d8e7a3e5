/* The fusion rules: what they join, and that it stays right, on seeded random graphs too. */
#include "check/random.h"
#include "graph/shapes.h"
#include "tests/graph_fixture.h"
#include "tests/random_graph.h"
#include "tests/sweep.h"

#define START                                                                                      \
    "graph\nx = input shape=2x8x9x10\nw = parameter shape=8x8x3x3\nc = parameter shape=8\n"

/* Each graph ends in y, and is left with that many layers and other steps. */
static const struct {
    const char *nodes;
    int layers, others;
} rules[] = {
    {"a = conv x w c pad=1\nb = batch_norm a c c c c epsilon=1e-5\nr = add x b\n"
     "y = activation r act=relu",
     1, 0},
    /* a frozen batch norm, written by hand */
    {"e = number number=1e-5\nv = add c e\nr = sqrt v\ns = divide c r\nm = multiply c s\n"
     "t = subtract c m\na = conv x w\nb = multiply a s\ny = add b t",
     1, 0},
    {"a = conv x w pad=1\nb = conv x w pad=1\nd = subtract a b\ny = activation d c act=prelu", 2,
     0},
    {"a = conv x w\ns = activation a act=sigmoid\ny = multiply s a", 1, 0},
    {"a = conv x w\nt = number number=3\nsix = number number=6\ns = add a t\n"
     "r = activation s act=clip clip_min=0 clip_max=6\nm = multiply a r\ny = divide m six",
     1, 0},
    {"a = conv x w\nn = group_norm a groups=4 epsilon=1e-6\nm = multiply n c\nb = add m c\n"
     "s = activation b act=silu\ny = conv s w",
     2, 1},
    {"a = activation x act=leaky_relu\np = pad a pad=2 pad_mode=reflect\ny = conv p w dilation=2",
     1, 0},
    {"p = pad x pad=same kernel=3 stride=2\ny = conv p w stride=2", 1, 0},
    {"p = pad x pad=1\ny = avgpool p kernel=3", 1, 0},
    {"p = pad x pad=1\ny = maxpool p kernel=3", 2, 0},
    {"u = upsample x stride=2\ny = conv u w c pad=1", 1, 0},
    {"u = upsample x stride=2\ny = conv u w stride=2", 1, 1},
    /* the summed filter would be 64 times as large */
    {"v = parameter shape=8x8x1x1\nu = upsample x stride=8\ny = conv u v", 1, 1},
    {"g = global_avgpool x\ns = activation g act=hardsigmoid\nm = multiply x s\ny = conv m w", 2,
     0},
    {"n = layer_norm x c c epsilon=1e-6\nm = multiply n c\ny = activation m act=gelu", 0, 1},
    /* a split and its concatenation, and a dense block: no copies */
    {"v = parameter shape=4x4x3x3\na = conv x w\nl = slice a axis=1 end=4\n"
     "r = slice a axis=1 start=4\nb = conv r v pad=1\ny = concat l r b axis=1",
     2, 0},
    {"v = parameter shape=8x16x1x1\na = conv x w\nb = conv a w pad=1\nj = concat a b axis=1\n"
     "d = conv j v\ny = concat a b d axis=1",
     3, 0},
    {"a = conv x w pad=1\ny = concat x a a axis=1", 1, 2},
    {"a = conv x w pad=1\nb = activation a act=relu\ny = add a b", 1, 2},
};

static convoy_context *open_target(const sweep_target *target)
{
    return target ? sweep_open(target) : context_with((convoy_context_options){0});
}

static void each_rule_joins_its_nodes(void **state)
{
    convoy_context *context = open_target(*state);
    for (int i = 0; i < CVY_COUNT(rules); i++) {
        char text[1024];
        snprintf(text, sizeof text, START "%s\noutput y", rules[i].nodes);
        convoy_graph *graph = graph_of(text);
        assert_right_in_steps(context, graph, rules[i].layers, rules[i].others);
        convoy_graph_destroy(graph);
    }
    convoy_context_destroy(context);
}

enum { MOST_PORTS = 32 };

/* Either layout, with gaps, or for an input with an axis that repeats. */
static void draw_strides(cvy_random *random, convoy_view *view, bool is_input)
{
    view->layout = (convoy_layout)cvy_random_in(random, 0, CONVOY_LAYOUT_NHWC);
    if (!cvy_one_in(random, 3))
        return;
    cvy_view wider = {.dims = view->dims};
    for (int d = 0; d < view->dims; d++)
        wider.size[d] = view->shape[d] + cvy_random_in(random, 0, 2);
    cvy_lay_densely(&wider, view->layout);
    memcpy(view->strides, wider.stride, sizeof view->strides);
    if (is_input && cvy_one_in(random, 3))
        view->strides[cvy_random_in(random, 0, view->dims - 1)] = 0;
}

/* Other sizes, at which inputs start or stop broadcasting. The graph may refuse them. */
static bool draw_ports(const convoy_graph *graph, cvy_random *random, convoy_view *inputs,
                       convoy_view *outputs)
{
    const int64_t batch = cvy_random_in(random, 0, 3), growth = cvy_random_in(random, 0, 3);
    for (const cvy_node *node = graph->nodes + 1; node <= graph->nodes + graph->count; node++) {
        if (node->given.kind != CONVOY_NODE_INPUT)
            continue;
        convoy_view *view = &inputs[node->index];
        *view = (convoy_view){node->shape.dims,
                              .shape = {cvy_one_in(random, 3) ? 1 : batch, node->shape.size[1]}};
        for (int d = 2; d < view->dims; d++)
            view->shape[d] = node->shape.size[d] + (node->shape.size[d] > 1 ? growth : 0);
        draw_strides(random, view, true);
    }
    if (convoy_graph_output_shapes(graph, inputs, outputs) != CONVOY_OK)
        return false;
    for (int i = 0; i < graph->output_count; i++)
        draw_strides(random, &outputs[i], false);
    return true;
}

static void check_other_sizes(convoy_context *context, const cvy_graph_trial *first,
                              cvy_random random)
{
    convoy_view inputs[MOST_PORTS], outputs[MOST_PORTS];
    if (!draw_ports(first->graph, &random, inputs, outputs))
        return;
    convoy_graph_plan *plan = graph_plan_with(
        context, first->graph,
        (convoy_graph_plan_options){.inputs = inputs, .outputs = outputs, .like = first->plan});
    assert_true(plan->weight_format == first->plan->weight_format);
    cvy_graph_trial trial = open_graph(first->graph, inputs, plan);
    trial.run.packed = first->run.packed;
    judge_graph(&trial);
    cvy_graph_trial_close(&trial);
    convoy_graph_plan_destroy(plan);
}

static void check_other_threads(const convoy_context *context, const convoy_graph *graph,
                                uint64_t digest)
{
    convoy_context *other = context_with((convoy_context_options){
        .isa = context->cpu.isa, .threads = 3, .parallel_for = run_backwards});
    convoy_graph_plan *plan = graph_plan_with(other, graph, (convoy_graph_plan_options){0});
    cvy_graph_trial trial = open_graph(graph, NULL, plan);
    uint64_t again;
    cvy_reason why;
    assert_ok(cvy_graph_trial_run(&trial, &again, &why), &why);
    assert_true(again == digest);
    cvy_graph_trial_close(&trial);
    convoy_graph_plan_destroy(plan);
    convoy_context_destroy(other);
}

/* Through its text, so that printing and parsing are tested on the way. */
static convoy_graph *random_graph(uint64_t seed, int64_t index, bool integers)
{
    convoy_graph *drawn = NULL;
    cvy_reason why;
    assert_ok(draw_graph(seed, (uint64_t)index, integers, &drawn, &why), &why);
    char *text = text_of(drawn);
    convoy_graph *parsed = graph_of(text);
    char *again = text_of(parsed);
    assert_string_equal(text, again);
    for (convoy_value v = 1; v <= drawn->count; v++)
        assert_true(cvy_same_shape(&drawn->nodes[v].shape, &parsed->nodes[v].shape));
    free(text);
    free(again);
    convoy_graph_destroy(drawn);
    return parsed;
}

/* A bit for each rule that the step shows. */
static unsigned rules_shown(const cvy_program *p, const cvy_graph_step *step)
{
    const int *slots = step->slots;
    const cvy_graph_tensor *x = &p->tensors[slots[CVY_SLOT_X]], *y = &p->tensors[slots[CVY_SLOT_Y]];
    const cvy_graph_tensor *pre_scale = &p->tensors[slots[CVY_SLOT_PRE_SCALE]];
    const bool is_layer = step->kind == CVY_LAYER;
    const bool shown[] = {step->pad,
                          step->upsample,
                          is_layer && slots[CVY_SLOT_SCALE],
                          is_layer && slots[CVY_SLOT_RESIDUAL],
                          is_layer && step->post.act,
                          is_layer && slots[CVY_SLOT_SECOND],
                          is_layer && y->parent,
                          step->pre.act,
                          pre_scale->term,
                          pre_scale->view.dims == 2 && !pre_scale->term, /* a norm's */
                          pre_scale->view.dims > 2,                      /* a gate */
                          step->kind == CVY_CHANNEL_NORM && step->post.act,
                          p->terms[p->tensors[slots[CVY_SLOT_SCALE]].term].round > 0,
                          x->space == CVY_IN_WORKSPACE && y->space == x->space &&
                              y->offset == x->offset,
                          step->kind == CVY_LOOKUP,
                          step->x_grid.scale != 0 && step->y_grid.scale != 0};
    unsigned bits = 0;
    for (int i = 0; i < CVY_COUNT(shown); i++)
        bits |= (unsigned)shown[i] << i;
    return bits;
}

enum { ALL_RULES = 16, USUAL_GRAPHS = 200 };

static void random_graphs_match_the_reference(void **state)
{
    const sweep_target *target = *state;
    convoy_context *context = open_target(target);
    const uint64_t seed = (uint64_t)sweep_setting("CONVOY_TEST_SEED", 1) * 8 + target->isa;
    const int64_t count = sweep_setting("CONVOY_TEST_PROBLEMS", USUAL_GRAPHS);
    const bool on_cpu = target->device == CONVOY_DEVICE_CPU;
    unsigned shown = 0;
    for (int64_t i = 0; i < count; i++) {
        convoy_graph *graph = random_graph(seed, i, on_cpu && i % 3 == 2);
        convoy_graph_plan *plan = graph_plan_with(context, graph, (convoy_graph_plan_options){0});
        cvy_graph_trial trial = open_graph(graph, NULL, plan);
        const uint64_t digest = judge_graph(&trial);
        check_other_sizes(context, &trial, cvy_random_stream(seed + 1, (uint64_t)i));
        if (on_cpu && i % 4 == 0)
            check_other_threads(context, graph, digest);
        for (int s = 1; s < plan->program.step_count; s++)
            shown |= rules_shown(&plan->program, &plan->program.steps[s]);
        cvy_graph_trial_close(&trial);
        convoy_graph_plan_destroy(plan);
        convoy_graph_destroy(graph);
    }
    convoy_context_destroy(context);
    if (count >= USUAL_GRAPHS && on_cpu && !getenv("CONVOY_TEST_SEED"))
        assert_int_equal(shown, (1u << ALL_RULES) - 1);
}

/* The judge must notice a slip as small as a wrong epsilon. */
static void the_judge_refuses_another_graphs_result(void **state)
{
    convoy_context *context = open_target(*state);
    convoy_graph *right = graph_of(START "a = conv x w\ny = group_norm a epsilon=1e-5\noutput y");
    convoy_graph *wrong = graph_of(START "a = conv x w\ny = group_norm a epsilon=1e-3\noutput y");
    convoy_graph_plan *plan = graph_plan_with(context, wrong, (convoy_graph_plan_options){0});
    cvy_graph_trial trial = open_graph(wrong, NULL, plan);
    cvy_graph_verdict verdict = {0};
    cvy_reason why;
    judge_graph(&trial);
    trial.graph = right;
    assert_ok(cvy_graph_trial_judge(&trial, &verdict, &why), &why);
    assert_false(verdict.ok);
    cvy_graph_trial_close(&trial);
    convoy_graph_plan_destroy(plan);
    convoy_graph_destroy(right);
    convoy_graph_destroy(wrong);
    convoy_context_destroy(context);
}

/* An argument keeps only the targets whose names start so. */
int main(int argc, char **argv)
{
    struct CMUnitTest tests[16] = {cmocka_unit_test(the_judge_refuses_another_graphs_result)};
    size_t count = 1;
    for (const sweep_target *target = sweep_targets; target->name; target++)
        if (argc < 2 || strncmp(target->name, argv[1], strlen(argv[1])) == 0) {
            tests[count++] = (struct CMUnitTest){target->name, each_rule_joins_its_nodes,
                                                 .initial_state = (void *)target};
            tests[count++] = (struct CMUnitTest){target->name, random_graphs_match_the_reference,
                                                 .initial_state = (void *)target};
        }
    return _cmocka_run_group_tests("graph_fusion", tests, count, NULL, NULL);
}
