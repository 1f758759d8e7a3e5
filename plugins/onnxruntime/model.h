/* One of the runtime's graphs as plain structs. They point into it, and expire with it. */
#ifndef CVY_ORT_MODEL_H
#define CVY_ORT_MODEL_H

#include <string.h>

#include "plugins/onnxruntime/api.h"

typedef struct cvy_ort_node cvy_ort_node;

typedef struct cvy_ort_value {
    const OrtValueInfo *info;
    const char *name;
    unsigned type; /* of its elements; 0 if it is no tensor */
    cvy_ort_shape shape;
    const char *symbols[CVY_ORT_MAX_RANK]; /* the names of its unknown sizes; NULL or "" for none */
    bool constant;
    cvy_ort_node *producer; /* NULL for an input or an initializer */
    int uses;               /* as a node's input, and as the graph's output */
} cvy_ort_value;

struct cvy_ort_node {
    const OrtNode *handle;
    size_t id;
    const char *name, *op;
    const char *domain;   /* "" for ONNX's own */
    const char *provider; /* NULL unless one has taken the node already */
    int version;          /* the opset in which its operator last changed */
    /* An omitted one is NULL. The inputs end with those that its subgraphs read. */
    cvy_ort_value **inputs, **outputs;
    int input_count, output_count;
};

typedef struct cvy_ort_model {
    cvy_ort_node *nodes; /* producers first */
    cvy_ort_value *values;
    int node_count, value_count;
    cvy_ort_value **links; /* holds the nodes' inputs and outputs */
} cvy_ort_model;

/* Free the model even if this fails. */
OrtStatus *cvy_ort_model_read(const OrtGraph *graph, cvy_ort_model *model);
void cvy_ort_model_free(cvy_ort_model *model);

/* Whether the node, which may be NULL, is this operator. Any but ONNX's own goes by its domain too,
 * as in com.microsoft.QLinearAdd. */
static inline bool cvy_ort_is(const cvy_ort_node *node, const char *op)
{
    if (!node || !*node->domain)
        return node && !strcmp(node->op, op);
    const size_t domain = strlen(node->domain);
    return !strncmp(op, node->domain, domain) && op[domain] == '.' &&
           !strcmp(node->op, op + domain + 1);
}

/* The node that gives the value, if it is this operator. Otherwise NULL. */
cvy_ort_node *cvy_ort_made_by(const cvy_ort_value *value, const char *op);

static inline cvy_ort_value *cvy_ort_input(const cvy_ort_node *node, int index)
{
    return index < node->input_count ? node->inputs[index] : NULL;
}

/* Of a tensor of uint8, int8 or int32; and f32 for any other. */
convoy_dtype cvy_ort_dtype(const cvy_ort_value *value);

/* Attributes, with what to return where the node has none. */
int64_t cvy_ort_int(const cvy_ort_node *node, const char *name, int64_t absent);
float cvy_ort_float(const cvy_ort_node *node, const char *name, float absent);
bool cvy_ort_string_is(const cvy_ort_node *node, const char *name, const char *absent,
                       const char *wanted);

enum { CVY_ORT_MAX_LIST = 64 };

typedef struct cvy_ort_list {
    int count;
    int64_t at[CVY_ORT_MAX_LIST];
} cvy_ort_list;

/* Integers from an attribute (name may be NULL), or else from the input that has replaced it in
 * later opsets (-1 for none). The list is empty if both are absent. Fails if they are too many, or
 * not constant. */
bool cvy_ort_ints(const cvy_ort_node *node, const char *name, int input, cvy_ort_list *list);

/* A constant's elements; NULL for any other value. */
const void *cvy_ort_data(const cvy_ort_value *value);

/* Whether the value, which may be NULL, is a constant with one f32 element. */
bool cvy_ort_scalar(const cvy_ort_value *value, float *number);

#endif
