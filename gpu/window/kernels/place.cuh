/* Which part of a problem a block has, and the tables that lead from its boxes to the tensors. */
#ifndef CVY_GPU_WINDOW_KERNELS_PLACE_CUH
#define CVY_GPU_WINDOW_KERNELS_PLACE_CUH

#include "gpu/common/padding.cuh"
#include "gpu/window/kernels/fold.cuh"
#include "gpu/window/tile.h"

/* Shared memory is reached by its own 32-bit addresses: the parameter's places plus one base. */
template <typename T> CVY_DEVICE T &cvy_shared(int address)
{
    return *(T *)__cvta_shared_to_generic(address);
}

/* Keeps the compiler from taking a sum of pointers apart again inside a loop. */
template <typename T> CVY_DEVICE T *cvy_settled(T *pointer)
{
    size_t address = __cvta_generic_to_global(pointer);
    asm("" : "+l"(address));
    return (T *)__cvta_global_to_generic(address);
}

/* What stays the same for all of a block's tiles. */
struct cvy_tile_block {
    int base;
    int image, split, first_tile;
    int first_lane, lanes, first_output, outputs, first_plane;
};

/* A tile's first output. */
struct cvy_origin {
    int at[CVY_AXES];
};

struct alignas(8) cvy_input_row {
    uint32_t x;
    int box;
};

struct alignas(8) cvy_output_row {
    uint32_t y, residual;
};

struct cvy_walk_item {
    int channel, column, row;
};

CVY_DEVICE cvy_walk_item cvy_walk_to(const cvy_walk &walk, int item)
{
    const int lane = cvy_take(item, walk.lanes), column = cvy_take(item, walk.columns);
    const int row = cvy_take(item, walk.row_groups);
    return walk.across ? cvy_walk_item{lane * walk.vector, column, row}
                       : cvy_walk_item{item, column * walk.vector, row};
}

/* Calls f with each of this thread's items. The first is worked out once for all tiles. */
template <typename F> CVY_DEVICE void cvy_for_items(const cvy_walk &walk, cvy_walk_item at, F f)
{
    int item = threadIdx.x;
    if (item >= walk.items)
        return;
    CVY_NO_UNROLL
    for (;; at = cvy_walk_to(walk, item)) {
        f(at);
        if ((item += blockDim.x) >= walk.items)
            return;
    }
}

/* Out of line, since few layers use it. */
__device__ __noinline__ inline int cvy_padding_source(int i, int size, convoy_pad_mode mode)
{
    return cvy_padded_source(i, size, mode);
}

/* The input that stands at place i of a tile. A zero stands there if it lies outside the axis. */
CVY_DEVICE uint32_t cvy_source(const cvy_tile_parameter &p, int a, int origin, int i)
{
    const cvy_tile_axis &axis = p.axis[a];
    i = origin * axis.stride - axis.pad + i * axis.dilation;
    return p.pad_mode == CONVOY_PAD_ZEROS ? i : cvy_padding_source(i, axis.in, p.pad_mode);
}

CVY_DEVICE cvy_tile_block cvy_block_of(const cvy_tile_parameter &p, int block)
{
    cvy_tile_block b;
    b.base = cvy_dynamic_memory();
    b.split = cvy_take(block, p.splits);
    const int inner = cvy_take(block, p.inner_blocks), outer = cvy_take(block, p.outer_blocks);
    b.image = block;
    b.first_tile = p.lanes_inner ? outer : inner;
    b.first_lane = (p.lanes_inner ? inner : outer) * p.block_lanes;
    b.lanes = min(p.block_lanes, p.lanes - b.first_lane);
    b.first_output = b.first_lane * p.lane_channels;
    b.outputs = min(b.lanes * p.lane_channels, p.out_channels - b.first_output);
    b.first_plane = cvy_divide(b.first_lane, p.tasks.slices) * p.group_planes;
    return b;
}

CVY_DEVICE cvy_origin cvy_origin_of(const cvy_tile_parameter &p, int tile)
{
    cvy_origin origin;
    origin.at[CVY_W] = cvy_take(tile, p.axis[CVY_W].tiles);
    origin.at[CVY_H] = cvy_take(tile, p.axis[CVY_H].tiles);
    origin.at[CVY_D] = tile;
    CVY_UNROLL
    for (int a = 0; a < CVY_AXES; a++)
        origin.at[a] *= p.axis[a].outputs.value;
    if (!p.phased)
        return origin;
    CVY_UNROLL
    for (int a = 0; a < CVY_AXES; a++) {
        const cvy_tile_axis &axis = p.axis[a];
        int index = cvy_divide(origin.at[a], axis.outputs);
        const int phase = cvy_take(index, axis.phases);
        origin.at[a] = index * axis.outputs.value * axis.phases.value + phase;
    }
    return origin;
}

CVY_DEVICE uint32_t cvy_row_offset(const cvy_tile_strides &s, uint32_t d, uint32_t h)
{
    return d * s.axis[CVY_D] + h * s.axis[CVY_H];
}

template <typename T>
CVY_DEVICE T *cvy_column_at(T *tensor, const cvy_tile_strides &s, const cvy_tile_block &b,
                            uint32_t channel, uint32_t w)
{
    return cvy_settled(tensor + b.image * s.image + (uint64_t)channel * s.channel +
                       (uint64_t)w * s.axis[CVY_W]);
}

CVY_DEVICE void cvy_fill_input_rows(const cvy_tile_parameter &p, int base, const cvy_origin &origin)
{
    CVY_NO_UNROLL
    for (int row = threadIdx.x; row < p.in.rows; row += blockDim.x) {
        int z = row;
        const int line = cvy_take(z, p.axis[CVY_H].inputs);
        const uint32_t d = cvy_source(p, CVY_D, origin.at[CVY_D], z);
        const uint32_t h = cvy_source(p, CVY_H, origin.at[CVY_H], line);
        const bool inside = d < (uint32_t)p.axis[CVY_D].in && h < (uint32_t)p.axis[CVY_H].in;
        cvy_shared<cvy_input_row>(base + p.in.table_at + row * sizeof(cvy_input_row)) = {
            inside ? cvy_row_offset(p.x_strides, d, h) : CVY_NO_ROW,
            base + z * p.z_pitch + (line >> p.odd_mask) * p.in.row_pitch +
                (line & p.odd_mask) * p.odd_rows_at};
    }
}

/* The last threads do this, as the first have the input's rows. */
CVY_DEVICE void cvy_fill_output_rows(const cvy_tile_parameter &p, int base,
                                     const cvy_origin &origin)
{
    const cvy_tile_axis &depth = p.axis[CVY_D], &height = p.axis[CVY_H];
    CVY_NO_UNROLL
    for (int row = blockDim.x - 1 - threadIdx.x; row < p.out.rows; row += blockDim.x) {
        int z = row;
        const int line = cvy_take(z, height.outputs);
        const int d = origin.at[CVY_D] + z * depth.phases.value;
        const int h = origin.at[CVY_H] + line * height.phases.value;
        cvy_shared<cvy_output_row>(base + p.out.table_at + row * sizeof(cvy_output_row)) = {
            d < depth.out && h < height.out ? cvy_row_offset(p.y_strides, d, h) : CVY_NO_ROW,
            cvy_row_offset(p.residual_strides, d, h)};
    }
}

#endif
