/* Turns a tiling into the parameters of its kernel and of its join. */
#ifndef CVY_GPU_GRADIENT_PARAMETERS_H
#define CVY_GPU_GRADIENT_PARAMETERS_H

#include "gpu/gradient/tiling.h"

typedef struct cvy_dw_design {
    cvy_dw_setting setting;
    cvy_dw_tiling tiling;
    cvy_dw_products products;
    cvy_dw_stage stage;
} cvy_dw_design;

/* The most terms that a tensor core adds to one running sum. */
int cvy_dw_chunk(const cvy_dw_design *d);

/* All but what depends on the buffers and on the launch. */
void cvy_dw_fill_parameters(const cvy_dw_design *d, cvy_dw_product_run *run, cvy_dw_join_run *join);

/* Gives an operand its tensor, and the loader that the tensor's alignment admits. The loaders all
 * give the same stage. */
convoy_status cvy_dw_bind_operand(const cvy_dw_design *d, int operand, const void *data,
                                  const cvy_device *device, cvy_dw_product_run *run,
                                  cvy_reason *why);

/* Once both are bound. Gives the bytes of shared memory that a block needs. */
uint32_t cvy_dw_divide_shared(const cvy_dw_design *d, cvy_dw_product_run *run);

#endif
