/* Each function here gives the x of its pattern, or 0. The unused first node matches nothing. */
#include "graph/patterns.h"

static bool is_number(const convoy_graph *g, convoy_value v, float number)
{
    return g->nodes[v].given.kind == CONVOY_NODE_NUMBER && g->nodes[v].given.number == number;
}

/* x + number or x * number, either way round. */
static convoy_value with_number(const convoy_graph *g, convoy_value v, convoy_node_kind kind,
                                float number)
{
    const cvy_node *node = &g->nodes[v];
    for (int side = 0; side < 2 && node->given.kind == kind; side++)
        if (is_number(g, cvy_node_operand(node, side), number))
            return cvy_node_operand(node, !side);
    return 0;
}

static convoy_value sixth(const convoy_graph *g, convoy_value v)
{
    const cvy_node *node = &g->nodes[v];
    if (node->given.kind == CONVOY_NODE_DIVIDE && is_number(g, cvy_node_operand(node, 1), 6))
        return cvy_node_operand(node, 0);
    return with_number(g, v, CONVOY_NODE_MULTIPLY, 1.0f / 6);
}

static convoy_value activated(const convoy_graph *g, convoy_value v, convoy_act act)
{
    const cvy_node *node = &g->nodes[v];
    const bool clips_at_6 = node->given.act == CONVOY_ACT_CLIP && node->given.clip_min == 0 &&
                            node->given.clip_max == 6;
    return node->given.act == act || (act == CONVOY_ACT_RELU6 && clips_at_6)
               ? cvy_node_operand(node, 0)
               : 0;
}

static convoy_value sigmoid(const convoy_graph *g, convoy_value v)
{
    return activated(g, v, CONVOY_ACT_SIGMOID);
}

/* relu6(x + 3) */
static convoy_value ramp(const convoy_graph *g, convoy_value v)
{
    return with_number(g, activated(g, v, CONVOY_ACT_RELU6), CONVOY_NODE_ADD, 3);
}

static convoy_value hardsigmoid(const convoy_graph *g, convoy_value v)
{
    const convoy_value x = activated(g, v, CONVOY_ACT_HARDSIGMOID);
    return x ? x : ramp(g, sixth(g, v));
}

/* x * gate(x), either way round. */
static convoy_value gated(const convoy_graph *g, convoy_value v,
                          convoy_value (*gate)(const convoy_graph *, convoy_value))
{
    const cvy_node *node = &g->nodes[v];
    for (int side = 0; side < 2 && node->given.kind == CONVOY_NODE_MULTIPLY; side++)
        if (gate(g, cvy_node_operand(node, side)) == cvy_node_operand(node, !side))
            return cvy_node_operand(node, !side);
    return 0;
}

cvy_pattern cvy_match_activation(const convoy_graph *graph, convoy_value value)
{
    convoy_value x;
    if ((x = gated(graph, value, sigmoid)))
        return (cvy_pattern){x, CONVOY_ACT_SILU};
    if ((x = gated(graph, value, hardsigmoid)) || (x = gated(graph, sixth(graph, value), ramp)))
        return (cvy_pattern){x, CONVOY_ACT_HARDSWISH};
    return (cvy_pattern){hardsigmoid(graph, value), CONVOY_ACT_HARDSIGMOID};
}
