/* With more workers than blocks, each worker would otherwise read most of the weights for a few
 * tiles. Here the workers share the blocks, and take three steps together: the inputs by lines of
 * channels and parts of a block, the products by panels and positions, and the outputs as the
 * inputs. A block's inputs, and each chunk of its sums, lie in the scratch of one of the workers.
 */
#include <stdatomic.h>

#include "cpu/parallel.h"
#include "cpu/winograd/state.h"

enum { TASKS_PER_WORKER = 2 }; /* in each step, where there are that many */

typedef struct {
    const cvy_plan *plan;
    const cvy_args *args;
    const cvy_winograd *w;
    int64_t parts; /* in this step: of a block's cells, or of the positions */
    atomic_bool uneven;
} job;

/* A chunk is the lines of one phase of D and H whose sums one scratch holds. */
static int64_t phase_chunks(const cvy_winograd *w)
{
    return cvy_ceil_div(w->tiling.out_lines, w->blocking.lines);
}

int64_t cvy_winograd_chunks(const cvy_winograd *w)
{
    return w->tiling.axis[CVY_D].phases * w->tiling.axis[CVY_H].phases * phase_chunks(w);
}

/* A block with all its cells even, its shared inputs, and a worker's own room for staging. */
static cvy_cell_block shared_block(const job *j, int64_t number, int worker)
{
    cvy_cell_block block = cvy_winograd_block(j->plan, j->args, number, worker);
    block.inputs = cvy_winograd_block(j->plan, j->args, number, (int)number).inputs;
    block.even_cells = block.cells;
    return block;
}

/* The n-th of a block's columns of `lines` lines, and their shared sums. */
static cvy_columns aim_at(const job *j, int64_t number, int64_t n, int64_t lines,
                          cvy_cell_block *block)
{
    const cvy_winograd *w = j->w;
    const cvy_columns columns = cvy_winograd_columns(&w->tiling, n, lines);
    const int64_t phase = n / cvy_ceil_div(w->tiling.out_lines, lines);
    const int64_t holder = number * cvy_winograd_chunks(w) + phase * phase_chunks(w) +
                           columns.first_line / w->blocking.lines;
    block->sums = cvy_winograd_block(j->plan, j->args, number, (int)holder).sums +
                  columns.first_line % w->blocking.lines * w->scratch.line_stride;
    return columns;
}

/* Narrows a block to one part of its cells. */
static void take_part(const job *j, int64_t part, cvy_cell_block *block)
{
    const int64_t first = block->cells * part / j->parts;
    const int64_t floats = first * j->w->tiling.cell_tiles * CVY_LINE;
    block->even_cells = block->cells = block->cells * (part + 1) / j->parts - first;
    block->first_cell += first;
    block->inputs += floats;
    block->sums += floats;
}

/* Each part is tested by one task, while others transform it in the hope that it is even. */
static void take_inputs(void *argument, int64_t task, int worker)
{
    job *j = argument;
    const int64_t parts = j->plan->problem.groups * j->w->blocks * j->parts,
                  line = task / parts - 1;
    cvy_cell_block block = shared_block(j, task % parts / j->parts, worker);
    cvy_peak_rows rows = {.peaks = cvy_worker_scratch(j->plan, j->args, worker)};
    take_part(j, task % j->parts, &block);
    if (line >= 0)
        cvy_winograd_input(&block, line, line + 1);
    else if (cvy_winograd_flag_uneven(&block, &rows))
        j->uneven = true;
}

static void take_products(void *argument, int64_t task, int worker)
{
    const job *j = argument;
    const cvy_winograd_tiling *t = &j->w->tiling;
    const int64_t panels = cvy_winograd_panels(t), number = task / (panels * j->parts);
    const int64_t range = task / panels % j->parts;
    cvy_cell_block block = shared_block(j, number, worker);
    const cvy_columns columns = aim_at(j, number, task % panels, t->panel, &block);
    cvy_winograd_multiply(&block, &columns, t->positions * range / j->parts,
                          t->positions * (range + 1) / j->parts);
}

static int64_t all_lines(const cvy_winograd_tiling *t)
{
    return t->axis[CVY_D].phases * t->axis[CVY_H].phases * t->out_lines;
}

static void take_outputs(void *argument, int64_t task, int worker)
{
    const job *j = argument;
    const int64_t lines = all_lines(&j->w->tiling), number = task / (lines * j->parts);
    cvy_cell_block block = shared_block(j, number, worker);
    const cvy_columns columns = aim_at(j, number, task % lines, 1, &block);
    take_part(j, task / lines % j->parts, &block);
    cvy_winograd_output(&block, &columns);
}

/* Cuts each of some tasks of every block into nearly equal parts, at most `most`. */
static void run_step(job *j, cvy_task step, int64_t of_block, int64_t most)
{
    const cvy_plan *plan = j->plan;
    const int64_t tasks = plan->problem.groups * j->w->blocks * of_block;
    const int64_t wanted = cvy_min(cvy_ceil_div(TASKS_PER_WORKER * plan->workers, tasks), most);
    j->parts = cvy_ceil_div(most, most / wanted);
    cvy_parallel_for(&plan->device->pool, plan->workers, tasks * j->parts, step, j);
}

bool cvy_winograd_run_together(const cvy_plan *plan, const cvy_args *args)
{
    const cvy_winograd *w = plan->state;
    const cvy_winograd_tiling *t = &w->tiling;
    job j = {plan, args, w, 1, false};
    run_step(&j, take_inputs, 1 + t->in_lines, w->blocking.cells);
    if (j.uneven)
        return false;
    run_step(&j, take_products, cvy_winograd_panels(t), t->positions);
    run_step(&j, take_outputs, all_lines(t), w->blocking.cells);
    return true;
}
