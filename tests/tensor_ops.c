/* Each device's passes between layers against plain loops in f64, on seeded shapes, types and
 * views. The GPU's are skipped without one. */
#include <stdlib.h>

#include "check/random.h"
#include "core/formula.h"
#include "core/tensor_ops.h"
#include "cpu/device.h"
#include "cpu/norm/norm.h"
#include "dispatch/context.h"
#include "tests/test.h"

enum { CASES = 150, MOST_ELEMENTS = 150000, MOST_TERMS = 3 * 600, UNTOUCHED = 0x7b };

/* Runs the workers one after another, the last first. */
static void backwards(void *argument, int32_t workers, void (*work)(void *, int32_t), void *data)
{
    (void)argument;
    while (workers-- > 0)
        work(data, workers);
}

static cvy_reason why;
static convoy_context *gpu;

/* A test without an instruction set is the GPU's. */
static cvy_device device_or_skip(void **state)
{
    const convoy_context_options options = {.size = sizeof options, .device = CONVOY_DEVICE_CUDA};
    if (!*state && !gpu && convoy_context_create(&options, &gpu) != CONVOY_OK) {
        print_message("%s\n", convoy_last_error());
        skip();
    }
    if (!*state)
        return gpu->gpu;
    if (isa_of(state) > cvy_best_isa()) {
        print_message("this processor lacks the instruction set\n");
        skip();
    }
    return (cvy_device){CONVOY_DEVICE_CPU, .ops = &cvy_cpu_ops, .pool = {backwards, NULL, 1},
                        .isa = isa_of(state)};
}

/* Host memory, and its copies on the device for one call. */
static struct loan {
    const void *host;
    void *there;
    size_t bytes;
} loans[8];
static int loan_count;

static void *lend(const cvy_device *d, const void *host, size_t bytes)
{
    if (d->kind == CONVOY_DEVICE_CPU || !host || bytes == 0)
        return (void *)host;
    for (int i = 0; i < loan_count; i++)
        if (loans[i].host == host)
            return loans[i].there;
    struct loan *l = &loans[loan_count++];
    *l = (struct loan){host, NULL, bytes};
    assert_ok(d->ops->allocate(d, bytes, &l->there, &why), &why);
    assert_ok(d->ops->copy(d, l->there, host, bytes, CVY_TO_DEVICE, NULL, &why), &why);
    return l->there;
}

/* Ends a call, and brings back all that it was lent. */
static void conclude(const cvy_device *d, convoy_status status)
{
    assert_ok(status, &why);
    for (; loan_count > 0; loan_count--) {
        const struct loan *l = &loans[loan_count - 1];
        assert_ok(d->ops->copy(d, (void *)l->host, l->there, l->bytes, CVY_TO_HOST, NULL, &why),
                  &why);
        assert_ok(d->ops->synchronize(d, NULL, &why), &why);
        d->ops->release(d, l->there);
    }
}

static float uniform(cvy_random *r)
{
    return (float)cvy_random_in(r, -(1 << 20), 1 << 20) * 0x1p-20f;
}

static int64_t pixels_of(const cvy_extent *e)
{
    return cvy_volume(e->size);
}

static int64_t elements_of(const cvy_extent *e)
{
    return e->batch * e->channels * pixels_of(e);
}

/* A GPU takes its widest vectors, and splits its sums, only for large and even tensors. So those
 * make up some of its cases: they are dense, and mostly of 16 bits and of one layout. */
static enum { UNEVEN, EVEN_NCHW, EVEN_NHWC } case_kind;

static cvy_extent draw_extent(const cvy_device *d, cvy_random *r)
{
    static const cvy_extent large[] = {{2, 40, {1, 100, 136}}, {1, 8, {3, 8, 6000}},
                                       {3, 600, {1, 8, 75}},   {3, 96, {1, 14, 14}},
                                       {2, 64, {1, 8, 24}},    {1, 136, {2, 4, 8}}};
    const bool even = d->kind == CONVOY_DEVICE_CUDA && cvy_one_in(r, 5);
    case_kind = !even ? UNEVEN : cvy_one_in(r, 2) ? EVEN_NCHW : EVEN_NHWC;
    if (even)
        return CVY_RANDOM_OF(r, large);
    static const int64_t channels[] = {1, 2, 3, 7, 16, 24, 33, 64, 96, 130, 600};
    static const int64_t widths[] = {1, 1, 3, 7, 16, 19, 64, 131, 700, 5000};
    const int64_t most = cvy_one_in(r, 12) ? MOST_ELEMENTS : MOST_ELEMENTS / 25;
    for (;;) {
        const cvy_extent e = {
            cvy_random_in(r, 1, 3),
            CVY_RANDOM_OF(r, channels),
            {cvy_random_in(r, 1, 2), cvy_random_in(r, 1, 5), CVY_RANDOM_OF(r, widths)}};
        if (elements_of(&e) <= most && (most < MOST_ELEMENTS || elements_of(&e) > most / 2))
            return e;
    }
}

/* Elements are numbered in the order N, C, D, H, W. */
static int64_t place(const cvy_tensor *t, const cvy_extent *e, int64_t i)
{
    int64_t at = 0;
    for (int axis = CVY_W; axis >= 0; i /= e->size[axis--])
        at += i % e->size[axis] * t->strides.axis[axis];
    return at + i % e->channels * t->strides.channel + i / e->channels * t->strides.image;
}

static double get(const cvy_tensor *t, const cvy_extent *e, int64_t i)
{
    return cvy_load(t->data, t->dtype, place(t, e, i));
}

static size_t bytes_of(const cvy_tensor *t, const cvy_extent *e)
{
    return (size_t)((place(t, e, elements_of(e) - 1) + 1) * cvy_element_bytes(t->dtype));
}

/* Either layout, perhaps with gaps and, with `repeats`, strides of 0. Values are mean + [-4, 4]. */
static cvy_tensor draw_tensor(cvy_random *r, const cvy_extent *e, bool repeats, float mean)
{
    static const int orders[2][5] = {{4, 3, 2, 1, 0}, {1, 4, 3, 2, 0}};
    cvy_tensor t = {.dtype = cvy_one_in(r, 4) ? (convoy_dtype)cvy_random_in(r, 1, 2) : CONVOY_F32};
    cvy_strides *s = &t.strides;
    int64_t *const strides[] = {&s->image, &s->channel, s->axis, s->axis + 1, s->axis + 2};
    const int64_t sizes[] = {e->batch, e->channels, e->size[0], e->size[1], e->size[2]};
    const int *order = orders[cvy_random_in(r, 0, 1)];
    const bool gaps = cvy_one_in(r, 3) && case_kind == UNEVEN;
    if (case_kind != UNEVEN && !cvy_one_in(r, 6))
        order = orders[case_kind == EVEN_NHWC];
    if (case_kind != UNEVEN && !cvy_one_in(r, 6))
        t.dtype = cvy_one_in(r, 2) ? CONVOY_F16 : CONVOY_BF16;
    repeats = repeats && cvy_one_in(r, 4);
    int64_t stride = gaps && cvy_one_in(r, 3) ? 2 : 1;
    for (int i = 0; i < 5; i++)
        if (!repeats || cvy_one_in(r, 2)) {
            *strides[order[i]] = stride;
            stride = stride * sizes[order[i]] + (gaps ? cvy_random_in(r, 0, 1) : 0);
        }
    t.data = memset(malloc(bytes_of(&t, e)), UNTOUCHED, bytes_of(&t, e));
    for (int64_t i = 0; i < elements_of(e); i++)
        cvy_store(t.data, t.dtype, place(&t, e, i), mean + 4 * uniform(r));
    return t;
}

static cvy_tensor copy_of(cvy_tensor t, const cvy_extent *e)
{
    t.data = memcpy(malloc(bytes_of(&t, e)), t.data, bytes_of(&t, e));
    return t;
}

static void lend_tensor(const cvy_device *d, cvy_tensor *t, const cvy_extent *e)
{
    t->data = lend(d, t->data, bytes_of(t, e));
}

static void lend_terms(const cvy_device *d, const float **scale, const float **bias,
                       const float **slope)
{
    *scale = lend(d, *scale, MOST_TERMS * sizeof(float));
    *bias = lend(d, *bias, MOST_TERMS * sizeof(float));
    *slope = lend(d, *slope, MOST_TERMS * sizeof(float));
}

static const float *draw_terms(cvy_random *r, float terms[MOST_TERMS])
{
    for (int i = 0; i < MOST_TERMS; i++)
        terms[i] = 2 * uniform(r);
    return terms;
}

static cvy_epilogue draw_epilogue(cvy_random *r)
{
    if (cvy_one_in(r, 5))
        return (cvy_epilogue){0};
    cvy_epilogue e = {.alpha = 0.3f, .clip_min = -1, .clip_max = 2.5f};
    e.scale = cvy_one_in(r, 2);
    e.bias = cvy_one_in(r, 2);
    e.act = (convoy_act)cvy_random_in(r, 0, CONVOY_ACT_CLIP);
    return e;
}

static double activate(const cvy_epilogue *e, double v, double slope)
{
    const double ramp = fmin(fmax(v / 6 + 0.5, 0), 1);
    /* clang-format off */
    switch (e->act) {
    case CONVOY_ACT_NONE:        break;
    case CONVOY_ACT_RELU:        return fmax(v, 0);
    case CONVOY_ACT_RELU6:       return fmin(fmax(v, 0), 6);
    case CONVOY_ACT_CLIP:        return fmin(fmax(v, e->clip_min), e->clip_max);
    case CONVOY_ACT_LEAKY_RELU:  return v < 0 ? v * e->alpha : v;
    case CONVOY_ACT_PRELU:       return v < 0 ? v * slope : v;
    case CONVOY_ACT_GELU:        return v * erfc(-v * M_SQRT1_2) / 2;
    case CONVOY_ACT_SILU:        return v / (1 + exp(-v));
    case CONVOY_ACT_SIGMOID:     return 1 / (1 + exp(-v));
    case CONVOY_ACT_TANH:        return tanh(v);
    case CONVOY_ACT_GELU_TANH:   return v * (1 + tanh(sqrt(M_2_PI) * (v + 0.044715 * v * v * v))) / 2;
    case CONVOY_ACT_HARDSWISH:   return v * ramp;
    case CONVOY_ACT_HARDSIGMOID: return ramp;
    case CONVOY_ACT_ELU:         return v < 0 ? e->alpha * expm1(v) : v;
    case CONVOY_ACT_MISH:        return v * tanh(log1p(exp(v)));
    }
    /* clang-format on */
    return v;
}

/* Within `roundings` of f32 at the size of the terms, and one rounding to the type. */
static void expect_near(double got, double exact, double terms, int roundings, convoy_dtype dtype,
                        int number)
{
    const double stored = dtype == CONVOY_F32 ? 0x1p-24 : dtype == CONVOY_F16 ? 0x1p-11 : 0x1p-8;
    if (!(fabs(got - exact) <= roundings * 0x1p-24 * terms + stored * fabs(exact)))
        fail_msg("case %d: %.9g, not %.9g", number, got, exact);
}

/* y has the same bits as `twin`, and differs from `before` in its elements alone. Frees those two.
 */
static void expect_twins(const cvy_tensor *y, cvy_tensor twin, cvy_tensor before,
                         const cvy_extent *e)
{
    const int64_t size = cvy_element_bytes(y->dtype);
    for (int64_t i = 0; i < elements_of(e); i++) {
        const int64_t at = place(y, e, i) * size;
        memcpy((char *)before.data + at, (char *)y->data + at, (size_t)size);
    }
    assert_true(memcmp(y->data, before.data, bytes_of(y, e)) == 0);
    assert_true(memcmp(y->data, twin.data, bytes_of(y, e)) == 0);
    free(twin.data);
    free(before.data);
}

static void elementwise_follows_its_formula(void **state)
{
    cvy_device d = device_or_skip(state);
    static float terms[3][MOST_TERMS];
    cvy_random r = {1};
    for (int n = 0; n < 2 * CASES; n++) {
        cvy_elementwise op = {draw_extent(&d, &r), .scale = draw_terms(&r, terms[0])};
        const cvy_extent *e = &op.extent;
        op.epilogue = draw_epilogue(&r);
        op.bias = draw_terms(&r, terms[1]);
        op.slope = draw_terms(&r, terms[2]);
        op.image_stride = cvy_one_in(&r, 2) ? e->channels : 0;
        op.y = draw_tensor(&r, e, false, 0);
        const int in_place = (int)cvy_random_in(&r, 0, 9);
        op.x = in_place == 0 ? copy_of(op.y, e) : draw_tensor(&r, e, true, 0);
        if (cvy_one_in(&r, 4))
            op.factor = in_place == 1 ? copy_of(op.y, e) : draw_tensor(&r, e, true, 0);
        if ((op.epilogue.residual = cvy_one_in(&r, 3)))
            op.residual = in_place == 2 ? copy_of(op.y, e) : draw_tensor(&r, e, true, 0);
        const cvy_tensor before = copy_of(op.y, e), twin = copy_of(op.y, e);
        for (d.pool.threads = 1; d.pool.threads <= 3; d.pool.threads += 2) {
            cvy_elementwise run = op;
            run.y = d.pool.threads == 1 ? op.y : twin;
            cvy_tensor *const inputs[] = {&run.x, &run.factor, &run.residual};
            if (in_place < 3 && inputs[in_place]->data)
                *inputs[in_place] = run.y;
            for (int i = 0; i < 3; i++)
                lend_tensor(&d, inputs[i], e);
            lend_tensor(&d, &run.y, e);
            lend_terms(&d, &run.scale, &run.bias, &run.slope);
            conclude(&d, d.ops->tensor->elementwise(&d, &run, NULL, &why));
        }
        for (int64_t i = 0; i < elements_of(e); i++) {
            const int64_t c = i / pixels_of(e) % e->channels;
            const int64_t term = i / pixels_of(e) / e->channels * op.image_stride + c;
            const double scaled = get(&op.x, e, i) * (op.epilogue.scale ? op.scale[term] : 1);
            const double bias = op.epilogue.bias ? op.bias[term] : 0;
            const double factor = op.factor.data ? get(&op.factor, e, i) : 1;
            const double residual = op.epilogue.residual ? get(&op.residual, e, i) : 0;
            expect_near(get(&op.y, e, i),
                        activate(&op.epilogue, (scaled + bias) * factor + residual, op.slope[c]),
                        (fabs(scaled) + fabs(bias)) * fabs(factor) + fabs(residual) + 1, 8,
                        op.y.dtype, n);
        }
        expect_twins(&op.y, twin, before, e);
        free(op.x.data), free(op.factor.data), free(op.residual.data), free(op.y.data);
    }
}

/* Of `count` elements, `step` apart in their numbering. */
static void exact_moments(const cvy_tensor *x, const cvy_extent *e, int64_t first, int64_t step,
                          int64_t count, double *mean, double *variance)
{
    *mean = *variance = 0;
    for (int64_t i = 0; i < count; i++)
        *mean += get(x, e, first + i * step);
    *mean /= (double)count;
    for (int64_t i = 0; i < count; i++)
        *variance += pow(get(x, e, first + i * step) - *mean, 2) / (double)count;
}

static void a_large_mean_costs_the_variance_nothing(void **state)
{
    cvy_device d = device_or_skip(state);
    const cvy_tensor_ops *ops = d.ops->tensor;
    static float statistics[2][2 * MOST_TERMS];
    cvy_random r = {2};
    for (int n = 0; n < CASES; n++) {
        cvy_moments op = {.extent = draw_extent(&d, &r)};
        const cvy_extent *e = &op.extent;
        op.x = draw_tensor(&r, e, true, n % 2 ? 30000 : 0);
        if (n % 3 == 0) /* a first value far from the others */
            cvy_store(op.x.data, op.x.dtype, 0, -9000);
        op.workspace = malloc(ops->moments_workspace(e));
        for (int turn = 0; turn < 2; turn++) {
            d.pool.threads = 1 + 2 * turn;
            op.statistics = statistics[turn];
            cvy_moments run = op;
            lend_tensor(&d, &run.x, e);
            run.statistics = lend(&d, op.statistics, sizeof *statistics);
            run.workspace = lend(&d, op.workspace, ops->moments_workspace(e));
            conclude(&d, ops->moments(&d, &run, NULL, &why));
        }
        assert_memory_equal(statistics[0], statistics[1], sizeof *statistics);
        for (int64_t i = 0; i < e->batch * e->channels; i++) {
            double mean, variance;
            exact_moments(&op.x, e, i * pixels_of(e), 1, pixels_of(e), &mean, &variance);
            expect_near(op.statistics[2 * i], mean, sqrt(variance), 32, CONVOY_F32, n);
            expect_near(op.statistics[2 * i + 1], variance, variance + 1e-9, 64, CONVOY_F32, n);
        }
        free(op.x.data), free(op.workspace);
    }
}

static void channel_norm_follows_its_formula(void **state)
{
    cvy_device d = device_or_skip(state);
    static float terms[3][MOST_TERMS];
    cvy_random r = {3};
    for (int n = 0; n < CASES; n++) {
        cvy_channel_norm op = {draw_extent(&d, &r), .centred = n % 3 != 0, .epsilon = 1e-5f};
        const cvy_extent *e = &op.extent;
        op.epilogue = draw_epilogue(&r);
        op.epilogue.act = n % 5 < 3 ? CONVOY_ACT_NONE : op.epilogue.act;
        op.scale = draw_terms(&r, terms[0]);
        op.bias = draw_terms(&r, terms[1]);
        op.slope = draw_terms(&r, terms[2]);
        const bool in_place = n % 4 == 0;
        op.x = draw_tensor(&r, e, !in_place, n % 7 < 3 ? 30000 : 0);
        op.y = in_place ? copy_of(op.x, e) : draw_tensor(&r, e, false, 0);
        const cvy_tensor before = copy_of(op.y, e), twin = copy_of(op.y, e);
        for (d.pool.threads = 1; d.pool.threads <= 3; d.pool.threads += 2) {
            cvy_channel_norm run = op;
            run.y = d.pool.threads == 1 ? op.y : twin;
            run.x = in_place ? run.y : op.x;
            lend_tensor(&d, &run.x, e);
            lend_tensor(&d, &run.y, e);
            lend_terms(&d, &run.scale, &run.bias, &run.slope);
            conclude(&d, d.ops->tensor->channel_norm(&d, &run, NULL, &why));
        }
        const int64_t pixels = pixels_of(e);
        for (int64_t pixel = 0; pixel < e->batch * pixels; pixel++) {
            const int64_t first = pixel / pixels * e->channels * pixels + pixel % pixels;
            double mean, variance;
            exact_moments(&op.x, e, first, pixels, e->channels, &mean, &variance);
            const double gain = 1 / sqrt(variance + (op.centred ? 0 : mean * mean) + op.epsilon);
            for (int64_t c = 0, i = first; c < e->channels; c++, i += pixels) {
                const double scaled = (get(&op.x, e, i) - (op.centred ? mean : 0)) * gain *
                                      (op.epilogue.scale ? op.scale[c] : 1);
                const double v = scaled + (op.epilogue.bias ? op.bias[c] : 0);
                expect_near(get(&op.y, e, i), activate(&op.epilogue, v, op.slope[c]),
                            fabs(scaled) + 2, 32, op.y.dtype, n);
            }
        }
        expect_twins(&op.y, twin, before, e);
        free(op.x.data), free(op.y.data);
    }
}

static void find_norm_factors(const cvy_device *d, cvy_norm_factors op)
{
    const size_t of_image = (size_t)op.channels * sizeof(float), all = (size_t)op.batch * of_image;
    op.statistics = lend(d, op.statistics, 2 * all);
    op.gamma = lend(d, op.gamma, of_image);
    op.beta = lend(d, op.beta, of_image);
    op.scale = lend(d, op.scale, all);
    op.bias = lend(d, op.bias, all);
    conclude(d, d->ops->tensor->norm_factors(d, &op, NULL, &why));
}

static void norm_factors_pool_each_group(void **state)
{
    const cvy_device d = device_or_skip(state);
    /* The groups have means of 2 and 10, and variances of 3 and 15. */
    float statistics[] = {1, 1, 3, 3, 10, 10, 10, 20}, gamma[] = {1, 2, 3, 4};
    float beta[] = {5, 6, 7, 8};
    float scale[4] = {0}, bias[4] = {0};
    cvy_norm_factors op = {1, 4, 2, statistics, gamma, beta, 1, scale, bias};
    find_norm_factors(&d, op);
    assert_memory_equal(scale, ((float[]){0.5f, 1, 0.75f, 1}), sizeof scale);
    assert_memory_equal(bias, ((float[]){4, 4, -0.5f, -2}), sizeof bias);
    op = (cvy_norm_factors){2, 2, 1, statistics, NULL, NULL, 1, scale, bias};
    find_norm_factors(&d, op);
    assert_memory_equal(scale, ((float[]){0.5f, 0.5f, 0.25f, 0.25f}), sizeof scale);
    assert_memory_equal(bias, ((float[]){-1, -1, -2.5f, -2.5f}), sizeof bias);
}

static void formulas_run_on_a_stack(void **state)
{
    const cvy_device d = device_or_skip(state);
    enum { FORMULAS = 45 }; /* more than one launch takes */
    float a[] = {3, 15}, b = 8, results[FORMULAS][2] = {0};
    uint16_t c[] = {cvy_to_bf16(2), cvy_to_bf16(-3)};
    const cvy_formula f = {/* (c - b / sqrt(a + 1)) * number */
                           lend(&d, results, sizeof results),
                           2,
                           10,
                           {2, 1, 0, 3, CVY_STEP_ADD, CVY_STEP_SQRT, CVY_STEP_DIVIDE,
                            CVY_STEP_SUBTRACT, 4, CVY_STEP_MULTIPLY},
                           {{lend(&d, a, sizeof a), 0, CONVOY_F32, 1},
                            {lend(&d, &b, sizeof b), 0, CONVOY_F32, 0},
                            {lend(&d, c, sizeof c), 0, CONVOY_BF16, 1},
                            {.number = 1}}};
    cvy_formula formulas[FORMULAS];
    for (int i = 0; i < FORMULAS; i++) {
        formulas[i] = f;
        formulas[i].result += 2 * i;
        formulas[i].operands[4].number = (float)(i + 1);
    }
    conclude(&d, d.ops->tensor->fold(&d, formulas, FORMULAS, NULL, &why));
    for (int i = 0; i < FORMULAS; i++)
        assert_memory_equal(results[i], ((float[]){-2.0f * (i + 1), -5.0f * (i + 1)}),
                            sizeof *results);
}

#define ON_GPU(test)                                                                               \
    {                                                                                              \
#test " (GPU)", test, NULL, NULL, NULL                                                     \
    }
#define EVERYWHERE(test) AT_EACH_ISA(test), ON_GPU(test)

int main(void)
{
    const struct CMUnitTest tests[] = {EVERYWHERE(elementwise_follows_its_formula),
                                       EVERYWHERE(a_large_mean_costs_the_variance_nothing),
                                       EVERYWHERE(channel_norm_follows_its_formula),
                                       EVERYWHERE(norm_factors_pool_each_group),
                                       EVERYWHERE(formulas_run_on_a_stack)};
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    convoy_context_destroy(gpu);
    return failures;
}
