/* What the commands that time things share. */
#ifndef CVY_CLI_TIMING_H
#define CVY_CLI_TIMING_H

#include <jansson.h>

#include "bench/measure.h"
#include "cli/cli.h"

cvy_bench_options cli_bench_options(const cli_options *options);

/* Says so on standard error where a timed result failed the judge. */
cli_exit cli_check_timing(const convoy_problem *normal, const cvy_timing *timing);

/* The keys of `convoy bench --json`. */
json_t *cli_measurement_json(const cvy_measurement *measurement, bool verified);

/* What follows a figure that stayed unsteady, and nothing for a steady one. */
const char *cli_mark(bool steady);

/* The problems whose timings stayed unsteady. Starts zeroed. */
typedef struct cli_unsteady {
    int count, of;
    cvy_disturbance worst;
} cli_unsteady;

void cli_unsteady_add(cli_unsteady *unsteady, cvy_disturbance disturbance);

/* Says so if there are any: under a table, whose marks it explains, or else on standard error. */
void cli_unsteady_report(const cli_unsteady *unsteady, bool under_table);

/* Ratios of a suite: their geometric mean, always quoted with the worst. */
typedef struct cli_ratios {
    int count;
    double log_sum, least, most;
    const convoy_problem *least_at, *most_at;
} cli_ratios;

void cli_ratios_add(cli_ratios *ratios, const convoy_problem *normal, double ratio);
double cli_ratios_mean(const cli_ratios *ratios);

#endif
