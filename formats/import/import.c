/* Tells a file's kind by its first line that is neither blank nor a comment. */
#include "formats/import/import.h"

#include <inttypes.h>
#include <stdlib.h>

#include "formats/import/benchdnn.h"
#include "formats/import/cudnn.h"
#include "formats/import/onednn.h"

typedef struct importer {
    cvy_lines lines;
    cvy_tally tally;
    cvy_cudnn_log cudnn;
} importer;

static convoy_status find_first_line(cvy_lines *lines, cvy_reason *why)
{
    convoy_status status = CONVOY_OK;
    while (status == CONVOY_OK && !lines->again && cvy_lines_remain(lines)) {
        status = cvy_next_problem_line(lines, why);
        lines->again = status == CONVOY_OK && !cvy_is_blank(lines->text);
    }
    return cvy_lines_locate(lines, status, why);
}

/* A log may start with any output of the program's own. Until a vendor's line shows, the file is
 * taken for one of problems, whose first line is wrong for the reason in `why`. */
static convoy_status read_log(importer *in, cvy_reason *why)
{
    cvy_lines *lines = &in->lines;
    cvy_reason fault;
    bool is_log = false;
    while (cvy_lines_remain(lines) && in->tally.status == CONVOY_OK) {
        const convoy_status status =
            is_log ? cvy_lines_next(lines, &fault) : cvy_next_problem_line(lines, &fault);
        if (status == CONVOY_ERROR_IO)
            return cvy_fail(why, status, "%s", fault.text);
        if (status != CONVOY_OK && !is_log) {
            cvy_append(why, "; and if this is a log, at line %" PRId64 ": %s", lines->number,
                       fault.text);
            break;
        }
        if (status == CONVOY_OK)
            is_log |= cvy_read_cudnn_line(&in->cudnn, lines->text, &in->tally) ||
                      cvy_read_onednn_line(lines->text, &in->tally);
    }
    cvy_end_cudnn_log(&in->cudnn, &in->tally);
    return is_log ? CONVOY_OK : CONVOY_ERROR_INVALID;
}

static convoy_status read_file(importer *in, cvy_problem_list *list,
                               const cvy_import_options *options, cvy_reason *why)
{
    cvy_lines *lines = &in->lines;
    convoy_problem unused;
    convoy_status status = find_first_line(lines, why);
    if (status != CONVOY_OK || !lines->again)
        return status;
    if (cvy_lines_locate(lines, cvy_parse_partial(lines->text, NULL, &unused, why), why) ==
        CONVOY_OK)
        return cvy_list_read(list, lines, why);
    status = cvy_is_benchdnn(lines->text) ? cvy_read_benchdnn(lines, options, &in->tally, why)
                                          : read_log(in, why);
    if (status != CONVOY_OK)
        return status;
    cvy_tally_report(&in->tally, options->remark, options->argument);
    status = cvy_tally_deliver(&in->tally, list, why);
    if (status != CONVOY_OK)
        cvy_locate(why, "%s", lines->name);
    return status;
}

convoy_status cvy_import(cvy_problem_list *list, FILE *file, const char *name,
                         const cvy_import_options *options, cvy_reason *why)
{
    importer *in = calloc(1, sizeof *in);
    if (!in)
        return cvy_no_memory(why, "reading a file");
    in->lines.file = file;
    in->lines.name = name;
    in->tally.source = &in->lines;
    const convoy_status status = read_file(in, list, options, why);
    cvy_tally_destroy(&in->tally);
    free(in);
    return status;
}
