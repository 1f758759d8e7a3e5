/* The vendor's plans that are worth timing. cuDNN compiles some of its best engines while planning,
 * for seconds each, so all cores make these plans, for many problems at once, before any is timed.
 */
#ifndef CVY_BENCH_RIVALS_H
#define CVY_BENCH_RIVALS_H

#include "dispatch/plan.h"

typedef struct cvy_rivals {
    int count;
    convoy_plan **plans; /* likeliest first; NULL where the vendor backed out, or one was taken */
    cvy_reason why;      /* for when there is none */
} cvy_rivals;

enum { CVY_LOOKAHEAD = 64 };

/* Problems that will be measured in this order. The rest starts zeroed. */
typedef struct cvy_lookahead {
    const convoy_problem *end;   /* of the array that holds them */
    const convoy_problem *first; /* the one that rivals[0] belongs to */
    int ready;
    cvy_rivals rivals[CVY_LOOKAHEAD];
} cvy_lookahead;

/* `ahead` may be NULL. If not, the query's problem is one of its own. */
cvy_rivals cvy_rivals_take(cvy_lookahead *ahead, const cvy_query *query, convoy_device kind);
void cvy_rivals_destroy(cvy_rivals *rivals);
void cvy_lookahead_close(cvy_lookahead *ahead);

#endif
