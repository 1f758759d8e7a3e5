/* cpu.col2im: transposed layers with few output channels, across its tiles and phases. */
#include "tests/fixture.h"
#include "tests/sweep.h"

static const char *const layers[] = {
    "x=2x40x7x7 w=40x1x4x4 stride=2 pad=1",
    "x=1x24x19x35 w=24x3x3x3 stride=2 pad=1 output_padding=1 bias=1 residual=1 act=tanh",
    "x=1x16x37x21 w=16x3x7x7 stride=2 pad=3 flip=1 w_layout=ohwi dtype=bf16",
    "x=1x18x500 w=18x1x16 stride=8 pad=5 scale=1 act=prelu",
    "x=1x32x9x40 w=32x2x3x5 groups=2 stride=3x1 pad=0x4 w_layout=hwio dtype=f16 bias=1",
    "x=1x8x5x6x7 w=8x2x3x2x3 stride=2x2x1 pad=1x0x1 output_padding=1x0x0 y_layout=nhwc",
    "x=1x300x5x3 w=300x2x2x2 stride=2 x_strides=0x40x7x2",
    /* The last outputs lie beyond every input's reach. */
    "x=1x8x3x3 w=8x1x3x3 stride=3 output_padding=2 bias=1"};

static bool is_right_on_any_threads(sweep *s, cvy_trial *trial, cvy_binding *binding,
                                    cvy_reason *why)
{
    const cvy_pool pool = {run_backwards, NULL, s->checked % 2 ? 3 : 32};
    return sweep_judge(s, trial, binding, why) &&
           sweep_same_bits_on(&pool, trial, binding->plan, cvy_trial_digest(trial), why);
}

static void every_variant_is_right_on_any_threads(void **state)
{
    convoy_context *context = sweep_open_cpu(isa_of(state));
    sweep s = {context, .data.budget = 100000, .check = is_right_on_any_threads,
               .solver = "cpu.col2im"};
    for (int i = 0; i < 4 * CVY_COUNT(layers); i++) {
        convoy_problem p =
            problem_with(layers[i / 4], i % 2 ? "op=transposed layout=nhwc" : "op=transposed");
        const int64_t before = s.checked;
        s.data.kind = (cvy_data_kind)((i + isa_of(state)) % CVY_DATA_KINDS);
        s.data.seed = (uint64_t)i;
        s.place = (fence_place)(i % FENCE_PLACES);
        sweep_problem(&s, &p);
        assert_true(s.checked > before);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

static void packed_weights_serve_every_size_and_layout(void **state)
{
    static const char *const inputs[] = {"x=1x64x1x1", "x=1x64x2x300000 layout=nhwc",
                                         "x=3x64x5000x5000"};
    const char *const filter = "op=transposed w=64x3x4x4 stride=2 pad=1";
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    (void)state;
    const convoy_problem first = problem_with(filter, "x=1x64x30x30");
    convoy_plan *plan = plan_with(context, &first, (convoy_plan_options){.solver = "cpu.col2im"});
    const convoy_plan_options held = {.weight_format = plan->entry.candidate.weight_format,
                                      .workspace_cap = 64 << 10};
    for (int i = 0; i < CVY_COUNT(inputs); i++) {
        const convoy_problem p = problem_with(filter, inputs[i]);
        convoy_plan *other = plan_with(context, &p, held);
        assert_contains(other->entry.name, "cpu.col2im");
        convoy_plan_destroy(other);
    }
    convoy_plan_destroy(plan);
    convoy_context_destroy(context);
}

static void declines_with_the_offending_value(void **state)
{
    static const char *const cases[][2] = {{"x=1x16x9x9 w=16x17x4x4", "17 output channels of 16"},
                                           {"x=1x16x9 w=16x1x251", "251 input pixels"},
                                           {"x=1x7x9 w=7x1x4", "7 input channels"},
                                           {"x=1x16x9 w=16x1x4 dilation=3", "dilation is 3"},
                                           {"x=1x16x9 w=16x1x4 stride=5", "stride 5"}};
    const convoy_plan_options options = {sizeof options, .solver = "cpu.col2im"};
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    (void)state;
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        const convoy_problem p = problem_with(cases[i][0], "op=transposed");
        convoy_plan *plan = NULL;
        assert_fails(convoy_plan_create(context, &p, &options, &plan), CONVOY_ERROR_DECLINED,
                     cases[i][1]);
    }
    convoy_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        AT_EACH_ISA(every_variant_is_right_on_any_threads),
        cmocka_unit_test(packed_weights_serve_every_size_and_layout),
        cmocka_unit_test(declines_with_the_offending_value),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
