/* Makes test data by hashing each element's offset, so that any thread can make any part. */
#include "check/data.h"

#include <math.h>

#include "check/random.h"
#include "check/scan.h"
#include "check/uneven.h"
#include "core/element.h"

enum { BLOCK = 256 };

#define BELL_PEAK 3.4641016f          /* of a sum of four uniform numbers, in standard deviations */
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

/* Returns a bound on the magnitudes. */
static double fill(const convoy_problem *p, cvy_role role, const filling *f, const cvy_pool *pool)
{
    const cvy_view view = cvy_view_of(p, role);
    if (cvy_view_elements(&view) == 0)
        return 0;
    if (cvy_view_span(&view) != cvy_view_elements(&view))
        memset(f->data, CVY_POISON, cvy_tensor_bytes(p, role));
    cvy_scan(pool, &view, fill_run, f);
    return f->factor * (f->kind == CVY_DATA_UNIFORM   ? 1
                        : f->kind == CVY_DATA_INTEGER ? (float)f->largest_integer
                                                      : BELL_PEAK);
}

static float weight_scale(const convoy_problem *p, const filling *f)
{
    double terms = (double)p->x[1] / (double)p->groups;
    for (int a = 0; a < p->rank; a++)
        terms *= (double)(p->op == CONVOY_OP_TRANSPOSED ? cvy_ceil_div(p->kernel[a], p->stride[a])
                                                        : p->kernel[a]);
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
    }
}

static void plant_non_finite(cvy_data *data, const convoy_problem *p, cvy_random *random)
{
    static const float values[] = {NAN, INFINITY, -INFINITY};
    const cvy_view x = cvy_view_of(p, CVY_X);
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
        cvy_store(data->x, p->dtype, offset, values[first + i]);
    }
}

void cvy_data_fill(cvy_data *data, const convoy_problem *normal, cvy_data_kind kind, uint64_t seed,
                   const cvy_pool *pool)
{
    cvy_random random = cvy_random_stream(seed, kind);
    /* Small integers keep a 16-bit output fine enough to show one product. */
    filling f = {data->x,
                 normal->dtype,
                 kind == CVY_DATA_HDR ? CVY_DATA_UNIFORM : kind,
                 cvy_random_bits(&random),
                 1,
                 4};
    if (normal->dtype != CONVOY_F32 && !cvy_is_pooling(normal->op))
        f.largest_integer = 2;
    data->facts = (cvy_data_facts){.x_peak = fill(normal, CVY_X, &f, pool), .w_peak = 1};
    data->planted_count = 0;

    f.data = data->residual;
    f.key = cvy_random_bits(&random);
    if (normal->residual)
        fill(normal, CVY_RESIDUAL, &f, pool);

    if (!cvy_is_pooling(normal->op)) {
        f.data = data->w;
        f.key = cvy_random_bits(&random);
        f.factor = weight_scale(normal, &f);
        data->facts.w_peak = fill(normal, CVY_W_TENSOR, &f, pool);
    }
    /* An average may divide each term, which is not exact. */
    data->facts.quantum =
        kind == CVY_DATA_INTEGER && normal->op != CONVOY_OP_AVGPOOL ? f.factor : 0;
    fill_channels(data, normal, kind, &random);
    if (kind == CVY_DATA_NON_FINITE && normal->x[0] > 0)
        plant_non_finite(data, normal, &random);
    if (kind < CVY_DATA_EVEN_KINDS || normal->x[0] == 0)
        return;
    cvy_make_uneven(data, normal, kind, &random);
    data->facts.x_peak =
        cvy_peak(pool, &(cvy_tensor){data->x, normal->dtype, cvy_view_of(normal, CVY_X)});
    if (!cvy_is_pooling(normal->op))
        data->facts.w_peak = cvy_peak(
            pool, &(cvy_tensor){data->w, normal->dtype, cvy_view_of(normal, CVY_W_TENSOR)});
}
