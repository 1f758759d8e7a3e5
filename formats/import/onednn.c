/* ONEDNN_VERBOSE output. What precedes the field `exec` differs between versions; the rest hardly.
 */
#include "formats/import/onednn.h"

#include <stdlib.h>
#include <string.h>

#include "formats/import/descriptor.h"

enum { ENGINE, KIND, IMPLEMENTATION, DIRECTION, TENSORS, ATTRIBUTES, EXTRA, SHAPE, TIME, FIELDS };

/* No layer takes a day, and no sum of such times overflows. */
#define MOST_MILLISECONDS 1e8

typedef struct word {
    char text[256];
} word;

/* What follows the first `start` in the text, up to one of the `ends`. Empty if there is none. */
static word after(const char *text, const char *start, const char *ends)
{
    word found = {""};
    const char *at = strstr(text, start);
    if (at) {
        at += strlen(start);
        snprintf(found.text, sizeof found.text, "%.*s", (int)strcspn(at, ends), at);
    }
    return found;
}

/* From src_f32::blocked:abcd:f0 or src:f32:a:blocked:abcd::f0, the type or the tag. */
static word type_of(const char *tensors, const char *name)
{
    const word tensor = after(tensors, name, " ");
    return after(tensor.text, *tensor.text == '_' ? "_" : ":", ":");
}

static word tag_of(const char *tensors, const char *name)
{
    return after(after(tensors, name, " ").text, "blocked:", ":");
}

static bool read_kind(char *const field[FIELDS], cvy_dnnl_words *words, cvy_tally *tally)
{
    const char *kind = field[KIND];
    if (strcmp(kind, "convolution") == 0) {
        words->op = CONVOY_OP_CONV;
    } else if (strcmp(kind, "deconvolution") == 0) {
        words->op = CONVOY_OP_TRANSPOSED;
    } else if (strcmp(kind, "pooling") == 0 || strcmp(kind, "pooling_v2") == 0) {
        words->op = strstr(field[EXTRA], "pooling_max") ? CONVOY_OP_MAXPOOL : CONVOY_OP_AVGPOOL;
        words->count_pad = strstr(field[EXTRA], "include_padding") != NULL;
    } else {
        cvy_tally_skip(tally, "%.40s, which is no convolution or pooling", kind);
        return false;
    }
    words->gradient = strncmp(field[DIRECTION], "forward", strlen("forward")) != 0;
    if (strcmp(field[DIRECTION], "backward_weights") != 0)
        return true;
    cvy_tally_skip(tally, "a gradient of the weights");
    return false;
}

static void read_execution(char *rest, cvy_tally *tally)
{
    char *field[FIELDS], *end;
    for (int i = 0; i < FIELDS; i++)
        field[i] = strsep(&rest, ",");
    const double time = field[TIME] ? strtod(field[TIME], &end) : 0;
    if (!field[TIME] || end == field[TIME] || !(time >= 0 && time < MOST_MILLISECONDS)) {
        cvy_tally_skip(tally, "a line of oneDNN's that is cut off or garbled");
        return;
    }
    cvy_dnnl_words words = {.descriptor = field[SHAPE], .seconds = time / 1000};
    if (!read_kind(field, &words, tally))
        return;
    const word type = type_of(field[TENSORS], "src"), bias = type_of(field[TENSORS], "bia");
    const word source = tag_of(field[TENSORS], "src"), destination = tag_of(field[TENSORS], "dst");
    const word post_ops = after(field[ATTRIBUTES], "attr-post-ops:", " ");
    const word fpmath = after(field[ATTRIBUTES], "attr-fpmath:", " ");
    words.bias = *bias.text && strcmp(bias.text, "undef") != 0;
    words.type = type.text;
    words.source_tag = source.text;
    words.destination_tag = destination.text;
    words.post_ops = post_ops.text;
    words.fpmath = fpmath.text;
    cvy_add_dnnl_layer(tally, &words);
}

bool cvy_read_onednn_line(char *line, cvy_tally *tally)
{
    char *start = strstr(line, "dnn_verbose,"); /* onednn_verbose, or once mkldnn_verbose */
    if (!start && !(start = strstr(line, "dnnl_verbose,")))
        return false;
    char *execution = strstr(start, ",exec,");
    if (execution && strstr(start, ",graph,exec,"))
        cvy_tally_skip(tally, "a partition of oneDNN's graph API, whose primitives have own lines");
    else if (execution)
        read_execution(execution + strlen(",exec,"), tally);
    return true;
}
