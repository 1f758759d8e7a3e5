/* Matches braces outside strings. Parsing is left to the caller's JSON library. */
#include "formats/import/objects.h"

#include <string.h>

/* A log's prefix, such as a time, lies before the first quote or brace. The end of a list that was
 * wrapped is none. */
static const char *skip_prefix(const char *line)
{
    const size_t start = strcspn(line, "\"{}");
    const bool ends_list = line[strspn(line, " \t,-0123456789")] == ']';
    return line[start] && !ends_list && strspn(line, " \t[],") < start ? line + start : line;
}

static void forget_outermost(cvy_objects *o)
{
    const size_t dropped = o->depth > 1 ? o->starts[1] : o->length;
    memmove(o->text, o->text + dropped, o->length - dropped);
    o->length -= dropped;
    o->depth--;
    for (int i = 0; i < o->depth; i++)
        o->starts[i] = o->starts[i + 1] - dropped;
}

static bool mentions(const cvy_objects *o, size_t start, const char *key)
{
    return memmem(o->text + start, o->length - start, key, strlen(key)) != NULL;
}

/* Names may hold bytes that are not JSON, and a web page indents with spaces that are not ASCII. */
static void append(cvy_objects *o, char c)
{
    if (o->length == sizeof o->text - 1)
        forget_outermost(o);
    if (o->depth > 0)
        o->text[o->length++] = (char)(c >= ' ' && c <= '~' ? c : ' ');
    const bool was_escaped = o->escaped;
    o->escaped = o->in_string && !was_escaped && c == '\\';
    o->in_string ^= c == '"' && !was_escaped;
}

const char *cvy_next_object(cvy_objects *o, const char **piece, const char *key)
{
    const char *at = o->in_line ? *piece : skip_prefix(*piece), *found = NULL;
    o->in_line = true;
    for (; !found && *(at += o->depth ? 0 : strcspn(at, "{")); at++) {
        if (*at == '{' && (o->depth == 0 || !o->in_string)) {
            if (o->depth == CVY_OBJECT_DEPTH)
                forget_outermost(o);
            o->length = o->depth ? o->length : 0;
            o->starts[o->depth++] = o->length;
            o->in_string = false;
        }
        append(o, *at);
        if (*at != '}' || o->in_string || o->depth == 0)
            continue;
        const size_t start = o->starts[--o->depth];
        if (mentions(o, start, key)) {
            o->text[o->length] = '\0';
            o->depth = 0;
            found = o->text + start;
        }
    }
    *piece = at;
    return found;
}

void cvy_end_objects_line(cvy_objects *o)
{
    o->in_line = o->in_string = o->escaped = false;
}

bool cvy_object_is_open(const cvy_objects *o, const char *key)
{
    return o->depth > 0 && mentions(o, 0, key);
}
