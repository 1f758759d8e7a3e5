/* The tensors and steps of a program. */
#include "graph/program.h"

#include <stdlib.h>

/* The most that one node can add, beside a copy for each operand. A batch norm adds most: eight
 * operations on constants, each of which may store both its sides first. */
enum { STEPS_OF_A_NODE = 4, TENSORS_OF_A_NODE = 24, TERMS_OF_A_NODE = 32, OF_A_CONSTANT = 3 };

bool cvy_program_open(cvy_program *program, const convoy_graph *graph, const cvy_view *shapes)
{
    size_t copies = 1 + (size_t)graph->output_count, nodes = 0, tables = 1;
    for (convoy_value v = 1; v <= graph->count; v++) {
        nodes += !graph->nodes[v].constant;
        tables += graph->nodes[v].given.kind == CONVOY_NODE_QUANTIZE;
        if (graph->nodes[v].given.kind == CONVOY_NODE_CONCAT)
            copies += (size_t)graph->nodes[v].given.operand_count;
    }
    const size_t constants = OF_A_CONSTANT * ((size_t)graph->count - nodes);
    *program =
        (cvy_program){.graph = graph,
                      .shapes = shapes,
                      .tensors = malloc(sizeof(cvy_graph_tensor) *
                                        (TENSORS_OF_A_NODE * nodes + constants + copies)),
                      .steps = malloc(sizeof(cvy_graph_step) * (STEPS_OF_A_NODE * nodes + copies)),
                      .terms = malloc(sizeof(cvy_term) * (TERMS_OF_A_NODE * nodes + constants + 1)),
                      .tables = malloc(tables * CVY_BYTE_VALUES),
                      .tensor_count = 1,
                      .step_count = 1,
                      .term_count = 1,
                      .step_of = calloc((size_t)graph->count + 1, sizeof(int)),
                      .outputs = calloc((size_t)graph->output_count, sizeof(int))};
    if (!program->tensors || !program->steps || !program->terms || !program->tables ||
        !program->step_of || !program->outputs)
        return false;
    program->tensors[0] = (cvy_graph_tensor){.space = CVY_IN_PACKED};
    program->steps[0] = (cvy_graph_step){0};
    program->terms[0] = (cvy_term){0};
    return true;
}

void cvy_program_close(cvy_program *program)
{
    free(program->tensors);
    free(program->steps);
    free(program->terms);
    free(program->tables);
    free(program->step_of);
    free(program->outputs);
}

int cvy_new_tensor(cvy_program *program, const cvy_view *shape, convoy_dtype dtype)
{
    program->tensors[program->tensor_count] = (cvy_graph_tensor){.view = *shape, .dtype = dtype};
    return program->tensor_count++;
}

int cvy_new_vector(cvy_program *program, int64_t images, int64_t length)
{
    return cvy_new_tensor(program, &(cvy_view){.dims = 2, .size = {images, length}}, CONVOY_F32);
}

int cvy_add_step(cvy_program *program, const cvy_graph_step *step)
{
    const int index = program->step_count++;
    program->steps[index] = *step;
    for (int slot = CVY_SLOT_Y; slot < CVY_SLOTS; slot++)
        if (step->slots[slot])
            program->tensors[step->slots[slot]].producer = index;
    return index;
}

int cvy_root_of(const cvy_program *program, int tensor, int64_t origin[CONVOY_MAX_DIMS])
{
    for (; program->tensors[tensor].parent; tensor = program->tensors[tensor].parent)
        for (int d = 0; origin && d < CONVOY_MAX_DIMS; d++)
            origin[d] += program->tensors[tensor].origin[d];
    return tensor;
}

cvy_graph_step *cvy_sole_source(const cvy_program *program, int tensor)
{
    const cvy_graph_tensor *t = &program->tensors[tensor];
    return t->uses == 1 && t->producer && t->space == CVY_IN_WORKSPACE
               ? &program->steps[t->producer]
               : NULL;
}

cvy_view cvy_broadcast_view(const cvy_view *tensor, const cvy_view *to)
{
    cvy_view view = *to;
    for (int d = 0; d < to->dims; d++)
        view.stride[d] = tensor->size[d] == to->size[d] ? tensor->stride[d] : 0;
    return view;
}

convoy_layout cvy_layout_of(const cvy_view *view)
{
    for (int d = view->dims - 1; d >= 2; d--)
        if (view->size[d] > 1)
            return view->stride[1] < view->stride[d] ? CONVOY_LAYOUT_NHWC : CONVOY_LAYOUT_NCHW;
    return CONVOY_LAYOUT_NHWC;
}

cvy_extent cvy_extent_of(const cvy_view *view)
{
    cvy_extent extent = {view->size[0], view->size[1], {1, 1, 1}};
    for (int d = 2; d < view->dims; d++)
        extent.size[CVY_AXES + d - view->dims] = view->size[d];
    return extent;
}

cvy_strides cvy_strides_of(const cvy_view *view)
{
    cvy_strides strides = {.image = view->stride[0], .channel = view->stride[1]};
    for (int d = 2; d < view->dims; d++)
        strides.axis[CVY_AXES + d - view->dims] = view->stride[d];
    return strides;
}
