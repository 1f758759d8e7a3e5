/* What the CUDA module offers to the GPU solvers, which are plain C inside the library. A solver
 * finds a kernel by name, fills in the struct that is its one parameter, and launches it. */
#ifndef CVY_GPU_DRIVER_H
#define CVY_GPU_DRIVER_H

#include "core/device.h"
#include "core/machine.h"

typedef struct cvy_kernel {
    const void *function;
    int registers, static_shared_bytes;
    bool can_start_early; /* this GPU and this code honour cvy_launch.start_early */
} cvy_kernel;

/* An element type as the names of kernels spell it. */
static inline const char *cvy_kernel_type(convoy_dtype dtype)
{
    return dtype == CONVOY_F32 ? "f32" : dtype == CONVOY_F16 ? "f16" : "bf16";
}

typedef struct cvy_launch {
    uint32_t grid[3], threads; /* a grid size of 0 means 1 */
    uint32_t shared_bytes;     /* dynamic */
    uint32_t cluster;          /* blocks along grid[0]; 0 for no cluster */
    /* The blocks may start while the stream's previous kernel ends, which hides the launch. Each
     * thread must call cvy_await_previous() before it touches global memory. */
    bool start_early;
} cvy_launch;

/* The arguments of cuTensorMapEncodeTiled and cuTensorMapEncodeIm2col, innermost axis first. */
typedef struct cvy_tensor_map_shape {
    bool im2col;
    bool round_to_tf32;
    convoy_dtype dtype;
    int dims, swizzle_bytes; /* 0, 32, 64 or 128 */
    const void *base;
    uint64_t size[5], stride_bytes[4];
    uint32_t step[5];
    uint32_t box[5];        /* im2col: channels of a pixel, then pixels */
    int lower[3], upper[3]; /* im2col */
} cvy_tensor_map_shape;

/* A CUtensorMap. */
typedef struct __attribute__((aligned(128))) cvy_tensor_map {
    uint64_t opaque[16];
} cvy_tensor_map;

enum { CVY_BUS_ID_SIZE = 16 };

typedef struct cvy_driver {
    convoy_status (*count)(int *gpus, cvy_reason *why);
    /* Fills in everything but the nominal flops, which cvy_gpu_rate() derives. */
    convoy_status (*describe)(int index, cvy_gpu *gpu, char bus_id[CVY_BUS_ID_SIZE],
                              cvy_reason *why);
    /* Quick after the first time. The kernel may then use all the shared memory of a block.
     * CONVOY_ERROR_DECLINED where the module holds no code of that name for this GPU. */
    convoy_status (*find)(const cvy_device *d, const char *name, cvy_kernel *kernel,
                          cvy_reason *why);
    convoy_status (*launch)(const cvy_device *d, const cvy_kernel *kernel, const cvy_launch *launch,
                            const void *parameter, void *stream, cvy_reason *why);
    convoy_status (*encode_map)(const cvy_device *d, const cvy_tensor_map_shape *shape,
                                cvy_tensor_map *map, cvy_reason *why);
    /* For tests: the names that find() knows, NULL past the last, and the CUDA runtime's own count
     * of the blocks that fit a multiprocessor. */
    const char *(*kernel_name)(int index);
    convoy_status (*resident_blocks)(const cvy_device *d, const cvy_kernel *kernel,
                                     const cvy_launch *launch, int *blocks, cvy_reason *why);
} cvy_driver;

#endif
