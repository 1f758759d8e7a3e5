/* What the window solvers share. Each solver admits one kind of layer, and then offers the plans
 * of every method that can compute it. All methods read one format of packed weights. */
#ifndef CVY_GPU_WINDOW_WINDOW_H
#define CVY_GPU_WINDOW_WINDOW_H

#include "core/arith.h"
#include "core/element.h"
#include "gpu/launch.h"
#include "gpu/window/point.h"
#include "gpu/window/weights.h"

typedef enum cvy_window_method_id {
    CVY_BY_POINT,
    CVY_BY_STRIP,
    CVY_BY_TILE,
    CVY_WINDOW_METHODS
} cvy_window_method_id;

/* A method's list() sees the problem for which to choose, and fills in a candidate's variant,
 * estimate, workspace and choice; it starts that from `blank`, whose choice[0] names the method. */
typedef struct cvy_window_search {
    const cvy_request *request;
    const cvy_problem *problem; /* the request's, with a batch of 1 if that is to be invariant */
    const cvy_gpu *gpu;
    cvy_candidate blank;
    cvy_offers *offers;
} cvy_window_search;

typedef struct cvy_window_method {
    bool (*list)(const cvy_window_search *search, cvy_reason *why);
    convoy_status (*prepare)(const cvy_plan *plan, void *state, cvy_reason *why);
    convoy_status (*run)(const cvy_plan *plan, const void *state, const cvy_args *args,
                         cvy_reason *why);
    void (*describe)(const void *state, cvy_description *description);
    size_t state_bytes;
} cvy_window_method;

extern const cvy_window_method cvy_point_method, cvy_strip_method, cvy_tile_method;

/* ---------------------------------------------------------------------------------- weights */

/* The second also finds where the table starts. The table by taps always starts at 0. */
cvy_table cvy_table_shape(const cvy_problem *p, cvy_table_kind kind);
cvy_table cvy_table_of(const cvy_problem *p, cvy_table_kind kind);

/* Sets the candidate's packed size and format, or declines. */
bool cvy_size_weights(const cvy_problem *p, cvy_candidate *candidate, cvy_reason *why);

convoy_status cvy_window_pack(const cvy_plan *plan, const void *w, void *packed, void *stream,
                              cvy_reason *why);

/* ---------------------------------------------------------------------------------- tensors */

/* A tensor's sizes and strides, for deciding how to walk it. */
typedef struct cvy_window_tensor {
    int64_t batch, channels;
    const int64_t *size;
    const cvy_strides *strides;
} cvy_window_tensor;

cvy_window_tensor cvy_input_tensor(const cvy_problem *p);
cvy_window_tensor cvy_output_tensor(const cvy_problem *p, const cvy_strides *strides);

/* Whether channels lie closer together than the positions of any axis. */
bool cvy_channels_inner(cvy_window_tensor e);

/* The longest vector, of at most `most` elements, that tiles the channels (across) or W, and that
 * is aligned wherever the tensor's first element is. `most` is a power of two. */
int cvy_longest_vector(cvy_window_tensor e, bool across, int most);

/* The same for y and the residual together. */
int cvy_longest_output_vector(const cvy_problem *p, bool across, int most);

/* The longest vector, of at most `most` elements, at whose size both addresses are aligned. */
int cvy_aligned_vector(const void *first, const void *second, convoy_dtype dtype, int most);

/* Makes the batch the innermost unused spatial axis, H or D, where there is one, and returns that
 * axis. Otherwise returns -1. */
int cvy_batch_as_axis(cvy_problem *p);

cvy_window_output cvy_window_output_of(const cvy_problem *p, const cvy_args *args);

/* ------------------------------------------------------------------------------------- cost */

enum { CVY_SECTOR_BYTES = 32 };

/* What one block of a launch asks of a GPU. */
typedef struct cvy_window_work {
    double issue, shared, tensor; /* clocks of those parts of a multiprocessor */
    double lines, l2_bytes;       /* of L1 that it asks for, and of L2 in whole sectors */
    double latency, waits;        /* of its slowest thread: clocks, and trips to memory */
    double drift; /* 0 where neighbouring tiles run together, and towards 1 as they do not */
    double start; /* clocks more than any launch takes */
    int64_t blocks;
    int resident; /* blocks on a multiprocessor */
} cvy_window_work;

/* `traffic` is the least that the layer moves, in bytes. */
double cvy_window_seconds(double traffic, const cvy_gpu *gpu, const cvy_window_work *work);

/* Instructions for one output's activation. */
double cvy_activation_cost(convoy_act act);

/* What L2 moves for a run of bytes whose ends fall anywhere within their sectors, or are known to
 * be `aligned` with them. */
double cvy_sector_bytes(int64_t bytes, bool aligned);

/* ------------------------------------------------------------------------------------ point */

/* A launch of a point kernel. */
typedef struct cvy_point_call {
    cvy_call call;
    cvy_point_parameter parameter;
} cvy_point_call;

/* One thread for each output, which takes any alignment. */
convoy_status cvy_prepare_single_points(const cvy_problem *p, const cvy_device *device,
                                        cvy_point_call *point, cvy_reason *why);

/* The pass that adds up `splits` f32 partial sums of each output of p, and applies p's epilogue.
 * The sums lie densely, as [image][channel][split][d][h][w]. */
convoy_status cvy_prepare_gathering(const cvy_problem *p, int splits, const cvy_device *device,
                                    cvy_point_call *point, cvy_reason *why);

convoy_status cvy_point_launch(const cvy_plan *plan, const cvy_point_call *point, const void *x,
                               const cvy_args *args, cvy_reason *why);

#endif
