/* Hands each window's dy to its inputs. Compiled once for each instruction set. */
#include "cpu/gradient/unpool.h"
#include "cpu/simd/vector.h"

enum { LINE = CVY_GRADIENT_LINE, MOST_VECTORS = CVY_WIDE_PITCH / VEC_LANES };

/* What a copy of the loops is compiled for. */
typedef struct {
    bool maximum, staged;
    int pitch;
} form;

typedef struct {
    int64_t first, end;
} range;

/* A window along one axis: its first input, and its taps within x and within the box. */
typedef struct {
    int64_t start, divisor;
    range inside, owned;
} reach;

typedef struct {
    const cvy_unpool_task *task;
    cvy_pixel_box windows, inputs;
    reach axis[CVY_AXES]; /* of the window in hand */
} visit;

CVY_INLINE range taps_within(const cvy_problem *p, int a, int64_t start, int64_t low, int64_t end)
{
    const int64_t step = p->dilation[a], first = cvy_max(low - start, 0), last = end - start;
    if (step == 1)
        return (range){first, cvy_min(last, p->kernel[a])};
    return (range){cvy_ceil_div(first, step), cvy_min(cvy_ceil_div(last, step), p->kernel[a])};
}

CVY_INLINE reach reach_of(const cvy_unpool_task *t, int a, int64_t window)
{
    const cvy_problem *p = t->problem;
    const int64_t start = window * p->stride[a] - p->pad[a];
    const range inside = taps_within(p, a, start, 0, p->in[a]);
    const range counted =
        p->count_pad ? taps_within(p, a, start, -p->pad[a], p->in[a] + p->pad_end[a]) : inside;
    return (reach){start, counted.end - counted.first, inside,
                   taps_within(p, a, start, t->box.first[a], t->box.first[a] + t->box.size[a])};
}

/* The index of a pixel of a staged box. */
CVY_INLINE int64_t offset_in(const cvy_pixel_box *box, int64_t d, int64_t h, int64_t w)
{
    return ((d - box->first[CVY_D]) * box->size[CVY_H] + h - box->first[CVY_H]) * box->size[CVY_W] +
           w - box->first[CVY_W];
}

static const float *stage_pixel(const cvy_unpool_task *t, const cvy_images *from, int64_t d,
                                int64_t h, int64_t w, float *line)
{
    const cvy_pixel_box pixel = {t->box.image, 1,         t->box.channel, t->box.channels,
                                 {d, h, w},    {1, 1, 1}, {1, 1, 1}};
    cvy_stage_pixels(from, &pixel, line, LINE);
    return line;
}

/* Taps are numbered in floats, which hold all 2^24 of them. */
CVY_INLINE float tap_number(const cvy_problem *p, int64_t d, int64_t h, int64_t w)
{
    return (float)((d * p->kernel[CVY_H] + h) * p->kernel[CVY_W] + w);
}

/* PyTorch's rule: the first of equal maxima wins, but the last NaN. */
CVY_INLINE void find_winners(const visit *v, vec winner[MOST_VECTORS], form f)
{
    const int vectors = f.pitch / VEC_LANES;
    const cvy_unpool_task *t = v->task;
    const int64_t *step = t->problem->dilation;
    const reach *r = v->axis;
    vec best[MOST_VECTORS];
    float line[LINE];
    CVY_UNROLL
    for (int i = 0; i < vectors; i++) {
        best[i] = vec_splat(-INFINITY);
        winner[i] = vec_splat(tap_number(t->problem, r[CVY_D].inside.first, r[CVY_H].inside.first,
                                         r[CVY_W].inside.first));
    }
    for (int64_t td = r[CVY_D].inside.first; td < r[CVY_D].inside.end; td++)
        for (int64_t th = r[CVY_H].inside.first; th < r[CVY_H].inside.end; th++) {
            const int64_t d = r[CVY_D].start + td * step[CVY_D],
                          h = r[CVY_H].start + th * step[CVY_H];
            const int64_t row = offset_in(&v->inputs, d, h, 0);
            vec number = vec_splat(tap_number(t->problem, td, th, r[CVY_W].inside.first));
            for (int64_t tw = r[CVY_W].inside.first; tw < r[CVY_W].inside.end; tw++, number += 1) {
                const int64_t w = r[CVY_W].start + tw * step[CVY_W];
                const float *x = f.staged ? t->staged_x + (row + w) * f.pitch
                                          : stage_pixel(t, &t->x, d, h, w, line);
                CVY_UNROLL
                for (int i = 0; i < vectors; i++) {
                    const vec value = vec_load(x + i * VEC_LANES);
                    const vec_mask larger = vec_less(best[i], value), nan = vec_is_nan(value);
                    winner[i] = vec_select(nan, number, vec_select(larger, number, winner[i]));
                    best[i] = vec_select(nan, value, vec_at_least(best[i], value));
                }
            }
        }
}

CVY_INLINE void add_window(const visit *v, const float *dy, form f)
{
    const int vectors = f.pitch / VEC_LANES;
    const bool maximum = f.maximum;
    const cvy_unpool_task *t = v->task;
    const int64_t *step = t->problem->dilation;
    const reach *r = v->axis;
    const float share =
        maximum ? 1 : 1 / (float)(r[CVY_D].divisor * r[CVY_H].divisor * r[CVY_W].divisor);
    vec winner[MOST_VECTORS] = {0}, gift[MOST_VECTORS];
    if (maximum)
        find_winners(v, winner, f);
    CVY_UNROLL
    for (int i = 0; i < vectors; i++)
        gift[i] = vec_load(dy + i * VEC_LANES) * share;
    for (int64_t td = r[CVY_D].owned.first; td < r[CVY_D].owned.end; td++)
        for (int64_t th = r[CVY_H].owned.first; th < r[CVY_H].owned.end; th++) {
            const int64_t first = r[CVY_W].owned.first, along = step[CVY_W] * f.pitch;
            float *sums = t->sums + f.pitch * offset_in(&t->box, r[CVY_D].start + td * step[CVY_D],
                                                        r[CVY_H].start + th * step[CVY_H],
                                                        r[CVY_W].start + first * step[CVY_W]);
            vec number = vec_splat(tap_number(t->problem, td, th, first));
            for (int64_t left = r[CVY_W].owned.end - first; left > 0;
                 left--, sums += along, number += 1) {
                CVY_UNROLL
                for (int i = 0; i < vectors; i++) {
                    const vec term =
                        maximum ? vec_select(vec_less(vec_abs(winner[i] - number), vec_splat(1)),
                                             gift[i], vec_zero())
                                : gift[i];
                    vec_store(sums + i * VEC_LANES, vec_load(sums + i * VEC_LANES) + term);
                }
            }
        }
}

CVY_INLINE bool touches_box(const reach *r)
{
    return r->owned.first < r->owned.end;
}

CVY_INLINE void add_windows(visit v, form f)
{
    const cvy_unpool_task *t = v.task;
    const int64_t *first = v.windows.first, *size = v.windows.size;
    float line[LINE];
    for (int64_t d = first[CVY_D]; d < first[CVY_D] + size[CVY_D]; d++)
        for (int64_t h = first[CVY_H]; h < first[CVY_H] + size[CVY_H]; h++) {
            v.axis[CVY_D] = reach_of(t, CVY_D, d);
            v.axis[CVY_H] = reach_of(t, CVY_H, h);
            if (!touches_box(&v.axis[CVY_D]) || !touches_box(&v.axis[CVY_H]))
                continue;
            const int64_t row = offset_in(&v.windows, d, h, 0);
            for (int64_t w = first[CVY_W]; w < first[CVY_W] + size[CVY_W]; w++) {
                v.axis[CVY_W] = reach_of(t, CVY_W, w);
                if (touches_box(&v.axis[CVY_W]))
                    add_window(&v,
                               f.staged ? t->staged_dy + (row + w) * f.pitch
                                        : stage_pixel(t, &t->dy, d, h, w, line),
                               f);
            }
        }
}

static void sum(const cvy_unpool_task *t)
{
    const cvy_problem *p = t->problem;
    const bool maximum = p->op == CONVOY_OP_MAXPOOL;
    visit v = {t, .windows = t->box, .inputs = t->box};
    memset(t->sums, 0, (size_t)(cvy_box_pixels(&t->box) * t->pitch) * sizeof(float));
    for (int a = 0; a < CVY_AXES; a++) {
        const int64_t extent = (p->kernel[a] - 1) * p->dilation[a],
                      low = t->box.first[a] + p->pad[a];
        const int64_t first = cvy_max(cvy_ceil_div(low - extent, p->stride[a]), 0);
        const int64_t last = cvy_min((low + t->box.size[a] - 1) / p->stride[a], p->out[a] - 1);
        v.windows.first[a] = first;
        v.windows.size[a] = last - first + 1;
        v.inputs.first[a] = cvy_max(first * p->stride[a] - p->pad[a], 0);
        v.inputs.size[a] =
            cvy_min(last * p->stride[a] - p->pad[a] + extent + 1, p->in[a]) - v.inputs.first[a];
        if (last < first || v.inputs.size[a] <= 0)
            return;
    }
    if (!t->staged_dy) {
        add_windows(v, (form){maximum, false, LINE});
        return;
    }
    cvy_stage_pixels(&t->dy, &v.windows, t->staged_dy, t->pitch);
    if (maximum)
        cvy_stage_pixels(&t->x, &v.inputs, t->staged_x, t->pitch);
    if (maximum && t->pitch == LINE)
        add_windows(v, (form){true, true, LINE});
    else if (maximum)
        add_windows(v, (form){true, true, CVY_WIDE_PITCH});
    else if (t->pitch == LINE)
        add_windows(v, (form){false, true, LINE});
    else
        add_windows(v, (form){false, true, CVY_WIDE_PITCH});
}

const cvy_unpool_ops CVY_ISA_NAME(cvy_unpool) = {sum};
