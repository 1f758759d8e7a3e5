/* The table that the CUDA module exports. */
#include "gpu/common/module.h"

#include <stdio.h>

#include "core/module.h"

/* CUDA numbers its versions 1000 * major + 10 * minor. */
#define VERSION_PARTS(version) (version) / 1000, (version) % 1000 / 10

static convoy_status open_module(char *version, size_t capacity, cvy_reason *why)
{
    int driver = 0, gpus = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
        return cvy_fail(why, CONVOY_ERROR_DEVICE,
                        "no NVIDIA driver is installed (libcuda.so.1 was not found)");
    const cudaError_t error = cudaGetDeviceCount(&gpus);
    if (error == cudaErrorInsufficientDriver)
        return cvy_fail(why, CONVOY_ERROR_DEVICE,
                        "the NVIDIA driver supports CUDA %d.%d, but this build needs %d.%d",
                        VERSION_PARTS(driver), VERSION_PARTS(CUDART_VERSION));
    snprintf(version, capacity, "CUDA %d.%d (driver %d.%d)", VERSION_PARTS(CUDART_VERSION),
             VERSION_PARTS(driver));
    return cvy_cuda_status(error, "find a GPU", why);
}

CONVOY_API const cvy_module convoy_module = {
    .abi = CVY_MODULE_ABI,
    .package_version = PACKAGE_VERSION,
    .open = open_module,
    .ops = &cvy_cuda_ops,
    .driver = &cvy_cuda_driver,
};
