/* Describes the primitives of a gradient. */
#include "cpu/onednn/builder.h"
#include "cpu/onednn/quantized.h"

static cvy_dnnl_md_ref md_of(const cvy_dnnl_step *step, dnnl_query_t what)
{
    return dnnl_primitive_desc_query_md(step->pd, what, 0);
}

static cvy_dnnl_tensor at_home(cvy_dnnl_tensor t, cvy_dnnl_home home)
{
    t.home = home;
    return t;
}

static void describe(cvy_dnnl_builder *b, cvy_dnnl_step *step, const cvy_dnnl_layer *layer,
                     int index)
{
    dnnl_primitive_attr_t attr = cvy_dnnl_attributes(b, step, &(cvy_dnnl_epilogue){0}, 0);
    CVY_DNNL_TRY(b, cvy_dnnl_set_math(attr, b->p->math == CONVOY_MATH_TF32));
    CVY_DNNL_TRY(b, cvy_dnnl_layer_pd(&step->pd, layer, index, attr, b->line->engine));
    dnnl_primitive_attr_destroy(attr);
}

/* Converts an input to the layout that a step reads, and binds it. */
static void read_tensor(cvy_dnnl_builder *b, cvy_dnnl_step *step, int role, cvy_dnnl_tensor given,
                        cvy_dnnl_md_ref md)
{
    const cvy_dnnl_tensor t = cvy_dnnl_in_layout(b, given, md);
    cvy_dnnl_copy(b, given, t, CVY_DNNL_ALWAYS);
    cvy_dnnl_bind(step, role, t);
}

/* Appends a step, and the conversion of its result. */
static void write_tensor(cvy_dnnl_builder *b, cvy_dnnl_step *step, int role, cvy_dnnl_tensor wanted,
                         cvy_dnnl_md_ref md)
{
    const cvy_dnnl_tensor t = cvy_dnnl_in_layout(b, wanted, md);
    cvy_dnnl_bind(step, role, t);
    cvy_dnnl_append(b, step);
    cvy_dnnl_copy(b, t, wanted, CVY_DNNL_ALWAYS);
}

/* w or dw as the caller has it, or NULL for a flipped kernel: oneDNN takes no negative strides. */
static cvy_dnnl_md_ref callers_weights(cvy_dnnl_builder *b)
{
    const cvy_problem *p = b->p;
    if (p->w.origin != 0)
        return NULL;
    dnnl_dims_t size = {p->groups, p->out_channels, p->in_channels}, dense;
    dnnl_dims_t strides = {p->w.group, p->w.out, p->w.in};
    for (int i = 0; i < b->rank; i++) {
        size[3 + i] = p->kernel[b->first_axis + i];
        strides[3 + i] = p->w.axis[b->first_axis + i];
    }
    const int skip = p->groups == 1, dims = b->rank + 3 - skip;
    bool plain = true;
    cvy_dnnl_dense_strides(b->rank + 3, size, dense);
    for (int i = 0; i < b->rank + 3; i++) {
        plain &= size[i] == 1 || strides[i] == dense[i];
        strides[i] = strides[i] < 0 ? -strides[i] : strides[i];
    }
    dnnl_dims_t given_size = {0}, given_strides = {0};
    for (int i = 0; i < dims; i++) {
        given_size[i] = size[i + skip];
        given_strides[i] = strides[i + skip];
    }
    return plain ? b->line->plain_weights
                 : cvy_dnnl_make_md(b, dims, given_size, cvy_dnnl_type(p->w_dtype), given_strides);
}

/* A pooling's gradient follows the forward primitive, and a maximum's reads the indices that this
 * writes. So a maximum's is run as well, where a framework would have kept them. */
static void describe_pooling(cvy_dnnl_builder *b, cvy_dnnl_step *step, cvy_dnnl_layer layer)
{
    cvy_dnnl_step forward = {.job = "indices"};
    layer.direction = dnnl_forward_training;
    describe(b, &forward, &layer, b->route->implementation);
    if (cvy_dnnl_failed(b))
        return;
    layer.direction = dnnl_backward_data;
    layer.forward = forward.pd;
    layer.y = md_of(&forward, dnnl_query_dst_md);
    describe(b, step, &layer, 0);
    if (cvy_dnnl_failed(b) || b->p->op != CONVOY_OP_MAXPOOL) {
        dnnl_primitive_desc_destroy(forward.pd);
        return;
    }
    const cvy_dnnl_tensor indices = cvy_dnnl_temporary(b, md_of(&forward, dnnl_query_workspace_md));
    read_tensor(b, &forward, DNNL_ARG_SRC, b->x, md_of(&forward, dnnl_query_src_md));
    cvy_dnnl_bind(&forward, DNNL_ARG_DST, cvy_dnnl_temporary(b, layer.y));
    cvy_dnnl_bind(&forward, DNNL_ARG_WORKSPACE, indices);
    cvy_dnnl_bind(step, DNNL_ARG_WORKSPACE, indices);
    cvy_dnnl_append(b, &forward);
}

void cvy_dnnl_append_gradient(cvy_dnnl_builder *b, cvy_dnnl_layer layer, const cvy_dnnl_image *in,
                              const cvy_dnnl_image *out)
{
    cvy_dnnl_pipeline *line = b->line;
    const bool of_weights = b->p->pass == CONVOY_PASS_DW;
    cvy_dnnl_step step = {.job = "layer"};
    layer.direction = of_weights ? dnnl_backward_weights : dnnl_backward_data;
    line->callers_weights = layer.w ? callers_weights(b) : NULL;
    if (b->route->fusion != CVY_DNNL_FUSED || (of_weights && !line->callers_weights))
        CVY_DNNL_TRY(b, dnnl_unimplemented);
    if (layer.w)
        describe(b, &step, &layer, b->route->implementation);
    else
        describe_pooling(b, &step, layer);
    if (!step.pd)
        return;
    CVY_DNNL_TRY(b, dnnl_primitive_desc_query(step.pd, dnnl_query_impl_info_str, 0,
                                              (void *)&line->implementation));
    const cvy_dnnl_md_ref x = md_of(&step, of_weights ? dnnl_query_src_md : dnnl_query_diff_src_md);
    const cvy_dnnl_md_ref dy = md_of(&step, dnnl_query_diff_dst_md);
    line->x_layout = cvy_dnnl_layout_name(b, in, x);
    line->y_layout = cvy_dnnl_layout_name(b, out, dy);
    read_tensor(b, &step, DNNL_ARG_DIFF_DST, at_home(b->y, CVY_DNNL_DY), dy);
    if (!of_weights) {
        if (layer.w)
            cvy_dnnl_bind_weights(b, &step);
        write_tensor(b, &step, DNNL_ARG_DIFF_SRC, at_home(b->x, CVY_DNNL_DX), x);
        return;
    }
    read_tensor(b, &step, DNNL_ARG_SRC, b->x, x);
    if (layer.bias)
        cvy_dnnl_bind(&step, DNNL_ARG_DIFF_BIAS, (cvy_dnnl_tensor){layer.bias, CVY_DNNL_DBIAS, 0});
    write_tensor(b, &step, DNNL_ARG_DIFF_WEIGHTS,
                 (cvy_dnnl_tensor){line->callers_weights, CVY_DNNL_DW, 0},
                 md_of(&step, dnnl_query_diff_weights_md));
}
