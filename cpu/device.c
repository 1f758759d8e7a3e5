/* Host memory and a steady clock behind the device table. */
#include "cpu/device.h"

#include <stdlib.h>
#include <string.h>

#include "core/units.h"
#include "cpu/norm/norm.h"

enum { ALIGNMENT = 256 };

typedef struct {
    cvy_work work;
    void *argument;
    int repeats;
} recorded_work;

static convoy_status allocate(const cvy_device *d, size_t bytes, void **memory, cvy_reason *why)
{
    (void)d;
    void *block = NULL;
    if (bytes > 0 && posix_memalign(&block, ALIGNMENT, bytes) != 0)
        return cvy_no_memory(why, cvy_bytes_text((double)bytes).text);
    *memory = block;
    return CONVOY_OK;
}

static void release(const cvy_device *d, void *memory)
{
    (void)d;
    free(memory);
}

static convoy_status copy(const cvy_device *d, void *to, const void *from, size_t bytes,
                          cvy_direction direction, void *stream, cvy_reason *why)
{
    (void)d, (void)direction, (void)stream, (void)why;
    if (bytes > 0 && to != from)
        memcpy(to, from, bytes);
    return CONVOY_OK;
}

static convoy_status fill(const cvy_device *d, void *to, int byte, size_t bytes, void *stream,
                          cvy_reason *why)
{
    (void)d, (void)stream, (void)why;
    if (bytes > 0)
        memset(to, byte, bytes);
    return CONVOY_OK;
}

static convoy_status synchronize(const cvy_device *d, void *stream, cvy_reason *why)
{
    (void)d, (void)stream, (void)why;
    return CONVOY_OK;
}

static convoy_status capture(const cvy_device *d, cvy_work work, void *argument, int repeats,
                             void **recording, cvy_reason *why)
{
    (void)d;
    recorded_work *recorded = malloc(sizeof *recorded);
    if (!recorded)
        return cvy_no_memory(why, "a recording");
    *recorded = (recorded_work){work, argument, repeats};
    *recording = recorded;
    return CONVOY_OK;
}

static convoy_status replay(const cvy_device *d, void *recording, double *seconds, cvy_reason *why)
{
    (void)d;
    const recorded_work *recorded = recording;
    convoy_status status = CONVOY_OK;
    const double start = cvy_now();
    for (int i = 0; i < recorded->repeats && status == CONVOY_OK; i++)
        status = recorded->work(recorded->argument, NULL, why);
    *seconds = cvy_now() - start;
    return status;
}

const cvy_device_ops cvy_cpu_ops = {.allocate = allocate,
                                    .release = release,
                                    .copy = copy,
                                    .fill = fill,
                                    .synchronize = synchronize,
                                    .tensor = &cvy_cpu_tensor_ops,
                                    .capture = capture,
                                    .replay = replay,
                                    .discard = release};
