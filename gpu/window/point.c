/* The point method: one thread or a few for each output. It takes every pooling. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "gpu/occupancy.h"
#include "gpu/prices.h"
#include "gpu/window/window.h"

enum { SPLIT_BITS = 1, SPLIT_ROW_BITS, VECTOR }; /* words of a choice */
enum { MOST_SPLIT_BITS = 8, LOADS = 4, NARROW_REGISTERS = 48, WIDE_REGISTERS = 72 };
enum { MOST_TRANSPOSED_STRIDE = 1 << 15, MOST_TRANSPOSED_SIZE = 1 << 30 };

/* A problem as the kernel walks it. */
typedef struct point_shape {
    cvy_problem problem;
    bool channels_inner, tap_vectors;
    int vector, split_bits, split_row_bits;
} point_shape;

typedef struct point_state {
    cvy_point_call widest, unaligned;
    int vector;
} point_state;

static bool spans_axis(const cvy_problem *p, int a)
{
    return p->kernel[a] == p->in[a] && p->out[a] == 1 && p->pad[a] == 0 &&
           (p->dilation[a] == 1 || p->kernel[a] == 1);
}

/* A pooling of whole planes without gaps is one of long rows. */
static void merge_spanned_axes(cvy_problem *p)
{
    for (int a = CVY_H; a >= CVY_D && spans_axis(p, CVY_W) && spans_axis(p, a); a--) {
        if (p->x.axis[a] != p->in[CVY_W] * p->x.axis[CVY_W])
            return;
        p->kernel[CVY_W] = p->in[CVY_W] *= p->in[a];
        p->dilation[CVY_W] = p->kernel[a] = p->in[a] = 1;
    }
}

/* Whether every window is made of whole aligned vectors along W. */
static bool has_tap_vectors(const cvy_problem *p, int vector)
{
    const int64_t stride = p->out[CVY_W] > 1 ? p->stride[CVY_W] : 0;
    return cvy_is_pooling(p->op) && p->dilation[CVY_W] == 1 &&
           (p->kernel[CVY_W] | stride | p->pad[CVY_W] | p->pad_end[CVY_W]) % vector == 0 &&
           cvy_longest_vector(cvy_input_tensor(p), false, vector) == vector;
}

static void count_vectors_as_taps(cvy_problem *p, int vector)
{
    p->in[CVY_W] /= vector;
    p->kernel[CVY_W] /= vector;
    p->stride[CVY_W] = cvy_ceil_div(p->stride[CVY_W], vector);
    p->pad[CVY_W] /= vector;
    p->pad_end[CVY_W] /= vector;
    p->x.axis[CVY_W] = vector;
}

/* Vectors of taps change the order of a sum, so they must not depend on the batch. */
static void shape_problem(const cvy_problem *given, bool batch_invariant, point_shape *s)
{
    cvy_problem *p = &s->problem;
    const int wide = CVY_POINT_VECTOR_BYTES / cvy_element_bytes(given->dtype);
    *p = *given;
    if (cvy_is_pooling(p->op))
        merge_spanned_axes(p);
    s->channels_inner = cvy_channels_inner(cvy_input_tensor(p));
    s->tap_vectors = !s->channels_inner && !batch_invariant && has_tap_vectors(p, wide);
    if (s->tap_vectors)
        count_vectors_as_taps(p, wide);
    const bool channel_vectors = s->channels_inner && p->in_channels * p->out_channels == 1 &&
                                 cvy_longest_vector(cvy_input_tensor(p), true, wide) == wide &&
                                 cvy_longest_output_vector(p, true, wide) == wide;
    s->vector = s->tap_vectors || channel_vectors ? wide : 1;
}

static int64_t channel_items(const point_shape *s)
{
    return s->problem.groups * s->problem.out_channels / (s->channels_inner ? s->vector : 1);
}

static int64_t items_of(const point_shape *s)
{
    return s->problem.batch * cvy_volume(s->problem.out) * channel_items(s);
}

/* The most taps of one output that meet the input. */
static int64_t met_taps(const cvy_problem *p, int a)
{
    const int64_t step =
        p->op == CONVOY_OP_TRANSPOSED ? p->stride[a] / cvy_gcd(p->stride[a], p->dilation[a]) : 1;
    return cvy_min(cvy_ceil_div(p->kernel[a], step), p->in[a]);
}

static int bits_for(int64_t count)
{
    int bits = 0;
    while ((INT64_C(1) << bits) < count)
        bits++;
    return bits;
}

static cvy_window_work work_of(const point_shape *s, const cvy_gpu *gpu)
{
    const cvy_gpu_window_prices *price = &gpu->prices->window;
    const cvy_problem *p = &s->problem;
    const bool weighted = !cvy_is_pooling(p->op);
    const int bytes = cvy_element_bytes(p->dtype), warps = CVY_POINT_THREADS / CVY_WARP;
    const int row_splits = 1 << s->split_row_bits, splits = 1 << s->split_bits;
    const double rows = (double)p->in_channels * met_taps(p, CVY_D) *
                        cvy_ceil_div(met_taps(p, CVY_H), splits / row_splits);
    const double row_loads = cvy_ceil_div(met_taps(p, CVY_W), row_splits);
    const double rounds = rows * ceil(row_loads / LOADS), loads = rows * row_loads;
    const double per_load = price->point_lane[weighted] * s->vector * (bytes == 2 ? 2 : 1) +
                            price->point_load[weighted];
    const double joining =
        (splits > 1) * price->point_join +
        s->split_bits * (price->point_split + price->point_split_lane * s->vector);
    const double instructions = price->point_thread[weighted] +
                                (p->op == CONVOY_OP_TRANSPOSED) * price->point_transposed +
                                price->point_round[weighted] * rounds + per_load * loads + joining +
                                s->vector * (4 + cvy_activation_cost(p->epilogue.act));

    /* Bytes between the addresses of neighbouring lanes. */
    const double spacing =
        bytes * (s->channels_inner ? (double)s->vector * p->in_channels
                 : p->op == CONVOY_OP_TRANSPOSED
                     ? 1
                     : fmax(1, (double)p->stride[CVY_W] / row_splits) * (double)p->x.axis[CVY_W]);
    /* Where a block has few items, a warp's lanes lie at several taps, and use parts of sectors. */
    const double items = (double)CVY_POINT_THREADS / splits;
    const double taps_at_once = s->channels_inner ? fmax(CVY_WARP / items, 1) : 1;
    const double waste = s->channels_inner ? fmax(CVY_SECTOR_BYTES / (items * spacing), 1) : 1;
    const double weight_lines = !weighted ? 0 : s->channels_inner ? s->vector : 1;
    const double lines = fmin(CVY_WARP, 1 + spacing / 4) + price->point_weight_line * weight_lines +
                         price->point_tap_line * (taps_at_once - 1);
    const bool transposes = cvy_channels_inner(cvy_output_tensor(p, &p->y)) != s->channels_inner;
    const double outputs = (double)CVY_POINT_THREADS / splits * (s->channels_inner ? s->vector : 1);
    const cvy_block block = {CVY_POINT_THREADS, s->vector > 1 ? WIDE_REGISTERS : NARROW_REGISTERS,
                             CVY_POINT_THREADS * s->vector * (int)sizeof(float)};
    return (cvy_window_work){
        .issue = price->point_issue * instructions * warps / 4,
        .shared = price->point_shared[s->channels_inner] * loads * lines * warps,
        .latency = price->point_latency * instructions,
        .waits = price->point_wait[weighted][s->channels_inner] * rounds +
                 price->point_load_wait[weighted] * loads,
        .start = price->start[3],
        .l2_bytes = price->point_output[0] * outputs * (transposes ? 32 : bytes) +
                    (price->point_output[1] + price->point_waste * (waste - 1)) *
                        CVY_POINT_THREADS * loads * s->vector * bytes /
                        fmax(1, row_loads / p->stride[CVY_W]),
        .blocks = cvy_ceil_div(items_of(s), CVY_POINT_THREADS / splits),
        .resident = cvy_occupancy_of(gpu, block).blocks};
}

static void offer(const cvy_window_search *search, const point_shape *s, double seconds)
{
    cvy_candidate c = search->blank;
    snprintf(c.variant, sizeof c.variant, "point.team%dx%d%s",
             1 << (s->split_bits - s->split_row_bits), 1 << s->split_row_bits,
             s->tap_vectors ? ".wide" : "");
    c.seconds = seconds;
    c.choice[SPLIT_BITS] = s->split_bits;
    c.choice[SPLIT_ROW_BITS] = s->split_row_bits;
    c.choice[VECTOR] = s->tap_vectors;
    cvy_offer(search->offers, &c);
}

static bool accepts(const cvy_problem *p, cvy_reason *why)
{
    if (p->pad_mode != CONVOY_PAD_ZEROS)
        return cvy_decline(why, "pad_mode is not zeros");
    for (int a = 0; a < CVY_AXES && p->op == CONVOY_OP_TRANSPOSED; a++) {
        if (p->stride[a] > MOST_TRANSPOSED_STRIDE || p->out[a] > MOST_TRANSPOSED_SIZE)
            return cvy_decline(
                why, "stride is %" PRId64 " over %" PRId64 " outputs, needs at most %d over %d",
                p->stride[a], p->out[a], MOST_TRANSPOSED_STRIDE, MOST_TRANSPOSED_SIZE);
    }
    return true;
}

static bool list(const cvy_window_search *search, cvy_reason *why)
{
    if (!accepts(search->problem, why))
        return false;
    point_shape s;
    shape_problem(search->problem, search->request->batch_invariant, &s);
    const int row_bits = bits_for(met_taps(&s.problem, CVY_W));
    const int most_bits =
        cvy_min(row_bits + bits_for(met_taps(&s.problem, CVY_H)), MOST_SPLIT_BITS);
    double seconds[MOST_SPLIT_BITS + 1];
    int best = 0;
    for (s.split_bits = 0; s.split_bits <= most_bits; s.split_bits++) {
        s.split_row_bits = cvy_min(s.split_bits, row_bits);
        const cvy_window_work work = work_of(&s, search->gpu);
        seconds[s.split_bits] =
            cvy_window_seconds(cvy_traffic_bytes(search->problem), search->gpu, &work);
        if (seconds[s.split_bits] < seconds[best])
            best = s.split_bits;
    }
    const cvy_breadth breadth = search->request->breadth;
    for (s.split_bits = 0; s.split_bits <= most_bits; s.split_bits++) {
        s.split_row_bits = cvy_min(s.split_bits, row_bits);
        if (s.split_bits == best || breadth == CVY_EVERY ||
            (breadth == CVY_CONTENDERS && seconds[s.split_bits] < 1.5 * seconds[best]))
            offer(search, &s, seconds[s.split_bits]);
    }
    return true;
}

/* Both are coprime, and the modulus is at most MOST_TRANSPOSED_STRIDE. */
static int modular_inverse(int64_t value, int64_t modulus)
{
    int inverse = 0;
    while (inverse * value % modulus != 1 % modulus)
        inverse++;
    return inverse;
}

static cvy_point_axis axis_of(const cvy_problem *p, int a)
{
    const bool transposed = p->op == CONVOY_OP_TRANSPOSED;
    const int64_t gcd = transposed ? cvy_gcd(p->stride[a], p->dilation[a]) : 1;
    const int64_t tap_step = transposed ? p->stride[a] / gcd : 1;
    const int64_t dilation = cvy_min(p->dilation[a], INT32_MAX / 4); /* only of a single tap */
    return (cvy_point_axis){.in = p->in[a],
                            .out = p->out[a],
                            .counted = p->in[a] + (p->count_pad ? p->pad[a] + p->pad_end[a] : 0),
                            .margin = p->count_pad ? p->pad[a] : 0,
                            .kernel = p->kernel[a],
                            .pad = p->pad[a],
                            .outs = cvy_divider_of(cvy_min(p->out[a], INT32_MAX)),
                            .stride = cvy_divider_of(p->stride[a]),
                            .step = cvy_divider_of(dilation / gcd),
                            .gcd = cvy_divider_of(gcd),
                            .tap_step = cvy_divider_of(tap_step),
                            .dilation = dilation,
                            .inverse = modular_inverse(dilation / gcd, tap_step)};
}

static convoy_status prepare_call(const point_shape *s, const cvy_device *device,
                                  cvy_point_call *point, cvy_reason *why)
{
    const cvy_problem *p = &s->problem;
    point->parameter =
        (cvy_point_parameter){.x_strides = p->x,
                              .y_strides = p->y,
                              .residual_strides = p->residual,
                              .axis = {axis_of(p, CVY_D), axis_of(p, CVY_H), axis_of(p, CVY_W)},
                              .items = items_of(s),
                              .channel_items = cvy_divider_of(channel_items(s)),
                              .out_channels = cvy_divider_of(p->out_channels),
                              .in_channels = p->in_channels,
                              .weight_pitch = p->groups * p->out_channels,
                              .split_bits = s->split_bits,
                              .split_row_bits = s->split_row_bits,
                              .channels_inner = s->channels_inner,
                              .transposed = p->op == CONVOY_OP_TRANSPOSED,
                              .average = p->op == CONVOY_OP_AVGPOOL};
    const int64_t blocks = cvy_ceil_div(items_of(s), CVY_POINT_THREADS >> s->split_bits);
    point->call.launch = (cvy_launch){
        .grid = {cvy_min(blocks, INT32_MAX)}, .threads = CVY_POINT_THREADS, .start_early = true};
    const char *fold = p->op == CONVOY_OP_MAXPOOL   ? "max"
                       : p->op == CONVOY_OP_AVGPOOL ? "sum"
                                                    : "conv";
    return cvy_call_find(&point->call, device, s->vector > 1 ? WIDE_REGISTERS : NARROW_REGISTERS,
                         why, "point.%s.%sx%d", fold, cvy_kernel_type(p->dtype), s->vector);
}

static convoy_status prepare(const cvy_plan *plan, void *memory, cvy_reason *why)
{
    point_state *state = memory;
    const int64_t *choice = plan->candidate.choice;
    point_shape s = {.split_bits = choice[SPLIT_BITS], .split_row_bits = choice[SPLIT_ROW_BITS]};
    shape_problem(&plan->problem, !choice[VECTOR], &s);
    state->vector = s.vector;
    const convoy_status status = prepare_call(&s, plan->device, &state->widest, why);
    if (status || s.vector == 1)
        return status;
    if (s.tap_vectors) {
        state->unaligned = state->widest;
        state->unaligned.parameter.unaligned = true;
        return CONVOY_OK;
    }
    s.vector = 1;
    return prepare_call(&s, plan->device, &state->unaligned, why);
}

convoy_status cvy_prepare_single_points(const cvy_problem *p, const cvy_device *device,
                                        cvy_point_call *point, cvy_reason *why)
{
    const point_shape s = {*p, .channels_inner = cvy_channels_inner(cvy_input_tensor(p)),
                           .vector = 1};
    return prepare_call(&s, device, point, why);
}

convoy_status cvy_prepare_gathering(const cvy_problem *p, int splits, const cvy_device *device,
                                    cvy_point_call *point, cvy_reason *why)
{
    point_shape s = {.problem = {.op = CONVOY_OP_AVGPOOL,
                                 .dtype = CONVOY_F32,
                                 .batch = p->batch,
                                 .groups = p->groups * p->out_channels,
                                 .in_channels = 1,
                                 .out_channels = 1,
                                 .y = p->y,
                                 .residual = p->residual},
                     .vector = 1};
    cvy_problem *sum = &s.problem;
    int64_t stride = 1;
    for (int a = CVY_W; a >= CVY_D; a--) {
        sum->kernel[a] = a == CVY_D ? splits : 1;
        sum->in[a] = p->out[a] * sum->kernel[a];
        sum->out[a] = sum->dilation[a] = p->out[a];
        sum->stride[a] = 1;
        sum->x.axis[a] = stride;
        stride *= sum->in[a];
    }
    sum->x.channel = stride;
    sum->x.image = stride * sum->groups;
    const convoy_status status = prepare_call(&s, device, point, why);
    point->parameter.average = false;
    return status;
}

convoy_status cvy_point_launch(const cvy_plan *plan, const cvy_point_call *point, const void *x,
                               const cvy_args *args, cvy_reason *why)
{
    cvy_point_parameter parameter = point->parameter;
    parameter.x = x;
    parameter.weights = args->packed;
    parameter.output = cvy_window_output_of(&plan->problem, args);
    return cvy_call_launch(&point->call, plan->device, &parameter, args->stream, why);
}

static convoy_status run(const cvy_plan *plan, const void *memory, const cvy_args *args,
                         cvy_reason *why)
{
    const point_state *state = memory;
    int vector = cvy_aligned_vector(args->x, NULL, plan->problem.dtype, state->vector);
    if (state->widest.parameter.channels_inner)
        vector = cvy_aligned_vector(args->y, args->residual, plan->problem.dtype, vector);
    return cvy_point_launch(plan, vector == state->vector ? &state->widest : &state->unaligned,
                            args->x, args, why);
}

static void describe(const void *memory, cvy_description *description)
{
    const point_state *state = memory;
    const cvy_point_parameter *p = &state->widest.parameter;
    snprintf(description->tiles, sizeof description->tiles,
             "no tile; each output has %d threads, which load %s %d at a time", 1 << p->split_bits,
             p->channels_inner ? "channels" : "taps", state->vector);
    cvy_call_describe(&state->widest.call, description);
}

const cvy_window_method cvy_point_method = {list, prepare, run, describe, sizeof(point_state)};
