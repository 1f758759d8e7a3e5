/* Divides the work into tasks, and runs them. */
#include "cpu/direct/run.h"
#include "cpu/io/fusion.h"
#include "cpu/parallel.h"
#include "cpu/winograd/state.h"

enum { RUNS_PER_WORKER = 4 };

/* N is split among the panels of every phase of D and H. */
static int64_t count_panels(const cvy_winograd_tiling *t)
{
    return t->axis[CVY_D].phases * t->axis[CVY_H].phases * cvy_ceil_div(t->out_lines, t->panel);
}

/* More blocks fetch the weights more often, and more splits of N repeat the input transform. Both
 * are weighed, in multiply-adds, against workers that would stand idle. */
static void count_tasks(const cvy_plan *plan, cvy_winograd *w)
{
    const double per_input = 24, per_weight = 8;
    const cvy_winograd_tiling *t = &w->tiling;
    const int64_t cells = plan->problem.batch * cvy_image_cells(t), panels = count_panels(t);
    const bool fixed = plan->problem.statistics;
    const int64_t fewest = fixed ? cvy_winograd_fixed_blocks(&plan->problem, t, &w->blocking)
                                 : cvy_ceil_div(cells, w->blocking.cells);
    const int64_t groups = plan->problem.groups;
    const double inputs = per_input * (double)(t->positions * t->pieces);
    const double weights = (double)(t->products * t->out_lines * CVY_LINE) / (double)panels;
    double best = 0;
    for (int64_t n_splits = 1; n_splits <= cvy_min(panels, plan->workers); n_splits++) {
        const int64_t rounds = cvy_ceil_div(groups * fewest * n_splits, plan->workers);
        const int64_t blocks =
            fixed ? fewest : cvy_min(rounds * plan->workers / (groups * n_splits), cells);
        const double tiles = (double)(cvy_ceil_div(cells, blocks) * t->cell_tiles);
        const double split = weights * (double)cvy_ceil_div(panels, n_splits);
        const double cost = (double)rounds * (tiles * inputs + (tiles + per_weight) * split);
        if (n_splits == 1 || cost < best) {
            best = cost;
            w->blocks = blocks;
            w->n_splits = n_splits;
        }
    }
}

/* Blocks take whole rows of tiles, or else whole segments, unless that would leave some workers
 * much more than others. */
static void size_blocks(const cvy_plan *plan, cvy_winograd *w)
{
    const int64_t cells = plan->problem.batch * cvy_image_cells(&w->tiling);
    const int64_t choices[] = {w->tiling.row_cells, cvy_segment_grain(&w->tiling, cells), 1};
    for (int i = 0; i < CVY_COUNT(choices); i++) {
        const int64_t grains = cvy_ceil_div(cells, choices[i]);
        const int64_t most = cvy_min(cvy_ceil_div(grains, w->blocks) * choices[i], cells);
        const bool even = plan->workers == 1 || plan->problem.statistics ||
                          grains % w->blocks == 0 || w->blocks >= 8 * plan->workers;
        if (choices[i] == 1 || (even && grains >= w->blocks && most <= w->blocking.cells)) {
            w->grain = choices[i];
            w->blocking.cells = most;
            return;
        }
    }
}

void cvy_winograd_divide(const cvy_plan *plan, cvy_winograd *w)
{
    count_tasks(plan, w);
    size_blocks(plan, w);
}

/* Where part `index` of `parts` nearly equal ones starts. */
static int64_t part_start(int64_t total, int64_t parts, int64_t index)
{
    return index * (total / parts) + cvy_min(index, total % parts);
}

static void run_split(const cvy_cell_block *block, int64_t split)
{
    const cvy_winograd *w = block->winograd;
    const cvy_winograd_tiling *t = &w->tiling;
    const int64_t phase_panels = cvy_ceil_div(t->out_lines, t->panel);
    const int64_t end = part_start(count_panels(t), w->n_splits, split + 1);
    for (int64_t panel = part_start(count_panels(t), w->n_splits, split); panel < end;) {
        const int phase = (int)(panel / phase_panels);
        cvy_columns columns = {
            .phase = {phase / t->axis[CVY_H].phases, phase % t->axis[CVY_H].phases},
            .first_line = panel % phase_panels * t->panel};
        columns.lines = cvy_min(cvy_min(w->blocking.lines, (end - panel) * t->panel),
                                t->out_lines - columns.first_line);
        cvy_enter(block->args, CVY_MULTIPLYING);
        cvy_winograd_multiply(block, &columns);
        cvy_enter(block->args, CVY_FINISHING);
        cvy_winograd_output(block, &columns);
        if (block->problem->statistics && block->even_cells == block->cells)
            cvy_winograd_measure(block, columns.first_line, columns.lines);
        panel += cvy_ceil_div(columns.lines, t->panel);
    }
}

typedef struct {
    const cvy_plan *plan;
    const cvy_args *args;
    int64_t tasks, runs;
} job;

/* What a worker keeps from one task to the next. */
typedef struct worker_state {
    cvy_peak_rows rows;
    cvy_region_queue queue;
} worker_state;

/* Blocks are numbered through the groups. It has no scratch yet. */
static cvy_cell_block find_block(const job *j, int64_t number)
{
    const cvy_problem *p = &j->plan->problem;
    const cvy_winograd *w = j->plan->state;
    const int64_t cells = p->batch * cvy_image_cells(&w->tiling);
    const int64_t grains = cvy_ceil_div(cells, w->grain), index = number % w->blocks;
    const int64_t first = part_start(grains, w->blocks, index) * w->grain;
    const int64_t end = cvy_min(part_start(grains, w->blocks, index + 1) * w->grain, cells);
    return (cvy_cell_block){.problem = p,
                            .winograd = w,
                            .args = j->args,
                            .group = number / w->blocks,
                            .index = index,
                            .first_cell = first,
                            .cells = end - first};
}

static void run_task(const job *j, int64_t task, worker_state *worker)
{
    const cvy_problem *p = &j->plan->problem;
    const cvy_winograd *w = j->plan->state;
    const int64_t split = task % w->n_splits;
    cvy_cell_block block = find_block(j, task / w->n_splits);
    block.uneven = (bool *)(worker->rows.peaks + w->scratch.peaks);
    block.inputs = (float *)worker->queue.scratch;
    block.sums = block.inputs + w->scratch.inputs;
    block.staged = block.sums + w->scratch.sums;
    cvy_enter(j->args, CVY_STAGING);
    cvy_winograd_find_uneven(&block, &worker->rows);
    if (p->statistics && split == 0)
        cvy_winograd_postponed(p, w, j->args)[task / w->n_splits] = block.even_cells < block.cells;
    if (block.even_cells > 0) {
        cvy_winograd_input(&block);
        run_split(&block, split);
    }
    if (block.even_cells < block.cells) {
        const int64_t panels = cvy_ceil_div(p->out_channels, w->direct.method.packing.panel);
        cvy_winograd_queue_uneven(&block, part_start(panels, w->n_splits, split),
                                  part_start(panels, w->n_splits, split + 1), &worker->queue);
    }
}

static cvy_args direct_args(const cvy_winograd *w, const cvy_args *args)
{
    cvy_args direct = *args;
    direct.packed = (const float *)args->packed + w->packed.direct;
    return direct;
}

/* Neighbouring tasks split inputs and fetch each other's lines, so a worker takes a run of them. */
static void run_tasks(void *argument, int64_t run, int worker_index)
{
    const job *j = argument;
    const cvy_winograd *w = j->plan->state;
    int32_t *scratch = cvy_worker_scratch(j->plan, j->args, worker_index);
    worker_state worker;
    worker.rows = (cvy_peak_rows){.peaks = scratch};
    cvy_begin_regions(&worker.queue, j->plan, &w->direct.method, direct_args(w, j->args),
                      (char *)(scratch + w->scratch.peaks + w->scratch.uneven));
    const int64_t end = part_start(j->tasks, j->runs, run + 1);
    for (int64_t task = part_start(j->tasks, j->runs, run); task < end; task++)
        run_task(j, task, &worker);
    cvy_flush_regions(&worker.queue);
}

static void measure_postponed(void *argument, int64_t number, int worker)
{
    (void)worker;
    const job *j = argument;
    const cvy_cell_block block = find_block(j, number);
    if (cvy_winograd_postponed(block.problem, block.winograd, j->args)[number])
        cvy_winograd_measure(&block, 0, block.winograd->tiling.out_lines);
}

static void end_statistics(job *j)
{
    const cvy_plan *plan = j->plan;
    const cvy_problem *p = &plan->problem;
    const cvy_winograd *w = plan->state;
    const int64_t blocks = p->groups * w->blocks;
    if (memchr(cvy_winograd_postponed(p, w, j->args), true, (size_t)blocks))
        cvy_parallel_for(&plan->device->pool, plan->workers, blocks, measure_postponed, j);
    cvy_end_statistics(p, j->args, w->blocks + p->batch);
}

convoy_status cvy_winograd_run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    (void)why;
    const cvy_winograd *w = plan->state;
    if (w->direct_only || ((const float *)args->packed)[w->packed.direct_only] != 0) {
        const cvy_args direct = direct_args(w, args);
        cvy_direct_run(plan, &w->direct, &direct);
        return CONVOY_OK;
    }
    const int64_t tasks = plan->problem.groups * w->blocks * w->n_splits;
    job j = {plan, args, tasks,
             plan->workers > 1 ? cvy_min(tasks, plan->workers * RUNS_PER_WORKER) : 1};
    if (plan->problem.statistics)
        cvy_begin_statistics(&plan->problem, args, w->blocks + plan->problem.batch);
    cvy_parallel_for(&plan->device->pool, plan->workers, j.runs, run_tasks, &j);
    if (plan->problem.statistics)
        end_statistics(&j);
    return CONVOY_OK;
}
