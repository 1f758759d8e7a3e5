/* What a solver states that it can compute. The planner refuses everything else for it, so a new
 * op, type, padding or activation reaches only the solvers that have been taught it. */
#ifndef CVY_CORE_CAPABILITIES_H
#define CVY_CORE_CAPABILITIES_H

#include "core/problem.h"

/* Each is a set, with bit 1 << value for each value of its enum. */
typedef struct cvy_capabilities {
    unsigned passes, ops, dtypes, pad_modes, acts;
    unsigned features; /* of those below */
} cvy_capabilities;

enum { CVY_PROLOGUE = 1, CVY_STATISTICS = 2, CVY_MIXED_TYPES = 4, CVY_QUANTIZED = 8 };

/* Sets that several solvers share. Give a new value a set of its own. */
enum {
    CVY_FORWARD = 1 << CONVOY_PASS_Y,
    CVY_DATA_GRADIENT = 1 << CONVOY_PASS_DX,
    CVY_WEIGHT_GRADIENT = 1 << CONVOY_PASS_DW,
    CVY_CONVOLUTIONS = 1 << CONVOY_OP_CONV | 1 << CONVOY_OP_TRANSPOSED,
    CVY_POOLINGS = 1 << CONVOY_OP_MAXPOOL | 1 << CONVOY_OP_AVGPOOL,
    CVY_FLOAT_TYPES = 1 << CONVOY_F32 | 1 << CONVOY_F16 | 1 << CONVOY_BF16,
    CVY_BYTE_TYPES = 1 << CONVOY_U8 | 1 << CONVOY_S8,
    CVY_ZERO_PADDING = 1 << CONVOY_PAD_ZEROS,
    /* Those that cvy_pad_source() maps. */
    CVY_MAPPED_PADDINGS = CVY_ZERO_PADDING | 1 << CONVOY_PAD_REFLECT | 1 << CONVOY_PAD_SYMMETRIC |
                          1 << CONVOY_PAD_REPLICATE | 1 << CONVOY_PAD_CIRCULAR,
    CVY_BASIC_ACTS = 1 << CONVOY_ACT_NONE | 1 << CONVOY_ACT_RELU | 1 << CONVOY_ACT_RELU6 |
                     1 << CONVOY_ACT_LEAKY_RELU | 1 << CONVOY_ACT_GELU | 1 << CONVOY_ACT_SILU |
                     1 << CONVOY_ACT_SIGMOID | 1 << CONVOY_ACT_TANH,
    /* Those that need no operand but alpha, as a prologue's do. */
    CVY_KERNEL_ACTS = CVY_BASIC_ACTS | 1 << CONVOY_ACT_GELU_TANH | 1 << CONVOY_ACT_HARDSWISH |
                      1 << CONVOY_ACT_HARDSIGMOID | 1 << CONVOY_ACT_ELU | 1 << CONVOY_ACT_MISH,
    CVY_ALL_ACTS = CVY_KERNEL_ACTS | 1 << CONVOY_ACT_PRELU | 1 << CONVOY_ACT_CLIP
};

/* The reason names the problem's value, and those that would do. */
bool cvy_is_capable(const cvy_capabilities *capabilities, const cvy_problem *p, cvy_reason *why);

#endif
