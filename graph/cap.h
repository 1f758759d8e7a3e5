/* Keeps a graph's packed weights under a cap. */
#ifndef CVY_GRAPH_CAP_H
#define CVY_GRAPH_CAP_H

#include "graph/layers.h"

/* Sets `formats`, by node, so that the layers' packed weights shrink by `excess` bytes. It gives up
 * the least speed for each byte first. */
convoy_status cvy_shrink_formats(const cvy_query *query, const cvy_program *program,
                                 const cvy_layers *layers, size_t excess, uint64_t *formats,
                                 cvy_reason *why);

#endif
