/* The time that a method takes on one core. It must be cheap, so it chooses no blocks. Costs are in
 * cycles, fitted to `convoy bench --all`. */
#include "cpu/direct/estimate.h"

#include <math.h>

#include "core/arith.h"
#include "core/element.h"

#define CALL_CYCLES 1000.0
#define CHUNK_CYCLES 300.0
#define TILE_CYCLES 24.0
#define FMA_LATENCY 4.0
#define LOAD_CYCLES 0.5
#define ROW_CYCLES 45.0 /* a call of the stager or the epilogue */
#define LINE_CYCLES 7.0 /* each of its contiguous lines */

typedef struct {
    const cvy_scheme *s;
    const cvy_problem *p;
    const cvy_method *method;
    const cvy_cpu *cpu;
    double lanes;
    int64_t columns;     /* of a part */
    double parts;        /* over all groups */
    double pixels, rows; /* of a part */
    double width;        /* of a row */
    double steps;        /* of an average part, after clipping */
    double chunks;
    cvy_chunk chunk;
} model;

/* The share of an axis's products that are not with padding. */
static double unpadded_share(const cvy_problem *p, int a)
{
    const double taps = (double)p->kernel[a], dilation = (double)p->dilation[a];
    const bool transposed = p->op == CONVOY_OP_TRANSPOSED;
    if (transposed)
        return fmin(1, (double)(p->in[a] * p->stride[a]) / (double)p->out[a]) *
               (1 - fmin(0.5, (double)(p->pad[a] * p->pad[a]) / (taps * (double)p->out[a])));
    const int64_t reach = (p->out[a] - 1) * p->stride[a] + (p->kernel[a] - 1) * p->dilation[a] + 1;
    const double pads[] = {(double)p->pad[a], (double)(reach - p->pad[a] - p->in[a])};
    double lost = 0;
    for (int i = 0; i < 2; i++)
        if (pads[i] > 0) {
            const double padded_taps = fmin(taps, ceil(pads[i] / dilation));
            lost += padded_taps *
                    ceil((pads[i] - (padded_taps - 1) * dilation / 2) / (double)p->stride[a]);
        }
    return fmax(1 / taps, 1 - lost / (taps * (double)p->out[a]));
}

double cvy_unpadded_share(const cvy_problem *p)
{
    return unpadded_share(p, CVY_D) * unpadded_share(p, CVY_H) * unpadded_share(p, CVY_W);
}

static model model_of(const cvy_scheme *s, const cvy_cpu *cpu)
{
    const cvy_problem *p = &s->problem;
    const cvy_phase *axis = s->largest.axis;
    model m = {s, p, &s->method, cpu, s->tiles->lanes, p->out_channels, .chunk = s->chunk};
    const double phases =
        (double)cvy_y_step(p, CVY_D) * (double)cvy_y_step(p, CVY_H) * (double)cvy_y_step(p, CVY_W);
    if (s->method.packing.stacked) /* padding splits the phases in two */
        m.columns *= p->stride[CVY_W] / (p->pad[CVY_W] % p->stride[CVY_W] ? 2 : 1);
    m.parts = (double)p->groups * phases * (double)p->out_channels / (double)m.columns;
    m.width = (double)axis[CVY_W].outputs;
    m.rows = (double)(p->batch * axis[CVY_D].outputs * axis[CVY_H].outputs);
    m.pixels = m.rows * m.width;
    m.steps = (double)(p->in_channels * cvy_volume(p->kernel)) / phases;
    for (int a = 0; a < CVY_AXES; a++)
        if (s->method.clipped && m.chunk.taps[a] < axis[a].taps)
            m.steps *= unpadded_share(p, a);
    m.chunks = fmax(1, m.steps / (double)cvy_chunk_steps(&m.chunk));
    return m;
}

static double site_count(const model *m)
{
    if (!m->method->along_pixels)
        return m->pixels;
    const double joined = m->method->style.joined_rows ? (double)m->p->out[CVY_H] : 1;
    return m->rows / joined * ceil(m->width * joined / m->lanes);
}

/* One panel over all the sites of a part. */
static double panel_cycles(const model *m, int64_t columns)
{
    const bool along_pixels = m->method->along_pixels;
    const int64_t units = cvy_units(m->s, columns);
    const double all = site_count(m), tiles = ceil(all / m->s->tiles->most_sites[units]);
    const double sites = all / tiles, sums = sites * (double)units;
    const double fma = 2 * m->lanes * m->cpu->hertz / m->cpu->flops;
    /* A vector that starts anywhere often straddles two cache lines. */
    const double site_loads = along_pixels ? 1 + m->lanes / CVY_LINE_FLOATS : 1;
    const double loads = (sites * site_loads + (double)units + 1) * LOAD_CYCLES;
    /* Vectors often come from the second cache, and those of x the more slowly. */
    const double vector_loads = along_pixels ? 1.5 * sites : 0.5 * (double)units;
    const double step =
        fmax(fmax(sums * fma, FMA_LATENCY), loads) + 0.03 * (sites + (double)units + vector_loads);
    if (m->method->packing.lanes) {
        const double dot_step = fmax(1.1 * step, 1.3 * (sites + (double)units) * fma);
        return tiles * (m->steps / m->lanes * dot_step + m->chunks * (TILE_CYCLES + sums * 2));
    }
    const bool ragged =
        !along_pixels && columns % m->s->tiles->lanes != 0 && !m->s->tiles->fast_masks;
    const double storing = ragged ? 5 : m->chunks > 1 ? 1.5 : 0.6;
    return tiles * (m->steps * step + m->chunks * (TILE_CYCLES + sums * storing));
}

static bool mostly_in_place(const model *m)
{
    const cvy_problem *p = m->p;
    if (!m->method->in_place ||
        (m->method->along_pixels && m->width < 512 && fmod(m->width, m->lanes) != 0))
        return false;
    for (int a = 0; a < CVY_AXES; a++) {
        const bool padded = p->op == CONVOY_OP_TRANSPOSED ? p->kernel[a] > p->stride[a]
                                                          : p->pad[a] + p->pad_end[a] > 0;
        if (padded && p->out[a] < 1024 && !(m->method->clipped && m->chunk.taps[a] == 1))
            return false;
    }
    return true;
}

/* How much slower tiles run for the way that their inputs lie. */
static double input_factor(const model *m)
{
    const cvy_problem *p = m->p;
    const bool planar = m->method->in_place ? p->x.channel != 1 : m->method->style.planar;
    /* A large kernel rereads one line of each pixel, and those of wide pixels crowd the caches. */
    if (m->method->in_place && !planar && cvy_wants_large_blocks(m->s, m->method))
        return p->x.axis[CVY_W] > 4 * CVY_LINE_FLOATS ? 1.6 : 1;
    if (!planar || m->chunk.channels <= 8)
        return 1;
    const double factor = m->method->along_pixels || cvy_volume(m->chunk.taps) == 1 ? 1.05 : 1.02;
    if (!mostly_in_place(m))
        return factor * (m->method->in_place ? 1.001 : 1);
    const bool near = p->in_channels * p->x.channel * (int64_t)sizeof(float) <= m->cpu->l1_bytes;
    /* Vectors of a 1x1 layer use whole lines, which the second cache serves unless it is crowded.
     * Narrow ones also wait for a distant third. */
    const bool waits =
        m->cpu->intel_server && cvy_dense_bytes(p, p->in_channels, p->in) > m->cpu->l2_bytes;
    if (m->method->along_pixels && cvy_volume(m->chunk.taps) == 1)
        return m->lanes < CVY_LINE_FLOATS
                   ? (!near && (waits || p->x.channel % 1024 == 0) ? 1.35 : 1.08)
                   : (!near && p->x.channel % 2048 == 0 ? 1.22 : 1.04);
    /* Planes that lie a multiple of 512 bytes apart crowd into a few sets of the first cache. */
    const bool long_chunk = m->chunk.channels * 2 * CVY_LINE_BYTES > m->cpu->l1_bytes / 2;
    return factor * (near ? 1 : p->x.channel % 128 == 0 ? 1.25 : long_chunk ? 1.12 : 1.02);
}

static double multiplying_cycles(const model *m)
{
    const int64_t panel = m->method->packing.panel, whole = m->columns / panel;
    double cycles = whole > 0 ? (double)whole * panel_cycles(m, panel) : 0;
    if (m->columns > whole * panel)
        cycles += panel_cycles(m, m->columns - whole * panel);
    const double blocks = ceil(m->pixels / 512) * ceil((double)m->columns / 512);
    if ((int64_t)cvy_packed_bytes(m->p) > m->cpu->l2_bytes) /* a cycle for each line of weights */
        cycles += m->steps * (double)m->columns / CVY_LINE_FLOATS;
    return m->parts * (cycles * input_factor(m) + blocks * m->chunks * CHUNK_CYCLES);
}

static double staged_vector_cycles(const model *m, double spacing)
{
    const cvy_problem *p = m->p;
    const double pixel = (double)p->x.axis[CVY_W] * spacing;
    if (m->method->style.planar ? pixel == 1 : p->x.channel == 1)
        return 2.5;
    if (m->method->style.planar && pixel == 2 && p->x.axis[CVY_W] == 1)
        return 3;
    const bool turns = p->x.channel == 1 || (p->x.axis[CVY_W] == 1 && spacing <= 2);
    /* One element at a time, and perhaps one cache line for each. */
    if (!turns || m->chunk.channels < 5)
        return (pixel < CVY_LINE_FLOATS ? 1.2 : p->in_channels > 8 ? 8 : 3) * m->lanes;
    return 0.7 * m->lanes * fmax(1, m->lanes / (double)m->chunk.channels);
}

static double staging_cycles(const model *m)
{
    if (mostly_in_place(m))
        return 0;
    const cvy_scheme *s = m->s;
    const cvy_phase *axis = s->largest.axis;
    const int64_t width = cvy_min(axis[CVY_W].outputs, 256);
    const int64_t height = cvy_clamp(1024 / width, 1, axis[CVY_H].outputs);
    const int64_t outputs[CVY_BOX_AXES] = {
        cvy_clamp(1024 / (width * height), 1, axis[CVY_D].outputs), height, width, 1};
    const cvy_window window = cvy_window_staged(&s->largest, outputs, &m->chunk, m->method->style);
    double rows = (double)window.axis[CVY_W].strands;
    for (int a = CVY_D; a <= CVY_H; a++)
        rows *= (double)(window.axis[a].strands * window.axis[a].length);
    const double length = (double)window.axis[CVY_W].length, channels = (double)m->chunk.channels;
    const double lines = m->method->style.planar ? channels : channels < 64 ? 1 : length;
    const double row =
        ROW_CYCLES + lines * LINE_CYCLES * (m->method->style.planar ? 2 : 1) +
        length * channels / m->lanes * staged_vector_cycles(m, (double)window.axis[CVY_W].spacing);
    const double repeats = m->chunks > 1 ? ceil((double)m->columns / 192) : 1;
    return m->parts * m->pixels / (double)cvy_volume(outputs) * m->chunks * repeats * rows * row;
}

static double activation_cycles(convoy_act act)
{
    return act == CONVOY_ACT_GELU ? 17 : cvy_act_is_piecewise(act) ? 0 : 14;
}

static double finishing_cycles(const model *m)
{
    const cvy_problem *p = m->p;
    const double outputs = m->parts * m->pixels * (double)m->columns;
    const double vectors = outputs / m->lanes;
    const double cycles = vectors * (activation_cycles(p->epilogue.act) + p->epilogue.residual +
                                     (p->dtype == CONVOY_F32 ? 0 : 3));
    if (m->s->fused)
        return cycles;
    const bool along_pixels = m->method->along_pixels;
    const bool y_planar = p->y.axis[CVY_W] == 1 && (p->y.channel != 1 || p->out_channels == 1);
    const double rows = m->parts * m->rows * ROW_CYCLES;
    if (m->method->packing.lanes)
        return cycles + rows + 5 * outputs;
    if (along_pixels && p->y.channel != 1)
        return cycles + rows + 3 * outputs; /* one element at a time */
    if (along_pixels ? p->out_channels > 1 : y_planar && p->out_channels > 1)
        return cycles + rows + outputs * (1.8 + 3 / (double)p->out_channels);
    return cycles + rows + 3 * vectors;
}

/* Narrow groups of a channels-last tensor each visit all of its cache lines. */
static double narrow_group_cycles(const model *m)
{
    const cvy_problem *p = m->p;
    const int narrow = (p->x.channel == 1 && p->in_channels < CVY_LINE_FLOATS) +
                       (p->y.channel == 1 && p->out_channels < CVY_LINE_FLOATS);
    return p->groups > 1 ? narrow * m->parts * m->pixels * LINE_CYCLES : 0;
}

/* Tensors beyond the core's own caches arrive mostly while it multiplies. */
static double with_memory(const model *m, double seconds)
{
    const double bytes = cvy_traffic_bytes(m->p);
    if (bytes <= (double)m->cpu->l2_bytes)
        return seconds;
    const bool in_l3 = bytes < (double)m->cpu->l3_bytes / 2;
    const double memory = bytes / m->cpu->memory_bytes_per_second * (in_l3 ? 0.4 : 1);
    return fmax(seconds, memory) + 0.25 * fmin(seconds, memory);
}

double cvy_direct_seconds(const cvy_scheme *s, const cvy_cpu *cpu)
{
    const model m = model_of(s, cpu);
    const double cycles = CALL_CYCLES + staging_cycles(&m) + multiplying_cycles(&m) +
                          finishing_cycles(&m) + narrow_group_cycles(&m);
    return with_memory(&m, cycles / cpu->hertz);
}
