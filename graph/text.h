/* A graph's text form, which docs/graphs.md describes. Neither direction depends on the locale. */
#ifndef CVY_GRAPH_TEXT_H
#define CVY_GRAPH_TEXT_H

#include "graph/graph.h"

enum { CVY_MAX_GRAPH_BYTES = 16 << 20 };

/* An error starts with "line N". */
convoy_status cvy_graph_parse(const char *text, convoy_graph **graph, cvy_reason *why);

/* The caller frees the text. */
convoy_status cvy_graph_format(const convoy_graph *graph, char **text, cvy_reason *why);

/* Whether the first word of a text, after any comments, is "graph". */
bool cvy_is_graph_text(const char *text);

#endif
