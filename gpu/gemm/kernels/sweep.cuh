/* The loop of a team over its tiles of pixels, for either kind of tensor core. A tile takes a step
 * for each slab of x and then for each slab of y. The slabs form a ring, and the loads for a step
 * start as soon as its slab is free, so x and the residual are always on their way. */
#ifndef CVY_GPU_GEMM_KERNELS_SWEEP_CUH
#define CVY_GPU_GEMM_KERNELS_SWEEP_CUH

#include "gpu/gemm/kernels/copy.cuh"
#include "gpu/gemm/kernels/repair.cuh"

namespace gemm
{

/* A team's way from its sums to y. `first` counts columns from the tile's start. */
template <typename Math, int COLUMNS> class outlet
{
    using T = typename Math::element;
    const cvy_product_run &run;
    const share own;
    const int own_team;
    const uint32_t factors;
    place target = {};

  public:
    const uint32_t slabs;
    const int columns;

    CVY_DEVICE outlet(const cvy_product_run &r, const share &s, int of_team)
        : run(r), own(s), own_team(of_team),
          factors(cvy_dynamic_memory() + of_team * CVY_TEAM_BYTES(r.depth, COLUMNS) +
                  r.depth * CVY_SLAB_BYTES),
          slabs(factors - r.depth * CVY_SLAB_BYTES),
          columns(min(COLUMNS, r.product.columns.count - s.column))
    {
    }

    CVY_DEVICE void start() const { fetch_factors<COLUMNS>(run, own, factors); }

    /* `source` lasts for a tile. */
    CVY_DEVICE void fetch_residual(place &source, uint32_t slab, int first_pixel, int first) const
    {
        const cvy_product &p = run.product;
        const operand<T> r = {p, p.columns, p.residual, run.residual_slab, (T *)run.residual};
        if (first == 0)
            source = r.aim(own.group, first_pixel);
        slab_copy<T>(r, slab, source, own.column + first, own.column + columns)
            .template move<false>();
    }

    /* The slab holds the residual, if there is one, and is free afterwards. */
    CVY_DEVICE void store(const float (&sum)[COLUMNS / 2], uint32_t slab, int first_pixel,
                          int first)
    {
        const cvy_product &p = run.product;
        const operand<T> y = {p, p.columns, p.y, run.y_slab, (T *)run.y};
        if (first == 0)
            target = y.aim(own.group, first_pixel);
        finish<Math>(run, sum, factors + lane() % 4 * 16, slab + sums_address<T>(run.y_slab.rows),
                     first, columns, [&](auto &v, int column) {
                         if (__builtin_expect(p.lacks_taps, 0))
                             repair<Math>(v, run, own, first_pixel, column, factors);
                     });
        const slab_copy<T> copy(y, slab, target, own.column + first, own.column + columns);
        sync_team(own_team);
        copy.template move<true>();
        sync_team(own_team);
    }
};

/* The Engine brings the weights to shared memory and multiplies by them. */
template <typename Math, int COLUMNS, typename Engine> class sweep
{
    using T = typename Math::element;

    struct cursor {
        int pixel, step;
    };

    const cvy_product_run &run;
    const cvy_product &p;
    const share own;
    Engine engine;
    const duty job;
    outlet<Math, COLUMNS> out;
    const int steps_end;
    place source = {};
    float sum[COLUMNS / 2] = {};

    CVY_DEVICE void advance(cursor &c) const
    {
        if (++c.step == steps_end)
            c = {c.pixel + job.stride, job.chunk};
    }

    CVY_DEVICE int column_of(cursor c) const { return (c.step - job.chunks_end) * Math::CHUNK; }

    CVY_DEVICE void fetch(cursor c, int slot)
    {
        const uint32_t slab = out.slabs + slot * CVY_SLAB_BYTES;
        if (c.step < job.chunks_end) {
            const operand<T> x = {p, p.terms, p.x, run.x_slab, (T *)run.x};
            if (c.step == job.chunk)
                source = x.aim(own.group, c.pixel);
            engine.fetch(run, own, c.step, slot);
            const slab_copy<T> copy(x, slab, source, c.step * Math::CHUNK, p.terms.count);
            if (p.pad_mode == CONVOY_PAD_ZEROS)
                copy.template move<false>();
            else
                copy.load_padded(c.pixel, c.step * Math::CHUNK);
        } else if (run.residual) {
            out.fetch_residual(source, slab, c.pixel, column_of(c));
        }
    }

    CVY_DEVICE void await_slab() const
    {
        await_oldest();
        engine.sync();
    }

    CVY_DEVICE void multiply(cursor c, int slot, const balancer<Math> &balance)
    {
        fragments a;
        await_slab();
        read_fragments<T>(a, run.x_slab.rows,
                          out.slabs + slot * CVY_SLAB_BYTES + fragment_address<T>(run.x_slab.rows));
        balance(a, c.step);
        const bool half = p.terms.count - c.step * Math::CHUNK <= Math::CHUNK / 2;
        engine.multiply(
            run, own, sum, a,
            {c.step, slot, c.step == job.chunk, half, c.pixel + job.stride >= job.pixels_end});
        engine.sync();
        if (c.step + 1 == job.chunks_end)
            engine.complete(run, own, sum);
    }

    CVY_DEVICE void store(cursor c, int slot)
    {
        if (run.residual)
            await_slab();
        out.store(sum, out.slabs + slot * CVY_SLAB_BYTES, c.pixel, column_of(c));
    }

  public:
    CVY_DEVICE explicit sweep(const cvy_product_run &r)
        : run(r), p(r.product), own(r, COLUMNS), engine(r), job(engine.duty_of(r, own)),
          out(r, own, engine.own_team),
          steps_end(job.chunks_end + (job.finishes ? (out.columns - 1) / Math::CHUNK + 1 : 0))
    {
    }

    CVY_DEVICE void operator()()
    {
        cvy_admit_next();
        cvy_await_previous();
        const balancer<Math> balance(run, own);
        cursor now = {job.pixel, job.chunk}, ahead = now;
        engine.start(run, own);
        if (job.finishes && now.pixel < job.pixels_end)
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
