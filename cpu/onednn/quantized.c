/* oneDNN 3 applies the scales of x and w, the bias, its post-ops, and then y's scale, as we do. */
#include "cpu/onednn/quantized.h"

dnnl_data_type_t cvy_dnnl_type(convoy_dtype dtype)
{
    static const dnnl_data_type_t types[] = {
        [CONVOY_F32] = dnnl_f32, [CONVOY_F16] = dnnl_f16, [CONVOY_BF16] = dnnl_bf16,
        [CONVOY_U8] = dnnl_u8,   [CONVOY_S8] = dnnl_s8,   [CONVOY_S32] = dnnl_s32};
    return types[dtype];
}

bool cvy_dnnl_accepts_quantization(const cvy_problem *p, cvy_reason *why)
{
    const cvy_quantization *q = &p->quantization;
    const cvy_epilogue *e = &p->epilogue;
    if (!cvy_is_integer(p->dtype) && !cvy_is_integer(p->y_dtype))
        return true;
    if (DNNL_VERSION_MAJOR < 3)
        return cvy_decline(why, "integers need oneDNN 3");
    if (cvy_is_pooling(p->op))
        return (p->y_dtype == p->dtype && q->y_scale == q->x_scale && q->y_zero == q->x_zero &&
                !e->scale && !e->bias && !e->residual && !e->act && !(p->count_pad && q->x_zero)) ||
               cvy_decline(why, "oneDNN's poolings know no scales or zero points");
    if (q->sum_bias)
        return cvy_decline(why, "oneDNN adds its bias after the scales, so it has no sum_bias");
    if (p->w_dtype != CONVOY_S8 || q->w_zero != 0)
        return cvy_decline(why, "oneDNN needs w_dtype=s8 and w_zero=0");
    return !e->residual || p->residual_dtype == p->y_dtype ||
           cvy_decline(why, "oneDNN needs a residual of y's type");
}

/* Only the sum post-op can dequantize a residual, and a second pass would round twice. */
bool cvy_dnnl_quantized_route_applies(const cvy_problem *p, const cvy_dnnl_route *route)
{
    const bool as_it_is = p->quantization.residual_scale == 1 && p->quantization.residual_zero == 0;
    return !route->winograd &&
           (route->fusion == CVY_DNNL_SUMMED || (route->fusion == CVY_DNNL_FUSED && as_it_is));
}

dnnl_status_t cvy_dnnl_quantize(cvy_dnnl_pipeline *line, const cvy_problem *p,
                                dnnl_primitive_attr_t attr, cvy_dnnl_step *step)
{
#if DNNL_VERSION_MAJOR >= 3
    const cvy_quantization *q = &p->quantization;
    const struct {
        bool needed;
        int kind, tensor;
        size_t offset;
    } terms[] = {
        {p->epilogue.scale, DNNL_ARG_ATTR_SCALES, DNNL_ARG_WEIGHTS, 0},
        {q->x_scale != 1, DNNL_ARG_ATTR_SCALES, DNNL_ARG_SRC, offsetof(cvy_quantization, x_scale)},
        {q->y_scale != 1, DNNL_ARG_ATTR_SCALES, DNNL_ARG_DST, offsetof(cvy_quantization, y_scale)},
        {q->x_zero, DNNL_ARG_ATTR_ZERO_POINTS, DNNL_ARG_SRC, offsetof(cvy_quantization, x_zero)},
        {q->y_zero, DNNL_ARG_ATTR_ZERO_POINTS, DNNL_ARG_DST, offsetof(cvy_quantization, y_zero)}};
    line->quantization = *q;
    for (size_t i = 0; i < sizeof terms / sizeof *terms; i++) {
        if (!terms[i].needed)
            continue;
        const bool scales = terms[i].kind == DNNL_ARG_ATTR_SCALES;
        const bool per_channel = terms[i].tensor == DNNL_ARG_WEIGHTS;
        const int axes = !per_channel ? 0 : p->groups > 1 ? 3 : 1;
        const dnnl_dims_t size = {per_channel ? p->groups * p->out_channels : 1};
        dnnl_status_t status =
            (scales ? dnnl_primitive_attr_set_scales_mask
                    : dnnl_primitive_attr_set_zero_points_mask)(attr, terms[i].tensor, axes);
        if (status == dnnl_success)
            status = cvy_dnnl_md_create(&line->mds[line->md_count], 1, size,
                                        scales ? dnnl_f32 : dnnl_s32, (dnnl_dims_t){1});
        if (status != dnnl_success)
            return status;
        step->roles[step->operands] = terms[i].kind | terms[i].tensor;
        step->tensors[step->operands++] = (cvy_dnnl_tensor){
            line->mds[line->md_count++], per_channel ? CVY_DNNL_SCALE : CVY_DNNL_QUANTIZATION,
            terms[i].offset};
    }
    return dnnl_success;
#else
    (void)line, (void)p, (void)attr, (void)step;
    return dnnl_unimplemented;
#endif
}
