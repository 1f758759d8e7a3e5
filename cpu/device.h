/* The device table for the CPU. */
#ifndef CVY_CPU_DEVICE_H
#define CVY_CPU_DEVICE_H

#include "core/device.h"

extern const cvy_device_ops cvy_cpu_ops;

/* Seconds on a steady clock. */
double cvy_now(void);

#endif
