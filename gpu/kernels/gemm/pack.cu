/* Packs weights for the tensor-core products. */
#include "gpu/kernels/gemm/index.cuh"

namespace gemm
{

CVY_DEVICE uint32_t operand_of(uint32_t whole, int parts, int part)
{
    if (parts == 1)
        return cvy_round_to_finite_tf32(whole);
    return part == 0 ? high_part(whole) : cvy_round_to_tf32(low_part(whole, high_part(whole)));
}

/* A transposed layer's term j meets phase r at the tap that lies (taps - 1 - j) * stride + r into
 * the dilated kernel, if there is one. Without a stride that is the flipped kernel. */
CVY_DEVICE uint32_t weight_bits(const cvy_product_pack &job, int64_t group, int term_number,
                                int column_number, int part)
{
    const cvy_problem &p = job.problem;
    const cvy_side &terms = job.product.terms, &columns = job.product.columns;
    const digits term(terms, term_number), column(columns, column_number);
    if (!term.present || !column.present)
        return 0;
    const uint32_t no_tap = p.dtype == CONVOY_F32 ? NO_TAP<float> : NO_TAP<cvy_f16>;
    int64_t at = p.w.origin + group * p.w.group + term.channel(terms) * p.w.in +
                 column.channel(columns) * p.w.out;
    CVY_UNROLL
    for (int a = 0; a < CVY_AXES; a++) {
        int tap = term.along(terms, a);
        const int stride = (int)p.stride[a], dilation = (int)p.dilation[a];
        if (p.op == CONVOY_OP_TRANSPOSED && stride == 1) {
            tap = (int)p.kernel[a] - 1 - tap;
        } else if (p.op == CONVOY_OP_TRANSPOSED) {
            const int last = ((int)p.kernel[a] - 1) * dilation;
            const int position = (last / stride - tap) * stride + column.along(columns, a);
            if (position > last || position % dilation != 0)
                return no_tap;
            tap = position / dilation;
        }
        at += tap * p.w.axis[a];
    }
    const uint32_t bits = p.dtype == CONVOY_F32
                              ? operand_of(((const uint32_t *)job.w)[at], job.parts, part)
                              : ((const uint16_t *)job.w)[at];
    return bits == no_tap ? 0 : bits;
}

__global__ void pack(CVY_PARAMETER cvy_product_pack job)
{
    const cvy_product &p = job.product;
    const int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= job.words)
        return;
    const int word = i / 32 % 8 * 4 + i % 4, in_word = job.problem.dtype == CONVOY_F32 ? 1 : 2;
    int rest = (int)(i / 256);
    const int part = rest % job.parts;
    rest /= job.parts;
    const int column = rest % (p.width / 8) * 8 + i / 4 % 8;
    rest /= p.width / 8;

    const int term = (rest % p.chunks * (CVY_CHUNK_BYTES / 4) + word) * in_word;
    uint32_t bits = 0;
    for (int j = 0; j < in_word; j++)
        bits |= weight_bits(job, rest / p.chunks, term + j, column, part) << 16 * j;
    job.packed[i] = bits;
}

CVY_KERNEL("product.pack", CVY_SM_80, pack);

} // namespace gemm
