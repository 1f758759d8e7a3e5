/* Random problems through every variant of every solver, at every instruction set and on a GPU.
 * tests/sweep.h lists the settings. `property cuda` runs that test alone, as for
 * compute-sanitizer, and `property quantized` those of integers. */
#include <stdlib.h>

#include "check/generate.h"
#include "core/arith.h"
#include "tests/fixture.h"
#include "tests/sweep.h"

enum { USUAL_PROBLEMS = 144, REFERENCE_PRODUCTS = 1000000 };

static bool residual_can_be_y(const convoy_problem *p)
{
    static const int64_t as_y[CONVOY_MAX_DIMS];
    return p->residual && !p->residual_dtype && memcmp(p->residual_strides, as_y, sizeof as_y) == 0;
}

static bool is_right_and_repeats(sweep *s, cvy_trial *trial, cvy_binding *binding, cvy_reason *why)
{
    static const cvy_pool pools[] = {{NULL, NULL, 3},
                                     {run_backwards, NULL, 2},
                                     {run_backwards, NULL, 7},
                                     {run_backwards, NULL, 32}};
    const convoy_plan *plan = binding->plan;
    if (!sweep_judge(s, trial, binding, why))
        return false;
    const uint64_t digest = cvy_trial_digest(trial);
    const bool in_place = residual_can_be_y(&plan->core.given);
    if (in_place)
        binding->args.residual = binding->args.y;
    if (!sweep_gives_digest(trial, binding, digest, why)) {
        cvy_locate(why, in_place ? "with the residual in y" : "on a second run");
        return false;
    }
    return binding->device->kind != CONVOY_DEVICE_CPU ||
           sweep_same_bits_on(&pools[s->checked % CVY_COUNT(pools)], trial, plan, digest, why);
}

static void random_problems(void **state)
{
    const sweep_target *target = *state;
    convoy_context *context = sweep_open(target);
    const uint64_t seed = (uint64_t)sweep_setting("CONVOY_TEST_SEED", target->isa);
    sweep s = {context, .data.budget = REFERENCE_PRODUCTS, .check = is_right_and_repeats};
    for (int64_t i = 0; i < sweep_setting("CONVOY_TEST_PROBLEMS", USUAL_PROBLEMS); i++) {
        convoy_problem p = sweep_draw(seed, i);
        s.data.kind = (cvy_data_kind)(i % CVY_DATA_KINDS);
        s.data.seed = seed + (uint64_t)i;
        s.place = (fence_place)((i + i / CVY_DATA_KINDS) % FENCE_PLACES);
        context->machine.cpu.intel_server = i % 5 < 2;
        sweep_problem(&s, &p);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

static void quantized_problems(void **state)
{
    const sweep_target *target = *state;
    convoy_context *context = sweep_open(target);
    const uint64_t seed = (uint64_t)sweep_setting("CONVOY_TEST_SEED", target->isa);
    const cvy_cpu real = context->machine.cpu;
    sweep s = {context, .data.budget = REFERENCE_PRODUCTS / 4, .check = is_right_and_repeats};
    for (int64_t i = 0; i < sweep_setting("CONVOY_TEST_PROBLEMS", USUAL_PROBLEMS); i++) {
        const convoy_problem p = cvy_draw_problem(CVY_DRAW_QUANTIZED, seed, i, 0);
        s.data.kind = (cvy_data_kind)(i % CVY_DATA_EVEN_KINDS);
        s.data.seed = seed + (uint64_t)i;
        s.place = (fence_place)(i / CVY_DATA_EVEN_KINDS % FENCE_PLACES);
        /* Tiny caches cut small problems into many boxes. */
        context->machine.cpu.l1_bytes = real.l1_bytes / (i % 3 ? 1 : 8);
        context->machine.cpu.l2_bytes = real.l2_bytes / (i % 3 ? 1 : 64);
        sweep_problem(&s, &p);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

int main(int argc, char **argv)
{
    int failed = 0;
    for (const sweep_target *target = sweep_targets; target->name; target++) {
        const struct CMUnitTest tests[] = {
            {target->name, random_problems, .initial_state = (void *)target}};
        if (argc < 2 || strcmp(argv[1], target->name) == 0)
            failed += cmocka_run_group_tests(tests, NULL, NULL);
        const struct CMUnitTest quantized[] = {
            {target->name, quantized_problems, .initial_state = (void *)target}};
        if (target->device == CONVOY_DEVICE_CPU && (argc < 2 || strcmp(argv[1], "quantized") == 0))
            failed += cmocka_run_group_tests(quantized, NULL, NULL);
    }
    return failed;
}
