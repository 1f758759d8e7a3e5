/* cpu.winograd: every transform, every kind of layer, and its promises on error and resources. */
#include <math.h>
#include <stdio.h>

#include "check/random.h"
#include "cpu/winograd/choose.h"
#include "cpu/winograd/state.h"
#include "tests/fixture.h"
#include "tests/sweep.h"

static const char *const SOLVER = "cpu.winograd";
static const char *const TRANSFORMS = "cpu.winograd:m";
static const char *const layouts[] = {"layout=nchw", "layout=nhwc"};

/* ------------------------------------------------------------------------------ transforms */

/* Names the transform, since its format also admits direct sums. */
static layer open_transform(convoy_context *context, const convoy_problem *p,
                            const cvy_transform_shape *shape)
{
    convoy_plan *usual = plan_with(context, p, (convoy_plan_options){.solver = SOLVER});
    const cvy_winograd *w = usual->core.state;
    const uint64_t format = cvy_winograd_format(&usual->core.problem, &context->machine.cpu, shape,
                                                &w->direct.method.packing);
    convoy_plan_destroy(usual);
    return open_layer(context, p,
                      (convoy_plan_options){.solver = TRANSFORMS, .weight_format = format});
}

/* The kernel lies along one axis, and leaves a ragged last tile there. */
static void judge_transform(convoy_context *context, int axis, int outputs, int taps)
{
    int size[CVY_AXES] = {2, 2, 3}, kernel[CVY_AXES] = {1, 1, 1};
    cvy_transform_shape shape = {{1, 1, 1}, {1, 1, 1}};
    char text[128];
    size[axis] = 2 * outputs + taps;
    kernel[axis] = shape.taps[axis] = taps;
    shape.outputs[axis] = outputs;
    snprintf(text, sizeof text, "x=1x20x%dx%dx%d w=17x20x%dx%dx%d pad=same", size[0], size[1],
             size[2], kernel[0], kernel[1], kernel[2]);
    const convoy_problem p = problem_with(text, layouts[(outputs + taps) % 2]);
    layer l = open_transform(context, &p, &shape);
    judge_layer(&l);
    close_layer(&l);
}

static void every_transform_is_right_on_every_axis(void **state)
{
    convoy_context *context = sweep_open_cpu(isa_of(state));
    for (int taps = 2; taps <= CVY_MAX_TAPS; taps++)
        for (int outputs = 2; outputs + taps - 1 <= CVY_MAX_POINTS; outputs++)
            for (int axis = 0; axis < CVY_AXES; axis++)
                judge_transform(context, axis, outputs, taps);
    convoy_context_destroy(context);
}

/* Full lines of f32 have loops of their own, which random problems seldom reach. */
static const char *const kinds_of_layer[] = {
    "x=2x32x19x37 w=80x32x3x3 pad=1 scale=1 bias=1 residual=1 act=relu",
    "x=1x16x9x11x18 w=16x16x3x3x3 pad=1 bias=1 act=leaky_relu",
    "x=1x16x13x21 w=32x16x5x5 pad=2 pad_mode=reflect act=silu",
    "x=1x16x6x17 w=16x16x1x7 pad=0x3 pad_mode=circular residual=1 act=relu6",
    "x=1x16x17x9 w=16x16x7x1 pad=3x0 pad_mode=replicate act=tanh",
    "x=1x32x700 w=16x32x3 pad=1 residual=1 act=gelu",
    "x=1x16x2x304 w=16x16x1x5 pad=0x2 bias=1 residual=1 act=relu", /* long rows that align */
    "x=1x21x9x20 w=27x21x3x3 pad=1 scale=1 bias=1 residual=1 act=relu dtype=bf16",
    "x=1x32x90 w=32x16x41 pad=causal groups=2",
    "x=1x16x200 w=16x16x11 pad=25 dilation=5",
    "x=1x16x21x50 w=16x16x3x3 pad=3x18 dilation=3x18",
    "x=1x16x21x30 w=16x16x3x3 stride=2 pad=1",
    "x=2x3x33x45 w=32x3x7x7 stride=2 pad=3 bias=1 act=relu",
    "x=1x3x40x47 w=16x3x11x11 stride=4 pad=2 pad_mode=reflect",
    "x=1x10x9x12x13 w=32x5x3x5x2 stride=2x2x3 pad=1 groups=2 pad_mode=circular",
    "x=1x16x200 w=16x16x9 stride=4 dilation=6",
    "op=transposed x=1x16x9x13 w=16x32x4x4 stride=2 pad=1 bias=1 act=relu",
    "op=transposed x=1x16x5x6x7 w=16x16x3x3x3 stride=2 pad=1 output_padding=1 flip=1",
    "op=transposed x=1x16x30 w=16x16x16 stride=8 pad=4",
    "op=transposed x=1x16x9x13 w=16x16x3x3 dilation=2",
    "x=1x150x8x9 w=70x150x3x3 pad=1 dtype=bf16 act=sigmoid",
    "x=1x16x12x14 w=16x16x3x3 dtype=f16 y_layout=nhwc residual=1",
};

static void every_variant_is_right_on_every_kind_of_layer(void **state)
{
    convoy_context *context = sweep_open_cpu(isa_of(state));
    sweep s = {context, .data.budget = 1000000};
    for (int i = 0; i < 2 * CVY_COUNT(kinds_of_layer); i++) {
        const convoy_problem p = problem_with(kinds_of_layer[i / 2], layouts[i % 2]);
        const int64_t before = s.checked;
        s.data.kind = (cvy_data_kind)((i + i / 4) % CVY_DATA_EVEN_KINDS);
        s.data.seed = (uint64_t)i;
        s.place = (fence_place)(i % FENCE_PLACES);
        sweep_problem(&s, &p);
        assert_true(s.checked > before);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

static int plans_together;

static bool is_right_together(sweep *s, cvy_trial *trial, cvy_binding *binding, cvy_reason *why)
{
    const cvy_pool pool = {run_backwards, NULL, s->checked % 2 ? 12 : 100};
    cvy_plan shared = binding->plan->core;
    cvy_winograd divided = *(const cvy_winograd *)shared.state;
    shared.workers = pool.threads;
    cvy_winograd_divide(&shared, &divided);
    plans_together += divided.together;
    return sweep_judge(s, trial, binding, why) &&
           sweep_same_bits_on(&pool, trial, binding->plan, cvy_trial_digest(trial), why);
}

/* The last kind of data has uneven cells, for which the workers go back to tasks of their own. */
static void workers_that_share_blocks_change_no_bit(void **state)
{
    static const char *const layers[] = {
        "x=1x200x14x14 w=210x200x3x3 pad=1 bias=1 residual=1 act=gelu",
        "x=2x256x9x9 w=256x128x3x3 groups=2 stride=2 pad=1 pre_scale=1 pre_per_image=1",
        "x=1x192x17x11 w=160x192x3x3 pad=2 dilation=2 dtype=bf16",
        "op=transposed x=1x192x7x6 w=192x100x3x4 stride=2 pad=1 bias=1",
        "op=transposed x=1x256x40 w=256x96x16 stride=8 pad=4"};
    static const cvy_data_kind kinds[] = {CVY_DATA_NORMAL, CVY_DATA_FILL_VALUES};
    convoy_context *context = sweep_open_cpu(isa_of(state));
    sweep s = {context, .data.budget = 300000, .check = is_right_together, .solver = TRANSFORMS,
               .most_variants = 2};
    plans_together = 0;
    for (int i = 0; i < CVY_COUNT(layers) + 1; i++) {
        const convoy_problem p =
            problem_with(layers[i % CVY_COUNT(layers)], layouts[(i + isa_of(state)) % 2]);
        s.data.kind = kinds[i / CVY_COUNT(layers)];
        s.place = (fence_place)(i % FENCE_PLACES);
        sweep_problem(&s, &p);
    }
    assert_true(2 * plans_together > s.checked);
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

static bool fetches_and_is_right(sweep *s, cvy_trial *trial, cvy_binding *binding, cvy_reason *why)
{
    const cvy_winograd *w = binding->plan->core.state;
    return w->blocking.fetched > 0 ? sweep_judge(s, trial, binding, why)
                                   : cvy_decline(why, "y is not fetched");
}

static void prefetching_y_on_an_intel_server_spoils_nothing(void **state)
{
    static const char *const layers[] = {"x=2x4x75x70 w=20x4x3x3 pad=1 residual=1",
                                         "x=1x8x9000 w=32x4x5 groups=2 pad=4 dilation=2 dtype=bf16",
                                         "x=1x4x40x30x20 w=16x4x1x3x3 pad=0x2x2 dilation=2",
                                         "op=transposed x=1x4x50x41 w=4x16x4x4 stride=2 pad=1",
                                         "op=transposed x=1x4x3x3x64 w=4x8x1x1x3 stride=8x8x1"};
    convoy_context *context = sweep_open_cpu(isa_of(state));
    sweep s = {context, .data.budget = 100000, .check = fetches_and_is_right, .most_variants = 2};
    context->machine.cpu.intel_server = true;
    context->machine.cpu.l2_bytes = 256 << 10;
    for (int i = 0; i < 2 * CVY_COUNT(layers); i++) {
        const convoy_problem p = problem_with(layers[i / 2], layouts[i % 2]);
        s.place = (fence_place)(i % FENCE_PLACES);
        sweep_problem(&s, &p);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

/* ----------------------------------------------------------------------------------- error */

enum { SAMPLED_OUTPUTS = 1500 };

typedef struct rms_sweep {
    sweep sweep;
    double limit;
    int count; /* 0 until the first variant of a problem has run */
    int64_t offset[SAMPLED_OUTPUTS];
    cvy_sum exact[SAMPLED_OUTPUTS];
} rms_sweep;

static void sample_outputs(rms_sweep *s, const cvy_reference *r)
{
    cvy_random random = cvy_random_stream(1, 0);
    for (; s->count < SAMPLED_OUTPUTS; s->count++) {
        const cvy_point point =
            cvy_point_at(&r->y, cvy_random_in(&random, 0, cvy_view_elements(&r->y) - 1));
        s->offset[s->count] = cvy_point_offset(&r->y, &point);
        s->exact[s->count] = cvy_reference_at(r, &point).sum;
    }
}

static bool rms_is_within_limit(sweep *base, cvy_trial *trial, cvy_binding *binding,
                                cvy_reason *why)
{
    rms_sweep *s = (rms_sweep *)base;
    if (cvy_trial_run(trial, binding, why) != CONVOY_OK)
        return false;
    sample_outputs(s, cvy_trial_reference(trial));
    const float *y = cvy_trial_output(trial);
    double squares = 0;
    for (int i = 0; i < s->count; i++)
        squares += pow((y[s->offset[i]] - s->exact[i].value) / (CVY_UNIT * s->exact[i].norm), 2);
    const double rms = sqrt(squares / s->count);
    return rms < s->limit || cvy_decline(why, "rms error is %.1f u S2, over %g", rms, s->limit);
}

static void hold_to_rms(double limit, const char *const *layers, int count)
{
    static rms_sweep s;
    convoy_context *context = sweep_open_cpu(CONVOY_ISA_BEST);
    s.sweep = (sweep){context, .data.budget = 1, .check = rms_is_within_limit};
    s.limit = limit;
    for (int i = 0; i < count; i++) {
        const convoy_problem p = problem_of(layers[i]);
        s.count = 0;
        sweep_problem(&s.sweep, &p);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s.sweep);
}

static void rms_error_is_under_40_up_to_2500_terms(void **state)
{
    static const char *const layers[] = {
        "x=1x4x56x56 w=32x4x3x3 pad=1",
        "x=1x16x56x56 w=16x16x3x3 pad=1",
        "x=1x32x56x56 w=16x32x3x3 pad=1",
        "x=1x64x56x56 w=16x64x3x3 pad=1",
        "x=1x128x28x28 w=16x128x3x3 pad=1",
        "x=1x277x14x14 w=16x277x3x3 pad=1",
        "x=1x256x7x7 w=32x256x3x3 pad=1",
        "x=8x128x4x4 w=16x128x3x3 pad=1",
        "x=1x128x33x33 w=16x128x3x3 pad=12 dilation=12",
        "x=1x128x40x40 w=16x128x3x3 pad=1 stride=2",
        "x=1x3x112x112 w=16x3x7x7 pad=3 stride=2",
        "x=1x100x24x24 w=16x100x5x5 pad=2",
        "x=1x48x24x24 w=16x48x7x7 pad=3",
        "x=1x32x12x12x12 w=16x32x3x3x3 pad=1",
        "x=1x92x8x8x8 w=16x92x3x3x3 pad=1",
        "x=1x64x4x4x4 w=32x64x3x3x3 pad=1",
        "x=1x832x300 w=16x832x3 pad=1",
        "x=1x128x300 w=16x128x7 pad=3",
        "x=1x16x400 w=16x16x128 pad=64",
        "op=transposed x=1x256x20x20 w=256x16x4x4 stride=2 pad=1",
        "op=transposed x=1x625x14x14 w=625x16x4x4 stride=2 pad=1",
        "op=transposed x=1x1000x12x12 w=1000x16x3x3 stride=2",
        "op=transposed x=1x512x100 w=512x16x16 stride=8 pad=4",
    };
    (void)state;
    hold_to_rms(40, layers, CVY_COUNT(layers));
}

static void rms_error_is_under_70_up_to_10000_terms(void **state)
{
    static const char *const layers[] = {
        "x=1x512x24x24 w=16x512x3x3 pad=1",
        "x=1x1111x14x14 w=16x1111x3x3 pad=1",
        "x=1x512x7x7 w=32x512x3x3 pad=1",
        "x=1x256x16x16 w=16x256x5x5 pad=2",
        "x=1x128x8x8x8 w=16x128x3x3x3 pad=1",
        "x=1x370x6x6x6 w=16x370x3x3x3 pad=1",
        "x=1x48x249 w=16x48x128 pad=64",
        "op=transposed x=1x2048x14x14 w=2048x16x4x4 stride=2 pad=1",
    };
    (void)state;
    hold_to_rms(70, layers, CVY_COUNT(layers));
}

/* Near the padding an output has few products, but its whole tile's error. */
static void weights_from_a_large_image_keep_the_limit_on_small_ones(void **state)
{
    static const struct {
        int channels;
        const char *text;
    } filters[] = {{64, "w=16x64x3x3 pad=1"}, {64, "w=16x64x5x5 pad=2"},
                   {48, "w=16x48x7x7 pad=3"}, {200, "w=16x200x3x3 pad=4 dilation=4"},
                   {64, "w=16x64x3x3 pad=2"}, {256, "op=transposed w=256x16x3x3"}};
    static const int sizes[] = {1, 2, 3, 5, 7, 12};
    static rms_sweep s = {.limit = 40};
    convoy_context *context = sweep_open_cpu(CONVOY_ISA_BEST);
    int transformed = 0;
    (void)state;
    for (int i = 0; i < CVY_COUNT(filters); i++) {
        const int channels = filters[i].channels;
        char text[128];
        snprintf(text, sizeof text, "x=1x%dx96x96 %s", channels, filters[i].text);
        const convoy_problem large = problem_of(text);
        convoy_plan *first = plan_with(context, &large, (convoy_plan_options){.solver = SOLVER});
        const convoy_plan_options held = {.weight_format = first->entry.candidate.weight_format};
        convoy_plan_destroy(first);
        for (int j = 0; j < CVY_COUNT(sizes); j++) {
            snprintf(text, sizeof text, "x=%dx%dx%dx%d", 60 / sizes[j], channels, sizes[j],
                     sizes[j]);
            const convoy_problem small = problem_with(filters[i].text, text);
            layer l = open_layer(context, &small, held);
            cvy_reason why;
            s.count = 0;
            if (!rms_is_within_limit(&s.sweep, l.trial, &l.binding, &why))
                fail_msg("%s on %s %s: %s", l.plan->entry.name, text, filters[i].text, why.text);
            transformed += l.plan->entry.candidate.accuracy.gain > 0;
            close_layer(&l);
        }
    }
    assert_true(transformed > 0);
    convoy_context_destroy(context);
}

/* The mean magnitude of what scaling x by a power of two changes in y, beyond that power. */
static double drift_when_scaled(layer *l, int exponent)
{
    const cvy_reference *r = cvy_trial_reference(l->trial);
    const float *given = r->inputs.x, *plain = cvy_trial_output(l->trial);
    const int64_t inputs = cvy_view_elements(&r->x), outputs = cvy_view_elements(&r->y);
    float *x = test_malloc(inputs * sizeof *x), *scaled = test_malloc(outputs * sizeof *scaled);
    cvy_binding other = l->binding;
    cvy_reason why;
    double drift = 0;
    for (int64_t i = 0; i < inputs; i++)
        x[i] = ldexpf(given[i], exponent);
    other.args.x = x;
    other.args.y = scaled;
    assert_ok(cvy_binding_run(&other, NULL, &why), &why);
    for (int64_t i = 0; i < outputs; i++)
        drift += fabs(ldexp(scaled[i], -exponent) - plain[i]);
    test_free(x);
    test_free(scaled);
    return drift / (double)outputs;
}

static void magnitudes_from_1e_minus_18_to_1e9_give_the_same_digits(void **state)
{
    static const char *const layers[] = {"x=1x16x48x48 w=16x16x3x3", "x=1x64x500 w=16x64x3",
                                         "x=1x128x14x14x14 w=16x128x3x3x3"};
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    (void)state;
    for (int i = 0; i < CVY_COUNT(layers); i++) {
        const convoy_problem p = problem_of(layers[i]);
        layer l = open_layer(context, &p, (convoy_plan_options){.solver = SOLVER});
        judge_layer(&l);
        assert_true(drift_when_scaled(&l, 30) == 0);
        assert_true(drift_when_scaled(&l, -60) == 0);
        close_layer(&l);
    }
    convoy_context_destroy(context);
}

/* ----------------------------------------------------------------------------- uneven data */

static void every_kind_of_layer_keeps_each_error_in_its_window(void **state)
{
    static const cvy_data_kind kinds[] = {
        CVY_DATA_MASKED,  CVY_DATA_FILL_VALUES, CVY_DATA_HDR,        CVY_DATA_LARGE_INTEGER,
        CVY_DATA_EXTREME, CVY_DATA_CAUSAL,      CVY_DATA_MIXED_UNITS};
    convoy_context *context = sweep_open_cpu(isa_of(state));
    sweep s = {context, .data.budget = 1000000, .most_variants = 3};
    for (int i = 0; i < 4 * CVY_COUNT(kinds_of_layer); i++) {
        const convoy_problem p = problem_with(kinds_of_layer[i / 4], layouts[i % 2]);
        s.data.kind = kinds[i % CVY_COUNT(kinds)];
        s.data.seed = (uint64_t)i;
        s.place = (fence_place)(i % FENCE_PLACES);
        sweep_problem(&s, &p);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

static void spoil_each_input(layer *l, float odd)
{
    const cvy_reference *r = cvy_trial_reference(l->trial);
    const int64_t pixels = r->x.size[2] * r->x.size[3];
    cvy_reference spoiled = *r;
    float *x = (float *)l->binding.args.x;
    const float *y = l->binding.args.y;
    cvy_reason why;
    spoiled.inputs.x = x;
    for (int64_t i = 0; i < pixels; i++) {
        const cvy_point input = cvy_point_at(&r->x, i);
        float *element = x + cvy_point_offset(&r->x, &input);
        const float before = *element;
        *element = odd;
        assert_ok(cvy_binding_run(&l->binding, NULL, &why), &why);
        for (int64_t j = 0; j < r->y.size[2] * r->y.size[3]; j++) {
            const cvy_point output = cvy_point_at(&r->y, j);
            const float got = y[cvy_point_offset(&r->y, &output)];
            const double right = cvy_reference_at(&spoiled, &output).value;
            if (got != right && !(isnan(got) && isnan(right)) &&
                !(fabs(got - right) < 1e-4 * fmax(fabs(right), 1)))
                fail_msg("%g in input %d makes output %d %g, not %g", odd, (int)i, (int)j, got,
                         right);
        }
        *element = before;
    }
}

static void an_odd_value_anywhere_reaches_only_its_own_outputs(void **state)
{
    static const char *const layers[] = {"x=1x2x7x9 w=16x2x3x3 pad=1 act=relu",
                                         "x=1x2x7x9 w=16x2x3x3 pad=1 pad_mode=circular",
                                         "x=1x2x9x9 w=3x2x3x3 stride=2",
                                         "x=1x9x9x11 w=3x9x3x4 stride=2x3 dilation=1x2 pad=2",
                                         "x=1x2x40 w=16x2x11 residual=1 act=tanh",
                                         "x=1x2x100 w=4x2x3 pad=17 dilation=17",
                                         "op=transposed x=1x2x4x5 w=2x16x3x3 stride=2",
                                         "op=transposed x=1x2x4x9 w=2x3x1x7 stride=2x3 pad=0x2",
                                         "op=transposed x=1x2x20 w=2x3x3 dilation=3"};
    static const float odd[] = {INFINITY, -INFINITY, NAN, 1e9f};
    convoy_context *context = sweep_open_cpu(isa_of(state));
    for (int i = 0; i < 2 * CVY_COUNT(layers); i++) {
        const convoy_problem p = problem_with(layers[i / 2], layouts[i % 2]);
        layer l = open_layer(context, &p, (convoy_plan_options){.solver = SOLVER});
        for (int k = 0; k < CVY_COUNT(odd); k++)
            spoil_each_input(&l, odd[k]);
        close_layer(&l);
    }
    convoy_context_destroy(context);
}

/* Output channel 0 counts a mask in input channel 0. With `loud`, it alone reads that channel,
 * which is huge, and channel 1 holds fill values. */
static void set_a_channel_apart(cvy_data *data, const convoy_problem *p, const void *loud)
{
    float *x = data->x, *w = data->w;
    const int64_t plane = p->x[2] * p->x[3], filter = p->w[1] * 9;
    for (int64_t i = 0; i < p->w[0] * filter; i++)
        if (loud ? i >= filter && i % filter < 9 : i < filter)
            w[i] = i < 9 ? 1 : 0;
    for (int64_t i = 0; i < plane; i++) {
        x[i] = loud ? 1e9f : i / p->x[3] % 16 < 7 ? 0 : 1;
        if (loud && i % 97 == 0)
            x[plane + i] = 1e9f;
    }
}

static void channels_that_an_output_ignores_do_not_spoil_it(void **state)
{
    const convoy_problem p = problem_of("x=1x32x40x40 w=32x32x3x3 pad=1");
    convoy_context *context = sweep_open_cpu(CONVOY_ISA_BEST);
    (void)state;
    for (int loud = 0; loud < 2; loud++) {
        const cvy_trial_options data = {.adjust = set_a_channel_apart,
                                        .adjustment = loud ? &loud : NULL};
        layer l = {.plan = plan_with(context, &p, (convoy_plan_options){.solver = SOLVER})};
        cvy_reason why;
        assert_ok(cvy_trial_create_with(&p, l.plan->core.device, &data, &l.trial, &why), &why);
        assert_ok(cvy_trial_bind(l.trial, l.plan, &l.binding, &why), &why);
        assert_ok(cvy_trial_run(l.trial, &l.binding, &why), &why);
        const cvy_reference *r = cvy_trial_reference(l.trial);
        const float *y = cvy_trial_output(l.trial);
        for (int64_t i = 0; i < 2 * p.x[2] * p.x[3]; i++) {
            const cvy_point at = cvy_point_at(&r->y, i);
            const cvy_sum sum = cvy_reference_at(r, &at).sum;
            assert_true(fabs(y[i] - sum.value) <= 1e-5 * sum.magnitude);
        }
        close_layer(&l);
    }
    convoy_context_destroy(context);
}

/* With the direct weights made NaN, any output that falls back to them shows. */
static void even_data_is_transformed_throughout(void **state)
{
    convoy_context *context = sweep_open_cpu(isa_of(state));
    for (int i = 0; i < 2 * CVY_COUNT(kinds_of_layer); i++) {
        const convoy_problem p = problem_with(kinds_of_layer[i / 2], layouts[i % 2]);
        layer l = open_layer(context, &p, (convoy_plan_options){.solver = SOLVER});
        const cvy_packed_layout *layout = &((cvy_winograd *)l.plan->core.state)->packed;
        const size_t first = (size_t)layout->direct * sizeof(float);
        memset((char *)l.binding.args.packed + first, 0xff, layout->bytes - first);
        judge_layer(&l);
        close_layer(&l);
    }
    convoy_context_destroy(context);
}

/* Gives one element in so many a fill value. */
static void scatter_fills(cvy_data *data, const convoy_problem *p, const void *period)
{
    cvy_random random = cvy_random_stream(3, 0);
    const cvy_view x = cvy_view_of(p, CVY_X);
    for (int64_t i = 0; i < cvy_view_span(&x); i++)
        if (cvy_one_in(&random, *(const int *)period * (int)p->x[1]))
            cvy_store(data->x, p->dtype, i, -999);
    data->facts.x_peak = 1000;
}

static uint64_t digest_with_fills(convoy_context *context, const convoy_problem *p,
                                  convoy_plan_options options, int period)
{
    const cvy_trial_options data = {
        .seed = 1, .budget = 100000, .adjust = scatter_fills, .adjustment = &period};
    layer l = {.plan = plan_with(context, p, options)};
    cvy_reason why;
    assert_ok(cvy_trial_create_with(p, l.plan->core.device, &data, &l.trial, &why), &why);
    assert_ok(cvy_trial_bind(l.trial, l.plan, &l.binding, &why), &why);
    if (p->residual)
        l.binding.args.residual = l.binding.args.y;
    const uint64_t digest = judge_layer(&l);
    close_layer(&l);
    return digest;
}

/* Threads and caps cut the blocks, and so the regions of direct sums, in other ways. */
static void uneven_data_gets_the_same_bits_however_the_work_is_cut(void **state)
{
    static const char *const large[] = {"x=1x16x3000 w=32x16x3 dilation=40 bias=1",
                                        "x=3x32x70x70 w=150x32x3x3 pad=1 residual=1",
                                        "x=1x160x9x9 w=320x160x3x3 pad=1 bias=1 act=gelu"};
    convoy_context *one = sweep_open_cpu(isa_of(state));
    convoy_context *many = context_with((convoy_context_options){
        .isa = isa_of(state), .threads = 5, .parallel_for = run_backwards});
    for (int i = 0; i < 2 * (CVY_COUNT(large) + CVY_COUNT(kinds_of_layer)); i++) {
        const char *text =
            i / 2 < CVY_COUNT(large) ? large[i / 2] : kinds_of_layer[i / 2 - CVY_COUNT(large)];
        const convoy_problem p = problem_with(text, layouts[i % 2]);
        const int period = i % 3 ? 60 : 8;
        convoy_plan *plan = plan_with(one, &p, (convoy_plan_options){.solver = SOLVER});
        convoy_plan_options options = {.solver = TRANSFORMS,
                                       .weight_format = plan->entry.candidate.weight_format};
        const uint64_t digest = digest_with_fills(one, &p, options, period);
        assert_int_equal(digest_with_fills(many, &p, options, period), digest);
        options.workspace_cap =
            (size_t)cvy_max((int64_t)plan->entry.workspace_bytes / 3, 256 << 10);
        assert_int_equal(digest_with_fills(one, &p, options, period), digest);
        convoy_plan_destroy(plan);
    }
    convoy_context_destroy(one);
    convoy_context_destroy(many);
}

/* -------------------------------------------------------------------------------- planning */

static void a_named_shape_is_found_however_it_ranks(void **state)
{
    (void)state;
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    const convoy_problem p = problem_of("x=1x512x7x7 w=512x512x3x3 pad=1");
    char name[CONVOY_SOLVER_NAME_SIZE];
    for (int i = 0; i < 8; i++) {
        snprintf(name, sizeof name, "%s:m%dx%dr3x3", SOLVER, i & 4 ? 4 : 2, i & 2 ? 4 : 2);
        const convoy_plan_options options = {.solver = name, .runs_per_packing = i % 2};
        convoy_plan *plan = plan_with(context, &p, options);
        assert_string_equal(plan->entry.name, name);
        convoy_plan_destroy(plan);
    }
    convoy_context_destroy(context);
}

static void declines_with_the_offending_value(void **state)
{
    static const char *const cases[][2] = {
        {"x=1x16x9x9 w=16x16x3x3 math=direct", "math=direct"},
        {"x=1x16x9x9 w=16x1x3x3 groups=16", "1 input and 1 output channels"},
        {"x=1x16x9x9 w=16x16x2x2 stride=2", "4 taps share no inputs"},
        {"op=transposed x=1x16x9 w=16x16x64 stride=32", "stride is 32"},
        {"op=transposed x=1x16x9 w=16x16x4 stride=2 dilation=3", "stride 2 and dilation 3"},
        {"x=1x1000000x9 w=16x1000000x3", "1000000 channels"},
    };
    const convoy_plan_options options = {sizeof options, .solver = SOLVER};
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    (void)state;
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        const convoy_problem p = problem_of(cases[i][0]);
        convoy_plan *plan = NULL;
        assert_fails(convoy_plan_create(context, &p, &options, &plan), CONVOY_ERROR_DECLINED,
                     cases[i][1]);
    }
    convoy_context_destroy(context);
}

static void wide_layers_choose_it_within_8_mib(void **state)
{
    static const char *const layers[] = {
        "x=16x128x130x130 w=128x128x3x3",
        "x=1x1280x512x512 w=1280x1280x3x3 pad=1",
        "x=1x512x94x94x94 w=512x512x3x3x3",
        "x=1x128x10000000 w=128x128x7",
        "op=transposed x=1x2048x40x30 w=2048x256x4x4 stride=2 pad=1",
    };
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    (void)state;
    for (int i = 0; i < CVY_COUNT(layers); i++) {
        const convoy_problem p = problem_of(layers[i]);
        convoy_plan *plan = plan_with(context, &p, (convoy_plan_options){0});
        assert_contains(plan->entry.name, SOLVER);
        assert_in_range(plan->entry.workspace_bytes, 1, 8 << 20);
        convoy_plan_destroy(plan);
    }
    convoy_context_destroy(context);
}

static void a_workspace_cap_changes_no_bit(void **state)
{
    const convoy_problem p = problem_of("x=1x48x30x30 w=80x48x3x3 pad=1");
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    layer free = open_layer(context, &p, (convoy_plan_options){.solver = SOLVER});
    const uint64_t digest = judge_layer(&free);
    (void)state;
    for (size_t cap = 40 << 10; cap < free.plan->entry.workspace_bytes; cap *= 3) {
        const convoy_plan_options options = {.solver = TRANSFORMS,
                                             .weight_format =
                                                 free.plan->entry.candidate.weight_format,
                                             .workspace_cap = cap};
        layer capped = open_layer(context, &p, options);
        assert_in_range(capped.plan->entry.workspace_bytes, 1, cap);
        assert_int_equal(judge_layer(&capped), digest);
        close_layer(&capped);
    }
    close_layer(&free);
    convoy_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        AT_EACH_ISA(every_transform_is_right_on_every_axis),
        AT_EACH_ISA(every_variant_is_right_on_every_kind_of_layer),
        AT_EACH_ISA(prefetching_y_on_an_intel_server_spoils_nothing),
        AT_EACH_ISA(every_kind_of_layer_keeps_each_error_in_its_window),
        AT_EACH_ISA(an_odd_value_anywhere_reaches_only_its_own_outputs),
        AT_EACH_ISA(even_data_is_transformed_throughout),
        AT_EACH_ISA(workers_that_share_blocks_change_no_bit),
        cmocka_unit_test(a_named_shape_is_found_however_it_ranks),
        AT_EACH_ISA(uneven_data_gets_the_same_bits_however_the_work_is_cut),
        cmocka_unit_test(rms_error_is_under_40_up_to_2500_terms),
        cmocka_unit_test(rms_error_is_under_70_up_to_10000_terms),
        cmocka_unit_test(weights_from_a_large_image_keep_the_limit_on_small_ones),
        cmocka_unit_test(channels_that_an_output_ignores_do_not_spoil_it),
        cmocka_unit_test(magnitudes_from_1e_minus_18_to_1e9_give_the_same_digits),
        cmocka_unit_test(declines_with_the_offending_value),
        cmocka_unit_test(wide_layers_choose_it_within_8_mib),
        cmocka_unit_test(a_workspace_cap_changes_no_bit),
    };
    setenv("CONVOY_TEST_SOLVER", SOLVER, 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
