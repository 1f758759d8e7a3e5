/* Finds the boxes of the tensors that a walk touches. */
#include "cpu/direct/ahead.h"

#include "core/arith.h"
#include "core/element.h"

enum { BOX_CHANNEL = CVY_BOX_AXES };

void cvy_list_inputs(cvy_line_list *list, const cvy_scheme *s, const cvy_chunk_walk *walk,
                     const void *x)
{
    const cvy_problem *p = &s->problem;
    const int64_t bytes = cvy_element_bytes(p->dtype);
    cvy_box_axis axes[CVY_TENSOR_AXES] = {
        [CVY_N] = {walk->outputs[CVY_N], p->x.image * bytes},
        [BOX_CHANNEL] = {walk->chunk.channels, p->x.channel * bytes}};
    int64_t origin = cvy_source_origin(p, &walk->source);
    for (int a = 0; a < CVY_AXES; a++) {
        const int64_t taps = walk->chunk.taps[a], first = cvy_max(0, walk->source.first[a]);
        const int64_t end = cvy_min(p->in[a], cvy_walk_last_input(walk, a) + 1);
        const int64_t spacing = taps == 1 ? walk->part.stride[a] : 1;
        const int64_t size = cvy_ceil_div(end - first, spacing);
        /* A dilation that passes the block would leave most of the box unread. */
        if (size <= 0 || size > 2 * taps * walk->outputs[a])
            return;
        axes[a] = (cvy_box_axis){size, spacing * p->x.axis[a] * bytes};
        origin += first * p->x.axis[a];
    }
    cvy_list_box(list, (const char *)x + origin * bytes, axes, bytes);
}

void cvy_list_outputs(cvy_line_list *list, const cvy_scheme *s, const cvy_output_block *block,
                      const cvy_strides *strides, const void *tensor)
{
    const cvy_problem *p = &s->problem;
    const int64_t bytes = cvy_element_bytes(p->dtype);
    cvy_box_axis axes[CVY_TENSOR_AXES] = {
        [BOX_CHANNEL] = {block->out_channels, strides->channel * bytes}};
    for (int a = 0; a < CVY_BOX_AXES; a++)
        axes[a] = (cvy_box_axis){block->outputs[a], cvy_output_step(p, strides, a) * bytes};
    axes[CVY_W] = (cvy_box_axis){cvy_block_width(s, block), axes[CVY_W].stride / s->phases};
    const int64_t origin =
        cvy_block_pixel(p, strides, block) +
        (block->group * p->out_channels + block->first_channel) * strides->channel;
    cvy_list_box(list, (const char *)tensor + origin * bytes, axes, bytes);
}
