/* Prices element-wise passes and packing. */
#include "dispatch/cost.h"

#include "cpu/isa.h"
#include "cpu/prices.h"
#include "gpu/prices.h"

static double cpu_pass_seconds(const cvy_cpu *cpu, double bytes)
{
    const cvy_pass_prices *price = &cpu->prices->pass;
    const double beyond_l2 = cvy_share_beyond(bytes, (double)cpu->l2_bytes);
    const double beyond_l3 = cvy_share_beyond(2 * bytes, (double)cpu->l3_bytes);
    const double far = (1 - beyond_l3) * price->l3_line + beyond_l3 * price->memory_line;
    const double line = (1 - beyond_l2) * price->l2_line + beyond_l2 * far;
    return (price->call + bytes / CVY_LINE_BYTES * line) / cpu->hertz;
}

static double gpu_pass_seconds(const cvy_gpu *gpu, double bytes)
{
    const cvy_gpu_pass_prices *price = &gpu->prices->pass;
    const double beyond_l2 = cvy_share_beyond(2 * bytes, (double)gpu->l2_bytes);
    const double cached = (1 - beyond_l2) * bytes * price->l2_byte / gpu->multiprocessors;
    return (price->launch + cached) / gpu->hertz +
           beyond_l2 * bytes * price->memory / gpu->memory_bytes_per_second;
}

double cvy_pass_seconds(const cvy_machine *machine, convoy_device device, double bytes)
{
    if (device == CONVOY_DEVICE_CPU)
        return cpu_pass_seconds(&machine->cpu, bytes);
    return gpu_pass_seconds(&machine->gpu, bytes);
}

static double cpu_packing_seconds(const cvy_cpu *cpu, double bytes, bool transformed)
{
    const cvy_pack_prices *price = &cpu->prices->pack;
    const double beyond_l2 = cvy_share_beyond(2 * bytes, (double)cpu->l2_bytes);
    const double line = price->line[transformed] + beyond_l2 * price->far_line[transformed];
    return (price->call + bytes / CVY_LINE_BYTES * line) / cpu->hertz;
}

double cvy_packing_seconds(const cvy_machine *machine, const cvy_candidate *candidate)
{
    const double bytes = (double)candidate->packed_bytes;
    if (bytes == 0)
        return 0;
    if (candidate->solver->device == CONVOY_DEVICE_CPU)
        return cpu_packing_seconds(&machine->cpu, bytes, candidate->accuracy.gain > 0);
    const cvy_gpu *gpu = &machine->gpu;
    const bool split = candidate->accuracy.split;
    return gpu->prices->pack.launch[split] / gpu->hertz +
           bytes * gpu->prices->pack.byte[split] / gpu->memory_bytes_per_second;
}

double cvy_transformed_byte_seconds(const cvy_cpu *cpu)
{
    const cvy_pack_prices *price = &cpu->prices->pack;
    return (price->line[true] + price->far_line[true]) / CVY_LINE_BYTES / cpu->hertz;
}
