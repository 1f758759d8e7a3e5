/* Prices an element-wise pass. */
#include "dispatch/cost.h"

double cvy_pass_seconds(const cvy_machine *machine, convoy_device device, double bytes)
{
    const double call_seconds = 0.3e-6, launch_seconds = 2e-6;
    if (device != CONVOY_DEVICE_CPU)
        return launch_seconds + bytes / machine->gpu.memory_bytes_per_second;
    const cvy_cpu *cpu = &machine->cpu;
    const double speed = bytes < (double)cpu->l2_bytes ? 5 : bytes < (double)cpu->l3_bytes ? 2 : 1;
    return call_seconds + bytes / (speed * cpu->memory_bytes_per_second);
}
