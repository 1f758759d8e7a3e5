/* A file is a log if a vendor's line shows anywhere in it. Until one does, it is also read as what
 * its first line looks like: problems, or benchdnn's batch file. */
#include "formats/import/import.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "formats/import/layer.h"
#include "formats/import/log.h"

#define FORMATS                                                                                    \
    "problem lines such as x=1x64x56x56 w=64x64x3x3, cuDNN's API log, ONEDNN_VERBOSE output, "     \
    "benchdnn commands and batch files, PyTorch's cuDNN error with its snippet or "                \
    "ConvolutionParams, MIOpenDriver commands, and TensorRT's layer information"

typedef struct importer {
    cvy_lines lines;
    cvy_log log;
    cvy_problem_list *list;
    int64_t problem_lines;
    bool started;
    cvy_benchdnn *batch; /* where the first line is a batch file's */
    cvy_tally batch_tally;
    convoy_status status; /* of the reading as problems or as a batch file */
    cvy_reason why;
} importer;

bool cvy_is_importable(const char *text)
{
    return cvy_is_benchdnn_batch(text) || cvy_is_benchdnn_command(text) ||
           cvy_is_miopen_command(text);
}

/* Whether a word gives x, w or the op, so that the parser's complaint is the one to show. */
static bool tries_to_be_a_problem(const char *text)
{
    for (size_t length; *(text += strspn(text, CVY_SPACES)); text += length) {
        length = strcspn(text, CVY_SPACES "=");
        const char *sign = text + length + strspn(text + length, CVY_SPACES);
        const char *value = sign + strspn(sign, CVY_SPACES "=");
        if (*sign == '=' && cvy_is_one_of(text, length, "x w X W") && *value >= '0' &&
            *value <= '9')
            return true;
        if (text[length] == '=' && cvy_is_one_of(text, length, "op OP"))
            return true;
        length += strcspn(text + length, CVY_SPACES);
    }
    return false;
}

/* Returns whether the line is a problem, and so no line of a log. */
static bool read_as_problem(importer *in)
{
    const char *text = in->lines.text;
    convoy_problem unused;
    cvy_reason ignored;
    const bool well_formed = cvy_parse_partial(text, NULL, &unused, &ignored) == CONVOY_OK;
    in->status = cvy_lines_locate(&in->lines, cvy_list_add(in->list, text, &in->why), &in->why);
    if (in->status == CONVOY_OK)
        in->problem_lines++;
    else if (in->problem_lines == 0 && !tries_to_be_a_problem(text) &&
             (!well_formed || !in->list->overrides))
        cvy_explain(&in->why, "%s: is in none of the formats that are read: " FORMATS,
                    in->lines.name);
    return well_formed;
}

/* Problem files and batch files may quote a vendor's line in a comment. */
static void cut_comment(char *text)
{
    char *comment = strstr(text, " # ");
    if (comment)
        *comment = '\0';
}

static void read_undecided_line(importer *in)
{
    char *text = in->lines.text;
    if (cvy_is_blank(text))
        return;
    if (!in->started && cvy_is_benchdnn_batch(text) &&
        !(in->batch = cvy_benchdnn_create(in->log.options, &in->batch_tally)))
        in->status = cvy_no_memory(&in->why, "reading a file");
    in->started = true;
    if (in->status == CONVOY_OK && in->batch)
        in->status = cvy_lines_locate(&in->lines, cvy_read_benchdnn_line(in->batch, text, &in->why),
                                      &in->why);
    else if (in->status == CONVOY_OK && read_as_problem(in))
        return;
    cut_comment(text);
    cvy_read_log_text(&in->log, text, true);
}

static bool is_full(const importer *in)
{
    return in->log.tally.status != CONVOY_OK || in->batch_tally.status != CONVOY_OK ||
           (in->status != CONVOY_OK && in->list->count == CVY_MAX_PROBLEMS);
}

/* Only a log may hold NUL bytes, overlong lines or any number of lines. */
static convoy_status read_lines(importer *in, cvy_reason *why)
{
    cvy_lines *lines = &in->lines;
    while (cvy_lines_remain(lines) && !is_full(in)) {
        const convoy_status status =
            in->log.recognised ? cvy_lines_next(lines, why) : cvy_next_problem_line(lines, why);
        if (status == CONVOY_ERROR_IO || status == CONVOY_ERROR_MEMORY)
            return status;
        if (in->log.recognised || status != CONVOY_OK)
            cvy_read_log_text(&in->log, lines->text, !lines->broken);
        else
            read_undecided_line(in);
        if (status == CONVOY_OK || in->log.recognised)
            continue;
        if (in->status == CONVOY_OK)
            return cvy_lines_locate(lines, status, why);
        cvy_append(&in->why, "; and if this is a log, at line %" PRId64 ": %s", lines->number,
                   why->text);
        break;
    }
    return CONVOY_OK;
}

static convoy_status deliver(const importer *in, const cvy_tally *tally, cvy_reason *why)
{
    cvy_tally_report(tally, in->log.options->remark, in->log.options->argument);
    const convoy_status status = cvy_tally_deliver(tally, in->list, why);
    if (status != CONVOY_OK)
        cvy_locate(why, "%s", in->lines.name);
    if (status != CONVOY_OK && tally == &in->batch_tally && tally->layers.count == 0)
        cvy_append(why, "; the formats that are read are " FORMATS);
    return status;
}

static convoy_status read_file(importer *in, cvy_reason *why)
{
    const int count_before = in->list->count;
    const convoy_status status = read_lines(in, why);
    if (status != CONVOY_OK)
        return status;
    if (in->log.recognised) {
        cvy_end_log(&in->log);
        if (in->problem_lines > 0)
            cvy_tally_warn(&in->log.tally,
                           "this is a log, so its first %" PRId64 " lines were not "
                           "taken as problems",
                           in->problem_lines);
        in->list->count = count_before;
        return deliver(in, &in->log.tally, why);
    }
    if (in->status == CONVOY_OK && in->batch)
        in->status = cvy_lines_locate(&in->lines, cvy_end_benchdnn(in->batch, &in->why), &in->why);
    if (in->status != CONVOY_OK)
        return cvy_fail(why, in->status, "%s", in->why.text);
    return in->batch ? deliver(in, &in->batch_tally, why) : CONVOY_OK;
}

convoy_status cvy_import(cvy_problem_list *list, FILE *file, const char *name,
                         const cvy_import_options *options, cvy_reason *why)
{
    importer *in = calloc(1, sizeof *in);
    if (!in)
        return cvy_no_memory(why, "reading a file");
    in->list = list;
    in->lines.file = file;
    in->lines.name = name;
    in->log.options = options;
    in->log.tally.source = in->batch_tally.source = &in->lines;
    const convoy_status status = read_file(in, why);
    cvy_tally_destroy(&in->log.tally);
    cvy_tally_destroy(&in->batch_tally);
    free(in->batch);
    free(in);
    return status;
}
