/* Activations that a model spells as several nodes. */
#ifndef CVY_GRAPH_PATTERNS_H
#define CVY_GRAPH_PATTERNS_H

#include "graph/graph.h"

/* `x` is 0 where there is no match. */
typedef struct cvy_pattern {
    convoy_value x;
    convoy_act act;
} cvy_pattern;

/* Finds SiLU, hardsigmoid or hardswish of some x in the nodes that end at this one. */
cvy_pattern cvy_match_activation(const convoy_graph *graph, convoy_value value);

#endif
