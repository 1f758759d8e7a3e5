/* Prologues and statistics within the CPU's kernels, on layers of many blocks, and its activations
 * over their whole range. */
#include <math.h>

#include "cpu/io/io.h"
#include "ref/bound.h"
#include "tests/fixture.h"
#include "tests/sweep.h"

static bool is_right_on_any_threads(sweep *s, cvy_trial *trial, cvy_binding *binding,
                                    cvy_reason *why)
{
    const cvy_pool pool = {run_backwards, NULL, s->checked % 2 ? 3 : 32};
    return sweep_judge(s, trial, binding, why) &&
           sweep_same_bits_on(&pool, trial, binding->plan, cvy_trial_digest(trial), why);
}

/* Each layer meets each kind of data in one of the layouts. */
static void sweep_layers(void **state, const char *solver, const char *const *layers, int count)
{
    static const cvy_data_kind kinds[] = {CVY_DATA_NORMAL, CVY_DATA_MASKED, CVY_DATA_FILL_VALUES};
    convoy_context *context = sweep_open_cpu(isa_of(state));
    sweep s = {context, .data.budget = 200000, .check = is_right_on_any_threads, .most_variants = 3,
               .solver = solver};
    for (int i = 0; i < count * CVY_COUNT(kinds); i++) {
        const convoy_problem p = problem_with(layers[i / CVY_COUNT(kinds)],
                                              (i + isa_of(state)) % 2 ? "layout=nhwc" : "");
        const int64_t before = s.checked;
        s.data.kind = kinds[i % CVY_COUNT(kinds)];
        s.data.seed = (uint64_t)i;
        s.place = (fence_place)(i % FENCE_PLACES);
        sweep_problem(&s, &p);
        assert_true(s.checked > before);
    }
    convoy_context_destroy(context);
    assert_int_equal(s.faults, 0);
}

static void winograd_takes_both_over_many_blocks(void **state)
{
    static const char *const layers[] = {
        "x=3x20x50x45 w=40x20x3x3 pad=1 bias=1 pre_scale=1 pre_bias=1 pre_per_image=1 pre_act=silu "
        "statistics=1",
        "x=2x32x41x43 w=32x16x3x3 groups=2 pad=2 dilation=2 pad_mode=reflect act=prelu pre_bias=1 "
        "pre_per_image=1 statistics=1",
        "x=1x16x11x22x23 w=16x16x3x3x3 pad=1 residual=1 pre_scale=1 pre_act=leaky_relu "
        "statistics=1 dtype=bf16",
        "x=2x272x90 w=16x272x3 pad=1 pre_scale=1 pre_bias=1 pre_per_image=1 statistics=1",
        /* Only after the ReLU are some windows all zeros, which must then give exactly zero. */
        "x=2x2x3000 w=16x2x3 pre_act=relu statistics=1"};
    sweep_layers(state, "cpu.winograd", layers, CVY_COUNT(layers));
}

static void direct_takes_both_over_many_blocks(void **state)
{
    static const char *const layers[] = {
        ("x=3x3x70x61 w=24x3x3x3 stride=2 pad=1 act=hardswish pre_scale=1 pre_bias=1 "
         "pre_per_image=1 statistics=1"),
        "op=transposed x=2x8x25x27 w=8x20x3x3 stride=2 pad=1 pre_act=gelu statistics=1",
        /* The images share their x, but not their factors. */
        "x=3x24x20x20 w=16x24x1x1 x_strides=0x400x20x1 pre_scale=1 pre_per_image=1 statistics=1"};
    sweep_layers(state, "cpu.direct", layers, CVY_COUNT(layers));
}

/* Weights enough for the kernel that reads them in several streams. */
static void direct_multiplies_one_pixel(void **state)
{
    static const char *const layers[] = {
        "x=1x131x1x1 w=1101x131x1x1 bias=1 act=silu pre_scale=1 statistics=1",
        "x=1x400x2x2 w=300x200x3x3 groups=2 stride=2 pad=1 pad_end=0 residual=1"};
    sweep_layers(state, "cpu.direct:channels", layers, CVY_COUNT(layers));
}

static void smooth_activations_keep_their_bound_everywhere(void **state)
{
    enum { SAMPLES = 20000 };
    static float x[SAMPLES], y[SAMPLES];
    if (isa_of(state) > cvy_best_isa())
        skip();
    for (int i = 0; i < SAMPLES; i++) /* dense near zero, and out to 11000 */
        x[i] = sinhf((float)(2 * i - SAMPLES) * (10.0f / SAMPLES));
    x[0] = -3e38f, x[1] = 3e38f, x[2] = NAN, x[3] = INFINITY, x[4] = -INFINITY;
    for (convoy_act act = 0; act < CONVOY_ACT_PRELU; act++) {
        if (cvy_act_is_piecewise(act))
            continue;
        const convoy_problem p = {.act = act, .alpha = 1};
        CVY_ISA_PICK(cvy_io, isa_of(state))
            ->epilogue(&(cvy_epilogue_job){
                .sums = {x, CONVOY_F32, {0, 1}},
                .y = {y, CONVOY_F32, {0, 1}},
                .channels = 1,
                .pixels = SAMPLES,
                .activation = cvy_activation_of(&(cvy_epilogue){.act = act, .alpha = 1})});
        for (int i = 0; i < SAMPLES; i++) {
            const double exact = cvy_reference_activation(&p, x[i]);
            const double bound = 5 * 0x1p-24 * cvy_smooth_error_scale(act, 1, x[i]);
            if (isnan(exact) ? !isnan(y[i]) : y[i] != exact && !(fabs(y[i] - exact) <= bound))
                fail_msg("activation %d of %.9g is %.9g, not %.9g", act, x[i], y[i], exact);
        }
    }
}

/* Threads share out Winograd's output channels, and each measures its own. */
static void shared_channels_change_no_statistic(void **state)
{
    static const char *const layers[] = {"x=5x32x9x9 w=33x32x3x3 dtype=f16 layout=nhwc",
                                         "x=1x32x14x14 w=193x32x3x3 dtype=bf16 layout=nhwc",
                                         "x=1x32x14x14 w=193x32x3x3 y_strides=0x400x28x2"};
    convoy_context_destroy(sweep_open_cpu(isa_of(state)));
    for (int i = 0; i < CVY_COUNT(layers); i++) {
        const convoy_problem p = problem_with(layers[i], "pad=1 statistics=1");
        float *statistics[2];
        const size_t bytes = (size_t)(2 * p.x[0] * p.w[0]) * sizeof(float);
        for (int many = 0; many < 2; many++) {
            convoy_context *context = context_with((convoy_context_options){
                .threads = many ? 24 : 1, .isa = isa_of(state), .parallel_for = run_backwards});
            context->machine.cpu.node_cores = 24;
            layer l = open_layer(context, &p, (convoy_plan_options){.solver = "cpu.winograd"});
            l.binding.args.statistics = statistics[many] = malloc(bytes);
            assert_succeeds(convoy_run(l.plan, &l.binding.args));
            close_layer(&l);
            convoy_context_destroy(context);
        }
        assert_memory_equal(statistics[0], statistics[1], bytes);
        free(statistics[0]);
        free(statistics[1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {AT_EACH_ISA(shared_channels_change_no_statistic),
                                       AT_EACH_ISA(winograd_takes_both_over_many_blocks),
                                       AT_EACH_ISA(direct_takes_both_over_many_blocks),
                                       AT_EACH_ISA(direct_multiplies_one_pixel),
                                       AT_EACH_ISA(smooth_activations_keep_their_bound_everywhere)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
