/* How an ONNX tensor's axes lie among those of the graph's tensor: N, C and the spatial ones.
 * Transposing a tensor, or adding and removing axes of size 1, changes only its form. */
#ifndef CVY_ORT_FORM_H
#define CVY_ORT_FORM_H

#include "convoy.h"
#include "plugins/onnxruntime/api.h"

enum { CVY_ORT_BATCH, CVY_ORT_CHANNELS, CVY_ORT_SPATIAL, CVY_ORT_NO_AXIS = -1 };

/* An axis on either side that has no partner has a size of 1. */
typedef struct cvy_ort_form {
    int rank, dims;             /* in ONNX, and in the graph */
    int axis[CVY_ORT_MAX_RANK]; /* the graph's axis for each of ONNX's, or CVY_ORT_NO_AXIS */
    /* In the graph's order. An axis whose size only a run will tell has a plausible one. */
    int64_t shape[CONVOY_MAX_DIMS];
} cvy_ort_form;

/* The form in which `channels` is C, and the other axes keep their order. It needs 1 to 5 axes. */
cvy_ort_form cvy_ort_new_form(const cvy_ort_shape *shape, int channels);

/* Whether both put the same elements in the same places. */
bool cvy_ort_same_form(const cvy_ort_form *a, const cvy_ort_form *b, const cvy_ort_shape *shape);

/* The form of a tensor that broadcasts to one of form `whole`. */
cvy_ort_form cvy_ort_broadcast_form(const cvy_ort_form *whole, const cvy_ort_shape *shape);

/* Changes a form from one shape to another. Fails unless they differ only in axes of size 1. */
bool cvy_ort_reshape_form(cvy_ort_form *form, const cvy_ort_shape *from, const cvy_ort_shape *to);

/* Whether the marked axes are the spatial ones, leaving aside those of size 1. */
bool cvy_ort_spans_pixels(const cvy_ort_form *form, const cvy_ort_shape *shape, const bool *marked);

/* The ONNX shape that goes with a shape in the graph's order. */
cvy_ort_shape cvy_ort_shape_of(const cvy_ort_form *form, const int64_t *sizes);

/* The graph's view of a dense ONNX tensor. */
convoy_view cvy_ort_view_of(const cvy_ort_form *form, const cvy_ort_shape *shape);

#endif
