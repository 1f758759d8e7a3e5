/* Every weight gradient in one form. Each pixel of one tensor is walked, and multiplied by a window
 * of the other, the field:
 *     dw[g][k][c][t] = sum over n and o of walked[n][g, k][o] * field[n][g, c][o * stride + t *
 * dilation - pad] A convolution walks dy, and a transposed layer x. Vectors lie along the walked
 * channels. */
#ifndef CVY_CPU_GRADIENT_CORRELATION_H
#define CVY_CPU_GRADIENT_CORRELATION_H

#include "cpu/gradient/box.h"

typedef struct cvy_correlation {
    cvy_images field, walked;
    bool walks_dy, bias;
    int64_t batch, groups;
    int64_t field_channels, walked_channels; /* of one group */
    int64_t kernel[CVY_AXES], stride[CVY_AXES], dilation[CVY_AXES], pad[CVY_AXES];
    /* Strides of dw. Its taps are evenly spaced, in row-major order or in the reverse of that. */
    int64_t dw_group, dw_field, dw_walked, dw_tap;
    bool reversed;
} cvy_correlation;

cvy_correlation cvy_correlation_of(const cvy_problem *given);

/* Walks the other tensor, which takes a stride of 1 and zero padding. False if it cannot. */
bool cvy_exchange_roles(cvy_correlation *c);

#endif
