/* Finds a plan's kernels by capturing each step in a CUDA graph. */
#include "gpu/cudnn/describe.h"

#include <cuda.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/cudnn/run.h"

enum { MAX_NODES = 256 };

/* A brief plan is repeated, so that the cost of launching a graph does not count. */
#define BRIEF_SECONDS 200e-6
enum { BRIEF_REPEATS = 16 };

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the C++ ABI's */
char *__cxa_demangle(const char *name, char *buffer, size_t *length, int *status);

/* cuDNN's kernels belong to its own CUDA runtime, so only the driver can be asked about them. */
typedef struct driver {
    CUresult (*parameters)(CUgraphNode, CUDA_KERNEL_NODE_PARAMS *);
    CUresult (*attribute)(int *, CUfunction_attribute, CUfunction);
    CUresult (*name)(const char **, CUfunction);
} driver;

static bool open_driver(driver *d)
{
    *(void **)&d->parameters = cvy_driver_function("cuGraphKernelNodeGetParams_v2");
    *(void **)&d->attribute = cvy_driver_function("cuFuncGetAttribute");
    *(void **)&d->name = cvy_driver_function("cuFuncGetName");
    return d->parameters && d->attribute && d->name;
}

static const char *after(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : text;
}

/* Without the result type and the parameters. */
static void write_name(const char *symbol, cvy_kernel_use *use)
{
    char *plain = __cxa_demangle(symbol, NULL, NULL, NULL);
    const char *name = plain ? plain : symbol;
    name = after(after(name, "void "), "(anonymous namespace)::");
    const char *parameters = strrchr(name, '(');
    snprintf(use->name, sizeof use->name, "%.*s",
             (int)(parameters ? (size_t)(parameters - name) : strlen(name)), name);
    free(plain);
}

static bool names_a_conversion(const char *symbol)
{
    static const char *const marks[] = {"nchwToNhwc", "nhwcToNchw",    "tensorTransform",
                                        "AddPadding", "convertTensor", "ToFolded",
                                        "folded",     "nhwcSlice",     NULL};
    for (const char *const *mark = marks; *mark; mark++)
        if (strstr(symbol, *mark))
            return true;
    return false;
}

/* A plan's steps, and a stream to capture them on. */
typedef struct inspection {
    const cvy_plan *plan;
    driver driver;
    cvy_cudnn_schedule schedule;
    cudaStream_t stream;
    cvy_visit visit;
} inspection;

static convoy_status open_inspection(inspection *s, const cvy_plan *plan, cvy_reason *why)
{
    s->plan = plan;
    const convoy_status status = cvy_cudnn_enter(plan->device->index, &s->visit, why);
    if (status != CONVOY_OK ||
        (open_driver(&s->driver) && !cudaStreamCreateWithFlags(&s->stream, cudaStreamNonBlocking)))
        return status;
    cvy_cudnn_leave(&s->visit);
    return cvy_fail(why, CONVOY_ERROR_DEVICE, "reading cuDNN's kernels needs a CUDA 12.3 driver");
}

static void close_inspection(const inspection *s)
{
    cudaStreamDestroy(s->stream);
    cvy_cudnn_leave(&s->visit);
}

/* One step, captured. */
typedef struct recording {
    cudaGraph_t graph;
    size_t count;
    cudaGraphNode_t nodes[MAX_NODES];
    bool converts; /* all of it */
} recording;

static bool record(const inspection *s, int step, int repeats, recording *r)
{
    if (cudaStreamBeginCapture(s->stream, cudaStreamCaptureModeRelaxed))
        return false;
    cvy_reason ignored;
    for (int i = 0; i < repeats; i++)
        cvy_cudnn_step(s->plan, &s->schedule, step, s->stream, &ignored);
    if (cudaStreamEndCapture(s->stream, &r->graph))
        return false;
    r->converts = s->schedule.actions[step] == CVY_CUDNN_PASS &&
                  !cvy_has_epilogue(&s->schedule.passes[step].epilogue);
    r->count = MAX_NODES;
    if (cudaGraphGetNodes(r->graph, r->nodes, &r->count))
        r->count = 0;
    return true;
}

/* False for a node that is no kernel. */
static bool read_kernel(const driver *d, const recording *r, size_t node, cvy_kernel_use *use)
{
    CUDA_KERNEL_NODE_PARAMS launch = {0};
    const char *symbol;
    if (d->parameters(r->nodes[node], &launch) || d->name(&symbol, launch.func))
        return false;
    write_name(symbol, use);
    d->attribute(&use->registers, CU_FUNC_ATTRIBUTE_NUM_REGS, launch.func);
    d->attribute(&use->shared_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, launch.func);
    use->shared_bytes += (int)launch.sharedMemBytes;
    use->blocks = (int64_t)launch.gridDimX * launch.gridDimY * launch.gridDimZ;
    use->threads = (int)(launch.blockDimX * launch.blockDimY * launch.blockDimZ);
    use->converts_layout = r->converts || names_a_conversion(symbol);
    return true;
}

static void add_step(const inspection *s, int step, cvy_description *out)
{
    recording r;
    if (!record(s, step, 1, &r))
        return;
    for (size_t i = 0; i < r.count && out->kernel_count < CVY_MAX_KERNEL_USES; i++)
        out->kernel_count += read_kernel(&s->driver, &r, i, &out->kernels[out->kernel_count]);
    cudaGraphDestroy(r.graph);
}

/* Capturing a copy or a fill checks its addresses, so the tensors overlap in real memory. */
static void add_steps(inspection *s, cvy_description *out)
{
    const cvy_plan *plan = s->plan;
    const size_t apart = CVY_WORKSPACE_ALIGNMENT;
    const cvy_candidate *c = &plan->candidate;
    const cvy_epilogue *e = &plan->problem.epilogue;
    char *memory;
    if (cudaMalloc((void **)&memory, c->workspace_bytes + c->packed_bytes + 4 * apart))
        return;
    const cvy_args args = {.workspace = memory,
                           .x = memory + apart,
                           .y = memory + 2 * apart,
                           .dy = memory + 2 * apart,
                           .dx = memory + 4 * apart,
                           .dw = memory + 3 * apart,
                           .dbias = (float *)memory,
                           .packed = memory + 3 * apart,
                           .residual = e->residual ? memory + 4 * apart : NULL,
                           .scale = e->scale ? (const float *)memory : NULL,
                           .bias = e->bias ? (const float *)memory : NULL};
    cvy_cudnn_arrange(plan, &args, &s->schedule);
    for (int step = 0; step < s->schedule.count; step++)
        add_step(s, step, out);
    cudaFree(memory);
}

void cvy_cudnn_describe(const cvy_plan *plan, cvy_description *description)
{
    const cvy_cudnn_engine *engine = plan->state;
    const cvy_cudnn_config *c = &engine->config;
    snprintf(description->tiles, sizeof description->tiles, "on %s tensors%s%s%s%s%s",
             c->route.channels_last ? "nhwc" : "nchw",
             cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) ? ", with tensor cores" : "",
             cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_WINOGRAD) ? ", by Winograd" : "",
             cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_FFT) ? ", by FFT" : "",
             c->route.fused ? ", with the epilogue in its graph" : "",
             c->compiled ? ", compiled at run time" : "");
    inspection s;
    cvy_reason ignored;
    if (open_inspection(&s, plan, &ignored) != CONVOY_OK)
        return;
    add_steps(&s, description);
    close_inspection(&s);
}

/* The time of the second of two replays, or NAN. */
static double replay(const inspection *s, cudaGraphExec_t graph)
{
    cudaEvent_t start = NULL, stop = NULL;
    float time = NAN;
    if (!cudaEventCreate(&start) && !cudaEventCreate(&stop) && !cudaGraphLaunch(graph, s->stream) &&
        !cudaEventRecord(start, s->stream) && !cudaGraphLaunch(graph, s->stream) &&
        !cudaEventRecord(stop, s->stream) && !cudaEventSynchronize(stop))
        cudaEventElapsedTime(&time, start, stop);
    cudaEventDestroy(start);
    cudaEventDestroy(stop);
    return time;
}

/* Returns whether any node is left. */
static bool keep_conversions(const inspection *s, const recording *r, cudaGraphExec_t graph)
{
    bool any = false;
    for (size_t i = 0; i < r->count; i++) {
        cvy_kernel_use use;
        if (read_kernel(&s->driver, r, i, &use) && use.converts_layout)
            any = true;
        else
            cudaGraphNodeSetEnabled(graph, r->nodes[i], 0);
    }
    return any;
}

static void time_step(const inspection *s, int step, double *whole, double *converting)
{
    const bool brief = s->plan->candidate.seconds < BRIEF_SECONDS;
    recording r;
    cudaGraphExec_t graph;
    double time = NAN;
    if (record(s, step, brief ? BRIEF_REPEATS : 1, &r)) {
        if (!cudaGraphInstantiate(&graph, r.graph, 0)) {
            time = replay(s, graph);
            if (keep_conversions(s, &r, graph))
                *converting += r.converts ? time : fmin(time, replay(s, graph));
            cudaGraphExecDestroy(graph);
        }
        cudaGraphDestroy(r.graph);
    }
    *whole += time;
}

convoy_status cvy_cudnn_conversion_share(const cvy_plan *plan, const cvy_args *args, double *share,
                                         cvy_reason *why)
{
    inspection s;
    const convoy_status status = open_inspection(&s, plan, why);
    if (status != CONVOY_OK)
        return status;
    cvy_cudnn_arrange(plan, args, &s.schedule);
    double whole = 0, converting = 0;
    for (int step = 0; step < s.schedule.count; step++)
        time_step(&s, step, &whole, &converting);
    close_inspection(&s);
    *share = converting / whole;
    return isfinite(*share) ? CONVOY_OK
                            : cvy_fail(why, CONVOY_ERROR_DEVICE, "cannot time cuDNN's kernels: %s",
                                       cudaGetErrorString(cudaGetLastError()));
}
