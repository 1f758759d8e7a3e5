/* Depthwise 3x3 tiles with a stride of 1 or 2, in vectors of pixels. */
#include "cpu/depthwise/depthwise.h"
#include "cpu/io/io.h"
#include "cpu/window/square_kernel.h"
#include "cpu/window/transfer.h"

static void convolve_tile(const cvy_plan *whole, const cvy_args *args, const cvy_image_box *tile,
                          float *scratch)
{
    const cvy_problem *p = &whole->problem;
    const cvy_depthwise_layout *layout = &((const cvy_depthwise_plan *)whole->state)->layout;
    const int64_t k = tile->channels.first;
    const cvy_activation activation =
        layout->fuses_epilogue ? cvy_activation_of(&p->epilogue) : cvy_no_activation();
    cvy_square_tile t = {.p = p,
                         .in = cvy_window_box(p, tile),
                         .out = *tile,
                         .y = layout->stage_y
                                  ? cvy_packed_patch(scratch + layout->y_at, tile, layout->lanes,
                                                     tile->channels.count)
                                  : cvy_patch_as(p->dtype, args->y, &p->y, tile),
                         .dtype = p->dtype,
                         .prefetch = layout->prefetch,
                         .w = (const float *)args->packed + k * layout->packing.taps,
                         .scale = layout->fuses_epilogue && args->scale ? args->scale + k : NULL,
                         .bias = layout->fuses_epilogue && args->bias ? args->bias + k : NULL};
    cvy_square s;
    s.low = activation.low;
    s.high = activation.high;
    t.x = cvy_patch_as(p->dtype, args->x, &p->x, &t.in);
    cvy_enter(args, CVY_MULTIPLYING);
    cvy_sweep_squares(&t, &s);
    if (!layout->fuses_epilogue)
        cvy_box_epilogue(p, args, tile, &t.y);
}

const cvy_depthwise_kernel CVY_ISA_NAME(cvy_depthwise_square) = {VEC_LANES, 1, convolve_tile,
                                                                 VEC_MASKS_ANY_TYPE};
