/* Buffers that share memory are refused, and interleaved ones that share none are not. */
#include "core/arith.h"
#include "core/footprint.h"
#include "tests/fixture.h"

enum { ARENA_BYTES = 1 << 14 };

static int64_t draw(uint64_t *seed, int64_t below)
{
    *seed = *seed * UINT64_C(6364136223846793005) + 1;
    return (int64_t)(*seed >> 33) % below;
}

static cvy_view draw_view(uint64_t *seed)
{
    cvy_view view = {.dims = 1 + (int)draw(seed, CONVOY_MAX_DIMS)};
    const int64_t grain = 1 + draw(seed, 4);
    for (int i = 0; i < view.dims; i++) {
        view.size[i] = 1 + draw(seed, 4);
        view.stride[i] = grain * draw(seed, draw(seed, 2) ? 5 : 20);
    }
    return view;
}

/* Sets `bit` in each byte of the view, and gives the bits that those bytes had. */
static int mark(char *start, const cvy_view *view, int64_t element_bytes, char bit)
{
    int found = 0;
    for (int64_t e = 0; e < cvy_view_elements(view); e++) {
        int64_t offset = 0, rest = e;
        for (int i = 0; i < view->dims; rest /= view->size[i++])
            offset += rest % view->size[i] * view->stride[i];
        for (char *c = start + offset * element_bytes; c < start + (offset + 1) * element_bytes;
             c++)
            found |= *c, *c = (char)(*c | bit);
    }
    return found;
}

static void the_test_agrees_with_marking_every_byte(void **state)
{
    (void)state;
    static char arena[ARENA_BYTES];
    uint64_t seed = 1;
    int shared = 0, interleaved = 0;
    for (int i = 0; i < 50000; i++) {
        const cvy_view a = draw_view(&seed), b = draw_view(&seed);
        const int64_t a_bytes = 2 << draw(&seed, 2), b_bytes = 1 << draw(&seed, 3);
        const cvy_footprint fa = cvy_footprint_of(&a, a_bytes), fb = cvy_footprint_of(&b, b_bytes);
        char *a_start = arena + fb.span, *b_start = arena + draw(&seed, fa.span + fb.span + 1);
        memset(arena, 0, (size_t)(fa.span + 2 * fb.span));
        mark(a_start, &a, a_bytes, 1);
        const bool shares = mark(b_start, &b, b_bytes, 2) & 1;
        assert_int_equal(cvy_share_bytes(a_start, &fa, b_start, &fb), shares);
        assert_int_equal(cvy_share_bytes(b_start, &fb, a_start, &fa), shares);
        shared += shares;
        interleaved += !shares;
    }
    assert_true(shared > 5000 && interleaved > 5000);
}

/* A search that visited each row of these would not end. */
static void huge_slices_are_told_apart(void **state)
{
    (void)state;
    const int64_t side = (1 << 18) + 1;
    const cvy_view even = {3, {8, side, side / 2 + 1}, {side * side, side, 2}};
    const cvy_view some_odd = {3, {8, side, side / 4}, {side * side, side, 4}};
    const cvy_footprint a = cvy_footprint_of(&even, 4), b = cvy_footprint_of(&some_odd, 4);
    assert_false(cvy_footprints_meet(&a, &b, 4));
    assert_true(cvy_footprints_meet(&a, &b, 8));
}

static void each_written_buffer_is_held_against_every_other(void **state)
{
    (void)state;
    convoy_context *context = context_with((convoy_context_options){0});
    const convoy_problem problem =
        problem_of("x=1x32x20x20 w=32x32x3x3 pad=1 scale=1 bias=1 residual=1");
    layer l = open_layer(context, &problem, (convoy_plan_options){0});
    const convoy_run_args good = l.binding.args;
    assert_true(good.workspace_bytes > 32);
    for (int written = 0; written < 2; written++) {
        char *inside = (char *)(written ? good.workspace : good.y) + 16;
        inside -= (uintptr_t)inside % CONVOY_PACKED_ALIGNMENT;
        convoy_run_args args = good;
        args.x = inside;
        assert_fails(convoy_run(l.plan, &args), CONVOY_ERROR_INVALID, "shares memory with");
        args = good, args.packed = inside;
        assert_fails(convoy_run(l.plan, &args), CONVOY_ERROR_INVALID, "shares memory with");
        args = good, args.scale = (float *)inside;
        assert_fails(convoy_run(l.plan, &args), CONVOY_ERROR_INVALID, "shares memory with");
        args = good, args.bias = (float *)inside;
        assert_fails(convoy_run(l.plan, &args), CONVOY_ERROR_INVALID, "shares memory with");
        args = good, args.residual = inside;
        assert_fails(convoy_run(l.plan, &args), CONVOY_ERROR_INVALID, "shares memory with");
    }
    convoy_run_args args = good;
    args.workspace = (char *)good.y + 1;
    assert_fails(convoy_run(l.plan, &args), CONVOY_ERROR_INVALID,
                 "y shares memory with the workspace");
    assert_fails(convoy_pack(l.plan, (const char *)good.packed + 16, (void *)good.packed, NULL),
                 CONVOY_ERROR_INVALID, "packed shares memory with w");
    judge_layer(&l);
    close_layer(&l);
    convoy_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_test_agrees_with_marking_every_byte),
        cmocka_unit_test(huge_slices_are_told_apart),
        cmocka_unit_test(each_written_buffer_is_held_against_every_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
