/* Pooling long windows in a number of passes that grows with the logarithm of their length. A
 * window is four of a quarter of its length, and up to three more inputs. Unlike a running sum,
 * that lets no input reach an output whose window does not hold it. */
#include "cpu/pool/pool.h"
#include "cpu/pool/reduce.h"
#include "cpu/simd/vector.h"
#include "cpu/window/transfer.h"

/* A padded box as one flat array, which passes along any axis treat alike. What they compute across
 * the end of a row is never read. */
typedef struct {
    bool maximum;
    int64_t floats;
    float *inputs, *spare[2];
} passes;

/* Writes to spare[into] the windows of so many taps, which lie `step` floats apart. */
static void reduce_windows(const passes *s, int64_t taps, int64_t step, int into)
{
    const int64_t part = cvy_pool_part(taps);
    const int64_t covered = part > 0 ? CVY_POOL_PARTS * part : 0;
    int64_t offsets[2 * CVY_POOL_PARTS], count = 0;
    if (part > 0)
        reduce_windows(s, part, step, !into);
    for (int64_t tap = 0; tap < covered; tap += part)
        offsets[count++] = s->spare[!into] - s->inputs + tap * step;
    for (int64_t tap = covered; tap < taps; tap++)
        offsets[count++] = tap * step;
    cvy_reduce(&(cvy_pool_reduction){.maximum = s->maximum,
                                     .to = s->spare[into],
                                     .from = s->inputs,
                                     .offsets = offsets,
                                     .taps = count,
                                     .length = s->floats - (taps - 1) * step,
                                     .stride = 1,
                                     .rows.count = 1,
                                     .planes.count = 1});
}

/* Gives a patch of the window that starts at each padded input. */
static cvy_patch reduce_box(const cvy_pool_plan *plan, const cvy_args *args,
                            const cvy_image_box *tile, float *scratch)
{
    const cvy_problem *p = &plan->problem;
    const cvy_image_box in = cvy_window_box(p, tile);
    cvy_image_box padded = *tile;
    passes s = {p->op == CONVOY_OP_MAXPOOL,
                tile->channels.count,
                scratch,
                {scratch + plan->ring_at, scratch + plan->lines_at}};
    int64_t inputs = tile->channels.count;
    for (int a = 0; a < CVY_AXES; a++) {
        padded.axis[a] = cvy_window_span(p, a, tile->axis[a]);
        s.floats *= padded.axis[a].count;
        inputs *= in.axis[a].count;
    }
    cvy_patch all = cvy_packed_patch(scratch, &padded, plan->lanes, tile->channels.count);
    if (inputs < s.floats)
        cvy_fill_neutral(scratch, s.floats, s.maximum);
    if (inputs > 0) {
        cvy_patch inside = all;
        for (int a = 0; a < CVY_AXES; a++)
            inside.data += (in.axis[a].first - padded.axis[a].first) * all.axis[a];
        cvy_stage_box(p, args, &in, &inside);
    }
    cvy_enter(args, CVY_MULTIPLYING);
    for (int a = 0; a < CVY_AXES; a++) {
        if (p->kernel[a] == 1)
            continue;
        const int64_t step = p->dilation[a] * all.axis[a];
        reduce_windows(&s, p->kernel[a], step, 0);
        s.floats -= (p->kernel[a] - 1) * step;
        s.inputs = s.spare[0];
        s.spare[0] = all.data;
        all.data = s.inputs;
    }
    return all;
}

/* Picks one row of outputs out of the windows, with an average's factor for each pixel. */
static void pick_row(const cvy_pool_plan *plan, const cvy_image_box *tile, const cvy_patch *from,
                     const cvy_patch *to, const float *factors)
{
    const int64_t pixels = tile->axis[CVY_W].count, channels = tile->channels.count;
    const int64_t step = plan->problem.stride[CVY_W] * from->axis[CVY_W], no_offset = 0;
    const bool by_channel = plan->lanes == CVY_LANES_CHANNELS;
    if (!by_channel && step > 1) {
        for (int64_t c = 0; c < channels; c++)
            for (int64_t i = 0; i < pixels; i++)
                to->data[c * to->channel + i] =
                    from->data[c * from->channel + i * step] * (factors ? factors[i] : 1);
        return;
    }
    cvy_reduce(&(cvy_pool_reduction){
        .to = to->data,
        .from = from->data,
        .offsets = &no_offset,
        .taps = 1,
        .length = by_channel ? channels : pixels,
        .stride = 1,
        .rows = by_channel ? (cvy_reduce_loop){pixels, step, to->axis[CVY_W]}
                           : (cvy_reduce_loop){channels, from->channel, to->channel},
        .planes.count = 1,
        .factors = factors,
        .factor_by_lane = !by_channel,
        .factor_step = by_channel});
}

static void pool_tile(const cvy_plan *whole, const cvy_args *args, const cvy_image_box *tile,
                      float *scratch)
{
    const cvy_pool_plan *plan = whole->state;
    const cvy_problem *p = &plan->problem;
    const cvy_patch windows = reduce_box(plan, args, tile, scratch);
    const cvy_patch y = plan->stage_y ? cvy_packed_patch(scratch + plan->y_at, tile, plan->lanes,
                                                         tile->channels.count)
                                      : cvy_patch_within(args->y, &p->y, tile);
    float *factors = p->op == CONVOY_OP_AVGPOOL ? scratch + plan->factors_at : NULL;
    int64_t held = -1;
    for (int64_t d = 0; d < tile->axis[CVY_D].count; d++)
        for (int64_t h = 0; h < tile->axis[CVY_H].count; h++) {
            const int64_t divisor =
                cvy_pool_taps_of(p, CVY_D, tile->axis[CVY_D].first + d).divisor *
                cvy_pool_taps_of(p, CVY_H, tile->axis[CVY_H].first + h).divisor;
            if (factors && divisor != held)
                cvy_make_factors(p, tile->axis[CVY_W], divisor, factors);
            held = divisor;
            cvy_patch from = windows, to = y;
            from.data +=
                d * p->stride[CVY_D] * from.axis[CVY_D] + h * p->stride[CVY_H] * from.axis[CVY_H];
            to.data += d * to.axis[CVY_D] + h * to.axis[CVY_H];
            pick_row(plan, tile, &from, &to, factors);
        }
    if (plan->stage_y)
        cvy_box_epilogue(p, args, tile, &y);
}

const cvy_pool_kernel CVY_ISA_NAME(cvy_pool_long) = {VEC_LANES, pool_tile, false};
