/* The epilogue: one row of sums into y. Compiled once for each instruction set. */
#include "core/arith.h"
#include "cpu/rows/copy.h"
#include "cpu/rows/rows.h"
#include "cpu/simd/activation.h"

/* Lines that are contiguous in the sums, the residual and y. */
typedef struct {
    const float *sums, *scale, *bias;
    const void *residual;
    void *y;
    int64_t sums_line, residual_line, y_line;
    int64_t lines, length;
    convoy_dtype residual_dtype, y_dtype;
    bool along_channels; /* else a line is one channel */
    float alpha;
} line_set;

CVY_INLINE void finish_vector(const line_set *s, convoy_act act, int64_t line, int64_t i, int count,
                              vec scale, vec bias)
{
    const vec sum = vec_load_as(s->sums, CONVOY_F32, line * s->sums_line + i, count);
    if (s->along_channels && s->scale)
        scale = vec_load_as(s->scale, CONVOY_F32, i, count);
    if (s->along_channels && s->bias)
        bias = vec_load_as(s->bias, CONVOY_F32, i, count);
    vec value = vec_fma(sum, scale, bias);
    if (s->residual)
        value += vec_load_as(s->residual, s->residual_dtype, line * s->residual_line + i, count);
    vec_store_as(s->y, s->y_dtype, line * s->y_line + i, vec_activate(value, act, s->alpha), count);
}

/* Elements [begin, end) of each line; `whole` promises whole vectors. */
CVY_INLINE void finish_range(line_set s, convoy_act act, int64_t begin, int64_t end, bool whole)
{
    for (int64_t line = 0; line < s.lines; line++) {
        const vec scale = vec_splat(s.scale && !s.along_channels ? s.scale[line] : 1);
        const vec bias = vec_splat(s.bias && !s.along_channels ? s.bias[line] : 0);
        for (int64_t i = begin; i < end; i += VEC_LANES)
            finish_vector(&s, act, line, i, whole ? VEC_LANES : vec_count(end - i), scale, bias);
    }
}

static void finish_whole_f32(line_set s, convoy_act act, int64_t end)
{
    s.residual_dtype = s.y_dtype = CONVOY_F32;
    if (act == CONVOY_ACT_NONE)
        finish_range(s, CONVOY_ACT_NONE, 0, end, true);
    else if (act == CONVOY_ACT_RELU)
        finish_range(s, CONVOY_ACT_RELU, 0, end, true);
    else if (act == CONVOY_ACT_GELU)
        finish_range(s, CONVOY_ACT_GELU, 0, end, true);
    else if (act == CONVOY_ACT_SILU)
        finish_range(s, CONVOY_ACT_SILU, 0, end, true);
    else
        finish_range(s, act, 0, end, true);
}

static void finish_lines(const line_set *s, convoy_act act)
{
    const bool f32 = s->y_dtype == CONVOY_F32 && s->residual_dtype == CONVOY_F32;
    const int64_t whole = f32 ? s->length & -VEC_LANES : 0;
    if (whole > 0)
        finish_whole_f32(*s, act, whole);
    if (whole < s->length)
        finish_range(*s, act, whole, s->length, false);
}

enum { PATCH_LINES = 16, PATCH_LENGTH = 64 };

/* The distances between neighbours within a line of the sums, the residual and y. */
typedef struct {
    int64_t sums, residual, y;
} line_steps;

/* At most PATCH_LINES by PATCH_LENGTH: what is not contiguous passes through a buffer. */
static void finish_patch(line_set s, line_steps step, convoy_act act)
{
    _Alignas(vec) float sums[PATCH_LINES * PATCH_LENGTH], residual[PATCH_LINES * PATCH_LENGTH];
    if (step.sums != 1) {
        cvy_copy_matrix(&(cvy_matrix_copy){s.sums, s.sums_line, step.sums, sums, PATCH_LENGTH,
                                           s.lines, s.length, false},
                        CONVOY_F32);
        s.sums = sums;
        s.sums_line = PATCH_LENGTH;
    }
    if (step.residual != 1) {
        cvy_copy_matrix(&(cvy_matrix_copy){s.residual, s.residual_line, step.residual, residual,
                                           PATCH_LENGTH, s.lines, s.length, false},
                        s.residual_dtype);
        s.residual = residual;
        s.residual_line = PATCH_LENGTH;
        s.residual_dtype = CONVOY_F32;
    }
    if (step.y == 1) {
        finish_lines(&s, act);
        return;
    }
    line_set buffered = s;
    buffered.y = sums;
    buffered.y_line = PATCH_LENGTH;
    buffered.y_dtype = CONVOY_F32;
    finish_lines(&buffered, act);
    if (s.y_dtype == CONVOY_F32 && s.y_line == 1 && s.lines > 1) {
        cvy_copy_matrix(
            &(cvy_matrix_copy){sums, 1, PATCH_LENGTH, s.y, step.y, s.length, s.lines, false},
            CONVOY_F32);
        return;
    }
    for (int64_t line = 0; line < s.lines; line++)
        if (s.y_dtype == CONVOY_F32)
            copy_spaced((float *)s.y + line * s.y_line, step.y, sums, CONVOY_F32,
                        line * PATCH_LENGTH, 1, s.length);
        else
            for (int64_t i = 0; i < s.length; i++)
                cvy_store(s.y, s.y_dtype, line * s.y_line + i * step.y,
                          sums[line * PATCH_LENGTH + i]);
}

static void finish_patches(const line_set *all, line_steps step, convoy_act act)
{
    const int64_t bytes = cvy_element_bytes(all->y_dtype);
    for (int64_t line = 0; line < all->lines; line += PATCH_LINES)
        for (int64_t i = 0; i < all->length; i += PATCH_LENGTH) {
            line_set s = *all;
            const int64_t channel = s.along_channels ? i : line;
            s.lines = cvy_min(PATCH_LINES, s.lines - line);
            s.length = cvy_min(PATCH_LENGTH, s.length - i);
            s.sums += line * s.sums_line + i * step.sums;
            s.y = (char *)s.y + (line * s.y_line + i * step.y) * bytes;
            if (s.residual)
                s.residual =
                    (const char *)s.residual + (line * s.residual_line + i * step.residual) * bytes;
            s.scale = s.scale ? s.scale + channel : NULL;
            s.bias = s.bias ? s.bias + channel : NULL;
            finish_patch(s, step, act);
        }
}

/* Vectors follow y's contiguous axis unless that is very short, or else the sums'. */
static bool runs_along_channels(const cvy_finishing *f)
{
    if (f->channels == 1 || f->pixels == 1)
        return f->pixels == 1;
    if (f->sums_pitch.pixel == 1 &&
        f->channels < (f->dtype == CONVOY_F32 ? VEC_LANES : LEAST_TO_TRANSPOSE))
        return false;
    if (f->channels <= VEC_LANES / 4 && f->pixels >= VEC_LANES)
        return false;
    if (f->y_pitch.channel == 1 || f->y_pitch.pixel == 1)
        return f->y_pitch.channel == 1;
    return f->sums_pitch.channel == 1;
}

void cvy_finish_row(const cvy_finishing *f)
{
    const bool along = runs_along_channels(f);
    const line_set lines = {
        .sums = f->sums,
        .scale = f->scale,
        .bias = f->bias,
        .residual = f->residual,
        .y = f->y,
        .sums_line = along ? f->sums_pitch.pixel : f->sums_pitch.channel,
        .residual_line = along ? f->residual_pitch.pixel : f->residual_pitch.channel,
        .y_line = along ? f->y_pitch.pixel : f->y_pitch.channel,
        .lines = along ? f->pixels : f->channels,
        .length = along ? f->channels : f->pixels,
        .residual_dtype = f->dtype,
        .y_dtype = f->dtype,
        .along_channels = along,
        .alpha = f->alpha,
    };
    const line_steps step = {
        along ? f->sums_pitch.channel : f->sums_pitch.pixel,
        !f->residual ? 1
        : along      ? f->residual_pitch.channel
                     : f->residual_pitch.pixel,
        along ? f->y_pitch.channel : f->y_pitch.pixel,
    };
    if (step.sums == 1 && step.residual == 1 && step.y == 1)
        finish_lines(&lines, f->act);
    else
        finish_patches(&lines, step, f->act);
}

const cvy_row_ops CVY_ISA_NAME(cvy_rows) = {cvy_stage_row, cvy_finish_row};
