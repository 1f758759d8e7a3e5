/* The kinds of node and their keys: one table drives checking, parsing and printing. */
#ifndef CVY_GRAPH_KINDS_H
#define CVY_GRAPH_KINDS_H

#include "convoy.h"
#include "core/keys.h"

typedef struct cvy_node_kind {
    const char *name;
    /* A letter for each operand: t is a tensor, c a constant, w a filter and a either of the first
     * two. Capitals may be left out, and * repeats the letter before it. */
    const char *operands;
    const char *keys; /* those that apply, with spaces between them */
} cvy_node_kind;

enum { CVY_NODE_KINDS = CONVOY_NODE_DEQUANTIZE + 1, CVY_NODE_KEYS = 25 };

extern const cvy_node_kind cvy_node_kinds[CVY_NODE_KINDS];

/* Their offsets are in convoy_node. There, but not in text, 0 stands for the usual value. */
extern const cvy_key cvy_node_keys[CVY_NODE_KEYS];

static inline void *cvy_node_field(const cvy_key *key, const convoy_node *node)
{
    return (char *)node + key->offset;
}

size_t cvy_node_key_bytes(const cvy_key *key);
bool cvy_node_key_applies(const cvy_key *key, convoy_node_kind kind);

/* Whether a key's field is anything but zero. */
bool cvy_node_key_is_set(const cvy_key *key, const convoy_node *node);

#endif
