/* How Winograd cuts a layer into tiles, and the sizes of what it stores. */
#ifndef CVY_CPU_WINOGRAD_TILING_H
#define CVY_CPU_WINOGRAD_TILING_H

#include "core/arith.h"
#include "core/solver.h"
#include "cpu/direct/scheme.h"
#include "cpu/winograd/kernels.h"

enum { CVY_MAX_PHASES = 16, CVY_MAX_PIECES = 1024 };

/* One axis as F(outputs, taps).
 *
 * Dilation interleaves `lattices` plain convolutions. Tile u lies on lattice u % lattices, and is
 * number u / lattices along it. The kernel is cut into `pieces` of `taps` taps, each within one
 * residue of the stride; pieces lengthen the sum over input channels. A transposed stride gives
 * `phases`, which read the same inputs and so multiply the output channels.
 *
 * Where input channels are too few to fill a line, a stride is `folded` into them instead: its
 * residues become channels of a plain layer, which the other fields then describe. Position i of
 * that layer, at residue r, is input i * folded + r - pad. */
typedef struct cvy_axis_tiling {
    int outputs, taps, points, pieces, phases;
    bool transposed;
    int64_t folded; /* 1 where nothing is */
    int64_t kernel, dilation;
    int64_t residues;                         /* taps this far apart fall in one piece */
    int64_t lattices, length, tiles;          /* length counts the outputs of a phase */
    int64_t in_origin, in_step, lattice_step; /* in_step lies between a tile's inputs */
    int64_t out_origin, out_step;
} cvy_axis_tiling;

/* Gives F(1, 1), which cvy_retile_axis() changes. */
cvy_axis_tiling cvy_tile_axis(const cvy_problem *p, int axis);
void cvy_retile_axis(cvy_axis_tiling *a, int outputs, int taps);

/* A group's input channels, times the folded strides. They lie as [D][H][W residue][channel]. */
int64_t cvy_folded_channels(const cvy_problem *p);

typedef struct cvy_unfolded {
    int64_t channel, residue[CVY_AXES];
} cvy_unfolded;

cvy_unfolded cvy_unfold(const cvy_problem *p, const cvy_axis_tiling axis[CVY_AXES], int64_t c);

/* The first input of a tile, to which each piece adds its offset. It may lie in the padding. */
static inline int64_t cvy_tile_input(const cvy_axis_tiling *a, int64_t tile)
{
    return a->in_origin + tile / a->lattices * a->outputs * a->in_step +
           tile % a->lattices * a->lattice_step;
}

/* The first output of a tile's phase 0. It may be negative. */
static inline int64_t cvy_tile_output(const cvy_axis_tiling *a, int64_t tile)
{
    return a->out_origin + tile / a->lattices * a->outputs * a->out_step + tile % a->lattices;
}

int64_t cvy_piece_offset(const cvy_axis_tiling *a, int piece);

/* Which tap of the kernel that tap of a piece is; `kernel` or more where it is a zero. */
int64_t cvy_piece_tap(const cvy_axis_tiling *a, int phase, int piece, int tap);

/* The points 0 and infinity see only a piece's first and last tap, and a short piece lacks one of
 * them. So only this many pieces, the first ones, have a product at that point. */
int cvy_live_pieces(const cvy_axis_tiling *a, int phase, int point);

/* The sum of that over all points. */
int64_t cvy_axis_products(const cvy_axis_tiling *a, int phase);
/* The sum of that over the phases before this one. */
int64_t cvy_products_before(const cvy_axis_tiling *a, int phase);

/* The inputs that one tile mixes along an axis of x. They lie a dilation apart, and are counted
 * from the first of them. */
typedef struct cvy_axis_span {
    int64_t offset; /* of the first in x, from cvy_tile_input() times the folded stride */
    int64_t inputs;
    int64_t step;  /* from one output's window to the next */
    int64_t taps;  /* of the shortest window: phases of a transposed layer may differ by one */
    int64_t start; /* of the first output's shortest window. A longer one starts one earlier. */
    int64_t long_phases, fed_phases; /* the first so many have the longer window, or any */
} cvy_axis_span;

/* A rough cost of transforming a line, in multiply-adds of a line. */
enum { CVY_TRANSFORM_LINE_COST = 14 };

/* What fixes the packed weights and the order of sums. */
typedef struct cvy_winograd_tiling {
    cvy_axis_tiling axis[CVY_AXES];
    cvy_axis_span span[CVY_AXES];
    int64_t positions, pieces;   /* over all axes; a position is a point on each */
    int64_t products;            /* of one tile and one pair of channels, over all phases */
    int64_t channels, depth;     /* cvy_folded_channels(), and that rounded up */
    int64_t in_lines, out_lines; /* of a group */
    int panel;                   /* lines of output channels in one product */
    /* A run is what one product sums: some whole pieces, or some input channels of one. */
    int run_pieces, run_depth;
    bool accurate; /* within the error limits at this size of x */
    /* Along W, the tiles of all lattices go together as one cell, which covers a span of pixels.
     * Where lattices are too many for that they are `apart`: a cell is one tile, and its
     * neighbours are the tiles on the next lattices. */
    bool apart;
    int64_t cell_tiles, row_cells;
    /* Cells may be left to direct sums a segment at a time. Segments divide each row of cells, or
     * are whole images where those are small. */
    int64_t segment, segment_period;
} cvy_winograd_tiling;

/* Fills in all but the run and `accurate` from t->axis. */
void cvy_tiling_complete(const cvy_problem *p, int widest_panel, cvy_winograd_tiling *t);

static inline int64_t cvy_image_cells(const cvy_winograd_tiling *t)
{
    return t->axis[CVY_D].tiles * t->axis[CVY_H].tiles * t->row_cells;
}

/* What blocks of part of a row should be multiples of. A block measures whole segments, and those
 * of lattices apart are long. */
static inline int64_t cvy_segment_grain(const cvy_winograd_tiling *t, int64_t cells)
{
    return t->apart && (cells == t->row_cells || t->row_cells % t->segment == 0) ? t->segment : 1;
}

static inline int64_t cvy_group_weight_lines(const cvy_winograd_tiling *t)
{
    return t->products * t->depth * t->out_lines;
}

/* The pixels of x that so many neighbouring cells span; with lattices apart, for one point. */
int64_t cvy_run_pixels(const cvy_winograd_tiling *t, int64_t cells);

/* The same in pixels of x itself, where a stride is folded. */
int64_t cvy_run_peaks(const cvy_winograd_tiling *t, int64_t cells);

/* Where each part of the packed weights starts, in floats. The transformed weights come first. */
typedef struct cvy_packed_layout {
    int64_t norms;       /* for each input channel, of all the weights that read it */
    int64_t direct_only; /* 1 for a filter that must not be transformed, else 0 */
    int64_t direct;      /* the filter as the direct solver packs it */
    size_t bytes;
} cvy_packed_layout;

cvy_packed_layout cvy_lay_out_packed(const cvy_problem *p, const cvy_winograd_tiling *t);

/* Transformed weights lie as [group][phase][panel][position][live piece][depth][panel's channels].
 * This gives the floats before a phase. */
int64_t cvy_phase_weights(const cvy_winograd_tiling *t, int64_t group, const int phase[CVY_AXES]);

/* How the work is cut to fit the caches, which changes no bit of the result. */
typedef struct cvy_blocking {
    int64_t cells;   /* whose inputs are transformed and kept at once */
    int64_t lines;   /* of output channels, whose sums are kept at once: whole panels */
    int64_t strip;   /* cells that are staged at once */
    int64_t fetched; /* the most lines of y and the residual to fetch while multiplying */
} cvy_blocking;

/* Rows of peaks beside those of the inputs. */
enum { CVY_POOLED_ROWS = 4 };

/* A worker's scratch, in floats. Transformed inputs lie as [position][piece][line][tile], and sums
 * as [phase along W][position][line][tile]. */
typedef struct cvy_scratch_layout {
    int64_t line_stride, input_stride, sum_stride; /* the last two lie between positions */
    int64_t in_row_stride, out_row_stride;         /* of staged pixels */
    int64_t peak_row_stride;
    /* Sizes, in the order of the scratch. Direct sums use all that follows the first two. */
    int64_t peaks, uneven, inputs, sums, staged, list;
} cvy_scratch_layout;

cvy_scratch_layout cvy_lay_out_scratch(const cvy_winograd_tiling *t, const cvy_blocking *b);

static inline size_t cvy_scratch_bytes(const cvy_scratch_layout *s, int64_t direct_bytes)
{
    const int64_t bytes = sizeof(float), transforms = s->inputs + s->sums + s->staged + s->list;
    return (size_t)((s->peaks + s->uneven) * bytes + cvy_max(transforms * bytes, direct_bytes));
}

#endif
