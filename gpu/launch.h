/* A kernel with its launch shape: what a GPU solver keeps in a plan, runs and describes. */
#ifndef CVY_GPU_LAUNCH_H
#define CVY_GPU_LAUNCH_H

#include "core/solver.h"
#include "gpu/driver.h"

enum { CVY_KERNEL_NAME_SIZE = 64 };

typedef struct cvy_call {
    char name[CVY_KERNEL_NAME_SIZE];
    cvy_kernel kernel;
    uint32_t spread_bytes; /* of shared memory that a launch asks for, if more than it needs */
    cvy_launch launch;     /* the solver's to fill in; a grid size of 0 means 1 */
} cvy_call;

/* Sets the name and the kernel, and leaves the launch alone. On a GPU that is only described
 * (device is NULL) it succeeds, and takes the kernel to use `nominal_registers`. */
convoy_status cvy_call_find(cvy_call *call, const cvy_device *device, int nominal_registers,
                            cvy_reason *why, const char *name_format, ...) CVY_PRINTF(5);

/* After cvy_call_find(), for a launch that starts early. Such blocks crowd onto the multiprocessors
 * that the previous kernel left idle. So a grid of a few blocks for each multiprocessor asks for
 * enough shared memory that no more fit. Clusters need the slack, and are left alone. */
void cvy_call_spread(cvy_call *call, const cvy_gpu *gpu);

/* parameter points to the struct that is the kernel's one parameter. */
convoy_status cvy_call_launch(const cvy_call *call, const cvy_device *device, const void *parameter,
                              void *stream, cvy_reason *why);

/* Appends the call to a description. */
void cvy_call_describe(const cvy_call *call, cvy_description *description);

#endif
