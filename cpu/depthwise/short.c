/* Depthwise tiles of a single row with a few taps, two pixels after another two in vectors of
 * channels.
 *
 * Wide pixels lie a multiple of 4 KiB apart, and so in the same sets of L1. The
 * sliding microkernel would keep more of them in use than the cache has ways. */
#include "cpu/depthwise/depthwise.h"
#include "cpu/io/activate.h"
#include "cpu/simd/typed.h"

enum { BLOCK = VEC_REGISTERS / 8, PAIR = 2 };

/* One output, or a pair whose windows lie a tap apart, and which then have all their taps. */
typedef struct {
    const void *x; /* at the first tap that falls on an input, as is w */
    const float *w, *scale, *bias;
    const void *residual;
    void *y;
    int64_t channels, x_step, y_step, residual_step, w_column;
    int taps;
    const cvy_activation *activation;
    bool prefetch;
} pixels;

/* The constants of one instance. */
typedef struct {
    convoy_dtype dtype;
    int taps, outputs, vectors;
} form;

CVY_INLINE vec load(const void *p, convoy_dtype dtype, int64_t c, int v, int lanes)
{
    return vec_load_as(cvy_element_at(p, dtype, c), dtype, v * VEC_LANES, lanes);
}

CVY_INLINE void sum_block(form f, const pixels *s, int64_t c, int lanes, vec sums[PAIR * BLOCK])
{
    const float *w = s->w;
    CVY_OPAQUE(w);
    CVY_UNROLL
    for (int v = 0; v < f.vectors; v++) {
        vec next = f.outputs == PAIR ? load(s->x, f.dtype, c, v, lanes) : vec_zero();
        sums[v] = sums[f.vectors + v] = vec_zero();
        CVY_UNROLL
        for (int t = 0; t < CVY_SHORT_TAPS; t++) {
            if (t >= f.taps)
                continue;
            const vec weight = vec_in_register(vec_load(w + v * s->w_column + t * VEC_LANES));
            const vec before = next;
            next =
                vec_in_register(load(s->x, f.dtype, (t + f.outputs - 1) * s->x_step + c, v, lanes));
            sums[v] = vec_fma(f.outputs == PAIR ? before : next, weight, sums[v]);
            sums[f.vectors + v] = vec_fma(next, weight, sums[f.vectors + v]);
        }
    }
}

/* Some vectors from channel c on. */
CVY_INLINE void convolve_block(form f, const pixels *s, int64_t c, int lanes)
{
    const int count = f.outputs * f.vectors;
    vec sums[PAIR * BLOCK];
    sum_block(f, s, c, lanes, sums);
    if (s->scale) {
        CVY_UNROLL
        for (int i = 0; i < count; i++)
            sums[i] *= load(s->scale, CONVOY_F32, c, i % f.vectors, lanes);
    }
    if (s->bias) {
        CVY_UNROLL
        for (int i = 0; i < count; i++)
            sums[i] += load(s->bias, CONVOY_F32, c, i % f.vectors, lanes);
    }
    if (s->residual) {
        CVY_UNROLL
        for (int i = 0; i < count; i++)
            sums[i] += load(s->residual, f.dtype, i / f.vectors * s->residual_step + c,
                            i % f.vectors, lanes);
    }
    vec_activate_registers(sums, count, s->activation);
    CVY_UNROLL
    for (int i = 0; i < count; i++)
        vec_store_as(s->y, f.dtype, i / f.vectors * s->y_step + c + i % f.vectors * VEC_LANES,
                     sums[i], lanes);
}

CVY_INLINE void prefetch_block(form f, const pixels *s, int64_t c)
{
    for (int o = 0; o < f.outputs; o++) {
        for (int at = 0; at < f.vectors * VEC_LANES;
             at += CVY_LINE_BYTES / (int)cvy_element_bytes(f.dtype)) {
            vec_prefetch_l2(
                cvy_element_at(s->x, f.dtype, (f.taps - 1 + f.outputs + o) * s->x_step + c + at));
            vec_prefetch_l2(cvy_element_at(s->y, f.dtype, (f.outputs + o) * s->y_step + c + at));
        }
    }
}

CVY_INLINE void convolve_as(form f, pixels s)
{
    const int block = f.vectors * VEC_LANES;
    int64_t c = 0;
    if (f.outputs == PAIR) /* every weight then lies at a constant offset */
        s.w_column = f.taps * VEC_LANES;
    for (; c + block <= s.channels; c += block, s.w += f.vectors * s.w_column) {
        if (s.prefetch)
            prefetch_block(f, &s, c);
        convolve_block(f, &s, c, VEC_LANES);
    }
    for (; c < s.channels; c += VEC_LANES, s.w += s.w_column)
        convolve_block((form){f.dtype, f.taps, f.outputs, 1}, &s, c, vec_count(s.channels - c));
}

CVY_INLINE void convolve_pixels_as(convoy_dtype dtype, const pixels *s, bool pair)
{
    if (!pair)
        convolve_as((form){dtype, s->taps, 1, BLOCK}, *s);
    else if (s->taps == 3)
        convolve_as((form){dtype, 3, PAIR, BLOCK}, *s);
    else
        convolve_as((form){dtype, CVY_SHORT_TAPS, PAIR, BLOCK}, *s);
}

static void convolve_pixels(convoy_dtype dtype, const pixels *s, bool pair)
{
    CVY_WITH_TYPE(dtype, convolve_pixels_as, s, pair);
}

static void convolve_tile(const cvy_plan *plan, const cvy_args *args, const cvy_image_box *tile,
                          float *scratch)
{
    (void)scratch;
    const cvy_problem *p = &plan->problem;
    const int64_t first = tile->channels.first, dilation = p->dilation[CVY_W];
    const void *x = cvy_element_at(args->x, p->dtype, tile->image * p->x.image + first);
    const float *w = (const float *)args->packed + first * p->kernel[CVY_W];
    const void *residual =
        args->residual ? cvy_patch_as(p->dtype, args->residual, &p->residual, tile).elements : NULL;
    void *y = cvy_patch_as(p->dtype, args->y, &p->y, tile).elements;
    const int64_t outputs = tile->axis[CVY_W].count, stride = p->stride[CVY_W];
    const int64_t spacing = cvy_steps(dilation, stride); /* between the outputs of a pair */
    const bool pairs = spacing * stride == dilation && p->kernel[CVY_W] >= 3;
    const cvy_activation activation = cvy_activation_of(&p->epilogue);
    pixels s = {.scale = args->scale ? args->scale + first : NULL,
                .bias = args->bias ? args->bias + first : NULL,
                .channels = tile->channels.count,
                .x_step = dilation * p->x.axis[CVY_W],
                .y_step = spacing * p->y.axis[CVY_W],
                .residual_step = spacing * p->residual.axis[CVY_W],
                .w_column = p->kernel[CVY_W] * VEC_LANES,
                .activation = &activation,
                .prefetch = ((const cvy_depthwise_plan *)plan->state)->layout.prefetch};
    cvy_enter(args, CVY_MULTIPLYING);
    for (int64_t i = 0; i < outputs; i++) {
        const int64_t start = (tile->axis[CVY_W].first + i) * stride - p->pad[CVY_W];
        const int64_t last = start + (spacing - 1) * stride + p->kernel[CVY_W] * dilation;
        const bool pair = pairs && start >= 0 && last < p->in[CVY_W] && i + 2 * spacing <= outputs;
        const cvy_span taps = cvy_inside(start, dilation, p->kernel[CVY_W], p->in[CVY_W]);
        s.w = w + taps.first * VEC_LANES;
        s.taps = (int)taps.count;
        for (int64_t j = i; j < i + (pair ? spacing : 1); j++) {
            const int64_t input = start + (j - i) * stride + taps.first * dilation;
            s.x = cvy_element_at(x, p->dtype, input * p->x.axis[CVY_W]);
            s.y = cvy_element_at(y, p->dtype, j * p->y.axis[CVY_W]);
            s.residual =
                residual ? cvy_element_at(residual, p->dtype, j * p->residual.axis[CVY_W]) : NULL;
            convolve_pixels(p->dtype, &s, pair);
        }
        i += pair ? 2 * spacing - 1 : 0;
    }
}

const cvy_depthwise_kernel CVY_ISA_NAME(cvy_depthwise_short) = {VEC_LANES, 1, convolve_tile, true};
