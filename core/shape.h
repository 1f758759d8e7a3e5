/* The rules of a problem as the user gives it: defaults, limits and the shapes that follow. */
#ifndef CVY_CORE_SHAPE_H
#define CVY_CORE_SHAPE_H

#include "core/error.h"

/* Limits, chosen so that no product of sizes in the library overflows 64 bits. */
#define CVY_MAX_ELEMENTS (INT64_C(1) << 40) /* of one tensor, a view's gaps included */
#define CVY_MAX_CHANNELS (INT64_C(1) << 24)
#define CVY_MAX_WINDOW (INT64_C(1) << 24) /* a stride, a padding, a dilated kernel, all taps */

static inline bool cvy_act_has_alpha(convoy_act act)
{
    return act == CONVOY_ACT_LEAKY_RELU || act == CONVOY_ACT_ELU;
}

static inline float cvy_default_alpha(convoy_act act)
{
    return act == CONVOY_ACT_ELU ? 1 : 0.01f;
}

/* Whether an activation is its argument times a gate that rises from 0 to 1. */
static inline bool cvy_act_is_gated(convoy_act act)
{
    return act == CONVOY_ACT_GELU || act == CONVOY_ACT_SILU || act == CONVOY_ACT_GELU_TANH ||
           act == CONVOY_ACT_HARDSWISH || act == CONVOY_ACT_MISH;
}

/* Checks a problem and makes every default explicit: strides, dilations, groups and count are at
 * least 1, padding is CONVOY_PADDING_UNEVEN, both layouts are named, `kernel` is filled in for
 * every op, and alpha is the slope. View strides stay zero where the tensor is dense in its
 * layout, and the residual's where it lies as y does; so does an operand's type that is the
 * default. Everything inside the library takes a problem in this normal form. Normalising twice
 * changes nothing. */
convoy_status cvy_normalise(const convoy_problem *given, convoy_problem *normal, cvy_reason *why);

static inline bool cvy_is_pooling(convoy_op op)
{
    return op == CONVOY_OP_MAXPOOL || op == CONVOY_OP_AVGPOOL;
}

static inline bool cvy_is_integer(convoy_dtype dtype)
{
    return dtype >= CONVOY_U8;
}

/* Whether x or y holds integers. */
static inline bool cvy_is_quantized(const convoy_problem *normal)
{
    return cvy_is_integer(normal->dtype) || normal->y_dtype >= CONVOY_AS_U8;
}

/* Whether one of a normal problem's arrays of view strides is in use. */
static inline bool cvy_has_strides(const int64_t strides[CONVOY_MAX_DIMS])
{
    int64_t any = 0;
    for (int i = 0; i < CONVOY_MAX_DIMS; i++)
        any |= strides[i];
    return any != 0;
}

/* The inputs that a dilated kernel spans on one spatial axis. */
static inline int64_t cvy_window_extent(const convoy_problem *normal, int axis)
{
    return (normal->kernel[axis] - 1) * normal->dilation[axis] + 1;
}

int64_t cvy_output_size(const convoy_problem *normal, int axis);
/* N, K, spatial. */
void cvy_output_shape(const convoy_problem *normal, int64_t shape[CONVOY_MAX_DIMS]);

typedef enum cvy_role { CVY_X, CVY_W_TENSOR, CVY_Y, CVY_RESIDUAL } cvy_role;

convoy_dtype cvy_dtype_of(const convoy_problem *normal, cvy_role role);

/* The tensor that a pass computes, or whose gradient it computes. */
static inline cvy_role cvy_result_role(convoy_pass pass)
{
    return pass == CONVOY_PASS_DX ? CVY_X : pass == CONVOY_PASS_DW ? CVY_W_TENSOR : CVY_Y;
}

/* One tensor of a problem, with axes in the order of the keys x= and w=. */
typedef struct cvy_view {
    int dims;
    int64_t size[CONVOY_MAX_DIMS], stride[CONVOY_MAX_DIMS];
} cvy_view;

/* A pooling's w has no elements. */
cvy_view cvy_view_of(const convoy_problem *normal, cvy_role role);
int64_t cvy_view_elements(const cvy_view *view);
/* Elements from the first to the last, gaps included: what a buffer must hold. */
int64_t cvy_view_span(const cvy_view *view);
size_t cvy_tensor_bytes(const convoy_problem *normal, cvy_role role);

/* Writes the axes of a dense tensor from the outermost in memory to the innermost. */
void cvy_memory_order(const convoy_problem *normal, cvy_role role, int order[CONVOY_MAX_DIMS]);

#endif
