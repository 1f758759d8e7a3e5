/* convoy bench: times the planner's choice and the vendor's best. */
#include <stdlib.h>
#include <string.h>

#include "cli/print.h"
#include "cli/timing.h"
#include "core/units.h"

enum { SOLVER_WIDTH = 34 };

static void print_row(const cli_column *columns, const convoy_problem *problem,
                      const cvy_measurement *m)
{
    const bool has_vendor = *m->vendor.solver;
    const char *mark = cli_mark(cvy_is_steady(m->disturbance));
    const double flops = m->limit.operations / m->ours.seconds;
    cli_table_row(
        columns,
        (const char *[]){cli_label(problem).text,
                         cli_format("%s%s", cvy_seconds_text(m->ours.seconds).text, mark).text,
                         has_vendor ? cvy_seconds_text(m->vendor.seconds).text : "-",
                         has_vendor
                             ? cli_format("%.2fx%s", m->vendor.seconds / m->ours.seconds, mark).text
                             : "-",
                         cli_format("%.1f", flops / 1e9).text,
                         cli_format("%.0f%%", 100 * flops / m->limit.flops).text,
                         cvy_seconds_text(m->limit.seconds).text, m->limit.unit, m->ours.solver,
                         m->vendor.solver});
}

static void print_summary(const cli_options *options, const cli_ratios *speedups, bool steady,
                          cli_exit status)
{
    if (speedups->count > 1)
        printf("\nspeed-up over %d problems: geometric mean %.2fx%s, worst %.2fx (%s)\n",
               speedups->count, cli_ratios_mean(speedups), cli_mark(steady), speedups->least,
               cli_label(speedups->least_at).text);
    if (status == CLI_FINE && !options->no_verify)
        puts("every timed result agrees with the reference");
}

static cli_exit compare_with_vendor(const cli_batch *batch)
{
    const cli_options *options = batch->options;
    cvy_lookahead ahead = {.end = batch->list.problems + batch->list.count};
    cvy_bench_options how = cli_bench_options(options);
    how.ahead = &ahead;
    const cli_column columns[] = {{"problem", -cli_label_width(&batch->list)},
                                  {"convoy", 8},
                                  {"vendor", 8},
                                  {"speed-up", 8},
                                  {"GFLOP/s", 8},
                                  {"of peak", 7},
                                  {"limit", 8},
                                  {"peak of", -26},
                                  {"solver", -SOLVER_WIDTH},
                                  {"vendor's", -1},
                                  {NULL, 0}};
    cli_ratios speedups = {0};
    cli_unsteady unsteady = {0};
    cvy_reason said = {""};
    cli_exit status = CLI_FINE;
    if (!options->json)
        cli_table_header(columns);
    for (int i = 0; i < batch->list.count; i++) {
        const convoy_problem *problem = &batch->list.problems[i];
        const cvy_query query = cli_query(batch, problem);
        cvy_measurement m;
        cvy_reason why;
        cli_progress(i, batch->list.count, problem);
        const convoy_status measured = cvy_measure(&query, &how, &m, &why);
        if (measured != CONVOY_OK) {
            status = cli_worse(status, cli_fail_problem(problem, measured, &why));
            continue;
        }
        if (options->json)
            cli_json_line(problem, cli_measurement_json(&m, how.verify));
        else
            print_row(columns, problem, &m);
        cli_unsteady_add(&unsteady, m.disturbance);
        if (*m.vendor.solver)
            cli_ratios_add(&speedups, problem, m.vendor.seconds / m.ours.seconds);
        else if (how.vendor && strcmp(said.text, m.no_vendor.text) != 0)
            cli_note("%s: no vendor: %s", cli_label(problem).text, (said = m.no_vendor).text);
        status = cli_worse(status, cli_check_timing(problem, &m.ours));
        status = cli_worse(status, cli_check_timing(problem, &m.vendor));
    }
    cvy_lookahead_close(&ahead);
    if (!options->json)
        print_summary(options, &speedups, unsteady.count == 0, status);
    cli_unsteady_report(&unsteady, !options->json);
    return status;
}

static void print_candidate(const cli_options *options, const cli_column *columns,
                            const convoy_problem *problem, const cvy_sweep *sweep, int index)
{
    const cvy_timing *t = &sweep->timings[index];
    const bool steady = cvy_is_steady(sweep->disturbance);
    if (options->json)
        cli_json_line(problem,
                      json_pack("{ss so so sI sb sb sb}", "solver", t->solver, "seconds",
                                cli_json_number(t->seconds), "estimated_seconds",
                                cli_json_number(t->estimated_seconds), "workspace_bytes",
                                (json_int_t)t->workspace_bytes, "chosen", index == sweep->chosen,
                                "verified", !options->no_verify && !t->wrong, "steady", steady));
    else
        cli_table_row(
            columns,
            (const char *[]){
                index ? "" : cli_label(problem).text,
                cli_format("%s%s", cvy_seconds_text(t->seconds).text, cli_mark(steady)).text,
                cvy_seconds_text(t->estimated_seconds).text,
                cli_format("%.2fx", t->seconds / sweep->timings->seconds).text,
                index == sweep->chosen ? "*" : "", t->solver});
}

static cli_exit sweep_candidates(const cli_batch *batch)
{
    const cli_options *options = batch->options;
    const cvy_bench_options how = cli_bench_options(options);
    const cli_column columns[] = {{"problem", -cli_label_width(&batch->list)},
                                  {"time", 8},
                                  {"estimate", 8},
                                  {"of best", 7},
                                  {"chosen", 1},
                                  {"solver", -1},
                                  {NULL, 0}};
    cli_ratios regrets = {0};
    cli_unsteady unsteady = {0};
    cli_exit status = CLI_FINE;
    if (!options->json)
        cli_table_header(columns);
    for (int i = 0; i < batch->list.count; i++) {
        const convoy_problem *problem = &batch->list.problems[i];
        const cvy_query query = cli_query(batch, problem);
        cvy_sweep sweep;
        cvy_reason why;
        cli_progress(i, batch->list.count, problem);
        const convoy_status measured = cvy_measure_all(&query, &how, &sweep, &why);
        if (measured != CONVOY_OK) {
            status = cli_worse(status, cli_fail_problem(problem, measured, &why));
            continue;
        }
        for (int c = 0; c < sweep.count; c++) {
            print_candidate(options, columns, problem, &sweep, c);
            status = cli_worse(status, cli_check_timing(problem, &sweep.timings[c]));
        }
        cli_ratios_add(&regrets, problem,
                       sweep.timings[sweep.chosen].seconds / sweep.timings->seconds);
        cli_unsteady_add(&unsteady, sweep.disturbance);
        free(sweep.timings);
    }
    if (!options->json && regrets.count > 1)
        printf("\nthe planner's choice over the best: geometric mean %.3fx, worst %.2fx (%s)\n",
               cli_ratios_mean(&regrets), regrets.most, cli_label(regrets.most_at).text);
    cli_unsteady_report(&unsteady, !options->json);
    return status;
}

static cli_exit run(const cli_options *options)
{
    return cli_with_batch(options, options->all ? sweep_candidates : compare_with_vendor);
}

const cli_command cli_bench_command = {
    "bench",
    "PROBLEMS",
    "time the planner's choice and the vendor's best",
    "Verifies both, then times them in alternating rounds on the same random tensors, with\n"
    "weights packed beforehand. The limit is the longer of doing the direct algorithm's "
    "arithmetic\n"
    "at the measured peak and copying the tensors' bytes. --all times every candidate instead.\n"
    "A problem that other work disturbs is timed again, and marked with ? if it stays unsteady.\n",
    CLI_PLAN_FLAGS CLI_PROBLEM_FLAGS "batch-invariant all no-vendor no-verify budget",
    run};
