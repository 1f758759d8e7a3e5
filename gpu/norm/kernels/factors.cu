/* Scales and biases for each channel, in f64: those of a group norm, and those of formulas. */
#include "gpu/norm/kernels/reduce.cuh"

namespace pass
{

/* A warp for each image and group. */
__global__ void find_norm_factors(CVY_PARAMETER cvy_norm_factors p)
{
    cvy_admit_next();
    const int64_t group = (int64_t)blockIdx.x * (CVY_PASS_THREADS / WARP) + threadIdx.x / WARP;
    if (group >= p.batch * p.groups)
        return;
    const int64_t size = p.channels / p.groups, first = group * size;
    const int64_t first_channel = group % p.groups * size;
    const float *statistics = p.statistics + 2 * first;
    const int lane = threadIdx.x % WARP;
    cvy_await_previous();

    const double pivot = statistics[0];
    double sum = 0, squares = 0;
    for (int64_t c = lane; c < size; c += WARP) {
        const double apart = statistics[2 * c] - pivot;
        sum += apart;
        squares += apart * apart + statistics[2 * c + 1];
    }
    const double shift = lane_sum(sum) / size, mean = pivot + shift;
    const double gain = 1 / sqrt(lane_sum(squares) / size - shift * shift + p.epsilon);
    for (int64_t c = lane; c < size; c += WARP) {
        /* The bias undoes the mean under the scale as it is stored. */
        const float scale = (float)(p.gamma ? gain * p.gamma[first_channel + c] : gain);
        p.scale[first + c] = scale;
        p.bias[first + c] = (float)((p.beta ? p.beta[first_channel + c] : 0) - mean * scale);
    }
}

__global__ void fold(CVY_PARAMETER cvy_fold_parameter p)
{
    cvy_admit_next();
    const cvy_formula &formula = p.formulas[blockIdx.x / CVY_PASS_FORMULA_BLOCKS];
    cvy_await_previous();
    for (int64_t i = blockIdx.x % CVY_PASS_FORMULA_BLOCKS * CVY_PASS_THREADS + threadIdx.x;
         i < formula.length; i += CVY_PASS_FORMULA_BLOCKS * CVY_PASS_THREADS)
        formula.result[i] = cvy_evaluate_formula(&formula, (int32_t)i, cvy_load_as);
}

CVY_KERNEL("norm.factors", CVY_SM_ANY, find_norm_factors);
CVY_KERNEL("norm.fold", CVY_SM_ANY, fold);

} // namespace pass
