/* Finds the boxes of y and the residual that a block touches. */
#include "core/element.h"
#include "cpu/winograd/strip.h"

static void list_strip(cvy_line_list *list, const strip *s, const cvy_columns *columns,
                       const void *tensor, const cvy_strides *strides)
{
    const cvy_problem *p = s->block->problem;
    const cvy_axis_tiling *axis = s->block->winograd->tiling.axis;
    const int64_t bytes = cvy_element_bytes(p->dtype), channel = columns->first_line * CVY_LINE;
    cvy_box_axis box[CVY_TENSOR_AXES] = {
        [CVY_AXES] = {cvy_min(columns->lines * CVY_LINE, p->out_channels - channel),
                      strides->channel * bytes},
        [CVY_AXES + 1] = {1, 0}};
    int64_t first[CVY_AXES];
    for (int a = 0; a < CVY_AXES; a++) {
        const int64_t origin = cvy_tile_output(&axis[a], s->tile[a]) + columns->phase[a];
        const int64_t span = (a == CVY_W ? s->cells : 1) * axis[a].outputs * axis[a].out_step;
        const int64_t step = a == CVY_W ? 1 : axis[a].out_step;
        first[a] = origin < 0 ? origin + cvy_round_up(-origin, step) : origin;
        const int64_t length = cvy_min(origin + span, p->out[a]) - first[a];
        if (length <= 0)
            return;
        box[a] = (cvy_box_axis){cvy_ceil_div(length, step), step * strides->axis[a] * bytes};
    }
    const int64_t start =
        element_index(strides, s->image, s->block->group * p->out_channels + channel, first);
    cvy_list_box(list, (const char *)tensor + start * bytes, box, bytes);
}

cvy_line_list cvy_winograd_list_outputs(const cvy_cell_block *block, const cvy_columns *columns)
{
    const cvy_args *args = block->args;
    cvy_line_list list = {(const char **)(block->staged + block->winograd->scratch.staged),
                          .capacity = block->winograd->blocking.fetched};
    for (strip s = {.block = block}; list.count < list.capacity && next_cells(&s, block->cells);) {
        list_strip(&list, &s, columns, args->y, &block->problem->y);
        if (args->residual && args->residual != args->y)
            list_strip(&list, &s, columns, args->residual, &block->problem->residual);
    }
    for (int i = 0; i < CVY_FETCH_BURST; i++)
        list.lines[list.count + i] = (const char *)block->sums;
    return list;
}
