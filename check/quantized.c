/* Makes quantized data whose results spread over y's range, since a saturated y would hide faults.
 */
#include "check/quantized.h"

#include "check/sample.h"
#include "check/scan.h"
#include "core/integer.h"

#define RESULT_STEPS 50.0 /* the rms of a quantized y */
#define RESULT_SIZE 2.0   /* and of one in f32 */

enum { SMALL_AMPLITUDE = 4 };

/* Values from low to high, or only those two. An f32 is such a value times `unit`. */
typedef struct {
    int32_t low, high, zero;
    bool ends_only;
    float unit;
    void *data;
    convoy_dtype dtype;
    uint64_t key;
} value_range;

static uint64_t fill_range(const void *argument, const cvy_run_of *run)
{
    const value_range v = *(const value_range *)argument;
    const uint64_t span = (uint64_t)v.high - (uint64_t)v.low;
    for (int64_t i = 0, offset = run->offset; i < run->count; i++, offset += run->step) {
        const uint64_t bits = cvy_mix(v.key + (uint64_t)offset) >> 32;
        const int32_t value =
            v.low + (int32_t)(v.ends_only ? bits % 2 * span : bits * (span + 1) >> 32);
        if (v.dtype == CONVOY_F32)
            ((float *)v.data)[offset] = (float)value * v.unit;
        else
            cvy_store_integer(v.data, v.dtype, offset, value);
    }
    return 0;
}

/* No further than `amplitude` from the zero point. An f32 comes in quarters of y's steps. */
static value_range range_of(const convoy_problem *p, cvy_role role, int64_t zero, int amplitude)
{
    const convoy_dtype dtype = cvy_dtype_of(p, role);
    if (dtype == CONVOY_F32)
        return (value_range){-2 * amplitude, 2 * amplitude, .unit = p->y_scale / 4};
    return (value_range){(int32_t)cvy_max(cvy_integer_min(dtype), zero - amplitude),
                         (int32_t)cvy_min(cvy_integer_max(dtype), zero + amplitude), (int32_t)zero,
                         .unit = 1};
}

static double mean_of(const value_range *v)
{
    return ((v->low + v->high) / 2.0 - v->zero) * v->unit;
}

static double mean_square_of(const value_range *v)
{
    const double width = (double)(v->high - v->low) * v->unit;
    return mean_of(v) * mean_of(v) + width * width / (v->ends_only ? 4 : 12);
}

static void fill_operand(cvy_data *data, const convoy_problem *p, cvy_operand_id id, value_range v,
                         cvy_random *random, const cvy_pool *pool)
{
    const cvy_operand operand = cvy_operand_of(p, id);
    if (operand.bytes == 0)
        return;
    v.data = memset(data->operands[id], CVY_POISON, operand.bytes);
    v.dtype = operand.dtype;
    v.key = cvy_random_bits(random);
    cvy_scan(pool, &operand.view, fill_range, &v);
}

static double between_halves(cvy_random *random, bool coarse)
{
    return coarse ? 1 : 0.5 + (double)(cvy_random_bits(random) >> 40) * 0x1p-24;
}

/* `sums` and `results` are the rms that sums have, and that results should have. */
static void fill_channels(cvy_data *data, const convoy_problem *p, double sums, double results,
                          bool coarse, cvy_random *random)
{
    const double gain = results / (sums * p->x_scale);
    const double unit = (double)p->y_scale / p->x_scale;
    const double scale = coarse ? unit * fmin(exp2(floor(log2(gain / unit))), 0.5) : gain;
    for (int64_t k = 0; k < cvy_view_of(p, CVY_Y).size[1]; k++) {
        if (p->scale)
            data->scale[k] =
                (float)(scale * between_halves(random, coarse) * (cvy_one_in(random, 8) ? -1 : 1));
        if (p->bias)
            data->bias[k] =
                (float)((double)cvy_random_in(random, -8, 8) * between_halves(random, coarse) *
                        exp2(floor(log2(results / 8))));
        if (p->sum_bias)
            data->sum_bias[k] = (int32_t)cvy_random_in(random, -(int64_t)sums, (int64_t)sums);
        if (p->act == CONVOY_ACT_PRELU)
            data->slope[k] = (float)cvy_random_in(random, -3, 11) / 8;
    }
}

void cvy_fill_quantized(cvy_data *data, const convoy_problem *p, cvy_data_kind kind,
                        cvy_random *random, const cvy_pool *pool)
{
    const convoy_tensors tensors = cvy_data_tensors(data);
    const cvy_reference r = cvy_reference_of(p, &tensors);
    const bool pools = cvy_is_pooling(p->op), bytes = cvy_element_bytes(r.dtypes[CVY_Y]) == 1;
    const double terms = pools ? 1 : (double)cvy_max(cvy_terms_per_output(&r), 1);
    const double results = bytes ? RESULT_STEPS * p->y_scale : RESULT_SIZE;
    int amplitude = kind == CVY_DATA_INTEGER && !pools ? SMALL_AMPLITUDE : UINT8_MAX;
    /* Without a scale to choose, only small operands keep y in range. */
    if (bytes && !p->scale && !pools)
        amplitude = (int)fmax(1, fmin(amplitude, sqrt(3 * results / p->x_scale / sqrt(terms))));
    value_range x = range_of(p, CVY_X, p->x_zero, amplitude);
    value_range w =
        pools ? (value_range){1, 1, .unit = 1} : range_of(p, CVY_W_TENSOR, p->w_zero, amplitude);
    if (kind == CVY_DATA_UNIFORM && !pools)
        w.low = w.zero;
    x.ends_only = w.ends_only = kind > CVY_DATA_INTEGER && !pools;
    fill_operand(data, p, CVY_OPERAND_X, x, random, pool);
    fill_operand(data, p, CVY_OPERAND_W, w, random, pool);
    fill_operand(data, p, CVY_OPERAND_RESIDUAL,
                 range_of(p, CVY_RESIDUAL, p->residual_zero, UINT8_MAX), random, pool);
    const double mean = terms * mean_of(&x) * mean_of(&w);
    const double sums = sqrt(terms * mean_square_of(&x) * mean_square_of(&w) + mean * mean);
    fill_channels(data, p, sums > 0 ? sums : 1, results, kind == CVY_DATA_INTEGER, random);
    data->facts = (cvy_data_facts){0};
    data->planted_count = 0;
}

static convoy_operand_dtype draw_type(cvy_random *random)
{
    return cvy_one_in(random, 6)   ? CONVOY_AS_F32
           : cvy_one_in(random, 2) ? CONVOY_AS_U8
                                   : CONVOY_AS_S8;
}

/* Leaves both at their defaults unless the operand holds bytes. */
static void draw_grid(const convoy_problem *p, cvy_role role, float *scale, int64_t *zero,
                      cvy_random *random)
{
    const convoy_dtype dtype = cvy_dtype_of(p, role);
    if (cvy_element_bytes(dtype) != 1)
        return;
    *scale = (float)(between_halves(random, cvy_one_in(random, 2)) / 32);
    *zero = cvy_one_in(random, 4)
                ? 0
                : cvy_random_in(random, cvy_integer_min(dtype), cvy_integer_max(dtype));
}

static bool is_pointwise(const convoy_problem *p)
{
    for (int a = 0; a < p->rank; a++)
        if (p->kernel[a] != 1 || p->pad[a] != 0 || p->pad_end[a] != 0)
            return false;
    return true;
}

void cvy_draw_quantization(convoy_problem *p, cvy_random *random)
{
    const bool pools = cvy_is_pooling(p->op);
    p->dtype = cvy_one_in(random, 3) ? CONVOY_S8 : CONVOY_U8;
    p->y_dtype = cvy_one_in(random, 2) ? draw_type(random) : CONVOY_AS_DEFAULT;
    if (pools && cvy_one_in(random, 4)) /* element by element */
        for (int a = 0; a < p->rank; a++) {
            p->kernel[a] = p->stride[a] = 1;
            p->pad[a] = p->pad_end[a] = 0;
        }
    if (pools && is_pointwise(p) && cvy_one_in(random, 2)) {
        p->y_dtype = (convoy_operand_dtype)(p->dtype + 1);
        p->dtype = CONVOY_F32;
    }
    if (!pools) {
        p->scale = !cvy_one_in(random, 8);
        p->sum_bias = cvy_one_in(random, 2);
        p->w_dtype = cvy_one_in(random, 6) ? CONVOY_AS_U8 : CONVOY_AS_DEFAULT;
        p->w_zero =
            (p->w_dtype ? 128 : 0) + (cvy_one_in(random, 6) ? cvy_random_in(random, -128, 127) : 0);
    }
    if (p->residual && cvy_one_in(random, 3))
        p->residual_dtype = draw_type(random);
    draw_grid(p, CVY_X, &p->x_scale, &p->x_zero, random);
    if (!pools && cvy_one_in(random, 8)) {
        p->y_dtype = CONVOY_AS_S32;
        p->scale = p->bias = p->residual = 0;
        p->residual_dtype = CONVOY_AS_DEFAULT;
        p->act = CONVOY_ACT_NONE;
        p->alpha = p->clip_min = p->clip_max = p->x_scale = 0;
    }
    draw_grid(p, CVY_Y, &p->y_scale, &p->y_zero, random);
    if (p->residual)
        draw_grid(p, CVY_RESIDUAL, &p->residual_scale, &p->residual_zero, random);
}
