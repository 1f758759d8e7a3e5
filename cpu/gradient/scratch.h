/* What a worker keeps while it sums a part of dw: how large it is, and where it lies. */
#ifndef CVY_CPU_GRADIENT_SCRATCH_H
#define CVY_CPU_GRADIENT_SCRATCH_H

#include "cpu/gradient/scheme.h"

/* Bytes that the sums of a part, and the staged data of a block, should stay within. */
typedef struct cvy_dw_budget {
    int64_t sums, block;
} cvy_dw_budget;

static inline int64_t cvy_dw_sums_per_pair(const cvy_dw_scheme *s)
{
    return s->method == CVY_DW_WINOGRAD ? s->positions * s->pieces : cvy_volume(s->part_taps);
}

static inline int64_t cvy_dw_sums_bytes(const cvy_dw_scheme *s, int64_t rows, int64_t columns)
{
    return cvy_dw_sums_per_pair(s) * rows * cvy_lines_of(columns) * CVY_LINE_BYTES;
}

static inline int64_t cvy_dw_grain(const cvy_dw_scheme *s, int a)
{
    return s->axis[a].outputs * s->axis[a].lattice;
}

static inline int64_t cvy_dw_field_pixels(const cvy_dw_scheme *s, const int64_t size[CVY_AXES])
{
    int64_t pixels = 1;
    for (int a = 0; a < CVY_AXES; a++)
        pixels *= cvy_field_size(&s->c, a, size[a], s->part_taps[a]);
    return pixels;
}

static inline int64_t cvy_dw_tiles(const cvy_dw_scheme *s, const int64_t size[CVY_AXES])
{
    return cvy_volume(size) /
           (s->axis[CVY_D].outputs * s->axis[CVY_H].outputs * s->axis[CVY_W].outputs);
}

/* For a scheme that has its parts, blocks and slices. */
void cvy_dw_lay_out(cvy_dw_scheme *s, const cvy_cpu *cpu, cvy_dw_budget b);

#endif
