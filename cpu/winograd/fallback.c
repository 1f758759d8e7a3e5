/* Hands the outputs of uneven cells to the direct solver. */
#include <math.h>

#include "cpu/winograd/strip.h"

/* A lone cell's direct sums take about this many times their share of a whole layer's. */
static const double LONE_CELL_COST = 2;

double cvy_break_even_share(const cvy_problem *p, const cvy_winograd_tiling *t,
                            const cvy_scheme *direct)
{
    /* A small image waits for its weights, and would fetch both sets of them. With lattices apart,
     * a cell's outputs are lone pixels. */
    if (t->segment == cvy_image_cells(t) || t->apart)
        return 0;
    int64_t outputs = 1, phases = 1;
    for (int a = 0; a < CVY_AXES; a++) {
        outputs *= t->axis[a].outputs;
        phases *= t->axis[a].phases;
    }
    const double transformed =
        (double)cvy_group_weight_lines(t) +
        CVY_TRANSFORM_LINE_COST *
            (double)(t->positions * (t->pieces * t->in_lines + phases * t->out_lines));
    const double ratio = transformed / (double)(outputs * t->out_lines * p->in_channels) /
                         (double)cvy_volume(p->kernel);
    const int64_t width = t->cell_tiles * t->axis[CVY_W].outputs;
    /* Along pixels, a tile needs two vectors to keep the multipliers busy. */
    const double idle_lanes =
        direct->method.along_pixels ? fmax(2.0 * direct->tiles->lanes / (double)width, 1) : 1;
    return ratio < 1 ? (1 - ratio) / (LONE_CELL_COST * idle_lanes - ratio) : 0;
}

/* Evenly spaced runs of outputs along one axis. */
typedef struct output_runs {
    int64_t first, length, count, step;
} output_runs;

static output_runs find_runs(const strip *s, int a)
{
    const cvy_winograd_tiling *t = &s->block->winograd->tiling;
    const cvy_axis_tiling *axis = &t->axis[a];
    const int64_t first = cvy_tile_output(axis, s->tile[a]), cells = a == CVY_W ? s->cells : 1;
    if (a == CVY_W ? t->apart : axis->lattices > 1)
        return (output_runs){first, cells, axis->outputs, axis->out_step};
    return (output_runs){first, cells * axis->outputs * axis->out_step, 1, 0};
}

/* False where that run lies outside y. */
static bool place_run(cvy_region *region, const cvy_problem *p, const output_runs runs[CVY_AXES],
                      int a, int64_t run)
{
    const int64_t first = runs[a].first + run * runs[a].step;
    region->first[a] = cvy_max(first, 0);
    region->end[a] = cvy_min(first + runs[a].length, p->out[a]);
    return region->first[a] < region->end[a];
}

void cvy_winograd_queue_uneven(const cvy_cell_block *block, int64_t first_panel, int64_t end_panel,
                               cvy_region_queue *queue)
{
    const cvy_problem *p = block->problem;
    for (strip s = {.block = block, .uneven = true}; next_cells(&s, block->cells);) {
        const output_runs runs[] = {find_runs(&s, CVY_D), find_runs(&s, CVY_H),
                                    find_runs(&s, CVY_W)};
        cvy_region region = {.first = {[CVY_N] = s.image, block->group, first_panel},
                             .end = {[CVY_N] = s.image + 1, block->group + 1, end_panel}};
        for (int64_t d = 0; d < runs[CVY_D].count; d++)
            for (int64_t h = 0; h < runs[CVY_H].count; h++)
                for (int64_t i = 0; i < runs[CVY_W].count; i++)
                    if (place_run(&region, p, runs, CVY_D, d) &&
                        place_run(&region, p, runs, CVY_H, h) &&
                        place_run(&region, p, runs, CVY_W, i))
                        cvy_queue_region(queue, region);
    }
}
