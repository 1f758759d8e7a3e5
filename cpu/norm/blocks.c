/* Blocks of channels by pixels, and their rows. */
#include "cpu/norm/blocks.h"

#include "core/arith.h"
#include "cpu/parallel.h"

/* Fewer take less time than waking a thread. */
enum { ELEMENTS_PER_WORKER = 1 << 15 };

static int64_t outer_stride(const cvy_tensor *t, int axis)
{
    return !t->data ? 0 : axis == CVY_AXES ? t->strides.image : t->strides.axis[CVY_W - axis];
}

void cvy_merge_pixel_axes(cvy_pixel_grid *grid, const cvy_extent *extent)
{
    int count = 0;
    for (int axis = 0; axis < CVY_GRID_AXES; axis++) {
        const int64_t size = axis == CVY_AXES ? extent->batch : extent->size[CVY_W - axis];
        if (size == 1)
            continue;
        bool merges = count > 0;
        for (int t = 0; merges && t < grid->tensor_count; t++)
            merges = outer_stride(grid->tensors[t], axis) ==
                     grid->stride[t][count - 1] * grid->size[count - 1];
        if (merges) {
            grid->size[count - 1] *= size;
            continue;
        }
        for (int t = 0; t < grid->tensor_count; t++)
            grid->stride[t][count] = outer_stride(grid->tensors[t], axis);
        grid->size[count++] = size;
    }
    for (; count < CVY_GRID_AXES; count++) {
        grid->size[count] = 1;
        for (int t = 0; t < grid->tensor_count; t++)
            grid->stride[t][count] = 1;
    }
}

int64_t cvy_grid_row(const cvy_pixel_grid *grid, int64_t channel, int64_t pixel, int64_t end,
                     cvy_io_matrix *const matrices[])
{
    int64_t at[CVY_GRID_AXES] = {0};
    for (int64_t axis = 0, rest = pixel; rest > 0; rest /= grid->size[axis++])
        at[axis] = rest % grid->size[axis];
    for (int t = 0; t < grid->tensor_count; t++) {
        const cvy_tensor *tensor = grid->tensors[t];
        int64_t index = channel * tensor->strides.channel;
        for (int axis = 0; axis < CVY_GRID_AXES; axis++)
            index += at[axis] * grid->stride[t][axis];
        *matrices[t] = (cvy_io_matrix){
            tensor->data ? (char *)tensor->data + index * cvy_element_bytes(tensor->dtype) : NULL,
            tensor->dtype,
            {tensor->strides.channel, grid->stride[t][0]}};
    }
    return cvy_min(end - pixel, grid->size[0] - at[0]);
}

static void run_block(void *argument, int64_t task, int worker)
{
    (void)worker;
    const cvy_block_split *s = argument;
    const int64_t parts = cvy_ceil_div(s->span_pixels, s->block_pixels);
    const int64_t slices = cvy_ceil_div(s->channels, s->block_channels);
    const int64_t part = task % parts, span = task / parts / slices;
    const int64_t channel = task / parts % slices * s->block_channels;
    const int64_t pixel = span * s->span_pixels + part * s->block_pixels;
    s->run(s->argument,
           &(cvy_pass_block){channel, cvy_min(s->block_channels, s->channels - channel), pixel,
                             cvy_min(pixel + s->block_pixels, (span + 1) * s->span_pixels), span,
                             part});
}

void cvy_run_blocks(const cvy_device *d, cvy_block_split *s)
{
    const int64_t elements = s->channels * s->spans * s->span_pixels;
    if (elements == 0)
        return;
    const int64_t tasks = s->spans * cvy_ceil_div(s->span_pixels, s->block_pixels) *
                          cvy_ceil_div(s->channels, s->block_channels);
    cvy_parallel_for(&d->pool, (int)cvy_min(d->pool.threads, elements / ELEMENTS_PER_WORKER), tasks,
                     run_block, s);
}
