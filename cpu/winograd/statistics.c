/* Takes a layer's statistics from each block of y. There is a part for each block and image, and
 * then a flag for each group and block whose measuring waits for direct sums. */
#include "cpu/io/fusion.h"
#include "cpu/winograd/strip.h"

int64_t cvy_winograd_fixed_blocks(const cvy_problem *p, const cvy_winograd_tiling *t,
                                  const cvy_blocking *b)
{
    const int64_t cells = p->batch * cvy_image_cells(t), fewest = cvy_ceil_div(cells, b->cells);
    return fewest == 1 ? 1 : cvy_min(cvy_round_up(fewest, 2), cells);
}

size_t cvy_winograd_statistics_bytes(const cvy_problem *p, int64_t blocks)
{
    return cvy_statistics_bytes(p, blocks + p->batch) + (size_t)(p->groups * blocks) * sizeof(bool);
}

bool *cvy_winograd_postponed(const cvy_problem *p, const cvy_winograd *w, const cvy_args *args)
{
    return (bool *)args->workspace + cvy_statistics_bytes(p, w->blocks + p->batch);
}

void cvy_winograd_measure(const cvy_cell_block *block, int64_t first_line, int64_t lines)
{
    cvy_cell_block whole = *block;
    whole.even_cells = whole.cells;
    const cvy_problem *p = whole.problem;
    const int64_t first = first_line * CVY_LINE;
    cvy_output_box box = {.channel = whole.group * p->out_channels + first,
                          .channels = cvy_min(lines * CVY_LINE, p->out_channels - first)};
    int64_t pixels = 0;
    for (strip s = {.block = &whole}; next_cells(&s, whole.cells);) {
        pixels = s.image == box.image ? pixels : 0;
        box.image = s.image;
        for (int a = 0; a < CVY_AXES; a++) {
            const cvy_axis_tiling *axis = &whole.winograd->tiling.axis[a];
            box.first[a] = cvy_tile_output(axis, s.tile[a]);
            box.step[a] = a == CVY_W ? 1 : axis->out_step;
            box.count[a] = cvy_clamp(cvy_ceil_div(p->out[a] - box.first[a], box.step[a]), 0,
                                     axis->outputs * (a == CVY_W ? s.cells * axis->out_step : 1));
        }
        pixels =
            cvy_measure_box(p, whole.args, whole.winograd->io, &box, whole.index + s.image, pixels);
    }
}
