/* Each kind is a habit of real data that a transform or a shared scale factor can spoil. */
#include "check/uneven.h"

#include <stdlib.h>

#include "check/sample.h"
#include "core/element.h"

enum { SPARSE_FILLS = 4, LARGEST_INTEGER = 2047, LARGEST_BF16_INTEGER = 255 };

#define NETCDF_FILL 9.96921e36f
#define F16_OUTLIER 1024.0f /* its sums still fit in f16 */

typedef struct {
    cvy_data *data;
    void *x, *w; /* what stands for them */
    cvy_reference r;
    cvy_random *random;
    bool f16, pools;
} canvas;

typedef struct {
    cvy_point low, size;
} box;

/* Elements become uniform between `low` and `high`, both included if they are to be integers. */
typedef struct {
    double low, high;
    bool integers;
} range;

static range constant(double value)
{
    return (range){value, value, false};
}

static range signed_up_to(double peak)
{
    return (range){-peak, peak, false};
}

static box whole(const cvy_view *view)
{
    box b = {0};
    memcpy(b.size.at, view->size, sizeof b.size.at);
    return b;
}

static box slice(box b, int axis, int64_t first, int64_t count)
{
    b.low.at[axis] = first;
    b.size.at[axis] = count;
    return b;
}

/* The part of a view that a box covers; *origin is the offset of its first element. */
static cvy_view part_of(const cvy_view *view, const box *b, int64_t *origin)
{
    cvy_view part = *view;
    memcpy(part.size, b->size.at, sizeof part.size);
    *origin = cvy_point_offset(view, &b->low);
    return part;
}

/* It never reads the tensor, since a broadcast element may be met more than once. */
static void paint(canvas *c, void *tensor, const cvy_view *view, box b, range values)
{
    int64_t origin;
    const cvy_view part = part_of(view, &b, &origin);
    const int last = part.dims - 1;
    const int64_t elements = cvy_view_elements(&part);
    const double width = values.high - values.low + values.integers;
    for (int64_t row = 0; row < elements; row += part.size[last]) {
        const cvy_point start = cvy_point_at(&part, row);
        const int64_t first = origin + cvy_point_offset(&part, &start);
        for (int64_t i = 0; i < part.size[last]; i++) {
            const double v =
                values.low + width * 0x1p-53 * (double)(cvy_random_bits(c->random) >> 11);
            cvy_store(tensor, c->r.problem.dtype, first + i * part.stride[last],
                      (float)(values.integers ? floor(v) : v));
        }
    }
}

static void paint_x(canvas *c, box b, range values)
{
    paint(c, c->x, &c->r.x, b, values);
}

static void scale_w(canvas *c, box b, int exponent)
{
    int64_t origin;
    cvy_view part = part_of(&c->r.w, &b, &origin);
    for (int d = 0; d < part.dims; d++)
        part.size[d] = part.stride[d] ? part.size[d] : 1; /* dy may be broadcast */
    const convoy_dtype dtype = c->r.problem.dtype;
    for (int64_t i = 0, elements = c->pools ? 0 : cvy_view_elements(&part); i < elements; i++) {
        const cvy_point point = cvy_point_at(&part, i);
        const int64_t at = origin + cvy_point_offset(&part, &point);
        cvy_store(c->w, dtype, at, ldexpf(cvy_load(c->w, dtype, at), exponent));
    }
}

static void plant(canvas *c, cvy_point point)
{
    if (c->data->planted_count < CVY_MAX_PLANTED)
        c->data->planted[c->data->planted_count++] = point;
}

static void plant_corners(canvas *c, box b)
{
    plant(c, b.low);
    for (int d = 0; d < c->r.x.dims; d++)
        b.low.at[d] += b.size.at[d] - 1;
    plant(c, b.low);
}

static int64_t anywhere_in(canvas *c, int axis)
{
    return cvy_random_in(c->random, 0, c->r.x.size[axis] - 1);
}

static box some_image(canvas *c)
{
    return slice(whole(&c->r.x), 0, anywhere_in(c, 0), 1);
}

/* All channels of a patch of one image. `windows` is its most extent, in windows. */
static box some_patch(canvas *c, int64_t windows)
{
    const convoy_problem *p = &c->r.problem;
    box b = some_image(c);
    for (int a = 0; a < p->rank; a++) {
        const int64_t extent = (p->kernel[a] - 1) * p->dilation[a] + 2, size = c->r.x.size[2 + a];
        const int64_t count =
            windows ? cvy_min(cvy_random_in(c->random, extent, windows * extent), size - size / 3)
                    : 1;
        b = slice(b, 2 + a, cvy_random_in(c->random, 0, size - count), count);
    }
    plant_corners(c, b);
    return b;
}

/* Holes of exact zeros, and a passage that is nearly silent. */
static void mask(canvas *c)
{
    paint_x(c, some_patch(c, 4), signed_up_to(c->f16 ? 0x1p-10 : 1e-7));
    paint_x(c, some_patch(c, 2), constant(0));
    paint_x(c, some_patch(c, 8), constant(0));
}

/* Marks of missing data: in all channels of a pixel, or in one. */
static void fill_values(canvas *c)
{
    static const float fills[] = {NETCDF_FILL, 1e20f, -1e9f, -9999};
    const float fill = c->f16 ? -F16_OUTLIER : CVY_RANDOM_OF(c->random, fills);
    for (int i = 0; i < SPARSE_FILLS; i++) {
        const box pixel = some_patch(c, 0);
        paint_x(c, i % 2 ? slice(pixel, 1, anywhere_in(c, 1), 1) : pixel, constant(fill));
    }
}

/* w sees nothing after its centre in row-major order, and x is huge from some row on. */
static void causal(canvas *c)
{
    const cvy_view *w = &c->r.w, *x = &c->r.x;
    box after = whole(w);
    for (int d = 2; d < w->dims && !c->pools; d++) {
        const int64_t centre = (w->size[d] - 1) / 2;
        paint(c, c->w, w, slice(after, d, centre + 1, w->size[d] - centre - 1), constant(0));
        after = slice(after, d, centre, 1);
    }
    const range huge = signed_up_to(c->f16 ? F16_OUTLIER : 1e20);
    const int64_t now = anywhere_in(c, 2);
    const box future = slice(some_image(c), 2, now, x->size[2] - now);
    paint_x(c, future, huge);
    plant(c, future.low);
    paint_x(c, some_patch(c, 0), huge);
}

/* A dim scene with a bright light in it. */
static void high_dynamic_range(canvas *c)
{
    c->data->facts.absorbs = true;
    paint_x(c, whole(&c->r.x), (range){0, 0.01, false});
    paint_x(c, some_patch(c, 1), constant(c->f16 ? F16_OUTLIER / 8 : 6e4));
    paint_x(c, some_patch(c, 0), constant(c->f16 ? F16_OUTLIER / 8 : 300));
}

static void loud_image(canvas *c)
{
    const box image = some_image(c);
    paint_x(c, image, signed_up_to(c->f16 ? F16_OUTLIER : 1e15));
    plant_corners(c, image);
}

static int some_unit(canvas *c)
{
    return (int)(c->f16 ? cvy_random_in(c->random, -4, 4) : cvy_random_in(c->random, -30, 17));
}

/* Each channel of x has a unit of its own, which its weights undo. For dw, so has each of dy. */
static void mix_units(canvas *c)
{
    const bool layer = c->r.form == CVY_LAYER_SUMS;
    for (int64_t k = 0; c->r.form == CVY_WEIGHT_SUMS && c->r.w.stride[1] && k < c->r.w.size[1]; k++)
        scale_w(c, slice(whole(&c->r.w), 1, k, 1), c->f16 ? -abs(some_unit(c)) : some_unit(c));
    const int64_t inputs = c->r.x.size[1] / c->r.problem.groups;
    const int64_t outputs = c->r.y.size[1] / c->r.problem.groups;
    for (int64_t channel = 0; channel < c->r.x.size[1]; channel++) {
        const int unit = some_unit(c);
        paint_x(c, slice(whole(&c->r.x), 1, channel, 1), signed_up_to(ldexp(2, unit)));
        if (!layer)
            continue;
        const box w = whole(&c->r.w);
        scale_w(
            c,
            c->r.problem.op == CONVOY_OP_TRANSPOSED
                ? slice(w, 0, channel, 1)
                : slice(slice(w, 0, channel / inputs * outputs, outputs), 1, channel % inputs, 1),
            -unit);
    }
}

/* Counts of zeros and ones, or integers as large as keep most sums exact in f32 and finite in y. */
static void large_integers(canvas *c)
{
    const convoy_problem *p = &c->r.problem;
    const double largest = p->dtype == CONVOY_BF16 ? LARGEST_BF16_INTEGER : LARGEST_INTEGER;
    double terms = (double)c->r.x.size[1] / (double)p->groups;
    for (int a = 0; a < p->rank; a++)
        terms *= (double)p->kernel[a];
    if (p->pass != CONVOY_PASS_Y) /* the padding's copies may pile up on one element of dx */
        terms = (double)cvy_terms_per_output(&c->r) * (p->pad_mode ? 1 << 2 * p->rank : 1);
    const int64_t manner = cvy_random_in(c->random, 0, 3);
    const double product = manner == 0 ? 1 : (c->f16 ? 0x1p14 : 0x1p25) / terms;
    const double most = fmax(1, floor(fmin(largest, manner == 1 ? sqrt(product) : product)));
    const double least = fmax(1, floor(fmin(largest, product / most)));
    const double x = manner == 3 ? least : most, w = manner == 3 ? most : least;
    const bool positive = manner == 0 || cvy_one_in(c->random, 2);
    paint_x(c, whole(&c->r.x), (range){positive ? 0 : -x, x, true});
    if (cvy_reference_has_w(&c->r))
        paint(c, c->w, &c->r.w, whole(&c->r.w), (range){positive ? 0 : -w, w, true});
    if (p->residual)
        paint(c, c->data->residual, &c->r.residual, whole(&c->r.residual), (range){-8, 8, true});
    for (int64_t k = 0; k < c->r.y.size[1]; k++) {
        if (p->scale)
            c->data->scale[k] = k % 3 ? 1 : -1;
        if (p->bias)
            c->data->bias[k] = (float)cvy_random_in(c->random, -8, 8);
    }
    c->data->facts.integers = p->op != CONVOY_OP_AVGPOOL && !cvy_asks_for_prologue(p);
}

/* x, w or their sums lie near an end of their type's range. */
static void extreme_magnitudes(canvas *c)
{
    static const int wide[][2] = {{-108, 100}, {100, -108}, {125, -108},
                                  {-108, 124}, {60, 62},    {-58, -50}};
    static const int narrow[][2] = {{-14, 12}, {14, -6}};
    const int *exponents =
        c->f16 ? CVY_RANDOM_OF(c->random, narrow) : CVY_RANDOM_OF(c->random, wide);
    /* A prologue may bring any x to order 1, and dbias sums dy alone. */
    if (exponents[1] > (c->f16 ? 0 : 62) &&
        (cvy_asks_for_prologue(&c->r.problem) || c->r.form == CVY_WEIGHT_SUMS))
        exponents = c->f16 ? (const int *)narrow[1] : wide[1];
    const int x = c->pools && exponents[0] > 100 ? 100 : exponents[0];
    paint_x(c, whole(&c->r.x), signed_up_to(ldexp(2, x)));
    scale_w(c, whole(&c->r.w), exponents[1]);
}

void cvy_make_uneven(cvy_data *data, const cvy_reference *r, cvy_data_kind kind, cvy_random *random)
{
    static void (*const makers[CVY_DATA_KINDS])(canvas *) = {
        [CVY_DATA_MASKED] = mask,
        [CVY_DATA_FILL_VALUES] = fill_values,
        [CVY_DATA_CAUSAL] = causal,
        [CVY_DATA_HDR] = high_dynamic_range,
        [CVY_DATA_LOUD_IMAGE] = loud_image,
        [CVY_DATA_MIXED_UNITS] = mix_units,
        [CVY_DATA_LARGE_INTEGER] = large_integers,
        [CVY_DATA_EXTREME] = extreme_magnitudes,
    };
    canvas c = {data,   data->operands[r->x_operand],   data->operands[r->w_operand], *r,
                random, r->problem.dtype == CONVOY_F16, cvy_is_pooling(r->problem.op)};
    makers[kind](&c);
}
