/* The cache lines that the direct solver will need next. */
#ifndef CVY_CPU_DIRECT_AHEAD_H
#define CVY_CPU_DIRECT_AHEAD_H

#include "cpu/direct/walk.h"
#include "cpu/lines.h"

/* Adds the lines of x that a walk's chunk reads. */
void cvy_list_inputs(cvy_line_list *list, const cvy_scheme *s, const cvy_chunk_walk *walk,
                     const void *x);

/* Adds a block's lines of y or the residual. */
void cvy_list_outputs(cvy_line_list *list, const cvy_scheme *s, const cvy_output_block *block,
                      const cvy_strides *strides, const void *tensor);

#endif
