/* Padding, nearest upsampling and pixel shuffle, which the graph folds into a layer. */
#include <math.h>

#include "plugins/onnxruntime/operators.h"
#include "plugins/onnxruntime/sizes.h"

enum { LARGEST_STRIDE = 8, LARGEST_FACTOR = 1 << 16 };

/* The axes that an operator names, or else all. */
static bool named_axes(cvy_ort_unit *u, const char *name, int input, int rank, cvy_ort_list *axes)
{
    if (!cvy_ort_ints(u->node, name, input, axes) || axes->count > rank)
        return cvy_ort_decline(u, "its axes are no constants");
    const bool all = !axes->count;
    axes->count = all ? rank : axes->count;
    for (int i = 0, axis; i < axes->count; i++) {
        if (!cvy_ort_axis(u, all ? i : axes->at[i], rank, &axis))
            return false;
        axes->at[i] = axis;
    }
    return true;
}

static bool read_pad_mode(cvy_ort_unit *u, const cvy_ort_node *node, convoy_pad_mode *mode)
{
    static const char *const names[] = {[CONVOY_PAD_ZEROS] = "constant",
                                        [CONVOY_PAD_REFLECT] = "reflect",
                                        [CONVOY_PAD_REPLICATE] = "edge",
                                        [CONVOY_PAD_CIRCULAR] = "wrap"};
    const cvy_ort_value *given = cvy_ort_input(node, 2);
    float fill = node->version < 11 ? cvy_ort_float(node, "value", 0) : 0;
    for (*mode = CONVOY_PAD_ZEROS; !cvy_ort_string_is(node, "mode", "constant", names[*mode]);)
        if (++*mode > CONVOY_PAD_CIRCULAR)
            return cvy_ort_decline(u, "its mode is none of ONNX's");
    if (*mode == CONVOY_PAD_ZEROS && ((given && !cvy_ort_scalar(given, &fill)) || fill != 0))
        return cvy_ort_decline(u, "it fills with something other than zero");
    return true;
}

/* Sorts ONNX's list of pads by the graph's spatial axes. */
static bool place_pads(cvy_ort_unit *u, const cvy_ort_list *pads, const cvy_ort_list *axes,
                       const cvy_ort_form *form, convoy_node *pad)
{
    if (pads->count != 2 * axes->count)
        return cvy_ort_decline(u, "it needs %d pads", 2 * axes->count);
    for (int i = 0; i < axes->count; i++) {
        const int64_t before = pads->at[i], after = pads->at[axes->count + i];
        const int spatial = form->axis[axes->at[i]] - CVY_ORT_SPATIAL;
        if (before < 0 || after < 0)
            return cvy_ort_decline(u, "it crops");
        if (!before && !after)
            continue;
        if (spatial < 0)
            return cvy_ort_decline(u, "it pads an axis that is not spatial");
        pad->pad[spatial] = before;
        pad->pad_end[spatial] = after;
    }
    return true;
}

static bool is_same_padding(const convoy_node *found, int axis, int64_t size, int64_t kernel,
                            int64_t stride)
{
    const int64_t needed = kernel - 1 - (size - 1) % stride, total = needed > 0 ? needed : 0;
    return found->pad[axis] == total / 2 && found->pad_end[axis] == total - total / 2;
}

/* Recognises pads that a model computes from x's shape as TensorFlow's "same" padding. */
static bool find_same_padding(cvy_ort_unit *u, const cvy_ort_list *axes, const cvy_ort_form *form,
                              convoy_node *pad)
{
    const cvy_ort_value *x = u->node->inputs[0];
    bool refuted[CONVOY_MAX_RANK][LARGEST_STRIDE + 1] = {{false}};
    /* With every size open, the first trial has sizes of 1, where the padding shows the kernel. */
    cvy_ort_shape open = x->shape;
    for (int i = 0; i < open.rank; i++)
        if (form->axis[i] >= CVY_ORT_SPATIAL)
            open.dims[i] = CVY_ORT_UNKNOWN;
    for (int trial = 0; trial < cvy_ort_trials(&open); trial++) {
        const cvy_ort_shape shape = cvy_ort_trial_shape(&open, trial);
        const convoy_view view = cvy_ort_view_of(form, &shape);
        convoy_node found = {0};
        cvy_ort_list pads;
        if (!cvy_ort_evaluate(u->node->inputs[1], x, &shape, &pads))
            return cvy_ort_decline(u, "its pads are not known before a run");
        if (!place_pads(u, &pads, axes, form, &found))
            return false;
        for (int i = 0; i < form->dims - 2; i++) {
            if (!trial)
                pad->kernel[i] = found.pad[i] + found.pad_end[i] + 1;
            pad->stride[i] = 0;
            for (int stride = LARGEST_STRIDE; stride; stride--) {
                refuted[i][stride] |=
                    !is_same_padding(&found, i, view.shape[2 + i], pad->kernel[i], stride);
                pad->stride[i] = refuted[i][stride] ? pad->stride[i] : stride;
            }
            if (!pad->stride[i])
                return cvy_ort_decline(u, "its computed pads are not \"same\" padding");
        }
    }
    pad->padding = CONVOY_PADDING_SAME;
    cvy_ort_cover_sizes(u, u->node->inputs[1]);
    return true;
}

bool cvy_ort_pad(cvy_ort_unit *u, const cvy_ort_node *node)
{
    convoy_node pad = {.kind = CONVOY_NODE_PAD, .padding = CONVOY_PADDING_UNEVEN};
    cvy_ort_list pads, axes;
    cvy_ort_form form;
    if (!cvy_ort_any_form(u, node->inputs[0], &form) || !read_pad_mode(u, node, &pad.pad_mode) ||
        !named_axes(u, NULL, 3, form.rank, &axes))
        return false;
    if (cvy_ort_ints(node, "pads", 1, &pads)
            ? !place_pads(u, &pads, &axes, &form, &pad)
            : !cvy_ort_input(node, 1) || !find_same_padding(u, &axes, &form, &pad))
        return cvy_ort_decline(u, "it has too many pads");
    const convoy_value x = cvy_ort_read(u, node->inputs[0], &form);
    return cvy_ort_give(u, 0, cvy_ort_add(u, pad, 1, &x), &form);
}

/* Whether output i of a whole factor is input i / factor. */
static bool repeats(const cvy_ort_node *node, double factor)
{
    static const char *const coordinates = "coordinate_transformation_mode";
    const bool down = cvy_ort_string_is(node, "nearest_mode", "round_prefer_floor", "floor");
    const bool ties_down =
        cvy_ort_string_is(node, "nearest_mode", "round_prefer_floor", "round_prefer_floor");
    const bool ties_up =
        cvy_ort_string_is(node, "nearest_mode", "round_prefer_floor", "round_prefer_ceil");
    if (cvy_ort_string_is(node, coordinates, "half_pixel", "asymmetric"))
        return down || factor == 1 || (ties_down && factor == 2);
    if (cvy_ort_string_is(node, coordinates, "half_pixel", "tf_half_pixel_for_nn"))
        return down;
    return (ties_down || ties_up) &&
           (cvy_ort_string_is(node, coordinates, "half_pixel", "half_pixel") ||
            cvy_ort_string_is(node, coordinates, "half_pixel", "half_pixel_symmetric") ||
            cvy_ort_string_is(node, coordinates, "half_pixel", "pytorch_half_pixel"));
}

/* From its scales, or from sizes that are the same multiples of x's in every trial. */
static bool resize_factors(cvy_ort_unit *u, const cvy_ort_list *axes, double *factors)
{
    const cvy_ort_node *node = u->node;
    const cvy_ort_value *x = node->inputs[0], *scales = cvy_ort_input(node, 2);
    const cvy_ort_value *sizes = cvy_ort_input(node, 3);
    if (!sizes) {
        const float *data = scales && scales->type == CVY_ORT_FLOAT ? cvy_ort_data(scales) : NULL;
        if (!data || cvy_ort_count(&scales->shape) != axes->count)
            return false;
        for (int i = 0; i < axes->count; i++)
            factors[i] = data[i];
        return true;
    }
    if (!cvy_ort_string_is(node, "keep_aspect_ratio_policy", "stretch", "stretch"))
        return false;
    for (int trial = 0; trial < cvy_ort_trials(&x->shape); trial++) {
        const cvy_ort_shape shape = cvy_ort_trial_shape(&x->shape, trial);
        cvy_ort_list wanted;
        if (!cvy_ort_evaluate(sizes, x, &shape, &wanted) || wanted.count != axes->count)
            return false;
        for (int i = 0; i < axes->count; i++) {
            const double factor = (double)wanted.at[i] / (double)shape.dims[axes->at[i]];
            if (trial && factor != factors[i])
                return false;
            factors[i] = factor;
        }
    }
    u->fixed = true;
    cvy_ort_cover_sizes(u, sizes);
    return true;
}

bool cvy_ort_resize(cvy_ort_unit *u, const cvy_ort_node *node)
{
    convoy_node upsample = {.kind = CONVOY_NODE_UPSAMPLE};
    double factors[CVY_ORT_MAX_RANK] = {0};
    cvy_ort_list axes;
    cvy_ort_form form;
    if (!cvy_ort_string_is(node, "mode", "nearest", "nearest"))
        return cvy_ort_decline(u, "it interpolates");
    if (!cvy_ort_any_form(u, node->inputs[0], &form) ||
        !named_axes(u, "axes", -1, form.rank, &axes))
        return false;
    if (!resize_factors(u, &axes, factors))
        return cvy_ort_decline(u, "its factors are not known before a run");
    for (int i = 0; i < form.dims - 2; i++)
        upsample.stride[i] = 1;
    for (int i = 0; i < axes.count; i++) {
        const int spatial = form.axis[axes.at[i]] - CVY_ORT_SPATIAL;
        if (!(factors[i] >= 1 && factors[i] <= LARGEST_FACTOR) || factors[i] != floor(factors[i]) ||
            (spatial < 0 && factors[i] != 1) || !repeats(node, factors[i]))
            return cvy_ort_decline(u, "it does not simply repeat each pixel");
        if (spatial >= 0)
            upsample.stride[spatial] = (int64_t)factors[i];
    }
    const convoy_value x = cvy_ort_read(u, node->inputs[0], &form);
    return cvy_ort_give(u, 0, cvy_ort_add(u, upsample, 1, &x), &form);
}

bool cvy_ort_depth_to_space(cvy_ort_unit *u, const cvy_ort_node *node)
{
    const int64_t block = cvy_ort_int(node, "blocksize", 0);
    const convoy_node shuffle = {.kind = CONVOY_NODE_PIXEL_SHUFFLE, .stride = {block, block}};
    cvy_ort_form form;
    if (!cvy_ort_image_form(u, node->inputs[0], &form))
        return false;
    if (form.rank != 4 || block < 1 || block > LARGEST_FACTOR)
        return cvy_ort_decline(u, "its rank or its block is out of range");
    /* With one output channel, both modes order the channels alike. */
    if (!cvy_ort_string_is(node, "mode", "DCR", "CRD") &&
        form.shape[CVY_ORT_CHANNELS] != block * block)
        return cvy_ort_decline(u, "its mode is not CRD");
    const convoy_value x = cvy_ort_read(u, node->inputs[0], &form);
    return cvy_ort_give(u, 0, cvy_ort_add(u, shuffle, 1, &x), &form);
}
