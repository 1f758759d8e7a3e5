/* The cache lines that will be needed next. A microkernel fetches them while it multiplies, so that
 * the loader and the epilogue do not wait for memory. */
#ifndef CVY_CPU_LINES_H
#define CVY_CPU_LINES_H

#include "core/problem.h"

typedef struct cvy_line_list {
    const char **lines;
    int64_t count, capacity; /* what passes the capacity is dropped */
} cvy_line_list;

enum { CVY_TENSOR_AXES = CVY_AXES + 2 };

typedef struct cvy_box_axis {
    int64_t size, stride; /* the stride is in bytes */
} cvy_box_axis;

/* Adds the lines under a box of elements of `run_bytes` each. Its axes come in any order, and are
 * spoiled. */
void cvy_list_box(cvy_line_list *list, const char *start, cvy_box_axis axes[CVY_TENSOR_AXES],
                  int64_t run_bytes);

#endif
