/* Writes a graph as text. */
#include <inttypes.h>
#include <search.h>

#include "core/words.h"
#include "core/writer.h"
#include "graph/kinds.h"
#include "graph/text.h"

/* The value of a key whose field is set. */
static void write_value(FILE *out, const cvy_key *key, const cvy_node *node)
{
    const void *field = cvy_node_field(key, &node->given);
    int count = key->kind == CVY_KEY_DIMS   ? node->given.dims
                : key->kind == CVY_KEY_AXES ? node->shape.dims - 2
                                            : 1;
    if (key->kind == CVY_KEY_CHOICE) {
        fputs(key->words[*(const int32_t *)field], out);
    } else if (key->kind == CVY_KEY_FLOAT) {
        fputs(cvy_real_text(*(const float *)field, true).text, out);
    } else {
        int64_t numbers[CONVOY_MAX_DIMS] = {0};
        for (int i = 0; i < count; i++)
            numbers[i] = ((const int64_t *)field)[i] ? ((const int64_t *)field)[i] : key->usual;
        if (key->kind == CVY_KEY_AXES && numbers[0] == numbers[count / 2] &&
            numbers[0] == numbers[count - 1])
            count = 1;
        fputs(cvy_join(numbers, count).text, out);
    }
}

static bool is_written(const cvy_key *key, const convoy_node *node)
{
    const void *field = cvy_node_field(key, node);
    if (field == &node->clip_min || field == &node->clip_max) /* left out, they are infinite */
        return node->act == CONVOY_ACT_CLIP;
    if (field == &node->end)
        return node->kind == CONVOY_NODE_SLICE && node->end != INT64_MAX;
    if (field == node->pad_end)
        return node->padding == CONVOY_PADDING_UNEVEN;
    if (field == &node->padding || field == node->shape)
        return field == node->shape ? node->dims > 0 && node->kind <= CONVOY_NODE_PARAMETER
                                    : node->padding > CONVOY_PADDING_UNEVEN;
    return cvy_node_key_is_set(key, node);
}

static void write_node(FILE *out, const cvy_node *node, const cvy_node_label *labels,
                       convoy_value v)
{
    fprintf(out, "%s = %s", labels[v].text, cvy_node_kinds[node->given.kind].name);
    int operands = node->given.operand_count;
    while (operands > 0 && cvy_node_operand(node, operands - 1) == 0)
        operands--;
    for (int i = 0; i < operands; i++)
        fprintf(out, " %s", labels[cvy_node_operand(node, i)].text);
    for (const cvy_key *key = cvy_node_keys; key < cvy_node_keys + CVY_NODE_KEYS; key++)
        if (is_written(key, &node->given)) {
            fprintf(out, " %s=", key->name);
            write_value(out, key, node);
        }
    fputc('\n', out);
}

/* A node whose name is taken goes by its number. */
static bool choose_labels(const convoy_graph *graph, cvy_node_label *labels)
{
    struct hsearch_data taken = {0};
    if (!hcreate_r(2 * (size_t)graph->count + 2, &taken))
        return false;
    for (convoy_value v = 0; v <= graph->count; v++) {
        ENTRY *first = NULL;
        labels[v] = cvy_label_of(v ? graph->nodes[v].name : "-", v);
        hsearch_r((ENTRY){labels[v].text, NULL}, ENTER, &first, &taken);
        if (!first || first->key != labels[v].text)
            labels[v] = cvy_label_of("", v);
    }
    hdestroy_r(&taken);
    return true;
}

convoy_status cvy_graph_format(const convoy_graph *graph, char **text, cvy_reason *why)
{
    cvy_writer writer;
    cvy_node_label *labels = calloc((size_t)graph->count + 1, sizeof *labels);
    if (!labels || !choose_labels(graph, labels) || !cvy_writer_open(&writer)) {
        free(labels);
        return cvy_no_memory(why, "a graph's text");
    }
    fprintf(writer.stream, "graph dtype=%s math=%s\n", cvy_dtype_name(graph->dtype),
            cvy_math_name(graph->math));
    for (convoy_value v = 1; v <= graph->count; v++)
        write_node(writer.stream, &graph->nodes[v], labels, v);
    for (int i = 0; i < graph->output_count; i++)
        fprintf(writer.stream, "output %s\n", labels[graph->outputs[i]].text);
    free(labels);
    return cvy_writer_close(&writer, text, why);
}
