/* Norms, as operators and as exporters spell them out. */
#include <string.h>

#include "plugins/onnxruntime/operators.h"
#include "plugins/onnxruntime/sizes.h"

/* Reads x, and the node's inputs in this order as values for each channel. */
static bool normalise(cvy_ort_unit *u, convoy_node norm, const cvy_ort_form *form, int count,
                      const int *order)
{
    convoy_value operands[5] = {cvy_ort_read(u, u->node->inputs[0], form)};
    for (int i = 0; i < count; i++)
        operands[1 + i] =
            cvy_ort_vector(u, cvy_ort_input(u->node, order[i]), form->shape[CVY_ORT_CHANNELS]);
    norm.epsilon = cvy_ort_float(u->node, "epsilon", 1e-5f);
    return cvy_ort_give(u, 0, cvy_ort_add(u, norm, 1 + count, operands), form);
}

bool cvy_ort_batch_norm(cvy_ort_unit *u, const cvy_ort_node *node)
{
    cvy_ort_form form;
    if (node->output_count > 1 || cvy_ort_int(node, "training_mode", 0))
        return cvy_ort_decline(u, "it is in training mode");
    return cvy_ort_form_with_channels(u, node->inputs[0], 1, &form) &&
           normalise(u, (convoy_node){.kind = CONVOY_NODE_BATCH_NORM}, &form, 4,
                     (int[]){3, 4, 1, 2});
}

bool cvy_ort_group_norm(cvy_ort_unit *u, const cvy_ort_node *node)
{
    cvy_ort_form form;
    if (!cvy_ort_image_form(u, node->inputs[0], &form))
        return false;
    convoy_node norm = {.kind = CONVOY_NODE_GROUP_NORM, .groups = form.shape[CVY_ORT_CHANNELS]};
    if (cvy_ort_is(node, "GroupNormalization"))
        norm.groups = cvy_ort_int(node, "num_groups", 0);
    if (norm.groups < 1)
        return cvy_ort_decline(u, "it has no groups");
    return normalise(u, norm, &form, 2, (int[]){1, 2});
}

bool cvy_ort_layer_norm(cvy_ort_unit *u, const cvy_ort_node *node)
{
    const bool rms = cvy_ort_is(node, "RMSNormalization");
    const int64_t axis = cvy_ort_int(node, "axis", -1);
    cvy_ort_form form;
    if (!cvy_ort_form_with_channels(u, node->inputs[0], -1, &form))
        return false;
    if (axis != -1 && axis != form.rank - 1)
        return cvy_ort_decline(u, "it spans more than the last axis");
    for (int i = 1; i < node->input_count; i++) {
        const cvy_ort_shape *shape = node->inputs[i] ? &node->inputs[i]->shape : NULL;
        if (shape && shape->rank > 0 && shape->dims[shape->rank - 1] != cvy_ort_count(shape))
            return cvy_ort_decline(u, "%s varies within a channel", node->inputs[i]->name);
    }
    return normalise(u, (convoy_node){.kind = rms ? CONVOY_NODE_RMS_NORM : CONVOY_NODE_LAYER_NORM},
                     &form, rms ? 1 : 2, (int[]){1, 2});
}

/* A number of one value that adds no axes to x. */
static bool is_number(const cvy_ort_value *value, const cvy_ort_value *x, float *number)
{
    return cvy_ort_scalar(value, number) && value->shape.rank <= x->shape.rank;
}

/* v, where the value is 1 / v. */
static cvy_ort_value *take_inverse(cvy_ort_unit *u, const cvy_ort_value *value,
                                   const cvy_ort_value *x)
{
    const cvy_ort_node *node;
    float one;
    if ((node = cvy_ort_take(u, value, "Reciprocal")))
        return node->inputs[0];
    if ((node = cvy_ort_take(u, value, "Div")) && is_number(node->inputs[0], x, &one) && one == 1)
        return node->inputs[1];
    return NULL;
}

/* Whether the value is d * d. */
static bool take_square(cvy_ort_unit *u, const cvy_ort_value *value, const cvy_ort_value *d,
                        const cvy_ort_value *x)
{
    const cvy_ort_node *node;
    float power;
    if ((node = cvy_ort_take(u, value, "Mul")))
        return node->inputs[0] == d && node->inputs[1] == d;
    return (node = cvy_ort_take(u, value, "Pow")) && node->inputs[0] == d &&
           is_number(node->inputs[1], x, &power) && power == 2;
}

static bool is_mean_over(cvy_ort_unit *u, const cvy_ort_node *mean, int rank, bool *axes)
{
    return mean && cvy_ort_int(mean, "keepdims", 1) && cvy_ort_reduced_axes(u, mean, rank, axes);
}

/* The ReduceMean, where the value is x - mean(x). */
static cvy_ort_node *subtracted_mean(const cvy_ort_value *value)
{
    const cvy_ort_node *difference = cvy_ort_made_by(value, "Sub");
    cvy_ort_node *mean = difference ? cvy_ort_made_by(difference->inputs[1], "ReduceMean") : NULL;
    return mean && mean->inputs[0] == difference->inputs[0] ? mean : NULL;
}

/* The only marked axis, or CVY_ORT_NO_AXIS. */
static int only_axis(const bool *axes)
{
    int found = CVY_ORT_NO_AXIS;
    for (int i = 0; i < CVY_ORT_MAX_RANK; i++) {
        if (axes[i] && found != CVY_ORT_NO_AXIS)
            return CVY_ORT_NO_AXIS;
        if (axes[i])
            found = i;
    }
    return found;
}

/* d / sqrt(mean(d * d) + epsilon), where d may be x - mean(x). Over the channels that is an RMS or
 * a layer norm, and over the pixels an instance norm. */
bool cvy_ort_spelt_norm(cvy_ort_unit *u, const cvy_ort_node *node)
{
    const bool product = cvy_ort_is(node, "Mul");
    const bool swapped = product && !cvy_ort_made_by(node->inputs[1], "Reciprocal") &&
                         !cvy_ort_made_by(node->inputs[1], "Div");
    cvy_ort_value *d = node->inputs[swapped], *divisor = node->inputs[!swapped];
    cvy_ort_node *centring = subtracted_mean(d);
    cvy_ort_value *x = centring ? centring->inputs[0] : d;
    const cvy_ort_node *root =
        cvy_ort_take(u, product ? take_inverse(u, divisor, x) : divisor, "Sqrt");
    const cvy_ort_node *sum = root ? cvy_ort_take(u, root->inputs[0], "Add") : NULL;
    if (!sum)
        return false;
    const bool epsilon_first = sum->inputs[0]->constant;
    const cvy_ort_node *mean = cvy_ort_take(u, sum->inputs[epsilon_first], "ReduceMean");
    convoy_node norm = {.kind = CONVOY_NODE_RMS_NORM};
    bool axes[CVY_ORT_MAX_RANK], centred_axes[CVY_ORT_MAX_RANK];
    if (!is_number(sum->inputs[!epsilon_first], x, &norm.epsilon) ||
        !is_mean_over(u, mean, x->shape.rank, axes) || !take_square(u, mean->inputs[0], d, x))
        return false;
    if (centring && (!is_mean_over(u, centring, x->shape.rank, centred_axes) ||
                     memcmp(axes, centred_axes, sizeof axes) != 0 || !cvy_ort_cover(u, centring) ||
                     !cvy_ort_cover(u, d->producer)))
        return false;

    cvy_ort_form form;
    if (!cvy_ort_any_form(u, x, &form))
        return false;
    if (centring && cvy_ort_spans_pixels(&form, &x->shape, axes)) {
        norm.kind = CONVOY_NODE_GROUP_NORM;
        norm.groups = form.shape[CVY_ORT_CHANNELS];
    } else if (only_axis(axes) == CVY_ORT_NO_AXIS ||
               !cvy_ort_form_with_channels(u, x, only_axis(axes), &form)) {
        return false;
    } else if (centring) {
        norm.kind = CONVOY_NODE_LAYER_NORM;
    }
    const convoy_value input = cvy_ort_read(u, x, &form);
    return cvy_ort_give(u, 0, cvy_ort_add(u, norm, 1, &input), &form);
}

static bool holds_only(const cvy_ort_value *value, float number)
{
    const float *data = value->type == CVY_ORT_FLOAT ? cvy_ort_data(value) : NULL;
    for (int64_t i = 0; data && i < cvy_ort_count(&value->shape); i++)
        if (data[i] != number)
            return false;
    return data;
}

/* Reshape to N x groups x the rest, a plain instance norm, and Reshape back. */
bool cvy_ort_spelt_group_norm(cvy_ort_unit *u, const cvy_ort_node *node)
{
    const cvy_ort_node *inner = cvy_ort_take(u, node->inputs[0], "InstanceNormalization");
    const cvy_ort_node *split = inner ? cvy_ort_take(u, inner->inputs[0], "Reshape") : NULL;
    if (!split || !holds_only(inner->inputs[1], 1) || !holds_only(inner->inputs[2], 0))
        return false;
    cvy_ort_value *x = split->inputs[0];
    const convoy_node norm = {.kind = CONVOY_NODE_GROUP_NORM,
                              .groups = cvy_ort_count(&inner->inputs[1]->shape),
                              .epsilon = cvy_ort_float(inner, "epsilon", 1e-5f)};
    cvy_ort_form form;
    if (norm.groups < 1 || !cvy_ort_image_form(u, x, &form) || x->shape.dims[1] % norm.groups)
        return false;
    for (int trial = 0; trial < cvy_ort_trials(&x->shape); trial++) {
        const cvy_ort_shape whole = cvy_ort_trial_shape(&x->shape, trial);
        cvy_ort_shape grouped, back;
        if (!cvy_ort_reshaped(split, x, &whole, &whole, &grouped) || grouped.rank < 3 ||
            grouped.dims[0] != whole.dims[0] || grouped.dims[1] != norm.groups ||
            !cvy_ort_reshaped(node, x, &whole, &grouped, &back) ||
            !cvy_ort_same_shape(&back, &whole))
            return false;
    }
    cvy_ort_cover_sizes(u, split->inputs[1]);
    cvy_ort_cover_sizes(u, node->inputs[1]);
    const convoy_value input = cvy_ort_read(u, x, &form);
    return cvy_ort_give(u, 0, cvy_ort_add(u, norm, 1, &input), &form);
}
