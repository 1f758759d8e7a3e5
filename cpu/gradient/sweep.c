/* Points come as 0, pairs +p and -p, and infinity, so each transform splits into an even and an odd
 * half that a pair shares. Compiled once for each instruction set. */
#include "cpu/gradient/sweep.h"

#include "cpu/simd/vector.h"

enum { LINE = CVY_GRADIENT_LINE };

/* x[0] + c[0] x[2] + ... as the monic polynomial with those lower coefficients has it. */
CVY_INLINE vec apply_monic(const float *c, const vec *x, int degree)
{
    vec sum = x[2 * degree];
    CVY_UNROLL
    for (int j = 0; j < degree; j++)
        sum = vec_fma(vec_splat(c[j]), x[2 * j], sum);
    return sum;
}

CVY_INLINE void of_field(const cvy_transform *t, const vec *x, vec *y, int pairs)
{
    y[0] = apply_monic(t->all_pairs, x, pairs);
    y[2 * pairs + 1] = apply_monic(t->all_pairs, x + 1, pairs);
    CVY_UNROLL
    for (int i = 0; i < pairs; i++) {
        const vec even = apply_monic(t->other_pairs[i], x + 2, pairs - 1);
        const vec odd = apply_monic(t->other_pairs[i], x + 1, pairs - 1);
        y[2 * i + 1] = vec_fma(vec_splat(t->pair_power[i][1]), odd, even);
        y[2 * i + 2] = vec_fma(vec_splat(-t->pair_power[i][1]), odd, even);
    }
}

CVY_INLINE void of_walked(const cvy_transform *t, const vec *x, vec *y, int pairs, int outputs)
{
    y[0] = x[0];
    y[2 * pairs + 1] = x[outputs - 1];
    CVY_UNROLL
    for (int i = 0; i < pairs; i++) {
        vec half[2] = {x[0], x[1]};
        CVY_UNROLL
        for (int j = 2; j < outputs; j++)
            half[j % 2] = vec_fma(vec_splat(t->pair_power[i][j - j % 2]), x[j], half[j % 2]);
        y[2 * i + 1] = vec_fma(vec_splat(t->pair_power[i][1]), half[1], half[0]);
        y[2 * i + 2] = vec_fma(vec_splat(-t->pair_power[i][1]), half[1], half[0]);
    }
}

CVY_INLINE void of_sums(const cvy_dw_transform *t, const vec *x, vec *y, int pairs, int taps)
{
    CVY_UNROLL
    for (int tap = 0; tap < taps; tap++) {
        CVY_UNROLL
        for (int i = 0; i < pairs; i++) {
            const vec both = tap % 2 ? x[2 * i + 1] - x[2 * i + 2] : x[2 * i + 1] + x[2 * i + 2];
            const vec factor = vec_splat(t->from_pair[i][tap]);
            y[tap] = i > 0             ? vec_fma(factor, both, y[tap])
                     : tap == taps - 1 ? vec_fma(factor, both, x[2 * pairs + 1])
                                       : factor * both;
        }
    }
    y[0] = vec_fma(vec_splat(t->from_zero), x[0], y[0]);
}

CVY_INLINE void sweep_lines(const cvy_dw_transform *given, const cvy_dw_sweep *sweep,
                            cvy_dw_side side, int points, int taps)
{
    const cvy_dw_transform t = *given; /* so that no store can alias the coefficients */
    const cvy_dw_sweep s = *sweep;
    const int outputs = points - taps + 1, pairs = (points - 2) / 2;
    const int reads = side == CVY_SWEEP_WALKED ? outputs : points;
    const int writes = side == CVY_SWEEP_SUMS ? taps : points;
    for (int64_t round = 0; round < s.rounds; round++) {
        const float *from = s.from + round * s.from_by.round;
        float *to = s.to + round * s.to_by.round;
        for (int64_t i = 0; i < s.count; i++, from += s.from_by.next, to += s.to_by.next)
            for (int lane = 0; lane < LINE; lane += VEC_LANES) {
                vec x[CVY_MAX_POINTS], y[CVY_MAX_POINTS];
                CVY_UNROLL
                for (int j = 0; j < reads; j++)
                    x[j] = vec_load(from + j * s.from_by.element + lane);
                if (points == 1)
                    y[0] = x[0];
                else if (side == CVY_SWEEP_FIELD)
                    of_field(&t.inputs, x, y, pairs);
                else if (side == CVY_SWEEP_WALKED)
                    of_walked(&t.inputs, x, y, pairs, outputs);
                else
                    of_sums(&t, x, y, pairs, taps);
                CVY_UNROLL
                for (int j = 0; j < writes; j++)
                    vec_store(to + j * s.to_by.element + lane, y[j]);
            }
    }
}

typedef void (*sweeper)(const cvy_dw_transform *t, const cvy_dw_sweep *s);

#define SWEEPER(name, side, points, taps)                                                          \
    static void name(const cvy_dw_transform *t, const cvy_dw_sweep *s)                             \
    {                                                                                              \
        sweep_lines(t, s, side, points, taps);                                                     \
    }
#define FIELD(points) SWEEPER(field_##points, CVY_SWEEP_FIELD, points, 1)
#define OTHERS(points, taps)                                                                       \
    SWEEPER(walked_##points##_##taps, CVY_SWEEP_WALKED, points, taps)                              \
    SWEEPER(sums_##points##_##taps, CVY_SWEEP_SUMS, points, taps)
#define NAMES(points, taps)                                                                        \
    [(points) / 2][taps] = {field_##points, walked_##points##_##taps, sums_##points##_##taps},
#define TO_3(each, points) each(points, 2) each(points, 3)
#define TO_5(each, points) TO_3(each, points) each(points, 4) each(points, 5)
#define TO_7(each, points) TO_5(each, points) each(points, 6) each(points, 7)
#define ALL(each) each(1, 1) TO_3(each, 4) TO_5(each, 6) TO_7(each, 8) TO_7(each, 10)

FIELD(1)
FIELD(4)
FIELD(6)
FIELD(8)
FIELD(10)
ALL(OTHERS)
static const sweeper sweepers[CVY_MAX_POINTS / 2 + 1][CVY_MAX_TAPS + 1][3] = {ALL(NAMES)};

void cvy_dw_transform_lines(const cvy_dw_transform *t, cvy_dw_side side, const cvy_dw_sweep *sweep)
{
    sweepers[t->inputs.points / 2][t->inputs.taps][side](t, sweep);
}
