/* What solvers share that apply a layer's prologue in their loader, and take its statistics from
 * each block of y while that is still in the cache.
 *
 * Statistics are gathered in parts, which lie in the shared workspace and are merged in order. For
 * the same bits at any thread count, the pixels of a part must not depend on the workers. */
#ifndef CVY_CPU_IO_FUSION_H
#define CVY_CPU_IO_FUSION_H

#include "cpu/io/io.h"

/* Declines what is left to separate passes. */
bool cvy_accepts_fusion(const cvy_request *request, cvy_reason *why);

/* The time that they add to a layer whose loader reads so many elements. Applying the prologue's
 * activation once to each input is left out, as it is from the price of a separate pass. */
double cvy_fusion_seconds(const cvy_problem *p, const cvy_cpu *cpu, double loaded);

/* 0 for a layer without statistics. */
size_t cvy_statistics_bytes(const cvy_problem *p, int64_t parts);

/* Outputs first + i * step on each axis, for i below count. */
typedef struct cvy_output_box {
    int64_t image, channel, channels;
    int64_t first[CVY_AXES], count[CVY_AXES], step[CVY_AXES];
} cvy_output_box;

/* Empties all parts. */
void cvy_begin_statistics(const cvy_problem *p, const cvy_args *args, int64_t parts);

/* Adds a box of y to a part that has `before` pixels of these channels, and returns how many it
 * then has. A part lies in one image and gets the same boxes in every channel. */
int64_t cvy_measure_box(const cvy_problem *p, const cvy_args *args, const cvy_io_ops *io,
                        const cvy_output_box *box, int64_t part, int64_t before);

/* Writes args->statistics. The parts of an image are neighbours, apart from empty ones. */
void cvy_end_statistics(const cvy_problem *p, const cvy_args *args, int64_t parts);

#endif
