/* The GPU's table of tensor operations, and the two that work on values for each channel. */
#include "gpu/norm/ops.h"

#include <string.h>

#include "core/arith.h"
#include "gpu/common/module.h"

enum { WARP = 32, PARAMETER_BYTES = 4096 };

convoy_status cvy_launch_pass(const cvy_pass_target *target, const char *kernel, int64_t blocks,
                              const void *parameter)
{
    if (blocks > INT32_MAX)
        return cvy_fail(target->why, CONVOY_ERROR_DECLINED, "%s needs over 2^31 blocks", kernel);
    if (blocks == 0)
        return CONVOY_OK;
    const cvy_launch launch = {
        .grid = {(uint32_t)blocks}, .threads = CVY_PASS_THREADS, .start_early = true};
    cvy_kernel found;
    const convoy_status status = cvy_cuda_driver.find(target->device, kernel, &found, target->why);
    return status ? status
                  : cvy_cuda_driver.launch(target->device, &found, &launch, parameter,
                                           target->stream, target->why);
}

cvy_tensor cvy_channel_tensor(bool used, const float *values, int64_t image_stride)
{
    return (cvy_tensor){used ? (void *)values : NULL, CONVOY_F32, {image_stride, 1, {0}}};
}

static convoy_status norm_factors(const cvy_device *d, const cvy_norm_factors *op, void *stream,
                                  cvy_reason *why)
{
    return cvy_launch_pass(&(cvy_pass_target){d, stream, why}, "norm.factors",
                           cvy_ceil_div(op->batch * op->groups, CVY_PASS_THREADS / WARP), op);
}

static convoy_status fold(const cvy_device *d, const cvy_formula *formulas, int count, void *stream,
                          cvy_reason *why)
{
    _Static_assert(sizeof(cvy_fold_parameter) <= PARAMETER_BYTES, "formulas fit a parameter");
    convoy_status status = CONVOY_OK;
    for (int first = 0; first < count && status == CONVOY_OK; first += CVY_PASS_FORMULAS) {
        const int64_t taken = cvy_min(count - first, CVY_PASS_FORMULAS);
        cvy_fold_parameter parameter = {0};
        memcpy(parameter.formulas, formulas + first, (size_t)taken * sizeof *formulas);
        status = cvy_launch_pass(&(cvy_pass_target){d, stream, why}, "norm.fold",
                                 taken * CVY_PASS_FORMULA_BLOCKS, &parameter);
    }
    return status;
}

const cvy_tensor_ops cvy_cuda_tensor_ops = {
    .elementwise = cvy_cuda_elementwise,
    .moments_workspace = cvy_cuda_moments_workspace,
    .moments = cvy_cuda_moments,
    .norm_factors = norm_factors,
    .channel_norm = cvy_cuda_channel_norm,
    .fold = fold,
};
