/* Finds the peak of each pixel of x, and pools peaks over windows. */
#include "core/arith.h"
#include "cpu/simd/vector.h"
#include "cpu/winograd/kernels.h"

enum { MOST_VECTORS = 4 };

CVY_INLINE ivec raise_peak(ivec peak, vec x, vec norm)
{
    return vec_max_int(peak, (ivec)vec_abs(x * vec_splat(CVY_PEAK_SCALE) * norm));
}

CVY_INLINE void store_peaks(int32_t *to, ivec peaks)
{
    memcpy(to, &peaks, sizeof peaks);
}

static int32_t *peak_row(const cvy_load_job *row)
{
    return (int32_t *)row->to;
}

/* Pixels that lie within x, or a staged copy of some. */
typedef struct span {
    const void *x;
    cvy_pitch pitch;
    int64_t channels, pixels, ahead;
    const float *norms;
    int32_t *to;
    bool raises; /* the peaks in `to`, which are those of other channels */
} span;

/* The last of the vectors has `last` pixels. */
CVY_INLINE void measure_vectors(const span *s, convoy_dtype dtype, int64_t first, int vectors,
                                int last)
{
    const int64_t bytes = cvy_element_bytes(dtype), pitch = s->pitch.channel * bytes;
    const char *x = (const char *)s->x + first * bytes;
    const int64_t ahead = s->ahead * bytes;
    ivec peak[MOST_VECTORS];
    CVY_UNROLL
    for (int v = 0; v < vectors; v++)
        peak[v] = s->raises ? vec_load_index(s->to + first + v * VEC_LANES) : (ivec){0};
    for (int64_t c = 0; c < s->channels; c++, x += pitch) {
        const vec norm = vec_splat(s->norms[c]);
        CVY_UNROLL
        for (int v = 0; v < vectors; v++) {
            const int count = v + 1 < vectors ? VEC_LANES : last;
            if (v * VEC_LANES % CVY_LINE == 0)
                vec_prefetch_l2(x + ahead + v * VEC_LANES * bytes);
            peak[v] = raise_peak(peak[v], vec_load_as(x, dtype, v * VEC_LANES, count), norm);
        }
    }
    CVY_UNROLL
    for (int v = 0; v < vectors; v++)
        store_peaks(s->to + first + v * VEC_LANES, peak[v]);
}

CVY_INLINE void measure_planar(const span *s, convoy_dtype dtype)
{
    int64_t i = 0;
    for (; i + MOST_VECTORS * VEC_LANES <= s->pixels; i += MOST_VECTORS * VEC_LANES)
        measure_vectors(s, dtype, i, MOST_VECTORS, VEC_LANES);
    const int left = (int)(s->pixels - i), last = (left - 1) % VEC_LANES + 1;
    if (left > 3 * VEC_LANES)
        measure_vectors(s, dtype, i, 4, last);
    else if (left > 2 * VEC_LANES)
        measure_vectors(s, dtype, i, 3, last);
    else if (left > VEC_LANES)
        measure_vectors(s, dtype, i, 2, last);
    else if (left > 0)
        measure_vectors(s, dtype, i, 1, last);
}

/* Lane i is the largest lane of peaks[i]. */
CVY_INLINE vec largest_lanes(vec peaks[VEC_LANES])
{
    CVY_UNROLL
    for (int i = 0; i < VEC_LANES - 1; i++) {
        const vec a = peaks[2 * i % VEC_LANES], b = peaks[(2 * i + 1) % VEC_LANES];
        peaks[i] = (vec)vec_max_int((ivec)vec_even(a, b), (ivec)vec_odd(a, b));
    }
    return peaks[VEC_LANES - 2];
}

/* A few pixels from `first` on share each vector of norms. Those past the end repeat the last. */
CVY_INLINE void measure_pixels(const span *s, convoy_dtype dtype, int64_t first, vec *peaks)
{
    const int64_t bytes = cvy_element_bytes(dtype), whole = s->channels & -VEC_LANES;
    const int64_t ahead = s->ahead * bytes;
    const int rest = (int)(s->channels - whole);
    const char *x[MOST_VECTORS];
    ivec peak[MOST_VECTORS];
    CVY_UNROLL
    for (int i = 0; i < MOST_VECTORS; i++) {
        x[i] = (const char *)s->x + cvy_min(first + i, s->pixels - 1) * s->pitch.pixel * bytes;
        peak[i] = (ivec){0};
    }
    for (int64_t c = 0; c < whole; c += VEC_LANES) {
        const vec norm = vec_load(s->norms + c);
        CVY_UNROLL
        for (int i = 0; i < MOST_VECTORS; i++) {
            if (c % CVY_LINE == 0)
                vec_prefetch_l2(x[i] + c * bytes + ahead);
            peak[i] = raise_peak(peak[i], vec_load_as(x[i], dtype, c, VEC_LANES), norm);
        }
    }
    CVY_UNROLL
    for (int i = 0; i < MOST_VECTORS; i++) {
        if (rest)
            peak[i] = raise_peak(peak[i], vec_load_as(x[i], dtype, whole, rest),
                                 vec_load_part(s->norms + whole, rest));
        peaks[i] = (vec)peak[i];
    }
}

CVY_INLINE void measure_interleaved(const span *s, convoy_dtype dtype)
{
    vec peaks[VEC_LANES] = {0};
    for (int64_t first = 0; first < s->pixels; first += VEC_LANES) {
        for (int i = 0; i < vec_count(s->pixels - first); i += MOST_VECTORS)
            measure_pixels(s, dtype, first + i, peaks + i);
        const ivec largest = (ivec)largest_lanes(peaks);
        store_peaks(s->to + first,
                    s->raises ? vec_max_int(largest, vec_load_index(s->to + first)) : largest);
    }
}

static void measure_span(const span *s, convoy_dtype dtype)
{
    if (s->pitch.pixel == 1 && dtype == CONVOY_F32)
        measure_planar(s, CONVOY_F32);
    else if (s->pitch.pixel == 1)
        measure_planar(s, dtype);
    else if (dtype == CONVOY_F32)
        measure_interleaved(s, CONVOY_F32);
    else
        measure_interleaved(s, dtype);
}

/* Pixels [begin, end) of the row, with any strides, padding and prologue. */
static void measure_staged(const cvy_load_job *row, const float *norms, int64_t begin, int64_t end)
{
    enum { FLOATS = 4096 };
    _Alignas(vec) float staged[FLOATS];
    const bool interleaved = row->x_pitch.channel == 1 && row->channels >= VEC_LANES;
    const int64_t channels =
        interleaved ? cvy_min(cvy_round_up(row->channels, CVY_LINE), FLOATS / CVY_LINE) : CVY_LINE;
    const int64_t pixels = FLOATS / channels & -CVY_LINE;
    cvy_load_job part = *row;
    part.to = staged;
    part.to_pitch = interleaved ? (cvy_pitch){1, channels} : (cvy_pitch){pixels, 1};
    for (int64_t i = begin; i < end; i += pixels)
        for (int64_t c = 0; c < row->channels; c += channels) {
            part.x =
                (const char *)row->x + c * row->x_pitch.channel * cvy_element_bytes(row->dtype);
            part.first = row->first + i;
            part.pixels = cvy_min(pixels, end - i);
            part.channels = cvy_min(channels, row->channels - c);
            part.prologue.scale = cvy_terms_from(row->prologue.scale, c);
            part.prologue.bias = cvy_terms_from(row->prologue.bias, c);
            cvy_load_row(&part);
            measure_span(&(span){staged, part.to_pitch, part.channels, part.pixels, 0, norms + c,
                                 peak_row(row) + i, c > 0},
                         CONVOY_F32);
        }
}

static void measure_padding(const cvy_load_job *row, const float *norms, int64_t begin, int64_t end)
{
    if (row->x && row->pad_mode != CONVOY_PAD_ZEROS)
        measure_staged(row, norms, begin, end);
    else
        for (int64_t i = begin; i < end; i += VEC_LANES)
            store_peaks(peak_row(row) + i, (ivec){0});
}

/* Each part overwrites what the one before it wrote past its end. */
static void measure(const cvy_load_job *row, const float *norms)
{
    const cvy_pitch pitch = row->x_pitch;
    const int64_t begin = row->x ? cvy_clamp(-row->first, 0, row->pixels) : row->pixels;
    const int64_t end = cvy_clamp(row->size - row->first, begin, row->pixels);
    measure_padding(row, norms, 0, begin);
    if (begin < end &&
        ((pitch.pixel != 1 && pitch.channel != 1) || cvy_has_terms(&row->prologue))) {
        measure_staged(row, norms, begin, end);
    } else if (begin < end) {
        const int64_t skipped = (row->first + begin) * pitch.pixel * cvy_element_bytes(row->dtype);
        measure_span(&(span){(const char *)row->x + skipped, pitch, row->channels, end - begin,
                             row->ahead, norms, peak_row(row) + begin, false},
                     row->dtype);
    }
    measure_padding(row, norms, end, row->pixels);
}

CVY_INLINE void pool_vectors(const cvy_peak_pool *p, int64_t first, int vectors)
{
    ivec peak[MOST_VECTORS] = {0};
    for (int64_t i = 0; i < p->count[0]; i++) {
        const int32_t *from = p->from + first + i * p->stride[0];
        for (int64_t j = 0; j < p->count[1]; j++, from += p->stride[1]) {
            CVY_UNROLL
            for (int v = 0; v < vectors; v++)
                peak[v] = vec_max_int(peak[v], vec_load_index(from + v * VEC_LANES));
        }
    }
    CVY_UNROLL
    for (int v = 0; v < vectors; v++) {
        int32_t *to = p->to + first + v * VEC_LANES;
        store_peaks(to, p->lowers ? vec_min_int(peak[v], vec_load_index(to)) : peak[v]);
    }
}

static void pool(const cvy_peak_pool *given)
{
    const cvy_peak_pool p = *given;
    int64_t i = 0;
    for (; p.pixels - i > (MOST_VECTORS - 1) * VEC_LANES; i += MOST_VECTORS * VEC_LANES)
        pool_vectors(&p, i, MOST_VECTORS);
    for (; i < p.pixels; i += VEC_LANES)
        pool_vectors(&p, i, 1);
}

const cvy_peak_kernels CVY_ISA_NAME(cvy_winograd_peaks) = {measure, pool};
