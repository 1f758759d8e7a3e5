/* Collects the facts of `convoy info`. */
#include "bench/environment.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>

#include "core/arith.h"
#include "core/units.h"
#include "cpu/isa.h"
#include "dispatch/modules.h"
#include "dispatch/quota.h"
#include "gpu/driver.h"

#ifdef __clang__
#define COMPILER __VERSION__
#else
#define COMPILER "gcc " __VERSION__
#endif
#ifdef _OPENMP
#define THREADING "with OpenMP"
#else
#define THREADING "without OpenMP"
#endif

enum { MAX_LISTED_GPUS = 16 };

/* Settings that change what runs, or how precisely. */
static const char *const variables[] = {
    "CONVOY_MODULE_PATH",         "OMP_NUM_THREADS",      "OMP_PROC_BIND",
    "CUDA_VISIBLE_DEVICES",       "NVIDIA_TF32_OVERRIDE", "ONEDNN_MAX_CPU_ISA",
    "ONEDNN_DEFAULT_FPMATH_MODE", "HWLOC_SYNTHETIC",      "HWLOC_XMLFILE"};

static cvy_reason *add(cvy_environment *environment, const char *topic)
{
    struct cvy_fact *fact = &environment->facts[environment->count++];
    snprintf(fact->topic, sizeof fact->topic, "%s", topic);
    return &fact->value;
}

static void add_processor(const convoy_context *context, cvy_environment *e)
{
    const cvy_topology *t = &context->topology;
    const cvy_cpu *cpu = &context->machine.cpu;
    cvy_explain(add(e, "cpu"), "%s%s", t->model, t->simulated ? " (a simulated topology)" : "");
    cvy_explain(add(e, "topology"), "packages %d, NUMA nodes %d, cores %d, hardware threads %d",
                t->packages, t->nodes, t->cores, t->hardware_threads);
    cvy_explain(add(e, "caches"), "L1 %s and L2 %s a core, last level %s for %d%s",
                cvy_bytes_text((double)cpu->l1_bytes).text,
                cvy_bytes_text((double)cpu->l2_bytes).text,
                cvy_bytes_text((double)t->last_level_bytes).text, cpu->l3_cores,
                t->caches_reported ? "" : " (assumed: the machine reports none)");
    cvy_explain(add(e, "isa"), "%s (the processor has %s)", cvy_isa_name(cpu->isa),
                cvy_isa_name(cvy_best_isa()));
    cvy_explain(add(e, "prices"), "%s", t->prices);
    cvy_reason *threads = add(e, "threads");
    cvy_explain(threads, "%d (cores in the affinity mask %d, fast ones %d, ", cpu->threads,
                t->usable_cores, t->fast_cores);
    if (t->quota > 0)
        cvy_append(threads, "cgroup quota %g)", t->quota);
    else
        cvy_append(threads, "no cgroup quota)");
}

static void add_gpus(const convoy_context *context, const cvy_driver *driver, cvy_environment *e)
{
    cvy_reason why;
    int gpus = 0;
    if (driver->count(&gpus, &why) != CONVOY_OK)
        *add(e, "gpu") = why;
    for (int index = 0; index < cvy_min(gpus, MAX_LISTED_GPUS); index++) {
        char topic[16], bus_id[CVY_BUS_ID_SIZE];
        cvy_gpu gpu;
        snprintf(topic, sizeof topic, "cuda:%d", index);
        cvy_reason *line = add(e, topic);
        if (driver->describe(index, &gpu, bus_id, line) == CONVOY_OK)
            cvy_explain(line,
                        "%s, compute capability %d.%d, %d SMs, %s, local to %.0f%% of our cores",
                        gpu.name, gpu.capability / 10, gpu.capability % 10, gpu.multiprocessors,
                        cvy_bytes_text((double)gpu.memory_bytes).text,
                        100 * cvy_topology_locality(&context->topology, "", bus_id));
    }
    char version[256];
    if (cvy_read_first_line("/proc/driver/nvidia/version", version, sizeof version))
        cvy_explain(add(e, "driver"), "%s", version);
}

void cvy_environment_read(const convoy_context *context, cvy_environment *environment)
{
    struct utsname system;
    environment->count = 0;
    cvy_explain(add(environment, "convoy"), "%s, built by " COMPILER " " THREADING,
                convoy_version());
    if (uname(&system) == 0)
        cvy_explain(add(environment, "system"), "%s %s %s", system.sysname, system.release,
                    system.machine);
    add_processor(context, environment);
    /* First, since it may need a newer C++ runtime than the one that the GPU modules would load. */
    cvy_module_load(cvy_vendor_of(CONVOY_DEVICE_CPU), &(cvy_reason){""});
    for (cvy_module_id id = 0; id < CVY_MODULE_COUNT; id++) {
        cvy_reason *line = add(environment, cvy_module_name(id));
        const cvy_module *module = cvy_module_load(id, line);
        if (module)
            cvy_explain(line, "%s", cvy_module_version(id));
        else
            cvy_locate(line, "absent");
        if (module && module->driver)
            add_gpus(context, module->driver, environment);
    }
    for (int i = 0; i < CVY_COUNT(variables); i++) {
        const char *value = getenv(variables[i]);
        if (value)
            cvy_explain(add(environment, variables[i]), "%s", value);
    }
}
