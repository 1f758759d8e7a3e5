/* Reads problems from whatever a file holds: problem lines, vendors' logs or benchdnn's shapes. */
#ifndef CVY_FORMATS_IMPORT_IMPORT_H
#define CVY_FORMATS_IMPORT_IMPORT_H

#include "formats/problems.h"

typedef struct cvy_import_options {
    bool has_op; /* for shapes that do not say */
    convoy_op op;
    bool follow_batches; /* open the files that a benchdnn batch file names */
    /* Gets a line for each kind of thing that was skipped or that deserves a warning. */
    void (*remark)(void *argument, const char *text);
    void *argument;
} cvy_import_options;

/* Reads the file once, from start to end, so it may be a pipe. A vendor's file adds each distinct
 * layer once, with its count, in the order of first use; memory grows only with their number. */
convoy_status cvy_import(cvy_problem_list *list, FILE *file, const char *name,
                         const cvy_import_options *options, cvy_reason *why);

/* True where the text is itself a benchdnn descriptor or a vendor's command, and no file's name. */
bool cvy_is_importable(const char *text);

#endif
