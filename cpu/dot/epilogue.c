/* cpu/dot/epilogue.h, for each instruction set. Bytes with a short activation take one pass over
 * the sums, and everything else takes two. */
#include "cpu/dot/epilogue.h"

#include "cpu/io/activation.h"
#include "cpu/simd/bytes.h"

enum { ACTIVATED_ROWS = 4 }; /* at once, to overlap their long chains */

typedef enum { CLAMPS, LEAKS, HARDSWISH, ALREADY_ACTIVATED } pass_kind;

/* An s8 with this bit inverted is a u8 that is greater by as much. */
static int sign_bit(convoy_dtype dtype)
{
    return dtype == CONVOY_S8 ? 0x80 : 0;
}

static bool works_in_steps(const cvy_problem *p)
{
    return cvy_is_integer(p->dtype) && cvy_act_clamps(p->epilogue.act);
}

static void begin(cvy_dot_epilogue *e, const cvy_args *args, int64_t first_channel)
{
    const cvy_problem *p = e->problem;
    const float unit = works_in_steps(p) ? p->quantization.y_scale : 1;
    e->inverse_y_scale = 1 / p->quantization.y_scale;
    e->residual_scale = p->quantization.residual_scale / unit;
    e->low = cvy_clamp_low(&p->epilogue) / unit;
    e->high = cvy_clamp_high(&p->epilogue) / unit;
    for (int c = 0; c < e->channels; c += VEC_LANES) {
        const int count = vec_count(e->channels - c);
        const int64_t k = first_channel + c;
        const vec scale = args->scale ? vec_load_part(args->scale + k, count) : vec_splat(1);
        vec_store(e->scale + c, p->quantization.x_scale * scale / unit);
        vec_store(e->bias + c,
                  args->bias ? vec_load_part(args->bias + k, count) / unit : vec_zero());
        vec_store(e->slope + c, args->slope ? vec_load_part(args->slope + k, count)
                                            : vec_splat(p->epilogue.alpha));
    }
}

/* A byte in the low bits of 2^23 makes the float 2^23 + byte. */
typedef struct {
    uint32_t bits;
    float zero;
} byte_reading;

static byte_reading residual_reading(const cvy_problem *p)
{
    const int sign = sign_bit(p->residual_dtype);
    return (byte_reading){cvy_float_bits(0x1p23f) | (uint32_t)sign,
                          0x1p23f + (float)(p->quantization.residual_zero + sign)};
}

CVY_INLINE vec read_bytes(const char *from, int count, byte_reading reading)
{
    return (vec)(bytes_widen_part(from, count) ^ reading.bits) - reading.zero;
}

/* Channels c and onwards of each pixel, as far as `vectors` reach. */
CVY_INLINE void store_bytes(const cvy_dot_epilogue *e, const cvy_dot_rows *rows, int c,
                            const int vectors, const pass_kind kind, const bool adds)
{
    const cvy_problem *p = e->problem;
    const cvy_dot_rows r = *rows;
    const uint8_t sign = (uint8_t)sign_bit(p->y_dtype);
    const int16_t zero = (int16_t)(p->quantization.y_zero + sign);
    const int bytes = (int)cvy_min(e->channels - c, VEC_BYTES);
    const int last = bytes - (vectors - 1) * VEC_LANES;
    const byte_reading reading = residual_reading(p);
    const vec residual_scale = vec_splat(e->residual_scale), top = vec_splat(UINT8_MAX);
    const vec inverse = vec_splat(e->inverse_y_scale);
    /* Rounding keeps order, so the lower bound can wait until four vectors are one. */
    const vec high = kind == CLAMPS ? vec_at_most(vec_splat(e->high), top) : top;
    const ivec low = vec_round(vec_at_most(vec_splat(e->low), top));
    const bvec least = bytes_narrow((const ivec[]){low, low, low, low}, zero);
    vec scale[4], bias[4], slope[4];
    CVY_UNROLL
    for (int v = 0; v < vectors; v++) {
        const int k = c + v * VEC_LANES;
        scale[v] = vec_load(e->scale + k);
        bias[v] = vec_load(e->bias + k);
        slope[v] = vec_load(e->slope + k);
    }
    char *const y = r.y + c;
    const char *const residual = adds ? r.residual + c : NULL;
    const float *sums = (const float *)r.sums + c;
    for (int64_t i = 0; i < r.count; i++, sums += CVY_DOT_PANEL) {
        ivec rounded[4] = {{0}};
        vec_prefetch(y + r.y_at[i + CVY_DOT_FETCH_PIXELS]);
        if (adds)
            vec_prefetch(residual + r.residual_at[i + CVY_DOT_FETCH_PIXELS]);
        CVY_UNROLL
        for (int64_t v = 0; v < vectors; v++) {
            vec t = vec_load(sums + v * VEC_LANES);
            if (kind != ALREADY_ACTIVATED)
                t = vec_fma_exact(__builtin_convertvector((ivec)t, vec), scale[v], bias[v]);
            if (adds)
                t = vec_fma_exact(read_bytes(residual + r.residual_at[i] + v * VEC_LANES,
                                             v == vectors - 1 ? last : VEC_LANES, reading),
                                  residual_scale, t);
            if (kind == LEAKS)
                t = vec_leak(t, slope[v]) * inverse;
            if (kind == HARDSWISH)
                t = vec_hardswish(t) * inverse;
            rounded[v] = vec_round(vec_at_most(t, high));
        }
        const bvec narrow = bytes_narrow(rounded, zero);
        bytes_store_part(y + r.y_at[i], (kind == CLAMPS ? bytes_max(narrow, least) : narrow) ^ sign,
                         bytes);
    }
}

CVY_INLINE void store_all_bytes(const cvy_dot_epilogue *e, const cvy_dot_rows *r,
                                const pass_kind kind, const bool adds)
{
    for (int c = 0; c < e->channels; c += VEC_BYTES) {
        const int left = e->channels - c;
        if (left > 3 * VEC_LANES)
            store_bytes(e, r, c, 4, kind, adds);
        else if (left > 2 * VEC_LANES)
            store_bytes(e, r, c, 3, kind, adds);
        else if (left > VEC_LANES)
            store_bytes(e, r, c, 2, kind, adds);
        else
            store_bytes(e, r, c, 1, kind, adds);
    }
}

CVY_INLINE void in_one_pass(const cvy_dot_epilogue *e, const cvy_dot_rows *r, const pass_kind kind)
{
    if (e->problem->epilogue.residual)
        store_all_bytes(e, r, kind, true);
    else
        store_all_bytes(e, r, kind, false);
}

CVY_INLINE vec add_residual(const cvy_dot_epilogue *e, const char *from, int c, vec t)
{
    const convoy_dtype dtype = e->problem->residual_dtype;
    const int count = vec_count(e->channels - c);
    return vec_fma_exact(cvy_is_integer(dtype)
                             ? read_bytes(from + c, count, residual_reading(e->problem))
                             : vec_load_as(from, dtype, c, count),
                         vec_splat(e->residual_scale), t);
}

/* Leaves floats in units of y_scale. It runs into the spare rows. */
static void activate(const cvy_dot_epilogue *e, const cvy_dot_rows *rows)
{
    const cvy_problem *p = e->problem;
    const cvy_dot_rows r = *rows;
    const cvy_activation activation = {p->epilogue.act, p->epilogue.alpha, e->low, e->high};
    const float y_scale = p->quantization.y_scale;
    const float factor = works_in_steps(p) ? 1 : e->inverse_y_scale;
    const bool adds = p->epilogue.residual, float_sums = e->float_sums;
    const bool divides = !cvy_is_integer(p->dtype) && y_scale != 1;
    for (int c = 0; c < e->channels; c += VEC_LANES) {
        const vec scale = vec_load(e->scale + c), bias = vec_load(e->bias + c);
        for (int64_t first = 0; first < r.count; first += ACTIVATED_ROWS) {
            float *const sums = (float *)r.sums + first * CVY_DOT_PANEL + c;
            vec t[ACTIVATED_ROWS];
            CVY_UNROLL
            for (int64_t i = 0; i < ACTIVATED_ROWS; i++) {
                const vec sum = vec_load(sums + i * CVY_DOT_PANEL);
                t[i] = vec_fma_exact(float_sums ? sum : __builtin_convertvector((ivec)sum, vec),
                                     scale, bias);
                if (adds)
                    t[i] = add_residual(e, r.residual + r.residual_at[first + i], c, t[i]);
                if (activation.act == CONVOY_ACT_PRELU)
                    t[i] = vec_leak(t[i], vec_load(e->slope + c));
            }
            vec_activate_all(t, ACTIVATED_ROWS, &activation);
            CVY_UNROLL
            for (int64_t i = 0; i < ACTIVATED_ROWS; i++)
                vec_store(sums + i * CVY_DOT_PANEL, divides ? t[i] / y_scale : t[i] * factor);
        }
    }
}

/* An s32 goes as the bits of an f32. */
static void store_wide(const cvy_dot_epilogue *e, const cvy_dot_rows *r)
{
    const convoy_dtype y_dtype = e->problem->y_dtype;
    const convoy_dtype dtype = y_dtype == CONVOY_S32 ? CONVOY_F32 : y_dtype;
    const int channels = e->channels;
    for (int64_t i = 0; i < r->count; i++) {
        const float *sums = (const float *)r->sums + i * CVY_DOT_PANEL;
        char *y = r->y + r->y_at[i];
        for (int c = 0; c < channels; c += VEC_LANES)
            vec_store_as(y, dtype, c, vec_load(sums + c), vec_count(channels - c));
    }
}

static void apply(const cvy_dot_epilogue *e, const cvy_dot_rows *r)
{
    const cvy_problem *p = e->problem;
    const convoy_act act = p->epilogue.act;
    const bool bytes = cvy_element_bytes(p->y_dtype) == 1;
    const bool plain = bytes && !e->float_sums && cvy_is_integer(p->residual_dtype);
    if (plain && cvy_act_clamps(act)) {
        in_one_pass(e, r, CLAMPS);
    } else if (plain && (act == CONVOY_ACT_LEAKY_RELU || act == CONVOY_ACT_PRELU)) {
        in_one_pass(e, r, LEAKS);
    } else if (plain && act == CONVOY_ACT_HARDSWISH) {
        in_one_pass(e, r, HARDSWISH);
    } else {
        if (p->y_dtype != CONVOY_S32)
            activate(e, r);
        if (bytes)
            store_all_bytes(e, r, ALREADY_ACTIVATED, false);
        else
            store_wide(e, r);
    }
}

const cvy_dot_epilogue_ops CVY_ISA_NAME(cvy_dot_epilogues) = {begin, apply};
