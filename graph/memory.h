/* Where a program's tensors lie. */
#ifndef CVY_GRAPH_MEMORY_H
#define CVY_GRAPH_MEMORY_H

#include "graph/program.h"

/* Gives the vectors that steps read their places among the packed weights, and returns the bytes
 * that they take. Only those have uses afterwards. */
size_t cvy_place_constants(cvy_program *program);

/* Places the inner tensors from byte *end of the workspace on, and moves *end past them. Tensors
 * that are never needed at once share memory. Then gives each part its root's space and its own
 * offset. */
bool cvy_place_tensors(cvy_program *program, size_t *end);

#endif
