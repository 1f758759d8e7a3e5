/* Types, scales and zero points in oneDNN's terms. */
#ifndef CVY_CPU_ONEDNN_QUANTIZED_H
#define CVY_CPU_ONEDNN_QUANTIZED_H

#include "cpu/onednn/pipeline.h"

dnnl_data_type_t cvy_dnnl_type(convoy_dtype dtype);

/* True for any problem in floating point. */
bool cvy_dnnl_accepts_quantization(const cvy_problem *p, cvy_reason *why);
bool cvy_dnnl_quantized_route_applies(const cvy_problem *p, const cvy_dnnl_route *route);

/* Adds a convolution's scales and zero points to its attributes, and to its step's operands. */
dnnl_status_t cvy_dnnl_quantize(cvy_dnnl_pipeline *line, const cvy_problem *p,
                                dnnl_primitive_attr_t attr, cvy_dnnl_step *step);

#endif
