/* Tiles of the output, and the walk over them that pooling and depthwise convolution share. */
#ifndef CVY_CPU_WINDOW_TILE_H
#define CVY_CPU_WINDOW_TILE_H

#include "core/arith.h"
#include "core/element.h"
#include "core/solver.h"
#include "cpu/isa.h"

enum { CVY_MAX_SCRATCH_BYTES = 8 << 20 };

/* What the lanes of a vector hold: neighbouring channels, or neighbouring pixels of a row. */
typedef enum cvy_lanes { CVY_LANES_CHANNELS, CVY_LANES_PIXELS } cvy_lanes;

typedef struct cvy_span {
    int64_t first, count;
} cvy_span;

/* A part of one image of a tensor. */
typedef struct cvy_image_box {
    int64_t image;
    cvy_span channels, axis[CVY_AXES];
} cvy_image_box;

/* A box in a tensor or in scratch, from its first element. */
typedef struct cvy_patch {
    union {
        float *data;
        void *elements; /* in a 16-bit tensor too */
    };
    int64_t channel, axis[CVY_AXES];
} cvy_patch;

/* The size of the largest tile. */
typedef struct cvy_tile_size {
    int64_t channels, axis[CVY_AXES];
} cvy_tile_size;

static inline int64_t cvy_span_end(cvy_span span)
{
    return span.first + span.count;
}

static inline cvy_span cvy_span_clip(cvy_span span, int64_t size)
{
    const int64_t first = cvy_clamp(span.first, 0, size);
    return (cvy_span){first, cvy_clamp(cvy_span_end(span), first, size) - first};
}

/* How many steps cover a distance; 0 where it is not positive. It spares the usual steps a
 * division, which takes as long as dozens of multiply-adds. */
static inline int64_t cvy_steps(int64_t distance, int64_t step)
{
    if (distance <= 0)
        return 0;
    if (step <= 2)
        return (distance + step - 1) >> (step - 1);
    return (distance + step - 1) / step;
}

/* Which of the positions start, start + step, ... (`count` in all) lie in [0, size). */
static inline cvy_span cvy_inside(int64_t start, int64_t step, int64_t count, int64_t size)
{
    const int64_t first = cvy_min(cvy_steps(-start, step), count);
    const int64_t end = start + (count - 1) * step < size ? count : cvy_steps(size - start, step);
    return (cvy_span){first, cvy_max(end - first, 0)};
}

/* The inputs from the first tap of the first of these outputs to the last tap of the last, padding
 * included. A transposed problem's start at 0 or later. */
static inline cvy_span cvy_window_span(const cvy_problem *p, int axis, cvy_span outputs)
{
    if (p->op == CONVOY_OP_TRANSPOSED) {
        const int64_t window = (p->kernel[axis] - 1) * p->dilation[axis];
        const int64_t first = cvy_steps(outputs.first + p->pad[axis] - window, p->stride[axis]);
        return (cvy_span){first,
                          cvy_steps(cvy_span_end(outputs) + p->pad[axis], p->stride[axis]) - first};
    }
    return (cvy_span){outputs.first * p->stride[axis] - p->pad[axis],
                      (outputs.count - 1) * p->stride[axis] +
                          (p->kernel[axis] - 1) * p->dilation[axis] + 1};
}

/* The inputs of x itself that a tile's windows reach. */
static inline cvy_image_box cvy_window_box(const cvy_problem *p, const cvy_image_box *tile)
{
    cvy_image_box in = *tile;
    for (int a = 0; a < CVY_AXES; a++)
        in.axis[a] = cvy_span_clip(cvy_window_span(p, a, tile->axis[a]), p->in[a]);
    return in;
}

static inline int64_t cvy_box_offset(const cvy_image_box *box, const cvy_strides *s)
{
    int64_t offset = box->image * s->image + box->channels.first * s->channel;
    for (int a = 0; a < CVY_AXES; a++)
        offset += box->axis[a].first * s->axis[a];
    return offset;
}

static inline void *cvy_element_at(const void *tensor, convoy_dtype dtype, int64_t index)
{
    return (char *)tensor + index * cvy_element_bytes(dtype);
}

/* A box of a tensor where it lies. */
static inline cvy_patch cvy_patch_as(convoy_dtype dtype, const void *tensor, const cvy_strides *s,
                                     const cvy_image_box *box)
{
    return (cvy_patch){{.elements = cvy_element_at(tensor, dtype, cvy_box_offset(box, s))},
                       s->channel,
                       {s->axis[CVY_D], s->axis[CVY_H], s->axis[CVY_W]}};
}

static inline cvy_patch cvy_patch_within(const void *f32_tensor, const cvy_strides *s,
                                         const cvy_image_box *box)
{
    return cvy_patch_as(CONVOY_F32, f32_tensor, s, box);
}

/* Whether a tensor is contiguous along the lanes. */
static inline bool cvy_lies_along(const cvy_strides *s, cvy_lanes lanes)
{
    return (lanes == CVY_LANES_CHANNELS ? s->channel : s->axis[CVY_W]) == 1;
}

/* The instruction set for vectors of pixels: rows that fill only half a vector get a shorter one.
 */
convoy_isa cvy_isa_for_pixels(const cvy_problem *p, const cvy_cpu *cpu);

/* The size of the equal parts, each a multiple of `unit`, that cover `size` with as few parts of
 * at most `most` as can be. */
int64_t cvy_even_part(int64_t size, int64_t most, int64_t unit);

/* The most inputs along an axis that so many neighbouring outputs reach, padding included. */
int64_t cvy_reach(const cvy_problem *p, int axis, int64_t outputs);

/* What a tile asks of the caches, over what they should be asked for. */
typedef double (*cvy_pressure)(const void *context, const cvy_tile_size *tile);

/* Halves a tile until its pressure is at most 1: first its channels, then the axis that loses least
 * to inputs shared between tiles. Sizes stay multiples of `unit`. An axis is left alone once it is
 * no more than least_ratio times that shared halo. */
void cvy_fit_tile(const cvy_problem *p, const cvy_tile_size *unit, double least_ratio,
                  cvy_pressure pressure, const void *context, cvy_tile_size *tile);

/* The bytes of scratch that a worker may have. */
static inline int64_t cvy_scratch_limit(const cvy_request *request)
{
    const size_t cap = request->workspace_cap & ~(size_t)(CVY_WORKSPACE_ALIGNMENT - 1);
    return cap < CVY_MAX_SCRATCH_BYTES ? (int64_t)cap : CVY_MAX_SCRATCH_BYTES;
}

/* Takes the next part of a scratch, with room for a vector's overhang, and returns its start. The
 * total is a double since a tile that is not yet fitted may be of any size. */
int64_t cvy_reserve_floats(double *total, double floats);

/* The most inputs of x itself that a tile reaches along an axis, with any padding that is staged.
 */
static inline int64_t cvy_inputs_along(const cvy_problem *p, const cvy_tile_size *tile, int axis)
{
    const int64_t reach = cvy_reach(p, axis, tile->axis[axis]);
    return p->pad_mode == CONVOY_PAD_ZEROS ? cvy_min(reach, p->in[axis]) : reach;
}

double cvy_input_pixels(const cvy_problem *p, const cvy_tile_size *tile);

/* The inputs of one channel that stay in use from one row or plane of outputs to the next. */
double cvy_reused_pixels(const cvy_problem *p, const cvy_tile_size *tile);

/* How many tiles cover `size`, for estimates. */
static inline double cvy_real_parts(int64_t size, int64_t part)
{
    return (double)cvy_steps(size, part);
}

/* Whether the tensors come from memory, so that prefetching pays. */
static inline bool cvy_outgrows_l3(const cvy_problem *p, const cvy_cpu *cpu)
{
    return cvy_traffic_bytes(p) > (double)cpu->l3_bytes / 2;
}

static inline bool cvy_outgrows_l2(const cvy_problem *p, const cvy_cpu *cpu)
{
    return cvy_traffic_bytes(p) > (double)cpu->l2_bytes;
}

/* Computes one tile. */
typedef void (*cvy_tile_work)(const cvy_plan *plan, const cvy_args *args, const cvy_image_box *tile,
                              float *scratch);

typedef struct cvy_tile_walk {
    cvy_tile_size tile;
    bool channels_inside; /* the walk steps through channels first, rather than last */
    cvy_tile_work work;
    /* Floats of scratch to zero first: they enter idle lanes, where stale denormals would be slow.
     */
    cvy_span cleared;
} cvy_tile_walk;

/* Shrinks the tile until every worker has a few. Sizes stay multiples of `unit`. */
void cvy_share_tiles(const cvy_plan *plan, const cvy_tile_size *unit, cvy_tile_walk *tiling);

/* Works on all tiles of y, in parallel. Each worker takes runs of neighbouring tiles. */
void cvy_walk_tiles(const cvy_plan *plan, const cvy_args *args, const cvy_tile_walk *tiling);

void cvy_describe_tiling(const cvy_tile_walk *tiling, cvy_lanes lanes,
                         cvy_description *description);

#endif
