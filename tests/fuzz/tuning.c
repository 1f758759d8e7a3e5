/* Tuning files: a refusal adds nothing, and what is written reads back the same. */
#include "dispatch/tuning.h"

#include <string.h>

#include "tests/fuzz/fuzz.h"

/* NULL where the text is refused. */
static char *rewrite(const char *text)
{
    cvy_tuning tuning = {0};
    cvy_reason why;
    char *written = NULL;
    if (cvy_tuning_read(&tuning, text, &why) == CONVOY_OK)
        fuzz_require(cvy_tuning_write(&tuning, &written, &why) == CONVOY_OK);
    else
        fuzz_require(tuning.count == 0);
    cvy_tuning_free(&tuning);
    return written;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    char *once = rewrite(text), *twice = once ? rewrite(once) : NULL;
    fuzz_require(!once || (twice && strcmp(once, twice) == 0));
    free(text);
    free(once);
    free(twice);
    return 0;
}
