/* Buffers that show any access beyond their ends. */
#ifndef CVY_TESTS_FENCE_H
#define CVY_TESTS_FENCE_H

#include "check/trial.h"

/* Where a buffer lies in its block. On a CPU the block is between two guard pages; on a GPU it is
 * an allocation of its own, whose ends compute-sanitizer watches. The rest of it is poison. */
typedef enum fence_place {
    FENCE_AT_END,
    FENCE_AT_START,
    FENCE_ASKEW, /* with no more alignment than it asks for */
    FENCE_PLACES
} fence_place;

typedef struct fence {
    cvy_heap heap;
    const cvy_device *device;
    fence_place place;
    struct fenced_block *blocks;
    int breaches; /* released buffers whose surrounding poison was overwritten */
} fence;

void fence_open(fence *f, const cvy_device *device, fence_place place);

#endif
