/* Pooling small windows whole, in vectors of channels: one pass, where windows hardly overlap. */
#include "cpu/pool/patches.h"
#include "cpu/pool/reduce.h"
#include "cpu/simd/vector.h"

/* Outputs that have the same taps on every axis. */
typedef struct {
    cvy_pool_taps taps[CVY_AXES];
    cvy_span outputs[CVY_AXES]; /* from the tile's first */
} block;

static void pool_block(const cvy_pool_plan *plan, const cvy_pool_patches *t, const block *b)
{
    const cvy_problem *p = &plan->problem;
    int64_t offsets[CVY_POOL_MAX_TAPS], step[CVY_AXES], divisor = 1;
    cvy_pool_reduction s = {
        .maximum = p->op == CONVOY_OP_MAXPOOL,
        .dtype = plan->dtype,
        .to = t->y.elements,
        .from = t->x.elements,
        .offsets = offsets,
        .length = t->in.channels.count,
        .stride = 1,
        .rows = {b->outputs[CVY_W].count, p->stride[CVY_W] * t->x.axis[CVY_W], t->y.axis[CVY_W]},
        .planes = {b->outputs[CVY_H].count, p->stride[CVY_H] * t->x.axis[CVY_H], t->y.axis[CVY_H]}};
    for (int a = 0; a < CVY_AXES; a++) {
        if (b->taps[a].count > 0)
            s.from = cvy_element_at(s.from, s.dtype,
                                    (b->taps[a].first_input - t->in.axis[a].first) * t->x.axis[a]);
        s.to = cvy_element_at(s.to, s.dtype, b->outputs[a].first * t->y.axis[a]);
        step[a] = p->dilation[a] * t->x.axis[a];
        divisor *= b->taps[a].divisor;
    }
    for (int64_t d = 0; d < b->taps[CVY_D].count; d++)
        for (int64_t h = 0; h < b->taps[CVY_H].count; h++)
            for (int64_t w = 0; w < b->taps[CVY_W].count; w++)
                offsets[s.taps++] = d * step[CVY_D] + h * step[CVY_H] + w * step[CVY_W];
    const float factor = cvy_pool_factor(divisor);
    s.factors = &factor;
    cvy_reduce(&s);
}

/* Moves on to the next outputs along an axis that share their taps. False after the last. */
static bool advance(const cvy_problem *p, const cvy_image_box *tile, int axis, int64_t most,
                    block *b)
{
    const int64_t first = cvy_span_end(b->outputs[axis]), left = tile->axis[axis].count - first;
    if (left == 0) {
        b->outputs[axis] = (cvy_span){0, 0};
        return false;
    }
    b->taps[axis] = cvy_pool_taps_of(p, axis, tile->axis[axis].first + first);
    b->outputs[axis] =
        (cvy_span){first, cvy_pool_like_outputs(p, axis, b->taps[axis], cvy_min(left, most))};
    return true;
}

static void pool_tile(const cvy_plan *whole, const cvy_args *args, const cvy_image_box *tile,
                      float *scratch)
{
    const cvy_pool_plan *plan = whole->state;
    const cvy_problem *p = &plan->problem;
    const cvy_pool_patches t = cvy_pool_begin(plan, args, tile, scratch);
    /* The ends of a few rows at a time are still in cache from their middles. */
    const int64_t band = 4;
    block b = {0};
    while (advance(p, tile, CVY_D, 1, &b))
        while (advance(p, tile, CVY_H, band, &b))
            while (advance(p, tile, CVY_W, INT64_MAX, &b))
                pool_block(plan, &t, &b);
    if (plan->stage_y)
        cvy_box_epilogue(p, args, tile, &t.y);
}

const cvy_pool_kernel CVY_ISA_NAME(cvy_pool_window) = {VEC_LANES, pool_tile, true};
