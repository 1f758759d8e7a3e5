/* Whether a timing can be trusted, or other work on the machine got in its way. */
#ifndef CVY_BENCH_STEADINESS_H
#define CVY_BENCH_STEADINESS_H

#include <stdbool.h>

enum { CVY_TIMING_TRIES = 3, CVY_WATCHED_THREADS = 512 };

/* Both are 0 on a machine that does nothing else. */
typedef struct cvy_disturbance {
    double waiting; /* the share of the time that the unluckiest thread waited for a core */
    double spread;  /* how far samples that should agree lie apart, as a share of the shorter */
} cvy_disturbance;

bool cvy_is_steady(cvy_disturbance disturbance);

/* Each thread's time in the scheduler's queue so far. */
typedef struct cvy_waits {
    double when;
    int count;
    struct cvy_wait {
        long thread;
        double seconds;
    } threads[CVY_WATCHED_THREADS];
} cvy_waits;

void cvy_waits_read(cvy_waits *waits);

/* cvy_disturbance's `waiting`, from then until now. 0 where the kernel keeps no such record. */
double cvy_waiting_since(const cvy_waits *before);

#endif
