/* Where the window of each walked pixel lies in a staged box of the field. */
#ifndef CVY_CPU_GRADIENT_OFFSETS_H
#define CVY_CPU_GRADIENT_OFFSETS_H

#include "cpu/gradient/task.h"

/* Floats from one image, walked pixel or tap to the next. */
typedef struct cvy_field_steps {
    int64_t image, pixel[CVY_AXES], tap[CVY_AXES];
} cvy_field_steps;

/* Writes an offset for each pixel of the block, in the order in which it is staged. */
static inline cvy_field_steps cvy_list_offsets(const cvy_dw_work *t, const cvy_pixel_box *block,
                                               const cvy_pixel_box *field, int64_t pitch,
                                               int32_t *offsets)
{
    const cvy_correlation *c = &t->scheme->c;
    cvy_field_steps s = {.image = pitch};
    for (int a = CVY_W; a >= CVY_D; a--) {
        s.pixel[a] = s.image * (c->stride[a] / field->step[a]);
        s.tap[a] = s.image * c->dilation[a];
        s.image *= field->size[a];
    }
    for (int64_t n = 0; n < block->images; n++)
        for (int64_t d = 0; d < block->size[CVY_D]; d++)
            for (int64_t h = 0; h < block->size[CVY_H]; h++) {
                const int64_t row = n * s.image + d * s.pixel[CVY_D] + h * s.pixel[CVY_H];
                for (int64_t w = 0; w < block->size[CVY_W]; w++)
                    *offsets++ = (int32_t)(row + w * s.pixel[CVY_W]);
            }
    return s;
}

#endif
