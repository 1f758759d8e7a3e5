/* Tiles of small square windows, of pooling and of depthwise convolution. Bands of rows
 * follow the order of memory. */
#include <math.h>

#include "cpu/window/square_kernel.h"
#include "cpu/window/taps.h"

/* Where the window of one of the tile's outputs starts, from the tile's first input. */
static int64_t window_start(const cvy_square_tile *t, int a, int64_t output)
{
    return (t->out.axis[a].first + output) * t->p->stride[a] - t->p->pad[a] - t->in.axis[a].first;
}

static cvy_pool_taps taps_of(const cvy_square_tile *t, int a, int64_t output)
{
    cvy_pool_taps taps = cvy_pool_taps_of(t->p, a, t->out.axis[a].first + output);
    taps.first_input -= t->in.axis[a].first;
    return taps;
}

/* Aims at the band that starts with a row of outputs. */
static void aim_band(const cvy_square_tile *t, int64_t first, int64_t divisor, cvy_square *s)
{
    const cvy_problem *p = t->p;
    s->rows = (int)cvy_min(t->band, t->out.axis[CVY_H].count - first);
    const int64_t inputs = (s->rows - 1) * p->stride[CVY_H] + p->kernel[CVY_H];
    const cvy_span inside =
        cvy_inside(window_start(t, CVY_H, first), 1, inputs, t->in.axis[CVY_H].count);
    s->present = ((UINT32_C(1) << inside.count) - 1) << inside.first;
    if (p->op != CONVOY_OP_AVGPOOL)
        return;
    const float usual = cvy_pool_factor(divisor * p->kernel[CVY_H]);
    for (int o = 0; o < s->rows; o++)
        s->factors[o] = inside.count == inputs
                            ? usual
                            : cvy_pool_factor(divisor * taps_of(t, CVY_H, first + o).divisor);
}

/* Columns of pixels from output `first` on. Returns the output after theirs. */
static int64_t list_columns(const cvy_square_tile *t, int64_t first, cvy_square *s)
{
    const int lanes =
        cvy_square_lanes((int)t->p->kernel[CVY_W], (int)t->p->stride[CVY_W], VEC_LANES);
    const int64_t end = cvy_min(first + CVY_SQUARE_COLUMNS * lanes, t->out.axis[CVY_W].count);
    for (s->column_count = 0; first < end; first += lanes) {
        cvy_square_column *c = &s->columns[s->column_count++];
        const int64_t start = window_start(t, CVY_W, first);
        for (int v = 0; v < 2; v++)
            c->masks[v] = vec_lanes_inside(start + v * VEC_LANES, t->in.axis[CVY_W].count);
        c->lanes = vec_count(end - first);
        c->factors = vec_splat(cvy_pool_factor(t->p->kernel[CVY_W]));
        if (t->p->op == CONVOY_OP_AVGPOOL &&
            (start < 0 || start + t->p->stride[CVY_W] * VEC_LANES >= t->in.axis[CVY_W].count))
            for (int i = 0; i < c->lanes; i++)
                c->factors[i] = cvy_pool_factor(taps_of(t, CVY_W, first + i).divisor);
    }
    return end;
}

static void sweep_plane(const cvy_square_tile *t, int64_t k, int64_t depth, int64_t pixel,
                        cvy_square *s)
{
    const cvy_pool_taps d = taps_of(t, CVY_D, depth);
    const int64_t x = k * s->x_channel + d.first_input * s->x_plane + window_start(t, CVY_W, pixel);
    const int64_t y = k * s->y_channel + depth * t->y.axis[CVY_D] + pixel;
    s->planes = d.count;
    if (t->prefetch && s->channels == 1) {
        const int64_t rows = 4 * t->band;
        s->x_ahead = (d.count - 1) * s->x_plane + rows * t->p->stride[CVY_H] * s->x_step;
        s->y_ahead = rows * s->y_step;
    }
    for (int64_t h = 0; h < t->out.axis[CVY_H].count; h += t->band) {
        aim_band(t, h, d.divisor, s);
        s->x = cvy_element_at(t->x.elements, t->dtype, x + window_start(t, CVY_H, h) * s->x_step);
        s->y = cvy_element_at(t->y.elements, t->dtype, y + h * s->y_step);
        t->run(s);
    }
}

/* Small planes share a call of the kernel. */
void cvy_sweep_squares(cvy_square_tile *t, cvy_square *s)
{
    const int64_t floats = 4096, plane = t->in.axis[CVY_H].count * t->in.axis[CVY_W].count;
    const int64_t together =
        t->out.axis[CVY_D].count > 1 ? 1 : cvy_max(floats / cvy_max(plane, 1), 1);
    t->run = cvy_square_kernel(t->p, t->dtype);
    t->band = cvy_square_rows((int)t->p->stride[CVY_H]);
    s->x_channel = t->x.channel;
    s->y_channel = t->y.channel;
    s->x_plane = t->x.axis[CVY_D];
    s->x_step = t->x.axis[CVY_H];
    s->y_step = t->y.axis[CVY_H];
    s->x_ahead = s->y_ahead = 0;
    for (int64_t pixel = 0, end; pixel < t->out.axis[CVY_W].count; pixel = end) {
        end = list_columns(t, pixel, s);
        for (int64_t k = 0; k < t->out.channels.count; k += together) {
            s->channels = cvy_min(together, t->out.channels.count - k);
            s->w = t->w ? t->w + k * cvy_volume(t->p->kernel) : NULL;
            s->scale = t->scale ? t->scale + k : NULL;
            s->bias = t->bias ? t->bias + k : NULL;
            for (int64_t depth = 0; depth < t->out.axis[CVY_D].count; depth++)
                sweep_plane(t, k, depth, pixel, s);
        }
    }
}
