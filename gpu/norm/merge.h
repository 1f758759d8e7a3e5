/* The kernel "moments.merge", which joins the moments of an output's parts in a fixed order. The
 * parts come from the moments pass, or from a layer's tiles. */
#ifndef CVY_GPU_NORM_MERGE_H
#define CVY_GPU_NORM_MERGE_H

#include "core/arith.h"
#include "gpu/norm/parameters.h"

/* The bits that number `count` threads, or all of a block. */
static inline int cvy_thread_bits(int64_t count)
{
    int bits = 0;
    while (bits < CVY_PASS_THREAD_BITS && (1 << bits) < count)
        bits++;
    return bits;
}

static inline int64_t cvy_reduction_blocks(const cvy_reduction *r)
{
    return cvy_ceil_div(r->outputs.count, CVY_PASS_THREADS >> r->member_bits);
}

static inline cvy_reduction cvy_merge_reduction(int64_t outputs, int64_t parts)
{
    enum { USUAL_PARTS = 4 }; /* of a thread */
    return (cvy_reduction){.outputs.count = (int32_t)outputs,
                           .items = (int32_t)parts,
                           .member_bits = cvy_thread_bits(cvy_ceil_div(parts, USUAL_PARTS))};
}

#endif
