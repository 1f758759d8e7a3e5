/* Gives each sum of a tile a register of its own. gcc would otherwise rotate the sums of an
 * unrolled loop through the registers, and load operands again to make room. */
#ifndef CVY_CPU_SIMD_SLOTS_H
#define CVY_CPU_SIMD_SLOTS_H

#include "cpu/simd/vector.h"

/* vec_accumulate() for sum number `slot` of a tile, which must be a constant. */
CVY_INLINE vec vec_accumulate_at(int slot, vec sum, vec a, vec b)
{
#if defined(__OPTIMIZE__) && !defined(__clang__) &&                                                \
    ((VEC_LANES == 8 && defined(__FMA__)) || (VEC_LANES == 16 && defined(__AVX512F__)))
#define CVY_SLOT(number, name)                                                                     \
    case number: {                                                                                 \
        register vec pinned __asm__(name) = sum;                                                   \
        __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(pinned) : "v"(a), "v"(b));                \
        return pinned;                                                                             \
    }
    switch (slot) {
        /* clang-format off */
        CVY_SLOT(0, "xmm4") CVY_SLOT(1, "xmm5") CVY_SLOT(2, "xmm6") CVY_SLOT(3, "xmm7")
        CVY_SLOT(4, "xmm8") CVY_SLOT(5, "xmm9") CVY_SLOT(6, "xmm10") CVY_SLOT(7, "xmm11")
        CVY_SLOT(8, "xmm12") CVY_SLOT(9, "xmm13") CVY_SLOT(10, "xmm14") CVY_SLOT(11, "xmm15")
#if VEC_LANES == 16
        CVY_SLOT(12, "xmm16") CVY_SLOT(13, "xmm17") CVY_SLOT(14, "xmm18") CVY_SLOT(15, "xmm19")
        CVY_SLOT(16, "xmm20") CVY_SLOT(17, "xmm21") CVY_SLOT(18, "xmm22") CVY_SLOT(19, "xmm23")
        CVY_SLOT(20, "xmm24") CVY_SLOT(21, "xmm25") CVY_SLOT(22, "xmm26") CVY_SLOT(23, "xmm27")
#endif
        /* clang-format on */
    }
#endif
    (void)slot;
    return vec_accumulate(sum, a, b);
}

#endif
