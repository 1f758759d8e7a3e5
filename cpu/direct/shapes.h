/* The sizes of tile that the instruction set being built has registers for. A kernel file includes
 * this first. */
#ifndef CVY_CPU_DIRECT_SHAPES_H
#define CVY_CPU_DIRECT_SHAPES_H

/* The largest tiles fill every register, so a value that gcc moves out of the epilogue and keeps
 * across the loop would spill a sum. */
#if !defined(__clang__)
#pragma GCC optimize("no-tree-pre", "no-code-hoisting", "no-gcse")
#pragma GCC optimize("no-tree-loop-im", "no-move-loop-invariants")
#endif

#include "cpu/direct/tiles.h"
#include "cpu/isa.h"
#include "cpu/simd/slots.h"

/* Three registers in four hold sums. */
#define SUM_REGISTERS (VEC_REGISTERS * 3 / 4)
#define MOST_MR(nr) (SUM_REGISTERS / (nr) < CVY_MAX_MR ? SUM_REGISTERS / (nr) : CVY_MAX_MR)
#define MOST_NR(along_pixels)                                                                      \
    (VEC_REGISTERS == 32 ? 4 + 4 * (along_pixels) : 3 + 3 * (along_pixels))

enum { VECTORS_IN_LINE = CVY_LINE_FLOATS / VEC_LANES };

typedef vec tile[CVY_MAX_MR][CVY_MAX_NR];

#define EACH(i, count) CVY_UNROLL for (int(i) = 0; (i) < (count); (i)++)

/* clang-format off */
#define FOR_EACH_MR(X, p, u) \
    X(p, u, 1) X(p, u, 2) X(p, u, 3) X(p, u, 4) X(p, u, 5) X(p, u, 6) X(p, u, 7) X(p, u, 8)
#define FOR_EACH_NR(X, p) \
    FOR_EACH_MR(X, p, 1) FOR_EACH_MR(X, p, 2) FOR_EACH_MR(X, p, 3) FOR_EACH_MR(X, p, 4) \
    FOR_EACH_MR(X, p, 5) FOR_EACH_MR(X, p, 6) FOR_EACH_MR(X, p, 7) FOR_EACH_MR(X, p, 8)
/* clang-format on */

#endif
