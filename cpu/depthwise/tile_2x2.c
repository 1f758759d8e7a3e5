/* Depthwise 3x3 and 4x4 tiles, two by two pixels at a time, in vectors of channels.
 *
 * The channels run innermost, so every cache line is used up at once, however the pixels crowd the
 * sets of the cache. A 2x2 output tile loads each of its weights and inputs once.
 */
#include "cpu/depthwise/depthwise.h"
#include "cpu/io/activate.h"
#include "cpu/simd/typed.h"

enum { MOST_WEIGHTS = 16, SIDE = 2, BOTH = (1 << SIDE) - 1 };

/* Only the last kind takes a residual, or a 16-bit y, which must be activated before it is rounded.
 * The others leave any longer activation until afterwards. */
typedef enum { ADDS, ADDS_AND_CLAMPS, SCALES_AND_CLAMPS, ANY_EPILOGUE } epilogue_kind;

/* The constants of one instance. */
typedef struct {
    convoy_dtype dtype;
    int taps, stride;
    epilogue_kind kind;
    bool ragged; /* for the last channels, which fill part of a vector */
} form;

/* What the 2x2 output tiles of a box share. Steps, in bytes, lead to such a tile's next row or
 * pixel. */
typedef struct {
    const float *w, *scale, *bias;
    int64_t channels, x_row, x_pixel, y_row, y_pixel, residual_row, residual_pixel;
    bool has_residual;
    cvy_activation activation;
} tile_job;

/* Where a 2x2 tile starts in each tensor. */
typedef struct {
    const char *x, *residual;
    char *y;
} corner;

/* A 2x2 tile along one axis. Each bit says whether that input or output exists. */
typedef struct {
    int64_t x, y, residual; /* in bytes */
    unsigned inputs, outputs;
} side;

CVY_INLINE bool has_output(side h, side w, int o)
{
    return h.outputs >> o / SIDE & w.outputs >> o % SIDE & 1;
}

CVY_INLINE int inputs_along(form f)
{
    return (SIDE - 1) * f.stride + f.taps;
}

CVY_INLINE int lanes_of(form f, const tile_job *q)
{
    return f.ragged ? (int)(q->channels % VEC_LANES) : VEC_LANES;
}

CVY_INLINE vec channel_values(form f, const tile_job *q, const float *values, int64_t c,
                              float absent)
{
    return values ? vec_load_as(values, CONVOY_F32, c, lanes_of(f, q)) : vec_splat(absent);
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

CVY_INLINE void sum_2x2(form f, const tile_job *q, const char *x, const float *w, unsigned rows,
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
                add_input(
                    f, i, j,
                    vec_in_register(vec_load_as(x + j * q->x_pixel, f.dtype, 0, lanes_of(f, q))),
                    weights, sums);
    }
}

CVY_INLINE void convolve_vector(form f, const tile_job *q, int64_t c, corner at, side h, side w)
{
    vec sums[SIDE * SIDE];
    sum_2x2(f, q, cvy_element_at(at.x, f.dtype, c), q->w + c * f.taps * f.taps, h.inputs, w.inputs,
            sums);
    const vec bias = channel_values(f, q, q->bias, c, 0);
    CVY_UNROLL
    for (int o = 0; o < SIDE * SIDE; o++) {
        if (f.kind == ADDS || f.kind == ADDS_AND_CLAMPS)
            sums[o] += bias;
        else
            sums[o] = vec_fma(sums[o], channel_values(f, q, q->scale, c, 1), bias);
        if (f.kind == ADDS_AND_CLAMPS || f.kind == SCALES_AND_CLAMPS)
            sums[o] = vec_clamp(sums[o], q->activation.low, q->activation.high);
    }
    if (f.kind == ANY_EPILOGUE && q->has_residual) {
        CVY_UNROLL
        for (int o = 0; o < SIDE * SIDE; o++)
            if (has_output(h, w, o))
                sums[o] += vec_load_as(at.residual + o / SIDE * q->residual_row +
                                           o % SIDE * q->residual_pixel,
                                       f.dtype, c, lanes_of(f, q));
    }
    if (f.kind == ANY_EPILOGUE)
        vec_activate_registers(sums, SIDE * SIDE, &q->activation);
    char *to = cvy_element_at(at.y, f.dtype, c);
    CVY_UNROLL
    for (int o = 0; o < SIDE * SIDE; o++) {
        CVY_OPAQUE(to);
        if (has_output(h, w, o))
            vec_store_as(to + o % SIDE * q->y_pixel, f.dtype, 0, sums[o], lanes_of(f, q));
        to += o % SIDE * q->y_row;
    }
}

CVY_INLINE void convolve_2x2(form f, const tile_job *q, corner at, side h, side w)
{
    const int64_t whole = q->channels & -VEC_LANES;
    for (int64_t c = 0; c < whole; c += VEC_LANES)
        convolve_vector(f, q, c, at, h, w);
    f.ragged = true;
    if (VEC_LANES == CVY_LINE_FLOATS && whole < q->channels)
        convolve_vector(f, q, whole, at, h, w);
}

/* The outputs of a 2x2 tile lie a dilation apart. `at` counts from the box's first. */
CVY_INLINE side side_at(form f, const cvy_problem *p, const cvy_image_box *tile, int a, int64_t at)
{
    const int64_t output = tile->axis[a].first + at, first = output * f.stride - p->pad[a];
    const cvy_span inputs = cvy_inside(first, p->dilation[a], inputs_along(f), p->in[a]);
    const int64_t bytes = cvy_element_bytes(f.dtype);
    return (side){first * p->x.axis[a] * bytes, output * p->y.axis[a] * bytes,
                  p->epilogue.residual ? output * p->residual.axis[a] * bytes : 0,
                  ((1U << inputs.count) - 1) << inputs.first,
                  at + p->dilation[a] < tile->axis[a].count ? BOTH : 1};
}

static __attribute__((noinline)) void activate_2x2(const tile_job *q, char *y, side h, side w)
{
    const int together =
        w.outputs == BOTH && q->y_pixel == q->channels * (int64_t)sizeof(float) ? SIDE : 1;
    for (int o = 0; o < SIDE * SIDE; o += together)
        if (has_output(h, w, o))
            cvy_activate((float *)(y + o / SIDE * q->y_row + o % SIDE * q->y_pixel),
                         together * q->channels, &q->activation);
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
                             corner image)
{
    const unsigned all = (1U << inputs_along(f)) - 1;
    const side inner = {.inputs = all, .outputs = BOTH};
    const int64_t down = p->dilation[CVY_H], across = p->dilation[CVY_W];
    for (pairing i = {0, down}; i.at < tile->axis[CVY_H].count; i = next_pair(i, down)) {
        const side h = side_at(f, p, tile, CVY_H, i.at);
        for (pairing j = {0, across}; j.at < tile->axis[CVY_W].count; j = next_pair(j, across)) {
            const side w = side_at(f, p, tile, CVY_W, j.at);
            const corner at = {image.x + h.x + w.x, image.residual + h.residual + w.residual,
                               image.y + h.y + w.y};
            if ((h.inputs & w.inputs) == all && (h.outputs & w.outputs) == BOTH)
                convolve_2x2(f, &q, at, inner, inner);
            else
                convolve_2x2(f, &q, at, h, w);
            if (f.kind != ANY_EPILOGUE && !cvy_act_clamps(q.activation.act))
                activate_2x2(&q, at.y, h, w);
        }
    }
}

CVY_INLINE void convolve_as(convoy_dtype dtype, int taps, int stride, const cvy_problem *p,
                            const cvy_image_box *tile, tile_job q, corner image)
{
    if (dtype != CONVOY_F32 || q.has_residual)
        convolve_all((form){dtype, taps, stride, ANY_EPILOGUE, false}, p, tile, q, image);
    else if (q.scale)
        convolve_all((form){dtype, taps, stride, SCALES_AND_CLAMPS, false}, p, tile, q, image);
    else if (q.activation.low != -INFINITY || q.activation.high != INFINITY)
        convolve_all((form){dtype, taps, stride, ADDS_AND_CLAMPS, false}, p, tile, q, image);
    else
        convolve_all((form){dtype, taps, stride, ADDS, false}, p, tile, q, image);
}

static void convolve_tile(const cvy_plan *plan, const cvy_args *args, const cvy_image_box *tile,
                          float *scratch)
{
    (void)scratch;
    const cvy_problem *p = &plan->problem;
    const int64_t first = tile->channels.first, bytes = cvy_element_bytes(p->dtype);
    const tile_job q = {.w = (const float *)args->packed + first * cvy_volume(p->kernel),
                        .scale = args->scale ? args->scale + first : NULL,
                        .bias = args->bias ? args->bias + first : NULL,
                        .channels = tile->channels.count,
                        .x_row = p->dilation[CVY_H] * p->x.axis[CVY_H] * bytes,
                        .x_pixel = p->dilation[CVY_W] * p->x.axis[CVY_W] * bytes,
                        .y_row = p->dilation[CVY_H] * p->y.axis[CVY_H] * bytes,
                        .y_pixel = p->dilation[CVY_W] * p->y.axis[CVY_W] * bytes,
                        .residual_row = p->dilation[CVY_H] * p->residual.axis[CVY_H] * bytes,
                        .residual_pixel = p->dilation[CVY_W] * p->residual.axis[CVY_W] * bytes,
                        .has_residual = p->epilogue.residual,
                        .activation = cvy_activation_of(&p->epilogue)};
    char *y = cvy_element_at(args->y, p->dtype, tile->image * p->y.image + first);
    const corner image = {.x = cvy_element_at(args->x, p->dtype, tile->image * p->x.image + first),
                          .residual = q.has_residual
                                          ? cvy_element_at(args->residual, p->dtype,
                                                           tile->image * p->residual.image + first)
                                          : y,
                          .y = y};
    cvy_enter(args, CVY_MULTIPLYING);
    if (p->kernel[CVY_W] == 4)
        CVY_WITH_TYPE(p->dtype, convolve_as, 4, 1, p, tile, q, image);
    else if (p->stride[CVY_W] == 1)
        CVY_WITH_TYPE(p->dtype, convolve_as, 3, 1, p, tile, q, image);
    else
        CVY_WITH_TYPE(p->dtype, convolve_as, 3, 2, p, tile, q, image);
}

const cvy_depthwise_kernel CVY_ISA_NAME(cvy_depthwise_2x2) = {VEC_LANES, SIDE, convolve_tile, true};
