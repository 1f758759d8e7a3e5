/* The driver table: GPUs as plain data, kernels by name, launches and tensor maps. */
#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "core/arith.h"
#include "gpu/common/module.h"
#include "gpu/common/registry.h"

static convoy_status count(int *gpus, cvy_reason *why)
{
    return cvy_cuda_status(cudaGetDeviceCount(gpus), "count the GPUs", why);
}

static convoy_status describe(int index, cvy_gpu *gpu, char bus_id[CVY_BUS_ID_SIZE],
                              cvy_reason *why)
{
    struct cudaDeviceProp p;
    int kilohertz = 0, memory_kilohertz = 0;
    cvy_visit asking = {0}; /* none of these needs a current device */
    CVY_STEP(&asking, cudaGetDeviceProperties(&p, index));
    CVY_STEP(&asking, cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, index));
    CVY_STEP(&asking, cudaDeviceGetAttribute(&memory_kilohertz, cudaDevAttrMemoryClockRate, index));
    CVY_STEP(&asking, cudaDeviceGetPCIBusId(bus_id, CVY_BUS_ID_SIZE, index));
    if (asking.error)
        return cvy_cuda_status(asking.error, "describe the GPU", why);
    *gpu = (cvy_gpu){
        .capability = 10 * p.major + p.minor,
        .multiprocessors = p.multiProcessorCount,
        .threads_per_sm = p.maxThreadsPerMultiProcessor,
        .blocks_per_sm = p.maxBlocksPerMultiProcessor,
        .registers_per_sm = p.regsPerMultiprocessor,
        .registers_per_block = p.regsPerBlock,
        .shared_per_sm = (int)p.sharedMemPerMultiprocessor,
        .shared_per_block = (int)cvy_max(p.sharedMemPerBlockOptin, p.sharedMemPerBlock),
        .shared_reserved = (int)p.reservedSharedMemPerBlock,
        .l2_bytes = p.l2CacheSize,
        .memory_bytes = (int64_t)p.totalGlobalMem,
        .hertz = kilohertz * 1e3,
        .memory_bytes_per_second = 2 * (memory_kilohertz * 1e3) * p.memoryBusWidth / 8,
    };
    snprintf(gpu->name, sizeof gpu->name, "%.*s", (int)sizeof gpu->name - 1, p.name);
    return CONVOY_OK;
}

/* A hash table, since a pass looks its kernel up at every launch. It is complete once the module
 * has loaded. The lock guards each kernel's `on`. */
static cvy_registration *kernels[128];
static pthread_mutex_t kernels_lock = PTHREAD_MUTEX_INITIALIZER;

static cvy_registration **bucket_of(const char *name)
{
    unsigned hash = 0;
    while (*name)
        hash = 31 * hash + (unsigned char)*name++;
    return &kernels[hash % CVY_COUNT(kernels)];
}

void cvy_register(cvy_registration *kernel)
{
    kernel->next = *bucket_of(kernel->name);
    *bucket_of(kernel->name) = kernel;
}

static const char *kernel_name(int index)
{
    for (int bucket = 0; bucket < CVY_COUNT(kernels); bucket++)
        for (const cvy_registration *k = kernels[bucket]; k; k = k->next)
            if (index-- == 0)
                return k->name;
    return NULL;
}

/* Loads a kernel on a GPU, and lets it use all the shared memory of a block. */
static convoy_status load(const cvy_registration *k, int index, cvy_kernel *kernel, cvy_reason *why)
{
    struct cudaFuncAttributes a = {0};
    int most_shared = 0;
    cvy_visit visit = cvy_visit_begin(index);
    CVY_STEP(&visit, cudaFuncGetAttributes(&a, k->function));
    /* Code for an older capability may run here, but then the kernel's body was left out. */
    const bool absent = visit.error == cudaErrorNoKernelImageForDevice ||
                        visit.error == cudaErrorInvalidDeviceFunction ||
                        (!visit.error && a.ptxVersion < (int)k->needs);
    CVY_STEP(&visit,
             cudaDeviceGetAttribute(&most_shared, cudaDevAttrMaxSharedMemoryPerBlockOptin, index));
    if (most_shared - (int)a.sharedSizeBytes > a.maxDynamicSharedSizeBytes)
        CVY_STEP(&visit,
                 cudaFuncSetAttribute(k->function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      most_shared - (int)a.sharedSizeBytes));
    const convoy_status status = cvy_visit_end(&visit, "load a kernel", why);
    if (absent)
        return cvy_fail(why, CONVOY_ERROR_DECLINED,
                        "kernel %s was not built for this GPU (see --with-cuda-archs)", k->name);
    *kernel = (cvy_kernel){.function = k->function,
                           .registers = a.numRegs,
                           .static_shared_bytes = (int)a.sharedSizeBytes,
                           .can_start_early = a.ptxVersion >= 90};
    return status;
}

static convoy_status find(const cvy_device *d, const char *name, cvy_kernel *kernel,
                          cvy_reason *why)
{
    cvy_registration *k = *bucket_of(name);
    while (k && strcmp(k->name, name) != 0)
        k = k->next;
    if (!k)
        return cvy_fail(why, CONVOY_ERROR_DECLINED,
                        "kernel %s is not in this build (see --with-cuda-archs)", name);
    if (d->index >= CVY_REMEMBERED_GPUS)
        return load(k, d->index, kernel, why);

    convoy_status status = CONVOY_OK;
    pthread_mutex_lock(&kernels_lock);
    if (k->on[d->index].function)
        *kernel = k->on[d->index];
    else if ((status = load(k, d->index, kernel, why)) == CONVOY_OK)
        k->on[d->index] = *kernel;
    pthread_mutex_unlock(&kernels_lock);
    return status;
}

static convoy_status launch_kernel(const cvy_device *d, const cvy_kernel *kernel,
                                   const cvy_launch *launch, const void *parameter, void *stream,
                                   cvy_reason *why)
{
    cudaLaunchAttribute attributes[2];
    cudaLaunchConfig_t config = {
        .gridDim = {cvy_max(launch->grid[0], 1), cvy_max(launch->grid[1], 1),
                    cvy_max(launch->grid[2], 1)},
        .blockDim = {launch->threads, 1, 1},
        .dynamicSmemBytes = launch->shared_bytes,
        .stream = stream,
        .attrs = attributes,
    };
    if (launch->cluster > 0)
        attributes[config.numAttrs++] = (cudaLaunchAttribute){
            .id = cudaLaunchAttributeClusterDimension, .val.clusterDim = {launch->cluster, 1, 1}};
    if (launch->start_early && kernel->can_start_early)
        attributes[config.numAttrs++] =
            (cudaLaunchAttribute){.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                  .val.programmaticStreamSerializationAllowed = 1};
    void *arguments[] = {(void *)parameter};
    cvy_visit visit = cvy_visit_begin(d->index);
    CVY_STEP(&visit, cudaLaunchKernelExC(&config, kernel->function, arguments));
    return cvy_visit_end(&visit, "launch a kernel", why);
}

static convoy_status resident_blocks(const cvy_device *d, const cvy_kernel *kernel,
                                     const cvy_launch *launch, int *blocks, cvy_reason *why)
{
    cvy_visit visit = cvy_visit_begin(d->index);
    CVY_STEP(&visit, cudaOccupancyMaxActiveBlocksPerMultiprocessor(
                         blocks, kernel->function, (int)launch->threads, launch->shared_bytes));
    return cvy_visit_end(&visit, "count resident blocks", why);
}

static __typeof__(cuTensorMapEncodeTiled) *encode_tiled;
static __typeof__(cuTensorMapEncodeIm2col) *encode_im2col;

static void find_encoders(void)
{
    encode_tiled = cvy_driver_function("cuTensorMapEncodeTiled");
    encode_im2col = cvy_driver_function("cuTensorMapEncodeIm2col");
}

static CUresult encode(const cvy_tensor_map_shape *s, CUtensorMap *map)
{
    const CUtensorMapDataType type = s->dtype == CONVOY_F16    ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                     : s->dtype == CONVOY_BF16 ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16
                                     : s->round_to_tf32        ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                                               : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    const CUtensorMapSwizzle swizzle = s->swizzle_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                       : s->swizzle_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                       : s->swizzle_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                                                : CU_TENSOR_MAP_SWIZZLE_NONE;
    if (s->im2col)
        return encode_im2col(map, type, (cuuint32_t)s->dims, (void *)s->base, s->size,
                             s->stride_bytes, s->lower, s->upper, s->box[0], s->box[1], s->step,
                             CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return encode_tiled(map, type, (cuuint32_t)s->dims, (void *)s->base, s->size, s->stride_bytes,
                        s->box, s->step, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static convoy_status encode_map(const cvy_device *d, const cvy_tensor_map_shape *shape,
                                cvy_tensor_map *map, cvy_reason *why)
{
    _Static_assert(sizeof(cvy_tensor_map) == sizeof(CUtensorMap), "a map is a CUtensorMap");
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_encoders);
    if (!encode_tiled || !encode_im2col)
        return cvy_fail(why, CONVOY_ERROR_DEVICE, "the NVIDIA driver has no tensor maps");

    cvy_visit visit = cvy_visit_begin(d->index);
    const CUresult result = encode(shape, (CUtensorMap *)map);
    const convoy_status status = cvy_visit_end(&visit, "encode a tensor map", why);
    if (status == CONVOY_OK && result != CUDA_SUCCESS)
        return cvy_fail(why, CONVOY_ERROR_DEVICE,
                        "CUDA refused a tensor map of %d axes (driver error %d)", shape->dims,
                        (int)result);
    return status;
}

const cvy_driver cvy_cuda_driver = {
    .count = count,
    .describe = describe,
    .find = find,
    .launch = launch_kernel,
    .encode_map = encode_map,
    .kernel_name = kernel_name,
    .resident_blocks = resident_blocks,
};
