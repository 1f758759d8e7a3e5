/* The list of microarchitectures, and of the processors that have each. */
#include "cpu/microarchitecture.h"

#include <string.h>

#include "core/arith.h"
#include "cpu/prices.h"

static const cvy_microarchitecture generic = {
    .name = "generic",
    .prices = &cvy_generic_prices,
    .hertz = 2e9,
    .flops = {[CONVOY_ISA_GENERIC] = 16e9, [CONVOY_ISA_AVX2] = 64e9, [CONVOY_ISA_AVX512] = 110e9},
    .memory_bytes_per_second = 10e9};

static const cvy_microarchitecture emerald_rapids = {
    .name = "emerald_rapids",
    .prices = &cvy_emerald_rapids_prices,
    .intel_server = true,
    .hertz = 2e9,
    .flops = {[CONVOY_ISA_GENERIC] = 16e9, [CONVOY_ISA_AVX2] = 64e9, [CONVOY_ISA_AVX512] = 110e9},
    .memory_bytes_per_second = 10e9};

static const cvy_microarchitecture ice_lake = {.name = "ice_lake",
                                               .prices = &cvy_ice_lake_prices,
                                               .intel_server = true,
                                               .hertz = 2.6e9,
                                               .flops = {[CONVOY_ISA_AVX512] = 166.4e9},
                                               .memory_bytes_per_second = 12e9,
                                               .narrower = &emerald_rapids};

static const cvy_microarchitecture *const all[] = {&generic, &emerald_rapids, &ice_lake};

enum { ANY_MODEL = -1 };

/* The generic table was tuned on AMD's processors, so they need no row. */
static const struct {
    const char *vendor;
    int family, model;
    const cvy_microarchitecture *design;
} processors[] = {
    {"GenuineIntel", 6, 85, &emerald_rapids}, /* Skylake, Cascade Lake and Cooper Lake */
    {"GenuineIntel", 6, 106, &ice_lake},
    {"GenuineIntel", 6, 108, &ice_lake},
    {"GenuineIntel", 6, 143, &emerald_rapids}, /* Sapphire Rapids */
    {"GenuineIntel", 6, 207, &emerald_rapids},
    {"GenuineIntel", 6, 173, &emerald_rapids}, /* Granite Rapids */
    {"GenuineIntel", 6, 174, &emerald_rapids},
    {"GenuineIntel", 19, ANY_MODEL, &emerald_rapids}, /* Diamond Rapids */
};

const cvy_microarchitecture *cvy_microarchitecture_of(const char *vendor, int family, int model)
{
    for (int i = 0; i < CVY_COUNT(processors); i++)
        if (strcmp(processors[i].vendor, vendor) == 0 && processors[i].family == family &&
            (processors[i].model == model || processors[i].model == ANY_MODEL))
            return processors[i].design;
    return &generic;
}

const cvy_microarchitecture *cvy_microarchitecture_named(const char *name)
{
    for (int i = 0; i < CVY_COUNT(all); i++)
        if (strcmp(all[i]->name, name) == 0)
            return all[i];
    return NULL;
}

const cvy_microarchitecture *cvy_cpu_rate(cvy_cpu *cpu, const cvy_microarchitecture *design)
{
    if (design->narrower && cpu->isa != CONVOY_ISA_AVX512)
        design = design->narrower;
    cpu->intel_server = design->intel_server;
    cpu->hertz = design->hertz;
    cpu->flops = design->flops[cpu->isa];
    cpu->memory_bytes_per_second = design->memory_bytes_per_second;
    cpu->prices = design->prices;
    return design;
}
