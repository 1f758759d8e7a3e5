/* The calls that differ between oneDNN 2 and 3, behind one interface. */
#ifndef CVY_CPU_ONEDNN_API_H
#define CVY_CPU_ONEDNN_API_H

#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <stdbool.h>

/* A memory descriptor: one that the holder destroys, and one that is borrowed. */
#if DNNL_VERSION_MAJOR >= 3
typedef dnnl_memory_desc_t cvy_dnnl_md;
typedef const_dnnl_memory_desc_t cvy_dnnl_md_ref;
#else
typedef dnnl_memory_desc_t *cvy_dnnl_md;
typedef const dnnl_memory_desc_t *cvy_dnnl_md_ref;
#endif

/* Without strides, oneDNN chooses the layout. */
dnnl_status_t cvy_dnnl_md_create(cvy_dnnl_md *md, int dims, const dnnl_dims_t size,
                                 dnnl_data_type_t type, const dnnl_dim_t *strides);
dnnl_status_t cvy_dnnl_md_clone(cvy_dnnl_md *md, cvy_dnnl_md_ref from);
void cvy_dnnl_md_destroy(cvy_dnnl_md md);

enum { CVY_DNNL_LAYOUT_WORDS = 3 * DNNL_MAX_NDIMS };

/* Writes numbers that tell this layout from any other of the same shape. Returns how many. */
int cvy_dnnl_md_words(cvy_dnnl_md_ref md, int64_t words[CVY_DNNL_LAYOUT_WORDS]);

/* A convolution, a deconvolution or a pooling, as its algorithm says. */
typedef struct cvy_dnnl_layer {
    dnnl_prop_kind_t direction;
    dnnl_alg_kind_t algorithm;
    cvy_dnnl_md_ref x, w, bias, y;                      /* or their gradients */
    const_dnnl_primitive_desc_t forward;                /* of a pooling's gradient */
    dnnl_dims_t kernel, stride, dilation, pad, pad_end; /* a dilation of 0 is dense */
} cvy_dnnl_layer;

/* The layer's implementation of that index, in oneDNN's order of preference. */
dnnl_status_t cvy_dnnl_layer_pd(dnnl_primitive_desc_t *pd, const cvy_dnnl_layer *layer, int index,
                                const_dnnl_primitive_attr_t attr, dnnl_engine_t engine);

/* An element-wise operation: on a second tensor where it has an operand, else an activation. */
typedef struct cvy_dnnl_term {
    dnnl_alg_kind_t algorithm;
    cvy_dnnl_md_ref operand;
    float alpha, beta;
} cvy_dnnl_term;

dnnl_status_t cvy_dnnl_term_pd(dnnl_primitive_desc_t *pd, const cvy_dnnl_term *term,
                               cvy_dnnl_md_ref y, const_dnnl_primitive_attr_t attr,
                               dnnl_engine_t engine);
dnnl_status_t cvy_dnnl_append_term(dnnl_post_ops_t post_ops, const cvy_dnnl_term *term);
/* Adds what the output held before, less the zero point, times the factor. */
dnnl_status_t cvy_dnnl_append_sum(dnnl_post_ops_t post_ops, float factor, int32_t zero);
dnnl_status_t cvy_dnnl_set_math(dnnl_primitive_attr_t attr, bool tf32);

#endif
