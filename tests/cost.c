/* The cost model: the planner against recorded timings, the tables, and the fitter. Nothing here
 * is timed. */
#include <math.h>
#include <unistd.h>

#include "bench/cost/descent.h"
#include "bench/cost/replay.h"
#include "cpu/microarchitecture.h"
#include "cpu/prices.h"
#include "dispatch/cost.h"
#include "dispatch/tuned.h"
#include "tests/fixture.h"

static cvy_timings timings_of(const char *name)
{
    char path[4096];
    cvy_timings timings;
    cvy_reason why;
    assert_non_null(getenv("CONVOY_SOURCE"));
    snprintf(path, sizeof path, "%s/bench/timings/%s.txt", getenv("CONVOY_SOURCE"), name);
    assert_ok(cvy_timings_read(path, &timings, &why), &why);
    return timings;
}

/* Register tiles come from the kernels, so a CPU's timings need a build that has their ISA. */
static cvy_timings cpu_timings_of(const char *name)
{
#ifndef __x86_64__
    print_message("skipped: these timings are of AVX-512 kernels\n");
    skip();
#endif
    return timings_of(name);
}

/* The limits are just above the figures in docs/cost-model.md. A failure means that an estimate has
 * changed: `make refit`, and record again if a kernel has changed too. */
static void assert_chooses_well(cvy_timings timings, double mean_loss, double worst_loss)
{
    const cvy_score score = cvy_replay(&timings, stdout, worst_loss);
    cvy_print_score(stdout, "unfitted layers", &score);
    assert_true(score.layers >= 400);
    assert_true(score.unrecorded <= score.layers / 20);
    assert_true(score.mean_loss <= mean_loss);
    assert_true(score.far_off <= score.layers / 40);
    assert_true(score.worst_loss <= worst_loss);
    assert_true(fabs(log(score.bias)) < log(1.1));
    assert_true(score.error < 1.2 && score.pass_error < 1.25 && score.packing_error < 1.5);
    cvy_timings_free(&timings);
}

static void the_planner_chooses_well_on_ice_lake(void **state)
{
    (void)state;
    assert_chooses_well(cpu_timings_of("ice_lake-unfitted"), 0.02, 0.5);
}

static void the_planner_chooses_well_on_hopper(void **state)
{
    (void)state;
    assert_chooses_well(timings_of("hopper-unfitted"), 0.042, 1.35);
}

static cvy_entry choice_of(const convoy_context *context, const char *text,
                           convoy_plan_options options)
{
    const convoy_problem problem = problem_of(text);
    const cvy_query query = {context, &problem, .options = options};
    cvy_entry choice;
    cvy_reason why;
    assert_ok(cvy_choose(&query, &choice, &why), &why);
    return choice;
}

/* These tables have no timings. Their choices are those that were measured on each processor. */
static void tables_without_timings_keep_their_choices(void **state)
{
    static const struct {
        const char *table;
        convoy_isa isa;
        int64_t l1_kib, l2_kib, l3_mib;
    } machines[] = {{"generic", CONVOY_ISA_AVX2, 32, 512, 32},
                    {"generic", CONVOY_ISA_AVX512, 32, 1024, 32},
                    {"emerald_rapids", CONVOY_ISA_AVX512, 48, 2048, 48}};
    static const struct {
        const char *layer, *variant[CVY_COUNT(machines)];
    } layers[] = {
        {"x=1x256x56x56 w=64x256x1x1", {"pixels6", "pixels8", "pixels8"}},
        {"x=1x64x56x56 w=64x64x3x3 pad=1 layout=nhwc", {"m6x4r3x3", "m4x6r3x3", "m4x6r3x3"}},
        {"x=1x512x7x7 w=512x512x3x3 pad=1", {"m4x2r3x3", "m2x2r3x3", "m2x2r3x3"}},
        {"x=1x128x56x56 w=128x128x3x3 stride=2 pad=1", {"m7x4r2x2", "m4x4r2x2", "m7x4r2x2"}},
        {"x=1x144x56x56 w=144x1x3x3 pad=1 groups=144 layout=nhwc", {"quad", "channels", "quad"}},
        {"x=1x128x56x56 w=128x4x3x3 pad=1 groups=32 layout=nhwc",
         {"channels", "staged-channels", "channels"}},
        {"op=transposed x=1x256x32x32 w=256x128x4x4 stride=2 pad=1",
         {"m7x3r2x2", "m7x3r2x2", "m3x7r2x2"}},
        {"op=maxpool x=1x64x112x112 kernel=3 stride=2 pad=1", {"square", "square", "square"}}};
    (void)state;
    cvy_timings timings = cpu_timings_of("ice_lake-unfitted");
    cvy_cpu *cpu = &timings.context.machine.cpu;
    for (int m = 0; m < CVY_COUNT(machines); m++) {
        cpu->isa = machines[m].isa;
        cpu->l1_bytes = machines[m].l1_kib << 10;
        cpu->l2_bytes = machines[m].l2_kib << 10;
        cpu->l3_bytes = machines[m].l3_mib << 20;
        cvy_cpu_rate(cpu, cvy_microarchitecture_named(machines[m].table));
        for (int i = 0; i < CVY_COUNT(layers); i++) {
            const cvy_entry choice =
                choice_of(&timings.context, layers[i].layer, (convoy_plan_options){0});
            assert_string_equal(choice.candidate.variant, layers[i].variant[m]);
        }
    }
    cvy_timings_free(&timings);
}

static void the_fitter_finds_prices_that_were_changed(void **state)
{
    (void)state;
    cvy_timings timings = cpu_timings_of("ice_lake-unfitted");
    cvy_cpu_prices planted = *timings.context.machine.cpu.prices;
    cvy_machine machine = timings.context.machine;
    planted.pass.l3_line *= 2;
    planted.winograd.multiply_add[3] *= 1.5;
    planted.depthwise.tile *= 3;
    machine.cpu.prices = &planted;
    timings.layer_count = 64;
    for (const cvy_timed_layer *l = timings.layers; l < timings.layers + timings.layer_count; l++) {
        cvy_estimate estimates[CVY_MOST_RECORDS];
        cvy_estimate_records(&timings, &machine, l, 0, l->count, estimates);
        for (int i = 0; i < l->count; i++) {
            cvy_record *record = &timings.records[l->first + i];
            record->warm = record->cold = estimates[i].run > 0 ? estimates[i].run : 1;
            record->packing = 0;
        }
    }
    const cvy_score before = cvy_replay(&timings, NULL, 0);
    cvy_price_list prices = cvy_own_prices(&timings);
    cvy_reason why;
    assert_ok(cvy_fit_prices(&timings, &prices, &why), &why);
    timings.context.machine = cvy_priced_machine(&timings, &prices);
    const cvy_score after = cvy_replay(&timings, NULL, 0);
    assert_true(before.pass_error > 1.1 && after.pass_error < 1.02);
    assert_true(fabs(log(after.bias)) < fabs(log(before.bias)) / 2);
    cvy_timings_free(&timings);
}

static void bad_timings_are_refused_with_their_line(void **state)
{
    static const char *const bad[][2] = {
        {"x=1x8x8 w=8x8x1\n", ":1: a line that starts with cpu or gpu"},
        {"cpu pentium avx2 1 1 1 1\n", ":1: needs a microarchitecture"},
        {"gpu 31 1 1 1 1\n", ":1: needs a capability"},
        {"cpu generic generic 1 1 1 1\n cpu.direct a=1\n", ":2: a problem must come first"},
        {"cpu generic generic 1 1 1 1\nx=1x8x8 w=8x8x1\n cpu.direct a=1/-2\n", ":3: \"a=1/-2\""},
        {"cpu generic generic 1 1 1 1\n", "no timings"}};
    (void)state;
    for (int i = 0; i < CVY_COUNT(bad); i++) {
        char path[] = "timings-XXXXXX";
        const int file = mkstemp(path);
        assert_int_equal(write(file, bad[i][0], strlen(bad[i][0])), strlen(bad[i][0]));
        close(file);
        cvy_timings timings;
        cvy_reason why;
        const convoy_status status = cvy_timings_read(path, &timings, &why);
        unlink(path);
        assert_int_equal(status, CONVOY_ERROR_INVALID);
        assert_contains(why.text, bad[i][1]);
    }
}

static void packing_and_passes_have_a_price_on_both_devices(void **state)
{
    static const char text[] = "x=1x512x7x7 w=512x512x3x3 pad=1";
    (void)state;
    convoy_context *contexts[] = {context_with((convoy_context_options){.threads = 1}),
                                  context_on("H100")};
    for (int i = 0; i < CVY_COUNT(contexts); i++) {
        const convoy_context *c = contexts[i];
        const cvy_entry kept = choice_of(c, text, (convoy_plan_options){0});
        const cvy_entry once =
            choice_of(c, text, (convoy_plan_options){.solver = kept.name, .runs_per_packing = 1});
        const double packing = cvy_packing_seconds(&c->machine, &kept.candidate);
        assert_true(packing > 1e-6);
        assert_true(fabs(once.seconds - kept.seconds - packing) < 1e-9);
        for (int64_t bytes = 1 << 10; bytes < INT64_C(1) << 32; bytes *= 2)
            assert_true(cvy_pass_seconds(&c->machine, c->wanted, (double)bytes) <
                        cvy_pass_seconds(&c->machine, c->wanted, 2 * (double)bytes));
        convoy_context_destroy(contexts[i]);
    }
}

/* So a tuning file outlives a refit. */
static void a_named_gpu_variant_is_found_at_any_prices(void **state)
{
    (void)state;
    cvy_timings timings = timings_of("hopper-unfitted");
    cvy_price_list upset = cvy_own_prices(&timings);
    for (int j = 0; j < upset.count; j++)
        upset.price[j] *= j % 3 == 0 ? 8 : 1;
    const cvy_machine machine = cvy_priced_machine(&timings, &upset);
    int found = 0;
    for (const cvy_timed_layer *l = timings.layers; l < timings.layers + 200; l++) {
        cvy_estimate usual[CVY_MOST_RECORDS], other[CVY_MOST_RECORDS];
        cvy_estimate_records(&timings, &timings.context.machine, l, 0, l->count, usual);
        cvy_estimate_records(&timings, &machine, l, 0, l->count, other);
        for (int i = 0; i < l->count; i++) {
            if (usual[i].run > 0 && other[i].run == 0)
                fail_msg("%s is lost", timings.records[l->first + i].variant);
            found += other[i].run > 0;
        }
    }
    assert_true(found > 1000);
    cvy_timings_free(&timings);
}

static void a_made_up_gpu_variant_is_declined(void **state)
{
    static const char *const names[][2] = {
        {"x=8x64x56x56 w=64x64x3x3 dtype=bf16", "cuda.halo:bf16-64x65p-hw64-b1-s1-t7"},
        {"x=8x64x56x56 w=64x64x3x3 dtype=bf16", "cuda.halo:bf16-64x64p-hw64-b0-s0-t0"},
        {"x=8x64x56x56 w=64x64x3x3 dtype=bf16", "cuda.halo:bf16-99999999999x64p-hw64-b1-s1-t7"},
        {"x=8x64x56x56 w=64x1x3x3 groups=64",
         "cuda.depthwise:tile.planar1x8.0x0x0x0.c0.s0.t0.r0.k8"},
        {"x=8x64x56x56 w=64x1x3x3 groups=64",
         "cuda.depthwise:tile.planar1x8.1x1x9x56.c1.s1.t33.r1.k8"}};
    (void)state;
    convoy_context *context = context_on("H100");
    for (int i = 0; i < CVY_COUNT(names); i++) {
        const convoy_problem problem = problem_of(names[i][0]);
        const cvy_query query = {context, &problem, .options.solver = names[i][1]};
        cvy_entry choice;
        cvy_reason why;
        assert_int_equal(cvy_choose(&query, &choice, &why), CONVOY_ERROR_DECLINED);
        assert_contains(why.text, "has no candidate named");
    }
    convoy_context_destroy(context);
}

static void a_tuning_file_with_a_removed_variant_opens_whole(void **state)
{
    static const char gone[] = "cpu.direct:pixels6,woven,staged",
                      other[] = "x=1x32x20x20 w=32x32x3x3";
    (void)state;
    convoy_context *writer = context_with((convoy_context_options){0});
    convoy_context *reader = context_with((convoy_context_options){0});
    const convoy_problem removed = problem_of("x=1x24x64x64 w=3x24x7x7 layout=nhwc"),
                         kept = problem_of(other);
    const cvy_entry direct =
        choice_of(writer, other, (convoy_plan_options){.solver = "cpu.direct"});
    cvy_reason why;
    char text[4096];
    assert_ok(cvy_tuned_record(writer, &removed, CONVOY_DEVICE_CPU, gone, 1, false, &why), &why);
    assert_ok(cvy_tuned_record(writer, &kept, CONVOY_DEVICE_CPU, direct.name, 1, false, &why),
              &why);
    assert_succeeds(convoy_tuning_export(writer, text, sizeof text, NULL));
    assert_succeeds(convoy_tuning_import(reader, text));

    convoy_plan *plan = plan_with(reader, &removed, (convoy_plan_options){0});
    assert_false(plan->entry.tuned);
    assert_succeeds(convoy_plan_explain(plan, text, sizeof text, NULL));
    assert_contains(text, "has no candidate named cpu.direct:pixels6,woven,staged");
    convoy_plan_destroy(plan);
    plan = plan_with(reader, &kept, (convoy_plan_options){0});
    assert_true(plan->entry.tuned);
    assert_string_equal(plan->entry.name, direct.name);
    convoy_plan_destroy(plan);
    convoy_context_destroy(writer);
    convoy_context_destroy(reader);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_planner_chooses_well_on_ice_lake),
        cmocka_unit_test(the_planner_chooses_well_on_hopper),
        cmocka_unit_test(tables_without_timings_keep_their_choices),
        cmocka_unit_test(the_fitter_finds_prices_that_were_changed),
        cmocka_unit_test(bad_timings_are_refused_with_their_line),
        cmocka_unit_test(packing_and_passes_have_a_price_on_both_devices),
        cmocka_unit_test(a_named_gpu_variant_is_found_at_any_prices),
        cmocka_unit_test(a_made_up_gpu_variant_is_declined),
        cmocka_unit_test(a_tuning_file_with_a_removed_variant_opens_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
