/* Turns the work of a launch into seconds. */
#include <math.h>

#include "gpu/prices.h"
#include "gpu/window/window.h"

double cvy_activation_cost(convoy_act act)
{
    switch (act) {
    case CONVOY_ACT_NONE:
        return 0;
    case CONVOY_ACT_GELU:
    case CONVOY_ACT_TANH:
    case CONVOY_ACT_ELU:
    case CONVOY_ACT_MISH:
        return 14;
    case CONVOY_ACT_SILU:
    case CONVOY_ACT_SIGMOID:
    case CONVOY_ACT_GELU_TANH:
        return 7;
    default:
        return 2;
    }
}

double cvy_sector_bytes(int64_t bytes, bool aligned)
{
    return aligned ? ((bytes + CVY_SECTOR_BYTES - 1) & -CVY_SECTOR_BYTES)
                   : bytes + CVY_SECTOR_BYTES - 4;
}

static double fourth_power(double x)
{
    return x * x * (x * x);
}

/* The resources overlap, but not perfectly: the 4-norm is near the largest of them when one
 * dominates, and a fifth above it when two are equal. */
double cvy_window_seconds(double traffic, const cvy_gpu *gpu, const cvy_window_work *work)
{
    const cvy_gpu_window_prices *price = &gpu->prices->window;
    const double turns = ceil((double)work->blocks / gpu->multiprocessors);
    const double rounds = ceil(turns / work->resident);
    const double read_again = fmax((double)work->blocks * work->l2_bytes - traffic, 0);
    const double moved = traffic + price->missed * work->drift * read_again;
    const double memory = traffic < 0.5 * gpu->l2_bytes
                              ? 0
                              : price->memory * moved * gpu->hertz / gpu->memory_bytes_per_second;
    const double issue = turns * price->issue * work->issue;
    const double shared = turns * (price->shared * work->shared + price->lines * work->lines);
    const double l2 = turns * price->l2_byte * work->l2_bytes;
    const double chain =
        rounds * (price->round + price->latency * work->latency + price->wait * work->waits);
    const double powers = fourth_power(issue) + fourth_power(shared) + fourth_power(l2) +
                          fourth_power(turns * price->tensor * work->tensor) + fourth_power(chain) +
                          fourth_power(memory);
    const double unhidden = price->unhidden * (issue + l2) / fmin(work->resident, turns) +
                            price->shown_chain * chain + price->block_start * turns;
    const double clocks = (sqrt(sqrt(powers)) + unhidden) * (1 + price->tail / rounds);
    return (price->launch + work->start + clocks) / gpu->hertz;
}
