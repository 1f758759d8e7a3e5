/* The public calls, as a program that includes only convoy.h sees them. */
#include "tests/fixture.h"

static convoy_plan_details details_of(const convoy_plan *plan)
{
    convoy_plan_details details = {.size = sizeof details};
    assert_succeeds(convoy_plan_info(plan, &details));
    return details;
}

static int open_context(void **state)
{
    return convoy_context_create(NULL, (convoy_context **)state);
}

static int close_context(void **state)
{
    convoy_context_destroy(*state);
    return 0;
}

static void a_fused_layer_gives_the_numbers_worked_by_hand(void **state)
{
    const convoy_problem problem = {.size = sizeof problem,
                                    .rank = 1,
                                    .x = {1, 1, 4},
                                    .w = {2, 1, 2},
                                    .scale = 1,
                                    .bias = 1,
                                    .residual = 1,
                                    .act = CONVOY_ACT_RELU};
    const float x[] = {1, 2, 4, 8}, w[] = {1, 10, 3, -1}, scale[] = {2, -1}, bias[] = {0.5f, 1};
    const float expected[] = {43.5f, 86.5f, 171.5f, 4, 0, 3};
    float y[] = {1, 2, 3, 4, -5, 6}; /* the residual */
    convoy_plan *plan = plan_with(*state, &problem, (convoy_plan_options){0});
    const convoy_plan_details details = details_of(plan);
    void *packed = malloc(details.packed_bytes), *workspace = malloc(details.workspace_bytes + 1);
    assert_succeeds(convoy_pack(plan, w, packed, NULL));
    const convoy_run_args args = {.size = sizeof args,
                                  .x = x,
                                  .packed = packed,
                                  .scale = scale,
                                  .bias = bias,
                                  .residual = y,
                                  .y = y,
                                  .workspace = workspace,
                                  .workspace_bytes = details.workspace_bytes};
    assert_succeeds(convoy_run(plan, &args));
    assert_memory_equal(y, expected, sizeof y);
    free(packed);
    free(workspace);
    convoy_plan_destroy(plan);
}

static void an_empty_batch_succeeds_and_touches_nothing(void **state)
{
    const convoy_problem problem = problem_of("x=0x3x8x8 w=4x3x3x3 bias=1");
    convoy_plan *plan = plan_with(*state, &problem, (convoy_plan_options){0});
    const convoy_run_args nothing = {.size = sizeof nothing};
    assert_succeeds(convoy_run(plan, &nothing));
    assert_int_equal(details_of(plan).workspace_bytes, 0);
    convoy_plan_destroy(plan);
}

static void wrong_arguments_of_a_run_are_named(void **state)
{
    const convoy_problem problem = problem_of("x=1x32x20x20 w=32x32x3x3 pad=1 bias=1");
    layer l = open_layer(*state, &problem, (convoy_plan_options){0});
    const convoy_run_args good = l.binding.args;
    convoy_run_args args = good;
    args.bias = NULL;
    assert_fails(convoy_run(l.plan, &args), CONVOY_ERROR_INVALID, "bias is NULL");
    args = good, args.scale = good.bias;
    assert_fails(convoy_run(l.plan, &args), CONVOY_ERROR_INVALID, "the problem has scale=0");
    args = good, args.x = (const char *)good.x + 1;
    assert_fails(convoy_run(l.plan, &args), CONVOY_ERROR_INVALID, "not aligned to 4 bytes");
    args = good, args.x = good.y;
    assert_fails(convoy_run(l.plan, &args), CONVOY_ERROR_INVALID, "y is x");
    args = good, args.workspace_bytes--;
    assert_fails(convoy_run(l.plan, &args), CONVOY_ERROR_INVALID, "the workspace has");
    args = good, args.size = 0;
    assert_fails(convoy_run(l.plan, &args), CONVOY_ERROR_INVALID, "set it to sizeof");
    assert_fails(convoy_run(NULL, &good), CONVOY_ERROR_INVALID, "convoy_run: plan is NULL");
    judge_layer(&l);
    close_layer(&l);
}

static void structs_of_older_and_newer_programs_work(void **state)
{
    const convoy_problem problem = problem_of("x=1x4x9 w=8x4x3");
    convoy_plan *plan;
    const convoy_plan_options older = {.size = offsetof(convoy_plan_options, weight_format),
                                       .workspace_cap = 1,
                                       .weight_format = 1};
    assert_succeeds(convoy_plan_create(*state, &problem, &older, &plan));

    convoy_plan_details details = {.size = offsetof(convoy_plan_details, threads), .threads = -7};
    assert_succeeds(convoy_plan_info(plan, &details));
    assert_contains(details.solver, "cpu.");
    assert_int_equal(details.threads, -7);
    convoy_plan_destroy(plan);

    struct {
        convoy_plan_options known;
        int64_t added;
    } newer = {{.size = sizeof newer}, 0};
    assert_succeeds(convoy_plan_create(*state, &problem, &newer.known, &plan));
    convoy_plan_destroy(plan);
    newer.added = 1;
    assert_fails(convoy_plan_create(*state, &problem, &newer.known, &plan), CONVOY_ERROR_INVALID,
                 "does not know");
}

static void an_older_problem_never_loses_a_key(void **state)
{
    (void)state;
    convoy_problem older = {.size = offsetof(convoy_problem, pass)};
    assert_fails(convoy_problem_parse("pass=dx x=1x4x9 w=8x4x3", &older), CONVOY_ERROR_INVALID,
                 "no field for pass");
    assert_fails(convoy_problem_parse("x=1x4x9 w=8x4x3 act=clip clip_min=0 clip_max=6", &older),
                 CONVOY_ERROR_INVALID, "no field for clip_max");
    assert_int_equal(older.rank, 0);
    assert_succeeds(convoy_problem_parse("pass=y x=1x4x9 w=8x4x3 act=leaky_relu", &older));
    assert_int_equal(older.rank, 1);
}

static void an_explanation_is_cut_to_fit(void **state)
{
    const convoy_problem problem = problem_of("x=1x32x20x20 w=32x32x3x3 math=direct");
    convoy_plan *plan = plan_with(*state, &problem, (convoy_plan_options){0});
    char start[8];
    size_t needed;
    assert_succeeds(convoy_plan_explain(plan, start, sizeof start, &needed));
    assert_string_equal(start, "solver ");
    char *whole = malloc(needed);
    assert_succeeds(convoy_plan_explain(plan, whole, needed, NULL));
    assert_int_equal(strlen(whole), needed - 1);
    assert_contains(whole, "math=direct");
    free(whole);
    convoy_plan_destroy(plan);
}

static void unknown_solvers_and_bad_options_are_refused(void **state)
{
    const convoy_problem problem = problem_of("x=1x4x9 w=8x4x3");
    convoy_plan_options options = {.size = sizeof options, .solver = "cpu.fft"};
    convoy_plan *plan = NULL;
    assert_fails(convoy_plan_create(*state, &problem, &options, &plan), CONVOY_ERROR_INVALID,
                 "cpu.winograd");
    options.solver = "cpu.pool";
    assert_fails(convoy_plan_create(*state, &problem, &options, &plan), CONVOY_ERROR_DECLINED,
                 "cpu.pool: ");
    assert_null(plan);

    convoy_context *context = NULL;
    convoy_context_options wanted = {.size = sizeof wanted, .threads = -1};
    assert_fails(convoy_context_create(&wanted, &context), CONVOY_ERROR_INVALID, "threads is -1");
    wanted = (convoy_context_options){
        .size = sizeof wanted, .device = CONVOY_DEVICE_CUDA, .device_index = 999};
    assert_fails(convoy_context_create(&wanted, &context), CONVOY_ERROR_DEVICE,
                 "CUDA is unavailable");
    assert_null(context);
}

#define TUNED "x=1x32x20x20 w=32x32x3x3"

static void tuning_text_round_trips_and_a_bad_one_adds_nothing(void **state)
{
    (void)state;
    static const char stored[] =
        "convoy-tuning 1\n"
        "hardware=Other/avx2 vendor=none solver=cpu.x:y time=0.001 " TUNED "\n";
    convoy_context *context = context_with((convoy_context_options){0});
    char text[512];
    assert_succeeds(convoy_tuning_import(
        context,
        "\xef\xbb\xbf"
        "convoy-tuning 1\r\n# note\r\n\r\n"
        "hardware=Other/avx2\tvendor=none solver=cpu.x:y time=0.001 w=32,32,3,3 X=1x32x20x20\r\n"));
    assert_fails(convoy_tuning_import(context, "convoy-tuning 1\n"
                                               "hardware=A vendor=none solver=s time=1 " TUNED "\n"
                                               "hardware=B\n"),
                 CONVOY_ERROR_INVALID, "line 3");
    assert_fails(convoy_tuning_import(context, "convoy-tuning 2\n"), CONVOY_ERROR_INVALID,
                 "not format 1");
    assert_fails(convoy_tuning_import(context, TUNED), CONVOY_ERROR_INVALID, "not a tuning file");
    assert_succeeds(convoy_tuning_export(context, text, sizeof text, NULL));
    assert_string_equal(text, stored);

    const convoy_problem problem = problem_of(TUNED);
    convoy_plan *plan = plan_with(context, &problem, (convoy_plan_options){0});
    assert_succeeds(convoy_plan_explain(plan, text, sizeof text, NULL));
    assert_contains(text, "ignored: it is for Other/avx2");
    convoy_plan_destroy(plan);
    convoy_context_destroy(context);
}

static void a_solver_is_refused_what_it_has_not_stated(void **state)
{
    const cvy_capabilities narrow = {CVY_FORWARD,
                                     CVY_CONVOLUTIONS,
                                     1 << CONVOY_F32,
                                     CVY_ZERO_PADDING,
                                     1 << CONVOY_ACT_NONE | 1 << CONVOY_ACT_RELU,
                                     0};
    static const char *const cases[][2] = {
        {"x=1x2x9 w=2x2x3 act=relu", ""},
        {"op=maxpool x=1x2x9 kernel=2", "op is maxpool, needs conv or transposed"},
        {"x=1x2x9 w=2x2x3 pass=dx", "pass is dx, needs y"},
        {"x=1x2x9 w=2x2x3 pre_act=relu", "has no prologue"},
        {"x=1x2x9 w=2x2x3 statistics=1", "gives no statistics"},
        {"x=1x2x9 w=2x2x3 dtype=bf16", "dtype is bf16, needs f32"},
        {"x=1x2x9 w=2x2x3 pad=1 pad_mode=circular", "pad_mode is circular, needs zeros"},
        {"x=1x2x9 w=2x2x3 act=gelu", "act is gelu, needs none or relu"}};
    (void)state;
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        const convoy_problem normal = problem_of(cases[i][0]);
        cvy_problem p;
        cvy_reason why = {""};
        cvy_lower(&normal, &p);
        assert_int_equal(cvy_is_capable(&narrow, &p, &why), i == 0);
        assert_string_equal(why.text, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fused_layer_gives_the_numbers_worked_by_hand),
        cmocka_unit_test(an_empty_batch_succeeds_and_touches_nothing),
        cmocka_unit_test(wrong_arguments_of_a_run_are_named),
        cmocka_unit_test(structs_of_older_and_newer_programs_work),
        cmocka_unit_test(an_older_problem_never_loses_a_key),
        cmocka_unit_test(an_explanation_is_cut_to_fit),
        cmocka_unit_test(unknown_solvers_and_bad_options_are_refused),
        cmocka_unit_test(tuning_text_round_trips_and_a_bad_one_adds_nothing),
        cmocka_unit_test(a_solver_is_refused_what_it_has_not_stated),
    };
    return cmocka_run_group_tests(tests, open_context, close_context);
}
