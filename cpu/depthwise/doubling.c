/* Depthwise transposed 4x4 convolution with a stride of 2, which doubles an image. An output has
 * too few taps to pay for the sliding microkernel, so all four phases are summed together.
 *
 * Along an axis, output 2 * m + r - pad takes tap r from input m, and tap r + 2 from input m - 1.
 */
#include "cpu/depthwise/depthwise.h"
#include "cpu/io/activate.h"
#include "cpu/simd/lanes.h"

enum { TAPS = CVY_DOUBLING_TAPS, FILTER = TAPS * TAPS };

/* One image, from its first element. */
typedef struct {
    const cvy_problem *p;
    const float *x, *w, *scale, *bias, *residual;
    float *y;
    bool only_clamps; /* of the epilogue, after scale and bias */
    vec low, high;
    cvy_activation activation;
} image;

static bool holds(cvy_span span, int64_t i)
{
    return i >= span.first && i < cvy_span_end(span);
}

/* The values of m that give these outputs. */
static cvy_span pairs_of(cvy_span outputs, int64_t pad)
{
    const int64_t first = (outputs.first + pad) >> 1;
    return (cvy_span){first, ((cvy_span_end(outputs) + pad + 1) >> 1) - first};
}

static int64_t offset_of(const cvy_strides *s, int64_t k, int64_t row, int64_t pixel)
{
    return k * s->channel + row * s->axis[CVY_H] + pixel * s->axis[CVY_W];
}

/* Any epilogue, after scale and bias. */
static __attribute__((noinline)) void store_activated(const image *im, vec v, int64_t k,
                                                      int64_t row, int64_t pixel, int lanes)
{
    const cvy_problem *p = im->p;
    const cvy_vector_targets to = {
        .y = im->y + offset_of(&p->y, k, row, pixel),
        .residual = cvy_terms_from(im->residual, offset_of(&p->residual, k, row, pixel)),
        .count = 1,
        .lanes = lanes};
    cvy_vector_epilogue(&v, vec_splat(1), vec_splat(-0.0f), &to, &im->activation);
}

CVY_INLINE vec clamp(const image *im, vec v)
{
    return vec_at_most(vec_at_least(v, im->low), im->high);
}

/* Inputs m and m - 1 of row m, then of the row above; w is the tap of the first. */
CVY_INLINE vec sum_taps(const vec x[4], const float *w)
{
    vec sum = x[0] * vec_load(w);
    sum = vec_fma(x[1], vec_load(w + 2 * VEC_LANES), sum);
    sum = vec_fma(x[2], vec_load(w + 2 * TAPS * VEC_LANES), sum);
    return vec_fma(x[3], vec_load(w + (2 * TAPS + 2) * VEC_LANES), sum);
}

/* The 2x2 outputs that some channels of 2x2 inputs give, with scale and bias. */
CVY_INLINE void sum_square(const image *im, const vec x[4], int64_t k, int lanes, vec sums[4])
{
    const vec scale = im->scale ? vec_load_as(im->scale, CONVOY_F32, k, lanes) : vec_splat(1);
    const vec bias = im->bias ? vec_load_as(im->bias, CONVOY_F32, k, lanes) : vec_zero();
    CVY_UNROLL
    for (int i = 0; i < 4; i++)
        sums[i] = vec_fma(sum_taps(x, im->w + k * FILTER + (i / 2 * TAPS + i % 2) * VEC_LANES),
                          scale, bias);
}

/* Whole vectors of channels, where all inputs and outputs exist. Returns the next channel. */
CVY_INLINE int64_t double_inner_square(const image *im, cvy_span channels, const float *x, float *y)
{
    const int64_t x_pixel = im->p->x.axis[CVY_W], x_row = im->p->x.axis[CVY_H];
    const int64_t y_pixel = im->p->y.axis[CVY_W], y_row = im->p->y.axis[CVY_H];
    const bool clamps = im->p->epilogue.act != CONVOY_ACT_NONE;
    int64_t k = channels.first;
    for (; k + VEC_LANES <= cvy_span_end(channels); k += VEC_LANES) {
        vec inputs[4], sums[4];
        CVY_UNROLL
        for (int i = 0; i < 4; i++)
            inputs[i] = vec_in_register(vec_load(x + k - i / 2 * x_row - i % 2 * x_pixel));
        sum_square(im, inputs, k, VEC_LANES, sums);
        CVY_UNROLL
        for (int i = 0; i < 4; i++)
            vec_store(y + k + i / 2 * y_row + i % 2 * y_pixel,
                      clamps ? clamp(im, sums[i]) : sums[i]);
    }
    return k;
}

/* The channels from k on. */
static __attribute__((noinline)) void double_any_square(const image *im, const cvy_image_box *tile,
                                                        int64_t k, int64_t m, int64_t n)
{
    const cvy_problem *p = im->p;
    const cvy_span rows = {0, p->in[CVY_H]}, pixels = {0, p->in[CVY_W]};
    const float *x[4];
    float *y[4];
    const int64_t row = 2 * m - p->pad[CVY_H], pixel = 2 * n - p->pad[CVY_W];
    CVY_UNROLL
    for (int i = 0; i < 4; i++) {
        const bool reads = holds(rows, m - i / 2) && holds(pixels, n - i % 2);
        const bool writes =
            holds(tile->axis[CVY_H], row + i / 2) && holds(tile->axis[CVY_W], pixel + i % 2);
        x[i] = reads ? im->x + offset_of(&p->x, 0, m - i / 2, n - i % 2) : NULL;
        y[i] = writes ? im->y + offset_of(&p->y, 0, row + i / 2, pixel + i % 2) : NULL;
    }
    for (; k < cvy_span_end(tile->channels); k += VEC_LANES) {
        const int lanes = vec_count(cvy_span_end(tile->channels) - k);
        vec inputs[4], sums[4];
        CVY_UNROLL
        for (int i = 0; i < 4; i++)
            inputs[i] = x[i] ? vec_load_as(x[i], CONVOY_F32, k, lanes) : vec_zero();
        sum_square(im, inputs, k, lanes, sums);
        CVY_UNROLL
        for (int i = 0; i < 4; i++) {
            if (y[i] && im->only_clamps)
                vec_store_part(y[i] + k, clamp(im, sums[i]), lanes);
            else if (y[i])
                store_activated(im, sums[i], k, row + i / 2, pixel + i % 2, lanes);
        }
    }
}

/* Whether both inputs of pair m are in x, and both its outputs in the tile. */
static bool is_inner(const cvy_problem *p, const cvy_image_box *tile, int a, int64_t m)
{
    const cvy_span starts = {tile->axis[a].first, tile->axis[a].count - 1};
    return m > 0 && m < p->in[a] && holds(starts, 2 * m - p->pad[a]);
}

static void double_channels(const image *given, const cvy_image_box *tile)
{
    const image im = *given;
    const cvy_problem *p = im.p;
    const cvy_span rows = pairs_of(tile->axis[CVY_H], p->pad[CVY_H]);
    const cvy_span pixels = pairs_of(tile->axis[CVY_W], p->pad[CVY_W]);
    for (int64_t m = rows.first; m < cvy_span_end(rows); m++) {
        const bool inner_row = im.only_clamps && is_inner(p, tile, CVY_H, m);
        for (int64_t n = pixels.first; n < cvy_span_end(pixels); n++) {
            int64_t k = tile->channels.first;
            if (inner_row && is_inner(p, tile, CVY_W, n))
                k = double_inner_square(
                    &im, tile->channels, im.x + offset_of(&p->x, 0, m, n),
                    im.y + offset_of(&p->y, 0, 2 * m - p->pad[CVY_H], 2 * n - p->pad[CVY_W]));
            if (k < cvy_span_end(tile->channels))
                double_any_square(given, tile, k, m, n);
        }
    }
}

/* Two vectors of a row's outputs, from an even pixel on, in one channel. */
typedef struct {
    int64_t k, pixel, left;
    int64_t first[4]; /* inputs m and m - 1 of the even outputs, then of the odd ones */
    vec_mask inside[4];
    vec scale, bias;
    _Alignas(vec) float w[FILTER * VEC_LANES]; /* with the even outputs' taps first in each pair */
} column;

CVY_INLINE void load_row(const image *im, const column *c, int64_t m, vec x[4])
{
    const bool exists = m >= 0 && m < im->p->in[CVY_H];
    const float *row = im->x + offset_of(&im->p->x, c->k, exists ? m : 0, 0);
    CVY_UNROLL
    for (int i = 0; i < 4; i++)
        x[i] = exists ? vec_load_masked(row + c->first[i], c->inside[i]) : vec_zero();
}

CVY_INLINE void store_row(const image *im, const column *c, int64_t row, vec even, vec odd)
{
    const vec low = vec_zip_low(even, odd), high = vec_zip_high(even, odd);
    float *y = im->y + offset_of(&im->p->y, c->k, row, 0) + c->pixel;
    if (!im->only_clamps) {
        store_activated(im, low, c->k, row, c->pixel, vec_count(c->left));
        if (c->left > VEC_LANES)
            store_activated(im, high, c->k, row, c->pixel + VEC_LANES,
                            vec_count(c->left - VEC_LANES));
    } else if (c->left >= 2 * VEC_LANES) {
        vec_store(y, clamp(im, low));
        vec_store(y + VEC_LANES, clamp(im, high));
    } else {
        vec_store_part(y, clamp(im, low), vec_count(c->left));
        if (c->left > VEC_LANES)
            vec_store_part(y + VEC_LANES, clamp(im, high), vec_count(c->left - VEC_LANES));
    }
}

CVY_INLINE void double_column(const image *im, const column *c, cvy_span rows)
{
    const int64_t pad = im->p->pad[CVY_H];
    const cvy_span pairs = pairs_of(rows, pad);
    vec above[4], x[4];
    load_row(im, c, pairs.first - 1, above);
    for (int64_t m = pairs.first; m < cvy_span_end(pairs); m++) {
        load_row(im, c, m, x);
        CVY_UNROLL
        for (int r = 0; r < 2; r++) {
            const float *w = c->w + r * TAPS * VEC_LANES;
            const vec even = sum_taps((vec[]){x[0], x[1], above[0], above[1]}, w);
            const vec odd = sum_taps((vec[]){x[2], x[3], above[2], above[3]}, w + VEC_LANES);
            if (holds(rows, 2 * m + r - pad))
                store_row(im, c, 2 * m + r - pad, vec_fma(even, c->scale, c->bias),
                          vec_fma(odd, c->scale, c->bias));
        }
        CVY_UNROLL
        for (int i = 0; i < 4; i++)
            above[i] = x[i];
    }
}

static void double_pixels(const image *given, const cvy_image_box *tile)
{
    const image im = *given;
    const int64_t pad = im.p->pad[CVY_W], end = cvy_span_end(tile->axis[CVY_W]);
    column c;
    for (c.k = tile->channels.first; c.k < cvy_span_end(tile->channels); c.k++) {
        const float *w = im.w + (c.k & -VEC_LANES) * FILTER + (c.k & (VEC_LANES - 1));
        for (int t = 0; t < FILTER; t++)
            vec_store(c.w + t * VEC_LANES, vec_splat(w[(t ^ (pad & 1)) * VEC_LANES]));
        c.scale = vec_splat(im.scale ? im.scale[c.k] : 1);
        c.bias = vec_splat(im.bias ? im.bias[c.k] : 0);
        for (c.pixel = tile->axis[CVY_W].first; c.pixel < end; c.pixel += 2 * VEC_LANES) {
            c.left = end - c.pixel;
            CVY_UNROLL
            for (int i = 0; i < 4; i++) {
                c.first[i] = ((c.pixel + i / 2 + pad) >> 1) - i % 2;
                c.inside[i] = vec_lanes_inside(c.first[i], im.p->in[CVY_W]);
            }
            double_column(&im, &c, tile->axis[CVY_H]);
        }
    }
}

static void convolve_tile(const cvy_plan *whole, const cvy_args *args, const cvy_image_box *tile,
                          float *scratch)
{
    (void)scratch;
    const cvy_problem *p = &whole->problem;
    const cvy_depthwise_plan *plan = whole->state;
    const cvy_activation activation = cvy_activation_of(&p->epilogue);
    const float *residual = args->residual;
    const image im = {.p = p,
                      .x = (const float *)args->x + tile->image * p->x.image,
                      .w = args->packed,
                      .scale = args->scale,
                      .bias = args->bias,
                      .residual = residual ? residual + tile->image * p->residual.image : NULL,
                      .y = (float *)args->y + tile->image * p->y.image,
                      .only_clamps = !residual && cvy_act_clamps(activation.act),
                      .low = vec_splat(activation.low),
                      .high = vec_splat(activation.high),
                      .activation = activation};
    cvy_enter(args, CVY_MULTIPLYING);
    if (plan->layout.lanes == CVY_LANES_CHANNELS)
        double_channels(&im, tile);
    else
        double_pixels(&im, tile);
}

const cvy_depthwise_kernel CVY_ISA_NAME(cvy_depthwise_doubling) = {VEC_LANES, 1, convolve_tile,
                                                                   false};
