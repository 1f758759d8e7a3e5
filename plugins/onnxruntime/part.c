/* Puts the steps of a group's units into one graph. */
#include "plugins/onnxruntime/part.h"

#include <stdlib.h>
#include <string.h>

#include "plugins/onnxruntime/plans.h"

typedef struct {
    cvy_ort_part *part;
    const cvy_ort_translation *t;
    const cvy_ort_groups *groups;
    int first;
    convoy_value *of_values; /* for each value of the model that the part computes */
    convoy_value *of_inputs; /* for each of the part's inputs */
    int *uses;               /* for each value of the model, within the part */
    /* For each of the current unit's steps, from 1, and for each operand of its current step. */
    convoy_value *of_steps, *operands;
} builder;

static convoy_status add_port(cvy_ort_ports *ports, const cvy_ort_value *value,
                              const cvy_ort_form *form)
{
    cvy_ort_port *at = realloc(ports->at, (ports->count + 1) * sizeof *at);
    if (!at)
        return CONVOY_ERROR_MEMORY;
    ports->at = at;
    at += ports->count++;
    *at = (cvy_ort_port){.name = strdup(value->name),
                         .declared = value->shape,
                         .form = *form,
                         .constant = value->constant};
    return at->name ? CONVOY_OK : CONVOY_ERROR_MEMORY;
}

static convoy_status add_input(builder *b, const cvy_ort_step *step, const convoy_node *node,
                               convoy_value *value)
{
    cvy_ort_ports *inputs = &b->part->inputs;
    if ((*value = b->of_values[step->source - b->t->model->values]))
        return CONVOY_OK;
    for (int i = 0; i < inputs->count; i++)
        if (!strcmp(inputs->at[i].name, step->source->name) &&
            cvy_ort_same_form(&inputs->at[i].form, &step->form, &step->source->shape)) {
            *value = b->of_inputs[i];
            return CONVOY_OK;
        }
    const convoy_status status = convoy_graph_add(b->part->graph, node, value);
    b->of_inputs[inputs->count] = *value;
    return status ? status : add_port(inputs, step->source, &step->form);
}

static convoy_status add_step(builder *b, const cvy_ort_unit *u, const cvy_ort_step *step,
                              convoy_value *value)
{
    convoy_node node = step->node;
    for (int i = 0; i < node.operand_count; i++)
        b->operands[i] = b->of_steps[node.operands[i]];
    node.operands = node.operand_count ? b->operands : NULL;
    node.name = step->source ? step->source->name : u->node->outputs[0]->name;
    if (!step->source)
        return convoy_graph_add(b->part->graph, &node, value);
    if (node.kind == CONVOY_NODE_INPUT)
        return add_input(b, step, &node, value);
    cvy_ort_ports *parameters = &b->part->parameters;
    convoy_status status = convoy_graph_add(b->part->graph, &node, value);
    if (!status)
        status = add_port(parameters, step->source, &step->form);
    if (!status)
        parameters->at[parameters->count - 1].converted = node.dtype != cvy_ort_dtype(step->source);
    return status;
}

static convoy_status add_unit(builder *b, const cvy_ort_unit *u)
{
    const cvy_ort_value *values = b->t->model->values;
    convoy_status status = CONVOY_OK;
    for (int i = 0; !status && i < u->step_count; i++)
        status = add_step(b, u, &u->steps[i], &b->of_steps[i + 1]);
    for (int i = 0; i < u->node->input_count; i++)
        if (u->node->inputs[i])
            b->uses[u->node->inputs[i] - values]++;
    for (int i = 0; u->claimed && i < u->node->output_count; i++)
        if (u->node->outputs[i])
            b->of_values[u->node->outputs[i] - values] =
                b->of_steps[cvy_ort_tensor_of(b->t, u->node->outputs[i])->step];
    b->part->varying |= u->varying;
    b->part->fixed |= u->fixed;
    return status;
}

static convoy_status add_outputs(builder *b, const cvy_ort_node *node)
{
    convoy_status status = CONVOY_OK;
    for (int i = 0; !status && i < node->output_count; i++) {
        const cvy_ort_value *value = node->outputs[i];
        if (!value || b->uses[value - b->t->model->values] == value->uses)
            continue;
        status = convoy_graph_output(b->part->graph, b->of_values[value - b->t->model->values]);
        if (!status)
            status = add_port(&b->part->outputs, value, &cvy_ort_tensor_of(b->t, value)->form);
    }
    return status;
}

static convoy_status build(builder *b)
{
    const convoy_graph_options options = {.size = sizeof options, .math = b->part->session->math};
    convoy_status status = convoy_graph_create(&options, &b->part->graph);
    for (int n = b->first; !status && n >= 0; n = b->groups->next[n])
        status = add_unit(b, &b->t->units[n]);
    for (int n = b->first; !status && n >= 0; n = b->groups->next[n])
        status = add_outputs(b, &b->t->model->nodes[n]);
    return status;
}

convoy_status cvy_ort_part_create(cvy_ort_session *session, const cvy_ort_translation *t,
                                  const cvy_ort_groups *groups, int first, cvy_ort_part **part)
{
    /* No step has more operands than its unit has steps, but for one that it reads twice. */
    size_t steps = 2;
    for (int n = first; n >= 0; n = groups->next[n])
        steps += t->units[n].step_count;
    builder b = {.part = calloc(1, sizeof *b.part),
                 .t = t,
                 .groups = groups,
                 .first = first,
                 .of_values = calloc(t->model->value_count, sizeof *b.of_values),
                 .of_inputs = calloc(steps, sizeof *b.of_inputs),
                 .uses = calloc(t->model->value_count, sizeof *b.uses),
                 .of_steps = calloc(steps, sizeof *b.of_steps),
                 .operands = calloc(steps, sizeof *b.operands)};
    convoy_status status = CONVOY_ERROR_MEMORY;
    if (b.part)
        *b.part = (cvy_ort_part){.session = session,
                                 .node_id = t->model->nodes[first].id,
                                 .lock = PTHREAD_MUTEX_INITIALIZER};
    if (b.part && b.of_values && b.of_inputs && b.uses && b.of_steps && b.operands)
        status = build(&b);
    if (!status)
        status = cvy_ort_plan_first(b.part);
    free(b.of_values);
    free(b.of_inputs);
    free(b.uses);
    free(b.of_steps);
    free(b.operands);
    if (status)
        cvy_ort_part_destroy(b.part);
    *part = status ? NULL : b.part;
    return status;
}

static void free_ports(cvy_ort_ports *ports)
{
    for (int i = 0; i < ports->count; i++) {
        free(ports->at[i].name);
        free(ports->at[i].copy);
    }
    free(ports->at);
}

void cvy_ort_part_destroy(cvy_ort_part *part)
{
    if (!part)
        return;
    cvy_ort_plans_free(part);
    free(part->packed);
    free_ports(&part->inputs);
    free_ports(&part->parameters);
    free_ports(&part->outputs);
    convoy_graph_destroy(part->graph);
    pthread_mutex_destroy(&part->lock);
    free(part);
}
