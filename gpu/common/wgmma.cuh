/* wgmma with both operands in shared memory, for each width in use. */
#ifndef CVY_GPU_COMMON_WGMMA_CUH
#define CVY_GPU_COMMON_WGMMA_CUH

#include "gpu/common/element.cuh"

/* A fence, its wgmmas and their commit must share a basic block, or ptxas serialises them. */
CVY_DEVICE void cvy_wgmma_fence()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

CVY_DEVICE void cvy_wgmma_commit()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING> CVY_DEVICE void cvy_wgmma_wait()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

/* Stops the compiler from moving uses of accumulators across a wait. */
template <int COUNT> CVY_DEVICE void cvy_pin(float (&d)[COUNT])
{
    CVY_UNROLL
    for (int i = 0; i < COUNT; i++)
        asm volatile("" : "+f"(d[i])::"memory");
}

/* A matrix whose rows hold 32 bytes of the summed axis. Adding n to `low` moves it by 16 n bytes,
 * which works under a swizzle too: that follows the address bits. */
struct cvy_matrix {
    uint32_t low, high;

    CVY_DEVICE cvy_matrix operator+(uint32_t units) const { return {low + units, high}; }
    CVY_DEVICE uint64_t descriptor() const { return low | (uint64_t)high << 32; }
};

/* Stored as [row / 8][half of the 32 bytes][8 rows][16 bytes]. */
CVY_DEVICE cvy_matrix cvy_tiled_matrix(uint32_t address)
{
    return {(address & 0x3ffff) >> 4 | 8 << 16, 16};
}

/* Stored as rows of 32, 64 or 128 bytes, under the swizzle of that width. */
CVY_DEVICE cvy_matrix cvy_swizzled_matrix(uint32_t address, uint32_t row_bytes)
{
    const uint32_t mode = 3 - row_bytes / 64;
    return {(address & 0x3ffff) >> 4 | 1 << 16, row_bytes / 2 | mode << 30};
}

/* d[N / 2] = a * b, plus d if `accumulate`. a has 64 rows and b has N. float means TF32. */
template <typename T, int N>
CVY_DEVICE void cvy_wgmma(float *d, cvy_matrix a, cvy_matrix b, int accumulate);

/* PTX wants every accumulator named. These list all but the first, for each width. */
// clang-format off
#define CVY_SUMS_16(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7)
#define CVY_SUMS_32(X) CVY_SUMS_16(X) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)
#define CVY_SUMS_48(X) CVY_SUMS_32(X) X(16) X(17) X(18) X(19) X(20) X(21) X(22) X(23)
#define CVY_SUMS_64(X) CVY_SUMS_48(X) X(24) X(25) X(26) X(27) X(28) X(29) X(30) X(31)
#define CVY_SUMS_88(X) CVY_SUMS_64(X) X(32) X(33) X(34) X(35) X(36) X(37) X(38) X(39) X(40) X(41) \
    X(42) X(43)
#define CVY_SUMS_96(X) CVY_SUMS_88(X) X(44) X(45) X(46) X(47)
#define CVY_SUMS_112(X) CVY_SUMS_96(X) X(48) X(49) X(50) X(51) X(52) X(53) X(54) X(55)
#define CVY_SUMS_128(X) CVY_SUMS_112(X) X(56) X(57) X(58) X(59) X(60) X(61) X(62) X(63)
#define CVY_SUMS_144(X) CVY_SUMS_128(X) X(64) X(65) X(66) X(67) X(68) X(69) X(70) X(71)
#define CVY_SUMS_168(X) CVY_SUMS_144(X) X(72) X(73) X(74) X(75) X(76) X(77) X(78) X(79) X(80) \
    X(81) X(82) X(83)
#define CVY_SUMS_176(X) CVY_SUMS_168(X) X(84) X(85) X(86) X(87)
#define CVY_SUMS_200(X) CVY_SUMS_176(X) X(88) X(89) X(90) X(91) X(92) X(93) X(94) X(95) X(96) \
    X(97) X(98) X(99)
#define CVY_SUM_NAME(i) ", %" #i
#define CVY_SUM_OPERAND(i) , "+f"(d[i])

/* The last three arguments number the operands that follow the accumulators. */
#define CVY_DEFINE_WGMMA(T, types, tail, N, at_a, at_b, at_flag) \
    template <> \
    CVY_DEVICE void cvy_wgmma<T, N>(float *d, cvy_matrix a, cvy_matrix b, int accumulate) \
    { \
        asm volatile("{.reg .pred p; setp.ne.b32 p, %" #at_flag ", 0;" \
                     "wgmma.mma_async.sync.aligned.m64n" #N types \
                     " {%0" CVY_SUMS_##N(CVY_SUM_NAME) "}, %" #at_a ", %" #at_b \
                     ", p, 1, 1" tail ";}" \
                     : "+f"(d[0]) CVY_SUMS_##N(CVY_SUM_OPERAND) \
                     : "l"(a.descriptor()), "l"(b.descriptor()), "r"(accumulate)); \
    }
#define CVY_DEFINE_WIDTH(...) \
    CVY_DEFINE_WGMMA(float, "k8.f32.tf32.tf32", "", __VA_ARGS__) \
    CVY_DEFINE_WGMMA(cvy_f16, "k16.f32.f16.f16", ", 0, 0", __VA_ARGS__) \
    CVY_DEFINE_WGMMA(cvy_bf16, "k16.f32.bf16.bf16", ", 0, 0", __VA_ARGS__)

CVY_DEFINE_WIDTH(16, 8, 9, 10)
CVY_DEFINE_WIDTH(32, 16, 17, 18)
CVY_DEFINE_WIDTH(48, 24, 25, 26)
CVY_DEFINE_WIDTH(64, 32, 33, 34)
CVY_DEFINE_WIDTH(88, 44, 45, 46)
CVY_DEFINE_WIDTH(96, 48, 49, 50)
CVY_DEFINE_WIDTH(112, 56, 57, 58)
CVY_DEFINE_WIDTH(128, 64, 65, 66)
CVY_DEFINE_WIDTH(144, 72, 73, 74)
CVY_DEFINE_WIDTH(168, 84, 85, 86)
CVY_DEFINE_WIDTH(176, 88, 89, 90)
CVY_DEFINE_WIDTH(200, 100, 101, 102)
// clang-format on

#endif
