/* Python that makes a tensor and applies a torch.nn convolution to it. */
#ifndef CVY_FORMATS_IMPORT_SNIPPET_H
#define CVY_FORMATS_IMPORT_SNIPPET_H

#include "formats/import/tally.h"

/* Starts zeroed. */
typedef struct cvy_snippet {
    convoy_problem problem;
    int dims; /* of the input; 0 until there is one */
    int64_t in_channels;
    bool has_layer, channels_last, forbids_tf32;
    const char *other_type; /* one that Convoy lacks */
} cvy_snippet;

typedef enum cvy_statement {
    CVY_NO_STATEMENT,
    CVY_TF32_SETTING,
    CVY_INPUT_STATEMENT,
    CVY_LAYER_STATEMENT
} cvy_statement;

/* False where a line surely holds no statement. */
bool cvy_mentions_torch(const char *line);

cvy_statement cvy_statement_at(const char *text);
bool cvy_starts_another_snippet(const cvy_snippet *snippet, cvy_statement next);

/* Returns where to go on reading. A call whose arguments are not literals changes nothing. */
const char *cvy_read_statement(cvy_snippet *snippet, cvy_statement statement, const char *text);

/* Adds or skips the layer, if there is one. */
void cvy_add_snippet(const cvy_snippet *snippet, cvy_tally *tally);

#endif
