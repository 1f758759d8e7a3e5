/* The cache lines that will be needed next. The microkernel fetches them while it multiplies, so
 * that staging and finishing do not wait for memory. */
#ifndef CVY_CPU_DIRECT_AHEAD_H
#define CVY_CPU_DIRECT_AHEAD_H

#include "cpu/direct/walk.h"

typedef struct cvy_line_list {
    const char **lines;
    int64_t count, capacity; /* what passes the capacity is dropped */
} cvy_line_list;

/* Adds the lines of x that a walk's chunk reads. */
void cvy_list_inputs(cvy_line_list *list, const cvy_scheme *s, const cvy_walk *walk, const void *x);

/* Adds a block's lines of y or the residual. */
void cvy_list_outputs(cvy_line_list *list, const cvy_scheme *s, const cvy_block *block,
                      const cvy_strides *strides, const void *tensor);

#endif
