/* The element-wise pass: an epilogue with a factor, a change of layout or type, or both. */
#include "gpu/norm/kernels/vectors.cuh"

namespace pass
{

using parameter = cvy_elementwise_parameter;

/* A thread's vectors. Those from `count` on are loaded as the last again, and never stored. */
struct places {
    const parameter &p;
    int at[CVY_PASS_OPERANDS], count;

    CVY_DEVICE auto of(int operand) const
    {
        return [=](int i) { return at[operand] + min(i, count - 1) * p.step[operand]; };
    }
};

/* read_x(v) brings the values of x. */
template <int WIDTH, int ITEMS, typename F>
CVY_DEVICE void compute(const parameter &p, const places &own, F read_x)
{
    const cvy_pass_operand &factor = p.operand[CVY_PASS_FACTOR];
    const cvy_pass_operand &residual = p.operand[CVY_PASS_RESIDUAL];
    vectors<WIDTH, ITEMS> other = {};
    if (factor.data)
        other.load(factor, own.of(CVY_PASS_FACTOR));
    else if (residual.data)
        other.load(residual, own.of(CVY_PASS_RESIDUAL));
    float v[WIDTH * ITEMS];
    read_x(v);
    for_each_factor<WIDTH, ITEMS, true>(p.operand[CVY_PASS_SCALE], own.of(CVY_PASS_SCALE),
                                        [&](int i, float scale) { v[i] *= scale; });
    for_each_factor<WIDTH, ITEMS, true>(p.operand[CVY_PASS_BIAS], own.of(CVY_PASS_BIAS),
                                        [&](int i, float bias) { v[i] += bias; });
    if (factor.data) {
        other.for_each(factor.dtype, [&](int i, float value) { v[i] *= value; });
        if (residual.data)
            other.load(residual, own.of(CVY_PASS_RESIDUAL));
    }
    if (residual.data)
        other.for_each(residual.dtype, [&](int i, float value) { v[i] += value; });
    cvy_activate(v, p.activation, [&](int i) {
        return own.of(CVY_PASS_SLOPE)(i / WIDTH) +
               (p.operand[CVY_PASS_SLOPE].repeats ? 0 : i % WIDTH);
    });
    store<WIDTH>(p.operand[CVY_PASS_Y], v, own.count, own.of(CVY_PASS_Y));
}

template <int WIDTH>
__global__ void __launch_bounds__(CVY_PASS_THREADS, WIDTH == 8 ? 3 : 4)
    by_vectors(CVY_PARAMETER parameter p)
{
    constexpr int ITEMS = CVY_PASS_ITEMS(WIDTH);
    cvy_admit_next();
    const int index = blockIdx.x * CVY_PASS_THREADS + threadIdx.x;
    if (index >= p.space.count)
        return;
    places own = {p, {}, 1};
    const int first = locate(own.at, p.space, index, p.step_axis);
    const int part = (p.step_size + ITEMS - 1) / (unsigned)ITEMS;
    CVY_UNROLL
    for (int i = 1; i < ITEMS; i++)
        own.count += first + i * part < p.step_size;
    cvy_await_previous();
    vectors<WIDTH, ITEMS> x;
    x.load(p.operand[CVY_PASS_X], own.of(CVY_PASS_X));
    compute<WIDTH, ITEMS>(p, own, [&](float *v) {
        x.for_each(p.operand[CVY_PASS_X].dtype, [&](int i, float value) { v[i] = value; });
    });
}

/* That share a multiprocessor. One of sm_75 holds only 1024 threads. */
#if __CUDA_ARCH__ == 750
constexpr int TILE_BLOCKS = 4;
#else
constexpr int TILE_BLOCKS = 5;
#endif

/* A block reads a tile in x's order, and writes it in y's. SIDE0 is its size along axis 0. */
template <int WIDTH, int SIDE0>
__global__ void __launch_bounds__(CVY_PASS_THREADS, WIDTH == 1 ? 4 : TILE_BLOCKS)
    by_tiles(CVY_PARAMETER parameter p)
{
    constexpr int SIDE1 = CVY_PASS_TILE / SIDE0, ITEMS = CVY_PASS_TILE / WIDTH / CVY_PASS_THREADS;
    __shared__ float tile[SIDE0][SIDE1 + 1];
    cvy_admit_next();
    int index = blockIdx.x;
    const int size0 = min(p.size[0] - cvy_take(index, p.space.axis[0].count) * SIDE0, SIDE0);
    const int size1 = min(p.size[1] - cvy_take(index, p.space.axis[1].count) * SIDE1, SIDE1);
    int column = threadIdx.x * WIDTH % SIDE1, row = threadIdx.x * WIDTH / SIDE1;
    constexpr int ROWS_IN = SIDE0 / ITEMS, ROWS_OUT = SIDE1 / ITEMS;
    places own = {p, {}, (size0 - row + ROWS_IN - 1) / ROWS_IN};
    locate(own.at, p.space, blockIdx.x);
    cvy_await_previous();

    if (column < size1 && row < size0) {
        own.at[CVY_PASS_X] += row * p.stride[0][CVY_PASS_X] + column * p.stride[1][CVY_PASS_X];
        vectors<WIDTH, ITEMS> x;
        x.template load<false>(p.operand[CVY_PASS_X], own.of(CVY_PASS_X));
        x.for_each(p.operand[CVY_PASS_X].dtype, [&](int i, float value) {
            tile[row + i / WIDTH * ROWS_IN][column + i % WIDTH] = value;
        });
    }
    __syncthreads();
    column = threadIdx.x * WIDTH % SIDE0, row = threadIdx.x * WIDTH / SIDE0;
    if (column >= size0 || row >= size1)
        return;
    own.count = (size1 - row + ROWS_OUT - 1) / ROWS_OUT;
    CVY_UNROLL
    for (int o = CVY_PASS_Y; o < CVY_PASS_OPERANDS; o++)
        own.at[o] += column * p.stride[0][o] + row * p.stride[1][o];
    compute<WIDTH, ITEMS>(p, own, [&](float *v) {
        CVY_UNROLL
        for (int i = 0; i < WIDTH * ITEMS; i++)
            v[i] = tile[column + i % WIDTH][row + i / WIDTH * ROWS_OUT];
    });
}

CVY_KERNEL("pass.vectors1", CVY_SM_ANY, by_vectors<1>);
CVY_KERNEL("pass.vectors2", CVY_SM_ANY, by_vectors<2>);
CVY_KERNEL("pass.vectors4", CVY_SM_ANY, by_vectors<4>);
CVY_KERNEL("pass.vectors8", CVY_SM_ANY, by_vectors<8>);
CVY_KERNEL("pass.tiles1", CVY_SM_ANY, by_tiles<1, 64>);
CVY_KERNEL("pass.tiles4.32", CVY_SM_ANY, by_tiles<4, 32>);
CVY_KERNEL("pass.tiles4.64", CVY_SM_ANY, by_tiles<4, 64>);
CVY_KERNEL("pass.tiles4.128", CVY_SM_ANY, by_tiles<4, 128>);

} // namespace pass
