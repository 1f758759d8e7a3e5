/* The arithmetic of the weights' transform, in f64. */
#include "cpu/simd/vector.h"
#include "cpu/winograd/kernels.h"

enum { LANES = VEC_LANES / 2, LINE_VECTORS = CVY_LINE / LANES };

typedef double wide_vec __attribute__((vector_size(8 * LANES), aligned(8)));
typedef float narrow_vec __attribute__((vector_size(4 * LANES), aligned(4)));

static double widen(const float *from, double *to, int64_t count)
{
    wide_vec squares[2] = {0};
    for (int64_t i = 0; i < count; i += 2 * LANES) {
        CVY_UNROLL
        for (int v = 0; v < 2; v++) {
            const wide_vec value =
                __builtin_convertvector(((const narrow_vec *)(from + i))[v], wide_vec);
            ((wide_vec *)(to + i))[v] = value;
            squares[v] += value * value;
        }
    }
    squares[0] += squares[1];
    double sum = 0;
    CVY_UNROLL
    for (int lane = 0; lane < LANES; lane++)
        sum += squares[0][lane];
    return sum;
}

static void sum_taps(const cvy_weight_sum *given)
{
    const cvy_weight_sum s = *given;
    for (int64_t i = 0; i < s.count; i += CVY_LINE) {
        wide_vec sum[LINE_VECTORS] = {0};
        for (int tap = 0; tap < s.taps; tap++) {
            const wide_vec *from = (const wide_vec *)(s.from + tap * s.stride + i);
            CVY_UNROLL
            for (int v = 0; v < LINE_VECTORS; v++)
                sum[v] += s.coefficient[tap] * from[v];
        }
        CVY_UNROLL
        for (int v = 0; v < LINE_VECTORS; v++) {
            if (s.narrow)
                ((narrow_vec *)(s.narrow + i))[v] = __builtin_convertvector(sum[v], narrow_vec);
            else
                ((wide_vec *)(s.wide + i))[v] = sum[v];
        }
    }
}

const cvy_weight_kernels CVY_ISA_NAME(cvy_winograd_weights) = {widen, sum_taps};
