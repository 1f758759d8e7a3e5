/* fit TIMINGS TABLE.c   fits the prices of the timings' machine, and rewrites their source
 * fit TIMINGS           scores the prices as they are, and lists the layers that lose most */
#include <stdio.h>

#include "bench/cost/descent.h"
#include "bench/cost/replay.h"
#include "bench/cost/table.h"

#define LEAST_LISTED_LOSS 0.15

static void score(const cvy_timings *timings, const char *title, FILE *list)
{
    const cvy_score s = cvy_replay(timings, list, LEAST_LISTED_LOSS);
    cvy_print_score(stdout, title, &s);
}

static convoy_status refit(cvy_timings *timings, const char *table, cvy_reason *why)
{
    const cvy_price_list old = cvy_own_prices(timings);
    static cvy_price_list prices;
    prices = old;
    score(timings, "before", NULL);
    const convoy_status status = cvy_fit_prices(timings, &prices, why);
    if (status != CONVOY_OK)
        return status;
    for (int j = 0; j < prices.count; j++)
        prices.price[j] = cvy_round_price(prices.price[j]);
    timings->context.machine = cvy_priced_machine(timings, &prices);
    score(timings, "after", NULL);
    return cvy_rewrite_table(table, old.price, prices.price, prices.count, why);
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc > 3) {
        fputs("usage: fit TIMINGS [TABLE.c]\n", stderr);
        return 2;
    }
    cvy_timings timings = {0};
    cvy_reason why;
    convoy_status status = cvy_timings_read(argv[1], &timings, &why);
    if (status == CONVOY_OK && argc == 3)
        status = refit(&timings, argv[2], &why);
    else if (status == CONVOY_OK)
        score(&timings, argv[1], stdout);
    cvy_timings_free(&timings);
    if (status != CONVOY_OK)
        fprintf(stderr, "fit: %s\n", why.text);
    return status != CONVOY_OK;
}
