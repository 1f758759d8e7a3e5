/* cpu.col2im, which col2im.h explains. The direct solver computes each tile's columns. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cpu/col2im/col2im.h"
#include "cpu/direct/methods.h"
#include "cpu/direct/run.h"
#include "cpu/prices.h"
#include "cpu/window/estimate.h"
#include "cpu/window/transfer.h"

enum { LEAST_ROOM = 256 << 10 }; /* in bytes, for a tile's columns and sums, unless capped */

/* What a candidate tells prepare(). A worker's scratch holds the direct solver's, then a tile's
 * columns, then its sums. */
typedef struct {
    cvy_method method;
    cvy_tile_size tile;
} note;
_Static_assert(sizeof(note) <= sizeof(int64_t[CVY_CHOICE_WORDS]), "a choice holds the note");

typedef struct {
    cvy_tile_walk tiling;
    cvy_scheme usual; /* for the inputs of the largest tile */
    int64_t usual_inputs[CVY_AXES];
    const cvy_col2im_kernel *kernel;
} state;

static int64_t column_count(const cvy_problem *p)
{
    return p->out_channels * cvy_volume(p->kernel);
}

/* An odd number of cache lines spreads the columns over the sets of a cache. */
static int64_t column_pitch(int64_t pixels)
{
    return cvy_round_up(pixels, CVY_LINE_FLOATS) | CVY_LINE_FLOATS;
}

static double column_floats(const cvy_problem *p, const cvy_tile_size *tile)
{
    return (double)column_count(p) * (cvy_input_pixels(p, tile) + 2 * CVY_LINE_FLOATS);
}

static double tile_bytes(const cvy_problem *p, const cvy_tile_size *tile)
{
    const double sums = (double)p->out_channels * (double)cvy_volume(tile->axis);
    return sizeof(float) * (column_floats(p, tile) + sums + CVY_LINE_FLOATS);
}

/* The 1x1 layer that gives one group's columns for a box of inputs. Its filter is dense. */
static cvy_problem product_of(const cvy_problem *p, const int64_t inputs[CVY_AXES])
{
    cvy_problem q = {
        .op = CONVOY_OP_CONV,
        .dtype = p->dtype,
        .math = p->math,
        .batch = 1,
        .groups = 1,
        .in_channels = p->in_channels,
        .out_channels = column_count(p),
        .x = p->x,
        .y = {.channel = column_pitch(cvy_volume(inputs)),
              .axis = {inputs[CVY_H] * inputs[CVY_W], inputs[CVY_W], 1}},
        .w = {.group = p->in_channels * column_count(p), .out = p->in_channels, .in = 1}};
    for (int a = 0; a < CVY_AXES; a++) {
        q.in[a] = q.out[a] = inputs[a];
        q.kernel[a] = q.stride[a] = q.dilation[a] = 1;
    }
    return q;
}

static cvy_problem largest_product(const cvy_problem *p, const cvy_tile_size *tile)
{
    int64_t inputs[CVY_AXES];
    for (int a = 0; a < CVY_AXES; a++)
        inputs[a] = cvy_inputs_along(p, tile, a);
    return product_of(p, inputs);
}

static cvy_tile_size tile_unit(const cvy_problem *p)
{
    return (cvy_tile_size){p->out_channels, {p->stride[CVY_D], p->stride[CVY_H], p->stride[CVY_W]}};
}

typedef struct {
    cvy_method_listener listener;
    const cvy_request *request;
    double room; /* in bytes, for a tile's columns and sums */
    cvy_problem product;
    /* For each packing, its fastest method. */
    struct {
        cvy_method method;
        double seconds;
    } best[CVY_MOST_PACKINGS];
    int count;
} listing;

static double pressure(const void *context, const cvy_tile_size *tile)
{
    const listing *l = context;
    return tile_bytes(l->request->problem, tile) / l->room;
}

static uint64_t format_of(const listing *l, const cvy_packing *packing)
{
    const int64_t word = (int64_t)cvy_packing_format(&l->product, packing);
    return cvy_weight_format(l->request->problem, "cpu.col2im", &word, 1);
}

/* Columns are many, so dot products never pay. */
static bool admits(cvy_method_listener *listener, const cvy_packing *packing)
{
    const listing *l = (listing *)listener;
    return !packing->lanes &&
           (!l->request->weight_format || l->request->weight_format == format_of(l, packing));
}

/* The methods of one packing come together. */
static void take(cvy_method_listener *listener, const cvy_method *method, double seconds)
{
    listing *l = (listing *)listener;
    if (method->style.joined_rows)
        return;
    if (l->count == 0 || l->best[l->count - 1].method.packing.panel != method->packing.panel)
        l->count++;
    else if (seconds >= l->best[l->count - 1].seconds)
        return;
    l->best[l->count - 1].method = *method;
    l->best[l->count - 1].seconds = seconds;
}

static double seconds_of(const listing *l, const cvy_tile_size *tile, double product)
{
    const cvy_problem *p = l->request->problem;
    const cvy_cpu *cpu = &l->request->machine->cpu;
    const cvy_col2im_prices *price = &cpu->prices->col2im;
    const int lanes = CVY_ISA_PICK(cvy_tiles, cpu->isa)->lanes;
    const cvy_window_model m = {p, cpu, tile, CVY_LANES_PIXELS, lanes, false};
    const int64_t stride = p->stride[CVY_W], width = tile->axis[CVY_W];
    const double rows = (double)(tile->axis[CVY_D] * tile->axis[CVY_H] * p->out_channels);
    const double vectors = (double)stride * cvy_real_parts(width, stride * lanes);
    const double taps = (double)cvy_volume(p->kernel) / (double)cvy_volume(p->stride);
    const double row = price->row + vectors * (price->vector + taps * price->tap) +
                       (stride > 2) * (double)width * price->lone_output;
    const double cycles =
        price->tile + price->product * product * cpu->hertz + rows * row + cvy_epilogue_cycles(&m);
    return cvy_overlapped_seconds(&m, cycles * cvy_tile_share(&m), price->unhidden);
}

/* Judges the filter alone, so that packed weights serve every size of input. */
static bool accepts(const cvy_problem *p, cvy_reason *why)
{
    if (p->out_channels > CVY_MOST_COLUMNS / cvy_volume(p->kernel))
        return cvy_decline(why,
                           "a group has %" PRId64 " output channels of %" PRId64
                           " taps, needs at most %d in all",
                           p->out_channels, cvy_volume(p->kernel), CVY_MOST_COLUMNS);
    if (p->in_channels < CVY_LINE_FLOATS / 2)
        return cvy_decline(why, "a group has %" PRId64 " input channels, needs %d", p->in_channels,
                           CVY_LINE_FLOATS / 2);
    int64_t reach = 1; /* input pixels that fall on one output */
    for (int a = 0; a < CVY_AXES; a++) {
        reach *= cvy_ceil_div(p->kernel[a], p->stride[a]);
        if (p->dilation[a] != 1 && p->kernel[a] > 1)
            return cvy_decline(why, "dilation is %" PRId64 ", needs 1", p->dilation[a]);
        if (p->stride[a] > p->kernel[a])
            return cvy_decline(why, "stride %" PRId64 " is longer than the kernel", p->stride[a]);
    }
    /* Tiles overlap by that reach, so the least room must hold several times its columns. */
    const int64_t most = LEAST_ROOM / 8 / (int64_t)sizeof(float) / column_count(p);
    if (reach > most)
        return cvy_decline(why, "an output has %" PRId64 " input pixels, needs at most %" PRId64,
                           reach, most);
    return true;
}

static bool list(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    const cvy_problem *p = request->problem;
    if (!accepts(p, why))
        return false;
    const int64_t limit = cvy_scratch_limit(request), l2 = request->machine->cpu.l2_bytes;
    const int64_t of_direct = cvy_max(cvy_min(limit / 2, l2 / 2), CVY_DIRECT_LEAST_SCRATCH);
    const int64_t room = cvy_min(limit - of_direct - CVY_LINE_BYTES, cvy_max(l2 / 3, LEAST_ROOM));
    listing l = {{admits, take}, request, .room = (double)cvy_max(room, 1)};
    note n = {.tile = {p->out_channels, {p->out[CVY_D], p->out[CVY_H], p->out[CVY_W]}}};
    const cvy_tile_size unit = tile_unit(p);
    cvy_fit_tile(p, &unit, 0, pressure, &l, &n.tile);
    if (pressure(&l, &n.tile) > 1)
        return cvy_decline(why, "no tile fits in %" PRId64 " bytes of workspace", limit);

    l.product = largest_product(p, &n.tile);
    cvy_request inner = *request;
    inner.problem = &l.product;
    inner.workspace_cap = (size_t)of_direct;
    cvy_list_methods(&inner, &l.listener);
    l.product.groups = p->groups;
    const size_t packed_bytes = cvy_packed_bytes(&l.product);
    l.product.groups = 1;
    for (int i = 0; i < l.count; i++) {
        n.method = l.best[i].method;
        cvy_candidate candidate = {
            .seconds = seconds_of(&l, &n.tile, l.best[i].seconds),
            .worker_bytes = (size_t)cvy_round_up(n.method.scratch_bytes, CVY_LINE_BYTES) +
                            (size_t)tile_bytes(p, &n.tile),
            .packed_bytes = packed_bytes,
            .weight_format = format_of(&l, &n.method.packing)};
        snprintf(candidate.variant, sizeof candidate.variant, "%s%d",
                 n.method.along_pixels ? "pixels" : "channels", (int)n.method.packing.panel);
        memcpy(candidate.choice, &n, sizeof n);
        cvy_offer(offers, &candidate);
    }
    return l.count > 0 ||
           cvy_decline(why, "reads weights in another format than the one asked for");
}

static void multiply(const cvy_plan *plan, const cvy_args *args, const cvy_problem *product,
                     char *scratch)
{
    const state *s = plan->state;
    const cvy_scheme *scheme = &s->usual;
    cvy_scheme own;
    if (memcmp(product->in, s->usual_inputs, sizeof s->usual_inputs) != 0) {
        cvy_make_scheme(&own, product, &s->usual.method, &plan->machine->cpu, 1);
        scheme = &own;
    }
    cvy_direct_run_blocks(scheme, args, scratch, 0, cvy_block_count(scheme));
}

static void compute_tile(const cvy_plan *plan, const cvy_args *args, const cvy_image_box *tile,
                         float *scratch)
{
    const cvy_problem *p = &plan->problem;
    const state *s = plan->state;
    const int64_t group = tile->channels.first / p->out_channels;
    cvy_image_box in = cvy_window_box(p, tile);
    in.channels = (cvy_span){group * p->in_channels, p->in_channels};
    const cvy_problem product = product_of(
        p, (int64_t[]){in.axis[CVY_D].count, in.axis[CVY_H].count, in.axis[CVY_W].count});
    float *const first =
        scratch + cvy_round_up(s->usual.method.scratch_bytes, CVY_LINE_BYTES) / sizeof(float);
    cvy_patch columns = cvy_packed_patch(first, &in, CVY_LANES_PIXELS, 1);
    columns.channel = product.y.channel;
    const cvy_patch sums =
        cvy_packed_patch(first + column_count(p) * columns.channel, tile, CVY_LANES_PIXELS, 1);
    if (cvy_volume(product.in) > 0)
        multiply(plan,
                 &(cvy_args){.x = cvy_element_at(args->x, p->dtype, cvy_box_offset(&in, &p->x)),
                             .packed = (const float *)args->packed + group * product.w.group,
                             .y = first,
                             .observer = args->observer},
                 &product, (char *)scratch);
    cvy_enter(args, CVY_FINISHING);
    s->kernel->gather(p, &in, &columns, tile, &sums);
    s->kernel->epilogue(p, args, tile, &sums);
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    const cvy_problem *p = &plan->problem;
    state *s = malloc(sizeof *s);
    if (!s)
        return cvy_no_memory(why, "a plan");
    note n;
    memcpy(&n, plan->candidate.choice, sizeof n);
    const cvy_tile_size unit = tile_unit(p);
    s->tiling = (cvy_tile_walk){n.tile, .work = compute_tile};
    cvy_share_tiles(plan, &unit, &s->tiling);
    const cvy_problem product = largest_product(p, &s->tiling.tile);
    cvy_make_scheme(&s->usual, &product, &n.method, &plan->machine->cpu, 1);
    memcpy(s->usual_inputs, product.in, sizeof s->usual_inputs);
    s->kernel = CVY_ISA_PICK(cvy_col2im, plan->machine->cpu.isa);
    plan->state = s;
    return CONVOY_OK;
}

/* Whatever w's layout, the products' filter is [group][channel][tap][input channel]. */
static void copy_filter(const cvy_problem *p, const void *w, float *to)
{
    for (int64_t k = 0; k < p->groups * p->out_channels; k++) {
        for (int64_t tap = 0; tap < cvy_volume(p->kernel); tap++) {
            int64_t from =
                p->w.origin + k / p->out_channels * p->w.group + k % p->out_channels * p->w.out;
            for (int64_t a = CVY_W, rest = tap; a >= CVY_D; rest /= p->kernel[a--])
                from += rest % p->kernel[a] * p->w.axis[a];
            for (int64_t c = 0; c < p->in_channels; c++)
                *to++ = cvy_load(w, p->w_dtype, from + c * p->w.in);
        }
    }
}

static convoy_status pack(const cvy_plan *plan, const void *w, void *packed, void *stream,
                          cvy_reason *why)
{
    (void)stream;
    const state *s = plan->state;
    float *filter = malloc(plan->candidate.packed_bytes);
    if (!filter)
        return cvy_no_memory(why, "a copy of the filter");
    copy_filter(&plan->problem, w, filter);
    cvy_plan product = *plan;
    product.problem = s->usual.problem;
    product.problem.dtype = CONVOY_F32;
    product.problem.groups = plan->problem.groups;
    const convoy_status status =
        cvy_pack_filter(&product, &s->usual.method.packing, filter, packed, why);
    free(filter);
    return status;
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    (void)why;
    cvy_walk_tiles(plan, args, &((const state *)plan->state)->tiling);
    return CONVOY_OK;
}

static void describe(const cvy_plan *plan, cvy_description *description)
{
    cvy_describe_tiling(&((const state *)plan->state)->tiling, CVY_LANES_PIXELS, description);
}

static const cvy_solver col2im = {.name = "cpu.col2im",
                                  .device = CONVOY_DEVICE_CPU,
                                  .capabilities = {CVY_FORWARD, 1 << CONVOY_OP_TRANSPOSED,
                                                   CVY_FLOAT_TYPES, CVY_ZERO_PADDING, CVY_ALL_ACTS,
                                                   0},
                                  .list = list,
                                  .prepare = prepare,
                                  .pack = pack,
                                  .run = run,
                                  .describe = describe};

const cvy_solver *const cvy_cpu_col2im_solvers[] = {&col2im, NULL};
