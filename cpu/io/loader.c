/* The loader: one row of x into scratch, with its prologue and its padding. Compiled once for each
 * instruction set. */
#include "core/arith.h"
#include "cpu/io/copy.h"
#include "cpu/io/paths.h"

static void round_to_type(const cvy_load_job *s, float *to, int64_t count)
{
    const bool planar = s->to_pitch.pixel == 1;
    const int64_t lines = planar ? s->channels : count, length = planar ? count : s->channels;
    for (int64_t line = 0; line < lines; line++) {
        for (int64_t i = 0; i < length; i += VEC_LANES) {
            const int lanes = vec_count(length - i);
            const vec v = vec_load_as(to, CONVOY_F32, i, lanes);
            const vec rounded = s->dtype == CONVOY_F16 ? vec_from_f16(vec_to_f16(v))
                                                       : vec_from_bf16(vec_to_bf16(v));
            vec_store_as(to, CONVOY_F32, i, rounded, lanes);
        }
        to += planar ? s->to_pitch.channel : s->to_pitch.pixel;
    }
}

void cvy_apply_prologue(const cvy_load_job *job, cvy_io_matrix from, int64_t at, int64_t count)
{
    const cvy_prologue_terms *pre = &job->prologue;
    const cvy_io_matrix to = {job->to + at * job->to_pitch.pixel, CONVOY_F32, job->to_pitch};
    cvy_run_epilogue(&(cvy_epilogue_job){
        .sums = from.data ? from : to,
        .y = to,
        .scale = pre->scale,
        .bias = pre->bias,
        .channels = job->channels,
        .pixels = count,
        .activation = cvy_activation_of(&(cvy_epilogue){.act = pre->act, .alpha = pre->alpha}),
        .sums_ahead = from.data ? job->ahead : 0});
    if (job->dtype != CONVOY_F32)
        round_to_type(job, (float *)to.data, count);
}

/* Pixels [at, at + count) of the loaded row, from pixel `source` of x onwards. */
static void load_pixels(const cvy_load_job *s, int64_t at, int64_t count, int64_t source)
{
    const int64_t step = s->x_pitch.pixel * s->step;
    const void *from = (const char *)s->x + source * s->x_pitch.pixel * cvy_element_bytes(s->dtype);
    const bool has_prologue = cvy_has_terms(&s->prologue);
    if (has_prologue && (s->to_pitch.pixel == 1 ? step : s->x_pitch.channel) == 1) {
        cvy_apply_prologue(s, (cvy_io_matrix){from, s->dtype, {s->x_pitch.channel, step}}, at,
                           count);
        return;
    }
    float *to = s->to + at * s->to_pitch.pixel;
    const bool no_gaps =
        s->x_pitch.pixel == 1 && s->x_pitch.channel != 2 && s->x_pitch.channel != 4;
    cvy_matrix_copy m = {
        from, s->x_pitch.channel, step, to, s->to_pitch.channel, s->channels, count, no_gaps};
    if (s->to_pitch.pixel != 1)
        m = (cvy_matrix_copy){from,        step,   s->x_pitch.channel, to, s->to_pitch.pixel, count,
                              s->channels, no_gaps};
    cvy_copy_matrix(&m, s->dtype);
    if (has_prologue)
        cvy_apply_prologue(s, (cvy_io_matrix){0}, at, count);
}

static void load_zeros(const cvy_load_job *s, int64_t at, int64_t count)
{
    const bool planar = s->to_pitch.pixel == 1;
    const int64_t lines = planar ? s->channels : count, length = planar ? count : s->channels;
    const int64_t pitch = planar ? s->to_pitch.channel : s->to_pitch.pixel;
    float *to = s->to + at * s->to_pitch.pixel;
    for (int64_t line = 0; line < lines; line++)
        for (int64_t i = 0; i < length; i += VEC_LANES)
            vec_store_part(to + line * pitch + i, vec_zero(), vec_count(length - i));
}

static void load_padding(const cvy_load_job *s, int64_t begin, int64_t end)
{
    if (s->pad_mode == CONVOY_PAD_ZEROS) {
        load_zeros(s, begin, end - begin);
        return;
    }
    for (int64_t i = begin; i < end; i++) {
        const int64_t source = cvy_pad_source(s->first + i * s->step, s->size, s->pad_mode);
        if (source < 0)
            load_zeros(s, i, 1);
        else
            load_pixels(s, i, 1, source);
    }
}

/* How many of the row's pixels come from before `position`. */
static int64_t pixels_before(const cvy_load_job *s, int64_t position)
{
    const int64_t distance = position - s->first;
    if (distance <= 0)
        return 0;
    if (distance > (s->pixels - 1) * s->step)
        return s->pixels;
    return s->step == 1   ? distance
           : s->step == 2 ? (distance + 1) / 2
                          : cvy_ceil_div(distance, s->step);
}

/* Planes of f32 with zeros round them, in whole vectors that may overlap. Pixels [begin, end) come
 * from x, and fill at least one vector. */
CVY_INLINE void load_planes(const cvy_load_job *s, int64_t begin, int64_t end, int spacing)
{
    const int64_t pixels = s->pixels, last = end - begin - VEC_LANES;
    const float *from = (const float *)s->x + s->first + begin * spacing;
    const int64_t from_line = s->x_pitch.channel, to_line = s->to_pitch.channel;
    float *to = s->to;
    for (int64_t c = s->channels; c > 0; c--, from += from_line, to += to_line) {
        for (int64_t i = 0; i < begin; i += VEC_LANES)
            vec_store(to + i, vec_zero());
        for (int64_t i = pixels; i > end; i -= VEC_LANES)
            vec_store(to + i - VEC_LANES, vec_zero());
        for (int64_t i = 0; i < last; i += VEC_LANES)
            vec_store(to + begin + i, spacing == 1 ? vec_load(from + i)
                                                   : vec_even(vec_load(from + 2 * i),
                                                              vec_load(from + 2 * i + VEC_LANES)));
        vec_store(to + begin + last,
                  load_spaced(from, CONVOY_F32, last * spacing, spacing, VEC_LANES));
    }
}

static bool loads_as_planes(const cvy_load_job *s, int64_t begin, int64_t end)
{
    return s->dtype == CONVOY_F32 && !cvy_has_terms(&s->prologue) && s->to_pitch.pixel == 1 &&
           s->x_pitch.pixel == 1 && s->x_pitch.channel != 2 && s->step <= 2 &&
           end - begin >= VEC_LANES &&
           (s->pad_mode == CONVOY_PAD_ZEROS || end - begin == s->pixels);
}

void cvy_load_row(const cvy_load_job *job)
{
    if (!job->x) {
        load_zeros(job, 0, job->pixels);
        return;
    }
    const int64_t begin = pixels_before(job, 0), end = pixels_before(job, job->size);
    if (loads_as_planes(job, begin, end)) {
        if (job->step == 1)
            load_planes(job, begin, end, 1);
        else
            load_planes(job, begin, end, 2);
        return;
    }
    if (begin > 0)
        load_padding(job, 0, begin);
    if (end > begin)
        load_pixels(job, begin, end - begin, job->first + begin * job->step);
    if (end < job->pixels)
        load_padding(job, end, job->pixels);
}
