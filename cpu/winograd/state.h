/* A prepared Winograd plan, and the steps of packing and running it. */
#ifndef CVY_CPU_WINOGRAD_STATE_H
#define CVY_CPU_WINOGRAD_STATE_H

#include "cpu/lines.h"
#include "cpu/winograd/tiling.h"

typedef struct cvy_winograd {
    cvy_tiling tiling;
    cvy_blocking blocking;
    cvy_scratch_layout scratch;
    cvy_transform transform[CVY_AXES];
    /* A task is one block of cells of one group, and one share of its output channels. */
    int64_t blocks, shares;
    int64_t grain; /* blocks are multiples of so many cells */
    const cvy_row_ops *rows;
    const cvy_edge_kernels *edges;
    const cvy_sweep_kernels *sweeps;
    const cvy_product_kernel *product;
} cvy_winograd;

/* Consecutive cells of one group, counted through the batch, and the scratch that holds them. */
typedef struct cvy_block {
    const cvy_problem *problem;
    const cvy_winograd *winograd;
    const cvy_args *args;
    int64_t group, first_cell, cells;
    float *inputs, *sums, *staged;
} cvy_block;

/* Lines of output channels, at one phase of D and H and at every phase of W. */
typedef struct cvy_columns {
    int phase[CVY_AXES];
    int64_t first_line, lines;
} cvy_columns;

/* x to block->inputs. */
void cvy_winograd_input(const cvy_block *block);
/* block->inputs to block->sums. */
void cvy_winograd_multiply(const cvy_block *block, const cvy_columns *columns);
/* block->sums to y, through the epilogue. */
void cvy_winograd_output(const cvy_block *block, const cvy_columns *columns);

/* The lines of y and the residual that those columns touch, as far as the blocking fetches them.
 * The list lies in the scratch, and a burst of harmless lines follows it. */
cvy_line_list cvy_winograd_list_outputs(const cvy_block *block, const cvy_columns *columns);

/* Sets blocks, shares and grain for the plan's workers, and shrinks the blocking to match. */
void cvy_winograd_divide(const cvy_plan *plan, cvy_winograd *w);

convoy_status cvy_winograd_run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why);
convoy_status cvy_winograd_pack(const cvy_plan *plan, const void *w, void *packed, void *stream,
                                cvy_reason *why);

#endif
