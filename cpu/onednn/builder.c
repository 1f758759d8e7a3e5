/* Describes tensors, conversions and the layer, for any pass. */
#include "cpu/onednn/builder.h"

#include <string.h>

#include "core/arith.h"
#include "cpu/onednn/quantized.h"

cvy_dnnl_md_ref cvy_dnnl_make_md(cvy_dnnl_builder *b, int dims, const dnnl_dims_t size,
                                 dnnl_data_type_t type, const dnnl_dim_t *strides)
{
    cvy_dnnl_pipeline *line = b->line;
    CVY_DNNL_TRY(b, cvy_dnnl_md_create(&line->mds[line->md_count], dims, size, type, strides));
    return cvy_dnnl_failed(b) ? NULL : line->mds[line->md_count++];
}

void cvy_dnnl_dense_strides(int dims, const dnnl_dims_t size, dnnl_dims_t strides)
{
    strides[dims - 1] = 1;
    for (int i = dims - 1; i > 0; i--)
        strides[i - 1] = strides[i] * size[i];
}

cvy_dnnl_image cvy_dnnl_image_of(const cvy_dnnl_builder *b, convoy_dtype dtype, int64_t channels,
                                 const int64_t size[CVY_AXES])
{
    cvy_dnnl_image t = {.dims = b->rank + 2,
                        .type = cvy_dnnl_type(dtype),
                        .size = {b->p->batch, channels * b->p->groups}};
    memcpy(t.size + 2, size + b->first_axis, (size_t)b->rank * sizeof *size);
    cvy_dnnl_dense_strides(t.dims, t.size, t.first);
    t.last[0] = t.first[0];
    t.last[1] = 1;
    for (int i = 2; i < t.dims; i++)
        t.last[i] = t.first[i] * t.size[1];
    return t;
}

static bool lies_as(const cvy_dnnl_image *t, const dnnl_dims_t strides, const dnnl_dims_t dense)
{
    for (int i = 0; i < t->dims; i++)
        if (t->size[i] > 1 && strides[i] != dense[i])
            return false;
    return true;
}

/* oneDNN recognises a layout by all its strides, so those of axes of size 1 are made regular. */
static cvy_dnnl_md_ref callers_md(cvy_dnnl_builder *b, const cvy_dnnl_image *t,
                                  const cvy_strides *given, bool *dense)
{
    dnnl_dims_t strides = {given->image, given->channel};
    memcpy(strides + 2, given->axis + b->first_axis, (size_t)b->rank * sizeof *strides);
    const bool last = lies_as(t, strides, t->last);
    *dense = last || lies_as(t, strides, t->first);
    if (*dense)
        return cvy_dnnl_make_md(b, t->dims, t->size, t->type, last ? t->last : t->first);
    int64_t span = 1;
    for (int i = 0; i < t->dims; i++)
        span = cvy_max(span, t->size[i] > 1 ? t->size[i] * strides[i] : 1);
    for (int i = 0; i < t->dims; i++)
        strides[i] = t->size[i] > 1 ? strides[i] : span;
    return cvy_dnnl_make_md(b, t->dims, t->size, t->type, strides);
}

const char *cvy_dnnl_layout_name(cvy_dnnl_builder *b, const cvy_dnnl_image *t, cvy_dnnl_md_ref md)
{
    const cvy_dnnl_md_ref last = cvy_dnnl_make_md(b, t->dims, t->size, t->type, t->last);
    const cvy_dnnl_md_ref first = cvy_dnnl_make_md(b, t->dims, t->size, t->type, t->first);
    if (cvy_dnnl_failed(b))
        return "";
    return dnnl_memory_desc_equal(md, last)    ? "nhwc"
           : dnnl_memory_desc_equal(md, first) ? "nchw"
                                               : "blocked";
}

cvy_dnnl_tensor cvy_dnnl_temporary(cvy_dnnl_builder *b, cvy_dnnl_md_ref md)
{
    const cvy_dnnl_tensor t = {md, CVY_DNNL_WORKSPACE, b->line->workspace_bytes};
    if (!cvy_dnnl_failed(b))
        b->line->workspace_bytes += cvy_workspace_round(dnnl_memory_desc_get_size(md));
    return t;
}

cvy_dnnl_tensor cvy_dnnl_in_layout(cvy_dnnl_builder *b, cvy_dnnl_tensor t, cvy_dnnl_md_ref md)
{
    if (cvy_dnnl_failed(b) || !dnnl_memory_desc_equal(t.md, md))
        return cvy_dnnl_temporary(b, md);
    t.md = md;
    return t;
}

void cvy_dnnl_bind(cvy_dnnl_step *step, int role, cvy_dnnl_tensor tensor)
{
    step->roles[step->operands] = role;
    step->tensors[step->operands++] = tensor;
}

void cvy_dnnl_append(cvy_dnnl_builder *b, cvy_dnnl_step *step)
{
    if (!step->pd)
        return;
    const cvy_dnnl_md_ref pad = dnnl_primitive_desc_query_md(step->pd, dnnl_query_scratchpad_md, 0);
    if (pad && dnnl_memory_desc_get_size(pad) > 0)
        cvy_dnnl_bind(step, DNNL_ARG_SCRATCHPAD, cvy_dnnl_temporary(b, pad));
    b->line->steps[b->line->step_count++] = *step;
}

dnnl_primitive_attr_t cvy_dnnl_attributes(cvy_dnnl_builder *b, cvy_dnnl_step *step,
                                          const cvy_dnnl_epilogue *e, int first)
{
    dnnl_primitive_attr_t attr = NULL;
    dnnl_post_ops_t post_ops = NULL;
    CVY_DNNL_TRY(b, dnnl_primitive_attr_create(&attr));
    CVY_DNNL_TRY(b, dnnl_primitive_attr_set_scratchpad_mode(attr, dnnl_scratchpad_mode_user));
    CVY_DNNL_TRY(b, dnnl_post_ops_create(&post_ops));
    for (int i = first; i < e->count; i++) {
        const cvy_dnnl_term *term = &e->terms[i];
        CVY_DNNL_TRY(b, term->algorithm == dnnl_alg_kind_undef
                            ? cvy_dnnl_append_sum(post_ops, term->alpha, (int32_t)term->beta)
                            : cvy_dnnl_append_term(post_ops, term));
        if (term->operand)
            cvy_dnnl_bind(step, DNNL_ARG_ATTR_MULTIPLE_POST_OP(i - first) | DNNL_ARG_SRC_1,
                          e->operands[i]);
    }
    CVY_DNNL_TRY(b, dnnl_primitive_attr_set_post_ops(attr, post_ops));
    dnnl_post_ops_destroy(post_ops);
    return attr;
}

void cvy_dnnl_copy(cvy_dnnl_builder *b, cvy_dnnl_tensor from, cvy_dnnl_tensor to,
                   cvy_dnnl_when when)
{
    if (cvy_dnnl_failed(b) || from.home == to.home)
        return;
    cvy_dnnl_step step = {
        .job = "reorder", .converts_layout = !dnnl_memory_desc_equal(from.md, to.md), .when = when};
    /* oneDNN 3's transposing copy for matmul takes a target with gaps for a dense one. It declines
     * post-ops, and a sum with a factor of 0 reads and changes nothing. */
    const cvy_dnnl_epilogue e = {
        .count = DNNL_VERSION_MAJOR >= 3 && b->result_is_view &&
                 dnnl_memory_desc_equal(to.md, b->p->pass == CONVOY_PASS_DX ? b->x.md : b->y.md)};
    dnnl_primitive_attr_t attr = cvy_dnnl_attributes(b, &step, &e, 0);
    dnnl_engine_t engine = b->line->engine;
    CVY_DNNL_TRY(
        b, dnnl_reorder_primitive_desc_create(&step.pd, from.md, engine, to.md, engine, attr));
    dnnl_primitive_attr_destroy(attr);
    cvy_dnnl_bind(&step, DNNL_ARG_FROM, from);
    cvy_dnnl_bind(&step, DNNL_ARG_TO, to);
    cvy_dnnl_append(b, &step);
    if (when != CVY_DNNL_IN_PLACE)
        b->line->moved_bytes += 2 * dnnl_memory_desc_get_size(to.md);
}

bool cvy_dnnl_scales_afterwards(const cvy_problem *p)
{
    return p->epilogue.scale && !cvy_is_integer(p->dtype);
}

bool cvy_dnnl_has_own_bias(const cvy_problem *p)
{
    return p->epilogue.bias && !cvy_dnnl_scales_afterwards(p) && !cvy_is_pooling(p->op);
}

static dnnl_alg_kind_t layer_algorithm(const cvy_problem *p, bool winograd)
{
    switch (p->op) {
    case CONVOY_OP_CONV:
        return winograd ? dnnl_convolution_winograd : dnnl_convolution_direct;
    case CONVOY_OP_TRANSPOSED:
        return dnnl_deconvolution_direct;
    case CONVOY_OP_MAXPOOL:
        return dnnl_pooling_max;
    default:
        return p->count_pad ? dnnl_pooling_avg_include_padding : dnnl_pooling_avg_exclude_padding;
    }
}

cvy_dnnl_layer cvy_dnnl_describe_layer(cvy_dnnl_builder *b)
{
    const cvy_problem *p = b->p;
    cvy_dnnl_layer layer = {.direction = dnnl_forward_inference,
                            .algorithm = layer_algorithm(p, b->route->winograd)};
    dnnl_dims_t size = {p->groups, p->out_channels, p->in_channels}, strides;
    for (int i = 0; i < b->rank; i++) {
        const int a = b->first_axis + i;
        const int64_t reach = (p->kernel[a] - 1) * p->dilation[a] + 1 - p->pad[a];
        size[3 + i] = layer.kernel[i] = p->kernel[a];
        layer.stride[i] = p->stride[a];
        layer.dilation[i] = p->kernel[a] > 1 ? p->dilation[a] - 1 : 0;
        layer.pad[i] = p->pad[a];
        layer.pad_end[i] =
            p->op == CONVOY_OP_TRANSPOSED
                ? (p->in[a] - 1) * p->stride[a] + reach - p->out[a]
                : cvy_max(p->pad_end[a], (p->out[a] - 1) * p->stride[a] + reach - p->in[a]);
    }
    if (cvy_is_pooling(p->op))
        return layer;
    const int skip = p->groups == 1, dims = b->rank + 3 - skip;
    dnnl_dims_t weights = {0};
    memcpy(weights, size + skip, (size_t)dims * sizeof *size);
    cvy_dnnl_dense_strides(dims, weights, strides);
    b->line->plain_weights = cvy_dnnl_make_md(b, dims, weights, cvy_dnnl_type(p->w_dtype), strides);
    layer.w = cvy_dnnl_make_md(b, dims, weights, cvy_dnnl_type(p->w_dtype), NULL);
    if (cvy_dnnl_has_own_bias(p))
        layer.bias = cvy_dnnl_make_md(b, 1, (dnnl_dims_t){p->groups * p->out_channels}, dnnl_f32,
                                      (dnnl_dims_t){1});
    return layer;
}

void cvy_dnnl_bind_weights(cvy_dnnl_builder *b, cvy_dnnl_step *step)
{
    const cvy_dnnl_md_ref read = dnnl_primitive_desc_query_md(step->pd, dnnl_query_weights_md, 0);
    b->line->packed_weights = b->route->held ? b->route->held : read;
    const cvy_dnnl_tensor packed = {b->line->packed_weights, CVY_DNNL_PACKED, 0};
    const cvy_dnnl_tensor w = cvy_dnnl_in_layout(b, packed, read);
    cvy_dnnl_copy(b, packed, w, CVY_DNNL_ALWAYS);
    cvy_dnnl_bind(step, DNNL_ARG_WEIGHTS, w);
}

void cvy_dnnl_choose_layouts(cvy_dnnl_builder *b, const cvy_dnnl_image *in,
                             const cvy_dnnl_image *out, cvy_dnnl_layer *layer)
{
    const cvy_dnnl_forms forms = b->route->forms;
    bool x_dense, y_dense, ignored;
    b->x = (cvy_dnnl_tensor){callers_md(b, in, &b->p->x, &x_dense), CVY_DNNL_X, 0};
    b->y = (cvy_dnnl_tensor){callers_md(b, out, &b->p->y, &y_dense), CVY_DNNL_Y, 0};
    b->result_is_view =
        b->p->pass == CONVOY_PASS_DX ? !x_dense : b->p->pass == CONVOY_PASS_Y && !y_dense;
    if (b->p->epilogue.residual)
        b->residual =
            (cvy_dnnl_tensor){callers_md(b, out, &b->p->residual, &ignored), CVY_DNNL_RESIDUAL, 0};
    if (x_dense && (forms == CVY_DNNL_CALLERS || forms == CVY_DNNL_CHOSEN_Y))
        layer->x = b->x.md;
    else
        layer->x = cvy_dnnl_make_md(b, in->dims, in->size, in->type,
                                    forms == CVY_DNNL_CHOSEN ? NULL : in->last);
    const bool chosen = forms == CVY_DNNL_CHOSEN || forms == CVY_DNNL_CHOSEN_Y;
    if (y_dense && forms == CVY_DNNL_CALLERS)
        layer->y = b->y.md;
    else
        layer->y = cvy_dnnl_make_md(b, out->dims, out->size, out->type, chosen ? NULL : out->last);
    /* A post-op's operand needs a layout before oneDNN has chosen one. */
    if (chosen && b->p->epilogue.residual && b->route->fusion == CVY_DNNL_FUSED)
        CVY_DNNL_TRY(b, dnnl_unimplemented);
}
