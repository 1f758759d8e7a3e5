/* The operands of a problem, as one table: which it has, and the type and shape of each. */
#ifndef CVY_REF_OPERANDS_H
#define CVY_REF_OPERANDS_H

#include "core/shape.h"

/* Those that a run reads come before those that it writes. */
typedef enum cvy_operand_id {
    CVY_OPERAND_X,
    CVY_OPERAND_W,
    CVY_OPERAND_RESIDUAL,
    CVY_OPERAND_SCALE,
    CVY_OPERAND_BIAS,
    CVY_OPERAND_SLOPE,
    CVY_OPERAND_PRE_SCALE,
    CVY_OPERAND_PRE_BIAS,
    CVY_OPERAND_DY,
    CVY_OPERAND_SUM_BIAS,
    CVY_INPUT_OPERANDS,
    CVY_OPERAND_Y = CVY_INPUT_OPERANDS,
    CVY_OPERAND_DX,
    CVY_OPERAND_DW,
    CVY_OPERAND_STATISTICS,
    CVY_OPERAND_DBIAS,
    CVY_OPERANDS
} cvy_operand_id;

typedef struct cvy_operand {
    bool present;
    bool
        is_tensor; /* it lies as `role` does; otherwise it is dense, with values for each channel */
    cvy_role role;
    convoy_dtype dtype;
    cvy_view view;
    size_t bytes; /* 0 unless present */
} cvy_operand;

/* As in convoy_tensors. */
const char *cvy_operand_name(cvy_operand_id id);

cvy_operand cvy_operand_of(const convoy_problem *normal, cvy_operand_id id);

/* The same without the shape, for a problem that may lack x= and w=. */
cvy_operand cvy_operand_outline(const convoy_problem *partial, cvy_operand_id id);

/* y, dx or dw. */
static inline cvy_operand_id cvy_result_of(convoy_pass pass)
{
    return (cvy_operand_id)(CVY_OPERAND_Y + (int)pass);
}

void *cvy_operand_in(const convoy_tensors *tensors, cvy_operand_id id);
void cvy_set_operand(convoy_tensors *tensors, cvy_operand_id id, const void *data);

/* All but w, which a run reads packed. */
convoy_run_args cvy_run_args_of(const convoy_tensors *tensors);

#endif
