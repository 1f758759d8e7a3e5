/* The time of a weight gradient, counted in multiply-adds of a line. */
#include "core/element.h"
#include "cpu/gradient/scheme.h"
#include "cpu/prices.h"

enum { LINE = CVY_GRADIENT_LINE };

typedef struct {
    const cvy_dw_scheme *s;
    const cvy_cpu *cpu;
    const cvy_gradient_prices *price;
} model;

/* Of one line. A transposition costs the same for a short row as for a whole vector. */
static double staging_price(const model *m, const cvy_images *t, double row_pixels)
{
    const bool planar = t->strides.channel != 1;
    return m->price->staged_line[planar] * (planar ? cvy_larger(1, LINE / row_pixels) : 1) +
           m->price->staged_row / row_pixels;
}

/* Of one line of columns against one of `run` neighbouring rows, in a block of so many terms. Small
 * tiles wait for their loads or for their own sums. */
static double product_price(const model *m, double terms, double run, double far)
{
    const bool wide = m->cpu->isa == CONVOY_ISA_AVX512;
    const double lines = m->s->panel_lines, most = wide ? fmin(12, floor(24 / lines)) : 6;
    const double rows = run / ceil(run / most), sums = rows * lines;
    const double depth = terms / ceil(terms / (double)m->s->depth);
    const double step = cvy_larger(sums, wide ? cvy_larger(8, 1.3 * (rows + lines + 1)) : 4);
    const double tile =
        m->price->tile + sums * (m->price->tile_sum[0] + far * m->price->tile_sum[1]);
    return (m->price->product * step + tile / depth) / sums;
}

static double share_beyond_l2(const model *m, int64_t floats)
{
    return cvy_share_beyond((double)floats * sizeof(float), (double)m->cpu->l2_bytes);
}

/* Of transforming one tile of one line of each tensor. */
static void price_transforms(const model *m, double *field, double *walked)
{
    const cvy_dw_scheme *s = m->s;
    const cvy_correlation *c = &s->c;
    const cvy_dw_axis *d = &s->axis[CVY_D], *h = &s->axis[CVY_H], *w = &s->axis[CVY_W];
    const double strip = (double)(s->strip_tiles * w->outputs * w->lattice);
    const double columns =
        strip * (double)c->stride[CVY_W] + (double)((cvy_spanned_taps(w) - 1) * c->dilation[CVY_W]);
    const double rows = d->points * h->points;
    const double across =
        m->price->swept_point * ((d->points > 1) * d->points + (h->points > 1) * h->points);
    const double far = share_beyond_l2(m, s->scratch.spare[0] - s->scratch.field);
    const double along =
        (double)s->positions * (m->price->swept_point * w->points + m->price->stored_line[0] +
                                far * m->price->stored_line[1]);
    *field = (double)(d->pieces * h->pieces) * rows * w->outputs * columns / strip *
                 (staging_price(m, &c->field, columns) + across) +
             (double)s->pieces * along;
    *walked = w->outputs *
                  (d->outputs * h->outputs * staging_price(m, &c->walked, strip) + rows * across) +
              along;
}

static double winograd_cost(const model *m)
{
    const cvy_dw_scheme *s = m->s;
    const cvy_correlation *c = &s->c;
    double tiles = (double)c->batch, block = (double)s->images, field, walked;
    for (int a = 0; a < CVY_AXES; a++) {
        const int64_t lattice = s->axis[a].lattice, outputs = s->axis[a].outputs;
        const int64_t all = cvy_ceil_div(c->walked.size[a], outputs * lattice) * lattice;
        tiles *= (double)all;
        block *= (double)s->size[a] / (double)outputs;
    }
    price_transforms(m, &field, &walked);
    const double far = share_beyond_l2(m, s->scratch.spare[0]);
    const double sums =
        (double)(s->positions * s->pieces) * (double)(c->field_channels * cvy_lines_of(s->columns));
    return tiles * (field * (double)(cvy_lines_of(c->field_channels) * s->column_parts) +
                    walked * (double)(cvy_lines_of(s->columns) * s->row_parts) +
                    sums * product_price(m, block, (double)cvy_min(s->part_rows, LINE), far)) +
           (double)s->slices * sums *
               (2 * m->price->stored_line[0] + far * m->price->stored_line[1] / 2);
}

static double plain_cost(const model *m)
{
    const cvy_dw_scheme *s = m->s;
    const cvy_correlation *c = &s->c;
    const double pixels = (double)c->batch * (double)cvy_volume(c->walked.size);
    const double lines = (double)cvy_lines_of(s->columns), rows = (double)c->field_channels;
    double overlap = (double)s->tap_parts;
    for (int a = 0; a < CVY_AXES; a++)
        overlap *= (double)cvy_field_size(c, a, s->size[a], s->part_taps[a]) / (double)s->size[a];
    const double width = (double)cvy_field_size(c, CVY_W, s->size[CVY_W], s->part_taps[CVY_W]);
    const double field =
        overlap * staging_price(m, &c->field, width) * (double)s->field_pitch / LINE;
    const double walked = (double)(s->tap_parts * s->row_parts) * lines *
                          staging_price(m, &c->walked, (double)s->size[CVY_W]);
    const double products = lines * rows * (double)cvy_volume(c->kernel);
    if (s->method == CVY_DW_DEPTHWISE) {
        const bool dealt = c->field_channels * c->walked_channels > 1;
        const double dealing =
            dealt * rows * overlap * (s->field_pitch > LINE ? 2 * LINE : m->price->staged_line[0]);
        return pixels * (!s->in_place * (lines * (field + dealing) + walked) +
                         products * m->price->depthwise[s->slides]);
    }
    const bool runs_on = c->field_channels == s->field_pitch && c->dilation[CVY_W] == 1;
    const double run = (double)(cvy_min(s->part_rows, LINE) * (runs_on ? s->part_taps[CVY_W] : 1));
    const double block = (double)(s->images * cvy_volume(s->size));
    return pixels * (field * (double)(cvy_lines_of(c->field_channels) * s->column_parts) + walked +
                     products * product_price(m, block, run, 0));
}

double cvy_dw_seconds(const cvy_dw_scheme *s, const cvy_cpu *cpu)
{
    const model m = {s, cpu, &cpu->prices->gradient};
    const cvy_correlation *c = &s->c;
    const double weights =
        (double)(c->field_channels * cvy_lines_of(s->columns)) * (double)cvy_volume(c->kernel);
    const double storing = m.price->weight_line + (double)s->slices * m.price->staged_line[0];
    const double group =
        (s->method == CVY_DW_WINOGRAD ? winograd_cost(&m) : plain_cost(&m)) + weights * storing;
    const double cost =
        (double)s->groups * group + (double)s->parts * (double)s->blocks * m.price->block;
    const double bytes = (double)(c->batch * c->groups * cvy_element_bytes(c->field.dtype)) *
                         ((double)c->field_channels * (double)cvy_volume(c->field.size) +
                          (double)c->walked_channels * (double)cvy_volume(c->walked.size));
    return cost * 2 * LINE / cpu->flops + m.price->unhidden * bytes / cpu->memory_bytes_per_second;
}
