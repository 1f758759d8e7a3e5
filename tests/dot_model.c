/* Every dot-product kernel on a plain C model of its instructions, so on any x86 processor. */
#include "cpu/dot/kernel.h"
#include "tests/fixture.h"
#include "tests/model/instructions.h"
#include "tests/sweep.h"

enum { USUAL_PROBLEMS = 72, PRODUCTS = 120000 };

static const unsigned every_feature =
    CVY_AVX_VNNI | CVY_AVX512_VNNI | CVY_AVX512_BF16 | CVY_AMX_INT8 | CVY_AMX_BF16;

static convoy_context *open_with(unsigned features)
{
    convoy_context *context = sweep_open_cpu(CONVOY_ISA_BEST);
    context->machine.cpu.features = features;
    if (cvy_dot_kernel_at(&context->machine.cpu, 1))
        return context;
    convoy_context_destroy(context);
    print_message("skipped: this build has no kernels for x86's dot products\n");
    skip();
    __builtin_unreachable();
}

static bool is_right_and_releases(sweep *s, cvy_trial *trial, cvy_binding *binding, cvy_reason *why)
{
    return sweep_judge(s, trial, binding, why) &&
           (!model_tiles_are_configured || cvy_decline(why, "the tiles were not released"));
}

static bool was_checked(const sweep *s, const char *name)
{
    for (const sweep_kind *k = s->offered; k < s->offered + SWEEP_MOST_KINDS; k++)
        if (strcmp(k->name, name) == 0)
            return k->checked > 0;
    return false;
}

static void random_problems(void **state)
{
    (void)state;
    static const char *const kinds[] = {
        "cpu.dot:avx_vnni,dense",     "cpu.dot:avx_vnni,depthwise",
        "cpu.dot:avx#_vnni,dense",    "cpu.dot:avx#_vnni,depthwise",
        "cpu.dot:avx#_vnni_s#,dense", "cpu.dot:avx#_vnni_s#,depthwise",
        "cpu.dot:avx#_bf#,dense",     "cpu.dot:amx_int#,dense",
        "cpu.dot:amx_bf#,dense",      "cpu.dot:avx#_vnni,sliding"};
    convoy_context *context = open_with(every_feature);
    const uint64_t seed = (uint64_t)sweep_setting("CONVOY_TEST_SEED", 1);
    sweep s = {context, .data.budget = PRODUCTS, .check = is_right_and_releases,
               .solver = "cpu.dot"};
    for (int64_t i = 0; i < sweep_setting("CONVOY_TEST_PROBLEMS", USUAL_PROBLEMS); i++) {
        convoy_problem p =
            cvy_draw_problem(i % 2 ? CVY_DRAW_QUANTIZED : CVY_DRAW_PLAIN, seed, i, PRODUCTS);
        if (i % 2 == 0) {
            p.dtype = CONVOY_BF16;
            p.math = CONVOY_MATH_FP32;
        }
        s.data.kind = (cvy_data_kind)(i / 2 % CVY_DATA_KINDS);
        s.data.seed = seed + (uint64_t)i;
        s.place = (fence_place)(i / 3 % FENCE_PLACES);
        sweep_problem(&s, &p);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (!was_checked(&s, kinds[i]))
            fail_msg("%s was never checked", kinds[i]);
}

/* The plan's name, or the error. */
static cvy_reason plan_name(convoy_context *context, const char *keys, const char *solver)
{
    const convoy_problem p = problem_with("x=1x64x28x28 w=64x64x1x1 layout=nhwc", keys);
    const convoy_plan_options options = {sizeof options, .solver = solver};
    convoy_plan *plan = NULL;
    cvy_reason name;
    const convoy_status status = convoy_plan_create(context, &p, &options, &plan);
    cvy_explain(&name, "%s", status == CONVOY_OK ? plan->entry.name : convoy_last_error());
    convoy_plan_destroy(plan);
    return name;
}

static void untried_kernels_run_only_by_name(void **state)
{
    (void)state;
    convoy_context *context = open_with(every_feature);
    assert_string_equal(plan_name(context, "dtype=u8", NULL).text, "cpu.dot:avx512_vnni,dense");
    assert_string_equal(plan_name(context, "dtype=u8", "cpu.dot").text,
                        "cpu.dot:avx512_vnni,dense");
    assert_string_equal(plan_name(context, "dtype=u8", "cpu.dot:amx").text,
                        "cpu.dot:amx_int8,dense");
    assert_null(strstr(plan_name(context, "dtype=bf16", NULL).text, "cpu.dot"));
    assert_string_equal(plan_name(context, "dtype=bf16", "cpu.dot:amx").text,
                        "cpu.dot:amx_bf16,dense");
    assert_non_null(
        strstr(plan_name(context, "dtype=bf16 math=direct", "cpu.dot:amx").text, "math=direct"));
    context->machine.cpu.features = CVY_AVX_VNNI;
    assert_string_equal(plan_name(context, "dtype=u8", NULL).text, "cpu.dot:s16,dense");
    convoy_context_destroy(context);
}

static void refused_tiles_are_reported(void **state)
{
    (void)state;
    convoy_context *context = open_with(every_feature);
    model_permits_tiles = false;
    const cvy_reason refusal = plan_name(context, "dtype=u8", "cpu.dot:amx");
    model_permits_tiles = true;
    convoy_context_destroy(context);
    assert_non_null(strstr(refusal.text, "the operating system does not permit amx_int8"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_problems),
                                       cmocka_unit_test(untried_kernels_run_only_by_name),
                                       cmocka_unit_test(refused_tiles_are_reported)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
