/* MIOpenDriver commands, as people type them and as MIOPEN_ENABLE_LOGGING_CMD=1 prints them. */
#ifndef CVY_FORMATS_IMPORT_MIOPEN_H
#define CVY_FORMATS_IMPORT_MIOPEN_H

#include "formats/import/tally.h"

/* Starts zeroed. */
typedef struct cvy_miopen_log {
    bool after_path; /* the latest command named the program with its folder */
} cvy_miopen_log;

bool cvy_is_miopen_command(const char *line);

/* Takes such a line, and overwrites it. */
void cvy_read_miopen_command(cvy_miopen_log *log, char *line, cvy_tally *tally);

#endif
