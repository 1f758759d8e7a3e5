/* A graph as its user built it: checked nodes, each after its operands. */
#ifndef CVY_GRAPH_GRAPH_H
#define CVY_GRAPH_GRAPH_H

#include "convoy.h"
#include "core/shape.h"

enum { CVY_NODE_NAME_SIZE = 96, CVY_MOST_OPERANDS = 1024 };

typedef struct cvy_node {
    convoy_node given; /* its operands are the graph's own copy, and its name is NULL */
    char name[CVY_NODE_NAME_SIZE];
    bool constant;
    int index;      /* among the inputs, or among the parameters */
    cvy_view shape; /* at the inputs' own shapes; no strides */
} cvy_node;

struct convoy_graph {
    convoy_dtype dtype;
    convoy_math math;
    uint64_t identity; /* a hash of all that was added */
    cvy_node *nodes;   /* by value, so the first is unused */
    int count;         /* the highest value */
    int capacity;
    convoy_value *outputs;
    int input_count, parameter_count, output_count;
};

/* These take complete structs, as the public calls make them. */
convoy_status cvy_graph_create(const convoy_graph_options *options, convoy_graph **graph,
                               cvy_reason *why);
convoy_status cvy_graph_add(convoy_graph *graph, const convoy_node *node, convoy_value *value,
                            cvy_reason *why);
convoy_status cvy_graph_output(convoy_graph *graph, convoy_value value, cvy_reason *why);

/* 0 for one that is left out. */
static inline convoy_value cvy_node_operand(const cvy_node *node, int index)
{
    return index < node->given.operand_count ? node->given.operands[index] : 0;
}

/* Of a node that gives a tensor. */
static inline convoy_dtype cvy_tensor_dtype(const convoy_graph *graph, const cvy_node *node)
{
    return cvy_is_integer(node->given.dtype) ? node->given.dtype : graph->dtype;
}

/* A node's name, or else % and its number. */
typedef struct cvy_node_label {
    char text[CVY_NODE_NAME_SIZE];
} cvy_node_label;

cvy_node_label cvy_label_of(const char *name, convoy_value value);

#endif
