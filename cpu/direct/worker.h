/* What one worker holds while it runs a scheme. */
#ifndef CVY_CPU_DIRECT_WORKER_H
#define CVY_CPU_DIRECT_WORKER_H

#include "cpu/direct/ahead.h"

typedef struct cvy_direct_worker {
    const cvy_scheme *s;
    const cvy_args *args;
    cvy_m_row *m_rows;
    int32_t *offsets;
    float *window, *sums;
    cvy_line_list ahead;
    /* What the tables were made for, and what the window then holds. */
    cvy_window layout;
    cvy_chunk chunk;
    int64_t outputs[CVY_BOX_AXES], m_count;
    bool ragged; /* along pixels, some row of M fills only part of a vector */
    cvy_window_source staged;
} cvy_direct_worker;

/* The epilogue of a block's first row, but for its count of pixels. */
cvy_epilogue_job cvy_block_epilogue(const cvy_direct_worker *w, const cvy_output_block *block);

/* Adds a walk's chunk to its sums, from the window x and the worker's tables. A fused scheme's last
 * chunk also runs the epilogue. `next` may be NULL. */
void cvy_direct_multiply(const cvy_direct_worker *w, const cvy_chunk_walk *walk,
                         const cvy_chunk_walk *next, const float *x);

#endif
