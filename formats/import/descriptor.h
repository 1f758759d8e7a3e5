/* The notation that oneDNN's logs and benchdnn's files share. */
#ifndef CVY_FORMATS_IMPORT_DESCRIPTOR_H
#define CVY_FORMATS_IMPORT_DESCRIPTOR_H

#include "formats/import/tally.h"

/* A layer in oneDNN's words. No field is NULL, and an empty one means the default. */
typedef struct cvy_dnnl_words {
    convoy_op op;
    bool count_pad, bias;
    convoy_pass pass;
    int64_t batch; /* overrides the descriptor's, unless 0 */
    double seconds;
    const char *descriptor; /* such as mb1ic3ih224oc64kh7sh2ph3n"conv1" */
    const char *type, *source_tag, *destination_tag, *post_ops, *fpmath;
} cvy_dnnl_words;

void cvy_add_dnnl_layer(cvy_tally *tally, const cvy_dnnl_words *words);

/* True where a word starts with two of a descriptor's keys. */
bool cvy_starts_descriptor(const char *word);

/* Only a pooling's has no output channels. */
bool cvy_is_pooling_descriptor(const char *descriptor);

#endif
