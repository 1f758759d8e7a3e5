/* docs/vendors.md has a case for each rule. Engines are numbered as in cuDNN 9.19, where each kind
 * of graph has its own numbers. An engine whose fault has no known cause is left out for every
 * problem of that type. */
#include "gpu/cudnn/faults.h"

#include <string.h>

#include "core/arith.h"

enum {
    SOUND_POOLING_ENGINE = 2,
    SOUND_F32_WINDOW = 256,
    SOUND_WINOGRAD_KERNEL = 3,
    SPLIT_KNOB = 25
};

static bool pooling_is_faulty(const cvy_problem *p, const cvy_cudnn_config *c)
{
    return c->compiled && c->engine != SOUND_POOLING_ENGINE &&
           (p->dtype != CONVOY_F32 || cvy_volume(p->kernel) > SOUND_F32_WINDOW);
}

static bool fusion_is_faulty(const cvy_problem *p, const cvy_cudnn_config *c)
{
    if (p->epilogue.act == CONVOY_ACT_LEAKY_RELU && p->epilogue.alpha > 1)
        return true;
    const bool rounds_output_to_tf32 = c->engine == 26 || c->engine == 29;
    return p->dtype == CONVOY_F32 && (p->epilogue.act == CONVOY_ACT_TANH || rounds_output_to_tf32);
}

static bool has_wide_winograd_tiles(const cvy_problem *p, const cvy_cudnn_config *c)
{
    return cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13) ||
           (cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_WINOGRAD) &&
            cvy_max(p->kernel[CVY_H], p->kernel[CVY_W]) > SOUND_WINOGRAD_KERNEL);
}

static bool filter_gradient_is_faulty(const cvy_problem *p, const cvy_cudnn_layer *layer,
                                      const cvy_cudnn_config *c)
{
    if (!cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_TENSOR_CORE))
        return memcmp(layer->pad, layer->pad_end, sizeof layer->pad) != 0;
    bool narrow_partial_sums = c->engine == 47;
    for (int i = 0; i < c->knob_count; i++)
        narrow_partial_sums |= c->engine == 62 && c->knob[i] == SPLIT_KNOB && c->value[i] == 1;
    return narrow_partial_sums && p->dtype != CONVOY_F32;
}

bool cvy_cudnn_is_faulty(const cvy_problem *p, const cvy_cudnn_layer *layer,
                         const cvy_cudnn_config *c)
{
    if (c->route.fused && fusion_is_faulty(p, c))
        return true;
    if (cvy_is_pooling(p->op))
        return pooling_is_faulty(p, c);
    if (has_wide_winograd_tiles(p, c))
        return true;
    if (cvy_cudnn_operation_of(p) == CVY_CUDNN_BACKWARD_FILTER)
        return filter_gradient_is_faulty(p, layer, c);
    if (cvy_cudnn_operation_of(p) == CVY_CUDNN_BACKWARD_DATA)
        return c->engine == 50;
    return (c->engine == 72 && !c->route.fused) || (c->engine == 58 && p->dtype != CONVOY_F32);
}
