/* Steps through blocks, parts and chunks. */
#include "cpu/direct/walk.h"

#include "core/arith.h"

int64_t cvy_block_pixel(const cvy_problem *p, const cvy_strides *tensor,
                        const cvy_output_block *block)
{
    int64_t origin = 0;
    for (int a = 0; a < CVY_BOX_AXES; a++)
        origin += block->first[a] * cvy_output_step(p, tensor, a);
    for (int a = 0; a < CVY_AXES; a++)
        origin += block->phase[a] * tensor->axis[a];
    return origin;
}

int64_t cvy_block_width(const cvy_scheme *s, const cvy_output_block *block)
{
    return cvy_min(block->outputs[CVY_W] * s->phases,
                   s->problem.out[CVY_W] - block->first[CVY_W] * s->phases);
}

/* Leaves out the outputs for which all the chunk's taps on one axis fall on zeros. */
static void clip_axis(cvy_chunk_walk *walk, const cvy_problem *p, int a)
{
    const int64_t stride = walk->part.stride[a], first = walk->source.first[a];
    const int64_t last_tap = first + (walk->chunk.taps[a] - 1) * walk->part.axis[a].dilation;
    const int64_t end = cvy_min(walk->outputs[a], cvy_ceil_div(p->in[a] - first, stride));
    walk->skipped[a] = cvy_max(0, cvy_ceil_div(-last_tap, stride));
    walk->outputs[a] = cvy_max(0, end - walk->skipped[a]);
    walk->source.first[a] += walk->skipped[a] * stride;
}

static void enter_chunk(cvy_chunk_walk *walk, const cvy_scheme *s)
{
    const cvy_problem *p = &s->problem;
    const cvy_output_block *block = &walk->block;
    const cvy_chunk *start = &walk->start;
    walk->chunk.channels = cvy_min(s->chunk.channels, p->in_channels - start->channels);
    walk->outputs[CVY_N] = block->outputs[CVY_N];
    walk->source.channels = walk->chunk.channels;
    walk->source.image = block->first[CVY_N];
    walk->source.channel = block->group * p->in_channels + start->channels;
    for (int a = 0; a < CVY_AXES; a++) {
        const cvy_phase *axis = &walk->part.axis[a];
        walk->chunk.taps[a] = cvy_min(s->chunk.taps[a], axis->taps - start->taps[a]);
        walk->outputs[a] = cvy_min(s->outputs[a], axis->outputs - block->first[a]);
        walk->source.first[a] =
            block->first[a] * walk->part.stride[a] + start->taps[a] * axis->dilation - axis->pad;
        if (s->method.clipped)
            clip_axis(walk, p, a);
    }
}

/* Returns whether the part has outputs in the block. */
static bool enter_part(cvy_chunk_walk *walk, const cvy_scheme *s, int64_t phase_of_w)
{
    const cvy_output_block *block = &walk->block;
    const int64_t phase[CVY_AXES] = {block->phase[CVY_D], block->phase[CVY_H], phase_of_w};
    walk->part = cvy_part_at(&s->problem, &s->method.packing, phase);
    for (int a = 0; a < CVY_AXES; a++)
        if (walk->part.axis[a].outputs <= block->first[a])
            return false;
    walk->start = (cvy_chunk){0};
    walk->steps_done = 0;
    walk->steps_in_all = s->problem.in_channels * cvy_part_taps(&walk->part);
    enter_chunk(walk, s);
    return true;
}

static bool enter_block(cvy_chunk_walk *walk, const cvy_scheme *s)
{
    cvy_output_block *block = &walk->block;
    block->group = walk->at[CVY_AT_GROUP];
    const int64_t channels_done = walk->at[CVY_AT_CHANNEL] * s->out_channels;
    block->first_channel = s->first_channel + channels_done;
    block->out_channels = cvy_min(s->out_channels, s->channels - channels_done);
    block->first[CVY_N] = walk->at[CVY_AT_N] * s->outputs[CVY_N];
    block->outputs[CVY_N] = cvy_min(s->outputs[CVY_N], s->problem.batch - block->first[CVY_N]);
    for (int a = 0; a < CVY_AXES; a++) {
        block->first[a] = walk->at[CVY_AT_D + a] * s->outputs[a];
        block->phase[a] = walk->at[CVY_AT_PHASE_D + a];
    }
    if (!enter_part(walk, s, block->phase[CVY_W]))
        return false;
    for (int a = 0; a < CVY_AXES; a++)
        block->outputs[a] = cvy_min(s->outputs[a], walk->part.axis[a].outputs - block->first[a]);
    return true;
}

static bool next_block(cvy_chunk_walk *walk, const cvy_scheme *s)
{
    while (--walk->blocks_left > 0) {
        for (int i = CVY_AT_CHANNEL; i >= 0 && ++walk->at[i] == s->blocks[i]; i--)
            walk->at[i] = 0;
        if (enter_block(walk, s))
            return true;
    }
    return false;
}

bool cvy_walk_begin(cvy_chunk_walk *walk, const cvy_scheme *s, int64_t first_block, int64_t blocks)
{
    *walk = (cvy_chunk_walk){.blocks_left = blocks};
    for (int i = CVY_AT_CHANNEL; first_block > 0; i--) {
        const int64_t limit = s->blocks[i];
        walk->at[i] = first_block % limit;
        first_block /= limit;
    }
    return enter_block(walk, s) || next_block(walk, s);
}

bool cvy_walk_advance(cvy_chunk_walk *walk, const cvy_scheme *s)
{
    walk->steps_done += cvy_chunk_steps(&walk->chunk);
    if (walk->steps_done == walk->steps_in_all) {
        const int64_t phase = walk->part.phase[CVY_W] + walk->part.phases;
        return (phase < s->phases && enter_part(walk, s, phase)) || next_block(walk, s);
    }
    int a = CVY_W;
    for (; a >= CVY_D; a--) {
        walk->start.taps[a] += walk->chunk.taps[a];
        if (walk->start.taps[a] < walk->part.axis[a].taps)
            break;
        walk->start.taps[a] = 0;
    }
    if (a < CVY_D)
        walk->start.channels += walk->chunk.channels;
    enter_chunk(walk, s);
    return true;
}
