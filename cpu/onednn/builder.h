/* The pieces from which a route's primitives are described. After a failure, every further call
 * does nothing. */
#ifndef CVY_CPU_ONEDNN_BUILDER_H
#define CVY_CPU_ONEDNN_BUILDER_H

#include "cpu/onednn/pipeline.h"

enum { CVY_DNNL_TERMS = 4 };

typedef struct cvy_dnnl_builder {
    cvy_dnnl_pipeline *line;
    const cvy_problem *p;
    const cvy_dnnl_route *route;
    int rank, first_axis;
    cvy_dnnl_tensor x, y, residual;
    bool result_is_view;
} cvy_dnnl_builder;

/* An image tensor, and how it would lie if it were dense. */
typedef struct cvy_dnnl_image {
    int dims;
    dnnl_data_type_t type;
    dnnl_dims_t size, first, last;
} cvy_dnnl_image;

/* The element-wise operations that end a step. A term without an algorithm is oneDNN's sum, with
 * alpha as its factor and beta as its zero point. */
typedef struct cvy_dnnl_epilogue {
    int count;
    cvy_dnnl_term terms[CVY_DNNL_TERMS];
    cvy_dnnl_tensor operands[CVY_DNNL_TERMS];
} cvy_dnnl_epilogue;

static inline bool cvy_dnnl_failed(const cvy_dnnl_builder *b)
{
    return b->line->status != dnnl_success;
}

#define CVY_DNNL_TRY(b, call) ((void)(cvy_dnnl_failed(b) || ((b)->line->status = (call))))

cvy_dnnl_md_ref cvy_dnnl_make_md(cvy_dnnl_builder *b, int dims, const dnnl_dims_t size,
                                 dnnl_data_type_t type, const dnnl_dim_t *strides);
void cvy_dnnl_dense_strides(int dims, const dnnl_dims_t size, dnnl_dims_t strides);
cvy_dnnl_image cvy_dnnl_image_of(const cvy_dnnl_builder *b, convoy_dtype dtype, int64_t channels,
                                 const int64_t size[CVY_AXES]);
const char *cvy_dnnl_layout_name(cvy_dnnl_builder *b, const cvy_dnnl_image *t, cvy_dnnl_md_ref md);
cvy_dnnl_tensor cvy_dnnl_temporary(cvy_dnnl_builder *b, cvy_dnnl_md_ref md);

/* The tensor itself if it has that layout, or else a temporary that does. */
cvy_dnnl_tensor cvy_dnnl_in_layout(cvy_dnnl_builder *b, cvy_dnnl_tensor t, cvy_dnnl_md_ref md);

void cvy_dnnl_bind(cvy_dnnl_step *step, int role, cvy_dnnl_tensor tensor);

/* Takes over the step's descriptor, if it has one. */
void cvy_dnnl_append(cvy_dnnl_builder *b, cvy_dnnl_step *step);

/* Makes the terms from `first` on into post-ops of the step. */
dnnl_primitive_attr_t cvy_dnnl_attributes(cvy_dnnl_builder *b, cvy_dnnl_step *step,
                                          const cvy_dnnl_epilogue *e, int first);

void cvy_dnnl_copy(cvy_dnnl_builder *b, cvy_dnnl_tensor from, cvy_dnnl_tensor to,
                   cvy_dnnl_when when);

/* A quantized convolution has scales of its own. */
bool cvy_dnnl_scales_afterwards(const cvy_problem *p);

/* A convolution adds its own bias, but before any post-op, so not where a scale comes first. */
bool cvy_dnnl_has_own_bias(const cvy_problem *p);

/* Everything of the layer but x and y. oneDNN knows no output padding and no ceil_mode: both go
 * into the padding at the end. */
cvy_dnnl_layer cvy_dnnl_describe_layer(cvy_dnnl_builder *b);

void cvy_dnnl_bind_weights(cvy_dnnl_builder *b, cvy_dnnl_step *step);

/* Describes the caller's tensors, and x and y as the route has the layer see them. A view is always
 * converted, since only oneDNN's slowest code would take it. */
void cvy_dnnl_choose_layouts(cvy_dnnl_builder *b, const cvy_dnnl_image *in,
                             const cvy_dnnl_image *out, cvy_dnnl_layer *layer);

/* Appends the steps of pass=dx or pass=dw. */
void cvy_dnnl_append_gradient(cvy_dnnl_builder *b, cvy_dnnl_layer layer, const cvy_dnnl_image *in,
                              const cvy_dnnl_image *out);

#endif
