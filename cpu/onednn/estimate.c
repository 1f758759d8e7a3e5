/* How long oneDNN takes, from its efficiency on each kind of layer. */
#include "cpu/onednn/estimate.h"

#include <string.h>

#include "core/arith.h"

typedef enum kind {
    DENSE,
    TRANSPOSED,
    NARROW_GROUPS,
    DEPTHWISE,
    WIDE_DEPTHWISE,
    POOLING,
    SCALAR_POOLING,
    GEMM,
    NARROW_GEMM,
    DEPTHWISE_GEMM,
    REFERENCE
} kind;

enum { NARROW_CHANNELS = 16, WIDE_KERNEL = 12 };

/* Shares of the core's peak, on full vectors of output channels. */
static const double efficiency[] = {[DENSE] = 0.95,          [TRANSPOSED] = 0.80,
                                    [NARROW_GROUPS] = 0.42,  [DEPTHWISE] = 0.70,
                                    [WIDE_DEPTHWISE] = 0.27, [POOLING] = 0.10,
                                    [GEMM] = 0.50,           [DEPTHWISE_GEMM] = 0.02,
                                    [REFERENCE] = 0.002,     [SCALAR_POOLING] = 0.008,
                                    [NARROW_GEMM] = 0.08};

/* Time over that of streaming the same bytes from memory: the layer hides part of its traffic
 * behind its arithmetic, a conversion transposes, and small tensors stay in the last cache. */
static const double layer_traffic = 0.5, conversion_traffic = 0.6, cached_traffic = 0.5;
static const double step_seconds = 0.5e-6;

/* What its kernels for AMX tiles reach, over the peak of vectors. */
static const double tile_speed = 8;

/* For each output: of starting and storing a dense sum, and of an activation with an exponential.
 */
static const double sum_operations = 20, activation_operations = 60;

static kind kind_of(const cvy_dnnl_pipeline *line, const cvy_problem *p)
{
    const bool depthwise = p->groups > 1 && p->in_channels == 1 && p->out_channels == 1;
    const bool narrow = p->groups > 1 && p->in_channels < NARROW_CHANNELS;
    if (strstr(line->implementation, "ref"))
        return REFERENCE;
    if (cvy_is_pooling(p->op))
        return strstr(line->implementation, "simple") ? SCALAR_POOLING : POOLING;
    if (strstr(line->implementation, ":gemm") || strstr(line->implementation, "gemm:jit"))
        return depthwise ? DEPTHWISE_GEMM : narrow ? NARROW_GEMM : GEMM;
    /* A dense kernel may take a depthwise layer too, and then fills one lane. */
    if (depthwise && strstr(line->implementation, "_dw"))
        return p->kernel[CVY_W] < WIDE_KERNEL ? DEPTHWISE : WIDE_DEPTHWISE;
    if (narrow)
        return NARROW_GROUPS;
    return p->op == CONVOY_OP_TRANSPOSED ? TRANSPOSED : DENSE;
}

bool cvy_dnnl_is_last_resort(const cvy_dnnl_pipeline *line, const cvy_problem *p)
{
    const kind k = kind_of(line, p);
    return k == REFERENCE || k == DEPTHWISE_GEMM;
}

/* Of the axis that fills the vectors. */
static int64_t vectorised_length(kind k, const cvy_problem *p, int64_t lanes)
{
    if (k == DEPTHWISE || k == WIDE_DEPTHWISE || k == POOLING)
        return p->groups;
    if (k == GEMM || k == NARROW_GEMM)
        return p->out_channels * cvy_volume(p->kernel);
    return k == SCALAR_POOLING ? lanes : p->out_channels;
}

/* Some kernels take NCHW only by converting x and y within themselves. */
static bool converts_within(const cvy_dnnl_pipeline *line, const cvy_problem *p)
{
    if (cvy_is_pooling(p->op))
        return strstr(line->implementation, "jit") && strcmp(line->y_layout, "nchw") == 0;
    return strstr(line->implementation, "ncsp:conv");
}

double cvy_dnnl_seconds(const cvy_dnnl_pipeline *line, const cvy_problem *p, const cvy_cpu *cpu)
{
    const kind k = kind_of(line, p);
    const int64_t lanes = cpu->isa == CONVOY_ISA_AVX512 ? 16 : cpu->isa == CONVOY_ISA_AVX2 ? 8 : 4;
    const int64_t across = vectorised_length(k, p, lanes);
    const double fill = (double)across / (double)cvy_round_up(across, lanes);
    const double outputs = (double)(p->batch * p->groups * p->out_channels * cvy_volume(p->out));
    const double per_output = (k == DENSE) * sum_operations +
                              !cvy_act_is_piecewise(p->epilogue.act) * activation_operations;
    const double speed =
        efficiency[k] * fill * (strstr(line->implementation, "amx") ? tile_speed : 1);
    const double operations = cvy_operations(p) / speed + per_output * outputs;
    const double traffic = cvy_traffic_bytes(p);
    const double moved = (double)line->moved_bytes + (converts_within(line, p) ? 2 * traffic : 0);
    const double bytes = (layer_traffic * traffic + conversion_traffic * moved) *
                         (2 * traffic < (double)cpu->l3_bytes ? cached_traffic : 1);
    return operations / cpu->flops + bytes / cpu->memory_bytes_per_second +
           step_seconds * line->step_count;
}
