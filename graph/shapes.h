/* The shape of each value, and the layers that nodes stand for. */
#ifndef CVY_GRAPH_SHAPES_H
#define CVY_GRAPH_SHAPES_H

#include "graph/graph.h"

/* `shapes` holds those of the earlier values, or is NULL for the graph's own. */
bool cvy_node_shape(const convoy_graph *graph, const cvy_node *node, const cvy_view *shapes,
                    cvy_view *shape, cvy_reason *why);

/* The shapes of all values, which the caller frees. Those of the inputs have their strides.
 * `inputs` is NULL for the graph's own shapes. */
convoy_status cvy_graph_shapes(const convoy_graph *graph, const convoy_view *inputs,
                               cvy_view **shapes, cvy_reason *why);

/* Checks the strides or the layout of an input or an output of that shape, and fills them in. */
bool cvy_take_strides(const convoy_view *given, cvy_role role, cvy_view *view, cvy_reason *why);

/* Sets the strides of a dense tensor. */
void cvy_lay_densely(cvy_view *view, convoy_layout layout);

/* The layer, in normal form, of a convolution, pooling or pad node. A pad is a depthwise layer
 * with one tap of 1, and a conversion is a pooling with one tap. */
bool cvy_node_problem(const convoy_graph *graph, const cvy_node *node, const cvy_view *x,
                      convoy_problem *normal, cvy_reason *why);

/* Where a slice of that tensor starts. */
int64_t cvy_slice_start(const cvy_node *node, const cvy_view *x);

/* An entry of a node's stride or groups. */
static inline int64_t cvy_or_one(int64_t number)
{
    return number ? number : 1;
}

static inline bool cvy_same_shape(const cvy_view *a, const cvy_view *b)
{
    bool same = a->dims == b->dims;
    for (int d = 0; d < a->dims; d++)
        same &= a->size[d] == b->size[d];
    return same;
}

#endif
