/* The loader and the epilogue against plain loops, on small integers that every type holds. */
#include "cpu/io/io.h"
#include "check/random.h"
#include "core/arith.h"
#include "core/element.h"
#include "tests/test.h"

enum { CASES = 3000, MOST = 40, ELEMENTS = 3 * (MOST + 2) * (MOST + 2), UNTOUCHED = 99 };

static const cvy_io_ops *io_or_skip(void **state)
{
    const convoy_isa isa = isa_of(state);
    if (isa > cvy_best_isa()) {
        print_message("this processor lacks the instruction set\n");
        skip();
    }
    return CVY_ISA_PICK(cvy_io, isa);
}

/* Either axis innermost, perhaps with gaps. */
static cvy_pitch draw_pitch(cvy_random *r, int64_t channels, int64_t pixels, int64_t most_step)
{
    const int64_t step = cvy_random_in(r, 1, most_step), gap = cvy_random_in(r, 0, 2);
    return cvy_random_in(r, 0, 1) ? (cvy_pitch){step, channels * step + gap}
                                  : (cvy_pitch){pixels * step + gap, step};
}

static void fill(cvy_random *r, void *tensor, convoy_dtype dtype, int64_t count)
{
    const int64_t start = cvy_random_in(r, 0, 16);
    for (int64_t i = 0; i < count; i++)
        cvy_store(tensor, dtype, i, (float)((start + i * 7) % 17 - 8));
}

static void fill_both(void *a, void *b, convoy_dtype dtype)
{
    for (int64_t i = 0; i < ELEMENTS; i++)
        cvy_store(a, dtype, i, UNTOUCHED);
    memcpy(b, a, ELEMENTS * sizeof(float));
}

static int64_t at(cvy_pitch pitch, int64_t channel, int64_t pixel)
{
    return channel * pitch.channel + pixel * pitch.pixel;
}

static void loading_copies_pads_and_writes_nothing_else(void **state)
{
    const cvy_io_ops *io = io_or_skip(state);
    static float x[ELEMENTS], staged[ELEMENTS], expected[ELEMENTS];
    cvy_random r = {1};
    for (int n = 0; n < CASES; n++) {
        cvy_load_job s = {n % 20 ? x : NULL, .dtype = (convoy_dtype)(n % 5 % 3), .to = staged};
        s.pad_mode = (convoy_pad_mode)(n % 7 % 4);
        s.size = cvy_random_in(&r, 1, MOST);
        s.first = cvy_random_in(&r, -12, 6);
        s.step = cvy_random_in(&r, 1, 4);
        s.channels = cvy_random_in(&r, 1, MOST);
        s.pixels = cvy_random_in(&r, 1, MOST);
        s.x_pitch = draw_pitch(&r, s.channels, s.size, 1 + n % 3);
        s.to_pitch = draw_pitch(&r, s.channels, s.pixels, 1);
        fill(&r, x, s.dtype, ELEMENTS);
        fill_both(staged, expected, CONVOY_F32);
        for (int64_t c = 0; c < s.channels; c++)
            for (int64_t i = 0; i < s.pixels; i++) {
                const int64_t source = cvy_pad_source(s.first + i * s.step, s.size, s.pad_mode);
                expected[at(s.to_pitch, c, i)] =
                    s.x && source >= 0 ? cvy_load(x, s.dtype, at(s.x_pitch, c, source)) : 0;
            }
        io->load(&s);
        assert_memory_equal(staged, expected, sizeof staged);
    }
}

static float element(const cvy_io_matrix *m, int64_t c, int64_t i)
{
    return m->data ? cvy_load(m->data, m->dtype, at(m->pitch, c, i)) : 0;
}

static float result(const cvy_epilogue_job *f, int64_t c, int64_t i)
{
    const float value = element(&f->sums, c, i) * (f->scale ? f->scale[c] : 1) +
                        (f->bias ? f->bias[c] : 0) + element(&f->residual, c, i);
    if (f->activation.act == CONVOY_ACT_PRELU)
        return value < 0 ? value * f->slope[c] : value;
    return fminf(fmaxf(value, f->activation.low), f->activation.high);
}

static void the_epilogue_writes_y_and_nothing_else(void **state)
{
    static const convoy_act acts[] = {CONVOY_ACT_NONE, CONVOY_ACT_RELU, CONVOY_ACT_CLIP,
                                      CONVOY_ACT_PRELU};
    const cvy_io_ops *io = io_or_skip(state);
    static float sums[ELEMENTS], residual[ELEMENTS], y[ELEMENTS], expected[ELEMENTS];
    static float terms[MOST + 2];
    cvy_random r = {2};
    for (int n = 0; n < CASES; n++) {
        const convoy_dtype dtype = (convoy_dtype)(n % 5 % 3);
        const cvy_epilogue e = {.act = CVY_RANDOM_OF(&r, acts), .clip_min = -3, .clip_max = 9};
        cvy_epilogue_job f = {.scale = n & 1 ? terms : NULL,
                              .bias = n & 2 ? terms + 1 : NULL,
                              .slope = terms + 2,
                              .activation = cvy_activation_of(&e)};
        f.channels = n & 8 ? 16 * cvy_random_in(&r, 1, 2) : cvy_random_in(&r, 1, MOST);
        f.pixels = cvy_random_in(&r, 1, MOST);
        f.sums = (cvy_io_matrix){sums, CONVOY_F32, draw_pitch(&r, f.channels, f.pixels, 1)};
        f.residual = (cvy_io_matrix){n & 4 ? residual : NULL, dtype,
                                     draw_pitch(&r, f.channels, f.pixels, 1 + n % 3)};
        f.y = (cvy_io_matrix){y, dtype, draw_pitch(&r, f.channels, f.pixels, 1 + n % 3)};
        fill(&r, sums, CONVOY_F32, ELEMENTS);
        fill(&r, terms, CONVOY_F32, CVY_COUNT(terms));
        fill(&r, residual, dtype, ELEMENTS);
        fill_both(y, expected, dtype);
        io->epilogue(&f);
        for (int64_t c = 0; c < f.channels; c++)
            for (int64_t i = 0; i < f.pixels; i++) { /* a zero may have either sign */
                const float value = result(&f, c, i), got = element(&f.y, c, i);
                cvy_store(expected, dtype, at(f.y.pitch, c, i), value == got ? got : value);
            }
        assert_memory_equal(y, expected, sizeof y);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        AT_EACH_ISA(loading_copies_pads_and_writes_nothing_else),
        AT_EACH_ISA(the_epilogue_writes_y_and_nothing_else),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
