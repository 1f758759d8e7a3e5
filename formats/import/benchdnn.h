/* benchdnn's shape files, batch files and commands. */
#ifndef CVY_FORMATS_IMPORT_BENCHDNN_H
#define CVY_FORMATS_IMPORT_BENCHDNN_H

#include "formats/import/import.h"
#include "formats/import/tally.h"

/* In benchdnn's output, this comes before the arguments that repeat a result. */
#define CVY_BENCHDNN_RESULT "__REPRO:"

/* True where the text starts as a descriptor or an option does. */
bool cvy_is_benchdnn_batch(const char *text);

/* The options in force while a batch file is read. The caller frees it; NULL without memory. */
typedef struct cvy_benchdnn cvy_benchdnn;
cvy_benchdnn *cvy_benchdnn_create(const cvy_import_options *options, cvy_tally *tally);
convoy_status cvy_read_benchdnn_line(cvy_benchdnn *r, const char *text, cvy_reason *why);
convoy_status cvy_end_benchdnn(cvy_benchdnn *r, cvy_reason *why);

/* True where a line calls the program, or is one of its results. */
bool cvy_is_benchdnn_command(const char *line);

/* Takes such a line, and overwrites it. */
void cvy_read_benchdnn_command(char *line, const cvy_import_options *options, cvy_tally *tally);

#endif
