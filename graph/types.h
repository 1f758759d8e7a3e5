/* The rules for the types of nodes and their operands. */
#ifndef CVY_GRAPH_TYPES_H
#define CVY_GRAPH_TYPES_H

#include "graph/graph.h"

/* For a node whose operands exist. */
bool cvy_check_node_types(const convoy_graph *graph, const convoy_node *node, cvy_reason *why);

#endif
