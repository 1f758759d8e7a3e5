/* The weight gradient of a depthwise layer whose f32 tensors have their channels last. Such a layer
 * waits for memory, so nothing is staged: taps on the padding are left out instead. Compiled once
 * for each instruction set. */
#include "cpu/gradient/task.h"
#include "cpu/simd/lanes.h"

enum { LINE = CVY_GRADIENT_LINE, MOST_TAPS = 9 /* a pointer for each */ };

/* Neighbouring pixels of a row, and some taps that meet the field at all of them. */
typedef struct {
    const float *field[MOST_TAPS], *walked;
    float *sums[MOST_TAPS];
    int64_t field_step, walked_step, pixels, channels;
    cvy_fetch_list *list;
    int64_t fetches; /* for each pixel of each vector */
} run;

CVY_INLINE void add_vector(const run *r, int64_t channel, int64_t done, int taps)
{
    vec sum[MOST_TAPS] = {0};
    const float *field[MOST_TAPS], *walked = r->walked + channel;
    CVY_UNROLL
    for (int tap = 0; tap < taps; tap++)
        field[tap] = r->field[tap] + channel;
    cvy_fetch_list *list = r->list;
    const char *const *fetch = list->lines + list->next;
    int64_t fetching = r->fetches ? cvy_min(r->pixels * r->fetches, list->count - list->next) : 0;
    list->next += fetching;
    for (int64_t left = r->pixels, at = 0; left > 0;
         left--, at += r->field_step, walked += r->walked_step) {
        for (int64_t i = cvy_min(r->fetches, fetching); i > 0; i--, fetching--)
            vec_prefetch_l2(*fetch++);
        const vec b = vec_load(walked);
        CVY_UNROLL
        for (int tap = 0; tap < taps; tap++)
            sum[tap] = vec_fma(vec_load(field[tap] + at), b, sum[tap]);
    }
    const vec_mask fresh = vec_lanes_inside(channel - done, VEC_LANES);
    CVY_UNROLL
    for (int tap = 0; tap < taps; tap++) {
        float *sums = r->sums[tap] + channel;
        vec_store(sums, vec_load(sums) + vec_select(fresh, sum[tap], vec_zero()));
    }
}

/* The last vector moves back to fit. */
#define KERNEL(taps)                                                                               \
    static void taps_##taps(const run *r)                                                          \
    {                                                                                              \
        for (int64_t done = 0; done < r->channels; done += VEC_LANES)                              \
            add_vector(r, cvy_min(done, r->channels - VEC_LANES), done, taps);                     \
    }
#define NAME(taps) taps_##taps,
#define ALL(each) each(1) each(2) each(3) each(4) each(5) each(6) each(7) each(8) each(9)

ALL(KERNEL)
static void (*const kernels[MOST_TAPS])(const run *) = {ALL(NAME)};

/* The task's taps that meet the field at a walked pixel. */
typedef struct {
    int64_t start;      /* the field's pixel at the task's first tap */
    int64_t first, end; /* taps */
} window;

static window window_at(const cvy_dw_work *t, int a, int64_t pixel)
{
    const cvy_correlation *c = &t->scheme->c;
    const int64_t step = c->dilation[a],
                  start = pixel * c->stride[a] + t->tap[a] * step - c->pad[a];
    if (start >= 0 && start + (t->taps[a] - 1) * step < c->field.size[a])
        return (window){start, 0, t->taps[a]};
    return (window){start, cvy_max(cvy_ceil_div(-start, step), 0),
                    cvy_min(cvy_ceil_div(c->field.size[a] - start, step), t->taps[a])};
}

/* The sums are [tap][channel], in whole lines. */
static int64_t tap_floats(const cvy_dw_work *t)
{
    return cvy_lines_of(t->columns) * LINE;
}

static void add_run(const cvy_dw_work *t, run r, const float *image, const window w[CVY_AXES])
{
    const int64_t *dilation = t->scheme->c.dilation, *stride = t->field.strides.axis;
    float *sums = t->scratch + t->scheme->scratch.sums;
    int taps = 0;
    for (int64_t d = w[CVY_D].first; d < w[CVY_D].end; d++)
        for (int64_t h = w[CVY_H].first; h < w[CVY_H].end; h++)
            for (int64_t i = w[CVY_W].first; i < w[CVY_W].end; i++) {
                r.field[taps] = image + (w[CVY_D].start + d * dilation[CVY_D]) * stride[CVY_D] +
                                (w[CVY_H].start + h * dilation[CVY_H]) * stride[CVY_H] +
                                (w[CVY_W].start + i * dilation[CVY_W]) * stride[CVY_W];
                r.sums[taps] =
                    sums + ((d * t->taps[CVY_H] + h) * t->taps[CVY_W] + i) * tap_floats(t);
                if (++taps == MOST_TAPS) {
                    kernels[MOST_TAPS - 1](&r);
                    taps = 0;
                }
            }
    if (taps > 0)
        kernels[taps - 1](&r);
}

static void add_row(const cvy_dw_work *t, const cvy_pixel_box *row, run r)
{
    const cvy_correlation *c = &t->scheme->c;
    const cvy_strides *s = &t->walked.strides;
    const float *image =
        (const float *)t->field.data + row->image * t->field.strides.image + row->channel;
    const float *walked = (const float *)t->walked.data + row->image * s->image + row->channel +
                          row->first[CVY_D] * s->axis[CVY_D] + row->first[CVY_H] * s->axis[CVY_H];
    const int64_t end = row->first[CVY_W] + row->size[CVY_W];
    window w[] = {
        window_at(t, CVY_D, row->first[CVY_D]), window_at(t, CVY_H, row->first[CVY_H]), {0}};
    for (int64_t pixel = row->first[CVY_W]; pixel < end; pixel += r.pixels) {
        w[CVY_W] = window_at(t, CVY_W, pixel);
        const int64_t room =
            c->field.size[CVY_W] - 1 - w[CVY_W].start - (w[CVY_W].end - 1) * c->dilation[CVY_W];
        const bool whole = w[CVY_W].first == 0 && w[CVY_W].end == t->taps[CVY_W];
        r.pixels =
            whole ? cvy_min(cvy_min(room / c->stride[CVY_W] + 1, end - pixel), t->scheme->depth)
                  : 1;
        r.walked = walked + pixel * s->axis[CVY_W];
        add_run(t, r, image, w);
    }
}

static void add(cvy_dw_work *t, const cvy_pixel_box *block, bool first)
{
    const int64_t taps = cvy_volume(t->taps);
    if (first)
        memset(t->scratch + t->scheme->scratch.sums, 0,
               (size_t)(taps * tap_floats(t)) * sizeof(float));
    const int64_t steps =
        cvy_box_pixels(block) * cvy_ceil_div(t->columns, VEC_LANES) * cvy_ceil_div(taps, MOST_TAPS);
    const run r = {.field_step = t->scheme->c.stride[CVY_W] * t->field.strides.axis[CVY_W],
                   .walked_step = t->walked.strides.axis[CVY_W],
                   .channels = t->columns,
                   .list = &t->fetch,
                   .fetches = cvy_ceil_div(t->fetch.count, steps)};
    cvy_enter(t->args, CVY_MULTIPLYING);
    cvy_pixel_box row = *block;
    for (row.image = block->image; row.image < block->image + block->images; row.image++)
        for (int64_t d = 0; d < block->size[CVY_D]; d++)
            for (int64_t h = 0; h < block->size[CVY_H]; h++) {
                row.first[CVY_D] = block->first[CVY_D] + d;
                row.first[CVY_H] = block->first[CVY_H] + h;
                add_row(t, &row, r);
            }
}

static void read_unit(cvy_dw_work *t, const cvy_dw_unit *u)
{
    const float *from = t->scratch + t->scheme->scratch.sums + u->line * LINE;
    for (int64_t tap = 0; tap < cvy_volume(t->taps); tap++, from += tap_floats(t))
        memcpy(cvy_unit_at(t, u, 0, tap), from, LINE * sizeof(float));
}

const cvy_dw_method_ops CVY_ISA_NAME(cvy_dw_in_place) = {add, read_unit};
