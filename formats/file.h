/* Files that are replaced whole or not at all. */
#ifndef CVY_FORMATS_FILE_H
#define CVY_FORMATS_FILE_H

#include <limits.h>
#include <stdio.h>

#include "core/error.h"

typedef struct cvy_output {
    FILE *stream;
    const char *path;
    char target[PATH_MAX];
    char draft[PATH_MAX]; /* empty where the target is a device or a pipe */
} cvy_output;

/* The stream writes a draft beside the target. */
convoy_status cvy_output_open(const char *path, cvy_output *output, cvy_reason *why);

/* Fails where cvy_output_open() would, and leaves nothing behind. For use before long work. */
convoy_status cvy_output_probe(const char *path, cvy_reason *why);

/* Puts the draft in the target's place. After any failed write it removes the draft instead. */
convoy_status cvy_output_commit(cvy_output *output, cvy_reason *why);

/* All of a text file of at most `limit` bytes, which the caller frees. */
convoy_status cvy_read_text(const char *path, size_t limit, char **text, cvy_reason *why);

/* "path: <what errno says>" */
convoy_status cvy_file_error(const char *path, cvy_reason *why);

#endif
