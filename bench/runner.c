/* Binds, judges and times one plan. */
#include "bench/runner.h"

#include <stdio.h>
#include <stdlib.h>

void cvy_runner_destroy(cvy_runner *runner)
{
    if (!runner)
        return;
    cvy_clock_close(&runner->clock);
    cvy_trial_unbind(&runner->binding);
    convoy_plan_destroy(runner->plan);
    free(runner);
}

convoy_status cvy_runner_create(cvy_trial *trial, convoy_plan *plan, cvy_runner **runner,
                                cvy_reason *why)
{
    const cvy_device *device = plan->core.device;
    cvy_runner *made = calloc(1, sizeof *made);
    if (!made) {
        convoy_plan_destroy(plan);
        return cvy_no_memory(why, "a runner");
    }
    made->plan = plan;
    made->trial = trial;
    made->clock =
        (cvy_clock){.device = device, .work = cvy_binding_step, .argument = &made->binding};
    const convoy_run_args *args = &made->binding.args;
    convoy_status status = cvy_trial_bind(trial, plan, &made->binding, why);
    /* A run that is timed only once must not pay for the workspace's first use. */
    if (status == CONVOY_OK && args->workspace_bytes > 0)
        status = device->ops->fill(device, args->workspace, 0xff, args->workspace_bytes, NULL, why);
    if (status == CONVOY_OK)
        status = device->ops->synchronize(device, NULL, why);
    if (status == CONVOY_OK)
        *runner = made;
    else
        cvy_runner_destroy(made);
    return status;
}

convoy_status cvy_runner_for_entry(cvy_trial *trial, const cvy_query *query, const cvy_entry *entry,
                                   cvy_runner **runner, cvy_reason *why)
{
    convoy_plan *plan;
    const convoy_status status = cvy_plan_from_entry(query, entry, &plan, why);
    return status == CONVOY_OK ? cvy_runner_create(trial, plan, runner, why) : status;
}

convoy_status cvy_runner_judge(cvy_runner *runner, cvy_reason *why)
{
    if (runner->judged)
        return CONVOY_OK;
    const cvy_device *device = runner->clock.device;
    convoy_status status;
    if ((status = cvy_trial_poison(runner->trial, why)) != CONVOY_OK ||
        (status = device->ops->synchronize(device, NULL, why)) != CONVOY_OK ||
        (status = cvy_clock_sample(&runner->clock, why)) != CONVOY_OK ||
        (status = cvy_trial_fetch(runner->trial, why)) != CONVOY_OK)
        return status;
    runner->verdict = cvy_trial_verdict(runner->trial, &runner->plan->core.candidate.accuracy);
    runner->judged = true;
    return CONVOY_OK;
}

cvy_timing cvy_runner_timing(const cvy_runner *runner)
{
    const cvy_entry *entry = &runner->plan->entry;
    cvy_timing timing = {.seconds = cvy_clock_seconds(&runner->clock),
                         .spread = cvy_clock_spread(&runner->clock),
                         .estimated_seconds = entry->seconds,
                         .workspace_bytes = entry->workspace_bytes,
                         .wrong = runner->judged && !runner->verdict.ok,
                         .error_over_bound = runner->verdict.error_over_bound};
    snprintf(timing.solver, sizeof timing.solver, "%s", entry->name);
    return timing;
}
