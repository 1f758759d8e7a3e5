/* The direct weight gradient: a block of each tensor is staged once, and each tap is an offset into
 * the field. Compiled once for each instruction set. */
#include "cpu/gradient/offsets.h"
#include "cpu/gradient/product.h"
#include "cpu/simd/vector.h"

enum { LINE = CVY_GRADIENT_LINE };

typedef struct {
    const cvy_dw_work *task;
    cvy_field_steps steps;
    int64_t field_line; /* floats from one line of rows to the next */
    int64_t run_taps;   /* of a stem, whose few channels run on from one tap of a row to the next */
} staged;

/* The sums have a row for each tap and field channel, in that order. */
static void multiply_panel(const staged *b, cvy_dw_product panel, int lines)
{
    const cvy_dw_work *t = b->task;
    cvy_dw_product p = panel;
    for (int64_t row = 0; row < t->rows; row += LINE) {
        const int64_t rows = cvy_min(t->rows - row, LINE) * b->run_taps;
        p.sums = panel.sums + row * lines * LINE;
        for (int64_t d = 0; d < t->taps[CVY_D]; d++)
            for (int64_t h = 0; h < t->taps[CVY_H]; h++)
                for (int64_t w = 0; w < t->taps[CVY_W]; w += b->run_taps) {
                    p.field = panel.field + row / LINE * b->field_line + d * b->steps.tap[CVY_D] +
                              h * b->steps.tap[CVY_H] + w * b->steps.tap[CVY_W];
                    cvy_dw_multiply(&p, rows, lines);
                    p.sums += b->run_taps * t->rows * lines * LINE;
                }
    }
}

static void add(cvy_dw_work *t, const cvy_pixel_box *block, bool first)
{
    const cvy_dw_scheme *s = t->scheme;
    const cvy_pixel_box box = cvy_field_box(t, block);
    const int64_t pixels = cvy_box_pixels(block), lines = cvy_lines_of(t->columns);
    const int64_t walked_line = cvy_odd_lines(pixels) * LINE, taps = cvy_volume(t->taps);
    float *field = t->scratch + s->scratch.field, *walked = t->scratch + s->scratch.walked;
    int32_t *offsets = (int32_t *)(t->scratch + s->scratch.offsets);
    staged b = {t, cvy_list_offsets(t, block, &box, s->field_pitch, offsets),
                cvy_odd_lines(cvy_lines_of(cvy_box_pixels(&box) * s->field_pitch)) * LINE, 1};
    if (s->c.field_channels == s->field_pitch && s->c.dilation[CVY_W] == 1)
        b.run_taps = t->taps[CVY_W];

    cvy_enter(t->args, CVY_STAGING);
    for (int64_t line = 0; line < cvy_lines_of(t->rows); line++) {
        const cvy_pixel_box part = cvy_line_of_box(box, line);
        cvy_stage_pixels(&t->field, &part, field + line * b.field_line, s->field_pitch);
    }
    for (int64_t line = 0; line < lines; line++) {
        const cvy_pixel_box part = cvy_line_of_box(*block, line);
        cvy_stage_pixels(&t->walked, &part, walked + line * walked_line, LINE);
    }

    cvy_enter(t->args, CVY_MULTIPLYING);
    const int64_t depth = cvy_even_piece(pixels, s->depth, 1);
    const int64_t tiles =
        cvy_ceil_div(pixels, depth) * cvy_ceil_div(lines, s->panel_lines) * cvy_lines_of(t->rows) *
        taps / b.run_taps *
        cvy_dw_register_tiles(cvy_min(t->rows, LINE) * b.run_taps, s->panel_lines);
    cvy_dw_product p = {field, .walked_line = walked_line, .fetch = &t->fetch,
                        .fetches = cvy_ceil_div(t->fetch.count, tiles)};
    for (int64_t done = 0; done < pixels; done += depth)
        for (int64_t line = 0; line < lines; line += s->panel_lines) {
            p.offsets = offsets + done;
            p.walked = walked + line * walked_line + done * LINE;
            p.sums = t->scratch + s->scratch.sums + line * taps * t->rows * LINE;
            p.depth = cvy_min(depth, pixels - done);
            p.first = first && done == 0;
            multiply_panel(&b, p, (int)cvy_min(s->panel_lines, lines - line));
        }
}

static void read_unit(cvy_dw_work *t, const cvy_dw_unit *u)
{
    const int64_t taps = cvy_volume(t->taps);
    int64_t step;
    const float *sums =
        t->scratch + t->scheme->scratch.sums + cvy_line_of_sums(t, taps * t->rows, u->line, &step);
    for (int64_t tap = 0; tap < taps; tap++) {
        const float *from = sums + (tap * t->rows + u->row) * step;
        float *to = cvy_unit_at(t, u, 0, tap);
        for (int64_t row = 0; row < u->rows; row++)
            memcpy(to + row * taps * LINE, from + row * step, LINE * sizeof(float));
    }
}

const cvy_dw_method_ops CVY_ISA_NAME(cvy_dw_direct) = {add, read_unit};
