/* A context: the machine as found, and its devices. */
#ifndef CVY_DISPATCH_CONTEXT_H
#define CVY_DISPATCH_CONTEXT_H

#include "core/solver.h"
#include "dispatch/topology.h"
#include "dispatch/tuning.h"

struct convoy_context {
    convoy_device wanted; /* CPU, CUDA or AUTO */
    cvy_topology topology;
    cvy_machine machine;
    cvy_tuning tuning;
    cvy_device cpu;
    cvy_device gpu;                   /* gpu.ops is NULL without a real one */
    double transfer_bytes_per_second; /* between the host and that GPU */
    cvy_reason no_gpu;                /* why CONVOY_DEVICE_AUTO found none */
};

/* Takes complete options, as the public call makes them. */
convoy_status cvy_context_create(const convoy_context_options *options, convoy_context **context,
                                 cvy_reason *why);

/* Plans for a GPU that is only described from now on. Such plans cannot run. */
void cvy_context_describe_gpu(convoy_context *context, const cvy_gpu *gpu);

const char *cvy_isa_name(convoy_isa isa);

#endif
