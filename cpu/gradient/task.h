/* One task of a weight gradient, and what each instruction set supplies for it. */
#ifndef CVY_CPU_GRADIENT_TASK_H
#define CVY_CPU_GRADIENT_TASK_H

#include "cpu/gradient/scheme.h"

/* The three transforms of an axis. dw's takes the pairs of points as sums and differences. */
typedef struct cvy_dw_transform {
    cvy_transform inputs;
    float from_zero, from_pair[CVY_MAX_PAIRS][CVY_MAX_POINTS];
} cvy_dw_transform;

/* A task: one part over one slice. */
typedef struct cvy_dw_work {
    const cvy_dw_scheme *scheme;
    const cvy_dw_transform *transform; /* for each axis */
    const cvy_args *args;
    cvy_images field, walked;
    int64_t group, row, rows, column, columns;
    int64_t tap_part, tap[CVY_AXES], taps[CVY_AXES];
    float *scratch;
    cvy_fetch_list fetch;
    /* Winograd: for each column of the 16 by 16 channels in hand, the sizes of dw and of what it
     * came from. */
    float results[CVY_GRADIENT_LINE], sources[CVY_GRADIENT_LINE];
    bool doubtful; /* a transform overflowed, or most of its sums cancelled */
} cvy_dw_work;

/* Some rows of one line of a task's columns, as [row][tap][column] with taps in dw's order. */
typedef struct cvy_dw_unit {
    int64_t line, row, rows;
    float *to;
} cvy_dw_unit;

static inline float *cvy_unit_at(const cvy_dw_work *t, const cvy_dw_unit *u, int64_t row,
                                 int64_t tap)
{
    const int64_t taps = cvy_volume(t->taps);
    return u->to +
           (row * taps + (t->scheme->c.reversed ? taps - 1 - tap : tap)) * CVY_GRADIENT_LINE;
}

/* The part of the field that a box of walked pixels needs, in the task's channels and taps. */
static inline cvy_pixel_box cvy_field_box(const cvy_dw_work *t, const cvy_pixel_box *walked)
{
    const cvy_correlation *c = &t->scheme->c;
    cvy_pixel_box box = *walked;
    box.channel = t->group * c->field_channels + t->row;
    box.channels = t->rows;
    if (t->scheme->method == CVY_DW_DEPTHWISE) {
        const int64_t first = walked->channel / c->walked_channels;
        const int64_t last = (walked->channel + walked->channels - 1) / c->walked_channels;
        box.channel = first * c->field_channels;
        box.channels = (last - first + 1) * c->field_channels;
    }
    for (int a = 0; a < CVY_AXES; a++) {
        box.first[a] = walked->first[a] * c->stride[a] + t->tap[a] * c->dilation[a] - c->pad[a];
        box.size[a] = cvy_field_size(c, a, walked->size[a], t->taps[a]);
        box.step[a] = cvy_field_step(c, a, t->taps[a]);
    }
    return box;
}

static inline cvy_pixel_box cvy_line_of_box(cvy_pixel_box box, int64_t line)
{
    box.channel += line * CVY_GRADIENT_LINE;
    box.channels = cvy_min(box.channels - line * CVY_GRADIENT_LINE, CVY_GRADIENT_LINE);
    return box;
}

typedef struct cvy_dw_method_ops {
    /* Adds a block of walked pixels to the task's sums, or starts them with it. */
    void (*add)(cvy_dw_work *t, const cvy_pixel_box *block, bool first);
    void (*read)(cvy_dw_work *t, const cvy_dw_unit *unit);
} cvy_dw_method_ops;

CVY_ISA_DECLARE(cvy_dw_method_ops, cvy_dw_direct);
CVY_ISA_DECLARE(cvy_dw_method_ops, cvy_dw_winograd);
CVY_ISA_DECLARE(cvy_dw_method_ops, cvy_dw_depthwise);
CVY_ISA_DECLARE(cvy_dw_method_ops, cvy_dw_in_place);

/* A plan's state. Winograd has a direct scheme too, for data that it would spoil. */
typedef struct cvy_dw_plan {
    cvy_dw_scheme scheme, direct;
    cvy_dw_transform transform[CVY_AXES];
} cvy_dw_plan;

convoy_status cvy_dw_run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why);

#endif
