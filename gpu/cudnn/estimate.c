/* Counts the work of a cuDNN engine, and of the passes around it. */
#include "gpu/cudnn/estimate.h"

#include <math.h>

#include "core/arith.h"
#include "gpu/prices.h"

typedef enum unit { FMA, TF32, NARROW } unit;

/* Channels are padded to these. */
static const struct tile {
    int64_t out, in;
} tiles[] = {[FMA] = {32, 4}, [TF32] = {64, 16}, [NARROW] = {64, 32}};

static double padding(int64_t channels, int64_t tile)
{
    return (double)cvy_round_up(channels, tile) / (double)channels;
}

static double arithmetic_seconds(const cvy_problem *p, const cvy_cudnn_config *c, unit u,
                                 const cvy_gpu *gpu)
{
    const cvy_cudnn_prices *price = &gpu->prices->cudnn;
    const double operations = cvy_operations(p);
    if (cvy_is_pooling(p->op))
        return operations / (price->pooling * gpu->fp32_flops);
    if (cvy_is_depthwise(p))
        return operations / ((c->compiled && !c->route.fused ? price->compiled_depthwise
                                                             : price->other_depthwise) *
                             gpu->fp32_flops);
    const double peak = u == FMA ? gpu->fp32_flops : u == TF32 ? gpu->tf32_flops : gpu->f16_flops;
    const double padded =
        operations * padding(p->out_channels, tiles[u].out) * padding(p->in_channels, tiles[u].in);
    const double terms = (double)(p->in_channels * cvy_volume(p->kernel));
    return hypot(padded / (fmax(peak, gpu->fp32_flops) *
                           (cvy_cudnn_operation_of(p) == CVY_CUDNN_FORWARD ? price->conv
                                                                           : price->transposed)[u]),
                 price->root_sum[u] * sqrt(terms) / gpu->hertz);
}

static double pass_seconds(size_t bytes, const cvy_gpu *gpu)
{
    const cvy_cudnn_prices *price = &gpu->prices->cudnn;
    return price->launch / gpu->hertz +
           2 * (double)bytes / (price->bandwidth * gpu->memory_bytes_per_second);
}

double cvy_cudnn_seconds(const cvy_problem *p, const cvy_cudnn_layer *l, const cvy_cudnn_config *c,
                         const cvy_gpu *gpu)
{
    const cvy_cudnn_prices *price = &gpu->prices->cudnn;
    const unit u = !cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) ? FMA
                   : p->dtype == CONVOY_F32                              ? TF32
                                                                         : NARROW;
    const double streaming =
        cvy_traffic_bytes(p) / (price->bandwidth * gpu->memory_bytes_per_second);
    const double x_pass = pass_seconds(l->x.bytes, gpu), y_pass = pass_seconds(l->y.bytes, gpu);
    double seconds =
        price->launch / gpu->hertz + hypot(arithmetic_seconds(p, c, u, gpu), streaming);
    if (!l->x_suits)
        seconds += x_pass;
    if (!l->y_suits || (!l->route.fused && cvy_has_epilogue(&p->epilogue)))
        seconds += y_pass;
    /* Tensor cores want channels last and the other engines channels first, so cuDNN converts. */
    if (!cvy_is_depthwise(p) && l->route.channels_last == (u == FMA))
        seconds += price->own_conversion * (x_pass + y_pass);
    return seconds * (1 + price->rank * c->rank) *
           (c->source == CVY_CUDNN_SUGGESTED ? 1 : price->unsuggested);
}
