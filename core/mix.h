/* SplitMix64, for hashes and random numbers. */
#ifndef CVY_CORE_MIX_H
#define CVY_CORE_MIX_H

#include <stdint.h>

#define CVY_MIX_STEP UINT64_C(0x9e3779b97f4a7c15)

/* A bijection in which every bit moves every other. */
static inline uint64_t cvy_mix(uint64_t z)
{
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

#endif
