/* Rewriting solvers, and their child plans. */
#include "tests/fixture.h"
#include "tests/sweep.h"

static const char *const columns[] = {
    "x=2x24x300x1 w=24x1x31x1 pad=15x0 groups=24 bias=1 act=relu",
    "x=1x32x200x1 w=48x32x5x1 pad=2x0 pad_mode=reflect residual=1 w_layout=hwio",
    "x=1x8x90x1 w=8x8x4x1 stride=3x2 dilation=2x1 pad=1x1 pad_end=4x2 flip=1 w_layout=ohwi",
    "x=2x16x70x1x1 w=16x4x3x1x1 groups=4 dtype=bf16",
    "x=1x16x5x60x1 w=16x16x3x3x1 pad=1x1x0 scale=1",
    "x=1x4x50x1 w=6x4x3x1 residual=1 x_strides=0x500x7x1 residual_strides=0x1x0x0",
    "x=1x4x50x1 w=6x4x3x1 residual=1 y_strides=0x200x3x1",
    "op=transposed x=1x16x40x1 w=16x20x8x1 stride=4x2 pad=2x0 output_padding=1x1",
    "op=maxpool x=2x20x400x1 kernel=3x1 stride=2x1 ceil_mode=1",
    "op=avgpool x=1x5x100x1 kernel=9x1 pad=4x0 count_pad=1"};

static void every_child_is_right_on_a_column(void **state)
{
    convoy_context *context = sweep_open_cpu(isa_of(state));
    sweep s = {context, .data.budget = 200000};
    for (int i = 0; i < 2 * CVY_COUNT(columns); i++) {
        const convoy_problem p = problem_with(columns[i / 2], i % 2 ? "layout=nhwc" : NULL);
        const int64_t before = s.checked;
        s.data.kind = (cvy_data_kind)(i % CVY_DATA_KINDS);
        s.place = (fence_place)(i % FENCE_PLACES);
        sweep_problem(&s, &p);
        assert_true(s.checked > before);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

static void a_column_is_planned_as_its_row(void **state)
{
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    const convoy_problem column = problem_of("x=1x256x1000x1 w=256x1x31x1 pad=15x0 groups=256");
    const convoy_problem row = problem_of("x=1x256x1x1000 w=256x1x1x31 pad=0x15 groups=256");
    convoy_plan *parent = plan_with(context, &column, (convoy_plan_options){0});
    convoy_plan *plain = plan_with(context, &row, (convoy_plan_options){0});
    (void)state;
    assert_string_equal(parent->entry.candidate.solver->name, "cpu.row");
    assert_string_equal(parent->entry.candidate.variant, plain->entry.name);
    convoy_plan_destroy(parent);
    convoy_plan_destroy(plain);
    convoy_context_destroy(context);
}

static void weights_packed_for_a_column_serve_a_wide_image(void **state)
{
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    (void)state;
    for (int i = 0; i < 3; i++) {
        convoy_problem p = problem_of(columns[i]);
        layer first = open_layer(context, &p, (convoy_plan_options){.solver = "cpu.row"});
        p.x[3] = 9;
        layer wide = open_layer(
            context, &p,
            (convoy_plan_options){.weight_format = first.plan->entry.candidate.weight_format});
        const void *own = wide.binding.args.packed;
        wide.binding.args.packed = first.binding.args.packed;
        judge_layer(&wide);
        wide.binding.args.packed = own;
        close_layer(&first);
        close_layer(&wide);
    }
    convoy_context_destroy(context);
}

static void statistics_take_bounded_workspace(void **state)
{
    enum { LEAST_WORKSPACE = 64 << 10, MOST_WORKSPACE = 8 << 20 };
    static const char *const layers[] = {"x=67x130x3x3 w=130x1x2x2 groups=130",
                                         "x=2x2x5 w=4501x2x1 layout=nhwc dtype=bf16",
                                         "op=avgpool x=2x301x4200 kernel=1"};
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    (void)state;
    for (int i = 0; i < CVY_COUNT(layers); i++) {
        const convoy_problem p = problem_with(layers[i], "statistics=1");
        layer l = open_layer(context, &p,
                             (convoy_plan_options){.solver = "cpu.statistics:small/",
                                                   .workspace_cap = LEAST_WORKSPACE});
        judge_layer(&l);
        close_layer(&l);
    }
    const convoy_problem large =
        problem_of("x=512x2048x64x80 w=2048x1x3x3 groups=2048 statistics=1");
    for (size_t cap = 0; cap <= LEAST_WORKSPACE; cap += LEAST_WORKSPACE) {
        convoy_plan *plan = plan_with(context, &large, (convoy_plan_options){.workspace_cap = cap});
        assert_true(plan->entry.workspace_bytes <= MOST_WORKSPACE);
        convoy_plan_destroy(plan);
    }
    convoy_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        AT_EACH_ISA(every_child_is_right_on_a_column),
        cmocka_unit_test(a_column_is_planned_as_its_row),
        cmocka_unit_test(weights_packed_for_a_column_serve_a_wide_image),
        cmocka_unit_test(statistics_take_bounded_workspace),
    };
    setenv("CONVOY_TEST_SOLVER", "cpu.row", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
