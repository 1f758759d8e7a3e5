/* A plan on a trial's tensors, with a clock. */
#ifndef CVY_BENCH_RUNNER_H
#define CVY_BENCH_RUNNER_H

#include "bench/clock.h"
#include "bench/measure.h"
#include "check/trial.h"

typedef struct cvy_runner {
    convoy_plan *plan;
    cvy_trial *trial;
    cvy_binding binding;
    cvy_clock clock;
    bool judged;
    cvy_verdict verdict;
} cvy_runner;

/* Takes over the plan, also where it fails. */
convoy_status cvy_runner_create(cvy_trial *trial, convoy_plan *plan, cvy_runner **runner,
                                cvy_reason *why);
convoy_status cvy_runner_for_entry(cvy_trial *trial, const cvy_query *query, const cvy_entry *entry,
                                   cvy_runner **runner, cvy_reason *why);
void cvy_runner_destroy(cvy_runner *runner);

/* Judges the very recording that is timed, once. The run counts as a sample. */
convoy_status cvy_runner_judge(cvy_runner *runner, cvy_reason *why);

cvy_timing cvy_runner_timing(const cvy_runner *runner);

#endif
