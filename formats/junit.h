/* JUnit XML, as CI systems read it. */
#ifndef CVY_FORMATS_JUNIT_H
#define CVY_FORMATS_JUNIT_H

#include "core/writer.h"
#include "formats/file.h"

typedef enum cvy_junit_result {
    CVY_JUNIT_PASSED,
    CVY_JUNIT_FAILED,
    CVY_JUNIT_ERROR, /* the test could not be run */
    CVY_JUNIT_SKIPPED
} cvy_junit_result;

typedef struct cvy_junit_case {
    const char *group, *name;
    cvy_junit_result result;
    const char *message, *details;
    double seconds; /* NaN if not known */
} cvy_junit_case;

typedef struct cvy_junit {
    const char *path;
    cvy_writer cases;
    int counts[CVY_JUNIT_SKIPPED + 1];
} cvy_junit;

convoy_status cvy_junit_open(const char *path, cvy_junit *junit, cvy_reason *why);
void cvy_junit_add(cvy_junit *junit, const cvy_junit_case *c);

/* Replaces the file. */
convoy_status cvy_junit_close(cvy_junit *junit, const char *suite, cvy_reason *why);

#endif
