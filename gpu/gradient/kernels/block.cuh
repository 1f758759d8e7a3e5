/* What the warps of a tensor-core block share: its place in the problem, and its shared memory. */
#ifndef CVY_GPU_GRADIENT_KERNELS_BLOCK_CUH
#define CVY_GPU_GRADIENT_KERNELS_BLOCK_CUH

#include "gpu/common/element.cuh"
#include "gpu/gradient/kernels/product.h"

namespace gradient
{

constexpr int AXES = CVY_DW_AXES, INNER = CVY_DW_INNER, A = CVY_DW_A, B = CVY_DW_B;
constexpr int CONSUMER_WARPS = 4 * CVY_DW_CONSUMERS, UNIT = CVY_DW_UNIT, BOXES_AHEAD = 4;

struct slot {
    uint32_t offset; /* of its channel and folded tap */
    uint32_t tap;    /* that tap's bit; 0 for a slot that holds nothing */
};

/* The items follow it, and then the stages. */
struct control {
    alignas(16) slot slots[CVY_DW_OPERANDS][CVY_DW_MOST_SLOTS];
    float bias[CVY_DW_MOST_SLOTS / 8][32]; /* each lane's sum, for each eight channels */
    /* Each producer warp's bounds of its next boxes, for each operand. */
    uint4 limits[CVY_DW_WGMMA_PRODUCERS][BOXES_AHEAD * CVY_DW_OPERANDS];
    uint32_t offsets[CVY_DW_WGMMA_PRODUCERS][BOXES_AHEAD * CVY_DW_OPERANDS];
    uint64_t full[CVY_DW_MOST_STAGES], empty[CVY_DW_MOST_STAGES];
    alignas(16) int origin[CVY_DW_OPERANDS][AXES]; /* of box 0 */
    int first_channel[CVY_DW_OPERANDS];
    int large[CVY_DW_MOST_STAGES][CVY_DW_OPERANDS]; /* the latest box with a LARGE value */
    int sums_bias;
};

/* Two bf16 parts stand for TF32, in three products. The fourth, of the low parts, would only keep
 * integers exact, which have a low part from this size on. So it is taken where both operands of
 * a stage hold such a value. */
constexpr float LARGE = 256;

static_assert(sizeof(control) + CVY_DW_STAGE_ALIGNMENT <= CVY_DW_CONTROL_BYTES, "");

CVY_DEVICE control &shared_control()
{
    extern __shared__ uint4 cvy_block_memory[];
    return *(control *)cvy_block_memory;
}

/* Once the block is set up. */
struct block {
    int slice, first_box, end_box, first_channel[CVY_DW_OPERANDS];
    bool sums_bias;
    uint32_t stages;

    CVY_DEVICE block(const cvy_dw_product_run &p)
        : slice(cvy_divide(blockIdx.x, p.tiles)), first_box(slice * p.walk.per_slice),
          end_box(min(first_box + p.walk.per_slice, p.walk.count)),
          first_channel{__shfl_sync(~0u, shared_control().first_channel[A], 0),
                        __shfl_sync(~0u, shared_control().first_channel[B], 0)},
          sums_bias(__shfl_sync(~0u, shared_control().sums_bias, 0)),
          stages((cvy_dynamic_memory() + p.stage_offset) & ~(CVY_DW_STAGE_ALIGNMENT - 1u))
    {
    }
};

/* By all threads; a barrier must follow. */
CVY_DEVICE void set_up(const cvy_dw_product_run &p, int threads)
{
    control &c = shared_control();
    int tile = blockIdx.x;
    tile = p.first_tile + cvy_take(tile, p.tiles);
    int tap_tile[AXES], channel_tile[CVY_DW_OPERANDS], others = 0;
    CVY_UNROLL
    for (int a = INNER; a >= 0; a--)
        others |= tap_tile[a] = a ? cvy_take(tile, p.tap_tiles[a]) : 0;
    others |= channel_tile[B] = cvy_take(tile, p.channel_tiles[B]);
    channel_tile[A] = cvy_take(tile, p.channel_tiles[A]);
    CVY_UNROLL
    for (int o = 0; o < CVY_DW_OPERANDS; o++) {
        const cvy_dw_operand &of = p.operand[o];
        const int first = tile * of.group_pitch + channel_tile[o] * of.tile_pitch;
        if (threadIdx.x == 0) {
            CVY_UNROLL
            for (int a = 0; a < AXES; a++)
                c.origin[o][a] = of.first[a] + tap_tile[a] * of.tap_advance[a];
            c.first_channel[o] = first;
            c.sums_bias = p.bias_sums && others == 0;
        }
        if (const int i = threadIdx.x; i < CVY_DW_MOST_SLOTS) {
            int channel =
                first + (i >> of.width_bits) * of.pitch + (i & ((1 << of.width_bits) - 1));
            const bool live = i < of.slots && channel < of.channels;
            const int tap = cvy_take(channel, of.fold);
            c.slots[o][i] = {channel * of.channel_stride + tap * of.stride[INNER],
                             (uint32_t)live << tap};
        }
        if (threadIdx.x < CVY_DW_MOST_STAGES)
            c.large[threadIdx.x][o] = -1;
    }
    for (int i = threadIdx.x; i < CVY_DW_MOST_SLOTS * 4; i += threads)
        c.bias[i / 32][i % 32] = 0;
}

CVY_DEVICE uint32_t row_bytes(const cvy_dw_operand &of)
{
    return 2 << of.width_bits;
}

CVY_DEVICE uint32_t swizzled(const cvy_dw_operand &of, uint32_t address)
{
    return address ^ (address >> 3 & (row_bytes(of) - 16));
}

/* From a pixel's row in the first channel block to a slot. */
CVY_DEVICE uint32_t slot_bytes(const cvy_dw_operand &of, int slot)
{
    return (slot >> of.width_bits) * of.block_bytes + (2 * slot & (row_bytes(of) - 1));
}

/* The products that the parts of an f32 stage need, smallest first: bits 2i and 2i + 1 of `a` and
 * `b` name product i's parts. */
struct passes {
    int count;
    uint32_t a, b;
};

template <int PARTS> CVY_DEVICE passes passes_for(int stage, int box)
{
    if constexpr (PARTS == 3)
        return {6, 0b00'00'01'00'10'01, 0b00'01'00'10'00'01};
    if constexpr (PARTS == 2) {
        const int *large = shared_control().large[stage];
        const bool both = __shfl_sync(~0u, large[A] == box && large[B] == box, 0);
        return both ? passes{4, 0b00'00'01'01, 0b00'01'00'01} : passes{3, 0b00'00'01, 0b00'01'00};
    }
    return {1, 0, 0};
}

/* Adds a stage's values of a to the bias gradient. Each consumer warp has its own channels. An f32
 * has all three parts here, since no math lets dbias round its terms. */
template <typename H, int PARTS>
CVY_DEVICE void sum_bias(const cvy_dw_product_run &p, uint32_t stage, int warp)
{
    const cvy_dw_operand &of = p.operand[A];
    constexpr int LAST = PARTS == 1 ? 0 : 2;
    const int lane = threadIdx.x % 32;
    stage += p.bias_offset + lane % 8 * row_bytes(of) + (lane >> 3 & 1) * of.half_bytes;
    for (int chunk = warp; 8 * chunk < of.slots; chunk += CONSUMER_WARPS) {
        const uint32_t first = stage + slot_bytes(of, 8 * chunk);
        float sum = 0;
        _Pragma("unroll 4") for (int s = 0; s < p.steps; s++)
        {
            const uint32_t row = swizzled(of, first + 16 * p.step[s].a);
            float2 low = {}, high = {};
            CVY_UNROLL
            for (int part = LAST; part >= 0; part--) {
                uint32_t v[2];
                asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                             : "=r"(v[0]), "=r"(v[1])
                             : "r"(row + part * p.part_bytes));
                const float2 u = cvy_widen_pair<H>(v[0]), w = cvy_widen_pair<H>(v[1]);
                low = part == LAST ? u : make_float2(low.x + u.x, low.y + u.y);
                high = part == LAST ? w : make_float2(high.x + w.x, high.y + w.y);
            }
            sum += (low.x + low.y) + (high.x + high.y);
        }
        shared_control().bias[chunk][lane] += sum;
    }
}

CVY_DEVICE void store_bias(const cvy_dw_product_run &p, const block &b, int warp)
{
    const cvy_dw_operand &of = p.operand[A];
    const control &c = shared_control();
    const int lane = threadIdx.x % 32, first = c.first_channel[A];
    const int end = min(of.channels, (first / of.group_pitch + 1) * of.group_pitch);
    for (int chunk = warp; 8 * chunk < of.slots; chunk += CONSUMER_WARPS) {
        float sum = c.bias[chunk][lane];
        sum += __shfl_xor_sync(~0u, sum, 1);
        sum += __shfl_xor_sync(~0u, sum, 2);
        const int slot = 8 * chunk + lane / 4, within = slot & ((1 << of.width_bits) - 1);
        const int channel = first + (slot >> of.width_bits) * of.pitch + within;
        if (lane % 4 == 0 && within < of.pitch && channel < end)
            p.bias_sums[(int64_t)b.slice * of.channels + channel] = sum;
    }
}

/* Stores, or adds to what it stored before, a thread's sums for COLUMNS columns of a product. */
template <int COLUMNS>
CVY_DEVICE void store_sums(const cvy_dw_product_run &p, int product, int n, int first_column,
                           const float *sum, bool adds)
{
    const int row = threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
    float *to = p.sums + ((blockIdx.x * p.products + product) * CVY_DW_M + row) * n + first_column +
                threadIdx.x % 4 * 4;
    CVY_UNROLL
    for (int i = 0; i < COLUMNS / 8; i++) {
        float4 *at = (float4 *)(to + i % 2 * 8 * n + i / 2 * 16);
        const float *v = sum + i / 2 * 8 + i % 2 * 2;
        const float4 old = adds ? *at : float4{};
        *at = make_float4(old.x + v[0], old.y + v[1], old.z + v[4], old.w + v[5]);
    }
}

} // namespace gradient

#endif
