/* Sizes blocks and strips for the caches. Time varies little around these sizes, so they follow
 * from rules and not from a search. */
#include "cpu/winograd/choose.h"

/* Tiles in a block. Each fetch of the weights serves that many, so the farther the weights lie, the
 * more it takes. With weights in L2, it is better that the block fits there too. */
enum { FEW_TILES = 24, USUAL_TILES = 48, MANY_TILES = 96 };
/* Transformed inputs serve this many lines of output channels while they are in L1 or L2, or more
 * where L2 holds their sums. */
enum { USUAL_LINES = 4 };

static int64_t wanted_tiles(const cvy_winograd_tiling *t, const cvy_cpu *cpu)
{
    const int64_t lines = cvy_min(t->out_lines, USUAL_LINES);
    const int64_t weight_bytes = cvy_group_weight_lines(t) * CVY_LINE_BYTES;
    const int64_t tile_bytes =
        t->positions * (t->pieces * t->in_lines + t->axis[CVY_W].phases * lines) * CVY_LINE_BYTES;
    if (weight_bytes > cpu->l3_bytes / 2)
        return cvy_clamp(cpu->l3_bytes / cvy_max(cpu->l3_cores, 1) / tile_bytes, USUAL_TILES,
                         MANY_TILES);
    if (weight_bytes > cpu->l2_bytes / 2)
        return USUAL_TILES;
    /* An Intel server's L3 is slow, so the tensors' lines must stay in L2 as well. */
    return cvy_clamp(cpu->l2_bytes / (cpu->intel_server ? 8 : 2) / tile_bytes, FEW_TILES,
                     MANY_TILES);
}

static int64_t wanted_lines(const cvy_winograd_tiling *t, const cvy_cpu *cpu, int64_t tiles)
{
    const int64_t line_bytes = tiles * t->positions * t->axis[CVY_W].phases * CVY_LINE_BYTES;
    const int64_t lines = cvy_max(cpu->l2_bytes / 2 / line_bytes, USUAL_LINES);
    return cvy_even_piece(cvy_ceil_div(t->out_lines, t->panel), lines / t->panel, 1) * t->panel;
}

/* Long strips read and write the tensors in long runs, which matters more than staying in L1. */
static int64_t longest_strip(const cvy_winograd_tiling *t, const cvy_cpu *cpu)
{
    const cvy_axis_tiling *w = &t->axis[CVY_W];
    const int64_t rows = t->axis[CVY_D].points * t->axis[CVY_H].points;
    const int64_t cell_pixels = t->apart ? w->pieces * w->points * w->lattice_step
                                         : w->outputs * cvy_max(w->in_step, w->out_step);
    const int64_t bytes = cvy_min(rows * cpu->l1_bytes, cpu->l2_bytes / 2);
    return cvy_even_piece(t->row_cells, bytes / (rows * cell_pixels * CVY_LINE_BYTES), 1);
}

/* Blocks of whole rows of tiles cut no strip in two. */
static int64_t even_block(const cvy_winograd_tiling *t, int64_t cells, int64_t most)
{
    const int64_t grain = cvy_segment_grain(t, cells);
    if (most < t->row_cells)
        return cvy_even_piece(cells, most, most < grain ? 1 : grain);
    return cvy_even_piece(cells / t->row_cells, most / t->row_cells, 1) * t->row_cells;
}

/* An Intel server's L3 cannot keep up with the epilogue, so y is prefetched during the products.
 * That needs room beside the weights, and lattices that lie together. */
static int64_t fetched_lines(const cvy_problem *p, const cvy_winograd_tiling *t, const cvy_cpu *cpu)
{
    const int64_t written =
        p->batch * p->groups * t->out_lines * cvy_volume(p->out) * (1 + p->epilogue.residual);
    const int64_t l2_lines = cpu->l2_bytes / CVY_LINE_BYTES;
    const bool fetches = cpu->intel_server && !t->apart && written > l2_lines &&
                         cvy_group_weight_lines(t) <= l2_lines / 2;
    return fetches ? l2_lines / 4 : 0;
}

cvy_blocking cvy_choose_blocking(const cvy_problem *p, const cvy_winograd_tiling *t,
                                 const cvy_cpu *cpu, size_t cap)
{
    const int64_t cells = p->batch * cvy_image_cells(t), strip = longest_strip(t, cpu);
    const int64_t wanted = wanted_tiles(t, cpu);
    cvy_blocking b = {.lines = wanted_lines(t, cpu, wanted), .fetched = fetched_lines(p, t, cpu)};
    for (int64_t most = cvy_max((wanted + wanted / 4) / t->cell_tiles, 1);;) {
        b.cells = even_block(t, cells, most);
        b.strip = cvy_min(strip, b.cells);
        const cvy_scratch_layout scratch = cvy_lay_out_scratch(t, &b);
        const size_t bytes = cvy_scratch_bytes(&scratch, CVY_DIRECT_LEAST_SCRATCH);
        if (bytes <= cap || (b.cells == 1 && b.lines == t->panel && b.fetched == 0))
            return b;
        if (b.fetched > 0)
            b.fetched = 0;
        else if (b.lines > t->panel)
            b.lines = t->panel;
        else
            most = cvy_clamp(b.cells * (int64_t)cap / (int64_t)bytes, 1, b.cells - 1);
    }
}
