/* Lists the shapes of tile that are worth a look, and keeps those with the lowest estimates. */
#include <math.h>
#include <stdio.h>

#include "gpu/occupancy.h"
#include "gpu/variant.h"
#include "gpu/window/tiling.h"

enum { MOST_KEPT = 24, MOST_WORKSPACE = 64 << 20, STEP_BYTES = 24 << 10, MOST_WARPS = 16 };
enum { MOST_TURNS = 8, MOST_CORES = 48, QUICK_CORES = 5, USUAL_WARPS = 8, MOST_BYTES = 256 };

#define NEARLY 1.05

typedef struct ranked {
    cvy_tile_shape shape;
    double seconds;
} ranked;

/* A region of the search: the warps of a block, and the bytes of its channels at one pixel. */
typedef struct outline {
    int warps, bytes;
} outline;

/* How the planes of a group are divided: into steps of about `room` bytes, or 0 for one step, and
 * among blocks, so that each multiprocessor gets about `turns` of them, or 0 for no split. */
typedef struct division {
    int room, turns;
} division;

typedef struct ranking {
    const cvy_window_search *search;
    cvy_tile_problem t;
    cvy_fit fit; /* of the core whose turn it is */
    int count, capacity;
    bool quick;
    const cvy_tile_shape *only; /* unless NULL, all others are skipped */
    outline leading;            /* of the best so far */
    division divided;           /* likewise */
    ranked best[MOST_KEPT];
} ranking;

/* The size of equal parts of `total` that are at most `most`. */
static int even_part(int total, int most)
{
    return cvy_parts(total, cvy_parts(total, cvy_max(most, 1)));
}

static void rank(ranking *r, const cvy_tile_shape *shape, double seconds)
{
    if ((r->count == r->capacity && seconds >= r->best[r->count - 1].seconds) ||
        (r->only && memcmp(r->only, shape, sizeof *shape) != 0))
        return;
    for (int i = 0; i < r->count; i++) {
        if (memcmp(&r->best[i].shape, shape, sizeof *shape) == 0)
            return;
    }
    int at = r->count < r->capacity ? r->count++ : r->capacity;
    for (; at > 0 && seconds < r->best[at - 1].seconds; at--) {
        if (at < r->capacity)
            r->best[at] = r->best[at - 1];
    }
    if (at < r->capacity)
        r->best[at] = (ranked){*shape, seconds};
}

static double least_seconds(const ranking *r)
{
    return r->count ? r->best[0].seconds : INFINITY;
}

/* Gives the best time among the ways to deal a shape's tiles to blocks. */
static double weigh(ranking *r, const cvy_tile_shape *s)
{
    cvy_tiling g;
    double least = INFINITY;
    if ((r->only && (s->step_planes != r->only->step_planes || s->splits != r->only->splits)) ||
        !cvy_tiling_of(&r->t, &r->fit, s, r->search->gpu, &g))
        return least;
    cvy_window_work tile = cvy_tile_work(&r->t, &r->fit, &g, r->search->gpu);
    const int slots = tile.resident * r->search->gpu->multiprocessors;
    const int64_t columns = g.blocks / g.tile_step;
    for (int waves = 1, tried = 0; slots && tried != 1; waves = waves < 4 ? 2 * waves : 1 << 20) {
        const int64_t steps = cvy_clamp((int64_t)waves * slots / columns, 1, g.image_tiles);
        const int block_tiles = waves > 4 ? 1 : cvy_parts(g.image_tiles, (int)steps);
        if (block_tiles != tried && cvy_deal_tiles(&r->t, block_tiles, &g)) {
            const double seconds = cvy_tile_seconds(&r->t, &g, &tile, r->search->gpu);
            rank(r, &g.shape, seconds);
            least = seconds < least ? seconds : least;
        }
        tried = block_tiles;
    }
    return least;
}

/* `one` is the shape's tiling with one plane in a step. Too few tiles to fill the GPU are made more
 * by splitting the planes among blocks. The number of splits would then follow the batch, and so
 * would the workspace. */
static cvy_tile_shape divide(const ranking *r, const cvy_tiling *one, division d)
{
    const cvy_request *request = r->search->request;
    const int planes = r->fit.table.group_planes;
    const int plane_bytes = one->out_at + one->in_table_at - one->weights_at;
    cvy_tile_shape s = one->shape;
    s.step_planes = d.room ? 1 : planes;
    while (2 * s.step_planes < planes && 2 * s.step_planes * plane_bytes <= d.room)
        s.step_planes *= 2;
    const int splits = (int)cvy_min(d.turns * r->search->gpu->multiprocessors / (int)one->blocks,
                                    cvy_parts(planes, s.step_planes));
    if (splits > 1 && !request->batch_invariant) {
        const size_t bytes = cvy_partial_sum_bytes(&r->t.p, splits);
        s.splits = bytes <= MOST_WORKSPACE && bytes <= request->workspace_cap ? splits : 1;
    }
    return s;
}

static void try_divisions(ranking *r, const cvy_tiling *one)
{
    cvy_tile_shape last = {0};
    for (int room = 0; room <= 4 * STEP_BYTES; room = room ? 2 * room : STEP_BYTES) {
        if (divide(r, one, (division){room, 0}).step_planes == last.step_planes)
            continue;
        for (int turns = 0; turns <= MOST_TURNS; turns = turns ? 2 * turns : 2) {
            const cvy_tile_shape s = divide(r, one, (division){room, turns});
            const double before = least_seconds(r);
            if ((turns == 0 || s.splits != last.splits) && weigh(r, &s) < before)
                r->divided = (division){room, turns};
            last = s;
        }
    }
}

/* A quick search divides a shape as the best so far, and in other ways only if it then nearly
 * leads. */
static void try_steps(ranking *r, cvy_tile_shape s)
{
    const cvy_tile_shape *only = r->only;
    if (only &&
        (r->count > 0 || s.lanes != only->lanes || s.depth != only->depth ||
         s.height != only->height || s.strips != only->strips || s.threads != only->threads))
        return;
    cvy_tiling one;
    s.step_planes = s.splits = 1;
    if (s.lanes > r->fit.slices || r->fit.table.group_planes == 1) {
        s.step_planes = r->fit.table.group_planes;
        weigh(r, &s);
    } else if (cvy_tiling_of(&r->t, &r->fit, &s, r->search->gpu, &one)) {
        const double before = least_seconds(r);
        s = divide(r, &one, r->divided);
        if (!r->quick || r->count == 0 || weigh(r, &s) < NEARLY * before)
            try_divisions(r, &one);
    }
}

/* A warp takes one task, or two. */
static void try_threads(ranking *r, cvy_tile_shape s)
{
    const int tasks = cvy_task_warps(&r->fit, s.lanes, s.depth * s.height * s.strips);
    s.threads = cvy_max(even_part(tasks, MOST_WARPS), 2) * CVY_WARP;
    try_steps(r, s);
    if (tasks >= 7 && tasks <= MOST_WARPS) {
        s.threads = cvy_parts(tasks, 2) * CVY_WARP;
        try_steps(r, s);
    }
}

/* Where rows run out before the places do, a planar tile takes more groups. */
static void try_rows(ranking *r, cvy_tile_shape s, int places, int height)
{
    const cvy_fit *fit = &r->fit;
    const int rows = cvy_max(places / s.strips, 1);
    s.height = even_part(r->t.out[CVY_H], cvy_min(height, rows));
    s.depth = even_part(r->t.out[CVY_D], rows / s.height);
    const int spare = places / (s.strips * s.height * s.depth);
    if (spare > 1 && s.lanes >= fit->slices && !r->t.x_across && !r->t.y_across)
        s.lanes = even_part(fit->lanes / fit->slices, spare * s.lanes / fit->slices) * fit->slices;
    try_threads(r, s);
}

/* Shares about `places` among the axes, a few ways. */
static void try_places(ranking *r, cvy_tile_shape s, int places)
{
    const cvy_tile_problem *t = &r->t;
    const int strips = cvy_parts(t->out[CVY_W], r->fit.columns);
    const bool deep = t->p.kernel[CVY_D] > 1, flat = t->p.kernel[CVY_H] == 1 && !deep;
    const int rows = cvy_min((int64_t)t->out[CVY_D] * t->out[CVY_H], flat ? 8 : 64);
    const int least_width = r->fit.across ? 8 : t->x_across ? 16 : 32;
    const int fewest = cvy_max(cvy_max(places / rows, least_width / r->fit.columns), 1);
    s.strips = 0;
    for (int most = flat ? cvy_max(fewest / 2, 1) : fewest; most <= (flat ? 1 : 4) * fewest;
         most *= 2) {
        const int across = even_part(strips, cvy_min(most, places));
        if (across == s.strips)
            continue;
        s.strips = across;
        for (int height = 4; deep && height <= 16; height *= 2) {
            if (height * height * across <= 4 * places && 4 * height * height * across > places)
                try_rows(r, s, places, height);
        }
        if (!deep || places > 1024 * across || places < 4 * across)
            try_rows(r, s, places, places);
    }
}

/* The lanes of a block of about `most`. */
static int even_lanes(const cvy_fit *fit, int most)
{
    if (most < fit->slices) {
        while (fit->slices % most != 0)
            most--;
        return most;
    }
    const int groups = fit->lanes / fit->slices, whole = most / fit->slices;
    const int step = cvy_clamp(8 / (fit->slices * fit->channels), 1, whole);
    return cvy_min(even_part(cvy_parts(groups, step), whole / step) * step, groups) * fit->slices;
}

/* Where channels are inner, a block needs enough of them to fill the sectors that it touches. Bytes
 * of 0 stand for all that are worth a look. */
static void try_lanes(ranking *r, cvy_tile_shape s, outline o)
{
    const cvy_fit *fit = &r->fit;
    const int places = o.warps * (fit->kind == CVY_TILE_BAND ? CVY_BAND_ROWS : CVY_WARP);
    const int lane_bytes = fit->channels * cvy_element_bytes(r->t.p.dtype);
    const bool across = r->t.x_across || r->t.y_across, heavy = cvy_volume(r->t.p.kernel) > 48;
    const int fewest = heavy ? (fit->across ? 32 : 8) : 64, most = heavy ? 64 : MOST_BYTES;
    s.lanes = 0;
    for (int bytes = o.bytes ? o.bytes : fewest; bytes <= (o.bytes ? o.bytes : most); bytes *= 2) {
        const int wanted = across ? cvy_max(bytes / lane_bytes, 1) : fit->slices;
        const int lanes = even_lanes(fit, cvy_min(cvy_max(wanted, fit->slices), places / 8));
        if (lanes == s.lanes)
            continue;
        const double before = least_seconds(r);
        s.lanes = lanes;
        try_places(r, s, places / lanes);
        if (least_seconds(r) < before)
            r->leading = (outline){o.warps, bytes};
    }
}

/* Such a layer gives each multiprocessor only a few warps. */
static bool is_small(const ranking *r)
{
    const cvy_problem *p = &r->t.p;
    const double outputs = (double)p->batch * p->groups * p->out_channels * cvy_volume(p->out);
    return outputs < 256.0 * CVY_WARP * r->search->gpu->multiprocessors;
}

/* The last resort. */
static void try_smallest(ranking *r, int core)
{
    if (r->count == 0)
        try_threads(r,
                    (cvy_tile_shape){core, r->fit.x_vector, .lanes = 1, 1, 1, 1, .block_tiles = 1});
}

/* A quick search varies one part of the outline at a time, and tries other warps only for a core
 * that comes to lead. */
static void try_core(ranking *r, int core)
{
    const cvy_tile_shape s = {.core = core, .x_vector = r->fit.x_vector, .block_tiles = 1};
    const bool quick = r->quick;
    const outline start = {r->leading.warps, quick ? r->leading.bytes : 0};
    try_lanes(r, s, start);
    const bool leads = r->count == 0 || r->best[0].shape.core == core;
    for (int warps = is_small(r) ? 2 : 4; warps <= MOST_WARPS && (leads || !quick); warps *= 2) {
        if (warps != start.warps)
            try_lanes(r, s, (outline){warps, quick ? r->leading.bytes : 0});
    }
    /* Only a large block holds whole pixels, which alone cut no sectors if their size is odd. */
    const int64_t pixel = r->t.p.groups * r->t.p.out_channels * cvy_element_bytes(r->t.p.dtype);
    if (quick && leads && r->t.y_across && pixel % CVY_SECTOR_BYTES != 0 && pixel <= MOST_BYTES)
        try_lanes(r, s, (outline){MOST_WARPS, MOST_BYTES});
    try_smallest(r, core);
}

static bool fit_core(ranking *r, int core)
{
    return cvy_fit_core(&r->t, core, r->t.x_vector, &r->fit) &&
           (r->fit.kind != CVY_TILE_BAND || r->search->gpu->capability >= 80);
}

/* Takes the cores from the fastest on, and leaves those that are far behind it. */
static void try_cores(ranking *r)
{
    const int count = cvy_core_count();
    const double margin = is_small(r) ? 2.2 : 1.6;
    double clocks[MOST_CORES] = {INFINITY}, limit = INFINITY;
    for (int core = 0; core < count; core++) {
        clocks[core] =
            fit_core(r, core) ? cvy_core_clocks(&r->t, &r->fit, r->search->gpu) : INFINITY;
    }
    for (int tried = 0; tried < (r->quick && r->count ? QUICK_CORES : count); tried++) {
        int next = 0;
        for (int core = 1; core < count; core++)
            next = clocks[core] < clocks[next] ? core : next;
        if (clocks[next] >= limit)
            return;
        cvy_fit_core(&r->t, next, r->t.x_vector, &r->fit);
        try_core(r, next);
        if (r->count > 0)
            limit = fmin(limit, margin * clocks[next]);
        clocks[next] = INFINITY;
    }
}

static void name_shape(const cvy_fit *fit, const cvy_tile_shape *s, char name[CVY_VARIANT_SIZE])
{
    snprintf(name, CVY_VARIANT_SIZE, "%s.%s%dx%d.%dx%dx%dx%d.c%d.s%d.t%d.r%d.k%d",
             fit->kind == CVY_TILE_BAND ? "band" : "tile", fit->across ? "across" : "planar",
             fit->channels, fit->columns, s->lanes * fit->channels, s->depth, s->height,
             s->strips * fit->columns, s->step_planes * fit->table.plane_channels, s->splits,
             s->threads, s->block_tiles, fit->taps);
}

/* False unless the text is the whole name of a shape of the core whose turn it is. */
static bool read_shape(const ranking *r, const char *text, cvy_tile_shape *s)
{
    const cvy_fit *fit = &r->fit;
    int channels, columns;
    int *const numbers[] = {&channels,  &columns,        &s->lanes,  &s->depth,   &s->height,
                            &s->strips, &s->step_planes, &s->splits, &s->threads, &s->block_tiles};
    if (!cvy_variant_numbers(text, numbers, CVY_COUNT(numbers)) || channels != fit->channels ||
        columns != fit->columns)
        return false;
    s->lanes /= channels;
    s->strips /= columns;
    s->step_planes /= fit->table.plane_channels;
    char name[CVY_VARIANT_SIZE];
    name_shape(fit, s, name);
    return strcmp(name, text) == 0;
}

/* Looks for a named shape wherever any search may go, whatever the estimates say. */
static void try_named(ranking *r, const char *name)
{
    for (int core = 0; core < cvy_core_count() && r->count == 0; core++) {
        if (!fit_core(r, core))
            continue;
        const cvy_tile_shape start = {.core = core, .x_vector = r->fit.x_vector, .block_tiles = 1};
        cvy_tile_shape named = start;
        if (!read_shape(r, name, &named))
            continue;
        r->only = &named;
        for (int warps = MOST_WARPS; warps >= 2 && r->count == 0; warps /= 2)
            for (int bytes = MOST_BYTES; bytes >= 8 && r->count == 0; bytes /= 2)
                try_lanes(r, start, (outline){warps, bytes});
        try_smallest(r, core);
        r->only = NULL;
    }
}

static void offer(const ranking *r, const ranked *entry)
{
    const cvy_tile_shape *s = &entry->shape;
    cvy_candidate c = r->search->blank;
    cvy_fit fit;
    cvy_fit_core(&r->t, s->core, s->x_vector, &fit);
    name_shape(&fit, s, c.variant);
    c.seconds = entry->seconds;
    c.workspace_bytes = cvy_partial_sum_bytes(&r->t.p, s->splits);
    c.accuracy.tensor_cores = fit.kind == CVY_TILE_BAND;
    c.accuracy.tf32 = c.accuracy.tensor_cores && r->t.p.dtype == CONVOY_F32;
    memcpy(&c.choice[1], s, sizeof *s);
    cvy_offer(r->search->offers, &c);
}

static bool begin(const cvy_window_search *search, bool quick, ranking *r, cvy_reason *why)
{
    r->search = search;
    r->count = 0;
    r->capacity = quick ? 1 : MOST_KEPT;
    r->quick = quick;
    r->only = NULL;
    r->leading = (outline){USUAL_WARPS, 0};
    r->divided = (division){0};
    return cvy_tile_problem_of(search->problem, &r->t, why);
}

static bool search_tiles(const cvy_window_search *search, bool quick, ranking *r, cvy_reason *why)
{
    if (!begin(search, quick, r, why))
        return false;
    try_cores(r);
    return r->count > 0 ||
           cvy_decline(why, "no tile takes %d taps in %d bytes of shared memory",
                       (int)cvy_volume(r->t.p.kernel), search->gpu->shared_per_block);
}

/* A longer list includes the quick search's choice. */
bool cvy_list_tiles(const cvy_window_search *search, cvy_reason *why)
{
    const char *name = search->request->variant;
    ranking r;
    if (name && begin(search, false, &r, why)) {
        try_named(&r, name);
        if (r.count > 0)
            offer(&r, &r.best[0]);
        if (r.count > 0 || name[0] == 'p') /* as in "point", the other method's */
            return true;
    }
    if (!search_tiles(search, true, &r, why))
        return false;
    const ranked likely = r.best[0];
    offer(&r, &likely);
    if (search->request->breadth == CVY_LIKELY || !search_tiles(search, false, &r, why))
        return true;
    for (int i = 0; i < r.count; i++) {
        if (memcmp(&r.best[i].shape, &likely.shape, sizeof likely.shape) != 0)
            offer(&r, &r.best[i]);
    }
    return true;
}
