/* The cases wait in memory, since their counts come first in the file. */
#include "formats/junit.h"

#include <math.h>

#include "formats/markup.h"

convoy_status cvy_junit_open(const char *path, cvy_junit *junit, cvy_reason *why)
{
    *junit = (cvy_junit){.path = path};
    const convoy_status status = cvy_output_probe(path, why);
    if (status != CONVOY_OK || cvy_writer_open(&junit->cases))
        return status;
    return cvy_no_memory(why, "a JUnit report");
}

static void write_attribute(FILE *out, const char *name, const char *value)
{
    fprintf(out, " %s=\"", name);
    cvy_write_escaped(out, value);
    fputc('"', out);
}

void cvy_junit_add(cvy_junit *junit, const cvy_junit_case *c)
{
    static const char *const tags[] = {"system-out", "failure", "error", "skipped"};
    FILE *out = junit->cases.stream;
    junit->counts[c->result]++;
    fputs("    <testcase", out);
    write_attribute(out, "classname", c->group);
    write_attribute(out, "name", c->name);
    if (isfinite(c->seconds))
        fprintf(out, " time=\"%.6f\"", c->seconds);
    fprintf(out, "><%s", tags[c->result]);
    if (c->result != CVY_JUNIT_PASSED)
        write_attribute(out, "message", c->message);
    fputc('>', out);
    cvy_write_escaped(out, c->details);
    fprintf(out, "</%s></testcase>\n", tags[c->result]);
}

convoy_status cvy_junit_close(cvy_junit *junit, const char *suite, cvy_reason *why)
{
    const int *counts = junit->counts;
    cvy_output output;
    char *cases;
    convoy_status status = cvy_writer_close(&junit->cases, &cases, why);
    if (status != CONVOY_OK)
        return status;
    if ((status = cvy_output_open(junit->path, &output, why)) != CONVOY_OK) {
        free(cases);
        return status;
    }
    FILE *out = output.stream;
    fputs("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite", out);
    write_attribute(out, "name", suite);
    fprintf(out, " tests=\"%d\" failures=\"%d\" errors=\"%d\" skipped=\"%d\">\n%s",
            counts[CVY_JUNIT_PASSED] + counts[CVY_JUNIT_FAILED] + counts[CVY_JUNIT_ERROR] +
                counts[CVY_JUNIT_SKIPPED],
            counts[CVY_JUNIT_FAILED], counts[CVY_JUNIT_ERROR], counts[CVY_JUNIT_SKIPPED], cases);
    fputs("  </testsuite>\n</testsuites>\n", out);
    free(cases);
    return cvy_output_commit(&output, why);
}
