/* Faults that resemble a cause which is not theirs, at ranks 1 to 3: that one must not be named. */
#include <stdlib.h>

#include "core/arith.h"
#include "core/element.h"
#include "tests/planted.h"
#include "tests/test.h"

/* A test runs once for each rank. */
static int rank;

static scene open_layer(const char *keys)
{
    return scene_at_rank(rank, "12", "12x12", keys, CVY_DATA_NORMAL);
}

static int64_t outputs(const scene *s)
{
    return cvy_view_elements(&s->reference.y);
}

static void expect_unexplained(const scene *s, const char *words)
{
    assert_contains(scene_expect(s, false, "unexplained")->text, words);
}

static void count_tap(void *taps, const cvy_point *input, const cvy_point *tap)
{
    (void)input, (void)tap;
    ++*(int *)taps;
}

static bool meets_padding(const scene *s, int64_t output)
{
    const cvy_point point = cvy_point_at(&s->reference.y, output);
    int taps = 0;
    cvy_reference_taps(&s->reference, &point, count_tap, &taps);
    return taps < pow(3, rank);
}

/* x is positive but for the start of each channel, and perhaps all of the last one. */
static scene open_pooling(bool negative_inside)
{
    scene s = scene_at_rank(rank, "200", NULL, "op=maxpool kernel=3 pad=1", CVY_DATA_UNIFORM);
    for (int64_t i = 0; i < cvy_view_elements(&s.reference.x); i++) {
        const cvy_point point = cvy_point_at(&s.reference.x, i);
        const bool last = point.at[0] == 1 && point.at[1] == 199;
        if (point.at[2] < (negative_inside && last ? 3 : 2))
            ((float *)s.data.x)[i] *= -1;
    }
    return s;
}

static void zeros_around_a_max_pooling_are_no_relu(void **state)
{
    (void)state;
    for (int inside = 0; inside <= 1; inside++) {
        scene s = open_pooling(inside);
        float *y = s.y;
        scene_compute(&s, NULL);
        for (int64_t i = 0; i < outputs(&s); i++)
            y[i] = meets_padding(&s, i) ? fmaxf(y[i], 0) : y[i];
        assert_contains(scene_expect(&s, false, "padding")->text, "counts as zeros");
        scene_compute(&s, "act=relu");
        scene_expect(&s, false, inside ? "activation" : "padding");
        scene_close(&s);
    }
}

static float truncate_to_bf16(float v)
{
    return cvy_bits_float(cvy_float_bits(v) & 0xffff0000);
}

static void inputs_rounded_otherwise_are_no_narrow_sums(void **state)
{
    static const struct {
        const char *keys;
        float (*really)(float);
        float w_factor;
    } cases[] = {{"dtype=f16", unchanged, 1},
                 {"dtype=f16", unchanged, 0x1p-12f},
                 {"dtype=bf16", unchanged, 1},
                 {"dtype=bf16", round_to_f16, 1},
                 {"dtype=bf16", truncate_to_bf16, 1}};
    (void)state;
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        scene wide = open_layer(""), s = open_layer(cases[i].keys);
        float *x = wide.data.x, *w = wide.data.w;
        for (int64_t j = 0; j < cvy_view_elements(&s.reference.x); j++)
            cvy_store(s.data.x, s.problem.dtype, j, x[j] /= cases[i].w_factor);
        for (int64_t j = 0; j < cvy_view_elements(&s.reference.w); j++)
            cvy_store(s.data.w, s.problem.dtype, j, w[j] *= cases[i].w_factor);
        scene_round_inputs(&wide, cases[i].really, NULL);
        for (int64_t j = 0; j < outputs(&s); j++)
            cvy_store(s.y, s.problem.dtype, j, ((const float *)wide.y)[j]);
        scene_expect(&s, false, "unexplained");
        scene_close(&wide);
        scene_close(&s);
    }
}

static void misplaced_outputs_are_not_stale(void **state)
{
    (void)state;
    scene s = open_layer("bias=1");
    float *y = s.y;
    const int64_t image = s.reference.y.stride[0], channel = s.reference.y.stride[1];
    scene_compute(&s, NULL);
    memcpy(y + image, y, (size_t)image * sizeof *y);
    expect_unexplained(&s, "images 1: values at n=1 are the right ones of n=0");

    scene_compute(&s, NULL);
    for (int64_t i = 0; i < channel;
         i++) { /* in one image, so that it is no order of the channels */
        float *first = y + i, kept = *first;
        *first = first[channel];
        first[channel] = kept;
    }
    expect_unexplained(&s, "values at k=");
    scene_close(&s);
}

static void a_departure_in_one_region_is_not_stale(void **state)
{
    (void)state;
    for (int dim = 0; dim <= 1; dim++) {
        scene s = open_layer("pad=1"), flipped = open_layer("pad=1");
        scene_compute(&s, NULL);
        scene_compute(&flipped, "flip=1");
        for (int64_t i = 0; i < outputs(&s); i++)
            if (cvy_point_at(&s.reference.y, i).at[dim] >= (dim ? 8 : 1))
                ((float *)s.y)[i] = ((const float *)flipped.y)[i];
        expect_unexplained(&s, dim ? "all of channels 8..11" : "all of images 1");
        scene_close(&flipped);
        scene_close(&s);
    }
}

/* Padding with c adds c times the sum of the weights that meet it. */
static void padding_with_a_constant_is_not_stale(void **state)
{
    (void)state;
    scene s = open_layer("pad=1"), ones = open_layer("pad=1");
    for (int64_t i = 0; i < cvy_view_elements(&s.reference.x); i++)
        ((float *)ones.data.x)[i] = 1;
    scene_compute(&s, NULL);
    scene_compute(&ones, "pad_mode=replicate");
    for (int64_t i = 0; i < outputs(&s); i++) {
        const cvy_point point = cvy_point_at(&s.reference.y, i);
        const float inside = (float)cvy_reference_at(&ones.reference, &point).value;
        ((float *)s.y)[i] -= 128 * (((const float *)ones.y)[i] - inside);
    }
    assert_contains(scene_expect(&s, false, "padding")->text, "the constant -128.");
    scene_close(&ones);
    scene_close(&s);
}

static void overflow_is_neither_f16_nor_unwritten(void **state)
{
    static const char *const keys[] = {"math=direct", "math=fp32", "act=relu"};
    (void)state;
    for (int i = 0; i < CVY_COUNT(keys); i++)
        for (int power = 5; power <= 11; power += 3) {
            scene s = open_layer(keys[i]);
            for (int64_t j = 0; j < cvy_view_elements(&s.reference.x); j++)
                ((float *)s.data.x)[j] *= 0x1p122f;
            for (int64_t j = 0; j < cvy_view_elements(&s.reference.w); j++)
                ((float *)s.data.w)[j] *= (float)(1 << power);
            scene_sum_narrowly(&s, unchanged, 1);
            expect_unexplained(&s, "can overflow fp32");
            scene_close(&s);
        }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(zeros_around_a_max_pooling_are_no_relu),
        cmocka_unit_test(inputs_rounded_otherwise_are_no_narrow_sums),
        cmocka_unit_test(misplaced_outputs_are_not_stale),
        cmocka_unit_test(a_departure_in_one_region_is_not_stale),
        cmocka_unit_test(padding_with_a_constant_is_not_stale),
        cmocka_unit_test(overflow_is_neither_f16_nor_unwritten),
    };
    int failed = 0;
    for (rank = 1; rank <= CONVOY_MAX_RANK; rank++)
        failed += cmocka_run_group_tests(tests, NULL, NULL);
    return failed;
}
