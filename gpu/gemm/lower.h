/* Turns a convolution into a cvy_product. */
#ifndef CVY_GPU_GEMM_LOWER_H
#define CVY_GPU_GEMM_LOWER_H

#include "gpu/gemm/product.h"

/* The order of K and N: bits that are part of the weight format. Any order serves any
 * tensor, but one suits it best. */
enum {
    CVY_TAPS_INNER = 1,   /* k runs through the taps of one channel first */
    CVY_PHASES_INNER = 2, /* n runs through the phases of one channel first */
    CVY_ORDERS = 4
};

/* The order that suits the layouts of x and y. */
int cvy_best_order(const cvy_problem *p);

/* Takes a conv or transposed problem, and declines what 32-bit offsets or one word of bounds cannot
 * express. */
bool cvy_lower_product(const cvy_problem *given, int order, cvy_product *product, cvy_reason *why);

#endif
