/* The CUDA window solvers: their plans for every described GPU, and their results on a real one. */
#include <math.h>

#include "check/generate.h"
#include "gpu/catalogue.h"
#include "gpu/occupancy.h"
#include "gpu/window/tiling.h"
#include "tests/fixture.h"
#include "tests/sweep.h"

enum { PROBLEMS = 600, PRODUCTS = 400000, SEED = 11, MOST_CANDIDATES = 64 };

extern const cvy_solver *const cvy_gpu_window_solvers[];

static cvy_reason why;

/* What the window solvers offer for one problem. */
typedef struct listing {
    cvy_offers offers;
    cvy_machine machine;
    cvy_problem problem;
    int count;
    cvy_candidate candidates[MOST_CANDIDATES];
} listing;

static void take(cvy_offers *offers, const cvy_candidate *candidate)
{
    listing *l = (listing *)offers;
    assert_true(l->count < MOST_CANDIDATES);
    l->candidates[l->count++] = *candidate;
}

static void list_for(listing *l, const convoy_problem *normal, const char *gpu, cvy_request request)
{
    *l = (listing){.offers = {take}};
    assert_ok(cvy_gpu_named(gpu, &l->machine.gpu, &why), &why);
    cvy_lower(normal, &l->problem);
    request.problem = &l->problem;
    request.given = normal;
    request.machine = &l->machine;
    for (int i = 0; cvy_gpu_window_solvers[i]; i++)
        if (cvy_is_capable(&cvy_gpu_window_solvers[i]->capabilities, &l->problem, &why))
            cvy_gpu_window_solvers[i]->list(&request, &l->offers, &why);
}

static const cvy_request every = {.breadth = CVY_EVERY, .workspace_cap = SIZE_MAX};

static cvy_candidate favourite(const char *text, const char *gpu, cvy_request request)
{
    static listing l;
    const convoy_problem p = problem_of(text);
    list_for(&l, &p, gpu, request);
    assert_true(l.count > 0);
    int best = 0;
    for (int i = 0; i < l.count; i++)
        best = l.candidates[i].seconds < l.candidates[best].seconds ? i : best;
    return l.candidates[best];
}

/* Every tap of the filter must stand in exactly one line. */
static void check_taps(const cvy_tile_problem *t, const cvy_fit *fit)
{
    static cvy_tile_parameter k;
    k = (cvy_tile_parameter){.step_planes = 1};
    cvy_fill_lines(t, fit, &k);
    assert_in_range(k.tasks.lines, 1, CVY_MOST_LINES);
    if (fit->kind == CVY_TILE_BAND) {
        assert_int_equal(k.tasks.lines % 2, 0);
        assert_true(fit->chunks * fit->taps * fit->hop >= fit->reach);
        return;
    }
    int taps = 0;
    for (int i = 0; i < k.tasks.lines; i++) {
        assert_in_range(k.line[i].taps, 1, (1 << fit->taps) - 1);
        taps += __builtin_popcount(k.line[i].taps);
    }
    assert_int_equal(taps, cvy_volume(t->p.kernel));
}

static void check_tile(const listing *l, const cvy_candidate *candidate)
{
    const cvy_gpu *gpu = &l->machine.gpu;
    const cvy_tile_shape s = cvy_chosen_shape(candidate);
    cvy_tile_problem t;
    cvy_fit fit = {0};
    cvy_tiling g = {0};
    assert_true(cvy_tile_problem_of(&l->problem, &t, &why) &&
                cvy_fit_core(&t, s.core, s.x_vector, &fit) && cvy_tiling_of(&t, &fit, &s, gpu, &g));
    const cvy_block block = {s.threads, cvy_tile_registers(&fit), g.shared_bytes};
    assert_true(cvy_occupancy_of(gpu, block).blocks > 0 && s.threads <= fit.sm_threads);
    for (int a = 0; a < CVY_AXES; a++)
        assert_true((int64_t)g.tiles[a] * g.outputs[a] >= t.p.out[a]);
    assert_true(g.lane_blocks * s.lanes * fit.channels >= t.p.groups * t.p.out_channels);
    assert_true(g.tile_step * s.block_tiles >= g.image_tiles);
    assert_int_equal(g.in.row_pitch % (2 * CVY_UNIT_BYTES), CVY_UNIT_BYTES);
    assert_int_equal((g.out_at | g.weights_at) % CVY_UNIT_BYTES, 0);
    assert_int_equal(candidate->accuracy.tensor_cores, fit.kind == CVY_TILE_BAND);
    if (fit.kind == CVY_TILE_BAND) {
        assert_true(gpu->capability >= 80 && t.p.math != CONVOY_MATH_DIRECT);
        assert_true(t.p.dtype != CONVOY_F32 || t.p.math == CONVOY_MATH_TF32);
    }
    check_taps(&t, &fit);
}

static void tiles_fit_every_gpu_and_cover_their_layer(void **state)
{
    (void)state;
    static listing l;
    int tiles = 0;
    for (int i = 0, gpu = 0; i < PROBLEMS; i++, gpu = cvy_gpu_name(gpu + 1) ? gpu + 1 : 0) {
        const convoy_problem p = cvy_random_problem(SEED, i, PRODUCTS);
        if (p.x[0] == 0)
            continue;
        list_for(&l, &p, cvy_gpu_name(gpu), every);
        assert_true(l.count > 0 || !cvy_is_pooling(p.op));
        for (int c = 0; c < l.count; c++) {
            const cvy_candidate *candidate = &l.candidates[c];
            assert_true(isfinite(candidate->seconds) && candidate->seconds > 0);
            for (int earlier = 0; earlier < c; earlier++)
                assert_string_not_equal(candidate->variant, l.candidates[earlier].variant);
            if (candidate->choice[0] == CVY_BY_TILE)
                check_tile(&l, candidate);
            tiles += candidate->choice[0] == CVY_BY_TILE;
        }
    }
    assert_true(tiles > PROBLEMS);
}

static void poolings_that_no_tile_holds_are_accepted(void **state)
{
    (void)state;
    static const char *const layers[] = {"op=avgpool x=1x3x4000x4000 kernel=4000",
                                         "op=maxpool x=1x2x100000 kernel=3 stride=5000 pad=9000",
                                         "op=maxpool x=3x1x3000000000 kernel=2"};
    for (int i = 0; i < CVY_COUNT(layers); i++)
        assert_contains(favourite(layers[i], "H100", every).variant, "point");
}

static void large_filters_use_tensor_cores_where_the_math_allows(void **state)
{
    (void)state;
#define LAYER "x=8x64x48x48 w=64x1x21x21 pad=10 groups=64 "
    assert_contains(favourite(LAYER "dtype=bf16", "H100", every).variant, "band.planar");
    assert_contains(favourite(LAYER "dtype=f16 layout=nhwc", "A100", every).variant, "band");
    assert_true(favourite(LAYER "math=tf32", "H100", every).accuracy.tf32);
    assert_contains(favourite(LAYER "dtype=bf16 math=direct", "H100", every).variant, "tile");
    assert_contains(favourite(LAYER "math=fp32", "H100", every).variant, "tile");
}

static void sums_are_split_only_where_the_request_allows(void **state)
{
    (void)state;
    static const char head[] = "x=1x512x16x16x16 w=2x512x5x5x5";
    cvy_request capped = every, invariant = every;
    capped.workspace_cap = 1;
    invariant.batch_invariant = true;
    assert_true(favourite(head, "H100", every).workspace_bytes > 0);
    assert_int_equal(favourite(head, "H100", capped).workspace_bytes, 0);
    assert_int_equal(favourite(head, "H100", invariant).workspace_bytes, 0);
}

static void one_format_serves_every_size_and_layout(void **state)
{
    (void)state;
#define FILTER "w=32x4x3x3 groups=8 stride=2 pad=same dtype=f16 "
    const cvy_candidate a = favourite(FILTER "x=1x32x1x1", "H100", every);
    const cvy_candidate b = favourite(FILTER "x=9x32x200x302 layout=nhwc", "H100", every);
    assert_int_equal(a.weight_format, b.weight_format);
    assert_int_equal(a.packed_bytes, b.packed_bytes);
}

/* Random problems are too small for a block to take several tiles, or several steps. */
static void blocks_of_several_tiles_are_right(void **state)
{
    (void)state;
    static const char *const layers[] = {
        "x=24x48x56x56 w=48x1x3x3 pad=1 groups=48 bias=1 act=relu6",
        "x=3x54x10x38x42 w=54x1x3x3x3 pad=1 groups=54 scale=1 residual=1 act=silu",
        "x=4x64x9001 w=64x1x31 pad=30 dilation=2 groups=64 pad_mode=reflect",
        "x=12x32x90x88 w=32x4x3x3 stride=2 pad=1 groups=8 bias=1",
        "x=1x42x300x328 w=3x42x3x3 pad=1 bias=1 act=tanh",
        "op=avgpool x=2x40x20x45x48 kernel=3 pad=1",
        "op=maxpool x=16x32x111x112 kernel=3 stride=2 pad=1 ceil_mode=1"};
    sweep_gpu_layers(layers, CVY_COUNT(layers), 2, 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tiles_fit_every_gpu_and_cover_their_layer),
        cmocka_unit_test(poolings_that_no_tile_holds_are_accepted),
        cmocka_unit_test(large_filters_use_tensor_cores_where_the_math_allows),
        cmocka_unit_test(sums_are_split_only_where_the_request_allows),
        cmocka_unit_test(one_format_serves_every_size_and_layout),
        cmocka_unit_test(blocks_of_several_tiles_are_right),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
