/* The loader's fast paths into channel-blocked scratch, where a pixel is one cache line. Such rows
 * are too short to repay the general path. Compiled once for each instruction set. */
#include "core/arith.h"
#include "cpu/io/paths.h"

CVY_INLINE void zero_lines(float *to, int64_t count)
{
    for (int64_t i = 0; i < count * CVY_LINE_FLOATS; i += VEC_LANES) {
        vec_store(to + i, vec_zero());
        __asm__(""); /* or this becomes a call of memset, for a line or two */
    }
}

static void gather_interleaved(const float *x, int64_t pitch, float *to, int64_t pixels,
                               int64_t ahead)
{
    for (int64_t i = 0; i < pixels; i++, x += pitch, to += CVY_LINE_FLOATS) {
        vec_prefetch_l2(x + ahead);
        CVY_UNROLL
        for (int lane = 0; lane < CVY_LINE_FLOATS; lane += VEC_LANES)
            vec_store(to + lane, vec_load(x + lane));
    }
}

/* For a short line, or a 16-bit type. */
static void convert_interleaved(const void *x, const cvy_load_job *s, float *to, int64_t pixels)
{
    const convoy_dtype dtype = s->dtype;
    const int64_t pitch = s->x_pitch.pixel;
    for (int lane = 0; lane < CVY_LINE_FLOATS; lane += VEC_LANES) {
        const int count = vec_count(s->channels - lane);
        for (int64_t i = 0; i < pixels; i++)
            vec_store(to + i * CVY_LINE_FLOATS + lane,
                      vec_load_as(x, dtype, i * pitch + lane, count));
    }
}

CVY_INLINE void gather_square(const float *x, int64_t pitch, float *to, int pixels, int64_t ahead)
{
    vec square[VEC_LANES];
    CVY_UNROLL
    for (int c = 0; c < VEC_LANES; c++, x += pitch) {
        square[c] = vec_load_as(x, CONVOY_F32, 0, pixels);
        if (ahead)
            vec_prefetch_l2(x + ahead);
    }
    vec_transpose(square);
    CVY_UNROLL
    for (int i = 0; i < VEC_LANES; i++)
        if (i < pixels)
            vec_store(to + i * CVY_LINE_FLOATS, square[i]);
}

/* The first and last squares overlap their neighbours. */
static void gather_planar(const float *x, int64_t pitch, float *to, int64_t pixels, int64_t ahead)
{
    const int64_t head = unaligned_head(x, pitch, pixels);
    for (int lane = 0; lane < CVY_LINE_FLOATS; lane += VEC_LANES, x += VEC_LANES * pitch) {
        if (pixels < VEC_LANES) {
            gather_square(x, pitch, to + lane, (int)pixels, 0);
            continue;
        }
        for (int64_t next = head ? head - VEC_LANES : 0; next < pixels; next += VEC_LANES) {
            const int64_t i = cvy_clamp(next, 0, pixels - VEC_LANES);
            if (ahead && (next & (CVY_LINE_FLOATS - 1)) < VEC_LANES)
                gather_square(x + i, pitch, to + i * CVY_LINE_FLOATS + lane, VEC_LANES, ahead);
            else
                gather_square(x + i, pitch, to + i * CVY_LINE_FLOATS + lane, VEC_LANES, 0);
        }
    }
}

void cvy_load_blocked_row(const cvy_load_job *job)
{
    const int64_t begin = cvy_clamp(-job->first, 0, job->pixels);
    const int64_t end = cvy_clamp(job->size - job->first, begin, job->pixels);
    const bool zeros = job->pad_mode == CONVOY_PAD_ZEROS || end - begin == job->pixels;
    if (!job->x || (zeros && begin == end)) {
        zero_lines(job->to, job->pixels);
        return;
    }
    const bool plain = job->dtype == CONVOY_F32 && job->channels == CVY_LINE_FLOATS;
    if (!zeros || (job->x_pitch.channel != 1 && (job->x_pitch.pixel != 1 || !plain))) {
        if (job->channels < CVY_LINE_FLOATS)
            zero_lines(job->to, job->pixels);
        cvy_load_row(job);
        return;
    }
    const void *x = (const char *)job->x +
                    (job->first + begin) * job->x_pitch.pixel * cvy_element_bytes(job->dtype);
    zero_lines(job->to, begin);
    if (!plain)
        convert_interleaved(x, job, job->to + begin * CVY_LINE_FLOATS, end - begin);
    else if (job->x_pitch.channel == 1)
        gather_interleaved(x, job->x_pitch.pixel, job->to + begin * CVY_LINE_FLOATS, end - begin,
                           job->ahead);
    else
        gather_planar(x, job->x_pitch.channel, job->to + begin * CVY_LINE_FLOATS, end - begin,
                      job->ahead);
    if (cvy_has_terms(&job->prologue))
        cvy_apply_prologue(job, (cvy_io_matrix){0}, begin, end - begin);
    zero_lines(job->to + end * CVY_LINE_FLOATS, job->pixels - end);
}
