/* Operators that only rename, join or select elements. */
#include <stdlib.h>

#include "plugins/onnxruntime/operators.h"
#include "plugins/onnxruntime/sizes.h"

/* The kernels load and store along rows, or along channels. */
static bool has_fast_stores(const cvy_ort_form *form)
{
    int inner = form->rank - 1, row = form->dims - 1;
    while (inner && (form->axis[inner] == CVY_ORT_NO_AXIS || form->shape[form->axis[inner]] == 1))
        inner--;
    while (row && form->shape[row] == 1)
        row--;
    return form->axis[inner] == CVY_ORT_CHANNELS || form->axis[inner] == row;
}

bool cvy_ort_transpose(cvy_ort_unit *u, const cvy_ort_node *node)
{
    cvy_ort_form form;
    cvy_ort_list order;
    if (!cvy_ort_any_form(u, node->inputs[0], &form))
        return false;
    if (!cvy_ort_ints(node, "perm", -1, &order) || (order.count && order.count != form.rank))
        return cvy_ort_decline(u, "perm needs %d values", form.rank);
    cvy_ort_form transposed = form;
    bool taken[CVY_ORT_MAX_RANK] = {false};
    for (int i = 0, from; i < form.rank; i++) {
        if (!cvy_ort_axis(u, order.count ? order.at[i] : form.rank - 1 - i, form.rank, &from) ||
            taken[from])
            return cvy_ort_decline(u, "perm names an axis twice");
        taken[from] = true;
        transposed.axis[i] = form.axis[from];
    }
    if (!u->translation->claim_all && !has_fast_stores(&transposed))
        return cvy_ort_decline(u, "it puts neither the channels nor the rows last");
    return cvy_ort_give(u, 0, cvy_ort_read(u, node->inputs[0], &form), &transposed);
}

/* What Squeeze or Unsqueeze makes of a shape. */
static bool squeezed(cvy_ort_unit *u, const cvy_ort_shape *x, cvy_ort_shape *y)
{
    const bool adds = cvy_ort_is(u->node, "Unsqueeze");
    bool named[CVY_ORT_MAX_RANK] = {false};
    cvy_ort_list axes;
    if (!cvy_ort_ints(u->node, "axes", 1, &axes) ||
        (!axes.count && cvy_ort_count(x) == CVY_ORT_UNKNOWN))
        return cvy_ort_decline(u, "its axes are not known before a run");
    const int rank = x->rank + (adds ? axes.count : 0);
    if (rank > CVY_ORT_MAX_RANK)
        return cvy_ort_decline(u, "its result has %d axes", rank);
    for (int i = 0, axis; i < axes.count; i++) {
        if (!cvy_ort_axis(u, axes.at[i], rank, &axis) || (adds && named[axis]))
            return cvy_ort_decline(u, "it names an axis twice");
        named[axis] = true;
    }
    y->rank = 0;
    for (int i = 0, from = 0; i < rank; i++) {
        if (adds)
            y->dims[y->rank++] = named[i] ? 1 : x->dims[from++];
        else if (axes.count ? !named[i] : x->dims[i] != 1)
            y->dims[y->rank++] = x->dims[i];
    }
    u->fixed |= !axes.count;
    return true;
}

static bool flattened(cvy_ort_unit *u, const cvy_ort_shape *x, cvy_ort_shape *y)
{
    const int64_t given = cvy_ort_int(u->node, "axis", 1);
    int axis = x->rank;
    if (given != x->rank && !cvy_ort_axis(u, given, x->rank, &axis))
        return false;
    /* Of several long axes the last stands here, and the shapes then differ. */
    *y = (cvy_ort_shape){.rank = 2, .dims = {1, 1}};
    for (int i = 0; i < x->rank; i++)
        if (x->dims[i] != 1)
            y->dims[i >= axis] = x->dims[i];
    return true;
}

/* What a Reshape makes of x, if each size that changes from run to run is simply carried over. */
static bool reshaped(cvy_ort_unit *u, const cvy_ort_value *x, cvy_ort_shape *y)
{
    int unknown = 0;
    for (int i = 0; i < x->shape.rank; i++)
        unknown += x->shape.dims[i] == CVY_ORT_UNKNOWN;
    /* A single one follows from the number of elements, whatever computes the new shape. */
    *y = u->node->outputs[0]->shape;
    return (y->rank != CVY_ORT_UNKNOWN && unknown <= 1) ||
           cvy_ort_decline(u, "its new shape is not known before a run");
}

bool cvy_ort_reshape(cvy_ort_unit *u, const cvy_ort_node *node)
{
    cvy_ort_value *x = node->inputs[0];
    cvy_ort_shape y = x->shape;
    cvy_ort_form form;
    if (!cvy_ort_any_form(u, x, &form))
        return false;
    if (cvy_ort_is(node, "Reshape")    ? !reshaped(u, x, &y)
        : cvy_ort_is(node, "Flatten")  ? !flattened(u, &x->shape, &y)
        : cvy_ort_is(node, "Identity") ? false
                                       : !squeezed(u, &x->shape, &y))
        return false;
    cvy_ort_form changed = form;
    if (!y.rank || !cvy_ort_reshape_form(&changed, &x->shape, &y))
        return cvy_ort_decline(u, "it merges or splits axes");
    if (!cvy_ort_tensor_of(u->translation, x)->translated)
        return cvy_ort_decline(u, "ONNX Runtime does it without a copy");
    cvy_ort_list sizes;
    const cvy_ort_shape trial = cvy_ort_trial_shape(&x->shape, 1);
    if (cvy_ort_is(node, "Reshape") && cvy_ort_evaluate(node->inputs[1], x, &trial, &sizes))
        cvy_ort_cover_sizes(u, node->inputs[1]);
    return cvy_ort_give(u, 0, cvy_ort_read(u, x, &form), &changed);
}

/* The graph has no empty tensors, which is what a piece of an axis of unknown size can be. */
static bool can_cut(cvy_ort_unit *u, const cvy_ort_value *x, const cvy_ort_form *form, int axis)
{
    if (form->axis[axis] == CVY_ORT_NO_AXIS)
        return cvy_ort_decline(u, "its axis is none of the graph's");
    return x->shape.dims[axis] != CVY_ORT_UNKNOWN ||
           cvy_ort_decline(u, "axis %d of %s has no fixed size", axis, x->name);
}

bool cvy_ort_concat(cvy_ort_unit *u, const cvy_ort_node *node)
{
    cvy_ort_form form;
    int axis;
    if (!cvy_ort_common_form(u, node, &form) ||
        !cvy_ort_axis(u, cvy_ort_int(node, "axis", 0), form.rank, &axis))
        return false;
    convoy_value *pieces = calloc(node->input_count, sizeof *pieces);
    if (!pieces)
        return cvy_ort_decline(u, "out of memory");
    for (int i = 0; i < node->input_count; i++) {
        cvy_ort_value *x = node->inputs[i];
        const cvy_ort_form own = cvy_ort_broadcast_form(&form, &x->shape);
        if (x->shape.rank != form.rank)
            cvy_ort_decline(u, "its operands have different ranks");
        else if (can_cut(u, x, &form, axis))
            pieces[i] = cvy_ort_read(u, x, &own);
    }
    const convoy_node concat = {.kind = CONVOY_NODE_CONCAT, .axis = form.axis[axis]};
    const convoy_value y = cvy_ort_add(u, concat, node->input_count, pieces);
    free(pieces);
    return cvy_ort_give(u, 0, y, &form);
}

static convoy_value cut(cvy_ort_unit *u, convoy_value x, int axis, int64_t start, int64_t end)
{
    const convoy_node slice = {.kind = CONVOY_NODE_SLICE, .axis = axis, .start = start, .end = end};
    return cvy_ort_add(u, slice, 1, &x);
}

bool cvy_ort_slice(cvy_ort_unit *u, const cvy_ort_node *node)
{
    cvy_ort_value *x = node->inputs[0];
    cvy_ort_list starts, ends, axes, steps;
    cvy_ort_form form;
    if (!cvy_ort_ints(node, "starts", 1, &starts) || !cvy_ort_ints(node, "ends", 2, &ends) ||
        !cvy_ort_ints(node, "axes", 3, &axes) || !cvy_ort_ints(node, NULL, 4, &steps))
        return cvy_ort_decline(u, "its limits are no constants");
    if (ends.count != starts.count || (axes.count && axes.count != starts.count) ||
        (steps.count && steps.count != starts.count))
        return cvy_ort_decline(u, "its lists differ in length");
    if (!cvy_ort_any_form(u, x, &form))
        return false;
    convoy_value y = cvy_ort_read(u, x, &form);
    for (int i = 0, axis; i < starts.count; i++) {
        if (steps.count && steps.at[i] != 1)
            return cvy_ort_decline(u, "its step is not 1");
        if (!cvy_ort_axis(u, axes.count ? axes.at[i] : i, form.rank, &axis))
            return false;
        if (starts.at[i] == 0 && ends.at[i] == INT64_MAX)
            continue;
        if (!can_cut(u, x, &form, axis))
            return false;
        y = cut(u, y, form.axis[axis], starts.at[i], ends.at[i]);
    }
    return cvy_ort_give(u, 0, y, &form);
}

bool cvy_ort_split(cvy_ort_unit *u, const cvy_ort_node *node)
{
    cvy_ort_value *x = node->inputs[0];
    cvy_ort_list sizes;
    cvy_ort_form form;
    int axis;
    if (!cvy_ort_ints(node, "split", 1, &sizes) ||
        (sizes.count && sizes.count != node->output_count))
        return cvy_ort_decline(u, "it has no constant size for each output");
    if (!cvy_ort_any_form(u, x, &form) ||
        !cvy_ort_axis(u, cvy_ort_int(node, "axis", 0), form.rank, &axis) ||
        !can_cut(u, x, &form, axis))
        return false;
    const convoy_value whole = cvy_ort_read(u, x, &form);
    const int64_t size = x->shape.dims[axis], even = (size - 1) / node->output_count + 1;
    int64_t start = 0;
    for (int i = 0; i < node->output_count; i++) {
        const bool rest = node->version >= 18 && i == node->output_count - 1;
        const int64_t piece = sizes.count ? sizes.at[i] : rest ? size - start : even;
        if (piece < 1 || piece > size - start)
            return cvy_ort_decline(u, "a piece is empty, or does not fit");
        cvy_ort_give(u, i, cut(u, whole, form.axis[axis], start, start + piece), &form);
        start += piece;
    }
    u->fixed |= form.axis[axis] != CVY_ORT_CHANNELS;
    return start == size || cvy_ort_decline(u, "its pieces do not fill the axis");
}
