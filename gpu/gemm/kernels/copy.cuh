/* A warpgroup's copies of a stage between a tensor and shared memory. */
#ifndef CVY_GPU_GEMM_KERNELS_COPY_CUH
#define CVY_GPU_GEMM_KERNELS_COPY_CUH

#include "gpu/common/access.cuh"
#include "gpu/common/padding.cuh"
#include "gpu/gemm/kernels/index.cuh"

namespace gemm
{

/* One tensor, as a block sees it. */
template <typename T> struct operand {
    const cvy_product &product;
    const cvy_side &side;
    const cvy_offsets &offsets;
    const cvy_stage_layout &stage;
    T *base;

    /* Of the thread's own pixel in a tile. */
    CVY_DEVICE place aim(int group, int first_pixel) const
    {
        const position own(product, first_pixel + dealt(stage, stage.pixel));
        return {own.offset(offsets, group), own.word(side)};
    }
};

template <typename T> class stage_copy
{
    const operand<T> &tensor;
    T *base;
    place row;
    uint32_t word, address;
    int bytes; /* that a thread moves: a second half of the rows may hold nothing */

    /* Calls f(address in the stage, address in the tensor, missing) for N of the thread's pieces.
     */
    template <int N, typename F> CVY_DEVICE void visit(int first, F f) const
    {
        const cvy_stage_layout &s = tensor.stage;
        CVY_UNROLL
        for (int i = 0; i < N; i++) {
            const int offset = __shfl_sync(~0u, row.offset, first + i, s.lanes);
            const uint32_t row_word = __shfl_sync(~0u, row.word, first + i, s.lanes);
            f(i, address + (first + i) * s.pass_bytes,
              cvy_step_to(base, offset, tensor.product.element_bytes),
              missing(word, row_word, tensor.side));
        }
    }

    template <int BYTES, int N> CVY_DEVICE void load_run(int first) const
    {
        if constexpr (BYTES == 2) {
            uint32_t v[N];
            visit<N>(first, [&](int i, uint32_t, T *from, uint32_t absent) {
                v[i] = cvy_load_element(from, absent);
            });
            CVY_UNROLL
            for (int i = 0; i < N; i++)
                cvy_store_word<2>(address + (first + i) * tensor.stage.pass_bytes, v[i]);
        } else {
            visit<N>(first, [](int, uint32_t to, T *from, uint32_t absent) {
                cvy_copy_async<BYTES>(to, from, absent);
            });
        }
    }

    template <int BYTES, int N> CVY_DEVICE void store_run(int first) const
    {
        uint32_t v[N][(BYTES + 3) / 4];
        CVY_UNROLL
        for (int i = 0; i < N; i++)
            cvy_load_shared<BYTES>(v[i], address + (first + i) * tensor.stage.pass_bytes);
        visit<N>(first, [&](int i, uint32_t, T *to, uint32_t absent) {
            cvy_store_global<BYTES>(to, v[i], absent);
        });
    }

    template <bool STORE, int BYTES> CVY_DEVICE void move_pieces() const
    {
        constexpr int N = THREAD_BYTES / BYTES / (BYTES == 16 ? 1 : 2);
        int first = 0;
        CVY_NO_UNROLL
        do {
            if constexpr (STORE)
                store_run<BYTES, N>(first);
            else
                load_run<BYTES, N>(first);
        } while (BYTES < 16 && (first += N) * BYTES < bytes);
    }

  public:
    /* The stage starts at index `first`; those from `end` on are absent. */
    CVY_DEVICE stage_copy(const operand<T> &t, uint32_t stage, place own_pixel, int first, int end)
        : tensor(t), address(stage + dealt(t.stage, t.stage.address))
    {
        const place index =
            place_of_index(t.side, t.offsets, first + dealt(t.stage, t.stage.index), end);
        const bool by_pixel = t.stage.rows == CVY_PIXEL_ROWS;
        const place piece = by_pixel ? index : own_pixel;
        row = by_pixel ? own_pixel : index;
        base = cvy_step_to(t.base, piece.offset, t.product.element_bytes);
        word = piece.word;
        const bool half = !by_pixel && end - first <= int(CVY_CHUNK_BYTES / 2 / sizeof(T));
        bytes = half ? THREAD_BYTES / 2 : THREAD_BYTES;
    }

    /* A load may still be under way when this returns. */
    template <bool STORE> CVY_DEVICE void move() const
    {
        const int piece_bytes = tensor.stage.piece_bytes;
        if (piece_bytes == 16)
            move_pieces<STORE, 16>();
        else if (piece_bytes == 8)
            move_pieces<STORE, 8>();
        else if (piece_bytes == 4 || sizeof(T) == 4)
            move_pieces<STORE, 4>();
        else
            move_pieces<STORE, 2>();
    }

    /* Loads x, whose padding stands for elements within it. */
    CVY_DEVICE void load_padded(int first_pixel, int first_k) const
    {
        const cvy_stage_layout &s = tensor.stage;
        const bool by_pixel = s.rows == CVY_PIXEL_ROWS;
        const int pass_rows = CVY_WARPGROUP_THREADS >> s.piece_shift;
        const int own_row = member() >> s.piece_shift;
        const int own_piece = (member() & s.address.mask) * s.piece_bytes / (int)sizeof(T);
        CVY_NO_UNROLL
        for (int i = 0; i * s.piece_bytes < bytes; i++)
            visit<1>(i, [&](int, uint32_t to, T *from, uint32_t absent) {
                if (absent && !(absent & 2 * CVY_PRESENT)) {
                    const int across = own_row + i * pass_rows;
                    from += fold_back(first_pixel + (by_pixel ? across : own_piece),
                                      first_k + (by_pixel ? own_piece : across));
                    absent = 0;
                }
                if (s.piece_bytes == 16)
                    cvy_copy_async<16>(to, from, absent);
                else if (s.piece_bytes == 8)
                    cvy_copy_async<8>(to, from, absent);
                else if (s.piece_bytes == 4 || sizeof(T) == 4)
                    cvy_copy_async<4>(to, from, absent);
                else
                    cvy_store_word<2>(to, cvy_load_element(from, absent));
            });
    }

  private:
    /* The offset from a position in the padding to the element that stands there. */
    CVY_DEVICE int fold_back(int pixel_number, int k_number) const
    {
        const position own(tensor.product, pixel_number);
        const digits k_index(tensor.side, k_number);
        int offset = 0;
        CVY_UNROLL
        for (int a = 0; a < CVY_AXES; a++) {
            const cvy_bound &b = tensor.side.bound[a];
            const int i = b.start + own.at[a] * b.step + k_index.along(tensor.side, a) * b.spacing;
            if (b.low && (i < 0 || i >= b.size))
                offset += (cvy_padded_source(i, b.size, tensor.product.pad_mode) - i) *
                          tensor.offsets.axis[a];
        }
        return offset;
    }
};

} // namespace gemm

#endif
