/* Measures multiply-add rates and copies. */
#include "bench/ceilings.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "bench/clock.h"
#include "core/arith.h"
#include "cpu/parallel.h"
#include "cpu/peak.h"
#include "dispatch/quota.h"
#include "gpu/peak.h"

enum {
    PEAK_STEPS = 100000, /* a quarter of a millisecond or so */
    COPY_TASK_BYTES = 16 << 10,
    LARGEST_COPY_BYTES = 256 << 20, /* well past any cache */
    SPLIT_PRODUCTS = 3
};

#define CEILING_BUDGET_SECONDS 2e-3

static convoy_status time_work(const cvy_device *device, cvy_work work, void *argument,
                               double *seconds, cvy_reason *why)
{
    cvy_clock clock = {.device = device, .work = work, .argument = argument};
    cvy_clock *const only = &clock;
    convoy_status status = cvy_clock_settle(&clock, why);
    if (status == CONVOY_OK)
        status = cvy_clock_race(&only, 1, CEILING_BUDGET_SECONDS, why);
    *seconds = cvy_clock_seconds(&clock);
    cvy_clock_close(&clock);
    return status;
}

static void multiply_task(void *device, int64_t task, int worker)
{
    (void)task, (void)worker;
    CVY_ISA_PICK(cvy_peak, ((const cvy_device *)device)->isa)->run(PEAK_STEPS, 0.5f);
}

static convoy_status multiply_on_all_threads(void *device, void *stream, cvy_reason *why)
{
    (void)stream, (void)why;
    const cvy_pool *pool = &((const cvy_device *)device)->pool;
    cvy_parallel_for(pool, pool->threads, pool->threads, multiply_task, device);
    return CONVOY_OK;
}

static convoy_status gpu_peak(const convoy_plan *plan, cvy_gpu_unit unit, double *flops,
                              cvy_reason *why)
{
    const cvy_gpu *gpu = &plan->core.machine->gpu;
    if (plan->core.device)
        return cvy_gpu_peak(plan->core.device, gpu, unit, flops, why);
    *flops = unit == CVY_UNIT_FP32   ? gpu->fp32_flops
             : unit == CVY_UNIT_TF32 ? gpu->tf32_flops
                                     : gpu->f16_flops;
    return CONVOY_OK;
}

convoy_status cvy_measure_fp32_peak(const convoy_plan *plan, double *flops, cvy_reason *why)
{
    if (!plan->core.device || plan->core.device->kind == CONVOY_DEVICE_CUDA)
        return gpu_peak(plan, CVY_UNIT_FP32, flops, why);
    cvy_device device = *plan->core.device;
    double seconds;
    const convoy_status status =
        time_work(&device, multiply_on_all_threads, &device, &seconds, why);
    *flops = (double)CVY_ISA_PICK(cvy_peak, device.isa)->operations_per_step * PEAK_STEPS *
             device.pool.threads / seconds;
    return status;
}

static convoy_status measure_unit(const convoy_plan *plan, cvy_limit *limit, cvy_reason *why)
{
    const cvy_device *device = plan->core.device;
    const cvy_accuracy *accuracy = &plan->core.candidate.accuracy;
    if (device && device->kind == CONVOY_DEVICE_CPU) {
        snprintf(limit->unit, sizeof limit->unit, "%s fp32 FMA, %d thread%s",
                 cvy_isa_name(device->isa), device->pool.threads,
                 device->pool.threads == 1 ? "" : "s");
        return cvy_measure_fp32_peak(plan, &limit->flops, why);
    }
    /* A split with TF32's precision has only its high part, and so one product. */
    const bool three_products = accuracy->split && !accuracy->tf32;
    const cvy_gpu_unit unit = accuracy->tf32 && !accuracy->split          ? CVY_UNIT_TF32
                              : accuracy->tensor_cores || accuracy->split ? CVY_UNIT_F16
                                                                          : CVY_UNIT_FP32;
    snprintf(limit->unit, sizeof limit->unit, "%s",
             unit == CVY_UNIT_FP32   ? "fp32 FMA"
             : unit == CVY_UNIT_TF32 ? "TF32 tensor cores"
             : three_products        ? "16-bit tensor cores / 3"
                                     : "16-bit tensor cores");
    const convoy_status status = gpu_peak(plan, unit, &limit->flops, why);
    limit->flops /= three_products ? SPLIT_PRODUCTS : 1;
    return status;
}

typedef struct {
    const cvy_device *device;
    char *to, *from;
    int64_t bytes, parts;
} copy_job;

static void copy_task(void *argument, int64_t part, int worker)
{
    (void)worker;
    const copy_job *job = argument;
    const int64_t start = job->bytes * part / job->parts;
    memcpy(job->to + start, job->from + start, job->bytes * (part + 1) / job->parts - start);
}

static convoy_status copy_work(void *argument, void *stream, cvy_reason *why)
{
    copy_job *job = argument;
    if (job->device->kind == CONVOY_DEVICE_CUDA)
        return job->device->ops->copy(job->device, job->to, job->from, job->bytes,
                                      CVY_WITHIN_DEVICE, stream, why);
    cvy_parallel_for(&job->device->pool, (int)job->parts, job->parts, copy_task, job);
    return CONVOY_OK;
}

static convoy_status measure_copy(const cvy_device *device, cvy_limit *limit, cvy_reason *why)
{
    const int64_t bytes =
        cvy_round_up((int64_t)fmin(limit->bytes / 2 + 1, LARGEST_COPY_BYTES), 256);
    void *memory;
    convoy_status status = device->kind == CONVOY_DEVICE_CPU
                               ? cvy_require_memory("", 2 * (double)bytes, why)
                               : CONVOY_OK;
    if (status != CONVOY_OK ||
        (status = device->ops->allocate(device, 2 * bytes, &memory, why)) != CONVOY_OK)
        return status;
    copy_job job = {device, memory, (char *)memory + bytes, bytes,
                    cvy_max(1, cvy_min(device->pool.threads, bytes / COPY_TASK_BYTES))};
    double seconds = INFINITY;
    status = device->ops->fill(device, memory, 0x5a, 2 * bytes, NULL, why);
    if (status == CONVOY_OK)
        status = device->ops->synchronize(device, NULL, why);
    if (status == CONVOY_OK)
        status = time_work(device, copy_work, &job, &seconds, why);
    device->ops->release(device, memory);
    limit->bytes_per_second = 2 * (double)bytes / seconds;
    return status;
}

convoy_status cvy_measure_limit(const convoy_plan *plan, cvy_limit *limit, cvy_reason *why)
{
    *limit = (cvy_limit){.operations = cvy_operations(&plan->core.problem),
                         .bytes = cvy_traffic_bytes(&plan->core.problem)};
    convoy_status status = measure_unit(plan, limit, why);
    if (!plan->core.device)
        limit->bytes_per_second = plan->core.machine->gpu.memory_bytes_per_second;
    else if (status == CONVOY_OK)
        status = measure_copy(plan->core.device, limit, why);
    const double arithmetic = limit->operations / limit->flops;
    const double copying = limit->bytes / limit->bytes_per_second;
    limit->memory_bound = copying > arithmetic;
    limit->seconds = fmax(arithmetic, copying);
    return status;
}
