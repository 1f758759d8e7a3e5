/* Which types a node may have and read. */
#include "graph/types.h"

#include <inttypes.h>
#include <math.h>

#include "core/integer.h"
#include "core/keys.h"

static bool is_byte(convoy_dtype dtype)
{
    return dtype == CONVOY_U8 || dtype == CONVOY_S8;
}

static const convoy_node *operand_node(const convoy_graph *graph, const convoy_node *node, int i)
{
    return &graph->nodes[node->operands[i]].given;
}

static bool check_zero(const convoy_node *node, convoy_dtype dtype, cvy_reason *why)
{
    if (!isnormal(node->scale ? node->scale : 1) || node->scale < 0)
        return cvy_decline(why, "scale=%g must be finite and at least 1.2e-38", node->scale);
    return (node->zero >= cvy_integer_min(dtype) && node->zero <= cvy_integer_max(dtype)) ||
           cvy_decline(why, "zero=%" PRId64 " is outside %s", node->zero, cvy_dtype_name(dtype));
}

static bool check_leaf(const convoy_graph *graph, const convoy_node *node, cvy_reason *why)
{
    if (node->kind == CONVOY_NODE_INPUT && node->dtype != CONVOY_F32 &&
        node->dtype != graph->dtype && !is_byte(node->dtype))
        return cvy_decline(why, "an input has the graph's type, unless dtype is u8 or s8");
    if (node->kind == CONVOY_NODE_QUANTIZE && !is_byte(node->dtype))
        return cvy_decline(why, "quantize needs dtype=u8 or s8");
    if (cvy_is_integer(node->dtype) && graph->dtype != CONVOY_F32)
        return cvy_decline(why, "integers need a graph of f32, not %s",
                           cvy_dtype_name(graph->dtype));
    if (node->zero != 0 && !is_byte(node->dtype))
        return cvy_decline(why, "zero needs dtype=u8 or s8");
    return check_zero(node, node->dtype, why);
}

static bool check_dequantize(const convoy_graph *graph, const convoy_node *node, cvy_reason *why)
{
    const convoy_dtype dtype = operand_node(graph, node, 0)->dtype;
    const bool given = node->operand_count > 1 && node->operands[1];
    if (!is_byte(dtype))
        return cvy_decline(why, "dequantize needs an input or a quantize node of u8 or s8");
    if (given && (operand_node(graph, node, 0)->kind != CONVOY_NODE_INPUT ||
                  operand_node(graph, node, 1)->kind != CONVOY_NODE_INPUT ||
                  operand_node(graph, node, 1)->dtype != dtype || node->zero != 0))
        return cvy_decline(why, "a second operand stands for `zero`, and both must be inputs of %s",
                           cvy_dtype_name(dtype));
    return check_zero(node, dtype, why);
}

bool cvy_check_node_types(const convoy_graph *graph, const convoy_node *node, cvy_reason *why)
{
    if (node->kind == CONVOY_NODE_DEQUANTIZE)
        return check_dequantize(graph, node, why);
    const bool convolves = node->kind == CONVOY_NODE_CONV || node->kind == CONVOY_NODE_TRANSPOSED;
    const bool integer_filter = convolves && is_byte(operand_node(graph, node, 1)->dtype);
    if (integer_filter && operand_node(graph, node, 0)->kind != CONVOY_NODE_DEQUANTIZE)
        return cvy_decline(why, "a filter of integers needs an x that comes from dequantize");
    for (int i = integer_filter ? 2 : 0; i < node->operand_count; i++) {
        const convoy_dtype dtype = operand_node(graph, node, i)->dtype;
        if (cvy_is_integer(dtype) && !(integer_filter && dtype == CONVOY_S32))
            return cvy_decline(why, "operand %d is %s, but must be in floating point", i + 1,
                               cvy_dtype_name(dtype));
    }
    return check_leaf(graph, node, why);
}
