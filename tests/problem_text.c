/* The problem text: canonical forms, output shapes and refusals. */
#include "check/generate.h"
#include "tests/fixture.h"

static void canonical_text_has_one_order_and_no_defaults(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"w=8x4x3x3 x=1x4x9x9 stride=1 groups=1 op=conv", "x=1x4x9x9 w=8x4x3x3"},
        {"X=1,4,9,9\tW=8X4X3X3 Stride=2,1 ACT=ReLU", "x=1x4x9x9 w=8x4x3x3 stride=2x1 act=relu"},
        {"x=1x4x9x9 w=8x4x3x3 pad=1x1 pad_end=1 # note", "x=1x4x9x9 w=8x4x3x3 pad=1"},
        {"x=1x4x10 w=8x4x3 stride=2 pad=same", "x=1x4x10 w=8x4x3 stride=2 pad_end=1"},
        {"x=1x4x10 w=8x4x3 dilation=2 pad=causal", "x=1x4x10 w=8x4x3 pad=4 pad_end=0 dilation=2"},
        {"x=1x4x9 w=8x4x3 layout=nhwc y_layout=nhwc", "x=1x4x9 w=8x4x3 layout=nhwc"},
        {"x=2x4x9 w=8x4x3 x_strides=36x9x1", "x=2x4x9 w=8x4x3"},
        {"x=1x4x9 w=8x4x3 act=leaky_relu alpha=.2", "x=1x4x9 w=8x4x3 act=leaky_relu alpha=0.2"},
        {"op=maxpool x=1x4x9 kernel=3 groups=1 flip=0", "op=maxpool x=1x4x9 kernel=3"},
        {"seconds=2e-3 count=3 x=1x1x1 w=1x1x1 name=a",
         "name=a x=1x1x1 w=1x1x1 count=3 seconds=0.002"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const convoy_problem problem = problem_of(cases[i][0]);
        assert_string_equal(cvy_format(&problem, true).text, cases[i][1]);
    }
}

static void random_problems_survive_their_text(void **state)
{
    (void)state;
    for (int i = 0; i < 3000; i++) {
        const convoy_problem drawn = cvy_draw_problem(CVY_DRAW_ANY, 5, i, 0);
        const cvy_problem_text text = cvy_format(&drawn, true);
        const convoy_problem read = problem_of(text.text);
        assert_string_equal(cvy_format(&read, true).text, text.text);
        for (cvy_role role = CVY_X; role <= CVY_RESIDUAL; role++)
            assert_int_equal(cvy_tensor_bytes(&read, role), cvy_tensor_bytes(&drawn, role));
    }
}

static void output_shapes_follow_pytorch(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        int64_t shape[CONVOY_MAX_DIMS];
    } cases[] = {
        {"x=2x3x224x224 w=64x3x7x7 stride=2 pad=3", {2, 64, 112, 112}},
        {"x=1x4x20 w=6x2x5 groups=2 dilation=3", {1, 6, 8}},
        {"x=1x4x11x12 w=6x4x4x4 stride=3 pad=same", {1, 6, 4, 4}},
        {"op=transposed x=1x4x7x7 w=4x3x3x3 groups=2 stride=2 pad=1 output_padding=1x0",
         {1, 6, 14, 13}},
        {"op=maxpool x=1x2x6x7x8 kernel=3 stride=2 ceil_mode=1", {1, 2, 3, 3, 4}},
        /* The last window would start in the padding, so it is dropped. */
        {"op=avgpool x=1x2x5 kernel=2 stride=2 pad=1 ceil_mode=1", {1, 2, 3}},
        {"x=0x3x3x3 w=3x3x3x3", {0, 3, 1, 1}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const convoy_problem problem = problem_of(cases[i].text);
        int64_t shape[CONVOY_MAX_DIMS];
        assert_succeeds(convoy_problem_output_shape(&problem, shape));
        assert_memory_equal(shape, cases[i].shape, (problem.rank + 2) * sizeof *shape);
    }
}

static void refusals_name_the_key_and_the_values(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "x= is missing"},
        {"x=1x4x9", "needs w="},
        {"x=1x128x9 w=8x64x3", "has 128 and groups=1 (did you mean groups=2?)"},
        {"x=1x4x9 w=8x4x3 strides=2", "unknown key \"strides\" (did you mean stride?)"},
        {"x=1x4x9 w=8x4x3 padding=1", "did you mean pad?"},
        {"x=1x4x9 w=8x4x3 pad=1 pad=2", "pad is given twice, as 1 and 2"},
        {"x=1x4x9 w=8x4x3 pad=-1", "pad=-1: each number must be from 0"},
        {"x=1x4x9 w=8x4x3 pad = 1", "no spaces around ="},
        {"x=1x4x9 w=8x4x3 stride=2x2", "stride=2x2 has 2 numbers, but needs 1"},
        {"x=1x4x9 w=8x4x3 act=swish", "act=swish is not one of none, relu"},
        {"x=1x4x2 w=8x4x3", "the output is empty"},
        {"x=1x4x3 w=8x4x3 pad=3 pad_mode=reflect", "pad_mode=reflect needs pad=3"},
        {"x=1x4x9 w=8x4x3 pad=same pad_end=1", "pad_end=1 cannot go with pad=same"},
        {"x=1x4x9 w=8x4x3 ceil_mode=1", "ceil_mode=1 does not apply to op=conv"},
        {"op=transposed x=1x4x9 w=4x4x3 pad=causal", "pad=causal does not apply"},
        {"op=transposed x=1x4x9 w=4x4x3 stride=2 output_padding=2",
         "output_padding=2 must be below"},
        {"op=maxpool x=1x4x9 kernel=3 pad_mode=reflect", "does not apply to op=maxpool"},
        {"x=1x4x9 w=8x4x3 y_strides=56x1x1", "overlap"},
        {"x=1\xc3\x97"
         "4x9 w=8x4x3",
         "byte 0xc3"},
        {"x=1x1x99999999999999999999 w=1x1x1", "each number must be from"},
        {"x=1048576x1024x1048576x1048576 w=1x1024x1x1", "more than the limit"},
        {"x=2x1x2 w=1x1x1 x_strides=1099511627776x1x1099511627776", "spans more than the limit"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        convoy_problem problem = {.size = sizeof problem};
        assert_fails(convoy_problem_parse(cases[i][0], &problem), CONVOY_ERROR_INVALID,
                     cases[i][1]);
        assert_int_equal(problem.rank, 0);
    }
}

/* Every product of an input and a tap lands in exactly one phase, at the right output. */
static void phases_cover_a_transposed_axis_once(void **state)
{
    (void)state;
    enum { INPUTS = 5, MOST = 6 };
    for (int code = 0; code < MOST * MOST * MOST * 3; code++) {
        const int kernel = code % MOST + 1, stride = code / MOST % MOST + 1;
        const int dilation = code / MOST / MOST % MOST + 1, pad = code / MOST / MOST / MOST;
        cvy_reason text;
        cvy_explain(&text, "op=transposed x=1x1x%d w=1x1x%d stride=%d dilation=%d pad=%d", INPUTS,
                    kernel, stride, dilation, pad);
        const convoy_problem given = problem_of(text.text);
        cvy_problem p;
        cvy_lower(&given, &p);
        int uses[INPUTS][MOST] = {{0}};
        for (int r = 0; r < stride; r++) {
            const cvy_phase phase = cvy_axis_phase(&p, CVY_W, r);
            for (int64_t n = 0; n < phase.outputs * phase.taps; n++) {
                const int64_t q = n / phase.taps, j = n % phase.taps;
                const int64_t i = q + j * phase.dilation - phase.pad;
                const int64_t tap = phase.first_tap + j * phase.tap_step;
                assert_int_equal(r + stride * q, i * stride + tap * dilation - pad);
                if (i >= 0 && i < INPUTS)
                    uses[i][tap]++;
            }
        }
        for (int n = 0; n < INPUTS * kernel; n++) {
            const int output = n / kernel * stride + n % kernel * dilation - pad;
            assert_int_equal(uses[n / kernel][n % kernel], output >= 0 && output < p.out[CVY_W]);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(canonical_text_has_one_order_and_no_defaults),
        cmocka_unit_test(random_problems_survive_their_text),
        cmocka_unit_test(output_shapes_follow_pytorch),
        cmocka_unit_test(refusals_name_the_key_and_the_values),
        cmocka_unit_test(phases_cover_a_transposed_axis_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
