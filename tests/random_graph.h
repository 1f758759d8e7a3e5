/* Small seeded graphs, in which the patterns that fuse are common, and so are near misses. */
#ifndef CVY_TESTS_RANDOM_GRAPH_H
#define CVY_TESTS_RANDOM_GRAPH_H

#include "graph/graph.h"

/* With `integers`, values are often quantized between the patterns. */
convoy_status draw_graph(uint64_t seed, uint64_t index, bool integers, convoy_graph **graph,
                         cvy_reason *why);

#endif
