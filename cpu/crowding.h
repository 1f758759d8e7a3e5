/* Takes OpenMP threads away while other work keeps their cores busy.
 *
 * A parallel region ends only when every thread has come, and a thread that shares its core comes a
 * scheduler's time slice late, which is longer than most layers. So the time that the last thread
 * saves is set against the time spent waiting. Results never depend on the thread count. */
#ifndef CVY_CPU_CROWDING_H
#define CVY_CPU_CROWDING_H

#include <stdint.h>

/* Starts zeroed. Threads may share it: a lost update only delays a decision. */
typedef struct cvy_crowding {
    _Atomic double debt; /* seconds lost by waiting, less those saved since */
    _Atomic double until;
    _Atomic int limit; /* on the workers, until then */
} cvy_crowding;

/* One parallel region, as the calling thread saw it. */
typedef struct cvy_region_times {
    int workers;
    int64_t tasks, own_tasks;
    double start, own_end, end;
} cvy_region_times;

int cvy_uncrowded_workers(const cvy_crowding *crowding, int workers, double now);
void cvy_note_region(cvy_crowding *crowding, const cvy_region_times *region);

#endif
