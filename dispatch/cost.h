/* The prices of work that belongs to no solver. docs/cost-model.md describes the model. */
#ifndef CVY_DISPATCH_COST_H
#define CVY_DISPATCH_COST_H

#include "core/machine.h"

/* The time of an element-wise pass that reads and writes `bytes` in all, on one thread of the CPU
 * or on the GPU. It includes the call or the launch. */
double cvy_pass_seconds(const cvy_machine *machine, convoy_device device, double bytes);

#endif
