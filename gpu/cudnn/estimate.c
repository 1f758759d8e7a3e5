/* How long cuDNN takes. The figures are a fit to its times on an H100, and good to about a third.
 */
#include "gpu/cudnn/estimate.h"

#include <math.h>

#include "core/arith.h"

typedef enum unit { FMA, TF32, NARROW } unit;

static const struct habits {
    double conv, transposed;     /* shares of the unit's peak */
    int64_t out_tile, in_tile;   /* channels are padded to these */
    double seconds_per_root_sum; /* a small layer waits for its longest sum */
} habits[] = {[FMA] = {0.55, 0.45, 32, 4, 0.7e-6},
              [TF32] = {0.63, 0.30, 64, 16, 0.2e-6},
              [NARROW] = {0.55, 0.50, 64, 32, 0.14e-6}};

/* Shares of the fp32 peak. */
static const double compiled_depthwise = 0.1, other_depthwise = 0.03, pooling = 0.015;

static const double bandwidth_share = 0.8, launch_seconds = 2.5e-6;

/* Its own conversions take in the weights too, and cannot do the epilogue on the way. */
static const double own_conversion = 1.1;

/* Engines that no heuristic ranks first are slower, as a rule. */
static const double per_rank = 0.04;
static const double by_source[] = {
    [CVY_CUDNN_SUGGESTED] = 1, [CVY_CUDNN_FALLBACK] = 1.5, [CVY_CUDNN_PRESENT] = 1.5};

static double padding(int64_t channels, int64_t tile)
{
    return (double)cvy_round_up(channels, tile) / (double)channels;
}

static double arithmetic_seconds(const cvy_problem *p, const cvy_cudnn_config *c, unit u,
                                 const cvy_gpu *gpu)
{
    const double operations = cvy_operations(p);
    if (cvy_is_pooling(p->op))
        return operations / (pooling * gpu->fp32_flops);
    if (cvy_is_depthwise(p))
        return operations /
               ((c->compiled && !c->route.fused ? compiled_depthwise : other_depthwise) *
                gpu->fp32_flops);
    const struct habits *h = &habits[u];
    const double peak = u == FMA ? gpu->fp32_flops : u == TF32 ? gpu->tf32_flops : gpu->f16_flops;
    const double padded =
        operations * padding(p->out_channels, h->out_tile) * padding(p->in_channels, h->in_tile);
    const double terms = (double)(p->in_channels * cvy_volume(p->kernel));
    return hypot(padded / (fmax(peak, gpu->fp32_flops) *
                           (p->op == CONVOY_OP_CONV ? h->conv : h->transposed)),
                 h->seconds_per_root_sum * sqrt(terms));
}

static double pass_seconds(size_t bytes, const cvy_gpu *gpu)
{
    return launch_seconds + 2 * (double)bytes / (bandwidth_share * gpu->memory_bytes_per_second);
}

double cvy_cudnn_seconds(const cvy_problem *p, const cvy_cudnn_layer *l, const cvy_cudnn_config *c,
                         const cvy_gpu *gpu)
{
    const unit u = !cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) ? FMA
                   : p->dtype == CONVOY_F32                              ? TF32
                                                                         : NARROW;
    const double streaming =
        cvy_traffic_bytes(p) / (bandwidth_share * gpu->memory_bytes_per_second);
    const double x_pass = pass_seconds(l->x.bytes, gpu), y_pass = pass_seconds(l->y.bytes, gpu);
    double seconds = launch_seconds + hypot(arithmetic_seconds(p, c, u, gpu), streaming);
    if (!l->x_suits)
        seconds += x_pass;
    if (!l->y_suits || (!l->route.fused && cvy_has_epilogue(&p->epilogue)))
        seconds += y_pass;
    /* Tensor cores want channels last and the other engines channels first, so cuDNN converts. */
    if (!cvy_is_depthwise(p) && l->route.channels_last == (u == FMA))
        seconds += own_conversion * (x_pass + y_pass);
    return seconds * (1 + per_rank * c->rank) * by_source[c->source];
}
