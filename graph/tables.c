/* Finds the chains of nodes that depend on one byte, and evaluates them in fp32. */
#include "graph/tables.h"

#include "core/integer.h"
#include "ref/activation.h"

/* Visits to a chain's nodes, which bounds the work and the recursion. */
enum { MOST_VISITS = 48, NO_SOURCE = -1 };

static bool is_pointwise(const cvy_node *node)
{
    const convoy_node_kind kind = node->given.kind;
    if (kind == CONVOY_NODE_ACTIVATION || kind == CONVOY_NODE_DEQUANTIZE)
        return cvy_node_operand(node, 1) == 0;
    return kind == CONVOY_NODE_QUANTIZE || (kind >= CONVOY_NODE_ADD && kind <= CONVOY_NODE_DIVIDE);
}

/* 0 for a number. Bytes that have no source are their own. */
static convoy_value source_of(const convoy_graph *graph, convoy_value value, int *visits)
{
    const cvy_node *node = &graph->nodes[value];
    if (node->given.kind == CONVOY_NODE_NUMBER)
        return 0;
    convoy_value source = is_pointwise(node) && ++*visits <= MOST_VISITS ? 0 : NO_SOURCE;
    for (int i = 0; source != NO_SOURCE && cvy_node_operand(node, i); i++) {
        const convoy_value other = source_of(graph, cvy_node_operand(node, i), visits);
        source = source == 0 || other == source ? other : other == 0 ? source : NO_SOURCE;
    }
    return source == NO_SOURCE && !node->constant && cvy_is_integer(node->given.dtype) ? value
                                                                                       : source;
}

convoy_value cvy_table_source(const convoy_graph *graph, convoy_value quantize)
{
    int visits = 0;
    const convoy_value source = source_of(graph, quantize, &visits);
    return source == quantize ? 0 : source;
}

static float value_of(const convoy_node *n, float a, float b)
{
    const float scale = n->scale != 0 ? n->scale : 1, zero = (float)n->zero;
    switch (n->kind) {
    case CONVOY_NODE_ADD:
        return a + b;
    case CONVOY_NODE_SUBTRACT:
        return a - b;
    case CONVOY_NODE_MULTIPLY:
        return a * b;
    case CONVOY_NODE_DIVIDE:
        return a / b;
    case CONVOY_NODE_DEQUANTIZE:
        return scale * (a - zero);
    case CONVOY_NODE_QUANTIZE:
        return fminf(fmaxf(rintf(a / scale) + zero, (float)cvy_integer_min(n->dtype)),
                     (float)cvy_integer_max(n->dtype));
    default:
        return n->number;
    }
}

static void evaluate(const convoy_graph *graph, convoy_value value, convoy_value source,
                     float results[CVY_BYTE_VALUES])
{
    const cvy_node *node = &graph->nodes[value];
    const convoy_node *n = &node->given;
    float second[CVY_BYTE_VALUES] = {0};
    for (int i = 0; i < CVY_BYTE_VALUES; i++)
        results[i] = value == source ? (float)(cvy_integer_min(n->dtype) + i) : 0;
    if (value == source)
        return;
    for (int i = 0; cvy_node_operand(node, i); i++)
        evaluate(graph, cvy_node_operand(node, i), source, i == 0 ? results : second);
    const convoy_problem act = {.act = n->act, .clip_min = n->clip_min, .clip_max = n->clip_max};
    const float alpha = n->alpha != 0 ? n->alpha : cvy_default_alpha(n->act);
    for (int i = 0; i < CVY_BYTE_VALUES; i++)
        results[i] = n->kind == CONVOY_NODE_ACTIVATION
                         ? (float)cvy_reference_activate(&act, alpha, results[i])
                         : value_of(n, results[i], second[i]);
}

void cvy_fill_table(const convoy_graph *graph, convoy_value quantize, convoy_value source,
                    uint8_t table[CVY_BYTE_VALUES])
{
    float results[CVY_BYTE_VALUES];
    evaluate(graph, quantize, source, results);
    for (int i = 0; i < CVY_BYTE_VALUES; i++)
        table[i] = (uint8_t)((int)results[i] - cvy_integer_min(graph->nodes[quantize].given.dtype));
}
