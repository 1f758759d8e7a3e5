/* The Winograd solver: what it accepts, offers and prepares. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/arith.h"
#include "cpu/direct/methods.h"
#include "cpu/io/fusion.h"
#include "cpu/winograd/choose.h"
#include "cpu/winograd/state.h"

enum { FEWEST_CHANNELS = 2 };
typedef struct choice {
    int64_t shape;
    cvy_blocking blocking;
    cvy_method direct;
    bool direct_only;
} choice;

_Static_assert(sizeof(choice) <= sizeof(int64_t[CVY_CHOICE_WORDS]), "a candidate holds a choice");

static bool accepts(const cvy_problem *p, cvy_reason *why)
{
    if (p->math == CONVOY_MATH_DIRECT)
        return cvy_decline(why, "math=direct rules out Winograd");
    if (p->in_channels < FEWEST_CHANNELS || p->out_channels < FEWEST_CHANNELS)
        return cvy_decline(
            why, "a group has %" PRId64 " input and %" PRId64 " output channels, needs %d of each",
            p->in_channels, p->out_channels, FEWEST_CHANNELS);
    if (p->statistics && p->op == CONVOY_OP_TRANSPOSED)
        return cvy_decline(why, "op=transposed with statistics, needs op=conv");
    bool overlap = false;
    for (int a = 0; a < CVY_AXES; a++) {
        const int64_t stride = p->stride[a], dilation = p->kernel[a] > 1 ? p->dilation[a] : 1;
        if (p->op == CONVOY_OP_TRANSPOSED && stride > CVY_MAX_PHASES)
            return cvy_decline(why, "transposed stride is %" PRId64 ", needs at most %d", stride,
                               CVY_MAX_PHASES);
        if (p->op == CONVOY_OP_TRANSPOSED && stride > 1 && dilation > 1)
            return cvy_decline(why, "transposed with both stride %" PRId64 " and dilation %" PRId64,
                               stride, dilation);
        overlap = overlap || p->kernel[a] > stride / cvy_gcd(stride, dilation);
    }
    if (!overlap)
        return cvy_decline(why, "windows of %" PRId64 " taps share no inputs",
                           cvy_volume(p->kernel));
    return true;
}

/* A shape as four bits for each number. */
enum { SHAPE_BITS = 8 * CVY_AXES };

static int64_t encode_shape(const cvy_transform_shape *shape)
{
    int64_t code = 0;
    for (int a = 0; a < CVY_AXES; a++)
        code |= (int64_t)(shape->outputs[a] << 4 | shape->taps[a]) << 8 * a;
    return code;
}

static cvy_transform_shape decode_shape(int64_t code)
{
    cvy_transform_shape shape;
    for (int a = 0; a < CVY_AXES; a++, code >>= 8) {
        shape.outputs[a] = (int)(code >> 4 & 15);
        shape.taps[a] = (int)(code & 15);
    }
    return shape;
}

/* "m4x4r3x3" is F(4x4, 3x3). Every number is one digit. */
static void name_shape(const cvy_transform_shape *shape, int rank, char *name)
{
    for (int side = 0; side < 2; side++)
        for (int a = CVY_AXES - rank; a < CVY_AXES; a++) {
            *name++ = a > CVY_AXES - rank ? 'x' : "mr"[side];
            *name++ = (char)('0' + (side ? shape->taps[a] : shape->outputs[a]));
        }
    *name = '\0';
}

/* False unless the text is the whole name of a shape. */
static bool read_shape(const char *text, int rank, cvy_transform_shape *shape)
{
    char name[CVY_VARIANT_SIZE];
    if (!text || strlen(text) != 4 * (size_t)rank)
        return false;
    for (int a = 0, i = rank - CVY_AXES; a < CVY_AXES; a++, i++) {
        shape->outputs[a] = i < 0 ? 1 : text[2 * i + 1] - '0';
        shape->taps[a] = i < 0 ? 1 : text[2 * (rank + i) + 1] - '0';
    }
    name_shape(shape, rank, name);
    return strcmp(name, text) == 0;
}

static int widest_panel(const cvy_cpu *cpu)
{
    return CVY_ISA_PICK(cvy_winograd_product, cpu->isa)->widest;
}

/* A format is a hash of the filter and its direct packing, with the shape in the low bits, where
 * list() finds it again. */
static uint64_t format_prefix(const cvy_problem *p, const cvy_cpu *cpu, const cvy_packing *direct)
{
    const int64_t words[] = {widest_panel(cpu), direct->panel, direct->channel_block,
                             direct->lanes};
    return cvy_weight_format(p, "cpu.winograd", words, CVY_COUNT(words)) << SHAPE_BITS;
}

uint64_t cvy_winograd_format(const cvy_problem *p, const cvy_cpu *cpu,
                             const cvy_transform_shape *shape, const cvy_packing *direct)
{
    return format_prefix(p, cpu, direct) | (uint64_t)encode_shape(shape);
}

/* The direct method for what is not transformed. */
typedef struct fallback {
    cvy_method_listener listener;
    const cvy_request *request;
    cvy_method method;
    double seconds; /* 0 while there is none */
} fallback;

static bool admits_packing(cvy_method_listener *listener, const cvy_packing *packing)
{
    const cvy_request *request = ((fallback *)listener)->request;
    const uint64_t format = request->weight_format;
    return !packing->stacked &&
           (format == 0 || format >> SHAPE_BITS << SHAPE_BITS ==
                               format_prefix(request->problem, &request->machine->cpu, packing));
}

static void keep_best_method(cvy_method_listener *listener, const cvy_method *method,
                             double seconds)
{
    fallback *f = (fallback *)listener;
    if (f->seconds > 0 && seconds >= f->seconds)
        return;
    f->method = *method;
    f->seconds = seconds;
}

/* The packing fixes the order of sums, so for batch invariance it is that of one image. */
static fallback choose_fallback(const cvy_request *request)
{
    cvy_problem p = *request->problem;
    cvy_request direct = *request;
    fallback f = {{admits_packing, keep_best_method}, .request = request};
    p.batch = request->batch_invariant ? 1 : p.batch;
    direct.problem = &p;
    direct.breadth = CVY_LIKELY;
    cvy_list_methods(&direct, &f.listener);
    f.seconds *= (double)request->problem->batch / (double)p.batch;
    return f;
}

static cvy_candidate candidate_of(const cvy_request *request, const cvy_winograd_tiling *t,
                                  const choice *c)
{
    const cvy_problem *p = request->problem;
    cvy_candidate candidate = {.packed_bytes = cvy_lay_out_packed(p, t).bytes,
                               .weight_format =
                                   format_prefix(p, &request->machine->cpu, &c->direct.packing) |
                                   (uint64_t)c->shape};
    memcpy(candidate.choice, c, sizeof *c);
    return candidate;
}

/* The loader reads each input for its peak, and for each row of tiles that it lies in. */
static double loaded_inputs(const cvy_problem *p, const cvy_winograd_tiling *t)
{
    double tiles = 1, peaks = 1;
    for (int a = CVY_D; a <= CVY_H; a++) {
        const cvy_axis_tiling *axis = &t->axis[a];
        tiles *= (double)(axis->tiles * axis->points * axis->pieces * axis->folded);
        peaks *= (double)(a == CVY_D ? axis->tiles * t->span[a].inputs : p->in[a]);
    }
    return (double)(p->batch * p->groups * p->in_channels * p->in[CVY_W]) * (tiles + peaks);
}

static bool offer_transform(const cvy_request *request, const cvy_winograd_tiling *t, choice c,
                            cvy_offers *offers)
{
    const cvy_problem *p = request->problem;
    const cvy_cpu *cpu = &request->machine->cpu;
    const cvy_transform_shape shape = decode_shape(c.shape);
    c.blocking = cvy_choose_blocking(p, t, cpu, cvy_scratch_cap(request));
    const cvy_scratch_layout scratch = cvy_lay_out_scratch(t, &c.blocking);
    const int64_t room = (int64_t)cvy_scratch_cap(request) -
                         (scratch.peaks + scratch.uneven) * (int64_t)sizeof(float);
    c.direct.scratch_bytes = cvy_clamp(room, CVY_DIRECT_LEAST_SCRATCH, c.direct.scratch_bytes);
    cvy_candidate candidate = candidate_of(request, t, &c);
    candidate.worker_bytes = cvy_scratch_bytes(&scratch, c.direct.scratch_bytes);
    if (candidate.worker_bytes > CVY_MAX_SCRATCH_BYTES || (p->statistics && t->apart))
        return false;
    candidate.seconds = cvy_winograd_seconds(p, t, &c.blocking, cpu);
    candidate.seconds += cvy_fusion_seconds(p, cpu, loaded_inputs(p, t));
    if (p->statistics) /* enough for the transform, and for a filter that must be summed directly */
        candidate.workspace_bytes = (size_t)cvy_max(
            (int64_t)cvy_winograd_statistics_bytes(p, cvy_winograd_fixed_blocks(p, t, &c.blocking)),
            (int64_t)cvy_direct_fusion_cost(request, &c.direct).workspace_bytes);
    candidate.accuracy = cvy_tiling_accuracy(t);
    name_shape(&shape, request->given->rank, candidate.variant);
    cvy_offer(offers, &candidate);
    return true;
}

/* Weights that were packed for another size may have a transform that is too slow, too large or
 * too inaccurate for this one. Their direct packing serves every size. */
static void offer_direct_only(const cvy_request *request, const cvy_winograd_tiling *t, choice c,
                              double seconds, cvy_offers *offers)
{
    c.direct_only = true;
    cvy_candidate candidate = candidate_of(request, t, &c);
    candidate.worker_bytes = (size_t)c.direct.scratch_bytes;
    const cvy_fusion_cost fusion = cvy_direct_fusion_cost(request, &c.direct);
    candidate.seconds = seconds + fusion.seconds;
    candidate.workspace_bytes = fusion.workspace_bytes;
    strcpy(candidate.variant, "direct");
    cvy_offer(offers, &candidate);
}

static bool list_for_format(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    const fallback f = choose_fallback(request);
    const choice c = {(int64_t)(request->weight_format & ((1 << SHAPE_BITS) - 1)),
                      .direct = f.method};
    const cvy_transform_shape shape = decode_shape(c.shape);
    cvy_winograd_tiling t;
    if (f.seconds == 0 ||
        !cvy_make_tiling(request->problem, &shape, widest_panel(&request->machine->cpu), &t))
        return cvy_decline(why, "weight format %016" PRIx64 " is not Winograd's",
                           request->weight_format);
    if (t.accurate)
        offer_transform(request, &t, c, offers);
    offer_direct_only(request, &t, c, f.seconds, offers);
    return true;
}

static bool list(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    const cvy_problem *p = request->problem;
    if (!accepts(p, why) || !cvy_accepts_fusion(request, why))
        return false;
    if (request->weight_format)
        return list_for_format(request, offers, why);
    cvy_transform_shape named, shapes[CVY_MAX_SHORTLIST];
    const bool is_named = read_shape(request->variant, request->given->rank, &named);
    const int count = cvy_shortlist_shapes(request, is_named ? &named : NULL, shapes);
    const fallback f = choose_fallback(request);
    bool offered = false;
    for (int i = 0; i < count; i++) {
        const choice c = {encode_shape(&shapes[i]), .direct = f.method};
        cvy_winograd_tiling t;
        if (cvy_make_tiling(p, &shapes[i], widest_panel(&request->machine->cpu), &t))
            offered |= offer_transform(request, &t, c, offers);
    }
    if (!offered)
        return cvy_decline(why,
                           "no tile for %" PRId64 " taps of %" PRId64
                           " channels is accurate enough and fits %zu bytes",
                           cvy_volume(p->kernel), p->in_channels, cvy_scratch_cap(request));
    return true;
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    const cvy_cpu *cpu = &plan->machine->cpu;
    choice c;
    memcpy(&c, plan->candidate.choice, sizeof c);
    const cvy_transform_shape shape = decode_shape(c.shape);
    cvy_winograd *w = malloc(sizeof *w);
    if (!w)
        return cvy_no_memory(why, "a Winograd plan");
    cvy_make_tiling(&plan->problem, &shape, widest_panel(cpu), &w->tiling);
    w->packed = cvy_lay_out_packed(&plan->problem, &w->tiling);
    w->direct_only = c.direct_only;
    w->blocking = c.blocking;
    if (!w->direct_only) {
        cvy_winograd_divide(plan, w);
        w->scratch = cvy_lay_out_scratch(&w->tiling, &w->blocking);
    }
    for (int a = 0; a < CVY_AXES; a++)
        cvy_transform_init(&w->transform[a], shape.outputs[a], shape.taps[a]);
    w->io = CVY_ISA_PICK(cvy_io, cpu->isa);
    w->sweeps = CVY_ISA_PICK(cvy_winograd_sweeps, cpu->isa);
    w->product = CVY_ISA_PICK(cvy_winograd_product, cpu->isa);
    w->peaks = CVY_ISA_PICK(cvy_winograd_peaks, cpu->isa);
    cvy_make_scheme(&w->direct, &plan->problem, &c.direct, cpu, plan->workers);
    w->segment_share = cvy_break_even_share(&plan->problem, &w->tiling, &w->direct);
    plan->state = w;
    return CONVOY_OK;
}

static void describe(const cvy_plan *plan, cvy_description *description)
{
    const cvy_winograd *w = plan->state;
    const cvy_winograd_tiling *t = &w->tiling;
    if (w->direct_only) {
        strcpy(description->tiles, "direct sums: the weights' transform does not suit this size");
        return;
    }
    snprintf(description->tiles, sizeof description->tiles,
             "%" PRId64 " products for each tile of %d outputs; %" PRId64 " blocks of %" PRId64
             " tiles x %" PRId64 " output channels",
             t->products,
             t->axis[CVY_D].outputs * t->axis[CVY_D].phases * t->axis[CVY_H].outputs *
                 t->axis[CVY_H].phases * t->axis[CVY_W].outputs * t->axis[CVY_W].phases,
             plan->problem.groups * w->blocks, w->blocking.cells * t->cell_tiles,
             w->blocking.lines * CVY_LINE);
}

const cvy_solver cvy_cpu_winograd = {.name = "cpu.winograd",
                                     .device = CONVOY_DEVICE_CPU,
                                     .capabilities = {CVY_FORWARD, CVY_CONVOLUTIONS,
                                                      CVY_FLOAT_TYPES, CVY_MAPPED_PADDINGS,
                                                      CVY_ALL_ACTS, CVY_PROLOGUE | CVY_STATISTICS},
                                     .list = list,
                                     .prepare = prepare,
                                     .pack = cvy_winograd_pack,
                                     .run = cvy_winograd_run,
                                     .describe = describe};
