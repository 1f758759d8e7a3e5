/* The loop of a warpgroup over its tiles of pixels, for either kind of tensor core. A tile takes a
 * step for each stage of x and then for each stage of y. The stages form a ring, and the loads for
 * a step start as soon as its stage is free, so x and the residual are always on their way. */
#ifndef CVY_GPU_GEMM_KERNELS_SWEEP_CUH
#define CVY_GPU_GEMM_KERNELS_SWEEP_CUH

#include "gpu/gemm/kernels/copy.cuh"
#include "gpu/gemm/kernels/prologue.cuh"
#include "gpu/gemm/kernels/repair.cuh"

namespace gemm
{

/* Takes a warpgroup's sums to y. `first` is an n, counted from the tile's start. */
template <typename Math, int TILE_N> class epilogue
{
    using T = typename Math::element;
    const cvy_product_run &run;
    const block_tile own;
    const int own_warpgroup;
    const uint32_t factors;
    place target = {};

  public:
    const uint32_t stages;
    const int n_count;

    CVY_DEVICE epilogue(const cvy_product_run &r, const block_tile &s, int of_warpgroup)
        : run(r), own(s), own_warpgroup(of_warpgroup),
          factors(cvy_dynamic_memory() + of_warpgroup * CVY_WARPGROUP_BYTES(r.depth, TILE_N) +
                  r.depth * CVY_STAGE_BYTES),
          stages(factors - r.depth * CVY_STAGE_BYTES),
          n_count(min(TILE_N, r.product.n.count - s.first_n))
    {
    }

    CVY_DEVICE void start() const { fetch_factors<TILE_N>(run, own, factors); }

    /* `source` lasts for a tile. */
    CVY_DEVICE void fetch_residual(place &source, uint32_t stage, int first_pixel, int first) const
    {
        const cvy_product &p = run.product;
        const operand<T> r = {p, p.n, p.residual, run.residual_stage, (T *)run.epilogue.residual};
        if (first == 0)
            source = r.aim(own.group, first_pixel);
        stage_copy<T>(r, stage, source, own.first_n + first, own.first_n + n_count)
            .template move<false>();
    }

    /* The stage holds the residual, if there is one, and is free afterwards. */
    CVY_DEVICE void store(const float (&sum)[TILE_N / 2], uint32_t stage, int first_pixel,
                          int first)
    {
        const cvy_product &p = run.product;
        const operand<T> y = {p, p.n, p.y, run.y_stage, (T *)run.y};
        if (first == 0)
            target = y.aim(own.group, first_pixel);
        write_stage<Math>(run, sum, factors + lane() % 4 * 16,
                          stage + sums_address<T>(run.y_stage.rows), first, n_count,
                          [&](auto &v, int n_index) {
                              if (__builtin_expect(p.lacks_taps, 0))
                                  repair<Math>(v, run, own, first_pixel, n_index, factors);
                          });
        const stage_copy<T> copy(y, stage, target, own.first_n + first, own.first_n + n_count);
        sync_warpgroup(own_warpgroup);
        copy.template move<true>();
        sync_warpgroup(own_warpgroup);
    }
};

/* The Mainloop brings the weights to shared memory and multiplies by them. */
template <typename Math, int TILE_N, typename Mainloop> class sweep
{
    using T = typename Math::element;

    struct cursor {
        int pixel, step;
    };

    const cvy_product_run &run;
    const cvy_product &p;
    const block_tile own;
    Mainloop mainloop;
    const duty job;
    epilogue<Math, TILE_N> out;
    const int steps_end;
    place source = {};
    float sum[TILE_N / 2] = {};

    CVY_DEVICE void advance(cursor &c) const
    {
        if (++c.step == steps_end)
            c = {c.pixel + job.stride, job.chunk};
    }

    CVY_DEVICE int first_n_of(cursor c) const { return (c.step - job.chunks_end) * Math::CHUNK; }

    CVY_DEVICE void fetch(cursor c, int slot)
    {
        const uint32_t stage = out.stages + slot * CVY_STAGE_BYTES;
        if (c.step < job.chunks_end) {
            const operand<T> x = {p, p.k, p.x, run.x_stage, (T *)run.x};
            if (c.step == job.chunk)
                source = x.aim(own.group, c.pixel);
            mainloop.fetch(run, own, c.step, slot);
            const stage_copy<T> copy(x, stage, source, c.step * Math::CHUNK, p.k.count);
            if (p.pad_mode == CONVOY_PAD_ZEROS)
                copy.template move<false>();
            else
                copy.load_padded(c.pixel, c.step * Math::CHUNK);
        } else if (run.epilogue.residual) {
            out.fetch_residual(source, stage, c.pixel, first_n_of(c));
        }
    }

    CVY_DEVICE void await_stage() const
    {
        await_oldest();
        mainloop.sync();
    }

    CVY_DEVICE void multiply(cursor c, int slot, const balancer<Math> &balance)
    {
        fragments a;
        await_stage();
        read_fragments<T>(a, run.x_stage.rows,
                          out.stages + slot * CVY_STAGE_BYTES +
                              fragment_address<T>(run.x_stage.rows));
        if (Mainloop::PROLOGUE && run.prologue.present)
            chunk_prologue<Math>(run, own, c.pixel, c.step).apply(a);
        const float2 unscale = balance(a, c.step);
        const bool half = p.k.count - c.step * Math::CHUNK <= Math::CHUNK / 2;
        mainloop.multiply(run, own, sum, a,
                          {c.step, slot, c.step == job.chunk, half,
                           c.pixel + job.stride >= job.pixels_end, unscale});
        mainloop.sync();
        if (c.step + 1 == job.chunks_end)
            mainloop.complete(run, own, sum);
    }

    CVY_DEVICE void store(cursor c, int slot)
    {
        if (run.epilogue.residual)
            await_stage();
        out.store(sum, out.stages + slot * CVY_STAGE_BYTES, c.pixel, first_n_of(c));
    }

  public:
    CVY_DEVICE explicit sweep(const cvy_product_run &r)
        : run(r), p(r.product), own(r, TILE_N), mainloop(r), job(mainloop.duty_of(r, own)),
          out(r, own, mainloop.own_warpgroup),
          steps_end(job.chunks_end + (job.stores ? (out.n_count - 1) / Math::CHUNK + 1 : 0))
    {
    }

    CVY_DEVICE void operator()()
    {
        cvy_admit_next();
        cvy_await_previous();
        const balancer<Math> balance(run, own);
        cursor now = {job.pixel, job.chunk}, ahead = now;
        mainloop.start(run, own);
        if (job.stores && now.pixel < job.pixels_end)
            out.start();
        CVY_NO_UNROLL
        for (int slot = 0, filled = 0; now.pixel < job.pixels_end;) {
            if (filled) {
                if (now.step < job.chunks_end)
                    multiply(now, slot, balance);
                else
                    store(now, slot);
                advance(now);
            }
            if (ahead.pixel < job.pixels_end) {
                fetch(ahead, slot);
                advance(ahead);
            }
            commit_turn(run);
            if (++slot == run.depth)
                slot = 0, filled = 1;
        }
    }
};

} // namespace gemm

#endif
