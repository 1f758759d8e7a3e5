/* bf16, by vdpbf16ps. */
#include "cpu/dot/instructions.h"

#if defined(CVY_DOT_512)
#define LANES 16
#define REGISTERS 32
#define DOT VDPBF16PS
#include "cpu/dot/tile.h"

const cvy_dot_kernel cvy_dot_avx512_bf16 = {.name = "avx512_bf16",
                                            .operands = CVY_DOT_BF16,
                                            .features = CVY_AVX512_BF16,
                                            .untried = true,
                                            TILE_SHAPE,
                                            .cycles = 0.5,
                                            .dense = dense};
#endif
