/* Compiles a pipeline, packs its weights and runs it. */
#include <stdlib.h>

#include "core/element.h"
#include "cpu/device.h"
#include "cpu/onednn/pipeline.h"

/* The most that timing the steps may take. */
enum { SHARE_RUNS = 20 };
#define SHARE_SECONDS 0.1

static void close_handles(cvy_dnnl_handles *handles)
{
    for (int s = 0; s < CVY_DNNL_STEPS; s++)
        for (int i = 0; i < CVY_DNNL_OPERANDS; i++)
            if (handles->args[s][i].memory)
                dnnl_memory_destroy(handles->args[s][i].memory);
    if (handles->stream)
        dnnl_stream_destroy(handles->stream);
}

/* Takes zeroed handles, which need closing even on failure. */
static dnnl_status_t open_handles(const cvy_dnnl_pipeline *line, cvy_dnnl_handles *handles)
{
    dnnl_status_t status =
        dnnl_stream_create(&handles->stream, line->engine, dnnl_stream_default_flags);
    for (int s = 0; s < line->step_count; s++) {
        const cvy_dnnl_step *step = &line->steps[s];
        for (int i = 0; i < step->operands && status == dnnl_success; i++) {
            handles->args[s][i].arg = step->roles[i];
            status = dnnl_memory_create(&handles->args[s][i].memory, step->tensors[i].md,
                                        line->engine, DNNL_MEMORY_NONE);
        }
    }
    return status;
}

/* A pipeline of one reorder, from x to y. It needs destroying even on failure. */
static dnnl_status_t make_packer(const cvy_dnnl_pipeline *line, cvy_dnnl_md_ref from,
                                 cvy_dnnl_pipeline *packer)
{
    *packer = (cvy_dnnl_pipeline){.engine = line->engine};
    packer->steps[0] =
        (cvy_dnnl_step){.operands = 2,
                        .roles = {DNNL_ARG_FROM, DNNL_ARG_TO},
                        .tensors = {{from, CVY_DNNL_X, 0}, {line->packed_weights, CVY_DNNL_Y, 0}}};
    const dnnl_status_t status = dnnl_reorder_primitive_desc_create(
        &packer->steps[0].pd, from, line->engine, line->packed_weights, line->engine, NULL);
    packer->step_count = status == dnnl_success;
    return status == dnnl_success ? cvy_dnnl_compile(packer) : status;
}

dnnl_status_t cvy_dnnl_compile(cvy_dnnl_pipeline *line)
{
    dnnl_status_t status = open_handles(line, &line->handles);
    for (int s = 0; s < line->step_count && status == dnnl_success; s++)
        status = dnnl_primitive_create(&line->steps[s].primitive, line->steps[s].pd);
    if (status != dnnl_success || !line->callers_weights || !line->packed_weights)
        return status;
    line->packer = malloc(sizeof *line->packer);
    return line->packer ? make_packer(line, line->callers_weights, line->packer)
                        : dnnl_out_of_memory;
}

void cvy_dnnl_destroy(cvy_dnnl_pipeline *line)
{
    if (line->packer)
        cvy_dnnl_destroy(line->packer);
    free(line->packer);
    close_handles(&line->handles);
    for (int s = 0; s < line->step_count; s++) {
        if (line->steps[s].primitive)
            dnnl_primitive_destroy(line->steps[s].primitive);
        dnnl_primitive_desc_destroy(line->steps[s].pd);
    }
    for (int i = 0; i < line->md_count; i++)
        cvy_dnnl_md_destroy(line->mds[i]);
}

static void *address(const cvy_dnnl_pipeline *line, const cvy_dnnl_tensor *t, const cvy_args *args)
{
    switch (t->home) {
    case CVY_DNNL_X:
        return (void *)args->x;
    case CVY_DNNL_PACKED:
        return (void *)args->packed;
    case CVY_DNNL_SCALE:
        return (void *)args->scale;
    case CVY_DNNL_BIAS:
        return (void *)args->bias;
    case CVY_DNNL_RESIDUAL:
        return (void *)args->residual;
    case CVY_DNNL_Y:
        return args->y;
    case CVY_DNNL_DY:
        return (void *)args->dy;
    case CVY_DNNL_DX:
        return args->dx;
    case CVY_DNNL_DW:
        return args->dw;
    case CVY_DNNL_DBIAS:
        return args->dbias;
    case CVY_DNNL_QUANTIZATION:
        return (char *)&line->quantization + t->offset;
    default:
        if (t->home == CVY_DNNL_SAVED_RESIDUAL && args->residual != args->y)
            return (void *)args->residual;
        return (char *)args->workspace + t->offset;
    }
}

static dnnl_status_t execute_step(const cvy_dnnl_pipeline *line, const cvy_dnnl_handles *handles,
                                  int s, const cvy_args *args)
{
    const cvy_dnnl_step *step = &line->steps[s];
    if (step->when == (args->residual == args->y ? CVY_DNNL_APART : CVY_DNNL_IN_PLACE))
        return dnnl_success;
    dnnl_status_t status = dnnl_success;
    for (int i = 0; i < step->operands && status == dnnl_success; i++)
        status = dnnl_memory_set_data_handle(handles->args[s][i].memory,
                                             address(line, &step->tensors[i], args));
    if (status == dnnl_success)
        status = dnnl_primitive_execute(step->primitive, handles->stream, step->operands,
                                        handles->args[s]);
    return status != dnnl_success ? status : dnnl_stream_wait(handles->stream);
}

static dnnl_status_t execute(const cvy_dnnl_pipeline *line, const cvy_dnnl_handles *handles,
                             const cvy_args *args)
{
    dnnl_status_t status = dnnl_success;
    for (int s = 0; s < line->step_count && status == dnnl_success; s++)
        status = execute_step(line, handles, s, args);
    return status;
}

/* Each step counts with its best time over whole runs, so it finds the caches as a run leaves them.
 */
dnnl_status_t cvy_dnnl_conversion_share(const cvy_dnnl_pipeline *line, const cvy_args *args,
                                        double *share)
{
    bool any = false;
    for (int s = 0; s < line->step_count; s++)
        any |= line->steps[s].converts_layout;
    *share = 0;
    if (!any)
        return dnnl_success;
    cvy_dnnl_handles handles = {0};
    dnnl_status_t status = open_handles(line, &handles);
    double best[CVY_DNNL_STEPS] = {0}, whole = 0, converting = 0;
    const double end = cvy_now() + SHARE_SECONDS;
    for (int run = 0; run < SHARE_RUNS && (run == 0 || cvy_now() < end); run++)
        for (int s = 0; s < line->step_count && status == dnnl_success; s++) {
            const double start = cvy_now();
            status = execute_step(line, &handles, s, args);
            const double seconds = cvy_now() - start;
            best[s] = run == 0 || seconds < best[s] ? seconds : best[s];
        }
    close_handles(&handles);
    for (int s = 0; s < line->step_count; s++) {
        whole += best[s];
        converting += line->steps[s].converts_layout ? best[s] : 0;
    }
    *share = whole > 0 ? converting / whole : 0;
    return status;
}

/* A run that finds the pipeline's own handles taken makes others. */
dnnl_status_t cvy_dnnl_run(cvy_dnnl_pipeline *line, const cvy_args *args)
{
    if (!atomic_exchange(&line->handles_taken, true)) {
        const dnnl_status_t status = execute(line, &line->handles, args);
        atomic_store(&line->handles_taken, false);
        return status;
    }
    cvy_dnnl_handles handles = {0};
    dnnl_status_t status = open_handles(line, &handles);
    if (status == dnnl_success)
        status = execute(line, &handles, args);
    close_handles(&handles);
    return status;
}

/* oneDNN takes no negative strides, so it could not read a flipped kernel itself. */
static void gather_weights(const cvy_problem *p, const char *w, char *plain)
{
    const int64_t bytes = cvy_element_bytes(p->w_dtype);
    const int64_t *kernel = p->kernel, *step = p->w.axis;
    for (int64_t k = 0; k < p->groups * p->out_channels; k++)
        for (int64_t c = 0; c < p->in_channels; c++) {
            const int64_t filter = p->w.origin + k / p->out_channels * p->w.group +
                                   k % p->out_channels * p->w.out + c * p->w.in;
            for (int64_t d = 0; d < kernel[CVY_D]; d++)
                for (int64_t h = 0; h < kernel[CVY_H]; h++) {
                    const int64_t row = filter + d * step[CVY_D] + h * step[CVY_H];
                    for (int64_t t = 0; t < kernel[CVY_W]; t++, plain += bytes)
                        memcpy(plain, w + (row + t * step[CVY_W]) * bytes, (size_t)bytes);
                }
        }
}

dnnl_status_t cvy_dnnl_pack(const cvy_dnnl_pipeline *line, const cvy_problem *p, const void *w,
                            void *packed)
{
    if (line->packer)
        return cvy_dnnl_run(line->packer, &(cvy_args){.x = w, .y = packed});
    void *plain = malloc(dnnl_memory_desc_get_size(line->plain_weights));
    if (!plain)
        return dnnl_out_of_memory;
    gather_weights(p, w, plain);
    memset(packed, 0, dnnl_memory_desc_get_size(line->packed_weights));

    cvy_dnnl_pipeline reorder;
    dnnl_status_t status = make_packer(line, line->plain_weights, &reorder);
    if (status == dnnl_success)
        status = cvy_dnnl_run(&reorder, &(cvy_args){.x = plain, .y = packed});
    cvy_dnnl_destroy(&reorder);
    free(plain);
    return status;
}
