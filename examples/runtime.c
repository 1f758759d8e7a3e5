/* Convoy inside a runtime that has its own threads and memory, and a new input length on every
 * call. The weights are packed once.
 *
 *     cc -pthread runtime.c $(pkg-config --cflags --libs convoy) && ./a.out */
#include <convoy.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 2, CHANNELS = 64, TAPS = 7, LONGEST = 4000, WORKSPACE_BYTES = 4 << 20 };

/* ---- The runtime's pool. A real one keeps its threads between calls. */

typedef struct {
    convoy_task task;
    void *argument;
    int32_t index;
} job;

static void *work(void *argument)
{
    const job *j = argument;
    j->task(j->argument, j->index);
    return NULL;
}

/* count is at most the context's threads. */
static void parallel_for(void *pool, int32_t count, convoy_task task, void *argument)
{
    (void)pool;
    pthread_t threads[THREADS];
    job jobs[THREADS];
    int started = 0;
    for (int32_t i = 0; i < count; i++) {
        jobs[i] = (job){task, argument, i};
        if (i + 1 < count && pthread_create(&threads[started], NULL, work, &jobs[i]) == 0)
            started++;
        else
            work(&jobs[i]);
    }
    while (started > 0)
        pthread_join(threads[--started], NULL);
}

/* ---- The runtime's arena. */

static _Alignas(64) char arena[16 << 20];
static size_t arena_used;

static void *take(size_t bytes)
{
    void *memory = arena + arena_used;
    arena_used += (bytes + 63) / 64 * 64;
    return arena_used <= sizeof arena ? memory : NULL;
}

/* ---- A layer. */

typedef struct {
    convoy_context *context;
    convoy_problem problem;
    convoy_plan_options options;
    void *packed;
} layer;

/* Plans for a typical length, to fix the format of the weights. */
static convoy_status load_layer(layer *l, const float *w)
{
    convoy_plan *plan = NULL;
    convoy_plan_details details = {.size = sizeof details};
    l->problem = (convoy_problem){.size = sizeof l->problem,
                                  .rank = 1,
                                  .x = {1, CHANNELS, 1000},
                                  .w = {CHANNELS, CHANNELS, TAPS},
                                  .padding = CONVOY_PADDING_CAUSAL};
    l->options = (convoy_plan_options){.size = sizeof l->options, .workspace_cap = WORKSPACE_BYTES};
    convoy_status status = convoy_plan_create(l->context, &l->problem, &l->options, &plan);
    if (status == CONVOY_OK)
        status = convoy_plan_info(plan, &details);
    if (status == CONVOY_OK) {
        l->options.weight_format = details.weight_format;
        l->packed = take(details.packed_bytes);
        status = convoy_pack(plan, w, l->packed, NULL);
    }
    convoy_plan_destroy(plan);
    return status;
}

/* Planning takes microseconds, so each call makes its own plan. */
static convoy_status run_layer(const layer *l, const float *x, int64_t length, float *y)
{
    const size_t mark = arena_used;
    convoy_problem problem = l->problem;
    convoy_plan *plan = NULL;
    problem.x[2] = length;
    const convoy_run_args args = {.size = sizeof args,
                                  .x = x,
                                  .packed = l->packed,
                                  .y = y,
                                  .workspace = take(WORKSPACE_BYTES),
                                  .workspace_bytes = WORKSPACE_BYTES};
    convoy_status status = convoy_plan_create(l->context, &problem, &l->options, &plan);
    if (status == CONVOY_OK)
        status = convoy_run(plan, &args);
    convoy_plan_destroy(plan);
    arena_used = mark;
    return status;
}

static float *filled(size_t count, float value)
{
    float *values = take(count * sizeof *values);
    for (size_t i = 0; values && i < count; i++)
        values[i] = value;
    return values;
}

int main(void)
{
    const convoy_context_options options = {
        .size = sizeof options, .threads = THREADS, .parallel_for = parallel_for};
    const float *x = filled(CHANNELS * LONGEST, 1);
    const float *w = filled(CHANNELS * CHANNELS * TAPS, 1.0f / CHANNELS);
    float *y = filled(CHANNELS * LONGEST, 0);
    layer l = {0};
    convoy_status status = convoy_context_create(&options, &l.context);
    if (status == CONVOY_OK)
        status = load_layer(&l, w);
    for (int64_t length = 3; length <= LONGEST && status == CONVOY_OK; length *= 6) {
        if ((status = run_layer(&l, x, length, y)) == CONVOY_OK)
            printf("length %d: first %.2f, last %.2f\n", (int)length, y[0], y[length - 1]);
    }
    if (status != CONVOY_OK)
        fprintf(stderr, "%s\n", convoy_last_error());
    convoy_context_destroy(l.context);
    return status != CONVOY_OK;
}
