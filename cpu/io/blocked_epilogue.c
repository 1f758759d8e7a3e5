/* The epilogue's fast paths from channel-blocked sums: into one cache line of each pixel, and into
 * planes by transposing squares of lanes. Compiled once for each instruction set. */

/* An activation is one long chain, so several must be interleaved to keep the vector units busy. */
#if !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "cpu/io/activate.h"
#include "cpu/io/paths.h"

enum { PIXEL_VECTORS = CVY_LINE_FLOATS / VEC_LANES, CHAINS = 4 };

/* The next pixel of each matrix, and what all pixels share. */
typedef struct {
    const float *sums, *residual;
    float *y;
    int64_t sums_pitch, residual_pitch, y_pitch, ahead;
    vec scale[PIXEL_VECTORS], bias[PIXEL_VECTORS];
    cvy_activation activation;
} cursor;

CVY_INLINE void run_pixels(cursor *c, int pixels, bool clamps, bool has_residual)
{
    vec v[CHAINS];
    CVY_UNROLL
    for (int i = 0; i < pixels; i++, c->sums += c->sums_pitch) {
        CVY_UNROLL
        for (int k = 0; k < PIXEL_VECTORS; k++) {
            const vec sum = vec_fma(vec_load(c->sums + k * VEC_LANES), c->scale[k], c->bias[k]);
            v[i * PIXEL_VECTORS + k] =
                has_residual ? sum + vec_load(c->residual + k * VEC_LANES) : sum;
        }
        if (has_residual) {
            vec_prefetch_l2(c->residual + c->ahead);
            c->residual += c->residual_pitch;
        }
    }
    if (!clamps)
        vec_activate_all(v, pixels * PIXEL_VECTORS, &c->activation);
    CVY_UNROLL
    for (int i = 0; i < pixels; i++, c->y += c->y_pitch) {
        vec_prefetch_l2(c->y + c->ahead);
        CVY_UNROLL
        for (int k = 0; k < PIXEL_VECTORS; k++) {
            const vec value = v[i * PIXEL_VECTORS + k];
            vec_store(c->y + k * VEC_LANES,
                      clamps ? vec_clamp(value, c->activation.low, c->activation.high) : value);
        }
    }
}

CVY_INLINE void run_lines(const cvy_epilogue_job *job, bool clamps, bool has_residual)
{
    cursor c = {.sums = job->sums.data,
                .residual = job->residual.data,
                .y = (float *)job->y.data,
                .sums_pitch = job->sums.pitch.pixel,
                .residual_pitch = job->residual.pitch.pixel,
                .y_pitch = job->y.pitch.pixel,
                .ahead = job->y_ahead,
                .activation = job->activation};
    CVY_UNROLL
    for (int k = 0; k < PIXEL_VECTORS; k++) {
        c.scale[k] = job->scale ? vec_load(job->scale + k * VEC_LANES) : vec_splat(1);
        c.bias[k] = job->bias ? vec_load(job->bias + k * VEC_LANES) : vec_splat(-0.0f);
    }
    const int together = CHAINS / PIXEL_VECTORS;
    int64_t left = job->pixels;
    for (; !clamps && together > 1 && left >= together; left -= together)
        run_pixels(&c, together, clamps, has_residual);
    for (; left > 0; left--)
        run_pixels(&c, 1, clamps, has_residual);
}

static __attribute__((noinline)) void run_clamped_lines(const cvy_epilogue_job *job)
{
    if (job->residual.data)
        run_lines(job, true, true);
    else
        run_lines(job, true, false);
}

static __attribute__((noinline)) void run_activated_lines(const cvy_epilogue_job *job)
{
    run_lines(job, false, job->residual.data != NULL);
}

/* VEC_LANES channels from c on, of `count` pixels from `pixel` on. */
CVY_INLINE void run_square(const cvy_epilogue_job *job, int64_t c, int64_t pixel, int count)
{
    const vec scale = job->scale ? vec_load(job->scale + c) : vec_splat(1);
    const vec bias = job->bias ? vec_load(job->bias + c) : vec_splat(-0.0f);
    const int64_t sums_pitch = job->sums.pitch.pixel, ahead = job->y_ahead;
    const float *sums = (const float *)job->sums.data + pixel * sums_pitch + c;
    vec square[VEC_LANES];
    CVY_UNROLL
    for (int i = 0; i < VEC_LANES; i++, sums += sums_pitch)
        square[i] = i < count ? vec_fma(vec_load(sums), scale, bias) : vec_zero();
    vec_transpose(square);
    /* Loads go first: one would wait for an earlier store at the same place in another page. */
    if (job->residual.data) {
        const int64_t pitch = job->residual.pitch.channel;
        const float *residual = (const float *)job->residual.data + c * pitch + pixel;
        CVY_UNROLL
        for (int i = 0; i < VEC_LANES; i++, residual += pitch) {
            vec_prefetch_l2(residual + ahead);
            square[i] += vec_load_as(residual, CONVOY_F32, 0, count);
        }
    }
    vec_activate_registers(square, VEC_LANES, &job->activation);
    const int64_t pitch = job->y.pitch.channel;
    float *y = (float *)job->y.data + c * pitch + pixel;
    CVY_UNROLL
    for (int i = 0; i < VEC_LANES; i++, y += pitch) {
        vec_prefetch_l2(y + ahead);
        vec_store_as(y, CONVOY_F32, 0, square[i], count);
    }
}

static __attribute__((noinline)) void run_squares(const cvy_epilogue_job *job)
{
    const int64_t head = unaligned_head(job->y.data, job->y.pitch.channel, job->pixels);
    for (int64_t c = 0; c < job->channels; c += VEC_LANES)
        for (int64_t pixel = 0, end = head ? head : VEC_LANES; pixel < job->pixels;
             pixel = end, end += VEC_LANES) {
            const int count = (int)(cvy_min(end, job->pixels) - pixel);
            if (count == VEC_LANES)
                run_square(job, c, pixel, VEC_LANES);
            else
                run_square(job, c, pixel, count);
        }
}

static bool is_interleaved(const cvy_io_matrix *m)
{
    return !m->data || (m->dtype == CONVOY_F32 && m->pitch.channel == 1);
}

static bool is_planar(const cvy_io_matrix *m)
{
    return !m->data || (m->dtype == CONVOY_F32 && m->pitch.pixel == 1);
}

bool cvy_try_blocked_epilogue(const cvy_epilogue_job *job)
{
    if (job->channels % VEC_LANES != 0 || !is_interleaved(&job->sums) || job->factor.data ||
        !cvy_kernels_can_apply(job->activation.act))
        return false;
    if (job->channels == CVY_LINE_FLOATS && is_interleaved(&job->y) &&
        is_interleaved(&job->residual)) {
        if (cvy_act_clamps(job->activation.act))
            run_clamped_lines(job);
        else
            run_activated_lines(job);
        return true;
    }
    if (job->pixels == 1 || job->y.pitch.channel == 1 || !is_planar(&job->y) ||
        !is_planar(&job->residual))
        return false;
    run_squares(job);
    return true;
}
