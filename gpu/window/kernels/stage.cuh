/* Copies a tile's inputs and weights to shared memory. Layout, padding and dilation are settled
 * here, so that a core sees only rows of units. */
#ifndef CVY_GPU_WINDOW_KERNELS_STAGE_CUH
#define CVY_GPU_WINDOW_KERNELS_STAGE_CUH

#include "gpu/common/access.cuh"
#include "gpu/window/kernels/place.cuh"

/* Copies zeros where the source is not `inside`. All is complete after cvy_await_box(). */
template <int BYTES> CVY_DEVICE void cvy_start_copy(int to, const void *from, bool inside = true)
{
#if __CUDA_ARCH__ >= 800
    cvy_copy_async<BYTES>(to, from, !inside);
#else
    using words = cvy_words<BYTES / 4>;
    cvy_shared<words>(to) = inside ? *(const words *)from : words{};
#endif
}

CVY_DEVICE void cvy_await_box()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
}

/* One item of a walk: a vector in every few rows. Rows are named by their entries in the table. */
struct cvy_column {
    const char *from;
    int to, entry, step, end;
    bool inside;
    uint32_t padding;

    /* Past the end, the last row again. */
    CVY_DEVICE cvy_input_row row(int ahead) const
    {
        return cvy_shared<cvy_input_row>(
            min(entry + ahead * step, end - (int)sizeof(cvy_input_row)));
    }

    CVY_DEVICE bool has(int ahead) const { return entry + ahead * step < end; }
};

template <int BYTES, bool ZEROS> CVY_DEVICE void cvy_copy_column(cvy_column c, uint32_t element)
{
    constexpr int ROWS = BYTES == 16 ? 3 : 4;
    cvy_stored<float, BYTES / 4> padding;
    padding.fill(c.padding);
    CVY_NO_UNROLL
    do {
        cvy_input_row row[ROWS];
        CVY_UNROLL
        for (int u = 0; u < ROWS; u++)
            row[u] = c.row(u);
        CVY_UNROLL
        for (int u = 0; u < ROWS; u++) {
            const bool present = u == 0 || c.has(u), inside = c.inside && row[u].x != CVY_NO_ROW;
            const char *from = c.from + (uint64_t)row[u].x * element;
            if (present && (ZEROS || inside))
                cvy_start_copy<BYTES>(c.to + row[u].box, from, !ZEROS || inside);
            if (present && !ZEROS && !inside)
                cvy_shared<decltype(padding)>(c.to + row[u].box) = padding;
        }
        c.entry += ROWS * c.step;
    } while (c.has(0));
}

/* Through registers, for elements that change their type or their neighbours on the way. Inlined in
 * the loop over tiles, this sends the optimiser of nvcc 13.0 into an endless loop. */
template <typename T, int V, bool WIDEN>
__device__ __noinline__ void cvy_scatter_column(cvy_column c, int pitch)
{
    constexpr int ROWS = V == 1 ? 8 : 6;
    const T *from = cvy_settled((const T *)c.from);
    CVY_NO_UNROLL
    do {
        cvy_stored<T, V> value[ROWS];
        int to[ROWS];
        CVY_UNROLL
        for (int u = 0; u < ROWS; u++) {
            const cvy_input_row row = c.row(u);
            to[u] = c.to + row.box;
            value[u].fill(c.padding);
            if (c.inside && row.x != CVY_NO_ROW)
                value[u].load(from + row.x);
        }
        CVY_UNROLL
        for (int u = 0; u < ROWS; u++) {
            CVY_UNROLL
            for (int e = 0; e < V && c.has(u); e++) {
                if constexpr (WIDEN)
                    cvy_shared<float>(to[u] + e * pitch) = value[u][e];
                else
                    cvy_shared<uint16_t>(to[u] + e * pitch) =
                        value[u].bits.word[e / 2] >> e % 2 * 16;
            }
        }
        c.entry += ROWS * c.step;
    } while (c.has(0));
}

/* 16-bit vectors that are scattered have 1 or 4 elements. */
template <typename T, bool WIDEN>
CVY_DEVICE void cvy_scatter_column(const cvy_walk &walk, const cvy_column &c)
{
    if (walk.vector == 1)
        cvy_scatter_column<T, 1, WIDEN>(c, 0);
    else
        cvy_scatter_column<T, 4, WIDEN>(c, walk.element_pitch);
}

template <cvy_tile_kind KIND, bool ZEROS>
CVY_DEVICE void cvy_stage_column(const cvy_tile_parameter &p, const cvy_column &c)
{
    constexpr bool WIDEN = KIND == CVY_TILE_WEIGH;
    if (p.copy_bytes == 16)
        cvy_copy_column<16, ZEROS>(c, p.element);
    else if (p.copy_bytes == 4)
        cvy_copy_column<4, ZEROS>(c, p.element);
    else if (p.copy_bytes == 8)
        cvy_copy_column<8, ZEROS>(c, p.element);
    else if (WIDEN && p.dtype == CONVOY_BF16)
        cvy_scatter_column<cvy_bf16, WIDEN>(p.in.walk, c);
    else
        cvy_scatter_column<cvy_f16, WIDEN>(p.in.walk, c);
}

/* Stages the step that starts at `plane` of each group. Without ZEROS, padding is minus infinity.
 */
template <cvy_tile_kind KIND, bool ZEROS>
CVY_DEVICE void cvy_stage(const cvy_tile_parameter &p, const cvy_tile_block &b,
                          const cvy_walk_item &own, int origin, int plane)
{
    const int first = (b.first_plane + plane) * p.plane_channels;
    const int channels =
        min((p.group_planes - plane) * p.block_plane_channels, p.in_channels - first);
    const int table = b.base + p.in.table_at, entry_bytes = sizeof(cvy_input_row);
    uint32_t padding = 0;
    if constexpr (!ZEROS)
        cvy_with_type(p.dtype, [&](auto t) { padding = cvy_lowest_word<decltype(t)>(); });
    cvy_for_items(p.in.walk, own, [&](const cvy_walk_item &at) CVY_INLINE {
        const uint32_t w = cvy_source(p, CVY_W, origin, at.column - p.lead);
        const uint64_t offset = b.image * p.x_strides.image +
                                (uint64_t)(uint32_t)(first + at.channel) * p.x_strides.channel +
                                (uint64_t)w * p.x_strides.axis[CVY_W];
        cvy_stage_column<KIND, ZEROS>(
            p, {cvy_settled((const char *)p.x + offset * p.element),
                at.channel * p.in.channel_pitch + at.column * p.in.column_pitch,
                table + at.row * entry_bytes, (int)p.in.walk.row_groups.value * entry_bytes,
                table + p.in.rows * entry_bytes,
                w < (uint32_t)p.axis[CVY_W].in && at.channel < channels, padding});
    });
}

CVY_DEVICE void cvy_stage_weights(const cvy_tile_parameter &p, const cvy_tile_block &b, int plane)
{
    const cvy_weight_box &w = p.weights;
    const int run_bytes = w.table_planes * p.tasks.filter_bytes;
    const int first_byte = plane * p.tasks.filter_bytes;
    const char *from = w.table + (b.first_lane * w.runs_per_lane * run_bytes + first_byte);
    CVY_NO_UNROLL
    for (int item = threadIdx.x; item < b.lanes * w.runs_per_lane * (int)w.pieces.value;
         item += blockDim.x) {
        int run = item;
        const int at = cvy_take(run, w.pieces) << w.piece_bits;
        const int to = b.base + w.at + w.shift + run * p.tasks.w_channel + at;
        if (first_byte + at >= run_bytes)
            continue;
        if (w.shift)
            cvy_start_copy<4>(to, from + (run * run_bytes + at));
        else
            cvy_start_copy<16>(to, from + (run * run_bytes + at));
    }
}

#endif
