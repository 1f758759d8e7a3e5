/* Describes the primitives of one route. After a failure, every further call does nothing. */
#include <string.h>

#include "core/arith.h"
#include "cpu/onednn/quantized.h"

enum { MAX_TERMS = 4 };

typedef struct {
    cvy_dnnl_pipeline *line;
    const cvy_problem *p;
    const cvy_dnnl_route *route;
    int rank, first_axis;
    cvy_dnnl_tensor x, y, residual;
    bool y_is_view;
} builder;

/* An image tensor, and how it would lie if it were dense. */
typedef struct image {
    int dims;
    dnnl_data_type_t type;
    dnnl_dims_t size, first, last;
} image;

/* The element-wise operations that end a step. A term without an algorithm is oneDNN's sum, with
 * alpha as its factor and beta as its zero point. */
typedef struct epilogue {
    int count;
    cvy_dnnl_term terms[MAX_TERMS];
    cvy_dnnl_tensor operands[MAX_TERMS];
} epilogue;

static bool failed(const builder *b)
{
    return b->line->status != dnnl_success;
}

#define ATTEMPT(b, call) ((void)(failed(b) || ((b)->line->status = (call))))

static cvy_dnnl_md_ref make_md(builder *b, int dims, const dnnl_dims_t size, dnnl_data_type_t type,
                               const dnnl_dim_t *strides)
{
    cvy_dnnl_pipeline *line = b->line;
    ATTEMPT(b, cvy_dnnl_md_create(&line->mds[line->md_count], dims, size, type, strides));
    return failed(b) ? NULL : line->mds[line->md_count++];
}

static void dense_strides(int dims, const dnnl_dims_t size, dnnl_dims_t strides)
{
    strides[dims - 1] = 1;
    for (int i = dims - 1; i > 0; i--)
        strides[i - 1] = strides[i] * size[i];
}

static image image_of(const builder *b, convoy_dtype dtype, int64_t channels,
                      const int64_t size[CVY_AXES])
{
    image t = {.dims = b->rank + 2,
               .type = cvy_dnnl_type(dtype),
               .size = {b->p->batch, channels * b->p->groups}};
    memcpy(t.size + 2, size + b->first_axis, (size_t)b->rank * sizeof *size);
    dense_strides(t.dims, t.size, t.first);
    t.last[0] = t.first[0];
    t.last[1] = 1;
    for (int i = 2; i < t.dims; i++)
        t.last[i] = t.first[i] * t.size[1];
    return t;
}

static bool lies_as(const image *t, const dnnl_dims_t strides, const dnnl_dims_t dense)
{
    for (int i = 0; i < t->dims; i++)
        if (t->size[i] > 1 && strides[i] != dense[i])
            return false;
    return true;
}

/* oneDNN recognises a layout by all its strides, so those of axes of size 1 are made regular. */
static cvy_dnnl_md_ref callers_md(builder *b, const image *t, const cvy_strides *given, bool *dense)
{
    dnnl_dims_t strides = {given->image, given->channel};
    memcpy(strides + 2, given->axis + b->first_axis, (size_t)b->rank * sizeof *strides);
    const bool last = lies_as(t, strides, t->last);
    *dense = last || lies_as(t, strides, t->first);
    if (*dense)
        return make_md(b, t->dims, t->size, t->type, last ? t->last : t->first);
    int64_t span = 1;
    for (int i = 0; i < t->dims; i++)
        span = cvy_max(span, t->size[i] > 1 ? t->size[i] * strides[i] : 1);
    for (int i = 0; i < t->dims; i++)
        strides[i] = t->size[i] > 1 ? strides[i] : span;
    return make_md(b, t->dims, t->size, t->type, strides);
}

static const char *layout_name(builder *b, const image *t, cvy_dnnl_md_ref md)
{
    const cvy_dnnl_md_ref last = make_md(b, t->dims, t->size, t->type, t->last);
    const cvy_dnnl_md_ref first = make_md(b, t->dims, t->size, t->type, t->first);
    if (failed(b))
        return "";
    return dnnl_memory_desc_equal(md, last)    ? "nhwc"
           : dnnl_memory_desc_equal(md, first) ? "nchw"
                                               : "blocked";
}

static cvy_dnnl_tensor temporary(builder *b, cvy_dnnl_md_ref md)
{
    const cvy_dnnl_tensor t = {md, CVY_DNNL_WORKSPACE, b->line->workspace_bytes};
    if (!failed(b))
        b->line->workspace_bytes += cvy_workspace_round(dnnl_memory_desc_get_size(md));
    return t;
}

/* The tensor itself if it has that layout, or else a temporary that does. */
static cvy_dnnl_tensor in_layout(builder *b, cvy_dnnl_tensor t, cvy_dnnl_md_ref md)
{
    if (failed(b) || !dnnl_memory_desc_equal(t.md, md))
        return temporary(b, md);
    t.md = md;
    return t;
}

static void bind(cvy_dnnl_step *step, int role, cvy_dnnl_tensor tensor)
{
    step->roles[step->operands] = role;
    step->tensors[step->operands++] = tensor;
}

/* Takes over the step's descriptor, if it has one. */
static void append(builder *b, cvy_dnnl_step *step)
{
    if (!step->pd)
        return;
    const cvy_dnnl_md_ref pad = dnnl_primitive_desc_query_md(step->pd, dnnl_query_scratchpad_md, 0);
    if (pad && dnnl_memory_desc_get_size(pad) > 0)
        bind(step, DNNL_ARG_SCRATCHPAD, temporary(b, pad));
    b->line->steps[b->line->step_count++] = *step;
}

/* Makes the terms from `first` on into post-ops of the step. */
static dnnl_primitive_attr_t attributes(builder *b, cvy_dnnl_step *step, const epilogue *e,
                                        int first)
{
    dnnl_primitive_attr_t attr = NULL;
    dnnl_post_ops_t post_ops = NULL;
    ATTEMPT(b, dnnl_primitive_attr_create(&attr));
    ATTEMPT(b, dnnl_primitive_attr_set_scratchpad_mode(attr, dnnl_scratchpad_mode_user));
    ATTEMPT(b, dnnl_post_ops_create(&post_ops));
    for (int i = first; i < e->count; i++) {
        const cvy_dnnl_term *term = &e->terms[i];
        ATTEMPT(b, term->algorithm == dnnl_alg_kind_undef
                       ? cvy_dnnl_append_sum(post_ops, term->alpha, (int32_t)term->beta)
                       : cvy_dnnl_append_term(post_ops, term));
        if (term->operand)
            bind(step, DNNL_ARG_ATTR_MULTIPLE_POST_OP(i - first) | DNNL_ARG_SRC_1, e->operands[i]);
    }
    ATTEMPT(b, dnnl_primitive_attr_set_post_ops(attr, post_ops));
    dnnl_post_ops_destroy(post_ops);
    return attr;
}

static void copy(builder *b, cvy_dnnl_tensor from, cvy_dnnl_tensor to, cvy_dnnl_when when)
{
    if (failed(b) || from.home == to.home)
        return;
    cvy_dnnl_step step = {
        .job = "reorder", .converts_layout = !dnnl_memory_desc_equal(from.md, to.md), .when = when};
    /* oneDNN 3's transposing copy for matmul takes a target with gaps for a dense one. It declines
     * post-ops, and a sum with a factor of 0 reads and changes nothing. */
    const epilogue e = {.count = DNNL_VERSION_MAJOR >= 3 && b->y_is_view &&
                                 dnnl_memory_desc_equal(to.md, b->y.md)};
    dnnl_primitive_attr_t attr = attributes(b, &step, &e, 0);
    dnnl_engine_t engine = b->line->engine;
    ATTEMPT(b, dnnl_reorder_primitive_desc_create(&step.pd, from.md, engine, to.md, engine, attr));
    dnnl_primitive_attr_destroy(attr);
    bind(&step, DNNL_ARG_FROM, from);
    bind(&step, DNNL_ARG_TO, to);
    append(b, &step);
    if (when != CVY_DNNL_IN_PLACE)
        b->line->moved_bytes += 2 * dnnl_memory_desc_get_size(to.md);
}

/* The residual in that layout, where writing y cannot harm it. */
static cvy_dnnl_tensor safe_residual(builder *b, cvy_dnnl_md_ref md)
{
    cvy_dnnl_tensor t = temporary(b, md);
    const bool suits = !failed(b) && dnnl_memory_desc_equal(b->residual.md, md);
    copy(b, b->residual, t, suits ? CVY_DNNL_IN_PLACE : CVY_DNNL_ALWAYS);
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

static void add_binary(epilogue *e, dnnl_alg_kind_t algorithm, cvy_dnnl_tensor operand)
{
    e->operands[e->count] = operand;
    e->terms[e->count++] = (cvy_dnnl_term){.algorithm = algorithm, .operand = operand.md};
}

/* A quantized convolution has scales of its own. */
static bool scales_afterwards(const cvy_problem *p)
{
    return p->epilogue.scale && !cvy_is_integer(p->dtype);
}

/* A convolution adds its own bias, but before any post-op, so not where a scale comes first. */
static bool has_own_bias(const cvy_problem *p)
{
    return p->epilogue.bias && !scales_afterwards(p) && !cvy_is_pooling(p->op);
}

/* The epilogue for an output in the layout md. */
static epilogue plan_epilogue(builder *b, cvy_dnnl_md_ref md)
{
    const cvy_problem *p = b->p;
    const dnnl_dims_t size = {1, p->groups * p->out_channels, 1, 1, 1};
    dnnl_dims_t strides;
    dense_strides(b->rank + 2, size, strides);
    const cvy_dnnl_md_ref channels = make_md(b, b->rank + 2, size, dnnl_f32, strides);
    epilogue e = {0};
    if (scales_afterwards(p))
        add_binary(&e, dnnl_binary_mul, (cvy_dnnl_tensor){channels, CVY_DNNL_SCALE, 0});
    if (p->epilogue.bias && !has_own_bias(p))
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

static void append_pass(builder *b, const epilogue *e)
{
    cvy_dnnl_step step = {.job = "epilogue"};
    dnnl_primitive_attr_t attr = attributes(b, &step, e, 1);
    ATTEMPT(b, cvy_dnnl_term_pd(&step.pd, &e->terms[0], b->y.md, attr, b->line->engine));
    dnnl_primitive_attr_destroy(attr);
    bind(&step, DNNL_ARG_SRC_0, b->y);
    bind(&step, DNNL_ARG_DST, b->y);
    if (e->terms[0].operand)
        bind(&step, DNNL_ARG_SRC_1, e->operands[0]);
    append(b, &step);
    if (!failed(b))
        b->line->moved_bytes += 2 * dnnl_memory_desc_get_size(b->y.md);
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

/* Everything of the layer but x and y. oneDNN knows no output padding and no ceil_mode: both go
 * into the padding at the end. */
static cvy_dnnl_layer describe_layer(builder *b)
{
    const cvy_problem *p = b->p;
    cvy_dnnl_layer layer = {.algorithm = layer_algorithm(p, b->route->winograd)};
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
    dense_strides(dims, weights, strides);
    b->line->plain_weights = make_md(b, dims, weights, cvy_dnnl_type(p->w_dtype), strides);
    layer.w = make_md(b, dims, weights, cvy_dnnl_type(p->w_dtype), NULL);
    if (has_own_bias(p))
        layer.bias =
            make_md(b, 1, (dnnl_dims_t){p->groups * p->out_channels}, dnnl_f32, (dnnl_dims_t){1});
    return layer;
}

static void bind_weights(builder *b, cvy_dnnl_step *step)
{
    const cvy_dnnl_md_ref read = dnnl_primitive_desc_query_md(step->pd, dnnl_query_weights_md, 0);
    b->line->packed_weights = b->route->held ? b->route->held : read;
    const cvy_dnnl_tensor packed = {b->line->packed_weights, CVY_DNNL_PACKED, 0};
    const cvy_dnnl_tensor w = in_layout(b, packed, read);
    copy(b, packed, w, CVY_DNNL_ALWAYS);
    bind(step, DNNL_ARG_WEIGHTS, w);
}

static void append_layer(builder *b, const cvy_dnnl_layer *layer, const epilogue *fused,
                         const image *in, const image *out)
{
    cvy_dnnl_pipeline *line = b->line;
    cvy_dnnl_step step = {.job = "layer"};
    dnnl_primitive_attr_t attr = attributes(b, &step, fused, 0);
    ATTEMPT(b, cvy_dnnl_set_math(attr, b->p->math == CONVOY_MATH_TF32));
    if (layer->w && cvy_is_integer(b->p->dtype))
        ATTEMPT(b, cvy_dnnl_quantize(line, b->p, attr, &step));
    ATTEMPT(b, cvy_dnnl_layer_pd(&step.pd, layer, b->route->implementation, attr, line->engine));
    dnnl_primitive_attr_destroy(attr);
    if (failed(b))
        return;
    ATTEMPT(b, dnnl_primitive_desc_query(step.pd, dnnl_query_impl_info_str, 0,
                                         (void *)&line->implementation));
    const cvy_dnnl_tensor x =
        in_layout(b, b->x, dnnl_primitive_desc_query_md(step.pd, dnnl_query_src_md, 0));
    const cvy_dnnl_tensor y =
        in_layout(b, b->y, dnnl_primitive_desc_query_md(step.pd, dnnl_query_dst_md, 0));
    line->x_layout = layout_name(b, in, x.md);
    line->y_layout = layout_name(b, out, y.md);
    copy(b, b->x, x, CVY_DNNL_ALWAYS);
    if (b->route->fusion == CVY_DNNL_SUMMED)
        copy(b, b->residual, y, y.home == CVY_DNNL_Y ? CVY_DNNL_APART : CVY_DNNL_ALWAYS);
    bind(&step, DNNL_ARG_SRC, x);
    bind(&step, DNNL_ARG_DST, y);
    if (layer->w)
        bind_weights(b, &step);
    if (layer->bias)
        bind(&step, DNNL_ARG_BIAS, (cvy_dnnl_tensor){layer->bias, CVY_DNNL_BIAS, 0});
    append(b, &step);
    copy(b, y, b->y, CVY_DNNL_ALWAYS);
}

/* Describes the caller's tensors, and x and y as the route has the layer see them. A view is always
 * converted, since only oneDNN's slowest code would take it. */
static void choose_layouts(builder *b, const image *in, const image *out, cvy_dnnl_layer *layer)
{
    const cvy_dnnl_forms forms = b->route->forms;
    bool x_dense, y_dense, ignored;
    b->x = (cvy_dnnl_tensor){callers_md(b, in, &b->p->x, &x_dense), CVY_DNNL_X, 0};
    b->y = (cvy_dnnl_tensor){callers_md(b, out, &b->p->y, &y_dense), CVY_DNNL_Y, 0};
    b->y_is_view = !y_dense;
    if (b->p->epilogue.residual)
        b->residual =
            (cvy_dnnl_tensor){callers_md(b, out, &b->p->residual, &ignored), CVY_DNNL_RESIDUAL, 0};
    if (x_dense && (forms == CVY_DNNL_CALLERS || forms == CVY_DNNL_CHOSEN_Y))
        layer->x = b->x.md;
    else
        layer->x =
            make_md(b, in->dims, in->size, in->type, forms == CVY_DNNL_CHOSEN ? NULL : in->last);
    const bool chosen = forms == CVY_DNNL_CHOSEN || forms == CVY_DNNL_CHOSEN_Y;
    if (y_dense && forms == CVY_DNNL_CALLERS)
        layer->y = b->y.md;
    else
        layer->y = make_md(b, out->dims, out->size, out->type, chosen ? NULL : out->last);
    /* A post-op's operand needs a layout before oneDNN has chosen one. */
    if (chosen && b->p->epilogue.residual && b->route->fusion == CVY_DNNL_FUSED)
        ATTEMPT(b, dnnl_unimplemented);
}

dnnl_status_t cvy_dnnl_build(cvy_dnnl_pipeline *line, const cvy_problem *p, int rank,
                             const cvy_dnnl_route *route, dnnl_engine_t engine)
{
    memset(line, 0, sizeof *line);
    line->engine = engine;
    builder b = {.line = line, .p = p, .route = route};
    b.rank = route->lifted ? 2 : rank;
    b.first_axis = CVY_AXES - b.rank;

    const image in = image_of(&b, p->dtype, p->in_channels, p->in);
    const image out = image_of(&b, p->y_dtype, p->out_channels, p->out);
    cvy_dnnl_layer layer = describe_layer(&b);
    choose_layouts(&b, &in, &out, &layer);
    const bool split = route->fusion == CVY_DNNL_SPLIT;
    const epilogue e = plan_epilogue(&b, split ? b.y.md : layer.y), none = {0};
    if (split && e.count == 0)
        ATTEMPT(&b, dnnl_unimplemented);
    append_layer(&b, &layer, split ? &none : &e, &in, &out);
    if (split)
        append_pass(&b, &e);
    return line->status;
}
