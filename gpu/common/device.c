/* The device table for a GPU: memory, copies, and timing by CUDA graphs. */
#include <stdio.h>
#include <stdlib.h>

#include "gpu/common/module.h"

static convoy_status allocate(const cvy_device *d, size_t bytes, void **memory, cvy_reason *why)
{
    void *block = NULL;
    char doing[64];
    snprintf(doing, sizeof doing, "allocate %zu bytes", bytes);
    cvy_visit visit = cvy_visit_begin(d->index);
    if (bytes > 0)
        CVY_STEP(&visit, cudaMalloc(&block, bytes));
    *memory = visit.error ? NULL : block;
    return cvy_visit_end(&visit, doing, why);
}

static void release(const cvy_device *d, void *memory)
{
    cvy_reason unheard;
    cvy_visit visit = cvy_visit_begin(d->index);
    CVY_STEP(&visit, cudaFree(memory));
    cvy_visit_end(&visit, "free memory", &unheard);
}

static convoy_status copy(const cvy_device *d, void *to, const void *from, size_t bytes,
                          cvy_direction direction, void *stream, cvy_reason *why)
{
    static const enum cudaMemcpyKind kinds[] = {[CVY_TO_DEVICE] = cudaMemcpyHostToDevice,
                                                [CVY_TO_HOST] = cudaMemcpyDeviceToHost,
                                                [CVY_WITHIN_DEVICE] = cudaMemcpyDeviceToDevice};
    cvy_visit visit = cvy_visit_begin(d->index);
    if (bytes > 0)
        CVY_STEP(&visit, cudaMemcpyAsync(to, from, bytes, kinds[direction], stream));
    return cvy_visit_end(&visit, "copy memory", why);
}

static convoy_status fill(const cvy_device *d, void *to, int byte, size_t bytes, void *stream,
                          cvy_reason *why)
{
    cvy_visit visit = cvy_visit_begin(d->index);
    if (bytes > 0)
        CVY_STEP(&visit, cudaMemsetAsync(to, byte, bytes, stream));
    return cvy_visit_end(&visit, "fill memory", why);
}

static convoy_status synchronize(const cvy_device *d, void *stream, cvy_reason *why)
{
    cvy_visit visit = cvy_visit_begin(d->index);
    CVY_STEP(&visit, cudaStreamSynchronize(stream));
    return cvy_visit_end(&visit, "finish the queued work", why);
}

typedef struct timed_graph {
    cudaStream_t stream;
    cudaGraphExec_t graph;
    cudaEvent_t start, stop;
} timed_graph;

static void discard(const cvy_device *d, void *recording)
{
    timed_graph *r = recording;
    if (!r)
        return;
    cvy_reason unheard;
    const cvy_visit visit = cvy_visit_begin(d->index);
    if (r->graph)
        cudaGraphExecDestroy(r->graph);
    if (r->start)
        cudaEventDestroy(r->start);
    if (r->stop)
        cudaEventDestroy(r->stop);
    if (r->stream)
        cudaStreamDestroy(r->stream);
    cvy_visit_end(&visit, "discard a graph", &unheard);
    free(r);
}

/* The events are nodes of the graph, so the time leaves out the host's launch of it. */
static convoy_status record(timed_graph *r, cvy_visit *visit, cvy_work work, void *argument,
                            int repeats, cvy_reason *why)
{
    if (CVY_STEP(visit, cudaStreamBeginCapture(r->stream, cudaStreamCaptureModeRelaxed)))
        return CONVOY_OK;
    convoy_status status = CONVOY_OK;
    CVY_STEP(visit, cudaEventRecordWithFlags(r->start, r->stream, cudaEventRecordExternal));
    for (int i = 0; i < repeats && status == CONVOY_OK; i++)
        status = work(argument, r->stream, why);
    CVY_STEP(visit, cudaEventRecordWithFlags(r->stop, r->stream, cudaEventRecordExternal));

    cudaGraph_t graph = NULL;
    const cudaError_t ended = cudaStreamEndCapture(r->stream, &graph);
    if (!CVY_STEP(visit, ended) && status == CONVOY_OK)
        CVY_STEP(visit, cudaGraphInstantiateWithFlags(&r->graph, graph, 0));
    if (graph)
        cudaGraphDestroy(graph);
    return status;
}

static convoy_status capture(const cvy_device *d, cvy_work work, void *argument, int repeats,
                             void **recording, cvy_reason *why)
{
    timed_graph *r = calloc(1, sizeof *r);
    if (!r)
        return cvy_no_memory(why, "a recording");
    cvy_visit visit = cvy_visit_begin(d->index);
    CVY_STEP(&visit, cudaStreamCreateWithFlags(&r->stream, cudaStreamNonBlocking));
    CVY_STEP(&visit, cudaEventCreate(&r->start));
    CVY_STEP(&visit, cudaEventCreate(&r->stop));
    const convoy_status worked = record(r, &visit, work, argument, repeats, why);

    cvy_reason consequence;
    const convoy_status captured =
        cvy_visit_end(&visit, "capture a graph", worked == CONVOY_OK ? why : &consequence);
    if (worked != CONVOY_OK || captured != CONVOY_OK) {
        discard(d, r);
        return worked != CONVOY_OK ? worked : captured;
    }
    *recording = r;
    return CONVOY_OK;
}

static convoy_status replay(const cvy_device *d, void *recording, double *seconds, cvy_reason *why)
{
    const timed_graph *r = recording;
    float milliseconds = 0;
    cvy_visit visit = cvy_visit_begin(d->index);
    CVY_STEP(&visit, cudaDeviceSynchronize());
    CVY_STEP(&visit, cudaGraphLaunch(r->graph, r->stream));
    CVY_STEP(&visit, cudaStreamSynchronize(r->stream));
    CVY_STEP(&visit, cudaEventElapsedTime(&milliseconds, r->start, r->stop));
    *seconds = milliseconds * 1e-3;
    return cvy_visit_end(&visit, "replay a graph", why);
}

const cvy_device_ops cvy_cuda_ops = {
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .fill = fill,
    .synchronize = synchronize,
    .tensor = &cvy_cuda_tensor_ops,
    .capture = capture,
    .replay = replay,
    .discard = discard,
};
