/* Draws problems from families that each reach a kind of solver, then varies every other key. */
#include "check/generate.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "check/quantized.h"

enum { DEFAULT_PRODUCTS = 4000000, FEWEST_PRODUCTS = 2000, PRODUCTS_PER_ELEMENT = 48 };

typedef struct {
    cvy_random random;
    convoy_problem p;
    int64_t in_channels, out_channels; /* of one group */
    int64_t kernel[CONVOY_MAX_RANK];
} draft;

static int64_t between(draft *d, int64_t low, int64_t high)
{
    return cvy_random_in(&d->random, low, high);
}

static bool one_in(draft *d, int64_t n)
{
    return cvy_one_in(&d->random, n);
}

/* Below, at and above the widths of vectors and tiles. */
static int64_t some_channels(draft *d)
{
    static const int64_t widths[] = {8, 16, 16, 24, 32, 32, 48, 64, 64, 96, 128, 128, 256};
    static const int64_t offsets[] = {0, 0, 0, 0, 0, -1, 1, -3, 2, 4, 8};
    if (one_in(d, 4))
        return between(d, 1, 20);
    const int64_t width = CVY_RANDOM_OF(&d->random, widths);
    return width + CVY_RANDOM_OF(&d->random, offsets);
}

/* Mostly one value for all axes. */
static void per_axis(draft *d, int64_t *values, int64_t low, int64_t high)
{
    const bool alike = !one_in(d, 3);
    for (int a = 0; a < d->p.rank; a++)
        values[a] = a > 0 && alike ? values[0] : between(d, low, high);
}

static void sometimes_spaced(draft *d, int64_t odds)
{
    if (one_in(d, odds))
        per_axis(d, d->p.stride, 1, one_in(d, 3) ? 4 : 2);
    if (one_in(d, 2 * odds))
        per_axis(d, d->p.dilation, 1, one_in(d, 3) ? 5 : 2);
}

static void general(draft *d)
{
    per_axis(d, d->kernel, 1, d->p.rank == 3 ? 4 : 7);
    sometimes_spaced(d, 2);
    if (one_in(d, 4))
        d->p.groups = between(d, 2, 4);
}

static void dense3(draft *d)
{
    per_axis(d, d->kernel, 3, 3);
    sometimes_spaced(d, 6);
}

static void pointwise(draft *d)
{
    per_axis(d, d->kernel, 1, 1);
    sometimes_spaced(d, 6);
    if (one_in(d, 8))
        d->in_channels = between(d, 300, 1100);
}

static void long1d(draft *d)
{
    d->p.rank = 1;
    d->kernel[0] = one_in(d, 4) ? between(d, 12, 70) : between(d, 2, 11);
    sometimes_spaced(d, 4);
}

static void depthwise(draft *d)
{
    static const int64_t sizes[] = {3, 3, 3, 3, 5, 5, 7, 7, 2, 4, 9, 13, 31};
    const int64_t size = CVY_RANDOM_OF(&d->random, sizes);
    d->p.groups = d->in_channels;
    d->in_channels = 1;
    d->out_channels = one_in(d, 5) ? between(d, 2, 4) : 1;
    per_axis(d, d->kernel, one_in(d, 5) ? 1 : size, size);
    sometimes_spaced(d, 3);
}

static void narrow(draft *d)
{
    d->p.groups = one_in(d, 2) ? 1 << between(d, 1, 5) : between(d, 2, 20);
    d->in_channels = one_in(d, 4) ? between(d, 2, 16) : 1 << between(d, 1, 4);
    d->out_channels = one_in(d, 4) ? between(d, 1, 16) : d->in_channels;
    per_axis(d, d->kernel, one_in(d, 2) ? 3 : 1, one_in(d, 3) ? 5 : 3);
    sometimes_spaced(d, 3);
}

static void stem(draft *d)
{
    const bool patches = one_in(d, 4);
    d->in_channels = between(d, 1, 4);
    per_axis(d, d->kernel, 2, patches ? 16 : 7);
    sometimes_spaced(d, 2);
    for (int a = 0; patches && a < d->p.rank; a++)
        d->p.stride[a] = d->kernel[a];
}

static void head(draft *d)
{
    general(d);
    d->out_channels = between(d, 1, 4);
}

static void transposed(draft *d)
{
    void (*const bases[])(draft *) = {general, general, general, dense3, depthwise, narrow, head};
    CVY_RANDOM_OF(&d->random, bases)(d);
    d->p.op = CONVOY_OP_TRANSPOSED;
    per_axis(d, d->p.stride, one_in(d, 2) ? 2 : 1, one_in(d, 3) ? 5 : 2);
    const bool upsampling = one_in(d, 3);
    for (int a = 0; a < d->p.rank; a++) {
        if (upsampling)
            d->kernel[a] = d->p.stride[a] * between(d, 1, 2);
        if (one_in(d, 3))
            d->p.output_padding[a] = between(d, 0, cvy_max(d->p.stride[a], d->p.dilation[a]) - 1);
    }
}

static void pooling(draft *d)
{
    d->p.op = one_in(d, 2) ? CONVOY_OP_MAXPOOL : CONVOY_OP_AVGPOOL;
    d->p.groups = d->in_channels;
    d->in_channels = d->out_channels = 1;
    per_axis(d, d->kernel, one_in(d, 4) ? 1 : 2, one_in(d, 3) ? 9 : 3);
    per_axis(d, d->p.stride, 1, one_in(d, 4) ? 4 : 2);
    if (one_in(d, 6))
        per_axis(d, d->p.dilation, 1, 3);
    d->p.ceil_mode = one_in(d, 3);
    d->p.count_pad = d->p.op == CONVOY_OP_AVGPOOL && one_in(d, 2);
}

static const struct {
    const char *name;
    void (*draw)(draft *d);
} families[] = {
    {"general", general}, {"general", general},       {"dense3", dense3},
    {"dense3", dense3},   {"pointwise", pointwise},   {"long1d", long1d},
    {"narrow", narrow},   {"depthwise", depthwise},   {"depthwise", depthwise},
    {"stem", stem},       {"transposed", transposed}, {"transposed", transposed},
    {"head", head},       {"pooling", pooling},       {"pooling", pooling},
};

static void draw_sizes(draft *d)
{
    static const int64_t longest[] = {700, 72, 20};
    convoy_problem *p = &d->p;
    const bool pools = cvy_is_pooling(p->op), up = p->op == CONVOY_OP_TRANSPOSED;
    const bool global = pools && one_in(d, 6);
    const int64_t manner = global ? 0 : between(d, 0, 5); /* of padding */
    p->x[0] = one_in(d, 2) ? 1 : between(d, 2, one_in(d, 4) ? 9 : 3);
    p->x[1] = p->groups * d->in_channels;
    p->padding = CONVOY_PADDING_UNEVEN;
    for (int a = 0; a < p->rank; a++) {
        const int64_t size = between(d, 1, longest[p->rank - 1] / (one_in(d, 2) ? 4 : 1));
        p->x[2 + a] = one_in(d, 4) ? cvy_round_up(size, 8) : size;
        if (global)
            d->kernel[a] = p->x[2 + a], p->dilation[a] = 1;
        const int64_t extent = (d->kernel[a] - 1) * p->dilation[a];
        p->pad[a] = manner == 0 ? 0 : manner < 4 ? extent / 2 : between(d, 0, extent + 1);
        p->pad_end[a] = manner == 5 ? between(d, 0, extent + 1) : p->pad[a];
        (pools ? p->kernel : p->w + 2)[a] = d->kernel[a];
    }
    if (pools) {
        p->groups = 1;
        return;
    }
    p->w[0] = p->groups * (up ? d->in_channels : d->out_channels);
    p->w[1] = up ? d->out_channels : d->in_channels;
    p->flip = one_in(d, 6);
    p->w_layout = one_in(d, 3) ? (convoy_w_layout)between(d, 1, 2) : CONVOY_W_OIHW;
    if (!up && one_in(d, 5))
        p->pad_mode = (convoy_pad_mode)between(d, CONVOY_PAD_REFLECT, CONVOY_PAD_SYMMETRIC);
}

static void draw_keys(draft *d)
{
    static const convoy_math maths[] = {CONVOY_MATH_FP32, CONVOY_MATH_FP32, CONVOY_MATH_DIRECT,
                                        CONVOY_MATH_TF32};
    convoy_problem *p = &d->p;
    p->dtype = one_in(d, 3) ? (convoy_dtype)between(d, CONVOY_F16, CONVOY_BF16) : CONVOY_F32;
    p->math = CVY_RANDOM_OF(&d->random, maths);
    p->layout = (convoy_layout)between(d, CONVOY_LAYOUT_NCHW, CONVOY_LAYOUT_NHWC);
    if (one_in(d, 6))
        p->y_layout = (convoy_layout)between(d, CONVOY_LAYOUT_NCHW, CONVOY_LAYOUT_NHWC);
    if (p->pass != CONVOY_PASS_Y) {
        p->bias = p->pass == CONVOY_PASS_DW && one_in(d, 2);
        return;
    }
    if (cvy_is_pooling(p->op) ? !one_in(d, 4) : one_in(d, 4))
        return;
    p->scale = one_in(d, 2);
    p->bias = !one_in(d, 3);
    p->residual = one_in(d, 3);
    p->act = one_in(d, 3) ? CONVOY_ACT_RELU : (convoy_act)between(d, 0, CONVOY_ACT_MISH);
    if (cvy_act_has_alpha(p->act) && one_in(d, 2))
        p->alpha = one_in(d, 4) ? 1.5f : 0.2f;
}

static void draw_prologue(draft *d)
{
    convoy_problem *p = &d->p;
    p->pre_scale = !one_in(d, 4);
    p->pre_bias = !one_in(d, 4);
    p->pre_per_image = (p->pre_scale || p->pre_bias) && one_in(d, 2);
    const int64_t first = p->pre_scale || p->pre_bias ? CONVOY_ACT_NONE : CONVOY_ACT_RELU;
    p->pre_act = one_in(d, 2) ? one_in(d, 2) ? CONVOY_ACT_RELU : CONVOY_ACT_SILU
                              : (convoy_act)between(d, first, CONVOY_ACT_MISH);
    if (cvy_act_has_alpha(p->pre_act) && one_in(d, 2))
        p->pre_alpha = 0.2f;
}

/* Mostly one feature, so that a solver that lacks the others still meets it. */
static void draw_fusions(draft *d, bool act_only)
{
    enum { ACT = 1, PROLOGUE = 2, STATISTICS = 4 };
    static const float lows[] = {-INFINITY, -1, -0.25f, 0}, highs[] = {0, 0.5f, 1, INFINITY};
    convoy_problem *p = &d->p;
    const int64_t features = act_only       ? ACT
                             : one_in(d, 4) ? between(d, 1, 7)
                                            : 1 << between(d, 0, 2);
    if (features & ACT) {
        p->alpha = 0;
        p->act = one_in(d, 2) ? CONVOY_ACT_PRELU : CONVOY_ACT_CLIP;
    }
    if (p->act == CONVOY_ACT_CLIP) {
        p->clip_min = CVY_RANDOM_OF(&d->random, lows);
        p->clip_max = CVY_RANDOM_OF(&d->random, highs);
    }
    if (features & PROLOGUE)
        draw_prologue(d);
    p->statistics = (features & STATISTICS) != 0;
}

/* A slice or crop of a larger tensor; rarely also spaced out, reordered or broadcast. */
static void draw_view(draft *d, cvy_role role, int64_t *strides)
{
    const cvy_view view = cvy_view_of(&d->p, role);
    int order[CONVOY_MAX_DIMS];
    cvy_memory_order(&d->p, role == CVY_RESIDUAL ? CVY_Y : role, order);
    if (one_in(d, 5)) {
        const int64_t i = between(d, 0, view.dims - 1), j = between(d, 0, view.dims - 1);
        const int axis = order[i];
        order[i] = order[j];
        order[j] = axis;
    }
    int64_t stride = one_in(d, 6) ? between(d, 2, 3) : 1;
    for (int i = view.dims - 1; i >= 0; i--) {
        const int axis = order[i];
        strides[axis] = role != cvy_result_role(d->p.pass) && one_in(d, 12) ? 0 : stride;
        stride *= view.size[axis];
        if (one_in(d, 3))
            stride += strides[axis] * (one_in(d, 2) ? 8 : between(d, 1, 3));
    }
}

static double work(const draft *d, const convoy_problem *normal)
{
    const cvy_view x = cvy_view_of(normal, CVY_X), y = cvy_view_of(normal, CVY_Y);
    const cvy_view w = cvy_view_of(normal, CVY_W_TENSOR);
    const bool up = normal->op == CONVOY_OP_TRANSPOSED;
    double products = (double)cvy_view_elements(up ? &x : &y);
    products *= (double)(up ? d->out_channels : d->in_channels);
    for (int a = 0; a < normal->rank; a++)
        products *= (double)d->kernel[a];
    /* The reference and the checks spend far longer on an element than a kernel on a product. */
    return products +
           PRODUCTS_PER_ELEMENT *
               (double)cvy_view_elements(normal->pass == CONVOY_PASS_DX ? &x : &y) +
           4.0 * (double)(cvy_view_elements(&x) + cvy_view_elements(&w));
}

/* Shortens axes until the work fits. False if the problem stops being valid first. */
static bool fit(draft *d, double products)
{
    cvy_reason why;
    convoy_problem normal;
    while (cvy_normalise(&d->p, &normal, &why) == CONVOY_OK) {
        if (work(d, &normal) <= products) {
            d->p = normal;
            return true;
        }
        const int64_t axis = between(d, 1, d->p.rank + 1);
        int64_t *size = &d->p.x[axis == 1 ? 0 : axis];
        if (*size == 1 && one_in(d, 8))
            return false;
        *size = cvy_max(*size * 3 / 4, 1);
    }
    return false;
}

convoy_problem cvy_random_problem(uint64_t seed, int64_t index, int64_t products)
{
    return cvy_draw_problem(CVY_DRAW_PLAIN, seed, index, products);
}

convoy_problem cvy_draw_problem(cvy_draw draw, uint64_t seed, int64_t index, int64_t products)
{
    static const cvy_draw mix[] = {CVY_DRAW_PLAIN, CVY_DRAW_PLAIN, CVY_DRAW_PLAIN, CVY_DRAW_FUSED,
                                   CVY_DRAW_FUSED, CVY_DRAW_DX,    CVY_DRAW_DW};
    static const int ranks[] = {1, 2, 2, 2, 2, 3};
    cvy_random random = cvy_random_stream(seed, (uint64_t)index);
    if (draw == CVY_DRAW_ANY)
        draw = CVY_RANDOM_OF(&random, mix);
    int64_t family;
    do
        family = cvy_random_in(&random, 0, CVY_COUNT(families) - 1);
    while (draw == CVY_DRAW_DW && families[family].draw == pooling);
    products = products > 0 ? cvy_max(products, FEWEST_PRODUCTS) : DEFAULT_PRODUCTS;
    for (;;) {
        draft d = {.random = {cvy_random_bits(&random)}, .p = {.size = sizeof d.p, .groups = 1}};
        d.p.rank = CVY_RANDOM_OF(&d.random, ranks);
        d.in_channels = some_channels(&d);
        d.out_channels = one_in(&d, 4) ? d.in_channels : some_channels(&d);
        for (int a = 0; a < CONVOY_MAX_RANK; a++)
            d.p.stride[a] = d.p.dilation[a] = 1;
        families[family].draw(&d);
        for (int a = d.p.rank; a < CONVOY_MAX_RANK; a++)
            d.p.stride[a] = d.p.dilation[a] = 0;
        draw_sizes(&d);
        d.p.pass = draw == CVY_DRAW_DX   ? CONVOY_PASS_DX
                   : draw == CVY_DRAW_DW ? CONVOY_PASS_DW
                                         : CONVOY_PASS_Y;
        draw_keys(&d);
        if (draw == CVY_DRAW_FUSED || (draw == CVY_DRAW_QUANTIZED && one_in(&d, 6)))
            draw_fusions(&d, draw == CVY_DRAW_QUANTIZED);
        if (draw == CVY_DRAW_QUANTIZED)
            cvy_draw_quantization(&d.p, &d.random);
        if (!fit(&d, (double)products))
            continue;
        convoy_problem viewed = d.p, normal;
        if (one_in(&d, 7))
            draw_view(&d, CVY_X, viewed.x_strides);
        if (one_in(&d, 7))
            draw_view(&d, CVY_Y, viewed.y_strides);
        if (viewed.residual && one_in(&d, 4))
            draw_view(&d, CVY_RESIDUAL, viewed.residual_strides);
        (void)snprintf(viewed.name, sizeof viewed.name, "%s.%" PRId64, families[family].name,
                       index);
        cvy_reason why;
        if (cvy_normalise(&viewed, &normal, &why) == CONVOY_OK)
            return normal;
    }
}
