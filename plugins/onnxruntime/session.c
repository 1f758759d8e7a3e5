/* The provider's options, the bridge to the runtime's thread pool, and memory. */
#include "plugins/onnxruntime/session.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>

enum { MAX_THREADS = 4096, CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

static OrtStatus *set_option(cvy_ort_session *session, const char *key, const char *value)
{
    const char *allowed;
    if (!strcmp(key, "threads")) {
        char *end;
        const long threads = strtol(value, &end, 10);
        session->threads = (int32_t)threads;
        allowed = *value && !*end && threads >= 0 && threads <= MAX_THREADS ? NULL : "0 to 4096";
    } else if (!strcmp(key, "math")) {
        session->math = strcmp(value, "direct") != 0 ? CONVOY_MATH_FP32 : CONVOY_MATH_DIRECT;
        allowed = session->math || !strcmp(value, "fp32") ? NULL : "fp32 or direct";
    } else if (!strcmp(key, "claim")) {
        session->claim_all = !strcmp(value, "all");
        allowed = session->claim_all || !strcmp(value, "faster") ? NULL : "faster or all";
    } else if (!strcmp(key, "report")) {
        if (*value && !session->report && !(session->report = fopen(value, "we")))
            return cvy_ort_error(CVY_ORT_INVALID_ARGUMENT, "cannot write the report %s: %s", value,
                                 strerror(errno));
        return NULL;
    } else {
        return cvy_ort_error(CVY_ORT_INVALID_ARGUMENT,
                             "there is no option \"%s\", only threads, math, claim and report",
                             key);
    }
    return allowed ? cvy_ort_error(CVY_ORT_INVALID_ARGUMENT, "%s is \"%s\", and must be %s", key,
                                   value, allowed)
                   : NULL;
}

OrtStatus *cvy_ort_session_open(const OrtSessionOptions *options, cvy_ort_session *session)
{
    /* The runtime keeps a provider's options among the session's, under this prefix. */
    static const char prefix[] = "ep." CVY_ORT_NAME ".";
    OrtKeyValuePairs *entries;
    const char *const *keys, *const *values;
    size_t count;
    *session = (cvy_ort_session){.lock = PTHREAD_MUTEX_INITIALIZER};
    OrtStatus *status = cvy_ort.GetSessionOptionsConfigEntries(options, &entries);
    if (status)
        return status;
    cvy_ort.GetKeyValuePairs(entries, &keys, &values, &count);
    for (size_t i = 0; !status && i < count; i++)
        if (!strncasecmp(keys[i], prefix, strlen(prefix)))
            status = set_option(session, keys[i] + strlen(prefix), values[i]);
    cvy_ort.ReleaseKeyValuePairs(entries);
    return status;
}

void cvy_ort_session_close(cvy_ort_session *session)
{
    while (session->idle) {
        cvy_ort_workspace *workspace = session->idle;
        session->idle = workspace->next;
        free(workspace->memory);
        free(workspace);
    }
    if (session->report)
        fclose(session->report);
    convoy_context_destroy(session->context);
    pthread_mutex_destroy(&session->lock);
}

/* The runtime lends its pool through the current call, whereas a context has one pool for life.
 * The library asks for threads on the thread that called it. */
static _Thread_local const OrtKernelContext *current_kernel;
static _Thread_local OrtStatus *pool_failure;

void cvy_ort_enter(const OrtKernelContext *kernel)
{
    current_kernel = kernel;
    pool_failure = NULL;
}

OrtStatus *cvy_ort_leave(void)
{
    current_kernel = NULL;
    return pool_failure;
}

typedef struct {
    convoy_task task;
    void *argument;
} job;

static void run_task(void *argument, size_t index)
{
    const job *j = argument;
    j->task(j->argument, (int32_t)index);
}

static void parallel_for(void *pool, int32_t count, convoy_task task, void *argument)
{
    (void)pool;
    if (current_kernel && !pool_failure)
        pool_failure = cvy_ort.KernelContext_ParallelFor(current_kernel, run_task, count, 0,
                                                         &(job){task, argument});
    else
        for (int32_t i = 0; i < count; i++)
            task(argument, i);
}

convoy_status cvy_ort_need_context(cvy_ort_session *session)
{
    const convoy_context_options options = {
        .size = sizeof options, .threads = session->threads, .parallel_for = parallel_for};
    return session->context ? CONVOY_OK : convoy_context_create(&options, &session->context);
}

void *cvy_ort_allocate(size_t bytes)
{
    void *memory;
    const bool large = bytes >= HUGE_PAGE;
    if (posix_memalign(&memory, large ? HUGE_PAGE : CACHE_LINE, bytes ? bytes : 1))
        return NULL;
#ifdef MADV_HUGEPAGE
    /* Faulting in small pages takes longer than packing the weights that fill them. */
    if (large)
        madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    return memory;
}

cvy_ort_workspace *cvy_ort_borrow(cvy_ort_session *session, size_t bytes)
{
    pthread_mutex_lock(&session->lock);
    cvy_ort_workspace *workspace = session->idle;
    if (workspace)
        session->idle = workspace->next;
    pthread_mutex_unlock(&session->lock);

    if (!workspace && !(workspace = calloc(1, sizeof *workspace)))
        return NULL;
    if (workspace->memory && workspace->bytes >= bytes)
        return workspace;
    /* With room to spare, since inputs that grow a little at a time would each fault in anew. */
    free(workspace->memory);
    workspace->bytes = bytes + bytes / 4;
    if ((workspace->memory = cvy_ort_allocate(workspace->bytes)))
        return workspace;
    free(workspace);
    return NULL;
}

void cvy_ort_return(cvy_ort_session *session, cvy_ort_workspace *workspace)
{
    pthread_mutex_lock(&session->lock);
    workspace->next = session->idle;
    session->idle = workspace;
    pthread_mutex_unlock(&session->lock);
}
