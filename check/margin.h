/* Host buffers with margins that show a write beyond their ends. */
#ifndef CVY_CHECK_MARGIN_H
#define CVY_CHECK_MARGIN_H

#include "check/trial.h"

extern const cvy_heap cvy_heap_with_margins;

/* For a buffer from that heap. If false, `finding` gives the changed byte nearest to the buffer. */
bool cvy_margins_are_intact(const void *buffer, size_t bytes, cvy_reason *finding);

#endif
