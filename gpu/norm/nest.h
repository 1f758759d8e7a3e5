/* The loops over several tensors of one shape, sorted and merged. */
#ifndef CVY_GPU_NORM_NEST_H
#define CVY_GPU_NORM_NEST_H

#include "gpu/norm/parameters.h"

typedef struct cvy_nest_axis {
    int64_t size, stride[CVY_PASS_OPERANDS];
} cvy_nest_axis;

/* It has at least one axis, and the innermost comes first. An absent operand has strides of 0. */
typedef struct cvy_nest {
    int axes;
    cvy_nest_axis axis[CVY_PASS_AXES];
    cvy_pass_operand operand[CVY_PASS_OPERANDS];
} cvy_nest;

/* Sorts the axes by the strides of tensors[leader]. A tensor is absent if its data is NULL. */
void cvy_nest_init(cvy_nest *nest, const cvy_extent *extent,
                   const cvy_tensor tensors[CVY_PASS_OPERANDS], int leader);

int64_t cvy_nest_elements(const cvy_nest *nest);

/* The widest vector along an axis, up to `most` elements, that an operand holds contiguous and
 * aligned. Only scale, bias and slope may have over 16 bytes in one. */
int cvy_nest_width(const cvy_nest *nest, int operand, int axis, int most);

/* Counts units of `first` elements along axis 0 and of `second` along axis 1. */
void cvy_nest_index(const cvy_nest *nest, int first, int second, cvy_index_space *space);

/* Calls visit() on parts of the nest whose counts and offsets fit 31 bits, until one fails. */
typedef convoy_status (*cvy_nest_visitor)(cvy_nest *part, const void *argument);
convoy_status cvy_nest_for_parts(cvy_nest *nest, cvy_nest_visitor visit, const void *argument);

#endif
