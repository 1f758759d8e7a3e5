/* Matrices of channels by pixels on their way from x into f32 scratch, and from f32 sums into y.
 * These calls handle every layout, view, element type and activation, so that microkernels need
 * not. None touches an element outside its matrices. */
#ifndef CVY_CPU_IO_IO_H
#define CVY_CPU_IO_IO_H

#include "core/element.h"
#include "core/solver.h"
#include "cpu/isa.h"

/* Element (c, i) of a matrix of channels by pixels lies at c * channel + i * pixel. */
typedef struct cvy_pitch {
    int64_t channel, pixel;
} cvy_pitch;

typedef struct cvy_io_matrix {
    const void *data;
    convoy_dtype dtype;
    cvy_pitch pitch;
} cvy_io_matrix;

/* The matrix that lies so many elements further on. An absent matrix stays absent. */
static inline cvy_io_matrix cvy_matrix_at(cvy_io_matrix m, int64_t elements)
{
    if (m.data)
        m.data = (const char *)m.data + elements * cvy_element_bytes(m.dtype);
    return m;
}

static inline cvy_io_matrix cvy_matrix_from(cvy_io_matrix m, int64_t channel, int64_t pixel)
{
    return cvy_matrix_at(m, channel * m.pitch.channel + pixel * m.pitch.pixel);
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

static inline cvy_activation cvy_no_activation(void)
{
    return (cvy_activation){CONVOY_ACT_NONE, 0, -INFINITY, INFINITY};
}

/* Whether a microkernel may apply an activation to its own sums, with cpu/io/activate.h. */
static inline bool cvy_kernels_can_apply(convoy_act act)
{
    return act != CONVOY_ACT_PRELU;
}

/* A prologue, from some image and channel on. All zero for none. */
typedef struct cvy_prologue_terms {
    const float *scale, *bias;
    convoy_act act;
    float alpha;
} cvy_prologue_terms;

static inline cvy_prologue_terms cvy_prologue_at(const cvy_problem *p, const cvy_args *args,
                                                 int64_t image, int64_t channel)
{
    const int64_t first = image * p->prologue.image_stride + channel;
    return (cvy_prologue_terms){cvy_terms_from(args->pre_scale, first),
                                cvy_terms_from(args->pre_bias, first), p->prologue.act,
                                p->prologue.alpha};
}

static inline bool cvy_has_terms(const cvy_prologue_terms *pre)
{
    return pre->scale || pre->bias || pre->act != CONVOY_ACT_NONE;
}

/* to(c, i) = pre(x(c, first + i * step)), padded where that lies outside [0, size). */
typedef struct cvy_load_job {
    const void *x; /* at channel 0 and pixel 0 of the row; NULL for a row of zeros */
    cvy_pitch x_pitch;
    convoy_dtype dtype; /* of x, to which a prologue's results are rounded */
    convoy_pad_mode pad_mode;
    int64_t size, first, step;
    int64_t channels, pixels;
    float *to;
    cvy_pitch to_pitch; /* one of the two is 1 */
    cvy_prologue_terms prologue;
    int64_t ahead; /* unless 0, what lies so many elements beyond those read may be prefetched */
} cvy_load_job;

/* What all the rows of a layer's x share. */
static inline cvy_load_job cvy_layer_loader(const cvy_problem *p)
{
    return (cvy_load_job){.x_pitch = {p->x.channel, p->x.axis[CVY_W]},
                          .dtype = p->dtype,
                          .pad_mode = p->pad_mode,
                          .size = p->in[CVY_W],
                          .step = 1};
}

/* y(c, i) = act((scale[c] * sums(c, i) + bias[c]) * factor(c, i) + residual(c, i)).
 * All but the sums and y may be NULL, and any matrix may be y itself. */
typedef struct cvy_epilogue_job {
    cvy_io_matrix sums, factor, residual, y;
    const float *scale, *bias, *slope;
    int64_t channels, pixels;
    cvy_activation activation;
    /* Unless 0, what lies so many elements beyond the sums, or beyond y and the residual, may be
     * prefetched. */
    int64_t sums_ahead, y_ahead;
} cvy_epilogue_job;

/* A layer's epilogue from one output channel on, at the first pixel of the first image. The caller
 * adds the sums and the sizes. */
static inline cvy_epilogue_job cvy_layer_epilogue(const cvy_problem *p, const cvy_args *args,
                                                  int64_t channel)
{
    const cvy_io_matrix y = {args->y, p->y_dtype, {p->y.channel, p->y.axis[CVY_W]}};
    const cvy_io_matrix residual = {
        args->residual, p->residual_dtype, {p->residual.channel, p->residual.axis[CVY_W]}};
    return (cvy_epilogue_job){.residual = cvy_matrix_from(residual, channel, 0),
                              .y = cvy_matrix_from(y, channel, 0),
                              .scale = cvy_terms_from(args->scale, channel),
                              .bias = cvy_terms_from(args->bias, channel),
                              .slope = cvy_terms_from(args->slope, channel),
                              .activation = cvy_activation_of(&p->epilogue)};
}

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

/* Writes each channel's mean and variance. */
static inline void cvy_store_statistics(float *statistics, const cvy_moment *moments,
                                        int64_t channels, int64_t pixels)
{
    const double per_pixel = 1 / (double)pixels;
    for (int64_t c = 0; c < channels; c++) {
        statistics[2 * c] = (float)moments[c].mean;
        statistics[2 * c + 1] = (float)(moments[c].squares * per_pixel);
    }
}

/* Extends moments[c], which covers `before` pixels, by the pixels of x(c, ...). */
typedef struct cvy_moments_job {
    cvy_io_matrix x;
    int64_t channels, pixels, before;
    cvy_moment *moments;
} cvy_moments_job;

#define cvy_load_row CVY_ISA_NAME(cvy_load_row)
#define cvy_load_blocked_row CVY_ISA_NAME(cvy_load_blocked_row)
#define cvy_run_epilogue CVY_ISA_NAME(cvy_run_epilogue)
#define cvy_add_moments CVY_ISA_NAME(cvy_add_moments)

/* For microkernel files. */
void cvy_load_row(const cvy_load_job *job);
/* The same for a step of 1, into one cache line for each pixel. Missing channels become zeros. */
void cvy_load_blocked_row(const cvy_load_job *job);
void cvy_run_epilogue(const cvy_epilogue_job *job);
void cvy_add_moments(const cvy_moments_job *job);

/* The same, for code that chooses the instruction set at run time. */
typedef struct cvy_io_ops {
    void (*load)(const cvy_load_job *job);
    void (*load_blocked)(const cvy_load_job *job);
    void (*epilogue)(const cvy_epilogue_job *job);
    void (*add_moments)(const cvy_moments_job *job);
} cvy_io_ops;

CVY_ISA_DECLARE(cvy_io_ops, cvy_io);

#endif
