/* The time of a tensor-core tiling. */
#ifndef CVY_GPU_GRADIENT_COST_H
#define CVY_GPU_GRADIENT_COST_H

#include "gpu/gradient/tiling.h"

/* Also sets tiling->slices to the best count. */
double cvy_dw_tiling_seconds(const cvy_dw_setting *setting, cvy_dw_tiling *tiling,
                             const cvy_dw_products *p, const cvy_dw_stage *stage);

#endif
