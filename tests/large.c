/* Tensors past 2^31 elements and 2^32 bytes. Needs 20 GB, so only `make check-large` runs it. */
#include "tests/fixture.h"

/* Each solver's best candidate is judged on a sample that includes the last elements. */
static void judge_every_solver(convoy_context *context, const char *text, const char *overrides)
{
    const convoy_problem problem = problem_with(text, overrides);
    const cvy_query query = {.context = context, .problem = &problem};
    cvy_survey survey;
    layer l = {0};
    cvy_reason why;
    assert_ok(cvy_survey_create(&query, &survey, &why), &why);
    assert_true(survey.viable > 0);
    assert_ok(
        cvy_trial_create(&problem, survey.entries->device, CVY_DATA_NORMAL, 1, &l.trial, &why),
        &why);
    for (int i = 0; i < survey.viable; i++) {
        int first = 0;
        while (survey.entries[first].candidate.solver != survey.entries[i].candidate.solver)
            first++;
        if (first != i)
            continue;
        assert_ok(cvy_plan_from_entry(&query, &survey.entries[i], &l.plan, &why), &why);
        assert_ok(cvy_trial_bind(l.trial, l.plan, &l.binding, &why), &why);
        judge_layer(&l);
        print_message("%s: %s\n", cvy_format(&problem, false).text, l.plan->entry.name);
        cvy_trial_unbind(&l.binding);
        convoy_plan_destroy(l.plan);
    }
    cvy_trial_destroy(l.trial);
    cvy_survey_destroy(&survey);
}

static void judge_in_both_layouts(void **state, convoy_device device)
{
    const convoy_context_options options = {.size = sizeof options, .device = device};
    convoy_context *context;
    if (convoy_context_create(&options, &context) != CONVOY_OK) {
        print_message("skipped: %s\n", convoy_last_error());
        skip();
    }
    judge_every_solver(context, *state, "layout=nchw");
    judge_every_solver(context, *state, "layout=nhwc");
    convoy_context_destroy(context);
}

static void on_cpu(void **state)
{
    judge_in_both_layouts(state, CONVOY_DEVICE_CPU);
}

static void on_gpu(void **state)
{
    judge_in_both_layouts(state, CONVOY_DEVICE_CUDA);
}

#define VOLUME "x=1x32x512x512x257 w=1x32x1x1x1"
#define BATCH "x=64x128x513x513 w=128x128x3x3 stride=2 dtype=bf16"
#define DENSE "x=1x16x11600x11600 w=16x16x3x3 dtype=bf16"
#define DEPTHWISE "x=1x32x8200x8200 w=32x1x3x3 groups=32 dtype=bf16"
#define POOLING "op=maxpool x=1x32x8200x8200 kernel=2 dtype=bf16"
#define FAR_IMAGES                                                                                 \
    "x=2x16x40x40 w=16x8x3x3 groups=2 pad=1 dtype=bf16 x_strides=4300000000x1600x40x1"
#define UPSAMPLING "op=transposed x=1x8x4100x4100 w=8x32x2x2 stride=2 dtype=bf16"

/* An argument selects tests by a pattern, such as 'cuda*'. */
int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        {"cpu volume", on_cpu, NULL, NULL, VOLUME},
        {"cpu dense", on_cpu, NULL, NULL, DENSE},
        {"cpu depthwise", on_cpu, NULL, NULL, DEPTHWISE},
        {"cpu pooling", on_cpu, NULL, NULL, POOLING},
        {"cpu upsampling", on_cpu, NULL, NULL, UPSAMPLING},
        {"cpu far images", on_cpu, NULL, NULL, FAR_IMAGES},
        {"cuda far images", on_gpu, NULL, NULL, FAR_IMAGES},
        {"cuda volume", on_gpu, NULL, NULL, VOLUME},
        {"cuda batch", on_gpu, NULL, NULL, BATCH},
        {"cuda dense", on_gpu, NULL, NULL, DENSE},
        {"cuda depthwise", on_gpu, NULL, NULL, DEPTHWISE},
        {"cuda pooling", on_gpu, NULL, NULL, POOLING},
        {"cuda upsampling", on_gpu, NULL, NULL, UPSAMPLING},
        {"cuda dw far images", on_gpu, NULL, NULL, FAR_IMAGES " pass=dw bias=1"},
        {"cuda dw batch", on_gpu, NULL, NULL, BATCH " pass=dw bias=1"},
        {"cuda dx pooling", on_gpu, NULL, NULL, POOLING " pass=dx"},
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
