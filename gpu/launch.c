/* Finding, launching and describing kernels on behalf of the GPU solvers. */
#include "gpu/launch.h"

#include <stdarg.h>
#include <stdio.h>

#include "core/arith.h"

enum { MOST_SPREAD = 8 }; /* blocks for each multiprocessor */

convoy_status cvy_call_find(cvy_call *call, const cvy_device *device, int nominal_registers,
                            cvy_reason *why, const char *name_format, ...)
{
    va_list arguments;
    va_start(arguments, name_format);
    vsnprintf(call->name, sizeof call->name, name_format, arguments);
    va_end(arguments);
    call->kernel = (cvy_kernel){.registers = nominal_registers};
    call->spread_bytes = 0;
    return device ? device->driver->find(device, call->name, &call->kernel, why) : CONVOY_OK;
}

void cvy_call_spread(cvy_call *call, const cvy_gpu *gpu)
{
    const int64_t each = cvy_ceil_div(call->launch.grid[0], gpu->multiprocessors);
    if (gpu->capability < 90 || call->launch.cluster > 0 || each > MOST_SPREAD)
        return;
    const int64_t least = gpu->shared_per_sm / (each + 1) + 1 - gpu->shared_reserved -
                          call->kernel.static_shared_bytes;
    call->spread_bytes = (uint32_t)cvy_max(least, 0);
}

convoy_status cvy_call_launch(const cvy_call *call, const cvy_device *device, const void *parameter,
                              void *stream, cvy_reason *why)
{
    cvy_launch launch = call->launch;
    launch.shared_bytes = (uint32_t)cvy_max(launch.shared_bytes, call->spread_bytes);
    const convoy_status status =
        device->driver->launch(device, &call->kernel, &launch, parameter, stream, why);
    if (status != CONVOY_OK)
        cvy_locate(why, "%s", call->name);
    return status;
}

void cvy_call_describe(const cvy_call *call, cvy_description *description)
{
    if (description->kernel_count == CVY_MAX_KERNEL_USES)
        return;
    const cvy_launch *launch = &call->launch;
    cvy_kernel_use *use = &description->kernels[description->kernel_count++];
    snprintf(use->name, sizeof use->name, "%s", call->name);
    use->blocks = 1;
    for (int i = 0; i < CVY_COUNT(launch->grid); i++)
        use->blocks *= cvy_max(launch->grid[i], 1);
    use->threads = (int)launch->threads;
    use->registers = call->kernel.registers;
    use->shared_bytes = call->kernel.static_shared_bytes + (int)launch->shared_bytes;
}
