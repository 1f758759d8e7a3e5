/* The table of timed winners, and its text (docs/tuning.md). */
#ifndef CVY_DISPATCH_TUNING_H
#define CVY_DISPATCH_TUNING_H

#include "core/error.h"

enum { CVY_MAX_TUNING_BYTES = 64 << 20 };

/* The vendor of an entry that one of our own solvers won. */
#define CVY_NO_VENDOR "none"

typedef struct cvy_tuned {
    const char *problem; /* canonical, without labels; the start of one block with the others */
    const char *hardware, *vendor, *solver, *time;
    int64_t age; /* of two with the same keys, the later stands */
} cvy_tuned;

/* Sorted by problem, hardware and vendor. Starts zeroed. */
typedef struct cvy_tuning {
    cvy_tuned *entries;
    int64_t count, added;
} cvy_tuning;

/* Adds all the entries of a text, or none. A refusal starts with the line's number. */
convoy_status cvy_tuning_read(cvy_tuning *tuning, const char *text, cvy_reason *why);

/* Adds one entry, in place of those for its problem and hardware that our own solvers or the
 * vendor `rival` won. */
convoy_status cvy_tuning_put(cvy_tuning *tuning, const cvy_tuned *entry, const char *rival,
                             cvy_reason *why);

/* The caller frees the text. */
convoy_status cvy_tuning_write(const cvy_tuning *tuning, char **text, cvy_reason *why);

/* The entries for a problem on any hardware: `count` of them from the one returned. */
const cvy_tuned *cvy_tuning_find(const cvy_tuning *tuning, const char *problem, int64_t *count);

void cvy_tuning_free(cvy_tuning *tuning);

#endif
