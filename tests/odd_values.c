/* Masks, fill values, NaNs, integers, denormals and extreme magnitudes through every solver, on
 * each device. `odd_values cuda` runs one device, and `odd_values cuda 'uneven*'` some tests. */
#include <math.h>

#include "check/random.h"
#include "core/element.h"
#include "dispatch/solvers.h"
#include "tests/fixture.h"
#include "tests/sweep.h"

#define FP32_RMS 0x1p-17 /* over S2: several times what the coarsest Winograd tile gives */

enum { REFERENCE_PRODUCTS = 150000, RMS_POINTS = 64, VARIANTS = 2 };

static const char *const layers[] = {
    "op=avgpool x=1x3x200 kernel=37 pad=18",
    "x=1x8x40x1 w=8x8x5x1 pad=2x0",
    "x=2x32x9x10 w=32x32x3x3 pad=1",
    "x=2x32x70 w=24x32x7 pad=3",
    "x=2x16x4x5x6 w=16x16x3x3x3 pad=1",
    "x=2x16x20x24 w=16x16x5x5 stride=2 pad=2",
    "x=6x16x7x7 w=16x16x3x3 pad=1",
    "x=2x16x150 w=16x16x3 dilation=2 pad=causal",
    "x=2x8x18x20 w=8x1x7x7 groups=8 pad=3",
    "x=2x64x8x8 w=64x64x1x1",
    "x=2x32x9x9 w=32x32x3x3 stride=2",
    "x=2x3x16x16 w=32x3x5x5 stride=2 pad=2",
    "x=2x32x10x12 w=2x32x5x5",
    "x=2x16x9x16 w=16x1x3x3 groups=16 pad=1",
    "x=2x32x8x8 w=32x4x3x3 groups=8 pad=1",
    "op=transposed x=2x32x6x6 w=32x16x4x4 stride=2 pad=1",
    "op=avgpool x=2x16x9x16 kernel=3 pad=1",
    "op=avgpool x=2x16x6x6 kernel=6",
    "op=maxpool x=2x16x9x16 kernel=3 stride=2 pad=1",
};

typedef void (*adjuster)(cvy_data *data, const convoy_problem *p, const void *argument);

static const sweep_target *target;
static convoy_context *context;

static sweep sweep_of(adjuster adjust, const void *argument)
{
    context = context ? context : sweep_open(target);
    return (sweep){context,
                   .data = {.budget = REFERENCE_PRODUCTS, .adjust = adjust, .adjustment = argument},
                   .most_variants = VARIANTS};
}

static void sweep_layers(sweep *s, const char *keys)
{
    for (int i = 0; i < 2 * CVY_COUNT(layers); i++) {
        cvy_reason overrides;
        cvy_explain(&overrides, "%s layout=%s", keys, i % 2 ? "nhwc" : "nchw");
        const convoy_problem p = problem_with(layers[i / 2], overrides.text);
        s->data.seed++;
        sweep_problem(s, &p);
    }
}

/* ----------------------------------------------------------------------------- uneven data */

static void uneven_data_spoil_no_other_window(void **state)
{
    static const char *const other_modes[] = {"math=tf32", "dtype=bf16", "math=direct bias=1",
                                              "dtype=f16",
                                              "scale=1 bias=1 residual=1 act=leaky_relu"};
    (void)state;
    sweep s = sweep_of(NULL, NULL);
    for (cvy_data_kind kind = CVY_DATA_EVEN_KINDS; kind < CVY_DATA_KINDS; kind++) {
        s.data.kind = kind;
        sweep_layers(&s, "math=fp32");
        /* What only tensor cores do is tried on each kind where there are any. */
        for (int i = 0; i < CVY_COUNT(other_modes); i++)
            if (target->device == CONVOY_DEVICE_CUDA
                    ? i < 2 || i == 2 + (int)kind % 3
                    : i == (int)(kind + target->isa) % CVY_COUNT(other_modes))
                sweep_layers(&s, other_modes[i]);
    }
    sweep_conclude(&s);
}

/* ---------------------------------------------------------------------- NaN and infinity */

/* In the first image. The judge samples the outputs around it. */
static void plant_in_x(cvy_data *data, const convoy_problem *p, const void *value)
{
    const float v = *(const float *)value;
    const cvy_view x = cvy_view_of(p, CVY_X);
    data->planted[data->planted_count++] = (cvy_point){{0, 1, 2}};
    cvy_store(data->x, p->dtype, x.stride[1] + 2 * x.stride[2], v);
    data->facts.non_finite = !isfinite(v);
    data->facts.x_peak = isfinite(v) ? fabsf(v) : data->facts.x_peak;
}

static void plant_elsewhere(cvy_data *data, const convoy_problem *p, const void *value)
{
    const float v = *(const float *)value;
    if (data->w)
        cvy_store(data->w, p->dtype, 4, v);
    cvy_store(data->residual, p->dtype, 0, v);
    data->bias[1] = -v;
    data->facts.non_finite = true;
}

/* The sample may miss a stray NaN, so every output that is not finite is put to the reference. */
static bool spares_the_other_windows(sweep *s, cvy_trial *trial, cvy_binding *binding,
                                     cvy_reason *why)
{
    if (!sweep_judge(s, trial, binding, why))
        return false;
    const cvy_reference *r = cvy_trial_reference(trial);
    for (int64_t i = 0; i < cvy_view_elements(&r->y); i++) {
        const cvy_point at = cvy_point_at(&r->y, i);
        const float got =
            cvy_load(cvy_trial_output(trial), r->problem.dtype, cvy_point_offset(&r->y, &at));
        if (!isfinite(got) && isfinite(cvy_reference_at(r, &at).argument))
            return cvy_decline(why, "y[%s] is %g, but its window is finite",
                               cvy_box_text(r->problem.rank, &at, &at).text, got);
    }
    return true;
}

static const float non_finite[] = {NAN, INFINITY, -INFINITY};
static const char *const modes[] = {"math=direct act=relu",  "math=fp32 act=relu6",
                                    "math=tf32 act=sigmoid", "math=direct dtype=bf16 act=tanh",
                                    "math=fp32 act=gelu",    "dtype=f16 act=leaky_relu",
                                    "math=direct act=silu",  "math=fp32"};

static bool takes_plain_cpu_layers(const cvy_solver *solver)
{
    return solver->device == CONVOY_DEVICE_CPU && solver->capabilities.passes & CVY_FORWARD &&
           !(solver->capabilities.features & CVY_QUANTIZED) && solver != &cvy_cpu_prologue_solver &&
           solver != &cvy_cpu_statistics_solver;
}

static void non_finite_inputs_reach_exactly_their_outputs(void **state)
{
    (void)state;
    sweep s = sweep_of(plant_in_x, NULL);
    s.check = spares_the_other_windows;
    for (int i = 0; i < CVY_COUNT(modes); i++) {
        s.data.adjustment = &non_finite[0];
        sweep_layers(&s, modes[i]);
        s.data.adjustment = &non_finite[1 + i % 2];
        sweep_layers(&s, modes[i]);
    }
    sweep_conclude(&s);
    const cvy_solver *solver;
    for (int i = 0; s.context->wanted == CONVOY_DEVICE_CPU && (solver = cvy_solver_at(i)); i++)
        if (takes_plain_cpu_layers(solver) && !sweep_reached(&s, solver))
            fail_msg("no layer here reaches %s", solver->name);
}

static void non_finite_weights_and_terms_are_never_lost(void **state)
{
    (void)state;
    sweep s = sweep_of(plant_elsewhere, NULL);
    for (int i = 0; i < CVY_COUNT(non_finite); i++) {
        cvy_reason keys;
        cvy_explain(&keys, "%s bias=1 residual=1", modes[i]);
        s.data.adjustment = &non_finite[i];
        sweep_layers(&s, keys.text);
    }
    sweep_conclude(&s);
}

static void a_huge_value_spoils_no_other_window(void **state)
{
    (void)state;
    sweep s = sweep_of(plant_in_x, &(float){0x1p124f});
    sweep_layers(&s, "math=direct");
    sweep_layers(&s, "math=direct dtype=bf16");
    sweep_layers(&s, "math=fp32");
    sweep_conclude(&s);
}

/* ------------------------------------------------------------------------------ magnitudes */

typedef struct {
    int x, w; /* powers of two */
} magnitudes;

static void scale_tensor(void *tensor, const convoy_problem *p, cvy_role role, int exponent)
{
    const cvy_view view = cvy_view_of(p, role);
    for (int64_t i = 0; i < cvy_view_elements(&view); i++)
        cvy_store(tensor, p->dtype, i, ldexpf(cvy_load(tensor, p->dtype, i), exponent));
}

static void scale_data(cvy_data *data, const convoy_problem *p, const void *argument)
{
    const magnitudes m = *(const magnitudes *)argument;
    const int w = data->w ? m.w : 0, x = data->w ? m.x : m.x + m.w;
    scale_tensor(data->x, p, CVY_X, x);
    if (data->w)
        scale_tensor(data->w, p, CVY_W_TENSOR, w);
    data->facts.x_peak = ldexp(data->facts.x_peak, x);
    data->facts.w_peak = ldexp(data->facts.w_peak, w);
    data->facts.quantum = ldexp(data->facts.quantum, x + w);
}

/* The bound alone would let many bits go, and would let denormal results be flushed. */
static bool keeps_its_bits(sweep *s, cvy_trial *trial, cvy_binding *binding, cvy_reason *why)
{
    if (!sweep_judge(s, trial, binding, why))
        return false;
    const cvy_reference *r = cvy_trial_reference(trial);
    cvy_random random = {0};
    double errors = 0, norms = 0;
    for (int i = 0; i < RMS_POINTS; i++) {
        const cvy_point point =
            cvy_point_at(&r->y, cvy_random_in(&random, 0, cvy_view_elements(&r->y) - 1));
        const cvy_exact e = cvy_reference_at(r, &point);
        const float got =
            cvy_load(cvy_trial_output(trial), CONVOY_F32, cvy_point_offset(&r->y, &point));
        errors += pow(got - (float)e.value, 2);
        norms += pow(e.sum.norm, 2);
    }
    return errors <= FP32_RMS * FP32_RMS * norms ||
           cvy_decline(why, "the rms error is %.2g of S2", sqrt(errors / norms));
}

static const magnitudes ends[] = {{-135, 100}, {100, -130}, {123, -100}, {-100, 125}, {60, 60}};

static void direct_sums_cover_the_whole_range(void **state)
{
    (void)state;
    sweep s = sweep_of(scale_data, NULL);
    s.check = keeps_its_bits;
    for (int i = 0; i < CVY_COUNT(ends); i++) {
        s.data.adjustment = &ends[i];
        sweep_layers(&s, "math=direct");
    }
    s.data.kind = CVY_DATA_INTEGER; /* whose denormal products and sums are exact */
    s.data.adjustment = &(magnitudes){-65, -65};
    sweep_layers(&s, "math=direct");
    sweep_conclude(&s);
}

static void denormals_of_16_bits_count(void **state)
{
    (void)state;
    sweep s = sweep_of(scale_data, &(magnitudes){-17, 12});
    sweep_layers(&s, "math=direct dtype=f16");
    s.data.adjustment = &(magnitudes){-129, 100};
    sweep_layers(&s, "math=direct dtype=bf16");
    sweep_conclude(&s);
}

static void fp32_keeps_its_bound_over_the_whole_range(void **state)
{
    (void)state;
    sweep s = sweep_of(scale_data, NULL);
    for (int i = 0; i < CVY_COUNT(ends); i++) {
        s.data.adjustment = &ends[i];
        sweep_layers(&s, "math=fp32");
    }
    sweep_conclude(&s);
}

static void fp32_keeps_its_bits_where_no_part_is_denormal(void **state)
{
    (void)state;
    static const magnitudes far[] = {{-100, 0}, {0, -100},   {100, 0},
                                     {0, 100},  {-100, 100}, {100, -100}};
    sweep s = sweep_of(scale_data, NULL);
    s.check = keeps_its_bits;
    for (int i = 0; i < CVY_COUNT(far); i++) {
        s.data.adjustment = &far[i];
        sweep_layers(&s, "math=fp32");
    }
    sweep_conclude(&s);
}

static int close_context(void **state)
{
    (void)state;
    convoy_context_destroy(context);
    context = NULL;
    return 0;
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(uneven_data_spoil_no_other_window),
        cmocka_unit_test(non_finite_inputs_reach_exactly_their_outputs),
        cmocka_unit_test(non_finite_weights_and_terms_are_never_lost),
        cmocka_unit_test(a_huge_value_spoils_no_other_window),
        cmocka_unit_test(direct_sums_cover_the_whole_range),
        cmocka_unit_test(denormals_of_16_bits_count),
        cmocka_unit_test(fp32_keeps_its_bound_over_the_whole_range),
        cmocka_unit_test(fp32_keeps_its_bits_where_no_part_is_denormal),
    };
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    int failed = 0;
    for (target = sweep_targets; target->name; target++)
        if (argc < 2 || strcmp(argv[1], target->name) == 0)
            failed += cmocka_run_group_tests(tests, NULL, close_context);
    return failed;
}
