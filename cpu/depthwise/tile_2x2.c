/* Depthwise 3x3 and 4x4 tiles, two by two pixels at a time, in vectors of channels.
 *
 * The channels run innermost, so every cache line is used up at once, however the pixels crowd the
 * sets of the cache. A 2x2 output tile loads each of its weights and inputs once.
 */
#include "cpu/depthwise/depthwise.h"
#include "cpu/io/activate.h"
#include "cpu/simd/lanes.h"

enum { MOST_WEIGHTS = 16, SIDE = 2, BOTH = (1 << SIDE) - 1 };

typedef enum { ADDS, ADDS_AND_CLAMPS, SCALES_AND_CLAMPS } epilogue_kind;

/* The constants of one instance. */
typedef struct {
    int taps, stride;
    epilogue_kind kind;
    bool ragged; /* for the last channels, which fill part of a vector */
} form;

/* What the 2x2 output tiles of a box share. Steps lead to such a tile's next row or pixel. */
typedef struct {
    const float *w, *scale, *bias;
    int64_t channels, x_row, x_pixel, y_row, y_pixel;
    cvy_activation activation;
} tile_job;

/* A 2x2 tile along one axis. Each bit says whether that input or output exists. */
typedef struct {
    int64_t x, y;
    unsigned inputs, outputs;
} side;

CVY_INLINE int inputs_along(form f)
{
    return (SIDE - 1) * f.stride + f.taps;
}

CVY_INLINE int lanes_of(form f, const tile_job *q)
{
    return f.ragged ? (int)(q->channels % VEC_LANES) : VEC_LANES;
}

CVY_INLINE vec load(form f, const tile_job *q, const float *from)
{
    return vec_load_as(from, CONVOY_F32, 0, lanes_of(f, q));
}

CVY_INLINE void add_input(form f, int row, int pixel, vec input, const vec weights[MOST_WEIGHTS],
                          vec sums[SIDE * SIDE])
{
    CVY_UNROLL
    for (int o = 0; o < SIDE * SIDE; o++) {
        const int h = row - o / SIDE * f.stride, w = pixel - o % SIDE * f.stride;
        if (h >= 0 && h < f.taps && w >= 0 && w < f.taps)
            sums[o] = vec_accumulate(sums[o], input, weights[h * f.taps + w]);
    }
}

CVY_INLINE void sum_2x2(form f, const tile_job *q, const float *x, const float *w, unsigned rows,
                        unsigned pixels, vec sums[SIDE * SIDE])
{
    vec weights[MOST_WEIGHTS];
    CVY_UNROLL
    for (int o = 0; o < SIDE * SIDE; o++)
        sums[o] = vec_zero();
    CVY_UNROLL
    for (int i = 0; i < inputs_along(f); i++, x += q->x_row) {
        CVY_OPAQUE(x);
        CVY_UNROLL
        for (int t = i * f.taps; t < (i + 1) * f.taps; t++)
            if (i < f.taps)
                weights[t] = vec_in_register(vec_load(w + t * VEC_LANES));
        if (!(rows >> i & 1))
            continue;
        CVY_UNROLL
        for (int j = 0; j < inputs_along(f); j++)
            if (pixels >> j & 1)
                add_input(f, i, j, vec_in_register(load(f, q, x + j * q->x_pixel)), weights, sums);
    }
}

CVY_INLINE void convolve_vector(form f, const tile_job *q, int64_t c, const float *x, float *y,
                                side h, side w)
{
    vec sums[SIDE * SIDE];
    sum_2x2(f, q, x + c, q->w + c * f.taps * f.taps, h.inputs, w.inputs, sums);
    const vec bias = q->bias ? load(f, q, q->bias + c) : vec_zero();
    float *to = y + c;
    CVY_UNROLL
    for (int o = 0; o < SIDE * SIDE; o++) {
        CVY_OPAQUE(to);
        vec v = f.kind == SCALES_AND_CLAMPS ? vec_fma(sums[o], load(f, q, q->scale + c), bias)
                                            : sums[o] + bias;
        if (f.kind != ADDS)
            v = vec_clamp(v, q->activation.low, q->activation.high);
        if (h.outputs >> o / SIDE & w.outputs >> o % SIDE & 1)
            vec_store_as(to, CONVOY_F32, o % SIDE * q->y_pixel, v, lanes_of(f, q));
        to += o % SIDE * q->y_row;
    }
}

CVY_INLINE void convolve_2x2(form f, const tile_job *q, const float *x, float *y, side h, side w)
{
    const int64_t whole = q->channels & -VEC_LANES;
    for (int64_t c = 0; c < whole; c += VEC_LANES)
        convolve_vector(f, q, c, x, y, h, w);
    f.ragged = true;
    if (VEC_LANES == CVY_LINE_FLOATS && whole < q->channels)
        convolve_vector(f, q, whole, x, y, h, w);
}

/* The outputs of a 2x2 tile lie a dilation apart. `at` counts from the box's first. */
CVY_INLINE side side_at(form f, const cvy_problem *p, const cvy_image_box *tile, int a, int64_t at)
{
    const int64_t output = tile->axis[a].first + at, first = output * f.stride - p->pad[a];
    const cvy_span inputs = cvy_inside(first, p->dilation[a], inputs_along(f), p->in[a]);
    return (side){first * p->x.axis[a], output * p->y.axis[a],
                  ((1U << inputs.count) - 1) << inputs.first,
                  at + p->dilation[a] < tile->axis[a].count ? BOTH : 1};
}

static __attribute__((noinline)) void activate_2x2(const tile_job *q, float *y, side h, side w)
{
    const int together = w.outputs == BOTH && q->y_pixel == q->channels ? SIDE : 1;
    for (int o = 0; o < SIDE * SIDE; o += together)
        if (h.outputs >> o / SIDE & w.outputs >> o % SIDE & 1)
            cvy_activate(y + o / SIDE * q->y_row + o % SIDE * q->y_pixel, together * q->channels,
                         &q->activation);
}

/* Steps through the first output of each pair. */
typedef struct {
    int64_t at, left; /* the second counts down to the outputs that the pairs so far have taken */
} pairing;

CVY_INLINE pairing next_pair(pairing now, int64_t spacing)
{
    return now.left > 1 ? (pairing){now.at + 1, now.left - 1}
                        : (pairing){now.at + 1 + spacing, spacing};
}

CVY_INLINE void convolve_all(form f, const cvy_problem *p, const cvy_image_box *tile, tile_job q,
                             const float *x, float *y)
{
    const unsigned all = (1U << inputs_along(f)) - 1;
    const side inner = {.inputs = all, .outputs = BOTH};
    const int64_t down = p->dilation[CVY_H], across = p->dilation[CVY_W];
    for (pairing i = {0, down}; i.at < tile->axis[CVY_H].count; i = next_pair(i, down)) {
        const side h = side_at(f, p, tile, CVY_H, i.at);
        for (pairing j = {0, across}; j.at < tile->axis[CVY_W].count; j = next_pair(j, across)) {
            const side w = side_at(f, p, tile, CVY_W, j.at);
            if ((h.inputs & w.inputs) == all && (h.outputs & w.outputs) == BOTH)
                convolve_2x2(f, &q, x + h.x + w.x, y + h.y + w.y, inner, inner);
            else
                convolve_2x2(f, &q, x + h.x + w.x, y + h.y + w.y, h, w);
            if (!cvy_act_clamps(q.activation.act))
                activate_2x2(&q, y + h.y + w.y, h, w);
        }
    }
}

CVY_INLINE void convolve_as(int taps, int stride, const cvy_problem *p, const cvy_image_box *tile,
                            tile_job q, const float *x, float *y)
{
    if (q.scale)
        convolve_all((form){taps, stride, SCALES_AND_CLAMPS, false}, p, tile, q, x, y);
    else if (q.activation.low != -INFINITY || q.activation.high != INFINITY)
        convolve_all((form){taps, stride, ADDS_AND_CLAMPS, false}, p, tile, q, x, y);
    else
        convolve_all((form){taps, stride, ADDS, false}, p, tile, q, x, y);
}

static void convolve_tile(const cvy_plan *plan, const cvy_args *args, const cvy_image_box *tile,
                          float *scratch)
{
    (void)scratch;
    const cvy_problem *p = &plan->problem;
    const int64_t first = tile->channels.first;
    const tile_job q = {.w = (const float *)args->packed + first * cvy_volume(p->kernel),
                        .scale = args->scale ? args->scale + first : NULL,
                        .bias = args->bias ? args->bias + first : NULL,
                        .channels = tile->channels.count,
                        .x_row = p->dilation[CVY_H] * p->x.axis[CVY_H],
                        .x_pixel = p->dilation[CVY_W] * p->x.axis[CVY_W],
                        .y_row = p->dilation[CVY_H] * p->y.axis[CVY_H],
                        .y_pixel = p->dilation[CVY_W] * p->y.axis[CVY_W],
                        .activation = cvy_activation_of(&p->epilogue)};
    const float *x = (const float *)args->x + tile->image * p->x.image + first;
    float *y = (float *)args->y + tile->image * p->y.image + first;
    cvy_enter(args, CVY_MULTIPLYING);
    if (p->kernel[CVY_W] == 4)
        convolve_as(4, 1, p, tile, q, x, y);
    else if (p->stride[CVY_W] == 1)
        convolve_as(3, 1, p, tile, q, x, y);
    else
        convolve_as(3, 2, p, tile, q, x, y);
}

const cvy_depthwise_kernel CVY_ISA_NAME(cvy_depthwise_2x2) = {VEC_LANES, SIDE, convolve_tile};
