/* cpu/simd/vector.h in the compiler's own vector extensions, which become SSE2 or NEON. */
#ifndef CVY_CPU_SIMD_GENERIC_H
#define CVY_CPU_SIMD_GENERIC_H

#if defined(__aarch64__)
#include <arm_neon.h>
#define VEC_REGISTERS 32
#else
#define VEC_REGISTERS 16
#endif
#define VEC_MASKS_ARE_FAST 0

typedef ivec vec_mask;

CVY_INLINE vec vec_splat(float value)
{
    return (vec){value, value, value, value};
}

/* Where the processor can fuse, it must be told to. A compiler that chose for itself would round
 * one copy of a formula differently from another, and bits would follow the threads' shares. */
CVY_INLINE vec vec_fma(vec a, vec b, vec c)
{
#if defined(__aarch64__)
    return vfmaq_f32(c, a, b);
#elif defined(__FP_FAST_FMAF)
    return (vec){fmaf(a[0], b[0], c[0]), fmaf(a[1], b[1], c[1]), fmaf(a[2], b[2], c[2]),
                 fmaf(a[3], b[3], c[3])};
#else
    return a * b + c;
#endif
}

CVY_INLINE vec vec_sqrt(vec v)
{
    return (vec){sqrtf(v[0]), sqrtf(v[1]), sqrtf(v[2]), sqrtf(v[3])};
}

CVY_INLINE vec vec_load_part(const float *p, int count)
{
    if (count == VEC_LANES)
        return vec_load(p);
    return (vec){count > 0 ? p[0] : 0, count > 1 ? p[1] : 0, count > 2 ? p[2] : 0, 0};
}

CVY_INLINE void vec_store_part(float *p, vec v, int count)
{
    if (count == VEC_LANES) {
        vec_store(p, v);
        return;
    }
    if (count > 0)
        p[0] = v[0];
    if (count > 1)
        p[1] = v[1];
    if (count > 2)
        p[2] = v[2];
}

static inline hvec vec_load_half_part(const uint16_t *p, int count)
{
    return (hvec){count > 0 ? p[0] : 0, count > 1 ? p[1] : 0, count > 2 ? p[2] : 0,
                  count > 3 ? p[3] : 0};
}

static inline void vec_store_half_part(uint16_t *p, hvec halves, int count)
{
    for (int i = 0; i < count; i++)
        p[i] = halves[i];
}

static inline vec vec_from_f16(hvec h)
{
    return (vec){cvy_from_f16(h[0]), cvy_from_f16(h[1]), cvy_from_f16(h[2]), cvy_from_f16(h[3])};
}

static inline hvec vec_to_f16(vec v)
{
    return (hvec){cvy_to_f16(v[0]), cvy_to_f16(v[1]), cvy_to_f16(v[2]), cvy_to_f16(v[3])};
}

CVY_INLINE vec vec_from_bf16(hvec halves)
{
    return (vec)(__builtin_convertvector(halves, uvec) << 16);
}

CVY_INLINE hvec vec_high_halves(uvec bits)
{
    return __builtin_convertvector(bits >> 16, hvec);
}

CVY_INLINE vec_mask vec_less(vec a, vec b)
{
    return a < b;
}

CVY_INLINE vec_mask vec_is_nan(vec v)
{
    return ((ivec)v & INT32_MAX) > 0x7f800000;
}

CVY_INLINE vec vec_select(vec_mask mask, vec a, vec b)
{
    return (vec)(((ivec)a & mask) | ((ivec)b & ~mask));
}

CVY_INLINE vec vec_at_least(vec v, vec low)
{
    return vec_select(v < low, low, v);
}

CVY_INLINE vec vec_at_most(vec v, vec high)
{
    return vec_select(high < v, high, v);
}

CVY_INLINE ivec vec_max_int(ivec a, ivec b)
{
    return (ivec)vec_select(a > b, (vec)a, (vec)b);
}

CVY_INLINE ivec vec_min_int(ivec a, ivec b)
{
    return (ivec)vec_select(a < b, (vec)a, (vec)b);
}

CVY_INLINE vec vec_permute(vec v, ivec index)
{
    return (vec){v[index[0]], v[index[1]], v[index[2]], v[index[3]]};
}

CVY_INLINE vec vec_even(vec a, vec b)
{
    return (vec){a[0], a[2], b[0], b[2]};
}

CVY_INLINE vec vec_odd(vec a, vec b)
{
    return (vec){a[1], a[3], b[1], b[3]};
}

CVY_INLINE vec vec_zip_low(vec a, vec b)
{
    return (vec){a[0], b[0], a[1], b[1]};
}

CVY_INLINE vec vec_zip_high(vec a, vec b)
{
    return (vec){a[2], b[2], a[3], b[3]};
}

CVY_INLINE void vec_transpose(vec rows[VEC_LANES])
{
    const vec a = vec_zip_low(rows[0], rows[2]), b = vec_zip_high(rows[0], rows[2]);
    const vec c = vec_zip_low(rows[1], rows[3]), d = vec_zip_high(rows[1], rows[3]);
    rows[0] = vec_zip_low(a, c);
    rows[1] = vec_zip_high(a, c);
    rows[2] = vec_zip_low(b, d);
    rows[3] = vec_zip_high(b, d);
}

CVY_INLINE float vec_sum(vec v)
{
    return (v[0] + v[2]) + (v[1] + v[3]);
}

#endif
