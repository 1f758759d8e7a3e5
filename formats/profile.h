/* A network's layers with their times, and the page that shows them. */
#ifndef CVY_FORMATS_PROFILE_H
#define CVY_FORMATS_PROFILE_H

#include <stdbool.h>
#include <stdio.h>

#include "convoy.h"

/* Times are for all `count` runs of the layer, and NAN where there is none. */
typedef struct cvy_profile_row {
    const convoy_problem *problem;
    char solver[CONVOY_SOLVER_NAME_SIZE], vendor[CONVOY_SOLVER_NAME_SIZE];
    double seconds, vendor_seconds, vendor_layout_seconds, limit_seconds;
    double users_seconds;
    double operations, bytes;
    bool unsteady; /* other work on the machine disturbed its timing */
} cvy_profile_row;

typedef struct cvy_profile {
    cvy_profile_row *rows; /* in the order to show them */
    int count;
    cvy_profile_row total; /* of the rows that have each time */
    int without_vendor;
    double compared_seconds;        /* ours, on the rows that the vendor ran */
    double flops, bytes_per_second; /* the roofs: the highest peak, and the largest layer's copy */
    char unit[64];
} cvy_profile;

/* The time that the user would win by running this layer in Convoy; NAN without seconds=. */
static inline double cvy_could_win(const cvy_profile_row *row)
{
    return row->users_seconds < row->seconds ? 0 : row->users_seconds - row->seconds;
}

/* One self-contained page. `facts` holds topics and values in turn, and ends with NULL. */
void cvy_write_profile_page(FILE *out, const cvy_profile *profile, const char *const *facts);

#endif
