/* Predicts how a CPU plan scales to more cores than the machine has.
 *
 *     bench/scaling THREADS 'OVERRIDES' <bench/suites/cpu.txt
 *
 * It plans each problem for that many threads, times every task on one, and hands the tasks out on
 * paper as cvy_parallel_for() would. Memory bandwidth and shared caches are not modelled. */
#include <stdio.h>
#include <stdlib.h>

#include "check/trial.h"
#include "core/text.h"
#include "cpu/device.h"
#include "cpu/parallel.h"

enum { MOST_THREADS = 1024, ROUNDS = 3 };

typedef struct {
    int64_t tasks;
    double work, span; /* the sum of the tasks' times, and the time until the last ends */
} schedule;

static schedule latest;

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's --wrap names it */
void __wrap_cvy_parallel_for(const cvy_pool *pool, int workers, int64_t tasks, cvy_task run,
                             void *argument)
{
    double busy[MOST_THREADS] = {0}, span = 0;
    (void)pool;
    for (int64_t task = 0; task < tasks; task++) {
        int idlest = 0;
        for (int worker = 1; worker < workers; worker++)
            idlest = busy[worker] < busy[idlest] ? worker : idlest;
        /* One worker's scratch stays in the cache, as each core's own would. */
        const double start = cvy_now();
        run(argument, task, 0);
        const double seconds = cvy_now() - start;
        latest.work += seconds;
        span = fmax(span, busy[idlest] += seconds);
    }
    latest.tasks += tasks;
    latest.span += span;
}

static void unused_pool(void *pool, int32_t count, convoy_task task, void *argument)
{
    (void)pool, (void)count, (void)task, (void)argument;
}

static void require(convoy_status status, const cvy_reason *why)
{
    if (status != CONVOY_OK) {
        fprintf(stderr, "%s\n", why->text);
        exit(2);
    }
}

static schedule simulate(const convoy_problem *normal, int threads, int *workers)
{
    const convoy_context_options options = {.threads = threads, .parallel_for = unused_pool};
    convoy_context *context;
    convoy_plan *plan;
    cvy_trial *trial;
    cvy_binding binding;
    cvy_reason why;
    require(cvy_context_create(&options, &context, &why), &why);
    context->machine.cpu.node_cores = threads;
    require(cvy_plan_create(&(cvy_query){context, normal, .breadth = CVY_LIKELY}, &plan, &why),
            &why);
    require(cvy_trial_create(normal, &context->cpu, CVY_DATA_NORMAL, 1, &trial, &why), &why);
    require(cvy_trial_bind(trial, plan, &binding, &why), &why);
    schedule best = {.span = INFINITY};
    for (int round = 0; round < ROUNDS; round++) {
        latest = (schedule){0};
        require(cvy_run(plan, &binding.args, &why), &why);
        best = latest.span < best.span ? latest : best;
    }
    *workers = plan->entry.workers;
    cvy_trial_unbind(&binding);
    cvy_trial_destroy(trial);
    convoy_plan_destroy(plan);
    convoy_context_destroy(context);
    return best;
}

int main(int argc, char **argv)
{
    const long threads = argc == 3 ? strtol(argv[1], NULL, 10) : 0;
    if (threads < 1 || threads > MOST_THREADS) {
        fputs("usage: scaling THREADS 'OVERRIDES' <PROBLEMS\n", stderr);
        return 2;
    }
    printf("%-24s %9s %7s %6s %9s %8s %8s\n", "name", "alone, us", "workers", "tasks", "imbalance",
           "repeated", "speed-up");
    for (char line[CONVOY_PROBLEM_TEXT_SIZE]; fgets(line, sizeof line, stdin);) {
        convoy_problem problem;
        cvy_reason why;
        int workers;
        if (cvy_is_blank(line))
            continue;
        require(cvy_parse(line, argv[2], &problem, &why), &why);
        require(cvy_normalise(&problem, &problem, &why), &why);
        const schedule alone = simulate(&problem, 1, &workers),
                       many = simulate(&problem, (int)threads, &workers);
        printf("%-24s %9.0f %7d %6lld %9.2f %8.2f %8.1f\n", problem.name, 1e6 * alone.work, workers,
               (long long)many.tasks, many.span * workers / many.work, many.work / alone.work,
               alone.work / many.span);
    }
    return 0;
}
