/* The reference against values worked out by hand and against identities, and its bound. */
#include <stdlib.h>

#include "check/generate.h"
#include "core/arith.h"
#include "core/element.h"
#include "tests/fixture.h"
#include "tests/planted.h"

enum { MOST_VALUES = 12, IDENTITY_PROBLEMS = 300, IDENTITY_PRODUCTS = 30000 };

static void values_by_hand(void **state)
{
    static const float x[] = {1, 2, 3, 4, 5, 6, 7, 8}, w[] = {1, 10, 100, 1000};
    static const float scale[] = {-1, 2}, bias[] = {30, -5000}, residual[] = {0.5f, 4, 1, 2};
    static const struct {
        const char *problem;
        int count;
        double y[MOST_VALUES]; /* as it lies in memory */
    } cases[] = {
        {"x=1x1x4 w=1x1x3", 2, {321, 432}},
        {"x=1x1x4 w=1x1x3 flip=1", 2, {123, 234}},
        {"x=1x1x3 w=1x1x3 pad=1", 3, {210, 321, 32}},
        {"x=1x1x3 w=1x1x3 pad=1 pad_mode=reflect", 3, {212, 321, 232}},
        {"x=1x1x3 w=1x1x3 pad=1 pad_mode=replicate", 3, {211, 321, 332}},
        {"x=1x1x3 w=1x1x3 pad=1 pad_mode=circular", 3, {213, 321, 132}},
        {"x=1x1x3 w=1x1x3 pad=2 pad_mode=symmetric", 5, {112, 211, 321, 332, 233}},
        {"x=1x1x3 w=1x1x3 pad=causal", 3, {100, 210, 321}},
        {"x=1x1x4 w=1x1x3 stride=2 pad=same", 2, {321, 43}},
        {"x=1x1x7 w=1x1x2 stride=2 dilation=3", 2, {41, 63}},
        {"x=1x1x2x3 w=1x1x2x2", 2, {5421, 6532}},
        {"x=1x1x2x3 w=1x1x2x2 flip=1", 2, {1245, 2356}},
        {"x=1x1x2x2x2 w=1x1x2x1x2", 2, {6521, 8743}},
        {"x=2x2x1 w=2x2x1", 4, {21, 2100, 43, 4300}},
        {"x=1x2x2 w=2x2x1", 4, {31, 42, 3100, 4200}},
        {"x=1x2x2 w=2x2x1 layout=nhwc", 4, {21, 2100, 43, 4300}},
        {"x=1x2x2 w=2x2x1 y_layout=nhwc", 4, {31, 3100, 42, 4200}},
        {"x=1x2x2 w=1x2x2 w_layout=ohwi", 1, {4231}},
        {"x=1x2x1 w=2x2x1 w_layout=hwio", 2, {201, 2010}},
        {"x=1x4x1 w=2x2x1 groups=2", 2, {21, 4300}},
        {"x=1x2x2 w=1x2x2 x_strides=8x5x2", 1, {8631}},
        {"op=transposed x=1x1x2 w=1x1x3 stride=2", 5, {1, 10, 102, 20, 200}},
        {"op=transposed x=1x1x2 w=1x1x3 stride=2 pad=1 output_padding=1", 4, {10, 102, 20, 200}},
        {"op=transposed x=1x1x2 w=1x1x2 dilation=2", 4, {1, 2, 10, 20}},
        {"op=transposed x=1x2x1 w=2x2x1", 2, {201, 2010}},
        {"op=transposed x=1x2x1 w=2x2x1 groups=2", 4, {1, 10, 200, 2000}},
        {"op=maxpool x=1x2x4 kernel=2 stride=2", 4, {2, 4, 6, 8}},
        {"op=maxpool x=1x1x5 kernel=2 stride=2 ceil_mode=1", 3, {2, 4, 5}},
        {"op=maxpool x=1x1x1 kernel=1 pad=1", 3, {-INFINITY, 1, -INFINITY}},
        {"op=avgpool x=1x1x1 kernel=1 pad=1", 3, {0, 1, 0}},
        {"op=avgpool x=1x2x2 kernel=2 pad=1", 6, {1, 1.5, 2, 3, 3.5, 4}},
        {"op=avgpool x=1x1x2 kernel=2 pad=1 count_pad=1", 3, {0.5, 1.5, 1}},
        {"op=avgpool x=1x1x4 kernel=3 stride=2 pad=1 count_pad=1 ceil_mode=1", 3, {1, 3, 2}},
        {"x=1x2x2 w=2x2x1 scale=1 bias=1 residual=1", 4, {-0.5, -8, 1201, 3402}},
        {"x=1x2x2 w=2x2x1 scale=1 bias=1 residual=1 act=relu6", 4, {0, 0, 6, 6}},
        {"x=1x2x2 w=2x2x1 scale=1 bias=1 act=leaky_relu alpha=0.5", 4, {-0.5, -6, 1200, 3400}},
    };
    (void)state;
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        const convoy_problem p = problem_of(cases[i].problem);
        const cvy_reference r = cvy_reference_of(
            &p,
            &(convoy_tensors){.x = x, .w = w, .residual = residual, .scale = scale, .bias = bias});
        assert_int_equal(cvy_view_elements(&r.y), cases[i].count);
        for (int j = 0; j < cases[i].count; j++) {
            const cvy_point point = cvy_point_at(&r.y, j);
            const double got = cvy_reference_at(&r, &point).value;
            if (got != cases[i].y[cvy_point_offset(&r.y, &point)])
                fail_msg("%s: output %d is %g", cases[i].problem, j, got);
        }
    }
}

static void activations_by_table(void **state)
{
    static const struct {
        convoy_act act;
        double at_one, at_minus_one, at_minus_infinity;
    } cases[] = {{CONVOY_ACT_RELU, 1, 0, 0},
                 {CONVOY_ACT_RELU6, 1, 0, 0},
                 {CONVOY_ACT_GELU, 0.841344746069, -0.158655253931, 0},
                 {CONVOY_ACT_SILU, 0.731058578630, -0.268941421370, 0},
                 {CONVOY_ACT_SIGMOID, 0.731058578630, 0.268941421370, 0},
                 {CONVOY_ACT_TANH, 0.761594155956, -0.761594155956, -1},
                 {CONVOY_ACT_GELU_TANH, 0.841191990608, -0.158808009392, 0},
                 {CONVOY_ACT_HARDSWISH, 2.0 / 3, -1.0 / 3, 0},
                 {CONVOY_ACT_HARDSIGMOID, 2.0 / 3, 1.0 / 3, 0},
                 {CONVOY_ACT_ELU, 1, -0.632120558829, -1},
                 {CONVOY_ACT_MISH, 0.865098388267, -0.303401461374, 0}};
    (void)state;
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        const convoy_problem p = {.act = cases[i].act, .alpha = 1};
        assert_true(fabs(cvy_reference_activation(&p, 1) - cases[i].at_one) < 1e-11);
        assert_true(fabs(cvy_reference_activation(&p, -1) - cases[i].at_minus_one) < 1e-11);
        assert_true(cvy_reference_activation(&p, -INFINITY) == cases[i].at_minus_infinity);
        assert_true(isnan(cvy_reference_activation(&p, NAN)));
    }
}

static double dot_with_output(const cvy_reference *r, const float *other)
{
    double dot = 0;
    for (int64_t i = 0; i < cvy_view_elements(&r->y); i++) {
        const cvy_point point = cvy_point_at(&r->y, i);
        dot += cvy_reference_at(r, &point).value * other[cvy_point_offset(&r->y, &point)];
    }
    return dot;
}

/* <transposed(x), r> = <x, conv(r)>, which is exact on integers. The residual serves as r. */
static void transposing_is_the_adjoint(void **state)
{
    (void)state;
    int checked = 0;
    for (int i = 0; i < IDENTITY_PROBLEMS; i++) {
        const convoy_problem drawn = cvy_random_problem(7, i, IDENTITY_PRODUCTS);
        const cvy_problem_text text = cvy_format(&drawn, false);
        if (drawn.op != CONVOY_OP_TRANSPOSED || strstr(text.text, "strides") ||
            strstr(text.text, "output_padding"))
            continue;
        const convoy_problem plain =
            problem_with(text.text, "dtype=f32 scale=0 bias=0 residual=1 act=none alpha=0.01");
        scene s = scene_open(cvy_format(&plain, false).text, CVY_DATA_INTEGER);
        s.reference.problem.residual = 0;
        convoy_problem back = s.problem;
        cvy_output_shape(&s.problem, back.x);
        back.op = CONVOY_OP_CONV;
        back.layout = s.problem.y_layout;
        back.y_layout = s.problem.layout;
        back.residual = 0;
        const cvy_reference r =
            cvy_reference_of(&back, &(convoy_tensors){.x = s.data.residual, .w = s.data.w});
        assert_memory_equal(r.y.size, s.reference.x.size, sizeof r.y.size);
        assert_true(dot_with_output(&s.reference, s.data.residual) ==
                    dot_with_output(&r, s.data.x));
        scene_close(&s);
        checked++;
    }
    assert_true(checked >= 10);
}

static void an_average_is_a_depthwise_convolution(void **state)
{
    (void)state;
    scene s = scene_open("op=avgpool x=2x3x5x6x7 kernel=2x4x2 stride=1x2x3 dilation=2x1x1 pad=1 "
                         "count_pad=1 layout=nhwc",
                         CVY_DATA_INTEGER);
    const convoy_problem p = problem_of("x=2x3x5x6x7 w=3x1x2x4x2 groups=3 stride=1x2x3 "
                                        "dilation=2x1x1 pad=1 layout=nhwc");
    float w[3 * 16];
    for (int i = 0; i < CVY_COUNT(w); i++)
        w[i] = 1.0f / 16;
    const cvy_reference r = cvy_reference_of(&p, &(convoy_tensors){.x = s.data.x, .w = w});
    for (int64_t i = 0; i < cvy_view_elements(&r.y); i++) {
        const cvy_point point = cvy_point_at(&r.y, i);
        assert_true(cvy_reference_at(&r, &point).value ==
                    cvy_reference_at(&s.reference, &point).value);
    }
    scene_close(&s);
}

static void a_sample_has_every_corner(void **state)
{
    (void)state;
    const convoy_problem p = problem_of("x=3x64x50x60 w=70x64x3x3");
    const cvy_reference r = cvy_reference_of(&p, &(convoy_tensors){0});
    cvy_sample sample;
    cvy_reason why;
    assert_ok(cvy_sample_create(&r, &(cvy_sampling){.budget = 1}, &sample, &why), &why);
    unsigned corners = 0;
    for (const cvy_point *point = sample.points; point < sample.points + sample.count; point++) {
        int corner = 0, inside = 0;
        for (int d = 0; d < 4; d++) {
            assert_in_range(point->at[d], 0, r.y.size[d] - 1);
            corner |= (point->at[d] > 0) << d;
            inside |= point->at[d] % (r.y.size[d] - 1) != 0;
        }
        corners |= (unsigned)!inside << corner;
    }
    assert_int_equal(corners, 0xffff);
    cvy_sample_destroy(&sample);
}

static int64_t count_mismatches(const scene *s, cvy_accuracy accuracy)
{
    const cvy_reference *r = &s->reference;
    int64_t count = 0;
    cvy_weighting weighting;
    cvy_reason why;
    cvy_nearby nearby;
    assert_ok(cvy_weighting_create(r, &weighting, &why), &why);
    assert_ok(cvy_nearby_create(r, accuracy.reach, &nearby, &why), &why);
    for (int64_t i = 0; i < cvy_view_elements(&r->y); i++) {
        const cvy_point point = cvy_point_at(&r->y, i);
        const cvy_exact exact = cvy_reference_at(r, &point);
        count += cvy_compare(r, &(cvy_tolerance){accuracy, s->data.facts, &weighting, &nearby},
                             &point, &exact, cvy_load(s->y, r->problem.dtype, i))
                     .match == CVY_MISMATCH;
    }
    cvy_weighting_destroy(&weighting);
    cvy_nearby_destroy(&nearby);
    return count;
}

static void the_bound_admits_what_is_declared_and_no_more(void **state)
{
    const cvy_accuracy direct = {0}, tf32 = {.tf32 = true}, ours = {.gain = 4, .reach = {0, 0, 3}};
    const cvy_accuracy tiled = {.gain = 4, .reach = {0, 0, 3}, .foreign = true};
    (void)state;
    for (cvy_data_kind kind = CVY_DATA_NORMAL; kind <= CVY_DATA_UNIFORM; kind++) {
        scene s = scene_open("x=1x16x10x10 w=8x16x3x3", kind);
        scene_sum_narrowly(&s, unchanged, 1);
        assert_int_equal(count_mismatches(&s, direct), 0);
        scene_round_inputs(&s, truncate_to_tf32, NULL);
        assert_int_equal(count_mismatches(&s, tf32), 0);
        assert_true(count_mismatches(&s, direct) > 400);
        scene_compute(&s, "flip=1");
        assert_true(count_mismatches(&s, tf32) > 400);
        scene_use_winograd(&s);
        assert_int_equal(count_mismatches(&s, ours), 0);
        ((float *)s.data.x)[4] = s.data.facts.x_peak = 1e12f;
        scene_use_winograd(&s);
        assert_true(count_mismatches(&s, ours) > 0);
        assert_int_equal(count_mismatches(&s, tiled), 0);
        assert_true(count_mismatches(&s, direct) > 0);
        scene_close(&s);
    }
}

/* A Winograd tile that takes no care must fail as ours on each kind that it spoils. */
static void a_plain_transform_is_caught(void **state)
{
    static const cvy_data_kind kinds[] = {CVY_DATA_NON_FINITE,  CVY_DATA_MASKED,
                                          CVY_DATA_FILL_VALUES, CVY_DATA_CAUSAL,
                                          CVY_DATA_HDR,         CVY_DATA_LARGE_INTEGER};
    (void)state;
    for (int i = 0; i < CVY_COUNT(kinds); i++) {
        scene s = scene_open("x=2x8x12x26 w=4x8x3x3", kinds[i]);
        scene_sum_narrowly(&s, unchanged, 1);
        assert_int_equal(count_mismatches(&s, (cvy_accuracy){0}), 0);
        scene_use_winograd(&s);
        if (count_mismatches(&s, (cvy_accuracy){.gain = 4}) == 0)
            fail_msg("it passed on %s data", cvy_data_name(kinds[i]));
        scene_close(&s);
    }
}

static void the_window_is_weighed_by_hand(void **state)
{
    /* The channels' norms are 5 and 1/2, and the last tap is dead. */
    static const float x[] = {1, 2, 1000, 8, 30, 1000},
                       w[] = {3, 0, 0, 0, 0.5f, 0, 0, -4, 0, 0, 0, 0};
    (void)state;
    const convoy_problem p = problem_of("x=1x2x3 w=2x2x3");
    const cvy_reference r = cvy_reference_of(&p, &(convoy_tensors){.x = x, .w = w});
    cvy_weighting weighting;
    cvy_reason why;
    assert_ok(cvy_weighting_create(&r, &weighting, &why), &why);
    assert_true(cvy_window_peak(&r, &weighting, &(cvy_point){{0}}) == 15);
    assert_true(cvy_sum_at_peak(&r, &weighting, 0, 15).magnitude == 3 * 3 + 30 * 0.5);
    assert_true(cvy_sum_at_peak(&r, &weighting, 1, 15).magnitude == 3 * 4);
    cvy_weighting_destroy(&weighting);
}

static void what_is_nearby_includes_the_window(void **state)
{
    (void)state;
    for (int i = 0; i < IDENTITY_PROBLEMS; i++) {
        const convoy_problem p = cvy_random_problem(11, i, IDENTITY_PRODUCTS);
        scene s = scene_open(cvy_format(&p, false).text,
                             i % 2 ? CVY_DATA_FILL_VALUES : CVY_DATA_NON_FINITE);
        const cvy_reference *r = &s.reference;
        cvy_nearby nearby;
        cvy_reason why;
        assert_ok(cvy_nearby_create(r, (int64_t[CVY_AXES]){0}, &nearby, &why), &why);
        for (int64_t j = 0; j < cvy_view_elements(&r->y); j++) {
            const cvy_point at = cvy_point_at(&r->y, j);
            const double own = cvy_reference_at(r, &at).sum.magnitude;
            if (!isfinite(own))
                assert_true(cvy_nearby_has_non_finite(&nearby, &at));
            else
                assert_true(cvy_nearby_sum(&nearby, &at).magnitude >= 0.999 * own);
        }
        cvy_nearby_destroy(&nearby);
        scene_close(&s);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_by_hand),
        cmocka_unit_test(activations_by_table),
        cmocka_unit_test(transposing_is_the_adjoint),
        cmocka_unit_test(an_average_is_a_depthwise_convolution),
        cmocka_unit_test(a_sample_has_every_corner),
        cmocka_unit_test(the_bound_admits_what_is_declared_and_no_more),
        cmocka_unit_test(a_plain_transform_is_caught),
        cmocka_unit_test(the_window_is_weighed_by_hand),
        cmocka_unit_test(what_is_nearby_includes_the_window),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
