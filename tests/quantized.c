/* Quantized layers: values worked out by hand, the shapes that random problems seldom have, the
 * refusals, and the diagnosis. tests/property.c has the random problems. */
#include "check/random.h"
#include "core/integer.h"
#include "cpu/dot/lookup.h"
#include "tests/fixture.h"
#include "tests/sweep.h"

/* At every ISA, and in the reference. */
static void expect(const char *text, const void *w, convoy_run_args args, const void *expected)
{
    const convoy_problem p = problem_of(text);
    for (convoy_isa isa = CONVOY_ISA_BEST; isa <= CONVOY_ISA_AVX512; isa++) {
        convoy_context *context = context_with((convoy_context_options){.isa = isa});
        convoy_plan *plan =
            plan_with(context, &p, (convoy_plan_options){.solver = isa ? NULL : "ref"});
        void *packed =
            aligned_alloc(64, cvy_workspace_round(plan->core.candidate.packed_bytes + 1));
        int32_t y[16];
        args.size = sizeof args;
        args.y = y;
        args.packed = w ? packed : NULL;
        args.workspace = malloc((args.workspace_bytes = plan->entry.workspace_bytes) + 1);
        if (w)
            assert_succeeds(convoy_pack(plan, w, packed, NULL));
        assert_succeeds(convoy_run(plan, &args));
        assert_memory_equal(y, expected, cvy_tensor_bytes(&p, CVY_Y));
        free(args.workspace);
        free(packed);
        convoy_plan_destroy(plan);
        convoy_context_destroy(context);
    }
}

#define U8(...) ((const uint8_t[]){__VA_ARGS__})
#define S8(...) ((const int8_t[]){__VA_ARGS__})
#define S32(...) ((const int32_t[]){__VA_ARGS__})
#define F32(...) ((const float[]){__VA_ARGS__})

static void values_are_as_documented(void **state)
{
    (void)state;
    /* No pair saturates. */
    expect("x=1x2x1 w=2x2x1 dtype=u8 y_dtype=s32", S8(127, 127, -128, -128),
           (convoy_run_args){.x = U8(255, 255)}, S32(64770, -65280));
    /* Padding holds the zero point, whether the problem or the run gives it. */
    expect("x=1x1x2 w=1x1x3 pad=1 dtype=s8 y_dtype=s32 x_zero=-10 sum_bias=1", S8(1, 2, 3),
           (convoy_run_args){.x = S8(-9, -8), .sum_bias = S32(100)}, S32(108, 105));
    expect("x=1x1x2 w=1x1x3 pad=1 dtype=u8 y_dtype=s32 x_zero=5 w_dtype=u8 w_zero=200",
           U8(201, 202, 0), (convoy_run_args){.x = U8(11, 12), .x_zero = U8(10)}, S32(-398, 5));
    /* Ties go to even before an odd zero point is added, and the ends saturate. */
    expect("x=1x1x7 w=1x1x1 dtype=s8 y_dtype=u8 y_scale=2 y_zero=3", S8(1),
           (convoy_run_args){.x = S8(1, 3, 5, -1, -3, -128, 127)}, U8(3, 5, 5, 3, 1, 0, 67));
    expect("x=1x1x3 w=1x1x1 dtype=u8 y_dtype=s8 scale=1 x_zero=1", S8(127),
           (convoy_run_args){.x = U8(0, 1, 255), .scale = F32(1e30f)}, S8(-128, 0, 127));
    expect("x=1x1x3 w=1x1x1 dtype=u8 residual=1 residual_dtype=s8 residual_scale=0.5 "
           "residual_zero=-2 act=relu6 y_scale=0.25 y_zero=10",
           S8(1), (convoy_run_args){.x = U8(1, 1, 9), .residual = S8(-8, 1, 0)}, U8(10, 20, 34));
    /* A maximum ignores its padding, and an average counts it as the real number 0. */
    expect("op=maxpool x=1x1x2 kernel=2 pad=1 dtype=s8 x_zero=9 y_zero=9", NULL,
           (convoy_run_args){.x = S8(-5, -7)}, S8(-5, -5, -7));
    expect("op=avgpool x=1x1x2 kernel=2 pad=1 count_pad=1 dtype=u8 x_zero=10 y_dtype=f32", NULL,
           (convoy_run_args){.x = U8(13, 20)}, F32(1.5f, 6.5f, 5));
    expect("op=maxpool x=1x1x6 kernel=1 y_dtype=u8 y_scale=0.5 y_zero=1", NULL,
           (convoy_run_args){.x = F32(0.25f, 0.75f, NAN, INFINITY, -INFINITY, 3e9f)},
           U8(1, 3, 0, 255, 0, 255));
}

static void special_shapes_are_right(void **state)
{
    (void)state;
    static const char *const layers[] = {
        /* sliding in place: a last set that is not whole, long rows, and padding wider than x */
        "x=2x100x9x11 w=100x1x3x3 groups=100 pad=1",
        "x=1x64x3x170 w=64x1x3x3 groups=64 pad=1 stride=2",
        "x=1x68x7x6 w=68x1x5x5 groups=68 pad=2 stride=2x1 dilation=2x1",
        "x=1x120x3x4x2 w=120x1x3x2x4 groups=120 pad=1x0x5 stride=2",
        "x=1x64x5x200 w=64x1x2x2 groups=64 pad=0x90 pad_end=0x3",
        /* spans of two and four words, and merged groups */
        "x=1x32x9x9 w=29x32x3x3 pad=1", "x=1x24x9x9 w=9x24x3x3", "x=1x64x9x9 w=3x64x3x3 pad=1",
        "x=1x88x9x9 w=88x4x3x3 groups=22 pad=1",
        /* patches read in place, phases without taps, and taps far apart */
        "x=1x3x32x32 w=70x3x4x4 stride=4", "op=transposed x=1x8x5x5 w=8x20x2x2 stride=3",
        "x=1x8x3x3 w=8x8x2x2 dilation=1000 pad=500",
        /* element by element, and all pixels at once */
        "op=maxpool x=2x3x8x8 kernel=1 residual=1 residual_scale=0.3",
        "op=avgpool x=2x130x7x7 kernel=7"};
    static const char *const modes[] = {"dtype=u8 layout=nhwc x_zero=77 y_zero=128",
                                        "dtype=s8 x_zero=-3"};
    for (const sweep_target *target = sweep_targets;
         target->device == CONVOY_DEVICE_CPU && target->name; target++) {
        convoy_context *context =
            context_with((convoy_context_options){.isa = target->isa, .threads = 1});
        sweep s = {context, .data.budget = 400000};
        for (int i = 0; i < 2 * CVY_COUNT(layers); i++) {
            convoy_problem p = problem_with(layers[i / 2], modes[i % 2]);
            p.scale = !cvy_is_pooling(p.op);
            s.place = (fence_place)(i / 2 % FENCE_PLACES);
            sweep_problem(&s, &p);
        }
        convoy_context_destroy(context);
        sweep_conclude(&s);
    }
}

static void a_lookup_follows_its_table(void **state)
{
    (void)state;
    static const cvy_view views[] = {{3, {2, 70, 1000}, {70000, 1000, 1}},
                                     {3, {2, 70, 1000}, {75000, 1, 75}}};
    static uint8_t table[CVY_BYTE_VALUES], x[150000], y[150000];
    cvy_random random = cvy_random_stream(1, 1);
    for (size_t i = 0; i < sizeof x; i++) {
        x[i] = (uint8_t)cvy_random_bits(&random);
        table[i % sizeof table] = (uint8_t)cvy_random_in(&random, 1, UINT8_MAX);
    }
    for (int i = 0; i < 12; i++) {
        const cvy_view *from = &views[i % 2], *to = &views[i / 2 % 2];
        convoy_context *context =
            context_with((convoy_context_options){.isa = (convoy_isa)(1 + i / 4)});
        memset(y, 0, sizeof y);
        cvy_cpu_look_up(&context->cpu, &(cvy_lookup){table, x, y, from, to});
        int64_t written = 0, wrong = 0;
        for (size_t at = 0; at < sizeof y; at++)
            written += y[at] != 0;
        for (int64_t e = 0; e < cvy_view_elements(to); e++) {
            const cvy_point point = cvy_point_at(to, e);
            wrong += y[cvy_point_offset(to, &point)] != table[x[cvy_point_offset(from, &point)]];
        }
        assert_int_equal(wrong, 0);
        assert_int_equal(written, cvy_view_elements(to));
        convoy_context_destroy(context);
    }
}

static void mistakes_are_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"dtype=s32", "s32 can be y_dtype, but not dtype"},
        {"y_dtype=u8", "y_dtype=u8 needs dtype=u8 or s8"},
        {"sum_bias=1", "sum_bias needs dtype=u8 or s8"},
        {"dtype=f16 y_dtype=f32", "y_dtype needs dtype=u8 or s8"},
        {"x_zero=1", "x_zero needs x to be u8 or s8"},
        {"dtype=s8 x_zero=128", "x_zero=128 is outside s8"},
        {"dtype=u8 y_scale=0", "y_scale=0 must be above 0"},
        {"dtype=u8 x_scale=nan", "x_scale=nan must be finite"},
        {"dtype=u8 y_dtype=f32 y_zero=1", "y_zero needs y to be u8 or s8"},
        {"dtype=u8 y_dtype=s32 act=relu", "gives the sums themselves"},
        {"dtype=u8 w_dtype=f32", "w_dtype=f32 must be s8 or u8"},
        {"dtype=u8 residual_zero=1", "need residual=1"},
        {"dtype=u8 pass=dx", "pass=dx does not apply to integers"},
        {"dtype=u8 statistics=1", "statistics do not apply to integers"},
        {"dtype=u8 x=1x65794x1 w=1x65794x1", "the limit is 65793"},
    };
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        convoy_problem p;
        cvy_reason why;
        assert_int_equal(cvy_parse("x=1x4x5 w=3x4x3", cases[i][0], &p, &why), CONVOY_ERROR_INVALID);
        assert_contains(why.text, cases[i][1]);
    }
    convoy_context *gpu = context_on("h100");
    const convoy_problem p = problem_of("x=1x4x5 w=3x4x3 dtype=s8");
    convoy_plan *plan = NULL;
    assert_fails(convoy_plan_create(gpu, &p, NULL, &plan), CONVOY_ERROR_DECLINED,
                 "dtype is s8: integers run on a CPU");
    convoy_context_destroy(gpu);
}

static void a_workspace_cap_is_met(void **state)
{
    (void)state;
    convoy_context *context = context_with((convoy_context_options){0});
    const convoy_problem p = problem_of("x=1x64x40x40 w=64x64x3x3 pad=1 dtype=u8 scale=1");
    const size_t cap = 32 << 10;
    convoy_plan *uncapped = plan_with(context, &p, (convoy_plan_options){0});
    assert_true(uncapped->entry.workspace_bytes > cap);
    convoy_plan_destroy(uncapped);
    layer l = open_layer(context, &p, (convoy_plan_options){.workspace_cap = cap});
    assert_true(l.plan->entry.workspace_bytes <= cap);
    judge_layer(&l);
    close_layer(&l);
    convoy_context_destroy(context);
}

enum { CHANNELS = 4, LENGTH = 150, FILTERS = 6, TAPS = 3, X_ZERO = 100, Y_ZERO = 127 };

typedef struct {
    bool saturates;
    int padding;
    double (*rounding)(double);
    int multiplied; /* y's first element, by this */
    const char *causes;
} departure;

static double to_even_y(double steps)
{
    return rint(steps + Y_ZERO) - Y_ZERO;
}

static uint8_t depart(const departure *d, const uint8_t *x, const int8_t *w, int i, float scale)
{
    int64_t sum = 0;
    for (int t = 0; t < TAPS; t++)
        for (int c = 0; c < CHANNELS; c += 2) {
            const int at = i + t - 1, inside = at >= 0 && at < LENGTH;
            const int first = cvy_load_integer(w, CONVOY_S8, c * TAPS + t);
            const int second = cvy_load_integer(w, CONVOY_S8, (c + 1) * TAPS + t);
            const int pair = inside ? x[c * LENGTH + at] * first + x[(c + 1) * LENGTH + at] * second
                                    : d->padding * (first + second);
            sum += d->saturates ? cvy_clamp(pair, INT16_MIN, INT16_MAX) : pair;
            sum -= (int64_t)X_ZERO * (first + second);
        }
    return (uint8_t)fmin(fmax(d->rounding((double)sum * scale) + Y_ZERO, 0), UINT8_MAX);
}

static void diagnosis_names_each_departure(void **state)
{
    (void)state;
    static const departure departures[] = {{false, X_ZERO, rint, 1, ""},
                                           {true, X_ZERO, rint, 1, "saturation"},
                                           {false, 0, rint, 1, "zero_point"},
                                           {false, 128, rint, 1, "zero_point"},
                                           {false, X_ZERO, round, 1, "rounding"},
                                           {false, X_ZERO, to_even_y, 1, "rounding"},
                                           {false, X_ZERO, floor, 1, "rounding"},
                                           {true, 0, trunc, 1, "saturation zero_point rounding"},
                                           {false, X_ZERO, rint, 0, "unexplained"}};
    const convoy_problem p =
        problem_of("x=1x4x150 w=6x4x3 pad=1 dtype=u8 scale=1 x_zero=100 y_zero=127");
    uint8_t x[CHANNELS * LENGTH], y[FILTERS * LENGTH];
    int8_t w[FILTERS * CHANNELS * TAPS];
    float scale[FILTERS];
    cvy_random random = cvy_random_stream(2, 2);
    /* Large multiples of 32 and 4 make pairs that saturate, and many ties. */
    for (size_t i = 0; i < sizeof x; i++)
        x[i] = (uint8_t)(X_ZERO + 32 * cvy_random_in(&random, -3, 4));
    for (size_t i = 0; i < sizeof w; i++)
        w[i] = (int8_t)(4 * cvy_random_in(&random, 20, 31) * (cvy_one_in(&random, 2) ? 1 : -1));
    for (int k = 0; k < FILTERS; k++)
        scale[k] = 0x1p-9f;
    convoy_context *context = context_with((convoy_context_options){0});
    for (const departure *d = departures; d < departures + CVY_COUNT(departures); d++) {
        for (int i = 0; i < FILTERS * LENGTH; i++)
            y[i] = depart(d, x, &w[(size_t)i / LENGTH * CHANNELS * TAPS], i % LENGTH, scale[0]);
        y[0] *= d->multiplied;
        const convoy_tensors tensors = {sizeof tensors, x, w, scale, .y = y};
        convoy_report *report = NULL;
        assert_succeeds(convoy_diagnose(context, &p, &tensors, &report));
        cvy_reason named = {""};
        for (int i = 0; i < report->cause_count; i++)
            cvy_append(&named, "%s%s", i ? " " : "", report->causes[i]);
        if (strcmp(named.text, d->causes) != 0 || report->ok != !*d->causes)
            fail_msg("expected \"%s\", but got %s", d->causes, report->text);
        convoy_report_destroy(report);
    }
    convoy_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(values_are_as_documented),
                                       cmocka_unit_test(special_shapes_are_right),
                                       cmocka_unit_test(a_lookup_follows_its_table),
                                       cmocka_unit_test(mistakes_are_named),
                                       cmocka_unit_test(a_workspace_cap_is_met),
                                       cmocka_unit_test(diagnosis_names_each_departure)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
