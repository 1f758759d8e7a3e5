/* How a weight gradient is divided. A part of dw has some channels of each tensor and some taps. A
 * task sums one part over one slice of the walked pixels, a block at a time. Blocks and slices
 * set the order of each sum, and no thread count changes them. docs/gradients.md has the design. */
#ifndef CVY_CPU_GRADIENT_SCHEME_H
#define CVY_CPU_GRADIENT_SCHEME_H

#include "cpu/gradient/correlation.h"
#include "cpu/winograd/transform.h"

typedef enum cvy_dw_method {
    CVY_DW_DIRECT,
    CVY_DW_WINOGRAD,
    CVY_DW_DEPTHWISE, /* vectors span groups, which then count as one */
    CVY_DW_METHODS
} cvy_dw_method;

/* One axis under Winograd. A tile has `outputs` walked pixels, `lattice` apart, and `lattice` tiles
 * interleave. A piece of the kernel has `taps` taps, `tap_step` apart. Without a transform, each
 * pixel is a tile and each tap a piece. */
typedef struct cvy_dw_axis {
    int points, outputs, taps;
    int64_t lattice, tap_step, residues, pieces;
} cvy_dw_axis;

cvy_dw_axis cvy_dw_axis_of(const cvy_correlation *c, int axis, int points, int taps);

static inline int64_t cvy_first_tap_of_piece(const cvy_dw_axis *axis, int64_t piece)
{
    return piece % axis->residues + piece / axis->residues * axis->taps * axis->tap_step;
}

/* Floats from the start of a worker's scratch. */
typedef struct cvy_dw_scratch {
    int64_t sums, field, walked, spare[2], unit, offsets, bias, fetch, end;
} cvy_dw_scratch;

typedef struct cvy_dw_scheme {
    cvy_dw_method method;
    cvy_correlation c;
    cvy_dw_axis axis[CVY_AXES];
    int64_t positions, pieces; /* over all axes */
    int64_t groups, columns;   /* of dw, where a column is a walked channel and a row a field's */

    /* A part. Its taps are consecutive in dw. */
    int64_t part_rows, part_columns, part_taps[CVY_AXES];
    int64_t row_parts, column_parts, tap_parts, parts;
    /* A block. */
    int64_t images, size[CVY_AXES], blocks, slices;

    int64_t field_pitch; /* floats of a staged pixel: a line, or all of a few channels */
    int64_t strip_tiles; /* Winograd: sets of interleaved tiles that are transformed together */
    bool slides;         /* depthwise: a window slides along a row through registers */
    bool in_place;       /* depthwise: nothing is staged */
    int panel_lines;     /* columns of the register tile */
    int64_t depth;       /* terms that a register sums */
    int64_t unit_rows;   /* that go from the sums to dw together */
    int64_t fetch_lines;
    cvy_dw_scratch scratch;
    int64_t bias_channels; /* the most that a part sums */
} cvy_dw_scheme;

enum { CVY_DW_MOST_WORKSPACE = (8 << 20) - 4096 };

/* Completes a scheme that has its method, its correlation and, for Winograd, its axes. False if it
 * cannot stay within that workspace on one thread. */
bool cvy_dw_divide(cvy_dw_scheme *s, const cvy_cpu *cpu, size_t cap);

/* Cuts the parts finer where that suits so many workers. It changes no bit, and needs no more
 * workspace. */
void cvy_dw_share_out(cvy_dw_scheme *s, const cvy_cpu *cpu, int workers);

/* Where there are several slices, each keeps its dw as [group][line][tap part][row][tap][16]. Their
 * dbias follow, as doubles. */
int64_t cvy_dw_slice_floats(const cvy_dw_scheme *s);
int64_t cvy_dw_dy_channels(const cvy_dw_scheme *s);
size_t cvy_dw_shared_bytes(const cvy_dw_scheme *s);

/* The field pixels along an axis that so many walked pixels and taps need, and their spacing. */
static inline int64_t cvy_field_step(const cvy_correlation *c, int a, int64_t taps)
{
    return taps == 1 ? c->stride[a] : 1;
}

static inline int64_t cvy_field_size(const cvy_correlation *c, int a, int64_t walked, int64_t taps)
{
    return taps == 1 ? walked : (walked - 1) * c->stride[a] + (taps - 1) * c->dilation[a] + 1;
}

/* The taps along an axis, with those by which its pieces overhang the kernel. */
static inline int64_t cvy_spanned_taps(const cvy_dw_axis *axis)
{
    return cvy_first_tap_of_piece(axis, axis->pieces - 1) + (axis->taps - 1) * axis->tap_step + 1;
}

/* Lines from one staged line of channels to the next. An odd number spreads them over the cache. */
static inline int64_t cvy_odd_lines(int64_t lines)
{
    return lines | 1;
}

double cvy_dw_seconds(const cvy_dw_scheme *s, const cvy_cpu *cpu);

#endif
