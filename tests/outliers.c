/* What the diagnosis excuses around a large input or a NaN, and what it must still find. */
#include "core/arith.h"
#include "tests/planted.h"
#include "tests/test.h"

static void a_large_input_excuses_nothing_far_from_it(void **state)
{
    static const float outliers[] = {1e6f, 1e9f, 1e30f};
    /* In the other image, along the outlier's row, and down its column. */
    static const cvy_point faults[] = {{{1, 1, 2, 2}}, {{0, 1, 2, 26}}, {{0, 2, 26, 2}}};
    (void)state;
    for (int i = 0; i < CVY_COUNT(outliers); i++) {
        scene s = scene_open("x=2x2x30x402 w=4x2x3x3", CVY_DATA_NORMAL);
        ((float *)s.data.x)[3 * 402 + 4] = outliers[i];
        scene_use_winograd(&s);
        assert_contains(scene_expect(&s, true, "transform")->text, "spread from the largest");
        for (int f = 0; f < 2 * CVY_COUNT(faults); f++) {
            if (f == CVY_COUNT(faults))
                scene_sum_narrowly(&s, unchanged, 1);
            float *y =
                (float *)s.y + cvy_point_offset(&s.reference.y, &faults[f % CVY_COUNT(faults)]);
            *y += 0.01f;
            scene_expect(&s, false,
                         f < CVY_COUNT(faults) ? "transform unexplained" : "unexplained");
            *y -= 0.01f;
        }
        scene_close(&s);
    }
}

static void a_large_weight_excuses_no_other_filter(void **state)
{
    (void)state;
    scene s = scene_open("x=1x8x12x12 w=4x8x3x3", CVY_DATA_NORMAL);
    ((float *)s.data.w)[0] = 1e9f;
    scene_sum_narrowly(&s, unchanged, 1);
    ((float *)s.y)[155] += 0.01f;
    assert_contains(scene_expect(&s, false, "unexplained")->text, "[n=0 k=1 h=5 w=5]");
    scene_close(&s);
}

static void a_nan_hides_no_fault_from_the_screen(void **state)
{
    (void)state;
    scene s = scene_open("x=1x1x400000 w=1x1x3", CVY_DATA_NORMAL);
    float *y = s.y;
    ((float *)s.data.x)[5000] = NAN;
    scene_compute(&s, NULL);
    y[5001] = NAN;
    scene_expect(&s, true, "nan");
    y[5100] += 0.01f;
    assert_contains(scene_expect(&s, false, "nan unexplained")->text, "w=5100");
    scene_close(&s);
}

static void uneven_data_raise_no_alarm(void **state)
{
    (void)state;
    for (int rank = 1; rank <= CONVOY_MAX_RANK; rank++)
        for (cvy_data_kind kind = CVY_DATA_EVEN_KINDS; kind < CVY_DATA_EXTREME; kind++) {
            scene s = scene_at_rank(rank, "12", "6x12", "bias=1", kind);
            scene_sum_narrowly(&s, unchanged, 1);
            scene_expect(&s, true, "");
            scene_use_winograd(&s);
            assert_true(scene_diagnose(&s)->ok);
            scene_close(&s);
        }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_large_input_excuses_nothing_far_from_it),
        cmocka_unit_test(a_large_weight_excuses_no_other_filter),
        cmocka_unit_test(a_nan_hides_no_fault_from_the_screen),
        cmocka_unit_test(uneven_data_raise_no_alarm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
