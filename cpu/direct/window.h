/* The inputs that a block of outputs reads in one chunk of its sum: where they lie in x or in
 * scratch, and the copy from one to the other. */
#ifndef CVY_CPU_DIRECT_WINDOW_H
#define CVY_CPU_DIRECT_WINDOW_H

#include "cpu/direct/filter.h"
#include "cpu/io/io.h"

/* A box of outputs. Images come after the three spatial axes. */
enum { CVY_N = CVY_AXES, CVY_BOX_AXES };

/* How a window lies in scratch. */
typedef struct cvy_staging_style {
    bool planar;      /* pixels are contiguous; otherwise channels are */
    bool keeps_w;     /* rows are copied as they are, not split by stride */
    bool joined_rows; /* each tap of W has its own copy, so that rows follow without a gap */
} cvy_staging_style;

/* One axis of a window. Taps that are `strands` apart read one evenly spaced strand of inputs, so
 * output o and tap t meet at o * output + t % strands * strand + t / strands * tap. */
typedef struct cvy_window_axis {
    int64_t output, strand, tap;
    int64_t strands;
    int64_t length, spacing, element; /* a strand's inputs, and their distance in x and scratch */
} cvy_window_axis;

typedef struct cvy_window {
    cvy_window_axis axis[CVY_BOX_AXES];
    int64_t channel;
    int64_t floats; /* of scratch; 0 in place */
} cvy_window;

cvy_window cvy_window_in_place(const cvy_problem *p, const cvy_part *part);

/* Its size never falls as the outputs or the chunk grow. */
cvy_window cvy_window_staged(const cvy_part *part, const int64_t outputs[CVY_BOX_AXES],
                             const cvy_chunk *chunk, cvy_staging_style style);

/* Zeroes the line after each plane of a staged window, which the last vectors of pixels reach into.
 * Stale bytes there could be denormals, and so be multiplied very slowly. */
void cvy_window_clear_gaps(const cvy_window *window, int64_t channels, float *to);

/* Writes the offset of each step of the chunk from its first. */
void cvy_window_offsets(const cvy_window *window, const cvy_chunk *chunk, int64_t channel_block,
                        int32_t *offsets);

typedef struct cvy_window_source {
    int64_t image, channel;  /* the first of each */
    int64_t first[CVY_AXES]; /* the input under the first output's first tap */
    int64_t channels;
} cvy_window_source;

static inline int64_t cvy_source_origin(const cvy_problem *p, const cvy_window_source *source)
{
    return source->image * p->x.image + source->channel * p->x.channel;
}

void cvy_window_stage(const cvy_problem *p, const cvy_part *part, const cvy_window *window,
                      const cvy_args *args, const cvy_window_source *source, const cvy_io_ops *io,
                      float *to);

#endif
