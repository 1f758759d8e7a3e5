/* Arithmetic on a tensor's shape, as exporters write it for models whose sizes change. It is
 * recognised by what it gives for a range of trial shapes. */
#ifndef CVY_ORT_SIZES_H
#define CVY_ORT_SIZES_H

#include "plugins/onnxruntime/unit.h"

/* Trial shapes fill in the unknown sizes. A shape without any has one trial. */
int cvy_ort_trials(const cvy_ort_shape *declared);
cvy_ort_shape cvy_ort_trial_shape(const cvy_ort_shape *declared, int trial);

/* The integers in `value` when x has this shape. Fails if they depend on anything else. */
bool cvy_ort_evaluate(const cvy_ort_value *value, const cvy_ort_value *x,
                      const cvy_ort_shape *x_shape, cvy_ort_list *list);

/* What a Reshape makes of `from`, when x has this shape. */
bool cvy_ort_reshaped(const cvy_ort_node *reshape, const cvy_ort_value *x,
                      const cvy_ort_shape *x_shape, const cvy_ort_shape *from, cvy_ort_shape *to);

/* Covers the nodes that serve only to compute a value which has been evaluated. */
void cvy_ort_cover_sizes(cvy_ort_unit *u, const cvy_ort_value *value);

#endif
