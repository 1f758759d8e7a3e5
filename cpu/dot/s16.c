/* The integer kernel that every ISA has. It widens both operands, since the instruction that
 * multiplies bytes before VNNI, vpmaddubsw, saturates each pair of products to 16 bits. */
#include "cpu/simd/vector.h"

#define LANES VEC_LANES
#define REGISTERS VEC_REGISTERS

#if defined(CVY_BUILD_AVX2) || (defined(CVY_BUILD_AVX512) && defined(__AVX512BW__))
#define DOT(sum, x, w)                                                                             \
    do {                                                                                           \
        words pair;                                                                                \
        __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"                                  \
                         : "+v"(sum), "=&v"(pair)                                                  \
                         : "v"(x), "v"(w));                                                        \
    } while (0)
#else
#define LOW_HALF(v) ((ivec)((uvec)(v) << 16) >> 16)
#define DOT(sum, x, w)                                                                             \
    (sum) = (words)((uvec)(sum) + (uvec)(LOW_HALF(x) * LOW_HALF(w) + ((x) >> 16) * ((w) >> 16)))
#endif

#include "cpu/dot/tile.h"

const cvy_dot_kernel CVY_ISA_NAME(cvy_dot_s16) = {.name = "s16",
                                                  .operands = CVY_DOT_S16,
                                                  TILE_SHAPE,
                                                  .cycles = LANES == 16  ? 1
                                                            : LANES == 8 ? 0.7
                                                                         : 4,
                                                  .dense = dense,
                                                  .depthwise = depthwise};
