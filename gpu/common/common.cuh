/* What every kernel uses: registration, division by run-time constants, and early starts. */
#ifndef CVY_GPU_COMMON_COMMON_CUH
#define CVY_GPU_COMMON_COMMON_CUH

#include <stdint.h>

#include "gpu/common/registry.h"
#include "gpu/divider.h"

#define CVY_DEVICE __device__ __forceinline__
#define CVY_UNROLL _Pragma("unroll")
#define CVY_NO_UNROLL _Pragma("unroll 1")

/* Lets a kernel index its parameter, or take its address, without a copy in local memory. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define CVY_PARAMETER const
#else
#define CVY_PARAMETER const __grid_constant__
#endif

/* Both take 0 <= n < 2^31. */
CVY_DEVICE int cvy_divide(int n, const cvy_divider &d)
{
    return (int)((__umulhi((uint32_t)n, d.multiplier) + (uint32_t)n) >> d.shift);
}

/* Replaces n by the quotient and returns the remainder. */
CVY_DEVICE int cvy_take(int &n, const cvy_divider &d)
{
    const int quotient = cvy_divide(n, d), remainder = n - quotient * (int)d.value;
    n = quotient;
    return remainder;
}

CVY_DEVICE uint32_t cvy_shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* The shuffle keeps the compiler from reading a special register anew before every loop. */
CVY_DEVICE uint32_t cvy_dynamic_memory()
{
    extern __shared__ uint4 cvy_block_memory[];
    return __shfl_sync(~0u, cvy_shared_address(cvy_block_memory), 0);
}

/* Under cvy_launch.start_early, waits until the stream's previous kernel has ended and its writes
 * are visible. */
CVY_DEVICE void cvy_await_previous()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Once every block has called this or ended, the stream's next kernel may start early. */
CVY_DEVICE void cvy_admit_next()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#endif
