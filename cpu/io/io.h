/* Matrices of channels by pixels on their way from x into f32 scratch, and from f32 sums into y.
 * These calls handle every layout, view, element type and activation, so that microkernels need
 * not. None touches an element outside its matrices. */
#ifndef CVY_CPU_IO_IO_H
#define CVY_CPU_IO_IO_H

#include "core/element.h"
#include "cpu/rows/rows.h"

typedef struct cvy_matrix {
    const void *data;
    convoy_dtype dtype;
    cvy_pitch pitch;
} cvy_matrix;

/* The part of a matrix that starts at (channel, pixel). An absent matrix stays absent. */
static inline cvy_matrix cvy_matrix_from(cvy_matrix m, int64_t channel, int64_t pixel)
{
    if (m.data)
        m.data = (const char *)m.data +
                 (channel * m.pitch.channel + pixel * m.pitch.pixel) * cvy_element_bytes(m.dtype);
    return m;
}

static inline const float *cvy_terms_from(const float *terms, int64_t channel)
{
    return terms ? terms + channel : NULL;
}

typedef struct cvy_activation {
    convoy_act act;
    float alpha;
    float low, high; /* infinite unless the activation clamps */
} cvy_activation;

static inline cvy_activation cvy_activation_of(const cvy_epilogue *e)
{
    return (cvy_activation){e->act, e->alpha, cvy_clamp_low(e), cvy_clamp_high(e)};
}

/* y(c, i) = act((scale[c] * sums(c, i) + bias[c]) * factor(c, i) + residual(c, i)).
 * All but the sums and y may be NULL, and any matrix may be y itself. */
typedef struct cvy_epilogue_job {
    cvy_matrix sums, factor, residual, y;
    const float *scale, *bias, *slope;
    int64_t channels, pixels;
    cvy_activation activation;
} cvy_epilogue_job;

/* The mean of some values, and the sum of their squared distances from it. */
typedef struct cvy_moment {
    double mean, squares;
} cvy_moment;

/* Extends the moment of `before` values by that of `count` others. */
static inline void cvy_merge_moment(cvy_moment *m, int64_t before, cvy_moment other, int64_t count)
{
    if (before == 0) {
        *m = other;
        return;
    }
    const double share = (double)count / (double)(before + count), step = other.mean - m->mean;
    m->mean = isfinite(step) ? m->mean + step * share : m->mean + other.mean;
    m->squares += other.squares + step * step * share * (double)before;
}

/* Extends moments[c], which covers `before` pixels, by the pixels of x(c, ...). */
typedef struct cvy_moments_job {
    cvy_matrix x;
    int64_t channels, pixels, before;
    cvy_moment *moments;
} cvy_moments_job;

#define cvy_run_epilogue CVY_ISA_NAME(cvy_run_epilogue)
#define cvy_add_moments CVY_ISA_NAME(cvy_add_moments)

/* For microkernel files. */
void cvy_run_epilogue(const cvy_epilogue_job *job);
void cvy_add_moments(const cvy_moments_job *job);

/* The same, for code that chooses the instruction set at run time. */
typedef struct cvy_io_ops {
    void (*epilogue)(const cvy_epilogue_job *job);
    void (*add_moments)(const cvy_moments_job *job);
} cvy_io_ops;

CVY_ISA_DECLARE(cvy_io_ops, cvy_io);

#endif
