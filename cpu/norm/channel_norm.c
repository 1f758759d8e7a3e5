/* Layer and RMS norms over the channels. Compiled once for each instruction set. */
#include "core/arith.h"
#include "cpu/io/moments.h"
#include "cpu/norm/norm.h"
#include "cpu/simd/vector.h"

/* x is read three times, so a block of pixels should stay in the nearest cache. A planar block is
 * wider, since each of its channels is a separate stream from memory. */
enum { BLOCK_FLOATS = 4096, PLANAR_PIXELS = 128, PATCH_FLOATS = 4096 };

/* norm(x) = (x - pivot[i]) * gain[i] + offset[i] at pixel i. */
typedef struct {
    const float *pivot, *gain, *offset;
} pixel_terms;

/* The gains and offsets take the places of the squares and the sums. */
static pixel_terms find_terms(cvy_io_matrix x, int64_t channels, int64_t pixels, bool centred,
                              float epsilon, cvy_deviations *d)
{
    if (!centred)
        memset(d->pivot, 0, (size_t)cvy_round_up(pixels, VEC_LANES) * sizeof(float));
    x.pitch = (cvy_pitch){x.pitch.pixel, x.pitch.channel};
    cvy_sum_deviations(&x, pixels, channels, centred, d);
    for (int64_t i = 0; i < pixels; i += VEC_LANES) {
        const vec shift = centred ? vec_load(d->sum + i) / (float)channels : vec_zero();
        const vec variance = vec_load(d->squares + i) / (float)channels - shift * shift;
        const vec gain = 1 / vec_sqrt(vec_at_least(variance, vec_zero()) + epsilon);
        vec_store(d->squares + i, gain);
        vec_store(d->sum + i, centred ? -shift * gain : vec_splat(-0.0f));
    }
    return (pixel_terms){d->pivot, d->squares, d->sum};
}

CVY_INLINE vec term(const float *terms, int64_t at, bool vector, int lanes, float absent)
{
    return !terms   ? vec_splat(absent)
           : vector ? vec_load_as(terms, CONVOY_F32, at, lanes)
                    : vec_splat(terms[at]);
}

CVY_INLINE void normalise_vector(const cvy_epilogue_job *job, pixel_terms t, bool planar, int64_t c,
                                 int64_t i, int lanes)
{
    const cvy_pitch from = job->sums.pitch, to = job->y.pitch;
    const vec x = vec_load_as(job->sums.data, CONVOY_F32,
                              planar ? c * from.channel + i : i * from.pixel + c, lanes);
    vec_prefetch_l2((const float *)job->sums.data + job->sums_ahead +
                    (planar ? c * from.channel + i : i * from.pixel + c));
    const vec pivot = planar ? vec_load(t.pivot + i) : vec_splat(t.pivot[i]);
    const vec gain = planar ? vec_load(t.gain + i) : vec_splat(t.gain[i]);
    const vec offset = planar ? vec_load(t.offset + i) : vec_splat(t.offset[i]);
    const vec y = vec_fma(vec_fma(x - pivot, gain, offset), term(job->scale, c, !planar, lanes, 1),
                          term(job->bias, c, !planar, lanes, -0.0f));
    vec_store_as((void *)job->y.data, CONVOY_F32, planar ? c * to.channel + i : i * to.pixel + c, y,
                 lanes);
}

/* The norm, the scale and the bias, between f32 matrices of one layout. */
CVY_INLINE void normalise_lines(cvy_epilogue_job job, pixel_terms t, bool planar)
{
    const int64_t lines = planar ? job.channels : job.pixels;
    const int64_t length = planar ? job.pixels : job.channels, whole = length & -VEC_LANES;
    for (int64_t line = 0; line < lines; line++) {
        for (int64_t k = 0; k < whole; k += VEC_LANES)
            normalise_vector(&job, t, planar, planar ? line : k, planar ? k : line, VEC_LANES);
        if (whole < length)
            normalise_vector(&job, t, planar, planar ? line : whole, planar ? whole : line,
                             (int)(length - whole));
    }
}

static void normalise_plain(const cvy_epilogue_job *job, pixel_terms t, bool planar)
{
    if (planar)
        normalise_lines(*job, t, true);
    else
        normalise_lines(*job, t, false);
}

static bool is_plain(const cvy_io_matrix *m, bool planar)
{
    return m->dtype == CONVOY_F32 && (planar ? m->pitch.pixel : m->pitch.channel) == 1;
}

/* Other types and strides, and activations, pass through a buffer and the epilogue. */
static void normalise_block(const cvy_epilogue_job *job, pixel_terms t, bool planar)
{
    if (is_plain(&job->sums, planar) && is_plain(&job->y, planar) &&
        job->activation.act == CONVOY_ACT_NONE) {
        normalise_plain(job, t, planar);
        return;
    }
    _Alignas(vec) float buffer[PATCH_FLOATS];
    const int64_t most = PATCH_FLOATS / job->pixels & -VEC_LANES;
    for (int64_t c = 0; c < job->channels; c += most) {
        const int64_t channels = cvy_min(most, job->channels - c);
        const cvy_io_matrix patch = {
            buffer, CONVOY_F32, planar ? (cvy_pitch){job->pixels, 1} : (cvy_pitch){1, channels}};
        cvy_epilogue_job step = {.sums = cvy_matrix_from(job->sums, c, 0),
                                 .y = patch,
                                 .channels = channels,
                                 .pixels = job->pixels,
                                 .activation = cvy_no_activation()};
        if (!is_plain(&step.sums, planar)) {
            cvy_run_epilogue(&step);
            step.sums = patch;
        }
        step.scale = cvy_terms_from(job->scale, c);
        step.bias = cvy_terms_from(job->bias, c);
        normalise_plain(&step, t, planar);
        cvy_run_epilogue(&(cvy_epilogue_job){.sums = patch,
                                             .y = cvy_matrix_from(job->y, c, 0),
                                             .slope = cvy_terms_from(job->slope, c),
                                             .channels = channels,
                                             .pixels = job->pixels,
                                             .activation = job->activation});
    }
}

static void normalise(const cvy_epilogue_job *job, bool centred, float epsilon)
{
    const bool planar = job->sums.pitch.channel != 1;
    const int64_t most = planar ? PLANAR_PIXELS
                                : cvy_clamp(BLOCK_FLOATS / job->channels & -VEC_LANES, VEC_LANES,
                                            CVY_DEVIATION_CHANNELS);
    cvy_deviations d;
    cvy_epilogue_job block = *job;
    block.sums_ahead = most * job->sums.pitch.pixel;
    for (int64_t i = 0; i < job->pixels; i += most) {
        block.pixels = cvy_min(most, job->pixels - i);
        block.sums = cvy_matrix_from(job->sums, 0, i);
        block.y = cvy_matrix_from(job->y, 0, i);
        normalise_block(&block,
                        find_terms(block.sums, job->channels, block.pixels, centred, epsilon, &d),
                        planar);
    }
}

const cvy_channel_norm_kernel CVY_ISA_NAME(cvy_normalise_channels) = normalise;
