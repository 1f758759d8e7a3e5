/* How long a tiling takes. */
#ifndef CVY_GPU_HALO_COST_H
#define CVY_GPU_HALO_COST_H

#include "gpu/halo/tiling.h"

double cvy_halo_seconds(const cvy_halo_layer *layer, const cvy_gpu *gpu,
                        const cvy_halo_tiling *tiling);

/* From a choice's shape and splits alone: good enough to say which deserve an estimate. */
double cvy_halo_rough_clocks(const cvy_halo_layer *layer, const cvy_gpu *gpu,
                             const cvy_halo_choice *choice, double waves);

/* The blocks that run at once, in clusters of `splits`. */
int cvy_halo_room(const cvy_gpu *gpu, int splits);

#endif
