/* Names for what is compiled once for each instruction set, and the choice among them. */
#ifndef CVY_CPU_ISA_H
#define CVY_CPU_ISA_H

#if defined(__x86_64__)
#include <cpuid.h>
#include <stdbool.h>
#endif

#include "convoy.h"

/* A cache line, whatever the instruction set. */
enum { CVY_LINE_BYTES = 64, CVY_LINE_FLOATS = 16 };

/* In a microkernel file, CVY_ISA_NAME(cvy_foo) is cvy_foo_avx512, cvy_foo_avx2 or cvy_foo_generic.
 */
#if defined(CVY_BUILD_AVX512)
#define CVY_ISA_NAME(name) name##_avx512
#elif defined(CVY_BUILD_AVX2)
#define CVY_ISA_NAME(name) name##_avx2
#else
#define CVY_ISA_NAME(name) name##_generic
#endif

/* Elsewhere, CVY_ISA_DECLARE declares such a table and CVY_ISA_PICK gives its address. */
#if defined(__x86_64__)
#define CVY_ISA_DECLARE(type, name) extern const type name##_generic, name##_avx2, name##_avx512
#define CVY_ISA_PICK(name, isa)                                                                    \
    ((isa) == CONVOY_ISA_AVX512 ? &name##_avx512                                                   \
     : (isa) == CONVOY_ISA_AVX2 ? &name##_avx2                                                     \
                                : &name##_generic)
#else
#define CVY_ISA_DECLARE(type, name) extern const type name##_generic
#define CVY_ISA_PICK(name, isa) ((void)(isa), &name##_generic)
#endif

#if defined(__x86_64__)
/* A virtual machine can hide F16C alone. Clang's __builtin_cpu_supports knows it only from 19. */
static inline bool cvy_has_f16c(void)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}
#endif

/* The best instruction set that this processor and its operating system support. */
static inline convoy_isa cvy_best_isa(void)
{
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !cvy_has_f16c())
        return CONVOY_ISA_GENERIC;
#if defined(CVY_EMULATED_AVX512)
    return CONVOY_ISA_AVX512;
#endif
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
        return CONVOY_ISA_AVX512;
    return CONVOY_ISA_AVX2;
#else
    return CONVOY_ISA_GENERIC;
#endif
}

#endif
