/* Checks the buffers of a call: each is given exactly where the plan needs it, is aligned, and
 * shares no byte with one that the call writes. */
#ifndef CVY_DISPATCH_BUFFERS_H
#define CVY_DISPATCH_BUFFERS_H

#include "core/footprint.h"

typedef struct cvy_buffer {
    const char *name;
    size_t offset; /* of its pointer, in convoy_run_args */
    size_t alignment;
    bool written;
    cvy_footprint footprint;
} cvy_buffer;

enum { CVY_MOST_BUFFERS = 12 };

typedef struct cvy_buffers {
    cvy_buffer of_run[CVY_MOST_BUFFERS];
    int count;
    cvy_footprint w, packed;
    size_t w_alignment;
    bool residual_lies_as_y;
} cvy_buffers;

void cvy_list_buffers(const convoy_problem *normal, size_t packed_bytes, size_t workspace_bytes,
                      cvy_buffers *buffers);

bool cvy_check_pointer(const char *name, const void *buffer, size_t alignment, cvy_reason *why);
bool cvy_check_pack_buffers(const cvy_buffers *buffers, const void *w, const void *packed,
                            cvy_reason *why);
bool cvy_check_run_buffers(const cvy_buffers *buffers, const convoy_problem *normal,
                           const convoy_run_args *args, cvy_reason *why);

#endif
