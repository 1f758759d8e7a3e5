/* Caches, threads and devices on machines that are only described. */
#include <hwloc.h>

#include "core/arith.h"
#include "cpu/isa.h"
#include "dispatch/explain.h"
#include "dispatch/quota.h"
#include "tests/fixture.h"
#include "tests/program.h"

#define SERVER "pack:2 [numa] l3:1(size=33554432) l2:16(size=1048576) l1d:1(size=49152) core:1 pu:2"
#define LAPTOP "pack:1 l3:1(size=25165824) l2:12(size=1310720) l1d:1(size=49152) core:1 pu:1"
#define NO_CACHES "pack:1 pu:4"

static hwloc_topology_t load(const char *description)
{
    hwloc_topology_t loaded;
    assert_int_equal(hwloc_topology_init(&loaded), 0);
    assert_int_equal(hwloc_topology_set_synthetic(loaded, description), 0);
    assert_int_equal(hwloc_topology_load(loaded), 0);
    return loaded;
}

/* A context that plans for the described machine. Destroys `loaded`. */
static convoy_context *pretend(hwloc_topology_t loaded, const char *affinity, double quota)
{
    convoy_context *context = context_with((convoy_context_options){0});
    cvy_reason why;
    assert_ok(cvy_topology_derive(loaded, affinity, quota, &context->topology,
                                  &context->machine.cpu, &why),
              &why);
    hwloc_topology_destroy(loaded);
    return context;
}

static cvy_entry choice_for(convoy_context *context, const char *text)
{
    const convoy_problem problem = problem_of(text);
    const cvy_query query = {.context = context, .problem = &problem};
    cvy_entry choice;
    cvy_reason why;
    assert_ok(cvy_choose(&query, &choice, &why), &why);
    return choice;
}

static int threads_of(hwloc_topology_t loaded, const char *affinity, double quota)
{
    convoy_context *context = pretend(loaded, affinity, quota);
    const int threads = context->machine.cpu.threads;
    convoy_context_destroy(context);
    return threads;
}

static void a_server_spreads_only_large_layers_over_both_sockets(void **state)
{
    (void)state;
    convoy_context *context = pretend(load(SERVER), "0-", 0);
    const cvy_cpu *cpu = &context->machine.cpu;
    assert_int_equal(cpu->l1_bytes, 48 << 10);
    assert_int_equal(cpu->l2_bytes, 1 << 20);
    assert_int_equal(cpu->l3_bytes, 32 << 20);
    assert_int_equal(cpu->l3_cores, 16);
    assert_int_equal(choice_for(context, "x=16x128x130x130 w=128x128x3x3").workers, 32);
    assert_int_equal(choice_for(context, "x=1x64x56x56 w=64x64x3x3").workers, 16);
    assert_int_equal(choice_for(context, "x=1x8x18 w=8x8x3").workers, 1);
    convoy_context_destroy(context);
}

static void processors_are_known_by_vendor_family_and_model(void **state)
{
    static const struct {
        const char *vendor, *family, *model, *prices;
        bool server;
        int cores;
        int64_t l3_mib; /* of the 300 that each reports */
    } machines[] = {{"GenuineIntel", "6", "207", "emerald_rapids", true, 2, 48},
                    {"GenuineIntel", "6", "143", "emerald_rapids", true, 60, 300},
                    {"GenuineIntel", "6", "106", "ice_lake", true, 2, 48},
                    {"GenuineIntel", "6", "79", "generic", false, 2, 300},  /* Broadwell */
                    {"GenuineIntel", "6", "154", "generic", false, 2, 300}, /* Alder Lake */
                    {"AuthenticAMD", "25", "17", "generic", false, 2, 300},
                    {"CentaurHauls", "6", "106", "generic", false, 2, 300},
                    {"", "many", "", "generic", false, 2, 300}};
    (void)state;
    for (int i = 0; i < CVY_COUNT(machines); i++) {
        char description[96];
        snprintf(description, sizeof description, "pack:1 l3:1(size=%d) l2:%d(size=%d) core:1 pu:1",
                 300 << 20, machines[i].cores, 2 << 20);
        hwloc_topology_t loaded = load(description);
        hwloc_obj_t package = hwloc_get_obj_by_type(loaded, HWLOC_OBJ_PACKAGE, 0);
        hwloc_obj_add_info(package, "CPUVendor", machines[i].vendor);
        hwloc_obj_add_info(package, "CPUFamilyNumber", machines[i].family);
        hwloc_obj_add_info(package, "CPUModelNumber", machines[i].model);
        cvy_topology topology;
        cvy_cpu cpu = {.isa = CONVOY_ISA_AVX512};
        cvy_reason why;
        assert_ok(cvy_topology_derive(loaded, "0-", 0, &topology, &cpu, &why), &why);
        assert_string_equal(topology.prices, machines[i].prices);
        assert_int_equal(cpu.intel_server, machines[i].server);
        assert_int_equal(cpu.l3_bytes, machines[i].l3_mib << 20);
        assert_int_equal(topology.last_level_bytes, 300 << 20);
        cpu.isa = CONVOY_ISA_AVX2;
        assert_ok(cvy_topology_derive(loaded, "0-", 0, &topology, &cpu, &why), &why);
        assert_string_equal(topology.prices, machines[i].server ? "emerald_rapids" : "generic");
        hwloc_topology_destroy(loaded);
    }
}

static void affinity_and_quota_limit_the_threads(void **state)
{
    (void)state;
    assert_int_equal(threads_of(load(SERVER), "0-7", 0), 4); /* two hardware threads a core */
    assert_int_equal(threads_of(load(SERVER), "0,2,4,40", 0), 4);
    assert_int_equal(threads_of(load(SERVER), "0-", 2.5), 2);
    assert_int_equal(threads_of(load(SERVER), "0-", 0.5), 1);
}

static void add_kind(hwloc_topology_t loaded, const char *cpus, char *type, int efficiency)
{
    hwloc_cpuset_t set = hwloc_bitmap_alloc();
    struct hwloc_info_s info = {"CoreType", type};
    hwloc_bitmap_list_sscanf(set, cpus);
    assert_int_equal(hwloc_cpukinds_register(loaded, set, efficiency, 1, &info, 0), 0);
    hwloc_bitmap_free(set);
}

static hwloc_topology_t hybrid_laptop(void)
{
    hwloc_topology_t loaded = load(LAPTOP);
    add_kind(loaded, "0-3", "IntelCore", 1);
    add_kind(loaded, "4-11", "IntelAtom", 0);
    return loaded;
}

static void a_hybrid_laptop_uses_efficiency_cores_only_alone(void **state)
{
    (void)state;
    assert_int_equal(threads_of(hybrid_laptop(), "0-", 0), 4);
    assert_int_equal(threads_of(hybrid_laptop(), "4-9", 0), 6);
}

static cvy_description blocks_on(const char *machine, convoy_isa isa, const char *solver,
                                 const char *text)
{
    const convoy_problem problem = problem_of(text);
    convoy_context *context = pretend(load(machine), "0", 0);
    context->machine.cpu.isa = isa;
    layer l = open_layer(context, &problem, (convoy_plan_options){.solver = solver});
    cvy_description blocks;
    cvy_plan_describe(l.plan, &blocks);
    judge_layer(&l);
    close_layer(&l);
    convoy_context_destroy(context);
    return blocks;
}

static void a_machine_without_caches_gets_other_blocks_and_right_results(void **state)
{
    (void)state;
    convoy_context *bare = pretend(load(NO_CACHES), "0", 0);
    assert_false(bare->topology.caches_reported);
    assert_int_equal(bare->machine.cpu.l2_bytes, 256 << 10);
    convoy_context_destroy(bare);
    static const char *const layers[][2] = {{"cpu.direct", "x=1x128x48x48 w=16x128x3x3 pad=1"},
                                            {"cpu.winograd", "x=1x16x120x120 w=16x16x3x3"}};
    for (convoy_isa isa = CONVOY_ISA_GENERIC; isa <= cvy_best_isa(); isa++)
        for (int i = 0; i < CVY_COUNT(layers); i++) {
            const cvy_description small = blocks_on(NO_CACHES, isa, layers[i][0], layers[i][1]);
            const cvy_description large = blocks_on(SERVER, isa, layers[i][0], layers[i][1]);
            assert_string_not_equal(small.tiles, large.tiles);
        }
}

static void the_tightest_quota_of_a_group_and_its_parents_counts(void **state)
{
    (void)state;
    expect(0,
           "mkdir -p v2/proc/self v2/sys/fs/cgroup/a/b v1/proc/self v1/sys/fs/cgroup/cpu,cpuacct");
    write_text("v2/proc/self/cgroup", "0::/a/b\n");
    write_text("v2/sys/fs/cgroup/a/b/cpu.max", "max 100000\n");
    assert_true(cvy_cpu_quota("v2") == 0);
    write_text("v2/sys/fs/cgroup/a/cpu.max", "250000 100000\n");
    assert_true(cvy_cpu_quota("v2") == 2.5);

    write_text("v1/proc/self/cgroup", "5:memory:/x\n4:cpu,cpuacct:/docker/1\n");
    write_text("v1/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    write_text("v1/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    assert_true(cvy_cpu_quota("v1") == 0.5);
    assert_true(cvy_cpu_quota("absent") == 0);
}

static void a_groups_memory_limit_refuses_tensors(void **state)
{
    (void)state;
    cvy_reason why;
    expect(0, "mkdir -p m2/proc/self m2/sys/fs/cgroup/a/b m1/proc/self m1/sys/fs/cgroup/memory");
    write_text("m2/proc/self/cgroup", "0::/a/b\n");
    write_text("m2/sys/fs/cgroup/a/b/memory.max", "max\n");
    assert_ok(cvy_require_memory("m2", 2 << 20, &why), &why);
    write_text("m2/sys/fs/cgroup/a/memory.max", "1048576\n");
    assert_ok(cvy_require_memory("m2", 1 << 20, &why), &why);
    assert_int_equal(cvy_require_memory("m2", 2 << 20, &why), CONVOY_ERROR_MEMORY);
    write_text("m2/proc/self/statm", "9000 502 500 1 0 80 0\n");
    assert_int_equal(cvy_require_memory("m2", 1 << 20, &why), CONVOY_ERROR_MEMORY);
    assert_ok(cvy_require_memory("m2", 1 << 19, &why), &why);

    write_text("m1/proc/self/cgroup", "5:memory:/x\n");
    write_text("m1/sys/fs/cgroup/memory/memory.limit_in_bytes", "1048576\n");
    assert_int_equal(cvy_require_memory("m1", 2 << 20, &why), CONVOY_ERROR_MEMORY);
    assert_int_equal(cvy_require_memory("absent", 1e18, &why), CONVOY_ERROR_MEMORY);
}

static void a_gpu_is_as_near_as_its_share_of_the_usable_cores(void **state)
{
    (void)state;
    convoy_context *context = pretend(load(SERVER), "24-39", 0);
    expect(0, "mkdir -p pci/sys/bus/pci/devices/0000:af:00.0");
    write_text("pci/sys/bus/pci/devices/0000:af:00.0/local_cpulist", "36-63\n");
    assert_true(cvy_topology_locality(&context->topology, "pci", "0000:AF:00.0") == 0.25);
    assert_true(cvy_topology_locality(&context->topology, "pci", "0000:01:00.0") == 1);
    convoy_context_destroy(context);
}

static void auto_takes_the_gpu_only_where_it_repays_the_copies(void **state)
{
    (void)state;
    convoy_context *context = pretend(load(SERVER), "0-31", 0);
    context->wanted = CONVOY_DEVICE_AUTO;
    describe_gpu(context, "A100");
    assert_contains(choice_for(context, "x=16x512x64x64 w=512x512x3x3").name, "cuda.");
    assert_contains(choice_for(context, "x=1x8x18 w=8x8x3").name, "cpu.");
    assert_contains(choice_for(context, "op=maxpool x=8x64x112x112 kernel=2 stride=2").name,
                    "cpu.");
    convoy_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_server_spreads_only_large_layers_over_both_sockets),
        cmocka_unit_test(processors_are_known_by_vendor_family_and_model),
        cmocka_unit_test(affinity_and_quota_limit_the_threads),
        cmocka_unit_test(a_hybrid_laptop_uses_efficiency_cores_only_alone),
        cmocka_unit_test(a_machine_without_caches_gets_other_blocks_and_right_results),
        cmocka_unit_test(the_tightest_quota_of_a_group_and_its_parents_counts),
        cmocka_unit_test(a_groups_memory_limit_refuses_tensors),
        cmocka_unit_test(a_gpu_is_as_near_as_its_share_of_the_usable_cores),
        cmocka_unit_test(auto_takes_the_gpu_only_where_it_repays_the_copies),
    };
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
