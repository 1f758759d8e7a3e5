/* A log or a pasted report: any text, with the lines of any vendors among it. */
#ifndef CVY_FORMATS_IMPORT_LOG_H
#define CVY_FORMATS_IMPORT_LOG_H

#include "formats/import/benchdnn.h"
#include "formats/import/cudnn.h"
#include "formats/import/miopen.h"
#include "formats/import/pytorch.h"
#include "formats/import/tensorrt.h"

/* Starts with `options` and the tally's source set, and the rest zero. */
typedef struct cvy_log {
    const cvy_import_options *options;
    cvy_tally tally;
    bool recognised; /* a vendor's line has shown */
    cvy_cudnn_log cudnn;
    cvy_pytorch_error pytorch;
    cvy_miopen_log miopen;
    cvy_objects tensorrt;
    bool after_benchdnn_command;
    char command[CVY_MAX_LINE_BYTES + 1]; /* so far: a backslash continues it */
} cvy_log;

/* Takes a line, or one piece of a long one, and overwrites it. */
void cvy_read_log_text(cvy_log *log, char *text, bool ends_line);

/* Adds or reports what the file ends within. */
void cvy_end_log(cvy_log *log);

#endif
