/* Measurements as JSON, and their summaries. */
#include "cli/timing.h"

#include <math.h>

#include "cli/print.h"

cvy_bench_options cli_bench_options(const cli_options *options)
{
    return (cvy_bench_options){.vendor = !options->no_vendor,
                               .verify = !options->no_verify,
                               .limit = true,
                               .budget = options->budget};
}

cli_exit cli_check_timing(const convoy_problem *normal, const cvy_timing *timing)
{
    if (!timing->wrong)
        return CLI_FINE;
    cli_note("%s: %s is WRONG, by %.3g times the bound; convoy verify shows where",
             cli_label(normal).text, timing->solver, timing->error_over_bound);
    return CLI_WRONG;
}

json_t *cli_measurement_json(const cvy_measurement *m, bool verified)
{
    const bool has_vendor = *m->vendor.solver;
    const double vendor_seconds = has_vendor ? m->vendor.seconds : NAN;
    const double flops = m->limit.operations / m->ours.seconds;
    return json_pack(
        "{ss so ss? so so so ss so so so sb sb so sI}", "solver", m->ours.solver, "seconds",
        cli_json_number(m->ours.seconds), "vendor", has_vendor ? m->vendor.solver : NULL,
        "vendor_seconds", cli_json_number(vendor_seconds), "speedup",
        cli_json_number(vendor_seconds / m->ours.seconds), "gflops", cli_json_number(flops / 1e9),
        "peak_unit", m->limit.unit, "peak_gflops", cli_json_number(m->limit.flops / 1e9),
        "percent_of_peak", cli_json_number(100 * flops / m->limit.flops), "limit_seconds",
        cli_json_number(m->limit.seconds), "verified",
        verified && !m->ours.wrong && !m->vendor.wrong, "steady", cvy_is_steady(m->disturbance),
        "estimated_seconds", cli_json_number(m->ours.estimated_seconds), "workspace_bytes",
        (json_int_t)m->ours.workspace_bytes);
}

const char *cli_mark(bool steady)
{
    return steady ? "" : "?";
}

void cli_unsteady_add(cli_unsteady *unsteady, cvy_disturbance disturbance)
{
    unsteady->of++;
    if (cvy_is_steady(disturbance))
        return;
    unsteady->count++;
    unsteady->worst.waiting = fmax(unsteady->worst.waiting, disturbance.waiting);
    unsteady->worst.spread = fmax(unsteady->worst.spread, disturbance.spread);
}

void cli_unsteady_report(const cli_unsteady *unsteady, bool under_table)
{
    if (unsteady->count == 0)
        return;
    cvy_reason text;
    cvy_explain(&text, "%d of %d timings stayed unsteady: ", unsteady->count, unsteady->of);
    if (!cvy_is_steady((cvy_disturbance){.waiting = unsteady->worst.waiting}))
        cvy_append(&text,
                   "the machine is busy, and a thread waited for a core up to %.0f%% of the time. "
                   "Stop the other work, or use fewer --threads",
                   100 * unsteady->worst.waiting);
    else
        cvy_append(&text,
                   "their samples differ by up to %.0f%%, as on a busy or throttled machine. "
                   "Try again, or with a longer --budget",
                   100 * unsteady->worst.spread);
    if (under_table)
        printf("\n%s %s\n", cli_mark(false), text.text);
    else
        cli_note("%s", text.text);
}

void cli_ratios_add(cli_ratios *ratios, const convoy_problem *normal, double ratio)
{
    if (ratios->count == 0 || ratio < ratios->least) {
        ratios->least = ratio;
        ratios->least_at = normal;
    }
    if (ratios->count == 0 || ratio > ratios->most) {
        ratios->most = ratio;
        ratios->most_at = normal;
    }
    ratios->log_sum += log(ratio);
    ratios->count++;
}

double cli_ratios_mean(const cli_ratios *ratios)
{
    return exp(ratios->log_sum / ratios->count);
}
