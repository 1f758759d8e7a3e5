/* The Winograd solver: what it accepts, offers and prepares. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/arith.h"
#include "cpu/winograd/choose.h"
#include "cpu/winograd/state.h"

enum { FEWEST_CHANNELS = 2 };
enum { CHOICE_SHAPE, CHOICE_CELLS, CHOICE_LINES, CHOICE_STRIP, CHOICE_FETCHED };

static bool accepts(const cvy_problem *p, cvy_reason *why)
{
    if (cvy_is_pooling(p->op))
        return cvy_decline(why, "a pooling has no products to save");
    if (p->math == CONVOY_MATH_DIRECT)
        return cvy_decline(why, "math=direct rules out Winograd");
    if (p->in_channels < FEWEST_CHANNELS || p->out_channels < FEWEST_CHANNELS)
        return cvy_decline(
            why, "a group has %" PRId64 " input and %" PRId64 " output channels, needs %d of each",
            p->in_channels, p->out_channels, FEWEST_CHANNELS);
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

static int64_t encode_shape(const cvy_tile_shape *shape)
{
    int64_t code = 0;
    for (int a = 0; a < CVY_AXES; a++)
        code |= (int64_t)(shape->outputs[a] << 4 | shape->taps[a]) << 8 * a;
    return code;
}

static cvy_tile_shape decode_shape(int64_t code)
{
    cvy_tile_shape shape;
    for (int a = 0; a < CVY_AXES; a++, code >>= 8) {
        shape.outputs[a] = (int)(code >> 4 & 15);
        shape.taps[a] = (int)(code & 15);
    }
    return shape;
}

/* "m4x4r3x3" is F(4x4, 3x3). Every number is one digit. */
static void name_shape(const cvy_tile_shape *shape, int rank, char *name)
{
    for (int side = 0; side < 2; side++)
        for (int a = CVY_AXES - rank; a < CVY_AXES; a++) {
            *name++ = a > CVY_AXES - rank ? 'x' : "mr"[side];
            *name++ = (char)('0' + (side ? shape->taps[a] : shape->outputs[a]));
        }
    *name = '\0';
}

static int widest_panel(const cvy_cpu *cpu)
{
    return CVY_ISA_PICK(cvy_winograd_product, cpu->isa)->widest;
}

/* A format is a hash of the filter with the shape in its low bits, where list() finds it again. */
static uint64_t format_prefix(const cvy_problem *p, const cvy_cpu *cpu)
{
    const int64_t panel = widest_panel(cpu);
    return cvy_weight_format(p, "cpu.winograd", &panel, 1) << SHAPE_BITS;
}

uint64_t cvy_winograd_format(const cvy_problem *p, const cvy_cpu *cpu, const cvy_tile_shape *shape)
{
    return format_prefix(p, cpu) | (uint64_t)encode_shape(shape);
}

static bool offer_shape(const cvy_request *request, const cvy_tile_shape *shape, uint64_t prefix,
                        cvy_offers *offers)
{
    const cvy_problem *p = request->problem;
    const cvy_cpu *cpu = &request->machine->cpu;
    cvy_tiling t;
    if (!cvy_make_tiling(p, shape, widest_panel(cpu), &t))
        return false;
    const cvy_blocking b = cvy_choose_blocking(p, &t, cpu, cvy_scratch_cap(request));
    const cvy_scratch_layout scratch = cvy_lay_out_scratch(&t, &b);
    cvy_candidate c = {.seconds = cvy_winograd_seconds(p, &t, &b, cpu),
                       .worker_bytes = cvy_scratch_bytes(&scratch),
                       .packed_bytes =
                           (size_t)(p->groups * cvy_group_weight_lines(&t)) * CVY_LINE_BYTES,
                       .weight_format = prefix | (uint64_t)encode_shape(shape),
                       .accuracy = cvy_tiling_accuracy(&t),
                       .choice = {[CHOICE_SHAPE] = encode_shape(shape),
                                  [CHOICE_CELLS] = b.cells,
                                  [CHOICE_LINES] = b.lines,
                                  [CHOICE_STRIP] = b.strip,
                                  [CHOICE_FETCHED] = b.fetched}};
    if (c.worker_bytes > CVY_MAX_SCRATCH_BYTES)
        return false;
    name_shape(shape, request->given->rank, c.variant);
    cvy_offer(offers, &c);
    return true;
}

static bool list(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    const cvy_problem *p = request->problem;
    if (!accepts(p, why))
        return false;
    const uint64_t prefix = format_prefix(p, &request->machine->cpu),
                   format = request->weight_format;
    cvy_tile_shape shapes[CVY_MAX_SHORTLIST];
    int count = 1;
    if (format == 0)
        count = cvy_shortlist_shapes(request, shapes);
    else if ((format ^ prefix) >> SHAPE_BITS == 0)
        shapes[0] = decode_shape((int64_t)(format ^ prefix));
    else
        return cvy_decline(why, "weight format %016" PRIx64 " is not Winograd's", format);
    bool offered = false;
    for (int i = 0; i < count; i++)
        offered |= offer_shape(request, &shapes[i], prefix, offers);
    if (!offered)
        return cvy_decline(why,
                           "no tile for %" PRId64 " taps of %" PRId64
                           " channels is accurate enough and fits %zu bytes",
                           cvy_volume(p->kernel), p->in_channels, cvy_scratch_cap(request));
    return true;
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    const int64_t *choice = plan->candidate.choice;
    const cvy_cpu *cpu = &plan->machine->cpu;
    const cvy_tile_shape shape = decode_shape(choice[CHOICE_SHAPE]);
    cvy_winograd *w = malloc(sizeof *w);
    if (!w)
        return cvy_no_memory(why, "a Winograd plan");
    cvy_make_tiling(&plan->problem, &shape, widest_panel(cpu), &w->tiling);
    w->blocking = (cvy_blocking){choice[CHOICE_CELLS], choice[CHOICE_LINES], choice[CHOICE_STRIP],
                                 choice[CHOICE_FETCHED]};
    cvy_winograd_divide(plan, w);
    w->scratch = cvy_lay_out_scratch(&w->tiling, &w->blocking);
    for (int a = 0; a < CVY_AXES; a++)
        cvy_transform_init(&w->transform[a], shape.outputs[a], shape.taps[a]);
    w->rows = CVY_ISA_PICK(cvy_rows, cpu->isa);
    w->edges = CVY_ISA_PICK(cvy_winograd_edges, cpu->isa);
    w->sweeps = CVY_ISA_PICK(cvy_winograd_sweeps, cpu->isa);
    w->product = CVY_ISA_PICK(cvy_winograd_product, cpu->isa);
    plan->state = w;
    return CONVOY_OK;
}

static void describe(const cvy_plan *plan, cvy_description *description)
{
    const cvy_winograd *w = plan->state;
    const cvy_tiling *t = &w->tiling;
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
                                     .list = list,
                                     .prepare = prepare,
                                     .pack = cvy_winograd_pack,
                                     .run = cvy_winograd_run,
                                     .describe = describe};
