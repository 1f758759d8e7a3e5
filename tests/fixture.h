/* Problems, contexts and plans from text, for tests. Each call fails the test if it fails. */
#ifndef CVY_TESTS_FIXTURE_H
#define CVY_TESTS_FIXTURE_H

#include <stdlib.h>

#include "check/trial.h"
#include "core/arith.h"
#include "core/text.h"
#include "gpu/catalogue.h"
#include "tests/test.h"

#define assert_succeeds(call)                                                                      \
    do {                                                                                           \
        if ((call) != CONVOY_OK)                                                                   \
            fail_msg("%s: %s", #call, convoy_last_error());                                        \
    } while (0)

#define assert_fails(call, status, message)                                                        \
    do {                                                                                           \
        assert_int_equal(call, status);                                                            \
        assert_contains(convoy_last_error(), message);                                             \
    } while (0)

/* In normal form. `overrides` may be NULL. */
static inline convoy_problem problem_with(const char *text, const char *overrides)
{
    convoy_problem given, normal = {0};
    cvy_reason why;
    assert_ok(cvy_parse(text, overrides, &given, &why), &why);
    assert_ok(cvy_normalise(&given, &normal, &why), &why);
    return normal;
}

static inline convoy_problem problem_of(const char *text)
{
    return problem_with(text, NULL);
}

/* A pool in which the last worker gets all the work, and so uses the end of the workspace. */
static inline void run_backwards(void *pool, int32_t count, convoy_task task, void *argument)
{
    (void)pool;
    while (count-- > 0)
        task(argument, count);
}

static inline convoy_context *context_with(convoy_context_options options)
{
    convoy_context *context = NULL;
    options.size = sizeof options;
#ifndef _OPENMP
    if (options.threads > 1 && !options.parallel_for)
        options.parallel_for = run_backwards;
#endif
    assert_succeeds(convoy_context_create(&options, &context));
    return context;
}

static inline void describe_gpu(convoy_context *context, const char *name)
{
    cvy_gpu gpu;
    cvy_reason why;
    assert_ok(cvy_gpu_named(name, &gpu, &why), &why);
    cvy_context_describe_gpu(context, &gpu);
}

/* Plans for a GPU of the catalogue, with none present. */
static inline convoy_context *context_on(const char *gpu_name)
{
    convoy_context *context = context_with((convoy_context_options){0});
    describe_gpu(context, gpu_name);
    return context;
}

static inline convoy_plan *plan_with(convoy_context *context, const convoy_problem *problem,
                                     convoy_plan_options options)
{
    convoy_plan *plan = NULL;
    options.size = sizeof options;
    if (convoy_plan_create(context, problem, &options, &plan) != CONVOY_OK)
        fail_msg("%s: %s", cvy_format(problem, true).text, convoy_last_error());
    return plan;
}

/* A plan bound to seeded tensors. */
typedef struct layer {
    convoy_plan *plan;
    cvy_trial *trial;
    cvy_binding binding;
} layer;

static inline layer open_layer(convoy_context *context, const convoy_problem *problem,
                               convoy_plan_options options)
{
    layer l = {.plan = plan_with(context, problem, options)};
    cvy_reason why;
    assert_ok(cvy_trial_create(problem, l.plan->core.device, CVY_DATA_NORMAL, 1, &l.trial, &why),
              &why);
    assert_ok(cvy_trial_bind(l.trial, l.plan, &l.binding, &why), &why);
    return l;
}

/* Runs it, holds the result against the reference, and gives a digest of its bits. */
static inline uint64_t judge_layer(layer *l)
{
    cvy_verdict verdict = {0};
    cvy_reason why;
    assert_ok(cvy_trial_judge(l->trial, &l->binding, &verdict, &why), &why);
    if (!verdict.ok)
        fail_msg("%s on %s: %s", l->plan->entry.name, cvy_format(&l->plan->core.given, true).text,
                 verdict.finding.text);
    return cvy_trial_digest(l->trial);
}

static inline void close_layer(layer *l)
{
    cvy_trial_unbind(&l->binding);
    cvy_trial_destroy(l->trial);
    convoy_plan_destroy(l->plan);
}

#endif
