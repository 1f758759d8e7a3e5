/* Times the kernels that do nothing but multiply. */
#include "gpu/peak.h"

#include <math.h>

#include "gpu/launch.h"
#include "gpu/occupancy.h"

enum { BLOCKS_PER_SM = 4, REPLAYS = 3 };
static const double RUN_SECONDS = 400e-6; /* against which the launch is negligible */

typedef struct job {
    const cvy_device *device;
    cvy_call call;
    cvy_peak_run run;
} job;

static convoy_status launch(void *argument, void *stream, cvy_reason *why)
{
    const job *j = argument;
    return cvy_call_launch(&j->call, j->device, &j->run, stream, why);
}

/* Finds the fastest kernel for a unit, and gives the multiply-adds of a thread in one link of a
 * chain. On Hopper mma.sync falls far short of wgmma. */
static convoy_status find(job *j, const cvy_gpu *gpu, cvy_gpu_unit unit, int *products,
                          cvy_reason *why)
{
    const char *type = unit == CVY_UNIT_TF32 ? "tf32" : "f16";
    const int terms = unit == CVY_UNIT_TF32 ? 8 : 16;
    *products = 1;
    if (unit == CVY_UNIT_FP32)
        return cvy_call_find(&j->call, j->device, 0, why, "peak.fma");
    *products = 16 * CVY_PEAK_COLUMNS * terms / CVY_WARP;
    if (gpu->capability == 90 &&
        cvy_call_find(&j->call, j->device, 0, why, "peak.wgmma.%s", type) == CONVOY_OK)
        return CONVOY_OK;
    *products = 16 * 8 * terms / CVY_WARP;
    return cvy_call_find(&j->call, j->device, 0, why, "peak.mma.%s", type);
}

static convoy_status best_time(job *j, double *best, cvy_reason *why)
{
    const cvy_device_ops *ops = j->device->ops;
    void *recording = NULL;
    convoy_status status = ops->capture(j->device, launch, j, 1, &recording, why);
    *best = INFINITY;
    for (int i = 0; i < REPLAYS && status == CONVOY_OK; i++) {
        double seconds = INFINITY;
        status = ops->replay(j->device, recording, &seconds, why);
        *best = fmin(*best, seconds);
    }
    ops->discard(j->device, recording);
    return status;
}

convoy_status cvy_gpu_peak(const cvy_device *device, const cvy_gpu *gpu, cvy_gpu_unit unit,
                           double *flops, cvy_reason *why)
{
    const double nominal = unit == CVY_UNIT_FP32   ? gpu->fp32_flops
                           : unit == CVY_UNIT_TF32 ? gpu->tf32_flops
                                                   : gpu->f16_flops;
    const int blocks = BLOCKS_PER_SM * gpu->multiprocessors;
    job j = {
        device, {.launch = {.grid = {blocks}, .threads = CVY_PEAK_THREADS}}, {.operand = 0.5f}};
    int products;
    convoy_status status = find(&j, gpu, unit, &products, why);
    if (status != CONVOY_OK)
        return status;

    const double per_step = 2.0 * blocks * CVY_PEAK_THREADS * CVY_PEAK_CHAINS * products;
    j.run.steps = (int32_t)(RUN_SECONDS * nominal / per_step) + 1;
    double seconds;
    status = best_time(&j, &seconds, why);
    *flops = per_step * j.run.steps / seconds;
    return status;
}
