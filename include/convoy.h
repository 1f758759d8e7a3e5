/* Convoy: convolution and pooling for CPUs and CUDA GPUs.
 *
 *     y = act(scale[k] * op(pre(x), w) + bias[k] + residual)
 *     pre(x) = pre_act(pre_scale[n, c] * x + pre_bias[n, c])
 *
 * Describe a problem, make a plan for it in a context, pack the weights once, then run. A graph
 * does the same for a whole network.
 *
 * Every struct starts with its own size, which the caller sets to sizeof the struct, and treats
 * zero as the default. A call that fails changes none of its outputs, and convoy_last_error()
 * names the cause. The library never prints, exits or aborts.
 *
 * SPDX-License-Identifier: Apache-2.0 */
#ifndef CONVOY_H
#define CONVOY_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define CONVOY_API __attribute__((visibility("default")))
#else
#define CONVOY_API
#endif

/* ---------------------------------------------------------------------------------- status */

typedef enum convoy_status {
    CONVOY_OK,
    CONVOY_ERROR_INVALID,  /* an argument, a problem or a file is wrong */
    CONVOY_ERROR_DECLINED, /* the problem is valid, but no permitted solver takes it */
    CONVOY_ERROR_DEVICE,   /* a device or a module is absent, or reported a fault */
    CONVOY_ERROR_MEMORY,
    CONVOY_ERROR_IO
} convoy_status;

/* The library's version, as "major.minor.patch". */
CONVOY_API const char *convoy_version(void);

/* Why this thread's latest failed call failed. Valid until its next failure. */
CONVOY_API const char *convoy_last_error(void);

/* --------------------------------------------------------------------------------- problem */

typedef enum convoy_op {
    CONVOY_OP_CONV,
    CONVOY_OP_TRANSPOSED,
    CONVOY_OP_MAXPOOL,
    CONVOY_OP_AVGPOOL
} convoy_op;

/* Which tensor is computed. dy, dx and dw lie as y, x and w do, and have their types. */
typedef enum convoy_pass {
    CONVOY_PASS_Y,
    CONVOY_PASS_DX, /* from dy and w; for a max pooling, from dy and x */
    CONVOY_PASS_DW  /* from dy and x; with bias=1, dbias too */
} convoy_pass;

typedef enum convoy_padding {
    CONVOY_PADDING_EVEN,   /* pad on both sides */
    CONVOY_PADDING_UNEVEN, /* pad before, pad_end after */
    CONVOY_PADDING_SAME,   /* ceil(size / stride) outputs, any extra padding at the end */
    CONVOY_PADDING_CAUSAL  /* dilation * (kernel - 1) before, nothing after */
} convoy_padding;

typedef enum convoy_pad_mode {
    CONVOY_PAD_ZEROS,
    CONVOY_PAD_REFLECT,
    CONVOY_PAD_REPLICATE,
    CONVOY_PAD_CIRCULAR,
    CONVOY_PAD_SYMMETRIC /* a mirror that repeats the edge, which reflection does not */
} convoy_pad_mode;

typedef enum convoy_act {
    CONVOY_ACT_NONE,
    CONVOY_ACT_RELU,
    CONVOY_ACT_RELU6,
    CONVOY_ACT_LEAKY_RELU,
    CONVOY_ACT_GELU, /* by erf */
    CONVOY_ACT_SILU,
    CONVOY_ACT_SIGMOID,
    CONVOY_ACT_TANH,
    CONVOY_ACT_GELU_TANH, /* GELU's tanh form */
    CONVOY_ACT_HARDSWISH,
    CONVOY_ACT_HARDSIGMOID, /* x / 6 + 1 / 2, kept between 0 and 1 */
    CONVOY_ACT_ELU,
    CONVOY_ACT_MISH,
    CONVOY_ACT_PRELU, /* a leaky ReLU with a slope for each channel */
    CONVOY_ACT_CLIP   /* kept between clip_min and clip_max */
} convoy_act;

/* The type of x, and by default of w, the residual and y. Scale and bias are f32, and so are sums,
 * except that integers are summed exactly. Only y can be s32. */
typedef enum convoy_dtype {
    CONVOY_F32,
    CONVOY_F16,
    CONVOY_BF16,
    CONVOY_U8,
    CONVOY_S8,
    CONVOY_S32
} convoy_dtype;

/* The type of another operand of a quantized problem: one more than its convoy_dtype. */
typedef enum convoy_operand_dtype {
    CONVOY_AS_DEFAULT, /* s8 for w, x's type for y, and y's for the residual */
    CONVOY_AS_F32,
    CONVOY_AS_F16,
    CONVOY_AS_BF16,
    CONVOY_AS_U8,
    CONVOY_AS_S8,
    CONVOY_AS_S32
} convoy_operand_dtype;

/* Channels first or last, at any rank. */
typedef enum convoy_layout {
    CONVOY_LAYOUT_DEFAULT, /* NCHW for x; x's layout for y */
    CONVOY_LAYOUT_NCHW,
    CONVOY_LAYOUT_NHWC
} convoy_layout;

typedef enum convoy_w_layout {
    CONVOY_W_OIHW, /* as the field w reads */
    CONVOY_W_OHWI, /* its second axis last */
    CONVOY_W_HWIO  /* kernel, second axis, first axis */
} convoy_w_layout;

typedef enum convoy_math {
    CONVOY_MATH_FP32,   /* error of fp32's order; admits Winograd and split tensor-core products */
    CONVOY_MATH_DIRECT, /* plain fp32 products and sums, with IEEE behaviour */
    CONVOY_MATH_TF32    /* also admits inputs rounded to TF32 */
} convoy_math;

#define CONVOY_MAX_RANK 3
#define CONVOY_MAX_DIMS 5
#define CONVOY_NAME_SIZE 128
#define CONVOY_PROBLEM_TEXT_SIZE 2048

/* What to compute. Fields are named after the keys of the problem text (docs/problems.md).
 * Per-axis arrays use their first `rank` entries. */
typedef struct convoy_problem {
    size_t size;
    convoy_op op;
    int32_t rank;                      /* spatial axes: 1, 2 or 3 */
    int64_t x[CONVOY_MAX_DIMS];        /* N, C, spatial: in this order whatever the layout */
    int64_t w[CONVOY_MAX_DIMS];        /* K, C/groups, kernel; transposed: C, K/groups, kernel */
    int64_t stride[CONVOY_MAX_RANK];   /* 0 means 1 */
    int64_t dilation[CONVOY_MAX_RANK]; /* 0 means 1 */
    int64_t groups;                    /* 0 means 1 */
    convoy_padding padding;
    convoy_pad_mode pad_mode;
    int64_t pad[CONVOY_MAX_RANK];
    int64_t pad_end[CONVOY_MAX_RANK]; /* needs CONVOY_PADDING_UNEVEN */
    int64_t output_padding[CONVOY_MAX_RANK];
    int64_t kernel[CONVOY_MAX_RANK]; /* the window of a pooling */
    int32_t flip, ceil_mode, count_pad;
    int32_t scale, bias, residual; /* 1 where the run is given that tensor */
    convoy_act act;
    float alpha; /* of CONVOY_ACT_LEAKY_RELU, where 0 means 0.01, or of ELU, where it means 1 */
    convoy_dtype dtype;
    convoy_math math;
    convoy_layout layout, y_layout;
    convoy_w_layout w_layout;
    /* Element strides of a view, in the order of x. All zero: x and y are dense in their
     * layouts, and the residual lies as y does. */
    int64_t x_strides[CONVOY_MAX_DIMS];
    int64_t y_strides[CONVOY_MAX_DIMS];
    int64_t residual_strides[CONVOY_MAX_DIMS];
    /* For reports only. */
    char name[CONVOY_NAME_SIZE];
    int64_t count; /* 0 means 1 */
    double seconds;
    /* A gradient has no prologue, statistics or epilogue, apart from dw's bias. */
    convoy_pass pass;
    float clip_min, clip_max; /* of CONVOY_ACT_CLIP; either may be infinite */
    /* The prologue acts before padding, so zeros stay zeros. Its result is rounded to x's type. */
    int32_t pre_scale, pre_bias; /* 1 where the run is given that tensor */
    int32_t pre_per_image;       /* they hold N x C values, rather than C for all images */
    convoy_act pre_act;          /* any but PReLU and clip */
    float pre_alpha;
    int32_t statistics; /* 1: also give y's mean and variance for each image and channel */
    /* In a quantized problem, an element q of x stands for x_scale * (q - x_zero), and likewise
     * for y and the residual. The weights' scales are `scale`. docs/quantized.md has the rules. */
    convoy_operand_dtype w_dtype, y_dtype, residual_dtype;
    int32_t sum_bias;                       /* 1 where the run is given that tensor */
    float x_scale, y_scale, residual_scale; /* 0 means 1 */
    int64_t x_zero, w_zero, y_zero, residual_zero;
} convoy_problem;

/* Reads one problem from text such as "x=1x64x56x56 w=64x64x3x3 pad=1". Set problem->size first. */
CONVOY_API convoy_status convoy_problem_parse(const char *text, convoy_problem *problem);

/* Writes the canonical text of a problem. CONVOY_PROBLEM_TEXT_SIZE bytes always suffice. */
CONVOY_API convoy_status convoy_problem_format(const convoy_problem *problem, char *text,
                                               size_t capacity);

/* Writes y's shape as N, K, spatial: rank + 2 numbers. */
CONVOY_API convoy_status convoy_problem_output_shape(const convoy_problem *problem,
                                                     int64_t shape[CONVOY_MAX_DIMS]);

/* --------------------------------------------------------------------------------- context */

typedef enum convoy_device {
    CONVOY_DEVICE_CPU,
    CONVOY_DEVICE_CUDA,
    /* Each plan takes the CPU or the nearest GPU, counting the copies of x, the residual and y.
     * convoy_plan_info() says which; the caller puts the tensors there. */
    CONVOY_DEVICE_AUTO
} convoy_device;

typedef enum convoy_isa {
    CONVOY_ISA_BEST,
    CONVOY_ISA_GENERIC,
    CONVOY_ISA_AVX2,
    CONVOY_ISA_AVX512
} convoy_isa;

typedef void (*convoy_task)(void *argument, int32_t index);

/* A caller's thread pool: calls task(argument, i) once for each i below count, on any threads in
 * any order, and returns when all have returned. Tasks never wait for one another. */
typedef void (*convoy_parallel_for)(void *pool, int32_t count, convoy_task task, void *argument);

typedef struct convoy_context_options {
    size_t size;
    convoy_device device;
    int32_t device_index;             /* which CUDA device */
    int32_t threads;                  /* 0: a thread for each core that this process may use */
    convoy_isa isa;                   /* a cap */
    convoy_parallel_for parallel_for; /* NULL: OpenMP */
    void *pool;
} convoy_context_options;

/* A machine to plan for. Threads may share it. It must outlive its plans. */
typedef struct convoy_context convoy_context;

/* options may be NULL. */
CONVOY_API convoy_status convoy_context_create(const convoy_context_options *options,
                                               convoy_context **context);
CONVOY_API void convoy_context_destroy(convoy_context *context);

/* Adds the entries of a tuning file's text (docs/tuning.md) to a context: all of them, or none.
 * Later plans follow those that apply. No other thread may be using the context. */
CONVOY_API convoy_status convoy_tuning_import(convoy_context *context, const char *text);

/* Writes every entry, those for other machines included, in the way of convoy_plan_explain(). */
CONVOY_API convoy_status convoy_tuning_export(const convoy_context *context, char *text,
                                              size_t capacity, size_t *needed);

/* ------------------------------------------------------------------------------------ plan */

typedef struct convoy_plan_options {
    size_t size;
    const char *solver;      /* only solvers whose name starts so, such as "cpu.winograd" */
    uint64_t weight_format;  /* only solvers that read weights already packed in this format */
    size_t workspace_cap;    /* bytes; 0 means no cap */
    int32_t allow_vendors;   /* let oneDNN and cuDNN compete */
    int32_t batch_invariant; /* an image gets the same bits in any batch */
    /* How many runs will follow each packing; 0 means so many that packing costs nothing. The
     * plan then counts that share of its packing time, unless weight_format is given. */
    int64_t runs_per_packing;
} convoy_plan_options;

#define CONVOY_SOLVER_NAME_SIZE 128

typedef struct convoy_plan_details {
    size_t size;
    char solver[CONVOY_SOLVER_NAME_SIZE];
    convoy_device device; /* where all tensors, packed weights and workspace must lie */
    int32_t device_index;
    int32_t threads;
    size_t workspace_bytes;
    size_t packed_bytes;    /* 0 for a pooling */
    uint64_t weight_format; /* plans with the same format can share packed weights */
    double estimated_seconds;
} convoy_plan_details;

/* One way to compute one problem. It is immutable, so threads may share it. */
typedef struct convoy_plan convoy_plan;

/* Chooses by estimate: nothing is timed. options may be NULL. */
CONVOY_API convoy_status convoy_plan_create(convoy_context *context, const convoy_problem *problem,
                                            const convoy_plan_options *options, convoy_plan **plan);
CONVOY_API void convoy_plan_destroy(convoy_plan *plan);

/* Set details->size first. */
CONVOY_API convoy_status convoy_plan_info(const convoy_plan *plan, convoy_plan_details *details);

/* Writes, for people, every candidate and why it lost. Like snprintf, it cuts the text to fit
 * capacity; *needed, if given, receives the capacity that would hold all of it. */
CONVOY_API convoy_status convoy_plan_explain(const convoy_plan *plan, char *text, size_t capacity,
                                             size_t *needed);

/* ------------------------------------------------------------------------------------- run */

/* Packed weights must start at a multiple of this. Other buffers need only element alignment. */
#define CONVOY_PACKED_ALIGNMENT 16

/* Rearranges w into packed_bytes bytes that the caller owns; 64-byte alignment is fastest. On a
 * GPU both buffers are device memory, and the work is queued on stream (a cudaStream_t).
 * Refuses buffers that overlap. */
CONVOY_API convoy_status convoy_pack(const convoy_plan *plan, const void *w, void *packed,
                                     void *stream);

/* A digest of host memory, computed by the context's threads at the speed of reading. Compare it
 * with an earlier one to learn whether weights must be packed again. It is not cryptographic, and
 * may differ between releases. */
CONVOY_API convoy_status convoy_digest(convoy_context *context, const void *data, size_t bytes,
                                       uint64_t *digest);

/* As convoy_digest(), for `count` buffers at once, such as a graph's parameters. */
CONVOY_API convoy_status convoy_digest_all(convoy_context *context, int32_t count,
                                           const void *const *data, const size_t *bytes,
                                           uint64_t *digest);

typedef struct convoy_run_args {
    size_t size;
    const void *x;
    const void *packed;
    const float *scale, *bias; /* a value for each output channel */
    const void *residual;      /* may be y itself */
    void *y;
    void *workspace; /* one for each concurrent run */
    size_t workspace_bytes;
    void *stream;       /* a cudaStream_t */
    const float *slope; /* of CONVOY_ACT_PRELU: a value for each output channel */
    const float *pre_scale, *pre_bias;
    float *statistics; /* N x K pairs: the mean, and the variance about it over the pixel count */
    const void *dy;
    void *dx, *dw;
    float *dbias;
    const int32_t *sum_bias; /* added to the integer sums: a value for each output channel */
    const void *x_zero;      /* if not NULL, one element of x's type that replaces x_zero */
} convoy_run_args;

/* Allocates nothing. On a GPU it queues the work on the stream, and a CUDA graph can capture it.
 * Refuses a y or workspace that shares an element with any other buffer, except a residual that is
 * y itself. Views may interleave. */
CONVOY_API convoy_status convoy_run(const convoy_plan *plan, const convoy_run_args *args);

/* ----------------------------------------------------------------------------------- graph */

/* What a node computes: its number in the graph, from 1. 0 stands for none.
 *
 * A *tensor* has the axes N, C and 1 to 3 spatial ones, and the graph's type. A *constant* is a
 * parameter, a number, or arithmetic on those; beside a tensor it has one value, or one for each
 * channel. A linear layer is a 1x1 convolution.
 *
 * An input or a quantize node may give u8 or s8, which only dequantize nodes and outputs take. A
 * convolution of a dequantize node may have a filter of u8 or s8, which stands for its elements
 * less its `zero`, and a bias of s32, in units of x's scale. Multiply the result by the filter's
 * scales. */
typedef int32_t convoy_value;

/* Each comment lists the node's operands, with optional ones in brackets. */
typedef enum convoy_node_kind {
    CONVOY_NODE_INPUT,          /* a tensor of `shape`. A plan may change all but its channels */
    CONVOY_NODE_PARAMETER,      /* a constant of `shape` and `dtype`, whose values packing reads */
    CONVOY_NODE_NUMBER,         /* the constant `number` */
    CONVOY_NODE_CONV,           /* x, w, [bias]. w is a parameter of the graph's type */
    CONVOY_NODE_TRANSPOSED,     /* x, w, [bias] */
    CONVOY_NODE_MAXPOOL,        /* x */
    CONVOY_NODE_AVGPOOL,        /* x */
    CONVOY_NODE_GLOBAL_MAXPOOL, /* x. Its spatial axes remain, with a size of 1 */
    CONVOY_NODE_GLOBAL_AVGPOOL, /* x */
    CONVOY_NODE_ADD, /* a, b. Tensors have one rank, and broadcast along axes of size 1 */
    CONVOY_NODE_SUBTRACT,
    CONVOY_NODE_MULTIPLY,
    CONVOY_NODE_DIVIDE,     /* a, b. b is a constant */
    CONVOY_NODE_SQRT,       /* a constant */
    CONVOY_NODE_ACTIVATION, /* x, and for PReLU the constant slope */
    CONVOY_NODE_BATCH_NORM, /* x, mean, variance, [gamma], [beta]: constants, as in inference */
    CONVOY_NODE_GROUP_NORM, /* x, [gamma], [beta]. An instance norm has a group for each channel */
    CONVOY_NODE_LAYER_NORM, /* x, [gamma], [beta]: each pixel, over its channels */
    CONVOY_NODE_RMS_NORM,   /* x, [gamma] */
    CONVOY_NODE_PAD,        /* x. "Same" padding is that for `kernel`, `stride` and `dilation` */
    CONVOY_NODE_UPSAMPLE,   /* x: repeats each element `stride` times along each spatial axis */
    CONVOY_NODE_PIXEL_SHUFFLE, /* x: channel c * s * s + i * s + j goes to row i and column j of
                                  each block of `stride` pixels, and likewise at other ranks */
    CONVOY_NODE_CONCAT,        /* one or more tensors, joined along `axis` */
    CONVOY_NODE_SLICE,         /* x, from `start` to before `end` along `axis`, by Python's rules */
    CONVOY_NODE_QUANTIZE,      /* x: gives round(x / scale) + zero, saturated to `dtype` */
    CONVOY_NODE_DEQUANTIZE /* q, [an input of one element, for `zero`]: gives scale * (q - zero) */
} convoy_node_kind;

/* Fields that a kind does not use stay zero. Those shared with convoy_problem mean the same. */
typedef struct convoy_node {
    size_t size;
    convoy_node_kind kind;
    int32_t operand_count;
    const convoy_value *operands;
    const char *name; /* for reports; may be NULL */
    int32_t dims;     /* of `shape`. A parameter with 0 has one value */
    int64_t shape[CONVOY_MAX_DIMS];
    convoy_dtype dtype;       /* of a parameter, a quantize node, or an input of integers */
    convoy_w_layout w_layout; /* how a filter's values lie; other parameters are dense */
    float number;
    int64_t kernel[CONVOY_MAX_RANK], stride[CONVOY_MAX_RANK], dilation[CONVOY_MAX_RANK];
    int64_t groups;
    convoy_padding padding;
    convoy_pad_mode pad_mode;
    int64_t pad[CONVOY_MAX_RANK], pad_end[CONVOY_MAX_RANK], output_padding[CONVOY_MAX_RANK];
    int32_t ceil_mode, count_pad;
    convoy_act act;
    float alpha, clip_min, clip_max;
    float epsilon;
    int32_t axis;       /* 0 is N, and 1 is C */
    int64_t start, end; /* INT64_MAX is the end of any axis */
    float scale;        /* 0 means 1 */
    int64_t zero;
} convoy_node;

typedef struct convoy_graph_options {
    size_t size;
    convoy_dtype dtype;
    convoy_math math;
} convoy_graph_options;

#define CONVOY_MAX_NODES 16384

/* A network, or part of one. It holds shapes but no values, and belongs to no device. */
typedef struct convoy_graph convoy_graph;

/* options may be NULL. */
CONVOY_API convoy_status convoy_graph_create(const convoy_graph_options *options,
                                             convoy_graph **graph);
CONVOY_API void convoy_graph_destroy(convoy_graph *graph);

/* Checks a node against its operands, at the inputs' own shapes, and adds it. A node that is
 * refused leaves the graph as it was. Inputs, and likewise parameters, are counted from 0 in the
 * order in which they are added. */
CONVOY_API convoy_status convoy_graph_add(convoy_graph *graph, const convoy_node *node,
                                          convoy_value *value);

/* Makes a tensor the next output. */
CONVOY_API convoy_status convoy_graph_output(convoy_graph *graph, convoy_value value);

/* The text form (docs/graphs.md). The text is written in the way of convoy_plan_explain(). */
CONVOY_API convoy_status convoy_graph_parse(const char *text, convoy_graph **graph);
CONVOY_API convoy_status convoy_graph_format(const convoy_graph *graph, char *text, size_t capacity,
                                             size_t *needed);

/* An input or an output, with its axes in the order N, C, spatial. */
typedef struct convoy_view {
    int32_t dims;
    int64_t shape[CONVOY_MAX_DIMS];
    int64_t strides[CONVOY_MAX_DIMS]; /* in elements; all zero: dense in `layout` */
    convoy_layout layout;
} convoy_view;

/* The shapes of the outputs, for these inputs. `inputs` is NULL for the graph's own shapes. */
CONVOY_API convoy_status convoy_graph_output_shapes(const convoy_graph *graph,
                                                    const convoy_view *inputs,
                                                    convoy_view *outputs);

/* One way to run a graph at one set of sizes. It is immutable, so threads may share it, and it
 * may outlive its graph. */
typedef struct convoy_graph_plan convoy_graph_plan;

typedef struct convoy_graph_plan_options {
    size_t size;
    const convoy_view *inputs; /* one for each; NULL: the graph's own shapes, in NCHW */
    /* One for each, of which only the strides or the layout count. NULL, or a view with neither,
     * leaves the choice to the plan. */
    const convoy_view *outputs;
    /* An earlier plan for this graph and device, whose packed weights this one should share. */
    const convoy_graph_plan *like;
    size_t packed_cap;        /* bytes of packed weights; 0 means no cap */
    int64_t runs_per_packing; /* as for a layer */
} convoy_graph_plan_options;

typedef struct convoy_graph_details {
    size_t size;
    int32_t input_count, parameter_count, output_count;
    const convoy_view *outputs;  /* with their strides and layouts; valid as long as the plan */
    int32_t layers, other_steps; /* what is left after fusion */
    size_t workspace_bytes, packed_bytes;
    uint64_t weight_format; /* plans with the same format can share packed weights */
    double estimated_seconds;
} convoy_graph_details;

/* Fuses, chooses layouts and solvers, and lays out memory. The context is a CPU's or a GPU's, and
 * must outlive the plan. options may be NULL. */
CONVOY_API convoy_status convoy_graph_plan_create(convoy_context *context,
                                                  const convoy_graph *graph,
                                                  const convoy_graph_plan_options *options,
                                                  convoy_graph_plan **plan);
CONVOY_API void convoy_graph_plan_destroy(convoy_graph_plan *plan);

/* Set details->size first. */
CONVOY_API convoy_status convoy_graph_plan_info(const convoy_graph_plan *plan,
                                                convoy_graph_details *details);

/* One layer or other pass of a plan. The pointers are valid as long as the plan. */
typedef struct convoy_graph_step {
    size_t size;
    const convoy_plan *plan;       /* NULL unless it is a layer */
    const convoy_problem *problem; /* likewise */
    convoy_value node;             /* the layer's, or the first of another pass */
    int32_t node_count;
    const convoy_value *nodes; /* all that it covers, in order */
    double estimated_seconds;
} convoy_graph_step;

/* Steps run in the order of their indices, from 0 to below layers + other_steps. Set step->size
 * first. */
CONVOY_API convoy_status convoy_graph_plan_step(const convoy_graph_plan *plan, int32_t index,
                                                convoy_graph_step *step);

/* Writes, for people, each step with the nodes that it covers, as convoy_plan_explain() does. */
CONVOY_API convoy_status convoy_graph_plan_explain(const convoy_graph_plan *plan, char *text,
                                                   size_t capacity, size_t *needed);

/* Folds the constants and packs the filters into packed_bytes bytes, after which a run needs no
 * parameter. `parameters` is a host array of pointers to their values on the plan's device.
 * It uses a workspace as a run does. */
typedef struct convoy_graph_pack_args {
    size_t size;
    const void *const *parameters;
    void *packed; /* aligned to CONVOY_PACKED_ALIGNMENT; 64 bytes or more is fastest */
    void *workspace;
    size_t workspace_bytes;
    void *stream;
} convoy_graph_pack_args;

CONVOY_API convoy_status convoy_graph_pack(const convoy_graph_plan *plan,
                                           const convoy_graph_pack_args *args);

typedef struct convoy_graph_run_args {
    size_t size;
    const void *const *inputs; /* never written */
    void *const *outputs;
    const void *packed;
    void *workspace; /* one for each concurrent run */
    size_t workspace_bytes;
    void *stream;
} convoy_graph_run_args;

/* Allocates nothing. On a GPU it queues the work on the stream, and a CUDA graph can capture it.
 * Refuses an output or a workspace that shares an element with any other buffer. */
CONVOY_API convoy_status convoy_graph_run(const convoy_graph_plan *plan,
                                          const convoy_graph_run_args *args);

/* ------------------------------------------------------------------------------- streaming */

/* Runs a causal 1D graph on a signal that arrives in chunks (docs/streaming.md). It is immutable:
 * each signal has its state in the caller's memory. */
typedef struct convoy_streaming_plan convoy_streaming_plan;

typedef struct convoy_streaming_options {
    size_t size;
    int64_t chunk;        /* the length that runs fastest, though any works; 0 means 256 */
    int64_t batch;        /* 0: the graph's own */
    convoy_layout layout; /* of the chunks, which are dense */
} convoy_streaming_options;

typedef struct convoy_streaming_details {
    size_t size;
    const convoy_graph_plan
        *graph_plan; /* to pack with and to explain; valid as long as the plan */
    int64_t block;   /* `chunk`, rounded up to suit the strides: the samples computed at once */
    size_t state_bytes, workspace_bytes, packed_bytes;
} convoy_streaming_details;

/* Refuses a graph that looks ahead or spans all of time. options may be NULL. */
CONVOY_API convoy_status convoy_streaming_plan_create(convoy_context *context,
                                                      const convoy_graph *graph,
                                                      const convoy_streaming_options *options,
                                                      convoy_streaming_plan **plan);
CONVOY_API void convoy_streaming_plan_destroy(convoy_streaming_plan *plan);

/* Set details->size first. */
CONVOY_API convoy_status convoy_streaming_plan_info(const convoy_streaming_plan *plan,
                                                    convoy_streaming_details *details);

/* The outputs that a chunk gives. After a stride, their lengths vary and may be 0. */
CONVOY_API convoy_status convoy_streaming_output_shapes(const convoy_streaming_plan *plan,
                                                        int64_t position, int64_t length,
                                                        convoy_view *outputs);

typedef struct convoy_streaming_args {
    size_t size;
    int64_t position; /* the samples that this state has taken so far; 0 starts a new signal */
    int64_t length;   /* of this chunk, in every input */
    const void *const *inputs;
    void *const *outputs;
    const void *packed;
    void *state; /* state_bytes on the plan's device, aligned as the packed weights are */
    void *workspace;
    size_t workspace_bytes;
    void *stream; /* a cudaStream_t */
} convoy_streaming_args;

/* Gives every output sample that the signal so far settles. Allocates nothing. */
CONVOY_API convoy_status convoy_streaming_run(const convoy_streaming_plan *plan,
                                              const convoy_streaming_args *args);

/* -------------------------------------------------------------------------------- checking */

/* A problem's tensors, lying as its layouts and strides say. Those that it lacks are NULL. */
typedef struct convoy_tensors {
    size_t size;
    const void *x, *w; /* w is not packed */
    const float *scale, *bias;
    const void *residual;
    void *y;
    const float *slope, *pre_scale, *pre_bias;
    float *statistics;
    const void *dy;
    void *dx, *dw;
    float *dbias;
    const int32_t *sum_bias;
} convoy_tensors;

/* The outcome of a check. The library allocates it, with all that it points to. */
typedef struct convoy_report {
    size_t size;
    int32_t ok; /* y is right for the problem and its math as stated */
    int32_t cause_count;
    /* Every departure that was confirmed, by the names of docs/diagnose.md, such as
     * "flipped_kernel". Some, such as "tf32" under math=tf32, leave the result ok. */
    const char *const *causes;
    double error_over_bound; /* of the worst element; infinite for a wrong NaN */
    double effective_bits;   /* of precision: about 20 for fp32 sums, and 11 for TF32 */
    const char *text;        /* for people: the evidence, and what to change */
} convoy_report;

/* Says whether someone's y is right, and why it differs. All tensors are in host memory, whatever
 * the context's device, and none is written. A wrong y is no error: see (*report)->ok. */
CONVOY_API convoy_status convoy_diagnose(convoy_context *context, const convoy_problem *problem,
                                         const convoy_tensors *tensors, convoy_report **report);

/* Computes the problem's results in `tensors`, and returns 0. The problem has every default filled
 * in. Any other value ends the audit with CONVOY_ERROR_DECLINED. */
typedef int32_t (*convoy_implementation)(void *argument, const convoy_problem *problem,
                                         const convoy_tensors *tensors);

typedef struct convoy_audit_options {
    size_t size;
    uint64_t seed; /* of the data */
} convoy_audit_options;

/* Checks any implementation of a problem: calls it on the calling thread with normal, positive,
 * exact-integer and NaN data, and once more to see whether its bits repeat. The tensors are in
 * host memory, except in a CONVOY_DEVICE_CUDA context: there they are on the GPU, and the work must
 * be finished or queued on the default stream. options may be NULL. */
CONVOY_API convoy_status convoy_audit(convoy_context *context, const convoy_problem *problem,
                                      const convoy_audit_options *options,
                                      convoy_implementation implementation, void *argument,
                                      convoy_report **report);

CONVOY_API void convoy_report_destroy(convoy_report *report);

#ifdef __cplusplus
}
#endif

#endif
