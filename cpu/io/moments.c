/* Means and variances of a matrix's channels. Compiled once for each instruction set. */
#include "cpu/io/moments.h"

#include "cpu/io/copy.h"
#include "cpu/simd/lanes.h"

enum { STACK = 16 };

typedef struct {
    vec sum, squares;
} sums;

/* The first of two passes adds the values themselves, and no squares. */
CVY_INLINE void add_value(sums *s, vec deviation, bool first_pass)
{
    s->sum += deviation;
    if (!first_pass)
        s->squares = vec_fma(deviation, deviation, s->squares);
}

CVY_INLINE vec deviation(vec x, vec pivot, bool first_pass)
{
    return first_pass ? x : x - pivot;
}

CVY_INLINE void add_to(float *totals, vec v)
{
    vec_store(totals, vec_load(totals) + v);
}

/* Lanes are channels. A few pixels at a time, so that memory is read nearly in order. */
CVY_INLINE void sum_interleaved(cvy_io_matrix x, int64_t channels, int64_t pixels, bool first_pass,
                                cvy_deviations *d)
{
    for (int64_t first = 0; first < pixels; first += STACK)
        for (int64_t c = 0; c < channels; c += VEC_LANES) {
            const int lanes = vec_count(channels - c);
            const vec pivot = first_pass ? vec_zero() : vec_load(d->pivot + c);
            int64_t at = first * x.pitch.pixel + c;
            sums s[2] = {0};
            if (first + STACK <= pixels && (VEC_MASKS_ARE_FAST || lanes == VEC_LANES)) {
                CVY_UNROLL
                for (int i = 0; i < STACK; i++, at += x.pitch.pixel) {
                    const vec v = x.dtype == CONVOY_F32 && VEC_MASKS_ARE_FAST
                                      ? vec_load_part((const float *)x.data + at, lanes)
                                      : vec_load_as(x.data, x.dtype, at,
                                                    VEC_MASKS_ARE_FAST ? lanes : VEC_LANES);
                    add_value(&s[i % 2], deviation(v, pivot, first_pass), first_pass);
                }
            } else {
                for (int64_t i = first; i < cvy_min(pixels, first + STACK);
                     i++, at += x.pitch.pixel)
                    add_value(s,
                              deviation(vec_load_as(x.data, x.dtype, at, lanes), pivot, first_pass),
                              first_pass);
            }
            add_to(d->sum + c, s[0].sum + s[1].sum);
            if (!first_pass)
                add_to(d->squares + c, s[0].squares + s[1].squares);
        }
}

CVY_INLINE sums sum_line(cvy_io_matrix x, int64_t at, int64_t pixels, vec pivot, bool first_pass)
{
    sums s[4] = {0};
    int64_t i = 0;
    if (pixels >= 8 * VEC_LANES) {
        for (; i + 4 * VEC_LANES <= pixels; i += 4 * VEC_LANES) {
            CVY_UNROLL
            for (int k = 0; k < 4; k++) {
                const vec v = vec_load_as(x.data, x.dtype, at + i + k * VEC_LANES, VEC_LANES);
                add_value(&s[k], deviation(v, pivot, first_pass), first_pass);
            }
        }
        s[0] = (sums){(s[0].sum + s[1].sum) + (s[2].sum + s[3].sum),
                      (s[0].squares + s[1].squares) + (s[2].squares + s[3].squares)};
    }
    for (; i + VEC_LANES <= pixels; i += VEC_LANES)
        add_value(s, deviation(vec_load_as(x.data, x.dtype, at + i, VEC_LANES), pivot, first_pass),
                  first_pass);
    if (i < pixels) {
        const vec v = vec_load_as(x.data, x.dtype, at + i, (int)(pixels - i));
        add_value(
            s, vec_select(vec_lanes_inside(i, pixels), deviation(v, pivot, first_pass), vec_zero()),
            first_pass);
    }
    return s[0];
}

/* Lane i of the result is the sum of all lanes of v[i]. Spoils v. */
CVY_INLINE vec sum_each(vec v[VEC_LANES])
{
    CVY_UNROLL
    for (int i = 0; i < VEC_LANES - 1; i++) { /* a tree, laid out as a queue */
        const vec a = v[2 * i % VEC_LANES], b = v[(2 * i + 1) % VEC_LANES];
        v[i] = vec_even(a, b) + vec_odd(a, b);
    }
    return v[VEC_LANES - 2];
}

/* Lanes are pixels. */
CVY_INLINE void sum_planar(cvy_io_matrix x, int64_t channels, int64_t pixels, bool first_pass,
                           cvy_deviations *d)
{
    for (int64_t first = 0; first < channels; first += VEC_LANES) {
        vec sum[VEC_LANES], squares[VEC_LANES];
        for (int64_t c = first; c < first + VEC_LANES; c++) {
            sums s = {0};
            if (c < channels)
                s = sum_line(x, c * x.pitch.channel, pixels,
                             first_pass ? vec_zero() : vec_splat(d->pivot[c]), first_pass);
            sum[c - first] = s.sum;
            squares[c - first] = s.squares;
        }
        add_to(d->sum + first, sum_each(sum));
        if (!first_pass)
            add_to(d->squares + first, sum_each(squares));
    }
}

CVY_INLINE void sum_contiguous(cvy_io_matrix x, int64_t channels, int64_t pixels, bool first_pass,
                               cvy_deviations *d)
{
    if (x.pitch.pixel == 1 && (pixels > 1 || x.pitch.channel != 1))
        sum_planar(x, channels, pixels, first_pass, d);
    else
        sum_interleaved(x, channels, pixels, first_pass, d);
}

static void sum_f32(cvy_io_matrix x, int64_t channels, int64_t pixels, bool first_pass,
                    cvy_deviations *d)
{
    x.dtype = CONVOY_F32;
    if (first_pass)
        sum_contiguous(x, channels, pixels, true, d);
    else
        sum_contiguous(x, channels, pixels, false, d);
}

/* Other types and strides pass through a buffer. Threads may share out interleaved channels, so the
 * order of a channel's sum must not depend on how many others come with it. */
static void sum_any(cvy_io_matrix x, int64_t channels, int64_t pixels, bool first_pass,
                    cvy_deviations *d)
{
    if (x.dtype == CONVOY_F32 && (x.pitch.channel == 1 || x.pitch.pixel == 1)) {
        sum_f32(x, channels, pixels, first_pass, d);
        return;
    }
    _Alignas(vec) float patch[STACK * CVY_DEVIATION_CHANNELS];
    const bool planar = x.pitch.channel != 1 || (x.pitch.pixel == 1 && channels == 1);
    const int64_t row = planar ? channels : cvy_max(channels, 2); /* 1 would pass for a plane */
    const int64_t most = STACK * CVY_DEVIATION_CHANNELS / row & -STACK;
    for (int64_t i = 0; i < pixels; i += most) {
        const int64_t count = cvy_min(most, pixels - i);
        const void *from = cvy_matrix_from(x, 0, i).data;
        cvy_matrix_copy m = {from, x.pitch.pixel, 1, patch, row, count, channels, false};
        if (planar)
            m = (cvy_matrix_copy){from,  x.pitch.channel, x.pitch.pixel, patch,
                                  count, channels,        count,         false};
        cvy_copy_matrix(&m, x.dtype);
        const cvy_pitch pitch = planar ? (cvy_pitch){count, 1} : (cvy_pitch){1, row};
        sum_f32((cvy_io_matrix){patch, CONVOY_F32, pitch}, channels, count, first_pass, d);
    }
}

void cvy_sum_deviations(const cvy_io_matrix *x, int64_t channels, int64_t pixels, bool find_pivots,
                        cvy_deviations *d)
{
    for (int64_t c = 0; c < channels; c += VEC_LANES) {
        vec_store(d->sum + c, vec_zero());
        vec_store(d->squares + c, vec_zero());
    }
    if (find_pivots) {
        sum_any(*x, channels, pixels, true, d);
        for (int64_t c = 0; c < channels; c += VEC_LANES) {
            const vec mean = vec_load(d->sum + c) / (float)pixels;
            vec_store(d->pivot + c,
                      vec_select(vec_less(vec_abs(mean), vec_splat(INFINITY)), mean, vec_zero()));
            vec_store(d->sum + c, vec_zero());
        }
    }
    sum_any(*x, channels, pixels, false, d);
}

/* The mean so far will do as the pivot of up to this many times as many pixels: a block far from
 * it then adds as much to the variance as its sums lose. */
enum { GROWTH = 4 };

static void add_block(const cvy_moments_job *job)
{
    cvy_deviations d;
    const bool find_pivots = job->pixels > GROWTH * job->before;
    for (int64_t c = 0; !find_pivots && c < cvy_round_up(job->channels, VEC_LANES); c++)
        d.pivot[c] =
            c < job->channels && isfinite(job->moments[c].mean) ? (float)job->moments[c].mean : 0;
    cvy_sum_deviations(&job->x, job->channels, job->pixels, find_pivots, &d);
    const double per_pixel = 1 / (double)job->pixels;
    for (int64_t c = 0; c < job->channels; c++) {
        const double shift = d.sum[c] * per_pixel, squares = d.squares[c] - d.sum[c] * shift;
        cvy_merge_moment(&job->moments[c], job->before,
                         (cvy_moment){d.pivot[c] + shift, squares < 0 ? 0 : squares}, job->pixels);
    }
}

/* Blocks bound the length of an f32 sum, and keep what is read twice in the cache. */
void cvy_add_moments(const cvy_moments_job *job)
{
    const bool planar = job->x.pitch.pixel == 1;
    const int64_t most_channels =
        planar || job->x.pitch.channel != 1 ? VEC_LANES : CVY_DEVIATION_CHANNELS;
    const int64_t most_pixels = planar ? 256 * VEC_LANES : 512;
    for (int64_t c = 0; c < job->channels; c += most_channels)
        for (int64_t i = 0, count; i < job->pixels; i += count) {
            const int64_t before = job->before + i;
            count = cvy_min(job->pixels - i,
                            cvy_clamp(GROWTH * before, most_pixels / (2 * GROWTH), most_pixels));
            add_block(&(cvy_moments_job){cvy_matrix_from(job->x, c, i),
                                         cvy_min(most_channels, job->channels - c), count, before,
                                         job->moments + c});
        }
}
