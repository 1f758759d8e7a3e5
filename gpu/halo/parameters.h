/* Fills in the halo kernels' parameters. */
#ifndef CVY_GPU_HALO_PARAMETERS_H
#define CVY_GPU_HALO_PARAMETERS_H

#include "core/solver.h"
#include "gpu/halo/tiling.h"

/* All that is known before the tensors are. */
void cvy_halo_parameter_of(const cvy_halo_layer *layer, const cvy_halo_tiling *tiling,
                           cvy_halo_parameter *parameter);

/* Adds the tensors, and steps down to narrower accesses where their addresses demand it. */
convoy_status cvy_halo_bind(const cvy_halo_layer *layer, const cvy_halo_tiling *tiling,
                            const cvy_device *device, const cvy_args *args,
                            cvy_halo_parameter *parameter, cvy_reason *why);

cvy_halo_pack_parameter cvy_halo_pack_parameter_of(const cvy_halo_layer *layer, const void *w,
                                                   void *packed);

#endif
