/* Depthwise tiles of a single row of stride 1, read where it lies, in vectors of pixels. */
#include "cpu/depthwise/depthwise.h"
#include "cpu/io/activate.h"
#include "cpu/simd/typed.h"
#include "cpu/window/transfer.h"

enum {
    VECTORS = 8, /* sums in flight: enough to hide the latency of an FMA */
    RUN_TAPS = 4,
    CHUNK_FLOATS = 2048 /* of the short rows that are computed together */
};

/* Some output channels. Their inputs and outputs count from the tile's first output. */
typedef struct {
    const void *x, *residual;
    const float *w, *scale, *bias;
    void *y;
    int64_t channels, x_channel, y_channel, residual_channel;
    int64_t taps, dilation;
    int64_t chains;      /* taps this far apart are summed one after another */
    int64_t first, size; /* x is input `first` of a row of `size` */
    const cvy_activation *activation;
    bool prefetch;
} row_set;

/* The epilogue of one channel. */
typedef struct {
    vec scale, bias;
    const void *residual;
    void *y;
} row_epilogue;

CVY_INLINE row_epilogue epilogue_of(convoy_dtype dtype, const row_set *s, int64_t k)
{
    return (row_epilogue){
        vec_splat(s->scale ? s->scale[k] : 1), vec_splat(s->bias ? s->bias[k] : 0),
        s->residual ? cvy_element_at(s->residual, dtype, k * s->residual_channel) : NULL,
        cvy_element_at(s->y, dtype, k * s->y_channel)};
}

CVY_INLINE vec scale_and_add(convoy_dtype dtype, row_epilogue e, int64_t i, int lanes, vec sum)
{
    const vec v = vec_fma(sum, e.scale, e.bias);
    return e.residual ? v + vec_load_as(e.residual, dtype, i, lanes) : v;
}

/* One vector of outputs in up to VECTORS channels from k on, whose taps share their masks. */
CVY_INLINE void sum_edge(convoy_dtype dtype, const row_set *s, int64_t k, int channels, int64_t i,
                         vec sums[VECTORS])
{
    const void *x = cvy_element_at(s->x, dtype, k * s->x_channel + i);
    const float *w = s->w + k * s->taps;
    CVY_UNROLL
    for (int c = 0; c < VECTORS; c++)
        sums[c] = vec_zero();
    for (int64_t first = 0; first < s->chains; first++) {
        for (int64_t t = first; t < s->taps; t += s->chains) {
            const int64_t at = t * s->dilation;
            const vec_mask inside = vec_lanes_inside(s->first + i + at, s->size);
            const void *input = cvy_element_at(x, dtype, at);
            const float *weight = w + t;
            CVY_UNROLL
            for (int c = 0; c < VECTORS; c++, weight += s->taps) {
                if (c < channels)
                    sums[c] = vec_fma(vec_load_masked_as(input, dtype, inside), vec_splat(*weight),
                                      sums[c]);
                input = cvy_element_at(input, dtype, s->x_channel);
            }
        }
    }
}

/* Taps that lie a vector apart share their loads. */
CVY_INLINE void add_taps(convoy_dtype dtype, const void *x, const float *w, int taps,
                         vec sums[VECTORS])
{
    vec weights[RUN_TAPS];
    CVY_OPAQUE(x);
    CVY_UNROLL
    for (int t = 0; t < taps; t++)
        weights[t] = vec_splat(w[t * VEC_LANES]);
    CVY_UNROLL
    for (int i = 0; i < VECTORS + taps - 1; i++) {
        const vec loaded = vec_load_as(x, dtype, i * VEC_LANES, VEC_LANES);
        const vec v = taps > 1 ? vec_in_register(loaded) : loaded;
        CVY_UNROLL
        for (int t = 0; t < taps; t++)
            if (i >= t && i - t < VECTORS)
                sums[i - t] = taps > 1 ? vec_accumulate(sums[i - t], v, weights[t])
                                       : vec_fma(v, weights[t], sums[i - t]);
    }
}

/* Sums in the same order as sum_edge(). */
CVY_INLINE void sum_inside(convoy_dtype dtype, const row_set *s, const void *x, const float *w,
                           vec sums[VECTORS])
{
    CVY_UNROLL
    for (int v = 0; v < VECTORS; v++)
        sums[v] = vec_zero();
    if (s->chains == s->taps) {
        for (int64_t t = 0; t < s->taps; t++, x = cvy_element_at(x, dtype, s->dilation))
            add_taps(dtype, x, w + t, 1, sums);
        return;
    }
    for (int64_t first = 0; first < VEC_LANES; first++) {
        int64_t t = first;
        for (; t + (RUN_TAPS - 1) * VEC_LANES < s->taps; t += RUN_TAPS * VEC_LANES)
            add_taps(dtype, cvy_element_at(x, dtype, t), w + t, RUN_TAPS, sums);
        if (t + 2 * VEC_LANES < s->taps)
            add_taps(dtype, cvy_element_at(x, dtype, t), w + t, 3, sums);
        else if (t + VEC_LANES < s->taps)
            add_taps(dtype, cvy_element_at(x, dtype, t), w + t, 2, sums);
        else if (t < s->taps)
            add_taps(dtype, cvy_element_at(x, dtype, t), w + t, 1, sums);
    }
}

CVY_INLINE void convolve_edge(convoy_dtype dtype, const row_set *s, int64_t begin, int64_t end)
{
    for (int64_t i = begin; i < end; i += VEC_LANES) {
        const int lanes = vec_count(end - i);
        for (int64_t k = 0; k < s->channels; k += VECTORS) {
            const int channels = (int)cvy_min(s->channels - k, VECTORS);
            vec sums[VECTORS], spilled[VECTORS];
            if (channels == VECTORS)
                sum_edge(dtype, s, k, VECTORS, i, sums);
            else
                sum_edge(dtype, s, k, channels, i, sums);
            CVY_UNROLL
            for (int c = 0; c < VECTORS; c++)
                spilled[c] = sums[c];
            for (int c = 0; c < channels; c++)
                spilled[c] =
                    scale_and_add(dtype, epilogue_of(dtype, s, k + c), i, lanes, spilled[c]);
            if (s->activation->act != CONVOY_ACT_NONE)
                cvy_activate((float *)spilled, channels * VEC_LANES, s->activation);
            for (int c = 0; c < channels; c++)
                vec_store_part_as(cvy_element_at(s->y, dtype, (k + c) * s->y_channel + i), dtype,
                                  spilled[c], lanes);
        }
    }
}

/* Blocks of outputs that have all their taps. The last may overlap the one before it. */
CVY_INLINE void convolve_inside(convoy_dtype dtype, const row_set *s, int64_t begin, int64_t end)
{
    for (int64_t k = 0; k < s->channels; k++) {
        const row_epilogue e = epilogue_of(dtype, s, k);
        for (int64_t next = begin; next < end; next += VECTORS * VEC_LANES) {
            const int64_t i = cvy_min(next, end - VECTORS * VEC_LANES);
            const void *x = cvy_element_at(s->x, dtype, k * s->x_channel + i);
            const float *w = s->w + k * s->taps;
            vec sums[VECTORS];
            for (int at = 0; s->prefetch && at < VECTORS * VEC_LANES;
                 at += CVY_LINE_BYTES / (int)cvy_element_bytes(dtype)) {
                vec_prefetch(cvy_element_at(x, dtype, CVY_PREFETCH_FLOATS + at));
                vec_prefetch(cvy_element_at(e.y, dtype, i + CVY_PREFETCH_FLOATS + at));
            }
            sum_inside(dtype, s, x, w, sums);
            CVY_UNROLL
            for (int v = 0; v < VECTORS; v++)
                sums[v] = scale_and_add(dtype, e, i + v * VEC_LANES, VEC_LANES, sums[v]);
            vec_activate_registers(sums, VECTORS, s->activation);
            CVY_UNROLL
            for (int v = 0; v < VECTORS; v++)
                vec_store_as(e.y, dtype, i + v * VEC_LANES, sums[v], VEC_LANES);
        }
    }
}

CVY_INLINE void convolve_rows_as(convoy_dtype dtype, row_set s, int64_t outputs)
{
    const int64_t block = VECTORS * VEC_LANES, reach = (s.taps - 1) * s.dilation;
    const int64_t begin = cvy_min(cvy_round_up(cvy_max(-s.first, 0), VEC_LANES), outputs);
    const int64_t inside = cvy_clamp(s.size - s.first - reach, begin, outputs) - begin;
    const bool overlaps = !s.residual && inside > block && inside % block >= block / 2;
    const int64_t end = begin + (inside & -(overlaps ? VEC_LANES : block));
    convolve_inside(dtype, &s, begin, end);
    for (int side = 0; side < 2; side++)
        convolve_edge(dtype, &s, side ? end : 0, side ? outputs : begin);
}

static void convolve_rows(convoy_dtype dtype, row_set s, int64_t outputs)
{
    CVY_WITH_TYPE(VEC_MASKS_ANY_TYPE ? dtype : CONVOY_F32, convolve_rows_as, s, outputs);
}

static void convolve_tile(const cvy_plan *whole, const cvy_args *args, const cvy_image_box *tile,
                          float *scratch)
{
    const cvy_problem *p = &whole->problem;
    const cvy_depthwise_layout *layout = &((const cvy_depthwise_plan *)whole->state)->layout;
    const bool fuses_epilogue = !layout->stage_y;
    const cvy_patch y = fuses_epilogue
                            ? cvy_patch_as(p->dtype, args->y, &p->y, tile)
                            : cvy_packed_patch(scratch + layout->y_at, tile, CVY_LANES_PIXELS, 1);
    const int64_t outputs = tile->axis[CVY_W].count;
    const int64_t together =
        p->out_channels > 1 ? p->out_channels : cvy_round_up(CHUNK_FLOATS / outputs + 1, VECTORS);
    const cvy_activation activation =
        fuses_epilogue ? cvy_activation_of(&p->epilogue) : cvy_no_activation();
    row_set s = {.x_channel = p->out_channels > 1 ? 0 : p->x.channel,
                 .y_channel = y.channel,
                 .residual_channel = p->residual.channel,
                 .taps = p->kernel[CVY_W],
                 .dilation = p->dilation[CVY_W],
                 .chains = p->dilation[CVY_W] == 1 ? cvy_min(p->kernel[CVY_W], VEC_LANES)
                                                   : p->kernel[CVY_W],
                 .first = tile->axis[CVY_W].first - p->pad[CVY_W],
                 .size = p->in[CVY_W],
                 .activation = &activation,
                 .prefetch = layout->prefetch};
    cvy_enter(args, CVY_MULTIPLYING);
    for (int64_t c = 0; c < tile->channels.count; c += together) {
        const int64_t k = tile->channels.first + c;
        s.channels = cvy_min(together, tile->channels.count - c);
        s.x = cvy_element_at(args->x, p->dtype,
                             tile->image * p->x.image +
                                 cvy_steps(k, p->out_channels) * p->x.channel + s.first);
        s.w = (const float *)args->packed + k * s.taps;
        s.y = cvy_element_at(y.elements, p->dtype, c * y.channel);
        s.scale = fuses_epilogue && args->scale ? args->scale + k : NULL;
        s.bias = fuses_epilogue && args->bias ? args->bias + k : NULL;
        if (fuses_epilogue && args->residual)
            s.residual =
                cvy_element_at(args->residual, p->dtype,
                               cvy_box_offset(tile, &p->residual) + c * s.residual_channel);
        convolve_rows(p->dtype, s, outputs);
    }
    if (!fuses_epilogue)
        cvy_box_epilogue(p, args, tile, &y);
}

const cvy_depthwise_kernel CVY_ISA_NAME(cvy_depthwise_rows) = {VEC_LANES, VECTORS, convolve_tile,
                                                               VEC_MASKS_ANY_TYPE};
