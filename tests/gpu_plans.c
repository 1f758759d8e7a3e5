/* The planner on every described GPU, for random problems of any size. It needs no GPU. */
#include <math.h>

#include "check/generate.h"
#include "core/arith.h"
#include "gpu/catalogue.h"
#include "gpu/launch.h"
#include "gpu/occupancy.h"
#include "tests/fixture.h"
#include "tests/sweep.h"

enum { USUAL_PROBLEMS = 600, SEED = 12, MOST_WORKSPACE = 64 << 20 };

static cvy_reason why;

static void check_survey(const cvy_query *query)
{
    cvy_survey survey;
    assert_ok(cvy_survey_create(query, &survey, &why), &why);
    if (survey.viable == 0)
        fail_msg("no solver takes %s", cvy_format(query->problem, true).text);
    for (const cvy_entry *entry = survey.entries; entry < survey.entries + survey.viable; entry++) {
        assert_true(isfinite(entry->seconds) && entry->seconds >= 0);
        assert_true(entry->workspace_bytes <= MOST_WORKSPACE);
        for (const cvy_entry *earlier = survey.entries; earlier < entry; earlier++)
            if (strcmp(entry->name, earlier->name) == 0)
                fail_msg("%s has two of %s", cvy_format(query->problem, true).text, entry->name);
    }
    cvy_survey_destroy(&survey);
}

/* The planner's choice can be named, and holds for any batch where it must. */
static void check_choice(convoy_context *context, const convoy_problem *p)
{
    convoy_plan *chosen = plan_with(context, p, (convoy_plan_options){0});
    if (p->x[0] > 0)
        convoy_plan_destroy(
            plan_with(context, p, (convoy_plan_options){.solver = chosen->entry.name}));
    convoy_plan_destroy(plan_with(context, p, (convoy_plan_options){.batch_invariant = 1}));
    convoy_plan_destroy(chosen);
}

static void large_filters_and_batches_keep_their_fast_kernels(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"x=2x64x56x56 w=64x1x13x13 groups=64 pad=6 layout=nhwc", "cuda.depthwise:tile"},
        {"x=65x256x512x513 w=256x1x3x3 groups=256 pad=1 pad_mode=reflect", "cuda.depthwise:tile"},
        {"op=maxpool x=65x256x512x513 kernel=3 dtype=bf16", "cuda.pool:tile"},
        {"x=2x64x4096x4200 w=64x64x3x3 pad=1 dtype=bf16 layout=nhwc", "cuda.halo"}};
    convoy_context *context = context_on("H100");
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        const convoy_problem p = problem_of(cases[i][0]);
        convoy_plan *plan = plan_with(context, &p, (convoy_plan_options){0});
        assert_contains(plan->entry.name, cases[i][1]);
        convoy_plan_destroy(plan);
        check_choice(context, &p);
    }
    convoy_context_destroy(context);
}

static void spreading_a_grid_does_not_show_as_its_need(void **state)
{
    (void)state;
    convoy_context *context = context_on("H100");
    const convoy_problem p = problem_of("x=1x144x56x56 w=144x1x3x3 groups=144 pad=1");
    convoy_plan *plan =
        plan_with(context, &p, (convoy_plan_options){.solver = "cuda.depthwise:tile"});
    cvy_description d = {0};
    plan->core.candidate.solver->describe(&plan->core, &d);
    const cvy_gpu *gpu = &context->machine.gpu;
    cvy_call call = {.launch.grid = {(uint32_t)d.kernels->blocks}};
    cvy_call_spread(&call, gpu);
    const cvy_block spread = {CVY_WARP, 0, (int)call.spread_bytes};
    assert_int_equal(cvy_occupancy_of(gpu, spread).blocks,
                     cvy_ceil_div(d.kernels->blocks, gpu->multiprocessors));
    assert_true(d.kernels->shared_bytes < spread.shared_bytes);
    convoy_plan_destroy(plan);
    convoy_context_destroy(context);
}

/* Every other problem goes to the H100, which has the most solvers. */
static void every_problem_has_distinct_candidates(void **state)
{
    (void)state;
    convoy_context *context = context_with((convoy_context_options){0});
    for (int i = 0, other = 0; i < sweep_setting("CONVOY_TEST_PROBLEMS", USUAL_PROBLEMS); i++) {
        other = cvy_gpu_name(other + i % 2) ? other + i % 2 : 0;
        describe_gpu(context, i % 2 ? cvy_gpu_name(other) : "H100");
        const convoy_problem p = cvy_random_problem(SEED, i, INT64_C(1) << (16 + i % 25));
        check_survey(&(cvy_query){context, &p, {0}, CVY_LIKELY});
        check_survey(&(cvy_query){context, &p, {.batch_invariant = 1}, CVY_LIKELY});
        if (i % 3 == 0) {
            check_survey(&(cvy_query){context, &p, {0}, CVY_EVERY});
            check_choice(context, &p);
        }
    }
    convoy_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spreading_a_grid_does_not_show_as_its_need),
        cmocka_unit_test(every_problem_has_distinct_candidates),
        cmocka_unit_test(large_filters_and_batches_keep_their_fast_kernels)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
