/* convoy_audit() on implementations with known faults, the shrinker, and both calls' refusals. */
#include "check/audit.h"
#include "check/shrink.h"
#include "core/arith.h"
#include "core/element.h"
#include "tests/fixture.h"

typedef enum {
    SOUND,
    DROPS_A_PRODUCT,
    LOSES_NAN,
    SKIPS_AN_OUTPUT,
    FILLS_GAPS,
    OVERRUNS,
    ADDS_BEFORE_Y,
    VARIES,
    BLURS,
    REFUSES
} fault;

static int calls;

static int32_t implementation(void *argument, const convoy_problem *p, const convoy_tensors *t)
{
    const fault f = *(const fault *)argument;
    const cvy_reference r = cvy_reference_of(p, t);
    if (f == FILLS_GAPS)
        memset(t->y, 0, cvy_tensor_bytes(p, CVY_Y));
    for (int64_t i = f == SKIPS_AN_OUTPUT; i < cvy_view_elements(&r.y); i++) {
        const cvy_point point = cvy_point_at(&r.y, i);
        float y = (float)cvy_reference_at(&r, &point).value;
        if (f == DROPS_A_PRODUCT && i == 0)
            y -= cvy_load(t->x, p->dtype, 0) * cvy_load(t->w, p->dtype, 0);
        if (f == LOSES_NAN)
            y = fmaxf(y, 0);
        if (f == BLURS) /* as an FFT leaves exact sums */
            y += i % 2 ? 2e-7f : -2e-7f;
        if (f == VARIES && calls == 1)
            y = nextafterf(y, 0);
        cvy_store(t->y, p->dtype, cvy_point_offset(&r.y, &point), y);
    }
    if (f == OVERRUNS)
        cvy_store(t->y, p->dtype, cvy_view_span(&r.y), 1);
    if (f == ADDS_BEFORE_Y)
        ((float *)t->y)[-100] += 1;
    calls++;
    return f == REFUSES ? 42 : 0;
}

static void expect_audit(void **state, const char *text, fault f, const char *cause,
                         const char *words)
{
    const convoy_problem p = problem_of(text);
    convoy_report *report;
    calls = 0;
    assert_int_equal(convoy_audit(*state, &p, NULL, implementation, &f, &report), CONVOY_OK);
    assert_contains(report->text, words);
    assert_int_equal(report->ok, !cause);
    assert_int_equal(report->cause_count, cause != NULL);
    if (cause)
        assert_string_equal(report->causes[0], cause);
    convoy_report_destroy(report);
}

static void a_sound_implementation_passes(void **state)
{
    expect_audit(state, "x=2x8x9x9 w=4x8x3x3 bias=1 residual=1 act=gelu", SOUND, NULL, "passed");
    assert_int_equal(calls, 5);
    expect_audit(state, "op=maxpool x=1x4x20 kernel=2 pad=2 dtype=f16", SOUND, NULL, "passed");
    expect_audit(state, "x=0x8x9 w=4x8x3", SOUND, NULL, "passed");
    expect_audit(state, "x=1x8x9 w=4x8x3", VARIES, NULL, "a second run gave other bits");
}

static void faults_are_found(void **state)
{
    expect_audit(state, "x=1x8x30 w=4x8x3 act=relu", LOSES_NAN, "nan", "failed on nan data");
    expect_audit(state, "x=1x8x9 w=4x8x3", SKIPS_AN_OUTPUT, "unwritten", "is NaN");
    expect_audit(state, "x=1x8x9 w=4x8x3 y_strides=40x10x1", FILLS_GAPS, "unexplained", "gaps");
}

static void writes_outside_y_are_found(void **state)
{
    static const char *const layers[] = {"x=1x8x9 w=4x8x3", "x=2x3x5x6 w=5x3x3x3 layout=nhwc",
                                         "x=1x2x4x4x4 w=3x2x3x3x3"};
    for (int i = 0; i < CVY_COUNT(layers); i++) {
        expect_audit(state, layers[i], OVERRUNS, "unexplained", "byte 1 past its end");
        expect_audit(state, layers[i], ADDS_BEFORE_Y, "unexplained", "byte 397 before its start");
    }
    expect_audit(state, "x=1x8x9 w=3x8x3 dtype=f16", OVERRUNS, "unexplained", "outside y");
}

/* Its y is right for the input as it leaves it. */
static int32_t change_an_input(void *argument, const convoy_problem *p, const convoy_tensors *t)
{
    const void *const inputs[] = {t->x, t->w, t->residual, t->scale, t->bias};
    ((float *)inputs[*(const int *)argument])[3] = 0;
    return implementation(&(fault){SOUND}, p, t);
}

static void a_changed_input_is_found(void **state)
{
    static const char *const findings[] = {"input x was changed", "input w was changed",
                                           "input residual was changed", "input scale was changed",
                                           "input bias was changed"};
    const convoy_problem p = problem_of("x=1x8x9 w=4x8x3 scale=1 bias=1 residual=1");
    for (int i = 0; i < CVY_COUNT(findings); i++) {
        convoy_report *report;
        assert_int_equal(convoy_audit(*state, &p, NULL, change_an_input, &i, &report), CONVOY_OK);
        assert_false(report->ok);
        assert_contains(report->text, findings[i]);
        convoy_report_destroy(report);
    }
}

/* Under math=tf32 the product is well within the bound on other data. */
static void the_integer_pass_catches_one_product_in_9216(void **state)
{
    expect_audit(state, "x=1x1024x4x4 w=4x1024x3x3 math=tf32", DROPS_A_PRODUCT, "unexplained",
                 "failed on integer data");
    static const char *const modes[] = {"math=direct", "math=fp32", "math=tf32", "dtype=f16"};
    const convoy_context *context = *state;
    for (int i = 0; i < CVY_COUNT(modes); i++) {
        const convoy_problem p = problem_with("x=1x1024x4x4 w=4x1024x3x3", modes[i]);
        const cvy_accuracy accuracy = {
            .tf32 = p.math == CONVOY_MATH_TF32, .tensor_cores = true, .gain = i == 1 ? 8 : 0};
        cvy_trial *trial;
        cvy_reason why;
        assert_ok(cvy_trial_create(&p, &context->cpu, CVY_DATA_INTEGER, 0, &trial, &why), &why);
        const convoy_tensors in = cvy_trial_inputs(trial);
        for (fault f = SOUND; f <= DROPS_A_PRODUCT; f++) {
            implementation(&f, &p,
                           &(convoy_tensors){.x = in.x, .w = in.w, .y = cvy_trial_y(trial)});
            assert_int_equal(cvy_trial_verdict(trial, &accuracy).wrong, f == DROPS_A_PRODUCT);
        }
        cvy_trial_destroy(trial);
    }
}

typedef struct {
    const convoy_problem *problem;
    cvy_trial *trial;
    fault fault;
} engine;

static convoy_status run_engine(void *argument, void *stream, cvy_reason *why)
{
    (void)stream, (void)why;
    engine *e = argument;
    const convoy_tensors in = cvy_trial_inputs(e->trial);
    implementation(&e->fault, e->problem,
                   &(convoy_tensors){.x = in.x, .w = in.w, .y = cvy_trial_y(e->trial)});
    return CONVOY_OK;
}

static cvy_findings audit_on_integers(const convoy_context *context, const char *math, fault f,
                                      float unstated_gain)
{
    const convoy_problem p = problem_with("x=1x4x40 w=4x4x2", math);
    engine e = {&p, NULL, f};
    const cvy_subject subject = {&p, run_engine, &e,
                                 &(cvy_accuracy){.unstated_gain = unstated_gain}, context};
    cvy_findings findings = {0};
    cvy_diagnosis diagnosis;
    cvy_reason why;
    assert_ok(cvy_trial_create(&p, &context->cpu, CVY_DATA_INTEGER, 0, &e.trial, &why), &why);
    assert_ok(cvy_audit_trial(&subject, e.trial, CVY_DATA_INTEGER, &findings, &diagnosis, &why),
              &why);
    cvy_trial_destroy(e.trial);
    return findings;
}

static void a_vendors_unstated_transform_is_named_and_passes(void **state)
{
    const cvy_findings blurred = audit_on_integers(*state, "math=fp32", BLURS, 16);
    assert_false(blurred.failed);
    assert_int_equal(blurred.causes, CVY_CAUSE(TRANSFORM));
    assert_int_equal(audit_on_integers(*state, "math=fp32", SOUND, 16).causes, 0);
    assert_true(audit_on_integers(*state, "math=fp32", BLURS, 0).failed);
    assert_true(audit_on_integers(*state, "math=direct", BLURS, 16).failed);
    assert_true(audit_on_integers(*state, "math=fp32", DROPS_A_PRODUCT, 16).failed);
}

static void an_average_may_divide_each_term(void **state)
{
    const convoy_problem p = problem_of("op=avgpool x=1x1x300 kernel=6");
    const convoy_context *context = *state;
    cvy_trial *trial;
    cvy_reason why;
    assert_ok(cvy_trial_create(&p, &context->cpu, CVY_DATA_INTEGER, 0, &trial, &why), &why);
    const float *x = cvy_trial_inputs(trial).x;
    float *y = cvy_trial_y(trial);
    for (int o = 0; o < 295; o++) {
        y[o] = 0;
        for (int t = 0; t < 6; t++)
            y[o] += x[o + t] / 6;
    }
    assert_true(cvy_trial_verdict(trial, &(cvy_accuracy){0}).ok);
    cvy_trial_destroy(trial);
}

static void bad_calls_are_refused(void **state)
{
    const convoy_problem p = problem_of("x=1x1x1 w=1x1x1 residual=1");
    convoy_report *report = NULL;
    float one = 1, y = 2;
    assert_int_equal(convoy_audit(*state, &p, NULL, implementation, &(fault){REFUSES}, &report),
                     CONVOY_ERROR_DECLINED);
    assert_contains(convoy_last_error(), "returned 42");
    assert_int_equal(convoy_audit(*state, &p, NULL, NULL, NULL, &report), CONVOY_ERROR_INVALID);
    const struct {
        convoy_tensors tensors;
        const char *words;
    } cases[] = {
        {{0}, "size field"},
        {{sizeof(convoy_tensors), &one, &one, .y = &y}, "residual is NULL"},
        {{sizeof(convoy_tensors), &one, &one, .bias = &one, &one, &y}, "bias is given"},
        {{sizeof(convoy_tensors), &one, &one, .residual = &y, &y}, "the residual is y"},
    };
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        assert_int_equal(convoy_diagnose(*state, &p, &cases[i].tensors, &report),
                         CONVOY_ERROR_INVALID);
        assert_contains(convoy_last_error(), cases[i].words);
    }
    assert_null(report);
    convoy_report_destroy(NULL);
}

static bool has_the_fault(void *argument, const convoy_problem *p)
{
    (void)argument;
    return p->bias && p->x[1] / p->groups > 5 && p->stride[p->rank - 1] > 1;
}

static void shrinking_keeps_only_what_fails(void **state)
{
    (void)state;
    const convoy_problem p = problem_of(
        "x=3x64x9x20x31 w=48x32x3x3x5 groups=2 stride=3 dilation=2 pad=2 pad_mode=reflect flip=1 "
        "scale=1 bias=1 residual=1 act=leaky_relu alpha=0.2 dtype=bf16 layout=nhwc math=tf32 "
        "x_strides=400000x1x40000x2000x64");
    const convoy_problem small = cvy_shrink(&p, has_the_fault, NULL);
    assert_string_equal(cvy_format(&small, false).text, "x=1x6x1 w=1x6x1 stride=2 bias=1");
}

static int open_context(void **state)
{
    *state = context_with((convoy_context_options){.threads = 1});
    return 0;
}

static int close_context(void **state)
{
    convoy_context_destroy(*state);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_implementation_passes),
        cmocka_unit_test(faults_are_found),
        cmocka_unit_test(writes_outside_y_are_found),
        cmocka_unit_test(a_changed_input_is_found),
        cmocka_unit_test(the_integer_pass_catches_one_product_in_9216),
        cmocka_unit_test(a_vendors_unstated_transform_is_named_and_passes),
        cmocka_unit_test(an_average_may_divide_each_term),
        cmocka_unit_test(bad_calls_are_refused),
        cmocka_unit_test(shrinking_keeps_only_what_fails),
    };
    return cmocka_run_group_tests(tests, open_context, close_context);
}
