/* The tensor-core products on a real GPU: layers that random problems seldom are, and the error of
 * split products. Skipped without a GPU. */
#include <math.h>
#include <stdio.h>

#include "check/random.h"
#include "core/arith.h"
#include "tests/fixture.h"
#include "tests/sweep.h"

static cvy_reason why;

static const char *const layers[] = {
    /* several tiles for each warpgroup; weights that stay, and weights that stream */
    "x=3x40x100x120 w=136x40x1x1 scale=1 bias=1 residual=1 act=relu",
    "x=2x1096x14x14 w=200x1096x1x1 bias=1 act=gelu",
    "x=5x64x7x7 w=72x32x1x1 groups=2 residual=1",
    "x=2x32x15x15 w=48x32x1x1 stride=2 y_layout=nchw",
    "x=2x3x48x64 w=96x3x8x8 stride=8 bias=1",
    "op=transposed x=2x24x6x8 w=24x40x2x2 stride=2 bias=1 residual=1",
    "op=transposed x=1x16x3x4x5 w=16x8x2x2x2 stride=2",
    "x=2x3x70x66 w=40x3x7x7 stride=2 pad=3 bias=1 residual=1 act=relu",
    "x=1x1x3001 w=72x1x10 stride=5",
    "x=1x256x4x3x1 w=24x256x3x3x3 stride=2 pad=1 pad_mode=circular",
};

static void every_variant_computes_thin_layers(void **state)
{
    (void)state;
    sweep_gpu_layers(layers, CVY_COUNT(layers), 3, 0);
}

/* Each takes several tiles for each warpgroup, with its last tiles of pixels, K and N in part. */
static void linear_layers_and_strips_are_right(void **state)
{
    (void)state;
    static const char *const suited[] = {
        "x=9x40x70x75 w=200x40x1x1 scale=1 bias=1 residual=1 act=gelu",
        "x=9x328x30x31 w=1000x328x1x1 bias=1 act=prelu",
        "x=7x1000x20x21 w=264x1000x1x1 residual=1 act=hardswish",
        "x=5x72x45x46 w=24x72x1x1 stride=2 bias=1 act=relu",
        "x=2x24x9x21x30 w=136x24x1x1x1 stride=2x1x3 residual=1",
        "x=3x16x1x1 w=8x16x1x1 bias=1",
        "x=3x70x30x23 w=70x1x3x3 pad=1 groups=70 scale=1 bias=1 residual=1 act=silu",
        "x=3x70x31x30 w=70x1x3x3 stride=2 pad=0 pad_end=1 groups=70 act=prelu",
        "x=2x34x17x9 w=34x1x5x5 pad=4 groups=34 bias=1 act=hardswish",
        "x=2x34x29x33 w=34x1x5x5 stride=2 pad=3 groups=34 residual=1",
        "x=5x6x16x15 w=6x1x7x7 pad=3 groups=6 bias=1",
        "x=5x6x2x3 w=6x1x7x7 pad=3 groups=6 flip=1"};
    convoy_context *context = sweep_open_gpu();
    sweep s = {context, .data.budget = 1000000, .most_variants = 12};
    for (int i = 0; i < 3 * CVY_COUNT(suited); i++) {
        const convoy_problem p =
            problem_with(suited[i / 3], i % 2 ? "dtype=f16 layout=nhwc" : "dtype=bf16 layout=nhwc");
        s.data.kind = i % 3 == 1 ? CVY_DATA_NON_FINITE : CVY_DATA_NORMAL;
        s.place = i % 3 == 2 ? FENCE_ASKEW : FENCE_AT_END;
        sweep_problem(&s, &p);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

/* Random problems are too small for a persistent block to take several tiles. */
static void dense_layers_of_many_tiles_are_right(void **state)
{
    (void)state;
    static const char *const dense[] = {
        "x=14x72x58x62 w=136x72x3x3 pad=1 scale=1 bias=1 residual=1 act=relu",
        "x=2x40x301x283 w=72x40x3x3 stride=2 pad=1 pad_mode=reflect act=silu",
        "x=1x24x330x404 w=24x24x3x3 pad=2 dilation=2 bias=1",
        "x=3x48x30001 w=40x24x7 pad=3 groups=2 residual=1",
        "x=1x16x21x60x66 w=32x16x3x3x3 pad=1 bias=1",
        "op=transposed x=2x64x90x110 w=64x48x4x4 stride=2 pad=1 bias=1 residual=1",
        "op=transposed x=4x96x2500 w=96x32x16 stride=8 pad=4",
        "x=1x520x9x9 w=200x520x3x3 pad=1 bias=1 residual=1",
        /* stored in pairs of pixels: with a residual, and from split sums */
        "x=9x48x50x60 w=80x48x3x3 pad=1 bias=1 residual=1 act=relu",
        "x=1x256x10x10 w=48x256x3x3 pad=1 act=gelu"};
    sweep_gpu_layers(dense, CVY_COUNT(dense), 3, 4);
}

static void prologues_and_slopes_reach_their_channels(void **state)
{
    (void)state;
    static const char *const fused[] = {
        "x=5x72x58x62 w=136x72x3x3 pad=1 pre_scale=1 pre_bias=1 pre_per_image=1 pre_act=silu",
        "x=1x16x21x60x66 w=32x16x3x3x3 pad=1 pre_scale=1 pre_bias=1 pre_act=leaky_relu act=prelu",
        "x=3x42x9001 w=40x21x7 pad=9 dilation=3 groups=2 pre_bias=1 pre_act=relu act=prelu",
        "x=1x520x10x10 w=200x520x3x3 pad=1 pad_mode=reflect pre_scale=1 pre_act=silu residual=1",
        "x=30x200x7x8 w=72x100x1x1 groups=2 pre_scale=1 pre_bias=1 pre_per_image=1 pre_act=relu",
        "x=9x96x28x28 w=136x96x1x1 pre_scale=1 pre_per_image=1 residual=1 act=prelu",
        "op=transposed x=2x24x6x8 w=24x40x2x2 stride=2 pre_bias=1 pre_act=silu act=prelu",
        "x=2x3x70x66 w=40x3x7x7 stride=2 pad=3 bias=1 act=prelu",
        "x=2x3x70x66 w=16x3x3x3 stride=2 pad=1 bias=1 act=hardswish",
        "x=4x40x30x32 w=40x1x3x3 pad=1 groups=40 bias=1 act=prelu",
        "x=4x40x30x32 w=40x1x3x3 pad=1 groups=40 act=clip clip_min=-0.3 clip_max=0.7"};
    sweep_gpu_layers(fused, CVY_COUNT(fused), 4, 3);
}

static void statistics_follow_tiles_across_images_and_phases(void **state)
{
    (void)state;
    static const char *const measured[] = {
        "x=14x40x58x62 w=136x40x3x3 pad=1 bias=1 statistics=1",
        "x=9x48x50x60 w=80x48x3x3 pad=1 bias=1 residual=1 act=relu statistics=1",
        "x=70x32x5x7 w=42x16x3x3 groups=2 pad=1 bias=1 act=silu statistics=1",
        "x=2x16x3x3001 w=24x16x3x3 pad=1 bias=1 residual=1 statistics=1",
        "x=1x16x21x40x46 w=32x16x3x3x3 pad=1 bias=1 pre_scale=1 pre_act=leaky_relu statistics=1",
        "op=transposed x=3x32x30x50 w=32x48x4x4 stride=2 pad=1 bias=1 residual=1 statistics=1",
        "op=transposed x=4x48x700 w=48x32x16 stride=8 pad=4 bias=1 act=tanh statistics=1",
        /* from split sums */
        "x=3x520x9x9 w=72x520x3x3 pad=1 bias=1 residual=1 statistics=1"};
    sweep_gpu_layers(measured, CVY_COUNT(measured), 4, 3);
}

enum { PIXELS = 64, OUTPUTS = 32, MOST_TERMS = 4096 };

typedef struct operands {
    float x[PIXELS * MOST_TERMS], w[OUTPUTS * MOST_TERMS], y[PIXELS * OUTPUTS];
} operands;

typedef enum data_kind { SIGNED, POSITIVE, OUTLIERS, DATA_KINDS } data_kind;

static void fill(float *values, int count, data_kind kind, cvy_random *r)
{
    for (int i = 0; i < count; i++) {
        const float v = (float)cvy_random_in(r, 0, (1 << 24) - 1) * 0x1p-24f;
        values[i] = kind == POSITIVE ? v : (2 * v - 1) * 1.1f;
        if (kind == OUTLIERS && cvy_one_in(r, 500))
            values[i] *= 0x1p24f;
    }
}

static void multiply_on_gpu(const convoy_plan *plan, operands *host)
{
    const cvy_device *d = plan->core.device;
    void *memory, *packed;
    assert_ok(d->ops->allocate(d, sizeof *host, &memory, &why), &why);
    assert_ok(d->ops->allocate(d, plan->core.candidate.packed_bytes, &packed, &why), &why);
    operands *there = memory;
    const convoy_run_args args = {
        .size = sizeof args, .x = there->x, .packed = packed, .y = there->y};
    assert_ok(d->ops->copy(d, there, host, sizeof *host, CVY_TO_DEVICE, NULL, &why), &why);
    assert_ok(cvy_pack(plan, there->w, packed, NULL, &why), &why);
    assert_ok(cvy_run(plan, &args, &why), &why);
    assert_ok(d->ops->copy(d, host->y, there->y, sizeof host->y, CVY_TO_HOST, NULL, &why), &why);
    assert_ok(d->ops->synchronize(d, NULL, &why), &why);
    d->ops->release(d, packed);
    d->ops->release(d, memory);
}

/* The worst error of y in units of u S1, and that of a serial fp32 sum. */
static double worst_error(const operands *o, int terms, double *serial)
{
    double worst = *serial = 0;
    for (int i = 0; i < PIXELS * OUTPUTS; i++) {
        double exact = 0, magnitude = 0;
        float sum = 0;
        for (int t = 0; t < terms; t++) {
            const float x = o->x[i / OUTPUTS * terms + t], w = o->w[i % OUTPUTS * terms + t];
            exact += (double)x * w;
            magnitude += fabs((double)x * w);
            sum = fmaf(x, w, sum);
        }
        assert_true(isfinite(o->y[i]));
        worst = fmax(worst, fabs(o->y[i] - exact) / magnitude * 0x1p24);
        *serial = fmax(*serial, fabs(sum - exact) / magnitude * 0x1p24);
    }
    return worst;
}

static void check_split_error(convoy_context *context, const char *solver, int terms)
{
    static operands o;
    char text[128];
    snprintf(text, sizeof text, "x=1x%dx%d w=%dx%dx1 layout=nhwc", terms, PIXELS, OUTPUTS, terms);
    const convoy_problem p = problem_of(text);
    const convoy_plan_options options = {.size = sizeof options, .solver = solver};
    convoy_plan *plan;
    if (convoy_plan_create(context, &p, &options, &plan) != CONVOY_OK) {
        print_message("skipped for %d terms: %s\n", terms, convoy_last_error());
        return;
    }
    for (data_kind kind = SIGNED; kind < DATA_KINDS; kind++) {
        cvy_random r = {(uint64_t)terms + kind};
        fill(o.x, PIXELS * terms, kind, &r);
        fill(o.w, OUTPUTS * terms, kind == POSITIVE ? POSITIVE : SIGNED, &r);
        multiply_on_gpu(plan, &o);
        double serial;
        const double worst = worst_error(&o, terms, &serial);
        print_message("%s, %d terms, data %d: %.1f u S1; serial %.1f\n", solver, terms, kind, worst,
                      serial);
        assert_true(worst <= fmax(20, 1.5 * serial));
    }
    convoy_plan_destroy(plan);
}

static void split_products_are_as_accurate_as_fp32(void **state)
{
    (void)state;
    convoy_context *context = sweep_open_gpu();
    static const char *const solvers[] = {"cuda.mma",    "cuda.small", "cuda.matrix",
                                          "cuda.gather", "cuda.lean",  "cuda.halo"};
    for (int i = 0; i < CVY_COUNT(solvers); i++)
        for (int terms = 16; terms <= MOST_TERMS; terms *= 16)
            check_split_error(context, solvers[i], terms);
    convoy_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_variant_computes_thin_layers),
        cmocka_unit_test(linear_layers_and_strips_are_right),
        cmocka_unit_test(dense_layers_of_many_tiles_are_right),
        cmocka_unit_test(prologues_and_slopes_reach_their_channels),
        cmocka_unit_test(statistics_follow_tiles_across_images_and_phases),
        cmocka_unit_test(split_products_are_as_accurate_as_fp32),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
