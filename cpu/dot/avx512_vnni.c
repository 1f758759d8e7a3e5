/* Bytes, by AVX-512 VNNI's vpdpbusd. */
#include "cpu/dot/instructions.h"

#if defined(CVY_DOT_512)
#define LANES 16
#define REGISTERS 32
#define DOT VPDPBUSD
#include "cpu/dot/tile.h"

const cvy_dot_kernel cvy_dot_avx512_vnni = {.name = "avx512_vnni",
                                            .operands = CVY_DOT_BYTES,
                                            .features = CVY_AVX512_VNNI,
                                            TILE_SHAPE,
                                            .cycles = 0.5,
                                            .dense = dense,
                                            .depthwise = depthwise};
#endif
