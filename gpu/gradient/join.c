/* Plans and launches the bias gradient's pass and the join. */
#include "gpu/gradient/join.h"

#include <stdlib.h>

#include "core/arith.h"
#include "core/element.h"
#include "gpu/prices.h"

enum {
    BLOCKS_PER_SM = 6,
    LEAST_RUNS = 16 /* for each thread */,
    MOST_BIAS_SLICES = 1024,
    FEW_SLICES = 6
};

void cvy_dw_plan_bias(const cvy_dw_layer *layer, const cvy_gpu *gpu, size_t room, cvy_dw_bias *bias)
{
    cvy_dw_tensor dy = layer->tensor[layer->transposed ? CVY_DW_B : CVY_DW_A];
    dy.channels *= layer->groups;
    for (int a = CVY_DW_INNER - 1; a >= 0; a--) {
        if (dy.stride[a] == dy.size[CVY_DW_INNER] * dy.stride[CVY_DW_INNER]) {
            dy.size[CVY_DW_INNER] *= dy.size[a];
            dy.size[a] = 1;
        }
    }
    const bool last = dy.channel_stride == 1 && dy.channels > 1;
    const int widest = 16 / (int)cvy_element_bytes(layer->dtype);
    const int elements =
        cvy_dw_comes_in_runs(&dy, 1, last ? -1 : CVY_DW_INNER, widest) ? widest : 1;
    if (!last) {
        dy.size[CVY_DW_INNER] /= elements;
        dy.stride[CVY_DW_INNER] *= elements;
    }
    const int64_t columns = last ? dy.channels / elements : dy.channels;
    int across = 1;
    while (last && across < 32 && across < columns)
        across *= 2;
    const int64_t tiles = cvy_ceil_div(columns, across), positions = cvy_dw_positions(&dy);
    const int64_t fit = cvy_min((int64_t)room, CVY_DW_BIAS_ROOM) / 4 / dy.channels;
    const int64_t wanted = cvy_min(gpu->multiprocessors * BLOCKS_PER_SM / tiles,
                                   positions * across / (CVY_DW_THREADS * LEAST_RUNS));
    const int64_t each =
        cvy_ceil_div(positions, cvy_clamp(cvy_min(wanted, fit), 1, MOST_BIAS_SLICES));
    *bias = (cvy_dw_bias){
        .run = {.layer = {.dtype = layer->dtype, .transposed = layer->transposed, .tensor = {dy}},
                .positions = positions,
                .slice_positions = each,
                .slices = (int)cvy_ceil_div(positions, each),
                .channels_last = {last},
                .across = across},
        .elements = elements};
    bias->call.launch = (cvy_launch){.grid = {(uint32_t)tiles, (uint32_t)bias->run.slices},
                                     .threads = CVY_DW_THREADS};
}

size_t cvy_dw_bias_bytes(const cvy_dw_bias *bias)
{
    const cvy_dw_plain_run *run = &bias->run;
    return run->slices > 1 ? sizeof(float) * (size_t)(run->slices * run->layer.tensor[0].channels)
                           : 0;
}

double cvy_dw_bias_seconds(const cvy_dw_layer *layer, const cvy_gpu *gpu)
{
    const cvy_dw_tensor *dy = &layer->tensor[layer->transposed ? CVY_DW_B : CVY_DW_A];
    const int64_t elements = cvy_dw_positions(dy) * dy->channels * layer->groups;
    const cvy_gpu_pass_prices *price = &gpu->prices->pass;
    return price->launch / gpu->hertz + price->memory *
                                            (double)(elements * cvy_element_bytes(layer->dtype)) /
                                            gpu->memory_bytes_per_second;
}

convoy_status cvy_dw_find_bias(cvy_dw_bias *bias, const cvy_device *device, cvy_reason *why)
{
    return cvy_call_find(&bias->call, device, 64, why, "dbias.%s.%d",
                         cvy_kernel_type(bias->run.layer.dtype), bias->elements);
}

convoy_status cvy_dw_run_bias(const cvy_dw_bias *bias, const cvy_device *device,
                              const cvy_args *args, float *sums, cvy_reason *why)
{
    cvy_dw_plain_run run = bias->run;
    run.buffers = (cvy_dw_buffers){.tensor = {args->dy}, .dbias = args->dbias};
    run.sums = run.slices > 1 ? sums : NULL;
    run.aligned = (uintptr_t)args->dy % 16 == 0;
    return cvy_call_launch(&bias->call, device, &run, args->stream, why);
}

cvy_dw_digits cvy_dw_digits_of(const int radix[3], const uint32_t stride[4])
{
    return (cvy_dw_digits){
        {cvy_divider_of(radix[0]), cvy_divider_of(radix[1]), cvy_divider_of(radix[2])},
        {stride[0], stride[1], stride[2], stride[3]}};
}

convoy_status cvy_dw_find_join(cvy_dw_join *join, const cvy_device *device, cvy_reason *why)
{
    cvy_dw_join_run *run = &join->run;
    const cvy_dw_layer *layer = &run->layer;
    for (int a = 0; a < CVY_DW_AXES; a++)
        run->kernel[a] = cvy_divider_of(layer->kernel[a]);
    run->k_count = cvy_divider_of(layer->tensor[CVY_DW_A].channels);
    run->c_count = cvy_divider_of(layer->tensor[CVY_DW_B].channels);
    run->taps_first = run->fold > 1 ||
                      (run->slices <= FEW_SLICES && llabs(layer->w.tap[CVY_DW_INNER]) < layer->w.c);
    for (run->ways = 1; run->ways < CVY_DW_JOIN_WAYS && run->ways * 12 < run->slices;)
        run->ways *= 2;
    const int64_t k = layer->tensor[CVY_DW_A].channels;
    join->rows = k % 8 == 0 && run->slices <= FEW_SLICES ? 8 : k % 4 == 0 ? 4 : 1;
    return cvy_call_find(&join->call, device, 64, why, "dw.join.%d", join->rows);
}

void cvy_dw_aim_join(cvy_dw_join *join, int64_t first, int64_t end)
{
    cvy_dw_join_run *run = &join->run;
    const cvy_dw_layer *layer = &run->layer;
    const int64_t biases =
        run->bias_slices > 0 ? layer->groups * layer->tensor[layer->transposed].channels : 0;
    run->first_row = (int)first;
    run->items =
        (int)((end - first) / join->rows * layer->tensor[CVY_DW_B].channels * cvy_dw_taps(layer));
    run->weight_blocks = cvy_parts(run->items, CVY_DW_JOIN_THREADS / run->ways);
    join->call.launch = (cvy_launch){
        .grid = {(uint32_t)(run->weight_blocks +
                            cvy_ceil_div(biases, CVY_DW_JOIN_THREADS / CVY_DW_JOIN_WAYS))},
        .threads = CVY_DW_JOIN_THREADS,
        .start_early = true};
}

convoy_status cvy_dw_find_finish(const cvy_dw_layer *layer, int slices, cvy_dw_bias *bias,
                                 cvy_dw_join *join, const cvy_device *device, cvy_reason *why)
{
    cvy_dw_join_run *run = &join->run;
    *run = (cvy_dw_join_run){.layer = *layer,
                             .slices = slices,
                             .bias_slices = bias->run.slices > 1 ? bias->run.slices : 0,
                             .slice_floats = cvy_dw_weights(layer),
                             .fold = 1};
    cvy_dw_digits *const digits[] = {&run->c,      &run->tap[3], &run->tap[2],
                                     &run->tap[1], &run->k,      &run->group};
    const int64_t k_count = layer->tensor[CVY_DW_A].channels;
    const int64_t sizes[] = {layer->tensor[CVY_DW_B].channels,
                             layer->kernel[3],
                             layer->kernel[2],
                             layer->kernel[1],
                             k_count,
                             layer->groups};
    uint32_t stride = 1;
    for (int i = 0; i < CVY_COUNT(digits); stride *= (uint32_t)sizes[i++])
        *digits[i] = cvy_dw_digits_of((int[]){1, 1, 1}, (uint32_t[]){0, 0, 0, stride});
    const convoy_status status = cvy_dw_find_join(join, device, why);
    cvy_dw_aim_join(join, 0, slices > 1 ? layer->groups * k_count : 0);
    return status == CONVOY_OK && layer->bias ? cvy_dw_find_bias(bias, device, why) : status;
}

convoy_status cvy_dw_finish(const cvy_dw_bias *bias, const cvy_dw_join *join,
                            const cvy_device *device, const cvy_args *args, float *bias_sums,
                            cvy_reason *why)
{
    cvy_dw_join_run run = join->run;
    run.buffers = cvy_dw_buffers_of(&run.layer, args);
    run.sums = args->workspace;
    run.bias_sums = bias_sums;
    const convoy_status status =
        run.layer.bias ? cvy_dw_run_bias(bias, device, args, bias_sums, why) : CONVOY_OK;
    if (status != CONVOY_OK || !cvy_dw_joins(join))
        return status;
    return cvy_call_launch(&join->call, device, &run, args->stream, why);
}

double cvy_dw_join_seconds(const cvy_gpu *gpu, double weights, int slices)
{
    const cvy_gpu_gradient_prices *price = &gpu->prices->gradient;
    const double each = price->join_weight + price->join_sum * slices;
    return (price->join + weights * each / gpu->multiprocessors) / gpu->hertz;
}
