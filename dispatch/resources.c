/* Turns a candidate's one-thread figures into threads, workspace and time. */
#include "dispatch/resources.h"

#include <math.h>

#include "core/arith.h"
#include "core/element.h"

/* A thread must get several times the work that waking it costs, and far more on another NUMA
 * node, where it reads the tensors from afar. */
#define FORK_SECONDS 2e-6
#define LEAST_SECONDS_PER_WORKER 12e-6
#define LEAST_SECONDS_ACROSS_NODES 200e-6

/* Launches, two copies and a wait. */
#define GPU_ROUND_TRIP_SECONDS 30e-6

/* A node's memory is saturated by about this many cores. */
enum { CORES_TO_FILL_MEMORY = 8 };

size_t cvy_solver_cap(size_t callers_cap)
{
    const size_t slack = 3 * CVY_WORKSPACE_ALIGNMENT;
    return callers_cap == 0 ? SIZE_MAX : callers_cap > slack ? callers_cap - slack : 0;
}

size_t cvy_workspace_total(const cvy_candidate *candidate, int workers)
{
    const size_t bytes = cvy_workspace_round(candidate->workspace_bytes) +
                         (size_t)workers * cvy_workspace_round(candidate->worker_bytes);
    return bytes ? bytes + CVY_WORKSPACE_ALIGNMENT : 0;
}

int cvy_workers_for(const cvy_cpu *cpu, const cvy_candidate *candidate, size_t callers_cap)
{
    if (candidate->solver->device != CONVOY_DEVICE_CPU)
        return 1;
    if (candidate->solver->vendor)
        return cpu->threads;
    int workers = (int)fmax(1, fmin(cpu->threads, candidate->seconds / LEAST_SECONDS_PER_WORKER));
    if (workers > cpu->node_cores && candidate->seconds / workers < LEAST_SECONDS_ACROSS_NODES)
        workers = cpu->node_cores;
    while (workers > 1 && callers_cap && cvy_workspace_total(candidate, workers) > callers_cap)
        workers--;
    return workers;
}

static double transfer_seconds(const convoy_context *context, const cvy_problem *p)
{
    const double inputs = (double)(p->in_channels * cvy_volume(p->in));
    const double outputs = (double)(p->out_channels * cvy_volume(p->out));
    const double bytes = (double)(p->batch * p->groups * cvy_element_bytes(p->dtype)) *
                         (inputs + outputs * (1 + p->epilogue.residual));
    return GPU_ROUND_TRIP_SECONDS + bytes / context->transfer_bytes_per_second;
}

double cvy_expected_seconds(const convoy_context *context, const cvy_problem *problem,
                            const cvy_candidate *candidate, int workers)
{
    if (candidate->solver->device != CONVOY_DEVICE_CPU)
        return candidate->seconds +
               (context->wanted == CONVOY_DEVICE_AUTO ? transfer_seconds(context, problem) : 0);
    if (workers == 1)
        return candidate->seconds;
    const cvy_cpu *cpu = &context->machine.cpu;
    const double traffic = cvy_traffic_bytes(problem);
    const double memory_seconds =
        traffic > (double)cpu->l3_bytes
            ? traffic / (cpu->memory_bytes_per_second * CORES_TO_FILL_MEMORY)
            : 0;
    return FORK_SECONDS + fmax(candidate->seconds / workers, memory_seconds);
}
