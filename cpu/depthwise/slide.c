/* Steers the sliding microkernel along its axis. */
#include "cpu/depthwise/slide.h"

enum { OUTPUTS = CVY_SLIDE_OUTPUTS };

/* Sets s->present for windows from `start` on, whose runs have an input every `step` positions.
 * Returns how many positions the windows could move on with every input there, or -1. */
static int64_t find_present(cvy_slide *s, int64_t start, int64_t step, int64_t size)
{
    int64_t room = size;
    for (int64_t r = 0; r < s->run_count; r++) {
        const int64_t first = start + s->runs[r].position;
        const int64_t count = (s->outputs - 1) * s->run_stride + s->runs[r].taps;
        const cvy_span inputs = cvy_inside(first, step, count, size);
        s->present[r] = ((UINT64_C(1) << inputs.count) - 1) << inputs.first;
        room = inputs.count < count ? -1 : cvy_min(room, size - 1 - first - (count - 1) * step);
    }
    return room;
}

void cvy_slide_over(cvy_slide *s, const cvy_slide_range *range)
{
    const int64_t spacing = range->spacing, advance = OUTPUTS * spacing * range->stride;
    const int64_t step = s->run_stride == 2 ? 1 : spacing * range->stride;
    s->x_step = step * s->x_position;
    s->y_step = spacing * range->y_pitch;
    s->residual_step = spacing * range->residual_pitch;
    const cvy_slide_repeat onward = {.x = advance * s->x_position,
                                     .y = OUTPUTS * s->y_step,
                                     .residual = OUTPUTS * s->residual_step};
    s->repeat = range->repeat.count > 1 ? range->repeat : onward;
    for (int64_t first = 0; first < cvy_min(spacing, range->outputs); first++) {
        int64_t left = cvy_steps(range->outputs - first, spacing), blocks;
        for (int64_t o = first; left > 0;
             o += blocks * spacing * OUTPUTS, left -= blocks * OUTPUTS) {
            const int64_t start = range->start + o * range->stride;
            s->outputs = (int)cvy_min(left, OUTPUTS);
            const int64_t room = find_present(s, start, step, range->size);
            blocks = 1;
            if (range->repeat.count == 1) {
                while (blocks * advance <= room && (blocks + 1) * OUTPUTS <= left)
                    blocks++;
                s->repeat.count = blocks;
            }
            s->x = range->x + start * s->x_position;
            s->y = range->y + o * range->y_pitch;
            s->residual = range->residual ? range->residual + o * range->residual_pitch : NULL;
            s->kernel(s);
        }
    }
}
