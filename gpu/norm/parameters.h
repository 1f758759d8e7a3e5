/* The parameters of the kernels behind core/tensor_ops.h. docs/gpu-passes.md has the design. */
#ifndef CVY_GPU_NORM_PARAMETERS_H
#define CVY_GPU_NORM_PARAMETERS_H

#include "core/formula.h"
#include "core/tensor_ops.h"
#include "gpu/divider.h"
#include "gpu/fusion.h"

enum {
    CVY_PASS_THREAD_BITS = 8,
    CVY_PASS_THREADS = 1 << CVY_PASS_THREAD_BITS,
    CVY_PASS_AXES = 2 + CVY_AXES,
    CVY_PASS_TILE = 4096,       /* elements, when transposing */
    CVY_PASS_FORMULAS = 19,     /* that fit the 4 KiB of a kernel's parameter */
    CVY_PASS_FORMULA_BLOCKS = 8 /* that share one of them */
};

/* The vectors that a thread of an element-wise pass takes, and that a reduction loads at once. */
#define CVY_PASS_ITEMS(width) ((width) == 1 ? 8 : 4)
#define CVY_REDUCTION_ITEMS(width) ((width) == 1 ? 16 : 4)

/* Scale, bias and slope count as f32 tensors whose other strides are 0. */
enum {
    CVY_PASS_X,
    CVY_PASS_Y,
    CVY_PASS_FACTOR,
    CVY_PASS_RESIDUAL,
    CVY_PASS_SCALE,
    CVY_PASS_BIAS,
    CVY_PASS_SLOPE,
    CVY_PASS_OPERANDS
};

typedef struct cvy_pass_operand {
    void *data; /* NULL where the pass lacks it */
    convoy_dtype dtype;
    bool repeats; /* all elements of a vector are the same one */
} cvy_pass_operand;

/* Numbers the vectors or tiles of a pass, axis 0 fastest. Strides are in elements. */
typedef struct cvy_index_space {
    int32_t axes, count;
    struct {
        cvy_divider count;
        int64_t stride[CVY_PASS_OPERANDS];
    } axis[CVY_PASS_AXES];
} cvy_index_space;

/* Axis 0 is y's innermost, and offsets fit 32 bits. A thread takes several vectors along axis 0,
 * which lie `step` apart. Where scale and bias differ within a vector, their step is 0. */
typedef struct cvy_elementwise_parameter {
    cvy_pass_operand operand[CVY_PASS_OPERANDS];
    cvy_gpu_activation activation;
    cvy_index_space space;
    int32_t step[CVY_PASS_OPERANDS];
    /* By threads: the vectors are equal parts of step_axis apart, which has step_size of them. */
    int32_t step_axis, step_size;
    /* By tiles of axes 0 and 1, where axis 1 is x's innermost: their sizes and element strides. */
    int32_t size[2], stride[2][CVY_PASS_OPERANDS];
} cvy_elementwise_parameter;

/* 2^member_bits threads of a block share each output, or each vector of outputs, and take its
 * `items` inputs in turn. */
typedef struct cvy_reduction {
    cvy_index_space outputs;
    int32_t items, member_bits;
    bool outputs_inner; /* neighbouring threads, and a vector's elements, are different outputs */
} cvy_reduction;

/* `splits` blocks share each output. An output's offset in y is its number. */
typedef struct cvy_moments_parameter {
    cvy_pass_operand x;
    cvy_reduction reduction;
    cvy_index_space pixels;
    cvy_divider splits;
    cvy_partial_moments *partial; /* [output][split] */
    float *statistics;
} cvy_moments_parameter;

typedef struct cvy_merge_parameter {
    cvy_reduction reduction;            /* its items are an output's parts */
    const cvy_partial_moments *partial; /* [output][part] */
    float *statistics;
} cvy_merge_parameter;

/* The outputs of the reduction are the pixels. */
typedef struct cvy_channel_norm_parameter {
    cvy_pass_operand x, y, scale, bias;
    cvy_gpu_activation activation;
    cvy_reduction reduction;
    int64_t x_step, y_step; /* between channels */
    bool centred;
    float epsilon;
} cvy_channel_norm_parameter;

typedef struct cvy_fold_parameter {
    cvy_formula formulas[CVY_PASS_FORMULAS];
} cvy_fold_parameter;

#endif
