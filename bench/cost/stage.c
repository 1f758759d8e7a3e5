/* Allocates and fills the recorder's buffers. */
#include "bench/cost/stage.h"

#include <stdatomic.h>

#include "check/random.h"
#include "core/shape.h"
#include "cpu/isa.h"

enum { PATTERN_HALVES = 64 << 10 };

/* Each half is a bf16 of random sign within two binades. So it is a moderate f16 too, and a pair of
 * them a moderate f32. */
static convoy_status fill(const cvy_stage *stage, cvy_room room, cvy_reason *why)
{
    static uint16_t pattern[PATTERN_HALVES];
    const unsigned least = room == CVY_ROOM_W ? 0x3c00 : 0x3f00; /* 1/128 and 1/2 */
    cvy_random random = cvy_random_stream(0, room);
    for (int i = 0; i < PATTERN_HALVES; i++)
        pattern[i] = (uint16_t)(least | (cvy_random_bits(&random) & 0x80ff));
    const cvy_device *d = stage->device;
    char *memory = stage->memory[room];
    convoy_status status =
        d->ops->copy(d, memory, pattern, sizeof pattern, CVY_TO_DEVICE, NULL, why);
    for (size_t done = sizeof pattern; done < stage->bytes[room] && status == CONVOY_OK; done *= 2)
        status = d->ops->copy(d, memory + done, memory, done, CVY_WITHIN_DEVICE, NULL, why);
    return status == CONVOY_OK ? d->ops->synchronize(d, NULL, why) : status;
}

convoy_status cvy_stage_room(cvy_stage *stage, cvy_room room, size_t bytes, void **memory,
                             cvy_reason *why)
{
    const cvy_device *d = stage->device;
    if (bytes > stage->bytes[room]) {
        size_t size = PATTERN_HALVES * sizeof(uint16_t);
        while (size < bytes)
            size *= 2;
        if (stage->memory[room])
            d->ops->release(d, stage->memory[room]);
        stage->memory[room] = NULL;
        stage->bytes[room] = 0;
        convoy_status status = d->ops->allocate(d, size, &stage->memory[room], why);
        if (status != CONVOY_OK)
            return status;
        stage->bytes[room] = size;
        if ((status = fill(stage, room, why)) != CONVOY_OK)
            return status;
    }
    *memory = bytes > 0 ? stage->memory[room] : NULL;
    return CONVOY_OK;
}

static convoy_status take_rooms(cvy_stage *stage, const size_t bytes[CVY_ROOMS],
                                void *at[CVY_ROOMS], cvy_reason *why)
{
    convoy_status status = CONVOY_OK;
    for (cvy_room room = 0; room < CVY_ROOMS && status == CONVOY_OK; room++)
        status = cvy_stage_room(stage, room, bytes[room], &at[room], why);
    return status;
}

/* dy takes the residual's room, and the results take rooms that no run reads as it finds them. */
static convoy_status stage_weight_gradient(cvy_stage *stage, const convoy_problem *normal,
                                           size_t workspace_bytes, convoy_run_args *args,
                                           cvy_reason *why)
{
    const size_t channels = (size_t)cvy_view_of(normal, CVY_Y).size[1];
    const size_t bytes[CVY_ROOMS] = {[CVY_ROOM_X] = cvy_tensor_bytes(normal, CVY_X),
                                     [CVY_ROOM_RESIDUAL] = cvy_tensor_bytes(normal, CVY_Y),
                                     [CVY_ROOM_Y] = cvy_tensor_bytes(normal, CVY_W_TENSOR),
                                     [CVY_ROOM_PACKED] =
                                         normal->bias ? channels * sizeof(float) : 0,
                                     [CVY_ROOM_WORKSPACE] = workspace_bytes};
    void *at[CVY_ROOMS] = {0};
    const convoy_status status = take_rooms(stage, bytes, at, why);
    *args = (convoy_run_args){.size = sizeof *args,
                              .x = at[CVY_ROOM_X],
                              .dy = at[CVY_ROOM_RESIDUAL],
                              .dw = at[CVY_ROOM_Y],
                              .dbias = at[CVY_ROOM_PACKED],
                              .workspace = at[CVY_ROOM_WORKSPACE],
                              .workspace_bytes = workspace_bytes};
    return status;
}

convoy_status cvy_stage_layer(cvy_stage *stage, const convoy_problem *normal, size_t packed_bytes,
                              size_t workspace_bytes, convoy_run_args *args, const void **w,
                              cvy_reason *why)
{
    *w = NULL;
    if (normal->pass == CONVOY_PASS_DW)
        return stage_weight_gradient(stage, normal, workspace_bytes, args, why);
    const int64_t outputs = cvy_view_of(normal, CVY_Y).size[1];
    const size_t bytes[CVY_ROOMS] = {
        [CVY_ROOM_X] = cvy_tensor_bytes(normal, CVY_X),
        [CVY_ROOM_W] = cvy_tensor_bytes(normal, CVY_W_TENSOR),
        [CVY_ROOM_RESIDUAL] = normal->residual ? cvy_tensor_bytes(normal, CVY_RESIDUAL) : 0,
        [CVY_ROOM_FACTORS] =
            (size_t)(normal->x[0] * cvy_max(normal->x[1], outputs)) * sizeof(float),
        [CVY_ROOM_STATISTICS] =
            normal->statistics ? (size_t)(2 * normal->x[0] * outputs) * sizeof(float) : 0,
        [CVY_ROOM_Y] = cvy_tensor_bytes(normal, CVY_Y),
        [CVY_ROOM_PACKED] = packed_bytes,
        [CVY_ROOM_WORKSPACE] = workspace_bytes};
    void *at[CVY_ROOMS] = {0};
    const convoy_status status = take_rooms(stage, bytes, at, why);
    *w = at[CVY_ROOM_W];
    *args = (convoy_run_args){.size = sizeof *args,
                              .x = at[CVY_ROOM_X],
                              .packed = at[CVY_ROOM_PACKED],
                              .scale = normal->scale ? at[CVY_ROOM_FACTORS] : NULL,
                              .bias = normal->bias ? at[CVY_ROOM_FACTORS] : NULL,
                              .pre_scale = normal->pre_scale ? at[CVY_ROOM_FACTORS] : NULL,
                              .pre_bias = normal->pre_bias ? at[CVY_ROOM_FACTORS] : NULL,
                              .statistics = at[CVY_ROOM_STATISTICS],
                              .residual = at[CVY_ROOM_RESIDUAL],
                              .y = at[CVY_ROOM_Y],
                              .workspace = at[CVY_ROOM_WORKSPACE],
                              .workspace_bytes = workspace_bytes};
    return status;
}

void cvy_stage_clear(cvy_stage *stage)
{
    for (cvy_room room = 0; room < CVY_ROOMS; room++)
        if (stage->memory[room])
            stage->device->ops->release(stage->device, stage->memory[room]);
    *stage = (cvy_stage){.device = stage->device};
}

void cvy_evict(const void *memory, size_t bytes)
{
    for (size_t i = 0; i < bytes; i += CVY_LINE_BYTES) {
        const char *line = (const char *)memory + i;
#if defined(__x86_64__)
        __asm__ volatile("clflushopt %0" : : "m"(*line)); /* older processors run it as clflush */
#elif defined(__aarch64__)
        __asm__ volatile("dc civac, %0" : : "r"(line) : "memory");
#else
        (void)line;
#endif
    }
    atomic_thread_fence(memory_order_seq_cst);
}
