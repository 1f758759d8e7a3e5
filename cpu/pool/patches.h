/* Where the inputs and outputs of a pooled tile lie. For microkernel files. */
#ifndef CVY_CPU_POOL_PATCHES_H
#define CVY_CPU_POOL_PATCHES_H

#include "cpu/pool/pool.h"
#include "cpu/window/transfer.h"

typedef struct cvy_pool_patches {
    cvy_image_box in;
    cvy_patch x, y;
} cvy_pool_patches;

/* Stages the inputs if the plan says so. */
static inline cvy_pool_patches cvy_pool_begin(const cvy_pool_plan *plan, const cvy_args *args,
                                              const cvy_image_box *tile, float *scratch)
{
    const cvy_problem *p = &plan->problem;
    const int64_t width = tile->channels.count;
    cvy_pool_patches t = {.in = cvy_window_box(p, tile)};
    t.x = plan->stage_x ? cvy_packed_patch(scratch, &t.in, plan->lanes, width)
                        : cvy_patch_as(plan->dtype, args->x, &p->x, &t.in);
    t.y = plan->stage_y ? cvy_packed_patch(scratch + plan->y_at, tile, plan->lanes, width)
                        : cvy_patch_as(plan->dtype, args->y, &p->y, tile);
    if (plan->stage_x)
        cvy_stage_box(p, args, &t.in, &t.x);
    cvy_enter(args, CVY_MULTIPLYING);
    return t;
}

#endif
