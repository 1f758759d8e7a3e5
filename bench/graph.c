/* Clocks for a graph's run, its packing, its planning and its steps. */
#include "bench/graph.h"

#include "bench/clock.h"
#include "cpu/device.h"

enum { LEAST_ROUNDS = 5 };
#define STEP_SECONDS_ON_A_CPU 0.5

typedef struct {
    const cvy_graph_trial *trial;
    const convoy_view *inputs;
    int step; /* 0 for all */
} job;

static convoy_status run(void *argument, void *stream, cvy_reason *why)
{
    const job *j = argument;
    convoy_graph_run_args args = j->trial->run;
    args.stream = stream;
    return j->step ? cvy_graph_run_step(j->trial->plan, &args, j->step, why)
                   : cvy_graph_run(j->trial->plan, &args, why);
}

static convoy_status pack(void *argument, void *stream, cvy_reason *why)
{
    const job *j = argument;
    convoy_graph_pack_args args = j->trial->pack;
    args.stream = stream;
    return cvy_graph_pack(j->trial->plan, &args, why);
}

static convoy_status plan_again(void *argument, void *stream, cvy_reason *why)
{
    const job *j = argument;
    const convoy_graph_plan_options options = {.inputs = j->inputs, .like = j->trial->plan};
    convoy_graph_plan *plan = NULL;
    const convoy_status status =
        cvy_graph_plan_create(options.like->context, j->trial->graph, &options, &plan, why);
    (void)stream;
    convoy_graph_plan_destroy(plan);
    return status;
}

/* A negative budget takes only the few samples that settle the clock. */
static convoy_status time_work(cvy_clock *clock, double budget, double *seconds, cvy_reason *why)
{
    convoy_status status = cvy_clock_settle(clock, why);
    if (status == CONVOY_OK && budget >= 0)
        status = cvy_clock_race(&clock, 1, budget, why);
    if (status == CONVOY_OK)
        *seconds = cvy_clock_seconds(clock);
    cvy_clock_close(clock);
    return status;
}

convoy_status cvy_time_graph(const cvy_graph_trial *trial, const convoy_view *inputs, double budget,
                             cvy_graph_timing *timing, cvy_reason *why)
{
    job j = {trial, inputs, 0};
    const cvy_device *device = trial->plan->device, *host = &trial->plan->context->cpu;
    cvy_clock runs = {.device = device, .work = run, .argument = &j};
    cvy_clock packs = {.device = device, .work = pack, .argument = &j};
    cvy_clock plans = {.device = host, .work = plan_again, .argument = &j};
    cvy_waits waits;
    cvy_waits_read(&waits);
    convoy_status status = time_work(&runs, budget, &timing->run_seconds, why);
    if (status != CONVOY_OK)
        return status;
    timing->disturbance = (cvy_disturbance){cvy_waiting_since(&waits), cvy_clock_spread(&runs)};
    status = time_work(&packs, -1, &timing->pack_seconds, why);
    return status == CONVOY_OK ? time_work(&plans, -1, &timing->plan_seconds, why) : status;
}

convoy_status cvy_time_steps(const cvy_graph_trial *trial, double budget, double *seconds,
                             cvy_reason *why)
{
    const convoy_graph_plan *plan = trial->plan;
    const int count = plan->program.step_count;
    convoy_status status = cvy_graph_run(plan, &trial->run, why);
    if (plan->device_kind == CONVOY_DEVICE_CUDA) {
        for (job j = {trial, NULL, 1}; j.step < count && status == CONVOY_OK; j.step++)
            status = time_work(&(cvy_clock){.device = plan->device, .work = run, .argument = &j},
                               -1, &seconds[j.step], why);
        return status;
    }
    const double end = cvy_now() + (budget > 0 ? budget : STEP_SECONDS_ON_A_CPU);
    for (int round = 0; status == CONVOY_OK && (round < LEAST_ROUNDS || cvy_now() < end); round++)
        for (int s = 1; s < count && status == CONVOY_OK; s++) {
            const double start = cvy_now();
            status = cvy_graph_run_step(plan, &trial->run, s, why);
            seconds[s] = fmin(cvy_now() - start, round ? seconds[s] : INFINITY);
        }
    return status;
}
