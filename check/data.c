/* Makes test data by hashing each element's offset, so that any thread can make any part. */
#include "check/data.h"

#include <math.h>

#include "check/quantized.h"
#include "check/sample.h"
#include "check/scan.h"
#include "check/uneven.h"
#include "core/element.h"

enum { BLOCK = 256 };

#define BELL_PEAK 3.4641016f          /* of a sum of four uniform numbers, in standard deviations */
#define LARGE_MEAN 3000.0f            /* its square leaves an f32 no bits for a variance of 1 */
#define SMALLEST_WEIGHT_SCALE 0x1p-12 /* keeps most f16 weights normal */

typedef struct {
    void *data;
    convoy_dtype dtype;
    cvy_data_kind kind;
    uint64_t key;
    float factor;
    int32_t largest_integer; /* a power of two */
} filling;

const char *cvy_data_name(cvy_data_kind kind)
{
    static const char *const names[] = {"normal",     "positive",   "integer",       "nan",
                                        "masked",     "fill-value", "causal",        "HDR",
                                        "loud-image", "mixed-unit", "large-integer", "extreme"};
    return names[kind];
}

static inline uint32_t hash(uint32_t counter, uint32_t salt)
{
    uint32_t h = counter * 0x9e3779b1u;
    h = (h ^ h >> 16 ^ salt) * 0x85ebca6bu;
    h = (h ^ h >> 13) * 0xc2b2ae35u;
    return h ^ h >> 16;
}

static inline float bell(uint32_t h)
{
    const uint32_t g = (h ^ h >> 11) * 0x2c1b3c6du;
    const int32_t sum = (int32_t)((h & 0xffff) + (h >> 16) + ((g ^ g >> 16) & 0xffff) + (g >> 16));
    return ((float)sum - 131069.5f) * (BELL_PEAK / 131072);
}

static inline float flat(uint32_t h)
{
    return (float)(int32_t)(h >> 8) * 0x1p-24f;
}

static inline float integer(uint32_t h, int32_t largest)
{
    const int32_t v = (int32_t)(h >> 8 & (uint32_t)(2 * largest - 1)) - largest;
    return (float)(v + (v >= 0));
}

/* Inlined with a constant count, its loops are vectorised at -O2. */
static inline __attribute__((always_inline)) void fill_block(const filling *f, int64_t offset,
                                                             int64_t step, int count)
{
    const uint32_t first = (uint32_t)f->key + (uint32_t)offset, salt = (uint32_t)(f->key >> 32);
    const uint32_t gap = (uint32_t)step;
    const float factor = f->factor;
    const int32_t largest = f->largest_integer;
    float values[BLOCK];
    if (f->kind == CVY_DATA_UNIFORM)
        for (int i = 0; i < count; i++)
            values[i] = factor * flat(hash(first + (uint32_t)i * gap, salt));
    else if (f->kind == CVY_DATA_INTEGER)
        for (int i = 0; i < count; i++)
            values[i] = factor * integer(hash(first + (uint32_t)i * gap, salt), largest);
    else
        for (int i = 0; i < count; i++)
            values[i] = factor * bell(hash(first + (uint32_t)i * gap, salt));
    float *words = f->data;
    uint16_t *halves = f->data;
    if (f->dtype == CONVOY_F32)
        for (int i = 0; i < count; i++)
            words[offset + i * step] = values[i];
    else if (f->dtype == CONVOY_BF16)
        for (int i = 0; i < count; i++)
            halves[offset + i * step] = (uint16_t)(cvy_float_bits(values[i]) >> 16);
    else
        for (int i = 0; i < count; i++)
            halves[offset + i * step] = cvy_to_f16(values[i]);
}

static uint64_t fill_run(const void *argument, const cvy_run_of *run)
{
    int64_t i = 0;
    for (; run->step == 1 && i + BLOCK <= run->count; i += BLOCK)
        fill_block(argument, run->offset + i, 1, BLOCK);
    for (; i < run->count; i += BLOCK)
        fill_block(argument, run->offset + i * run->step, run->step,
                   (int)cvy_min(BLOCK, run->count - i));
    return 0;
}

/* Such a view's span may equal its count of elements, and still have gaps. */
static bool has_broadcast(const cvy_view *view)
{
    for (int d = 0; d < view->dims; d++)
        if (view->stride[d] == 0 && view->size[d] > 1)
            return true;
    return false;
}

/* Returns a bound on the magnitudes. */
static double fill(const convoy_problem *p, cvy_operand_id id, cvy_data *data, filling *f,
                   const cvy_pool *pool)
{
    const cvy_operand operand = cvy_operand_of(p, id);
    const cvy_view view = operand.view;
    if (operand.bytes == 0)
        return 0;
    f->data = data->operands[id];
    f->dtype = operand.dtype;
    if (cvy_view_span(&view) != cvy_view_elements(&view) || has_broadcast(&view))
        memset(f->data, CVY_POISON, operand.bytes);
    cvy_scan(pool, &view, fill_run, f);
    return f->factor * (f->kind == CVY_DATA_UNIFORM   ? 1
                        : f->kind == CVY_DATA_INTEGER ? (float)f->largest_integer
                                                      : BELL_PEAK);
}

static float weight_scale(const cvy_reference *r, const filling *f)
{
    const double terms = (double)cvy_max(cvy_terms_per_output(r), 1);
    double scale = f->kind == CVY_DATA_UNIFORM ? 4 / terms : 1 / sqrt(terms);
    if (f->kind == CVY_DATA_INTEGER)
        scale = exp2(round(log2(2 * scale / (f->largest_integer * f->largest_integer))));
    return (float)fmax(scale, SMALLEST_WEIGHT_SCALE);
}

static void fill_channels(cvy_data *data, const convoy_problem *p, cvy_data_kind kind,
                          cvy_random *random)
{
    const int64_t channels = cvy_view_of(p, CVY_Y).size[1];
    const bool exact = kind == CVY_DATA_INTEGER;
    for (int64_t k = 0; k < channels; k++) {
        const uint64_t bits = cvy_random_bits(random);
        const float spread = exact ? (float)(k % 5) / 4 : flat((uint32_t)bits);
        if (p->scale)
            data->scale[k] = (bits % 4 ? 1.0f : -1.0f) * (0.5f + spread);
        if (p->bias)
            data->bias[k] = exact ? integer((uint32_t)bits, 8) / 4 : bell((uint32_t)(bits >> 32));
        if (p->bias && p->statistics && kind == CVY_DATA_NORMAL && k % 4 == 1)
            data->bias[k] += LARGE_MEAN;
        if (p->act == CONVOY_ACT_PRELU)
            data->slope[k] = (float)((int)(bits >> 16 & 7) * 2 - 3) / 8;
    }
}

/* Positive data stays positive, and integers stay integers. */
static void fill_prologue(cvy_data *data, const convoy_problem *p, cvy_data_kind kind,
                          cvy_random *random)
{
    const int64_t count = (p->pre_per_image ? p->x[0] : 1) * p->x[1];
    const bool exact = kind == CVY_DATA_INTEGER;
    const bool positive = kind == CVY_DATA_UNIFORM || kind == CVY_DATA_HDR;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t bits = cvy_random_bits(random);
        const uint32_t low = (uint32_t)bits, high = (uint32_t)(bits >> 32);
        if (p->pre_scale)
            data->pre_scale[i] = (bits % 4 || positive ? 1.0f : -1.0f) *
                                 (exact ? (float)(1 + high % 2) : 0.5f + flat(low));
        if (p->pre_bias)
            data->pre_bias[i] = exact ? integer(high, 2) : positive ? flat(high) : bell(high) / 2;
    }
}

static void plant_non_finite(cvy_data *data, const cvy_reference *r, cvy_random *random)
{
    static const float values[] = {NAN, INFINITY, -INFINITY};
    const cvy_view x = r->x;
    data->facts.non_finite = true;
    data->planted_count = (int)cvy_random_in(random, 1, CVY_COUNT(values));
    const int64_t first = data->planted_count > 1 ? 0 : cvy_random_in(random, 0, 2);
    for (int i = 0; i < data->planted_count; i++) {
        int64_t offset = 0;
        data->planted[i] = (cvy_point){{0}};
        for (int d = 0; d < x.dims; d++) {
            const int64_t last = x.size[d] - 1;
            data->planted[i].at[d] = cvy_one_in(random, 3) ? last * cvy_random_in(random, 0, 1)
                                                           : cvy_random_in(random, 0, last);
            offset += data->planted[i].at[d] * x.stride[d];
        }
        cvy_store(data->operands[r->x_operand], r->dtypes[CVY_X], offset, values[first + i]);
    }
    if (r->w_operand == CVY_OPERAND_DY && cvy_one_in(random, 2)) { /* a loss scale overflowed */
        const cvy_point at =
            cvy_point_at(&r->w, cvy_random_in(random, 0, cvy_view_elements(&r->w) - 1));
        cvy_store(data->dy, r->dtypes[CVY_W_TENSOR], cvy_point_offset(&r->w, &at), INFINITY);
    }
}

convoy_tensors cvy_data_tensors(const cvy_data *data)
{
    convoy_tensors tensors = {.size = sizeof tensors};
    for (cvy_operand_id id = 0; id < CVY_INPUT_OPERANDS; id++)
        cvy_set_operand(&tensors, id, data->operands[id]);
    return tensors;
}

void cvy_data_fill(cvy_data *data, const convoy_problem *normal, cvy_data_kind kind, uint64_t seed,
                   const cvy_pool *pool)
{
    const convoy_tensors tensors = cvy_data_tensors(data);
    const cvy_reference r = cvy_reference_of(normal, &tensors);
    cvy_random random = cvy_random_stream(seed, kind);
    if (cvy_is_quantized(normal)) {
        cvy_fill_quantized(data, normal, kind, &random, pool);
        return;
    }
    /* Small integers keep a 16-bit output fine enough to show one product. */
    filling f = {.kind = kind == CVY_DATA_HDR ? CVY_DATA_UNIFORM : kind,
                 .key = cvy_random_bits(&random),
                 .factor = 1,
                 .largest_integer =
                     normal->dtype != CONVOY_F32 && !cvy_is_pooling(normal->op) ? 2 : 4};
    data->facts =
        (cvy_data_facts){.x_peak = fill(normal, r.x_operand, data, &f, pool), .w_peak = 1};
    data->planted_count = 0;

    f.key = cvy_random_bits(&random);
    fill(normal, CVY_OPERAND_RESIDUAL, data, &f, pool);

    if (cvy_reference_has_w(&r)) {
        f.key = cvy_random_bits(&random);
        f.factor = cvy_is_pooling(normal->op) ? 1 : weight_scale(&r, &f);
        data->facts.w_peak = fill(normal, r.w_operand, data, &f, pool);
    }
    /* An average may divide each term, which is not exact. */
    const bool exact = normal->op != CONVOY_OP_AVGPOOL && cvy_act_clamps(normal->pre_act);
    data->facts.quantum = kind == CVY_DATA_INTEGER && exact ? f.factor : 0;
    if (normal->pass == CONVOY_PASS_Y)
        fill_channels(data, normal, kind, &random);
    if (normal->pre_scale || normal->pre_bias)
        fill_prologue(data, normal, kind, &random);
    if (kind == CVY_DATA_NON_FINITE && normal->x[0] > 0)
        plant_non_finite(data, &r, &random);
    if (kind < CVY_DATA_EVEN_KINDS || normal->x[0] == 0)
        return;
    cvy_make_uneven(data, &r, kind, &random);
    data->facts.x_peak = cvy_peak(pool, &(cvy_host_tensor){r.inputs.x, r.dtypes[CVY_X], r.x});
    if (cvy_reference_has_w(&r))
        data->facts.w_peak =
            cvy_peak(pool, &(cvy_host_tensor){r.inputs.w, r.dtypes[CVY_W_TENSOR], r.w});
}
