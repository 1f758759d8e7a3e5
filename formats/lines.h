/* Reads a text file a line at a time, in constant memory and with any line ending. */
#ifndef CVY_FORMATS_LINES_H
#define CVY_FORMATS_LINES_H

#include <stdio.h>

#include "core/text.h"

/* Starts with file and name set, and the rest zero. */
typedef struct cvy_lines {
    FILE *file;
    const char *name;
    int64_t number;
    bool broken;                       /* the latest call stopped within a line */
    char text[CVY_MAX_LINE_BYTES + 1]; /* without its ending or a byte order mark */
} cvy_lines;

static inline bool cvy_lines_remain(const cvy_lines *lines)
{
    return !feof(lines->file);
}

/* CONVOY_ERROR_INVALID at a NUL byte or in too long a line. Reading may go on from there. */
convoy_status cvy_lines_next(cvy_lines *lines, cvy_reason *why);

/* Puts "name:number: " before the reason, unless the status is CONVOY_OK or from the system. */
convoy_status cvy_lines_locate(const cvy_lines *lines, convoy_status status, cvy_reason *why);

#endif
