/* A unit is the translation of one ONNX node, or of a pattern that ends in it, into steps: nodes of
 * Convoy's graph. Each unit tries its steps in a graph of its own, so that what the graph would
 * refuse is declined before any part is formed.
 *
 * Declining is sticky. Every later call does nothing, and returns 0 or false. */
#ifndef CVY_ORT_UNIT_H
#define CVY_ORT_UNIT_H

#include "plugins/onnxruntime/form.h"
#include "plugins/onnxruntime/model.h"

typedef struct cvy_ort_step {
    convoy_node node;      /* its operands count the unit's steps, from 1 */
    cvy_ort_value *source; /* of an input or a parameter */
    cvy_ort_form form;     /* of an input */
    bool joins; /* the source's own unit gives it in this form, so they can share a part */
} cvy_ort_step;

/* What the translation knows of a value. */
typedef struct cvy_ort_tensor {
    int wanted_channels; /* the axis that a later layer takes for C, or CVY_ORT_NO_AXIS */
    bool doubted;        /* the shapes that the model declares from here on may be wrong */
    bool translated;
    convoy_value step; /* in its producer's unit */
    cvy_ort_form form;
} cvy_ort_tensor;

typedef struct cvy_ort_translation cvy_ort_translation;

enum { CVY_ORT_MAX_PATTERN = 128, CVY_ORT_REASON_SIZE = 200 };

typedef struct cvy_ort_unit {
    cvy_ort_translation *translation;
    cvy_ort_node *node;
    struct cvy_ort_unit *owner; /* itself, or the unit whose pattern covers its node */
    bool claimed;
    char why[CVY_ORT_REASON_SIZE]; /* it was not */
    cvy_ort_step *steps;
    int step_count;
    bool convolves;
    bool constant_filter; /* it has a filter that is packed once */
    bool varying;         /* it has a parameter that comes with each run */
    bool fixed;           /* it is right only at the sizes that the model declares */
} cvy_ort_unit;

struct cvy_ort_translation {
    cvy_ort_model *model;
    bool claim_all;          /* also what ONNX Runtime runs faster */
    cvy_ort_unit *units;     /* one for each node */
    cvy_ort_tensor *tensors; /* one for each value */
    /* Of the unit that is being translated. */
    convoy_graph *trial;
    cvy_ort_node *covered[CVY_ORT_MAX_PATTERN];
    int covered_count;
};

static inline cvy_ort_unit *cvy_ort_unit_of(const cvy_ort_translation *t, const cvy_ort_node *node)
{
    return &t->units[node - t->model->nodes];
}

static inline cvy_ort_tensor *cvy_ort_tensor_of(const cvy_ort_translation *t,
                                                const cvy_ort_value *value)
{
    return &t->tensors[value - t->model->values];
}

/* Returns false where it declines, or where a pattern does not match. */
typedef bool cvy_ort_translator(cvy_ort_unit *u, const cvy_ort_node *node);

/* Runs a translator, and claims the unit if the graph takes all that it made. */
bool cvy_ort_attempt(cvy_ort_unit *u, cvy_ort_translator *translate);
void cvy_ort_unit_clear(cvy_ort_unit *u);

__attribute__((format(printf, 2, 3))) bool cvy_ort_decline(cvy_ort_unit *u, const char *format,
                                                           ...);

/* Adds a node to the unit's pattern. No other node may read what it gives. */
bool cvy_ort_cover(cvy_ort_unit *u, cvy_ort_node *node);

/* Covers and returns the value's producer, if it is this operator. The value may be NULL. */
cvy_ort_node *cvy_ort_take(cvy_ort_unit *u, const cvy_ort_value *value, const char *op);

/* How many times the pattern so far reads a value. */
int cvy_ort_covered_uses(const cvy_ort_unit *u, const cvy_ort_value *value);

/* Steps. The operands of `node` end at the last one that is not 0. */
convoy_value cvy_ort_add(cvy_ort_unit *u, convoy_node node, int count,
                         const convoy_value *operands);
convoy_value cvy_ort_binary(cvy_ort_unit *u, convoy_node_kind kind, convoy_value a, convoy_value b);
convoy_value cvy_ort_activate(cvy_ort_unit *u, convoy_node activation, convoy_value x);
convoy_value cvy_ort_number(cvy_ort_unit *u, float number);
convoy_value cvy_ort_read(cvy_ort_unit *u, cvy_ort_value *value, const cvy_ort_form *form);

/* The caller has checked that it holds floats or bytes. */
convoy_value cvy_ort_read_any_type(cvy_ort_unit *u, cvy_ort_value *value, const cvy_ort_form *form);

/* `node` gives the dims, shape and w_layout, and for integers the dtype and zero. A constant of
 * int32 may also be taken as f32. */
convoy_value cvy_ort_parameter(cvy_ort_unit *u, cvy_ort_value *value, convoy_node node);

/* A parameter with `count` values, or 0 if the value is NULL. */
convoy_value cvy_ort_vector(cvy_ort_unit *u, cvy_ort_value *value, int64_t count);

/* Says that a step is the node's output of this index. The form's shape is then worked out. */
bool cvy_ort_give(cvy_ort_unit *u, int index, convoy_value step, const cvy_ort_form *form);

#endif
