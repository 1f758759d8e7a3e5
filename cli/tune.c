/* convoy tune: times the candidates and saves the winners. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/print.h"
#include "cli/timing.h"
#include "core/units.h"
#include "dispatch/modules.h"
#include "dispatch/tuned.h"
#include "formats/file.h"

/* The winners so far. Their context is not the one that plans, whose choice stays the estimate. */
typedef struct {
    const cli_batch *batch;
    const cli_column *columns;
    convoy_context winners;
    int tuned;
} tuner;

static void print_winner(const tuner *t, const convoy_problem *problem, const cvy_timing *winner,
                         const cvy_timing *planned)
{
    if (t->batch->options->json)
        cli_json_line(problem,
                      json_pack("{ss so ss so}", "solver", winner->solver, "seconds",
                                cli_json_number(winner->seconds), "untuned_solver", planned->solver,
                                "untuned_seconds", cli_json_number(planned->seconds)));
    else
        cli_table_row(t->columns,
                      (const char *[]){cli_label(problem).text,
                                       cvy_seconds_text(planned->seconds).text,
                                       cvy_seconds_text(winner->seconds).text,
                                       cli_format("%.2fx", planned->seconds / winner->seconds).text,
                                       winner->solver});
}

static convoy_status record(tuner *t, const cvy_query *query, const cvy_timing *winner,
                            bool with_vendor, cvy_reason *why)
{
    cvy_entry choice;
    convoy_status status = cvy_choose(query, &choice, why);
    if (status == CONVOY_OK)
        status = cvy_tuned_record(&t->winners, query->problem, choice.candidate.solver->device,
                                  winner->solver, winner->seconds, with_vendor, why);
    t->tuned += status == CONVOY_OK;
    return status;
}

/* Our candidates first, and then the best of them against the vendor's best. */
static cli_exit tune_one(tuner *t, const convoy_problem *problem)
{
    const cvy_query query = cli_query(t->batch, problem);
    cvy_bench_options how = cli_bench_options(t->batch->options);
    cvy_sweep sweep;
    cvy_measurement final = {0};
    cvy_reason why;
    how.limit = false;
    convoy_status status = cvy_measure_all(&query, &how, &sweep, &why);
    if (status != CONVOY_OK)
        return cli_fail_problem(problem, status, &why);

    cli_exit verdict = CLI_FINE;
    for (int i = 0; i < sweep.count; i++)
        verdict = cli_worse(verdict, cli_check_timing(problem, &sweep.timings[i]));
    if (!cvy_is_steady(sweep.disturbance))
        cli_note("%s: the times stayed unsteady, so tune it again when the machine is idle",
                 cli_label(problem).text);
    cvy_timing winner = sweep.timings[0];
    cvy_query named = query;
    named.options.solver = sweep.timings[0].solver;
    if (how.vendor)
        status = cvy_measure(&named, &how, &final, &why);
    const bool with_vendor = *final.vendor.solver && !final.vendor.wrong;
    if (with_vendor && final.vendor.seconds < final.ours.seconds) {
        winner = final.vendor;
        winner.seconds *= sweep.timings[0].seconds / final.ours.seconds;
    }
    if (status == CONVOY_OK && !winner.wrong)
        status = record(t, &query, &winner, with_vendor, &why);
    if (status == CONVOY_OK)
        print_winner(t, problem, &winner, &sweep.timings[sweep.chosen]);
    free(sweep.timings);
    return cli_worse(verdict, cli_fail_problem(problem, status, &why));
}

static convoy_status save(const cvy_tuning *tuning, const char *path, cvy_reason *why)
{
    char *text;
    cvy_output output;
    convoy_status status = cvy_tuning_write(tuning, &text, why);
    if (status != CONVOY_OK)
        return status;
    if ((status = cvy_output_open(path, &output, why)) == CONVOY_OK) {
        fputs(text, output.stream);
        status = cvy_output_commit(&output, why);
    }
    free(text);
    return status;
}

/* Refuses a file of another kind, or a place that cannot be written, before anything is timed. */
static convoy_status open_old(const char *path, cvy_tuning *tuning, cvy_reason *why)
{
    struct stat old;
    const bool has_text = stat(path, &old) == 0 && S_ISREG(old.st_mode) && old.st_size > 0;
    const convoy_status status = has_text ? cli_read_tuning(path, tuning, why) : CONVOY_OK;
    return status == CONVOY_OK ? cvy_output_probe(path, why) : status;
}

static cli_exit tune_all(const cli_batch *batch)
{
    const char *path = batch->options->output;
    const cli_column columns[] = {{"problem", -cli_label_width(&batch->list)},
                                  {"untuned", 8},
                                  {"tuned", 8},
                                  {"gain", 6},
                                  {"winner", -1},
                                  {NULL, 0}};
    tuner t = {.batch = batch, .columns = columns, .winners = *batch->context};
    cvy_reason why;
    cli_exit status = cli_fail(open_old(path, &t.winners.tuning, &why), &why);
    const int count = status == CLI_FINE ? batch->list.count : 0;
    if (count > 0 && !batch->options->json)
        cli_table_header(columns);
    for (int i = 0; i < count; i++) {
        const convoy_problem *problem = &batch->list.problems[i];
        cli_progress(i, count, problem);
        if (problem->x[0] > 0)
            status = cli_worse(status, tune_one(&t, problem));
    }
    if (t.tuned > 0)
        status = cli_worse(status, cli_fail(save(&t.winners.tuning, path, &why), &why));
    else if (status == CLI_FINE)
        status = cli_bad_usage("every batch is empty, so there is nothing to tune");
    cvy_tuning_free(&t.winners.tuning);
    return status;
}

static cli_exit run(const cli_options *options)
{
    if (!options->output)
        return cli_bad_usage("give the tuning file to write with -o FILE");
    return cli_with_batch(options, tune_all);
}

const cli_command cli_tune_command = {
    "tune",
    "PROBLEMS -o FILE",
    "time the candidates and save the winners",
    "Verifies and times every candidate worth timing, the vendor's included. FILE keeps its "
    "entries\n"
    "for other problems and machines, and is replaced atomically. --tuning FILE follows it.\n",
    "device threads isa solver allow-vendors workspace-cap " CLI_PROBLEM_FLAGS
    "output no-vendor budget",
    run};
