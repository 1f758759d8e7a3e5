/* Moves a box between the tensors and a worker's buffers. */
#ifndef CVY_CPU_DOT_STAGE_H
#define CVY_CPU_DOT_STAGE_H

#include "cpu/dot/scheme.h"

/* In positions, and with some of a tensor's channels. */
typedef struct cvy_dot_box {
    int64_t first[CVY_BOX_AXES], size[CVY_BOX_AXES];
    int64_t first_channel, channels;
} cvy_dot_box;

/* Stages the inputs that a box reads, with s8 turned into u8. Each byte of zero padding is `fill`.
 */
void cvy_dot_stage(const cvy_dot_scheme *s, const cvy_dot_box *box, const void *x, uint8_t fill,
                   char *staged);

/* For planar tensors: both move all phases of the box. */
void cvy_dot_load_residual(const cvy_dot_scheme *s, const cvy_dot_box *box, const void *residual,
                           char *buffer);
void cvy_dot_store_y(const cvy_dot_scheme *s, const cvy_dot_box *box, void *y, char *buffer);

#endif
