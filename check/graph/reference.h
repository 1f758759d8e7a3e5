/* The definition of a graph: one node at a time, in f64, with no fusion.
 *
 * No useful bound follows errors through many layers. So the graph is also evaluated a few times
 * with a random error in each node's result, as large as a right implementation may make it. How
 * far those runs stray from the exact one shows how far a right result may. */
#ifndef CVY_CHECK_GRAPH_REFERENCE_H
#define CVY_CHECK_GRAPH_REFERENCE_H

#include "core/device.h"
#include "graph/graph.h"

/* Run 0 is the exact one. */
enum { CVY_GRAPH_RUNS = 4 };

/* A right result may stray this many times as far as the disturbed runs do. */
enum { CVY_STRAY_FACTOR = 6 };

typedef struct cvy_runs {
    double of[CVY_GRAPH_RUNS];
} cvy_runs;

typedef struct cvy_graph_value {
    cvy_view view; /* axes beyond the rank have size 1 */
    cvy_runs *elements;
} cvy_graph_value;

/* `shapes` is from cvy_graph_shapes(), and the data are in host memory. Gives a value for each
 * node, of which only the outputs keep their elements. */
convoy_status cvy_evaluate_graph(const convoy_graph *graph, const cvy_view *shapes,
                                 const void *const *inputs, const void *const *parameters,
                                 const cvy_pool *pool, cvy_graph_value **values, cvy_reason *why);
void cvy_release_values(const convoy_graph *graph, cvy_graph_value *values);

#endif
