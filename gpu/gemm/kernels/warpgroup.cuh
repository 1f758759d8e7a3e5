/* What the loops of all tensor-core products share: a warpgroup's tiles, barriers and operands. */
#ifndef CVY_GPU_GEMM_KERNELS_WARPGROUP_CUH
#define CVY_GPU_GEMM_KERNELS_WARPGROUP_CUH

#include "gpu/common/access.cuh"
#include "gpu/common/mma.cuh"
#include "gpu/gemm/kernels/index.cuh"

namespace gemm
{

/* A thread's part of a stage of x: four words for each 32 bytes of K. */
constexpr int FRAGMENTS = CVY_CHUNK_BYTES / 32;
typedef uint32_t fragments[FRAGMENTS][4];

template <typename T> constexpr int INDEX_PITCH = CVY_ROW_PITCH(CVY_TILE_PIXELS * sizeof(T));
constexpr int PIXEL_PITCH = CVY_ROW_PITCH(CVY_CHUNK_BYTES);

/* The first of its warpgroup's pixels that a warp multiplies. */
CVY_DEVICE int warp_pixel()
{
    return member() / 32 * 16;
}

/* Where in a stage a thread starts to read its fragments. */
template <typename T> CVY_DEVICE uint32_t fragment_address(cvy_rows rows)
{
    if (rows == CVY_PIXEL_ROWS)
        return (warp_pixel() + lane() % 16) * PIXEL_PITCH + lane() / 16 * 16;
    if (sizeof(T) == 4)
        return lane() % 4 * INDEX_PITCH<T> + (warp_pixel() + lane() / 4) * sizeof(T);
    return (lane() / 16 * 8 + lane() % 8) * INDEX_PITCH<T> +
           (warp_pixel() + (lane() & 8)) * sizeof(T);
}

template <typename T> CVY_DEVICE void read_fragments(fragments &a, cvy_rows rows, uint32_t address)
{
    if (rows == CVY_PIXEL_ROWS) {
        CVY_UNROLL
        for (int f = 0; f < FRAGMENTS; f++)
            cvy_load_matrices<false>(a[f], address + 32 * f);
    } else if (sizeof(T) == 4) {
        CVY_UNROLL
        for (int i = 0; i < 4 * FRAGMENTS; i++)
            cvy_load_shared<4>(&a[i / 4][i % 4],
                               address + i / 2 * 4 * INDEX_PITCH<T> + i % 2 * 8 * sizeof(T));
    } else {
        CVY_UNROLL
        for (int f = 0; f < FRAGMENTS; f++)
            cvy_load_matrices<true>(a[f], address + 16 * f * INDEX_PITCH<T>);
    }
}

/* Applies cvy_k_scales to a chunk of x. It reads the packed weights. */
template <typename Math> struct balancer {
    const cvy_product_run &run;
    const block_tile &own;
    const bool needed = Math::SPLIT && run.k_scales->any;

    CVY_DEVICE balancer(const cvy_product_run &r, const block_tile &s) : run(r), own(s) {}

    /* A scaled input may overflow though its products with small weights do not. That pixel's chunk
     * is then scaled down. Gives what undoes this in the sums of the thread's two pixels. */
    CVY_DEVICE float2 operator()(fragments &a, int chunk) const
    {
        if (__builtin_expect(!needed, 1))
            return {1, 1};
        constexpr float UP = 1 << CVY_MOST_K_EXPONENT;
        const float *scale = own.k_scales(run, chunk) + lane() % 4;
        bool overflows[2] = {};
        CVY_UNROLL
        for (int i = 0; i < 4 * FRAGMENTS; i++)
            overflows[i % 2] |= isinf(__uint_as_float(a[i / 4][i % 4]) * scale[i / 2 * 4]);
        CVY_UNROLL
        for (bool &pixel : overflows) /* four lanes share a pixel */
            pixel = __ballot_sync(~0u, pixel) >> (lane() & ~3) & 15;
        CVY_UNROLL
        for (int i = 0; i < 4 * FRAGMENTS; i++) {
            const float factor = scale[i / 2 * 4] * (overflows[i % 2] ? 1 / UP : 1);
            a[i / 4][i % 4] = __float_as_uint(__uint_as_float(a[i / 4][i % 4]) * factor);
        }
        return {overflows[0] ? UP : 1, overflows[1] ? UP : 1};
    }
};

/* Adds a chunk's split products to a thread's sums, which are [n / 8][pixel][n % 2]. */
template <int N> CVY_DEVICE void add_chunk(float *sum, const float (&chunk)[N], float2 unscale)
{
    CVY_UNROLL
    for (int i = 0; i < N; i++)
        sum[i] = fmaf(chunk[i], i / 2 % 2 ? unscale.y : unscale.x, sum[i]);
}

/* Rounds TF32's operands, or splits them. */
template <typename Math> CVY_DEVICE void round_fragment(uint32_t (&a)[4], uint32_t (&low)[4])
{
    CVY_UNROLL
    for (int i = 0; i < 4 && Math::WIDE; i++) {
        const uint32_t high = Math::SPLIT ? high_part(a[i]) : cvy_tf32_operand(a[i]);
        low[i] = low_part(a[i], high);
        a[i] = high;
    }
}

template <int N> CVY_DEVICE void clear(float (&sum)[N])
{
    CVY_UNROLL
    for (float &v : sum)
        v = 0.0f;
}

CVY_DEVICE void sync_warpgroup(int own_warpgroup)
{
    asm volatile("bar.sync %0, %1;" ::"r"(1 + own_warpgroup), "n"((int)CVY_WARPGROUP_THREADS)
                 : "memory");
}

/* A ring has two or three stages, but an instruction waits for a fixed number of groups of copies.
 * So the shorter ring commits an empty group after each. */
CVY_DEVICE void commit_turn(const cvy_product_run &run)
{
    cvy_commit_copies();
    if (run.depth == 2)
        cvy_commit_copies();
}

CVY_DEVICE void await_oldest()
{
    cvy_await_copies<2>();
}

CVY_DEVICE void await_warpgroup_copies(int own_warpgroup)
{
    cvy_commit_copies();
    cvy_await_copies<0>();
    sync_warpgroup(own_warpgroup);
}

/* What a warpgroup does. */
struct duty {
    int pixel, stride, pixels_end; /* the first pixels of its tiles */
    int chunk, chunks_end;
    bool stores;

    /* Warpgroups that read the same weights as they pass must all take the same number of tiles. */
    static CVY_DEVICE duty of_whole_sums(const cvy_product_run &run, const block_tile &own,
                                         bool in_step)
    {
        const int spacing = run.peers * CVY_TILE_PIXELS, lead = warpgroup() * spacing;
        return {own.peer * CVY_TILE_PIXELS + lead,
                warpgroups() * spacing,
                run.product.pixels + (in_step ? lead : 0),
                0,
                run.product.chunks,
                true};
    }
};

/* One step of the multiplication. */
struct turn {
    int chunk, slot;
    bool first, half, last_tile;
    float2 unscale; /* from the balancer */
};

/* Where a block's weights start. */
template <int TILE_N> CVY_DEVICE uint32_t weight_memory(const cvy_product_run &run)
{
    return cvy_dynamic_memory() + warpgroups() * CVY_WARPGROUP_BYTES(run.depth, TILE_N);
}

} // namespace gemm

#endif
