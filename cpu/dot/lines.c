/* cpu/dot/lines.h. A staged box holds its own padding, so all of its lines are there. */
#include "cpu/dot/lines.h"

#include "core/arith.h"

/* The offset of the input that a tap joins to a position of the box, or -1 in the padding. */
static int64_t offset_of(const cvy_dot_scheme *s, const cvy_dot_box *box, int axis,
                         int64_t position, int64_t tap)
{
    const cvy_dot_axis *a = &s->axis[axis];
    int64_t at = position * cvy_dot_position_step(a) + tap * cvy_dot_tap_step(a);
    if (s->in_place)
        at += box->first[axis] * a->stride + a->first;
    return s->in_place && (at < 0 || at >= a->in) ? -1 : at * a->read_bytes;
}

static const char **list_row(const cvy_dot_scheme *s, const cvy_dot_box *box, const char *image,
                             int64_t d, int64_t h, const char **starts, const cvy_dot_lines *lines)
{
    const char **const end = starts + lines->of_row;
    for (int64_t i = 0; i < s->axis[CVY_BOX_D].taps; i++) {
        const int64_t plane = offset_of(s, box, CVY_BOX_D, d, i);
        for (int64_t j = 0; j < s->axis[CVY_BOX_H].taps; j++) {
            const int64_t line = offset_of(s, box, CVY_BOX_H, h, j);
            *starts++ = plane < 0 || line < 0 ? lines->padding : image + plane + line;
        }
    }
    while (starts < end)
        *starts++ = lines->padding;
    return end;
}

void cvy_dot_list_lines(const cvy_dot_scheme *s, const cvy_dot_box *box, const char *x,
                        int64_t skipped, const char **starts, cvy_dot_lines *lines)
{
    const cvy_dot_axis *w = &s->axis[CVY_BOX_W];
    lines->starts = starts;
    lines->of_row = cvy_dot_lines_of_row(s);
    lines->row_pixels = cvy_min(s->columns, box->size[CVY_BOX_W] - skipped);
    lines->pitch = w->read_bytes;
    lines->taps = w->taps <= 3 ? 3 : CVY_DOT_SLIDING_TAPS;
    lines->stride = (int)w->stride;
    lines->first_column = skipped * w->stride;
    lines->width = INT64_MAX;
    lines->skipped_words = 0;
    if (s->in_place) { /* the last set reads the last whole panel of channels */
        const int64_t channel = cvy_min(box->first_channel, s->problem.groups - CVY_DOT_PANEL);
        lines->first_column += box->first[CVY_BOX_W] * w->stride + w->first;
        lines->width = w->in;
        lines->skipped_words = (int)(box->first_channel - channel) / CVY_DOT_WORD;
        x += channel;
    }
    x += cvy_clamp(lines->first_column, 0, lines->width - 1) * lines->pitch;
    for (int64_t n = 0; n < box->size[CVY_BOX_N]; n++) {
        const char *image = x + offset_of(s, box, CVY_BOX_N, n, 0);
        for (int64_t d = 0; d < box->size[CVY_BOX_D]; d++)
            for (int64_t h = 0; h < box->size[CVY_BOX_H]; h++)
                starts = list_row(s, box, image, d, h, starts, lines);
    }
}
