/* The promises of docs/guarantees.md about workspace, bits and packed weights, on random problems.
 * Each runs on the CPU, and again on a GPU where there is one. */
#include "check/generate.h"
#include "core/element.h"
#include "tests/fixture.h"

enum { PROBLEMS = 150, PRODUCTS = 3000000, LEAST_WORKSPACE = 64 << 10 };

static int on_cpu(void **state)
{
    return convoy_context_create(NULL, (convoy_context **)state);
}

static int on_gpu(void **state)
{
    const convoy_context_options options = {.size = sizeof options, .device = CONVOY_DEVICE_CUDA};
    if (convoy_context_create(&options, (convoy_context **)state) != CONVOY_OK)
        print_message("skipped: %s\n", convoy_last_error());
    return 0;
}

static int close_context(void **state)
{
    convoy_context_destroy(*state);
    return 0;
}

static convoy_context *context_or_skip(void **state)
{
    if (!*state)
        skip();
    return *state;
}

static size_t least_workspace(const convoy_context *context)
{
    return context->wanted == CONVOY_DEVICE_CPU ? LEAST_WORKSPACE : 1;
}

static void some_solver_runs_under_the_least_workspace(void **state)
{
    static const char *const large[] = {
        "x=1x2048x400x300 w=2048x2048x3x3 pad=1",
        "x=1x256x86x86x86 w=2x256x10x10x10 dilation=2",
        "op=transposed x=1x1026x22400 w=1026x1x1024 stride=256",
        "x=1x1x9000000 w=1x1x100000",
        "x=1x128x5600x5600 w=128x1x31x31 groups=128 pad=15 dtype=bf16",
        "op=avgpool x=1x192x940x940x940 kernel=90 layout=nhwc"};
    convoy_context *context = context_or_skip(state);
    const convoy_plan_options capped = {.workspace_cap = least_workspace(context)};
    for (size_t i = 0; i < sizeof large / sizeof *large; i++) {
        const convoy_problem problem = problem_of(large[i]);
        convoy_plan *plan = plan_with(context, &problem, capped);
        assert_true(plan->entry.workspace_bytes <= capped.workspace_cap);
        convoy_plan_destroy(plan);
    }
    for (int i = 0; i < PROBLEMS; i++) {
        const convoy_problem problem = cvy_random_problem(11, i, PRODUCTS);
        layer l = open_layer(context, &problem, capped);
        assert_true(l.plan->entry.workspace_bytes <= capped.workspace_cap);
        judge_layer(&l);
        close_layer(&l);
    }
}

static void uncapped_workspace_stays_small_for_any_image(void **state)
{
    convoy_context *context = context_or_skip(state);
    for (int i = 0; i < 10 * PROBLEMS; i++) {
        const convoy_problem problem = cvy_random_problem(12, i, INT64_C(1) << (24 + i % 16));
        convoy_plan *plan = plan_with(context, &problem, (convoy_plan_options){0});
        const size_t most =
            context->wanted == CONVOY_DEVICE_CPU ? (size_t)plan->entry.workers << 23 : 1 << 26;
        if (plan->entry.workspace_bytes > most)
            fail_msg("%s takes %zu bytes", cvy_format(&problem, true).text,
                     plan->entry.workspace_bytes);
        convoy_plan_destroy(plan);
    }
}

/* The same layer on dense tensors, with other keys. */
static convoy_problem resized(convoy_problem problem, int64_t batch, int64_t longer)
{
    convoy_problem normal = {0};
    cvy_reason why;
    memset(problem.x_strides, 0, sizeof problem.x_strides);
    memset(problem.y_strides, 0, sizeof problem.y_strides);
    memset(problem.residual_strides, 0, sizeof problem.residual_strides);
    problem.x[0] = batch;
    problem.x[problem.rank + 1] += longer;
    assert_ok(cvy_normalise(&problem, &normal, &why), &why);
    return normal;
}

/* Runs the last image of a batch alone, into the start of the batch's y. */
static void run_last_image(layer *whole, layer *single, size_t x_bytes, size_t y_bytes)
{
    const size_t before = (size_t)whole->plan->core.given.x[0] - 1;
    convoy_run_args args = whole->binding.args;
    const convoy_run_args *own = &single->binding.args;
    cvy_reason why;
    args.x = (const char *)args.x + before * x_bytes;
    args.residual = args.residual ? (const char *)args.residual + before * y_bytes : NULL;
    args.workspace = own->workspace;
    args.workspace_bytes = own->workspace_bytes;
    assert_int_equal(single->plan->entry.candidate.weight_format,
                     whole->plan->entry.candidate.weight_format);
    assert_succeeds(convoy_run(single->plan, &args));
    assert_ok(cvy_trial_fetch(whole->trial, &why), &why);
}

static void an_image_gets_the_same_bits_in_any_batch(void **state)
{
    convoy_context *context = context_or_skip(state);
    const convoy_plan_options invariant = {.batch_invariant = 1};
    for (int i = 0; i < PROBLEMS; i++) {
        const convoy_problem one = resized(cvy_random_problem(13, i, PRODUCTS), 1, 0);
        const convoy_problem many = resized(one, 2 + i % 11, 0);
        const size_t y_bytes = cvy_tensor_bytes(&one, CVY_Y);
        layer single = open_layer(context, &one, invariant);
        layer whole = open_layer(context, &many, invariant);
        judge_layer(&whole);
        run_last_image(&whole, &single, cvy_tensor_bytes(&one, CVY_X), y_bytes);
        const char *y = cvy_trial_output(whole.trial);
        if (memcmp(y, y + (many.x[0] - 1) * y_bytes, y_bytes) != 0)
            fail_msg("%s on %s", whole.plan->entry.name, cvy_format(&many, true).text);
        close_layer(&single);
        close_layer(&whole);
    }
}

static void packed_weights_serve_every_input_size(void **state)
{
    convoy_context *context = context_or_skip(state);
    for (int i = 0; i < PROBLEMS; i++) {
        const convoy_problem small = resized(cvy_random_problem(14, i, PRODUCTS / 10), 1, 0);
        const convoy_problem large = resized(small, 1 + i % 3, 1 + i * 7 % 90);
        layer first = open_layer(context, i % 2 ? &small : &large, (convoy_plan_options){0});
        const convoy_plan_options held = {.weight_format =
                                              first.plan->entry.candidate.weight_format};
        layer second = open_layer(context, i % 2 ? &large : &small, held);
        const void *own = second.binding.args.packed;
        second.binding.args.packed = first.binding.args.packed;
        judge_layer(&second);
        second.binding.args.packed = own;
        close_layer(&first);
        close_layer(&second);
    }
}

/* A few pixels cannot repay the transform of a large filter, unless it serves many runs. */
static void a_plan_for_one_run_counts_its_packing(void **state)
{
    convoy_context *context = context_or_skip(state);
    const convoy_problem deep = problem_of("x=1x512x14x14 w=512x512x3x3 pad=1");
    const convoy_problem wide = problem_of("x=8x64x112x112 w=64x64x3x3 pad=1");
    const convoy_plan_options once = {.runs_per_packing = 1}, often = {.runs_per_packing = 100000};
    convoy_plan *plans[] = {plan_with(context, &deep, once), plan_with(context, &deep, often),
                            plan_with(context, &deep, (convoy_plan_options){0}),
                            plan_with(context, &wide, once)};
    assert_true(plans[0]->entry.candidate.packed_bytes < plans[1]->entry.candidate.packed_bytes);
    assert_true(plans[0]->entry.candidate.seconds > plans[1]->entry.candidate.seconds);
    assert_string_equal(plans[1]->entry.name, plans[2]->entry.name);
    assert_contains(plans[3]->entry.name, "cpu.winograd");
    for (int i = 0; i < CVY_COUNT(plans); i++)
        convoy_plan_destroy(plans[i]);
    const convoy_plan_options negative = {sizeof negative, .runs_per_packing = -1};
    assert_fails(convoy_plan_create(context, &deep, &negative, plans), CONVOY_ERROR_INVALID,
                 "runs_per_packing is -1");
}

#define ON_BOTH(test)                                                                              \
    {#test " (cpu)", test, on_cpu, close_context, NULL},                                           \
    {                                                                                              \
#test " (cuda)", test, on_gpu, close_context, NULL                                         \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_BOTH(some_solver_runs_under_the_least_workspace),
        ON_BOTH(uncapped_workspace_stays_small_for_any_image),
        ON_BOTH(an_image_gets_the_same_bits_in_any_batch),
        ON_BOTH(packed_weights_serve_every_input_size),
        cmocka_unit_test_setup_teardown(a_plan_for_one_run_counts_its_packing, on_cpu,
                                        close_context),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
