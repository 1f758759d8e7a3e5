/* The epilogue, from a warpgroup's sums to a stage of y, in the place of the residual's. */
#ifndef CVY_GPU_GEMM_KERNELS_EPILOGUE_CUH
#define CVY_GPU_GEMM_KERNELS_EPILOGUE_CUH

#include "gpu/gemm/kernels/warpgroup.cuh"

namespace gemm
{

/* A thread's sums of a block of N, as [n / 8][pixel][n % 2]. */
constexpr int BLOCK_SUMS = CVY_N_BLOCK / 2;

/* Starts to fetch a warpgroup's table, which has two scales and two biases for each pair of n. */
template <int TILE_N>
CVY_DEVICE void fetch_factors(const cvy_product_run &run, const block_tile &own, uint32_t table)
{
    if (member() >= TILE_N)
        return;
    const cvy_product &p = run.product;
    const digits n_index(p.n, own.first_n + member());
    const int channel = own.group * p.channels + n_index.channel(p.n);
    const uint32_t scale = table + member() / 2 * 16 + member() % 2 * 4, bias = scale + 8;
    if (run.epilogue.scale && n_index.present)
        cvy_copy_async<4>(scale, run.epilogue.scale + channel);
    else
        cvy_store_word<4>(scale, __float_as_uint(1.0f));
    if (run.epilogue.bias && n_index.present)
        cvy_copy_async<4>(bias, run.epilogue.bias + channel);
    else
        cvy_store_word<4>(bias, 0);
}

/* Where in a stage a thread starts to write its sums. Those of 16 bits lie as fragments do. */
template <typename T> CVY_DEVICE uint32_t sums_address(cvy_rows rows)
{
    const int pixel = warp_pixel() + lane() / 4, pair = lane() % 4;
    if (rows == CVY_PAIR_ROWS)
        return 2 * (pair * INDEX_PITCH<T> + pixel * sizeof(T));
    if (sizeof(T) == 2)
        return fragment_address<T>(rows);
    return rows == CVY_PIXEL_ROWS ? pixel * PIXEL_PITCH + 2 * pair * sizeof(T)
                                  : 2 * pair * INDEX_PITCH<T> + pixel * sizeof(T);
}

/* Moves a thread's elements of a block of N to or from a stage. */
template <typename T, bool STORE> struct block_view {
    static constexpr int PAIR_WORDS = sizeof(T) / 2, WORDS = BLOCK_SUMS / 2 * PAIR_WORDS;
    uint32_t word[WORDS];

    template <int BYTES> CVY_DEVICE void move_words(int first, uint32_t address)
    {
        if constexpr (STORE)
            cvy_store_shared<BYTES>(address, word + first);
        else
            cvy_load_shared<BYTES>(word + first, address);
    }

    template <bool TRANSPOSED> CVY_DEVICE void move_matrices(uint32_t address, int eight_bytes)
    {
        CVY_UNROLL
        for (int i = 0; i < WORDS; i += 4) {
            if constexpr (STORE)
                cvy_store_matrices<TRANSPOSED>(address + i / 2 * eight_bytes, word + i);
            else
                cvy_load_matrices<TRANSPOSED>(word + i, address + i / 2 * eight_bytes);
        }
    }

    CVY_DEVICE void move_pairs(uint32_t address, int eight_bytes, int pixel_bytes)
    {
        CVY_UNROLL
        for (int i = 0; i < BLOCK_SUMS / 2; i++)
            move_words<2 * sizeof(T)>(i * PAIR_WORDS,
                                      address + i / 2 * eight_bytes + i % 2 * 8 * pixel_bytes);
    }

    /* The block starts at the stage's n = first. */
    CVY_DEVICE void move(cvy_rows rows, uint32_t address, int first)
    {
        constexpr int PITCH = INDEX_PITCH<T>;
        if (rows == CVY_PAIR_ROWS) {
            move_pairs(address + first * PITCH, 8 * PITCH, 2 * sizeof(T));
        } else if constexpr (sizeof(T) == 2) {
            if (rows == CVY_PIXEL_ROWS)
                move_matrices<false>(address + first * sizeof(T), 8 * sizeof(T));
            else
                move_matrices<true>(address + first * PITCH, 8 * PITCH);
        } else if (rows == CVY_PIXEL_ROWS) {
            move_pairs(address, 8 * sizeof(T), PIXEL_PITCH);
        } else {
            CVY_UNROLL
            for (int i = 0; i < WORDS; i++)
                move_words<4>(i, address + (i / 4 * 8 + i % 2) * PITCH + i / 2 % 2 * 8 * sizeof(T));
        }
    }
};

template <typename T>
CVY_DEVICE void add_block(float (&v)[BLOCK_SUMS], cvy_rows rows, uint32_t address, int first)
{
    block_view<T, false> block;
    block.move(rows, address, first);
    CVY_UNROLL
    for (int i = 0; i < BLOCK_SUMS; i++) {
        if constexpr (sizeof(T) == 4)
            v[i] += __uint_as_float(block.word[i]);
        else
            v[i] += i % 2 ? cvy_widen_pair<T>(block.word[i / 2]).y
                          : cvy_widen_pair<T>(block.word[i / 2]).x;
    }
}

template <typename T>
CVY_DEVICE void put_block(const float (&v)[BLOCK_SUMS], cvy_rows rows, uint32_t address, int first)
{
    block_view<T, true> block;
    CVY_UNROLL
    for (int i = 0; i < block.WORDS; i++) {
        if constexpr (sizeof(T) == 4)
            block.word[i] = __float_as_uint(v[i]);
        else
            block.word[i] = cvy_narrow_pair<T>(v[2 * i], v[2 * i + 1]);
    }
    block.move(rows, address, first);
}

/* Registers cannot be indexed at run time, so this branches to the block's. */
template <int FIRST, int COUNT, int N>
CVY_DEVICE void scale_block(float (&v)[BLOCK_SUMS], const float (&sum)[N], int n_index,
                            uint32_t table)
{
    if constexpr (COUNT > 1) {
        if (n_index < (FIRST + COUNT / 2) * CVY_N_BLOCK)
            scale_block<FIRST, COUNT / 2>(v, sum, n_index, table);
        else
            scale_block<FIRST + COUNT / 2, COUNT / 2>(v, sum, n_index, table);
    } else {
        CVY_UNROLL
        for (int i = 0; i < BLOCK_SUMS; i += 4) {
            uint32_t f[4];
            cvy_load_shared<16>(f, table + (FIRST * BLOCK_SUMS + i) * 16);
            CVY_UNROLL
            for (int j = 0; j < 4; j++)
                v[i + j] = fmaf(sum[FIRST * BLOCK_SUMS + i + j], __uint_as_float(f[j % 2]),
                                __uint_as_float(f[2 + j % 2]));
        }
    }
}

/* Of a thread's i-th sum in the block that starts at the tile's n = first. For a whole warp. */
CVY_DEVICE int channel_of_sum(const cvy_product &p, const block_tile &own, int first, int i)
{
    const digits n(p.n, min(own.first_n + first + lane(), p.n.count - 1));
    return __shfl_sync(~0u, own.group * p.channels + n.channel(p.n),
                       i / 4 * 8 + lane() % 4 * 2 + i % 2);
}

/* Takes n in [first, end) of the tile, up to a stage of them. `table` and `address` are the
 * thread's own, and repair(v, n) sees each block before the residual is added. One copy of the
 * code serves every block of N, since unrolling would overflow the instruction cache. */
template <typename Math, int N, typename F>
CVY_DEVICE void write_stage(const cvy_product_run &run, const float (&sum)[N], uint32_t table,
                            uint32_t address, int first, int end, F repair)
{
    using T = typename Math::element;
    const cvy_gpu_epilogue &e = run.epilogue;
    int in_stage = 0;
    CVY_NO_UNROLL
    do {
        float v[BLOCK_SUMS];
        scale_block<0, N / BLOCK_SUMS>(v, sum, first + in_stage, table);
        repair(v, first + in_stage);
        if (e.residual)
            add_block<T>(v, run.y_stage.rows, address, in_stage);
        if (cvy_act_is(e.activation, CONVOY_ACT_NONE,
                       CONVOY_ACT_RELU)) /* a branch would cost more */
            cvy_map(v, [&](float x) { return cvy_max_nan(x, e.activation.low); });
        else
            cvy_activate(v, e.activation, [&](int i) {
                return channel_of_sum(run.product, block_tile(run, 2 * N), first + in_stage, i);
            });
        put_block<T>(v, run.y_stage.rows, address, in_stage);
        in_stage += CVY_N_BLOCK;
    } while (!Math::WIDE && N > BLOCK_SUMS && in_stage < Math::CHUNK && first + in_stage < end);
}

} // namespace gemm

#endif
