/* Pooling small square windows, in vectors of pixels. */
#include "cpu/pool/patches.h"
#include "cpu/window/square_kernel.h"

static void pool_tile(const cvy_plan *whole, const cvy_args *args, const cvy_image_box *tile,
                      float *scratch)
{
    const cvy_pool_plan *plan = whole->state;
    const cvy_problem *p = &plan->problem;
    const cvy_pool_patches t = cvy_pool_begin(plan, args, tile, scratch);
    cvy_square s;
    cvy_sweep_squares(
        &(cvy_square_tile){p, t.in, *tile, t.x, t.y, plan->dtype, .prefetch = plan->prefetch}, &s);
    if (plan->stage_y)
        cvy_box_epilogue(p, args, tile, &t.y);
}

const cvy_pool_kernel CVY_ISA_NAME(cvy_pool_square) = {VEC_LANES, pool_tile, VEC_MASKS_ANY_TYPE};
