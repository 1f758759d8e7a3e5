/* The hardware as plain data, so that planning can be tested for machines that are not there. */
#ifndef CVY_CORE_MACHINE_H
#define CVY_CORE_MACHINE_H

#include <stdbool.h>

#include "convoy.h"

/* Dot-product instructions beyond an ISA. */
enum {
    CVY_AVX_VNNI = 1,
    CVY_AVX512_VNNI = 2,
    CVY_AVX512_BF16 = 4,
    CVY_AMX_INT8 = 8,
    CVY_AMX_BF16 = 16
};

typedef struct cvy_cpu {
    convoy_isa isa;    /* never CONVOY_ISA_BEST */
    unsigned features; /* of those above; none that needs a later ISA */
    int threads;       /* that a plan may use */
    /* Data caches of the fastest kind of core. l1 and l2 are one core's share; l3 is what a plan
     * can count on of one last-level cache, which l3_cores cores share. */
    int64_t l1_bytes, l2_bytes, l3_bytes;
    int l3_cores;
    /* As in a Xeon: a store to L2 takes the time of eight multiply-adds of a line, and a load from
     * the last level, across a mesh, that of thirteen. */
    bool intel_server;
    int node_cores; /* usable cores in one NUMA node */
    /* Nominal rates for estimates, of one core. Only their ratios affect a choice of solver. */
    double hertz, flops, memory_bytes_per_second;
    const struct cvy_cpu_prices *prices; /* of this microarchitecture */
} cvy_cpu;

typedef struct cvy_gpu {
    char name[64];
    int capability; /* 10 * major + minor; 0 where there is no GPU */
    int multiprocessors;
    int threads_per_sm, blocks_per_sm, registers_per_sm, registers_per_block;
    int shared_per_sm, shared_per_block; /* bytes; per block, the most that a kernel can opt into */
    int shared_reserved;                 /* bytes that the system adds to each block */
    int64_t l2_bytes, memory_bytes;
    double hertz, memory_bytes_per_second;
    double fp32_flops, tf32_flops, f16_flops; /* nominal; 0 without such tensor cores */
    const struct cvy_gpu_prices *prices;
} cvy_gpu;

typedef struct cvy_machine {
    cvy_cpu cpu;
    cvy_gpu gpu;
} cvy_machine;

#endif
