/* Recognises a processor, and gives it its nominal rates and its table of prices. */
#ifndef CVY_CPU_MICROARCHITECTURE_H
#define CVY_CPU_MICROARCHITECTURE_H

#include "core/machine.h"

typedef struct cvy_microarchitecture {
    const char *name; /* that of its table in cpu/prices/ */
    const struct cvy_cpu_prices *prices;
    bool intel_server;
    double hertz, flops[CONVOY_ISA_AVX512 + 1], memory_bytes_per_second;
    /* Unless NULL, the table is for AVX-512 alone, and this serves the other instruction sets. */
    const struct cvy_microarchitecture *narrower;
} cvy_microarchitecture;

/* By what CPUID reports. Never NULL: an unknown processor gets the generic one. */
const cvy_microarchitecture *cvy_microarchitecture_of(const char *vendor, int family, int model);

/* NULL where there is none of that name. */
const cvy_microarchitecture *cvy_microarchitecture_named(const char *name);

/* Sets the rates and the prices for cpu->isa. Returns the microarchitecture whose they are. */
const cvy_microarchitecture *cvy_cpu_rate(cvy_cpu *cpu, const cvy_microarchitecture *design);

#endif
