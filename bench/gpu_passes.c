/* Times the GPU's tensor operations beside a copy that moves as many bytes, in CUDA graph replays.
 * docs/gpu-passes.md has the figures. Build it with `make bench/gpu_passes`. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/arith.h"
#include "core/element.h"
#include "core/tensor_ops.h"
#include "cpu/device.h"
#include "dispatch/context.h"

enum { REPEATS = 10, REPLAYS = 3, BUFFER_BYTES = 1 << 29, FILL = 0x3c };
typedef enum pass { COPY, SILU, GATE, ADD, TRANSPOSE, MOMENTS, LAYER_NORM, PASSES } pass;

static const char *const names[PASSES] = {"copy, us",  "norm+silu", "gate",      "add",
                                          "transpose", "moments",   "layer norm"};
static const cvy_extent extents[] = {{1, 128, {1, 512, 512}}, {1, 32, {128, 128, 128}},
                                     {1, 512, {1, 128, 128}}, {1, 512, {1, 64, 64}},
                                     {64, 96, {1, 56, 56}},   {64, 384, {1, 14, 14}},
                                     {64, 768, {1, 7, 7}}};

typedef struct job {
    const cvy_device *d;
    void *x, *y, *other, *values;
    cvy_extent extent;
    convoy_dtype dtype;
    bool channels_last;
    pass pass;
} job;

static cvy_tensor dense(const job *j, void *data, bool channels_last)
{
    const int64_t *size = j->extent.size, pixels = cvy_volume(size);
    const int64_t step = channels_last ? j->extent.channels : 1;
    return (cvy_tensor){data,
                        j->dtype,
                        {j->extent.channels * pixels,
                         channels_last ? 1 : pixels,
                         {step * size[CVY_H] * size[CVY_W], step * size[CVY_W], step}}};
}

static convoy_status work(void *argument, void *stream, cvy_reason *why)
{
    const job *j = argument;
    const cvy_device *d = j->d;
    const cvy_extent e = j->extent;
    const cvy_tensor x = dense(j, j->x, j->channels_last);
    const cvy_tensor y = dense(j, j->y, j->channels_last != (j->pass == TRANSPOSE));
    const cvy_epilogue affine = {.scale = true, .bias = true};
    cvy_elementwise op = {
        e, x, .y = y, .scale = j->values, .bias = j->values, .image_stride = e.channels};
    if (j->pass == COPY)
        return d->ops->copy(d, j->y, j->x,
                            (size_t)(e.batch * x.strides.image * cvy_element_bytes(j->dtype)),
                            CVY_WITHIN_DEVICE, stream, why);
    if (j->pass == MOMENTS)
        return d->ops->tensor->moments(d, &(cvy_moments){e, x, j->y, j->other}, stream, why);
    if (j->pass == LAYER_NORM)
        return d->ops->tensor->channel_norm(
            d, &(cvy_channel_norm){e, x, y, true, 1e-5f, affine, j->values, j->values, NULL},
            stream, why);
    if (j->pass == SILU)
        op.epilogue = (cvy_epilogue){.scale = true, .bias = true, .act = CONVOY_ACT_SILU};
    if (j->pass == GATE)
        op.factor = (cvy_tensor){j->values, j->dtype, {e.channels, 1, {0}}};
    if ((op.epilogue.residual = j->pass == ADD))
        op.residual = dense(j, j->other, j->channels_last);
    return d->ops->tensor->elementwise(d, &op, stream, why);
}

static cvy_reason why;

static void check(convoy_status status)
{
    if (status == CONVOY_OK)
        return;
    fprintf(stderr, "gpu_passes: %s\n", why.text);
    exit(EXIT_FAILURE);
}

static double seconds_of(job *j)
{
    void *recording;
    double least = INFINITY, seconds;
    check(j->d->ops->capture(j->d, work, j, REPEATS, &recording, &why));
    for (int i = 0; i < REPLAYS; i++) {
        check(j->d->ops->replay(j->d, recording, &seconds, &why));
        least = fmin(least, seconds / REPEATS);
    }
    j->d->ops->discard(j->d, recording);
    return least;
}

static void print_row(job *j)
{
    printf("%2" PRId64 "x%-3" PRId64 "x%-7" PRId64 " %-4s %s", j->extent.batch, j->extent.channels,
           cvy_volume(j->extent.size), j->dtype == CONVOY_F32 ? "f32" : "bf16",
           j->channels_last ? "nhwc" : "nchw");
    j->pass = COPY;
    const double copy = seconds_of(j);
    printf("%11.1f", copy * 1e6);
    for (j->pass = SILU; j->pass < PASSES; j->pass++) /* an addition moves three tensors */
        printf("%11.2f", seconds_of(j) / copy / (j->pass == ADD ? 1.5 : 1));
    putchar('\n');
}

/* What the host spends on queueing each pass, for a tensor so small that the queue never fills. */
static void print_host_times(job *j)
{
    enum { CALLS = 200 };
    j->extent = (cvy_extent){1, 64, {1, 8, 8}};
    printf("%-24s", "host, us for each call");
    for (j->pass = COPY; j->pass < PASSES; j->pass++) {
        check(work(j, NULL, &why));
        check(j->d->ops->synchronize(j->d, NULL, &why));
        const double start = cvy_now();
        for (int i = 0; i < CALLS; i++)
            check(work(j, NULL, &why));
        printf("%11.2f", 1e6 * (cvy_now() - start) / CALLS);
    }
    putchar('\n');
}

int main(void)
{
    const convoy_context_options options = {.size = sizeof options, .device = CONVOY_DEVICE_CUDA};
    convoy_context *context;
    if (convoy_context_create(&options, &context) != CONVOY_OK) {
        fprintf(stderr, "gpu_passes: %s\n", convoy_last_error());
        return EXIT_FAILURE;
    }
    job j = {.d = &context->gpu};
    void **const buffers[] = {&j.x, &j.y, &j.other, &j.values};
    for (int i = 0; i < CVY_COUNT(buffers); i++) {
        check(j.d->ops->allocate(j.d, BUFFER_BYTES, buffers[i], &why));
        check(j.d->ops->fill(j.d, *buffers[i], FILL, BUFFER_BYTES, NULL, &why));
    }
    printf("%24s", "");
    for (int i = 0; i < PASSES; i++)
        printf("%11s", names[i]);
    putchar('\n');
    for (int i = 0; i < 4 * CVY_COUNT(extents); i++) {
        j.extent = extents[i / 4];
        j.dtype = i & 2 ? CONVOY_F32 : CONVOY_BF16;
        j.channels_last = i & 1;
        print_row(&j);
    }
    print_host_times(&j);
    for (int i = 0; i < CVY_COUNT(buffers); i++)
        j.d->ops->release(j.d, *buffers[i]);
    convoy_context_destroy(context);
    return EXIT_SUCCESS;
}
