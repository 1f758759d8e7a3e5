/* The strip method: channels-last depthwise layers in 16 bits, with the filters of common networks.
 */
#include <math.h>
#include <stdio.h>

#include "gpu/occupancy.h"
#include "gpu/prices.h"
#include "gpu/window/strip.h"
#include "gpu/window/window.h"

enum { KERNEL = 1, ROWS }; /* words of a choice */
enum { PAIR_BYTES = 4, MOST_RUNS = 65535, MOST_OFFSET = 1 << 30 };

#define KERNEL_ROW(...) {__VA_ARGS__},
static const struct strip_kernel {
    int size, stride, registers;
} kernels[] = {CVY_STRIP_KERNELS(KERNEL_ROW)};

/* Of a thread's outputs. Longer runs repeat fewer rows of x; shorter ones fill the GPU. */
static const int run_lengths[] = {4, 7, 14, 28, 56};

typedef struct strip_state {
    cvy_strip_parameter parameter;
    cvy_call call;
    cvy_point_call unaligned; /* which sums in the same order */
} strip_state;

static bool has_pairs(const cvy_strides *s, int64_t rows, int64_t columns)
{
    return s->channel == 1 && (s->image | s->axis[CVY_H] | s->axis[CVY_W]) % 2 == 0 &&
           (double)rows * (double)s->axis[CVY_H] + (double)columns * (double)s->axis[CVY_W] <
               MOST_OFFSET;
}

static int64_t threads_of(const cvy_problem *p)
{
    return p->batch * cvy_ceil_div(p->out[CVY_W], CVY_STRIP_COLUMNS) * p->groups /
           CVY_STRIP_CHANNELS;
}

static bool suits(const cvy_problem *p, const struct strip_kernel *k)
{
    bool all = p->op == CONVOY_OP_CONV && p->dtype != CONVOY_F32 &&
               p->in_channels * p->out_channels == 1 && p->groups % 2 == 0 &&
               p->pad_mode == CONVOY_PAD_ZEROS &&
               p->in[CVY_D] * p->out[CVY_D] * p->kernel[CVY_D] == 1 && p->pad[CVY_D] == 0;
    for (int a = CVY_H; a <= CVY_W; a++)
        all &= p->kernel[a] == k->size && p->stride[a] == k->stride && p->dilation[a] == 1 &&
               p->pad[a] < k->size && p->pad_end[a] < k->size;
    const int64_t margin = 2 * k->size + 2 * CVY_STRIP_COLUMNS; /* addresses pass the edges */
    const int64_t rows = p->in[CVY_H] + margin, columns = p->in[CVY_W] + margin;
    return all && has_pairs(&p->x, rows, columns) && has_pairs(&p->y, rows, columns) &&
           (!p->epilogue.residual || has_pairs(&p->residual, rows, columns)) &&
           rows < MOST_OFFSET / 2 && columns < MOST_OFFSET / 2 && threads_of(p) < MOST_OFFSET;
}

/* A multiprocessor's schedulers issue the instructions of its warps, and each warp waits for memory
 * once for each row. */
static double strip_seconds(const cvy_problem *p, const cvy_gpu *gpu, const struct strip_kernel *k,
                            int64_t rows)
{
    const cvy_strip_prices *price = &gpu->prices->strip;
    const double runs = (double)cvy_ceil_div(p->out[CVY_H], rows);
    const double out_rows = (double)cvy_min(rows, p->out[CVY_H]);
    const double in_rows = fmin((out_rows - 1) * k->stride + k->size, (double)p->in[CVY_H]);
    const double outputs = CVY_STRIP_COLUMNS * CVY_STRIP_CHANNELS;
    const double inputs = (CVY_STRIP_COLUMNS - 1) * k->stride + k->size;
    const double instructions =
        price->start + price->weight * k->size * k->size +
        in_rows *
            (price->product * outputs * k->size * k->size / k->stride + price->input * inputs) +
        out_rows *
            (price->row + outputs * (price->activation * cvy_activation_cost(p->epilogue.act) +
                                     price->residual * p->epilogue.residual));
    const double blocks = runs * (double)cvy_ceil_div(threads_of(p), CVY_STRIP_THREADS);
    const double turns = ceil(blocks / gpu->multiprocessors);
    const double resident =
        cvy_occupancy_of(gpu, (cvy_block){CVY_STRIP_THREADS, k->registers, 0}).blocks;
    const double warps = ceil(turns * CVY_STRIP_THREADS / CVY_WARP / 4); /* of a scheduler */
    const double traffic = cvy_traffic_bytes(p);
    const bool cached = traffic < 0.5 * (double)gpu->l2_bytes;
    const double issue = warps * instructions;
    const double chain = ceil(turns / resident) *
                         (price->alone * instructions + (in_rows + 1) * price->wait[!cached]);
    const double memory =
        cached ? 0 : price->memory * traffic * gpu->hertz / gpu->memory_bytes_per_second;
    return (price->launch + sqrt(sqrt(pow(issue, 4) + pow(chain, 4) + pow(memory, 4)))) /
           gpu->hertz;
}

/* The other methods say why a layer is declined. */
static bool list(const cvy_window_search *search, cvy_reason *why)
{
    (void)why;
    const cvy_problem *p = search->problem;
    bool any = false;
    for (int i = 0; i < CVY_COUNT(kernels); i++) {
        if (!suits(search->request->problem, &kernels[i]))
            continue;
        for (int r = 0; r < CVY_COUNT(run_lengths); r++) {
            const int rows = run_lengths[r];
            if ((r > 0 && run_lengths[r - 1] >= p->out[CVY_H]) || p->out[CVY_H] / rows >= MOST_RUNS)
                continue;
            cvy_candidate c = search->blank;
            snprintf(c.variant, sizeof c.variant, "strip.r%d", rows);
            c.seconds = strip_seconds(p, search->gpu, &kernels[i], rows);
            c.choice[KERNEL] = i;
            c.choice[ROWS] = rows;
            cvy_offer(search->offers, &c);
            any = true;
        }
    }
    return any;
}

static cvy_strip_strides strides_of(const cvy_strides *s)
{
    return (cvy_strip_strides){s->image, (int32_t)s->axis[CVY_H], (int32_t)s->axis[CVY_W]};
}

static convoy_status prepare(const cvy_plan *plan, void *memory, cvy_reason *why)
{
    strip_state *state = memory;
    const cvy_problem *p = &plan->problem;
    const struct strip_kernel *k = &kernels[plan->candidate.choice[KERNEL]];
    const int64_t rows = plan->candidate.choice[ROWS];
    state->parameter = (cvy_strip_parameter){
        .x_strides = strides_of(&p->x),
        .y_strides = strides_of(&p->y),
        .residual_strides = strides_of(&p->residual),
        .lanes = cvy_divider_of(p->groups / CVY_STRIP_CHANNELS),
        .strips = cvy_divider_of(cvy_ceil_div(p->out[CVY_W], CVY_STRIP_COLUMNS)),
        .threads = (int32_t)threads_of(p),
        .channels = (int32_t)p->groups,
        .rows = (int32_t)rows,
        .in_rows = (int32_t)p->in[CVY_H],
        .in_columns = (int32_t)p->in[CVY_W],
        .out_rows = (int32_t)p->out[CVY_H],
        .out_columns = (int32_t)p->out[CVY_W],
        .pad_rows = (int32_t)p->pad[CVY_H],
        .pad_columns = (int32_t)p->pad[CVY_W],
    };
    state->call.launch =
        (cvy_launch){.grid = {(uint32_t)cvy_ceil_div(threads_of(p), CVY_STRIP_THREADS),
                              (uint32_t)cvy_ceil_div(p->out[CVY_H], rows)},
                     .threads = CVY_STRIP_THREADS,
                     .start_early = true};
    const convoy_status status = cvy_prepare_single_points(p, plan->device, &state->unaligned, why);
    return status ? status
                  : cvy_call_find(&state->call, plan->device, k->registers, why, "strip.%s.k%ds%d",
                                  cvy_kernel_type(p->dtype), k->size, k->stride);
}

static convoy_status run(const cvy_plan *plan, const void *memory, const cvy_args *args,
                         cvy_reason *why)
{
    const strip_state *state = memory;
    if (((uintptr_t)args->x | (uintptr_t)args->y | (uintptr_t)args->residual) % PAIR_BYTES != 0)
        return cvy_point_launch(plan, &state->unaligned, args->x, args, why);
    cvy_strip_parameter parameter = state->parameter;
    parameter.x = args->x;
    parameter.weights = args->packed;
    parameter.output = cvy_window_output_of(&plan->problem, args);
    return cvy_call_launch(&state->call, plan->device, &parameter, args->stream, why);
}

static void describe(const void *memory, cvy_description *description)
{
    const strip_state *state = memory;
    const cvy_strip_parameter *p = &state->parameter;
    snprintf(description->tiles, sizeof description->tiles,
             "no tile; each thread has %d channels of %dx%d outputs", CVY_STRIP_CHANNELS, p->rows,
             CVY_STRIP_COLUMNS);
    cvy_call_describe(&state->call, description);
}

const cvy_window_method cvy_strip_method = {list, prepare, run, describe, sizeof(strip_state)};
