/* cpu.pool, cpu.depthwise and cpu.grouped: every variant at the edges of its blocks and tiles. */
#include <math.h>
#include <stdio.h>

#include "core/arith.h"
#include "tests/fixture.h"
#include "tests/sweep.h"

static const char *const layouts[] = {"layout=nchw", "layout=nhwc"};
static const char *const types[] = {"dtype=f32", "dtype=f16", "dtype=bf16"};

/* Every variant of a solver, in both layouts, with the data and the fence that `turn` picks. */
static void sweep_text(sweep *s, const char *solver, const char *text, int turn)
{
    setenv("CONVOY_TEST_SOLVER", solver, 1);
    for (int l = 0; l < CVY_COUNT(layouts); l++) {
        const convoy_problem p = problem_with(text, layouts[l]);
        const int64_t before = s->checked;
        s->data.kind = (cvy_data_kind)((turn + l) % CVY_DATA_KINDS);
        s->data.seed = (uint64_t)turn;
        s->place = (fence_place)((turn / 2 + l) % FENCE_PLACES);
        sweep_problem(s, &p);
        if (s->checked == before)
            fail_msg("%s declined %s", solver, text);
    }
}

/* The same in f32, and in one of the 16-bit types. */
static void sweep_types(sweep *s, const char *solver, const char *text, int turn)
{
    char typed[200];
    snprintf(typed, sizeof typed, "%s %s", text, types[1 + turn / 5 % 2]);
    sweep_text(s, solver, text, turn);
    sweep_text(s, solver, typed, turn + 1);
}

static void sweep_list(void **state, const char *solver, const char *const *texts, int count)
{
    convoy_context *context = sweep_open_cpu(isa_of(state));
    sweep s = {context, .data.budget = 300000};
    for (int i = 0; i < count; i++)
        sweep_text(&s, solver, texts[i], i);
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

/* Below, at and above a vector and a block of outputs, for each instruction set. */
static const int sizes[] = {1, 3, 7, 8, 9, 14, 15, 16, 17, 29, 33};

static void windows_are_right_around_every_block_size(void **state)
{
    convoy_context *context = sweep_open_cpu(isa_of(state));
    sweep s = {context, .data.budget = 30000};
    const int count = CVY_COUNT(sizes);
    char text[160];
    for (int i = 0; i < 8 * count; i++) {
        const int taps = i / count + 1, stride = 1 + (i + taps) % 2,
                  channels = sizes[i * 3 % count];
        const int height = sizes[(i * 5 + 4) % count], width = sizes[i % count];
        snprintf(text, sizeof text, "x=1x%dx%dx%d w=%dx1x%dx%d groups=%d stride=%d pad=%d bias=1",
                 channels, height, width, channels, taps, taps, channels, stride, taps / 2);
        sweep_text(&s, "cpu.depthwise", text, i);
        snprintf(text, sizeof text, "op=%s x=1x%dx%dx%d kernel=%d stride=%d pad=%d",
                 i % 2 ? "maxpool" : "avgpool", channels, height, width, taps, 1 + i % 5, taps / 2);
        sweep_types(&s, "cpu.pool", text, i / 2);
        snprintf(text, sizeof text,
                 "op=transposed x=2x%dx%dx%d w=%dx1x4x4 groups=%d stride=2 pad=%dx%d "
                 "output_padding=%d %s",
                 channels, height + 1, width, channels, channels, i % 3, i / 3 % 2, i / 2 % 2,
                 i % 5 == 0   ? "residual=1 act=silu"
                 : i % 5 == 1 ? "scale=1 act=relu6"
                              : "bias=1");
        sweep_text(&s, "cpu.depthwise", text, i);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

/* Rows around a band and a column of lanes, with each padding, in one plane and in several. */
static void square_windows_are_right_around_every_band(void **state)
{
    static const int forms[][2] = {{2, 2}, {3, 1}, {3, 2}, {5, 1}}; /* taps and stride */
    convoy_context *context = sweep_open_cpu(isa_of(state));
    sweep s = {context, .data.budget = 30000};
    const int count = CVY_COUNT(sizes);
    char text[160];
    for (int i = 0; i < 2 * CVY_COUNT(forms) * count; i++) {
        const int taps = forms[i % 4][0], stride = forms[i % 4][1], pad = i / 8 % taps;
        const int height = taps + sizes[(i * 5 + 4) % count], width = taps + sizes[i % count] - 1;
        snprintf(text, sizeof text,
                 "op=%s x=1x3x%dx%dx%d kernel=%dx%dx%d stride=%d pad=%dx%dx%d ceil_mode=%d %s",
                 i / 4 % 2 ? "maxpool" : "avgpool", 2 * taps, height, width, i % 3 ? 1 : taps, taps,
                 taps, stride, i % 6 == 0, pad, pad, i / 5 % 2,
                 i % 8 < 4 && i % 7 < 3 ? "count_pad=1" : "");
        sweep_types(&s, "cpu.pool", text, i);
        snprintf(text, sizeof text, "x=2x5x%dx%d w=5x1x3x3 groups=5 stride=%d pad=%dx%d %s", height,
                 width + 1, 1 + i / 4 % 2, i % 3, i / 3 % 3,
                 i % 4 == 0   ? "residual=1"
                 : i % 4 == 1 ? "scale=1 bias=1 act=relu6"
                              : "");
        sweep_types(&s, "cpu.depthwise", text, i);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

/* Odd and even sizes, with padding that takes from none to all of a 2x2 tile's inputs. */
static void quads_are_right_at_every_edge(void **state)
{
    static const char *const epilogues[] = {
        "",       "bias=1 act=relu", "scale=1 act=relu6",          "scale=1 bias=1 act=silu",
        "bias=1", "residual=1",      "scale=1 residual=1 act=relu"};
    static const char *const filters[] = {"3x3", "3x3 stride=2", "3x3 dilation=2x3", "4x4",
                                          "4x4 dilation=1x2"};
    convoy_context *context = sweep_open_cpu(isa_of(state));
    sweep s = {context, .data.budget = 30000};
    context->machine.cpu.intel_server = true;
    setenv("CONVOY_TEST_SOLVER", "cpu.depthwise:quad", 1);
    for (int i = 0; i < 140; i++) {
        /* Only AVX-512 takes part of a vector, and not through SiLU. */
        const bool wide = isa_of(state) == CONVOY_ISA_AVX512, ragged = wide && i / 5 % 7 != 3;
        const int channels = (wide ? 16 : 8) * (1 + i % 4) - (ragged ? i % 3 * 7 : 0);
        char text[160];
        snprintf(text, sizeof text, "x=2x%dx%dx%d groups=%d pad=%dx%d w=%dx1x%s %s %s", channels,
                 5 + i % 7, 7 + i % 11, channels, i / 3 % 5, i / 7 % 4, channels, filters[i % 5],
                 epilogues[i / 5 % 7], types[i < 70 ? 0 : 1 + i / 2 % 2]);
        const convoy_problem p = problem_with(text, "layout=nhwc");
        s.data.kind = (cvy_data_kind)(i / 2 % CVY_DATA_KINDS);
        s.place = (fence_place)(i % FENCE_PLACES);
        sweep_problem(&s, &p);
    }
    assert_int_equal(s.checked, 140);
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

static const char *const depthwise_layers[] = {
    "x=1x80x12x19 w=80x1x3x3 groups=80 pad=1 dtype=f16 scale=1 bias=1 act=silu",
    "x=1x2x11x1300 w=2x1x3x3 groups=2 pad=1 stride=2 bias=1 act=relu",
    "x=1x150x45 w=150x1x3 groups=150 pad=4 dilation=4 scale=1 residual=1 act=relu",
    "x=1x70x46 w=70x1x4 groups=70 pad=3 stride=2 dilation=6 act=gelu",
    "x=2x40x45x67 w=40x1x3x3 groups=40 pad=1 scale=1 bias=1 act=relu6",
    "x=1x24x61x70 w=24x1x3x3 groups=24 pad=1 stride=2 residual=1 act=relu",
    "x=1x19x59x66 w=19x1x7x7 groups=19 pad=3 stride=2 act=silu",
    "x=1x80x20x23 w=80x1x31x31 groups=80 pad=15",
    "x=1x9x40x70 w=9x1x3x5 groups=9 pad=2x6 dilation=2x3 act=gelu",
    "x=1x9x20x70 w=9x1x4x6 groups=9 pad=5x9 pad_end=0x1 stride=3x4 dilation=2x6",
    "x=1x22x6x17x19 w=22x1x3x3x3 groups=22 pad=1 act=leaky_relu",
    "x=1x8x9x10x11 w=8x1x3x2x3 groups=8 pad=2 stride=2x1x2 dilation=2x1x1 pad_mode=reflect",
    "x=1x5x17x18 w=15x1x5x5 groups=5 pad=2 pad_mode=circular bias=1",
    "x=1x17x9x40 w=17x1x9x3 groups=17 pad=0x1 pad_mode=replicate",
    "x=1x20x15x16 w=20x1x3x3 groups=20 pad=1 dtype=bf16 residual=1 act=tanh",
    "x=1x20x15x37 w=20x1x3x3 groups=20 stride=2 dtype=f16 y_layout=nhwc",
    "x=1x12x9x20 w=12x1x3x3 groups=12 pad=1 x_strides=9000x1x700x29",
    "x=1x12x9x20 w=12x1x3x3 groups=12 pad=1 x_strides=9000x300x23x1 y_strides=9000x400x41x2",
    "x=2x600x19 w=600x1x3 groups=600 pad=causal",
    "x=1x70x300 w=70x1x4 groups=70 pad=causal scale=1 bias=1 act=silu",
    "x=1x37x50 w=37x1x3 groups=37 pad=7 stride=2 dilation=2 residual=1 act=sigmoid",
    "x=1x11x430 w=11x1x31 groups=11 pad=15 bias=1 act=relu",
    "x=1x70x300 w=70x1x4 groups=70 pad=causal scale=1 residual=1 act=silu dtype=bf16",
    "x=2x37x450 w=37x1x3 groups=37 pad=2 dilation=2 bias=1 act=relu dtype=f16",
    "x=1x3x700 w=6x1x70 groups=3 pad=20 residual=1 dtype=f16",
    "x=1x5x1100 w=5x1x1100 groups=5 pad=causal bias=1",
    "x=1x3x700 w=6x1x150 groups=3 pad=20 residual=1",
    "x=1x3x900 w=3x1x41 groups=3 pad=20 stride=2 dilation=3",
    "op=transposed x=1x20x9x17 w=20x1x4x4 groups=20 stride=2 pad=1 bias=1",
    "op=transposed x=1x6x4x5x6 w=6x2x3x2x5 groups=6 stride=2x3x4 dilation=2 output_padding=1",
    "op=transposed x=1x9x40 w=9x1x19 groups=9 stride=2 pad=4 flip=1 residual=1",
};

static void depthwise_is_right_on_every_kind_of_layer(void **state)
{
    sweep_list(state, "cpu.depthwise", depthwise_layers, CVY_COUNT(depthwise_layers));
}

static void grouped_is_right_at_every_width(void **state)
{
    static const char *const layers[] = {
        "x=1x22x9x17 w=22x2x3x3 groups=11 pad=1 bias=1 act=relu",
        "x=2x36x15x30 w=36x4x3x3 groups=9 pad=1 scale=1 residual=1",
        "x=1x24x17x35 w=24x8x3x3 groups=3 pad=1 stride=2",
        "x=1x48x8x15 w=48x16x3x3 groups=3 pad=1 act=silu",
        "x=1x21x9x10 w=35x3x2x5 groups=7 pad=2 pad_mode=reflect",
        "x=1x32x70 w=4x16x9 groups=2 pad=4 dtype=bf16",
        "x=1x12x5x6x9 w=12x4x3x3x3 groups=3 pad=1",
        "op=transposed x=1x20x6x9 w=20x4x4x4 groups=5 stride=2 pad=1",
    };
    sweep_list(state, "cpu.grouped", layers, CVY_COUNT(layers));
}

static const char *const poolings[] = {
    "op=maxpool x=1x3x4x500 kernel=2x9 stride=1x7 pad=0x4",
    "op=avgpool x=1x3x700 kernel=3 stride=3 dtype=f16",
    "op=avgpool x=2x37x5x11x13 kernel=3 pad=1",
    "op=avgpool x=1x16x4x5x6 kernel=3 pad=4x2x3 count_pad=1 dtype=bf16",
    "op=maxpool x=1x300x3x4x9 kernel=3 pad=3x1x4 bias=1",
    "op=avgpool x=1x2x11x700 kernel=3 pad=1",
    "op=maxpool x=2x40x45x67 kernel=3 stride=2 pad=1 ceil_mode=1",
    "op=avgpool x=1x300x12x35 kernel=3 pad=1",
    "op=avgpool x=1x9x20x150 kernel=4x5 stride=3x4 pad=2 count_pad=1 ceil_mode=1",
    "op=maxpool x=1x35x7x19x40 kernel=3",
    "op=avgpool x=1x18x9x10x11 kernel=2x3x4 stride=2x1x3 dilation=2 pad=1",
    "op=maxpool x=1x9x5x6 kernel=2 pad=4",
    "op=avgpool x=1x9x4x5x6 kernel=2 pad=3 dilation=1x7x1",
    "op=avgpool x=2x1100x7x7 kernel=7 bias=1 act=relu",
    "op=maxpool x=1x37x5x7 kernel=5x7",
    "op=maxpool x=1x19x150x140 kernel=150x140",
    "op=avgpool x=1x3x40000 kernel=30000 stride=5000",
    "op=avgpool x=2x3x2000 kernel=129 pad=64",
    "op=maxpool x=1x20x900 kernel=259 stride=3 dilation=2 pad=200 ceil_mode=1",
    "op=avgpool x=1x18x40x50 kernel=15x33 stride=2x1 pad=7x16 count_pad=1 act=relu",
    "op=maxpool x=1x2x12x14x20 kernel=9x2x11 pad=4x2x12",
    "op=maxpool x=1x5x3000 kernel=4 stride=4",
    "op=maxpool x=1x20x15x37 kernel=3 dtype=f16 y_layout=nhwc",
    "op=avgpool x=1x20x15x37 kernel=2 stride=2 dtype=bf16 scale=1 residual=1",
    "op=maxpool x=1x12x9x20 kernel=3 pad=1 x_strides=9000x700x50x2",
};

static void pooling_is_right_on_every_kind_of_window(void **state)
{
    sweep_list(state, "cpu.pool", poolings, CVY_COUNT(poolings));
}

/* Prefetches and stores past the caches begin where the tensors outgrow them. */
static void small_caches_change_only_the_tiles(void **state)
{
    convoy_context *context = sweep_open_cpu(isa_of(state));
    sweep s = {context, .data.budget = 100000};
    context->machine.cpu.l1_bytes = 4 << 10;
    context->machine.cpu.l2_bytes = context->machine.cpu.l3_bytes = 16 << 10;
    for (int i = 0; i < CVY_COUNT(depthwise_layers); i++) {
        context->machine.cpu.intel_server = i % 2;
        sweep_text(&s, "cpu.depthwise", depthwise_layers[i], i + 1);
    }
    for (int i = 0; i < CVY_COUNT(poolings); i++)
        sweep_text(&s, "cpu.pool", poolings[i], i + 1);
    sweep_text(&s, "cpu.pool", "op=maxpool x=1x64x5x9x20 kernel=3", 0);
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

/* For one row, with no stride or padding. */
static bool nan_reaches_its_windows(sweep *s, cvy_trial *trial, cvy_binding *binding,
                                    cvy_reason *why)
{
    (void)s;
    const cvy_reference *r = cvy_trial_reference(trial);
    float *x = (float *)binding->args.x;
    const float *y = binding->args.y;
    for (int64_t i = 0; i < r->x.size[2]; i++) {
        const float before = x[i * r->x.stride[2]];
        x[i * r->x.stride[2]] = NAN;
        if (cvy_binding_run(binding, NULL, why) != CONVOY_OK)
            return false;
        for (int64_t o = 0; o < r->y.size[2]; o++) {
            const bool reached = i >= o && i < o + r->problem.kernel[0];
            if ((isnan(y[o * r->y.stride[2]]) != 0) != reached)
                return cvy_decline(why, "a NaN in input %d and output %d", (int)i, (int)o);
        }
        x[i * r->x.stride[2]] = before;
    }
    return true;
}

static void a_nan_in_any_tap_passes_through_the_maximum(void **state)
{
    convoy_context *context = sweep_open_cpu(isa_of(state));
    sweep s = {context, .check = nan_reaches_its_windows};
    char text[64];
    setenv("CONVOY_TEST_SOLVER", "cpu.pool", 1);
    for (int i = 0; i < 2 * 10; i++) {
        snprintf(text, sizeof text, "op=maxpool x=1x64x80 kernel=%d", i / 2 + 1);
        const convoy_problem p = problem_with(text, layouts[i % 2]);
        sweep_problem(&s, &p);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

static uint64_t digest_with(int threads, const convoy_problem *p, convoy_plan_options options)
{
    convoy_context *context = context_with((convoy_context_options){.threads = threads});
    context->machine.cpu.node_cores = threads;
    layer l = open_layer(context, p, options);
    assert_int_equal(l.plan->core.workers > 1, threads > 1);
    if (options.workspace_cap)
        assert_in_range(l.plan->entry.workspace_bytes, 0, options.workspace_cap);
    const uint64_t digest = judge_layer(&l);
    close_layer(&l);
    convoy_context_destroy(context);
    return digest;
}

static void threads_and_caps_change_no_bit(void **state)
{
    static const char *const cases[][2] = {
        {"x=1x2x200000 w=2x1x31 groups=2 pad=15", "cpu.depthwise:pixels"},
        {"x=1x3x400x401 w=3x1x5x5 groups=3 pad=2 bias=1", "cpu.depthwise:pixels"},
        {"x=1x3x400x401 w=3x1x3x3 groups=3 stride=2 pad=1", "cpu.depthwise:staged-pixels"},
        {"x=1x3x400x401 w=3x1x3x3 groups=3 stride=2 pad=1 act=silu", "cpu.depthwise:square"},
        {"op=avgpool x=1x2x600x601 kernel=3 pad=1", "cpu.pool:square"},
        {"op=avgpool x=1x1x4x256x256 kernel=3 pad=1", "cpu.pool:square"},
        {"op=avgpool x=1x40x20x30x31 kernel=3 pad=1 layout=nhwc", "cpu.pool:cube"},
        {"x=1x54x90x90 w=54x1x3x3 groups=54 pad=1 layout=nhwc", "cpu.depthwise:channels"},
        {"x=1x200x3000 w=200x1x4 groups=200 layout=nhwc", "cpu.depthwise:short"},
        {"x=1x200x30x30 w=200x1x5x5 groups=200 layout=nhwc y_layout=nchw",
         "cpu.depthwise:channels"},
        {"x=1x24x70x70 w=24x4x3x3 groups=6 pad=1", "cpu.grouped:staged-channels"},
        {"op=avgpool x=1x2x600x601 kernel=3 pad=1", "cpu.pool:pixels"},
        {"op=avgpool x=1x40x130x131 kernel=5 pad=2 layout=nhwc", "cpu.pool:channels"},
    };
    (void)state;
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        const convoy_problem p = problem_of(cases[i][0]);
        const convoy_plan_options free = {.solver = cases[i][1]};
        const convoy_plan_options capped = {.solver = cases[i][1], .workspace_cap = 12 << 10};
        const uint64_t digest = digest_with(1, &p, free);
        assert_int_equal(digest_with(3, &p, free), digest);
        assert_int_equal(digest_with(7, &p, free), digest);
        assert_int_equal(digest_with(1, &p, capped), digest);
    }
}

static void every_pooling_has_a_plan_under_any_cap(void **state)
{
    static const char *const texts[] = {
        "op=maxpool x=1x192x960x960x960 kernel=3",
        "op=avgpool x=1x3x4000000000 kernel=16000000 stride=1000",
        "op=avgpool x=1x16000000x7x7 kernel=7 dtype=bf16",
        "op=maxpool x=1x8x9x9 kernel=100 dilation=100000 stride=3000 pad=16000000",
    };
    static const size_t caps[] = {0, 1, 4096};
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    (void)state;
    for (int i = 0; i < 2 * CVY_COUNT(texts); i++) {
        const convoy_problem p = problem_with(texts[i / 2], layouts[i % 2]);
        for (int c = 0; c < CVY_COUNT(caps); c++) {
            convoy_plan *plan =
                plan_with(context, &p, (convoy_plan_options){.workspace_cap = caps[c]});
            assert_contains(plan->entry.name, "cpu.pool");
            assert_in_range(plan->entry.workspace_bytes, 0, caps[c] ? caps[c] : 8 << 20);
            convoy_plan_destroy(plan);
        }
    }
    convoy_context_destroy(context);
}

static void packed_weights_serve_every_size_and_layout(void **state)
{
    static const char *const inputs[] = {"x=1x32x1x1", "x=1x32x1x3000000", "x=3x32x50000x50000"};
    static const char *const solvers[] = {"cpu.depthwise:pixels", "cpu.depthwise:staged-channels"};
    const char *const filter = "w=32x1x3x3 groups=32 pad=36 dilation=36";
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    char text[128];
    (void)state;
    for (int i = 0; i < CVY_COUNT(solvers); i++) {
        const convoy_problem first = problem_with(filter, "x=1x32x65x65");
        convoy_plan *plan = plan_with(context, &first, (convoy_plan_options){.solver = solvers[i]});
        const convoy_plan_options held = {.weight_format = plan->entry.candidate.weight_format};
        for (int j = 0; j < 2 * CVY_COUNT(inputs); j++) {
            snprintf(text, sizeof text, "%s %s", inputs[j / 2], layouts[j % 2]);
            const convoy_problem p = problem_with(filter, text);
            convoy_plan *other = plan_with(context, &p, held);
            assert_in_range(other->entry.workspace_bytes, 0, 8 << 20);
            convoy_plan_destroy(other);
        }
        convoy_plan_destroy(plan);
    }
    convoy_context_destroy(context);
}

static void wide_padding_does_not_stop_a_tile_from_shrinking(void **state)
{
    (void)state;
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    const convoy_problem p = problem_of("x=1x16x64x64 w=32x1x3x3 groups=16 pad=32 layout=nhwc");
    layer l = open_layer(context, &p,
                         (convoy_plan_options){.solver = "cpu.depthwise:staged-channels",
                                               .workspace_cap = 64 << 10});
    judge_layer(&l);
    close_layer(&l);
    convoy_context_destroy(context);
}

static void declines_with_the_offending_value(void **state)
{
    static const char *const cases[][3] = {
        {"cpu.pool", "x=1x4x9 w=4x1x3 groups=4", "op is conv, needs maxpool"},
        {"cpu.depthwise", "x=1x4x9 w=4x2x3 groups=2", "2 input channels"},
        {"cpu.depthwise", "op=transposed x=1x4x9 w=4x1x64 groups=4 stride=33", "stride is 33"},
        {"cpu.depthwise", "x=1x4x999x999 w=4x1x3x3 groups=4 dilation=400", "spans"},
        {"cpu.grouped", "x=1x34x9 w=4x17x3 groups=2", "17 input channels"},
        {"cpu.grouped", "x=1x4x9 w=34x2x3 groups=2", "17 output channels"},
    };
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    (void)state;
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        const convoy_plan_options options = {sizeof options, .solver = cases[i][0]};
        const convoy_problem p = problem_of(cases[i][1]);
        convoy_plan *plan = NULL;
        assert_fails(convoy_plan_create(context, &p, &options, &plan), CONVOY_ERROR_DECLINED,
                     cases[i][2]);
    }
    convoy_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        AT_EACH_ISA(windows_are_right_around_every_block_size),
        AT_EACH_ISA(square_windows_are_right_around_every_band),
        AT_EACH_ISA(quads_are_right_at_every_edge),
        AT_EACH_ISA(depthwise_is_right_on_every_kind_of_layer),
        AT_EACH_ISA(grouped_is_right_at_every_width),
        AT_EACH_ISA(pooling_is_right_on_every_kind_of_window),
        AT_EACH_ISA(small_caches_change_only_the_tiles),
        AT_EACH_ISA(a_nan_in_any_tap_passes_through_the_maximum),
        cmocka_unit_test(threads_and_caps_change_no_bit),
        cmocka_unit_test(every_pooling_has_a_plan_under_any_cap),
        cmocka_unit_test(packed_weights_serve_every_size_and_layout),
        cmocka_unit_test(wide_padding_does_not_stop_a_tile_from_shrinking),
        cmocka_unit_test(declines_with_the_offending_value),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
