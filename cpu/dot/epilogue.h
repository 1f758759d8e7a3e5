/* Turns a panel's sums into y. docs/quantized.md gives the order of the roundings. */
#ifndef CVY_CPU_DOT_EPILOGUE_H
#define CVY_CPU_DOT_EPILOGUE_H

#include "core/solver.h"
#include "cpu/dot/kernel.h"
#include "cpu/isa.h"

/* The epilogue fetches y and the residual for the pixel that is this far ahead. */
enum { CVY_DOT_FETCH_PIXELS = 16 };

typedef struct cvy_dot_epilogue {
    _Alignas(CVY_LINE_BYTES) float scale[CVY_DOT_PANEL];
    float bias[CVY_DOT_PANEL], slope[CVY_DOT_PANEL];
    const cvy_problem *problem;
    int channels;
    bool float_sums;
    /* The last three are in units of y_scale where the activation only clamps. */
    float inverse_y_scale, residual_scale, low, high;
} cvy_dot_epilogue;

/* Pixel i has its channels side by side at y + y_at[i], and likewise in the residual. */
typedef struct cvy_dot_rows {
    int32_t *sums; /* rows of CVY_DOT_PANEL, which the epilogue may overwrite */
    int count;
    char *y;
    const char *residual;
    const int64_t *y_at, *residual_at;
} cvy_dot_rows;

typedef struct cvy_dot_epilogue_ops {
    /* Fills in the rest of an epilogue that has its problem, channels and float_sums. */
    void (*begin)(cvy_dot_epilogue *e, const cvy_args *args, int64_t first_channel);
    void (*apply)(const cvy_dot_epilogue *e, const cvy_dot_rows *rows);
} cvy_dot_epilogue_ops;

CVY_ISA_DECLARE(cvy_dot_epilogue_ops, cvy_dot_epilogues);

#endif
