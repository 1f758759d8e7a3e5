/* ONEDNN_VERBOSE output. What precedes the field `exec` differs between versions. In some locales
 * a comma is also part of a number, so the later fields are told by their looks. */
#include "formats/import/onednn.h"

#include <ctype.h>
#include <string.h>

#include "formats/import/descriptor.h"
#include "formats/import/layer.h"

/* The details are the attributes and the algorithm, whose fields differ between versions. */
enum { KIND, IMPLEMENTATION, DIRECTION, TENSORS, DETAILS, FIELDS };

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
        words->op = strstr(field[DETAILS], "pooling_max") ? CONVOY_OP_MAXPOOL : CONVOY_OP_AVGPOOL;
        words->count_pad = strstr(field[DETAILS], "include_padding") != NULL;
    } else {
        cvy_tally_skip(tally, "%.40s, which is no convolution or pooling", kind);
        return false;
    }
    words->pass = strncmp(field[DIRECTION], "forward", strlen("forward")) == 0 ? CONVOY_PASS_Y
                  : strcmp(field[DIRECTION], "backward_weights") == 0          ? CONVOY_PASS_DW
                                                                               : CONVOY_PASS_DX;
    return true;
}

/* C++ streams may group thousands, as in ic1,024oc256. */
static bool groups_digits(const char *text)
{
    const char *after = text + 1 + strspn(text + 1, "0123456789");
    return (*text == ',' || *text == '.') && after == text + 4 &&
           (*after == '_' || (islower((unsigned char)*after) && *after != 'e'));
}

/* Cuts the descriptor from the details. Returns the time that follows it, or NULL. */
static const char *take_shape(char *details, word *shape)
{
    char *at = details;
    while (at && !cvy_starts_descriptor(at) && !(*at == 'm' && at[1] == 'b'))
        at = strchr(at, ',') ? strchr(at, ',') + 1 : NULL;
    if (!at || at == details)
        return NULL;
    at[-1] = '\0';
    size_t length = 0;
    for (; *at && (*at != ',' || groups_digits(at)) && length < sizeof shape->text - 1; at++)
        if (!groups_digits(at))
            shape->text[length++] = *at;
    return *at == ',' && isdigit((unsigned char)at[1]) ? at + 1 : NULL;
}

/* One comma or point is the decimal mark, since the time is printed without grouping. */
static double read_seconds(const char *time, cvy_tally *tally)
{
    const char *end = time + strspn(time, "0123456789");
    end += (*end == ',' || *end == '.') ? 1 + strspn(end + 1, "0123456789") : 0;
    const double milliseconds = cvy_read_decimal(time);
    if (!((*end == ',' || *end == '.') && isdigit((unsigned char)end[1])) &&
        milliseconds < MOST_MILLISECONDS)
        return milliseconds / 1000;
    cvy_tally_warn(tally, "left out a time such as %.20s, which is no plain number", time);
    return 0;
}

/* Version 0.x gives only layouts, as fsrc:nchw, and the type shows in the implementation. */
static void read_tensors(char *const field[FIELDS], word *type, word *source, word *destination,
                         word *bias)
{
    const char *tensors = field[TENSORS], *implementation = field[IMPLEMENTATION];
    if (*tensors != 'f') {
        *type = type_of(tensors, "src");
        *bias = type_of(tensors, "bia");
        *source = tag_of(tensors, "src");
        *destination = tag_of(tensors, "dst");
        return;
    }
    const bool pooling = strstr(tensors, "fdata:") != NULL;
    const bool integer = strstr(implementation, "int8") || strstr(implementation, "s8");
    *type = after(integer ? "int8" : strstr(implementation, "bf16") ? "bf16" : "f32", "", "");
    *bias = after(tensors, "fbia:", " ");
    *source = after(tensors, pooling ? "fdata:" : "fsrc:", " ");
    *destination = after(tensors, pooling ? "fdata:" : "fdst:", " ");
}

/* They were post_ops:'sum;eltwise_relu;' in version 1. */
static word post_ops_of(const char *details)
{
    const word quoted = after(details, "ops:'", "'");
    word plain = after(details, "attr-post-ops:", " ");
    for (char *c = plain.text; *c; c++)
        if (*c == ',' && !isdigit((unsigned char)c[1]))
            *c = '\0';
    return *plain.text && *plain.text != '\'' ? plain : quoted;
}

static void read_execution(char *rest, cvy_tally *tally)
{
    char *field[FIELDS];
    if (strncmp(rest, "cpu", strlen("cpu")) == 0 || strncmp(rest, "gpu", strlen("gpu")) == 0)
        strsep(&rest, ",");
    for (int i = 0; i < DETAILS; i++)
        field[i] = strsep(&rest, ",");
    field[DETAILS] = rest;
    cvy_dnnl_words words = {0};
    word shape = {""}, type, source, destination, bias;
    if (rest && !read_kind(field, &words, tally))
        return;
    const char *time = rest ? take_shape(rest, &shape) : NULL;
    if (!time) {
        cvy_tally_skip(tally, "a line of oneDNN's that is cut off");
        return;
    }
    read_tensors(field, &type, &source, &destination, &bias);
    const word post_ops = post_ops_of(rest), fpmath = after(rest, "attr-fpmath:", " ,");
    words.descriptor = shape.text;
    words.seconds = read_seconds(time, tally);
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
