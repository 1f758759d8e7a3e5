/* parallel_for over OpenMP or the caller's pool. */
#include "cpu/parallel.h"

#include <fenv.h>
#include <stdatomic.h>

#include "core/arith.h"

typedef struct {
    _Atomic int64_t next;
    int64_t tasks;
    cvy_task run;
    void *argument;
    femode_t mode;
} task_queue;

/* Workers round and flush as the caller does, or a result would depend on who took which task. */
static void drain(void *argument, int32_t worker)
{
    task_queue *queue = argument;
    int64_t task;
    femode_t own;
    fegetmode(&own);
    fesetmode(&queue->mode);
    while ((task = atomic_fetch_add_explicit(&queue->next, 1, memory_order_relaxed)) < queue->tasks)
        queue->run(queue->argument, task, worker);
    fesetmode(&own);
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
    if (pool->parallel_for) {
        pool->parallel_for(pool->argument, workers, drain, &queue);
        return;
    }
#ifdef _OPENMP
#pragma omp parallel for num_threads(workers) schedule(static, 1)
#endif
    for (int worker = 0; worker < workers; worker++)
        drain(&queue, worker);
}
