/* The module's kernels by name. Each .cu file adds its own with CVY_KERNEL as the module loads. */
#ifndef CVY_GPU_COMMON_REGISTRY_H
#define CVY_GPU_COMMON_REGISTRY_H

#include "gpu/driver.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The compute capability that a kernel needs. */
typedef enum cvy_needs {
    CVY_SM_ANY = 0,
    CVY_SM_80 = 80, /* or later; its body stands within #if __CUDA_ARCH__ >= 800 */
    CVY_SM_90A = 90 /* exactly; its file is among the hopper_sources */
} cvy_needs;

enum { CVY_REMEMBERED_GPUS = 16 };

typedef struct cvy_registration {
    const char *name;
    cvy_needs needs;
    const void *function;
    struct cvy_registration *next;
    cvy_kernel on[CVY_REMEMBERED_GPUS]; /* once it is loaded there */
} cvy_registration;

void cvy_register(cvy_registration *kernel);

#ifdef __cplusplus
}

struct cvy_registrar : cvy_registration {
    template <typename Parameter>
    cvy_registrar(const char *kernel_name, cvy_needs kernel_needs, void (*kernel)(Parameter))
        : cvy_registration{kernel_name, kernel_needs, (const void *)kernel, nullptr, {}}
    {
        cvy_register(this);
    }
};

#define CVY_PASTE_TOKENS(a, b) a##b
#define CVY_PASTE(a, b) CVY_PASTE_TOKENS(a, b)

/* At file scope: CVY_KERNEL("pool.f32", CVY_SM_ANY, pool<float, 4>); */
#define CVY_KERNEL(name, needs, ...)                                                               \
    static cvy_registrar CVY_PASTE(registrar_, __COUNTER__)(name, needs, __VA_ARGS__)
#endif

#endif
