/* Plants each cause at ranks 1 to 3: the diagnosis must name it, and no other. */
#include <stdio.h>
#include <stdlib.h>

#include "check/random.h"
#include "core/element.h"
#include "tests/planted.h"
#include "tests/test.h"

#define EPILOGUE "scale=1 bias=1 residual=1 act=relu"

/* A test runs once for each rank. */
static int rank;

static scene open_with(const char *channels, const char *filters, const char *keys,
                       cvy_data_kind kind)
{
    return scene_at_rank(rank, channels, filters, keys, kind);
}

static scene open_layer(const char *keys)
{
    return open_with("12", "6x12", keys, CVY_DATA_NORMAL);
}

static void expect_and_close(scene *s, bool ok, const char *causes, const char *words)
{
    const convoy_report *report = scene_expect(s, ok, causes);
    assert_contains(report->text, words);
    scene_close(s);
}

static void plant(scene s, const char *really, const char *causes)
{
    scene_compute(&s, really);
    expect_and_close(&s, !*causes, causes, "");
}

static int64_t outputs(const scene *s)
{
    return cvy_view_elements(&s->reference.y);
}

static void right_results_have_no_cause(void **state)
{
    (void)state;
    plant(open_layer("pad=1 " EPILOGUE), NULL, "");
    plant(open_layer("dtype=bf16 act=gelu bias=1"), NULL, "");
    plant(open_with("12", NULL, "op=maxpool kernel=3 pad=1", CVY_DATA_NON_FINITE), NULL, "");
    for (cvy_data_kind kind = 0; kind < CVY_DATA_EVEN_KINDS; kind++) {
        scene s = open_with("64", "4x64", "math=direct", kind);
        scene_sum_narrowly(&s, unchanged, 1);
        expect_and_close(&s, true, "", "ok\n");
    }
}

static void flipped_kernel(void **state)
{
    (void)state;
    plant(open_layer("pad=1"), "flip=1", "flipped_kernel");
    plant(open_layer("flip=1 dtype=f16 " EPILOGUE), "flip=0", "flipped_kernel");
    plant(open_with("64", "4x64", "", CVY_DATA_UNIFORM), "flip=1", "flipped_kernel");
    plant(open_with("12", "12x6", "op=transposed stride=2", CVY_DATA_NORMAL), "flip=1",
          "flipped_kernel");
    scene s = open_layer("");
    convoy_tensors inputs = s.reference.inputs;
    float *w = scene_copy(&s, CVY_W_TENSOR, unchanged);
    for (int64_t i = 0; i < cvy_view_elements(&s.reference.w); i++)
        w[i] = ((const float *)s.data.w)[i - i % 3 + 2 - i % 3];
    inputs.w = w;
    scene_compute_from(&s, NULL, &inputs);
    free(w);
    expect_and_close(&s, false, "flipped_kernel", rank > 1 ? "on w only" : "on w (flip=1)");
}

static void rounded_inputs(void **state)
{
    static const struct {
        float (*to_narrow)(float);
        const char *keys, *causes, *words;
        cvy_data_kind kind;
        bool ok;
    } cases[] = {
        {round_to_tf32_even, "", "tf32", "to nearest", CVY_DATA_NORMAL, false},
        {round_to_tf32_away, "math=tf32 " EPILOGUE, "tf32", "to nearest", CVY_DATA_UNIFORM, true},
        {truncate_to_tf32, "", "tf32", "by truncation", CVY_DATA_UNIFORM, false},
        {round_to_bf16, "math=tf32 " EPILOGUE, "bf16", "to nearest", CVY_DATA_NORMAL, false},
        {round_to_f16, "", "tf32", "cannot tell the two apart", CVY_DATA_NORMAL, false},
    };
    (void)state;
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        scene s = open_with("12", "6x12", cases[i].keys, cases[i].kind);
        scene_round_inputs(&s, cases[i].to_narrow, NULL);
        expect_and_close(&s, cases[i].ok, cases[i].causes, cases[i].words);
    }
}

static void ties_are_told_apart(void **state)
{
    (void)state;
    for (int away = 0; away <= 1; away++) {
        scene s = open_layer("");
        ((float *)s.data.w)[4] = 0.25f + 0x1p-13f;
        scene_round_inputs(&s, away ? round_to_tf32_away : round_to_tf32_even, NULL);
        expect_and_close(&s, false, "tf32", away ? "with ties away" : "with ties to even");
    }
}

static void f16_shows_in_small_values_and_in_results(void **state)
{
    (void)state;
    scene s = open_layer("");
    for (int64_t i = 0; i < cvy_view_elements(&s.reference.w); i++)
        ((float *)s.data.w)[i] *= 1e-4f;
    scene_round_inputs(&s, round_to_f16, NULL);
    scene_expect(&s, false, "f16");
    scene_round_inputs(&s, round_to_tf32_even, NULL);
    expect_and_close(&s, false, "tf32", "");

    s = open_layer("bias=1");
    scene_round_inputs(&s, round_to_f16, NULL);
    for (float *y = s.y; y < (float *)s.y + outputs(&s); y++)
        *y = round_to_f16(*y);
    expect_and_close(&s, false, "f16", "the results were rounded to f16");
}

static void accumulator(void **state)
{
    static const struct {
        const char *channels, *filters, *keys, *words;
        float (*round_sum)(float);
        int block;
        cvy_data_kind kind;
    } cases[] = {
        {"40", "4x40", "", "every 1 terms", round_to_f16, 1, CVY_DATA_NORMAL},
        {"40", "4x40", EPILOGUE, "every 8 terms", round_to_bf16, 8, CVY_DATA_UNIFORM},
        {"40", "4x40", "dtype=f16", "every 16 terms", round_to_f16, 16, CVY_DATA_NORMAL},
        {"160", "4x160", "dtype=bf16", "was not found", round_to_bf16, 3, CVY_DATA_NORMAL},
        {"40", "4x40", "bias=1", "was not found", round_to_f16, 5, CVY_DATA_NORMAL},
    };
    (void)state;
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        scene s = open_with(cases[i].channels, cases[i].filters, cases[i].keys, cases[i].kind);
        scene_sum_narrowly(&s, cases[i].round_sum, cases[i].block);
        expect_and_close(&s, false, "accumulator", cases[i].words);
    }
}

static void transform(void **state)
{
    (void)state;
    scene s = open_with("16", "32x16", "", CVY_DATA_NORMAL);
    scene_use_winograd(&s);
    assert_contains(scene_expect(&s, true, "transform")->text, "repeats every 4 outputs");
    s.problem.math = CONVOY_MATH_DIRECT;
    expect_and_close(&s, false, "transform", "math=direct rules that out");

    s = open_layer("");
    ((float *)s.data.x)[4] = 1e7f;
    scene_use_winograd(&s);
    expect_and_close(&s, true, "transform", "spread from the largest inputs");
}

/* The first sum lies `beyond` the tie above 1, and comes out as 1. */
static scene round_the_wrong_way(float beyond)
{
    static const char *const layers[] = {"x=1x1x400 w=1x1x3 dtype=bf16",
                                         "x=1x1x2x200 w=1x1x1x3 dtype=bf16",
                                         "x=1x1x2x2x100 w=1x1x1x1x3 dtype=bf16"};
    const float first[] = {1, 0x1p-8f, beyond, 64};
    scene s = scene_open(layers[rank - 1], CVY_DATA_NORMAL);
    for (int i = 0; i < 4; i++)
        cvy_store(s.data.x, CONVOY_BF16, i, first[i]);
    for (int i = 0; i < 3; i++)
        cvy_store(s.data.w, CONVOY_BF16, i, 1);
    scene_compute(&s, NULL);
    cvy_store(s.y, CONVOY_BF16, 0, 1);
    return s;
}

static void a_transform_may_tip_a_16_bit_rounding(void **state)
{
    (void)state;
    scene s = round_the_wrong_way(0x1p-14f);
    expect_and_close(&s, true, "transform", "");
    s = round_the_wrong_way(0x1p-9f);
    expect_and_close(&s, false, "unexplained", "");
}

static void layouts(void **state)
{
    (void)state;
    plant(open_layer(""), "layout=nhwc y_layout=nchw", "x_layout");
    plant(open_layer("layout=nhwc"), "y_layout=nchw", "y_layout");
    plant(open_layer("pad=1 " EPILOGUE), "y_layout=nhwc", "y_layout");
    plant(open_layer(""), "w_layout=hwio", "w_layout");
    plant(open_layer("w_layout=ohwi"), "w_layout=oihw", "w_layout");
    plant(open_with("6", "6x6", "op=transposed pad=1", CVY_DATA_NORMAL), "op=conv flip=1",
          "w_layout");
    plant(open_layer(""), "layout=nhwc w_layout=ohwi", "x_layout w_layout y_layout");
}

static void needless_conversion(void **state)
{
    (void)state;
    scene s = open_layer("");
    const int64_t count = cvy_view_elements(&s.reference.x), pixels = count / 2 / 12;
    convoy_tensors inputs = s.reference.inputs;
    float *x = scene_copy(&s, CVY_X, unchanged);
    for (int64_t i = 0; i < count; i++)
        x[i] =
            ((const float *)s.data.x)[(i / 12 / pixels * 12 + i % 12) * pixels + i / 12 % pixels];
    inputs.x = x;
    scene_compute_from(&s, NULL, &inputs);
    free(x);
    expect_and_close(&s, false, "x_layout", "but read as stated");
}

static void padding(void **state)
{
    (void)state;
    plant(open_layer("pad=1"), "pad=2 pad_end=0", "padding");
    plant(open_layer("pad=0 pad_end=1 stride=2"), "pad=1 pad_end=0", "padding");
    plant(open_layer("pad=1 " EPILOGUE), "pad_mode=reflect", "padding");
    plant(open_layer("pad=1 pad_mode=circular"), "pad_mode=zeros", "padding");
    plant(open_with("6", NULL, "op=avgpool kernel=3 pad=1", CVY_DATA_NORMAL), "count_pad=1",
          "padding");
}

static void dilation(void **state)
{
    (void)state;
    plant(open_layer("pad=1"), "dilation=2 pad=2", "dilation");
    plant(open_layer("pad=1"), "dilation=2 pad_end=3", "dilation");
    plant(open_layer("pad=2 dilation=2"), "dilation=1 pad=1", "dilation");
}

static void groups(void **state)
{
    (void)state;
    char halves[64];
    snprintf(halves, sizeof halves, "groups=2 w=6x6%.*s", 2 * rank, "x3x3x3");
    plant(open_layer(""), halves, "groups");
    scene s = open_with("12", "6x4", "groups=3 layout=nhwc", CVY_DATA_NORMAL);
    convoy_tensors inputs = s.reference.inputs;
    float *x = scene_copy(&s, CVY_X, unchanged);
    for (int64_t i = 0; i < cvy_view_elements(&s.reference.x); i++)
        x[i] = ((const float *)s.data.x)[i - i % 12 + i % 4 * 3 + i % 12 / 4];
    inputs.x = x;
    scene_compute_from(&s, NULL, &inputs);
    free(x);
    expect_and_close(&s, false, "groups", "inputs belong to the groups in turn");
}

static void missing_terms(void **state)
{
    (void)state;
    plant(open_layer(EPILOGUE), "bias=0", "bias");
    plant(open_layer(EPILOGUE), "scale=0", "scale");
    plant(open_layer(EPILOGUE), "residual=0", "residual");
    plant(open_layer(EPILOGUE), "act=none", "activation");
    plant(open_layer("bias=1"), "act=relu", "activation");
    plant(open_layer("act=gelu"), "act=silu", "activation");
}

static void doubled_and_late_terms(void **state)
{
    (void)state;
    scene s = open_layer(EPILOGUE);
    float *y = s.y, doubled[6];
    convoy_tensors inputs = s.reference.inputs;
    inputs.bias = doubled;
    for (int k = 0; k < CVY_COUNT(doubled); k++)
        doubled[k] = 2 * s.data.bias[k];
    scene_compute_from(&s, NULL, &inputs);
    assert_contains(scene_expect(&s, false, "bias")->text, "doubled");

    scene_compute(&s, "residual=0");
    for (int64_t i = 0; i < outputs(&s); i++)
        y[i] += ((const float *)s.data.residual)[i];
    assert_contains(scene_expect(&s, false, "residual")->text, "after the activation");

    scene_compute(&s, "bias=0");
    for (int64_t i = 0; i < outputs(&s); i++)
        y[i] += s.data.bias[cvy_point_at(&s.reference.y, i).at[1]];
    expect_and_close(&s, false, "bias", "after the activation");
}

static void nan_swallowed_or_spread(void **state)
{
    (void)state;
    scene s = open_layer("act=relu");
    float *y = s.y;
    ((float *)s.data.x)[0] = NAN;
    scene_compute(&s, NULL);
    y[1] = NAN;
    assert_contains(scene_expect(&s, true, "nan")->text, "spread");
    s.problem.math = CONVOY_MATH_DIRECT;
    scene_expect(&s, false, "nan");
    s.problem.math = CONVOY_MATH_FP32;
    y[outputs(&s) - 1] = NAN; /* in the other image */
    scene_expect(&s, false, "nan");

    scene_compute(&s, NULL);
    for (int64_t i = 0; i < outputs(&s); i++)
        y[i] = fmaxf(y[i], 0);
    assert_contains(scene_expect(&s, false, "nan")->text, "swallowed");
    memset(y, 0, 12 * sizeof *y);
    expect_and_close(&s, false, "nan", "first spread");
}

static float noise(int64_t i)
{
    return (float)(cvy_mix((uint64_t)i + 1) % 2001) / 1000 - 1;
}

static void overwrite(scene *s, int dim, int64_t first, float value, float noisy)
{
    for (int64_t i = 0; i < outputs(s); i++)
        if (cvy_point_at(&s->reference.y, i).at[dim] >= first)
            ((float *)s->y)[i] = value + noisy * noise(i);
}

static void unwritten(void **state)
{
    (void)state;
    scene s = open_layer("bias=1 act=relu");
    const int64_t width = s.reference.y.size[rank + 1];
    scene_compute(&s, NULL);
    overwrite(&s, 0, 1, 0, 0);
    assert_contains(scene_expect(&s, false, "unwritten")->text, "is zero in all of images 1");
    scene_compute(&s, NULL);
    overwrite(&s, 1, 4, NAN, 0);
    assert_contains(scene_expect(&s, false, "unwritten")->text, "is NaN in all of channels 4..5");
    scene_compute(&s, NULL);
    overwrite(&s, rank + 1, width - 1, 0, 3);
    assert_contains(scene_expect(&s, false, "unwritten")->text, "right ones in all of w=");
    assert_contains(scene_expect(&s, false, "unwritten")->text, "indexing fault looks the same");
    overwrite(&s, 0, 0, 0, 0);
    expect_and_close(&s, false, "unwritten", "is zero everywhere");
}

static void unexplained(void **state)
{
    (void)state;
    scene s = open_layer("bias=1");
    float *y = s.y;
    scene_compute(&s, NULL);
    y[0] += 0.01f;
    assert_contains(scene_expect(&s, false, "unexplained")->text, "y[n=0 k=0");
    for (int power = 0; power <= 4; power++) {
        scene_compute(&s, NULL);
        for (int64_t i = 0; i < outputs(&s); i++)
            y[i] += powf(0.1f, (float)power) * noise(i);
        scene_expect(&s, false, "unexplained");
    }
    scene_compute(&s, NULL);
    for (int64_t i = 0; i < outputs(&s) / 12; i++)
        y[i] *= 1.5f;
    scene_expect(&s, false, "unexplained");
    overwrite(&s, 0, 0, 0, 1);
    expect_and_close(&s, false, "unexplained", "everywhere");
}

static void causes_combine(void **state)
{
    (void)state;
    plant(open_layer("pad=1 " EPILOGUE), "flip=1 bias=0 pad_mode=replicate",
          "flipped_kernel padding bias");
    scene s = open_with("64", "4x64", "", CVY_DATA_UNIFORM);
    scene_round_inputs(&s, truncate_to_tf32, "flip=1");
    scene_expect(&s, false, "flipped_kernel tf32");
    ((float *)s.y)[7] += 1;
    scene_expect(&s, false, "flipped_kernel tf32 unexplained");
    scene_round_inputs(&s, round_to_bf16, "w_layout=ohwi");
    overwrite(&s, 1, 3, 0, 0);
    expect_and_close(&s, false, "bf16 w_layout unwritten", "");
}

static void one_wrong_output_among_too_many_to_recompute(void **state)
{
    (void)state;
    scene s = scene_open("x=1x2x300x300 w=4x2x1x1", CVY_DATA_NORMAL);
    scene_compute(&s, NULL);
    assert_contains(scene_expect(&s, true, "")->text, "of 360000 outputs");
    ((float *)s.y)[2 * 90000 + 123 * 300 + 45] += 0.001f;
    expect_and_close(&s, false, "unexplained", "[n=0 k=2 h=123 w=45]");
}

int main(void)
{
    const struct CMUnitTest each_rank[] = {
        cmocka_unit_test(right_results_have_no_cause),
        cmocka_unit_test(flipped_kernel),
        cmocka_unit_test(rounded_inputs),
        cmocka_unit_test(ties_are_told_apart),
        cmocka_unit_test(f16_shows_in_small_values_and_in_results),
        cmocka_unit_test(accumulator),
        cmocka_unit_test(transform),
        cmocka_unit_test(a_transform_may_tip_a_16_bit_rounding),
        cmocka_unit_test(layouts),
        cmocka_unit_test(needless_conversion),
        cmocka_unit_test(padding),
        cmocka_unit_test(dilation),
        cmocka_unit_test(groups),
        cmocka_unit_test(missing_terms),
        cmocka_unit_test(doubled_and_late_terms),
        cmocka_unit_test(nan_swallowed_or_spread),
        cmocka_unit_test(unwritten),
        cmocka_unit_test(unexplained),
        cmocka_unit_test(causes_combine),
    };
    const struct CMUnitTest once[] = {
        cmocka_unit_test(one_wrong_output_among_too_many_to_recompute)};
    int failed = cmocka_run_group_tests(once, NULL, NULL);
    for (rank = 1; rank <= CONVOY_MAX_RANK; rank++)
        failed += cmocka_run_group_tests(each_rank, NULL, NULL);
    return failed;
}
