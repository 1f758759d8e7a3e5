/* Copies of stages to and from a tensor that cvy_lay_matrix() accepts. An offset is then a part for
 * the tile plus a part for the stage from a table, and a copy takes a fifth of the instructions. */
#ifndef CVY_GPU_GEMM_KERNELS_MATRIX_CUH
#define CVY_GPU_GEMM_KERNELS_MATRIX_CUH

#include "gpu/gemm/kernels/epilogue.cuh"

namespace gemm
{

/* A thread's first four pieces in any stage of a tile. Piece i exists if `reach`, here and in the
 * table, is over i * pass_items. */
struct tile_view {
    static constexpr int PIECES = THREAD_BYTES / 16;
    int offset[PIECES], reach;
};

template <typename T> class matrix
{
    static constexpr int PIECES = tile_view::PIECES, CHUNK = CVY_CHUNK_BYTES / sizeof(T);
    static constexpr int ENTRY_BYTES = 8, ENTRIES = CVY_STEP_BYTES / ENTRY_BYTES;
    static constexpr int ROW_THREADS = CVY_CHUNK_BYTES / 16; /* of a pixel */

    const cvy_product &p;
    const cvy_offsets &offsets;
    const cvy_stage_layout &layout;
    T *const base;
    uint32_t entry, address; /* the thread's own */

    template <bool STORE, int BYTES>
    CVY_DEVICE void move_four(const tile_view &tile, T *origin, uint32_t at, int reach) const
    {
        const int pass_bytes = BYTES == 16 ? CVY_STAGE_BYTES / PIECES : layout.pass_bytes;
        uint32_t v[PIECES][(BYTES + 3) / 4];
        CVY_UNROLL
        for (int i = 0; i < PIECES && STORE; i++)
            cvy_load_shared<BYTES>(v[i], at + i * pass_bytes);
        CVY_UNROLL
        for (int i = 0; i < PIECES; i++) {
            T *const element = cvy_step_to(origin, tile.offset[i], p.element_bytes);
            const bool absent = reach <= i * layout.pass_items;
            if constexpr (STORE)
                cvy_store_global<BYTES>(element, v[i], absent);
            else if constexpr (BYTES == 2)
                v[i][0] = cvy_load_element(element, absent);
            else
                cvy_copy_async<BYTES>(at + i * pass_bytes, element, absent);
        }
        CVY_UNROLL
        for (int i = 0; i < PIECES && BYTES == 2 && !STORE; i++)
            cvy_store_shared<2>(at + i * pass_bytes, v[i]);
    }

    template <bool STORE, int BYTES>
    CVY_DEVICE void move_all(const tile_view &tile, T *origin, uint32_t at, int reach) const
    {
#pragma unroll 2
        for (int i = 0; i < THREAD_BYTES / BYTES; i += PIECES) {
            move_four<STORE, BYTES>(tile, origin, at, reach);
            origin += (int64_t)PIECES * layout.pass_offset;
            at += PIECES * layout.pass_bytes;
            reach -= PIECES * layout.pass_items;
        }
    }

  public:
    CVY_DEVICE matrix(const cvy_product &product, const cvy_offsets &o, const cvy_stage_layout &s,
                      const void *tensor, uint32_t table)
        : p(product), offsets(o), layout(s), base((T *)tensor),
          entry(cvy_kept(table + ENTRY_BYTES * (s.rows == CVY_PIXEL_ROWS
                                                    ? member() % ROW_THREADS
                                                    : member() >> s.piece_shift))),
          address(cvy_kept(dealt(s, s.address)))
    {
    }

    /* Writes the table for `steps` stages of the indices [first, end). It needs a barrier. */
    CVY_DEVICE void tabulate(uint32_t table, const cvy_side &side, int group, int steps, int first,
                             int end) const
    {
        const bool by_pixel = layout.rows == CVY_PIXEL_ROWS;
        CVY_NO_UNROLL
        for (int i = threadIdx.x; i < steps * ENTRIES; i += blockDim.x) {
            const int index = first + i / ENTRIES * CHUNK +
                              i % ENTRIES * (by_pixel ? layout.index.low : layout.index.high);
            const int reach = !by_pixel ? end - index : index < end ? CVY_TILE_PIXELS : 0;
            const uint32_t start = offsets.origin + group * offsets.group;
            const uint32_t words[2] = {start + place_of_index(side, offsets, index, end).offset,
                                       (uint32_t)reach};
            cvy_store_shared<ENTRY_BYTES>(table + i * ENTRY_BYTES, words);
        }
    }

    CVY_DEVICE void aim(tile_view &tile, int first_pixel) const
    {
        const int number = first_pixel + dealt(layout, layout.pixel);
        const int own = offset_of_pixel(p, offsets, number);
        if (layout.rows == CVY_PIXEL_ROWS) {
            CVY_UNROLL
            for (int i = 0; i < PIECES; i++)
                tile.offset[i] = __shfl_sync(~0u, own, i, ROW_THREADS);
            tile.reach = p.pixels - first_pixel - member() / ROW_THREADS;
        } else {
            CVY_UNROLL
            for (int i = 0; i < PIECES; i++)
                tile.offset[i] = (int)(own + (uint32_t)i * layout.pass_offset);
            tile.reach = number < p.pixels ? CHUNK : 0;
        }
    }

    /* Stage `number` of the table. A load may still be under way when this returns. */
    template <bool STORE>
    CVY_DEVICE void move(const tile_view &tile, uint32_t stage, int number) const
    {
        uint32_t words[2];
        cvy_load_shared<ENTRY_BYTES>(words, entry + number * CVY_STEP_BYTES);
        T *const origin = cvy_step_to(base, (int)words[0], p.element_bytes);
        const int reach = min(tile.reach, (int)words[1]);
        if (__builtin_expect(layout.piece_bytes == 16, 1))
            move_four<STORE, 16>(tile, origin, stage + address, reach);
        else if (layout.piece_bytes == 8)
            move_all<STORE, 8>(tile, origin, stage + address, reach);
        else if (layout.piece_bytes == 4 || sizeof(T) == 4)
            move_all<STORE, 4>(tile, origin, stage + address, reach);
        else
            move_all<STORE, 2>(tile, origin, stage + address, reach);
    }
};

/* A warpgroup's way from its sums to a y that is a matrix. */
template <typename Math, int TILE_N> struct matrix_epilogue {
    using T = typename Math::element;
    static constexpr int TABLE_BYTES = 2 * ((TILE_N - 1) / Math::CHUNK + 1) * CVY_STEP_BYTES;

    const cvy_product_run &run;
    const matrix<T> y, residual;
    const int own_warpgroup, n_count, steps;
    const uint32_t stages, factors, sums;

    /* Writes the tables, which need a barrier. */
    CVY_DEVICE matrix_epilogue(const cvy_product_run &r, const block_tile &own, uint32_t tables)
        : run(r), y(r.product, r.product.y, r.y_stage, r.y, tables),
          residual(r.product, r.product.residual, r.residual_stage, r.epilogue.residual,
                   tables + TABLE_BYTES / 2),
          own_warpgroup(warpgroup()), n_count(min(TILE_N, r.product.n.count - own.first_n)),
          steps((n_count - 1) / Math::CHUNK + 1),
          stages(cvy_dynamic_memory() + own_warpgroup * CVY_WARPGROUP_BYTES(r.depth, TILE_N)),
          factors(cvy_kept(stages + r.depth * CVY_STAGE_BYTES + lane() % 4 * 16)),
          sums(cvy_kept(sums_address<T>(r.y_stage.rows)))
    {
        const int end = own.first_n + n_count;
        y.tabulate(tables, r.product.n, own.group, steps, own.first_n, end);
        if (r.epilogue.residual)
            residual.tabulate(tables + TABLE_BYTES / 2, r.product.n, own.group, steps, own.first_n,
                              end);
    }

    CVY_DEVICE void start(const block_tile &own) const
    {
        fetch_factors<TILE_N>(run, own, stages + run.depth * CVY_STAGE_BYTES);
    }

    /* The stage holds the residual, if there is one, and is free afterwards. */
    CVY_DEVICE void store(const tile_view &tile, const float (&sum)[TILE_N / 2], uint32_t stage,
                          int number) const
    {
        write_stage<Math>(run, sum, factors, stage + sums, number * Math::CHUNK, n_count,
                          [](auto &, int) {});
        sync_warpgroup(own_warpgroup);
        y.template move<true>(tile, stage, number);
        sync_warpgroup(own_warpgroup);
    }
};

} // namespace gemm

#endif
