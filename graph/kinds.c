/* The tables of node kinds and keys. */
#include "graph/kinds.h"

#include <string.h>

#include "core/shape.h"
#include "core/text.h"

#define WINDOW "stride pad pad_end dilation"

const cvy_node_kind cvy_node_kinds[] = {
    [CONVOY_NODE_INPUT] = {"input", "", "shape dtype"},
    [CONVOY_NODE_PARAMETER] = {"parameter", "", "shape dtype w_layout zero"},
    [CONVOY_NODE_NUMBER] = {"number", "", "number"},
    [CONVOY_NODE_CONV] = {"conv", "twC", WINDOW " padding pad_mode groups"},
    [CONVOY_NODE_TRANSPOSED] = {"transposed", "twC", WINDOW " padding output_padding groups"},
    [CONVOY_NODE_MAXPOOL] = {"maxpool", "t", WINDOW " padding kernel ceil_mode"},
    [CONVOY_NODE_AVGPOOL] = {"avgpool", "t", WINDOW " padding kernel ceil_mode count_pad"},
    [CONVOY_NODE_GLOBAL_MAXPOOL] = {"global_maxpool", "t", ""},
    [CONVOY_NODE_GLOBAL_AVGPOOL] = {"global_avgpool", "t", ""},
    [CONVOY_NODE_ADD] = {"add", "aa", ""},
    [CONVOY_NODE_SUBTRACT] = {"subtract", "aa", ""},
    [CONVOY_NODE_MULTIPLY] = {"multiply", "aa", ""},
    [CONVOY_NODE_DIVIDE] = {"divide", "ac", ""},
    [CONVOY_NODE_SQRT] = {"sqrt", "c", ""},
    [CONVOY_NODE_ACTIVATION] = {"activation", "tC", "act alpha clip_min clip_max"},
    [CONVOY_NODE_BATCH_NORM] = {"batch_norm", "tccCC", "epsilon"},
    [CONVOY_NODE_GROUP_NORM] = {"group_norm", "tCC", "groups epsilon"},
    [CONVOY_NODE_LAYER_NORM] = {"layer_norm", "tCC", "epsilon"},
    [CONVOY_NODE_RMS_NORM] = {"rms_norm", "tC", "epsilon"},
    [CONVOY_NODE_PAD] = {"pad", "t", WINDOW " padding pad_mode kernel"},
    [CONVOY_NODE_UPSAMPLE] = {"upsample", "t", "stride"},
    [CONVOY_NODE_PIXEL_SHUFFLE] = {"pixel_shuffle", "t", "stride"},
    [CONVOY_NODE_CONCAT] = {"concat", "t*", "axis"},
    [CONVOY_NODE_SLICE] = {"slice", "t", "axis start end"},
    [CONVOY_NODE_QUANTIZE] = {"quantize", "t", "dtype scale zero"},
    [CONVOY_NODE_DEQUANTIZE] = {"dequantize", "tT", "scale zero"},
};

static const char *const paddings[] = {"even", "uneven", "same", "causal", NULL};
static const char *const axes[] = {"0", "1", "2", "3", "4", NULL};

#define KEY(field, type)                                                                           \
    .name = #field, .kind = CVY_KEY_##type, .offset = offsetof(convoy_node, field)

const cvy_key cvy_node_keys[] = {
    {KEY(shape, DIMS), .most = CVY_MAX_ELEMENTS},
    {KEY(dtype, CHOICE), .words = cvy_dtype_words},
    {KEY(w_layout, CHOICE), .words = cvy_w_layout_words},
    {KEY(number, FLOAT)},
    {KEY(kernel, AXES), .usual = 1, .least = 1, .most = CVY_MAX_WINDOW},
    {KEY(stride, AXES), .usual = 1, .least = 1, .most = CVY_MAX_WINDOW},
    {KEY(padding, CHOICE), .words = paddings},
    {KEY(pad, AXES), .most = CVY_MAX_WINDOW},
    {KEY(pad_end, AXES), .most = CVY_MAX_WINDOW},
    {KEY(pad_mode, CHOICE), .words = cvy_pad_mode_words},
    {KEY(output_padding, AXES), .most = CVY_MAX_WINDOW},
    {KEY(dilation, AXES), .usual = 1, .least = 1, .most = CVY_MAX_WINDOW},
    {KEY(groups, NUMBER), .usual = 1, .least = 1, .most = CVY_MAX_CHANNELS},
    {KEY(ceil_mode, CHOICE), .words = cvy_flag_words},
    {KEY(count_pad, CHOICE), .words = cvy_flag_words},
    {KEY(act, CHOICE), .words = cvy_act_words},
    {KEY(alpha, FLOAT)},
    {KEY(clip_min, FLOAT)},
    {KEY(clip_max, FLOAT)},
    {KEY(epsilon, FLOAT)},
    {KEY(axis, CHOICE), .words = axes},
    {KEY(start, NUMBER), .least = INT64_MIN, .most = INT64_MAX},
    {KEY(end, NUMBER), .least = INT64_MIN, .most = INT64_MAX},
    {KEY(scale, FLOAT)},
    {KEY(zero, NUMBER), .least = INT8_MIN, .most = UINT8_MAX},
};

bool cvy_node_key_applies(const cvy_key *key, convoy_node_kind kind)
{
    return cvy_is_one_of(key->name, strlen(key->name), cvy_node_kinds[kind].keys);
}

size_t cvy_node_key_bytes(const cvy_key *key)
{
    if (key->kind == CVY_KEY_CHOICE || key->kind == CVY_KEY_FLOAT)
        return sizeof(int32_t);
    return sizeof(int64_t) * (size_t)cvy_key_numbers(key, CONVOY_MAX_RANK);
}

bool cvy_node_key_is_set(const cvy_key *key, const convoy_node *node)
{
    static const int64_t zeros[CONVOY_MAX_DIMS];
    return memcmp(cvy_node_field(key, node), zeros, cvy_node_key_bytes(key)) != 0;
}
