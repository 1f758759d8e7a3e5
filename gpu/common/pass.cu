/* The element-wise pass: an epilogue, a change of layout, or both. */
#include "gpu/common/apply.h"
#include "gpu/common/epilogue.cuh"

namespace
{

CVY_DEVICE void advance(cvy_pass_offsets &at, const cvy_pass_offsets &stride, int steps)
{
    at.x += steps * stride.x;
    at.y += steps * stride.y;
    at.residual += steps * stride.residual;
    at.channel += steps * stride.channel;
}

/* Takes what is left of an item's number after the axes before FIRST. */
template <int FIRST>
CVY_DEVICE void advance_outer(cvy_pass_offsets &at, const cvy_pass_parameter &p, int item)
{
    CVY_UNROLL
    for (int a = FIRST; a < CVY_PASS_AXES && a < p.axes; a++)
        advance(at, p.stride[a], cvy_take(item, p.items_along[a]));
}

/* All of the epilogue but the activation, for COUNT vectors along axis 0. No branch separates the
 * loads of one kind, so that all are in flight at once. */
template <typename T, int COUNT, int N, typename Place>
CVY_DEVICE void scale_and_add(float (&v)[COUNT][N], const cvy_pass_parameter &p, Place place)
{
    const int step = N > 1 && p.stride[0].channel;
    if (p.scale) {
        CVY_UNROLL
        for (int i = 0; i < COUNT * N; i++)
            v[i / N][i % N] *= __ldg(p.scale + place(i / N).channel + i % N * step);
    }
    if (p.bias) {
        CVY_UNROLL
        for (int i = 0; i < COUNT * N; i++)
            v[i / N][i % N] += __ldg(p.bias + place(i / N).channel + i % N * step);
    }
    if (p.residual) {
        float residual[COUNT][N];
        CVY_UNROLL
        for (int i = 0; i < COUNT; i++)
            cvy_load_vector(residual[i], (const T *)p.residual + place(i).residual);
        CVY_UNROLL
        for (int i = 0; i < COUNT * N; i++)
            v[i / N][i % N] += residual[i / N][i % N];
    }
}

/* In both kernels a thread past the end computes the last item again, and stores nothing. */
template <typename T, int N>
__global__ void __launch_bounds__(CVY_PASS_THREADS) by_vectors(CVY_PARAMETER cvy_pass_parameter p)
{
    const int first = blockIdx.x * CVY_PASS_THREADS * CVY_PASS_ITEMS + threadIdx.x;
    float v[CVY_PASS_ITEMS][N];
    cvy_pass_offsets at[CVY_PASS_ITEMS] = {};
    CVY_UNROLL
    for (int i = 0; i < CVY_PASS_ITEMS; i++) {
        int item = min(first + i * CVY_PASS_THREADS, p.items - 1);
        advance(at[i], p.stride[0], cvy_take(item, p.items_along[0]) * N);
        advance_outer<1>(at[i], p, item);
    }
    CVY_UNROLL
    for (int i = 0; i < CVY_PASS_ITEMS; i++)
        cvy_load_vector(v[i], (const T *)p.x + at[i].x);
    scale_and_add<T>(v, p, [&](int i) { return at[i]; });
    CVY_UNROLL
    for (int i = 0; i < CVY_PASS_ITEMS; i++) {
        cvy_activate(v[i], p.act, p.alpha);
        if (first + i * CVY_PASS_THREADS < p.items)
            cvy_store_vector((T *)p.y + at[i].y, v[i]);
    }
}

template <typename T>
__global__ void __launch_bounds__(CVY_PASS_THREADS) by_tiles(CVY_PARAMETER cvy_pass_parameter p)
{
    constexpr int SIDE = CVY_PASS_TILE, ROWS = CVY_PASS_THREADS / SIDE, EACH = SIDE / ROWS;
    __shared__ float tile[SIDE][SIDE + 1];
    int item = blockIdx.x;
    const int start0 = cvy_take(item, p.items_along[0]) * SIDE;
    const int start1 = cvy_take(item, p.items_along[1]) * SIDE;
    const int size0 = p.size[0] - start0, size1 = p.size[1] - start1;
    const int column = threadIdx.x % SIDE, row = threadIdx.x / SIDE;
    cvy_pass_offsets at = {};
    advance(at, p.stride[0], start0);
    advance(at, p.stride[1], start1);
    advance_outer<2>(at, p, item);

    float v[EACH];
    const T *x = (const T *)p.x + at.x + row * p.stride[0].x + column * p.stride[1].x;
    CVY_UNROLL
    for (int i = 0; i < EACH; i++, x += ROWS * p.stride[0].x)
        v[i] = cvy_widen(row + i * ROWS < size0 && column < size1 ? *x : T{});
    CVY_UNROLL
    for (int i = 0; i < EACH; i++)
        tile[row + i * ROWS][column] = v[i];
    __syncthreads();
    if (column >= size0)
        return;

    advance(at, p.stride[0], column);
    float turned[EACH][1];
    CVY_UNROLL
    for (int i = 0; i < EACH; i++)
        turned[i][0] = tile[column][row + i * ROWS];
    scale_and_add<T>(turned, p, [&](int i) {
        cvy_pass_offsets place = at;
        advance(place, p.stride[1], min(row + i * ROWS, size1 - 1));
        return place;
    });
    CVY_UNROLL
    for (int i = 0; i < EACH; i++)
        v[i] = turned[i][0];
    cvy_activate(v, p.act, p.alpha);
    T *y = (T *)p.y + at.y + row * p.stride[1].y;
    CVY_UNROLL
    for (int i = 0; i < EACH; i++, y += ROWS * p.stride[1].y)
        if (row + i * ROWS < size1)
            *y = cvy_narrow<T>(v[i]);
}

} // namespace

CVY_KERNEL("pass.f32.vectors1", CVY_SM_ANY, by_vectors<float, 1>);
CVY_KERNEL("pass.f32.vectors2", CVY_SM_ANY, by_vectors<float, 2>);
CVY_KERNEL("pass.f32.vectors4", CVY_SM_ANY, by_vectors<float, 4>);
CVY_KERNEL("pass.f16.vectors1", CVY_SM_ANY, by_vectors<cvy_f16, 1>);
CVY_KERNEL("pass.f16.vectors2", CVY_SM_ANY, by_vectors<cvy_f16, 2>);
CVY_KERNEL("pass.f16.vectors4", CVY_SM_ANY, by_vectors<cvy_f16, 4>);
CVY_KERNEL("pass.f16.vectors8", CVY_SM_ANY, by_vectors<cvy_f16, 8>);
CVY_KERNEL("pass.bf16.vectors1", CVY_SM_ANY, by_vectors<cvy_bf16, 1>);
CVY_KERNEL("pass.bf16.vectors2", CVY_SM_ANY, by_vectors<cvy_bf16, 2>);
CVY_KERNEL("pass.bf16.vectors4", CVY_SM_ANY, by_vectors<cvy_bf16, 4>);
CVY_KERNEL("pass.bf16.vectors8", CVY_SM_ANY, by_vectors<cvy_bf16, 8>);
CVY_KERNEL("pass.f32.tiles", CVY_SM_ANY, by_tiles<float>);
CVY_KERNEL("pass.f16.tiles", CVY_SM_ANY, by_tiles<cvy_f16>);
CVY_KERNEL("pass.bf16.tiles", CVY_SM_ANY, by_tiles<cvy_bf16>);
