/* Bytes, by AVX-512 VNNI's vpdpbusd. */
#include "cpu/dot/instructions.h"

#if defined(CVY_DOT_512)
#define LANES 16
#define REGISTERS 32
#define DOT VPDPBUSD
#include "cpu/dot/tile.h"

#include "cpu/dot/slide.h"
#include "cpu/dot/spans.h"

const cvy_dot_kernel cvy_dot_avx512_vnni = {.name = "avx512_vnni",
                                            .operands = CVY_DOT_BYTES,
                                            .features = CVY_AVX512_VNNI,
                                            TILE_SHAPE,
                                            .cycles = 0.5,
                                            .most_span = 4,
                                            .dense = dense_or_spans,
                                            .depthwise = depthwise,
                                            .sliding = sliding};
#endif
