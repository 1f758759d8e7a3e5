/* Pooling 3x3x3 windows of stride 1 in one pass, in vectors of channels.
 *
 * Each input is read once, in the order of memory. It is joined along W, then with the two rows
 * before, then with the two planes before, and each time replaces the older of those two. */
#include <math.h>

#include "cpu/pool/patches.h"
#include "cpu/pool/reduce.h"
#include "cpu/simd/lanes.h"

enum { TAPS = CVY_POOL_CUBE_TAPS };

/* How far a row of inputs gets. The first two of each axis complete nothing. */
typedef enum { TO_ROWS, TO_PLANES, TO_Y } reach;

/* One pixel of outputs. */
typedef struct {
    const float *x[TAPS], *ahead;
    float *rows[2], *planes[2], *y; /* the older first */
    float factor;
    bool bypasses;
} pixel;

typedef struct {
    const cvy_pool_plan *plan;
    const cvy_image_box *out;
    cvy_pool_patches patches;
    int64_t width; /* floats of a pixel in scratch */
    float *nothing, *rows, *planes, *factors;
} tile_state;

CVY_INLINE vec join(bool maximum, vec a, vec b, vec c)
{
    return maximum ? vec_max_of_3(a, b, c) : a + b + c;
}

/* Until two are kept, the result is of no use, and they are not read. */
CVY_INLINE vec join_kept(bool maximum, bool full, float *const kept[2], int64_t c, vec newest)
{
    const vec all =
        full ? join(maximum, vec_load(kept[0] + c), vec_load(kept[1] + c), newest) : newest;
    vec_store(kept[0] + c, newest);
    return all;
}

CVY_INLINE void pool_vector(bool maximum, reach to, const pixel *s, int64_t c, int lanes)
{
    vec_prefetch_l2(s->ahead + c);
    vec v = join(maximum, vec_load_as(s->x[0], CONVOY_F32, c, lanes),
                 vec_load_as(s->x[1], CONVOY_F32, c, lanes),
                 vec_load_as(s->x[2], CONVOY_F32, c, lanes));
    v = join_kept(maximum, to > TO_ROWS, s->rows, c, v);
    if (to == TO_ROWS)
        return;
    v = join_kept(maximum, to > TO_PLANES, s->planes, c, v);
    if (to == TO_PLANES)
        return;
    v = maximum ? v : v * s->factor;
    if (s->bypasses && lanes == VEC_LANES)
        vec_store_past_caches(s->y + c, v);
    else
        vec_store_as(s->y, CONVOY_F32, c, v, lanes);
}

/* Of an input that is `step` after the first tap of the tile. May lie in the padding. */
static int64_t position_of(const tile_state *t, int a, int64_t step)
{
    return t->out->axis[a].first - t->plan->problem.pad[a] + step - t->patches.in.axis[a].first;
}

static bool exists(const tile_state *t, int a, int64_t position)
{
    return position >= 0 && position < t->patches.in.axis[a].count;
}

static float factor_of(const tile_state *t, int a, int64_t output)
{
    return cvy_pool_factor(
        cvy_pool_taps_of(&t->plan->problem, a, t->out->axis[a].first + output).divisor);
}

/* Row h of plane d of the padded inputs, which completes the outputs TAPS - 1 before those. */
CVY_INLINE void pool_row_as(const tile_state *t, bool maximum, reach to, int64_t d, int64_t h)
{
    const cvy_patch x = t->patches.x, y = t->patches.y;
    const int64_t pixels = t->out->axis[CVY_W].count, rows = t->out->axis[CVY_H].count;
    const int64_t channels = t->out->channels.count, width = t->width, line = pixels * width;
    const int64_t plane = position_of(t, CVY_D, d), row = position_of(t, CVY_H, h);
    const int64_t first = position_of(t, CVY_W, 0), done = cvy_max(h - (TAPS - 1), 0);
    const int64_t size =
        exists(t, CVY_D, plane) && exists(t, CVY_H, row) ? t->patches.in.axis[CVY_W].count : 0;
    const int64_t onward = h < rows + 1 ? x.axis[CVY_H] : x.axis[CVY_D] - h * x.axis[CVY_H];
    const float *inputs = x.data + plane * x.axis[CVY_D] + row * x.axis[CVY_H];
    const float factor =
        maximum || to != TO_Y ? 1 : factor_of(t, CVY_D, d - (TAPS - 1)) * factor_of(t, CVY_H, done);
    pixel s = {.y = y.data + cvy_max(d - (TAPS - 1), 0) * y.axis[CVY_D] + done * y.axis[CVY_H]};
    for (int64_t w = 0; w < pixels; w++, s.y += y.axis[CVY_W]) {
        CVY_UNROLL
        for (int i = 0; i < TAPS; i++) {
            const int64_t at = first + w + i;
            s.x[i] = at >= 0 && at < size ? inputs + at * x.axis[CVY_W] : t->nothing;
        }
        CVY_UNROLL
        for (int i = 0; i < 2; i++) {
            s.rows[i] = t->rows + ((h + i) & 1) * line + w * width;
            s.planes[i] = t->planes + (((d + i) & 1) * rows + done) * line + w * width;
        }
        s.ahead = inputs + (first + w + 1) * x.axis[CVY_W] + onward;
        s.factor = maximum ? 1 : factor * t->factors[w];
        s.bypasses = t->plan->bypasses && (uintptr_t)s.y % CVY_LINE_BYTES == 0;
        int64_t c = 0;
        for (; c + VEC_LANES <= channels; c += VEC_LANES)
            pool_vector(maximum, to, &s, c, VEC_LANES);
        if (c < channels)
            pool_vector(maximum, to, &s, c, (int)(channels - c));
    }
}

static void pool_row(const tile_state *t, bool maximum, int64_t d, int64_t h)
{
    const reach to = h < TAPS - 1 ? TO_ROWS : d < TAPS - 1 ? TO_PLANES : TO_Y;
    if (to != TO_Y)
        pool_row_as(t, maximum, to, d, h);
    else if (maximum)
        pool_row_as(t, true, TO_Y, d, h);
    else
        pool_row_as(t, false, TO_Y, d, h);
}

static void pool_tile(const cvy_plan *whole, const cvy_args *args, const cvy_image_box *tile,
                      float *scratch)
{
    const cvy_pool_plan *plan = whole->state;
    const bool maximum = plan->problem.op == CONVOY_OP_MAXPOOL;
    const tile_state t = {.plan = plan,
                          .out = tile,
                          .patches = cvy_pool_begin(plan, args, tile, scratch),
                          .width = cvy_round_up(tile->channels.count, VEC_LANES),
                          .nothing = scratch + plan->phases_at,
                          .rows = scratch + plan->lines_at,
                          .planes = scratch + plan->ring_at,
                          .factors = scratch + plan->factors_at};
    cvy_fill_neutral(t.nothing, t.width, maximum);
    for (int64_t w = 0; w < tile->axis[CVY_W].count; w++)
        t.factors[w] = factor_of(&t, CVY_W, w);
    for (int64_t d = 0; d < tile->axis[CVY_D].count + TAPS - 1; d++)
        for (int64_t h = 0; h < tile->axis[CVY_H].count + TAPS - 1; h++)
            pool_row(&t, maximum, d, h);
    if (plan->bypasses)
        vec_fence();
    if (plan->stage_y)
        cvy_box_epilogue(&plan->problem, args, tile, &t.patches.y);
}

const cvy_pool_kernel CVY_ISA_NAME(cvy_pool_cube) = {VEC_LANES, pool_tile, false};
