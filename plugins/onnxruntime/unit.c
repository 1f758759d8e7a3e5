/* Collects a unit's steps, and has the graph check them. */
#include "plugins/onnxruntime/unit.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool cvy_ort_decline(cvy_ort_unit *u, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!*u->why)
        vsnprintf(u->why, sizeof u->why, format, arguments);
    va_end(arguments);
    return false;
}

void cvy_ort_unit_clear(cvy_ort_unit *u)
{
    for (int i = 0; i < u->step_count; i++)
        free((void *)u->steps[i].node.operands);
    free(u->steps);
    *u = (cvy_ort_unit){.translation = u->translation, .node = u->node, .owner = u};
}

bool cvy_ort_cover(cvy_ort_unit *u, cvy_ort_node *node)
{
    cvy_ort_translation *t = u->translation;
    for (int i = 0; i < t->covered_count; i++)
        if (t->covered[i] == node)
            return true;
    if (!node || node->provider || t->covered_count == CVY_ORT_MAX_PATTERN)
        return false;
    t->covered[t->covered_count++] = node;
    return true;
}

cvy_ort_node *cvy_ort_take(cvy_ort_unit *u, const cvy_ort_value *value, const char *op)
{
    cvy_ort_node *node = cvy_ort_made_by(value, op);
    return node && cvy_ort_cover(u, node) ? node : NULL;
}

int cvy_ort_covered_uses(const cvy_ort_unit *u, const cvy_ort_value *value)
{
    const cvy_ort_translation *t = u->translation;
    int uses = 0;
    for (int i = 0; i < t->covered_count; i++)
        for (int j = 0; j < t->covered[i]->input_count; j++)
            uses += t->covered[i]->inputs[j] == value;
    return uses;
}

static convoy_value add_step(cvy_ort_unit *u, cvy_ort_step step, const convoy_value *operands)
{
    cvy_ort_translation *t = u->translation;
    if (*u->why)
        return 0;
    const size_t bytes = step.node.operand_count * sizeof *operands;
    cvy_ort_step *steps = realloc(u->steps, (u->step_count + 1) * sizeof *steps);
    convoy_value *kept = bytes ? malloc(bytes) : NULL, value;
    if (steps)
        u->steps = steps;
    if (!steps || (bytes && !kept)) {
        free(kept);
        return cvy_ort_decline(u, "out of memory");
    }
    step.node.size = sizeof step.node;
    step.node.operands = bytes ? memcpy(kept, operands, bytes) : NULL;
    steps[u->step_count++] = step;
    if ((!t->trial && convoy_graph_create(NULL, &t->trial) != CONVOY_OK) ||
        convoy_graph_add(t->trial, &step.node, &value) != CONVOY_OK)
        return cvy_ort_decline(u, "%s", convoy_last_error());
    return value;
}

convoy_value cvy_ort_add(cvy_ort_unit *u, convoy_node node, int count, const convoy_value *operands)
{
    while (count && !operands[count - 1])
        count--;
    node.operand_count = count;
    return add_step(u, (cvy_ort_step){.node = node}, operands);
}

convoy_value cvy_ort_binary(cvy_ort_unit *u, convoy_node_kind kind, convoy_value a, convoy_value b)
{
    return cvy_ort_add(u, (convoy_node){.kind = kind}, 2, (convoy_value[]){a, b});
}

convoy_value cvy_ort_activate(cvy_ort_unit *u, convoy_node activation, convoy_value x)
{
    activation.kind = CONVOY_NODE_ACTIVATION;
    return cvy_ort_add(u, activation, 1, &x);
}

convoy_value cvy_ort_number(cvy_ort_unit *u, float number)
{
    if (!isfinite(number))
        return cvy_ort_decline(u, "its constant is %g", number);
    return cvy_ort_add(u, (convoy_node){.kind = CONVOY_NODE_NUMBER, .number = number}, 0, NULL);
}

convoy_value cvy_ort_read(cvy_ort_unit *u, cvy_ort_value *value, const cvy_ort_form *form)
{
    if (value->type != CVY_ORT_FLOAT)
        return cvy_ort_decline(u, "%s is not float32", value->name);
    return cvy_ort_read_any_type(u, value, form);
}

convoy_value cvy_ort_read_any_type(cvy_ort_unit *u, cvy_ort_value *value, const cvy_ort_form *form)
{
    const cvy_ort_tensor *tensor = cvy_ort_tensor_of(u->translation, value);
    if (value->constant)
        return cvy_ort_decline(u, "its operand %s is a constant tensor", value->name);
    for (int i = 0; i < form->rank; i++) {
        if (value->shape.dims[i] == 0)
            return cvy_ort_decline(u, "%s is empty", value->name);
        if (form->axis[i] == CVY_ORT_CHANNELS && value->shape.dims[i] == CVY_ORT_UNKNOWN)
            return cvy_ort_decline(u, "the channels of %s are not known before a run", value->name);
    }
    cvy_ort_step step = {
        .node = {.kind = CONVOY_NODE_INPUT, .dims = form->dims, .dtype = cvy_ort_dtype(value)},
        .source = value,
        .form = *form};
    memcpy(step.node.shape, form->shape, form->dims * sizeof *form->shape);
    step.joins = tensor->translated && cvy_ort_same_form(&tensor->form, form, &value->shape);
    /* Forms that differ agree only while those axes have a size of 1. */
    if (step.joins && memcmp(tensor->form.axis, form->axis, form->rank * sizeof *form->axis) != 0)
        u->fixed = true;
    return add_step(u, step, NULL);
}

convoy_value cvy_ort_parameter(cvy_ort_unit *u, cvy_ort_value *value, convoy_node node)
{
    const bool convertible = value->constant && value->type == CVY_ORT_INT32;
    if (node.dtype == CONVOY_F32 && value->type != CVY_ORT_FLOAT && !convertible)
        return cvy_ort_decline(u, "%s is not float32", value->name);
    if (value->constant && !cvy_ort_data(value))
        return cvy_ort_decline(u, "the values of %s cannot be read", value->name);
    u->varying |= !value->constant;
    node.kind = CONVOY_NODE_PARAMETER;
    return add_step(u, (cvy_ort_step){.node = node, .source = value}, NULL);
}

convoy_value cvy_ort_vector(cvy_ort_unit *u, cvy_ort_value *value, int64_t count)
{
    if (!value)
        return 0;
    if (cvy_ort_count(&value->shape) != count)
        return cvy_ort_decline(u, "%s is not known to hold %" PRId64 " values", value->name, count);
    return cvy_ort_parameter(u, value, (convoy_node){.dims = 1, .shape = {count}});
}

bool cvy_ort_give(cvy_ort_unit *u, int index, convoy_value step, const cvy_ort_form *form)
{
    if (!*u->why && u->node->outputs[index]) {
        cvy_ort_tensor *tensor = cvy_ort_tensor_of(u->translation, u->node->outputs[index]);
        tensor->step = step;
        tensor->form = *form;
    }
    return !*u->why;
}

static bool is_closed(cvy_ort_unit *u)
{
    const cvy_ort_translation *t = u->translation;
    for (int i = 1; i < t->covered_count; i++)
        for (int j = 0; j < t->covered[i]->output_count; j++) {
            const cvy_ort_value *value = t->covered[i]->outputs[j];
            if (value && value->uses != cvy_ort_covered_uses(u, value))
                return cvy_ort_decline(u, "other nodes read %s", value->name);
        }
    return true;
}

/* Whether the outputs' size along one of the graph's axes is the same in every run. */
static bool is_static(const cvy_ort_unit *u, int axis)
{
    bool known = true, forced = false; /* by a pooling, or an operand that the others must match */
    for (const cvy_ort_step *step = u->steps; step < u->steps + u->step_count; step++) {
        forced |= axis >= CVY_ORT_SPATIAL && (step->node.kind == CONVOY_NODE_GLOBAL_AVGPOOL ||
                                              step->node.kind == CONVOY_NODE_GLOBAL_MAXPOOL);
        for (int i = 0; i < step->form.rank; i++)
            if (step->form.axis[i] == axis) {
                known &= step->source->shape.dims[i] != CVY_ORT_UNKNOWN;
                forced |= step->source->shape.dims[i] > 1;
            }
    }
    return known || forced;
}

/* Fills in what the model leaves open, and corrects what it has wrong. A model whose inputs were
 * made dynamic after its export still declares the old sizes within. */
static void settle_shape(cvy_ort_unit *u, cvy_ort_value *value, const convoy_view *view)
{
    cvy_ort_tensor *tensor = cvy_ort_tensor_of(u->translation, value);
    const cvy_ort_shape *stated = &value->shape;
    memcpy(tensor->form.shape, view->shape, sizeof view->shape);
    cvy_ort_shape found = cvy_ort_shape_of(&tensor->form, view->shape);
    bool agrees = stated->rank == found.rank;
    for (int i = 0; i < found.rank; i++) {
        if (!is_static(u, tensor->form.axis[i]))
            found.dims[i] = CVY_ORT_UNKNOWN;
        agrees &= stated->dims[i] == CVY_ORT_UNKNOWN || stated->dims[i] == found.dims[i];
    }
    tensor->doubted |= !agrees && stated->rank != CVY_ORT_UNKNOWN;
    value->shape = found;
}

static bool settle_outputs(cvy_ort_unit *u)
{
    const cvy_ort_translation *t = u->translation;
    cvy_ort_value *given[CVY_ORT_MAX_LIST];
    convoy_view views[CVY_ORT_MAX_LIST];
    int count = 0;
    for (int i = 0; i < u->node->output_count; i++) {
        cvy_ort_value *value = u->node->outputs[i];
        const convoy_value step = value ? cvy_ort_tensor_of(t, value)->step : 0;
        if (!step && value && value->uses)
            return cvy_ort_decline(u, "its output %s is used", value->name);
        if (!step)
            continue;
        if (convoy_graph_output(t->trial, step) != CONVOY_OK)
            return cvy_ort_decline(u, "%s", convoy_last_error());
        given[count++] = value;
    }
    if (convoy_graph_output_shapes(t->trial, NULL, views) != CONVOY_OK)
        return cvy_ort_decline(u, "%s", convoy_last_error());
    for (int i = 0; i < count; i++)
        settle_shape(u, given[i], &views[i]);
    return true;
}

bool cvy_ort_attempt(cvy_ort_unit *u, cvy_ort_translator *translate)
{
    cvy_ort_translation *t = u->translation;
    cvy_ort_unit_clear(u);
    t->covered[0] = u->node;
    t->covered_count = 1;
    if (u->node->output_count > CVY_ORT_MAX_LIST)
        return cvy_ort_decline(u, "it has over %d outputs", CVY_ORT_MAX_LIST);
    u->claimed = translate(u, u->node) && !*u->why && is_closed(u) && settle_outputs(u);
    convoy_graph_destroy(t->trial);
    t->trial = NULL;

    for (int i = 0; i < u->node->output_count; i++) {
        cvy_ort_tensor *tensor =
            u->node->outputs[i] ? cvy_ort_tensor_of(t, u->node->outputs[i]) : NULL;
        if (tensor && !u->claimed)
            tensor->step = 0;
        if (tensor)
            tensor->translated = tensor->step;
    }
    for (int i = 1; u->claimed && i < t->covered_count; i++) {
        cvy_ort_unit *inner = cvy_ort_unit_of(t, t->covered[i]);
        cvy_ort_unit_clear(inner);
        inner->owner = u;
    }
    return u->claimed;
}
