/* How long oneDNN takes, from its efficiency on each kind of layer. */
#include "cpu/onednn/estimate.h"

#include <string.h>

#include "core/arith.h"
#include "cpu/prices.h"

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

_Static_assert(REFERENCE + 1 == CVY_PRICED_ONEDNN_KINDS, "each has its price");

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
    const cvy_onednn_prices *price = &cpu->prices->onednn;
    const kind k = kind_of(line, p);
    const int64_t lanes = cpu->isa == CONVOY_ISA_AVX512 ? 16 : cpu->isa == CONVOY_ISA_AVX2 ? 8 : 4;
    const int64_t across = vectorised_length(k, p, lanes);
    const double fill = (double)across / (double)cvy_round_up(across, lanes);
    const double outputs = (double)(p->batch * p->groups * p->out_channels * cvy_volume(p->out));
    const double per_output = (k == DENSE) * price->sum_operations +
                              !cvy_act_is_piecewise(p->epilogue.act) * price->activation_operations;
    const double speed =
        price->efficiency[k] * fill * (strstr(line->implementation, "amx") ? price->tile_speed : 1);
    const double operations = cvy_operations(p) / speed + per_output * outputs;
    const double traffic = cvy_traffic_bytes(p);
    const double moved = (double)line->moved_bytes + (converts_within(line, p) ? 2 * traffic : 0);
    const double bytes = (price->layer_traffic * traffic + price->conversion_traffic * moved) *
                         (2 * traffic < (double)cpu->l3_bytes ? price->cached_traffic : 1);
    return operations / cpu->flops + bytes / cpu->memory_bytes_per_second +
           price->step * line->step_count / cpu->hertz;
}
