/* The table of operands. */
#include "ref/operands.h"

#include "core/element.h"

enum { NO_ROLE = -1 };

#define FIELD(name) #name, offsetof(convoy_tensors, name)
#define IN_BOTH(name) FIELD(name), offsetof(convoy_run_args, name)

static const struct {
    const char *name;
    size_t in_tensors, in_run_args;
    int role;
} operands[CVY_OPERANDS] = {
    [CVY_OPERAND_X] = {IN_BOTH(x), CVY_X},
    [CVY_OPERAND_W] = {FIELD(w), 0, CVY_W_TENSOR},
    [CVY_OPERAND_RESIDUAL] = {IN_BOTH(residual), CVY_RESIDUAL},
    [CVY_OPERAND_SCALE] = {IN_BOTH(scale), NO_ROLE},
    [CVY_OPERAND_BIAS] = {IN_BOTH(bias), NO_ROLE},
    [CVY_OPERAND_SLOPE] = {IN_BOTH(slope), NO_ROLE},
    [CVY_OPERAND_PRE_SCALE] = {IN_BOTH(pre_scale), NO_ROLE},
    [CVY_OPERAND_PRE_BIAS] = {IN_BOTH(pre_bias), NO_ROLE},
    [CVY_OPERAND_DY] = {IN_BOTH(dy), CVY_Y},
    [CVY_OPERAND_SUM_BIAS] = {IN_BOTH(sum_bias), NO_ROLE},
    [CVY_OPERAND_Y] = {IN_BOTH(y), CVY_Y},
    [CVY_OPERAND_DX] = {IN_BOTH(dx), CVY_X},
    [CVY_OPERAND_DW] = {IN_BOTH(dw), CVY_W_TENSOR},
    [CVY_OPERAND_STATISTICS] = {IN_BOTH(statistics), NO_ROLE},
    [CVY_OPERAND_DBIAS] = {IN_BOTH(dbias), NO_ROLE},
};

const char *cvy_operand_name(cvy_operand_id id)
{
    return operands[id].name;
}

cvy_operand cvy_operand_outline(const convoy_problem *p, cvy_operand_id id)
{
    const bool forward = p->pass == CONVOY_PASS_Y, dw = p->pass == CONVOY_PASS_DW;
    const bool present[CVY_OPERANDS] = {
        [CVY_OPERAND_X] = forward || dw || p->op == CONVOY_OP_MAXPOOL,
        [CVY_OPERAND_W] = !dw && !cvy_is_pooling(p->op),
        [CVY_OPERAND_RESIDUAL] = p->residual,
        [CVY_OPERAND_SCALE] = p->scale,
        [CVY_OPERAND_BIAS] = forward && p->bias,
        [CVY_OPERAND_SLOPE] = p->act == CONVOY_ACT_PRELU,
        [CVY_OPERAND_PRE_SCALE] = p->pre_scale,
        [CVY_OPERAND_PRE_BIAS] = p->pre_bias,
        [CVY_OPERAND_DY] = !forward,
        [CVY_OPERAND_SUM_BIAS] = p->sum_bias,
        [CVY_OPERAND_Y] = forward,
        [CVY_OPERAND_DX] = p->pass == CONVOY_PASS_DX,
        [CVY_OPERAND_DW] = dw,
        [CVY_OPERAND_STATISTICS] = p->statistics,
        [CVY_OPERAND_DBIAS] = dw && p->bias,
    };
    if (operands[id].role == NO_ROLE)
        return (cvy_operand){present[id],
                             .dtype = id == CVY_OPERAND_SUM_BIAS ? CONVOY_S32 : CONVOY_F32};
    const cvy_role role = (cvy_role)operands[id].role;
    return (cvy_operand){present[id], true, role, .dtype = cvy_dtype_of(p, role)};
}

static cvy_view channel_view(const convoy_problem *p, cvy_operand_id id)
{
    const int64_t images = p->x[0], inputs = p->x[1], outputs = cvy_view_of(p, CVY_Y).size[1];
    if (id == CVY_OPERAND_STATISTICS)
        return (cvy_view){3, {images, outputs, 2}, {2 * outputs, 2, 1}};
    if (id != CVY_OPERAND_PRE_SCALE && id != CVY_OPERAND_PRE_BIAS)
        return (cvy_view){1, {outputs}, {1}};
    return p->pre_per_image ? (cvy_view){2, {images, inputs}, {inputs, 1}}
                            : (cvy_view){1, {inputs}, {1}};
}

cvy_operand cvy_operand_of(const convoy_problem *normal, cvy_operand_id id)
{
    cvy_operand o = cvy_operand_outline(normal, id);
    o.view = o.is_tensor ? cvy_view_of(normal, o.role) : channel_view(normal, id);
    o.bytes = o.present ? (size_t)(cvy_view_span(&o.view) * cvy_element_bytes(o.dtype)) : 0;
    return o;
}

void *cvy_operand_in(const convoy_tensors *tensors, cvy_operand_id id)
{
    void *data;
    memcpy((void *)&data, (const char *)tensors + operands[id].in_tensors, sizeof data);
    return data;
}

void cvy_set_operand(convoy_tensors *tensors, cvy_operand_id id, const void *data)
{
    memcpy((char *)tensors + operands[id].in_tensors, (const void *)&data, sizeof data);
}

convoy_run_args cvy_run_args_of(const convoy_tensors *tensors)
{
    convoy_run_args args = {.size = sizeof args};
    for (cvy_operand_id id = 0; id < CVY_OPERANDS; id++)
        if (id != CVY_OPERAND_W)
            memcpy((char *)&args + operands[id].in_run_args,
                   (const char *)tensors + operands[id].in_tensors, sizeof(void *));
    return args;
}
