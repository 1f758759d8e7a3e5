/* The one table that each loadable module exports, under the name CVY_MODULE_SYMBOL. */
#ifndef CVY_CORE_MODULE_H
#define CVY_CORE_MODULE_H

#include "core/solver.h"

#define CVY_MODULE_SYMBOL "convoy_module"

/* A module is loaded only by the library of the same build: this changes with the contracts. */
#define CVY_MODULE_ABI                                                                             \
    ((uint64_t)sizeof(cvy_plan) << 40 | (uint64_t)sizeof(cvy_module) << 24 |                       \
     (uint64_t)sizeof(cvy_device_ops) << 8 | 1)

typedef struct cvy_module {
    uint64_t abi;
    const char *package_version;
    /* Called once after loading. Checks that the module can work here, and writes the version of
     * what it wraps, such as "oneDNN 3.13.4". */
    convoy_status (*open)(char *version, size_t capacity, cvy_reason *why);
    const cvy_solver *solver;        /* oneDNN and cuDNN */
    const cvy_device_ops *ops;       /* CUDA */
    const struct cvy_driver *driver; /* CUDA */
} cvy_module;

#endif
