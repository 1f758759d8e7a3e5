/* Occupancy arithmetic, with the granularities in which the hardware hands out its resources. */
#include "gpu/occupancy.h"

#include <limits.h>

#include "core/arith.h"

enum { WARP_REGISTER_UNIT = 256 };

static int warps_of(cvy_block block)
{
    return (int)cvy_ceil_div(block.threads, CVY_WARP);
}

static int by_threads(const cvy_gpu *gpu, cvy_block block)
{
    if (block.threads > CVY_MAX_BLOCK_THREADS)
        return 0;
    return gpu->threads_per_sm / CVY_WARP / warps_of(block);
}

/* Each scheduler has its own part of the register file, and a warp lives within one part. */
static int by_registers(const cvy_gpu *gpu, cvy_block block)
{
    if (block.registers == 0)
        return INT_MAX;
    const int schedulers = gpu->capability == 60 ? 2 : 4;
    const int64_t per_warp = cvy_round_up((int64_t)block.registers * CVY_WARP, WARP_REGISTER_UNIT);
    if (block.registers > CVY_MAX_THREAD_REGISTERS ||
        per_warp * cvy_round_up(warps_of(block), schedulers) > gpu->registers_per_block)
        return 0;
    return (int)(gpu->registers_per_sm / schedulers / per_warp) * schedulers / warps_of(block);
}

static int shared_unit(const cvy_gpu *gpu)
{
    return gpu->capability >= 80 ? 128 : 256;
}

static int by_shared(const cvy_gpu *gpu, cvy_block block)
{
    if (block.shared_bytes > gpu->shared_per_block)
        return 0;
    const int64_t bytes = cvy_round_up(block.shared_bytes + gpu->shared_reserved, shared_unit(gpu));
    return bytes == 0 ? INT_MAX : (int)(gpu->shared_per_sm / bytes);
}

cvy_occupancy cvy_occupancy_of(const cvy_gpu *gpu, cvy_block block)
{
    cvy_occupancy o = {.allowed = {[CVY_BY_THREADS] = by_threads(gpu, block),
                                   [CVY_BY_REGISTERS] = by_registers(gpu, block),
                                   [CVY_BY_SHARED] = by_shared(gpu, block),
                                   [CVY_BY_BLOCKS] = gpu->blocks_per_sm}};
    for (int resource = 0; resource < CVY_RESOURCES; resource++)
        if (o.allowed[resource] < o.allowed[o.limit])
            o.limit = (cvy_resource)resource;
    o.blocks = o.allowed[o.limit];
    o.warps = o.blocks * warps_of(block);
    o.fraction = (double)o.warps * CVY_WARP / gpu->threads_per_sm;
    return o;
}

int cvy_blocks_by_barriers(const cvy_gpu *gpu, int barriers)
{
    const int per_slot =
        gpu->capability == 90 || gpu->capability == 100 || gpu->capability == 103 ? 2 : 1;
    return gpu->capability < 90 ? INT_MAX : per_slot * gpu->blocks_per_sm / barriers;
}

const char *cvy_resource_name(cvy_resource resource)
{
    static const char *const names[] = {"threads", "registers", "shared memory", "block slots"};
    return names[resource];
}

double cvy_waves(const cvy_gpu *gpu, cvy_block block, int64_t grid_blocks)
{
    const int resident = cvy_occupancy_of(gpu, block).blocks * gpu->multiprocessors;
    return resident == 0 ? 0 : (double)grid_blocks / resident;
}

bool cvy_gain_block(const cvy_gpu *gpu, cvy_block block, cvy_block *smaller)
{
    const int wanted = cvy_occupancy_of(gpu, block).blocks + 1;
    if (wanted > gpu->blocks_per_sm)
        return false;

    const int most_warps = gpu->threads_per_sm / CVY_WARP / wanted;
    block.threads =
        (int)cvy_min(block.threads, cvy_min(most_warps * CVY_WARP, CVY_MAX_BLOCK_THREADS));

    block.registers = (int)cvy_min(block.registers, CVY_MAX_THREAD_REGISTERS);
    while (by_registers(gpu, block) < wanted)
        block.registers--;

    const int unit = shared_unit(gpu);
    const int most_shared = gpu->shared_per_sm / wanted / unit * unit - gpu->shared_reserved;
    block.shared_bytes =
        (int)cvy_min(block.shared_bytes, cvy_min(most_shared, gpu->shared_per_block));

    *smaller = block;
    return true;
}
