/* A layer has thousands of tilings. A thorough search estimates them all. A quick one orders the
 * shapes by the time of their multiplications alone, and improves one part of a choice at a time.
 */
#include "gpu/halo/search.h"

#include <math.h>
#include <string.h>

#include "core/arith.h"
#include "gpu/halo/cost.h"

enum {
    MOST_SUMS = 64 * 256, /* of a consumer */
    FEWEST_PRODUCERS = 3,
    USUAL_PRODUCERS = 4,
    NARROWEST_SLOT = 32,
    WIDEST_SLOT = 128,
    NARROWEST_BAND = 32,
    WIDEST_BAND = 128,
    MOST_HALOS = 6,
    QUICK_OUTLINES = 8 /* that a quick search estimates */
};

#define SMALL_HALO_HANDICAP 1.2

#define SHAPE(rows, positions) {rows, positions},
static const struct shape {
    int rows, positions;
} shapes[] = {CVY_HALO_SMALL_SHAPES(SHAPE) CVY_HALO_LARGE_SHAPES(SHAPE)};

static const int split_counts[] = {1, 2, 3, 4, 6, 8};

/* What a stage holds around its positions. */
typedef struct {
    int inner, bands;
} halo;

typedef struct {
    cvy_halo_search *search;
    halo halos[MOST_HALOS];
    int halo_count, widest_slot;
    bool may_use_tma;
} explorer;

typedef struct {
    cvy_halo_choice choice;
    double seconds;
} trial;

static explorer explorer_of(cvy_halo_search *search)
{
    const cvy_halo_layer *layer = search->layer;
    const cvy_halo_line *h = &layer->line[CVY_H], *w = &layer->line[CVY_W];
    explorer e = {search,
                  {{CVY_INNER_NONE, 1}},
                  1,
                  WIDEST_SLOT,
                  layer->loader == CVY_HALO_VECTORS && !layer->scaled && !layer->prologue &&
                      !search->invariant};
    if (w->taps > 1)
        e.halos[e.halo_count++] = (halo){CVY_INNER_W, 1};
    if (h->taps > 1)
        e.halos[e.halo_count++] = (halo){CVY_INNER_HW, 1};
    for (int width = WIDEST_BAND; h->taps > 1 && width >= NARROWEST_BAND; width /= 2) {
        const int bands = (w->positions + width - 1) / width;
        if (bands > e.halos[e.halo_count - 1].bands)
            e.halos[e.halo_count++] = (halo){CVY_INNER_HW, bands};
    }
    while (e.widest_slot >= 2 * layer->channel_steps * layer->planes * CVY_HALO_STEP_BYTES)
        e.widest_slot /= 2;
    return e;
}

/* The n-th way to give two consumers a shape, or false where it does not suit the layer. */
static bool shape_choice(const explorer *e, int n, cvy_halo_choice *c)
{
    const cvy_halo_layer *layer = e->search->layer;
    *c = (cvy_halo_choice){.rows = shapes[n / 2].rows,
                           .positions = shapes[n / 2].positions,
                           .side_by_side = n % 2,
                           .invariant = e->search->invariant};
    return c->rows * c->positions * layer->planes <= MOST_SUMS &&
           (!c->side_by_side || c->rows < layer->rows);
}

/* Reports a choice that works. Splits serve only to fill the GPU, and a block with one item has no
 * use for epilogue warps: where `adapts`, its producers take their place. */
static trial estimate(const explorer *e, cvy_halo_choice c, bool adapts)
{
    cvy_halo_search *s = e->search;
    cvy_halo_tiling t;
    const trial failed = {c, INFINITY};
    if (!cvy_halo_tile(s->layer, s->gpu, &c, &t) ||
        (c.splits > 1 && t.items > cvy_halo_room(s->gpu, c.splits)))
        return failed;
    if (t.buffer_overlays_rings && !c.tma && t.epilogue_warps > 0) {
        if (!adapts)
            return failed;
        t.choice.producers += t.epilogue_warps;
        t.epilogue_warps = 0;
    }
    const double seconds = cvy_halo_seconds(s->layer, s->gpu, &t);
    s->found(s, &t, seconds);
    return (trial){c, seconds};
}

static cvy_halo_choice with_halo(cvy_halo_choice c, halo h)
{
    c.inner = h.inner;
    c.bands = h.bands;
    return c;
}

/* One fewer than the fewest stands for TMA. */
static cvy_halo_choice with_producers(cvy_halo_choice c, int producers)
{
    c.tma = producers < FEWEST_PRODUCERS;
    c.producers = c.tma ? 0 : producers;
    return c;
}

/* ------------------------------------------------------------------------------- thorough */

static void try_all_stages(const explorer *e, cvy_halo_choice c)
{
    const cvy_halo_choice *only = e->search->only;
    if (only && (only->rows != c.rows || only->positions != c.positions ||
                 only->side_by_side != c.side_by_side || only->splits != c.splits))
        return;
    for (int h = 0; h < e->halo_count; h++)
        for (c.slot_bytes = NARROWEST_SLOT; c.slot_bytes <= e->widest_slot; c.slot_bytes *= 2)
            for (int n = FEWEST_PRODUCERS - e->may_use_tma; n <= CVY_HALO_HELPERS; n++) {
                const cvy_halo_choice next = with_producers(with_halo(c, e->halos[h]), n);
                if (!only || memcmp(only, &next, sizeof next) == 0)
                    estimate(e, next, false);
            }
}

static void try_all(const explorer *e)
{
    for (int n = 0; n < 2 * CVY_COUNT(shapes); n++) {
        cvy_halo_choice c;
        for (int i = 0; i < CVY_COUNT(split_counts) && shape_choice(e, n, &c); i++) {
            c.splits = split_counts[i];
            try_all_stages(e, c);
        }
    }
}

/* ---------------------------------------------------------------------------------- quick */

/* Keeps the QUICK_OUTLINES best in order. */
static void rank(trial outlines[QUICK_OUTLINES], trial next)
{
    for (int i = QUICK_OUTLINES - 1; i >= 0 && next.seconds < outlines[i].seconds; i--) {
        if (i + 1 < QUICK_OUTLINES)
            outlines[i + 1] = outlines[i];
        outlines[i] = next;
    }
}

/* An outline is a shape, a halo and a number of splits, with rough clocks in place of seconds. */
static void rank_outlines(const explorer *e, cvy_halo_inner inner, double handicap,
                          trial outlines[QUICK_OUTLINES])
{
    const cvy_halo_layer *layer = e->search->layer;
    const cvy_gpu *gpu = e->search->gpu;
    const double positions = cvy_halo_run_length(layer, inner) * (double)layer->problem.groups;
    for (int n = 0; n < 2 * CVY_COUNT(shapes); n++) {
        cvy_halo_choice c;
        if (!shape_choice(e, n, &c))
            continue;
        c = with_halo(c, (halo){inner, 1});
        const int tile_rows = c.rows << c.side_by_side,
                  row_tiles = (layer->rows - 1) / tile_rows + 1;
        const double tiles = ceil(positions / (c.positions << !c.side_by_side)) * row_tiles;
        for (int i = 0; i < CVY_COUNT(split_counts); i++) {
            c.splits = split_counts[i];
            if (i > 0 && (tiles * c.splits > cvy_halo_room(gpu, c.splits) ||
                          c.splits > layer->channel_steps * layer->taps))
                break;
            rank(outlines,
                 (trial){c, handicap * cvy_halo_rough_clocks(layer, gpu, &c,
                                                             ceil(tiles / gpu->multiprocessors))});
        }
    }
}

/* A halo saves loads, but its padding is multiplied too: where that is much, a smaller one
 * competes. */
static void list_outlines(const explorer *e, trial outlines[QUICK_OUTLINES])
{
    const cvy_halo_layer *layer = e->search->layer;
    const cvy_halo_inner most = layer->line[CVY_H].taps > 1   ? CVY_INNER_HW
                                : layer->line[CVY_W].taps > 1 ? CVY_INNER_W
                                                              : CVY_INNER_NONE;
    const cvy_halo_inner least =
        e->may_use_tma || layer->line[CVY_W].taps == 1 ? CVY_INNER_NONE : CVY_INNER_W;
    for (int i = 0; i < QUICK_OUTLINES; i++)
        outlines[i].seconds = INFINITY;
    rank_outlines(e, most, 1, outlines);
    if (cvy_halo_run_length(layer, least) * SMALL_HALO_HANDICAP < cvy_halo_run_length(layer, most))
        rank_outlines(e, least, SMALL_HALO_HANDICAP, outlines);
}

static void keep_better(trial *best, trial next)
{
    if (next.seconds < best->seconds)
        *best = next;
}

/* With the widest slot, up to the choice's own, that works. */
static trial fit(const explorer *e, cvy_halo_choice c)
{
    trial t = estimate(e, c, true);
    while (isinf(t.seconds) && (c.slot_bytes /= 2) >= NARROWEST_SLOT * e->search->layer->planes)
        t = estimate(e, c, true);
    return t;
}

/* With TMA where it works. */
static trial fit_loader(const explorer *e, cvy_halo_choice c)
{
    const trial t =
        e->may_use_tma && c.bands == 1 ? fit(e, with_producers(c, 0)) : (trial){c, INFINITY};
    return isinf(t.seconds) ? fit(e, with_producers(c, c.tma ? USUAL_PRODUCERS : c.producers)) : t;
}

static trial improve(const explorer *e, trial best)
{
    cvy_halo_choice c = best.choice;
    c.slot_bytes = e->widest_slot;
    for (int h = e->halo_count - 1; h >= 0; h--)
        keep_better(&best, fit_loader(e, with_halo(c, e->halos[h])));
    if (isinf(best.seconds))
        return best;
    c = best.choice;
    while ((c.slot_bytes /= 2) >= NARROWEST_SLOT * e->search->layer->planes)
        keep_better(&best, estimate(e, c, true));
    c = best.choice;
    for (int n = FEWEST_PRODUCERS; n < CVY_HALO_HELPERS; n++) {
        if (c.tma ? n == USUAL_PRODUCERS : n != c.producers)
            keep_better(&best, estimate(e, with_producers(c, n), true));
    }
    /* Wider bands pay only with more producers. */
    for (int h = 0; h < e->halo_count && c.bands > 1 && c.producers < CVY_HALO_HELPERS; h++) {
        if (e->halos[h].inner == c.inner && e->halos[h].bands < c.bands)
            keep_better(
                &best,
                estimate(e, with_producers(with_halo(c, e->halos[h]), c.producers + 1), true));
    }
    return best;
}

/* An outline gets the stages that served the best so far, and then its own halo. Where the best has
 * bands, whole rows with a halo along W alone let TMA in. */
static trial follow(const explorer *e, cvy_halo_choice outline, const cvy_halo_choice *best)
{
    outline.producers = best->tma ? USUAL_PRODUCERS : best->producers;
    outline.slot_bytes = e->widest_slot;
    trial t = fit_loader(e, with_halo(outline, (halo){best->inner, best->bands}));
    if (best->bands > 1 && e->may_use_tma && e->search->layer->line[CVY_W].taps > 1)
        outline.inner = CVY_INNER_W;
    if (outline.inner != best->inner)
        keep_better(&t, fit_loader(e, outline));
    return t;
}

static void try_likely(const explorer *e)
{
    trial outlines[QUICK_OUTLINES], best = {.seconds = INFINITY};
    list_outlines(e, outlines);
    for (int i = 0; i < QUICK_OUTLINES && isfinite(outlines[i].seconds); i++) {
        if (isinf(best.seconds))
            best =
                improve(e, (trial){with_producers(outlines[i].choice, USUAL_PRODUCERS), INFINITY});
        else
            keep_better(&best, follow(e, outlines[i].choice, &best.choice));
    }
    if (isinf(best.seconds))
        return;
    const trial better = improve(e, best);
    if (better.seconds < best.seconds)
        improve(e, better);
}

void cvy_halo_explore(cvy_halo_search *search)
{
    const explorer e = explorer_of(search);
    if (search->thorough)
        try_all(&e);
    else
        try_likely(&e);
}
