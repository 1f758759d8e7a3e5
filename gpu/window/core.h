/* The tile cores as the host sees them, and how one of them fits a layer. */
#ifndef CVY_GPU_WINDOW_CORE_H
#define CVY_GPU_WINDOW_CORE_H

#include "gpu/window/tile.h"
#include "gpu/window/window.h"

/* A problem as the tile kernels see it. */
typedef struct cvy_tile_problem {
    cvy_problem p; /* with the batch as an axis, where one is free */
    double traffic;
    int batch_axis;
    int phases[CVY_AXES], hop[CVY_AXES];
    int out[CVY_AXES]; /* of one phase */
    bool x_across, y_across;
    int x_vector, y_vector; /* the longest that the strides allow */
} cvy_tile_problem;

bool cvy_tile_problem_of(const cvy_problem *p, cvy_tile_problem *t, cvy_reason *why);

/* A core applied to a layer. Nothing here depends on the size of the tile. */
typedef struct cvy_fit {
    const char *kernel;
    int sm_threads; /* the most that the kernel's registers allow */
    int core;       /* its place in the kernel's list */
    cvy_tile_kind kind;
    bool across;
    int channels, columns; /* of a task */
    int dotted;            /* the channels that it computes, where it sums over a unit; else 0 */
    cvy_table_kind table_kind;
    cvy_table table;      /* a pooling has only its counts of channels */
    int lanes, slices;    /* of the layer, and of a merged group */
    int element, unit;    /* an input's bytes in the box, and the inputs in a unit */
    int x_vector, lead;   /* the box starts `lead` columns early, so that vectors are aligned */
    int hop;              /* units from one step of a line to the next */
    int reach;            /* the taps of a row, in units where it is a planar band */
    int classes, chunks;  /* a row is cut into lines by tap modulo hop, and then by length */
    int taps, chunk_taps; /* the most in a line, and from one line to the next */
} cvy_fit;

/* Ids run from 0 to this count, and stand in candidates. */
int cvy_core_count(void);

/* False where the core cannot compute the layer. Vectors of x are at most `most_vector` long. */
bool cvy_fit_core(const cvy_tile_problem *t, int id, int most_vector, cvy_fit *fit);

/* The longest vector, of at most `vector` elements, in which x can be staged. */
int cvy_staging_vector(const cvy_tile_problem *t, const cvy_fit *fit, int vector);

/* The lines that a row of the filter is cut into. */
int cvy_row_lines(const cvy_fit *fit);

/* The table of lines covers this many planes, of the `step_planes` that are staged at once. */
int cvy_line_planes(const cvy_tile_problem *t, const cvy_fit *fit, int step_planes);

/* Fills in the table of lines, for boxes that are laid out. */
void cvy_fill_lines(const cvy_tile_problem *t, const cvy_fit *fit, cvy_tile_parameter *k);

#endif
