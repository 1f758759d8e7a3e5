/* The calls that differ between oneDNN 2 and 3. */
#include "cpu/onednn/api.h"

#include <stdlib.h>
#include <string.h>

static int layout_words(int dims, const dnnl_dim_t *strides, int blocks, const dnnl_dim_t *sizes,
                        const dnnl_dim_t *axes, int64_t *words)
{
    int count = 0;
    for (int i = 0; i < dims; i++)
        words[count++] = strides[i];
    for (int i = 0; i < blocks; i++) {
        words[count++] = sizes[i];
        words[count++] = axes[i];
    }
    return count;
}

dnnl_status_t cvy_dnnl_append_term(dnnl_post_ops_t post_ops, const cvy_dnnl_term *term)
{
    if (term->operand)
        return dnnl_post_ops_append_binary(post_ops, term->algorithm, term->operand);
#if DNNL_VERSION_MAJOR >= 3
    return dnnl_post_ops_append_eltwise(post_ops, term->algorithm, term->alpha, term->beta);
#else
    return dnnl_post_ops_append_eltwise(post_ops, 1, term->algorithm, term->alpha, term->beta);
#endif
}

#if DNNL_VERSION_MAJOR >= 3

dnnl_status_t cvy_dnnl_md_create(cvy_dnnl_md *md, int dims, const dnnl_dims_t size,
                                 dnnl_data_type_t type, const dnnl_dim_t *strides)
{
    return strides ? dnnl_memory_desc_create_with_strides(md, dims, size, type, strides)
                   : dnnl_memory_desc_create_with_tag(md, dims, size, type, dnnl_format_tag_any);
}

dnnl_status_t cvy_dnnl_md_clone(cvy_dnnl_md *md, cvy_dnnl_md_ref from)
{
    return dnnl_memory_desc_clone(md, from);
}

void cvy_dnnl_md_destroy(cvy_dnnl_md md)
{
    dnnl_memory_desc_destroy(md);
}

int cvy_dnnl_md_words(cvy_dnnl_md_ref md, int64_t words[CVY_DNNL_LAYOUT_WORDS])
{
    int dims = 0, blocks = 0;
    const dnnl_dims_t *strides = NULL, *sizes = NULL, *axes = NULL;
    if (dnnl_memory_desc_query(md, dnnl_query_ndims_s32, &dims) ||
        dnnl_memory_desc_query(md, dnnl_query_inner_nblks_s32, &blocks) ||
        dnnl_memory_desc_query(md, dnnl_query_strides, (void *)&strides) ||
        dnnl_memory_desc_query(md, dnnl_query_inner_blks, (void *)&sizes) ||
        dnnl_memory_desc_query(md, dnnl_query_inner_idxs, (void *)&axes)) {
        words[0] = (int64_t)dnnl_memory_desc_get_size(md); /* all that an opaque layout shows */
        return 1;
    }
    return layout_words(dims, *strides, blocks, *sizes, *axes, words);
}

static dnnl_status_t first_pd(dnnl_primitive_desc_t *pd, const cvy_dnnl_layer *l,
                              const_dnnl_primitive_attr_t attr, dnnl_engine_t engine)
{
    const bool up = l->algorithm == dnnl_deconvolution_direct;
    if (!l->w && l->forward)
        return dnnl_pooling_backward_primitive_desc_create(pd, engine, l->algorithm, l->x, l->y,
                                                           l->stride, l->kernel, l->dilation,
                                                           l->pad, l->pad_end, l->forward, attr);
    if (!l->w)
        return dnnl_pooling_forward_primitive_desc_create(pd, engine, l->direction, l->algorithm,
                                                          l->x, l->y, l->stride, l->kernel,
                                                          l->dilation, l->pad, l->pad_end, attr);
    if (l->direction == dnnl_backward_data)
        return (up ? dnnl_deconvolution_backward_data_primitive_desc_create
                   : dnnl_convolution_backward_data_primitive_desc_create)(
            pd, engine, l->algorithm, l->x, l->w, l->y, l->stride, l->dilation, l->pad, l->pad_end,
            NULL, attr);
    if (l->direction == dnnl_backward_weights)
        return (up ? dnnl_deconvolution_backward_weights_primitive_desc_create
                   : dnnl_convolution_backward_weights_primitive_desc_create)(
            pd, engine, l->algorithm, l->x, l->w, l->bias, l->y, l->stride, l->dilation, l->pad,
            l->pad_end, NULL, attr);
    return (up ? dnnl_deconvolution_forward_primitive_desc_create
               : dnnl_convolution_forward_primitive_desc_create)(
        pd, engine, l->direction, l->algorithm, l->x, l->w, l->bias, l->y, l->stride, l->dilation,
        l->pad, l->pad_end, attr);
}

dnnl_status_t cvy_dnnl_layer_pd(dnnl_primitive_desc_t *pd, const cvy_dnnl_layer *layer, int index,
                                const_dnnl_primitive_attr_t attr, dnnl_engine_t engine)
{
    dnnl_status_t status = first_pd(pd, layer, attr, engine);
    for (int i = 0; i < index && status == dnnl_success; i++) {
        status = dnnl_primitive_desc_next_impl(*pd);
        if (status != dnnl_success) {
            dnnl_primitive_desc_destroy(*pd);
            *pd = NULL;
        }
    }
    return status;
}

dnnl_status_t cvy_dnnl_term_pd(dnnl_primitive_desc_t *pd, const cvy_dnnl_term *term,
                               cvy_dnnl_md_ref y, const_dnnl_primitive_attr_t attr,
                               dnnl_engine_t engine)
{
    if (term->operand)
        return dnnl_binary_primitive_desc_create(pd, engine, term->algorithm, y, term->operand, y,
                                                 attr);
    return dnnl_eltwise_forward_primitive_desc_create(
        pd, engine, dnnl_forward_inference, term->algorithm, y, y, term->alpha, term->beta, attr);
}

dnnl_status_t cvy_dnnl_append_sum(dnnl_post_ops_t post_ops, float factor, int32_t zero)
{
    return dnnl_post_ops_append_sum(post_ops, factor, zero, dnnl_data_type_undef);
}

dnnl_status_t cvy_dnnl_set_math(dnnl_primitive_attr_t attr, bool tf32)
{
    return dnnl_primitive_attr_set_fpmath_mode(attr, tf32 ? dnnl_fpmath_mode_tf32
                                                          : dnnl_fpmath_mode_strict);
}

#else

dnnl_status_t cvy_dnnl_md_create(cvy_dnnl_md *md, int dims, const dnnl_dims_t size,
                                 dnnl_data_type_t type, const dnnl_dim_t *strides)
{
    dnnl_memory_desc_t made;
    const dnnl_status_t status =
        strides ? dnnl_memory_desc_init_by_strides(&made, dims, size, type, strides)
                : dnnl_memory_desc_init_by_tag(&made, dims, size, type, dnnl_format_tag_any);
    return status != dnnl_success ? status : cvy_dnnl_md_clone(md, &made);
}

dnnl_status_t cvy_dnnl_md_clone(cvy_dnnl_md *md, cvy_dnnl_md_ref from)
{
    *md = malloc(sizeof **md);
    if (!*md)
        return dnnl_out_of_memory;
    **md = *from;
    return dnnl_success;
}

void cvy_dnnl_md_destroy(cvy_dnnl_md md)
{
    free(md);
}

int cvy_dnnl_md_words(cvy_dnnl_md_ref md, int64_t words[CVY_DNNL_LAYOUT_WORDS])
{
    if (md->format_kind == dnnl_format_kind_wino) {
        const dnnl_wino_desc_t *w = &md->format_desc.wino_desc;
        const int64_t fields[] = {-1,          w->wino_format, w->alpha,    w->ic_block,
                                  w->oc_block, w->ic2_block,   w->oc2_block};
        memcpy(words, fields, sizeof fields);
        return sizeof fields / sizeof *fields;
    }
    const dnnl_blocking_desc_t *b = &md->format_desc.blocking;
    return layout_words(md->ndims, b->strides, b->inner_nblks, b->inner_blks, b->inner_idxs, words);
}

typedef union operation {
    dnnl_convolution_desc_t convolution; /* a deconvolution's too */
    dnnl_pooling_v2_desc_t pooling;
} operation;

static dnnl_status_t describe_layer(operation *op, const cvy_dnnl_layer *l)
{
    const bool up = l->algorithm == dnnl_deconvolution_direct;
    if (!l->w && l->forward)
        return dnnl_pooling_v2_backward_desc_init(&op->pooling, l->algorithm, l->x, l->y, l->stride,
                                                  l->kernel, l->dilation, l->pad, l->pad_end);
    if (!l->w)
        return dnnl_pooling_v2_forward_desc_init(&op->pooling, l->direction, l->algorithm, l->x,
                                                 l->y, l->stride, l->kernel, l->dilation, l->pad,
                                                 l->pad_end);
    if (l->direction == dnnl_backward_data)
        return (up ? dnnl_dilated_deconvolution_backward_data_desc_init
                   : dnnl_dilated_convolution_backward_data_desc_init)(
            &op->convolution, l->algorithm, l->x, l->w, l->y, l->stride, l->dilation, l->pad,
            l->pad_end);
    if (l->direction == dnnl_backward_weights)
        return (up ? dnnl_dilated_deconvolution_backward_weights_desc_init
                   : dnnl_dilated_convolution_backward_weights_desc_init)(
            &op->convolution, l->algorithm, l->x, l->w, l->bias, l->y, l->stride, l->dilation,
            l->pad, l->pad_end);
    return (up ? dnnl_dilated_deconvolution_forward_desc_init
               : dnnl_dilated_convolution_forward_desc_init)(
        &op->convolution, l->direction, l->algorithm, l->x, l->w, l->bias, l->y, l->stride,
        l->dilation, l->pad, l->pad_end);
}

dnnl_status_t cvy_dnnl_layer_pd(dnnl_primitive_desc_t *pd, const cvy_dnnl_layer *layer, int index,
                                const_dnnl_primitive_attr_t attr, dnnl_engine_t engine)
{
    operation op;
    dnnl_primitive_desc_iterator_t iterator = NULL;
    dnnl_status_t status = describe_layer(&op, layer);
    if (status == dnnl_success)
        status = dnnl_primitive_desc_iterator_create(&iterator, &op, attr, engine, layer->forward);
    if (status != dnnl_success)
        return status;
    for (int i = 0; i < index && status == dnnl_success; i++)
        status = dnnl_primitive_desc_iterator_next(iterator);
    if (status == dnnl_success) {
        *pd = dnnl_primitive_desc_iterator_fetch(iterator);
        status = *pd ? dnnl_success : dnnl_out_of_memory;
    }
    dnnl_primitive_desc_iterator_destroy(iterator);
    return status;
}

dnnl_status_t cvy_dnnl_term_pd(dnnl_primitive_desc_t *pd, const cvy_dnnl_term *term,
                               cvy_dnnl_md_ref y, const_dnnl_primitive_attr_t attr,
                               dnnl_engine_t engine)
{
    union {
        dnnl_binary_desc_t binary;
        dnnl_eltwise_desc_t eltwise;
    } op;
    const dnnl_status_t status =
        term->operand ? dnnl_binary_desc_init(&op.binary, term->algorithm, y, term->operand, y)
                      : dnnl_eltwise_forward_desc_init(&op.eltwise, dnnl_forward_inference,
                                                       term->algorithm, y, term->alpha, term->beta);
    return status != dnnl_success ? status
                                  : dnnl_primitive_desc_create(pd, &op, attr, engine, NULL);
}

dnnl_status_t cvy_dnnl_append_sum(dnnl_post_ops_t post_ops, float factor, int32_t zero)
{
    return zero ? dnnl_unimplemented : dnnl_post_ops_append_sum(post_ops, factor);
}

dnnl_status_t cvy_dnnl_set_math(dnnl_primitive_attr_t attr, bool tf32)
{
    (void)tf32; /* came with version 3 */
    return dnnl_primitive_attr_set_fpmath_mode(attr, dnnl_fpmath_mode_strict);
}

#endif
