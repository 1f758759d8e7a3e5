/* The instructions that only some processors have. As assembly they need no compiler flags, and
 * gcc 12's AMX intrinsics do not declare the memory that they read. tests/model/instructions.h has
 * the same macros in plain C. */
#ifndef CVY_CPU_DOT_INSTRUCTIONS_H
#define CVY_CPU_DOT_INSTRUCTIONS_H

#include "cpu/features.h"
#include "cpu/simd/bytes.h"

/* Which of the builds for each ISA compile these kernels. */
#if defined(CVY_BUILD_AVX2)
#define CVY_DOT_256
#elif defined(CVY_BUILD_AVX512) && defined(__AVX512F__)
#define CVY_DOT_512
#endif

#define DOT_INSTRUCTION(name, sum, x, w)                                                           \
    __asm__ volatile(name " %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w))

#define VEX_VPDPBUSD(sum, x, w) DOT_INSTRUCTION("%{vex%} vpdpbusd", sum, x, w)
#define VPDPBUSD(sum, x, w) DOT_INSTRUCTION("vpdpbusd", sum, x, w)
#define VPDPWSSD(sum, x, w) DOT_INSTRUCTION("vpdpwssd", sum, x, w)
#define VDPBF16PS(sum, x, w) DOT_INSTRUCTION("vdpbf16ps", sum, x, w)

#if defined(CVY_DOT_512)
/* Word i of the four vectors starts with byte i + 4 * skipped of each line. Zips stay within
 * 16-byte pieces, so the lines are first dealt out to those. */
CVY_INLINE void words_of_lines(ivec four[4], const char *a, const char *b, const char *c,
                               int skipped)
{
    const ivec order = (PACKED_ORDER + skipped) & (VEC_LANES - 1);
    const bvec first = (bvec)vec_permute((vec)bytes_load(a), order);
    const bvec second = (bvec)vec_permute((vec)bytes_load(b), order);
    const bvec third = (bvec)vec_permute((vec)bytes_load(c), order);
    CVY_UNROLL
    for (int v = 0; v < 4; v++)
        four[v] = (ivec)bytes_zip(bytes_zip(first, second, 1, v / 2),
                                  bytes_zip(third, third, 1, v / 2), 2, v % 2);
}
#define WORDS_OF_LINES words_of_lines
#define VBROADCASTI32X4(to, from)                                                                  \
    (to) = (ivec)_mm512_broadcast_i32x4(_mm_loadu_si128((const void *)(from)))
#endif

/* Tiles are named by a digit. */
#define REQUEST_TILES cvy_request_tiles
#define LDTILECFG(config) __asm__ volatile("ldtilecfg %0" ::"m"(config))
#define TILERELEASE() __asm__ volatile("tilerelease" ::)
#define TILELOADD(tile, from, stride)                                                              \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile::"r"(from), "r"((int64_t)(stride))         \
                     : "memory")
#define TILESTORED(tile, to, stride)                                                               \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" ::"r"(to), "r"((int64_t)(stride))      \
                     : "memory")
#define TDPBUSD(sum, x, w) __asm__ volatile("tdpbusd %%tmm" #w ", %%tmm" #x ", %%tmm" #sum::)
#define TDPBF16PS(sum, x, w) __asm__ volatile("tdpbf16ps %%tmm" #w ", %%tmm" #x ", %%tmm" #sum::)

#endif
