/* Lays out a worker's scratch for a weight gradient. */
#include "cpu/gradient/scratch.h"

enum {
    LINE = CVY_GRADIENT_LINE,
    LINE_BYTES = CVY_LINE_BYTES,
    UNIT_LINES = 256,
    MOST_FETCH_LINES = 8192,
};

static int64_t take(cvy_dw_scratch *scratch, int64_t floats)
{
    const int64_t first = scratch->end;
    scratch->end += cvy_round_up(floats, LINE);
    return first;
}

/* Lines of a strip of the field, which is larger than one of the walked tensor. */
static int64_t strip_lines(const cvy_dw_scheme *s, int64_t tiles)
{
    const int64_t taps = cvy_spanned_taps(&s->axis[CVY_W]);
    return s->axis[CVY_D].points * s->axis[CVY_H].points *
           ((tiles * cvy_dw_grain(s, CVY_W) - 1) * s->c.stride[CVY_W] +
            (taps - 1) * s->c.dilation[CVY_W] + 1);
}

static void choose_strips(cvy_dw_scheme *s, const cvy_cpu *cpu)
{
    const int64_t all = s->size[CVY_W] / cvy_dw_grain(s, CVY_W);
    const int64_t each = strip_lines(s, 2) - strip_lines(s, 1);
    const int64_t least = cvy_ceil_div(2 * LINE, cvy_dw_grain(s, CVY_W) * s->c.stride[CVY_W]);
    s->strip_tiles = cvy_even_piece(all, cvy_max(cpu->l1_bytes / 2 / LINE_BYTES / each, least), 1);
}

void cvy_dw_lay_out(cvy_dw_scheme *s, const cvy_cpu *cpu, cvy_dw_budget b)
{
    const int64_t rows = cvy_lines_of(s->part_rows), columns = cvy_lines_of(s->part_columns);
    const int64_t terms = s->images * cvy_dw_tiles(s, s->size), pitch = cvy_odd_lines(terms);
    const int64_t field = cvy_odd_lines(
        cvy_lines_of(s->images * cvy_dw_field_pixels(s, s->size) * s->field_pitch) + 1);
    int64_t field_lines = field * rows, walked_lines = pitch * columns, spare_lines = 0;
    const int64_t unit_lines = cvy_min(UNIT_LINES, b.sums / LINE_BYTES / 4);
    s->unit_rows = LINE;
    while (s->unit_rows > 1 && s->unit_rows * cvy_volume(s->part_taps) > unit_lines)
        s->unit_rows /= 2;
    if (s->method == CVY_DW_WINOGRAD) {
        choose_strips(s, cpu);
        field_lines = s->positions * cvy_odd_lines(s->pieces * rows * pitch);
        walked_lines = s->positions * cvy_odd_lines(walked_lines);
        spare_lines = cvy_max(strip_lines(s, s->strip_tiles), s->positions * s->unit_rows);
    } else if (s->method == CVY_DW_DEPTHWISE) {
        field_lines = s->in_place ? 0 : field;
        walked_lines = s->in_place ? 0 : pitch;
        if (s->c.field_channels * s->c.walked_channels > 1)
            spare_lines = s->images * cvy_dw_field_pixels(s, s->size);
    }
    s->fetch_lines = cvy_min(MOST_FETCH_LINES, b.block / 32);
    cvy_dw_scratch *at = &s->scratch;
    *at = (cvy_dw_scratch){0};
    at->sums =
        take(at, cvy_dw_sums_bytes(s, s->part_rows, s->part_columns) / 4 + s->positions * LINE);
    at->field = take(at, field_lines * LINE);
    at->walked = take(at, walked_lines * LINE);
    at->spare[0] = take(at, spare_lines * LINE);
    at->spare[1] = take(at, s->method == CVY_DW_WINOGRAD ? spare_lines * LINE : 0);
    at->unit = take(at, s->unit_rows * cvy_volume(s->part_taps) * LINE);
    at->offsets = take(at, terms);
    at->bias = take(at, 2 * s->bias_channels);
    at->fetch = take(at, 2 * s->fetch_lines);
}
