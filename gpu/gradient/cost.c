/* A stage takes a rounded maximum of multiplying, loading and the traffic to the L2 cache. A block
 * adds its start and the storing of its sums, and a layer the join. */
#include "gpu/gradient/cost.h"

#include "core/arith.h"
#include "core/element.h"
#include "gpu/gradient/join.h"
#include "gpu/prices.h"

static double rounded_max(double a, double b)
{
    a *= a, b *= b;
    return sqrt(sqrt(a * a + b * b));
}

static double multiply_clocks(const cvy_dw_setting *setting, const cvy_dw_products *p, int steps)
{
    const cvy_gpu *gpu = setting->gpu;
    const cvy_gpu_gradient_prices *price = &gpu->prices->gradient;
    const int passes = setting->parts == 3 ? 6 : setting->parts == 2 ? 3 : 1;
    const bool unrolled = setting->wgmma && setting->parts < 3;
    const int products = unrolled ? (p->count > p->each ? 2 : 1) * p->each : p->count;
    const double tensor =
        2.0 * CVY_DW_M * CVY_DW_K * p->n * gpu->multiprocessors * gpu->hertz / gpu->f16_flops;
    const double shared = setting->wgmma ? price->shared_read * (16 + p->n / 4.0) : 2.0 * p->n;
    const double product = price->product[!setting->wgmma] * rounded_max(tensor, shared);
    /* One warpgroup's other work is hidden only while the other multiplies. */
    double alone = price->stage + steps * passes * rounded_max(p->each * product, price->step);
    if (!unrolled)
        alone += price->promote * p->each * p->n;
    if (cvy_dw_fuses_bias(setting))
        alone += price->bias * steps * setting->parts * cvy_parts(p->slots[CVY_DW_A], 64);
    return rounded_max(steps * passes * products * product, alone);
}

static double l2_clocks(const cvy_dw_setting *setting, const cvy_dw_products *p, int operand,
                        const cvy_dw_region *r)
{
    const cvy_gpu_gradient_prices *price = &setting->gpu->prices->gradient;
    const int fold = p->channels[operand] / (int)setting->layer.tensor[operand].channels;
    const double byte = price->l2_byte * (double)cvy_element_bytes(setting->layer.dtype);
    const double channels = cvy_parts(p->slots[operand], fold);
    const int pixels = r->rows[CVY_DW_INNER];
    if (setting->layer.tensor[operand].channel_stride == 1 && fold == 1)
        return r->lines * pixels * r->copies * rounded_max(channels * byte, price->line);
    return r->lines * channels * (pixels * r->step[CVY_DW_INNER] * byte + price->line);
}

static double load_clocks(const cvy_dw_setting *setting, const cvy_dw_products *p, int operand,
                          const cvy_dw_region *r)
{
    const cvy_gpu_gradient_prices *price = &setting->gpu->prices->gradient;
    const int rows = setting->k_major ? CVY_DW_M : r->lines * r->rows[CVY_DW_INNER];
    if (r->loader == CVY_DW_BY_TMA)
        return (price->tma_row * rows + price->tma_copy) * r->copies * p->blocks[operand];
    const int loader = (int)r->loader - CVY_DW_BY_VECTORS;
    const double chunk = price->chunk[loader] + price->part * (setting->parts - 1);
    const double run = cvy_parts(p->slots[operand], CVY_DW_UNIT) * price->unit[loader] +
                       p->slots[operand] * chunk / 8;
    return price->producer + cvy_dw_runs(r, r->loader) * run /
                                 (setting->wgmma ? CVY_DW_WGMMA_PRODUCERS : CVY_DW_MMA_PRODUCERS);
}

double cvy_dw_tiling_seconds(const cvy_dw_setting *setting, cvy_dw_tiling *tiling,
                             const cvy_dw_products *p, const cvy_dw_stage *stage)
{
    const cvy_dw_layer *layer = &setting->layer;
    const cvy_gpu *gpu = setting->gpu;
    const cvy_gpu_gradient_prices *price = &gpu->prices->gradient;
    double multiply = multiply_clocks(setting, p, stage->steps), load = 0, l2 = 0, elements = 0;
    for (int o = 0; o < CVY_DW_OPERANDS; o++) {
        const cvy_dw_region *r = &stage->region[o];
        load += load_clocks(setting, p, o, r);
        l2 += l2_clocks(setting, p, o, r);
        if (r->loader != CVY_DW_BY_TMA)
            multiply +=
                price->shared_byte * setting->parts * p->blocks[o] * r->copies * r->copy_bytes;
        elements += (double)(cvy_dw_positions(&layer->tensor[o]) * layer->tensor[o].channels);
    }
    load = rounded_max(load * (stage->crowds_l1 ? price->crowded : 1), l2);
    const double each =
        price->box + rounded_max(rounded_max(multiply, load),
                                 (price->latency + load + multiply) / stage->stages);
    const double stored = price->stored_byte * (double)cvy_dw_tile_bytes(p);
    const double fixed = price->start + fmin(multiply, load) + stored;
    const double memory = price->memory * elements * (double)layer->groups *
                          (double)cvy_element_bytes(layer->dtype) / gpu->memory_bytes_per_second;

    const int tiles = cvy_dw_launch_tiles(setting, p), processors = gpu->multiprocessors;
    const double launches = (double)cvy_ceil_div(p->tiles, tiles);
    const double weights = (double)cvy_dw_weights(layer) / launches;
    const double per_slice =
        cvy_dw_join_seconds(gpu, weights, 1) - cvy_dw_join_seconds(gpu, weights, 0);
    const int most = (int)fmin(
        fmin(stage->boxes, (double)setting->room / (double)(tiles * cvy_dw_tile_bytes(p))),
        sqrt(stage->boxes * each / gpu->hertz / per_slice) + 1);
    double best = INFINITY;
    for (int waves = 1; waves <= 3; waves++) {
        const int boxes =
            cvy_parts(stage->boxes, (int)cvy_clamp(waves * processors / tiles, 1, most));
        const int slices = cvy_parts(stage->boxes, boxes);
        const double sum =
            cvy_parts(tiles * slices, processors) * (boxes * each + fixed) / gpu->hertz;
        const double seconds = rounded_max(launches * sum, memory) +
                               launches * cvy_dw_join_seconds(gpu, weights, slices);
        if (seconds < best) {
            best = seconds;
            tiling->slices = slices;
        }
    }
    return best;
}
