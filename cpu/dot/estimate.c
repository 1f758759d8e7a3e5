/* The time of a scheme on one thread. */
#include "cpu/dot/scheme.h"

/* Clocks for a vector of outputs, of staged bytes, and of a depthwise layer's words. */
#define EPILOGUE_CYCLES 4.0
#define COPY_CYCLES 3.0
#define TRANSPOSE_CYCLES 6.0
#define EXPANSION_CYCLES 6.0
#define SLIDING_CYCLES 0.7 /* for each step, of making the words in registers */
#define UNIT_CYCLES 400.0

double cvy_dot_seconds(const cvy_dot_scheme *s, const cvy_cpu *cpu)
{
    const cvy_problem *p = &s->problem;
    const cvy_dot_filter *f = &s->filter;
    const double lanes = cpu->isa == CONVOY_ISA_AVX512 ? 16 : cpu->isa == CONVOY_ISA_AVX2 ? 8 : 4;
    double positions = 1, staged = s->in_place ? 0 : 1;
    for (const cvy_dot_axis *a = s->axis; a < s->axis + CVY_BOX_AXES; a++) {
        positions *= (double)a->positions;
        staged *= (double)(a->boxes * a->extent);
    }
    const double inputs = staged * (double)(p->groups * p->in_channels) / lanes;
    const double outputs = positions * (double)(f->sets * f->columns);
    const double step_cycles = f->kernel ? f->kernel->cycles / f->kernel->lanes : 0.5 / lanes;
    const double moves = TRANSPOSE_CYCLES / CVY_DOT_WORD * (s->y_planar + s->residual_planar);
    const double cycles =
        outputs * (double)f->steps * step_cycles +
        outputs * (double)f->phases / lanes * (EPILOGUE_CYCLES + moves) +
        inputs / CVY_DOT_WORD * (p->x.channel == 1 ? COPY_CYCLES : TRANSPOSE_CYCLES) +
        (f->form == CVY_DOT_DEPTHWISE ? inputs * EXPANSION_CYCLES : 0) +
        (f->form == CVY_DOT_SLIDING
             ? outputs / lanes * (double)(f->steps * p->stride[CVY_W]) * SLIDING_CYCLES / 2
             : 0) +
        (double)cvy_dot_units(s) * UNIT_CYCLES;
    const double arithmetic = cycles / cpu->hertz;
    const double memory =
        (cvy_traffic_bytes(p) + (double)cvy_dot_packed_bytes(f)) / cpu->memory_bytes_per_second / 2;
    return hypot(arithmetic, memory); /* they overlap, but not wholly */
}
