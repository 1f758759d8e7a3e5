/* For each box and set: stage x. For each panel, phase and strip of pixels: multiply, and apply the
 * epilogue. The kernels find a pixel by a list of offsets, and a term by a list of steps. */
#include "cpu/dot/run.h"

#include "core/arith.h"
#include "core/integer.h"
#include "cpu/dot/epilogue.h"
#include "cpu/dot/lines.h"
#include "cpu/dot/move.h"
#include "cpu/dot/pool.h"
#include "cpu/parallel.h"

enum { TASKS_PER_WORKER = 8 };

typedef struct {
    const cvy_plan *plan;
    const cvy_args *args;
    int64_t units, tasks;
    int32_t x_zero; /* as a u8 */
} dot_run;

typedef struct {
    cvy_dot_epilogue epilogue;
    char padding[CVY_DOT_PANEL];
    const cvy_dot_state *state;
    const cvy_dot_scheme *s;
    const cvy_args *args;
    char *scratch;
    int32_t x_zero;
    cvy_dot_box box;              /* with the panel's channels of y */
    int64_t set, outputs, column; /* the set, its output channels, and the panel's first */
    int64_t listed[CVY_BOX_AXES]; /* the size that the lists of pixels are for */
    int count;                    /* of those pixels */
    cvy_dot_job job;
    cvy_dot_lines lines;
    uintptr_t ahead_end;
} dot_worker;

static int64_t *list_at(const dot_worker *w, int64_t offset)
{
    return (int64_t *)(w->scratch + offset);
}

/* The offsets of a box's pixels, and then the last one again for those that read on. */
static void list_offsets(int64_t *list, const int64_t size[CVY_BOX_AXES],
                         const int64_t bytes[CVY_BOX_AXES])
{
    int64_t count = 1;
    list[0] = 0;
    for (int a = CVY_BOX_W; a >= 0; a--) {
        const int64_t step = bytes[a];
        for (int64_t i = 1; i < size[a]; i++)
            for (int64_t j = 0; j < count; j++)
                list[i * count + j] = list[j] + i * step;
        count *= size[a];
    }
    for (int i = 0; i < CVY_DOT_SPARE_ROWS + CVY_DOT_FETCH_PIXELS; i++)
        list[count + i] = list[count - 1];
}

static void list_pixels(dot_worker *w, const int64_t size[CVY_BOX_AXES])
{
    const cvy_dot_scheme *s = w->s;
    if (memcmp(size, w->listed, sizeof w->listed) == 0)
        return;
    memcpy(w->listed, size, sizeof w->listed);
    int64_t x[CVY_BOX_AXES], y[CVY_BOX_AXES], residual[CVY_BOX_AXES];
    w->count = 1;
    for (int i = 0; i < CVY_BOX_AXES; i++) {
        const cvy_dot_axis *a = &s->axis[i];
        x[i] = a->read_bytes * cvy_dot_position_step(a);
        y[i] = a->y_bytes * a->phases;
        residual[i] = a->residual_bytes * a->phases;
        w->count *= (int)size[i];
    }
    if (s->filter.form == CVY_DOT_DEPTHWISE)
        x[CVY_BOX_W] /= s->word_step;
    w->job.pixel_bytes = x[CVY_BOX_W];
    list_offsets(list_at(w, s->scratch.pixels), size, x);
    list_offsets(list_at(w, s->scratch.y_at), size, y);
    if (s->problem.epilogue.residual)
        list_offsets(list_at(w, s->scratch.residual_at), size, residual);
}

/* The taps of one axis that an average counts. */
static int64_t counted_taps(const cvy_problem *p, int a, int64_t output)
{
    const int64_t start = output * p->stride[a] - p->pad[a];
    const int64_t low = p->count_pad ? -p->pad[a] : 0;
    const int64_t high = p->in[a] + (p->count_pad ? p->pad_end[a] : 0);
    return cvy_clamp(cvy_ceil_div(high - start, p->dilation[a]), 0, p->kernel[a]) -
           cvy_clamp(cvy_ceil_div(low - start, p->dilation[a]), 0, p->kernel[a]);
}

static void list_divisors(const dot_worker *w)
{
    const cvy_problem *p = &w->s->problem;
    const int64_t *first = w->box.first + CVY_BOX_D, *size = w->box.size + CVY_BOX_D;
    float *divisor = (float *)(w->scratch + w->s->scratch.divisors);
    for (int64_t n = 0; n < w->box.size[CVY_BOX_N]; n++)
        for (int64_t d = 0; d < size[CVY_D]; d++)
            for (int64_t h = 0; h < size[CVY_H]; h++) {
                const int64_t rows = counted_taps(p, CVY_D, first[CVY_D] + d) *
                                     counted_taps(p, CVY_H, first[CVY_H] + h);
                for (int64_t i = 0; i < size[CVY_W]; i++)
                    *divisor++ = (float)cvy_max(1, rows * counted_taps(p, CVY_W, first[CVY_W] + i));
            }
}

static void pool(dot_worker *w, const char *x, int first_pixel)
{
    const cvy_problem *p = &w->s->problem;
    const cvy_dot_pool_ops *ops = CVY_ISA_PICK(cvy_dot_pools, w->s->isa);
    const float *divisors = (const float *)(w->scratch + w->s->scratch.divisors);
    w->job.x = x;
    w->job.sums = (int32_t *)(w->scratch + w->s->scratch.sums);
    if (p->dtype == CONVOY_F32)
        ops->copy(&w->job, w->epilogue.channels);
    else if (p->op == CONVOY_OP_MAXPOOL)
        ops->maximum(&w->job, w->epilogue.channels, w->x_zero);
    else
        ops->average(&w->job, w->epilogue.channels, w->x_zero, divisors + first_pixel);
}

static void multiply(dot_worker *w, const char *x, const int32_t *start)
{
    const cvy_dot_filter *f = &w->s->filter;
    const cvy_dot_kernel *kernel = f->kernel;
    void (*const calls[])(cvy_dot_job *) = {kernel->dense, kernel->depthwise, kernel->sliding};
    const int channel_bytes = f->form == CVY_DOT_DEPTHWISE ? CVY_DOT_WORD : f->terms == 4 ? 1 : 2;
    const int64_t first_step = w->job.steps - w->state->steps;
    int32_t *const sums = (int32_t *)(w->scratch + w->s->scratch.sums);
    for (int64_t i = 0; w->job.step_count == 0 && i < w->job.count; i++) /* a phase without taps */
        memcpy(sums + i * CVY_DOT_PANEL, start, CVY_DOT_PANEL * sizeof *sums);
    for (int c = 0; w->job.step_count > 0 && c < w->epilogue.channels;) {
        const cvy_dot_slice slice = cvy_dot_slice_at(f, w->column + c, w->outputs);
        w->job.x = x + slice.first_in * channel_bytes;
        w->job.w = (const char *)w->args->packed + cvy_dot_slice_offset(f, w->set, w->column + c) +
                   first_step * slice.vectors * f->kernel->lanes * CVY_DOT_WORD;
        w->job.channels = slice.width;
        w->job.vectors = slice.vectors;
        w->job.start = start + c;
        w->job.sums = sums + c;
        if (w->job.ahead >= w->ahead_end)
            w->job.ahead_bytes = 0;
        calls[f->form](&w->job);
        c += slice.width;
    }
}

/* Padding holds x's zero point, so every output of a phase owes the same multiple of it. */
static void starting_sums(const dot_worker *w, int64_t phase, int32_t start[CVY_DOT_PANEL])
{
    const char *packed = (const char *)w->args->packed;
    const uint32_t *weights =
        (const uint32_t *)(packed + cvy_dot_sums_offset(&w->s->filter, phase, w->set)) + w->column;
    const int32_t *bias = w->args->sum_bias ? w->args->sum_bias + w->box.first_channel : NULL;
    const uint32_t zero = (uint32_t)w->x_zero;
    const int channels = w->epilogue.channels;
    memset(start, 0, CVY_DOT_PANEL * sizeof *start);
    for (int c = 0; c < channels && (bias || zero); c++)
        start[c] = (int32_t)((bias ? (uint32_t)bias[c] : 0) - zero * weights[c]);
}

/* Where the epilogue finds a phase's first output, `skipped` columns into the box. False if the
 * phase has none there. */
static bool place_phase(dot_worker *w, const cvy_dot_phase *phase, int64_t skipped,
                        cvy_dot_rows *rows)
{
    const cvy_dot_scheme *s = w->s;
    const cvy_problem *p = &s->problem;
    int64_t y = w->box.first_channel * cvy_element_bytes(p->y_dtype) * !s->y_planar;
    int64_t residual =
        w->box.first_channel * cvy_element_bytes(p->residual_dtype) * !s->residual_planar;
    int64_t size[CVY_BOX_AXES];
    for (int i = 0; i < CVY_BOX_AXES; i++) {
        const cvy_dot_axis *a = &s->axis[i];
        const int64_t first = w->box.first[i], offset = i == CVY_BOX_W ? skipped : 0;
        const int64_t positions = i == CVY_BOX_N ? a->out : phase->axis[i - CVY_BOX_D].outputs;
        const int64_t within = offset * a->phases + (i == CVY_BOX_N ? 0 : phase->r[i - CVY_BOX_D]);
        size[i] = cvy_min(w->box.size[i], positions - first) - offset;
        if (size[i] <= 0)
            return false;
        y += (within + first * a->phases * !s->y_planar) * a->y_bytes;
        residual += (within + first * a->phases * !s->residual_planar) * a->residual_bytes;
    }
    size[CVY_BOX_W] = cvy_min(size[CVY_BOX_W], s->columns);
    list_pixels(w, size);
    rows->y = (s->y_planar ? w->scratch + s->scratch.y : (char *)w->args->y) + y;
    if (p->epilogue.residual)
        rows->residual = (s->residual_planar ? w->scratch + s->scratch.residual
                                             : (const char *)w->args->residual) +
                         residual;
    return true;
}

static void compute_strips(dot_worker *w, const char *x, const int32_t *start, cvy_dot_rows *rows)
{
    const cvy_dot_scheme *s = w->s;
    const bool slides = s->filter.form == CVY_DOT_SLIDING;
    const int row = slides ? (int)w->lines.row_pixels : 1;
    const int strip = row * (int)cvy_max(1, s->strip / row);
    for (int first = 0; first < w->count; first += rows->count) {
        const int left = w->count - first;
        w->job.count = rows->count = left <= s->strip * 3 / 2 ? left : strip;
        w->job.pixels = list_at(w, s->scratch.pixels) + first;
        rows->y_at = list_at(w, s->scratch.y_at) + first;
        rows->residual_at =
            s->problem.epilogue.residual ? list_at(w, s->scratch.residual_at) + first : NULL;
        cvy_enter(w->args, CVY_MULTIPLYING);
        if (s->filter.kernel)
            multiply(w, x, start);
        else
            pool(w, x, first);
        if (slides)
            w->lines.starts += rows->count / row * w->lines.of_row;
        cvy_enter(w->args, CVY_FINISHING);
        CVY_ISA_PICK(cvy_dot_epilogues, s->isa)->apply(&w->epilogue, rows);
    }
}

static const char *expand(const dot_worker *w, int64_t skipped)
{
    const cvy_dot_scheme *s = w->s;
    const cvy_dot_axis *row = &s->axis[CVY_BOX_W], *h = &s->axis[CVY_BOX_H];
    int64_t rows = 1;
    for (int i = CVY_BOX_N; i < CVY_BOX_W; i++)
        rows += (cvy_dot_extent(&s->axis[i], w->box.size[i]) - 1) *
                (s->axis[i].read_bytes / h->read_bytes);
    const cvy_expansion expansion = {
        .from = w->scratch + s->scratch.staged +
                skipped * cvy_dot_position_step(row) * row->staged_bytes,
        .to = w->scratch + s->scratch.widened,
        .rows = rows,
        .from_row = h->staged_bytes,
        .to_row = h->read_bytes,
        .positions = cvy_dot_row_words(s, cvy_min(s->columns, w->box.size[CVY_BOX_W] - skipped)),
        .step = s->word_step,
        .tap_step = cvy_dot_tap_step(row),
        .taps = s->filter.word_taps,
        .term_bits = 32 / s->filter.terms,
        .channels = w->epilogue.channels,
        .pitch = (int)row->staged_bytes};
    cvy_enter(w->args, CVY_STAGING);
    CVY_ISA_PICK(cvy_moves, s->isa)->expand(&expansion);
    return expansion.to;
}

/* Has the kernel fetch the next panel's weights, evenly over this one's steps. */
static void look_ahead(dot_worker *w)
{
    const cvy_dot_filter *f = &w->s->filter;
    const int64_t next = cvy_min(w->column + CVY_DOT_PANEL, f->columns);
    const int64_t begin = cvy_dot_slice_offset(f, w->set, next);
    const int64_t end = cvy_min(begin + CVY_DOT_PANEL * f->steps * CVY_DOT_WORD,
                                cvy_dot_slice_offset(f, f->sets, 0));
    int64_t pixels = 1;
    for (int i = 0; i < CVY_BOX_AXES; i++)
        pixels *= w->box.size[i];
    const int64_t slices = cvy_parts(w->epilogue.channels, f->kernel->vectors * f->kernel->lanes);
    const int64_t steps = cvy_ceil_div(pixels, f->kernel->rows) * slices * f->steps;
    w->job.ahead = (uintptr_t)w->args->packed + (uintptr_t)begin;
    w->ahead_end = (uintptr_t)w->args->packed + (uintptr_t)end;
    w->job.ahead_bytes = cvy_min(CVY_LINE_BYTES, cvy_ceil_div(end - begin, steps));
}

static void compute_panel(dot_worker *w, const char *x)
{
    const cvy_dot_scheme *s = w->s;
    const cvy_dot_filter *f = &s->filter;
    w->box.first_channel = w->set * f->set_out + w->column;
    w->box.channels = w->epilogue.channels = (int)cvy_min(CVY_DOT_PANEL, w->outputs - w->column);
    CVY_ISA_PICK(cvy_dot_epilogues, s->isa)->begin(&w->epilogue, w->args, w->box.first_channel);
    if (s->residual_planar)
        cvy_dot_load_residual(s, &w->box, w->args->residual, w->scratch + s->scratch.residual);
    if (f->form == CVY_DOT_DENSE)
        look_ahead(w);
    _Alignas(CVY_LINE_BYTES) int32_t start[CVY_DOT_PANEL];
    cvy_dot_rows rows = {.sums = (int32_t *)(w->scratch + s->scratch.sums)};
    for (int64_t skipped = 0; skipped < w->box.size[CVY_BOX_W]; skipped += s->columns) {
        const char *words = f->form == CVY_DOT_DEPTHWISE ? expand(w, skipped) : x;
        if (f->form == CVY_DOT_SLIDING)
            cvy_dot_list_lines(s, &w->box, x, skipped,
                               (const char **)(w->scratch + s->scratch.lines), &w->lines);
        w->job.steps = w->state->steps;
        for (int64_t i = 0; i < f->phases; i++, w->job.steps += w->job.step_count) {
            w->job.step_count = w->state->phases[i].steps;
            if (f->kernel && (skipped == 0 || f->phases > 1))
                starting_sums(w, i, start);
            if (place_phase(w, &w->state->phases[i], skipped, &rows))
                compute_strips(w, words, start, &rows);
        }
    }
    if (s->y_planar)
        cvy_dot_store_y(s, &w->box, w->args->y, w->scratch + s->scratch.y);
}

/* Gives the box's first input, as the kernel reads it; or x, where that finds its own. */
static const char *fetch_inputs(dot_worker *w)
{
    const cvy_dot_scheme *s = w->s;
    const cvy_problem *p = &s->problem;
    const cvy_dot_filter *f = &s->filter;
    w->box.first_channel = w->set * f->set_in;
    w->box.channels = cvy_min(f->set_in, p->groups * p->in_channels - w->box.first_channel);
    if (s->in_place && f->form == CVY_DOT_SLIDING)
        return w->args->x;
    if (s->in_place) {
        int64_t offset = w->box.first_channel * cvy_element_bytes(p->dtype);
        for (int i = 0; i < CVY_BOX_AXES; i++)
            offset += (w->box.first[i] * s->axis[i].stride + s->axis[i].first) * s->axis[i].x;
        return (const char *)w->args->x + offset;
    }
    char *const staged = w->scratch + s->scratch.staged, *const widened =
                                                             w->scratch + s->scratch.widened;
    cvy_enter(w->args, CVY_STAGING);
    cvy_dot_stage(s, &w->box, w->args->x, p->op == CONVOY_OP_MAXPOOL ? 0 : (uint8_t)w->x_zero,
                  staged);
    if (f->form != CVY_DOT_DENSE || f->kernel->operands != CVY_DOT_S16)
        return staged;
    CVY_ISA_PICK(cvy_moves, s->isa)
        ->widen(staged, widened, w->box.size[CVY_BOX_N] * s->axis[CVY_BOX_N].staged_bytes);
    return widened;
}

static void compute_unit(dot_worker *w, int64_t unit)
{
    const cvy_dot_scheme *s = w->s;
    const cvy_dot_filter *f = &s->filter;
    const int64_t shares = cvy_ceil_div(s->panels, s->shared_panels);
    const int64_t first = unit % shares * s->shared_panels * CVY_DOT_PANEL;
    unit /= shares;
    w->set = unit % f->sets;
    unit /= f->sets;
    for (int i = CVY_BOX_W; i >= 0; i--) {
        const cvy_dot_axis *a = &s->axis[i];
        w->box.first[i] = unit % a->boxes * a->box;
        w->box.size[i] = cvy_min(a->box, a->positions - w->box.first[i]);
        unit /= a->boxes;
    }
    w->outputs =
        cvy_min(f->set_out, s->problem.groups * s->problem.out_channels - w->set * f->set_out);
    if (s->problem.op == CONVOY_OP_AVGPOOL)
        list_divisors(w);

    const char *x = fetch_inputs(w);
    const int64_t end = cvy_min(w->outputs, first + s->shared_panels * CVY_DOT_PANEL);
    for (w->column = first; w->column < end; w->column += CVY_DOT_PANEL)
        compute_panel(w, x);
}

static void run_task(void *argument, int64_t task, int worker)
{
    const dot_run *r = argument;
    const cvy_dot_state *state = r->plan->state;
    const cvy_problem *p = &state->scheme.problem;
    const cvy_dot_kernel *kernel = state->scheme.filter.kernel;
    dot_worker w = {
        .epilogue = {.problem = p,
                     .float_sums = !cvy_is_integer(p->dtype) || p->op == CONVOY_OP_AVGPOOL},
        .state = state,
        .s = &state->scheme,
        .args = r->args,
        .scratch = cvy_worker_scratch(r->plan, r->args, worker),
        .x_zero = r->x_zero,

        .job = {.span = state->scheme.filter.span}};
    w.job.lines = &w.lines;
    w.lines.padding = memset(w.padding, r->x_zero, sizeof w.padding);
    if (kernel && kernel->begin)
        kernel->begin();
    for (int64_t unit = r->units * task / r->tasks; unit < r->units * (task + 1) / r->tasks; unit++)
        compute_unit(&w, unit);
    if (kernel && kernel->end)
        kernel->end();
}

void cvy_dot_run(const cvy_plan *plan, const cvy_args *args)
{
    const cvy_problem *p = &plan->problem;
    const cvy_dot_state *state = plan->state;
    dot_run r = {plan, args, cvy_dot_units(&state->scheme), 1, p->quantization.x_zero};
    if (plan->workers > 1)
        r.tasks = cvy_min(r.units, (int64_t)TASKS_PER_WORKER * plan->workers);
    if (args->x_zero)
        r.x_zero = cvy_load_integer(args->x_zero, p->dtype, 0);
    if (p->dtype == CONVOY_S8)
        r.x_zero -= INT8_MIN;
    cvy_parallel_for(&plan->device->pool, plan->workers, r.tasks, run_task, &r);
}
