/* Moves rows of lines between tensors and the staged strip. Channels-last rows, and full lines of
 * planar f32, have loops of their own, as strips are too short to repay the general calls of
 * cpu/rows/rows.h. */
#include "cpu/simd/activation.h"
#include "cpu/winograd/kernels.h"

enum { LONG_ROW = 8 * VEC_LANES };

CVY_INLINE void zero_lines(float *to, int64_t count)
{
    for (int64_t i = 0; i < count * CVY_LINE; i += VEC_LANES) {
        vec_store(to + i, vec_zero());
        __asm__(""); /* or this becomes a call of memset, for a line or two */
    }
}

static void gather_interleaved(const float *x, int64_t pitch, float *to, int64_t pixels,
                               int64_t ahead)
{
    for (int64_t i = 0; i < pixels; i++, x += pitch, to += CVY_LINE) {
        vec_prefetch_l2(x + ahead);
        CVY_UNROLL
        for (int lane = 0; lane < CVY_LINE; lane += VEC_LANES)
            vec_store(to + lane, vec_load(x + lane));
    }
}

/* For a short line, or a 16-bit type. */
static void convert_interleaved(const void *x, const cvy_staging *s, float *to, int64_t pixels)
{
    const convoy_dtype dtype = s->dtype;
    const int64_t pitch = s->x_pitch.pixel;
    for (int lane = 0; lane < CVY_LINE; lane += VEC_LANES) {
        const int count = vec_count(s->channels - lane);
        for (int64_t i = 0; i < pixels; i++)
            vec_store(to + i * CVY_LINE + lane, vec_load_as(x, dtype, i * pitch + lane, count));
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
            vec_store(to + i * CVY_LINE, square[i]);
}

/* The pixels before each plane's first aligned vector, where all planes agree and a row is long
 * enough to repay a square for them. Planes often lie in one set of the cache, which then cannot
 * keep a line from one square to the next. */
CVY_INLINE int64_t ragged_head(const float *first, int64_t pitch, int64_t pixels)
{
    const int64_t head = (int64_t)(-(uintptr_t)first / sizeof(float) % VEC_LANES);
    return pitch % VEC_LANES == 0 && pixels >= LONG_ROW ? head : 0;
}

/* The first and last squares overlap their neighbours. */
static void gather_planar(const float *x, int64_t pitch, float *to, int64_t pixels, int64_t ahead)
{
    const int64_t head = ragged_head(x, pitch, pixels);
    for (int lane = 0; lane < CVY_LINE; lane += VEC_LANES, x += VEC_LANES * pitch) {
        if (pixels < VEC_LANES) {
            gather_square(x, pitch, to + lane, (int)pixels, 0);
            continue;
        }
        for (int64_t next = head ? head - VEC_LANES : 0; next < pixels; next += VEC_LANES) {
            const int64_t i = cvy_clamp(next, 0, pixels - VEC_LANES);
            if (ahead && (next & (CVY_LINE - 1)) < VEC_LANES)
                gather_square(x + i, pitch, to + i * CVY_LINE + lane, VEC_LANES, ahead);
            else
                gather_square(x + i, pitch, to + i * CVY_LINE + lane, VEC_LANES, 0);
        }
    }
}

static void stage(const cvy_staging *s, int64_t ahead)
{
    const int64_t begin = cvy_clamp(-s->first, 0, s->pixels);
    const int64_t end = cvy_clamp(s->size - s->first, begin, s->pixels);
    const bool zeros = s->pad_mode == CONVOY_PAD_ZEROS || end - begin == s->pixels;
    if (!s->x || (zeros && begin == end)) {
        zero_lines(s->to, s->pixels);
        return;
    }
    const bool plain = s->dtype == CONVOY_F32 && s->channels == CVY_LINE;
    if (!zeros || (s->x_pitch.channel != 1 && (s->x_pitch.pixel != 1 || !plain))) {
        if (s->channels < CVY_LINE)
            zero_lines(s->to, s->pixels);
        cvy_stage_row(s);
        return;
    }
    const void *x =
        (const char *)s->x + (s->first + begin) * s->x_pitch.pixel * cvy_element_bytes(s->dtype);
    zero_lines(s->to, begin);
    if (!plain)
        convert_interleaved(x, s, s->to + begin * CVY_LINE, end - begin);
    else if (s->x_pitch.channel == 1)
        gather_interleaved(x, s->x_pitch.pixel, s->to + begin * CVY_LINE, end - begin, ahead);
    else
        gather_planar(x, s->x_pitch.channel, s->to + begin * CVY_LINE, end - begin, ahead);
    zero_lines(s->to + end * CVY_LINE, s->pixels - end);
}

CVY_INLINE vec load_sum(const float *sums, vec scale, vec bias)
{
    return vec_fma(vec_load(sums), scale, bias);
}

CVY_INLINE void finish_interleaved(const cvy_finishing *f, int64_t ahead, convoy_act act,
                                   bool has_residual)
{
    enum { VECTORS = CVY_LINE / VEC_LANES };
    const float *sums = f->sums, *const end = sums + f->pixels * CVY_LINE, *residual = f->residual;
    const int64_t y_pitch = f->y_pitch.pixel, residual_pitch = f->residual_pitch.pixel;
    const float alpha = f->alpha;
    vec scale[VECTORS], bias[VECTORS];
    CVY_UNROLL
    for (int v = 0; v < VECTORS; v++) {
        scale[v] = f->scale ? vec_load(f->scale + v * VEC_LANES) : vec_splat(1);
        bias[v] = f->bias ? vec_load(f->bias + v * VEC_LANES) : vec_zero();
    }
    for (float *y = f->y; sums < end; sums += CVY_LINE, y += y_pitch) {
        vec_prefetch_l2(y + ahead);
        if (has_residual)
            vec_prefetch_l2(residual + ahead);
        CVY_UNROLL
        for (int v = 0; v < VECTORS; v++) {
            vec value = load_sum(sums + v * VEC_LANES, scale[v], bias[v]);
            if (has_residual)
                value += vec_load(residual + v * VEC_LANES);
            vec_store(y + v * VEC_LANES, vec_activate(value, act, alpha));
        }
        if (has_residual)
            residual += residual_pitch;
    }
}

/* VEC_LANES channels from `lane` on, of `count` pixels from `pixel` on. */
CVY_INLINE void finish_square(const cvy_finishing *f, int lane, int64_t pixel, int count,
                              int64_t ahead, convoy_act act, bool has_residual)
{
    const vec scale = f->scale ? vec_load(f->scale + lane) : vec_splat(1);
    const vec bias = f->bias ? vec_load(f->bias + lane) : vec_zero();
    const int64_t y_pitch = f->y_pitch.channel, residual_pitch = f->residual_pitch.channel;
    const float *sums = f->sums + pixel * CVY_LINE + lane;
    const float *residual =
        has_residual ? (const float *)f->residual + lane * residual_pitch + pixel : NULL;
    float *y = (float *)f->y + lane * y_pitch + pixel;
    const float alpha = f->alpha;
    vec square[VEC_LANES];
    CVY_UNROLL
    for (int i = 0; i < VEC_LANES; i++)
        square[i] = i < count ? load_sum(sums + i * CVY_LINE, scale, bias) : vec_zero();
    vec_transpose(square);
    /* Loads go first: one would wait for an earlier store at the same place in another page. */
    if (has_residual) {
        CVY_UNROLL
        for (int c = 0; c < VEC_LANES; c++, residual += residual_pitch) {
            vec_prefetch_l2(residual + ahead);
            square[c] += vec_load_as(residual, CONVOY_F32, 0, count);
        }
    }
    CVY_UNROLL
    for (int c = 0; c < VEC_LANES; c++, y += y_pitch) {
        vec_prefetch_l2(y + ahead);
        vec_store_as(y, CONVOY_F32, 0, vec_activate_piecewise(square[c], act, alpha), count);
    }
}

CVY_INLINE void finish_planar(const cvy_finishing *f, int64_t ahead, convoy_act act,
                              bool has_residual)
{
    const int64_t head = ragged_head(f->y, f->y_pitch.channel, f->pixels);
    for (int lane = 0; lane < CVY_LINE; lane += VEC_LANES)
        for (int64_t pixel = 0, end = head ? head : VEC_LANES; pixel < f->pixels;
             pixel = end, end += VEC_LANES) {
            const int count = (int)(cvy_min(end, f->pixels) - pixel);
            if (count == VEC_LANES)
                finish_square(f, lane, pixel, VEC_LANES, ahead, act, has_residual);
            else
                finish_square(f, lane, pixel, count, ahead, act, has_residual);
        }
}

CVY_INLINE void finish_f32(const cvy_finishing *f, int64_t ahead, convoy_act act)
{
    if (f->y_pitch.channel == 1 && f->residual)
        finish_interleaved(f, ahead, act, true);
    else if (f->y_pitch.channel == 1)
        finish_interleaved(f, ahead, act, false);
    else if (f->residual)
        finish_planar(f, ahead, act, true);
    else
        finish_planar(f, ahead, act, false);
}

static void finish_activated(const cvy_finishing *f, int64_t ahead)
{
    if (f->act == CONVOY_ACT_LEAKY_RELU)
        finish_interleaved(f, ahead, CONVOY_ACT_LEAKY_RELU, f->residual != NULL);
    else if (f->act == CONVOY_ACT_GELU)
        finish_interleaved(f, ahead, CONVOY_ACT_GELU, f->residual != NULL);
    else if (f->act == CONVOY_ACT_SILU)
        finish_interleaved(f, ahead, CONVOY_ACT_SILU, f->residual != NULL);
    else
        finish_interleaved(f, ahead, f->act, f->residual != NULL);
}

/* Applies the whole epilogue in place, which leaves only the transposition. */
static void finish_planar_activated(const cvy_finishing *f, int64_t ahead)
{
    cvy_finishing step = *f;
    step.y = (float *)f->sums;
    step.y_pitch = f->sums_pitch;
    finish_activated(&step, 0);
    step.y = f->y;
    step.y_pitch = f->y_pitch;
    step.scale = step.bias = NULL;
    finish_planar(&step, ahead, CONVOY_ACT_NONE, false);
}

CVY_INLINE void finish_converted(const cvy_finishing *given, convoy_act act)
{
    const cvy_finishing f = *given;
    for (int lane = 0; lane < f.channels; lane += VEC_LANES) {
        const int count = vec_count(f.channels - lane);
        const vec scale = f.scale ? vec_load_part(f.scale + lane, count) : vec_splat(1);
        const vec bias = f.bias ? vec_load_part(f.bias + lane, count) : vec_zero();
        for (int64_t i = 0; i < f.pixels; i++) {
            vec value = load_sum(f.sums + i * CVY_LINE + lane, scale, bias);
            if (f.residual)
                value += vec_load_as(f.residual, f.dtype, i * f.residual_pitch.pixel + lane, count);
            vec_store_as(f.y, f.dtype, i * f.y_pitch.pixel + lane,
                         vec_activate(value, act, f.alpha), count);
        }
    }
}

static void finish(const cvy_finishing *f, int64_t ahead)
{
    const bool planar = f->y_pitch.channel != 1;
    const cvy_pitch *other = f->residual ? &f->residual_pitch : &f->y_pitch;
    const bool interleaved = !planar && other->channel == 1;
    const bool plain = f->dtype == CONVOY_F32 && f->channels == CVY_LINE &&
                       (interleaved || (planar && f->y_pitch.pixel == 1 && other->pixel == 1));
    if (plain && f->act == CONVOY_ACT_NONE)
        finish_f32(f, ahead, CONVOY_ACT_NONE);
    else if (plain && f->act == CONVOY_ACT_RELU)
        finish_f32(f, ahead, CONVOY_ACT_RELU);
    else if (plain && !planar)
        finish_activated(f, ahead);
    else if (plain && !f->residual)
        finish_planar_activated(f, ahead);
    else if (interleaved && f->act == CONVOY_ACT_RELU)
        finish_converted(f, CONVOY_ACT_RELU);
    else if (interleaved)
        finish_converted(f, f->act);
    else
        cvy_finish_row(f);
}

const cvy_edge_kernels CVY_ISA_NAME(cvy_winograd_edges) = {stage, finish};
