/* The prices of work that belongs to no solver. docs/cost-model.md describes the model. */
#ifndef CVY_DISPATCH_COST_H
#define CVY_DISPATCH_COST_H

#include "core/solver.h"

/* The time of an element-wise pass that reads and writes `bytes` in all, on one thread of the CPU
 * or on the GPU. It includes the call or the launch. */
double cvy_pass_seconds(const cvy_machine *machine, convoy_device device, double bytes);

/* The time to pack a candidate's weights, likewise. */
double cvy_packing_seconds(const cvy_machine *machine, const cvy_candidate *candidate);

/* The most that this grows by with each packed byte, on a CPU. */
double cvy_transformed_byte_seconds(const cvy_cpu *cpu);

#endif
