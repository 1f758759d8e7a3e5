/* From nodes to steps. */
#ifndef CVY_GRAPH_LOWER_H
#define CVY_GRAPH_LOWER_H

#include "graph/program.h"

/* Fills an open program with the fused steps that its outputs need. `outputs` may be NULL. */
convoy_status cvy_lower_graph(cvy_program *program, const convoy_view *outputs, cvy_reason *why);

#endif
