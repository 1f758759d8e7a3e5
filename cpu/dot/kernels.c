/* The list of dot-product kernels. */
#include "core/arith.h"
#include "cpu/dot/kernel.h"
#include "cpu/isa.h"

CVY_ISA_DECLARE(cvy_dot_kernel, cvy_dot_s16);
extern const cvy_dot_kernel cvy_dot_avx_vnni, cvy_dot_avx512_vnni, cvy_dot_avx512_vnni_s16;
extern const cvy_dot_kernel cvy_dot_avx512_bf16, cvy_dot_amx_int8, cvy_dot_amx_bf16;

const cvy_dot_kernel *cvy_dot_kernel_at(const cvy_cpu *cpu, int index)
{
    const cvy_dot_kernel *const kernels[] = {
        CVY_ISA_PICK(cvy_dot_s16, cpu->isa),
#if defined(__x86_64__) && !defined(CVY_EMULATED_AVX512)
        &cvy_dot_avx_vnni,
        &cvy_dot_avx512_vnni,
        &cvy_dot_avx512_vnni_s16,
        &cvy_dot_avx512_bf16,
        &cvy_dot_amx_int8,
        &cvy_dot_amx_bf16,
#endif
    };
    for (int i = 0; i < CVY_COUNT(kernels); i++)
        if (!(kernels[i]->features & ~cpu->features) && index-- == 0)
            return kernels[i];
    return NULL;
}
