/* Enumerates tilings: the atoms of a product, then the products of a block, then the box. */
#include "gpu/gradient/search.h"

#include <stddef.h>
#include <string.h>

#include "core/arith.h"
#include "core/element.h"
#include "gpu/gradient/cost.h"

enum { A = CVY_DW_A, B = CVY_DW_B, INNER = CVY_DW_INNER, AXES = CVY_DW_AXES };
enum { NARROWEST = 8, WIDEST = 64, MOST_COLUMNS = 192, MOST_FOLDED = 32, FOLD_BELOW = 24 };
enum { MOST_POSITIONS = CVY_DW_K * CVY_DW_MOST_STEPS, LONGEST_LINE = 256, HALF = CVY_DW_K / 2 };

static void rank(cvy_dw_ranking *ranking, const cvy_dw_tiling *tiling, double seconds)
{
    int at = ranking->count;
    ranking->count += ranking->count < ranking->most;
    for (; at > 0 && seconds < ranking->entry[at - 1].seconds; at--)
        if (at < ranking->most)
            ranking->entry[at] = ranking->entry[at - 1];
    if (at < ranking->most) {
        ranking->entry[at].tiling = *tiling;
        ranking->entry[at].seconds = seconds;
    }
}

/* ----------------------------------------------------------------------------------- boxes */

typedef struct {
    const cvy_dw_setting *setting;
    cvy_dw_ranking *ranking;
    cvy_dw_tiling tiling;
    cvy_dw_products products;
} search;

static int line_of(const cvy_dw_products *p, int most)
{
    return (int)cvy_even_piece(cvy_round_up(p->extent[INNER], HALF), most, HALF);
}

/* False for a box that is too large. */
static bool rank_box(search *s)
{
    const cvy_dw_tiling *wanted = s->ranking->wanted;
    cvy_dw_stage stage;
    if ((wanted && memcmp(wanted->box, s->tiling.box, sizeof wanted->box) != 0) ||
        !cvy_dw_find_stage(s->setting, &s->tiling, &s->products, &stage))
        return true;
    if (stage.stages >= 2)
        rank(s->ranking, &s->tiling,
             cvy_dw_tiling_seconds(s->setting, &s->tiling, &s->products, &stage));
    return stage.stages >= 2;
}

/* A box grows along an outer axis that has taps, or once it covers the axis within. Gives false
 * where the smallest box of these is too large. */
static bool rank_outer_sizes(search *s, int axis, int positions)
{
    const cvy_dw_products *p = &s->products;
    if (axis < 0)
        return rank_box(s);
    const bool grows = axis == INNER - 1 || p->taps[axis].last > 0 || p->taps[axis].shifts > 1 ||
                       s->tiling.box[axis + 1] >= p->extent[axis + 1];
    for (int most = 1, before = 0; most == 1 || (grows && before < p->extent[axis]);
         most += most < 4 ? most : most / 2) {
        const int size = (int)cvy_even_piece(p->extent[axis], most, most % 2 ? 1 : 2);
        if (size == before)
            continue;
        s->tiling.box[axis] = (int16_t)(before = size);
        if (positions * size > MOST_POSITIONS || !rank_outer_sizes(s, axis - 1, positions * size))
            return most > 1;
    }
    return true;
}

void cvy_dw_rank_boxes(const cvy_dw_setting *setting, const cvy_dw_tiling *arranged,
                       cvy_dw_ranking *ranking)
{
    static const int lines[] = {8, 16, 32, 64, 96, 128, 192, LONGEST_LINE, 2 * LONGEST_LINE};
    search s = {.setting = setting, .ranking = ranking, .tiling = *arranged};
    cvy_dw_find_products(setting, arranged, &s.products);
    if (setting->k_major) {
        rank_box(&s);
        return;
    }
    const bool one_line = s.products.extent[0] * s.products.extent[1] * s.products.extent[2] == 1;
    for (int i = 0, before = 0; i < CVY_COUNT(lines); i++) {
        const int line = (int)cvy_round_up(line_of(&s.products, lines[i]), one_line ? CVY_DW_K : 1);
        if (line == before)
            continue;
        s.tiling.box[INNER] = (int16_t)(before = line);
        rank_outer_sizes(&s, INNER - 1, line);
    }
}

/* -------------------------------------------------------------------------------- products */

/* The box shrinks until it fits, and is about square where there are taps across the lines. */
static void rank_with_usual_box(search *s)
{
    cvy_dw_tiling *t = &s->tiling;
    const cvy_dw_products *p = &s->products;
    const cvy_dw_tiling *wanted = s->ranking->wanted;
    if ((wanted && memcmp(wanted, t, offsetof(cvy_dw_tiling, box)) != 0) ||
        !cvy_dw_find_products(s->setting, t, &s->products))
        return;
    if (s->setting->k_major) {
        rank_box(s);
        return;
    }
    const int halo = p->taps[2].last + p->taps[2].shifts - 1;
    const int bytes = 2 * s->setting->parts * (p->slots[A] + p->slots[B]);
    for (int positions =
             (int)cvy_clamp(s->setting->gpu->shared_per_block / 4 / bytes, CVY_DW_K, 256);
         positions >= CVY_DW_K; positions /= 2) {
        const int line = line_of(p, halo ? (int)cvy_clamp(positions / 4, HALF, 32) : positions);
        int lines = (int)cvy_max(positions / line, 1), volume = line;
        t->box[INNER] = (int16_t)line;
        for (int a = INNER - 1; a >= 0; a--) {
            t->box[a] = (int16_t)cvy_even_piece(p->extent[a], lines, lines > 1 ? 2 : 1);
            lines = (int)cvy_max(lines / t->box[a], 1);
            volume *= t->box[a];
        }
        if (volume % CVY_DW_K != 0)
            t->box[INNER] = (int16_t)(line + HALF);
        cvy_dw_stage stage;
        if (cvy_dw_find_stage(s->setting, t, p, &stage) && stage.stages >= 2) {
            rank(s->ranking, t, cvy_dw_tiling_seconds(s->setting, t, p, &stage));
            return;
        }
    }
}

static int channels_of(const search *s, int operand)
{
    const cvy_dw_layer *layer = &s->setting->layer;
    return (int)layer->tensor[operand].channels *
           (operand == B && s->tiling.fold ? layer->kernel[INNER] : 1);
}

/* The ways in which a block can have several products: taps on each axis, and channel blocks. */
enum { WAYS = AXES - 1 + CVY_DW_OPERANDS };

typedef struct {
    int16_t *count;
    int total, most;
} way;

/* A block leaves over half of its room for products empty only if it has all that there is,
 * or much of what a stage can hold. */
static void rank_counts(search *s, const way *ways, int left, int room, bool complete)
{
    if (left == 0) {
        if (complete || room <= 2 || s->setting->k_major)
            rank_with_usual_box(s);
        return;
    }
    for (int count = 1; count <= room && count <= ways->total && count <= ways->most; count++) {
        if (cvy_parts(ways->total, cvy_parts(ways->total, count)) != count)
            continue;
        *ways->count = (int16_t)count;
        rank_counts(s, ways + 1, left - 1, room / count,
                    complete && count >= cvy_min(ways->total, ways->most / 2));
    }
}

static void rank_blocks(search *s)
{
    cvy_dw_tiling *t = &s->tiling;
    const cvy_dw_layer *layer = &s->setting->layer;
    int room = CVY_DW_CONSUMERS * cvy_dw_most_products(s->setting, t->atoms[B] * t->width[B]);
    way ways[WAYS];
    for (int a = 1; a < AXES; a++) {
        t->tap_products[a] = 1;
        const cvy_dw_taps_of_axis taps = cvy_dw_taps_on(layer, t, a);
        ways[a - 1] = (way){&t->tap_products[a], taps.tiles, INT32_MAX};
        room /= a == t->axis[B] ? 1 : taps.lows;
    }
    for (int o = 0; o < CVY_DW_OPERANDS; o++) {
        const int span = t->width[o] * (o == B && !t->axis[B] ? t->atoms[B] : 1);
        const int total = t->groups && o == A ? cvy_parts((int)layer->groups, t->groups)
                                              : cvy_parts(channels_of(s, o), span);
        ways[AXES - 1 + o] = (way){&t->channel_products[o], total, CVY_DW_MOST_SLOTS / span};
    }
    rank_counts(s, ways, WAYS, room, true);
}

/* Narrow atoms of a fill its 64 rows with shifts along one axis, where there is one. */
static void rank_shifts(search *s)
{
    cvy_dw_tiling *t = &s->tiling;
    bool shifted = false;
    for (int a = 1; a < AXES && t->width[A] < CVY_DW_M; a++) {
        t->axis[A] = (int16_t)a;
        t->atoms[A] = t->tap_products[a] = 1;
        const cvy_dw_taps_of_axis taps = cvy_dw_taps_on(&s->setting->layer, t, a);
        if (taps.tiles == 1 || taps.lows % taps.period != 0)
            continue;
        t->atoms[A] = (int16_t)cvy_even_piece(taps.tiles, CVY_DW_M / t->width[A], 1);
        rank_blocks(s);
        shifted = true;
    }
    t->axis[A] = 0;
    t->atoms[A] = 1;
    if (!shifted || t->groups || channels_of(s, A) <= t->width[A])
        rank_blocks(s);
}

/* The atoms of b are as many of `total` as fill 64, 96, 128 or 192 columns. */
static void rank_atom_counts(search *s, int axis, int total)
{
    static const int columns[] = {64, 96, 128, MOST_COLUMNS};
    cvy_dw_tiling *t = &s->tiling;
    for (int i = 0, before = axis ? 1 : 0; i < CVY_COUNT(columns); i++) {
        const int atoms = (int)cvy_even_piece(total, columns[i] / t->width[B], 1);
        if (atoms == before)
            continue;
        t->axis[B] = (int16_t)axis;
        t->atoms[B] = (int16_t)(before = atoms);
        rank_shifts(s);
    }
}

static void rank_atoms(search *s)
{
    const cvy_dw_layer *layer = &s->setting->layer;
    cvy_dw_tiling *t = &s->tiling;
    const int blocks = t->groups ? 1 : cvy_parts(channels_of(s, B), t->width[B]);
    bool by_taps = false;
    for (int a = 1; a < AXES; a++) {
        if (layer->kernel[a] == 1 || (a == INNER && t->fold))
            continue;
        const int period = layer->stride[a] / (int)cvy_gcd(layer->stride[a], layer->dilation[a]);
        rank_atom_counts(
            s, a, (int)cvy_min(layer->kernel[a], a == INNER && period > 1 ? period : INT32_MAX));
        by_taps = true;
    }
    /* Narrow atoms of channels must waste fewer of them than wide ones would. */
    if (blocks == 1 || t->width[B] == WIDEST || (!by_taps && blocks % 2 == 1))
        rank_atom_counts(s, 0, blocks);
}

static int width_for(int channels)
{
    int width = NARROWEST;
    while (width < WIDEST && width < channels)
        width *= 2;
    return width;
}

static void rank_widths(search *s)
{
    cvy_dw_tiling *t = &s->tiling;
    const int groups = (int)s->setting->layer.groups, k = channels_of(s, A), c = channels_of(s, B);
    /* Several small groups share a product. Its atoms of a have up to 32 rows. */
    if (groups > 1 && k <= WIDEST && c <= WIDEST) {
        const int larger = (int)cvy_max(k, c);
        for (int width = width_for(larger), before = 0; !before || width <= WIDEST / 2;
             width *= 2) {
            const int count = (int)cvy_min(width / larger, groups);
            if (count == before)
                continue;
            t->groups = (int16_t)(before = count);
            t->width[A] = (int16_t)width_for(count * k);
            t->width[B] = (int16_t)width_for(count * c);
            rank_atoms(s);
        }
        if (larger <= 16)
            return;
    }
    /* A narrower atom must waste fewer channels, or else let b's taps fill a product. */
    t->groups = 0;
    for (int a = width_for(k); a == width_for(k) || a >= 16; a /= 2) {
        if (a < width_for(k) && cvy_round_up(k, a) * 8 > cvy_round_up(k, 2 * a) * 7)
            continue;
        for (int b = width_for(c); b == width_for(c) || b >= 16; b /= 2) {
            t->width[A] = (int16_t)a;
            t->width[B] = (int16_t)b;
            rank_atoms(s);
        }
    }
}

/* They have the widest atoms, and a box of one row. */
static void rank_matrices(search *s)
{
    cvy_dw_tiling *t = &s->tiling;
    t->box[0] = t->box[1] = t->box[2] = 1;
    t->box[INNER] = (int16_t)(CVY_DW_MATRIX_ROW_BYTES / cvy_element_bytes(s->setting->layer.dtype));
    t->width[A] = t->width[B] = WIDEST;
    t->atoms[A] = 1;
    for (t->atoms[B] = 1; t->atoms[B] <= 1 + (channels_of(s, B) > WIDEST); t->atoms[B]++)
        rank_blocks(s);
}

void cvy_dw_rank_products(const cvy_dw_setting *setting, cvy_dw_ranking *ranking)
{
    const cvy_dw_layer *layer = &setting->layer;
    search s = {.setting = setting, .ranking = ranking, .tiling.tap_products = {1, 1, 1, 1}};
    if (setting->k_major) {
        rank_matrices(&s);
        return;
    }
    rank_widths(&s);
    s.tiling.fold = 1;
    if (layer->kernel[INNER] > 1 && layer->kernel[INNER] <= MOST_FOLDED &&
        layer->tensor[B].channels < FOLD_BELOW && layer->pad_mode == CONVOY_PAD_ZEROS &&
        layer->dilation[INNER] == 1 && (layer->groups == 1 || layer->stride[INNER] > 1))
        rank_widths(&s);
}
