/* Checks a problem and puts it in normal form. */
#include "core/shape.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/arith.h"
#include "core/keys.h"
#include "core/quantization.h"

#define DIMS_TEXT(p, field) cvy_join((p)->field, (p)->rank + 2).text
#define AXES_TEXT(p, field) cvy_join((p)->field, (p)->rank).text

static bool all_equal(const int64_t *numbers, int count, int64_t value)
{
    for (int i = 0; i < count; i++)
        if (numbers[i] != value)
            return false;
    return true;
}

static bool check_choice(const cvy_key *key, const convoy_problem *p, cvy_reason *why)
{
    int32_t value, choices = 0;
    memcpy(&value, cvy_key_field(key, p), sizeof value);
    while (key->words[choices])
        choices++;
    if (value < 0 || value >= choices)
        return cvy_decline(why, "%s is %d, which is none of its values", key->name, (int)value);
    if (value != 0 && !(key->ops >> p->op & 1))
        return cvy_decline(why, "%s=%s does not apply to op=%s", key->name, key->words[value],
                           cvy_op_name(p->op));
    return true;
}

/* Also turns zeros into the default, and clears the entries beyond the rank. */
static bool check_numbers(const cvy_key *key, convoy_problem *p, cvy_reason *why)
{
    int64_t *numbers = cvy_key_field(key, p);
    const int count = cvy_key_numbers(key, p->rank);
    for (int i = 0; i < cvy_key_numbers(key, CONVOY_MAX_RANK); i++)
        numbers[i] = i >= count ? 0 : numbers[i] ? numbers[i] : key->usual;
    if (!(key->ops >> p->op & 1)) {
        const bool repeats_w =
            numbers == p->kernel && !memcmp(p->kernel, p->w + 2, sizeof p->kernel);
        return repeats_w || all_equal(numbers, count, key->usual) ||
               cvy_decline(why, "%s=%s does not apply to op=%s", key->name,
                           cvy_join(numbers, count).text, cvy_op_name(p->op));
    }
    if (key->least > 0 && all_equal(numbers, count, 0))
        return cvy_decline(why, "op=%s needs %s=", cvy_op_name(p->op), key->name);
    for (int i = 0; i < count; i++)
        if (numbers[i] < key->least || numbers[i] > key->most)
            return cvy_decline(why, "%s=%s: each number must be from %" PRId64 " to %" PRId64,
                               key->name, cvy_join(numbers, count).text, key->least, key->most);
    return true;
}

static bool check_keys(convoy_problem *p, cvy_reason *why)
{
    if (p->rank < 1 || p->rank > CONVOY_MAX_RANK)
        return cvy_decline(why, "rank is %d: x needs 1 to 3 spatial axes", (int)p->rank);
    for (const cvy_key *key = cvy_keys; key < cvy_keys + CVY_KEY_COUNT; key++) {
        const bool numeric =
            key->kind == CVY_KEY_NUMBER || key->kind == CVY_KEY_DIMS || key->kind == CVY_KEY_AXES;
        if (key->kind == CVY_KEY_CHOICE && !check_choice(key, p, why))
            return false;
        if (numeric && !check_numbers(key, p, why))
            return false;
    }
    if (p->layout == CONVOY_LAYOUT_DEFAULT)
        p->layout = CONVOY_LAYOUT_NCHW;
    if (p->y_layout == CONVOY_LAYOUT_DEFAULT)
        p->y_layout = p->layout;
    return true;
}

static bool check_labels(convoy_problem *p, cvy_reason *why)
{
    const size_t length = strnlen(p->name, sizeof p->name);
    if (length == sizeof p->name)
        return cvy_decline(why, "name is longer than %zu bytes", sizeof p->name - 1);
    memset(p->name + length, 0, sizeof p->name - length);
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)p->name[i] <= ' ' || p->name[i] == 0x7f)
            return cvy_decline(why, "name holds a space or a control character at byte %zu", i + 1);
    if (!isfinite(p->seconds) || p->seconds < 0)
        return cvy_decline(why, "seconds=%g must be a time of 0 or more", p->seconds);
    return true;
}

/* `prefix` starts the names of the two keys. */
static bool check_alpha(const char *prefix, convoy_act act, float *alpha, cvy_reason *why)
{
    if (*alpha == 0)
        *alpha = cvy_default_alpha(act);
    if (!isfinite(*alpha))
        return cvy_decline(why, "%salpha=%g must be finite", prefix, *alpha);
    return *alpha == cvy_default_alpha(act) || cvy_act_has_alpha(act) ||
           cvy_decline(why, "%salpha=%g needs %sact=leaky_relu or elu", prefix, *alpha, prefix);
}

static bool check_activations(convoy_problem *p, cvy_reason *why)
{
    if (p->act != CONVOY_ACT_CLIP && (p->clip_min != 0 || p->clip_max != 0))
        return cvy_decline(why, "clip_min and clip_max need act=clip");
    if (!(p->clip_min <= p->clip_max))
        return cvy_decline(why, "clip_min=%g must be at most clip_max=%g", p->clip_min,
                           p->clip_max);
    if (p->pre_act == CONVOY_ACT_PRELU || p->pre_act == CONVOY_ACT_CLIP)
        return cvy_decline(why, "%s can be act, but not pre_act", cvy_act_name(p->pre_act));
    if (p->pre_per_image && !p->pre_scale && !p->pre_bias)
        return cvy_decline(why, "pre_per_image=1 needs pre_scale=1 or pre_bias=1");
    return check_alpha("", p->act, &p->alpha, why) &&
           check_alpha("pre_", p->pre_act, &p->pre_alpha, why);
}

static bool check_pass(const convoy_problem *p, cvy_reason *why)
{
    if (p->pass == CONVOY_PASS_DW && cvy_is_pooling(p->op))
        return cvy_decline(why, "pass=dw does not apply to op=%s, which has no weights",
                           cvy_op_name(p->op));
    const char *extra = p->scale                               ? "scale"
                        : p->bias && p->pass != CONVOY_PASS_DW ? "bias"
                        : p->residual                          ? "residual"
                        : p->act                               ? "act"
                        : p->pre_scale                         ? "pre_scale"
                        : p->pre_bias                          ? "pre_bias"
                        : p->pre_act                           ? "pre_act"
                        : p->statistics                        ? "statistics"
                                                               : NULL;
    return p->pass == CONVOY_PASS_Y || !extra ||
           cvy_decline(why, "%s does not apply to pass=%s", extra, cvy_pass_name(p->pass));
}

static bool check_channels(const convoy_problem *p, cvy_reason *why)
{
    const int64_t channels = p->x[1];
    for (int i = 1; i < p->rank + 2; i++)
        if (p->x[i] == 0)
            return cvy_decline(why, "x=%s: only the batch may be empty", DIMS_TEXT(p, x));
    if (channels > CVY_MAX_CHANNELS)
        return cvy_decline(why, "x=%s has more than the limit of %" PRId64 " channels",
                           DIMS_TEXT(p, x), CVY_MAX_CHANNELS);
    if (p->op == CONVOY_OP_CONV && p->w[1] * p->groups != channels) {
        cvy_reason hint = {""};
        if (channels % p->w[1] == 0)
            cvy_explain(&hint, " (did you mean groups=%" PRId64 "?)", channels / p->w[1]);
        return cvy_decline(why,
                           "w=%s has %" PRId64 " input channels, but x=%s has %" PRId64
                           " and groups=%" PRId64 "%s",
                           DIMS_TEXT(p, w), p->w[1], DIMS_TEXT(p, x), channels, p->groups,
                           hint.text);
    }
    if (p->op == CONVOY_OP_TRANSPOSED && p->w[0] != channels)
        return cvy_decline(why,
                           "w=%s has %" PRId64 " input channels, but x=%s has %" PRId64
                           " (a transposed layer's w is C x K/groups x kernel)",
                           DIMS_TEXT(p, w), p->w[0], DIMS_TEXT(p, x), channels);
    if (p->w[0] % p->groups != 0)
        return cvy_decline(why, "groups=%" PRId64 " does not divide the first axis of w=%s",
                           p->groups, DIMS_TEXT(p, w));
    if (p->op == CONVOY_OP_TRANSPOSED && p->w[1] * p->groups > CVY_MAX_CHANNELS)
        return cvy_decline(why,
                           "w=%s and groups=%" PRId64 " pass the limit of %" PRId64 " channels",
                           DIMS_TEXT(p, w), p->groups, CVY_MAX_CHANNELS);
    return true;
}

static bool check_window(convoy_problem *p, cvy_reason *why)
{
    int64_t taps = 1;
    if (!cvy_is_pooling(p->op))
        memcpy(p->kernel, p->w + 2, sizeof p->kernel);
    for (int a = 0; a < p->rank; a++) {
        taps *= p->kernel[a];
        if (taps > CVY_MAX_WINDOW || cvy_window_extent(p, a) > CVY_MAX_WINDOW)
            return cvy_decline(why, "a kernel of %s with dilation=%s passes the limit of %" PRId64,
                               AXES_TEXT(p, kernel), AXES_TEXT(p, dilation), CVY_MAX_WINDOW);
        if (p->output_padding[a] >= cvy_max(p->stride[a], p->dilation[a]))
            return cvy_decline(why, "output_padding=%s must be below stride=%s or dilation=%s",
                               AXES_TEXT(p, output_padding), AXES_TEXT(p, stride),
                               AXES_TEXT(p, dilation));
        if (p->op == CONVOY_OP_TRANSPOSED && p->x[a + 2] > CVY_MAX_ELEMENTS / p->stride[a])
            return cvy_decline(why, "x=%s and stride=%s pass the limit of %" PRId64 " outputs",
                               DIMS_TEXT(p, x), AXES_TEXT(p, stride), CVY_MAX_ELEMENTS);
    }
    return true;
}

static bool resolve_padding(convoy_problem *p, cvy_reason *why)
{
    if ((unsigned)p->padding > CONVOY_PADDING_CAUSAL)
        return cvy_decline(why, "padding is %d, which is none of its values", (int)p->padding);
    if (p->padding != CONVOY_PADDING_UNEVEN && !all_equal(p->pad_end, p->rank, 0))
        return cvy_decline(why, "pad_end=%s needs CONVOY_PADDING_UNEVEN", AXES_TEXT(p, pad_end));
    if (p->padding >= CONVOY_PADDING_SAME) {
        const char *word = p->padding == CONVOY_PADDING_SAME ? "same" : "causal";
        if (p->op == CONVOY_OP_TRANSPOSED)
            return cvy_decline(why, "pad=%s does not apply to op=transposed", word);
        if (!all_equal(p->pad, p->rank, 0))
            return cvy_decline(why, "pad is both %s and %s", word, AXES_TEXT(p, pad));
    }
    for (int a = 0; a < p->rank; a++) {
        const int64_t size = p->x[a + 2], extent = cvy_window_extent(p, a);
        if (p->padding == CONVOY_PADDING_EVEN) {
            p->pad_end[a] = p->pad[a];
        } else if (p->padding == CONVOY_PADDING_CAUSAL) {
            p->pad[a] = extent - 1;
        } else if (p->padding == CONVOY_PADDING_SAME) {
            const int64_t last_start = (size - 1) / p->stride[a] * p->stride[a];
            const int64_t total = cvy_max(0, last_start + extent - size);
            p->pad[a] = total / 2;
            p->pad_end[a] = total - total / 2;
        }
    }
    p->padding = CONVOY_PADDING_UNEVEN;
    return true;
}

static bool check_outputs(const convoy_problem *p, cvy_reason *why)
{
    for (int a = 0; a < p->rank; a++) {
        if (p->pad_mode == CONVOY_PAD_REFLECT && cvy_max(p->pad[a], p->pad_end[a]) >= p->x[a + 2])
            return cvy_decline(why,
                               "pad_mode=reflect needs pad=%s and pad_end=%s shorter than x=%s",
                               AXES_TEXT(p, pad), AXES_TEXT(p, pad_end), DIMS_TEXT(p, x));
        if (p->pad_mode == CONVOY_PAD_SYMMETRIC && cvy_max(p->pad[a], p->pad_end[a]) > p->x[a + 2])
            return cvy_decline(why,
                               "pad_mode=symmetric needs pad=%s and pad_end=%s no longer than x=%s",
                               AXES_TEXT(p, pad), AXES_TEXT(p, pad_end), DIMS_TEXT(p, x));
        if (cvy_output_size(p, a) < 1)
            return cvy_decline(why,
                               "the output is empty on spatial axis %d: x=%s, kernel %s, "
                               "dilation=%s, pad=%s, pad_end=%s",
                               a + 1, DIMS_TEXT(p, x), AXES_TEXT(p, kernel), AXES_TEXT(p, dilation),
                               AXES_TEXT(p, pad), AXES_TEXT(p, pad_end));
    }
    return true;
}

/* Sizes are checked in double, before anything multiplies them as integers. */
static bool check_elements(const char *tensor, const int64_t *size, int dims, cvy_reason *why)
{
    double elements = 1;
    for (int i = 0; i < dims; i++)
        elements *= (double)cvy_max(size[i], 1);
    return elements <= (double)CVY_MAX_ELEMENTS ||
           cvy_decline(why, "%s=%s has more than the limit of %" PRId64 " elements", tensor,
                       cvy_join(size, dims).text, CVY_MAX_ELEMENTS);
}

/* True where each axis steps over all the axes with smaller strides. */
static bool elements_are_distinct(const cvy_view *view)
{
    for (int i = 0; i < view->dims; i++) {
        int64_t inner_reach = 0;
        for (int j = 0; j < view->dims; j++)
            if (j != i && view->stride[j] <= view->stride[i])
                inner_reach += (view->size[j] - 1) * view->stride[j];
        if (view->size[i] > 1 && view->stride[i] <= inner_reach)
            return false;
    }
    return true;
}

/* Checks the strides of a view, and clears them if they only repeat the default. */
static bool check_view(convoy_problem *p, cvy_role role, const char *key, int64_t *strides,
                       cvy_reason *why)
{
    if (all_equal(strides, CONVOY_MAX_DIMS, 0))
        return true;
    const cvy_view view = cvy_view_of(p, role);
    memset(strides, 0, sizeof view.stride);
    const cvy_view usual = cvy_view_of(p, role);
    double span = 1;
    bool differs = false;
    for (int i = 0; i < view.dims; i++) {
        span += (double)cvy_max(view.size[i] - 1, 0) * (double)view.stride[i];
        differs |= view.size[i] > 1 && view.stride[i] != usual.stride[i];
    }
    if (span > (double)CVY_MAX_ELEMENTS)
        return cvy_decline(why, "%s=%s spans more than the limit of %" PRId64 " elements", key,
                           cvy_join(view.stride, view.dims).text, CVY_MAX_ELEMENTS);
    if (role == cvy_result_role(p->pass) && view.size[0] > 0 && !elements_are_distinct(&view))
        return cvy_decline(why, "%s=%s makes elements of %s, which is %s, overlap", key,
                           cvy_join(view.stride, view.dims).text, cvy_pass_name(p->pass),
                           cvy_join(view.size, view.dims).text);
    if (role == CVY_RESIDUAL && !p->residual)
        return cvy_decline(why, "%s=%s needs residual=1", key,
                           cvy_join(view.stride, view.dims).text);
    if (differs)
        memcpy(strides, view.stride, sizeof view.stride);
    return true;
}

static bool check_tensors(convoy_problem *p, cvy_reason *why)
{
    int64_t y[CONVOY_MAX_DIMS];
    const int dims = p->rank + 2;
    cvy_output_shape(p, y);
    return check_elements("x", p->x, dims, why) && check_elements("w", p->w, dims, why) &&
           check_elements("y", y, dims, why) &&
           check_view(p, CVY_X, "x_strides", p->x_strides, why) &&
           check_view(p, CVY_Y, "y_strides", p->y_strides, why) &&
           check_view(p, CVY_RESIDUAL, "residual_strides", p->residual_strides, why);
}

convoy_status cvy_normalise(const convoy_problem *given, convoy_problem *normal, cvy_reason *why)
{
    convoy_problem p = *given;
    p.size = sizeof p;
    if (!check_keys(&p, why) || !check_labels(&p, why) || !check_activations(&p, why) ||
        !check_pass(&p, why) || !check_channels(&p, why) || !check_window(&p, why) ||
        !resolve_padding(&p, why) || !check_outputs(&p, why) || !check_tensors(&p, why) ||
        !cvy_check_quantization(&p, why))
        return CONVOY_ERROR_INVALID;
    *normal = p;
    return CONVOY_OK;
}
