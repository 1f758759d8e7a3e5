/* Fits a table of prices to recorded timings. */
#ifndef CVY_BENCH_COST_DESCENT_H
#define CVY_BENCH_COST_DESCENT_H

#include "bench/cost/timings.h"

enum { CVY_MOST_PRICES = 512 };

/* A cvy_cpu_prices or a cvy_gpu_prices, as the doubles that it consists of. */
typedef struct cvy_price_list {
    int count;
    double price[CVY_MOST_PRICES];
} cvy_price_list;

/* The table of the timings' own machine, and the generic one for that kind of device. */
cvy_price_list cvy_own_prices(const cvy_timings *timings);
cvy_price_list cvy_generic_prices_for(const cvy_timings *timings);

/* The timings' machine with these prices, which must outlive it. */
cvy_machine cvy_priced_machine(const cvy_timings *timings, const cvy_price_list *prices);

/* Improves `prices`. Those that the timings say little about stay near the generic ones. One
 * that no record depends on, or that is 0, stays as it is. */
convoy_status cvy_fit_prices(const cvy_timings *timings, cvy_price_list *prices, cvy_reason *why);

#endif
