/* Transposes blocks of a filter so that output channels are contiguous. */
#include "cpu/weights.h"

#include <stdlib.h>

#include "core/arith.h"
#include "core/element.h"

/* Long enough to read w in runs of several lines, and small enough to stay near the first cache. */
enum { BLOCK_FLOATS = 16 << 10 };

int64_t cvy_weight_block_channels(const cvy_problem *p, int64_t pitch)
{
    const int64_t fitting = cvy_max(BLOCK_FLOATS / (cvy_volume(p->kernel) * pitch), 1);
    return cvy_min(fitting < CVY_LINE_FLOATS ? fitting : fitting & -CVY_LINE_FLOATS,
                   p->in_channels);
}

/* In every layout of w the taps are evenly spaced, so they count as one axis. Each row that is
 * staged follows the inner of that axis and the input channels, or both where they join. */
cvy_staged_weights cvy_stage_weights(const cvy_problem *p, const cvy_io_ops *io, const void *w,
                                     const cvy_weight_block *block, float *scratch, int64_t pitch)
{
    const int64_t taps = cvy_volume(p->kernel), bytes = cvy_element_bytes(p->dtype);
    const int64_t tap = taps == 1 ? p->w.in : llabs(p->w.axis[CVY_W]);
    const bool joined = p->w.in == taps * tap, along_taps = joined || tap < p->w.in;
    const int64_t count = joined ? 1 : along_taps ? block->in_channels : taps;
    const int64_t first =
        block->group * p->w.group + block->first_out * p->w.out + block->first_in * p->w.in;
    cvy_load_job row = {.x_pitch = {p->w.out, along_taps ? tap : p->w.in},
                        .dtype = p->dtype,
                        .step = 1,
                        .channels = block->out_channels,
                        .to_pitch = {1, along_taps ? pitch : taps * pitch}};
    row.size = row.pixels = block->in_channels * taps / count;
    for (int64_t i = 0; i < count; i++) {
        row.x = (const char *)w + (first + i * (along_taps ? p->w.in : tap)) * bytes;
        row.to = scratch + i * (along_taps ? taps * pitch : pitch);
        io->load(&row);
    }
    const bool flipped = p->w.axis[CVY_W] < 0;
    const int64_t step = flipped ? -pitch : pitch;
    return (cvy_staged_weights){
        scratch + (flipped ? (taps - 1) * pitch : 0),
        taps * pitch,
        {p->kernel[CVY_H] * p->kernel[CVY_W] * step, p->kernel[CVY_W] * step, step}};
}
