/* Integer arithmetic on sizes. */
#ifndef CVY_CORE_ARITH_H
#define CVY_CORE_ARITH_H

#include <stdint.h>

#define CVY_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int64_t cvy_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t cvy_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t cvy_clamp(int64_t value, int64_t low, int64_t high)
{
    return cvy_max(low, cvy_min(value, high));
}

/* Both take a of either sign and b > 0. */
static inline int64_t cvy_floor_div(int64_t a, int64_t b)
{
    return a / b - (a % b < 0);
}

static inline int64_t cvy_ceil_div(int64_t a, int64_t b)
{
    return a / b + (a % b > 0);
}

/* The same for searches that run it hundreds of times, where 64-bit division is too slow. Neither
 * argument is negative. */
static inline int cvy_parts(int total, int part)
{
    return (int)(((unsigned)total + (unsigned)part - 1) / (unsigned)part);
}

static inline int64_t cvy_round_up(int64_t a, int64_t multiple)
{
    return cvy_ceil_div(a, multiple) * multiple;
}

/* The size of the fewest equal pieces of at most `most`, in whole grains. */
static inline int64_t cvy_even_piece(int64_t total, int64_t most, int64_t grain)
{
    if (total <= most)
        return total;
    const int64_t grains = cvy_ceil_div(total, grain);
    const int64_t pieces = cvy_ceil_div(grains, cvy_max(1, most / grain));
    return cvy_min(total, cvy_ceil_div(grains, pieces) * grain);
}

static inline int64_t cvy_gcd(int64_t a, int64_t b)
{
    while (b != 0) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

#endif
