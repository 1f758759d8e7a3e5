/* Weight gradients and poolings' gradients on a real GPU, in layers large enough for several boxes,
 * slices, chunks and launches. Skipped without a GPU. */
#include <math.h>

#include "core/arith.h"
#include "core/element.h"
#include "tests/fixture.h"
#include "tests/sweep.h"

static const char *const layers[] = {
    /* dense; 1x1; strides; one launch's worth of workspace and more */
    "pass=dw x=9x72x30x34 w=136x72x3x3 pad=1 bias=1",
    "pass=dw x=16x264x14x14 w=72x264x1x1 bias=1",
    "pass=dw x=3x400x20x22 w=280x200x1x1 groups=2",
    "pass=dw x=4x40x57x50 w=48x40x3x3 stride=2 pad=1 pad_mode=reflect",
    "pass=dw x=1x2056x4x4 w=1032x2056x3x3 pad=1 bias=1",
    /* shifts of a, on an axis of their own and on that of b's taps */
    "pass=dw x=1x32x11x40x44 w=24x32x3x3x3 pad=1 bias=1",
    "pass=dw x=3x32x9000 w=32x32x11 pad=25 dilation=5 bias=1",
    "pass=dw x=2x48x30x40 w=3x48x3x3 pad=12 dilation=12 pad_mode=circular bias=1",
    /* groups on the diagonal; folded taps */
    "pass=dw x=4x54x40x44 w=54x1x7x7 pad=3 groups=54 bias=1",
    "pass=dw x=4x144x28x28 w=144x1x5x5 stride=2 pad=2 groups=144 bias=1",
    "pass=dw x=4x60x20x24 w=36x5x3x3 pad=1 groups=12 bias=1",
    "pass=dw x=2x3x70x66 w=40x3x7x7 stride=2 pad=3 bias=1",
    /* b's atoms are phases; the bias has its own pass */
    "pass=dw op=transposed x=4x72x130 w=72x40x16 stride=8 pad=4 bias=1",
    "pass=dw op=transposed x=2x40x8x20x24 w=40x16x2x2x2 stride=2 bias=1",
    /* more terms than a chunk in each slice */
    "pass=dw x=1x8x1300000 w=8x8x1 bias=1",
    "pass=dx op=maxpool x=3x24x57x60 kernel=3 stride=2 pad=1 ceil_mode=1",
    "pass=dx op=maxpool x=2x8x40x40 kernel=17 stride=5 dilation=2",
    "pass=dx op=avgpool x=2x16x9x20x21 kernel=3 stride=2 pad=1 count_pad=0",
};

enum { REFERENCE_PRODUCTS = 3000000, VARIANTS = 3, MODES = 7 };

static void every_loader_and_arrangement_is_right(void **state)
{
    (void)state;
    sweep_gpu_layers(layers, CVY_COUNT(layers), MODES, VARIANTS);
}

static void uneven_data_behave_as_in_a_plain_sum(void **state)
{
    (void)state;
    static const char *const modes[] = {"math=fp32", "math=tf32 layout=nhwc", "dtype=bf16"};
    convoy_context *context = sweep_open_gpu();
    sweep s = {context, .data.budget = REFERENCE_PRODUCTS, .most_variants = 1};
    for (int i = 0; i < CVY_COUNT(layers) * CVY_COUNT(modes); i++) {
        const convoy_problem p =
            problem_with(layers[i / CVY_COUNT(modes)], modes[i % CVY_COUNT(modes)]);
        s.data.kind = (cvy_data_kind)(i % CVY_DATA_KINDS);
        s.data.seed = (uint64_t)i;
        sweep_problem(&s, &p);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

/* The first pixel of dy, which some taps meet only in the padding, and the last of x. */
static void plant_infinities(cvy_data *data, const convoy_problem *p, const void *unused)
{
    (void)unused;
    const cvy_view x = cvy_view_of(p, CVY_X);
    cvy_store(data->dy, p->dtype, 0, INFINITY);
    cvy_store(data->x, p->dtype, cvy_view_elements(&x) - 1, -INFINITY);
    data->facts.non_finite = true;
}

/* The judge lets a NaN stand for an infinity, and lets both reach any weight of their channel. */
static bool overflows_exactly(sweep *s, cvy_trial *trial, cvy_binding *binding, cvy_reason *why)
{
    if (!sweep_judge(s, trial, binding, why))
        return false;
    const convoy_problem *p = &binding->plan->core.given;
    const int64_t c_count = p->w[1], last_k = p->w[0] - 1, last_c = c_count - 1;
    for (int64_t i = 0; i < p->w[0] * c_count * 9; i++) {
        const int64_t k = i / 9 / c_count, c = i / 9 % c_count;
        const bool late_tap = i % 9 / 3 > 0 && i % 3 > 0;
        const float dw = cvy_load(cvy_trial_output(trial), p->dtype, i);
        const bool meets_dy = k == 0 && late_tap;
        const bool meets_x = c == last_c && late_tap && (p->groups == 1 || k == last_k);
        if (!(meets_dy && meets_x) && (meets_dy || meets_x ? !isinf(dw) : !isfinite(dw)))
            return cvy_decline(why, "dw[%lld] is %g", (long long)i, dw);
    }
    return true;
}

static void an_infinity_stays_one_and_reaches_only_its_taps(void **state)
{
    (void)state;
    static const char *const padded[] = {"pass=dw x=4x40x30x30 w=24x40x3x3 pad=1",
                                         "pass=dw x=4x24x30x30 w=24x1x3x3 pad=1 groups=24"};
    static const char *const modes[] = {"math=fp32", "math=tf32", "dtype=bf16 layout=nhwc"};
    convoy_context *context = sweep_open_gpu();
    sweep s = {context, .data = {.kind = CVY_DATA_NORMAL, .adjust = plant_infinities},
               .check = overflows_exactly, .most_variants = VARIANTS};
    for (int i = 0; i < CVY_COUNT(padded) * CVY_COUNT(modes); i++) {
        const convoy_problem p =
            problem_with(padded[i / CVY_COUNT(modes)], modes[i % CVY_COUNT(modes)]);
        sweep_problem(&s, &p);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

static void some_solver_is_right_under_any_workspace_cap(void **state)
{
    (void)state;
    static const size_t caps[] = {0, 1, 64 << 10, 1 << 20};
    convoy_context *context = sweep_open_gpu();
    for (int i = 0; i < CVY_COUNT(layers); i++) {
        const convoy_problem p = problem_with(layers[i], i % 2 ? "dtype=bf16" : "math=tf32");
        cvy_trial *trial;
        cvy_reason why;
        assert_ok(cvy_trial_create(&p, &context->gpu, CVY_DATA_NORMAL, 0, &trial, &why), &why);
        for (int c = 0; c < CVY_COUNT(caps); c++) {
            const cvy_query query = {context, &p, .options.workspace_cap = caps[c]};
            convoy_plan *plan;
            cvy_binding binding;
            cvy_verdict verdict;
            assert_ok(cvy_plan_create(&query, &plan, &why), &why);
            assert_true(plan->entry.workspace_bytes <= (caps[c] ? caps[c] : 64 << 20));
            assert_ok(cvy_trial_bind(trial, plan, &binding, &why), &why);
            assert_ok(cvy_trial_judge(trial, &binding, &verdict, &why), &why);
            assert_true(verdict.ok);
            cvy_trial_unbind(&binding);
            convoy_plan_destroy(plan);
        }
        cvy_trial_destroy(trial);
    }
    convoy_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_loader_and_arrangement_is_right),
        cmocka_unit_test(uneven_data_behave_as_in_a_plain_sum),
        cmocka_unit_test(an_infinity_stays_one_and_reaches_only_its_taps),
        cmocka_unit_test(some_solver_is_right_under_any_workspace_cap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
