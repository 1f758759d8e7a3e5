/* Transforms one line of output channels at a time, so that all its positions stay in L1. */
#include "cpu/winograd/weights.h"

#include <assert.h>

#include "cpu/simd/lanes.h"

enum { LANES = VEC_LANES / 2, LINE_VECTORS = CVY_LINE_FLOATS / LANES, FETCHED_FLOATS = 64 };

typedef double wide_vec __attribute__((vector_size(8 * LANES)));
typedef float narrow_vec __attribute__((vector_size(4 * LANES), aligned(4)));

typedef struct wide_line {
    wide_vec part[LINE_VECTORS];
} wide_line;

/* gcc splits the portable forms into halves. */
CVY_INLINE wide_vec widen(const float *from)
{
#if VEC_LANES == 16 && defined(__AVX512F__)
    return _mm512_cvtps_pd(_mm256_loadu_ps(from));
#elif defined(CVY_BUILD_AVX2)
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
    return __builtin_convertvector(*(const narrow_vec *)from, wide_vec);
#endif
}

CVY_INLINE wide_vec load_taps(const cvy_weight_job *job, int taps, int64_t at, wide_line *to)
{
    wide_vec squares[LINE_VECTORS] = {0};
    for (int tap = 0; tap < taps; tap++) {
        const float *from = job->from[tap];
        CVY_UNROLL
        for (int v = 0; v < LINE_VECTORS; v++) {
            const wide_vec value = from ? widen(from + at + v * LANES) : (wide_vec){0};
            to[tap].part[v] = value;
            squares[v] += value * value;
        }
    }
    CVY_UNROLL
    for (int v = 1; v < LINE_VECTORS; v++)
        squares[0] += squares[v];
    return squares[0];
}

CVY_INLINE wide_line sum_taps(const double *coefficient, const wide_line *held, int taps)
{
    wide_line sum = {0};
    CVY_UNROLL
    for (int tap = 0; tap < taps; tap++) {
        CVY_UNROLL
        for (int v = 0; v < LINE_VECTORS; v++)
            sum.part[v] += coefficient[tap] * held[tap].part[v];
    }
    return sum;
}

CVY_INLINE vec narrow(wide_vec low, wide_vec high)
{
#if VEC_LANES == 16 && defined(__AVX512F__)
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high),
                              1);
#elif defined(CVY_BUILD_AVX2)
    return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
#else
    const narrow_vec halves[] = {__builtin_convertvector(low, narrow_vec),
                                 __builtin_convertvector(high, narrow_vec)};
    vec whole;
    memcpy(&whole, halves, sizeof whole);
    return whole;
#endif
}

CVY_INLINE void store_line(float *to, wide_line line, bool streams)
{
    if (!streams)
        vec_prefetch_l2(to + FETCHED_FLOATS);
    CVY_UNROLL
    for (int v = 0; v < LINE_VECTORS; v += 2) {
        const vec value = narrow(line.part[v], line.part[v + 1]);
        if (streams)
            vec_store_past_caches(to + v * LANES, value);
        else
            vec_store(to + v * LANES, value);
    }
}

/* From [outer][tap][inner] to [outer][point][inner], or without `to`, to the job's positions. */
typedef struct pass {
    const cvy_weight_axis *axis;
    int outer, inner;
    const wide_line *from;
    wide_line *to;
} pass;

CVY_INLINE void run_pass(const cvy_weight_job *job, pass s, int64_t at, int taps)
{
    const int points = s.axis->points;
    const bool streams = job->streams;
    for (int o = 0; o < s.outer; o++)
        for (int i = 0; i < s.inner; i++) {
            wide_line held[CVY_MAX_TAPS];
            CVY_UNROLL
            for (int tap = 0; tap < taps; tap++) {
                CVY_UNROLL
                for (int v = 0; v < LINE_VECTORS; v++)
                    held[tap].part[v] = s.from[(o * taps + tap) * s.inner + i].part[v];
            }
            for (int point = 0; point < points && s.to; point++) {
                const wide_line sum = sum_taps(s.axis->matrix[point], held, taps);
                CVY_UNROLL
                for (int v = 0; v < LINE_VECTORS; v++)
                    s.to[(o * points + point) * s.inner + i].part[v] = sum.part[v];
            }
            float *const *to = job->to + o * points;
            for (int point = 0; point < points && !s.to; point++)
                if (to[point])
                    store_line(to[point] + at, sum_taps(s.axis->matrix[point], held, taps),
                               streams);
        }
}

static void run_any_pass(const cvy_weight_job *job, const pass *s, int64_t at)
{
    _Static_assert(CVY_MAX_TAPS == 7, "each count of taps has a case");
    switch (s->axis->taps) {
    case 1:
        run_pass(job, *s, at, 1);
        break;
    case 2:
        run_pass(job, *s, at, 2);
        break;
    case 3:
        run_pass(job, *s, at, 3);
        break;
    case 4:
        run_pass(job, *s, at, 4);
        break;
    case 5:
        run_pass(job, *s, at, 5);
        break;
    case 6:
        run_pass(job, *s, at, 6);
        break;
    default:
        run_pass(job, *s, at, 7);
    }
}

/* Axes without a transform need no pass, so the last one that has one writes the positions. */
static int list_passes(const cvy_weight_job *job, int taps, pass passes[CVY_AXES])
{
    const cvy_weight_axis *axis = job->axis;
    wide_line *from = (wide_line *)job->scratch;
    wide_line *to = from + axis[CVY_D].points * axis[CVY_H].points * axis[CVY_W].points;
    int count = 0;
    for (int a = CVY_D, outer = 1; a <= CVY_W; outer *= axis[a++].points) {
        taps /= axis[a].taps;
        if (axis[a].points == 1)
            continue;
        passes[count++] = (pass){&axis[a], outer, taps, from, to};
        wide_line *const spare = from;
        from = to;
        to = spare;
    }
    assert(count > 0);
    passes[count - 1].to = NULL;
    return count;
}

static void transform(const cvy_weight_job *job)
{
    const int taps = job->axis[CVY_D].taps * job->axis[CVY_H].taps * job->axis[CVY_W].taps;
    pass passes[CVY_AXES];
    const int count = list_passes(job, taps, passes);
    for (int64_t c = 0; c < job->channels; c++) {
        wide_vec squares = {0};
        for (int64_t k = 0; k < job->pitch; k += CVY_LINE_FLOATS) {
            squares += load_taps(job, taps, c * job->from_channel + k, (wide_line *)job->scratch);
            for (int i = 0; i < count; i++)
                run_any_pass(job, &passes[i], c * job->pitch + k);
        }
        double sum = 0;
        CVY_UNROLL
        for (int lane = 0; lane < LANES; lane++)
            sum += squares[lane];
        job->squares[c] += sum;
    }
}

const cvy_weight_kernel CVY_ISA_NAME(cvy_winograd_weights) = {transform};
