/* mma.sync and its loads, for sm_80 and later. */
#ifndef CVY_GPU_COMMON_MMA_CUH
#define CVY_GPU_COMMON_MMA_CUH

#include "gpu/common/element.cuh"

/* Four matrices of 8 rows of 16 bytes. Lane 8m + r gives the address of row r of matrix m. */
template <bool TRANSPOSED> CVY_DEVICE void cvy_load_matrices(uint32_t *v, uint32_t row)
{
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
                     : "r"(row));
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
                     : "r"(row));
}

/* d[4] += a * b, for 16 rows, 8 columns and 32 bytes of terms. float means TF32. */
template <typename T>
CVY_DEVICE void cvy_mma(float *d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

#define CVY_DEFINE_MMA(T, shape, type)                                                             \
    template <>                                                                                    \
    CVY_DEVICE void cvy_mma<T>(float *d, const uint32_t(&a)[4], uint32_t b0, uint32_t b1)          \
    {                                                                                              \
        asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 {%0, %1, %2, %3},"       \
            "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                        \
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                       \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                       \
    }

CVY_DEFINE_MMA(float, "m16n8k8", "tf32")
CVY_DEFINE_MMA(cvy_f16, "m16n8k16", "f16")
CVY_DEFINE_MMA(cvy_bf16, "m16n8k16", "bf16")

#endif
