/* Rewrites the numbers in the source of a table of prices. */
#ifndef CVY_BENCH_COST_TABLE_H
#define CVY_BENCH_COST_TABLE_H

#include "core/error.h"

/* To the digits that a table keeps. */
double cvy_round_price(double price);

/* The file's numbers must be `old`, in order: that shows that it is the table's source, and that
 * it lists the prices as their struct does. It is replaced whole or not at all. */
convoy_status cvy_rewrite_table(const char *path, const double *old, const double *prices,
                                int count, cvy_reason *why);

#endif
