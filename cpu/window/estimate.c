/* Counts the events of moving tiles, and of the square kernel, in cycles. */
#include "cpu/window/estimate.h"

#include "cpu/window/square.h"

double cvy_tile_share(const cvy_window_model *m)
{
    const cvy_problem *p = m->p;
    double tiles = (double)(p->batch * p->groups * p->out_channels) / (double)m->tile->channels;
    for (int a = 0; a < CVY_AXES; a++)
        tiles *= (double)p->out[a] / (double)m->tile->axis[a];
    return tiles;
}

double cvy_transfer_cycles(const cvy_window_model *m, const cvy_strides *tensor)
{
    const cvy_window_prices *price = &m->cpu->prices->window;
    const bool by_channel = m->lanes == CVY_LANES_CHANNELS, converts = m->p->dtype != CONVOY_F32;
    if (cvy_lies_along(tensor, m->lanes))
        return (price->copied_vector[!by_channel] + converts * price->converted_vector[0]) /
               m->vector;
    if (by_channel && tensor->axis[CVY_W] == 1)
        return (price->transposed_vector[m->vector >= CVY_LINE_FLOATS] +
                converts * price->converted_vector[1]) /
               m->vector;
    return price->gathered_element + converts * price->converted_element;
}

static double moved_channels(const cvy_window_model *m, int64_t channels)
{
    return (double)(m->lanes == CVY_LANES_CHANNELS ? cvy_round_up(channels, m->vector) : channels);
}

double cvy_staging_cycles(const cvy_window_model *m)
{
    const cvy_problem *p = m->p;
    const int64_t channels = cvy_steps(m->tile->channels, p->out_channels) * p->in_channels;
    const double pixels = cvy_input_pixels(p, m->tile);
    const double rows =
        pixels / (double)cvy_max(cvy_inputs_along(p, m->tile, CVY_W), 1) *
        (double)(m->lanes == CVY_LANES_CHANNELS ? cvy_steps(channels, m->vector) : channels);
    return pixels * moved_channels(m, channels) * cvy_transfer_cycles(m, &p->x) +
           rows * m->cpu->prices->window.staged_row;
}

double cvy_epilogue_cycles(const cvy_window_model *m)
{
    /* Planes that go to channels last pass through a buffer, and leave it in short pieces. */
    const bool detour = m->lanes == CVY_LANES_PIXELS && m->p->y.axis[CVY_W] != 1;
    return m->cpu->prices->window.finishing[detour] * (double)cvy_volume(m->tile->axis) *
           moved_channels(m, m->tile->channels) * cvy_transfer_cycles(m, &m->p->y);
}

double cvy_conversion_cycles(const cvy_window_model *m, double loads)
{
    const double *price = m->cpu->prices->window.kernel_conversion;
    return m->converts ? loads * price[0] + price[1] : 0;
}

double cvy_square_cycles(const cvy_window_model *m)
{
    const cvy_window_prices *price = &m->cpu->prices->window;
    const cvy_problem *p = m->p;
    const cvy_tile_size *tile = m->tile;
    const int taps = (int)p->kernel[CVY_W], stride = (int)p->stride[CVY_W];
    const double pooled =
        price->square_join[p->op == CONVOY_OP_MAXPOOL] * (taps * (stride + 1) - 2) +
        price->square_plane * stride * stride * (double)(p->kernel[CVY_D] - 1);
    /* Half a cache line of each of many rows at a time suits no hardware prefetcher. */
    const double row = price->square_row[stride == 2 && m->vector < CVY_LINE_FLOATS] +
                       (p->op == CONVOY_OP_CONV ? price->square_conv[stride - 1] : pooled) +
                       cvy_conversion_cycles(m, stride * stride);
    return (double)(tile->channels * tile->axis[CVY_D]) *
           cvy_real_parts(tile->axis[CVY_W], cvy_square_lanes(taps, stride, m->vector)) *
           (price->square_column * cvy_real_parts(tile->axis[CVY_H], cvy_square_rows(stride)) +
            row * (double)tile->axis[CVY_H]);
}

double cvy_overlapped_seconds(const cvy_window_model *m, double cycles, double unhidden)
{
    const cvy_cpu *cpu = m->cpu;
    const cvy_window_prices *price = &cpu->prices->window;
    /* Two multiply-adds of the widest vectors may take more than a cycle. */
    const double working = cycles * cvy_larger(1 / cpu->hertz, 4 * m->vector / cpu->flops);
    if (!cvy_outgrows_l2(m->p, cpu))
        return working;
    const double factor = cvy_outgrows_l3(m->p, cpu) ? price->from_memory : price->from_l3;
    return cvy_side_by_side(
        working, factor * cvy_traffic_bytes(m->p) / cpu->memory_bytes_per_second, unhidden);
}
