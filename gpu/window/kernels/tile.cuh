/* The frame of every tile kernel: stage, fold, epilogue. */
#ifndef CVY_GPU_WINDOW_KERNELS_TILE_CUH
#define CVY_GPU_WINDOW_KERNELS_TILE_CUH

#include "gpu/window/kernels/epilogue.cuh"
#include "gpu/window/kernels/stage.cuh"

/* What a core is to do with the staged box. */
struct cvy_tile_step {
    int base, lanes, planes;
    bool adds; /* to the sums of earlier steps */
};

/* A row of one of the lists of cores. */
template <bool ACROSS_, int CHANNELS_, int COLUMNS_, int HOP_, int TAPS_> struct cvy_core_shape {
    static constexpr bool ACROSS = ACROSS_;
    static constexpr int CHANNELS = CHANNELS_, COLUMNS = COLUMNS_, TAPS = TAPS_;
    static constexpr int HOP = HOP_ ? HOP_ : 1; /* of those that take strides in their stride */
};

/* Given to a list of cores, calls run() with the shape whose place in the list is `core`. */
#define CVY_RUN_IF_CHOSEN(...)                                                                     \
    if (core-- == 0)                                                                               \
        return run(cvy_core_shape<__VA_ARGS__>{});

/* Where a place of a lane starts in the two boxes. */
struct cvy_task {
    int x, out;
};

CVY_DEVICE cvy_task cvy_task_at(const cvy_tile_parameter &p, int base, int lane, int place)
{
    const cvy_tasks &t = p.tasks;
    const int row = cvy_take(place, t.rows);
    int z = row;
    const int line = cvy_take(z, p.axis[CVY_H].outputs);
    return {base + cvy_divide(lane, t.slices) * t.x_group + z * t.x_step[CVY_D] +
                line * t.x_step[CVY_H] + place * t.x_step[CVY_W],
            base + p.out.at + lane * t.out_lane + row * p.out.row_pitch + place * t.out_strip};
}

/* Calls f(task, weights) for each of this thread's tasks. */
template <typename F>
CVY_DEVICE void cvy_for_tasks(const cvy_tile_parameter &p, const cvy_tile_step &step, F f)
{
    CVY_NO_UNROLL
    for (int task = threadIdx.x; task < step.lanes * p.tasks.places; task += blockDim.x) {
        int lane = task;
        const int place = cvy_take(lane, p.tasks.per_lane);
        f(cvy_task_at(p, step.base, lane, place), step.base + p.weights.at + lane * p.tasks.w_lane);
    }
}

/* Puts a strip in the box of sums. It is in runs of RUN floats, `pitch` bytes apart. */
template <int RUN, int N>
CVY_DEVICE void cvy_deposit(const float (&sum)[N], int at, int pitch, bool adds)
{
    CVY_UNROLL
    for (int i = 0; i < N; i += 4) {
        float4 &to = cvy_shared<float4>(at + i / RUN * pitch + i % RUN * sizeof(float));
        float4 v = {sum[i], sum[i + 1], sum[i + 2], sum[i + 3]};
        if (adds)
            v = {v.x + to.x, v.y + to.y, v.z + to.z, v.w + to.w};
        to = v;
    }
}

/* A block takes every `tile_step`th tile, each in one step or several. A step's inputs are on their
 * way while the previous tile is stored. */
template <cvy_tile_kind KIND, cvy_fold FOLD, typename F>
CVY_DEVICE void cvy_run_tiles(const cvy_tile_parameter &p, F fold)
{
    constexpr bool POOL = KIND == CVY_TILE_POOL, AVERAGE = FOLD == CVY_FOLD_SUM;
    cvy_admit_next();
    const cvy_tile_block b = cvy_block_of(p, blockIdx.x);
    const cvy_walk_item staged = cvy_walk_to(p.in.walk, threadIdx.x);
    const cvy_walk_item stored = cvy_walk_to(p.out.walk, threadIdx.x);
    const int first_plane = b.split * p.step_planes;
    int tile = b.first_tile, plane = first_plane, summed = -1; /* the last is an origin along W */
    cvy_origin origin = cvy_origin_of(p, tile);
    cvy_fill_input_rows(p, b.base, origin);
    __syncthreads();
    cvy_await_previous();

    CVY_NO_UNROLL
    for (bool first = true;; first = false) {
        if (tile < p.tiles) {
            cvy_stage<KIND, FOLD != CVY_FOLD_MAX>(p, b, staged, origin.at[CVY_W], plane);
            if (!POOL && (first || p.step_planes < p.group_planes))
                cvy_stage_weights(p, b, plane);
        }
        if (first)
            cvy_fill_affine(p, b);
        if (summed >= 0)
            cvy_store_tile<AVERAGE>(p, b, stored, summed);
        if (tile >= p.tiles)
            return;
        cvy_await_box();

        const cvy_tile_step step = {b.base, b.lanes, min(p.step_planes, p.group_planes - plane),
                                    !POOL && plane != first_plane};
        plane += p.splits.value * p.step_planes;
        summed = -1;
        if (POOL || plane >= p.group_planes) {
            cvy_fill_output_rows(p, b.base, origin);
            if (AVERAGE && p.uneven)
                cvy_fill_factors(p, b.base, origin);
            summed = origin.at[CVY_W];
            plane = first_plane;
            if ((tile += p.tile_step) < p.tiles) {
                origin = cvy_origin_of(p, tile);
                cvy_fill_input_rows(p, b.base, origin);
            }
        }
        fold(step);
        __syncthreads();
    }
}

#endif
