/* Buffers that every recorded layer shares, so that no time goes to making data. */
#ifndef CVY_BENCH_COST_STAGE_H
#define CVY_BENCH_COST_STAGE_H

#include "core/device.h"

typedef enum cvy_room {
    CVY_ROOM_X,
    CVY_ROOM_W,
    CVY_ROOM_RESIDUAL,
    CVY_ROOM_FACTORS,
    CVY_ROOM_Y,
    CVY_ROOM_STATISTICS,
    CVY_ROOM_PACKED,
    CVY_ROOM_WORKSPACE,
    CVY_ROOMS
} cvy_room;

/* Starts with the device set, and the rest zero. */
typedef struct cvy_stage {
    const cvy_device *device;
    void *memory[CVY_ROOMS];
    size_t bytes[CVY_ROOMS];
} cvy_stage;

/* Grows a buffer if need be. It holds random numbers that are moderate in every float type. */
convoy_status cvy_stage_room(cvy_stage *stage, cvy_room room, size_t bytes, void **memory,
                             cvy_reason *why);

/* The arguments of a forward pass, and its weights. */
convoy_status cvy_stage_layer(cvy_stage *stage, const convoy_problem *normal, size_t packed_bytes,
                              size_t workspace_bytes, convoy_run_args *args, const void **w,
                              cvy_reason *why);

void cvy_stage_clear(cvy_stage *stage);

/* Sends host memory out of every cache. It does nothing but on x86-64 and AArch64. */
void cvy_evict(const void *memory, size_t bytes);

#endif
