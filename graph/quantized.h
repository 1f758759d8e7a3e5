/* The rules by which a graph's integers stay integers from layer to layer. */
#ifndef CVY_GRAPH_QUANTIZED_H
#define CVY_GRAPH_QUANTIZED_H

#include "graph/program.h"

/* A conversion's, where `tensor` holds the bytes of `value`. It may hold s8 as u8. */
cvy_grid cvy_grid_of(const cvy_program *program, const cvy_node *conversion, convoy_value value,
                     int tensor);

/* Appends the step that gives a quantize node from its table's source, which x holds. */
int cvy_add_lookup(cvy_program *program, convoy_value quantize, convoy_value source, int x, int y);

/* Lets layers read and write the integers themselves, where a conversion stood beside them. No
 * rounding is dropped. False if out of memory. */
bool cvy_join_conversions(cvy_program *program);

#endif
