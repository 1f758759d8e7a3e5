/* The parameters of the weight gradient's plain kernels, and of the join that follows any kernel.
 *
 * Split-K: the positions are cut into slices. Each slice's partial sums go to the workspace, and
 * the join adds them in a fixed order. */
#ifndef CVY_GPU_GRADIENT_KERNELS_PARAMETERS_H
#define CVY_GPU_GRADIENT_KERNELS_PARAMETERS_H

#include "gpu/divider.h"
#include "gpu/gradient/layer.h"

enum {
    CVY_DW_THREADS = 256,
    CVY_DW_PLAIN_TILE = 64,  /* channels of a, by pairs of a tap and a channel of b */
    CVY_DW_PLAIN_STAGE = 16, /* positions */
    CVY_DW_PLAIN_CHUNK = 512,
    CVY_DW_THIN_TAPS = 8, /* along the innermost axis, for one thread */
    CVY_DW_JOIN_THREADS = 512,
    CVY_DW_JOIN_WAYS = 16 /* the most threads that share one weight's slices */
};

/* For the plain, the thin and the bias kernel. With one slice there is no join, `sums` is NULL, and
 * the kernel writes the gradient itself. */
typedef struct cvy_dw_plain_run {
    cvy_dw_layer layer;
    cvy_dw_buffers buffers;
    float *sums; /* [slice][group][k][tap][c], or [slice][channel] */
    int64_t tiles, positions, slice_positions;
    int slices;
    bool channels_last[CVY_DW_OPERANDS];
    int across;   /* thin, bias: neighbouring threads that take neighbouring channels */
    bool aligned; /* bias: a run may be loaded at once */
} cvy_dw_plain_run;

/* An index as four digits of a mixed radix, each with a stride of its own. */
typedef struct cvy_dw_digits {
    cvy_divider radix[3];
    uint32_t stride[4];
} cvy_dw_digits;

/* The boxes of positions that a tensor-core kernel goes through, innermost axis first. */
typedef struct cvy_dw_walk {
    cvy_divider boxes[CVY_DW_AXES], box[CVY_DW_AXES];
    int first[CVY_DW_AXES];
    int count, per_slice;
    /* On `shift_axis`, tap t meets a at `shift` * (t / L % A) positions before the walk's, where L
     * and A are its first two radices. The bias meets it `bias_shift` positions before. */
    int shift_axis, shift, bias_shift;
} cvy_dw_walk;

/* A tensor-core kernel's partial sums are indexed as (product * 64 + row) * CVY_DW_ROW + column. */
enum { CVY_DW_M = 64, CVY_DW_ROW = 256 };

typedef struct cvy_dw_join_run {
    cvy_dw_layer layer;
    cvy_dw_buffers buffers;
    const float *sums, *bias_sums;
    int slices, bias_slices;
    int64_t slice_floats;
    /* A weight's index is the sum of these, in arithmetic modulo 2^32. With `fold` taps folded into
     * the channels, c * fold + tap stands for c, and the innermost tap counts as 0. */
    uint32_t origin;
    cvy_dw_digits group, k, c, tap[CVY_DW_AXES];
    int fold;
    int n; /* of the tensor cores' products, whose sums that are not finite are taken again; or 0 */
    bool fused_bias;
    cvy_dw_walk walk;
    /* A thread has one item: one tap and c of 1, 4 or 8 neighbouring k. */
    cvy_divider kernel[CVY_DW_AXES], c_count, k_count;
    int first_row, items; /* a row is a group and a k */
    bool taps_first;      /* as in w, where it has more bytes than the partial sums */
    int ways, weight_blocks;
} cvy_dw_join_run;

#endif
