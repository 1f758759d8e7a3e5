/* What the parts of one session share: its options, its threads, workspaces and the report. */
#ifndef CVY_ORT_SESSION_H
#define CVY_ORT_SESSION_H

#include <pthread.h>
#include <stdio.h>

#include "plugins/onnxruntime/api.h"

#define CVY_ORT_NAME "ConvoyExecutionProvider"

typedef struct cvy_ort_workspace {
    struct cvy_ort_workspace *next;
    size_t bytes;
    void *memory;
} cvy_ort_workspace;

typedef struct cvy_ort_session {
    int32_t threads;
    convoy_math math;
    bool claim_all;          /* also what ONNX Runtime runs as fast */
    FILE *report;            /* or NULL */
    convoy_context *context; /* NULL until a part needs it */
    pthread_mutex_t lock;    /* of `idle` */
    cvy_ort_workspace *idle;
} cvy_ort_session;

/* Close the session even if this fails. */
OrtStatus *cvy_ort_session_open(const OrtSessionOptions *options, cvy_ort_session *session);
void cvy_ort_session_close(cvy_ort_session *session);

convoy_status cvy_ort_need_context(cvy_ort_session *session);

/* Between these, the library's calls on this thread use the threads of the kernel's session.
 * Elsewhere they run on this thread alone. */
void cvy_ort_enter(const OrtKernelContext *kernel);
OrtStatus *cvy_ort_leave(void);

/* Memory for packed weights or a workspace, to be freed with free(). */
void *cvy_ort_allocate(size_t bytes);

/* Parts run one after another, so a session holds one workspace for each concurrent run. */
cvy_ort_workspace *cvy_ort_borrow(cvy_ort_session *session, size_t bytes);
void cvy_ort_return(cvy_ort_session *session, cvy_ort_workspace *workspace);

#endif
