/* The input and output transforms along one axis, for each number of points. */
#include "cpu/simd/vector.h"
#include "cpu/winograd/kernels.h"

/* The sum of coefficient[j] * d[2 j] below `degree`, and d[2 degree]. */
CVY_INLINE vec monic_sum(const vec *coefficient, int degree, const vec *d)
{
    vec sum = d[2 * degree];
    CVY_UNROLL
    for (int j = degree - 1; j >= 0; j--)
        sum = vec_fma(coefficient[j], d[2 * j], sum);
    return sum;
}

typedef struct input_constants {
    vec all[CVY_MAX_PAIRS], others[CVY_MAX_PAIRS][CVY_MAX_PAIRS], pair[CVY_MAX_PAIRS], minus_lone;
} input_constants;

/* A point's row holds the polynomial whose roots are all other finite points. The rows of +p and
 * -p share their even and odd parts, and the lone point's factor is taken out of all at once. */
CVY_INLINE void transform_input(const input_constants *k, int points, const float *from,
                                int64_t from_point, float *to, int64_t to_point)
{
    const int pairs = (points - 2) / 2;
    vec d[CVY_MAX_POINTS];
    CVY_UNROLL
    for (int i = 0; i < points; i++)
        d[i] = vec_load(from + i * from_point);
    if (points == 1) {
        vec_store(to, d[0]);
        return;
    }
    if (points % 2) {
        vec_store(to + (points - 2) * to_point, monic_sum(k->all, pairs, d + 1));
        CVY_UNROLL
        for (int i = 0; i < points - 1; i++)
            d[i] = vec_fma(k->minus_lone, d[i], d[i + 1]);
    }
    vec_store(to, monic_sum(k->all, pairs, d));
    CVY_UNROLL
    for (int i = 0; i < pairs; i++) {
        const vec odd = monic_sum(k->others[i], pairs - 1, d + 1);
        const vec even = monic_sum(k->others[i], pairs - 1, d + 2);
        vec_store(to + (2 * i + 1) * to_point, vec_fma(k->pair[i], odd, even));
        vec_store(to + (2 * i + 2) * to_point, vec_fma(-k->pair[i], odd, even));
    }
    vec_store(to + (points - 1) * to_point, monic_sum(k->all, pairs, d + 1));
}

CVY_INLINE void sweep_input(const cvy_axis_sweep *sweep, int points)
{
    const cvy_axis_sweep s = *sweep;
    const int pairs = (points - 2) / 2;
    input_constants k;
    k.minus_lone = vec_splat(-s.transform->lone_power[1]);
    CVY_UNROLL
    for (int i = 0; i < pairs; i++) {
        k.all[i] = vec_splat(s.transform->all_pairs[i]);
        k.pair[i] = vec_splat(s.transform->pair_power[i][1]);
        CVY_UNROLL
        for (int j = 0; j < pairs - 1; j++)
            k.others[i][j] = vec_splat(s.transform->other_pairs[i][j]);
    }
    for (int64_t row = 0; row < s.rows; row++) {
        const float *from = s.from + row * s.from_strides.row;
        float *to = s.to + row * s.to_strides.row;
        for (int64_t left = s.items; left > 0; left--) {
            if (s.ahead) {
                CVY_UNROLL
                for (int i = 0; i < points; i++)
                    vec_prefetch_l2(from + s.ahead + i * s.from_strides.point);
            }
            CVY_UNROLL
            for (int lane = 0; lane < CVY_LINE; lane += VEC_LANES)
                transform_input(&k, points, from + lane, s.from_strides.point, to + lane,
                                s.to_strides.point);
            from += s.from_strides.item;
            to += s.to_strides.item;
        }
    }
}

typedef struct output_constants {
    vec pair[CVY_MAX_POINTS][CVY_MAX_PAIRS], lone[CVY_MAX_POINTS];
} output_constants;

/* Output j is the sum of point^j * product. A pair enters even outputs by its sum and odd ones by
 * its difference; 0 enters only the first output, and infinity only the last. */
CVY_INLINE void transform_output(const output_constants *k, int points, int outputs,
                                 const float *from, int64_t from_point, float *to, int64_t to_point)
{
    const int pairs = (points - 2) / 2;
    vec m[CVY_MAX_POINTS], paired[2][CVY_MAX_PAIRS];
    CVY_UNROLL
    for (int i = 0; i < points; i++)
        m[i] = vec_load(from + i * from_point);
    vec first = points > 1 && points % 2 ? m[0] + m[points - 2] : m[0];
    CVY_UNROLL
    for (int i = 0; i < pairs; i++) {
        paired[0][i] = m[2 * i + 1] + m[2 * i + 2];
        paired[1][i] = m[2 * i + 1] - m[2 * i + 2];
        first += paired[0][i];
    }
    vec_store(to, first);
    CVY_UNROLL
    for (int j = 1; j < outputs; j++) {
        vec y = j == outputs - 1 ? m[points - 1] : vec_splat(-0.0f); /* adding -0 folds away */
        if (points % 2)
            y += k->lone[j] * m[points - 2];
        CVY_UNROLL
        for (int i = 0; i < pairs; i++)
            y += k->pair[j][i] * paired[j % 2][i];
        vec_store(to + j * to_point, y);
    }
}

CVY_INLINE void sweep_output(const cvy_axis_sweep *sweep, int points, int outputs)
{
    const cvy_axis_sweep s = *sweep;
    output_constants k;
    CVY_UNROLL
    for (int j = 1; j < outputs; j++) {
        k.lone[j] = vec_splat(s.transform->lone_power[j]);
        CVY_UNROLL
        for (int i = 0; i < (points - 2) / 2; i++)
            k.pair[j][i] = vec_splat(s.transform->pair_power[i][j]);
    }
    for (int64_t row = 0; row < s.rows; row++) {
        const float *from = s.from + row * s.from_strides.row;
        float *to = s.to + row * s.to_strides.row;
        for (int64_t left = s.items; left > 0; left--) {
            CVY_UNROLL
            for (int lane = 0; lane < CVY_LINE; lane += VEC_LANES)
                transform_output(&k, points, outputs, from + lane, s.from_strides.point, to + lane,
                                 s.to_strides.point);
            from += s.from_strides.item;
            to += s.to_strides.item;
        }
    }
}

/* clang-format off */
#define EACH_SIZE(X) X(1) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10)
#define EACH_TRANSFORM(X) \
    X(1, 1) \
    X(3, 2) \
    X(4, 2) X(4, 3) \
    X(5, 2) X(5, 3) X(5, 4) \
    X(6, 2) X(6, 3) X(6, 4) X(6, 5) \
    X(7, 2) X(7, 3) X(7, 4) X(7, 5) X(7, 6) \
    X(8, 2) X(8, 3) X(8, 4) X(8, 5) X(8, 6) X(8, 7) \
    X(9, 3) X(9, 4) X(9, 5) X(9, 6) X(9, 7) X(9, 8) \
    X(10, 4) X(10, 5) X(10, 6) X(10, 7) X(10, 8) X(10, 9)

#define DEFINE_INPUT(n) static void input_##n(const cvy_axis_sweep *s) { sweep_input(s, n); }
#define DEFINE_OUTPUT(n, m) static void output_##n##_##m(const cvy_axis_sweep *s) { sweep_output(s, n, m); }
#define LIST_INPUT(n) [n] = input_##n,
#define LIST_OUTPUT(n, m) [n][m] = output_##n##_##m,

EACH_SIZE(DEFINE_INPUT)
EACH_TRANSFORM(DEFINE_OUTPUT)

const cvy_sweep_kernels CVY_ISA_NAME(cvy_winograd_sweeps) = {{EACH_SIZE(LIST_INPUT)},
                                                             {EACH_TRANSFORM(LIST_OUTPUT)}};
/* clang-format on */
