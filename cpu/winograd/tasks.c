/* Divides the work into tasks, and runs them. */
#include <math.h>

#include "cpu/direct/run.h"
#include "cpu/io/fusion.h"
#include "cpu/parallel.h"
#include "cpu/winograd/state.h"

enum { RUNS_PER_WORKER = 4 };

/* Rough costs, in multiply-adds: of transforming an input, of fetching a weight or a value that
 * another core wrote, and of two more rounds of waking the workers. */
static const double PER_INPUT = 24, PER_FETCH = 8, TWO_FORKS = 8e5;

/* For each input channel, as in count_tasks(). */
static double cost_together(const cvy_plan *plan, const cvy_winograd *w, int64_t blocks)
{
    const cvy_winograd_tiling *t = &w->tiling;
    const cvy_problem *p = &plan->problem;
    const int64_t all_blocks = p->groups * blocks;
    if (p->statistics || all_blocks * cvy_winograd_chunks(w) > plan->workers)
        return INFINITY;
    const double tiles = (double)(p->batch * cvy_image_cells(t) * t->cell_tiles) / (double)blocks;
    const double inputs = tiles * (double)(t->positions * t->pieces);
    const double phases =
        (double)(t->axis[CVY_D].phases * t->axis[CVY_H].phases * t->axis[CVY_W].phases);
    const double sums =
        tiles * phases * (double)(t->positions * t->out_lines * CVY_LINE) / (double)t->depth;
    const double weights = (double)(t->products * t->out_lines * CVY_LINE);
    const double products = (tiles + PER_FETCH) * weights +
                            PER_FETCH * (inputs * (double)cvy_winograd_panels(t) + 2 * sums);
    return PER_INPUT * inputs * (double)cvy_ceil_div(all_blocks * t->in_lines, plan->workers) /
               (double)t->in_lines +
           products * (double)all_blocks / plan->workers + TWO_FORKS / (double)t->depth;
}

/* More blocks fetch the weights more often, and more splits of N repeat the input transform. Both
 * are weighed, in multiply-adds, against workers that would stand idle. */
static void count_tasks(const cvy_plan *plan, cvy_winograd *w)
{
    const cvy_winograd_tiling *t = &w->tiling;
    const int64_t cells = plan->problem.batch * cvy_image_cells(t), panels = cvy_winograd_panels(t);
    const bool fixed = plan->problem.statistics;
    const int64_t fewest = fixed ? cvy_winograd_fixed_blocks(&plan->problem, t, &w->blocking)
                                 : cvy_ceil_div(cells, w->blocking.cells);
    const int64_t groups = plan->problem.groups;
    const double inputs = PER_INPUT * (double)(t->positions * t->pieces);
    const double weights = (double)(t->products * t->out_lines * CVY_LINE) / (double)panels;
    double best = 0;
    for (int64_t n_splits = 1; n_splits <= cvy_min(panels, plan->workers); n_splits++) {
        const int64_t rounds = cvy_ceil_div(groups * fewest * n_splits, plan->workers);
        const int64_t blocks =
            fixed ? fewest : cvy_min(rounds * plan->workers / (groups * n_splits), cells);
        const double tiles = (double)(cvy_ceil_div(cells, blocks) * t->cell_tiles);
        const double split = weights * (double)cvy_ceil_div(panels, n_splits);
        const double cost = (double)rounds * (tiles * inputs + (tiles + PER_FETCH) * split);
        if (n_splits == 1 || cost < best) {
            best = cost;
            w->blocks = blocks;
            w->n_splits = n_splits;
        }
    }
    w->together = cost_together(plan, w, fewest) < best;
    if (w->together) {
        w->blocks = fewest;
        w->n_splits = cvy_min(panels, plan->workers / (groups * fewest));
        w->blocking.fetched = 0;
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
    const int64_t end = part_start(cvy_winograd_panels(t), w->n_splits, split + 1);
    for (int64_t panel = part_start(cvy_winograd_panels(t), w->n_splits, split); panel < end;) {
        cvy_columns columns = cvy_winograd_columns(t, panel, t->panel);
        columns.lines = cvy_min(cvy_min(w->blocking.lines, (end - panel) * t->panel),
                                t->out_lines - columns.first_line);
        cvy_enter(block->args, CVY_MULTIPLYING);
        cvy_winograd_multiply(block, &columns, 0, t->positions);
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
    int index;
    cvy_peak_rows rows;
    cvy_region_queue queue;
} worker_state;

cvy_cell_block cvy_winograd_block(const cvy_plan *plan, const cvy_args *args, int64_t number,
                                  int worker)
{
    const cvy_problem *p = &plan->problem;
    const cvy_winograd *w = plan->state;
    float *uneven = (float *)cvy_worker_scratch(plan, args, worker) + w->scratch.peaks;
    float *inputs = uneven + w->scratch.uneven, *sums = inputs + w->scratch.inputs;
    const int64_t cells = p->batch * cvy_image_cells(&w->tiling);
    const int64_t grains = cvy_ceil_div(cells, w->grain), index = number % w->blocks;
    const int64_t first = part_start(grains, w->blocks, index) * w->grain;
    const int64_t end = cvy_min(part_start(grains, w->blocks, index + 1) * w->grain, cells);
    return (cvy_cell_block){.problem = p,
                            .winograd = w,
                            .args = args,
                            .group = number / w->blocks,
                            .index = index,
                            .first_cell = first,
                            .cells = end - first,
                            .uneven = (bool *)uneven,
                            .inputs = inputs,
                            .sums = sums,
                            .staged = sums + w->scratch.sums};
}

static void run_task(const job *j, int64_t task, worker_state *worker)
{
    const cvy_problem *p = &j->plan->problem;
    const cvy_winograd *w = j->plan->state;
    const int64_t split = task % w->n_splits;
    cvy_cell_block block = cvy_winograd_block(j->plan, j->args, task / w->n_splits, worker->index);
    cvy_enter(j->args, CVY_STAGING);
    cvy_winograd_find_uneven(&block, &worker->rows);
    if (p->statistics && split == 0)
        cvy_winograd_postponed(p, w, j->args)[task / w->n_splits] = block.even_cells < block.cells;
    if (block.even_cells > 0) {
        cvy_winograd_input(&block, 0, w->tiling.in_lines);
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
    worker.index = worker_index;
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
    const job *j = argument;
    const cvy_cell_block block = cvy_winograd_block(j->plan, j->args, number, worker);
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
    if (w->together && cvy_winograd_run_together(plan, args))
        return CONVOY_OK;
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
