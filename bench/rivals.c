/* Makes the vendor's plans, in parallel. */
#include "bench/rivals.h"

#include <stdlib.h>

#include "core/arith.h"
#include "cpu/parallel.h"
#include "dispatch/modules.h"

typedef struct {
    cvy_query query; /* for the first problem */
    int count;
    cvy_rivals *rivals;
    cvy_survey surveys[CVY_LOOKAHEAD];
} planning;

static cvy_query query_for(const planning *r, int64_t problem)
{
    cvy_query query = r->query;
    query.problem += problem;
    return query;
}

static void list_rivals(void *argument, int64_t problem, int worker)
{
    (void)worker;
    planning *r = argument;
    const cvy_query query = query_for(r, problem);
    cvy_rivals *rivals = &r->rivals[problem];
    cvy_survey *survey = &r->surveys[problem];
    *rivals = (cvy_rivals){0};
    if (cvy_survey_create(&query, survey, &rivals->why) != CONVOY_OK)
        return;
    rivals->why = survey->entries[0].declined;
    rivals->plans = (convoy_plan **)calloc(survey->count, sizeof(convoy_plan *));
    if (rivals->plans)
        rivals->count = survey->viable;
    else
        cvy_explain(&rivals->why, "out of memory for the vendor's plans");
}

/* The reason that is kept is that of the likeliest candidate. */
static void prepare_rival(void *argument, int64_t task, int worker)
{
    (void)worker;
    planning *r = argument;
    const int64_t problem = task % r->count, index = task / r->count;
    const cvy_query query = query_for(r, problem);
    cvy_rivals *rivals = &r->rivals[problem];
    cvy_reason ignored;
    if (index < rivals->count)
        cvy_plan_from_entry(&query, &r->surveys[problem].entries[index], &rivals->plans[index],
                            index == 0 ? &rivals->why : &ignored);
}

/* oneDNN would plan for one thread inside a parallel region, and is quick anyway. */
static void prepare_all(const cvy_query *first, int count, convoy_device kind, cvy_rivals *rivals)
{
    const cvy_pool *pool = &first->context->cpu.pool;
    const int workers = kind == CONVOY_DEVICE_CUDA ? pool->threads : 1;
    const convoy_plan_options vendor = {.solver = cvy_module_name(cvy_vendor_of(kind))};
    planning r = {.query = {first->context, first->problem, vendor, CVY_CONTENDERS},
                  .count = count,
                  .rivals = rivals};
    cvy_parallel_for(pool, workers, count, list_rivals, &r);
    int64_t most = 0;
    for (int i = 0; i < count; i++)
        most = cvy_max(most, rivals[i].count);
    cvy_parallel_for(pool, workers, most * count, prepare_rival, &r);
    for (int i = 0; i < count; i++)
        cvy_survey_destroy(&r.surveys[i]);
}

cvy_rivals cvy_rivals_take(cvy_lookahead *ahead, const cvy_query *query, convoy_device kind)
{
    cvy_rivals taken;
    if (!ahead || kind != CONVOY_DEVICE_CUDA) {
        prepare_all(query, 1, kind, &taken);
        return taken;
    }
    if (ahead->ready == 0 || query->problem >= ahead->first + ahead->ready) {
        cvy_lookahead_close(ahead);
        ahead->first = query->problem;
        ahead->ready = (int)cvy_min(CVY_LOOKAHEAD, ahead->end - ahead->first);
        prepare_all(query, ahead->ready, kind, ahead->rivals);
    }
    cvy_rivals *held = &ahead->rivals[query->problem - ahead->first];
    taken = *held;
    *held = (cvy_rivals){0};
    return taken;
}

void cvy_rivals_destroy(cvy_rivals *rivals)
{
    for (int i = 0; i < rivals->count; i++)
        convoy_plan_destroy(rivals->plans[i]);
    free((void *)rivals->plans);
}

void cvy_lookahead_close(cvy_lookahead *ahead)
{
    while (ahead->ready > 0)
        cvy_rivals_destroy(&ahead->rivals[--ahead->ready]);
}
