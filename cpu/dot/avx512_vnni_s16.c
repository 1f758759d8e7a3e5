/* Widened bytes, by vpdpwssd: for weights that leave s8 once their zero point is taken off. */
#include "cpu/dot/instructions.h"

#if defined(CVY_DOT_512)
#define LANES 16
#define REGISTERS 32
#define DOT VPDPWSSD
#include "cpu/dot/tile.h"

const cvy_dot_kernel cvy_dot_avx512_vnni_s16 = {.name = "avx512_vnni_s16",
                                                .operands = CVY_DOT_S16,
                                                .features = CVY_AVX512_VNNI,
                                                TILE_SHAPE,
                                                .cycles = 0.5,
                                                .dense = dense,
                                                .depthwise = depthwise};
#endif
