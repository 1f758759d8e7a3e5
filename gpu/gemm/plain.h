/* The parameters of the kernels that multiply without tensor cores. */
#ifndef CVY_GPU_GEMM_PLAIN_H
#define CVY_GPU_GEMM_PLAIN_H

#include "gpu/fusion.h"

enum {
    CVY_PLAIN_PIXELS = 128, /* of a tile, and the threads of a block */
    CVY_PLAIN_ROW_UNIT = 4  /* packed rows are padded to a multiple of this */
};

/* A tile lies within one phase of a transposed layer; a convolution has a single phase. Packed
 * weights are f32, as [group][tap][input channel][row of output channels]. */
typedef struct cvy_plain_run {
    cvy_problem problem;
    int64_t phases[CVY_AXES], grid[CVY_AXES]; /* grid: the pixels of an image in one phase */
    int32_t tap_step[CVY_AXES], input_step[CVY_AXES]; /* between the taps of a phase */
    int64_t row, pixel_tiles, n_tiles, tiles;
    const void *x;
    const float *packed;
    cvy_gpu_epilogue epilogue;
    void *y;
} cvy_plain_run;

typedef struct cvy_plain_pack {
    cvy_problem problem;
    int64_t row, floats;
    const void *w;
    float *packed;
} cvy_plain_pack;

#endif
