/* What follows from a method: its tile, and how much of the sum one chunk takes. */
#include "cpu/direct/scheme.h"

#include "core/arith.h"

enum { LEAST_STEPS = 128, MOST_STEPS = 2048 }; /* that a chunk aims at */
enum { STREAMS = 16 };                         /* that the hardware follows at once */

void cvy_scheme_begin(cvy_scheme *s, const cvy_problem *p, const cvy_cpu *cpu)
{
    s->problem = *p;
    cvy_fold_axes(&s->problem);
    s->first_channel = 0;
    s->channels = p->out_channels;
    s->largest = cvy_largest_part(&s->problem);
    s->tiles = CVY_ISA_PICK(cvy_tiles, cpu->isa);
    s->small_k_tiles = CVY_ISA_PICK(cvy_small_k_tiles, cpu->isa);
    s->dots = CVY_ISA_PICK(cvy_dots, cpu->isa);
    s->io = CVY_ISA_PICK(cvy_io, cpu->isa);
}

bool cvy_rows_can_join(const cvy_scheme *s)
{
    const cvy_problem *p = &s->problem;
    const int64_t width = p->out[CVY_W];
    return cvy_y_step(p, CVY_W) == 1 && cvy_y_step(p, CVY_H) == 1 && p->out[CVY_H] > 1 &&
           width % s->tiles->lanes != 0 && p->y.axis[CVY_H] == width * p->y.axis[CVY_W] &&
           p->residual.axis[CVY_H] == width * p->residual.axis[CVY_W];
}

static bool is_contiguous(const cvy_problem *p, const cvy_strides *tensor, bool along_pixels)
{
    if (along_pixels)
        return tensor->axis[CVY_W] * cvy_y_step(p, CVY_W) == 1;
    return tensor->channel == 1 || p->out_channels == 1;
}

static bool fuses(const cvy_scheme *s, const cvy_method *method)
{
    const cvy_problem *p = &s->problem;
    return !method->packing.stacked && !method->packing.lanes && !method->clipped &&
           cvy_kernels_can_apply(p->epilogue.act) &&
           is_contiguous(p, &p->y, method->along_pixels) &&
           (!p->epilogue.residual || is_contiguous(p, &p->residual, method->along_pixels));
}

static bool is_gemv(const cvy_scheme *s, const cvy_cpu *cpu)
{
    const cvy_problem *p = &s->problem;
    const cvy_method *m = &s->method;
    return p->op == CONVOY_OP_CONV && p->batch * cvy_volume(p->out) == 1 && !m->along_pixels &&
           !m->packing.lanes && !m->clipped && s->channels >= 2 * m->packing.panel &&
           cvy_group_weights(p) * (int64_t)sizeof(float) > cpu->l2_bytes / 8;
}

cvy_chunk cvy_chunk_of_steps(const cvy_scheme *s, int64_t steps)
{
    const int64_t channels = s->problem.in_channels, taps = cvy_part_taps(&s->largest);
    /* Whole lines of a channels-last x, where they fit. */
    const int64_t line = cvy_min(channels, CVY_LINE_FLOATS);
    const bool by_lines = taps == 1 || (s->method.packing.channel_block == 1 &&
                                        s->problem.x.channel == 1 && steps >= line * taps);
    const int64_t channel_block = by_lines ? line : s->method.packing.channel_block;
    cvy_chunk chunk = {.channels = cvy_even_piece(channels, steps / taps, channel_block)};
    int64_t room = cvy_max(1, steps / chunk.channels);
    for (int a = CVY_W; a >= CVY_D; a--) {
        const int64_t all = s->largest.axis[a].taps;
        chunk.taps[a] = cvy_even_piece(all, room, 1);
        room = chunk.taps[a] < all ? 1 : room / all;
    }
    return chunk;
}

/* The lines that a tile reads should stay in L1 from one panel to the next. A lone
 * panel gains more from a taller block, which leaves less halo to stage. */
static int64_t steps_along_pixels(const cvy_scheme *s, const cvy_cpu *cpu)
{
    const cvy_problem *p = &s->problem;
    const cvy_phase *w = &s->largest.axis[CVY_W];
    const int64_t taps = cvy_part_taps(&s->largest);
    if (cvy_skims_planes(s, cpu))
        return STREAMS;
    if (taps == 1) /* no line is read twice for one panel, so L2 keeps up */
        return (s->method.in_place && s->tiles->lanes < CVY_LINE_FLOATS ? 4 : 2) * LEAST_STEPS;
    const int64_t tile = s->mr * s->tiles->lanes + CVY_LINE_FLOATS / 2;
    const int64_t strands = cvy_min(w->taps, s->largest.stride[CVY_W]);
    const int64_t row = cvy_min(strands * tile + (w->taps - 1) * w->dilation, w->taps * tile);
    const int64_t room = p->out_channels > s->method.packing.panel ? cpu->l1_bytes / 2 : 0;
    const int64_t steps = cvy_max(cvy_clamp(taps, LEAST_STEPS, MOST_STEPS / 4),
                                  room / (int64_t)sizeof(float) * w->taps / row);
    return cvy_min(p->x.channel == 1 ? cvy_round_up(steps, taps * CVY_LINE_FLOATS) : steps,
                   MOST_STEPS);
}

/* One tap, row or plane of the kernel: the least that pays for loading and storing the sums. */
static int64_t steps_to_clip(const cvy_scheme *s)
{
    enum { LEAST = 96, MOST = 320 };
    int64_t steps = s->method.packing.channel_block;
    for (int a = CVY_W; a >= CVY_D && steps < LEAST; a--)
        steps *= s->largest.axis[a].taps;
    return cvy_min(steps, MOST);
}

static int64_t wanted_steps(const cvy_scheme *s, const cvy_cpu *cpu)
{
    if (s->method.clipped)
        return steps_to_clip(s);
    if (s->method.along_pixels)
        return steps_along_pixels(s, cpu);
    /* The weights stay in L1. */
    if (s->method.packing.lanes > 0)
        return cvy_min(cpu->l1_bytes / 2 / (s->method.packing.panel * (int64_t)sizeof(float)),
                       MOST_STEPS);
    /* Broadcasts from planes take a line or two for each channel and row of taps. */
    if (s->method.style.planar)
        return cvy_min(cpu->l1_bytes / 256 * s->largest.axis[CVY_W].taps, MOST_STEPS);
    /* Otherwise a panel streams from L2. */
    return cvy_min(cpu->l2_bytes / 6 / (s->method.packing.panel * (int64_t)sizeof(float)),
                   MOST_STEPS);
}

void cvy_scheme_adopt(cvy_scheme *s, const cvy_method *method, const cvy_cpu *cpu)
{
    const cvy_problem *p = &s->problem;
    const int64_t panel = method->packing.panel;
    const int64_t columns = method->packing.stacked ? panel : cvy_min(panel, p->out_channels);
    s->method = *method;
    s->mr = s->tiles->most_mr[cvy_nr_for(s, columns)];
    s->gemv = is_gemv(s, cpu) ? *CVY_ISA_PICK(cvy_gemv, cpu->isa) : NULL;
    s->fused = !s->gemv && fuses(s, method);
    s->chunk = cvy_chunk_of_steps(s, wanted_steps(s, cpu));
}
