/* Fails each of the library's allocations in turn. The linker routes them here (--wrap), so those
 * that hwloc and libc make for themselves succeed. */
#include <errno.h>
#include <locale.h>
#include <stdio.h>

#include "tests/graph_fixture.h"

/* The allocation that fails, counted from 1; 0 for none. */
static long doomed, allocations;

static bool fails(void)
{
    if (++allocations != doomed)
        return false;
    errno = ENOMEM;
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses) */
#define WRAP(type, name, parameters, arguments)                                                    \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return fails() ? NULL : __real_##name arguments;                                           \
    }

/* clang-format off */
WRAP(void *, malloc, (size_t bytes), (bytes))
WRAP(void *, calloc, (size_t count, size_t bytes), (count, bytes))
WRAP(void *, realloc, (void *old, size_t bytes), (old, bytes))
WRAP(void *, reallocarray, (void *old, size_t count, size_t bytes), (old, count, bytes))
WRAP(void *, aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))
WRAP(char *, strdup, (const char *text), (text))
WRAP(FILE *, open_memstream, (char **text, size_t *length), (text, length))
WRAP(locale_t, newlocale, (int mask, const char *name, locale_t base), (mask, name, base))
WRAP(void *, hwloc_bitmap_alloc, (void), ())
/* clang-format on */
/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses) */

typedef convoy_status (*attempt)(convoy_context *context, const convoy_problem *problem);

/* Leaks are left to LeakSanitizer, under which this test also runs. */
static void fail_each_allocation(attempt call, const char *text)
{
    const convoy_problem problem = problem_of(text);
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    long failures = 0;
    for (bool reached = true; reached; failures += reached) {
        allocations = 0;
        doomed = failures + 1;
        const convoy_status status = call(context, &problem);
        reached = allocations >= doomed;
        doomed = 0;
        if (status != (reached ? CONVOY_ERROR_MEMORY : CONVOY_OK))
            fail_msg("allocation %ld of %s gave status %d: %s", failures + 1, text, status,
                     convoy_last_error());
        if (reached)
            assert_contains(convoy_last_error(), "memory");
    }
    assert_true(failures > 0);
    layer l = open_layer(context, &problem, (convoy_plan_options){0});
    judge_layer(&l);
    close_layer(&l);
    convoy_context_destroy(context);
}

static const char *const layers[] = {"x=1x32x20x20 w=32x32x3x3 pad=1",
                                     "x=1x8x9x9 w=8x8x1x1 layout=nhwc",
                                     "op=transposed x=1x8x9x9 w=8x8x4x4 stride=2 math=direct",
                                     "x=1x8x9x9 w=8x1x3x3 groups=8",
                                     "x=1x32x9x9 w=32x4x3x3 groups=8",
                                     "op=maxpool x=1x8x9x9 kernel=3"};

static convoy_status create_context(convoy_context *context, const convoy_problem *problem)
{
    (void)problem;
    const convoy_status status = convoy_context_create(NULL, &context);
    if (status == CONVOY_OK)
        convoy_context_destroy(context);
    return status;
}

static convoy_status plan_and_explain(convoy_context *context, const convoy_problem *problem)
{
    convoy_problem parsed = {.size = sizeof parsed};
    convoy_plan *plan = NULL;
    char text[64];
    convoy_status status = convoy_problem_parse(cvy_format(problem, true).text, &parsed);
    if (status == CONVOY_OK)
        status = convoy_plan_create(context, &parsed, NULL, &plan);
    if (status == CONVOY_OK)
        status = convoy_plan_explain(plan, text, sizeof text, NULL);
    convoy_plan_destroy(plan);
    return status;
}

static convoy_status import_and_export(convoy_context *context, const convoy_problem *problem)
{
    (void)problem;
    char text[64];
    const int64_t before = context->tuning.count;
    const convoy_status status =
        convoy_tuning_import(context, "convoy-tuning 1\n"
                                      "hardware=a vendor=none solver=s time=1 x=1x1x1 w=1x1x1\n"
                                      "hardware=b vendor=none solver=s time=1 x=1x1x1 w=1x1x1\n");
    assert_int_equal(context->tuning.count, status == CONVOY_OK ? 2 : before);
    return status == CONVOY_OK ? convoy_tuning_export(context, text, sizeof text, NULL) : status;
}

#define CAUSAL_GRAPH                                                                               \
    "graph\nx = input shape=1x8x40\nw = parameter shape=8x8x3\nu = upsample x stride=2\n"          \
    "a = conv u w pad=causal\nb = layer_norm a\nc = conv b w pad=causal\ny = concat a c "          \
    "axis=1\noutput y"

static convoy_status plan_a_graph(convoy_context *context, const convoy_problem *problem)
{
    const convoy_graph_plan_options capped = {sizeof capped, .packed_cap = 1};
    convoy_graph *graph = NULL;
    convoy_graph_plan *plan = NULL;
    convoy_streaming_plan *streaming = NULL;
    (void)problem;
    convoy_status status = convoy_graph_parse(CAUSAL_GRAPH, &graph);
    if (status == CONVOY_OK)
        status = convoy_graph_format(graph, NULL, 0, NULL);
    if (status == CONVOY_OK)
        status = convoy_graph_plan_create(context, graph, &capped, &plan);
    if (status == CONVOY_ERROR_DECLINED)
        status = convoy_graph_plan_create(context, graph, NULL, &plan);
    if (status == CONVOY_OK)
        status = convoy_graph_plan_explain(plan, NULL, 0, NULL);
    if (status == CONVOY_OK)
        status = convoy_streaming_plan_create(context, graph, NULL, &streaming);
    convoy_streaming_plan_destroy(streaming);
    convoy_graph_plan_destroy(plan);
    convoy_graph_destroy(graph);
    return status;
}

static void contexts_plans_and_tuning_survive_every_failure(void **state)
{
    (void)state;
    fail_each_allocation(create_context, layers[0]);
    fail_each_allocation(import_and_export, layers[0]);
    fail_each_allocation(plan_a_graph, layers[0]);
    for (size_t i = 0; i < sizeof layers / sizeof *layers; i++)
        fail_each_allocation(plan_and_explain, layers[i]);
}

static void running_allocates_nothing(void **state)
{
    (void)state;
    convoy_context *context = context_with((convoy_context_options){0});
    for (size_t i = 0; i < sizeof layers / sizeof *layers; i++) {
        const convoy_problem problem = problem_of(layers[i]);
        layer l = open_layer(context, &problem, (convoy_plan_options){0});
        allocations = 0;
        assert_succeeds(convoy_run(l.plan, &l.binding.args));
        assert_int_equal(allocations, 0);
        close_layer(&l);
    }
    convoy_graph *graph = graph_of(CAUSAL_GRAPH);
    convoy_graph_plan *plan = graph_plan_with(context, graph, (convoy_graph_plan_options){0});
    cvy_graph_trial trial = open_graph(graph, NULL, plan);
    allocations = 0;
    assert_succeeds(convoy_graph_run(plan, &trial.run));
    assert_int_equal(allocations, 0);
    cvy_graph_trial_close(&trial);
    convoy_graph_plan_destroy(plan);
    convoy_graph_destroy(graph);
    convoy_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(contexts_plans_and_tuning_survive_every_failure),
        cmocka_unit_test(running_allocates_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
