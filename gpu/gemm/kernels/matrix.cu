/* The product on Hopper where x and y are matrices: 1x1 layers, patches, and transposed layers
 * whose kernel is their stride. A warpgroup's stages form a ring that carries x and the residual.
 */
#include "gpu/gemm/kernels/matrix.cuh"
#include "gpu/gemm/kernels/prologue.cuh"
#include "gpu/gemm/kernels/wgmma.cuh"

namespace gemm
{

template <typename Math, int TILE_N, bool PROLOGUE> class matrix_sweep
{
    using T = typename Math::element;
    using mainloop_type = wgmma_mainloop<Math, TILE_N>;

    const cvy_product_run &run;
    const block_tile own;
    const matrix_epilogue<Math, TILE_N> out;
    const matrix<T> x;
    const uint32_t fragment;
    mainloop_type mainloop;
    const duty job;
    const int steps; /* that a tile takes in the ring */
    uint32_t stage;
    struct {
        tile_view tile;
        int pixel, step;
    } ahead;

    CVY_DEVICE matrix<T> tabulated_x() const
    {
        const cvy_product &p = run.product;
        const uint32_t table = mainloop_type::table_memory(run) + out.TABLE_BYTES;
        const matrix<T> m(p, p.x, run.x_stage, run.x, table);
        m.tabulate(table, p.k, own.group, p.chunks, 0, p.k.count);
        return m;
    }

    /* Gives the current stage its next load, and moves on. */
    CVY_DEVICE void refill()
    {
        const int chunks = run.product.chunks;
        if (ahead.step < chunks) {
            if (ahead.step == 0)
                x.aim(ahead.tile, ahead.pixel);
            x.template move<false>(ahead.tile, stage, ahead.step);
        } else {
            if (ahead.step == chunks)
                out.residual.aim(ahead.tile, ahead.pixel);
            out.residual.template move<false>(ahead.tile, stage, ahead.step - chunks);
        }
        commit_turn(run);
        if (++ahead.step == steps) {
            ahead.step = 0;
            ahead.pixel = min(ahead.pixel + job.stride, run.product.pixels);
        }
        stage += CVY_STAGE_BYTES;
        if (stage == out.stages + run.depth * CVY_STAGE_BYTES)
            stage = out.stages;
    }

    CVY_DEVICE void await_stage() const
    {
        await_oldest();
        mainloop.sync();
    }

    /* Without a residual, y leaves through the stage of the last chunk. */
    CVY_DEVICE void compute_tile(float (&sum)[TILE_N / 2], int first_pixel,
                                 const balancer<Math> &balance)
    {
        const bool last_tile = first_pixel + job.stride >= job.pixels_end;
        const int chunks = run.product.chunks, refills = chunks - !run.epilogue.residual;
        CVY_NO_UNROLL
        for (int chunk = 0; chunk < chunks; chunk++) {
            fragments a;
            const auto take_stage = [&] {
                await_stage();
                read_fragments<T>(a, run.x_stage.rows, stage + fragment);
                mainloop.sync();
                if (chunk < refills)
                    refill();
            };
            if constexpr (PROLOGUE) {
                chunk_prologue<Math> prologue(run, own, first_pixel, chunk);
                take_stage();
                prologue.apply(a);
            } else {
                take_stage();
            }
            const float2 unscale = balance(a, chunk);
            mainloop.multiply(run, own, sum, a, {chunk, 0, chunk == 0, false, last_tile, unscale});
        }
        tile_view target;
        out.y.aim(target, first_pixel);
        CVY_NO_UNROLL
        for (int step = 0; step < out.steps; step++) {
            if (run.epilogue.residual)
                await_stage();
            out.store(target, sum, stage, step);
            if (run.epilogue.residual || step + 1 == out.steps)
                refill();
        }
    }

  public:
    CVY_DEVICE explicit matrix_sweep(const cvy_product_run &r)
        : run(r), own(r, TILE_N), out(r, own, mainloop_type::table_memory(r)), x(tabulated_x()),
          fragment(cvy_kept(fragment_address<T>(r.x_stage.rows))), mainloop(r),
          job(mainloop.duty_of(r, own)),
          steps(r.product.chunks + (r.epilogue.residual ? out.steps : 0)),
          stage(out.stages), ahead{{}, job.pixel, 0}
    {
    }

    CVY_DEVICE void operator()()
    {
        cvy_admit_next();
        cvy_await_previous();
        const balancer<Math> balance(run, own);
        mainloop.start(run, own);
        out.start(own);
        CVY_NO_UNROLL
        for (int i = 0; i < run.depth; i++)
            refill();
        float sum[TILE_N / 2] = {};
        CVY_NO_UNROLL
        for (int first = job.pixel; first < job.pixels_end; first += job.stride)
            compute_tile(sum, first, balance);
        cvy_await_copies<0>();
    }
};

template <typename Math, int TILE_N, bool PROLOGUE = false>
__global__ void __launch_bounds__(CVY_WGMMA_WARPGROUPS *CVY_WARPGROUP_THREADS, 1)
    by_matrices(CVY_PARAMETER cvy_product_run run)
{
    matrix_sweep<Math, TILE_N, PROLOGUE>{run}();
}

CVY_KERNEL("matrix.f16.32", CVY_SM_90A, by_matrices<f16, 32>);
CVY_KERNEL("matrix.f16.64", CVY_SM_90A, by_matrices<f16, 64>);
CVY_KERNEL("matrix.f16.128", CVY_SM_90A, by_matrices<f16, 128>);
CVY_KERNEL("matrix.bf16.32", CVY_SM_90A, by_matrices<bf16, 32>);
CVY_KERNEL("matrix.bf16.64", CVY_SM_90A, by_matrices<bf16, 64>);
CVY_KERNEL("matrix.bf16.128", CVY_SM_90A, by_matrices<bf16, 128>);
CVY_KERNEL("matrix.tf32.32", CVY_SM_90A, by_matrices<tf32, 32>);
CVY_KERNEL("matrix.tf32.64", CVY_SM_90A, by_matrices<tf32, 64>);
CVY_KERNEL("matrix.tf32.128", CVY_SM_90A, by_matrices<tf32, 128>);
CVY_KERNEL("matrix.split.32", CVY_SM_90A, by_matrices<split, 32>);
CVY_KERNEL("matrix.split.64", CVY_SM_90A, by_matrices<split, 64>);

/* These are kernels of their own, since a branch to the prologue slows every layer by up to 20%. */
#define PROLOGUE_KERNELS(math)                                                                     \
    CVY_KERNEL("matrix.prologue." #math ".32", CVY_SM_90A, by_matrices<math, 32, true>);           \
    CVY_KERNEL("matrix.prologue." #math ".64", CVY_SM_90A, by_matrices<math, 64, true>)

PROLOGUE_KERNELS(f16);
PROLOGUE_KERNELS(bf16);
PROLOGUE_KERNELS(tf32);
PROLOGUE_KERNELS(split);

} // namespace gemm
