/* Boxes of pixels, and their way from a tensor into scratch. */
#ifndef CVY_CPU_GRADIENT_BOX_H
#define CVY_CPU_GRADIENT_BOX_H

#include "core/arith.h"
#include "core/solver.h"
#include "cpu/isa.h"

/* Channels go in lines, whatever the instruction set. */
enum { CVY_GRADIENT_LINE = CVY_LINE_FLOATS };

static inline int64_t cvy_lines_of(int64_t channels)
{
    return cvy_ceil_div(channels, CVY_GRADIENT_LINE);
}

/* A tensor of images. */
typedef struct cvy_images {
    const void *data; /* NULL while planning */
    convoy_dtype dtype;
    convoy_pad_mode pad_mode;
    cvy_strides strides;
    int64_t size[CVY_AXES];
} cvy_images;

/* Pixels first + i * step for i below size, in some images and channels. It may reach into the
 * padding. */
typedef struct cvy_pixel_box {
    int64_t image, images, channel, channels;
    int64_t first[CVY_AXES], size[CVY_AXES], step[CVY_AXES];
} cvy_pixel_box;

static inline int64_t cvy_box_pixels(const cvy_pixel_box *box)
{
    return box->images * cvy_volume(box->size);
}

/* Addresses of cache lines that will soon be staged. Kernels fetch a few at a time. */
typedef struct cvy_fetch_list {
    const char **lines;
    int64_t count, capacity, next;
} cvy_fetch_list;

#define cvy_stage_pixels CVY_ISA_NAME(cvy_stage_pixels)
#define cvy_list_pixels CVY_ISA_NAME(cvy_list_pixels)
#define cvy_sum_pixels CVY_ISA_NAME(cvy_sum_pixels)

/* These three are for microkernel files. The first writes [image][d][h][w][pitch] floats. Where the
 * pitch is whole lines, missing channels become zeros. */
void cvy_stage_pixels(const cvy_images *from, const cvy_pixel_box *given, float *to, int64_t pitch);
/* Adds what fits of the lines that the box reads. */
void cvy_list_pixels(const cvy_images *from, const cvy_pixel_box *given, cvy_fetch_list *list);
/* Adds each channel's sum to sums[0], sums[1], ... The box has steps of 1 and no padding. */
void cvy_sum_pixels(const cvy_images *from, const cvy_pixel_box *given, double *sums);

/* The same, for code that chooses the instruction set at run time. */
typedef struct cvy_box_ops {
    void (*list)(const cvy_images *from, const cvy_pixel_box *box, cvy_fetch_list *list);
    void (*sum)(const cvy_images *from, const cvy_pixel_box *box, double *sums);
} cvy_box_ops;

CVY_ISA_DECLARE(cvy_box_ops, cvy_boxes);

#endif
