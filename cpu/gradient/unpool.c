/* cpu.unpool: chooses the boxes of a pooling's data gradient, and stores their sums. */
#include "cpu/gradient/unpool.h"

#include <stdio.h>

#include "cpu/gradient/solvers.h"
#include "cpu/io/io.h"
#include "cpu/parallel.h"
#include "cpu/prices.h"

enum { LINE = CVY_GRADIENT_LINE, LONG_ROW = 64, MOST_BYTES = 4 << 20, SMALL_BYTES = 8 << 10 };

typedef struct {
    int64_t size[CVY_AXES], pitch;
    int64_t dy_pixels, x_pixels; /* both 0 where they are not staged */
} division;

_Static_assert(sizeof(division) <= sizeof(int64_t[CVY_CHOICE_WORDS]), "a division is a choice");

static void count_staged(const cvy_problem *p, division *d)
{
    d->dy_pixels = 1;
    d->x_pixels = p->op == CONVOY_OP_MAXPOOL;
    for (int a = 0; a < CVY_AXES; a++) {
        const int64_t extent = (p->kernel[a] - 1) * p->dilation[a];
        const int64_t windows = cvy_min((d->size[a] - 1 + extent) / p->stride[a] + 1, p->out[a]);
        d->dy_pixels *= windows;
        d->x_pixels *= cvy_min((windows - 1) * p->stride[a] + extent + 1, p->in[a]);
    }
}

static int64_t bytes_of(const division *d)
{
    return (cvy_volume(d->size) + d->dy_pixels + d->x_pixels) * d->pitch * (int64_t)sizeof(float);
}

/* Halves the axis that is longest against its window, and spares short rows. */
static bool halve(const cvy_problem *p, division *d)
{
    int longest = -1;
    double most = 0;
    for (int a = 0; a < CVY_AXES; a++) {
        const int64_t window = (p->kernel[a] - 1) * p->dilation[a] + 1;
        const double ratio =
            (double)d->size[a] / (double)(a == CVY_W ? cvy_max(window, LONG_ROW / 4) : window);
        if (d->size[a] > 1 && ratio > most)
            most = ratio, longest = a;
    }
    if (longest >= 0)
        d->size[longest] = cvy_ceil_div(d->size[longest], 2);
    return longest >= 0;
}

/* Aims at `wanted` bytes, but takes up to `most` for a box that is large beside its windows. */
static division divide(const cvy_problem *p, int64_t pitch, int64_t wanted, int64_t most)
{
    const division whole = {.size = {p->in[CVY_D], p->in[CVY_H], p->in[CVY_W]}, .pitch = pitch};
    division d = whole;
    do {
        count_staged(p, &d);
        const int64_t bytes = bytes_of(&d);
        if (bytes <= wanted || (bytes <= most && d.x_pixels > 2 * cvy_volume(d.size)))
            return d;
    } while (halve(p, &d));
    for (d = whole; bytes_of(&d) > most && halve(p, &d);) {
    }
    return d;
}

static double seconds_of(const cvy_problem *p, const division *d, const cvy_cpu *cpu)
{
    const cvy_gradient_prices *price = &cpu->prices->gradient;
    const double lines = (double)(p->batch * cvy_ceil_div(p->groups, d->pitch));
    const double taps = (double)cvy_volume(p->kernel) * price->pooled_tap[d->dy_pixels > 0];
    const double moved = (double)bytes_of(d) / CVY_LINE_BYTES / (double)cvy_volume(d->size);
    const double cost =
        (double)cvy_volume(p->out) * (taps * (double)d->pitch / LINE + price->pooled_window) +
        (double)cvy_volume(p->in) * moved * price->pooled_line;
    return lines * cost * 2 * LINE / cpu->flops +
           cvy_traffic_bytes(p) / cpu->memory_bytes_per_second;
}

static bool list(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    (void)why;
    const cvy_cpu *cpu = &request->machine->cpu;
    for (int small = 0; small <= (request->breadth == CVY_EVERY); small++) {
        const size_t limit = small ? SMALL_BYTES : MOST_BYTES;
        const int64_t most =
            (int64_t)(request->workspace_cap < limit ? request->workspace_cap : limit);
        const cvy_problem *p = request->problem;
        const int64_t wanted = cvy_min(cpu->l2_bytes / 4, most);
        division d = divide(p, CVY_WIDE_PITCH, wanted, most);
        /* Channels-last tensors stream best in long runs of a pixel. */
        if (p->x.channel != 1 || p->groups <= CVY_WIDE_PITCH / 2 || d.dy_pixels == 0)
            d = divide(p, LINE, wanted, most);
        cvy_candidate c = {.seconds = seconds_of(request->problem, &d, cpu) * (1 + small),
                           .worker_bytes = (size_t)bytes_of(&d)};
        snprintf(c.variant, sizeof c.variant, "%s", small ? "small" : "lines");
        memcpy(c.choice, &d, sizeof d);
        cvy_offer(offers, &c);
    }
    return true;
}

typedef struct {
    const cvy_plan *plan;
    const cvy_args *args;
    division division;
} job;

static void store_box(const job *j, const cvy_unpool_task *t)
{
    const cvy_strides *s = &t->problem->x;
    const cvy_pixel_box *box = &t->box;
    const cvy_io_ops *io = CVY_ISA_PICK(cvy_io, j->plan->machine->cpu.isa);
    const cvy_io_matrix dx = {j->args->dx, t->problem->dtype, {s->channel, s->axis[CVY_W]}};
    const int64_t rows = s->axis[CVY_H] == box->size[CVY_W] * s->axis[CVY_W] ? box->size[CVY_H] : 1;
    cvy_epilogue_job copy = {.sums = {t->sums, CONVOY_F32, {1, t->pitch}},
                             .channels = box->channels,
                             .pixels = rows * box->size[CVY_W],
                             .activation = cvy_no_activation()};
    for (int64_t d = 0; d < box->size[CVY_D]; d++)
        for (int64_t h = 0; h < box->size[CVY_H]; h += rows) {
            const int64_t row = box->image * s->image + (box->first[CVY_D] + d) * s->axis[CVY_D] +
                                (box->first[CVY_H] + h) * s->axis[CVY_H];
            copy.y = cvy_matrix_from(cvy_matrix_at(dx, row), box->channel, box->first[CVY_W]);
            io->epilogue(&copy);
            copy.sums = cvy_matrix_at(copy.sums, copy.pixels * t->pitch);
        }
}

/* Neighbouring tasks are the channels of one box. */
static void run_task(void *argument, int64_t index, int worker)
{
    const job *j = argument;
    const cvy_problem *p = &j->plan->problem;
    const division *d = &j->division;
    const int64_t parts = cvy_ceil_div(p->groups, d->pitch), channel = index % parts * d->pitch;
    cvy_unpool_task t = {
        p,
        {j->args->x, p->dtype, CONVOY_PAD_ZEROS, .strides = p->x},
        {j->args->dy, p->y_dtype, CONVOY_PAD_ZEROS, .strides = p->y},
        {.images = 1, .channel = channel, .channels = cvy_min(d->pitch, p->groups - channel)},
        d->pitch,
        .sums = cvy_worker_scratch(j->plan, j->args, worker)};
    index /= parts;
    for (int a = CVY_W; a >= CVY_D; a--) {
        const int64_t boxes = cvy_ceil_div(p->in[a], d->size[a]);
        t.x.size[a] = p->in[a];
        t.dy.size[a] = p->out[a];
        t.box.first[a] = index % boxes * d->size[a];
        t.box.size[a] = cvy_min(d->size[a], p->in[a] - t.box.first[a]);
        t.box.step[a] = 1;
        index /= boxes;
    }
    t.box.image = index;
    if (d->dy_pixels > 0) {
        t.staged_dy = t.sums + cvy_volume(d->size) * d->pitch;
        t.staged_x = t.staged_dy + d->dy_pixels * d->pitch;
    }
    cvy_enter(j->args, CVY_MULTIPLYING);
    CVY_ISA_PICK(cvy_unpool, j->plan->machine->cpu.isa)->sum(&t);
    cvy_enter(j->args, CVY_FINISHING);
    store_box(j, &t);
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    (void)why;
    const cvy_problem *p = &plan->problem;
    job j = {.plan = plan, .args = args};
    memcpy(&j.division, plan->candidate.choice, sizeof j.division);
    int64_t tasks = p->batch * cvy_ceil_div(p->groups, j.division.pitch);
    for (int a = 0; a < CVY_AXES; a++)
        tasks *= cvy_ceil_div(p->in[a], j.division.size[a]);
    cvy_parallel_for(&plan->device->pool, plan->workers, tasks, run_task, &j);
    return CONVOY_OK;
}

const cvy_solver cvy_cpu_unpool_solver = {.name = "cpu.unpool",
                                          .device = CONVOY_DEVICE_CPU,
                                          .capabilities = {CVY_DATA_GRADIENT, CVY_POOLINGS,
                                                           CVY_FLOAT_TYPES, CVY_ZERO_PADDING,
                                                           1 << CONVOY_ACT_NONE, 0},
                                          .list = list,
                                          .run = run};
