/* The rules for integers in a graph: what nodes may read them, and how they stay integers from
 * layer to layer. */
#ifndef CVY_GRAPH_QUANTIZED_H
#define CVY_GRAPH_QUANTIZED_H

#include "graph/program.h"

/* For a node whose operands exist. */
bool cvy_check_node_types(const convoy_graph *graph, const convoy_node *node, cvy_reason *why);

/* Lets layers read and write the integers themselves, where a conversion stood beside them. No
 * rounding is dropped. False if out of memory. */
bool cvy_join_conversions(cvy_program *program);

#endif
