/* The table of keys. */
#include "core/keys.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/capabilities.h"

static const char *const ops[] = {"conv", "transposed", "maxpool", "avgpool", NULL};
static const char *const passes[] = {"y", "dx", "dw", NULL};
const char *const cvy_flag_words[] = {"0", "1", NULL};
const char *const cvy_pad_mode_words[] = {"zeros",    "reflect",   "replicate",
                                          "circular", "symmetric", NULL};
const char *const cvy_act_words[] = {
    "none",      "relu",      "relu6",       "leaky_relu", "gelu", "silu",  "sigmoid", "tanh",
    "gelu_tanh", "hardswish", "hardsigmoid", "elu",        "mish", "prelu", "clip",    NULL};
const char *const cvy_dtype_words[] = {"f32", "f16", "bf16", "u8", "s8", "s32", NULL};
static const char *const operand_dtypes[] = {"", "f32", "f16", "bf16", "u8", "s8", "s32", NULL};
static const char *const layouts[] = {"", "nchw", "nhwc", NULL};
const char *const cvy_w_layout_words[] = {"oihw", "ohwi", "hwio", NULL};
const char *const cvy_math_words[] = {"fp32", "direct", "tf32", NULL};

_Static_assert(sizeof(convoy_op) == sizeof(int32_t), "choices are stored as 32-bit indices");

enum {
    CONV = 1 << CONVOY_OP_CONV,
    TRANSPOSED = 1 << CONVOY_OP_TRANSPOSED,
    AVGPOOL = 1 << CONVOY_OP_AVGPOOL,
    ALL = CVY_CONVOLUTIONS | CVY_POOLINGS
};

#define KEY(field, type, where)                                                                    \
    .name = #field, .kind = CVY_KEY_##type, .offset = offsetof(convoy_problem, field),             \
    .ops = (where)

const cvy_key cvy_keys[] = {
    {KEY(name, NAME, ALL), .label = true},
    {KEY(op, CHOICE, ALL), .words = ops},
    {KEY(pass, CHOICE, ALL), .words = passes},
    {KEY(x, DIMS, ALL), .most = CVY_MAX_ELEMENTS},
    {KEY(w, DIMS, CVY_CONVOLUTIONS), .least = 1, .most = CVY_MAX_WINDOW},
    {KEY(kernel, AXES, CVY_POOLINGS), .least = 1, .most = CVY_MAX_WINDOW},
    {KEY(stride, AXES, ALL), .usual = 1, .least = 1, .most = CVY_MAX_WINDOW},
    {KEY(pad, AXES, ALL), .most = CVY_MAX_WINDOW},
    {KEY(pad_end, AXES, ALL), .most = CVY_MAX_WINDOW},
    {KEY(pad_mode, CHOICE, CONV), .words = cvy_pad_mode_words},
    {KEY(output_padding, AXES, TRANSPOSED), .most = CVY_MAX_WINDOW},
    {KEY(dilation, AXES, ALL), .usual = 1, .least = 1, .most = CVY_MAX_WINDOW},
    {KEY(groups, NUMBER, CVY_CONVOLUTIONS), .usual = 1, .least = 1, .most = CVY_MAX_CHANNELS},
    {KEY(flip, CHOICE, CVY_CONVOLUTIONS), .words = cvy_flag_words},
    {KEY(ceil_mode, CHOICE, CVY_POOLINGS), .words = cvy_flag_words},
    {KEY(count_pad, CHOICE, AVGPOOL), .words = cvy_flag_words},
    {KEY(scale, CHOICE, ALL), .words = cvy_flag_words},
    {KEY(bias, CHOICE, ALL), .words = cvy_flag_words},
    {KEY(residual, CHOICE, ALL), .words = cvy_flag_words},
    {KEY(act, CHOICE, ALL), .words = cvy_act_words},
    {KEY(alpha, FLOAT, ALL)},
    {KEY(clip_min, FLOAT, ALL)},
    {KEY(clip_max, FLOAT, ALL)},
    {KEY(pre_scale, CHOICE, ALL), .words = cvy_flag_words},
    {KEY(pre_bias, CHOICE, ALL), .words = cvy_flag_words},
    {KEY(pre_per_image, CHOICE, ALL), .words = cvy_flag_words},
    {KEY(pre_act, CHOICE, ALL), .words = cvy_act_words},
    {KEY(pre_alpha, FLOAT, ALL)},
    {KEY(statistics, CHOICE, ALL), .words = cvy_flag_words},
    {KEY(dtype, CHOICE, ALL), .words = cvy_dtype_words},
    {KEY(w_dtype, CHOICE, CVY_CONVOLUTIONS), .words = operand_dtypes},
    {KEY(y_dtype, CHOICE, ALL), .words = operand_dtypes},
    {KEY(residual_dtype, CHOICE, ALL), .words = operand_dtypes},
    {KEY(sum_bias, CHOICE, CVY_CONVOLUTIONS), .words = cvy_flag_words},
    {KEY(x_scale, FLOAT, ALL), .usual = 1},
    {KEY(x_zero, NUMBER, ALL), .least = INT8_MIN, .most = UINT8_MAX},
    {KEY(w_zero, NUMBER, CVY_CONVOLUTIONS), .least = INT8_MIN, .most = UINT8_MAX},
    {KEY(y_scale, FLOAT, ALL), .usual = 1},
    {KEY(y_zero, NUMBER, ALL), .least = INT8_MIN, .most = UINT8_MAX},
    {KEY(residual_scale, FLOAT, ALL), .usual = 1},
    {KEY(residual_zero, NUMBER, ALL), .least = INT8_MIN, .most = UINT8_MAX},
    {KEY(layout, CHOICE, ALL), .words = layouts},
    {KEY(y_layout, CHOICE, ALL), .words = layouts},
    {KEY(w_layout, CHOICE, CVY_CONVOLUTIONS), .words = cvy_w_layout_words},
    {KEY(x_strides, DIMS, ALL), .most = CVY_MAX_ELEMENTS},
    {KEY(y_strides, DIMS, ALL), .most = CVY_MAX_ELEMENTS},
    {KEY(residual_strides, DIMS, ALL), .most = CVY_MAX_ELEMENTS},
    {KEY(math, CHOICE, ALL), .words = cvy_math_words},
    {KEY(count, NUMBER, ALL), .usual = 1, .least = 1, .most = CVY_MAX_ELEMENTS, .label = true},
    {KEY(seconds, DOUBLE, ALL), .label = true},
};

const char *cvy_op_name(convoy_op op)
{
    return ops[op];
}

const char *cvy_pass_name(convoy_pass pass)
{
    return passes[pass];
}

const char *cvy_dtype_name(convoy_dtype dtype)
{
    return cvy_dtype_words[dtype];
}

const char *cvy_math_name(convoy_math math)
{
    return cvy_math_words[math];
}

const char *cvy_act_name(convoy_act act)
{
    return cvy_act_words[act];
}

const char *cvy_pad_mode_name(convoy_pad_mode mode)
{
    return cvy_pad_mode_words[mode];
}

cvy_numbers_text cvy_join(const int64_t *numbers, int count)
{
    cvy_numbers_text joined = {""};
    size_t used = 0;
    for (int i = 0; i < count; i++)
        used += (size_t)snprintf(joined.text + used, sizeof joined.text - used, "%s%" PRId64,
                                 i ? "x" : "", numbers[i]);
    return joined;
}
