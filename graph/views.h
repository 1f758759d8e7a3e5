/* Slices and concatenations as parts of one tensor. */
#ifndef CVY_GRAPH_VIEWS_H
#define CVY_GRAPH_VIEWS_H

#include "graph/program.h"

/* Makes `part` the part of `whole` that starts there along one axis. */
void cvy_place(cvy_program *program, int part, int whole, int axis, int64_t start);

/* Appends a step that copies a tensor. */
int cvy_add_copy(cvy_program *program, convoy_value node, int from, int to);

/* Has each part computed in its place within `whole`, or else copied there. */
void cvy_concatenate(cvy_program *program, convoy_value node, const int *parts, int whole);

/* Gives all tensors their strides: dense in `layout` for roots whose strides are free. */
void cvy_lay_out(cvy_program *program, convoy_layout layout);

#endif
