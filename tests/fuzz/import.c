/* The importers, each from its own seeds: a layer that one accepts is a valid problem line. */
#include "formats/import/import.h"

#include <string.h>

#include "tests/fuzz/fuzz.h"

static void check_remark(void *remarks, const char *text)
{
    ++*(int *)remarks;
    for (; *text; text++)
        fuzz_require(*text >= ' ' && *text <= '~');
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int remarks = 0;
    const cvy_import_options options = {.has_op = size % 2,
                                        .op = (convoy_op)(size / 2 % 4),
                                        .remark = check_remark,
                                        .argument = &remarks};
    FILE *file = fuzz_open(data, size);
    cvy_problem_list list = {0};
    cvy_reason why;
    /* Remarks come once the whole file is read: after that, no layer may turn out invalid. */
    if (cvy_import(&list, file, "input", &options, &why) != CONVOY_OK && remarks > 0)
        fuzz_require(strstr(why.text, "holds no convolution") || strstr(why.text, "limit"));
    free(list.problems);
    fclose(file);
    return 0;
}
