/* The bytes that a strided tensor occupies, and whether two tensors share any. */
#ifndef CVY_CORE_FOOTPRINT_H
#define CVY_CORE_FOOTPRINT_H

#include "core/shape.h"

/* Offsets of 0, step, ... last * step bytes. */
typedef struct cvy_repeat {
    int64_t step, last;
} cvy_repeat;

/* A run of `run` bytes starts at each sum of one offset from every repeat. */
typedef struct cvy_footprint {
    int64_t span; /* from the first byte to past the last; 0 for an empty tensor */
    int64_t run;
    int count;
    cvy_repeat repeats[CONVOY_MAX_DIMS];
} cvy_footprint;

cvy_footprint cvy_footprint_of(const cvy_view *view, int64_t element_bytes);

static inline cvy_footprint cvy_block_footprint(size_t bytes)
{
    return (cvy_footprint){.span = (int64_t)bytes, .run = (int64_t)bytes};
}

/* For b starting `distance` bytes after a. Exact, and a few steps for slices of one buffer. */
bool cvy_footprints_meet(const cvy_footprint *a, const cvy_footprint *b, int64_t distance);

/* Whether the tensors at those addresses share a byte. Neither is read. */
static inline bool cvy_share_bytes(const void *a_start, const cvy_footprint *a, const void *b_start,
                                   const cvy_footprint *b)
{
    const int64_t distance = (int64_t)((uintptr_t)b_start - (uintptr_t)a_start);
    return distance < a->span && distance > -b->span && cvy_footprints_meet(a, b, distance);
}

#endif
