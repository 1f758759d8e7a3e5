/* What the CPU's gradients promise beyond random problems: every scheme on shapes that reach its
 * edges, odd data under a transform, and bounded workspace. */
#include "core/element.h"
#include "tests/fixture.h"
#include "tests/sweep.h"

enum { LEAST_WORKSPACE = 64 << 10, MOST_WORKSPACE = 8 << 20 };

static void each_scheme_is_right_at_its_edges(void **state)
{
    static const char *const layers[] = {
        "pass=dw x=3x40x21x19 w=70x40x3x3 pad=1 bias=1",
        "pass=dw x=2x24x700 w=17x24x11 dilation=3 pad=causal layout=nhwc w_layout=hwio flip=1",
        "pass=dw x=1x16x9x8x10 w=16x16x3x3x3 pad=1 pad_mode=circular dtype=bf16 w_layout=ohwi",
        "pass=dw op=transposed x=2x16x13x12 w=16x24x4x4 stride=2 pad=1 bias=1",
        "pass=dw x=4x3x45x45 w=20x3x7x7 stride=2 pad=3 bias=1",
        "pass=dw x=2x48x30x30 w=2x48x3x3 pad=1 bias=1",
        "pass=dw x=3x21x19x40 w=21x1x3x3 groups=21 stride=1x2 pad=1 bias=1 layout=nhwc",
        "pass=dw x=2x18x20x21 w=18x1x19x19 groups=18 pad=9",
        "pass=dw op=transposed x=3x35x20x20 w=35x3x3x3 groups=7 stride=2 bias=1 layout=nhwc",
        "pass=dw x=2x16x90x1 w=16x16x5x1 pad=2x0",
        "pass=dx x=3x8x60x70 w=4x8x3x3 pad=2 pad_mode=reflect stride=2x1",
        "pass=dx x=2x4x5x3 w=4x4x2x3 pad=13x7 pad_end=6x20 pad_mode=circular",
        "pass=dx x=2x4x5x3 w=4x4x2x3 pad=13x7 pad_end=6x20 pad_mode=replicate stride=2x1",
        "pass=dx x=1x99x7 w=48x33x3 groups=3 w_layout=hwio",
        "pass=dx op=maxpool x=2x19x40x41 kernel=3 stride=2 pad=1 ceil_mode=1",
        "pass=dx op=maxpool x=1x70x30x31 kernel=3 stride=2 layout=nhwc",
        "pass=dx op=maxpool x=1x3x14x15 kernel=13 pad=2 dtype=f16"};
    convoy_context *context = sweep_open_cpu(isa_of(state));
    sweep s = {context, .data.budget = 300000, .most_variants = 4};
    for (int i = 0; i < 2 * CVY_COUNT(layers); i++) {
        const convoy_problem p = problem_of(layers[i / 2]);
        s.data.kind =
            i % 2 ? CVY_DATA_INTEGER : (cvy_data_kind)((i / 2 + isa_of(state)) % CVY_DATA_KINDS);
        s.data.seed = (uint64_t)i;
        s.place = (fence_place)(i % FENCE_PLACES);
        sweep_problem(&s, &p);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

/* ----------------------------------------------------------------------- data under a transform */

enum { CHANNELS = 16, SIDE = 24, PIXELS = SIDE * SIDE };

static void scale_dy(cvy_data *data, const convoy_problem *p, const void *factor)
{
    for (size_t i = 0; i < cvy_tensor_bytes(p, CVY_Y) / sizeof(float); i++)
        ((float *)data->dy)[i] *= *(const float *)factor;
}

/* No tap joins the marked pixel to a dy that is not zero, but a tile holds both. */
static void mask_a_fill_value(cvy_data *data, const convoy_problem *p, const void *fill)
{
    (void)p;
    ((float *)data->x)[5 * PIXELS + 9 * SIDE + 9] = *(const float *)fill;
    for (int k = 0; k < CHANNELS; k++)
        for (int i = 0; i < 9; i++)
            ((float *)data->dy)[k * PIXELS + (8 + i / 3) * SIDE + 8 + i % 3] = 0;
}

static void make_integers(cvy_data *data, const convoy_problem *p, const void *unused)
{
    (void)unused;
    for (int64_t i = 0; i < p->x[0] * CHANNELS * PIXELS; i++) {
        ((float *)data->x)[i] = roundf(((float *)data->x)[i] * 30);
        ((float *)data->dy)[i] = roundf(((float *)data->dy)[i] * 1000);
    }
}

typedef void (*adjuster)(cvy_data *data, const convoy_problem *p, const void *argument);

/* Whether the transform gave a direct sum's very bits. Either way its result must be right. */
static bool falls_back(convoy_context *context, adjuster adjust, float argument)
{
    const convoy_problem p = problem_of("pass=dw x=2x16x24x24 w=16x16x3x3 pad=1 bias=1");
    const cvy_trial_options options = {.adjust = adjust, .adjustment = &argument};
    static const char *const solvers[] = {"cpu.dw:direct", "cpu.dw:winograd,m4x4r3x3"};
    uint64_t digests[CVY_COUNT(solvers)];
    cvy_reason why;
    for (int i = 0; i < CVY_COUNT(solvers); i++) {
        layer l = {.plan = plan_with(context, &p, (convoy_plan_options){.solver = solvers[i]})};
        assert_ok(cvy_trial_create_with(&p, &context->cpu, &options, &l.trial, &why), &why);
        assert_ok(cvy_trial_bind(l.trial, l.plan, &l.binding, &why), &why);
        digests[i] = judge_layer(&l);
        close_layer(&l);
    }
    return digests[0] == digests[1];
}

static void a_transform_gives_way_only_where_it_must(void **state)
{
    convoy_context *context = sweep_open_cpu(isa_of(state));
    assert_false(falls_back(context, scale_dy, 1));
    assert_false(falls_back(context, scale_dy, 1e-20f));
    assert_false(falls_back(context, scale_dy, 65536));
    assert_true(falls_back(context, scale_dy, 3e37f));
    assert_true(falls_back(context, mask_a_fill_value, 9.97e36f));
    assert_true(falls_back(context, mask_a_fill_value, -1e9f));
    assert_true(falls_back(context, make_integers, 0));
    convoy_context_destroy(context);
}

static void finer_parts_change_no_bit(void **state)
{
    static const char *const layers[] = {
        "pass=dw x=6x80x28x28 w=72x80x3x3 pad=1 bias=1",
        "pass=dw op=transposed x=4x64x30x30 w=64x56x2x2 stride=2 bias=1 layout=nhwc",
        "pass=dw x=1x208x700 w=208x1x4 groups=208 bias=1 layout=nhwc"};
    (void)state;
    for (int i = 0; i < CVY_COUNT(layers); i++) {
        const convoy_problem p = problem_of(layers[i]);
        cvy_description tiles[2] = {0};
        uint64_t digests[2];
        for (int many = 0; many < 2; many++) {
            convoy_context *context = context_with(
                (convoy_context_options){.threads = many ? 24 : 1, .parallel_for = run_backwards});
            context->machine.cpu.node_cores = 24;
            layer l = open_layer(context, &p, (convoy_plan_options){0});
            digests[many] = judge_layer(&l);
            l.plan->core.candidate.solver->describe(&l.plan->core, &tiles[many]);
            close_layer(&l);
            convoy_context_destroy(context);
        }
        assert_string_not_equal(tiles[0].tiles, tiles[1].tiles);
        assert_true(digests[0] == digests[1]);
    }
}

/* ------------------------------------------------------------------------------- data gradients */

/* With ones for dy and w, an input's gradient is the count of its copies. */
static void many_copies_add_up_in_16_bits(void **state)
{
    enum { INPUTS = 2, PADDED = 2048 };
    static const struct {
        const char *text;
        float dx[INPUTS];
    } layers[] = {{"pad=1535 pad_end=511 pad_mode=replicate", {1536, 512}},
                  {"pad=1023 pad_mode=circular", {1024, 1024}}};
    uint16_t dy[PADDED], dx[INPUTS];
    for (int i = 0; i < PADDED; i++)
        cvy_store(dy, CONVOY_BF16, i, 1);
    convoy_context *context = sweep_open_cpu(isa_of(state));
    for (int i = 0; i < CVY_COUNT(layers); i++) {
        const convoy_problem p = problem_with("pass=dx x=1x1x2 w=1x1x1 dtype=bf16", layers[i].text);
        convoy_plan *plan = plan_with(context, &p, (convoy_plan_options){0});
        const size_t bytes = plan->entry.workspace_bytes;
        void *packed = malloc(plan->entry.candidate.packed_bytes), *workspace = malloc(bytes);
        const convoy_run_args args = {
            sizeof args, .packed = packed, .workspace = workspace, .workspace_bytes = bytes,
            .dy = dy,    .dx = dx};
        assert_succeeds(convoy_pack(plan, dy, packed, NULL));
        assert_succeeds(convoy_run(plan, &args));
        for (int k = 0; k < INPUTS; k++)
            assert_float_equal(cvy_load(dx, CONVOY_BF16, k), layers[i].dx[k],
                               layers[i].dx[k] / 128);
        free(packed);
        free(workspace);
        convoy_plan_destroy(plan);
    }
    convoy_context_destroy(context);
}

/* Both run as one 1x1 convolution, but one of them packs the transpose of w. */
static void tied_layers_do_not_share_a_format(void **state)
{
    (void)state;
    convoy_context *context = context_with((convoy_context_options){0});
    const convoy_problem down = problem_of("pass=dx x=1x32x8x8 w=32x32x1x1");
    const convoy_problem up = problem_of("pass=dx op=transposed x=1x32x8x8 w=32x32x1x1");
    convoy_plan *plans[] = {plan_with(context, &down, (convoy_plan_options){0}),
                            plan_with(context, &up, (convoy_plan_options){0})};
    assert_true(plans[0]->entry.candidate.weight_format != plans[1]->entry.candidate.weight_format);
    convoy_plan_destroy(plans[0]);
    convoy_plan_destroy(plans[1]);
    convoy_context_destroy(context);
}

/* ------------------------------------------------------------------------------------ workspace */

static void assert_fits(convoy_context *context, const convoy_problem *p, size_t cap, size_t most)
{
    convoy_plan *plan = plan_with(context, p, (convoy_plan_options){.workspace_cap = cap});
    if (plan->entry.workspace_bytes > most)
        fail_msg("%s takes %zu bytes", cvy_format(p, true).text, plan->entry.workspace_bytes);
    convoy_plan_destroy(plan);
}

static void workspace_is_bounded_for_any_image(void **state)
{
    static const char *const large[] = {
        "pass=dw x=1x2048x400x300 w=2048x2048x3x3 pad=1 bias=1",
        "pass=dw x=1x256x86x86x86 w=2x256x10x10x10 dilation=2",
        "pass=dw op=transposed x=1x1026x22400 w=1026x1x1024 stride=256 bias=1",
        "pass=dw x=1x1x9000000 w=1x1x100000",
        "pass=dw x=1x16x9000000 w=16x16x3 dilation=4000000",
        "pass=dw x=1x128x5600x5600 w=128x1x31x31 groups=128 pad=15 dtype=bf16",
        "pass=dx x=4x64x4000x4000 w=64x64x3x3 pad=1 pad_mode=reflect",
        "pass=dx op=maxpool x=1x192x940x940x940 kernel=90 layout=nhwc"};
    (void)state;
    convoy_context *context = context_with((convoy_context_options){.threads = 1});
    for (int i = 0; i < 400 + CVY_COUNT(large); i++) {
        const convoy_problem p = i < CVY_COUNT(large)
                                     ? problem_of(large[i])
                                     : cvy_draw_problem(i % 2 ? CVY_DRAW_DW : CVY_DRAW_DX, 5, i,
                                                        INT64_C(1) << (24 + i / 2 % 16));
        assert_fits(context, &p, 0, MOST_WORKSPACE);
        if (p.pass == CONVOY_PASS_DW || p.pad_mode == CONVOY_PAD_ZEROS)
            assert_fits(context, &p, LEAST_WORKSPACE, LEAST_WORKSPACE);
    }
    convoy_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {AT_EACH_ISA(each_scheme_is_right_at_its_edges),
                                       AT_EACH_ISA(a_transform_gives_way_only_where_it_must),
                                       cmocka_unit_test(finer_parts_change_no_bit),
                                       AT_EACH_ISA(many_copies_add_up_in_16_bits),
                                       cmocka_unit_test(tied_layers_do_not_share_a_format),
                                       cmocka_unit_test(workspace_is_bounded_for_any_image)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
