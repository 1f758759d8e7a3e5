/* Lists the cache lines under a box of a tensor. */
#include "cpu/lines.h"

#include "core/arith.h"
#include "cpu/isa.h"

/* Runs of bytes that start along one axis. */
static void list_runs(cvy_line_list *list, const char *start, int64_t bytes, cvy_box_axis axis)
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
static int merge_axes(cvy_box_axis axes[CVY_TENSOR_AXES], int64_t *run_bytes)
{
    for (int i = 1; i < CVY_TENSOR_AXES; i++)
        for (int j = i; j > 0 && axes[j].stride < axes[j - 1].stride; j--) {
            const cvy_box_axis moved = axes[j];
            axes[j] = axes[j - 1];
            axes[j - 1] = moved;
        }
    int left = 0;
    for (int i = 0; i < CVY_TENSOR_AXES; i++)
        if (axes[i].stride < *run_bytes + CVY_LINE_BYTES)
            *run_bytes += (axes[i].size - 1) * axes[i].stride;
        else if (axes[i].size > 1)
            axes[left++] = axes[i];
    return left;
}

void cvy_list_box(cvy_line_list *list, const char *start, cvy_box_axis axes[CVY_TENSOR_AXES],
                  int64_t run_bytes)
{
    const int count = merge_axes(axes, &run_bytes);
    int64_t at[CVY_TENSOR_AXES] = {0};
    while (list->count < list->capacity) {
        list_runs(list, start, run_bytes, count > 0 ? axes[0] : (cvy_box_axis){1, 0});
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
