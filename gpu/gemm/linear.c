/* Describes the tensors of a 1x1 layer to TMA. */
#include "gpu/gemm/linear.h"

#include <inttypes.h>

enum {
    ELEMENT_BYTES = 2,
    ALIGNMENT = 16, /* of TMA's addresses and strides */
    VECTOR = ALIGNMENT / ELEMENT_BYTES,
    /* Limits of TMA's im2col mode. */
    LARGEST_STRIDE = 8,
    SMALLEST_MAP_BYTES = 128 << 10 /* some drivers encode a smaller tensor wrongly */
};

/* The elements from one pixel to the next, or 0 unless all are so far apart. */
static int64_t pitch_of(const cvy_strides *s, int64_t batch, const int64_t size[CVY_AXES])
{
    int64_t pitch = VECTOR, pixels = 1;
    for (int a = CVY_W; a >= -1; a--) {
        const int64_t count = a < 0 ? batch : size[a], stride = a < 0 ? s->image : s->axis[a];
        if (count > 1 && pixels == 1)
            pitch = stride;
        else if (count > 1 && stride != pitch * pixels)
            return 0;
        pixels *= count;
    }
    return pitch;
}

static bool has_whole_vectors(const cvy_strides *s, int64_t batch, const int64_t size[CVY_AXES])
{
    bool all = s->channel == 1;
    for (int a = CVY_W; a >= -1; a--) {
        const int64_t count = a < 0 ? batch : size[a], stride = a < 0 ? s->image : s->axis[a];
        all &= count == 1 || (stride > 0 && stride % VECTOR == 0);
    }
    return all;
}

static bool is_matrix(const cvy_strides *s, const cvy_problem *p)
{
    return has_whole_vectors(s, p->batch, p->out) && pitch_of(s, p->batch, p->out) > 0;
}

static bool needs_im2col(const cvy_problem *p)
{
    return cvy_volume(p->in) != cvy_volume(p->out) || !is_matrix(&p->x, p);
}

bool cvy_suits_linear(const cvy_problem *p, cvy_reason *why)
{
    if (p->dtype == CONVOY_F32)
        return cvy_decline(why, "dtype is f32, needs f16 or bf16");
    if (p->op != CONVOY_OP_CONV || p->groups > 1 || cvy_volume(p->kernel) > 1)
        return cvy_decline(why, "needs a 1x1 convolution with one group");
    if ((p->in_channels | p->out_channels) % VECTOR != 0)
        return cvy_decline(why, "%" PRId64 " and %" PRId64 " channels are not both multiples of %d",
                           p->in_channels, p->out_channels, VECTOR);
    for (int a = 0; a < CVY_AXES; a++)
        if (p->pad[a] != 0 || p->pad_end[a] != 0 || p->stride[a] > LARGEST_STRIDE)
            return cvy_decline(why, "the layer has padding, or a stride over %d", LARGEST_STRIDE);
    if (!has_whole_vectors(&p->x, p->batch, p->in) || !is_matrix(&p->y, p) ||
        (p->epilogue.residual && !is_matrix(&p->residual, p)))
        return cvy_decline(why, "a tensor's pixels are not evenly spaced rows of channels");
    if (needs_im2col(p) &&
        p->batch * cvy_volume(p->in) * p->in_channels * ELEMENT_BYTES < SMALLEST_MAP_BYTES)
        return cvy_decline(why, "a strided x has under %d bytes", SMALLEST_MAP_BYTES);
    return true;
}

bool cvy_linear_is_aligned(const cvy_args *args)
{
    return ((uintptr_t)args->x | (uintptr_t)args->y | (uintptr_t)args->residual) % ALIGNMENT == 0;
}

static cvy_tensor_map_shape matrix_shape(const cvy_problem *p, const void *data,
                                         const cvy_strides *s, int64_t channels, int box_pixels)
{
    return (cvy_tensor_map_shape){
        .dtype = p->dtype,
        .dims = 2,
        .swizzle_bytes = CVY_CHUNK_BYTES,
        .base = data,
        .size = {(uint64_t)channels, (uint64_t)(p->batch * cvy_volume(p->out))},
        .stride_bytes = {(uint64_t)pitch_of(s, p->batch, p->out) * ELEMENT_BYTES},
        .step = {1, 1},
        .box = {CVY_CHUNK_BYTES / ELEMENT_BYTES, (uint32_t)box_pixels},
    };
}

/* Takes the problem with its axes folded, as the product numbers its pixels. */
static void walk_by_im2col(const cvy_problem *p, cvy_tensor_map_shape *shape)
{
    uint64_t extent = shape->size[0] * ELEMENT_BYTES;
    shape->im2col = true;
    shape->dims = 2 + CVY_AXES;
    for (int i = 0; i <= CVY_AXES; i++) {
        const int a = CVY_W - i;
        const int64_t size = a < 0 ? p->batch : p->in[a],
                      stride = a < 0 ? p->x.image : p->x.axis[a];
        shape->size[i + 1] = (uint64_t)size;
        shape->stride_bytes[i] = size > 1 ? (uint64_t)stride * ELEMENT_BYTES : extent;
        shape->step[i + 1] = a < 0 ? 1 : (uint32_t)p->stride[a];
        extent = shape->size[i + 1] * shape->stride_bytes[i];
        if (a >= 0)
            shape->upper[i] = (int)((p->out[a] - 1) * p->stride[a] + 1 - size);
    }
}

convoy_status cvy_launch_linear(const cvy_plan *plan, const cvy_call *call,
                                const cvy_product_run *run, void *stream, cvy_reason *why)
{
    const cvy_device *d = plan->device;
    const cvy_problem *p = &plan->problem;
    cvy_linear_run linear = {.run = *run, .im2col = needs_im2col(p)};
    cvy_tensor_map_shape shape = matrix_shape(p, run->x, &p->x, p->in_channels, CVY_TILE_PIXELS);
    if (linear.im2col) {
        cvy_problem folded = *p;
        cvy_fold_axes(&folded);
        walk_by_im2col(&folded, &shape);
        for (int a = 0; a < CVY_AXES; a++)
            linear.stride[a] = (int32_t)folded.stride[a];
    }
    convoy_status status = d->driver->encode_map(d, &shape, &linear.x_map, why);
    shape = matrix_shape(p, run->y, &p->y, p->out_channels, CVY_LINEAR_WARP_PIXELS);
    if (status == CONVOY_OK)
        status = d->driver->encode_map(d, &shape, &linear.y_map, why);
    if (status == CONVOY_OK && p->epilogue.residual) {
        shape = matrix_shape(p, run->epilogue.residual, &p->residual, p->out_channels,
                             CVY_LINEAR_WARP_PIXELS);
        status = d->driver->encode_map(d, &shape, &linear.residual_map, why);
    }
    return status == CONVOY_OK ? cvy_call_launch(call, d, &linear, stream, why) : status;
}
