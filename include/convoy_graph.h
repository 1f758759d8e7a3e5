#ifndef CONVOY_GRAPH_H
#define CONVOY_GRAPH_H
#include "convoy.h"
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

/* As convoy_digest(), for `count` buffers at once, such as a graph's parameters. */
CONVOY_API convoy_status convoy_digest_all(convoy_context *context, int32_t count,
                                           const void *const *data, const size_t *bytes,
                                           uint64_t *digest);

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

#endif
