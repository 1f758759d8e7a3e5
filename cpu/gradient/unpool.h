/* The data gradient of a pooling. A task owns a box of dx in some channels, and visits the
 * windows that touch it in their order, so no two tasks write one element and boxes change no bit.
 */
#ifndef CVY_CPU_GRADIENT_UNPOOL_H
#define CVY_CPU_GRADIENT_UNPOOL_H

#include "cpu/gradient/box.h"

enum { CVY_WIDE_PITCH = 4 * CVY_GRADIENT_LINE };

typedef struct cvy_unpool_task {
    const cvy_problem *problem;
    cvy_images x, dy;
    cvy_pixel_box box; /* of dx */
    int64_t pitch;     /* floats of a pixel in scratch: a line, or CVY_WIDE_PITCH */
    /* Scratch for the box, for its windows' dy and for their x. Without the last two, windows that
     * are too large to stage are read a pixel at a time. */
    float *sums, *staged_dy, *staged_x;
} cvy_unpool_task;

typedef struct cvy_unpool_ops {
    void (*sum)(const cvy_unpool_task *task); /* fills the sums */
} cvy_unpool_ops;

CVY_ISA_DECLARE(cvy_unpool_ops, cvy_unpool);

#endif
