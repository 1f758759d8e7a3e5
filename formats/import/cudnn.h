/* cuDNN's API log, of legacy calls and of graphs. */
#ifndef CVY_FORMATS_IMPORT_CUDNN_H
#define CVY_FORMATS_IMPORT_CUDNN_H

#include "formats/import/cudnn_call.h"

enum { CVY_LOG_DEPTH = 12 };

/* Starts zeroed. */
typedef struct cvy_cudnn_log {
    bool in_call;                       /* one that computes */
    cvy_log_word groups[CVY_LOG_DEPTH]; /* the names of those that enclose the next field */
    cvy_logged_call call;
} cvy_cudnn_log;

/* Returns whether the line is cuDNN's. */
bool cvy_read_cudnn_line(cvy_cudnn_log *log, const char *line, cvy_tally *tally);

/* Reports a call that the log ends within. */
void cvy_end_cudnn_log(cvy_cudnn_log *log, cvy_tally *tally);

#endif
