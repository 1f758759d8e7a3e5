/* parallel_for over OpenMP or the caller's pool. */
#include "cpu/parallel.h"

#include <fenv.h>
#include <stdatomic.h>

#include "core/arith.h"
#include "cpu/crowding.h"
#include "cpu/device.h"

typedef struct {
    _Atomic int64_t next;
    int64_t tasks;
    cvy_task run;
    void *argument;
    femode_t mode;
} task_queue;

/* Gives how many tasks it ran. Workers round and flush as the caller does, or a result would depend
 * on who took which task. */
static int64_t take_tasks(task_queue *queue, int worker)
{
    int64_t task, taken = 0;
    femode_t own;
    fegetmode(&own);
    fesetmode(&queue->mode);
    for (; (task = atomic_fetch_add_explicit(&queue->next, 1, memory_order_relaxed)) < queue->tasks;
         taken++)
        queue->run(queue->argument, task, worker);
    fesetmode(&own);
    return taken;
}

static void work_in_pool(void *queue, int32_t worker)
{
    take_tasks(queue, worker);
}

/* OpenMP's threads belong to the process, and so does what is known of their cores. */
static cvy_crowding crowding;

static void work_in_openmp(task_queue *queue, int workers)
{
    cvy_region_times times = {.tasks = queue->tasks, .start = cvy_now()};
    times.workers = cvy_uncrowded_workers(&crowding, workers, times.start);
#ifdef _OPENMP
#pragma omp parallel for num_threads(times.workers) schedule(static, 1) if (times.workers > 1)
#endif
    for (int worker = 0; worker < times.workers; worker++) {
        const int64_t taken = take_tasks(queue, worker);
        if (worker == 0) {
            times.own_tasks = taken;
            times.own_end = cvy_now();
        }
    }
    times.end = cvy_now();
    if (times.workers > 1)
        cvy_note_region(&crowding, &times);
}

void cvy_parallel_for(const cvy_pool *pool, int workers, int64_t tasks, cvy_task run,
                      void *argument)
{
    workers = (int)cvy_min(workers, tasks);
    if (workers <= 1) {
        for (int64_t task = 0; task < tasks; task++)
            run(argument, task, 0);
        return;
    }
    task_queue queue = {.tasks = tasks, .run = run, .argument = argument};
    fegetmode(&queue.mode);
    if (pool->parallel_for)
        pool->parallel_for(pool->argument, workers, work_in_pool, &queue);
    else
        work_in_openmp(&queue, workers);
}
