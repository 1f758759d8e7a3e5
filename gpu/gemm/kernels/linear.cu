/* The product on Hopper for channels-last 1x1 layers in 16 bits whose time goes to the epilogue. A
 * block keeps its weights in shared memory. One warp brings x by TMA. The warpgroups take turns at
 * the tensor cores, so that one multiplies while the others activate. Each warp then stores its
 * own pixels by TMA, and no thread computes an address in a tensor. */
#include "gpu/gemm/kernels/epilogue.cuh"
#include "gpu/gemm/kernels/linear.h"
#include "gpu/gemm/kernels/wgmma.cuh"

namespace gemm
{

constexpr int WARPS = CVY_WARPGROUP_THREADS / 32;
constexpr int BOX_N = CVY_CHUNK_BYTES / 2, BOX_BYTES = CVY_LINEAR_WARP_PIXELS * CVY_CHUNK_BYTES;

CVY_DEVICE void load_box(uint32_t to, const cvy_tensor_map *map, int channel, int pixel,
                         uint32_t barrier)
{
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4}], [%2];" ::"r"(to),
                 "l"(map), "r"(barrier), "r"(channel), "r"(pixel)
                 : "memory");
}

CVY_DEVICE void store_box(const cvy_tensor_map *map, int channel, int pixel, uint32_t from)
{
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];"
                 "cp.async.bulk.commit_group;" ::"l"(map),
                 "r"(from), "r"(channel), "r"(pixel)
                 : "memory");
}

/* Until all but the last PENDING of this thread's stores have read their boxes. */
template <int PENDING> CVY_DEVICE void await_stored_boxes()
{
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

constexpr int CONSUMER_REGISTERS = 112, PRODUCER_REGISTERS = 32;
static_assert(CVY_LINEAR_WARPGROUPS * (CONSUMER_REGISTERS - CVY_LINEAR_REGISTERS) ==
                  CVY_LINEAR_REGISTERS - PRODUCER_REGISTERS,
              "an even trade");

extern __shared__ __align__(1024) char linear_memory[];

#define BARRIER(array, index) (barriers + offsetof(cvy_linear_barriers, array) + 8 * (index))

template <typename Math, int TILE_N> class linear_block
{
    using T = typename Math::element;
    using mainloop = wgmma_mainloop<Math, TILE_N>;
    static constexpr int TILE_BYTES = TILE_N * CVY_CHUNK_BYTES; /* of y, or of a chunk of w */

    const cvy_linear_run &linear;
    const cvy_product_run &run = linear.run;
    const cvy_product &p = run.product;
    const block_tile own{run, TILE_N};
    const int consumers = warpgroups() - 1, spacing = run.peers * CVY_TILE_PIXELS;
    const uint32_t ring = cvy_uniform(cvy_shared_address(linear_memory));
    const uint32_t tiles = ring + run.slots * CVY_LINEAR_STAGE_BYTES;
    const uint32_t weights = tiles + consumers * TILE_BYTES,
                   tables = weights + p.chunks * TILE_BYTES;
    const uint32_t barriers = tables + consumers * TILE_N * 8;

    CVY_DEVICE void set_up() const
    {
        constexpr int COUNT = sizeof(cvy_linear_barriers) / 8;
        const uint32_t own_barrier = barriers + 8 * threadIdx.x;
        const bool by_warps =
            (own_barrier >= BARRIER(empty, 0) && own_barrier < BARRIER(weights, 0)) ||
            (own_barrier >= BARRIER(turn, 0) && own_barrier < BARRIER(residual, 0));
        if (threadIdx.x < COUNT) {
            cvy_barrier_init(own_barrier, by_warps ? WARPS : 1);
            cvy_publish_barriers();
        } else if (threadIdx.x == CVY_WARPGROUP_THREADS) {
            cvy_prefetch_map(&linear.x_map);
            cvy_prefetch_map(&linear.y_map);
        }
        __syncthreads();
    }

    /* The first tile's chunks of x alternate with those of the weights. */
    CVY_DEVICE void produce() const
    {
        cvy_ring at;
        cvy_await_previous();
        for (int first = own.peer * CVY_TILE_PIXELS; first < p.pixels; first += spacing) {
            const position where(p, first);
            cvy_pixel_run pixels = {0, where.image, {}, {}};
            CVY_UNROLL
            for (int a = 0; a < CVY_AXES; a++)
                pixels.start[CVY_W - a] = where.at[a] * linear.stride[a];
            CVY_NO_UNROLL
            for (int chunk = 0; chunk < p.chunks; chunk++, at.advance(run.slots)) {
                const uint32_t to = ring + at.index * CVY_LINEAR_STAGE_BYTES;
                const uint32_t full = BARRIER(full, at.index);
                pixels.channel = chunk * Math::CHUNK;
                cvy_barrier_wait(BARRIER(empty, at.index), at.parity ^ 1);
                if (!cvy_elect())
                    continue;
                cvy_barrier_expect(full, CVY_LINEAR_STAGE_BYTES);
                if (linear.im2col)
                    cvy_im2col_copy(to, &linear.x_map, 2 + CVY_AXES, pixels, full);
                else
                    load_box(to, &linear.x_map, pixels.channel, first, full);
                if (first < spacing) {
                    cvy_barrier_expect(BARRIER(weights, chunk), TILE_BYTES);
                    cvy_bulk_copy(weights + chunk * TILE_BYTES, own.weights<Math>(run, chunk),
                                  TILE_BYTES, BARRIER(weights, chunk));
                }
            }
        }
    }

    /* A stage is released as soon as the next one's products are queued. */
    CVY_DEVICE void multiply(float (&sum)[TILE_N / 2], cvy_ring &at, bool first_tile) const
    {
        uint32_t held = 0;
        CVY_NO_UNROLL
        for (int chunk = 0; chunk < p.chunks; chunk++, at.advance(run.slots)) {
            if (first_tile)
                cvy_barrier_wait(BARRIER(weights, chunk), 0);
            cvy_barrier_wait(BARRIER(full, at.index), at.parity);
            const cvy_matrix a =
                cvy_swizzled_matrix(ring + at.index * CVY_LINEAR_STAGE_BYTES, CVY_CHUNK_BYTES);
            const cvy_matrix b = mainloop::matrix_at(weights + chunk * TILE_BYTES);
            cvy_wgmma_fence();
            CVY_UNROLL
            for (int f = 0; f < FRAGMENTS; f++)
                cvy_wgmma<T, TILE_N>(sum, a + 2 * f, b + 2 * f * mainloop::CORE_MATRIX,
                                     f > 0 || chunk > 0);
            cvy_wgmma_commit();
            cvy_wgmma_wait<1>();
            cvy_barrier_arrive(held, (lane() == 0) & (held != 0));
            held = BARRIER(empty, at.index);
        }
        const int next = warpgroup() + 1;
        cvy_barrier_arrive(BARRIER(turn, next < consumers ? next : 0), lane() == 0);
        cvy_wgmma_wait<0>();
        cvy_pin(sum);
        cvy_barrier_arrive(held, lane() == 0);
    }

    /* A warp's part of a tile of y. Its boxes hold the residual first, and have swizzled rows. */
    struct target {
        uint32_t boxes, factors;
        int pixel, n_count;
    };

    /* The block of N that starts at the tile's n. */
    CVY_DEVICE void store_block(const float (&sum)[TILE_N / 2], const cvy_gpu_epilogue &e,
                                const target &to, int n) const
    {
        const uint32_t box = to.boxes + n / BOX_N * BOX_BYTES;
        const uint32_t first =
            box + lane() % 16 * CVY_CHUNK_BYTES + (lane() / 16 ^ lane() % 8 ^ n % BOX_N / 8) * 16;
        float v[BLOCK_SUMS];
        uint32_t words[BLOCK_SUMS / 2];
        scale_block<0, TILE_N / CVY_N_BLOCK>(v, sum, n, to.factors);
        cvy_complete_epilogue(
            v, e, [&](int i) { return channel_of_sum(p, own, n, i); },
            [&](float *sums) {
                cvy_load_matrices<false>(words, first);
                cvy_load_matrices<false>(words + 4, first ^ 32);
                CVY_UNROLL
                for (int i = 0; i < BLOCK_SUMS; i++)
                    sums[i] += cvy_element_of<T>(words, i);
            });
        cvy_narrow_into<T, BLOCK_SUMS>(words, v);
        if (n % BOX_N == 0) { /* the other box, if there is one, was stored after this one */
            if (to.n_count > BOX_N)
                await_stored_boxes<1>();
            else
                await_stored_boxes<0>();
            __syncwarp();
        }
        cvy_store_matrices<false>(first, words);
        cvy_store_matrices<false>(first ^ 32, words + 4);
        if (n % BOX_N != 0 || n + CVY_N_BLOCK >= to.n_count) {
            cvy_async_fence();
            __syncwarp();
            if (lane() == 0)
                store_box(&linear.y_map, own.first_n + n / BOX_N * BOX_N, to.pixel, box);
        }
    }

    /* If the activation is ACT, stores the tile with code that is unrolled for it. */
    template <convoy_act ACT>
    CVY_DEVICE bool store_if(const float (&sum)[TILE_N / 2], const target &to) const
    {
        if (!cvy_act_is(run.epilogue.activation, ACT))
            return false;
        cvy_gpu_epilogue e = run.epilogue;
        e.activation.act = 1u << ACT;
        CVY_UNROLL
        for (int n = 0; n < TILE_N; n += CVY_N_BLOCK) {
            if (n > 0 && n >= to.n_count)
                break;
            store_block(sum, e, to, n);
        }
        return true;
    }

    /* With so few warps, the branches of the general loop take as long as a cheap activation. */
    CVY_DEVICE void store(const float (&sum)[TILE_N / 2], const target &to) const
    {
        if (store_if<CONVOY_ACT_GELU>(sum, to) || store_if<CONVOY_ACT_SILU>(sum, to) ||
            store_if<CONVOY_ACT_RELU>(sum, to) || store_if<CONVOY_ACT_NONE>(sum, to))
            return;
        CVY_NO_UNROLL
        for (int n = 0; n < to.n_count; n += CVY_N_BLOCK)
            store_block(sum, run.epilogue, to, n);
    }

    /* Taking turns also keeps a warpgroup from waiting for a stage a whole ring too early. */
    CVY_DEVICE void consume() const
    {
        const int index = warpgroup(), warp = cvy_uniform(threadIdx.x / 32);
        const int n_count = min(TILE_N, p.n.count - own.first_n);
        const uint32_t boxes = tiles + warp * (TILE_BYTES / WARPS),
                       table = tables + index * TILE_N * 8;
        cvy_ring at;
        const auto skip = [&](int tile_count) {
            for (at.index += tile_count * p.chunks; at.index >= run.slots; at.index -= run.slots)
                at.parity ^= 1;
        };
        skip(index);
        cvy_await_previous();
        fetch_factors<TILE_N>(run, own, table);
        await_warpgroup_copies(index);

        float sum[TILE_N / 2] = {};
        int first = own.peer * CVY_TILE_PIXELS + index * spacing;
        CVY_NO_UNROLL
        for (int round = 0; first < p.pixels; round++, first += consumers * spacing) {
            const int pixel = first + warp % WARPS * CVY_LINEAR_WARP_PIXELS;
            if (run.epilogue.residual && lane() == 0) {
                await_stored_boxes<0>();
                cvy_barrier_expect(BARRIER(residual, warp),
                                   (n_count + BOX_N - 1) / BOX_N * BOX_BYTES);
                CVY_NO_UNROLL
                for (int n = 0; n < n_count; n += BOX_N)
                    load_box(boxes + n / BOX_N * BOX_BYTES, &linear.residual_map, own.first_n + n,
                             pixel, BARRIER(residual, warp));
            }
            __syncwarp();
            cvy_barrier_wait(BARRIER(turn, index), (round & 1) ^ (index == 0));
            multiply(sum, at, round == 0);
            skip(consumers - 1);
            if (run.epilogue.residual)
                cvy_barrier_wait(BARRIER(residual, warp), round & 1);

            store(sum, {boxes, table + lane() % 4 * 16, pixel, n_count});
        }
        await_stored_boxes<0>();
    }

  public:
    CVY_DEVICE explicit linear_block(const cvy_linear_run &parameter) : linear(parameter) {}

    CVY_DEVICE void operator()() const
    {
        cvy_admit_next();
        set_up();
        if (warpgroup() == consumers) {
            cvy_give_registers<PRODUCER_REGISTERS>();
            if (cvy_uniform(member() / 32) == 0)
                produce();
        } else {
            cvy_take_registers<CONSUMER_REGISTERS>();
            consume();
        }
    }
};

template <typename Math, int TILE_N>
__global__ void __launch_bounds__((CVY_LINEAR_WARPGROUPS + 1) * CVY_WARPGROUP_THREADS, 1)
    by_turns(CVY_PARAMETER cvy_linear_run linear)
{
    linear_block<Math, TILE_N>{linear}();
}

CVY_KERNEL("linear.f16.64", CVY_SM_90A, by_turns<f16, 64>);
CVY_KERNEL("linear.f16.128", CVY_SM_90A, by_turns<f16, 128>);
CVY_KERNEL("linear.bf16.64", CVY_SM_90A, by_turns<bf16, 64>);
CVY_KERNEL("linear.bf16.128", CVY_SM_90A, by_turns<bf16, 128>);

} // namespace gemm
