/* The time of a weight gradient, counted in multiply-adds of a line. */
#include "core/element.h"
#include "cpu/gradient/scheme.h"

enum { LINE = CVY_GRADIENT_LINE };

/* Prices, in multiply-adds of a line. */
static const double copied = 6, transposed = 14, row_start = 80; /* staging a line, and a row */
static const double swept = 3.5, spilled = 7,
                    spilled_far = 14; /* a transform's line, by its goal */
static const double tile_start = 100, tile_sum = 3, tile_sum_far = 8;
static const double finished = 30, task_start = 3000;

static double staging_price(const cvy_images *t, double row_pixels)
{
    return (t->strides.channel == 1 ? copied : transposed * fmax(1, LINE / row_pixels)) +
           row_start / row_pixels;
}

/* Of one line of columns against one row. Small tiles wait for their loads or their own sums. */
static double product_price(const cvy_dw_scheme *s, const cvy_cpu *cpu, double terms, double run,
                            bool far)
{
    const bool wide = cpu->isa == CONVOY_ISA_AVX512;
    const double lines = s->panel_lines, most = wide ? fmin(12, floor(24 / lines)) : 6;
    const double rows = run / ceil(run / most), sums = rows * lines;
    const double depth = terms / ceil(terms / (double)s->depth);
    const double each = fmax(fmax(sums, wide ? 8 : 4), wide ? 1.3 * (rows + lines + 1) : 0);
    return (1.06 * each + (tile_start + sums * (far ? tile_sum_far : tile_sum)) / depth) / sums;
}

static double winograd_cost(const cvy_dw_scheme *s, const cvy_cpu *cpu)
{
    const cvy_correlation *c = &s->c;
    const cvy_dw_axis *axis = s->axis;
    double tiles = (double)c->batch, block = (double)s->images;
    for (int a = 0; a < CVY_AXES; a++) {
        tiles *= (double)(cvy_ceil_div(c->walked.size[a], axis[a].outputs * axis[a].lattice) *
                          axis[a].lattice);
        block *= (double)(s->size[a] / axis[a].outputs);
    }
    const double positions = (double)s->positions, pieces = (double)s->pieces;
    const bool far = s->scratch.end * 4 > cpu->l2_bytes;
    const double sweeps = (axis[CVY_D].points > 1) + (axis[CVY_H].points > 1);
    const double strip = (double)(s->strip_tiles * axis[CVY_W].outputs * axis[CVY_W].lattice);
    const double columns = strip * (double)c->stride[CVY_W] +
                           (double)((cvy_spanned_taps(&axis[CVY_W]) - 1) * c->dilation[CVY_W]);
    const double across = positions / axis[CVY_W].points * axis[CVY_W].outputs;
    const double last = positions * (swept + (far ? spilled_far : spilled) +
                                     row_start / 4 / (double)s->strip_tiles / axis[CVY_W].points);
    const double field = (double)(axis[CVY_D].pieces * axis[CVY_H].pieces) * across * columns /
                             strip * (staging_price(&c->field, columns) + sweeps * swept) +
                         pieces * last;
    const double walked = axis[CVY_D].outputs * axis[CVY_H].outputs * axis[CVY_W].outputs *
                              staging_price(&c->walked, strip) +
                          across * sweeps * swept + last;
    const double sums = positions * pieces * (double)(c->field_channels * cvy_lines_of(s->columns));
    return tiles * (field * (double)(cvy_lines_of(c->field_channels) * s->column_parts) +
                    walked * (double)(cvy_lines_of(s->columns) * s->row_parts) +
                    sums * product_price(s, cpu, block, (double)cvy_min(s->part_rows, LINE), far)) +
           (double)s->slices * sums * (2 * swept + (far ? spilled_far : spilled));
}

static double plain_cost(const cvy_dw_scheme *s, const cvy_cpu *cpu)
{
    const cvy_correlation *c = &s->c;
    const double pixels = (double)c->batch * (double)cvy_volume(c->walked.size);
    const double lines = (double)cvy_lines_of(s->columns), rows = (double)c->field_channels;
    double overlap = (double)s->tap_parts;
    for (int a = 0; a < CVY_AXES; a++)
        overlap *= (double)cvy_field_size(c, a, s->size[a], s->part_taps[a]) / (double)s->size[a];
    const double width = (double)cvy_field_size(c, CVY_W, s->size[CVY_W], s->part_taps[CVY_W]);
    const double field = overlap * staging_price(&c->field, width) * (double)s->field_pitch / LINE;
    const double walked = (double)(s->tap_parts * s->row_parts) * lines *
                          staging_price(&c->walked, (double)s->size[CVY_W]);
    const double products = lines * rows * (double)cvy_volume(c->kernel);
    if (s->method == CVY_DW_DEPTHWISE) {
        const double dealing = rows * (double)c->walked_channels == 1
                                   ? 0
                                   : rows * overlap * (s->field_pitch > LINE ? 2 * LINE : copied);
        return pixels * (lines * (field + dealing) + walked + products * (s->slides ? 1.2 : 1.6));
    }
    const bool runs_on = c->field_channels == s->field_pitch && c->dilation[CVY_W] == 1;
    const double run = (double)(cvy_min(s->part_rows, LINE) * (runs_on ? s->part_taps[CVY_W] : 1));
    const double block = (double)(s->images * cvy_volume(s->size));
    return pixels * (field * (double)(cvy_lines_of(c->field_channels) * s->column_parts) + walked +
                     products * product_price(s, cpu, block, run, false));
}

double cvy_dw_seconds(const cvy_dw_scheme *s, const cvy_cpu *cpu)
{
    const cvy_correlation *c = &s->c;
    const double weights =
        (double)(c->field_channels * cvy_lines_of(s->columns)) * (double)cvy_volume(c->kernel);
    const double cost =
        (double)s->groups * ((s->method == CVY_DW_WINOGRAD ? winograd_cost : plain_cost)(s, cpu) +
                             weights * (finished + (double)s->slices * 2 * copied)) +
        (double)(s->parts * (s->slices + s->blocks / 4)) * task_start;
    /* The next block is fetched while this one is multiplied, which hides most of its time. */
    const double bytes = (double)(c->batch * c->groups * cvy_element_bytes(c->field.dtype)) *
                         ((double)c->field_channels * (double)cvy_volume(c->field.size) +
                          (double)c->walked_channels * (double)cvy_volume(c->walked.size));
    return cost * 2 * LINE / cpu->flops + bytes / cpu->memory_bytes_per_second / 3;
}
