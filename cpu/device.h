/* The device table for the CPU. */
#ifndef CVY_CPU_DEVICE_H
#define CVY_CPU_DEVICE_H

#include <time.h>

#include "core/device.h"

extern const cvy_device_ops cvy_cpu_ops;

/* Seconds on a steady clock. */
static inline double cvy_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif
