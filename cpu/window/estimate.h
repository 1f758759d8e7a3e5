/* The events that depthwise layers and poolings share. */
#ifndef CVY_CPU_WINDOW_ESTIMATE_H
#define CVY_CPU_WINDOW_ESTIMATE_H

#include "cpu/prices.h"
#include "cpu/window/tile.h"

/* A problem in tiles, on a core. */
typedef struct cvy_window_model {
    const cvy_problem *p;
    const cvy_cpu *cpu;
    const cvy_tile_size *tile;
    cvy_lanes lanes;
    int vector;    /* its lanes */
    bool converts; /* the kernel itself reads and writes 16-bit tensors */
} cvy_window_model;

/* How many times the work of one tile makes up the whole. */
double cvy_tile_share(const cvy_window_model *m);

/* For each element on its way between a tensor and scratch. */
double cvy_transfer_cycles(const cvy_window_model *m, const cvy_strides *tensor);

/* What a kernel that converts spends on a vector of outputs and so many of inputs. */
double cvy_conversion_cycles(const cvy_window_model *m, double loads);

/* For a tile: staging its inputs, the epilogue of its staged sums, and the square kernel. */
double cvy_staging_cycles(const cvy_window_model *m);
double cvy_epilogue_cycles(const cvy_window_model *m);
double cvy_square_cycles(const cvy_window_model *m);

/* One thread's time for so many cycles of work, and for streaming the tensors meanwhile.
 * `unhidden` is the share of the shorter that the longer does not hide. */
double cvy_overlapped_seconds(const cvy_window_model *m, double cycles, double unhidden);

#endif
