/* What the vendor modules, the checks and the benchmarks need from a CPU or a GPU. */
#ifndef CVY_CORE_DEVICE_H
#define CVY_CORE_DEVICE_H

#include "core/problem.h"

typedef struct cvy_device cvy_device;

typedef enum cvy_direction { CVY_TO_DEVICE, CVY_TO_HOST, CVY_WITHIN_DEVICE } cvy_direction;

/* Queues work on a stream. */
typedef convoy_status (*cvy_work)(void *argument, void *stream, cvy_reason *why);

/* No call changes the caller's current CUDA device. A CPU ignores streams. */
typedef struct cvy_device_ops {
    /* Aligned to 256 bytes; 0 bytes give NULL. */
    convoy_status (*allocate)(const cvy_device *d, size_t bytes, void **memory, cvy_reason *why);
    void (*release)(const cvy_device *d, void *memory);
    convoy_status (*copy)(const cvy_device *d, void *to, const void *from, size_t bytes,
                          cvy_direction direction, void *stream, cvy_reason *why);
    convoy_status (*fill)(const cvy_device *d, void *to, int byte, size_t bytes, void *stream,
                          cvy_reason *why);
    convoy_status (*synchronize)(const cvy_device *d, void *stream, cvy_reason *why);
    const struct cvy_tensor_ops *tensor; /* core/tensor_ops.h */

    /* Records `repeats` calls of work, as a CUDA graph on a GPU. The argument must outlive it. */
    convoy_status (*capture)(const cvy_device *d, cvy_work work, void *argument, int repeats,
                             void **recording, cvy_reason *why);
    /* Plays a recording once, waits, and gives the time that all its repeats took. */
    convoy_status (*replay)(const cvy_device *d, void *recording, double *seconds, cvy_reason *why);
    void (*discard)(const cvy_device *d, void *recording);
} cvy_device_ops;

/* A caller's pool, or OpenMP where parallel_for is NULL. */
typedef struct cvy_pool {
    convoy_parallel_for parallel_for;
    void *argument;
    int threads;
} cvy_pool;

struct cvy_device {
    convoy_device kind; /* CPU or CUDA */
    int index;
    const cvy_device_ops *ops;
    cvy_pool pool;                   /* CPU only */
    convoy_isa isa;                  /* CPU only */
    const struct cvy_driver *driver; /* CUDA only: gpu/driver.h */
};

#endif
