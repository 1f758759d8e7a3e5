/* Our plan against the vendor's best, and sweeps over candidates. */
#include "bench/measure.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/runner.h"
#include "cpu/device.h"
#include "dispatch/explain.h"

enum { SEED = 1, FINALISTS = 2 };

/* Seconds of a vendor's own runs after which its less likely candidates are left untried. */
static const double patience[] = {[CONVOY_DEVICE_CPU] = 20, [CONVOY_DEVICE_CUDA] = 2};

/* A first sample this many times the leader's is no warm-up effect. */
#define HOPELESS 3.0
/* A second candidate this close to the leader joins the rounds. */
#define CLOSE 1.1
/* A problem that has taken this long is not tried again. */
#define RETRY_SECONDS 30.0

typedef struct {
    const cvy_query *query;
    const cvy_bench_options *options;
    cvy_trial *trial;
    cvy_runner *ours;
    cvy_waits waits; /* when the timing began */
} bench;

static convoy_status judge_and_settle(const bench *b, cvy_runner *runner, cvy_reason *why)
{
    const convoy_status status = b->options->verify ? cvy_runner_judge(runner, why) : CONVOY_OK;
    return status == CONVOY_OK ? cvy_clock_settle(&runner->clock, why) : status;
}

static convoy_status open_bench(bench *b, cvy_reason *why)
{
    convoy_plan *plan;
    convoy_status status = cvy_plan_create(b->query, &plan, why);
    if (status != CONVOY_OK)
        return status;
    status = plan->core.device ? cvy_trial_create(b->query->problem, plan->core.device,
                                                  CVY_DATA_NORMAL, SEED, &b->trial, why)
                               : cvy_invalid(why, "a described GPU cannot be timed");
    if (status != CONVOY_OK) {
        convoy_plan_destroy(plan);
        return status;
    }
    status = cvy_runner_create(b->trial, plan, &b->ours, why);
    cvy_waits_read(&b->waits);
    return status == CONVOY_OK ? judge_and_settle(b, b->ours, why) : status;
}

/* A GPU times its own work, so it does not matter there when the host waits. */
static cvy_disturbance disturbance_of(const bench *b, double spread)
{
    const bool on_cpu = b->ours->clock.device->kind == CONVOY_DEVICE_CPU;
    return (cvy_disturbance){on_cpu ? cvy_waiting_since(&b->waits) : 0, spread};
}

static bool tries_again(cvy_disturbance disturbance, int tries, double start)
{
    return !cvy_is_steady(disturbance) && tries < CVY_TIMING_TRIES &&
           cvy_now() - start < RETRY_SECONDS;
}

static void close_bench(bench *b)
{
    cvy_runner_destroy(b->ours);
    cvy_trial_destroy(b->trial);
}

static double seconds_of(const cvy_runner *runner)
{
    return runner ? cvy_clock_seconds(&runner->clock) : INFINITY;
}

/* Takes a first sample, and more only where the candidate could beat `to_beat`. */
static convoy_status probe(const bench *b, cvy_runner *runner, double to_beat, cvy_reason *why)
{
    const cvy_device *device = runner->clock.device;
    const bool judge_now = b->options->verify && cvy_is_long(device, runner->plan->entry.seconds);
    convoy_status status =
        judge_now ? cvy_runner_judge(runner, why) : cvy_clock_sample(&runner->clock, why);
    if (status == CONVOY_OK && !cvy_is_long(device, seconds_of(runner)))
        status = cvy_clock_sample(&runner->clock, why);
    if (status != CONVOY_OK || seconds_of(runner) > HOPELESS * to_beat)
        return status;
    return cvy_clock_settle(&runner->clock, why);
}

typedef struct {
    cvy_runner *finalists[FINALISTS]; /* fastest first; only the first is sure to be judged */
    cvy_timing wrong;                 /* the latest that failed the judge */
} podium;

/* Takes over the runner. */
static void place(const bench *b, podium *p, cvy_runner *runner, cvy_reason *why)
{
    const bool leads = seconds_of(runner) < seconds_of(p->finalists[0]);
    if (leads && b->options->verify && cvy_runner_judge(runner, why) != CONVOY_OK) {
        cvy_runner_destroy(runner);
        return;
    }
    if (cvy_runner_timing(runner).wrong) {
        p->wrong = cvy_runner_timing(runner);
    } else if (seconds_of(runner) < seconds_of(p->finalists[1])) {
        cvy_runner *loser = p->finalists[1];
        p->finalists[1] = leads ? p->finalists[0] : runner;
        p->finalists[0] = leads ? runner : p->finalists[0];
        runner = loser;
    }
    cvy_runner_destroy(runner);
}

/* A vendor's candidate that fails to prepare or to run is passed over, with the reason in `passed`.
 * But a fault in a kernel leaves the process without its GPU, and is an error. */
static convoy_status hold_heats(const bench *b, podium *p, cvy_reason *passed, cvy_reason *why)
{
    const cvy_device *device = b->ours->clock.device;
    cvy_rivals rivals = cvy_rivals_take(b->options->ahead, b->query, device->kind);
    *passed = rivals.why;
    convoy_status status = CONVOY_OK;
    double spent = 0;
    for (int i = 0; i < rivals.count && spent < patience[device->kind] && !status; i++) {
        convoy_plan *plan = rivals.plans[i];
        cvy_runner *runner = NULL;
        rivals.plans[i] = NULL;
        if (!plan || cvy_runner_create(b->trial, plan, &runner, passed) != CONVOY_OK)
            continue;
        if (probe(b, runner, seconds_of(p->finalists[0]), passed) == CONVOY_OK) {
            spent += seconds_of(runner);
            place(b, p, runner, passed);
            continue;
        }
        if ((status = device->ops->synchronize(device, NULL, why)) != CONVOY_OK)
            cvy_locate(why, "%s faulted (--no-vendor leaves it out)", plan->entry.name);
        cvy_runner_destroy(runner);
    }
    cvy_rivals_destroy(&rivals);
    return status;
}

static convoy_status hold_final(const bench *b, const podium *p, cvy_measurement *m,
                                cvy_reason *why)
{
    cvy_runner *first = p->finalists[0], *second = p->finalists[1];
    cvy_clock *clocks[1 + FINALISTS] = {&b->ours->clock};
    int count = 1;
    if (first)
        clocks[count++] = &first->clock;
    if (second && seconds_of(second) < CLOSE * seconds_of(first))
        clocks[count++] = &second->clock;
    convoy_status status = cvy_clock_race(clocks, count, b->options->budget, why);
    m->ours = cvy_runner_timing(b->ours);
    m->vendor = first ? cvy_runner_timing(first) : p->wrong;
    if (status != CONVOY_OK || count < 1 + FINALISTS || seconds_of(second) >= m->vendor.seconds)
        return status;
    if (b->options->verify)
        status = cvy_runner_judge(second, why);
    if (!cvy_runner_timing(second).wrong)
        m->vendor = cvy_runner_timing(second);
    return status;
}

static convoy_status dissect_vendor(const podium *p, cvy_measurement *m, cvy_reason *why)
{
    for (int i = 0; i < FINALISTS; i++) {
        const cvy_runner *runner = p->finalists[i];
        if (!runner || strcmp(runner->plan->entry.name, m->vendor.solver) != 0)
            continue;
        double share;
        cvy_plan_describe(runner->plan, &m->vendor_description);
        const convoy_status status =
            cvy_conversion_share(runner->plan, &runner->binding.args, &share, why);
        m->vendor_layout_seconds = share * m->vendor.seconds;
        return status;
    }
    return CONVOY_OK;
}

static convoy_status measure_once(const cvy_query *query, const cvy_bench_options *options,
                                  cvy_measurement *measurement, cvy_reason *why)
{
    bench b = {.query = query, .options = options};
    podium p = {0};
    *measurement = (cvy_measurement){0};
    convoy_status status = open_bench(&b, why);
    if (status == CONVOY_OK && query->problem->x[0] == 0)
        cvy_explain(&measurement->no_vendor, "the batch is empty");
    else if (status == CONVOY_OK && options->vendor)
        status = hold_heats(&b, &p, &measurement->no_vendor, why);
    if (status == CONVOY_OK)
        status = hold_final(&b, &p, measurement, why);
    if (status == CONVOY_OK)
        measurement->disturbance =
            disturbance_of(&b, fmax(measurement->ours.spread, measurement->vendor.spread));
    if (status == CONVOY_OK && options->anatomy)
        status = dissect_vendor(&p, measurement, why);
    for (int i = 0; i < FINALISTS; i++)
        cvy_runner_destroy(p.finalists[i]);
    if (status == CONVOY_OK && options->limit)
        status = cvy_measure_limit(b.ours->plan, &measurement->limit, why);
    close_bench(&b);
    return status;
}

/* Other work only adds time, so each side keeps its best. */
static void keep_faster(cvy_measurement *kept, const cvy_measurement *next)
{
    kept->disturbance = next->disturbance;
    if (next->ours.seconds < kept->ours.seconds)
        kept->ours = next->ours;
    if (next->limit.seconds < kept->limit.seconds)
        kept->limit = next->limit;
    if (*next->vendor.solver && next->vendor.seconds < kept->vendor.seconds) {
        kept->vendor = next->vendor;
        kept->vendor_description = next->vendor_description;
        kept->vendor_layout_seconds = next->vendor_layout_seconds;
    }
}

static bool is_wrong(const cvy_measurement *m)
{
    return m->ours.wrong || m->vendor.wrong;
}

/* The heats are repeated too: a disturbed one may have dropped the vendor's best. */
convoy_status cvy_measure(const cvy_query *query, const cvy_bench_options *options,
                          cvy_measurement *m, cvy_reason *why)
{
    const double start = cvy_now();
    cvy_bench_options again = *options;
    again.ahead = NULL; /* those plans are used up */
    convoy_status status = measure_once(query, options, m, why);
    for (int tries = 1;
         status == CONVOY_OK && !is_wrong(m) && tries_again(m->disturbance, tries, start);
         tries++) {
        cvy_measurement next;
        status = measure_once(query, &again, &next, why);
        if (cvy_is_steady(next.disturbance) || is_wrong(&next))
            *m = next;
        else
            keep_faster(m, &next);
    }
    return status;
}

convoy_status cvy_measure_gain(const cvy_query *query, const cvy_query *changed,
                               const cvy_bench_options *options, double *gain, cvy_reason *why)
{
    bench before = {.query = query, .options = options};
    bench after = {.query = changed, .options = options};
    convoy_status status = open_bench(&before, why);
    if (status == CONVOY_OK)
        status = open_bench(&after, why);
    if (status == CONVOY_OK) {
        cvy_clock *const clocks[] = {&before.ours->clock, &after.ours->clock};
        status = cvy_clock_race(clocks, 2, options->budget, why);
        *gain = seconds_of(before.ours) / seconds_of(after.ours);
    }
    close_bench(&before);
    close_bench(&after);
    return status;
}

static int compare_timings(const void *left, const void *right)
{
    const cvy_timing *a = left, *b = right;
    return a->wrong != b->wrong ? a->wrong - b->wrong
                                : (a->seconds > b->seconds) - (a->seconds < b->seconds);
}

/* Each candidate alternates with the planner's choice, and its time is scaled by how the choice
 * fared in those rounds, so that a drift of the machine does not reorder them. */
static convoy_status time_against_choice(const bench *b, cvy_runner *runner, double usual,
                                         double budget, cvy_timing *timing, cvy_reason *why)
{
    convoy_status status = probe(b, runner, usual, why);
    if (status == CONVOY_OK && b->options->verify)
        status = cvy_runner_judge(runner, why);
    const bool contends = status == CONVOY_OK && seconds_of(runner) < HOPELESS / 2 * usual;
    cvy_clock *const clocks[] = {&b->ours->clock, &runner->clock};
    if (contends)
        status = cvy_clock_race(clocks, 2, budget, why);
    *timing = cvy_runner_timing(runner);
    timing->seconds *= contends ? usual / seconds_of(b->ours) : 1;
    return status;
}

static convoy_status sweep_survey(const bench *b, const cvy_query *query, const cvy_survey *survey,
                                  cvy_sweep *sweep, cvy_reason *why)
{
    const double budget = (b->options->budget > 0 ? b->options->budget : 1e-3) / survey->viable;
    cvy_clock *const alone = &b->ours->clock;
    convoy_status status = cvy_clock_race(&alone, 1, budget, why);
    const cvy_timing choice = sweep->timings[sweep->count++] = cvy_runner_timing(b->ours);
    for (int i = 0; i < survey->viable && status == CONVOY_OK; i++) {
        const cvy_entry *entry = &survey->entries[i];
        if (strcmp(entry->name, choice.solver) == 0 || entry->device != alone->device)
            continue;
        cvy_runner *runner = NULL;
        status = cvy_runner_for_entry(b->trial, query, entry, &runner, why);
        if (status == CONVOY_OK)
            status = time_against_choice(b, runner, choice.seconds, budget,
                                         &sweep->timings[sweep->count], why);
        sweep->count += status == CONVOY_OK;
        cvy_runner_destroy(runner);
        if (status == CONVOY_ERROR_DECLINED || entry->candidate.solver->vendor)
            status = CONVOY_OK;
        else if (status != CONVOY_OK)
            cvy_locate(why, "%s", entry->name);
    }
    qsort(sweep->timings, sweep->count, sizeof *sweep->timings, compare_timings);
    while (strcmp(sweep->timings[sweep->chosen].solver, choice.solver) != 0)
        sweep->chosen++;
    sweep->disturbance = disturbance_of(b, fmax(choice.spread, sweep->timings->spread));
    return status;
}

static convoy_status sweep_once(const cvy_query *query, const cvy_bench_options *options,
                                cvy_sweep *sweep, cvy_reason *why)
{
    bench b = {.query = query, .options = options};
    cvy_query wider = *query;
    cvy_survey survey = {0};
    cvy_sweep made = {0};
    wider.breadth = CVY_CONTENDERS;
    convoy_status status = open_bench(&b, why);
    if (status == CONVOY_OK)
        status = cvy_survey_create(&wider, &survey, why);
    if (status == CONVOY_OK) {
        made.timings = calloc(survey.viable + 1, sizeof *made.timings);
        status = made.timings ? sweep_survey(&b, &wider, &survey, &made, why)
                              : cvy_no_memory(why, "the timings");
    }
    cvy_survey_destroy(&survey);
    close_bench(&b);
    if (status == CONVOY_OK)
        *sweep = made;
    else
        free(made.timings);
    return status;
}

/* Wrong results are sorted last. */
convoy_status cvy_measure_all(const cvy_query *query, const cvy_bench_options *options,
                              cvy_sweep *sweep, cvy_reason *why)
{
    const double start = cvy_now();
    for (int tries = 1;; tries++) {
        const convoy_status status = sweep_once(query, options, sweep, why);
        if (status != CONVOY_OK || sweep->timings[sweep->count - 1].wrong ||
            !tries_again(sweep->disturbance, tries, start))
            return status;
        free(sweep->timings);
    }
}
