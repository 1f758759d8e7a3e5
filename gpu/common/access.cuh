/* The loads, stores and asynchronous copies of all kernels. Addresses in shared memory are 32-bit.
 * Those under a predicate would each become a branch in C++, and a load would wait for the one
 * before it. */
#ifndef CVY_GPU_COMMON_ACCESS_CUH
#define CVY_GPU_COMMON_ACCESS_CUH

#include "gpu/common/element.cuh"

#define CVY_IF(operand) "{.reg .pred p; setp.ne.u32 p, " operand ", 0;"

/* Has the L2 cache fetch the rest of the line too. */
#if __CUDA_ARCH__ >= 750
#define CVY_WHOLE_LINE ".L2::128B"
#else
#define CVY_WHOLE_LINE ""
#endif

/* Writes zeros, and reads nothing, unless `missing` is 0. */
template <int BYTES>
CVY_DEVICE void cvy_copy_async(uint32_t to, const void *from, uint32_t missing = 0)
{
    if constexpr (BYTES == 16)
        asm volatile(CVY_IF("%2") "cp.async.cg.shared.global [%0], [%1], 16, p;}" ::"r"(to),
                     "l"(from), "r"(missing));
    else
        asm volatile(CVY_IF("%2") "cp.async.ca.shared.global [%0], [%1], %3, p;}" ::"r"(to),
                     "l"(from), "r"(missing), "n"(BYTES));
}

CVY_DEVICE void cvy_commit_copies()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int PENDING> CVY_DEVICE void cvy_await_copies()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

/* Arrives at an mbarrier once this thread's copies so far are complete. */
CVY_DEVICE void cvy_arrive_after_copies(uint32_t barrier)
{
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

/* An element of 2 or 4 bytes, or zero unless `missing` is 0. */
template <typename T> CVY_DEVICE uint32_t cvy_load_element(const T *from, uint32_t missing)
{
    uint32_t v;
    if constexpr (sizeof(T) == 2)
        asm volatile(CVY_IF("%2") "mov.b32 %0, 0; @!p ld.global.u16 %0, [%1];}"
                     : "=r"(v)
                     : "l"(from), "r"(missing));
    else
        asm volatile(CVY_IF("%2") "mov.b32 %0, 0; @!p ld.global.u32 %0, [%1];}"
                     : "=r"(v)
                     : "l"(from), "r"(missing));
    return v;
}

/* Not by ld.global.nc, which is only for memory that nothing writes while this kernel runs: the
 * kernel that makes the tensor may still be running when this one starts. */
template <int BYTES> CVY_DEVICE void cvy_load_global(uint32_t *v, const void *from)
{
    if constexpr (BYTES == 2)
        asm volatile("ld.global.u16 %0, [%1];" : "=r"(v[0]) : "l"(from));
    else if constexpr (BYTES == 4)
        asm volatile("ld.global.u32 %0, [%1];" : "=r"(v[0]) : "l"(from));
    else if constexpr (BYTES == 8)
        asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(v[0]), "=r"(v[1]) : "l"(from));
    else
        asm volatile("ld.global" CVY_WHOLE_LINE ".v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
                     : "l"(from));
}

/* 8 or 16 bytes. Leaves v as it is unless `missing` is 0. */
template <int BYTES>
CVY_DEVICE void cvy_load_global(uint32_t *v, const void *from, uint32_t missing)
{
    if constexpr (BYTES == 8)
        asm volatile(CVY_IF("%3") "@!p ld.global.v2.u32 {%0, %1}, [%2];}"
                     : "+r"(v[0]), "+r"(v[1])
                     : "l"(from), "r"(missing));
    else
        asm volatile(CVY_IF("%5") "@!p ld.global.v4.u32 {%0, %1, %2, %3}, [%4];}"
                     : "+r"(v[0]), "+r"(v[1]), "+r"(v[2]), "+r"(v[3])
                     : "l"(from), "r"(missing));
}

template <int BYTES> CVY_DEVICE void cvy_store_global(void *to, const uint32_t *v, uint32_t missing)
{
    if constexpr (BYTES == 2)
        asm volatile(CVY_IF("%1") "@!p st.global.u16 [%0], %2;}" ::"l"(to), "r"(missing),
                     "r"(v[0]));
    else if constexpr (BYTES == 4)
        asm volatile(CVY_IF("%1") "@!p st.global.u32 [%0], %2;}" ::"l"(to), "r"(missing),
                     "r"(v[0]));
    else if constexpr (BYTES == 8)
        asm volatile(CVY_IF("%1") "@!p st.global.v2.u32 [%0], {%2, %3};}" ::"l"(to), "r"(missing),
                     "r"(v[0]), "r"(v[1]));
    else
        asm volatile(CVY_IF("%1") "@!p st.global.v4.u32 [%0], {%2, %3, %4, %5};}" ::"l"(to),
                     "r"(missing), "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3]));
}

#undef CVY_IF
#undef CVY_WHOLE_LINE

template <int BYTES> CVY_DEVICE void cvy_load_shared(uint32_t *v, uint32_t from)
{
    if constexpr (BYTES == 2)
        asm volatile("ld.shared.u16 %0, [%1];" : "=r"(v[0]) : "r"(from));
    else if constexpr (BYTES == 4)
        asm volatile("ld.shared.u32 %0, [%1];" : "=r"(v[0]) : "r"(from));
    else if constexpr (BYTES == 8)
        asm volatile("ld.shared.v2.u32 {%0, %1}, [%2];" : "=r"(v[0]), "=r"(v[1]) : "r"(from));
    else
        asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
                     : "r"(from));
}

template <int BYTES> CVY_DEVICE void cvy_store_shared(uint32_t to, const uint32_t *v)
{
    if constexpr (BYTES == 2)
        asm volatile("st.shared.u16 [%0], %1;" ::"r"(to), "r"(v[0]));
    else if constexpr (BYTES == 4)
        asm volatile("st.shared.u32 [%0], %1;" ::"r"(to), "r"(v[0]));
    else
        asm volatile("st.shared.v2.u32 [%0], {%1, %2};" ::"r"(to), "r"(v[0]), "r"(v[1]));
}

template <int BYTES> CVY_DEVICE void cvy_store_word(uint32_t to, uint32_t word)
{
    cvy_store_shared<BYTES>(to, &word);
}

#if __CUDA_ARCH__ >= 900
/* The reverse of cvy_load_matrices(). */
template <bool TRANSPOSED> CVY_DEVICE void cvy_store_matrices(uint32_t row, const uint32_t *v)
{
    if constexpr (TRANSPOSED)
        asm volatile(
            "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
            "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3]));
    else
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                     "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3]));
}
#else
template <bool TRANSPOSED> CVY_DEVICE void cvy_store_matrices(uint32_t row, const uint32_t *v)
{
    CVY_UNROLL
    for (int m = 0; m < 4; m++) {
        uint32_t word = v[m];
        if constexpr (TRANSPOSED)
            asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
        cvy_store_shared<4>(
            __shfl_sync(~0u, row, 8 * m + threadIdx.x % 32 / 4) + threadIdx.x % 4 * 4, &word);
    }
}
#endif

/* base + offset in one instruction, if ptxas cannot see that `bytes` is a power of two. */
template <typename T> CVY_DEVICE T *cvy_step_to(T *base, int offset, int bytes)
{
    T *sum;
    asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(sum) : "r"(offset), "r"(bytes), "l"(base));
    return sum;
}

/* A value that the compiler must keep in a register, where it would rather work it out again from
 * special registers and parameters, whose latency a few warps cannot hide. */
CVY_DEVICE uint32_t cvy_kept(uint32_t value)
{
    return __shfl_sync(~0u, value, threadIdx.x);
}

#endif
