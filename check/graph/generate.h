/* Small seeded graphs, in which the patterns that fuse are common, and so are near misses. */
#ifndef CVY_CHECK_GRAPH_GENERATE_H
#define CVY_CHECK_GRAPH_GENERATE_H

#include "graph/graph.h"

convoy_status cvy_random_graph(uint64_t seed, uint64_t index, convoy_graph **graph,
                               cvy_reason *why);

#endif
