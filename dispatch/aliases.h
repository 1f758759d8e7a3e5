/* Refuses a call that would write memory which it also reads, or write any byte twice. */
#ifndef CVY_DISPATCH_ALIASES_H
#define CVY_DISPATCH_ALIASES_H

#include "core/footprint.h"

/* What a plan's buffers occupy. Those that it does not use are empty. */
typedef struct cvy_footprints {
    cvy_footprint x, w, packed, scale, bias, residual, y, workspace;
    bool residual_lies_as_y;
} cvy_footprints;

cvy_footprints cvy_footprints_of(const convoy_problem *normal, size_t packed_bytes,
                                 size_t workspace_bytes);

bool cvy_check_pack_aliases(const cvy_footprints *f, const void *w, const void *packed,
                            cvy_reason *why);
bool cvy_check_run_aliases(const cvy_footprints *f, const convoy_run_args *args, cvy_reason *why);

#endif
