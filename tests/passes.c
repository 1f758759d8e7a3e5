/* The reference, the bounds and the diagnosis for gradients, the prologue and statistics. */
#include "check/generate.h"
#include "check/summaries.h"
#include "core/element.h"
#include "ref/gradient.h"
#include "tests/fixture.h"
#include "tests/planted.h"

enum { PROBLEMS = 120, PRODUCTS = 20000 };

static const cvy_pool one_thread = {.threads = 1};

static double dot_with_result(const convoy_problem *forward, convoy_pass pass,
                              const convoy_tensors *inputs, const void *other)
{
    convoy_problem p = *forward;
    p.pass = pass;
    const cvy_reference r = cvy_reference_of(&p, inputs);
    double dot = 0;
    for (int64_t i = 0; i < cvy_view_elements(&r.y); i++) {
        const cvy_point point = cvy_point_at(&r.y, i);
        const double value = cvy_reference_at(&r, &point).value;
        if (value != -INFINITY) /* an empty window */
            dot += value * cvy_load(other, p.dtype, cvy_point_offset(&r.y, &point));
    }
    return dot;
}

/* <y, dy> = <dx, x> = <dw, w>, which holds for a maximum too. The residual serves as dy. */
static void each_gradient_is_the_adjoint(void **state)
{
    (void)state;
    int checked = 0;
    for (int i = 0; i < PROBLEMS; i++) {
        const convoy_problem drawn = cvy_draw_problem(CVY_DRAW_DX, 3, i, PRODUCTS);
        const cvy_problem_text text = cvy_format(&drawn, false);
        if (strstr(text.text, "y_strides"))
            continue;
        const convoy_problem forward = problem_with(text.text, "pass=y residual=1");
        scene s = scene_open(cvy_format(&forward, false).text, CVY_DATA_INTEGER);
        const convoy_tensors in = {.x = s.data.x, .w = s.data.w, .dy = s.data.residual};
        const double through_y = dot_with_result(&drawn, CONVOY_PASS_Y, &in, in.dy);
        assert_true(fabs(dot_with_result(&drawn, CONVOY_PASS_DX, &in, in.x) - through_y) < 1e-9);
        assert_true(!in.w || dot_with_result(&drawn, CONVOY_PASS_DW, &in, in.w) == through_y);
        scene_close(&s);
        checked++;
    }
    assert_true(checked > PROBLEMS / 2);
}

static void the_first_maximum_and_the_last_nan_get_the_gradient(void **state)
{
    static const float x[] = {1, 5, 5, NAN, 9, NAN, -INFINITY, -INFINITY, -INFINITY};
    static const float dy[] = {1, 2, 3}, dx[] = {0, 1, 0, 0, 0, 2, 3, 0, 0};
    (void)state;
    const convoy_problem p = problem_of("op=maxpool pass=dx x=1x1x9 kernel=3 stride=3");
    const cvy_reference r = cvy_reference_of(&p, &(convoy_tensors){.x = x, .dy = dy});
    for (int i = 0; i < CVY_COUNT(dx); i++)
        assert_true(cvy_reference_at(&r, &(cvy_point){{0, 0, i}}).value == dx[i]);
}

static void the_fused_keys_are_as_stated(void **state)
{
    static const float x[] = {1, 2, 3, 4}, w[] = {1, 10}, slope[] = {0.5f};
    static const float pre_scale[] = {2, -1}, pre_bias[] = {-3, 1.0f / 1024};
    static const struct {
        const char *keys;
        double y[4];
    } cases[] = {
        {"pre_scale=1 pre_bias=1 pre_act=relu", {0, 10, 30, 53}},
        {"pre_scale=1 pre_per_image=1", {20, 42, -30, -43}},
        {"pre_scale=1 pre_per_image=1 act=prelu", {20, 42, -15, -21.5}},
        {"act=clip clip_min=15 clip_max=40", {15, 21, 30, 40}},
    };
    const convoy_tensors in = {
        .x = x, .w = w, .slope = slope, .pre_scale = pre_scale, .pre_bias = pre_bias};
    (void)state;
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        const convoy_problem p = problem_with("x=2x1x2 w=1x1x2 pad=causal", cases[i].keys);
        const cvy_reference r = cvy_reference_of(&p, &in);
        for (int j = 0; j < 4; j++)
            assert_true(cvy_reference_at(&r, &(cvy_point){{j / 2, 0, j % 2}}).value ==
                        cases[i].y[j]);
    }
    const convoy_problem p = problem_of("x=1x1x1 w=1x1x1 pre_bias=1 dtype=bf16");
    assert_true(cvy_reference_prologue(&p, 1, 1, 0x1p-10).value == 1);
    assert_true(cvy_reference_prologue(&p, 1, 1, 0x1p-10).doubt == 0);
    assert_true(cvy_reference_prologue(&p, 1, 1, 0x1p-8).doubt == 0x1p-7); /* a tie */
}

static void zeros_are_no_weight_gradient(void **state)
{
    static const cvy_accuracy claims[] = {{0},
                                          {.tf32 = true, .tensor_cores = true},
                                          {.tf32 = true, .tensor_cores = true, .chunk = 4096},
                                          {.split = true, .tensor_cores = true, .chunk = 4096},
                                          {.gain = 8, .chunk = 1024}};
    const convoy_context *context = *state;
    const convoy_problem p = problem_of("pass=dw x=128x2x56x56 w=2x2x3x1 math=tf32");
    cvy_trial *trial;
    cvy_reason why;
    assert_ok(cvy_trial_create(&p, &context->cpu, CVY_DATA_NORMAL, 1, &trial, &why), &why);
    memset(cvy_trial_y(trial), 0, cvy_tensor_bytes(&p, CVY_W_TENSOR));
    for (int i = 0; i < CVY_COUNT(claims); i++)
        assert_true(cvy_trial_verdict(trial, &claims[i]).wrong >= (claims[i].gain ? 6 : 10));
    cvy_trial_destroy(trial);
}

static void a_plain_sum_of_squares_is_no_variance(void **state)
{
    enum { CHANNELS = 2, PIXELS = 400 };
    (void)state;
    scene s = scene_open("x=1x4x400 w=2x4x1 bias=1 statistics=1", CVY_DATA_NORMAL);
    float statistics[CHANNELS][2];
    scene_compute(&s, NULL);
    s.reference.given.y = s.y;
    s.reference.given.statistics = statistics[0];
    for (int centred = 0; centred <= 1; centred++) {
        for (int k = 0; k < CHANNELS; k++) {
            const float *y = (const float *)s.y + k * PIXELS, centre = centred ? y[0] : 0;
            float sum = 0, squares = 0;
            for (int i = 0; i < PIXELS; i++) {
                sum += y[i] - centre;
                squares += (y[i] - centre) * (y[i] - centre);
            }
            statistics[k][0] = centre + sum / PIXELS;
            statistics[k][1] = squares / PIXELS - (sum / PIXELS) * (sum / PIXELS);
        }
        cvy_verdict verdict = {.ok = true};
        cvy_judge_summaries(&s.reference, &(cvy_tolerance){0}, &one_thread, &verdict);
        assert_int_equal(verdict.ok, centred);
        if (!centred)
            assert_contains(verdict.finding.text, "variance at [n=0 k=1]");
    }
    scene_close(&s);
}

typedef struct {
    convoy_context *context;
    const char *keys; /* that differ from the stated ones */
    bool spoils_dbias;
} stand_in;

static int32_t run_reference(void *argument, const convoy_problem *stated, const convoy_tensors *t)
{
    const stand_in *s = argument;
    const convoy_problem p = problem_with(cvy_format(stated, false).text, s->keys);
    convoy_plan *plan = plan_with(s->context, &p, (convoy_plan_options){.solver = "ref"});
    convoy_run_args args = cvy_run_args_of(t);
    args.packed = t->w;
    assert_succeeds(convoy_run(plan, &args));
    convoy_plan_destroy(plan);
    if (s->spoils_dbias)
        t->dbias[1] += 1;
    return 0;
}

static void expect_audit(const convoy_problem *p, stand_in s, const char *cause)
{
    convoy_report *report;
    assert_succeeds(convoy_audit(s.context, p, NULL, run_reference, &s, &report));
    if (report->ok != !cause || (cause && strcmp(report->causes[0], cause) != 0))
        fail_msg("%s\n%s", cvy_format(p, false).text, report->text);
    convoy_report_destroy(report);
}

static void the_reference_passes_its_audit(void **state)
{
    for (int i = 0; i < PROBLEMS / 2; i++) {
        const convoy_problem p =
            cvy_draw_problem((cvy_draw)(CVY_DRAW_FUSED + i % 3), 4, i, PRODUCTS);
        expect_audit(&p, (stand_in){*state, NULL, false}, NULL);
    }
}

static void a_wrong_gradient_is_diagnosed(void **state)
{
    static const char *const cases[][3] = {
        {"pass=dx x=2x4x9x9 w=6x4x3x3", "flip=1", "flipped_kernel"},
        {"pass=dx x=2x4x9x9 w=6x4x3x3 pad=1", "pad_mode=reflect", "padding"},
        {"pass=dw x=2x4x9x9 w=6x4x3x3", "flip=1", "flipped_kernel"},
        {"pass=dw x=2x4x9x9 w=6x4x3x3", "w_layout=ohwi", "y_layout"},
        {"pass=dw x=2x4x9x9 w=6x4x3x3 pad=1", "pad_mode=circular", "padding"},
        {"pass=dx op=avgpool x=2x4x9x9 kernel=3 pad=1", "count_pad=1", "padding"},
        {"x=2x4x9x9 w=6x4x3x3 pre_scale=1 pre_act=silu", "flip=1", "flipped_kernel"}};
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        const convoy_problem p = problem_of(cases[i][0]);
        expect_audit(&p, (stand_in){*state, cases[i][1], false}, cases[i][2]);
    }
    const convoy_problem p = problem_of("pass=dw x=2x4x9 w=6x4x3 bias=1");
    expect_audit(&p, (stand_in){*state, NULL, true}, "dbias");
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
        cmocka_unit_test(each_gradient_is_the_adjoint),
        cmocka_unit_test(the_first_maximum_and_the_last_nan_get_the_gradient),
        cmocka_unit_test(the_fused_keys_are_as_stated),
        cmocka_unit_test(zeros_are_no_weight_gradient),
        cmocka_unit_test(a_plain_sum_of_squares_is_no_variance),
        cmocka_unit_test(the_reference_passes_its_audit),
        cmocka_unit_test(a_wrong_gradient_is_diagnosed),
    };
    return cmocka_run_group_tests(tests, open_context, close_context);
}
