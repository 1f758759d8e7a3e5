/* Bytes, by AVX-VNNI's vpdpbusd. */
#include "cpu/dot/instructions.h"

#if defined(CVY_DOT_256)
#define LANES 8
#define REGISTERS 16
#define DOT VEX_VPDPBUSD
#include "cpu/dot/tile.h"

const cvy_dot_kernel cvy_dot_avx_vnni = {.name = "avx_vnni",
                                         .operands = CVY_DOT_BYTES,
                                         .features = CVY_AVX_VNNI,
                                         .untried = true,
                                         TILE_SHAPE,
                                         .cycles = 0.5,
                                         .dense = dense,
                                         .depthwise = depthwise};
#endif
