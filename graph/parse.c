/* Reads a graph's text. */
#include <locale.h>
#include <math.h>
#include <search.h>
#include <stdlib.h>

#include "core/text.h"
#include "core/words.h"
#include "graph/kinds.h"
#include "graph/text.h"

typedef struct {
    convoy_graph *graph;
    struct hsearch_data names; /* to their values; the keys point into the text */
    convoy_value values[CONVOY_MAX_NODES];
} reader;

/* Ends the next word and steps over it. NULL at the line's end, and at a word before an =. */
static char *next_word(char **rest)
{
    char *word = *rest + strspn(*rest, CVY_SPACES);
    const size_t length = strcspn(word, CVY_SPACES "=");
    if (length == 0 || word[length + strspn(word + length, CVY_SPACES)] == '=')
        return NULL;
    *rest = word + length + (word[length] != '\0');
    word[length] = '\0';
    return word;
}

static bool find_value(reader *r, char *name, convoy_value *value, cvy_reason *why)
{
    ENTRY *found = NULL;
    *value = 0;
    if (strcmp(name, "-") == 0)
        return true;
    if (!hsearch_r((ENTRY){name, NULL}, FIND, &found, &r->names))
        return cvy_decline(why, "no earlier line defines \"%.80s\"%s", name,
                           strchr(name, ',') ? " (only spaces separate operands)"
                           : strchr("+-.0123456789", *name)
                               ? " (a number is a node: n = number number=2)"
                               : "");
    *value = *(const convoy_value *)found->data;
    return true;
}

static bool read_numbers(const cvy_key *key, cvy_slice value, int rank, convoy_node *node,
                         cvy_reason *why)
{
    int64_t numbers[CONVOY_MAX_DIMS], *field = cvy_node_field(key, node);
    const int count = cvy_read_list(key, value, numbers, why);
    const int needed = key->kind == CVY_KEY_DIMS ? count : cvy_key_numbers(key, rank);
    if (count == 0)
        return false;
    if (count != 1 && count != needed)
        return cvy_decline(why, "%s=%.*s has %d numbers, but needs %d", key->name, CVY_QUOTE(value),
                           count, needed);
    for (int i = 0; i < needed; i++)
        field[i] = numbers[count == 1 ? 0 : i];
    if (key->kind == CVY_KEY_DIMS)
        node->dims = count;
    return true;
}

/* What the text may leave out, or say in a way that the struct cannot. */
static void follow_key(const void *field, convoy_node *node)
{
    if (field == node->pad_end && node->padding == CONVOY_PADDING_EVEN)
        node->padding = CONVOY_PADDING_UNEVEN;
    if (field == &node->act && node->act == CONVOY_ACT_CLIP) {
        node->clip_min = -INFINITY;
        node->clip_max = INFINITY;
    }
    if (field == &node->alpha && node->alpha == 0 && cvy_act_has_alpha(node->act))
        node->act = CONVOY_ACT_RELU;
}

static bool read_key(const cvy_key *key, cvy_slice value, int rank, convoy_node *node,
                     cvy_reason *why)
{
    void *field = cvy_node_field(key, node);
    if (!cvy_node_key_applies(key, node->kind))
        return cvy_decline(why, "%s does not apply to %s", key->name,
                           cvy_node_kinds[node->kind].name);
    if (field == node->pad && (cvy_spells(value, "same") || cvy_spells(value, "causal"))) {
        node->padding = cvy_spells(value, "same") ? CONVOY_PADDING_SAME : CONVOY_PADDING_CAUSAL;
        return true;
    }
    if (key->kind == CVY_KEY_CHOICE  ? !cvy_read_choice(key, value, field, why)
        : key->kind == CVY_KEY_FLOAT ? !cvy_read_real(key, value, field, why)
                                     : !read_numbers(key, value, rank, node, why))
        return false;
    if (field == &node->scale && node->scale == 0)
        return cvy_decline(why, "scale=%.*s must be at least 1.2e-38", CVY_QUOTE(value));
    follow_key(field, node);
    return true;
}

static bool read_kind(const char *word, convoy_node *node, cvy_reason *why)
{
    for (node->kind = 0; word && (int)node->kind < CVY_NODE_KINDS; node->kind++)
        if (strcasecmp(word, cvy_node_kinds[node->kind].name) == 0)
            return true;
    cvy_explain(why, "\"%.80s\" is no kind of node; there are", word ? word : "");
    for (int kind = 0; kind < CVY_NODE_KINDS; kind++)
        cvy_append(why, "%s %s", kind ? "," : "", cvy_node_kinds[kind].name);
    return false;
}

static bool read_node(reader *r, char *rest, convoy_node *node, convoy_value *operands,
                      cvy_reason *why)
{
    if (!read_kind(next_word(&rest), node, why))
        return false;
    node->end = node->kind == CONVOY_NODE_SLICE ? INT64_MAX : 0;
    for (char *word; (word = next_word(&rest));) {
        if (node->operand_count == CVY_MOST_OPERANDS)
            return cvy_decline(why, "the node passes the limit of %d operands", CVY_MOST_OPERANDS);
        if (!find_value(r, word, &operands[node->operand_count++], why))
            return false;
    }
    cvy_slice values[CVY_NODE_KEYS] = {{0}};
    const int dims = node->operand_count && *operands ? r->graph->nodes[*operands].shape.dims : 0;
    if (!cvy_split_words(cvy_node_keys, CVY_NODE_KEYS, rest, values, why))
        return false;
    for (int k = 0; k < CVY_NODE_KEYS; k++)
        if (values[k].start &&
            !read_key(&cvy_node_keys[k], values[k], (int)cvy_max(dims - 2, 1), node, why))
            return false;
    return true;
}

static convoy_status define(reader *r, char *name, char *rest, cvy_reason *why)
{
    convoy_value operands[CVY_MOST_OPERANDS], value;
    convoy_node node = {.operands = operands, .name = *name == '%' ? NULL : name};
    if (find_value(r, name, &value, why))
        return cvy_invalid(why, "\"%.80s\" is taken, so it cannot name this node", name);
    if (!read_node(r, rest, &node, operands, why))
        return CONVOY_ERROR_INVALID;
    const convoy_status status = cvy_graph_add(r->graph, &node, &value, why);
    if (status == CONVOY_OK) {
        ENTRY *entry;
        r->values[value - 1] = value;
        hsearch_r((ENTRY){name, &r->values[value - 1]}, ENTER, &entry, &r->names);
    }
    return status;
}

static convoy_status read_outputs(reader *r, char *rest, cvy_reason *why)
{
    convoy_status status = CONVOY_OK;
    convoy_value value;
    int count = 0;
    for (char *word; status == CONVOY_OK && (word = next_word(&rest)); count++)
        status = find_value(r, word, &value, why) ? cvy_graph_output(r->graph, value, why)
                                                  : CONVOY_ERROR_INVALID;
    if (status == CONVOY_OK && (count == 0 || !cvy_is_blank(rest)))
        return cvy_invalid(why, "output takes the names of one or more tensors");
    return status;
}

static convoy_status read_header(reader *r, char *line, cvy_reason *why)
{
    static const cvy_key keys[] = {{.name = "dtype", .words = cvy_dtype_words},
                                   {.name = "math", .words = cvy_math_words}};
    cvy_slice values[2] = {{0}};
    convoy_graph_options options = {0};
    const char *word = next_word(&line);
    if (!word || strcasecmp(word, "graph") != 0)
        return cvy_invalid(why, "a graph starts with the word \"graph\"");
    if (!cvy_split_words(keys, 2, line, values, why) ||
        (values[0].start && !cvy_read_choice(&keys[0], values[0], &options.dtype, why)) ||
        (values[1].start && !cvy_read_choice(&keys[1], values[1], &options.math, why)))
        return CONVOY_ERROR_INVALID;
    return cvy_graph_create(&options, &r->graph, why);
}

static convoy_status read_line(reader *r, char *line, cvy_reason *why)
{
    line += cvy_mark_bytes(line);
    line[strcspn(line, "#")] = '\0';
    if (cvy_is_blank(line))
        return CONVOY_OK;
    if (strstr(line, "\xc2\xa0"))
        return cvy_invalid(why, "there is a no-break space: retype it in plain ASCII");
    if (!r->graph)
        return read_header(r, line, why);
    char *name = line + strspn(line, CVY_SPACES), *end = name + strcspn(name, CVY_SPACES "=");
    char *rest = end + strspn(end, CVY_SPACES);
    const bool defines = end > name && *rest == '=';
    *end = '\0';
    if (defines)
        return define(r, name, rest + 1, why);
    if (strcasecmp(name, "output") == 0)
        return read_outputs(r, rest, why);
    return cvy_invalid(why, "a line reads like \"y = conv x w pad=1\" or \"output y\"");
}

static convoy_status read_lines(reader *r, char *text, cvy_reason *why)
{
    for (int number = 1; *text; number++) {
        char *line = text;
        text += strcspn(text, "\r\n");
        const int ending = *text == '\0' ? 0 : strncmp(text, "\r\n", 2) == 0 ? 2 : 1;
        *text = '\0';
        text += ending;
        const convoy_status status = read_line(r, line, why);
        if (status != CONVOY_OK) {
            cvy_locate(why, "line %d", number);
            return status;
        }
    }
    if (!r->graph || r->graph->output_count == 0)
        return cvy_invalid(why, "the text has no line such as \"output y\"");
    return CONVOY_OK;
}

convoy_status cvy_graph_parse(const char *text, convoy_graph **graph, cvy_reason *why)
{
    if (strnlen(text, CVY_MAX_GRAPH_BYTES + 1) > CVY_MAX_GRAPH_BYTES)
        return cvy_invalid(why, "the text passes the limit of %d bytes", CVY_MAX_GRAPH_BYTES);
    char *copy = strdup(text);
    reader *r = calloc(1, sizeof *r);
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    convoy_status status = cvy_no_memory(why, "a graph");
    if (copy && r && plain && hcreate_r(2 * (size_t)CONVOY_MAX_NODES, &r->names)) {
        const locale_t callers = uselocale(plain);
        status = read_lines(r, copy, why);
        uselocale(callers);
        hdestroy_r(&r->names);
        if (status == CONVOY_OK)
            *graph = r->graph;
        else
            convoy_graph_destroy(r->graph);
    }
    if (plain)
        freelocale(plain);
    free(r);
    free(copy);
    return status;
}

bool cvy_is_graph_text(const char *text)
{
    text += cvy_mark_bytes(text);
    while (*(text += strspn(text, CVY_SPACES)) == '#')
        text += strcspn(text, "\r\n");
    return cvy_spells((cvy_slice){text, (int)strcspn(text, CVY_SPACES "#")}, "graph");
}
