/* Fills the margins with a pattern, and looks for changes to it. */
#include "check/margin.h"

#include <stdlib.h>
#include <string.h>

/* The pattern is a small number in each type. Adding to a NaN would leave its bits as they were. */
enum { MARGIN_BYTES = 64 << 10, PAGE_BYTES = 4096, PATTERN = 0x85 };

static void *allocate(void *self, size_t bytes, size_t alignment)
{
    (void)self, (void)alignment;
    void *block;
    if (posix_memalign(&block, PAGE_BYTES, MARGIN_BYTES + bytes + MARGIN_BYTES) != 0)
        return NULL;
    char *buffer = (char *)block + MARGIN_BYTES;
    memset(block, PATTERN, MARGIN_BYTES);
    memset(buffer + bytes, PATTERN, MARGIN_BYTES);
    return buffer;
}

static void release(void *self, void *buffer)
{
    (void)self;
    free((char *)buffer - MARGIN_BYTES);
}

const cvy_heap cvy_heap_with_margins = {allocate, release, NULL};

bool cvy_margins_are_intact(const void *buffer, size_t bytes, cvy_reason *finding)
{
    const unsigned char *start = buffer, *end = start + bytes;
    for (int i = 0; i < MARGIN_BYTES; i++) {
        if (end[i] != PATTERN)
            return cvy_decline(finding, "byte %d past its end", i + 1);
        if (start[-1 - i] != PATTERN)
            return cvy_decline(finding, "byte %d before its start", i + 1);
    }
    return true;
}
