/* Problem text: whatever is accepted can be lowered, and its canonical text reads back the same. */
#include <string.h>

#include "core/problem.h"
#include "formats/import/import.h"
#include "tests/fuzz/fuzz.h"

static void check(const convoy_problem *normal)
{
    cvy_problem lowered;
    cvy_lower(normal, &lowered);
    fuzz_require(cvy_operations(&lowered) >= 0 && cvy_traffic_bytes(&lowered) >= 0);
    cvy_fold_axes(&lowered);

    const cvy_problem_text text = cvy_format(normal, true);
    convoy_problem given, again;
    cvy_reason why;
    fuzz_require(cvy_parse(text.text, NULL, &given, &why) == CONVOY_OK);
    fuzz_require(cvy_normalise(&given, &again, &why) == CONVOY_OK);
    fuzz_require(strcmp(cvy_format(&again, true).text, text.text) == 0);
}

static void ignore_remark(void *unused, const char *text)
{
    (void)unused, (void)text;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const cvy_import_options options = {.remark = ignore_remark};
    FILE *file = fuzz_open(data, size);
    cvy_problem_list list = {0};
    cvy_reason why;
    cvy_import(&list, file, "input", &options, &why);
    for (int i = 0; i < list.count; i++)
        check(&list.problems[i]);
    free(list.problems);
    fclose(file);
    return 0;
}
