/* Walks the rows of a box, and leaves their pixels to cpu/dot/move.h. */
#include "cpu/dot/stage.h"

#include "core/arith.h"
#include "core/element.h"
#include "cpu/dot/move.h"

typedef struct {
    const cvy_dot_scheme *s;
    const cvy_dot_box *box;
    const cvy_move_ops *ops;
    cvy_move move;
    uint8_t fill;
} staging;

/* A run of positions along a row, of which those from `begin` to `end` are in x. */
typedef struct {
    int64_t first, step, count, begin, end;
} row_run;

static void gather(staging *g, const char *from, char *to, int64_t pixels)
{
    g->move.tensor = (char *)from;
    g->move.buffer = to;
    g->move.pixels = pixels;
    g->ops->gather(&g->move);
}

static void stage_padding(staging *g, const char *row, const row_run *run, int64_t begin,
                          int64_t end, char *to)
{
    const cvy_dot_axis *w = &g->s->axis[CVY_BOX_W];
    const convoy_pad_mode mode = g->s->problem.pad_mode;
    if (mode == CONVOY_PAD_ZEROS) {
        if (begin < end)
            memset(to + begin * w->staged_bytes, g->fill,
                   (size_t)((end - begin) * w->staged_bytes));
        return;
    }
    for (int64_t i = begin; i < end; i++) {
        const int64_t source = cvy_pad_source(run->first + i * run->step, w->in, mode);
        if (source >= 0)
            gather(g, row + source * w->x, to + i * w->staged_bytes, 1);
    }
}

static row_run run_from(const cvy_dot_axis *w, int64_t first, int64_t step, int64_t count)
{
    const int64_t begin = cvy_clamp(step == 1 ? -first : cvy_ceil_div(-first, step), 0, count);
    const int64_t end = step == 1 ? w->in - first : cvy_ceil_div(w->in - first, step);
    return (row_run){first, step, count, begin, cvy_clamp(end, begin, count)};
}

static void stage_row(staging *g, const char *row, char *to)
{
    const cvy_dot_axis *w = &g->s->axis[CVY_BOX_W];
    const int64_t size = g->box->size[CVY_BOX_W];
    const int64_t first = g->box->first[CVY_BOX_W] * w->stride + w->first;
    for (int64_t t = 0; t < (w->apart ? w->taps : 1); t++, to += w->box * w->staged_bytes) {
        const row_run run = w->apart ? run_from(w, first + t * w->dilation, w->stride, size)
                                     : run_from(w, first, 1, cvy_dot_extent(w, size));
        stage_padding(g, row, &run, 0, run.begin, to);
        if (run.begin < run.end)
            gather(g, row + (run.first + run.begin * run.step) * w->x,
                   to + run.begin * w->staged_bytes, run.end - run.begin);
        stage_padding(g, row, &run, run.end, run.count, to);
    }
}

static void stage_axis(staging *g, int axis, const char *from, char *to)
{
    const cvy_dot_axis *a = &g->s->axis[axis];
    const int64_t first = g->box->first[axis] * a->stride + a->first;
    const int64_t extent = cvy_dot_extent(a, g->box->size[axis]);
    for (int64_t i = 0; i < extent; i++, to += a->staged_bytes) {
        const int64_t at =
            first + (a->apart ? i % a->box * a->stride + i / a->box * a->dilation : i);
        const int64_t source = cvy_pad_source(at, a->in, g->s->problem.pad_mode);
        if (source < 0)
            memset(to, g->fill, (size_t)a->staged_bytes);
        else if (axis == CVY_BOX_H)
            stage_row(g, from + source * a->x, to);
        else
            stage_axis(g, axis + 1, from + source * a->x, to);
    }
}

void cvy_dot_stage(const cvy_dot_scheme *s, const cvy_dot_box *box, const void *x, uint8_t fill,
                   char *staged)
{
    const cvy_problem *p = &s->problem;
    const cvy_dot_axis *w = &s->axis[CVY_BOX_W], *n = &s->axis[CVY_BOX_N];
    const int element = (int)cvy_element_bytes(p->dtype);
    staging g = {s, box, CVY_ISA_PICK(cvy_moves, s->isa), .fill = fill};
    g.move = (cvy_move){.channels = box->channels,
                        .pixel_stride = w->x * (w->apart ? w->stride : 1),
                        .channel_stride = p->x.channel * element,
                        .pitch = w->staged_bytes,
                        .element = element,
                        .flip = p->dtype == CONVOY_S8 ? 0x80 : 0};
    /* The rest of a pixel's last word meets weights of 0, so it must not be a NaN. */
    if (p->dtype == CONVOY_BF16 && box->channels * element < w->staged_bytes)
        memset(staged, 0, (size_t)(n->extent * n->staged_bytes));
    stage_axis(&g, CVY_BOX_N, (const char *)x + box->first_channel * g.move.channel_stride, staged);
}

/* Rows that follow one another on both sides go as one. */
static void move_outputs(const cvy_dot_scheme *s, const cvy_dot_box *box, char *tensor,
                         char *buffer, bool is_y)
{
    const cvy_problem *p = &s->problem;
    const cvy_move_ops *ops = CVY_ISA_PICK(cvy_moves, s->isa);
    const int element = (int)cvy_element_bytes(is_y ? p->y_dtype : p->residual_dtype);
    cvy_move move = {.channels = box->channels, .element = element};
    move.channel_stride = (is_y ? p->y.channel : p->residual.channel) * element;
    tensor += box->first_channel * move.channel_stride;
    int64_t size[CVY_BOX_AXES], outer[CVY_BOX_AXES], inner[CVY_BOX_AXES];
    for (int i = 0; i < CVY_BOX_AXES; i++) {
        const cvy_dot_axis *a = &s->axis[i];
        size[i] = cvy_min(box->size[i] * a->phases, a->out - box->first[i] * a->phases);
        outer[i] = is_y ? a->y : a->residual;
        inner[i] = is_y ? a->y_bytes : a->residual_bytes;
        tensor += box->first[i] * a->phases * outer[i];
    }
    move.pixels = size[CVY_BOX_W];
    move.pixel_stride = outer[CVY_BOX_W];
    move.pitch = inner[CVY_BOX_W];
    for (int i = CVY_BOX_H; i >= 0; i--)
        if (outer[i] == move.pixels * move.pixel_stride && inner[i] == move.pixels * move.pitch) {
            move.pixels *= size[i];
            size[i] = 1;
        }
    for (int64_t n = 0; n < size[CVY_BOX_N]; n++)
        for (int64_t d = 0; d < size[CVY_BOX_D]; d++)
            for (int64_t h = 0; h < size[CVY_BOX_H]; h++) {
                move.tensor =
                    tensor + n * outer[CVY_BOX_N] + d * outer[CVY_BOX_D] + h * outer[CVY_BOX_H];
                move.buffer =
                    buffer + n * inner[CVY_BOX_N] + d * inner[CVY_BOX_D] + h * inner[CVY_BOX_H];
                (is_y ? ops->scatter : ops->gather)(&move);
            }
}

void cvy_dot_load_residual(const cvy_dot_scheme *s, const cvy_dot_box *box, const void *residual,
                           char *buffer)
{
    move_outputs(s, box, (char *)residual, buffer, false);
}

void cvy_dot_store_y(const cvy_dot_scheme *s, const cvy_dot_box *box, void *y, char *buffer)
{
    move_outputs(s, box, y, buffer, true);
}
