/* Divides y into tiles, and the tiles among threads. */
#include "cpu/window/tile.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "cpu/parallel.h"

enum { TASKS_PER_WORKER = 8, TILES_PER_WORKER = 4 };

convoy_isa cvy_isa_for_pixels(const cvy_problem *p, const cvy_cpu *cpu)
{
    return cpu->isa == CONVOY_ISA_AVX512 && p->out[CVY_W] <= CVY_LINE_FLOATS / 2 ? CONVOY_ISA_AVX2
                                                                                 : cpu->isa;
}

int64_t cvy_even_part(int64_t size, int64_t most, int64_t unit)
{
    most = cvy_max(most / unit, 1) * unit;
    return size <= most ? size : cvy_round_up(cvy_ceil_div(size, cvy_ceil_div(size, most)), unit);
}

int64_t cvy_reach(const cvy_problem *p, int axis, int64_t outputs)
{
    const int64_t window = (p->kernel[axis] - 1) * p->dilation[axis];
    if (p->op == CONVOY_OP_TRANSPOSED)
        return cvy_steps(outputs + window, p->stride[axis]);
    return (outputs - 1) * p->stride[axis] + window + 1;
}

double cvy_input_pixels(const cvy_problem *p, const cvy_tile_size *tile)
{
    double pixels = 1;
    for (int a = 0; a < CVY_AXES; a++)
        pixels *= (double)cvy_inputs_along(p, tile, a);
    return pixels;
}

double cvy_reused_pixels(const cvy_problem *p, const cvy_tile_size *tile)
{
    cvy_tile_size window = *tile;
    window.axis[CVY_D] = 1;
    if (p->kernel[CVY_D] == 1)
        window.axis[CVY_H] = 1;
    if (p->kernel[CVY_D] * p->kernel[CVY_H] == 1)
        window.axis[CVY_W] = 1;
    return cvy_input_pixels(p, &window);
}

int64_t cvy_reserve_floats(double *total, double floats)
{
    const double most = CVY_MAX_SCRATCH_BYTES, start = *total < most ? *total : most;
    *total += floats < most
                  ? (double)cvy_round_up((int64_t)floats + CVY_LINE_FLOATS, CVY_LINE_FLOATS)
                  : floats;
    return (int64_t)start;
}

static int64_t output_channels(const cvy_problem *p)
{
    return p->groups * p->out_channels;
}

static int64_t count_tiles(const cvy_problem *p, const cvy_tile_size *tile)
{
    int64_t tiles = p->batch * cvy_ceil_div(output_channels(p), tile->channels);
    for (int a = 0; a < CVY_AXES; a++)
        tiles *= cvy_ceil_div(p->out[a], tile->axis[a]);
    return tiles;
}

static bool halve(int64_t *part, int64_t size, int64_t unit)
{
    if (*part <= unit)
        return false;
    *part = cvy_even_part(size, cvy_round_up((*part + 1) / 2, unit), unit);
    return true;
}

/* How many times an axis of the tile holds the outputs' worth of inputs that it shares. Short rows
 * cost more than their halo, so W counts a little extra. */
static double halo_ratio(const cvy_problem *p, const cvy_tile_size *tile, int axis)
{
    const double window = (double)((p->kernel[axis] - 1) * p->dilation[axis]);
    const double halo = p->op == CONVOY_OP_TRANSPOSED ? window : window / (double)p->stride[axis];
    return (double)tile->axis[axis] / (halo + (axis == CVY_W ? 0.9 : 0.1));
}

/* Halves the axis with the best ratio among those that bring the pressure under `limit`. */
static bool halve_an_axis(const cvy_problem *p, const cvy_tile_size *unit, double least_ratio,
                          cvy_pressure pressure, const void *context, double limit,
                          cvy_tile_size *tile)
{
    cvy_tile_size best = *tile;
    double best_ratio = least_ratio;
    for (int a = 0; a < CVY_AXES; a++) {
        cvy_tile_size smaller = *tile;
        const double ratio = halo_ratio(p, tile, a);
        if (ratio > best_ratio && halve(&smaller.axis[a], p->out[a], unit->axis[a]) &&
            pressure(context, &smaller) < limit) {
            best = smaller;
            best_ratio = ratio;
        }
    }
    *tile = best;
    return best_ratio > least_ratio;
}

/* With wide padding, a halved tile may still reach the whole image, and only the next is lighter.
 */
void cvy_fit_tile(const cvy_problem *p, const cvy_tile_size *unit, double least_ratio,
                  cvy_pressure pressure, const void *context, cvy_tile_size *tile)
{
    double least = INFINITY;
    for (cvy_tile_size next = *tile;;) {
        const double now = pressure(context, &next);
        if (now < least) {
            least = now;
            *tile = next;
        }
        if (now <= 1)
            return;
        cvy_tile_size narrower = next;
        if (halve(&narrower.channels, output_channels(p), unit->channels) &&
            pressure(context, &narrower) < now)
            next = narrower;
        else if (!halve_an_axis(p, unit, least_ratio, pressure, context, now, &next) &&
                 (least_ratio > 0 ||
                  !halve_an_axis(p, unit, 0, pressure, context, INFINITY, &next)))
            return;
    }
}

void cvy_share_tiles(const cvy_plan *plan, const cvy_tile_size *unit, cvy_tile_walk *tiling)
{
    const cvy_problem *p = &plan->problem;
    cvy_tile_size *tile = &tiling->tile;
    while (plan->workers > 1 && count_tiles(p, tile) < TILES_PER_WORKER * plan->workers) {
        bool smaller =
            !tiling->channels_inside && halve(&tile->channels, output_channels(p), unit->channels);
        for (int a = 0; a < CVY_AXES && !smaller; a++)
            smaller = halve(&tile->axis[a], p->out[a], unit->axis[a]);
        if (!smaller && !halve(&tile->channels, output_channels(p), unit->channels))
            return;
    }
}

/* One of the nested loops over tiles. */
typedef struct {
    cvy_span *span;
    int64_t part, size;
} tile_loop;

enum { TILE_LOOPS = CVY_AXES + 1 };

typedef struct {
    const cvy_plan *plan;
    const cvy_args *args;
    const cvy_tile_walk *tiling;
    int64_t tiles, tiles_per_task;
} tile_walk;

/* From the innermost. */
static void list_loops(const tile_walk *walk, cvy_image_box *box, tile_loop loops[TILE_LOOPS])
{
    const cvy_problem *p = &walk->plan->problem;
    const cvy_tile_walk *t = walk->tiling;
    loops[t->channels_inside ? 0 : CVY_AXES] =
        (tile_loop){&box->channels, t->tile.channels, output_channels(p)};
    for (int a = 0; a < CVY_AXES; a++)
        loops[CVY_W - a + t->channels_inside] =
            (tile_loop){&box->axis[a], t->tile.axis[a], p->out[a]};
}

static void move_to(const tile_loop *loop, int64_t first)
{
    *loop->span = (cvy_span){first, cvy_min(loop->part, loop->size - first)};
}

static void seek(const tile_loop loops[TILE_LOOPS], int64_t index, cvy_image_box *box)
{
    for (int i = 0; i < TILE_LOOPS; i++) {
        const int64_t parts = cvy_ceil_div(loops[i].size, loops[i].part);
        move_to(&loops[i], index % parts * loops[i].part);
        index /= parts;
    }
    box->image = index;
}

static void advance(const tile_loop loops[TILE_LOOPS], cvy_image_box *box)
{
    for (int i = 0; i < TILE_LOOPS; i++) {
        const int64_t end = cvy_span_end(*loops[i].span);
        move_to(&loops[i], end < loops[i].size ? end : 0);
        if (end < loops[i].size)
            return;
    }
    box->image++;
}

static void run_task(void *argument, int64_t task, int worker)
{
    const tile_walk *walk = argument;
    const cvy_plan *plan = walk->plan;
    float *scratch =
        plan->candidate.worker_bytes ? cvy_worker_scratch(plan, walk->args, worker) : NULL;
    const int64_t first = task * walk->tiles_per_task;
    const int64_t end = cvy_min(first + walk->tiles_per_task, walk->tiles);
    const cvy_span cleared = walk->tiling->cleared;
    if (scratch)
        memset(scratch + cleared.first, 0, (size_t)cleared.count * sizeof(float));
    cvy_image_box tile;
    tile_loop loops[TILE_LOOPS];
    list_loops(walk, &tile, loops);
    seek(loops, first, &tile);
    for (int64_t index = first; index < end; index++) {
        walk->tiling->work(plan, walk->args, &tile, scratch);
        advance(loops, &tile);
    }
}

void cvy_walk_tiles(const cvy_plan *plan, const cvy_args *args, const cvy_tile_walk *tiling)
{
    const int64_t tiles = count_tiles(&plan->problem, &tiling->tile);
    const int64_t most_tasks = plan->workers > 1 ? TASKS_PER_WORKER * plan->workers : 1;
    tile_walk walk = {plan, args, tiling, tiles, cvy_ceil_div(tiles, most_tasks)};
    cvy_parallel_for(&plan->device->pool, plan->workers, cvy_ceil_div(tiles, walk.tiles_per_task),
                     run_task, &walk);
}

void cvy_describe_tiling(const cvy_tile_walk *tiling, cvy_lanes lanes, cvy_description *description)
{
    const cvy_tile_size *tile = &tiling->tile;
    snprintf(description->tiles, sizeof description->tiles,
             "%" PRId64 " channels of %" PRId64 "x%" PRId64 "x%" PRId64
             " outputs, in vectors of %s",
             tile->channels, tile->axis[CVY_D], tile->axis[CVY_H], tile->axis[CVY_W],
             lanes == CVY_LANES_CHANNELS ? "channels" : "pixels");
}
