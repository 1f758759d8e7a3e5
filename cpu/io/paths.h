/* What the files of the loader and the epilogue share. */
#ifndef CVY_CPU_IO_PATHS_H
#define CVY_CPU_IO_PATHS_H

#include "cpu/io/io.h"
#include "cpu/simd/vector.h"

#define cvy_apply_prologue CVY_ISA_NAME(cvy_apply_prologue)
#define cvy_try_blocked_epilogue CVY_ISA_NAME(cvy_try_blocked_epilogue)

/* Writes pixels [at, at + count) of the loaded row: from a matrix, or in place if it is absent. */
void cvy_apply_prologue(const cvy_load_job *job, cvy_io_matrix from, int64_t at, int64_t count);

/* Runs a job that one of the fast paths for channel-blocked sums takes, or returns false. */
bool cvy_try_blocked_epilogue(const cvy_epilogue_job *job);

/* The pixels before each plane's first aligned vector, where all planes agree and a row is long
 * enough to repay a square for them. Planes often lie in one set of the cache, which then cannot
 * keep a line from one square to the next. */
CVY_INLINE int64_t unaligned_head(const float *first, int64_t pitch, int64_t pixels)
{
    const int64_t head = (int64_t)(-(uintptr_t)first / sizeof(float) % VEC_LANES);
    return pitch % VEC_LANES == 0 && pixels >= 8 * VEC_LANES ? head : 0;
}

#endif
