/* Counts the events of a method on one core, in cycles. It must be cheap, so it chooses no
 * blocks. */
#include "cpu/direct/estimate.h"

#include <math.h>

#include "core/arith.h"
#include "core/element.h"
#include "cpu/prices.h"

/* Of two methods that run the same code, the one that always stages wins. */
#define TIE_BREAK 1.001

/* The usual size of a block. */
enum { BLOCK_PIXELS = 512, BLOCK_COLUMNS = 512, STAGED_PIXELS = 1024, STAGED_COLUMNS = 192 };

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
    const cvy_direct_prices *price;
    int direction;
    bool in_place; /* mostly */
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

static bool stages_ragged_rows(const model *m)
{
    const cvy_problem *p = m->p;
    if (!m->method->along_pixels || m->width >= 512 || fmod(m->width, m->lanes) == 0)
        return false;
    const bool long_row = cvy_volume(p->kernel) == 1 && m->width >= CVY_LONG_ROW_VECTORS * m->lanes;
    const bool hangs_over = m->chunks > 2 && cvy_has_dense_planes(p);
    return !(cvy_spares_ragged_rows(p) && (long_row || hangs_over));
}

static bool mostly_in_place(const model *m)
{
    const cvy_problem *p = m->p;
    if (!m->method->in_place || stages_ragged_rows(m))
        return false;
    for (int a = 0; a < CVY_AXES; a++) {
        const bool padded = p->op == CONVOY_OP_TRANSPOSED ? p->kernel[a] > p->stride[a]
                                                          : p->pad[a] + p->pad_end[a] > 0;
        if (padded && p->out[a] < 1024 && !(m->method->clipped && m->chunk.taps[a] == 1))
            return false;
    }
    return true;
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
    m.price = &cpu->prices->direct;
    m.direction = s->method.packing.lanes  ? CVY_ALONG_K
                  : s->method.along_pixels ? CVY_ALONG_PIXELS
                                           : CVY_ALONG_CHANNELS;
    m.in_place = mostly_in_place(&m);
    return m;
}

static double m_count(const model *m)
{
    if (!m->method->along_pixels)
        return m->pixels;
    const double joined = m->method->style.joined_rows ? (double)m->p->out[CVY_H] : 1;
    return m->rows / joined * ceil(m->width * joined / m->lanes);
}

static bool has_small_k(const model *m)
{
    const cvy_problem *p = m->p;
    return m->s->fused && m->chunks == 1 && m->steps <= 64 && p->dtype == CONVOY_F32 &&
           !p->epilogue.residual && cvy_act_clamps(p->epilogue.act);
}

/* Starting and storing a tile with so many vectors of sums. */
static double tile_cycles(const model *m, int64_t columns, double sums)
{
    const cvy_direct_prices *price = m->price;
    const int d = m->direction;
    if (d == CVY_ALONG_CHANNELS && columns % m->s->tiles->lanes != 0 && !m->s->tiles->fast_masks)
        return price->tile[d] + sums * price->ragged_sum;
    if (has_small_k(m))
        return price->small_k_tile[d] + sums * price->small_k_sum[d];
    return price->tile[d] + sums * (m->chunks > 1 ? price->resumed_sum[d] : price->sum[d]);
}

/* One panel over all of M in a part. */
static double panel_cycles(const model *m, int64_t columns)
{
    const cvy_direct_prices *price = m->price;
    const int d = m->direction;
    const int64_t count = cvy_nr_for(m->s, columns);
    const double all = m_count(m), tiles = ceil(all / m->s->tiles->most_mr[count]);
    const double mr = all / tiles, nr = (double)count, sums = mr * nr;
    const double fma = 2 * m->lanes * m->cpu->hertz / m->cpu->flops;
    /* A vector that starts anywhere often straddles two cache lines. */
    const double a_loads = d == CVY_ALONG_PIXELS ? 1 + m->lanes / CVY_LINE_FLOATS : 1;
    const double loads = (mr * a_loads + nr + 1) * price->load;
    double step = cvy_larger(cvy_larger(sums * fma * price->fma[d], price->fma_latency), loads) +
                  mr * price->mr[d] + nr * price->nr[d];
    if (d == CVY_ALONG_K)
        step = cvy_larger(price->dot_step * step, price->dot_load * (mr + nr) * fma) / m->lanes;
    else
        step *= price->by_nr[d][cvy_min(d == CVY_ALONG_PIXELS ? (count - 1) / 2 : count - 1, 3)];
    return tiles * (m->steps * step + m->chunks * tile_cycles(m, columns, sums));
}

/* Vectors of a 1x1 layer use whole lines, which the second cache serves unless it is crowded.
 * Narrow ones also wait for an Intel server's L3. */
static double streamed_factor(const model *m, bool near)
{
    const cvy_problem *p = m->p;
    /* With few columns, the wait for the lines themselves hides that they are split. */
    const double split = (p->x.channel % CVY_LINE_FLOATS != 0) * fmin((double)m->columns / 128, 1);
    if (m->lanes == CVY_LINE_FLOATS)
        return m->price->streamed_planes[!near && p->x.channel % 2048 == 0] *
               (!near && p->x.channel % 1024 == 0 ? m->price->near_crowded_planes : 1) *
               (1 + split * (m->price->split_planes - 1));
    const bool waits =
        m->cpu->intel_server && cvy_dense_bytes(p, p->in_channels, p->in) > m->cpu->l2_bytes;
    return m->price->narrow_planes[!near && (waits || p->x.channel % 1024 == 0)];
}

/* How much slower tiles run for the way that their inputs lie. */
static double input_factor(const model *m)
{
    const cvy_direct_prices *price = m->price;
    const cvy_problem *p = m->p;
    const bool along_pixels = m->method->along_pixels;
    const bool planar = m->method->in_place ? p->x.channel != 1 : m->method->style.planar;
    /* A large kernel rereads one line of each pixel, and those of wide pixels crowd the caches. */
    if (m->method->in_place && !planar && cvy_wants_large_blocks(m->s, m->method))
        return p->x.axis[CVY_W] > 4 * CVY_LINE_FLOATS ? price->pixels_in_place[2] : 1;
    if (!planar)
        return m->in_place ? price->pixels_in_place[p->x.axis[CVY_W] % 512 == 0] : 1;
    if (m->chunk.channels <= 8)
        return 1;
    const bool points = cvy_volume(m->chunk.taps) == 1;
    const double factor = (points ? price->planar_points : price->planar_taps)[along_pixels];
    if (!m->in_place)
        return factor * (m->method->in_place ? TIE_BREAK : 1);
    const bool near = p->in_channels * p->x.channel * (int64_t)sizeof(float) <= m->cpu->l1_bytes;
    if (along_pixels && points)
        return streamed_factor(m, near);
    /* Planes that lie a multiple of 512 bytes apart crowd into a few sets of the first cache. */
    const bool long_chunk = m->chunk.channels * 2 * CVY_LINE_BYTES > m->cpu->l1_bytes / 2;
    return factor * (near ? 1 : price->far_planes[p->x.channel % 128 == 0 ? 2 : long_chunk]);
}

static double multiplying_cycles(const model *m)
{
    const cvy_direct_prices *price = m->price;
    const int64_t panel = m->method->packing.panel, whole = m->columns / panel;
    double cycles = whole > 0 ? (double)whole * panel_cycles(m, panel) : 0;
    if (m->columns > whole * panel)
        cycles += panel_cycles(m, m->columns - whole * panel);
    const bool far = (int64_t)cvy_packed_bytes(m->p) > m->cpu->l2_bytes;
    cycles += m->steps * (double)m->columns / CVY_LINE_FLOATS *
              (far ? price->far_weight_line : price->weight_line)[m->direction];
    const double blocks = ceil(m->pixels / BLOCK_PIXELS) * ceil((double)m->columns / BLOCK_COLUMNS);
    const double listing = m->method->clipped
                               ? m->parts * m->chunks * m->pixels * price->clipped_m_row
                               : fmin(m_count(m), STAGED_PIXELS) * price->listed_m_row;
    return m->parts * (cycles * input_factor(m) + blocks * m->chunks * price->chunk) + listing;
}

static double staged_vector_cycles(const model *m, double spacing)
{
    const cvy_direct_prices *price = m->price;
    const cvy_problem *p = m->p;
    const bool planar = m->method->style.planar;
    const double pixel = (double)p->x.axis[CVY_W] * spacing;
    if (planar ? pixel == 1 : p->x.channel == 1)
        return price->copied_vector[planar];
    if (planar && pixel == 2 && p->x.axis[CVY_W] == 1)
        return price->halved_vector;
    const bool transposes = p->x.channel == 1 || (p->x.axis[CVY_W] == 1 && spacing <= 2);
    /* One element at a time, and perhaps one cache line for each. */
    if (!transposes || m->chunk.channels < 5)
        return price->gathered_element[pixel < CVY_LINE_FLOATS ? 0 : 1 + (p->in_channels > 8)] *
               m->lanes;
    return price->transposed_element * m->lanes * fmax(1, m->lanes / (double)m->chunk.channels);
}

static double staging_cycles(const model *m)
{
    if (m->in_place)
        return 0;
    const cvy_direct_prices *price = m->price;
    const cvy_scheme *s = m->s;
    const cvy_phase *axis = s->largest.axis;
    const bool planar = m->method->style.planar;
    const int64_t width = cvy_min(axis[CVY_W].outputs, 256);
    const int64_t height = cvy_clamp(STAGED_PIXELS / width, 1, axis[CVY_H].outputs);
    const int64_t outputs[CVY_BOX_AXES] = {
        cvy_clamp(STAGED_PIXELS / (width * height), 1, axis[CVY_D].outputs), height, width, 1};
    const cvy_window window = cvy_window_staged(&s->largest, outputs, &m->chunk, m->method->style);
    double rows = (double)window.axis[CVY_W].strands;
    for (int a = CVY_D; a <= CVY_H; a++)
        rows *= (double)(window.axis[a].strands * window.axis[a].length);
    const double length = (double)window.axis[CVY_W].length, channels = (double)m->chunk.channels;
    const double runs = planar ? channels : channels < 64 ? 1 : length;
    const double vector = staged_vector_cycles(m, (double)window.axis[CVY_W].spacing) +
                          (m->p->dtype == CONVOY_F32 ? 0 : price->converted_vector);
    const double squares = planar == (m->p->x.channel == 1) && channels >= 5
                               ? ceil(length / m->lanes) * ceil(channels / m->lanes)
                               : 0;
    const double row = price->staged_row + runs * price->staged_run[planar] +
                       length * channels / m->lanes * vector +
                       squares * price->transposed_square[window.axis[CVY_W].spacing > 1];
    const double repeats = m->chunks > 1 ? ceil((double)m->columns / STAGED_COLUMNS) : 1;
    const bool phased = m->p->op == CONVOY_OP_TRANSPOSED;
    const bool partly = m->method->in_place && (phased || m->direction == CVY_ALONG_K);
    return m->parts * m->pixels / (double)cvy_volume(outputs) * m->chunks * repeats * rows * row *
           (partly ? price->partly_staged[phased] : 1);
}

static double epilogue_cycles(const model *m)
{
    const cvy_direct_prices *price = m->price;
    const cvy_problem *p = m->p;
    const convoy_act act = p->epilogue.act;
    const double outputs = m->parts * m->pixels * (double)m->columns;
    const double vectors = outputs / m->lanes;
    const double activation = act == CONVOY_ACT_GELU      ? price->gelu_vector
                              : cvy_act_is_piecewise(act) ? 0
                                                          : price->smooth_vector;
    const double cycles =
        vectors * (activation + p->epilogue.residual * price->residual_vector[m->s->fused] +
                   (p->dtype == CONVOY_F32 ? 0 : price->narrowed_vector));
    if (m->s->fused)
        return cycles;
    const bool along_pixels = m->method->along_pixels;
    const bool y_planar = p->y.axis[CVY_W] == 1 && (p->y.channel != 1 || p->out_channels == 1);
    const bool rows_join = !along_pixels && p->op == CONVOY_OP_CONV;
    const double rows = m->parts * m->rows * price->epilogue_row[rows_join] +
                        m->method->packing.stacked * outputs * price->phased_output[y_planar];
    if (m->method->packing.lanes)
        return cycles + rows + price->dot_output * outputs;
    if (along_pixels && p->y.channel != 1)
        return cycles + rows + price->scattered_output * outputs;
    if (p->out_channels > 1 && (along_pixels || y_planar))
        return cycles + rows +
               outputs * (price->transposed_output[along_pixels] +
                          price->transposed_pixel[along_pixels] / (double)p->out_channels);
    return cycles + rows + price->epilogue_vector * vectors;
}

static double ragged_cycles(const model *m)
{
    if (!m->method->along_pixels || m->method->style.joined_rows || fmod(m->width, m->lanes) == 0)
        return 0;
    return m->parts * m->rows *
           ((double)m->p->in_channels * m->price->ragged_row[0] +
            (double)m->columns * m->chunks * m->price->ragged_row[1]);
}

/* Narrow groups of a channels-last tensor each visit all of its cache lines. */
static double narrow_group_cycles(const model *m)
{
    const cvy_problem *p = m->p;
    const int narrow = (p->x.channel == 1 && p->in_channels < CVY_LINE_FLOATS) +
                       (p->y.channel == 1 && p->out_channels < CVY_LINE_FLOATS);
    return p->groups > 1 ? narrow * m->parts * m->pixels * m->price->narrow_group_pixel : 0;
}

/* The waits for lines beyond the second cache. Weights come again for each block of pixels, and x
 * for each block of columns. */
static double far_line_cycles(const model *m, double traffic)
{
    const cvy_direct_prices *price = m->price;
    const cvy_problem *p = m->p;
    const double l2 = (double)m->cpu->l2_bytes;
    const double x = (double)cvy_dense_bytes(p, p->in_channels, p->in);
    const double y =
        (double)cvy_dense_bytes(p, p->out_channels, p->out) * (1 + p->epilogue.residual);
    const double w = (double)cvy_packed_bytes(p);
    const bool planar = p->x.channel != 1, by_planes = m->method->along_pixels && m->s->fused;
    const bool skips = planar && p->op == CONVOY_OP_CONV && p->stride[CVY_W] > p->kernel[CVY_W];
    const double y_line =
        price->far_y_line[p->y.channel != 1][m->s->fused] +
        (by_planes && p->y.channel % CVY_LINE_FLOATS != 0) * price->far_split_line +
        (by_planes && p->y.channel % 1024 == 0) * price->far_crowded_line;
    const double once =
        x * (price->far_x_line[planar][!m->in_place] + skips * price->far_skipped_line) +
        y * y_line;
    const double again = w * cvy_share_beyond(2 * w, l2) * (ceil(m->pixels / BLOCK_PIXELS) - 1) *
                             price->refetched_weight_line +
                         (m->s->fused ? 0
                                      : x * cvy_share_beyond(2 * x, l2) *
                                            floor((double)m->columns / STAGED_COLUMNS)) *
                             price->refetched_x_line;
    const double block = (double)p->in_channels * fmin(m->pixels, STAGED_PIXELS) * sizeof(float);
    const double phases = x * (m->parts / (double)p->groups - 1) * cvy_share_beyond(2 * block, l2) *
                          price->phase_line[m->method->along_pixels];
    return (once * cvy_share_beyond(traffic, l2) + again + phases) / CVY_LINE_BYTES;
}

/* Tensors beyond the core's own caches arrive mostly while it multiplies. */
static double streaming_seconds(const model *m, double traffic)
{
    const cvy_direct_prices *price = m->price;
    const double factor = traffic <= (double)m->cpu->l2_bytes      ? 0
                          : traffic < (double)m->cpu->l3_bytes / 2 ? price->from_l3
                                                                   : price->from_memory;
    return (traffic * factor + (double)cvy_packed_bytes(m->p) * price->cold_weights) /
           m->cpu->memory_bytes_per_second;
}

double cvy_direct_seconds(const cvy_scheme *s, const cvy_cpu *cpu, double traffic)
{
    const model m = model_of(s, cpu);
    const double cycles = m.price->call + staging_cycles(&m) + multiplying_cycles(&m) +
                          epilogue_cycles(&m) + narrow_group_cycles(&m) + ragged_cycles(&m) +
                          far_line_cycles(&m, traffic);
    return cvy_side_by_side(cycles / cpu->hertz, streaming_seconds(&m, traffic),
                            m.price->unhidden[m.direction]);
}
