/* The shapes and strides of a problem's tensors. */
#include <string.h>

#include "core/arith.h"
#include "core/element.h"
#include "core/shape.h"

int64_t cvy_output_size(const convoy_problem *normal, int axis)
{
    const int64_t in = normal->x[axis + 2], stride = normal->stride[axis];
    const int64_t padding = normal->pad[axis] + normal->pad_end[axis];
    const int64_t extent = cvy_window_extent(normal, axis);
    if (normal->op == CONVOY_OP_TRANSPOSED)
        return (in - 1) * stride + extent - padding + normal->output_padding[axis];
    if (!normal->ceil_mode)
        return cvy_floor_div(in + padding - extent, stride) + 1;
    /* PyTorch drops a last window that would start in the padding after the input. */
    const int64_t last = cvy_ceil_div(in + padding - extent, stride);
    return last * stride >= in + normal->pad[axis] ? last : last + 1;
}

void cvy_output_shape(const convoy_problem *normal, int64_t shape[CONVOY_MAX_DIMS])
{
    shape[0] = normal->x[0];
    shape[1] = normal->op == CONVOY_OP_CONV         ? normal->w[0]
               : normal->op == CONVOY_OP_TRANSPOSED ? normal->w[1] * normal->groups
                                                    : normal->x[1];
    for (int a = 0; a < normal->rank; a++)
        shape[a + 2] = cvy_output_size(normal, a);
}

void cvy_memory_order(const convoy_problem *normal, cvy_role role, int order[CONVOY_MAX_DIMS])
{
    const int dims = normal->rank + 2;
    const convoy_layout layout = role == CVY_X ? normal->layout : normal->y_layout;
    const bool second_last =
        role == CVY_W_TENSOR ? normal->w_layout == CONVOY_W_OHWI : layout == CONVOY_LAYOUT_NHWC;
    for (int i = 0; i < dims; i++) {
        if (role == CVY_W_TENSOR && normal->w_layout == CONVOY_W_HWIO)
            order[i] = i < normal->rank ? i + 2 : dims - 1 - i;
        else if (second_last && i > 0)
            order[i] = i == dims - 1 ? 1 : i + 1;
        else
            order[i] = i;
    }
}

convoy_dtype cvy_dtype_of(const convoy_problem *normal, cvy_role role)
{
    if (role == CVY_W_TENSOR)
        return normal->w_dtype                 ? (convoy_dtype)(normal->w_dtype - 1)
               : cvy_is_integer(normal->dtype) ? CONVOY_S8
                                               : normal->dtype;
    if (role == CVY_RESIDUAL && normal->residual_dtype)
        return (convoy_dtype)(normal->residual_dtype - 1);
    return role != CVY_X && normal->y_dtype ? (convoy_dtype)(normal->y_dtype - 1) : normal->dtype;
}

static bool take_strides(cvy_view *view, const int64_t strides[CONVOY_MAX_DIMS])
{
    int64_t any = 0;
    for (int i = 0; i < view->dims; i++)
        any |= view->stride[i] = strides[i];
    return any != 0;
}

cvy_view cvy_view_of(const convoy_problem *normal, cvy_role role)
{
    cvy_view view = {.dims = normal->rank + 2};
    if (role == CVY_X || role == CVY_W_TENSOR)
        memcpy(view.size, role == CVY_X ? normal->x : normal->w, sizeof view.size);
    else
        cvy_output_shape(normal, view.size);
    if (role == CVY_RESIDUAL && take_strides(&view, normal->residual_strides))
        return view;
    if (role != CVY_W_TENSOR &&
        take_strides(&view, role == CVY_X ? normal->x_strides : normal->y_strides))
        return view;

    int order[CONVOY_MAX_DIMS] = {0};
    int64_t stride = 1;
    cvy_memory_order(normal, role, order);
    for (int i = view.dims - 1; i >= 0; i--) {
        view.stride[order[i]] = stride;
        stride *= view.size[order[i]];
    }
    return view;
}

int64_t cvy_view_elements(const cvy_view *view)
{
    int64_t elements = 1;
    for (int i = 0; i < view->dims; i++)
        elements *= view->size[i];
    return elements;
}

int64_t cvy_view_span(const cvy_view *view)
{
    int64_t last = 0;
    for (int i = 0; i < view->dims; i++)
        last += (view->size[i] - 1) * view->stride[i];
    return cvy_view_elements(view) == 0 ? 0 : last + 1;
}

size_t cvy_tensor_bytes(const convoy_problem *normal, cvy_role role)
{
    const cvy_view view = cvy_view_of(normal, role);
    return (size_t)(cvy_view_span(&view) * cvy_element_bytes(cvy_dtype_of(normal, role)));
}
