/* Random problems of every kind, for the property tests, `verify` and audits. */
#ifndef CVY_CHECK_GENERATE_H
#define CVY_CHECK_GENERATE_H

#include "core/shape.h"

/* Problem `index` of a seed's sequence, in normal form, with at most about `products` of them
 * (0: a few million). It is named after the family that it was drawn from and its index, such as
 * "depthwise.17". */
convoy_problem cvy_random_problem(uint64_t seed, int64_t index, int64_t products);

#endif
