/* Seeded random numbers that are the same on every machine. */
#ifndef CVY_CHECK_RANDOM_H
#define CVY_CHECK_RANDOM_H

#include <stdbool.h>

#include "core/arith.h"
#include "core/mix.h"

typedef struct cvy_random {
    uint64_t state;
} cvy_random;

/* One of a seed's independent streams. */
static inline cvy_random cvy_random_stream(uint64_t seed, uint64_t stream)
{
    return (cvy_random){cvy_mix(cvy_mix(seed + 1) + stream)};
}

static inline uint64_t cvy_random_bits(cvy_random *random)
{
    return cvy_mix(random->state += CVY_MIX_STEP);
}

/* From low to high, both included. */
static inline int64_t cvy_random_in(cvy_random *random, int64_t low, int64_t high)
{
    return low + (int64_t)(cvy_random_bits(random) % (uint64_t)(high - low + 1));
}

static inline bool cvy_one_in(cvy_random *random, int64_t n)
{
    return cvy_random_in(random, 1, n) == 1;
}

#define CVY_RANDOM_OF(random, array) ((array)[cvy_random_in(random, 0, CVY_COUNT(array) - 1)])

#endif
