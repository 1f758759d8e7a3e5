/* A line ends with LF, CRLF or CR. */
#include "formats/lines.h"

#include <fnmatch.h>
#include <string.h>

#include "formats/file.h"

static convoy_status refuse_binary(const cvy_lines *lines, cvy_reason *why)
{
    if (strncmp(lines->text, "\x1f\x8b", 2) == 0)
        return cvy_invalid(why, "the file is compressed: pipe it from zcat, and give /dev/stdin");
    if (fnmatch("*.onnx", lines->name, 0) == 0)
        return cvy_invalid(why, "this is a model: python -m convoy.onnx prints its problems");
    return cvy_invalid(why, "a NUL byte: the file is binary or UTF-16; save it as UTF-8");
}

convoy_status cvy_lines_next(cvy_lines *lines, cvy_reason *why)
{
    FILE *file = lines->file;
    char *text = lines->text;
    int length = 0, byte;
    while ((byte = getc_unlocked(file)) > 0 && byte != '\n' && byte != '\r' &&
           length < CVY_MAX_LINE_BYTES)
        text[length++] = (char)byte;
    text[length] = '\0';
    lines->number += !lines->broken;
    lines->broken = byte != EOF && byte != '\n' && byte != '\r';
    if ((lines->broken && byte != 0) || (byte == '\r' && (byte = getc_unlocked(file)) != '\n'))
        ungetc(byte, file);
    if (byte == EOF && ferror(file))
        return cvy_file_error(lines->name, why);
    if (lines->broken)
        return byte == 0 ? refuse_binary(lines, why)
                         : cvy_invalid(why, "the line is longer than the limit of %d bytes",
                                       CVY_MAX_LINE_BYTES);
    const int mark = cvy_mark_bytes(text);
    if (mark > 0)
        memmove(text, text + mark, (size_t)length + 1 - mark);
    return CONVOY_OK;
}

convoy_status cvy_lines_locate(const cvy_lines *lines, convoy_status status, cvy_reason *why)
{
    if (status != CONVOY_OK && status != CONVOY_ERROR_IO)
        cvy_locate(why, "%s:%lld", lines->name, (long long)lines->number);
    return status;
}
