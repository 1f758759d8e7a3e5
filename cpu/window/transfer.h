/* Boxes on their way from x into scratch, and from scratch into y. For microkernel files. */
#ifndef CVY_CPU_WINDOW_TRANSFER_H
#define CVY_CPU_WINDOW_TRANSFER_H

#include "cpu/isa.h"
#include "cpu/window/tile.h"

/* A box with no gaps between its rows, and `width` floats to a pixel where lanes are channels. */
static inline cvy_patch cvy_packed_patch(float *data, const cvy_image_box *box, cvy_lanes lanes,
                                         int64_t width)
{
    const int64_t pixel = lanes == CVY_LANES_CHANNELS ? width : 1;
    const int64_t row = pixel * box->axis[CVY_W].count, plane = row * box->axis[CVY_H].count;
    return (cvy_patch){{data},
                       lanes == CVY_LANES_CHANNELS ? 1 : plane * box->axis[CVY_D].count,
                       {plane, row, pixel}};
}

/* All zero for a tensor that is NULL. */
static inline cvy_patch cvy_patch_or_none(const void *tensor, const cvy_strides *s,
                                          const cvy_image_box *box)
{
    return tensor ? cvy_patch_within(tensor, s, box) : (cvy_patch){.data = NULL};
}

#define cvy_stage_box CVY_ISA_NAME(cvy_stage_box)
#define cvy_box_epilogue CVY_ISA_NAME(cvy_box_epilogue)
#define cvy_store_box CVY_ISA_NAME(cvy_store_box)

/* What lies outside x is padded as the problem says. */
void cvy_stage_box(const cvy_problem *p, const cvy_args *args, const cvy_image_box *box,
                   const cvy_patch *to);

/* Applies the epilogue. */
void cvy_box_epilogue(const cvy_problem *p, const cvy_args *args, const cvy_image_box *box,
                      const cvy_patch *sums);

/* As cvy_box_epilogue(), except that values that have had their epilogue are only moved. */
void cvy_store_box(const cvy_problem *p, const cvy_args *args, const cvy_image_box *box,
                   const cvy_patch *from, bool has_had_epilogue);

#endif
