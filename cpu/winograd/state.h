/* A prepared Winograd plan, and the steps of packing and running it. */
#ifndef CVY_CPU_WINOGRAD_STATE_H
#define CVY_CPU_WINOGRAD_STATE_H

#include "cpu/direct/regions.h"
#include "cpu/lines.h"
#include "cpu/winograd/tiling.h"

typedef struct cvy_winograd {
    cvy_winograd_tiling tiling;
    cvy_blocking blocking;
    cvy_scratch_layout scratch;
    cvy_packed_layout packed;
    cvy_transform transform[CVY_AXES];
    /* A task is one block of cells of one group, and one of n_splits parts of its output channels.
     */
    int64_t blocks, n_splits;
    bool together; /* the workers share the blocks, unless some cell is uneven */
    int64_t grain; /* blocks are multiples of so many cells */
    const cvy_io_ops *io;
    const cvy_sweep_kernels *sweeps;
    const cvy_product_kernel *product;
    const cvy_peak_kernels *peaks;
    cvy_scheme direct;    /* for the whole problem; its method also serves the uneven cells */
    double segment_share; /* of uneven cells, from which a whole segment counts as uneven */
    bool direct_only;     /* at this size, whatever the filter */
} cvy_winograd;

/* Consecutive cells of one group, counted through the batch, and the scratch that holds them. */
typedef struct cvy_cell_block {
    const cvy_problem *problem;
    const cvy_winograd *winograd;
    const cvy_args *args;
    int64_t group, index, first_cell, cells;
    /* A cell is uneven where its inputs differ so much in magnitude that a transform would spoil
     * some output. The scratch holds only the even cells. */
    bool *uneven;
    int64_t even_cells;
    float *inputs, *sums, *staged;
} cvy_cell_block;

/* The peaks that a worker measured last. The next row of tiles shares some of them. */
typedef struct cvy_peak_rows {
    int32_t *peaks;
    int64_t group, image, origin[CVY_AXES], cells; /* none while cells is 0 */
} cvy_peak_rows;

/* Judges each cell of a block that counts as even so far, and tells whether any is uneven. */
bool cvy_winograd_flag_uneven(const cvy_cell_block *block, cvy_peak_rows *rows);
/* Also weighs whole segments. Sets block->even_cells and the flags, which it moves within their
 * room in the scratch. */
void cvy_winograd_find_uneven(cvy_cell_block *block, cvy_peak_rows *rows);
/* The share of uneven cells at which direct sums for all cells are no slower. It depends on neither
 * the batch nor the blocking. */
double cvy_break_even_share(const cvy_problem *p, const cvy_winograd_tiling *t,
                            const cvy_scheme *direct);
/* Queues those panels of the direct packing, for all outputs of the uneven cells. */
void cvy_winograd_queue_uneven(const cvy_cell_block *block, int64_t first_panel, int64_t end_panel,
                               cvy_region_queue *queue);

/* Lines of output channels, at one phase of D and H and at every phase of W. */
typedef struct cvy_columns {
    int phase[CVY_AXES];
    int64_t first_line, lines;
} cvy_columns;

/* N is split among the panels of every phase of D and H. */
static inline int64_t cvy_winograd_panels(const cvy_winograd_tiling *t)
{
    return t->axis[CVY_D].phases * t->axis[CVY_H].phases * cvy_ceil_div(t->out_lines, t->panel);
}

/* The n-th, where each phase is cut into columns of so many lines. */
static inline cvy_columns cvy_winograd_columns(const cvy_winograd_tiling *t, int64_t n,
                                               int64_t lines)
{
    const int64_t of_phase = cvy_ceil_div(t->out_lines, lines), first = n % of_phase * lines;
    const int phase = (int)(n / of_phase), along_h = t->axis[CVY_H].phases;
    return (cvy_columns){
        {phase / along_h, phase % along_h}, first, cvy_min(lines, t->out_lines - first)};
}

/* Blocks are numbered through the groups. It lies in that worker's scratch. */
cvy_cell_block cvy_winograd_block(const cvy_plan *plan, const cvy_args *args, int64_t number,
                                  int worker);

/* Lines [first, end) of x's channels to block->inputs. */
void cvy_winograd_input(const cvy_cell_block *block, int64_t first, int64_t end);
/* Positions [first, end) of block->inputs to block->sums. */
void cvy_winograd_multiply(const cvy_cell_block *block, const cvy_columns *columns, int64_t first,
                           int64_t end);
/* block->sums to y, through the epilogue. */
void cvy_winograd_output(const cvy_cell_block *block, const cvy_columns *columns);

/* The lines of y and the residual that those columns touch, as far as the blocking fetches them.
 * The list lies in the scratch, and a burst of harmless lines follows it. */
cvy_line_list cvy_winograd_list_outputs(const cvy_cell_block *block, const cvy_columns *columns);

/* A layer with statistics has this many blocks, whatever the workers. */
int64_t cvy_winograd_fixed_blocks(const cvy_problem *p, const cvy_winograd_tiling *t,
                                  const cvy_blocking *b);
size_t cvy_winograd_statistics_bytes(const cvy_problem *p, int64_t blocks);
/* For each group and block, whether it is measured only after all direct sums. */
bool *cvy_winograd_postponed(const cvy_problem *p, const cvy_winograd *w, const cvy_args *args);
/* Adds those lines of a block's y to the statistics. Not for a transposed layer, or lattices that
 * lie apart. */
void cvy_winograd_measure(const cvy_cell_block *block, int64_t first_line, int64_t lines);

/* How many workers' scratch the sums of one block would fill. */
int64_t cvy_winograd_chunks(const cvy_winograd *w);
/* False, with y untouched, where some cell is uneven. */
bool cvy_winograd_run_together(const cvy_plan *plan, const cvy_args *args);

/* Sets blocks, n_splits, together and grain for the plan's workers, and shrinks the blocking to
 * match. */
void cvy_winograd_divide(const cvy_plan *plan, cvy_winograd *w);

/* Whether a transform would break a promise for this filter, however even x is. */
bool cvy_needs_direct_sums(const cvy_problem *p, const void *w, const float *norms);

convoy_status cvy_winograd_run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why);
convoy_status cvy_winograd_pack(const cvy_plan *plan, const void *w, void *packed, void *stream,
                                cvy_reason *why);

#endif
