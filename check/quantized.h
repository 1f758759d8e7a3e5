/* Seeded inputs and random keys for quantized problems. */
#ifndef CVY_CHECK_QUANTIZED_H
#define CVY_CHECK_QUANTIZED_H

#include "check/data.h"
#include "check/random.h"

/* cvy_data_fill() for a quantized problem. Normal data fills each type's range. Positive data has
 * only weights above their zero point. Integer data is small, with scales that are powers of two,
 * so that many results are ties. All other kinds hold only the ends of each range. */
void cvy_fill_quantized(cvy_data *data, const convoy_problem *p, cvy_data_kind kind,
                        cvy_random *random, const cvy_pool *pool);

/* Gives a forward problem without a prologue or statistics its types, scales and zero points. */
void cvy_draw_quantization(convoy_problem *p, cvy_random *random);

#endif
