/* Quantized models spell an activation as several nodes, with roundings between them. All of such a
 * chain is a function of one byte, and so a table. */
#ifndef CVY_GRAPH_TABLES_H
#define CVY_GRAPH_TABLES_H

#include "cpu/dot/lookup.h"
#include "graph/graph.h"

/* The earliest tensor of bytes of which a quantize node is such a function, or 0. */
convoy_value cvy_table_source(const convoy_graph *graph, convoy_value quantize);

/* That node's element for each element of the source, both counted from their type's lowest. */
void cvy_fill_table(const convoy_graph *graph, convoy_value quantize, convoy_value source,
                    uint8_t table[CVY_BYTE_VALUES]);

#endif
