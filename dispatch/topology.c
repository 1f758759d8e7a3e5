/* The only user of hwloc. */
#include "dispatch/topology.h"

#include <errno.h>
#include <hwloc.h>
#include <math.h>
#include <stdio.h>
#ifdef _OPENMP
#include <omp.h>
#endif

#include "core/arith.h"
#include "cpu/microarchitecture.h"
#include "dispatch/quota.h"

/* For machines that report no caches: small enough to fit almost any core. */
enum { ASSUMED_L1_BYTES = 32 << 10, ASSUMED_L2_BYTES = 256 << 10 };

enum { MAX_PLACE_THREADS = 1024 };

/* Cores of one design differ a little in their top frequency, and hwloc makes kinds of those too.
 */
#define SLOW_KIND_FREQUENCY 0.8

/* Some virtual machines have hardware threads but no cores. */
static int count_cores(hwloc_topology_t loaded, hwloc_const_cpuset_t set)
{
    const int depth = hwloc_get_type_or_below_depth(loaded, HWLOC_OBJ_CORE);
    int cores = 0;
    for (hwloc_obj_t core = NULL;
         (core = hwloc_get_next_obj_covering_cpuset_by_depth(loaded, set, depth, core));)
        cores++;
    return cores;
}

static const char *kind_info(hwloc_topology_t loaded, int kind, const char *name)
{
    unsigned count = 0;
    struct hwloc_info_s *infos = NULL;
    hwloc_cpukinds_get_info(loaded, kind, NULL, NULL, &count, &infos, 0);
    for (unsigned i = 0; i < count; i++)
        if (strcmp(infos[i].name, name) == 0)
            return infos[i].value;
    return "";
}

/* A task on an efficiency core would keep the others waiting, so those are used only alone. */
static void drop_slow_kinds(hwloc_topology_t loaded, hwloc_cpuset_t set, hwloc_cpuset_t scratch)
{
    const int kinds = hwloc_cpukinds_get_nr(loaded, 0);
    double top = 0;
    for (int kind = 0; kind < kinds; kind++)
        top = fmax(top, strtod(kind_info(loaded, kind, "FrequencyMaxMHz"), NULL));
    for (int kind = 0; kind < kinds; kind++) {
        const double megahertz = strtod(kind_info(loaded, kind, "FrequencyMaxMHz"), NULL);
        const bool slow = strcmp(kind_info(loaded, kind, "CoreType"), "IntelAtom") == 0 ||
                          (megahertz > 0 && megahertz < SLOW_KIND_FREQUENCY * top);
        if (slow && hwloc_cpukinds_get_info(loaded, kind, scratch, NULL, NULL, NULL, 0) == 0 &&
            !hwloc_bitmap_isincluded(set, scratch))
            hwloc_bitmap_andnot(set, set, scratch);
    }
}

static void read_caches(hwloc_topology_t loaded, hwloc_obj_t thread, cvy_topology *topology,
                        cvy_cpu *cpu)
{
    cpu->l1_bytes = ASSUMED_L1_BYTES;
    cpu->l2_bytes = cpu->l3_bytes = ASSUMED_L2_BYTES;
    cpu->l3_cores = 1;
    for (hwloc_obj_t cache = thread; cache; cache = cache->parent) {
        if (!hwloc_obj_type_is_dcache(cache->type) || cache->attr->cache.size == 0)
            continue;
        const int64_t bytes = (int64_t)cache->attr->cache.size;
        const int sharers = (int)cvy_max(1, count_cores(loaded, cache->cpuset));
        topology->caches_reported = true;
        if (cache->attr->cache.depth == 1)
            cpu->l1_bytes = bytes / sharers;
        if (cache->attr->cache.depth == 2)
            cpu->l2_bytes = bytes / sharers;
        if (cache->attr->cache.depth == 2 || cache->attr->cache.depth == 3) {
            cpu->l3_bytes = bytes;
            cpu->l3_cores = sharers;
        }
    }
}

static const char *package_info(hwloc_topology_t loaded, const char *name, const char *otherwise)
{
    hwloc_obj_t package = hwloc_get_obj_by_type(loaded, HWLOC_OBJ_PACKAGE, 0);
    const char *value = package ? hwloc_obj_get_info_by_name(package, name) : NULL;
    return value ? value : otherwise;
}

/* A virtual machine on a Xeon reports the whole socket's last level, which it shares with cores
 * that it does not show. */
static void recognise(hwloc_topology_t loaded, cvy_topology *topology, cvy_cpu *cpu)
{
    const int64_t l3_per_core = 5 << 20, lone_core_l3 = 48 << 20;
    const long family = strtol(package_info(loaded, "CPUFamilyNumber", "0"), NULL, 10);
    const long model = strtol(package_info(loaded, "CPUModelNumber", "0"), NULL, 10);
    const cvy_microarchitecture *design =
        cvy_microarchitecture_of(package_info(loaded, "CPUVendor", ""), (int)family, (int)model);
    topology->prices = cvy_cpu_rate(cpu, design)->name;
    if (cpu->intel_server)
        cpu->l3_bytes = cvy_min(cpu->l3_bytes, cvy_max(lone_core_l3, cpu->l3_cores * l3_per_core));
}

static int most_cores_in_a_node(hwloc_topology_t loaded, hwloc_const_cpuset_t set,
                                hwloc_cpuset_t scratch)
{
    int most = 1;
    for (hwloc_obj_t node = NULL;
         (node = hwloc_get_next_obj_by_type(loaded, HWLOC_OBJ_NUMANODE, node));) {
        hwloc_bitmap_and(scratch, set, node->cpuset);
        most = (int)cvy_max(most, count_cores(loaded, scratch));
    }
    return most;
}

static void derive(hwloc_topology_t loaded, hwloc_cpuset_t usable, hwloc_cpuset_t scratch,
                   cvy_topology *topology, cvy_cpu *cpu)
{
    hwloc_const_cpuset_t all = hwloc_topology_get_topology_cpuset(loaded);
    snprintf(topology->model, sizeof topology->model, "%s",
             package_info(loaded, "CPUModel", "unknown"));
    topology->simulated = !hwloc_topology_is_thissystem(loaded);
    topology->packages = hwloc_get_nbobjs_by_type(loaded, HWLOC_OBJ_PACKAGE);
    topology->nodes = hwloc_get_nbobjs_by_type(loaded, HWLOC_OBJ_NUMANODE);
    topology->cores = count_cores(loaded, all);
    topology->hardware_threads = hwloc_bitmap_weight(all);

    if (!hwloc_bitmap_intersects(usable, all))
        hwloc_bitmap_fill(usable);
    hwloc_bitmap_and(usable, usable, all);
    hwloc_bitmap_list_snprintf(topology->cpus, sizeof topology->cpus, usable);
    topology->usable_cores = count_cores(loaded, usable);
    drop_slow_kinds(loaded, usable, scratch);
    topology->fast_cores = count_cores(loaded, usable);

    read_caches(loaded, hwloc_get_pu_obj_by_os_index(loaded, hwloc_bitmap_first(usable)), topology,
                cpu);
    topology->last_level_bytes = cpu->l3_bytes;
    recognise(loaded, topology, cpu);
    cpu->node_cores = most_cores_in_a_node(loaded, usable, scratch);
    /* A thread beyond the quota would only get the others throttled. */
    const int64_t allowed = topology->quota > 0 ? (int64_t)topology->quota : INT32_MAX;
    cpu->threads = (int)cvy_max(1, cvy_min(topology->fast_cores, allowed));
}

convoy_status cvy_topology_derive(struct hwloc_topology *loaded, const char *affinity, double quota,
                                  cvy_topology *topology, cvy_cpu *cpu, cvy_reason *why)
{
    hwloc_cpuset_t usable = hwloc_bitmap_alloc(), scratch = hwloc_bitmap_alloc();
    const bool ready = usable && scratch && hwloc_bitmap_list_sscanf(usable, affinity) == 0;
    if (ready) {
        *topology = (cvy_topology){.quota = quota};
        derive(loaded, usable, scratch, topology, cpu);
    }
    hwloc_bitmap_free(usable);
    hwloc_bitmap_free(scratch);
    return ready ? CONVOY_OK : cvy_no_memory(why, "a set of processors");
}

/* Under OMP_PROC_BIND the runtime pins the first thread to one place before any other exists, so
 * the process's mask no longer shows what it was given. */
static void add_openmp_places(hwloc_cpuset_t bound)
{
#ifdef _OPENMP
    int ids[MAX_PLACE_THREADS];
    for (int place = 0; place < omp_get_num_places(); place++) {
        const int count = omp_get_place_num_procs(place);
        if (count > MAX_PLACE_THREADS)
            continue;
        omp_get_place_proc_ids(place, ids);
        for (int i = 0; i < count; i++)
            hwloc_bitmap_set(bound, ids[i]);
    }
#else
    (void)bound;
#endif
}

static convoy_status derive_for_process(hwloc_topology_t loaded, cvy_topology *topology,
                                        cvy_cpu *cpu, cvy_reason *why)
{
    if (!hwloc_topology_is_thissystem(loaded))
        return cvy_topology_derive(loaded, "0-", 0, topology, cpu, why);
    hwloc_cpuset_t bound = hwloc_bitmap_alloc();
    char *affinity = NULL;
    if (bound && hwloc_get_cpubind(loaded, bound, HWLOC_CPUBIND_PROCESS) != 0)
        hwloc_bitmap_fill(bound);
    if (bound)
        add_openmp_places(bound);
    const bool listed = bound && hwloc_bitmap_list_asprintf(&affinity, bound) >= 0;
    const convoy_status status =
        listed ? cvy_topology_derive(loaded, affinity, cvy_cpu_quota(""), topology, cpu, why)
               : cvy_no_memory(why, "the affinity mask");
    hwloc_bitmap_free(bound);
    free(affinity);
    return status;
}

convoy_status cvy_topology_read(cvy_topology *topology, cvy_cpu *cpu, cvy_reason *why)
{
    hwloc_topology_t loaded;
    if (hwloc_topology_init(&loaded) != 0)
        return cvy_no_memory(why, "the topology");
    hwloc_topology_set_flags(loaded, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    const convoy_status status =
        hwloc_topology_load(loaded) == 0
            ? derive_for_process(loaded, topology, cpu, why)
            : cvy_fail(why, CONVOY_ERROR_DEVICE, "hwloc cannot read the topology: %s",
                       strerror(errno));
    hwloc_topology_destroy(loaded);
    return status;
}

double cvy_topology_locality(const cvy_topology *topology, const char *root, const char *bus_id)
{
    char path[512], list[1024];
    const int start = snprintf(path, sizeof path, "%s/sys/bus/pci/devices/", root);
    snprintf(path, sizeof path, "%s/sys/bus/pci/devices/%s/local_cpulist", root, bus_id);
    for (size_t i = start; i < strlen(path); i++) /* CUDA writes the id in capitals */
        path[i] = path[i] >= 'A' && path[i] <= 'F' ? (char)(path[i] - 'A' + 'a') : path[i];

    hwloc_cpuset_t local = hwloc_bitmap_alloc(), usable = hwloc_bitmap_alloc();
    double share = 1;
    if (local && usable && cvy_read_first_line(path, list, sizeof list) &&
        hwloc_bitmap_list_sscanf(local, list) == 0 && !hwloc_bitmap_iszero(local) &&
        hwloc_bitmap_list_sscanf(usable, topology->cpus) == 0 && hwloc_bitmap_weight(usable) > 0) {
        hwloc_bitmap_and(local, local, usable);
        share = (double)hwloc_bitmap_weight(local) / hwloc_bitmap_weight(usable);
    }
    hwloc_bitmap_free(local);
    hwloc_bitmap_free(usable);
    return share;
}
