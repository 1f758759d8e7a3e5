/* Counts the events of a tiling on one core. */
#include <math.h>

#include "core/element.h"
#include "cpu/prices.h"
#include "cpu/winograd/choose.h"

/* With fewer tiles in a block, the multiply-adds wait for one another. */
enum { TILES_TO_HIDE_LATENCY = 4, TILES_OF_REGISTERS = 6 };

double cvy_line_fetch_seconds(const cvy_cpu *cpu, double working_bytes)
{
    const cvy_winograd_prices *price = &cpu->prices->winograd;
    const double beyond_l3 = cvy_share_beyond(working_bytes, (double)cpu->l3_bytes);
    const double beyond_l2 = cvy_share_beyond(working_bytes, (double)cpu->l2_bytes);
    const double in_l2 = cvy_share_beyond(working_bytes, (double)cpu->l1_bytes) * (1 - beyond_l2);
    const double in_l3 = beyond_l2 * (1 - beyond_l3);
    return (in_l2 * price->l2_line + in_l3 * price->l3_line) / cpu->hertz +
           beyond_l3 * price->from_memory * CVY_LINE_BYTES / cpu->memory_bytes_per_second;
}

typedef struct model {
    const cvy_problem *p;
    const cvy_winograd_tiling *t;
    const cvy_winograd_prices *price;
    double unit, cycle;           /* the seconds of a line's multiply-add, and of a cycle */
    double tiles, blocks, strips; /* of all groups */
    /* The shares of a strip that L1 cannot keep, of a block that L2 cannot, and likewise of x. */
    double strip_beyond_l1, block_beyond_l2, x_beyond_l2;
    double inputs_beyond_l2, block_far_beyond_l2; /* the first is of its transformed inputs */
} model;

static model model_of(const cvy_problem *p, const cvy_winograd_tiling *t, const cvy_blocking *b,
                      const cvy_cpu *cpu)
{
    const int64_t cells = p->batch * cvy_image_cells(t), blocks = cvy_ceil_div(cells, b->cells);
    const int64_t span = t->apart ? t->axis[CVY_W].lattices : t->row_cells;
    const double row_strips = (double)cvy_ceil_div(t->row_cells, cvy_min(b->strip, span));
    const double cuts = b->cells % t->row_cells && b->strip < b->cells ? (double)blocks : 0;
    const double groups = (double)p->groups, l2 = (double)cpu->l2_bytes;
    const cvy_scratch_layout scratch = cvy_lay_out_scratch(t, b);
    const double block_bytes = (double)cvy_scratch_bytes(&scratch, 0);
    const double x_bytes = groups * (double)(p->in_channels * cvy_volume(p->in)) * sizeof(float);
    return (model){.p = p,
                   .t = t,
                   .price = &cpu->prices->winograd,
                   .unit = 2 * CVY_LINE / cpu->flops,
                   .cycle = 1 / cpu->hertz,
                   .tiles = groups * (double)(cells * t->cell_tiles),
                   .blocks = groups * (double)blocks,
                   .strips = groups * ((double)cells / (double)t->row_cells * row_strips + cuts),
                   .strip_beyond_l1 = cvy_share_beyond((double)scratch.staged * sizeof(float),
                                                       (double)cpu->l1_bytes),
                   .block_beyond_l2 = cvy_share_beyond(block_bytes, l2),
                   .inputs_beyond_l2 = cvy_share_beyond((double)scratch.inputs * sizeof(float), l2),
                   .block_far_beyond_l2 = cvy_share_beyond(block_bytes, 3 * l2),
                   .x_beyond_l2 = cvy_share_beyond(x_bytes + block_bytes, l2)};
}

/* The share of lines that are short, strided or 16-bit. */
static double converted_share(const cvy_problem *p, const cvy_strides *strides, int64_t channels)
{
    if (p->dtype != CONVOY_F32 || (strides->channel != 1 && strides->axis[CVY_W] != 1))
        return 1;
    return channels % CVY_LINE ? 1 / (double)cvy_ceil_div(channels, CVY_LINE) : 0;
}

static double input_seconds(const model *m)
{
    const cvy_winograd_prices *price = m->price;
    const cvy_problem *p = m->p;
    const cvy_winograd_tiling *t = m->t;
    const cvy_axis_tiling *d = &t->axis[CVY_D], *h = &t->axis[CVY_H], *w = &t->axis[CVY_W];
    const bool planar = p->x.channel != 1;
    const double rows = (double)(t->in_lines * d->points * d->pieces * h->points * h->pieces);
    const double runs = t->apart ? w->pieces * w->points : 1;
    const double first = (double)cvy_run_pixels(t, 1), each = (double)cvy_run_pixels(t, 2) - first;
    const double lines =
        rows * runs * (m->tiles / (double)t->cell_tiles * each + m->strips * (first - each));
    /* A row of tiles keeps the peaks that it shares with the row above. */
    const double searched = lines * (h->lattices == 1 ? (double)h->outputs / h->points : 1);
    const double written = m->tiles * (double)(t->positions * t->pieces * t->in_lines);
    const double staged = lines * (d->points > 1 && h->points > 1 ? 2 : 1);
    /* A folded line is staged in as many parts as it has residues. */
    const double folds = fmax((double)t->channels / (double)(p->in_channels * t->in_lines), 1);
    const double loaded = planar * price->transposed_line + (folds > 1) * price->folded_line +
                          converted_share(p, &p->x, p->in_channels) * price->converted_line[planar];
    const double units = searched * price->peak_line +
                         written * (price->input_line + w->points * price->input_point) +
                         staged * price->staged_line +
                         lines * (d->points + h->points) * price->staged_point +
                         lines * folds * loaded;
    const double panels =
        (double)(cvy_ceil_div(t->out_lines, t->panel) * d->phases * h->phases * w->phases);
    const double spilled = m->block_beyond_l2 * price->spilled_input_line +
                           m->inputs_beyond_l2 * panels * price->reread_input_line +
                           m->block_far_beyond_l2 * price->far_input_line;
    const double cycles =
        m->strips * (price->strip + rows * runs * folds * price->input_row[planar]) +
        m->strip_beyond_l1 * staged * price->spilled_strip_line + written * spilled +
        m->x_beyond_l2 * lines * price->far_x_line[planar];
    return units * m->unit + cycles * m->cycle;
}

static double output_seconds(const model *m, const cvy_cpu *cpu)
{
    const cvy_winograd_prices *price = m->price;
    const cvy_problem *p = m->p;
    const cvy_winograd_tiling *t = m->t;
    const cvy_axis_tiling *d = &t->axis[CVY_D], *h = &t->axis[CVY_H], *w = &t->axis[CVY_W];
    const bool planar = p->y.channel != 1;
    const double columns = (double)(t->out_lines * d->phases * h->phases);
    const double lines = (double)(p->batch * p->groups * t->out_lines * cvy_volume(p->out));
    const double sums = m->tiles * columns * (double)(t->positions * w->phases);
    const double rows = m->strips * columns * d->outputs * h->outputs * (t->apart ? w->outputs : 1);
    const double stored =
        price->output_line + (d->points + h->points) * price->output_point +
        planar * price->transposed_back_line +
        converted_share(p, &p->y, p->out_channels) * price->converted_back_line[planar] +
        !cvy_act_is_piecewise(p->epilogue.act) * price->smooth_line +
        p->epilogue.residual * price->residual_line;
    const double moved = lines * (1 + p->epilogue.residual);
    const double far = moved * cvy_share_beyond(2 * moved * CVY_LINE_BYTES, (double)cpu->l2_bytes);
    return (sums * (price->sum_line + w->points * price->sum_point) + lines * stored) * m->unit +
           (rows * price->output_row[planar] + m->block_beyond_l2 * sums * price->spilled_sum_line +
            far * price->far_y_line[planar]) *
               m->cycle;
}

static double product_seconds(const model *m)
{
    const cvy_winograd_prices *price = m->price;
    const cvy_winograd_tiling *t = m->t;
    const double lines = (double)cvy_group_weight_lines(t);
    const double runs = (double)(t->products * cvy_ceil_div(t->depth, t->run_depth)) /
                        t->run_pieces * (double)t->out_lines;
    const double multiply_adds =
        lines * fmax(m->tiles, m->blocks * TILES_TO_HIDE_LATENCY / t->panel);
    const double missing = fmax(m->blocks * 2 * TILES_OF_REGISTERS - m->tiles, 0);
    const double units = multiply_adds * price->multiply_add[t->panel - 1] +
                         lines * (m->blocks * price->weight_line + missing * price->few_tiles) +
                         m->tiles * runs * price->tile_run;
    return units * m->unit + m->blocks * runs / t->panel * price->product * m->cycle;
}

static double count_tensor_lines(const cvy_problem *p)
{
    const double elements =
        (double)(p->in_channels * cvy_volume(p->in)) +
        (double)(p->out_channels * cvy_volume(p->out) * (p->epilogue.residual ? 2 : 1));
    return elements * (double)(p->batch * p->groups * cvy_element_bytes(p->dtype)) / CVY_LINE_BYTES;
}

double cvy_winograd_seconds(const cvy_problem *p, const cvy_winograd_tiling *t,
                            const cvy_blocking *b, const cvy_cpu *cpu)
{
    const model m = model_of(p, t, b, cpu);
    const cvy_winograd_prices *price = m.price;
    const double weight_lines = (double)cvy_group_weight_lines(t);
    const double weight_bytes = (double)p->groups * weight_lines * CVY_LINE_BYTES;
    const double tensor_lines = count_tensor_lines(p);
    /* The weights share the second cache with a block. */
    const double crowded =
        cvy_share_beyond(3 * weight_lines * CVY_LINE_BYTES, (double)cpu->l2_bytes);
    const double fetch = m.blocks * weight_lines *
                             (cvy_line_fetch_seconds(cpu, weight_bytes) +
                              crowded * price->crowded_weight_line * m.cycle) +
                         (double)p->groups * weight_lines * price->cold_weight_line * m.cycle;
    const double traffic =
        price->traffic * tensor_lines *
        cvy_line_fetch_seconds(cpu, tensor_lines * CVY_LINE_BYTES + weight_bytes);
    return price->call * m.cycle + input_seconds(&m) + output_seconds(&m, cpu) + traffic +
           price->unhidden * fetch + cvy_overlapped(product_seconds(&m), fetch, price->hindrance);
}
