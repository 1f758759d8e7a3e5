/* Departures that the diagnosis must fit rather than guess, and its advice, at ranks 1 to 3. */
#include <stdlib.h>

#include "core/arith.h"
#include "core/element.h"
#include "tests/planted.h"
#include "tests/test.h"

enum { CHANNELS = 12 };

/* A test runs once for each rank. */
static int rank;

static scene open_layer(const char *keys)
{
    return scene_at_rank(rank, "12", "12x12", keys, CVY_DATA_NORMAL);
}

static void expect_and_close(scene *s, const char *causes, const char *words)
{
    assert_contains(scene_expect(s, false, causes)->text, words);
    scene_close(s);
}

/* Each channel's scale is off by up to `factor` of itself, and its bias by up to `offset`. */
static scene fold_wrongly(const char *keys, const char *really, float factor, float offset)
{
    scene s = open_layer(keys);
    float scale[CHANNELS], bias[CHANNELS];
    for (int k = 0; k < CHANNELS; k++) {
        scale[k] = (s.data.scale ? s.data.scale[k] : 1) * (1 + factor * (float)(k + 1) / CHANNELS);
        bias[k] =
            (s.data.bias ? s.data.bias[k] : 0) + offset * (float)(k * 5 % CHANNELS + 1) / CHANNELS;
    }
    convoy_tensors inputs = s.reference.inputs;
    inputs.scale = scale;
    inputs.bias = bias;
    float *x = NULL, *w = NULL;
    if (s.problem.math == CONVOY_MATH_TF32) {
        inputs.x = x = scene_copy(&s, CVY_X, round_to_tf32_even);
        inputs.w = w = scene_copy(&s, CVY_W_TENSOR, round_to_tf32_even);
    }
    scene_compute_from(&s, really, &inputs);
    free(x);
    free(w);
    return s;
}

static void a_factor_and_an_offset_for_each_channel(void **state)
{
    static const struct {
        const char *keys, *really;
        float factor, offset;
        const char *causes, *words;
    } cases[] = {
        {"scale=1 bias=1", "", 0, 0.5f, "bias",
         "each channel is off by a constant from 0.0417 to 0.5."},
        {"", "scale=1 bias=1", 0, -2, "bias", "each channel is off by a constant"},
        {"scale=1 bias=1", "", -0.001f, 0, "scale", "by a factor from 0.999 to 0.99992."},
        {"scale=1 bias=1 residual=1 act=relu", "", 0.002f, 0.001f, "bias scale", "epsilon"},
        {"bias=1 act=silu", "scale=1", 0.3f, 0.2f, "bias scale", ""},
        {"bias=1 act=tanh", "scale=1", 0.3f, 0, "scale", ""},
        {"scale=1 bias=1 dtype=bf16", "", 0, 1, "bias", ""},
        {"scale=1 bias=1 math=tf32", "", 0.2f, 0.2f, "tf32 bias scale", ""},
        {"scale=1 bias=1", "flip=1", 0, 0.05f, "flipped_kernel bias", ""},
    };
    (void)state;
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        scene s = fold_wrongly(cases[i].keys, cases[i].really, cases[i].factor, cases[i].offset);
        expect_and_close(&s, cases[i].causes, cases[i].words);
    }
}

static void a_channel_that_relu_clips_is_not_unwritten(void **state)
{
    (void)state;
    scene s = fold_wrongly("scale=1 bias=1 act=relu", "", 0, 0.5f);
    for (int64_t i = 0; i < cvy_view_elements(&s.reference.y); i++)
        if (cvy_point_at(&s.reference.y, i).at[1] == 4)
            ((float *)s.y)[i] = 0;
    expect_and_close(&s, "bias", "off by a constant");
}

static void any_leaky_slope(void **state)
{
    static const char *const stated[] = {"act=leaky_relu", "bias=1 act=relu", "dtype=f16"};
    (void)state;
    for (int i = 0; i < CVY_COUNT(stated); i++) {
        scene s = open_layer(stated[i]);
        scene_compute(&s, "act=leaky_relu alpha=0.137");
        expect_and_close(&s, "activation", "alpha=0.137.");
    }
}

static int64_t reversed(int64_t c)
{
    return CHANNELS - 1 - c;
}

static int64_t scrambled(int64_t c)
{
    return (5 * c + 3) % CHANNELS;
}

static int64_t swapped(int64_t c)
{
    return c == 2 ? 7 : c == 7 ? 2 : c;
}

static float *reorder(const float *from, const cvy_view *view, int axis, int64_t (*source)(int64_t))
{
    float *to = calloc((size_t)cvy_view_elements(view), sizeof *to);
    for (int64_t i = 0; i < cvy_view_elements(view); i++) {
        cvy_point point = cvy_point_at(view, i);
        float *element = to + cvy_point_offset(view, &point);
        point.at[axis] = source(point.at[axis]);
        *element = from[cvy_point_offset(view, &point)];
    }
    return to;
}

static void any_order_of_channels(void **state)
{
    static const struct {
        const char *keys;
        cvy_role role;
        int64_t (*source)(int64_t);
        const char *words;
    } cases[] = {
        {"bias=1", CVY_X, reversed, "x's channels are reversed"},
        {"pad=1 scale=1 bias=1 act=relu", CVY_X, scrambled,
         "x's channels are in the order 3, 8, 1,"},
        {"op=transposed stride=2 layout=nhwc", CVY_X, swapped, "x's channels 2 and 7 are swapped"},
        {"bias=1", CVY_Y, reversed, "y's channels are reversed"},
        {"bias=1 act=relu", CVY_Y, scrambled, "y's channels are in the order 3, 8, 1,"},
        {"bias=1", CVY_W_TENSOR, swapped, "w's filters 2 and 7 are swapped"},
    };
    (void)state;
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        scene s = open_layer(cases[i].keys);
        const cvy_reference *r = &s.reference;
        convoy_tensors inputs = r->inputs;
        float *copy = NULL;
        if (cases[i].role == CVY_X)
            inputs.x = copy = reorder(inputs.x, &r->x, 1, cases[i].source);
        if (cases[i].role == CVY_W_TENSOR)
            inputs.w = copy = reorder(inputs.w, &r->w, 0, cases[i].source);
        scene_compute_from(&s, NULL, &inputs);
        if (cases[i].role == CVY_Y) {
            copy = s.y;
            s.y = reorder(copy, &r->y, 1, cases[i].source);
        }
        free(copy);
        expect_and_close(&s, "channel_order", cases[i].words);
    }
}

static void symmetric_padding(void **state)
{
    (void)state;
    scene s = open_layer("pad=2 pad_mode=reflect");
    scene_compute(&s, "pad_mode=symmetric");
    expect_and_close(&s, "padding", "a mirror that repeats the edge (pad_mode=symmetric)");
}

static void swapped_channel_axes(void **state)
{
    (void)state;
    scene s = open_layer("op=transposed pad=1");
    scene_compute(&s, "op=conv");
    expect_and_close(&s, "flipped_kernel w_layout", "two channel axes swapped");
}

static void advice_names_no_key_that_the_op_refuses(void **state)
{
    (void)state;
    scene s = open_layer("op=transposed stride=2 pad=1");
    scene_compute(&s, "pad=0 pad_end=2");
    const char *text = scene_expect(&s, false, "padding")->text;
    assert_false(strstr(text, "pad=same") || strstr(text, "pad_mode=") ||
                 strstr(text, "count_pad="));
    scene_close(&s);

    s = scene_at_rank(rank, "6", NULL, "op=avgpool kernel=3 pad=1", CVY_DATA_NORMAL);
    s.reference.problem.pad_mode = CONVOY_PAD_CIRCULAR;
    for (int64_t i = 0; i < cvy_view_elements(&s.reference.y); i++) {
        const cvy_point point = cvy_point_at(&s.reference.y, i);
        ((float *)s.y)[i] = (float)cvy_reference_at(&s.reference, &point).value;
    }
    assert_null(strstr(scene_expect(&s, false, "padding")->text, "pad_mode="));
    expect_and_close(&s, "padding", "count_pad=1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_factor_and_an_offset_for_each_channel),
        cmocka_unit_test(a_channel_that_relu_clips_is_not_unwritten),
        cmocka_unit_test(any_leaky_slope),
        cmocka_unit_test(any_order_of_channels),
        cmocka_unit_test(symmetric_padding),
        cmocka_unit_test(swapped_channel_axes),
        cmocka_unit_test(advice_names_no_key_that_the_op_refuses),
    };
    int failed = 0;
    for (rank = 1; rank <= CONVOY_MAX_RANK; rank++)
        failed += cmocka_run_group_tests(tests, NULL, NULL);
    return failed;
}
