/* Cuts the JSON objects that have a certain key out of any text, so that a file need not be whole
 * or fit in memory, and may lie within a log. */
#ifndef CVY_FORMATS_IMPORT_OBJECTS_H
#define CVY_FORMATS_IMPORT_OBJECTS_H

#include <stdbool.h>
#include <stddef.h>

enum { CVY_OBJECT_DEPTH = 16, CVY_OBJECT_BYTES = 1 << 18 };

/* Starts zeroed. */
typedef struct cvy_objects {
    bool in_line, in_string, escaped;
    int depth;
    size_t starts[CVY_OBJECT_DEPTH], length;
    char text[CVY_OBJECT_BYTES]; /* from the outermost open brace on */
} cvy_objects;

/* Reads on in a line, which may come in pieces. Returns the text of the next innermost object that
 * mentions `key`, valid until the next call, or NULL at the end of the piece. */
const char *cvy_next_object(cvy_objects *objects, const char **piece, const char *key);
void cvy_end_objects_line(cvy_objects *objects);

/* Whether an object that mentions the key has begun and not ended. */
bool cvy_object_is_open(const cvy_objects *objects, const char *key);

#endif
