/* Follows the size of one axis back through a model's nodes, without believing its name. */
#ifndef CVY_PLUGINS_ONNXRUNTIME_AXES_H
#define CVY_PLUGINS_ONNXRUNTIME_AXES_H

#include "plugins/onnxruntime/model.h"

/* Whether a value is sure to have the size of an earlier one along that axis of both, as after an
 * activation, a residual or a gate. */
bool cvy_ort_keeps_size(const cvy_ort_value *value, const cvy_ort_value *earlier, int axis);

#endif
