/* Arithmetic on forms. */
#include "plugins/onnxruntime/form.h"

#include <string.h>

/* The weights are packed once, for the sizes guessed here. Networks trade pixels for channels, so
 * a tensor with few channels is taken for an image or a sound, and any other for a feature map. */
static int64_t plausible_size(int spatial_axes, int64_t channels)
{
    static const int64_t signal[] = {32768, 256, 64}, features[] = {256, 32, 16};
    return (channels <= 4 ? signal : features)[spatial_axes - 1];
}

cvy_ort_form cvy_ort_new_form(const cvy_ort_shape *shape, int channels)
{
    cvy_ort_form form = {
        .rank = shape->rank, .dims = shape->rank < 3 ? 3 : shape->rank, .shape = {1, 1, 1, 1, 1}};
    /* A matrix's rows become pixels, along which the kernels are vectorised. */
    int next = shape->rank < 3 ? CVY_ORT_SPATIAL : CVY_ORT_BATCH;
    for (int i = 0; i < shape->rank; i++) {
        const int axis = form.axis[i] = i == channels ? CVY_ORT_CHANNELS : next;
        if (i != channels)
            next = next == CVY_ORT_BATCH ? CVY_ORT_SPATIAL : next + 1;
        if (shape->dims[i] != CVY_ORT_UNKNOWN)
            form.shape[axis] = shape->dims[i];
        else if (axis >= CVY_ORT_SPATIAL)
            form.shape[axis] = plausible_size(form.dims - 2, shape->dims[channels]);
    }
    return form;
}

bool cvy_ort_same_form(const cvy_ort_form *a, const cvy_ort_form *b, const cvy_ort_shape *shape)
{
    if (a->dims != b->dims || memcmp(a->shape, b->shape, a->dims * sizeof *a->shape) != 0)
        return false;
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] != 1 && a->axis[i] != b->axis[i])
            return false;
    return true;
}

cvy_ort_form cvy_ort_broadcast_form(const cvy_ort_form *whole, const cvy_ort_shape *shape)
{
    cvy_ort_form form = {.rank = shape->rank, .dims = whole->dims, .shape = {1, 1, 1, 1, 1}};
    for (int i = 0; i < shape->rank; i++) {
        const int axis = form.axis[i] = whole->axis[whole->rank - shape->rank + i];
        if (axis != CVY_ORT_NO_AXIS)
            form.shape[axis] =
                shape->dims[i] == CVY_ORT_UNKNOWN ? whole->shape[axis] : shape->dims[i];
    }
    return form;
}

bool cvy_ort_reshape_form(cvy_ort_form *form, const cvy_ort_shape *from, const cvy_ort_shape *to)
{
    const cvy_ort_form before = *form;
    form->rank = to->rank;
    for (int i = 0, j = 0; i < from->rank || j < to->rank;) {
        if (i < from->rank && j < to->rank && from->dims[i] == to->dims[j])
            form->axis[j++] = before.axis[i++];
        else if (i < from->rank && from->dims[i] == 1)
            i++;
        else if (j < to->rank && to->dims[j] == 1)
            form->axis[j++] = CVY_ORT_NO_AXIS;
        else
            return false;
    }
    return true;
}

bool cvy_ort_spans_pixels(const cvy_ort_form *form, const cvy_ort_shape *shape, const bool *marked)
{
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] != 1 && marked[i] != (form->axis[i] >= CVY_ORT_SPATIAL))
            return false;
    return true;
}

cvy_ort_shape cvy_ort_shape_of(const cvy_ort_form *form, const int64_t *sizes)
{
    cvy_ort_shape shape = {.rank = form->rank};
    for (int i = 0; i < form->rank; i++)
        shape.dims[i] = form->axis[i] == CVY_ORT_NO_AXIS ? 1 : sizes[form->axis[i]];
    return shape;
}

/* Whether the axes lie in the order of the layout. Those of size 1 may lie anywhere. */
static bool lies_as(const cvy_ort_form *form, const cvy_ort_shape *shape, convoy_layout layout)
{
    for (int i = 0, previous = -1; i < shape->rank; i++) {
        const bool last = layout == CONVOY_LAYOUT_NHWC && form->axis[i] == CVY_ORT_CHANNELS;
        const int place = last ? CONVOY_MAX_DIMS : form->axis[i];
        if (shape->dims[i] == 1)
            continue;
        if (place < previous)
            return false;
        previous = place;
    }
    return true;
}

convoy_view cvy_ort_view_of(const cvy_ort_form *form, const cvy_ort_shape *shape)
{
    convoy_view view = {.dims = form->dims};
    for (int axis = 0; axis < form->dims; axis++)
        view.shape[axis] = view.strides[axis] = 1;
    for (int64_t i = shape->rank - 1, stride = 1; i >= 0; i--) {
        if (form->axis[i] == CVY_ORT_NO_AXIS)
            continue;
        view.shape[form->axis[i]] = shape->dims[i];
        view.strides[form->axis[i]] = stride;
        stride *= shape->dims[i] ? shape->dims[i] : 1;
    }
    const bool first = lies_as(form, shape, CONVOY_LAYOUT_NCHW);
    const bool last = lies_as(form, shape, CONVOY_LAYOUT_NHWC);
    if (last && (!first || (form->rank && form->axis[form->rank - 1] == CVY_ORT_CHANNELS)))
        view.layout = CONVOY_LAYOUT_NHWC;
    else if (first)
        view.layout = CONVOY_LAYOUT_NCHW;
    if (view.layout)
        memset(view.strides, 0, sizeof view.strides);
    return view;
}
