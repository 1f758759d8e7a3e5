/* The product for channels-last layers of a few microseconds, where each instruction between the
 * first load and the last store shows. A block has one tile, whose terms its teams share. */
#include "gpu/gemm/kernels/wgmma.cuh"

namespace gemm
{

constexpr int PIECE_BYTES = 16, ROW_PIECES = CVY_CHUNK_BYTES / PIECE_BYTES;
constexpr int THREAD_ROWS = THREAD_BYTES / PIECE_BYTES, PASS_ROWS = 32 / ROW_PIECES, QUAD = 4;

struct alignas(16) pixel_places {
    place x;
    int y, residual;
};

/* A team's ring. A slot holds a slab of x and then the weights of the same chunk. */
template <typename Math, int COLUMNS> class lean_ring
{
    using T = typename Math::element;
    using engine = wgmma_engine<Math, COLUMNS>;
    static constexpr int PIECE = PIECE_BYTES / sizeof(T);

    const cvy_product_run &run;
    const share &own;
    const uint32_t gates;
    place rows[THREAD_ROWS];

    /* Of the first of a thread's pieces. */
    static CVY_DEVICE int first_row() { return warp_pixel() + lane() / ROW_PIECES; }

    /* For a tensor that is not aligned. */
    static CVY_DEVICE void copy_elements(uint32_t to, const T *from, uint32_t absent)
    {
        CVY_UNROLL
        for (int i = 0; i < PIECE; i++)
            store_word<sizeof(T)>(to + i * sizeof(T), load_element(from + i, absent));
    }

  public:
    static constexpr int SLOT_BYTES = CVY_SLAB_BYTES + engine::SLOT_BYTES;
    const uint32_t memory;

    CVY_DEVICE lean_ring(const cvy_product_run &r, const share &s, const pixel_places *pixels,
                         uint32_t own_gates, uint32_t own_memory)
        : run(r), own(s), gates(own_gates), memory(own_memory)
    {
        CVY_UNROLL
        for (int i = 0; i < THREAD_ROWS; i++)
            rows[i] = pixels[first_row() + i * PASS_ROWS].x;
    }

    CVY_DEVICE place term_of(int chunk) const
    {
        const cvy_product &p = run.product;
        return place_of_index(p.terms, p.x, chunk * Math::CHUNK + lane() % ROW_PIECES * PIECE,
                              p.terms.count);
    }

    CVY_DEVICE void fetch(int chunk, place term, int slot) const
    {
        const uint32_t slab = memory + slot * SLOT_BYTES, gate = gates + slot * sizeof(uint64_t);
        if (member() == 0) {
            cvy_barrier_expect(gate, engine::SLOT_BYTES);
            cvy_bulk_copy(slab + CVY_SLAB_BYTES, own.weights<Math>(run, chunk), engine::SLOT_BYTES,
                          gate);
        }
        const uint32_t to = slab + first_row() * PIXEL_PITCH + lane() % ROW_PIECES * PIECE_BYTES;
        const auto for_rows = [&](auto copy) {
            CVY_UNROLL
            for (int i = 0; i < THREAD_ROWS; i++)
                copy(to + i * PASS_ROWS * PIXEL_PITCH,
                     (const T *)run.x + (int)((uint32_t)rows[i].offset + term.offset),
                     missing(rows[i].word, term.word, run.product.terms));
        };
        if (run.x_slab.rows == CVY_PIXEL_ROWS && run.x_slab.piece_bytes == PIECE_BYTES) {
            for_rows(copy_async<PIECE_BYTES>);
            arrive_after_copies(gate);
        } else {
            for_rows(copy_elements);
            cvy_barrier_arrive(gate, true);
        }
    }

    CVY_DEVICE void multiply(float (&sum)[COLUMNS / 2], const cvy_ring &at, int chunk,
                             const balancer<Math> &balance) const
    {
        const uint32_t slab = memory + at.index * SLOT_BYTES;
        fragments a;
        cvy_barrier_wait(gates + at.index * sizeof(uint64_t), at.parity);
        read_fragments<T>(a, CVY_PIXEL_ROWS, slab + fragment_address<T>(CVY_PIXEL_ROWS));
        balance(a, chunk);
        engine::template multiply<FRAGMENTS>(sum, a, engine::matrix_at(slab + CVY_SLAB_BYTES),
                                             false, [] {});
    }
};

/* Takes the teams' sums to y. A thread has four columns of a few pixels, and loads what they need
 * while the sums are made. */
template <typename T, int COLUMNS, int TEAMS> class lean_outlet
{
    static constexpr int LANES = COLUMNS / QUAD, PASS = TEAMS * CVY_TEAM_THREADS / LANES;
    static constexpr int PIXELS = CVY_TEAM_PIXELS / PASS, PITCH = COLUMNS + 8;
    static constexpr int QUAD_BYTES = QUAD * sizeof(T);

    const cvy_product_run &run;
    const cvy_product &p;
    const pixel_places *const pixels; /* from this thread's first on */
    const int column, channel, pixels_left;
    float scale[QUAD], bias[QUAD];
    uint32_t residual[PIXELS][QUAD_BYTES / 4] = {};

    static CVY_DEVICE bool has_quads(const cvy_slab &s)
    {
        return s.rows == CVY_PIXEL_ROWS && s.piece_bytes >= QUAD_BYTES;
    }

    CVY_DEVICE bool lacks(int pixel, int i) const
    {
        return (pixel * PASS >= pixels_left) | (column + i >= p.columns.count);
    }

    CVY_DEVICE const T *residual_at(int pixel, int i) const
    {
        return (const T *)run.residual + pixels[pixel * PASS].residual +
               (int64_t)(column + i) * p.residual.digit[0];
    }

    CVY_DEVICE T *y_at(int pixel, int i) const
    {
        return (T *)run.y + pixels[pixel * PASS].y + (int64_t)(column + i) * p.y.digit[0];
    }

    CVY_DEVICE void add_residual(float (&v)[PIXELS * QUAD]) const
    {
        if (has_quads(run.residual_slab)) {
            CVY_UNROLL
            for (int i = 0; i < PIXELS * QUAD; i++)
                v[i] += cvy_element_of<T>(residual[i / QUAD], i % QUAD);
        } else {
            CVY_UNROLL
            for (int i = 0; i < PIXELS * QUAD; i++) {
                const uint32_t word =
                    load_element(residual_at(i / QUAD, i % QUAD), lacks(i / QUAD, i % QUAD));
                v[i] += cvy_element_of<T>(&word, 0);
            }
        }
    }

    template <int N> CVY_DEVICE void store(const float (&v)[PIXELS * QUAD]) const
    {
        CVY_UNROLL
        for (int i = 0; i < PIXELS * QUAD; i += N) {
            uint32_t words[(N * sizeof(T) + 3) / 4];
            cvy_narrow_into<T, N>(words, v + i);
            store_global<N * sizeof(T)>(y_at(i / QUAD, i % QUAD), words, lacks(i / QUAD, i % QUAD));
        }
    }

  public:
    CVY_DEVICE lean_outlet(const cvy_product_run &r, const share &own, const pixel_places *all)
        : run(r), p(r.product), pixels(all + threadIdx.x / LANES),
          column(own.column + threadIdx.x % LANES * QUAD), channel(own.group * p.channels + column),
          pixels_left(p.pixels - own.peer * CVY_TEAM_PIXELS - threadIdx.x / LANES)
    {
    }

    CVY_DEVICE void fetch()
    {
        CVY_UNROLL
        for (int i = 0; i < QUAD; i++) {
            const bool exists = column + i < p.columns.count;
            scale[i] = run.scale && exists ? run.scale[channel + i] : 1;
            bias[i] = run.bias && exists ? run.bias[channel + i] : 0;
        }
        if (run.residual && has_quads(run.residual_slab)) {
            CVY_UNROLL
            for (int i = 0; i < PIXELS; i++)
                load_global<QUAD_BYTES>(residual[i], residual_at(i, 0), lacks(i, 0));
        }
    }

    /* Leaves a team's sums as [pixel][column]. */
    static CVY_DEVICE void park(const float (&sum)[COLUMNS / 2], uint32_t memory)
    {
        const uint32_t to = memory + ((warp_pixel() + lane() / 4) * PITCH + lane() % 4 * 2) * 4;
        CVY_UNROLL
        for (int i = 0; i < COLUMNS / 2; i += 2) {
            const uint32_t pair[] = {__float_as_uint(sum[i]), __float_as_uint(sum[i + 1])};
            store_shared<8>(to + (i / 4 * 8 + i / 2 % 2 * 8 * PITCH) * 4, pair);
        }
    }

    CVY_DEVICE void finish(uint32_t memory, int team_bytes) const
    {
        const uint32_t from =
            memory + (threadIdx.x / LANES * PITCH + threadIdx.x % LANES * QUAD) * 4;
        float v[PIXELS * QUAD];
        CVY_UNROLL
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            uint32_t shares[TEAMS][QUAD];
            CVY_UNROLL
            for (int t = 0; t < TEAMS; t++)
                load_shared<16>(shares[t], from + t * team_bytes + pixel * PASS * PITCH * 4);
            CVY_UNROLL
            for (int i = 0; i < QUAD; i++) {
                float sum = __uint_as_float(shares[0][i]);
                CVY_UNROLL
                for (int t = 1; t < TEAMS; t++)
                    sum += __uint_as_float(shares[t][i]);
                v[pixel * QUAD + i] = fmaf(sum, scale[i], bias[i]);
            }
        }
        if (run.residual)
            add_residual(v);
        cvy_activate(v, run.act, run.alpha);
        if (has_quads(run.y_slab))
            store<QUAD>(v);
        else
            store<1>(v);
    }
};

/* Each thread of the last team, which has the fewest chunks, locates a pixel or sets up a gate. */
template <int TEAMS>
CVY_DEVICE void set_up(const cvy_product_run &run, const share &own, pixel_places *pixels,
                       uint64_t *gates)
{
    const cvy_product &p = run.product;
    const int i = TEAMS * CVY_TEAM_THREADS - 1 - threadIdx.x;
    if (i < CVY_TEAM_PIXELS) {
        const position at(p, own.peer * CVY_TEAM_PIXELS + i);
        pixels[i] = {{at.offset(p.x, own.group), at.word(p.terms)},
                     at.offset(p.y, own.group),
                     at.offset(p.residual, own.group)};
    } else if (i < CVY_TEAM_PIXELS + TEAMS * run.depth) {
        cvy_barrier_init(cvy_shared_address(gates + i - CVY_TEAM_PIXELS), CVY_TEAM_THREADS + 1);
        cvy_async_fence();
    }
    __syncthreads();
}

template <typename Math, int COLUMNS, int TEAMS>
__global__ void __launch_bounds__(TEAMS *CVY_TEAM_THREADS, CVY_WGMMA_TEAMS / TEAMS)
    by_lean_blocks(CVY_PARAMETER cvy_product_run run)
{
    using ring = lean_ring<Math, COLUMNS>;
    __shared__ pixel_places pixels[CVY_TEAM_PIXELS];
    __shared__ uint64_t gates[CVY_MOST_SLOTS];
    cvy_admit_next();
    const share own(run, COLUMNS);
    set_up<TEAMS>(run, own, pixels, gates);
    const int own_team = team(), team_bytes = run.depth * ring::SLOT_BYTES;
    const int chunks = run.product.chunks;
    const uint32_t memory = cvy_dynamic_memory();
    const ring slots(run, own, pixels, cvy_shared_address(gates + own_team * run.depth),
                     memory + own_team * team_bytes);
    lean_outlet<typename Math::element, COLUMNS, TEAMS> out(run, own, pixels);
    int ahead = own_team;
    place term = slots.term_of(ahead);
    cvy_await_previous();
    const balancer<Math> balance(run, own);

    CVY_NO_UNROLL
    for (int slot = 0; slot < run.depth && ahead < chunks; slot++) {
        slots.fetch(ahead, term, slot);
        term = slots.term_of(ahead += TEAMS);
    }
    constexpr bool CROWDED = Math::SPLIT && COLUMNS > 32; /* no registers for the outlet's loads */
    if constexpr (!CROWDED)
        out.fetch();
    float sum[COLUMNS / 2] = {};
    cvy_ring at;
    CVY_NO_UNROLL
    for (int chunk = own_team; chunk < chunks; chunk += TEAMS, at.advance(run.depth)) {
        slots.multiply(sum, at, chunk, balance);
        if (ahead < chunks) {
            sync_team(own_team);
            slots.fetch(ahead, term, at.index);
            term = slots.term_of(ahead += TEAMS);
        }
    }
    if constexpr (CROWDED)
        out.fetch();
    sync_team(own_team);
    out.park(sum, slots.memory);
    cvy_sync_block(0, TEAMS * CVY_TEAM_THREADS);
    out.finish(memory, team_bytes);
}

#define CVY_LEAN_KERNELS(math)                                                                     \
    CVY_KERNEL("lean." #math ".32.1", CVY_SM_90A, by_lean_blocks<math, 32, 1>);                    \
    CVY_KERNEL("lean." #math ".64.1", CVY_SM_90A, by_lean_blocks<math, 64, 1>);                    \
    CVY_KERNEL("lean." #math ".32.2", CVY_SM_90A, by_lean_blocks<math, 32, 2>);                    \
    CVY_KERNEL("lean." #math ".64.2", CVY_SM_90A, by_lean_blocks<math, 64, 2>);                    \
    CVY_KERNEL("lean." #math ".32.4", CVY_SM_90A, by_lean_blocks<math, 32, 4>);                    \
    CVY_KERNEL("lean." #math ".64.4", CVY_SM_90A, by_lean_blocks<math, 64, 4>)

CVY_LEAN_KERNELS(f16);
CVY_LEAN_KERNELS(bf16);
CVY_LEAN_KERNELS(tf32);
CVY_LEAN_KERNELS(split);

} // namespace gemm
