/* Inputs of very different sizes, NaNs and infinities on a real GPU, in layers large enough for
 * several tiles to a block, split sums and clusters. Skipped without a GPU. */
#include <float.h>
#include <math.h>

#include "check/random.h"
#include "core/arith.h"
#include "core/element.h"
#include "tests/fixture.h"
#include "tests/sweep.h"

static const char *const layers[] = {
    /* many tiles, with weights that stay and that stream; split sums */
    "x=9x24x70x74 w=40x24x3x3 pad=1 scale=1 bias=1",
    "x=24x136x30x30 w=136x136x3x3 pad=1 residual=1",
    "x=1x520x9x9 w=200x520x3x3 pad=1 bias=1",
    "x=3x42x9001 w=40x21x7 pad=9 dilation=3 groups=2",
    /* zeros among the packed weights: paired pixels, phases that lack taps, the end of a stem's K
     */
    "x=1x16x11x60x66 w=24x16x3x3x3 pad=1 scale=1 bias=1",
    "x=1x264x10x12 w=16x264x3x3 pad=1 pad_mode=reflect bias=1",
    "op=transposed x=4x40x50x54 w=40x48x3x3 stride=2 pad=1 scale=1 bias=1 residual=1",
    "op=transposed x=1x272x40 w=272x20x3 stride=3 dilation=2 groups=2 bias=1",
    "x=2x3x70x66 w=40x3x7x7 stride=2 pad=3",
    /* bands, also in steps and in splits */
    "x=4x40x60x64 w=40x1x7x7 pad=6 dilation=2 groups=40 bias=1",
    "x=4x32x40x44 w=32x4x3x3 stride=2 pad=1 pad_mode=circular groups=8",
    "x=1x640x12x16 w=4x320x3x3 pad=1 groups=2 bias=1",
};

static const char *const modes[] = {"math=fp32",  "math=tf32 layout=nhwc",
                                    "dtype=bf16", "layout=nhwc",
                                    "math=tf32",  "dtype=f16 layout=nhwc"};

enum { REFERENCE_PRODUCTS = 1000000, VARIANTS = 3, ODD_INPUTS = 12 };

/* Each layer in every `step`th mode. */
static void sweep_layers(sweep *s, int step)
{
    for (int i = 0; i < CVY_COUNT(layers); i++) {
        for (int m = (i + (int)s->data.kind) % step; m < CVY_COUNT(modes); m += step) {
            const convoy_problem p = problem_with(layers[i], modes[m]);
            s->place = ++s->data.seed % 5 == 0 ? FENCE_ASKEW : FENCE_AT_END;
            sweep_problem(s, &p);
        }
    }
}

static void uneven_data_spoil_no_other_window(void **state)
{
    (void)state;
    static const cvy_data_kind kinds[] = {CVY_DATA_FILL_VALUES, CVY_DATA_MIXED_UNITS,
                                          CVY_DATA_EXTREME};
    convoy_context *context = sweep_open_gpu();
    sweep s = {context, .data.budget = REFERENCE_PRODUCTS, .most_variants = VARIANTS};
    for (int i = 0; i < CVY_COUNT(kinds); i++) {
        s.data.kind = kinds[i];
        sweep_layers(&s, CVY_COUNT(kinds));
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

static void sprinkle(cvy_data *data, const convoy_problem *p, const void *unused)
{
    static const float values[] = {INFINITY, NAN, -INFINITY};
    (void)unused;
    const cvy_view x = cvy_view_of(p, CVY_X);
    cvy_random r = {(uint64_t)cvy_view_elements(&x)};
    for (int i = 0; i < ODD_INPUTS; i++) {
        const cvy_point at = cvy_point_at(&x, cvy_random_in(&r, 0, cvy_view_elements(&x) - 1));
        cvy_store(data->x, p->dtype, cvy_point_offset(&x, &at), values[i % CVY_COUNT(values)]);
        if (data->planted_count < CVY_MAX_PLANTED)
            data->planted[data->planted_count++] = at;
    }
    data->facts.non_finite = true;
}

/* The judge samples. This also puts outputs that are not finite to the reference, all over y. */
static bool has_the_right_non_finite_outputs(sweep *s, cvy_trial *trial, cvy_binding *binding,
                                             cvy_reason *why)
{
    enum { ONE_IN = 7 };
    if (!sweep_judge(s, trial, binding, why))
        return false;
    const cvy_reference *r = cvy_trial_reference(trial);
    for (int64_t i = 0; i < cvy_view_elements(&r->y); i += ONE_IN) {
        const cvy_point at = cvy_point_at(&r->y, i);
        const float got =
            cvy_load(cvy_trial_output(trial), r->problem.dtype, cvy_point_offset(&r->y, &at));
        const double exact = isfinite(got) ? got : cvy_reference_at(r, &at).value;
        if (isnan(got) ? !isnan(exact) : got != exact)
            return cvy_decline(why, "y[%s] is %g, not %g",
                               cvy_box_text(r->problem.rank, &at, &at).text, got, exact);
    }
    return true;
}

static void non_finite_inputs_reach_exactly_their_outputs(void **state)
{
    (void)state;
    convoy_context *context = sweep_open_gpu();
    sweep s = {context, .data = {.budget = REFERENCE_PRODUCTS, .adjust = sprinkle},
               .check = has_the_right_non_finite_outputs, .most_variants = VARIANTS};
    sweep_layers(&s, 1);
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

/* One filter of 1e9 times the others, and a few inputs near f32's largest. */
static void make_one_filter_loud(cvy_data *data, const convoy_problem *p, const void *unused)
{
    (void)unused;
    const cvy_view x = cvy_view_of(p, CVY_X), w = cvy_view_of(p, CVY_W_TENSOR);
    for (int64_t i = 0; i < cvy_view_elements(&w); i++) {
        const cvy_point at = cvy_point_at(&w, i);
        if (at.at[p->op == CONVOY_OP_TRANSPOSED] == 0)
            ((float *)data->w)[cvy_point_offset(&w, &at)] *= 1e9f;
    }
    cvy_random r = {(uint64_t)cvy_view_elements(&x)};
    for (data->planted_count = 0; data->planted_count < CVY_MAX_PLANTED; data->planted_count++) {
        const cvy_point at = cvy_point_at(&x, cvy_random_in(&r, 0, cvy_view_elements(&x) - 1));
        ((float *)data->x)[cvy_point_offset(&x, &at)] = -FLT_MAX / 64;
        data->planted[data->planted_count] = at;
    }
}

/* Every output of the quiet filters is close. The usual judge allows no output to overflow. */
static bool overflows_only_where_it_must(sweep *s, cvy_trial *trial, cvy_binding *binding,
                                         cvy_reason *why)
{
    (void)s;
    if (cvy_trial_run(trial, binding, why) != CONVOY_OK)
        return false;
    const cvy_reference *r = cvy_trial_reference(trial);
    for (int64_t i = 0; i < cvy_view_elements(&r->y); i++) {
        const cvy_point at = cvy_point_at(&r->y, i);
        const float got = ((const float *)cvy_trial_output(trial))[cvy_point_offset(&r->y, &at)];
        if (at.at[1] == 0)
            continue;
        const double exact = cvy_reference_at(r, &at).value;
        if (!(fabs(got - exact) <=
              1e-4 * (fabs(exact) + 1) + (fabs(exact) > 1e6) * 1e-7 * FLT_MAX / 64))
            return cvy_decline(why, "y[%s] is %g, not %g",
                               cvy_box_text(r->problem.rank, &at, &at).text, got, exact);
    }
    return true;
}

static void an_overflow_in_one_filter_spares_the_others(void **state)
{
    (void)state;
    static const char *const dense[] = {
        "x=2x40x20x22 w=72x40x3x3 pad=1", "x=2x72x16x16 w=40x72x1x1 layout=nhwc",
        "x=2x3x30x30 w=40x3x5x5 stride=2", "op=transposed x=2x24x9x9 w=24x16x3x3 stride=2"};
    convoy_context *context = sweep_open_gpu();
    sweep s = {context, .data = {.budget = REFERENCE_PRODUCTS, .adjust = make_one_filter_loud},
               .check = overflows_only_where_it_must, .most_variants = VARIANTS};
    for (int i = 0; i < CVY_COUNT(dense); i++) {
        const convoy_problem p = problem_of(dense[i]);
        sweep_problem(&s, &p);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

/* A prologue comes before the choice of scales and before repairs, so the same promises hold. */
static void uneven_data_pass_through_a_prologue(void **state)
{
    (void)state;
    static const char *const fused[] = {
        "x=9x24x70x74 w=40x24x3x3 pad=1 pre_scale=1 pre_bias=1 pre_per_image=1 pre_act=silu",
        "x=3x48x9000 w=32x48x7 pad=3 pre_act=leaky_relu pre_alpha=0.1 residual=1",
        "op=transposed x=2x40x50x54 w=40x48x3x3 stride=2 pad=1 pre_scale=1 pre_act=relu",
        "x=40x72x14x14 w=48x72x1x1 pre_scale=1 pre_per_image=1"};
    static const cvy_data_kind kinds[] = {CVY_DATA_FILL_VALUES, CVY_DATA_NON_FINITE,
                                          CVY_DATA_MASKED};
    convoy_context *context = sweep_open_gpu();
    sweep s = {context, .data.budget = REFERENCE_PRODUCTS, .most_variants = VARIANTS};
    for (int i = 0; i < CVY_COUNT(fused) * CVY_COUNT(modes); i++) {
        const convoy_problem p =
            problem_with(fused[i / CVY_COUNT(modes)], modes[i % CVY_COUNT(modes)]);
        s.data.kind = kinds[(i + i / CVY_COUNT(modes)) % CVY_COUNT(kinds)];
        s.place = ++s.data.seed % 5 == 0 ? FENCE_ASKEW : FENCE_AT_END;
        sweep_problem(&s, &p);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(uneven_data_spoil_no_other_window),
        cmocka_unit_test(non_finite_inputs_reach_exactly_their_outputs),
        cmocka_unit_test(an_overflow_in_one_filter_spares_the_others),
        cmocka_unit_test(uneven_data_pass_through_a_prologue),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
