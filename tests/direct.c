/* cpu.direct: every tile, every way of reading x, and its promises on bits and workspace. */
#include <fenv.h>
#include <math.h>
#include <stdio.h>

#include "check/generate.h"
#include "cpu/direct/scheme.h"
#include "cpu/microarchitecture.h"
#include "tests/fixture.h"
#include "tests/sweep.h"

static const char *const SOLVER = "cpu.direct";
static const char *const layouts[] = {"layout=nchw", "layout=nhwc", "layout=nchw y_layout=nhwc",
                                      "layout=nhwc y_layout=nchw"};

enum { LEAST_WORKSPACE = 32 << 10 };

static void sweep_text(sweep *s, const char *text, const char *layout, int index)
{
    const convoy_problem p = problem_with(text, layout);
    const int64_t before = s->checked;
    s->data.kind = (cvy_data_kind)(index % CVY_DATA_KINDS);
    s->data.seed = (uint64_t)index;
    s->place = (fence_place)(index % FENCE_PLACES);
    sweep_problem(s, &p);
    assert_true(s->checked > before);
}

/* Each MR by each NR, with whole vectors and with a ragged last one. */
static void every_tile_is_right(void **state)
{
    const convoy_isa isa = isa_of(state);
    convoy_context *context = sweep_open_cpu(isa);
    const cvy_tile_set *tiles = CVY_ISA_PICK(cvy_tiles, isa);
    sweep s = {.context = context};
    int index = 0;
    for (int along_pixels = 0; along_pixels < 2; along_pixels++)
        for (int nr = 1; nr <= tiles->most_nr[along_pixels]; nr++)
            for (int m_rows = 1; m_rows <= tiles->most_mr[nr]; m_rows++)
                for (int ragged = 0; ragged < 2; ragged++) {
                    char text[128];
                    snprintf(text, sizeof text,
                             "x=1x7x%d w=%dx7x1 scale=1 bias=1 residual=1 act=relu",
                             along_pixels ? m_rows * tiles->lanes - ragged : m_rows,
                             along_pixels ? nr : nr * tiles->lanes - ragged);
                    sweep_text(&s, text, layouts[!along_pixels], index++);
                }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

static const char *const small_k_epilogues[] = {"",          "bias=1",  "bias=1 act=relu",
                                                "act=relu6", "scale=1", "scale=1 bias=1 act=relu6"};

/* Whole tiles and some rows more, by panels of each width, for sums around a round of steps. */
static void short_sums_are_right_with_every_epilogue(void **state)
{
    const convoy_isa isa = isa_of(state);
    convoy_context *context = sweep_open_cpu(isa);
    const cvy_tile_set *tiles = CVY_ISA_PICK(cvy_tiles, isa);
    sweep s = {.context = context};
    for (int i = 0; i < 8 * CVY_COUNT(small_k_epilogues); i++) {
        const int along_pixels = i % 2, steps = 1 + i % 11, m_rows = 8 + i % 13, nr = 1 + i / 2 % 7;
        char text[128];
        snprintf(text, sizeof text, "x=1x%dx%d w=%dx%dx1 %s", steps,
                 along_pixels ? m_rows * tiles->lanes : m_rows,
                 along_pixels ? 2 + 3 * nr : nr * tiles->lanes, steps, small_k_epilogues[i / 8]);
        sweep_text(&s, text, layouts[!along_pixels], i / 2);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

/* Threads decide which outputs get which kind of tile. */
static void all_tiles_give_zeros_one_sign(void **state)
{
    convoy_context *context = sweep_open_cpu(isa_of(state));
    const convoy_problem p = problem_with("x=1x16x25 w=48x16x1", "layout=nhwc");
    layer l = open_layer(context, &p, (convoy_plan_options){.solver = "cpu.direct:channels"});
    static const float zeros[16 * 25];
    float ones[48 * 16];
    for (int i = 0; i < CVY_COUNT(ones); i++)
        ones[i] = 1;
    memcpy((void *)l.binding.args.packed, ones, sizeof ones);
    l.binding.args.x = zeros;
    fesetround(FE_DOWNWARD);
    const convoy_status status = convoy_run(l.plan, &l.binding.args);
    fesetround(FE_TONEAREST);
    assert_int_equal(status, CONVOY_OK);
    const float *y = l.binding.args.y;
    for (int i = 0; i < 48 * 25; i++)
        assert_true(y[i] == 0 && !signbit(y[i]) == !signbit(y[0]));
    close_layer(&l);
    convoy_context_destroy(context);
}

static void every_tile_of_dot_products_is_right(void **state)
{
    const convoy_isa isa = isa_of(state);
    convoy_context *context = sweep_open_cpu(isa);
    const cvy_tile_set *tiles = CVY_ISA_PICK(cvy_tiles, isa);
    for (int nr = 1; nr <= tiles->most_nr[0]; nr++)
        for (int m_rows = 1; m_rows <= tiles->most_mr[nr]; m_rows++) {
            char text[128];
            snprintf(text, sizeof text, "x=1x48x%d w=%dx48x1 bias=1 act=silu", m_rows, nr);
            const convoy_problem p = problem_with(text, layouts[m_rows % 2]);
            layer l = open_layer(context, &p, (convoy_plan_options){.solver = "cpu.direct:dots"});
            judge_layer(&l);
            close_layer(&l);
        }
    convoy_context_destroy(context);
}

/* What random problems seldom reach. */
static const char *const kinds_of_layer[] = {
    /* several chunks: of channels, of planes, of rows, and of one row's taps */
    "x=1x2100x5 w=9x2100x1 bias=1 residual=1",
    "x=1x270x4x5 w=26x270x3x3 pad=1 act=gelu",
    "x=1x18x7x7x20 w=2x18x6x6x6 pad=1 dilation=1x1x2",
    "x=1x17x14x24 w=3x17x13x13 pad=2 pad_mode=reflect",
    "x=1x3x2300 w=2x3x2200 stride=3 pad=40",
    /* short sums */
    "x=1x3x9x32 w=48x3x3x3 pad=1 scale=1 act=relu",
    "x=1x10x8x16 w=64x10x1x1 bias=1",
    /* several blocks */
    "x=1x35x130x128 w=2x35x1x1 bias=1 residual=1",
    "x=1x2x1500 w=140x2x3 pad=1 scale=1 act=leaky_relu",
    "x=1x4x5x300 w=5x4x3x3 pad=1 stride=1x2 act=relu6",
    "x=130x6x3x3 w=10x6x2x2 dtype=bf16 residual=1",
    /* strides, dilations and padding beyond the kernel or the image */
    "x=1x3x32x48 w=20x3x16x16 stride=16",
    "x=1x5x9000 w=4x5x3 stride=700 dilation=1100 pad=900",
    "x=1x20x6x6 w=8x20x3x3 pad=12 dilation=9 bias=1",
    "x=1x9x11x37 w=7x9x1x1 stride=2 pad=3 bias=1 dtype=f16",
    /* phases: stacked, with unequal taps, with none, and more of them than outputs */
    "op=transposed x=1x10x9 w=10x1x256 stride=64",
    "op=transposed x=2x6x5x7 w=6x3x5x7 stride=2x3 pad=1x2 output_padding=1x2 bias=1 residual=1",
    "op=transposed x=1x8x3x4x5 w=8x9x2x1x2 stride=3 groups=2 bias=1 act=tanh",
    "op=transposed x=1x4x6x6 w=4x5x4x3 stride=4x6 dilation=6x4 pad=3 bias=1",
    "op=transposed x=1x3x2 w=3x2x3 stride=5000 bias=1",
    "op=transposed x=1x3x1 w=3x4x5 stride=9 pad=1",
    "op=transposed x=1x100x1x1 w=100x17x4x4 flip=1",
    /* dot products: in chunks, blocks and panels, by phases, and read in place */
    "x=1x32x5x13x40 w=2x32x4x7x7 pad=1 dilation=1x1x2 bias=1",
    "x=2x160x9x41 w=7x160x3x3 stride=2 pad=1 residual=1 act=relu",
    "op=transposed x=2x32x7x9 w=32x3x4x2 stride=2x3 pad=1 groups=2 act=tanh",
    "x=1x64x3000 w=2x64x1 bias=1",
    /* whole lines of y, which are fetched ahead or stored past the caches */
    "x=1x64x9x31 w=96x64x1x1 bias=1 act=gelu",
    "x=1x64x9x32 w=80x64x1x1 residual=1",
    /* views */
    "x=1x8x6x16 w=8x8x1x1 x_strides=2000x200x20x1 y_strides=2000x1x300x9 residual=1",
};

static void every_variant_is_right_on_every_kind_of_layer(void **state)
{
    convoy_context *context = sweep_open_cpu(isa_of(state));
    sweep s = {context, .data.budget = 300000};
    for (int i = 0; i < CVY_COUNT(kinds_of_layer); i++)
        for (int layout = 0; layout < CVY_COUNT(layouts); layout++)
            sweep_text(&s, kinds_of_layer[i], layouts[layout], i + layout);
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

/* Small caches make these tensors far, so that their lines are listed and fetched ahead. */
static void fetching_ahead_changes_no_bit(void **state)
{
    convoy_context *usual = context_with((convoy_context_options){.threads = 1});
    convoy_context *cramped = context_with((convoy_context_options){.threads = 3});
    cramped->machine.cpu.l1_bytes = 1024;
    cramped->machine.cpu.l2_bytes = cramped->machine.cpu.l3_bytes = 64;
    (void)state;
    for (int i = 0; i < 2 * CVY_COUNT(kinds_of_layer); i++) {
        const convoy_problem p = problem_with(kinds_of_layer[i / 2], layouts[i % 2]);
        layer first = open_layer(usual, &p, (convoy_plan_options){.solver = SOLVER});
        const uint64_t format = first.plan->entry.candidate.weight_format;
        layer second = open_layer(cramped, &p, (convoy_plan_options){.weight_format = format});
        assert_int_equal(judge_layer(&second), judge_layer(&first));
        close_layer(&first);
        close_layer(&second);
    }
    convoy_context_destroy(usual);
    convoy_context_destroy(cramped);
}

static void assert_each_format_fits(convoy_context *context, const convoy_problem *p)
{
    const cvy_query query = {context, p, {.solver = SOLVER}, CVY_EVERY};
    cvy_survey survey;
    cvy_reason why;
    assert_ok(cvy_survey_create(&query, &survey, &why), &why);
    assert_true(survey.viable > 0);
    for (int i = 0; i < survey.viable; i++) {
        const convoy_plan_options options = {.weight_format =
                                                 survey.entries[i].candidate.weight_format,
                                             .workspace_cap = LEAST_WORKSPACE};
        convoy_plan *plan = plan_with(context, p, options);
        const cvy_scheme *scheme = plan->core.state;
        assert_in_range(scheme->map.end, 1, plan->core.candidate.worker_bytes);
        assert_in_range(survey.entries[i].candidate.worker_bytes, 1, 8 << 20);
        convoy_plan_destroy(plan);
    }
    cvy_survey_destroy(&survey);
}

/* Planning runs no kernel, so it is tested for instruction sets that the machine lacks too. */
static void every_format_fits_the_least_workspace(void **state)
{
    static const char *const extremes[] = {
        "x=1x32x512x512x257 w=1x32x1x1x1",
        "x=1x4x100000000 w=4x4x1000000 stride=1000000",
        "x=1x512x30000x30000 w=64x512x3x3 dilation=8000 pad=8000",
        "x=1x256x86x86x86 w=2x256x32x32x32 dilation=2",
        "op=transposed x=1x64x100 w=64x1x16384 stride=4096",
        "op=transposed x=1x2x3x3 w=2x500x3x3 stride=100x1000000",
    };
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    context->machine.cpu.isa = isa_of(state);
    context->machine.cpu.l2_bytes = 64 << 20;
    for (int i = 0; i < 2 * CVY_COUNT(extremes); i++) {
        const convoy_problem p = problem_with(extremes[i / 2], layouts[i % 2]);
        assert_each_format_fits(context, &p);
    }
    for (int i = 0; i < 500; i++) {
        const convoy_problem p = cvy_random_problem(7, i, 1000000000);
        if (!cvy_is_pooling(p.op) && p.x[0] > 0)
            assert_each_format_fits(context, &p);
    }
    convoy_context_destroy(context);
}

static void the_estimate_suits_the_method_to_the_layer(void **state)
{
#if !defined(__x86_64__)
    print_message("skipped: only x86-64 has these kernels\n");
    skip();
#endif
    static const char *const expected[][2] = {
        {"x=1x64x56x56 w=256x64x1x1", "pixels"},
        {"x=1x64x56x56 w=256x64x1x1 layout=nhwc", "channels"},
        {"x=1x128x256x256 w=3x128x3x3 pad=1 layout=nhwc", "dots"},
        {"x=1x250x86x86x86 w=2x250x10x10x10 dilation=2 layout=nhwc", "pixels"},
        {"x=1x256x8x8x8 w=256x256x3x3x3 pad=1", "clipped"},
        {"op=transposed x=1x1026x224 w=1026x1x1024 stride=256", "stacked"},
    };
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    context->machine.cpu = (cvy_cpu){.isa = isa_of(state),
                                     .threads = 1,
                                     .l1_bytes = 32 << 10,
                                     .l2_bytes = 1 << 20,
                                     .l3_bytes = 32 << 20,
                                     .l3_cores = 8,
                                     .node_cores = 8};
    cvy_cpu_rate(&context->machine.cpu, cvy_microarchitecture_named("generic"));
    for (int i = 0; i < CVY_COUNT(expected); i++) {
        const convoy_problem p = problem_of(expected[i][0]);
        convoy_plan *plan = plan_with(context, &p, (convoy_plan_options){.solver = SOLVER});
        assert_contains(plan->entry.name, expected[i][1]);
        convoy_plan_destroy(plan);
    }
    convoy_context_destroy(context);
}

static void one_small_image_has_blocks_for_every_thread(void **state)
{
    convoy_context *context = context_with((convoy_context_options){.threads = 8});
    const convoy_problem wide = problem_of("x=1x512x7x7 w=512x512x3x3 pad=1");
    const convoy_problem tiny = problem_of("x=1x16x18 w=16x16x3");
    convoy_plan *shared = plan_with(context, &wide, (convoy_plan_options){.solver = SOLVER});
    convoy_plan *alone = plan_with(context, &tiny, (convoy_plan_options){.solver = SOLVER});
    (void)state;
    assert_true(shared->core.workers > 1);
    assert_true(cvy_block_count(shared->core.state) >= shared->core.workers);
    assert_int_equal(alone->core.workers, 1);
    convoy_plan_destroy(shared);
    convoy_plan_destroy(alone);
    convoy_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        AT_EACH_ISA(every_tile_is_right),
        AT_EACH_ISA(short_sums_are_right_with_every_epilogue),
        AT_EACH_ISA(all_tiles_give_zeros_one_sign),
        AT_EACH_ISA(every_tile_of_dot_products_is_right),
        AT_EACH_ISA(every_variant_is_right_on_every_kind_of_layer),
        AT_EACH_ISA(every_format_fits_the_least_workspace),
        AT(the_estimate_suits_the_method_to_the_layer, AVX2),
        AT(the_estimate_suits_the_method_to_the_layer, AVX512),
        cmocka_unit_test(fetching_ahead_changes_no_bit),
        cmocka_unit_test(one_small_image_has_blocks_for_every_thread),
    };
    setenv("CONVOY_TEST_SOLVER", SOLVER, 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
