/* Takes a block from its sums to y, through the epilogue. */
#include "core/element.h"
#include "cpu/winograd/strip.h"

/* What a strip writes along W: one run of pixels, or with lattices apart one for each output. */
typedef struct target {
    int64_t origin[CVY_AXES];
    int64_t runs, run_pixels;
} target;

/* `sums` is the strip's place among the sums of position 0 and phase 0. */
static void transform_back(const strip *s, const target *to, const float *sums)
{
    const cvy_cell_block *block = s->block;
    const cvy_winograd *winograd = block->winograd;
    const cvy_winograd_tiling *t = &winograd->tiling;
    const cvy_axis_tiling *w = &t->axis[CVY_W];
    const cvy_scratch_layout *scratch = &winograd->scratch;
    cvy_axis_sweep sweep = {
        .transform = &winograd->transform[CVY_W],
        .from_strides = {.point = scratch->sum_stride,
                         .item = t->cell_tiles * CVY_LINE,
                         .row = w->points * scratch->sum_stride},
        .to_strides = {.point = (t->apart ? to->run_pixels : w->out_step) * CVY_LINE,
                       .item = (t->apart ? 1 : w->outputs * w->out_step) * CVY_LINE,
                       .row = scratch->out_row_stride},
        .rows = t->axis[CVY_D].points * t->axis[CVY_H].points,
        .items = s->cells};
    for (int phase = 0; phase < w->phases; phase++)
        for (int64_t lattice = 0; lattice < t->cell_tiles; lattice++) {
            sweep.from = sums + phase * t->positions * scratch->sum_stride + lattice * CVY_LINE;
            sweep.to = block->staged + (phase + lattice) * CVY_LINE;
            winograd->sweeps->output[w->points][w->outputs](&sweep);
        }
    for (int a = CVY_H; a >= CVY_D; a--) {
        if (t->axis[a].points == 1)
            continue;
        sweep = sweep_across(block, a, scratch->out_row_stride,
                             a == CVY_H ? t->axis[CVY_D].points : t->axis[CVY_H].outputs,
                             to->runs * to->run_pixels);
        winograd->sweeps->output[t->axis[a].points][t->axis[a].outputs](&sweep);
    }
}

static void strip_epilogue(const strip *s, const target *to, int64_t line, int64_t ahead)
{
    const cvy_cell_block *block = s->block;
    const cvy_problem *p = block->problem;
    const cvy_axis_tiling *axis = block->winograd->tiling.axis;
    cvy_epilogue_job row =
        cvy_layer_epilogue(p, block->args, block->group * p->out_channels + line * CVY_LINE);
    const cvy_io_matrix y = row.y, residual = row.residual;
    row.sums = (cvy_io_matrix){NULL, CONVOY_F32, {1, CVY_LINE}};
    row.channels = cvy_min(CVY_LINE, p->out_channels - line * CVY_LINE);
    row.y_ahead = ahead;
    for (int i = 0; i < axis[CVY_D].outputs; i++)
        for (int j = 0; j < axis[CVY_H].outputs; j++)
            for (int run = 0; run < to->runs; run++) {
                const int64_t first = to->origin[CVY_W] + run * axis[CVY_W].out_step;
                const int64_t at[] = {to->origin[CVY_D] + i * axis[CVY_D].out_step,
                                      to->origin[CVY_H] + j * axis[CVY_H].out_step,
                                      cvy_max(first, 0)};
                row.pixels = cvy_min(first + to->run_pixels, p->out[CVY_W]) - at[CVY_W];
                if (row.pixels <= 0 || at[CVY_D] < 0 || at[CVY_D] >= p->out[CVY_D] ||
                    at[CVY_H] < 0 || at[CVY_H] >= p->out[CVY_H])
                    continue;
                row.sums.data = staged_row(block, block->winograd->scratch.out_row_stride, i, j) +
                                (run * to->run_pixels + at[CVY_W] - first) * CVY_LINE;
                row.y = cvy_matrix_at(y, element_index(&p->y, s->image, 0, at));
                row.residual =
                    cvy_matrix_at(residual, element_index(&p->residual, s->image, 0, at));
                block->winograd->io->epilogue(&row);
            }
}

static target find_target(const strip *s, const cvy_columns *columns)
{
    const cvy_winograd_tiling *t = &s->block->winograd->tiling;
    const cvy_axis_tiling *w = &t->axis[CVY_W];
    target to = {.runs = t->apart ? w->outputs : 1,
                 .run_pixels = s->cells * (t->apart ? 1 : w->outputs * w->out_step)};
    for (int a = 0; a < CVY_AXES; a++)
        to.origin[a] = cvy_tile_output(&t->axis[a], s->tile[a]) + columns->phase[a];
    return to;
}

void cvy_winograd_output(const cvy_cell_block *block, const cvy_columns *columns)
{
    const cvy_winograd *winograd = block->winograd;
    const cvy_strides *y = &block->problem->y;
    strip next = {.block = block};
    for (bool more = next_strip(&next); more;) {
        const strip s = next;
        more = next_strip(&next);
        const target to = find_target(&s, columns);
        const int64_t to_line = CVY_LINE * y->channel;
        const int64_t to_next =
            element_index(y, next.image, 0, find_target(&next, columns).origin) -
            element_index(y, s.image, 0, to.origin);
        for (int64_t line = 0; line < columns->lines; line++) {
            transform_back(&s, &to,
                           block->sums + line * winograd->scratch.line_stride +
                               s.done * winograd->tiling.cell_tiles * CVY_LINE);
            strip_epilogue(&s, &to, columns->first_line + line,
                           line + 1 < columns->lines ? to_line : to_next - line * to_line);
        }
    }
}
