/* Text of any length, written with fprintf. */
#ifndef CVY_CORE_WRITER_H
#define CVY_CORE_WRITER_H

#include <stdio.h>
#include <stdlib.h>

#include "core/error.h"

typedef struct cvy_writer {
    FILE *stream;
    char *text;
    size_t length;
} cvy_writer;

static inline bool cvy_writer_open(cvy_writer *writer)
{
    writer->text = NULL;
    writer->stream = open_memstream(&writer->text, &writer->length);
    return writer->stream != NULL;
}

/* Gives the text, which the caller frees, or reports that memory ran out at any step. */
static inline convoy_status cvy_writer_close(cvy_writer *writer, char **text, cvy_reason *why)
{
    const bool failed = !writer->stream || ferror(writer->stream);
    if ((writer->stream && fclose(writer->stream) != 0) || failed || !writer->text) {
        free(writer->text);
        return cvy_no_memory(why, "a text");
    }
    *text = writer->text;
    return CONVOY_OK;
}

#endif
