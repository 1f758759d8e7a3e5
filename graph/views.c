/* Places tensors within one another. */
#include "graph/views.h"

#include <string.h>

#include "graph/shapes.h"

void cvy_place(cvy_program *p, int part, int whole, int axis, int64_t start)
{
    p->tensors[part].parent = whole;
    p->tensors[part].origin[axis] = start;
}

int cvy_add_copy(cvy_program *p, convoy_value node, int from, int to)
{
    return cvy_add_step(p, &(cvy_graph_step){.kind = CVY_ELEMENTWISE,
                                             .node = node,
                                             .slots = {[CVY_SLOT_X] = from, [CVY_SLOT_Y] = to}});
}

/* How many parts, from the first on, together make up all of that one's root; or 0. So a tensor
 * that was split, or is itself a concatenation, moves as a whole. */
static int parts_of_root(const cvy_program *p, const int *parts, int count, int axis)
{
    const int root = cvy_root_of(p, parts[0], NULL);
    cvy_view covered = p->tensors[parts[0]].view;
    covered.size[axis] = 0;
    for (int i = 0; i < count; i++) {
        int64_t origin[CONVOY_MAX_DIMS] = {0};
        if (cvy_root_of(p, parts[i], origin) != root || origin[axis] != covered.size[axis])
            return 0;
        covered.size[axis] += p->tensors[parts[i]].view.size[axis];
        if (cvy_same_shape(&covered, &p->tensors[root].view))
            return i + 1;
    }
    return 0;
}

void cvy_concatenate(cvy_program *p, convoy_value node, const int *parts, int whole)
{
    const convoy_node *given = &p->graph->nodes[node].given;
    const int axis = given->axis;
    int64_t start = 0;
    for (int i = 0; i < given->operand_count;) {
        int placed = cvy_root_of(p, parts[i], NULL);
        const bool is_free = placed != whole && p->tensors[placed].space == CVY_IN_WORKSPACE;
        const int covered =
            is_free ? parts_of_root(p, parts + i, given->operand_count - i, axis) : 0;
        if (covered == 0) {
            placed = cvy_new_tensor(p, &p->tensors[parts[i]].view, p->tensors[whole].dtype);
            p->step_of[node] = cvy_add_copy(p, node, parts[i], placed);
        }
        cvy_place(p, placed, whole, axis, start);
        start += p->tensors[placed].view.size[axis];
        i += covered ? covered : 1;
    }
}

void cvy_lay_out(cvy_program *p, convoy_layout layout)
{
    for (cvy_graph_tensor *t = p->tensors + 1; t < p->tensors + p->tensor_count; t++)
        if (!t->parent && !t->has_strides)
            cvy_lay_densely(&t->view, layout);
    for (int t = 1; t < p->tensor_count; t++)
        if (p->tensors[t].parent)
            memcpy(p->tensors[t].view.stride, p->tensors[cvy_root_of(p, t, NULL)].view.stride,
                   sizeof p->tensors[t].view.stride);
}
