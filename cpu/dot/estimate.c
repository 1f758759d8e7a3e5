/* The time of a scheme on one thread. */
#include "cpu/dot/scheme.h"
#include "cpu/prices.h"

double cvy_dot_seconds(const cvy_dot_scheme *s, const cvy_cpu *cpu)
{
    const cvy_dot_prices *price = &cpu->prices->dot;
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
    const double moves = price->transpose / CVY_DOT_WORD * (s->y_planar + s->residual_planar);
    const double cycles =
        outputs * (double)f->steps * step_cycles +
        outputs * (double)f->phases / lanes * (price->epilogue + moves) +
        inputs / CVY_DOT_WORD * (p->x.channel == 1 ? price->copy : price->transpose) +
        (f->form == CVY_DOT_DEPTHWISE ? inputs * price->expansion : 0) +
        (f->form == CVY_DOT_SLIDING
             ? outputs / lanes * (double)(f->steps * p->stride[CVY_W]) * price->sliding / 2
             : 0) +
        (double)cvy_dot_units(s) * price->unit;
    const double arithmetic = cycles / cpu->hertz;
    const double memory =
        (cvy_traffic_bytes(p) + (double)cvy_dot_packed_bytes(f)) / cpu->memory_bytes_per_second / 2;
    return hypot(arithmetic, memory); /* they overlap, but not wholly */
}
