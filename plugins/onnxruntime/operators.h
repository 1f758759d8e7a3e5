/* The translators that the table in translate.c lists. */
#ifndef CVY_ORT_OPERATORS_H
#define CVY_ORT_OPERATORS_H

#include "plugins/onnxruntime/operands.h"

/* layers.c */
cvy_ort_translator cvy_ort_convolution, cvy_ort_pooling, cvy_ort_global_pooling, cvy_ort_reduction,
    cvy_ort_linear, cvy_ort_flattened_linear;

/* elementwise.c */
cvy_ort_translator cvy_ort_arithmetic, cvy_ort_negation, cvy_ort_square, cvy_ort_activation,
    cvy_ort_hard_sigmoid, cvy_ort_prelu, cvy_ort_clip, cvy_ort_bound;

/* gates.c */
cvy_ort_translator cvy_ort_spelt_activation;

/* norms.c */
cvy_ort_translator cvy_ort_batch_norm, cvy_ort_group_norm, cvy_ort_layer_norm, cvy_ort_spelt_norm,
    cvy_ort_spelt_group_norm;

/* movement.c */
cvy_ort_translator cvy_ort_transpose, cvy_ort_reshape, cvy_ort_concat, cvy_ort_slice, cvy_ort_split;

/* quantized.c */
cvy_ort_translator cvy_ort_quantize, cvy_ort_dequantize, cvy_ort_quantized_arithmetic,
    cvy_ort_quantized_global_pooling, cvy_ort_cast_of_sums;

/* resampling.c */
cvy_ort_translator cvy_ort_pad, cvy_ort_resize, cvy_ort_depth_to_space;

#endif
