/* The dot-product instructions that this processor has. */
#ifndef CVY_CPU_FEATURES_H
#define CVY_CPU_FEATURES_H

#include "core/machine.h"

/* The bits of cvy_cpu.features that go with an ISA that the processor has. */
unsigned cvy_cpu_features(convoy_isa isa);

/* Asks the operating system to let this process use AMX's tiles. That enlarges every signal frame
 * from then on, so call it only for a plan that needs them. */
bool cvy_request_tiles(void);

#endif
