/* The lowest estimate wins. Within a device estimates are compared for one thread, so that the
 * choice, and with it the order of sums, is the same at every thread count. */
#include "dispatch/planner.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dispatch/resources.h"

static const cvy_solver empty_solver = {.name = "empty"};

static void weigh(const cvy_query *query, const cvy_candidate *candidate, cvy_entry *entry)
{
    const convoy_context *context = query->context;
    cvy_problem problem;
    cvy_lower(query->problem, &problem);
    cvy_candidate_name(candidate, entry->name);
    entry->viable = true;
    entry->tuned = false;
    entry->declined.text[0] = entry->untuned.text[0] = '\0';
    entry->candidate = *candidate;
    entry->device = cvy_context_device(context, candidate->solver->device);
    entry->workers =
        cvy_workers_for(&context->machine.cpu, candidate, query->options.workspace_cap);
    entry->workspace_bytes = cvy_workspace_total(candidate, entry->workers);
    entry->seconds = cvy_expected_seconds(context, &problem, candidate, entry->workers);
}

static void weigh_empty_batch(const cvy_query *query, cvy_entry *entry)
{
    const convoy_context *context = query->context;
    const cvy_candidate nothing = {.solver = &empty_solver,
                                   .weight_format = query->options.weight_format};
    weigh(query, &nothing, entry);
    if (context->wanted == CONVOY_DEVICE_CUDA)
        entry->device = cvy_context_device(context, CONVOY_DEVICE_CUDA);
}

/* A candidate whose whole name was asked for beats those whose names only start so. */
static bool is_named(const cvy_query *query, const cvy_candidate *candidate)
{
    const char *colon = query->options.solver ? strchr(query->options.solver, ':') : NULL;
    return colon && strcmp(colon + 1, candidate->variant) == 0;
}

/* ------------------------------------------------------------------------------ the best alone */

typedef struct {
    cvy_listener listener;
    const cvy_query *query;
    cvy_candidate best[2]; /* by device */
    cvy_reason refusals;
    const cvy_solver *last_refused;
} contest;

static void note_refusal(cvy_listener *listener, const char *name, const cvy_solver *solver,
                         const char *reason)
{
    contest *c = (contest *)listener;
    const bool asked = c->query->options.solver || (solver && !solver->named_only);
    if (!c->best[0].solver && !c->best[1].solver && asked && (!solver || solver != c->last_refused))
        cvy_append(&c->refusals, "; %s: %s", name, reason);
    c->last_refused = solver;
}

static void keep_if_best(cvy_listener *listener, const cvy_candidate *candidate, const char *barred)
{
    contest *c = (contest *)listener;
    cvy_candidate *best = &c->best[candidate->solver->device];
    if (barred)
        note_refusal(listener, candidate->solver->name, candidate->solver, barred);
    else if (!best->solver || is_named(c->query, candidate) ||
             (candidate->seconds < best->seconds && !is_named(c->query, best)))
        *best = *candidate;
}

static convoy_status choose_by_estimate(const cvy_query *query, cvy_entry *best, cvy_reason *why)
{
    contest c = {.listener = {keep_if_best, note_refusal}, .query = query};
    const convoy_status status = cvy_enumerate(query, &c.listener, why);
    if (status != CONVOY_OK)
        return status;
    const cvy_candidate *cpu = &c.best[CONVOY_DEVICE_CPU], *gpu = &c.best[CONVOY_DEVICE_CUDA];
    if (!cpu->solver && !gpu->solver)
        return cvy_fail(why, CONVOY_ERROR_DECLINED, "every solver declined%s", c.refusals.text);
    weigh(query, cpu->solver ? cpu : gpu, best);
    if (cpu->solver && gpu->solver) {
        cvy_entry other;
        weigh(query, gpu, &other);
        if (other.seconds < best->seconds)
            *best = other;
    }
    return CONVOY_OK;
}

/* Takes, for the real batch, the very candidate that wins for one image. */
static convoy_status choose_as_for_one_image(const cvy_query *query, cvy_entry *best,
                                             cvy_reason *why)
{
    convoy_problem image = *query->problem;
    cvy_query single = *query, whole = *query;
    cvy_entry model;
    image.x[0] = 1;
    single.problem = &image;
    convoy_status status = choose_by_estimate(&single, &model, why);
    if (status != CONVOY_OK)
        return status;
    whole.options.solver = model.name;
    status = choose_by_estimate(&whole, best, why);
    if (status == CONVOY_OK && strcmp(best->name, model.name) == 0)
        return CONVOY_OK;
    return cvy_fail(why, CONVOY_ERROR_DECLINED,
                    "batch invariance needs %s, which does not take a batch of %lld: split it",
                    model.name, (long long)query->problem->x[0]);
}

convoy_status cvy_choose(const cvy_query *query, cvy_entry *best, cvy_reason *why)
{
    if (query->problem->x[0] == 0) {
        weigh_empty_batch(query, best);
        return CONVOY_OK;
    }
    /* dw sums over the batch, so no image has a part of it. */
    if (query->options.batch_invariant && query->problem->x[0] > 1 &&
        query->problem->pass != CONVOY_PASS_DW)
        return choose_as_for_one_image(query, best, why);
    return choose_by_estimate(query, best, why);
}

/* ------------------------------------------------------------------------------- all of them */

typedef struct {
    cvy_listener listener;
    const cvy_query *query;
    cvy_survey survey;
    int capacity;
    bool out_of_memory;
} collector;

static cvy_entry *add_entry(collector *c)
{
    cvy_survey *survey = &c->survey;
    if (survey->count == c->capacity) {
        cvy_entry *grown = reallocarray(survey->entries, 2 * c->capacity + 16, sizeof *grown);
        if (!grown) {
            c->out_of_memory = true;
            return NULL;
        }
        survey->entries = grown;
        c->capacity = 2 * c->capacity + 16;
    }
    return memset(&survey->entries[survey->count++], 0, sizeof(cvy_entry));
}

static void collect_candidate(cvy_listener *listener, const cvy_candidate *candidate,
                              const char *barred)
{
    collector *c = (collector *)listener;
    cvy_entry *entry = add_entry(c);
    if (!entry)
        return;
    weigh(c->query, candidate, entry);
    if (barred)
        entry->viable = cvy_decline(&entry->declined, "%s", barred);
    c->survey.viable += entry->viable;
}

static void collect_refusal(cvy_listener *listener, const char *name, const cvy_solver *solver,
                            const char *reason)
{
    cvy_entry *entry = add_entry((collector *)listener);
    if (!entry)
        return;
    snprintf(entry->name, sizeof entry->name, "%s", name);
    entry->candidate.solver = solver;
    cvy_explain(&entry->declined, "%s", reason);
}

typedef struct {
    const cvy_query *query;
    convoy_device first_device;
} ranking;

static int compare_entries(const void *left, const void *right, void *argument)
{
    const cvy_entry *a = left, *b = right;
    const ranking *r = argument;
    if (!a->viable || !b->viable)
        return b->viable - a->viable;
    if (a->candidate.solver->device != b->candidate.solver->device)
        return a->candidate.solver->device == r->first_device ? -1 : 1;
    if (is_named(r->query, &a->candidate) != is_named(r->query, &b->candidate))
        return is_named(r->query, &a->candidate) ? -1 : 1;
    return (a->candidate.seconds > b->candidate.seconds) -
           (a->candidate.seconds < b->candidate.seconds);
}

static void rank(const cvy_query *query, cvy_survey *survey)
{
    ranking r = {query, CONVOY_DEVICE_CPU};
    qsort_r(survey->entries, survey->count, sizeof(cvy_entry), compare_entries, &r);
    for (int i = 1; i < survey->viable; i++) {
        if (survey->entries[i].candidate.solver->device ==
            survey->entries[0].candidate.solver->device)
            continue;
        r.first_device = survey->entries[i].seconds < survey->entries[0].seconds
                             ? CONVOY_DEVICE_CUDA
                             : CONVOY_DEVICE_CPU;
        qsort_r(survey->entries, survey->count, sizeof(cvy_entry), compare_entries, &r);
        return;
    }
}

convoy_status cvy_survey_create(const cvy_query *query, cvy_survey *survey, cvy_reason *why)
{
    collector c = {.listener = {collect_candidate, collect_refusal}, .query = query};
    convoy_status status = CONVOY_OK;
    if (query->problem->x[0] > 0) {
        status = cvy_enumerate(query, &c.listener, why);
    } else if (add_entry(&c)) {
        weigh_empty_batch(query, c.survey.entries);
        c.survey.viable = 1;
    }
    if (status == CONVOY_OK && c.out_of_memory)
        status = cvy_no_memory(why, "the list of candidates");
    if (status != CONVOY_OK) {
        cvy_survey_destroy(&c.survey);
        return status;
    }
    rank(query, &c.survey);
    *survey = c.survey;
    return CONVOY_OK;
}

void cvy_survey_destroy(cvy_survey *survey)
{
    free(survey->entries);
    *survey = (cvy_survey){0};
}
