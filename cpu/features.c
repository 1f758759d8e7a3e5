/* Reads CPUID: compilers' __builtin_cpu_supports know these features only in recent versions. */
#include "cpu/features.h"

#if defined(__x86_64__) && defined(__linux__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { ARCH_REQUEST_PERMISSION = 0x1023, XSTATE_TILE_DATA = 18 };

unsigned cvy_cpu_features(convoy_isa isa)
{
    unsigned leaves, later = 0, ebx, ecx, edx, unused[3];
    if (isa < CONVOY_ISA_AVX2 || !__get_cpuid_count(7, 0, &leaves, &ebx, &ecx, &edx))
        return 0;
    if (leaves >= 1)
        __get_cpuid_count(7, 1, &later, &unused[0], &unused[1], &unused[2]);
    const unsigned narrow = later >> 4 & 1 ? CVY_AVX_VNNI : 0;
    if (isa < CONVOY_ISA_AVX512 || !__builtin_cpu_supports("avx512f"))
        return narrow;
    const bool tiles = edx >> 24 & 1;
    return narrow | (ecx >> 11 & 1 ? CVY_AVX512_VNNI : 0) | (later >> 5 & 1 ? CVY_AVX512_BF16 : 0) |
           (tiles && edx >> 25 & 1 ? CVY_AMX_INT8 : 0) |
           (tiles && edx >> 22 & 1 ? CVY_AMX_BF16 : 0);
}

bool cvy_request_tiles(void)
{
    return syscall(SYS_arch_prctl, ARCH_REQUEST_PERMISSION, XSTATE_TILE_DATA) == 0;
}
#else
unsigned cvy_cpu_features(convoy_isa isa)
{
    (void)isa;
    return 0;
}

bool cvy_request_tiles(void)
{
    return false;
}
#endif
