/* Runs the tasks of a weight gradient, and then adds up their slices in a fixed order. */
#include <stdatomic.h>

#include "cpu/gradient/task.h"
#include "cpu/io/io.h"
#include "cpu/parallel.h"

enum { LINE = CVY_GRADIENT_LINE };

typedef struct {
    const cvy_plan *plan;
    const cvy_args *args;
    const cvy_dw_scheme *scheme;
    const cvy_dw_method_ops *method;
    const cvy_box_ops *boxes;
    const cvy_io_ops *io;
    atomic_bool doubtful;
} job;

static cvy_dw_work task_for(const job *j, int64_t part)
{
    const cvy_dw_scheme *s = j->scheme;
    const cvy_correlation *c = &s->c;
    cvy_dw_work t = {s, ((const cvy_dw_plan *)j->plan->state)->transform, j->args,
                     .field = c->field, .walked = c->walked};
    t.tap_part = part % s->tap_parts;
    t.field.data = c->walks_dy ? j->args->x : j->args->dy;
    t.walked.data = c->walks_dy ? j->args->dy : j->args->x;
    for (int a = CVY_W; a >= CVY_D; a--) {
        const int64_t count = cvy_ceil_div(c->kernel[a], s->part_taps[a]);
        t.tap[a] = part % count * s->part_taps[a];
        t.taps[a] = cvy_min(s->part_taps[a], c->kernel[a] - t.tap[a]);
        part /= count;
    }
    t.row = part % s->row_parts * s->part_rows;
    t.rows = cvy_min(s->part_rows, c->field_channels - t.row);
    t.column = part / s->row_parts % s->column_parts * s->part_columns;
    t.columns = cvy_min(s->part_columns, s->columns - t.column);
    t.group = part / s->row_parts / s->column_parts;
    return t;
}

static cvy_pixel_box block_at(const cvy_dw_work *t, int64_t index)
{
    const cvy_dw_scheme *s = t->scheme;
    cvy_pixel_box box = {.channel = t->group * s->columns + t->column, .channels = t->columns};
    for (int a = CVY_W; a >= CVY_D; a--) {
        const int64_t all = s->c.walked.size[a], count = cvy_ceil_div(all, s->size[a]);
        box.first[a] = index % count * s->size[a];
        box.size[a] = cvy_min(s->size[a], all - box.first[a]);
        box.step[a] = 1;
        index /= count;
    }
    box.image = index * s->images;
    box.images = cvy_min(s->images, s->c.batch - box.image);
    return box;
}

/* The channels of dy whose dbias is this task's to sum. Each has one such part. */
static cvy_pixel_box bias_channels(const cvy_dw_work *t)
{
    const cvy_dw_scheme *s = t->scheme;
    const cvy_correlation *c = &s->c;
    const bool first_taps = t->tap[CVY_D] + t->tap[CVY_H] + t->tap[CVY_W] == 0;
    if (!c->bias || !first_taps)
        return (cvy_pixel_box){0};
    if (c->walks_dy)
        return (cvy_pixel_box){.channel = t->group * s->columns + t->column,
                               .channels = t->row == 0 ? t->columns : 0};
    if (s->method != CVY_DW_DEPTHWISE)
        return (cvy_pixel_box){.channel = t->group * c->field_channels + t->row,
                               .channels = t->column == 0 ? t->rows : 0};
    const int64_t first = cvy_ceil_div(t->column, c->walked_channels);
    const int64_t end = cvy_ceil_div(t->column + t->columns, c->walked_channels);
    return (cvy_pixel_box){.channel = first * c->field_channels,
                           .channels = (end - first) * c->field_channels};
}

/* Where a block's share of the field starts. The first and last blocks take what lies beyond. */
static int64_t share_from(const cvy_correlation *c, int a, int64_t walked)
{
    return walked == 0 ? 0
           : walked == c->walked.size[a]
               ? c->field.size[a]
               : cvy_clamp(walked * c->stride[a] - c->pad[a], 0, c->field.size[a]);
}

/* Reads dy just before the block stages it, so that both find it in cache. */
static void add_bias(const job *j, const cvy_dw_work *t, const cvy_pixel_box *block, double *sums)
{
    const cvy_correlation *c = &j->scheme->c;
    const cvy_pixel_box channels = bias_channels(t);
    cvy_pixel_box box = *block;
    box.channel = channels.channel;
    box.channels = channels.channels;
    for (int a = 0; a < CVY_AXES && !c->walks_dy; a++) {
        box.first[a] = share_from(c, a, block->first[a]);
        box.size[a] = share_from(c, a, block->first[a] + block->size[a]) - box.first[a];
    }
    if (box.channels > 0)
        j->boxes->sum(c->walks_dy ? &t->walked : &t->field, &box, sums);
}

static void store_bias(const job *j, const cvy_dw_work *t, const double *sums)
{
    const cvy_pixel_box box = bias_channels(t);
    for (int64_t k = 0; k < box.channels; k++)
        j->args->dbias[box.channel + k] = (float)sums[k];
}

/* As a matrix of columns by whichever of rows and taps lie together in dw. */
static void store_unit(const job *j, const cvy_dw_work *t, const cvy_dw_unit *u)
{
    const cvy_correlation *c = &j->scheme->c;
    const int64_t taps = cvy_volume(t->taps), column = t->column + u->line * LINE;
    const int64_t tap =
        (t->tap[CVY_D] * c->kernel[CVY_H] + t->tap[CVY_H]) * c->kernel[CVY_W] + t->tap[CVY_W];
    const int64_t first = t->group * c->dw_group + column * c->dw_walked +
                          (t->row + u->row) * c->dw_field +
                          (c->reversed ? cvy_volume(c->kernel) - tap - taps : tap) * c->dw_tap;
    const bool joined = taps > 1 && c->dw_field == taps * c->dw_tap;
    const bool along_taps = joined || (taps > 1 && c->dw_tap < c->dw_field);
    const int64_t count = joined ? 1 : along_taps ? u->rows : taps;
    cvy_epilogue_job copy = {.sums = {u->to, CONVOY_F32, {1, along_taps ? LINE : taps * LINE}},
                             .y = {j->args->dw,
                                   j->plan->problem.w_dtype,
                                   {c->dw_walked, along_taps ? c->dw_tap : c->dw_field}},
                             .channels = cvy_min(LINE, t->columns - u->line * LINE),
                             .pixels = u->rows * taps / count,
                             .activation = cvy_no_activation()};
    copy.y = cvy_matrix_at(copy.y, first);
    for (int64_t i = 0; i < count; i++) {
        j->io->epilogue(&copy);
        copy.sums = cvy_matrix_at(copy.sums, along_taps ? taps * LINE : LINE);
        copy.y = cvy_matrix_at(copy.y, along_taps ? c->dw_field : c->dw_tap);
    }
}

static float *partial_line(const job *j, const cvy_dw_work *t, int64_t slice, int64_t line)
{
    const cvy_dw_scheme *s = j->scheme;
    const int64_t among_all = t->group * cvy_lines_of(s->columns) + t->column / LINE + line;
    const int64_t first =
        (among_all * s->tap_parts + t->tap_part) * s->c.field_channels * cvy_volume(s->part_taps) +
        t->row * cvy_volume(t->taps);
    return (float *)j->args->workspace + slice * cvy_dw_slice_floats(s) + first * LINE;
}

static double *partial_bias(const job *j, const cvy_dw_work *t, int64_t slice)
{
    const cvy_dw_scheme *s = j->scheme;
    double *all = (double *)((float *)j->args->workspace + s->slices * cvy_dw_slice_floats(s));
    return s->c.bias ? all + slice * cvy_dw_dy_channels(s) + bias_channels(t).channel : all;
}

static void store_sums(job *j, cvy_dw_work *t, int64_t slice)
{
    const cvy_dw_scheme *s = j->scheme;
    cvy_enter(j->args, CVY_FINISHING);
    for (cvy_dw_unit u = {0}; u.line < cvy_lines_of(t->columns); u.line++)
        for (u.row = 0; u.row < t->rows; u.row += u.rows) {
            u.rows = cvy_min(s->unit_rows, t->rows - u.row);
            u.to = s->slices == 1
                       ? t->scratch + s->scratch.unit
                       : partial_line(j, t, slice, u.line) + u.row * cvy_volume(t->taps) * LINE;
            j->method->read(t, &u);
            if (s->slices == 1)
                store_unit(j, t, &u);
        }
    if (t->doubtful)
        atomic_store_explicit(&j->doubtful, true, memory_order_relaxed);
}

static void look_ahead(const job *j, cvy_dw_work *t, int64_t index)
{
    const cvy_dw_scheme *s = j->scheme;
    t->fetch = (cvy_fetch_list){(const char **)(t->scratch + s->scratch.fetch),
                                .capacity = s->fetch_lines};
    if (index == s->blocks)
        return;
    const cvy_pixel_box next = block_at(t, index), field = cvy_field_box(t, &next);
    j->boxes->list(&t->field, &field, &t->fetch);
    j->boxes->list(&t->walked, &next, &t->fetch);
}

/* Neighbouring tasks are parts of one slice, and so read the same pixels. */
static void run_task(void *argument, int64_t index, int worker)
{
    job *j = argument;
    const cvy_dw_scheme *s = j->scheme;
    if (atomic_load_explicit(&j->doubtful, memory_order_relaxed))
        return;
    cvy_dw_work t = task_for(j, index % s->parts);
    t.scratch = cvy_worker_scratch(j->plan, j->args, worker);
    const int64_t slice = index / s->parts;
    double *bias =
        s->slices == 1 ? (double *)(t.scratch + s->scratch.bias) : partial_bias(j, &t, slice);
    memset(bias, 0, (size_t)bias_channels(&t).channels * sizeof *bias);
    const int64_t first = s->blocks * slice / s->slices, end = s->blocks * (slice + 1) / s->slices;
    for (int64_t i = first; i < end; i++) {
        const cvy_pixel_box block = block_at(&t, i);
        look_ahead(j, &t, i + 1);
        add_bias(j, &t, &block, bias);
        j->method->add(&t, &block, i == first);
    }
    store_sums(j, &t, slice);
    if (s->slices == 1)
        store_bias(j, &t, bias);
}

static void add_slices(void *argument, int64_t index, int worker)
{
    (void)worker;
    const job *j = argument;
    const cvy_dw_scheme *s = j->scheme;
    const int64_t lines = cvy_lines_of(s->part_columns), part = index / lines;
    const cvy_dw_work t = task_for(j, part);
    const cvy_dw_unit u = {index % lines, 0, t.rows, partial_line(j, &t, 0, index % lines)};
    if (u.line >= cvy_lines_of(t.columns))
        return;
    const cvy_io_matrix total = {u.to, CONVOY_F32, {0, 1}};
    cvy_epilogue_job sum = {.sums = total,
                            .residual = total,
                            .y = total,
                            .channels = 1,
                            .pixels = t.rows * cvy_volume(t.taps) * LINE,
                            .activation = cvy_no_activation()};
    double *bias = partial_bias(j, &t, 0);
    const int64_t channels = u.line == 0 ? bias_channels(&t).channels : 0;
    for (int64_t slice = 1; slice < s->slices; slice++) {
        sum.sums.data = partial_line(j, &t, slice, u.line);
        j->io->epilogue(&sum);
        const double *more = partial_bias(j, &t, slice);
        for (int64_t k = 0; k < channels; k++)
            bias[k] += more[k];
    }
    store_unit(j, &t, &u);
    if (u.line == 0)
        store_bias(j, &t, bias);
}

/* False where a transform cannot be trusted with the data. */
static bool run_scheme(const cvy_plan *plan, const cvy_args *args, const cvy_dw_scheme *s)
{
    const convoy_isa isa = plan->machine->cpu.isa;
    const cvy_dw_method_ops *const methods[CVY_DW_METHODS] = {CVY_ISA_PICK(cvy_dw_direct, isa),
                                                              CVY_ISA_PICK(cvy_dw_winograd, isa),
                                                              CVY_ISA_PICK(cvy_dw_depthwise, isa)};
    job j = {plan,
             args,
             s,
             s->in_place ? CVY_ISA_PICK(cvy_dw_in_place, isa) : methods[s->method],
             CVY_ISA_PICK(cvy_boxes, isa),
             CVY_ISA_PICK(cvy_io, isa),
             false};
    cvy_parallel_for(&plan->device->pool, plan->workers, s->slices * s->parts, run_task, &j);
    if (j.doubtful)
        return false;
    if (s->slices > 1)
        cvy_parallel_for(&plan->device->pool, plan->workers,
                         s->parts * cvy_lines_of(s->part_columns), add_slices, &j);
    return true;
}

/* On any other data it ends at once. */
static bool holds_only_integers(const void *data, const cvy_images *t, int64_t batch,
                                int64_t channels)
{
    const cvy_strides *s = &t->strides;
    for (int64_t n = 0; n < batch; n++)
        for (int64_t d = 0; d < t->size[CVY_D]; d++)
            for (int64_t h = 0; h < t->size[CVY_H]; h++)
                for (int64_t c = 0; c < channels; c++) {
                    const int64_t row =
                        n * s->image + c * s->channel + d * s->axis[CVY_D] + h * s->axis[CVY_H];
                    for (int64_t w = 0; w < t->size[CVY_W]; w++) {
                        const float value = cvy_load(data, t->dtype, row + w * s->axis[CVY_W]);
                        if (!(fabsf(value) < 0x1p24f) || value != (float)(int32_t)value)
                            return false;
                    }
                }
    return true;
}

/* Sums of integers must be exact. A first look at one channel of dy spares most scans of an x that
 * holds only integers. */
static bool needs_direct_sums(const cvy_correlation *c, const cvy_args *args)
{
    const cvy_images *x = c->walks_dy ? &c->field : &c->walked,
                     *dy = c->walks_dy ? &c->walked : &c->field;
    const int64_t channels[] = {c->groups * c->field_channels, c->groups * c->walked_channels};
    return holds_only_integers(args->dy, dy, 1, 1) &&
           holds_only_integers(args->x, x, c->batch, channels[!c->walks_dy]) &&
           holds_only_integers(args->dy, dy, c->batch, channels[c->walks_dy]);
}

convoy_status cvy_dw_run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    (void)why;
    const cvy_dw_plan *state = plan->state;
    const cvy_dw_scheme *s = &state->scheme;
    if ((s->method == CVY_DW_WINOGRAD && needs_direct_sums(&s->c, args)) ||
        !run_scheme(plan, args, s))
        run_scheme(plan, args, &state->direct);
    return CONVOY_OK;
}
