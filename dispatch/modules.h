/* Loads the CUDA, cuDNN and oneDNN modules on first need. They stay for the life of the process. */
#ifndef CVY_DISPATCH_MODULES_H
#define CVY_DISPATCH_MODULES_H

#include "core/module.h"

typedef enum cvy_module_id {
    CVY_MODULE_CUDA,
    CVY_MODULE_CUDNN,
    CVY_MODULE_ONEDNN,
    CVY_MODULE_COUNT
} cvy_module_id;

static inline cvy_module_id cvy_vendor_of(convoy_device device)
{
    return device == CONVOY_DEVICE_CPU ? CVY_MODULE_ONEDNN : CVY_MODULE_CUDNN;
}

const char *cvy_module_name(cvy_module_id id);

/* NULL, with the reason, where the module is absent or cannot work here. */
const cvy_module *cvy_module_load(cvy_module_id id, cvy_reason *why);

/* Of what a module wraps; loads it. Empty where it does not load. */
const char *cvy_module_version(cvy_module_id id);

#endif
