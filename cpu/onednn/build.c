/* Describes the primitives of one route. */
#include <string.h>

#include "cpu/onednn/builder.h"
#include "cpu/onednn/quantized.h"

/* The residual in that layout, where writing y cannot harm it. */
static cvy_dnnl_tensor safe_residual(cvy_dnnl_builder *b, cvy_dnnl_md_ref md)
{
    cvy_dnnl_tensor t = cvy_dnnl_temporary(b, md);
    const bool suits = !cvy_dnnl_failed(b) && dnnl_memory_desc_equal(b->residual.md, md);
    cvy_dnnl_copy(b, b->residual, t, suits ? CVY_DNNL_IN_PLACE : CVY_DNNL_ALWAYS);
    if (suits)
        t.home = CVY_DNNL_SAVED_RESIDUAL;
    return t;
}

static cvy_dnnl_term activation(const cvy_epilogue *e)
{
    static const cvy_dnnl_term terms[] = {
        [CONVOY_ACT_RELU] = {.algorithm = dnnl_eltwise_relu},
        [CONVOY_ACT_RELU6] = {.algorithm = dnnl_eltwise_clip, .beta = 6},
        [CONVOY_ACT_LEAKY_RELU] = {.algorithm = dnnl_eltwise_relu},
        [CONVOY_ACT_GELU] = {.algorithm = dnnl_eltwise_gelu_erf},
        [CONVOY_ACT_SILU] = {.algorithm = dnnl_eltwise_swish, .alpha = 1},
        [CONVOY_ACT_SIGMOID] = {.algorithm = dnnl_eltwise_logistic},
        [CONVOY_ACT_TANH] = {.algorithm = dnnl_eltwise_tanh}};
    cvy_dnnl_term term = terms[e->act];
    if (e->act == CONVOY_ACT_LEAKY_RELU)
        term.alpha = e->alpha;
    return term;
}

static void add_binary(cvy_dnnl_epilogue *e, dnnl_alg_kind_t algorithm, cvy_dnnl_tensor operand)
{
    e->operands[e->count] = operand;
    e->terms[e->count++] = (cvy_dnnl_term){.algorithm = algorithm, .operand = operand.md};
}

/* The epilogue for an output in the layout md. */
static cvy_dnnl_epilogue plan_epilogue(cvy_dnnl_builder *b, cvy_dnnl_md_ref md)
{
    const cvy_problem *p = b->p;
    const dnnl_dims_t size = {1, p->groups * p->out_channels, 1, 1, 1};
    dnnl_dims_t strides;
    cvy_dnnl_dense_strides(b->rank + 2, size, strides);
    const cvy_dnnl_md_ref channels = cvy_dnnl_make_md(b, b->rank + 2, size, dnnl_f32, strides);
    cvy_dnnl_epilogue e = {0};
    if (cvy_dnnl_scales_afterwards(p))
        add_binary(&e, dnnl_binary_mul, (cvy_dnnl_tensor){channels, CVY_DNNL_SCALE, 0});
    if (p->epilogue.bias && !cvy_dnnl_has_own_bias(p))
        add_binary(&e, dnnl_binary_add, (cvy_dnnl_tensor){channels, CVY_DNNL_BIAS, 0});
    if (p->epilogue.residual && b->route->fusion == CVY_DNNL_SUMMED)
        e.terms[e.count++] = (cvy_dnnl_term){.alpha = p->quantization.residual_scale,
                                             .beta = (float)p->quantization.residual_zero};
    else if (p->epilogue.residual)
        add_binary(&e, dnnl_binary_add, safe_residual(b, md));
    if (p->epilogue.act != CONVOY_ACT_NONE)
        e.terms[e.count++] = activation(&p->epilogue);
    return e;
}

static void append_pass(cvy_dnnl_builder *b, const cvy_dnnl_epilogue *e)
{
    cvy_dnnl_step step = {.job = "epilogue"};
    dnnl_primitive_attr_t attr = cvy_dnnl_attributes(b, &step, e, 1);
    CVY_DNNL_TRY(b, cvy_dnnl_term_pd(&step.pd, &e->terms[0], b->y.md, attr, b->line->engine));
    dnnl_primitive_attr_destroy(attr);
    cvy_dnnl_bind(&step, DNNL_ARG_SRC_0, b->y);
    cvy_dnnl_bind(&step, DNNL_ARG_DST, b->y);
    if (e->terms[0].operand)
        cvy_dnnl_bind(&step, DNNL_ARG_SRC_1, e->operands[0]);
    cvy_dnnl_append(b, &step);
    if (!cvy_dnnl_failed(b))
        b->line->moved_bytes += 2 * dnnl_memory_desc_get_size(b->y.md);
}

static void append_layer(cvy_dnnl_builder *b, const cvy_dnnl_layer *layer,
                         const cvy_dnnl_epilogue *fused, const cvy_dnnl_image *in,
                         const cvy_dnnl_image *out)
{
    cvy_dnnl_pipeline *line = b->line;
    cvy_dnnl_step step = {.job = "layer"};
    dnnl_primitive_attr_t attr = cvy_dnnl_attributes(b, &step, fused, 0);
    CVY_DNNL_TRY(b, cvy_dnnl_set_math(attr, b->p->math == CONVOY_MATH_TF32));
    if (layer->w && cvy_is_integer(b->p->dtype))
        CVY_DNNL_TRY(b, cvy_dnnl_quantize(line, b->p, attr, &step));
    CVY_DNNL_TRY(b,
                 cvy_dnnl_layer_pd(&step.pd, layer, b->route->implementation, attr, line->engine));
    dnnl_primitive_attr_destroy(attr);
    if (cvy_dnnl_failed(b))
        return;
    CVY_DNNL_TRY(b, dnnl_primitive_desc_query(step.pd, dnnl_query_impl_info_str, 0,
                                              (void *)&line->implementation));
    const cvy_dnnl_tensor x =
        cvy_dnnl_in_layout(b, b->x, dnnl_primitive_desc_query_md(step.pd, dnnl_query_src_md, 0));
    const cvy_dnnl_tensor y =
        cvy_dnnl_in_layout(b, b->y, dnnl_primitive_desc_query_md(step.pd, dnnl_query_dst_md, 0));
    line->x_layout = cvy_dnnl_layout_name(b, in, x.md);
    line->y_layout = cvy_dnnl_layout_name(b, out, y.md);
    cvy_dnnl_copy(b, b->x, x, CVY_DNNL_ALWAYS);
    if (b->route->fusion == CVY_DNNL_SUMMED)
        cvy_dnnl_copy(b, b->residual, y, y.home == CVY_DNNL_Y ? CVY_DNNL_APART : CVY_DNNL_ALWAYS);
    cvy_dnnl_bind(&step, DNNL_ARG_SRC, x);
    cvy_dnnl_bind(&step, DNNL_ARG_DST, y);
    if (layer->w)
        cvy_dnnl_bind_weights(b, &step);
    if (layer->bias)
        cvy_dnnl_bind(&step, DNNL_ARG_BIAS, (cvy_dnnl_tensor){layer->bias, CVY_DNNL_BIAS, 0});
    cvy_dnnl_append(b, &step);
    cvy_dnnl_copy(b, y, b->y, CVY_DNNL_ALWAYS);
}

dnnl_status_t cvy_dnnl_build(cvy_dnnl_pipeline *line, const cvy_problem *p, int rank,
                             const cvy_dnnl_route *route, dnnl_engine_t engine)
{
    memset(line, 0, sizeof *line);
    line->engine = engine;
    cvy_dnnl_builder b = {.line = line, .p = p, .route = route};
    b.rank = route->lifted ? 2 : rank;
    b.first_axis = CVY_AXES - b.rank;

    const cvy_dnnl_image in = cvy_dnnl_image_of(&b, p->dtype, p->in_channels, p->in);
    const cvy_dnnl_image out = cvy_dnnl_image_of(&b, p->y_dtype, p->out_channels, p->out);
    cvy_dnnl_layer layer = cvy_dnnl_describe_layer(&b);
    cvy_dnnl_choose_layouts(&b, &in, &out, &layer);
    if (p->pass != CONVOY_PASS_Y) {
        cvy_dnnl_append_gradient(&b, layer, &in, &out);
        return line->status;
    }
    const bool split = route->fusion == CVY_DNNL_SPLIT;
    const cvy_dnnl_epilogue e = plan_epilogue(&b, split ? b.y.md : layer.y), none = {0};
    if (split && e.count == 0)
        CVY_DNNL_TRY(&b, dnnl_unimplemented);
    append_layer(&b, &layer, split ? &none : &e, &in, &out);
    if (split)
        append_pass(&b, &e);
    return line->status;
}
