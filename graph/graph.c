/* Builds a graph, and checks each node as it comes. */
#include "graph/graph.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/arith.h"
#include "core/element.h"
#include "core/mix.h"
#include "graph/kinds.h"
#include "graph/shapes.h"
#include "graph/types.h"

convoy_status cvy_graph_create(const convoy_graph_options *options, convoy_graph **graph,
                               cvy_reason *why)
{
    if ((unsigned)options->dtype > CONVOY_BF16)
        return cvy_invalid(why, "a graph's dtype is %d, needs f32, f16 or bf16", options->dtype);
    if ((unsigned)options->math > CONVOY_MATH_TF32)
        return cvy_invalid(why, "math is %d, which is none of its values", options->math);
    convoy_graph *made = calloc(1, sizeof *made);
    if (!made)
        return cvy_no_memory(why, "a graph");
    made->dtype = options->dtype;
    made->math = options->math;
    made->identity = cvy_mix((uint64_t)options->dtype << 8 | options->math);
    *graph = made;
    return CONVOY_OK;
}

void convoy_graph_destroy(convoy_graph *graph)
{
    if (!graph)
        return;
    for (convoy_value v = 1; v <= graph->count; v++)
        free((void *)graph->nodes[v].given.operands);
    free(graph->nodes);
    free(graph->outputs);
    free(graph);
}

cvy_node_label cvy_label_of(const char *name, convoy_value value)
{
    cvy_node_label label;
    if (*name)
        snprintf(label.text, sizeof label.text, "%s", name);
    else
        snprintf(label.text, sizeof label.text, "%%%d", value);
    return label;
}

static bool check_key(const cvy_key *key, const convoy_node *node, cvy_reason *why)
{
    if (!cvy_node_key_is_set(key, node))
        return true;
    if (!cvy_node_key_applies(key, node->kind))
        return cvy_decline(why, "%s does not apply to %s", key->name,
                           cvy_node_kinds[node->kind].name);
    if (key->kind == CVY_KEY_CHOICE) {
        int32_t value, choices = 0;
        memcpy(&value, cvy_node_field(key, node), sizeof value);
        while (key->words[choices])
            choices++;
        return (value >= 0 && value < choices) ||
               cvy_decline(why, "%s is %d, which is none of its values", key->name, value);
    }
    const int64_t *numbers = cvy_node_field(key, node);
    for (int i = 0; key->kind != CVY_KEY_FLOAT && i < cvy_key_numbers(key, CONVOY_MAX_RANK); i++)
        if (numbers[i] != 0 && (numbers[i] < key->least || numbers[i] > key->most))
            return cvy_decline(why, "%s has %" PRId64 ", needs %" PRId64 " to %" PRId64, key->name,
                               numbers[i], key->least, key->most);
    return true;
}

static bool check_operand(const convoy_graph *graph, int index, char letter, convoy_value value,
                          cvy_reason *why)
{
    if (value == 0)
        return isupper((unsigned char)letter) ||
               cvy_decline(why, "operand %d is missing", index + 1);
    if (value < 0 || value > graph->count)
        return cvy_decline(why, "operand %d is %d, but the graph's values are 1 to %d", index + 1,
                           value, graph->count);
    const cvy_node *operand = &graph->nodes[value];
    const char *needs = NULL;
    if (tolower((unsigned char)letter) == 't' && operand->constant)
        needs = "a tensor";
    else if (tolower((unsigned char)letter) == 'c' && !operand->constant)
        needs = "a constant";
    else if (letter == 'w' && (operand->given.kind != CONVOY_NODE_PARAMETER ||
                               (operand->given.dtype != graph->dtype &&
                                cvy_element_bytes(operand->given.dtype) != 1)))
        needs = "a parameter of the graph's type";
    return !needs || cvy_decline(why, "operand %d, %s, must be %s", index + 1,
                                 cvy_label_of(operand->name, value).text, needs);
}

static bool check_operands(const convoy_graph *graph, const convoy_node *node, cvy_reason *why)
{
    const char *letters = cvy_node_kinds[node->kind].operands;
    const bool repeats = strchr(letters, '*') != NULL;
    const int named = (int)strcspn(letters, "*"), most = repeats ? CVY_MOST_OPERANDS : named;
    if (node->operand_count < 0 || node->operand_count > most)
        return cvy_decline(why, "%s has %d operands, but takes at most %d",
                           cvy_node_kinds[node->kind].name, node->operand_count, most);
    if (node->operand_count > 0 && !node->operands)
        return cvy_decline(why, "operands is NULL");
    for (int i = 0; i < cvy_max(named, node->operand_count); i++)
        if (!check_operand(graph, i, letters[cvy_min(i, named - 1)],
                           i < node->operand_count ? node->operands[i] : 0, why))
            return false;
    return true;
}

static bool check_node(const convoy_graph *graph, const convoy_node *node, cvy_reason *why)
{
    if (graph->count == CONVOY_MAX_NODES)
        return cvy_decline(why, "the graph is at its limit of %d nodes", CONVOY_MAX_NODES);
    if (node->kind == CONVOY_NODE_INPUT && graph->input_count == CVY_MOST_OPERANDS)
        return cvy_decline(why, "the graph is at its limit of %d inputs", CVY_MOST_OPERANDS);
    if ((unsigned)node->kind >= CVY_NODE_KINDS)
        return cvy_decline(why, "kind is %d, which is none of its values", node->kind);
    for (int k = 0; k < CVY_NODE_KEYS; k++)
        if (!check_key(&cvy_node_keys[k], node, why))
            return false;
    return check_operands(graph, node, why) && cvy_check_node_types(graph, node, why);
}

/* A name is one word of the text form, and is cut to fit. */
static void take_name(const char *given, char name[CVY_NODE_NAME_SIZE])
{
    snprintf(name, CVY_NODE_NAME_SIZE, "%s", given ? given : "");
    for (char *c = name; *c; c++)
        if (*c <= ' ' || *c >= 0x7f || strchr("#=%", *c))
            *c = '_';
}

static bool is_constant(const convoy_graph *graph, const cvy_node *node)
{
    bool constant = node->given.kind != CONVOY_NODE_INPUT;
    for (int i = 0; i < node->given.operand_count; i++)
        constant &=
            cvy_node_operand(node, i) == 0 || graph->nodes[cvy_node_operand(node, i)].constant;
    return constant;
}

static uint64_t with_node(uint64_t hash, const convoy_node *node)
{
    hash = cvy_mix(hash + ((uint64_t)node->kind << 8 | (uint64_t)node->dims));
    for (int i = 0; i < node->operand_count; i++)
        hash = cvy_mix(hash + (uint64_t)node->operands[i]);
    for (const cvy_key *key = cvy_node_keys; key < cvy_node_keys + CVY_NODE_KEYS; key++)
        for (size_t at = 0; at < cvy_node_key_bytes(key); at += sizeof(uint32_t)) {
            uint32_t word;
            memcpy(&word, (const char *)cvy_node_field(key, node) + at, sizeof word);
            hash = cvy_mix(hash + word + 1);
        }
    return hash;
}

static bool make_room(convoy_graph *graph)
{
    if (graph->count + 1 < graph->capacity)
        return true;
    const int capacity = 2 * graph->capacity + 32;
    cvy_node *nodes = reallocarray(graph->nodes, (size_t)capacity, sizeof *nodes);
    if (!nodes)
        return false;
    nodes[0] = (cvy_node){0};
    graph->nodes = nodes;
    graph->capacity = capacity;
    return true;
}

convoy_status cvy_graph_add(convoy_graph *graph, const convoy_node *node, convoy_value *value,
                            cvy_reason *why)
{
    cvy_node added = {.given = *node};
    take_name(node->name, added.name);
    bool valid = check_node(graph, node, why);
    if (valid) {
        added.constant = is_constant(graph, &added);
        valid = cvy_node_shape(graph, &added, NULL, &added.shape, why);
    }
    if (!valid) {
        cvy_locate(why, "%s", cvy_label_of(added.name, graph->count + 1).text);
        return CONVOY_ERROR_INVALID;
    }
    convoy_value *operands = malloc(sizeof *operands * ((size_t)node->operand_count + 1));
    if (!operands || !make_room(graph)) {
        free(operands);
        return cvy_no_memory(why, "a node");
    }
    for (int i = 0; i < node->operand_count; i++)
        operands[i] = node->operands[i];
    added.given.operands = operands;
    added.given.name = NULL;
    if (node->kind == CONVOY_NODE_INPUT)
        added.index = graph->input_count++;
    if (node->kind == CONVOY_NODE_PARAMETER)
        added.index = graph->parameter_count++;
    graph->identity = with_node(graph->identity, node);
    *value = ++graph->count;
    graph->nodes[*value] = added;
    return CONVOY_OK;
}

convoy_status cvy_graph_output(convoy_graph *graph, convoy_value value, cvy_reason *why)
{
    if (!check_operand(graph, 0, 't', value, why)) {
        cvy_locate(why, "output");
        return CONVOY_ERROR_INVALID;
    }
    if (graph->output_count == CVY_MOST_OPERANDS)
        return cvy_invalid(why, "the graph is at its limit of %d outputs", CVY_MOST_OPERANDS);
    convoy_value *outputs =
        reallocarray(graph->outputs, (size_t)graph->output_count + 1, sizeof *outputs);
    if (!outputs)
        return cvy_no_memory(why, "an output");
    outputs[graph->output_count++] = value;
    graph->outputs = outputs;
    graph->identity = cvy_mix(graph->identity + (uint64_t)value);
    return CONVOY_OK;
}
