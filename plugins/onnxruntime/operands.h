/* Chooses the form in which a unit reads its operands. It prefers the form that their own units
 * give them, since any other puts the two in different parts. */
#ifndef CVY_ORT_OPERANDS_H
#define CVY_ORT_OPERANDS_H

#include "plugins/onnxruntime/unit.h"

/* Any form. */
bool cvy_ort_any_form(cvy_ort_unit *u, const cvy_ort_value *value, cvy_ort_form *form);

/* One in which this axis is C. A negative axis counts from the end. */
bool cvy_ort_form_with_channels(cvy_ort_unit *u, const cvy_ort_value *value, int64_t axis,
                                cvy_ort_form *form);

/* N, C and the spatial axes, in that order. */
bool cvy_ort_image_form(cvy_ort_unit *u, const cvy_ort_value *value, cvy_ort_form *form);

/* The form that all of a node's inputs broadcast to. */
bool cvy_ort_common_form(cvy_ort_unit *u, const cvy_ort_node *node, cvy_ort_form *form);

/* A tensor, or a constant with one value or one for each channel, that broadcasts to `whole`. */
convoy_value cvy_ort_operand(cvy_ort_unit *u, cvy_ort_value *value, const cvy_ort_form *whole);

/* Makes an axis that may count from the end count from the start. */
bool cvy_ort_axis(cvy_ort_unit *u, int64_t given, int rank, int *axis);

/* Marks the axes that a ReduceMean or ReduceMax reduces. */
bool cvy_ort_reduced_axes(cvy_ort_unit *u, const cvy_ort_node *node, int rank, bool *marked);

#endif
