/* The way home is by the driver. cudaSetDevice() would create a context on the GPU that it returns
 * to, and a thread that has none counts as being on GPU 0. */
#include "gpu/common/visit.h"

#include <dlfcn.h>
#include <pthread.h>

static pthread_once_t driver_once = PTHREAD_ONCE_INIT;
static void *driver;
static __typeof__(cuCtxGetCurrent) *get_context;
static __typeof__(cuCtxSetCurrent) *set_context;

static void open_driver(void)
{
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    get_context = driver ? dlsym(driver, "cuCtxGetCurrent") : NULL;
    set_context = driver ? dlsym(driver, "cuCtxSetCurrent") : NULL;
}

void *cvy_driver_function(const char *name)
{
    pthread_once(&driver_once, open_driver);
    return driver ? dlsym(driver, name) : NULL;
}

convoy_status cvy_cuda_status(cudaError_t error, const char *doing, cvy_reason *why)
{
    if (error == cudaSuccess)
        return CONVOY_OK;
    (void)cudaGetLastError();
    return cvy_fail(why,
                    error == cudaErrorMemoryAllocation ? CONVOY_ERROR_MEMORY : CONVOY_ERROR_DEVICE,
                    "CUDA could not %s: %s", doing, cudaGetErrorString(error));
}

cvy_visit cvy_visit_begin(int index)
{
    pthread_once(&driver_once, open_driver);
    if (!get_context || !set_context)
        return (cvy_visit){.error = cudaErrorInsufficientDriver};
    cvy_visit visit = {0};
    int current = -1;
    if (get_context(&visit.home) == CUDA_SUCCESS && visit.home)
        CVY_STEP(&visit, cudaGetDevice(&current));
    visit.away = current != index && CVY_STEP(&visit, cudaSetDevice(index)) == cudaSuccess;
    return visit;
}

convoy_status cvy_visit_end(const cvy_visit *visit, const char *doing, cvy_reason *why)
{
    const bool lost = visit->away && set_context(visit->home) != CUDA_SUCCESS;
    return cvy_cuda_status(lost && !visit->error ? cudaErrorDeviceUninitialized : visit->error,
                           doing, why);
}
