/* The one way in which CPU work is divided among threads. */
#ifndef CVY_CPU_PARALLEL_H
#define CVY_CPU_PARALLEL_H

#include "core/device.h"

typedef void (*cvy_task)(void *argument, int64_t task, int worker);

/* Calls run once for each task, with worker < workers and never two calls at once for one worker.
 * Tasks are handed out in order as workers fall idle, so neighbouring tasks run together and share
 * what they read in the last-level cache. There are no barriers, and no nesting. */
void cvy_parallel_for(const cvy_pool *pool, int workers, int64_t tasks, cvy_task run,
                      void *argument);

#endif
