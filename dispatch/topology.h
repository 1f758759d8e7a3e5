/* Reads the processor's layout, and derives the blocking and the thread count from it. */
#ifndef CVY_DISPATCH_TOPOLOGY_H
#define CVY_DISPATCH_TOPOLOGY_H

#include "core/error.h"
#include "core/machine.h"

typedef struct cvy_topology {
    char model[96];
    const char *prices;       /* the name of their table */
    bool simulated;           /* described by HWLOC_SYNTHETIC or HWLOC_XMLFILE */
    int64_t last_level_bytes; /* as reported; plans may count on less */
    bool caches_reported;
    int packages, nodes, cores, hardware_threads;
    int usable_cores; /* within the process's affinity mask */
    int fast_cores;   /* of those, the ones that are not efficiency cores */
    double quota;     /* the cgroup's limit in cores; 0 for none */
    char cpus[256];   /* the usable hardware threads, as a list such as 0-3,8-11 */
} cvy_topology;

/* Fills in the topology, and the caches, default threads and prices of `cpu`, whose isa is set. */
convoy_status cvy_topology_read(cvy_topology *topology, cvy_cpu *cpu, cvy_reason *why);

/* The same from a loaded hwloc topology, an affinity mask as a list, and a quota. */
struct hwloc_topology;
convoy_status cvy_topology_derive(struct hwloc_topology *loaded, const char *affinity, double quota,
                                  cvy_topology *topology, cvy_cpu *cpu, cvy_reason *why);

/* The share of the usable hardware threads that are local to a PCI device, as the sysfs tree
 * under `root` tells it; 1 where that is unknown. */
double cvy_topology_locality(const cvy_topology *topology, const char *root, const char *bus_id);

#endif
