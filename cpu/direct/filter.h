/* The filter as the direct solver sees it: parts that are plain convolutions, chunks of each part's
 * sum, and the packed weights that follow both. */
#ifndef CVY_CPU_DIRECT_FILTER_H
#define CVY_CPU_DIRECT_FILTER_H

#include "core/solver.h"
#include "cpu/isa.h"

/* Packed weights are f32: [group][part][panel][block of input channels][tap][channel][column].
 * For dot products, `lanes` channels lie side by side within each column.
 * That is also the order of each output's sum, however the work is blocked. */
typedef struct cvy_packing {
    int64_t panel;         /* columns of a register tile; a part's last panel may be narrower */
    int64_t channel_block; /* input channels that pass before the next tap */
    int lanes;             /* 0 unless tiles take dot products */
    bool stacked;          /* neighbouring phases of W that read the same inputs form one part */
} cvy_packing;

/* What one sum takes until it is complete. */
static inline int64_t cvy_sum_floats(const cvy_packing *packing)
{
    return packing->lanes > 0 ? packing->lanes : 1;
}

/* A conv is one part, and a transposed layer has one for each phase. On each axis, output q of a
 * part is y[phase + q * y_step], and its tap j reads x[q * stride + j * dilation - pad]. */
typedef struct cvy_part {
    cvy_phase axis[CVY_AXES];
    int64_t phase[CVY_AXES], stride[CVY_AXES];
    int64_t phases;  /* along W. A column is a phase and an output channel, in that order. */
    int64_t weights; /* floats before this part's, within a group */
} cvy_part;

static inline int64_t cvy_y_step(const cvy_problem *p, int axis)
{
    return p->op == CONVOY_OP_TRANSPOSED ? p->stride[axis] : 1;
}

cvy_part cvy_part_at(const cvy_problem *p, const cvy_packing *packing,
                     const int64_t phase[CVY_AXES]);

/* A part with the most taps and outputs that any has. It has no place among the weights. */
cvy_part cvy_largest_part(const cvy_problem *p);

static inline int64_t cvy_part_taps(const cvy_part *part)
{
    return part->axis[CVY_D].taps * part->axis[CVY_H].taps * part->axis[CVY_W].taps;
}

/* Consecutive steps of a sum: whole channel blocks with all their taps, or one with a box of them.
 */
typedef struct cvy_chunk {
    int64_t channels, taps[CVY_AXES];
} cvy_chunk;

static inline int64_t cvy_chunk_steps(const cvy_chunk *chunk)
{
    return chunk->channels * cvy_volume(chunk->taps);
}

static inline int64_t cvy_group_weights(const cvy_problem *p)
{
    return p->in_channels * p->out_channels * cvy_volume(p->kernel);
}

/* Floats after the last panel, since a narrow one is read in whole vectors. */
enum { CVY_PACKED_SLACK = 16 };

size_t cvy_packed_bytes(const cvy_problem *p);

/* On the plan's workers. */
convoy_status cvy_pack_filter(const cvy_plan *plan, const cvy_packing *packing, const void *w,
                              float *packed, cvy_reason *why);

#endif
