/* The oneDNN and cuDNN modules. Most tests run once for each, and skip where it is absent. */
#include "check/generate.h"
#include "core/arith.h"
#include "dispatch/explain.h"
#include "dispatch/modules.h"
#include "dispatch/tuned.h"
#include "tests/fixture.h"

typedef struct vendor {
    convoy_device device;
    convoy_context *context;
    convoy_plan_options options;
} vendor;

static vendor *open_vendor(void **state)
{
    vendor *v = *state;
    const convoy_context_options options = {sizeof options, v->device, .threads = 1};
    cvy_reason why;
    v->options.solver = cvy_module_name(cvy_vendor_of(v->device));
    if (cvy_context_create(&options, &v->context, &why) != CONVOY_OK ||
        !cvy_module_load(cvy_vendor_of(v->device), &why)) {
        print_message("skipped: %s\n", why.text);
        skip();
    }
    return v;
}

static int close_vendor(void **state)
{
    vendor *v = *state;
    convoy_context_destroy(v->context);
    v->context = NULL;
    return 0;
}

/* Also with the residual in y. Returns how many candidates the vendor stood by. */
static int judge_candidates(const vendor *v, const convoy_problem *problem, cvy_breadth breadth)
{
    static const int64_t as_y[CONVOY_MAX_DIMS];
    const cvy_query query = {v->context, problem, v->options, breadth};
    cvy_survey survey;
    cvy_reason why;
    layer l = {0};
    int judged = 0;
    assert_ok(cvy_survey_create(&query, &survey, &why), &why);
    assert_ok(cvy_trial_create(problem, cvy_context_device(v->context, v->device), CVY_DATA_NORMAL,
                               1, &l.trial, &why),
              &why);
    for (int i = 0; i < survey.viable; i++) {
        if (cvy_plan_from_entry(&query, &survey.entries[i], &l.plan, &why) != CONVOY_OK)
            continue;
        assert_int_equal(l.plan->core.candidate.packed_bytes,
                         survey.entries[i].candidate.packed_bytes);
        assert_ok(cvy_trial_bind(l.trial, l.plan, &l.binding, &why), &why);
        judge_layer(&l);
        if (problem->residual && memcmp(problem->residual_strides, as_y, sizeof as_y) == 0) {
            l.binding.args.residual = l.binding.args.y;
            judge_layer(&l);
        }
        cvy_trial_unbind(&l.binding);
        convoy_plan_destroy(l.plan);
        judged++;
    }
    cvy_trial_destroy(l.trial);
    cvy_survey_destroy(&survey);
    return judged;
}

/* Twice, since the second time oneDNN finds its primitives cached and lists them differently. */
static void every_route_is_right(void **state)
{
    static const char *const problems[] = {
        "x=1x16x6x6 w=64x16x1x1 bias=1 residual=1 act=relu",
        "x=2x8x20 w=8x8x3 pad=causal scale=1 bias=1 residual=1 act=silu layout=nhwc",
        "x=1x8x9x9 w=8x1x3x3 groups=8 stride=2 pad=0x1 pad_end=1x0 flip=1 w_layout=hwio",
        "op=transposed x=1x8x5x5 w=8x4x3x3 stride=2 pad=1 output_padding=1 bias=1 y_layout=nhwc",
        "x=1x4x4x5x6 w=4x4x2x2x2 x_strides=960x240x60x12x2 y_strides=480x120x40x10x1",
        "op=maxpool x=1x8x8x8 kernel=3 stride=2 ceil_mode=1",
        "op=maxpool x=1x4x2x2 kernel=1 residual=1",
        "op=avgpool x=1x8x7x7 kernel=3 pad=1 count_pad=1 bias=1 layout=nhwc"};
    const vendor *v = open_vendor(state);
    for (int i = 0; i < CVY_COUNT(problems); i++) {
        const convoy_problem problem = problem_of(problems[i]);
        assert_true(judge_candidates(v, &problem, CVY_CONTENDERS) > 0);
        /* oneDNN has faults of its own with a scale or a residual: see docs/vendors.md. */
        const bool sound = !problem.scale && !problem.residual;
        if (v->device == CONVOY_DEVICE_CPU)
            assert_true(judge_candidates(v, &problem, sound ? CVY_EVERY : CVY_CONTENDERS) > 1);
    }
}

static void random_problems_are_right_or_declined(void **state)
{
    enum { PROBLEMS = 40, PRODUCTS = 200000 };
    const vendor *v = open_vendor(state);
    int taken = 0;
    for (int i = 0; i < PROBLEMS; i++) {
        const convoy_problem problem = cvy_random_problem(1, i, PRODUCTS);
        taken += problem.x[0] > 0 && judge_candidates(v, &problem, CVY_LIKELY) > 0;
    }
    assert_true(taken > PROBLEMS / 4);
}

static void onednns_gradients_are_right(void **state)
{
    static const char *const problems[] = {
        "pass=dx x=2x16x7x6 w=32x8x3x3 groups=2 stride=2 pad=1 w_layout=ohwi",
        "pass=dx op=transposed x=1x8x20 w=8x4x3 stride=2 output_padding=1 flip=1 layout=nhwc",
        "pass=dw x=2x16x7x6 w=32x16x3x3 pad=1 bias=1 w_layout=hwio",
        "pass=dw op=transposed x=2x8x3x4x5 w=8x4x2x2x2 stride=2 bias=1 y_layout=nhwc",
        "pass=dx op=maxpool x=2x8x9x9 kernel=3 stride=2 pad=1",
        "pass=dx op=avgpool x=2x8x9x9 kernel=3 stride=2 pad=1 layout=nhwc"};
    const vendor *v = open_vendor(state);
    for (int i = 0; i < CVY_COUNT(problems); i++) {
        const convoy_problem problem = problem_of(problems[i]);
        assert_true(judge_candidates(v, &problem, CVY_CONTENDERS) > 0);
    }
}

static void declines_with_the_reason(void **state)
{
    static const char *const cases[][2] = {
        {"x=1x4x8 w=4x4x3 pad=1 pad_mode=reflect", "pad_mode is reflect, needs zeros"},
        {"op=maxpool x=1x4x8 kernel=2 pad=2", "nothing but padding"},
        {"op=avgpool x=1x4x8 kernel=3 stride=2 ceil_mode=1 count_pad=1", "count_pad=1"}};
    vendor *v = open_vendor(state);
    v->options.size = sizeof v->options;
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        const convoy_problem problem = problem_of(cases[i][0]);
        convoy_plan *plan;
        assert_fails(convoy_plan_create(v->context, &problem, &v->options, &plan),
                     CONVOY_ERROR_DECLINED, cases[i][1]);
    }
}

static void a_weight_format_serves_other_sizes(void **state)
{
    const vendor *v = open_vendor(state);
    const convoy_problem first = problem_of("x=1x32x400 w=48x32x3 layout=nhwc");
    convoy_plan *plan = plan_with(v->context, &first, v->options);
    convoy_plan_options options = v->options;
    options.weight_format = plan->core.candidate.weight_format;
    convoy_plan_destroy(plan);
    const convoy_problem other = problem_of("x=2x32x5 w=48x32x3");
    layer l = open_layer(v->context, &other, options);
    assert_true(l.plan->core.candidate.weight_format == options.weight_format);
    judge_layer(&l);
    close_layer(&l);
}

/* The problem has a faulty candidate in each vendor: see docs/vendors.md. */
static void a_faulty_candidate_runs_only_by_its_whole_name(void **state)
{
    const vendor *v = open_vendor(state);
    const convoy_problem problem =
        problem_of(v->device == CONVOY_DEVICE_CPU ? "op=maxpool x=1x257x2 kernel=2 scale=1"
                                                  : "x=1x32x16x16 w=48x32x5x5 pad=2");
    cvy_query query = {v->context, &problem, v->options, CVY_EVERY};
    cvy_survey survey;
    cvy_reason why;
    assert_ok(cvy_survey_create(&query, &survey, &why), &why);
    query.breadth = CVY_LIKELY;
    int faulty = 0;
    for (int i = 0; i < survey.viable; i++) {
        if (!survey.entries[i].candidate.faulty)
            continue;
        faulty++;
        char name[CONVOY_SOLVER_NAME_SIZE];
        memcpy(name, survey.entries[i].name, sizeof name);
        cvy_entry choice;
        query.options.solver = NULL;
        assert_ok(cvy_tuned_record(v->context, &problem, v->device, name, 1e-9, true, &why), &why);
        query.options.allow_vendors = 1;
        assert_ok(cvy_choose_tuned(&query, &choice, &why), &why);
        assert_false(choice.candidate.faulty);
        assert_contains(choice.untuned.text, "known to be wrong");

        query.options.solver = name;
        assert_ok(cvy_choose(&query, &choice, &why), &why);
        assert_string_equal(choice.name, name);
        name[strlen(name) - 1] = 0;
        if (cvy_choose(&query, &choice, &why) == CONVOY_OK && strcmp(choice.name, name) != 0)
            assert_false(choice.candidate.faulty);
    }
    assert_true(faulty > 0);
    cvy_survey_destroy(&survey);
}

static int conversions_of(const vendor *v, const char *text, double *share)
{
    const convoy_problem problem = problem_of(text);
    layer l = open_layer(v->context, &problem, v->options);
    cvy_description description;
    cvy_reason why;
    int count = 0;
    cvy_plan_describe(l.plan, &description);
    for (int i = 0; i < description.kernel_count; i++)
        count += description.kernels[i].converts_layout;
    assert_true(description.kernel_count > count);
    assert_ok(cvy_conversion_share(l.plan, &l.binding.args, share, &why), &why);
    close_layer(&l);
    return count;
}

static void shows_its_conversions(void **state)
{
    const vendor *v = open_vendor(state);
    double share;
    assert_int_equal(conversions_of(v, "op=maxpool x=1x16x8x8 kernel=2 layout=nhwc", &share), 0);
    assert_true(share == 0);
    assert_int_equal(
        conversions_of(v, "op=maxpool x=1x16x8x8 kernel=2 layout=nhwc y_layout=nchw", &share), 1);
    assert_true(share > 0 && share < 1);
}

static void skip_without_avx2(const vendor *v)
{
    if (v->context->cpu.isa == CONVOY_ISA_GENERIC) {
        print_message("skipped: needs AVX2\n");
        skip();
    }
}

/* From 49,152 elements on, oneDNN 3 has a copy that would take these views for dense tensors. */
static void onednn_writes_large_views_whole(void **state)
{
    static const char *const problems[] = {
        "op=maxpool x=1x16x56x56 kernel=1 layout=nhwc y_strides=100352x6272x112x2",
        "x=2x8x40x40 w=16x8x1x1 scale=1 residual=1 y_strides=76800x4800x120x3",
        "x=1x8x3200 w=16x8x1 residual=1 y_strides=102400x2x32 residual_strides=51200x3200x1"};
    const vendor *v = open_vendor(state);
    for (int i = 0; i < CVY_COUNT(problems); i++) {
        const convoy_problem problem = problem_of(problems[i]);
        assert_true(judge_candidates(v, &problem, CVY_CONTENDERS) > 0);
    }
}

/* In 1D, a dense kernel may come first that is twenty times slower. */
static void onednn_takes_a_depthwise_kernel_where_it_has_one(void **state)
{
    const vendor *v = open_vendor(state);
    const convoy_problem p = problem_of("x=1x256x1000 w=256x1x9 pad=4 groups=256 layout=nhwc");
    skip_without_avx2(v);
    convoy_plan *plan = plan_with(v->context, &p, v->options);
    assert_contains(plan->entry.name, "_dw");
    convoy_plan_destroy(plan);
}

/* It takes these as they lie, but in scalar code or through conversions that it hides. */
static void onednn_loses_light_layers_in_nchw(void **state)
{
    static const char *const layers[] = {"x=8x128x56x56 w=128x1x3x3 pad=1 groups=128",
                                         "x=1x144x56x56 w=144x1x3x3 pad=1 stride=2 groups=144",
                                         "op=maxpool x=8x64x112x112 kernel=3 stride=2 pad=1"};
    const vendor *v = open_vendor(state);
    skip_without_avx2(v);
    for (int i = 0; i < CVY_COUNT(layers); i++) {
        const convoy_problem p = problem_of(layers[i]);
        convoy_plan *plan = plan_with(v->context, &p, (convoy_plan_options){.allow_vendors = 1});
        assert_contains(plan->entry.name, "cpu.");
        convoy_plan_destroy(plan);
    }
}

static void onednn_wins_bf16_where_it_has_amx(void **state)
{
    const vendor *v = open_vendor(state);
    const convoy_problem p = problem_of("x=1x128x28x28 w=128x128x3x3 pad=1 dtype=bf16 layout=nhwc");
    convoy_plan *theirs = NULL;
    const convoy_plan_options named = {sizeof named, .solver = "onednn"};
    const bool has_amx = convoy_plan_create(v->context, &p, &named, &theirs) == CONVOY_OK &&
                         strstr(theirs->entry.name, "amx");
    convoy_plan_destroy(theirs);
    if (!has_amx) {
        print_message("skipped: oneDNN has no kernel for AMX here\n");
        skip();
    }
    convoy_plan *best = plan_with(v->context, &p, (convoy_plan_options){.allow_vendors = 1});
    assert_contains(best->entry.name, "amx");
    convoy_plan_destroy(best);
}

#define FOR_ONEDNN(test) cmocka_unit_test_prestate_setup_teardown(test, NULL, close_vendor, &onednn)
#define FOR_BOTH(test)                                                                             \
    {"onednn_" #test, test, NULL, close_vendor, &onednn},                                          \
    {                                                                                              \
        "cudnn_" #test, test, NULL, close_vendor, &cudnn                                           \
    }

int main(void)
{
    vendor onednn = {.device = CONVOY_DEVICE_CPU}, cudnn = {.device = CONVOY_DEVICE_CUDA};
    const struct CMUnitTest tests[] = {FOR_BOTH(every_route_is_right),
                                       FOR_BOTH(random_problems_are_right_or_declined),
                                       FOR_BOTH(declines_with_the_reason),
                                       FOR_BOTH(a_weight_format_serves_other_sizes),
                                       FOR_BOTH(a_faulty_candidate_runs_only_by_its_whole_name),
                                       FOR_BOTH(shows_its_conversions),
                                       FOR_ONEDNN(onednns_gradients_are_right),
                                       FOR_ONEDNN(onednn_writes_large_views_whole),
                                       FOR_ONEDNN(onednn_takes_a_depthwise_kernel_where_it_has_one),
                                       FOR_ONEDNN(onednn_loses_light_layers_in_nchw),
                                       FOR_ONEDNN(onednn_wins_bf16_where_it_has_amx)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
