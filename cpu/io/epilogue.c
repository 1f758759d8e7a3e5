/* The epilogue: a matrix of sums into y. Compiled once for each instruction set. */

/* An activation is one long chain, so several must be interleaved to keep the vector units busy. */
#if !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "core/arith.h"
#include "cpu/io/activation.h"
#include "cpu/io/copy.h"
#include "cpu/io/paths.h"

enum { CHAINS = 4, PATCH_LINES = 16, PATCH_LENGTH = 64 };

/* Element i of a line lies at line * pitch + i * step. */
typedef struct {
    const void *data;
    convoy_dtype dtype;
    int64_t pitch, step;
} operand;

/* A job as lines that vectors run along. */
typedef struct {
    operand sums, factor, residual, y;
    const float *scale, *bias, *slope;
    int64_t lines, length;
    bool along_channels; /* else a line is one channel */
    const cvy_activation *activation;
    int64_t sums_ahead;
} line_set;

/* What an inlined copy may assume. Plain operands are f32 with a step of 1, and lack a factor. */
typedef struct {
    bool plain, clamps, along_channels;
} form;

/* `count` vectors from (line, i), side by side or, with `stacked`, in successive lines. */
typedef struct {
    int64_t line, i;
    int count, lanes;
    bool stacked;
} group;

CVY_INLINE int64_t index_of(const operand *o, group g, int k)
{
    return g.line * o->pitch + g.i + k * (g.stacked ? o->pitch : VEC_LANES);
}

CVY_INLINE void load_group(form f, const operand *o, group g, vec *v)
{
    if (!f.plain && o->step == 0) {
        CVY_UNROLL
        for (int k = 0; k < g.count; k++)
            v[k] = vec_splat(cvy_load(o->data, o->dtype, (g.line + k * g.stacked) * o->pitch));
    } else if (f.plain || o->dtype == CONVOY_F32) {
        CVY_UNROLL
        for (int k = 0; k < g.count; k++)
            v[k] = vec_load_as(o->data, CONVOY_F32, index_of(o, g, k), g.lanes);
    } else {
        CVY_UNROLL
        for (int k = 0; k < g.count; k++)
            v[k] = vec_load_as(o->data, o->dtype, index_of(o, g, k), g.lanes);
    }
}

CVY_INLINE vec channel_term(form f, const float *terms, group g, int k, float absent)
{
    if (!terms)
        return vec_splat(absent);
    if (!f.along_channels)
        return vec_splat(terms[g.line + k * g.stacked]);
    return vec_load_as(terms, CONVOY_F32, g.i + k * !g.stacked * VEC_LANES, g.lanes);
}

static __attribute__((noinline)) vec activate_one(vec v, const cvy_activation *a)
{
    vec_activate_all(&v, 1, a);
    return v;
}

CVY_INLINE void prefetch_group(const operand *o, group g, int64_t ahead)
{
    if (g.stacked && g.i % CVY_LINE_FLOATS != 0)
        return;
    CVY_UNROLL
    for (int k = 0; k < g.count; k += g.stacked ? 1 : CVY_LINE_FLOATS / VEC_LANES)
        vec_prefetch_l2((const float *)o->data + index_of(o, g, k) + ahead);
}

CVY_INLINE void run_group(form f, const line_set *s, const cvy_activation *a, group g)
{
    vec v[CHAINS], other[CHAINS];
    if (f.plain && s->sums_ahead)
        prefetch_group(&s->sums, g, s->sums_ahead);
    load_group(f, &s->sums, g, v);
    CVY_UNROLL
    for (int k = 0; k < g.count; k++) /* unlike +0, -0 leaves every sum as it is */
        v[k] = vec_fma(v[k], channel_term(f, s->scale, g, k, 1),
                       channel_term(f, s->bias, g, k, -0.0f));
    if (!f.plain && s->factor.data) {
        load_group(f, &s->factor, g, other);
        CVY_UNROLL
        for (int k = 0; k < g.count; k++)
            v[k] *= other[k];
    }
    if (s->residual.data) {
        load_group(f, &s->residual, g, other);
        CVY_UNROLL
        for (int k = 0; k < g.count; k++)
            v[k] += other[k];
    }
    if (f.clamps) {
        CVY_UNROLL
        for (int k = 0; k < g.count; k++)
            v[k] = vec_clamp(v[k], a->low, a->high);
    } else if (a->act == CONVOY_ACT_PRELU) {
        CVY_UNROLL
        for (int k = 0; k < g.count; k++)
            v[k] = vec_leak(v[k], channel_term(f, s->slope, g, k, 0));
    } else if (g.count > 1) {
        vec_activate_all(v, g.count, a);
    } else {
        v[0] = activate_one(v[0], s->activation);
    }
    CVY_UNROLL
    for (int k = 0; k < g.count; k++)
        vec_store_as((void *)s->y.data, f.plain ? CONVOY_F32 : s->y.dtype, index_of(&s->y, g, k),
                     v[k], g.lanes);
}

/* What is left of a line after its whole groups is taken from CHAINS lines at once. */
CVY_INLINE void run_lines_as(form f, const line_set *given)
{
    const line_set s = *given;
    const cvy_activation a = *s.activation;
    const int64_t grouped = s.length & -(CHAINS * VEC_LANES);
    for (int64_t first = 0; first < s.lines; first += CHAINS) {
        const int64_t end = cvy_min(first + CHAINS, s.lines);
        for (int64_t line = first; grouped > 0 && line < end; line++)
            for (int64_t i = 0; i < grouped; i += CHAINS * VEC_LANES)
                run_group(f, &s, &a, (group){line, i, CHAINS, VEC_LANES, false});
        for (int64_t i = grouped; i < s.length; i += VEC_LANES) {
            const int lanes = vec_count(s.length - i);
            if (f.plain && end - first == CHAINS && (VEC_MASKS_ARE_FAST || lanes == VEC_LANES))
                run_group(f, &s, &a,
                          (group){first, i, CHAINS, VEC_MASKS_ARE_FAST ? lanes : VEC_LANES, true});
            else
                for (int64_t line = first; line < end; line++)
                    run_group(f, &s, &a, (group){line, i, 1, lanes, false});
        }
    }
}

static bool is_plain(const operand *o)
{
    return !o->data || (o->dtype == CONVOY_F32 && o->step == 1);
}

/* Steps are 1, or 0 in what is read. */
static void run_lines(const line_set *s)
{
    const bool plain =
        is_plain(&s->sums) && is_plain(&s->residual) && is_plain(&s->y) && !s->factor.data;
    if (!plain)
        run_lines_as((form){false, false, s->along_channels}, s);
    else if (!cvy_act_clamps(s->activation->act))
        run_lines_as((form){true, false, s->along_channels}, s);
    else if (s->along_channels)
        run_lines_as((form){true, true, true}, s);
    else
        run_lines_as((form){true, true, false}, s);
}

static operand operand_from(operand o, int64_t line, int64_t i)
{
    if (o.data)
        o.data = (const char *)o.data + (line * o.pitch + i * o.step) * cvy_element_bytes(o.dtype);
    return o;
}

static void gather(operand *o, const line_set *s, float *patch)
{
    if (o->step <= 1)
        return;
    cvy_copy_matrix(&(cvy_matrix_copy){o->data, o->pitch, o->step, patch, PATCH_LENGTH, s->lines,
                                       s->length, false},
                    o->dtype);
    *o = (operand){patch, CONVOY_F32, PATCH_LENGTH, 1};
}

static void scatter(const operand *o, const line_set *s, const float *patch)
{
    void *const y = (void *)o->data;
    if (o->dtype == CONVOY_F32 && o->pitch == 1 && s->lines > 1) {
        cvy_copy_matrix(
            &(cvy_matrix_copy){patch, 1, PATCH_LENGTH, y, o->step, s->length, s->lines, false},
            CONVOY_F32);
        return;
    }
    for (int64_t line = 0; line < s->lines; line++)
        if (o->dtype == CONVOY_F32)
            copy_spaced((float *)y + line * o->pitch, o->step, patch, CONVOY_F32,
                        line * PATCH_LENGTH, 1, s->length);
        else
            for (int64_t i = 0; i < s->length; i++)
                cvy_store(y, o->dtype, line * o->pitch + i * o->step,
                          patch[line * PATCH_LENGTH + i]);
}

/* Operands that are not contiguous along the lines pass through buffers. */
static void run_patch(const line_set *all, int64_t line, int64_t i)
{
    _Alignas(vec) float patches[3][PATCH_LINES * PATCH_LENGTH];
    const int64_t channel = all->along_channels ? i : line;
    const operand y = operand_from(all->y, line, i);
    line_set s = {operand_from(all->sums, line, i),
                  operand_from(all->factor, line, i),
                  operand_from(all->residual, line, i),
                  y.step == 1 ? y : (operand){patches[0], CONVOY_F32, PATCH_LENGTH, 1},
                  cvy_terms_from(all->scale, channel),
                  cvy_terms_from(all->bias, channel),
                  cvy_terms_from(all->slope, channel),
                  cvy_min(PATCH_LINES, all->lines - line),
                  cvy_min(PATCH_LENGTH, all->length - i),
                  all->along_channels,
                  all->activation,
                  0};
    gather(&s.sums, &s, patches[0]);
    gather(&s.factor, &s, patches[1]);
    gather(&s.residual, &s, patches[2]);
    run_lines(&s);
    if (y.step != 1)
        scatter(&y, &s, patches[0]);
}

/* Vectors follow y's contiguous axis unless that is very short, or else the sums'. */
static bool runs_along_channels(const cvy_epilogue_job *job)
{
    if (job->channels == 1 || job->pixels == 1)
        return job->pixels == 1;
    if (job->sums.pitch.pixel == 1 &&
        job->channels < (job->y.dtype == CONVOY_F32 ? VEC_LANES : LEAST_TO_TRANSPOSE))
        return false;
    if (job->channels <= VEC_LANES / 4 && job->pixels >= VEC_LANES)
        return false;
    if (job->y.pitch.channel == 1 || job->y.pitch.pixel == 1)
        return job->y.pitch.channel == 1;
    return job->sums.pitch.channel == 1;
}

static operand operand_of(const cvy_io_matrix *m, bool along_channels)
{
    if (!m->data)
        return (operand){0};
    return along_channels ? (operand){m->data, m->dtype, m->pitch.pixel, m->pitch.channel}
                          : (operand){m->data, m->dtype, m->pitch.channel, m->pitch.pixel};
}

static bool only_copies(const cvy_epilogue_job *job)
{
    return !job->scale && !job->bias && !job->factor.data && !job->residual.data &&
           job->activation.act == CONVOY_ACT_NONE;
}

void cvy_run_epilogue(const cvy_epilogue_job *job)
{
    if (cvy_try_blocked_epilogue(job))
        return;
    const bool along = runs_along_channels(job);
    const line_set s = {operand_of(&job->sums, along),
                        operand_of(&job->factor, along),
                        operand_of(&job->residual, along),
                        operand_of(&job->y, along),
                        job->scale,
                        job->bias,
                        job->slope,
                        along ? job->pixels : job->channels,
                        along ? job->channels : job->pixels,
                        along,
                        &job->activation,
                        job->sums_ahead};
    if (s.y.step == 1 && s.sums.step <= 1 && s.factor.step <= 1 && s.residual.step <= 1)
        run_lines(&s);
    else if (is_plain(&s.y) && only_copies(job))
        cvy_copy_matrix(&(cvy_matrix_copy){s.sums.data, s.sums.pitch, s.sums.step,
                                           (float *)s.y.data, s.y.pitch, s.lines, s.length, false},
                        s.sums.dtype);
    else
        for (int64_t line = 0; line < s.lines; line += PATCH_LINES)
            for (int64_t i = 0; i < s.length; i += PATCH_LENGTH)
                run_patch(&s, line, i);
}

const cvy_io_ops CVY_ISA_NAME(cvy_io) = {cvy_load_row, cvy_load_blocked_row, cvy_run_epilogue,
                                         cvy_add_moments};
