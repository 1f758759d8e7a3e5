/* What a quantized convolution has beyond one in floating point. */
#ifndef CVY_ORT_QUANTIZED_H
#define CVY_ORT_QUANTIZED_H

#include "plugins/onnxruntime/unit.h"

/* A convolution's tensors. In floating point there are only x, w and the bias. */
typedef struct cvy_ort_convolved {
    cvy_ort_value *x, *w, *bias;
    cvy_ort_value *x_scale, *x_zero, *w_scale, *w_zero, *y_scale, *y_zero;
    bool quantized;
} cvy_ort_convolved;

/* Of a Conv, ConvTranspose, MatMul or Gemm, with the DequantizeLinear nodes before it if it has
 * any; or of a QLinearConv or ConvInteger. */
bool cvy_ort_find_convolved(cvy_ort_unit *u, const cvy_ort_node *node, cvy_ort_convolved *found);

/* The steps from x to y, for a layer with so many output channels. */
convoy_value cvy_ort_convolve_integers(cvy_ort_unit *u, const cvy_ort_convolved *c,
                                       const cvy_ort_form *form, convoy_node layer,
                                       convoy_node filter, int64_t channels);

/* Reads a tensor of floats, or of bytes as the numbers that they are; and gives such a one. */
convoy_value cvy_ort_read_numbers(cvy_ort_unit *u, cvy_ort_value *x, const cvy_ort_form *form);
convoy_value cvy_ort_as_output(cvy_ort_unit *u, convoy_value y);

/* The runtime joins a node that it keeps with the conversions around it into one integer kernel,
 * so it must keep those too. This gives back the DequantizeLinear nodes. */
OrtStatus *cvy_ort_release_conversions(cvy_ort_translation *t);

#endif
