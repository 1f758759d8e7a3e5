/* Graphs: what is accepted prints, and reads back the same. */
#include <string.h>

#include "graph/text.h"
#include "tests/fuzz/fuzz.h"

/* NULL where the text is refused. */
static char *rewrite(const char *text)
{
    convoy_graph *graph = NULL;
    cvy_reason why;
    char *written = NULL;
    if (cvy_graph_parse(text, &graph, &why) == CONVOY_OK)
        fuzz_require(cvy_graph_format(graph, &written, &why) == CONVOY_OK);
    convoy_graph_destroy(graph);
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
