/* The forms of operands. */
#include "plugins/onnxruntime/operands.h"

#include <inttypes.h>
#include <string.h>

static bool has_rank(cvy_ort_unit *u, const cvy_ort_value *value, int least, int most)
{
    if (value->shape.rank == CVY_ORT_UNKNOWN)
        return cvy_ort_decline(u, "the rank of %s is not known before a run", value->name);
    if (value->shape.rank < least || value->shape.rank > most)
        return cvy_ort_decline(u, "%s has %d axes, and needs %d to %d", value->name,
                               value->shape.rank, least, most);
    return true;
}

static int wanted_channels(const cvy_ort_unit *u, const cvy_ort_value *value, int rank)
{
    const int wanted = cvy_ort_tensor_of(u->translation, value)->wanted_channels;
    return wanted != CVY_ORT_NO_AXIS && wanted < rank ? wanted : rank > 1;
}

bool cvy_ort_axis(cvy_ort_unit *u, int64_t given, int rank, int *axis)
{
    *axis = 0;
    if (given < -rank || given >= rank)
        return cvy_ort_decline(u, "there is no axis %" PRId64 " among %d", given, rank);
    *axis = (int)(given < 0 ? given + rank : given);
    return true;
}

bool cvy_ort_any_form(cvy_ort_unit *u, const cvy_ort_value *value, cvy_ort_form *form)
{
    const cvy_ort_tensor *tensor = cvy_ort_tensor_of(u->translation, value);
    *form = tensor->form;
    return tensor->translated ||
           cvy_ort_form_with_channels(u, value, wanted_channels(u, value, value->shape.rank), form);
}

bool cvy_ort_form_with_channels(cvy_ort_unit *u, const cvy_ort_value *value, int64_t axis,
                                cvy_ort_form *form)
{
    const cvy_ort_tensor *tensor = cvy_ort_tensor_of(u->translation, value);
    int channels;
    *form = tensor->form;
    if (!has_rank(u, value, 1, CONVOY_MAX_DIMS) ||
        !cvy_ort_axis(u, axis, value->shape.rank, &channels))
        return false;
    if (!tensor->translated || form->axis[channels] != CVY_ORT_CHANNELS)
        *form = cvy_ort_new_form(&value->shape, channels);
    return true;
}

bool cvy_ort_image_form(cvy_ort_unit *u, const cvy_ort_value *value, cvy_ort_form *form)
{
    const cvy_ort_tensor *tensor = cvy_ort_tensor_of(u->translation, value);
    *form = tensor->form;
    if (!has_rank(u, value, 3, CONVOY_MAX_DIMS))
        return false;
    *form = cvy_ort_new_form(&value->shape, 1);
    if (tensor->translated) {
        const cvy_ort_shape sizes = cvy_ort_shape_of(&tensor->form, tensor->form.shape);
        memcpy(form->shape, sizes.dims, sizes.rank * sizeof *sizes.dims);
    }
    return true;
}

static int long_axes(const cvy_ort_shape *shape)
{
    int count = 0;
    for (int i = 0; i < shape->rank; i++)
        count += shape->dims[i] != 1;
    return count;
}

/* The largest translated input, and of those the latest: the likeliest to share the part. */
static const cvy_ort_value *leading_input(const cvy_ort_unit *u, const cvy_ort_node *node, int rank)
{
    const cvy_ort_value *lead = NULL;
    for (int i = 0; i < node->input_count; i++) {
        const cvy_ort_value *value = node->inputs[i];
        if (value->shape.rank != rank || !cvy_ort_tensor_of(u->translation, value)->translated)
            continue;
        const int more = lead ? long_axes(&value->shape) - long_axes(&lead->shape) : 1;
        if (more > 0 || (more == 0 && value->producer > lead->producer))
            lead = value;
    }
    return lead;
}

bool cvy_ort_common_form(cvy_ort_unit *u, const cvy_ort_node *node, cvy_ort_form *form)
{
    cvy_ort_shape whole = {.dims = {1, 1, 1, 1, 1}};
    for (int i = 0; i < node->input_count; i++) {
        const cvy_ort_value *value = node->inputs[i];
        if (!has_rank(u, value, 0, CONVOY_MAX_DIMS))
            return false;
        whole.rank = value->shape.rank > whole.rank ? value->shape.rank : whole.rank;
    }
    if (!whole.rank)
        return cvy_ort_decline(u, "its operands have no axes");
    for (int i = 0; i < node->input_count; i++) {
        const cvy_ort_shape *shape = &node->inputs[i]->shape;
        int64_t *dims = whole.dims + whole.rank - shape->rank;
        for (int j = 0; j < shape->rank; j++)
            if (dims[j] == 1 || shape->dims[j] > 1)
                dims[j] = shape->dims[j];
    }
    *form = cvy_ort_new_form(&whole, wanted_channels(u, node->outputs[0], whole.rank));

    const cvy_ort_value *lead = leading_input(u, node, whole.rank);
    if (!lead)
        return true;
    cvy_ort_form led = cvy_ort_tensor_of(u->translation, lead)->form;
    for (int i = 0; i < whole.rank; i++) {
        if (whole.dims[i] == lead->shape.dims[i])
            continue;
        if (led.axis[i] == CVY_ORT_NO_AXIS)
            return true;
        led.shape[led.axis[i]] = form->shape[form->axis[i]];
    }
    *form = led;
    return true;
}

convoy_value cvy_ort_operand(cvy_ort_unit *u, cvy_ort_value *value, const cvy_ort_form *whole)
{
    float number;
    if (!has_rank(u, value, 0, whole->rank))
        return 0;
    const cvy_ort_form form = cvy_ort_broadcast_form(whole, &value->shape);
    if (!value->constant)
        return cvy_ort_read(u, value, &form);
    if (cvy_ort_scalar(value, &number))
        return cvy_ort_number(u, number);
    if (cvy_ort_count(&value->shape) != form.shape[CVY_ORT_CHANNELS])
        return cvy_ort_decline(u, "the constant %s varies within a channel", value->name);
    return cvy_ort_vector(u, value, form.shape[CVY_ORT_CHANNELS]);
}

bool cvy_ort_reduced_axes(cvy_ort_unit *u, const cvy_ort_node *node, int rank, bool *marked)
{
    cvy_ort_list axes;
    memset(marked, 0, CVY_ORT_MAX_RANK * sizeof *marked);
    if (!cvy_ort_ints(node, "axes", 1, &axes) || !axes.count)
        return cvy_ort_decline(u, "it has no constant list of axes");
    for (int i = 0, axis; i < axes.count; i++) {
        if (!cvy_ort_axis(u, axes.at[i], rank, &axis))
            return false;
        marked[axis] = true;
    }
    /* If that axis is the batch, it passes for a spatial one only while its size is 1. */
    u->fixed |= marked[0];
    return true;
}
