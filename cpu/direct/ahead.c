/* Lists the cache lines under a box of a tensor. */
#include "cpu/direct/ahead.h"

#include "core/arith.h"
#include "core/element.h"

enum { BOX_CHANNEL = CVY_BOX_AXES, BOX_AXES };

typedef struct {
    int64_t size, stride; /* the stride is in bytes */
} box_axis;

/* Runs of bytes that start along one axis. */
static void list_runs(cvy_line_list *list, const char *start, int64_t bytes, box_axis axis)
{
    const int64_t skew = axis.stride % CVY_LINE_BYTES
                             ? CVY_LINE_BYTES / 2
                             : (int64_t)((uintptr_t)start % CVY_LINE_BYTES);
    const int64_t room = list->capacity - list->count;
    const int64_t lines = cvy_min(cvy_ceil_div(skew + bytes, CVY_LINE_BYTES), room);
    const int64_t runs = cvy_min(axis.size, room / lines);
    const char **to = list->lines + list->count;
    for (int64_t run = 0; run < runs; run++)
        for (int64_t i = 0; i < lines; i++)
            *to++ = start + run * axis.stride + i * CVY_LINE_BYTES;
    list->count += runs * lines;
}

/* Axes that leave no gap of a line merge into runs. Returns how many others are left in `axes`,
 * the one with the shortest stride first. */
static int merge_axes(box_axis axes[BOX_AXES], int64_t *run_bytes)
{
    for (int i = 1; i < BOX_AXES; i++)
        for (int j = i; j > 0 && axes[j].stride < axes[j - 1].stride; j--) {
            const box_axis moved = axes[j];
            axes[j] = axes[j - 1];
            axes[j - 1] = moved;
        }
    int left = 0;
    for (int i = 0; i < BOX_AXES; i++)
        if (axes[i].stride < *run_bytes + CVY_LINE_BYTES)
            *run_bytes += (axes[i].size - 1) * axes[i].stride;
        else if (axes[i].size > 1)
            axes[left++] = axes[i];
    return left;
}

static void list_box(cvy_line_list *list, const char *start, box_axis axes[BOX_AXES],
                     int64_t run_bytes)
{
    const int count = merge_axes(axes, &run_bytes);
    int64_t at[BOX_AXES] = {0};
    while (list->count < list->capacity) {
        list_runs(list, start, run_bytes, count > 0 ? axes[0] : (box_axis){1, 0});
        int i = 1;
        for (; i < count && ++at[i] == axes[i].size; i++) {
            start -= (axes[i].size - 1) * axes[i].stride;
            at[i] = 0;
        }
        if (i >= count)
            return;
        start += axes[i].stride;
    }
}

void cvy_list_inputs(cvy_line_list *list, const cvy_scheme *s, const cvy_walk *walk, const void *x)
{
    const cvy_problem *p = &s->problem;
    const int64_t bytes = cvy_element_bytes(p->dtype);
    box_axis axes[BOX_AXES] = {[CVY_N] = {walk->outputs[CVY_N], p->x.image * bytes},
                               [BOX_CHANNEL] = {walk->chunk.channels, p->x.channel * bytes}};
    int64_t origin = walk->source.origin;
    for (int a = 0; a < CVY_AXES; a++) {
        const int64_t taps = walk->chunk.taps[a], first = cvy_max(0, walk->source.first[a]);
        const int64_t end = cvy_min(p->in[a], cvy_walk_last_input(walk, a) + 1);
        const int64_t spacing = taps == 1 ? walk->part.stride[a] : 1;
        const int64_t size = cvy_ceil_div(end - first, spacing);
        /* A dilation that passes the block would leave most of the box unread. */
        if (size <= 0 || size > 2 * taps * walk->outputs[a])
            return;
        axes[a] = (box_axis){size, spacing * p->x.axis[a] * bytes};
        origin += first * p->x.axis[a];
    }
    list_box(list, (const char *)x + origin * bytes, axes, bytes);
}

void cvy_list_outputs(cvy_line_list *list, const cvy_scheme *s, const cvy_block *block,
                      const cvy_strides *strides, const void *tensor)
{
    const cvy_problem *p = &s->problem;
    const int64_t bytes = cvy_element_bytes(p->dtype);
    box_axis axes[BOX_AXES] = {[BOX_CHANNEL] = {block->out_channels, strides->channel * bytes}};
    for (int a = 0; a < CVY_BOX_AXES; a++)
        axes[a] = (box_axis){block->outputs[a], cvy_output_step(p, strides, a) * bytes};
    axes[CVY_W] = (box_axis){cvy_block_width(s, block), axes[CVY_W].stride / s->phases};
    list_box(list, (const char *)tensor + cvy_block_origin(p, strides, block) * bytes, axes, bytes);
}
