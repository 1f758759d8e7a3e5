/* Restates a causal 1D graph as one that computes a block of time, and carries histories over. */
#ifndef CVY_GRAPH_CAUSAL_H
#define CVY_GRAPH_CAUSAL_H

#include "graph/graph.h"

enum { CVY_MOST_HOP = 1 << 16 };

typedef struct cvy_block_graph {
    /* Its parameters are the original's. Its inputs and outputs are the original's, at the block's
     * length, and then the histories: the samples before the block, and those before the next. */
    convoy_graph *graph;
    int histories;
    int64_t hop;   /* input samples after which every stride is back in phase */
    int64_t block; /* input samples; a multiple of the hop */
    /* ready[t * outputs + i] samples of output i follow from t samples, for t from 0 to the hop. */
    int64_t *ready;
} cvy_block_graph;

/* The block is `length` rounded up. After a failure too, the caller frees `graph` and `ready`. */
convoy_status cvy_make_block_graph(const convoy_graph *graph, int64_t batch, int64_t length,
                                   cvy_block_graph *block, cvy_reason *why);

#endif
