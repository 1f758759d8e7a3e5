/* The commands that plan and time: their keys, their exit statuses and their files. */
#include <math.h>
#include <sched.h>

#include "tests/program.h"

#define LAYER "x=1x16x12x12 w=16x16x3x3"
#define QUICK " --threads 1 --budget 0.001"

/* The only line of a command's JSON, which the caller releases. */
static json_t *json_of(int status, const char *command)
{
    json_t *lines = json_lines(expect(status, command)->out);
    assert_int_equal(json_array_size(lines), 1);
    json_t *line = json_incref(json_array_get(lines, 0));
    json_decref(lines);
    return line;
}

static void assert_near(double got, double expected)
{
    if (!(fabs(got / expected - 1) < 1e-5))
        fail_msg("%g is not %g", got, expected);
}

static void usage_errors_give_2_and_absent_devices_3(void **state)
{
    (void)state;
    assert_contains(expect(0, "convoy bench --help")->out, "--budget SECONDS");
    assert_contains(expect(2, "convoy")->err, "usage:");
    assert_contains(expect(2, "convoy bench --thread-count 2")->err, "unknown flag --thread-count");
    assert_contains(expect(2, "convoy bench '" LAYER "' --threads 0")->err, "--threads");
    assert_contains(expect(2, "convoy bench absent.txt")->err, "absent.txt: No such file");
    assert_contains(expect(2, "convoy bench '" LAYER "' --only b")->err,
                    "no problem's name matches b");
    assert_contains(expect(3, "convoy bench '" LAYER "' --device cuda:99")->err,
                    "CUDA is unavailable");
    assert_contains(expect(3, "convoy bench '" LAYER "' --solver cpu.pool")->err,
                    "every solver declined");
}

/* Linux would grant each tensor alone. */
static void tensors_that_together_outgrow_memory_are_refused(void **state)
{
    (void)state;
    const long mebibytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) >> 20;
    char command[128];
    snprintf(command, sizeof command, "convoy bench 'x=%ldx16x128x128 w=16x16x1x1'",
             mebibytes * 2 / 3);
    assert_contains(expect(2, command)->err, "out of memory: the tensors take");
    assert_contains(expect(2, "convoy verify 'x=1x1024x30000x30000 w=1x1024x1x1'")->err,
                    "out of memory: the tensors take");
}

static void bench_gives_its_keys_without_a_vendor(void **state)
{
    (void)state;
    json_t *line = json_of(0, "CONVOY_MODULE_PATH=. convoy bench 'name=\"<a>\" " LAYER "' "
                              "--set layout=nhwc --json" QUICK);
    assert_string_equal(text_at(line, "name"), "\"<a>\"");
    assert_string_equal(text_at(line, "problem"), LAYER " layout=nhwc");
    assert_contains(text_at(line, "solver"), "cpu.");
    assert_true(json_is_true(json_object_get(line, "verified")));
    assert_true(json_is_null(json_object_get(line, "vendor")));
    assert_true(json_is_null(json_object_get(line, "vendor_seconds")));
    assert_true(json_is_null(json_object_get(line, "speedup")));
    assert_near(number_at(line, "gflops") * number_at(line, "seconds"), 2e-9 * 16 * 16 * 9 * 100);
    assert_near(number_at(line, "percent_of_peak") * number_at(line, "peak_gflops"),
                100 * number_at(line, "gflops"));
    assert_true(number_at(line, "limit_seconds") > 0);
    json_decref(line);
}

/* In a process of its own, since oneDNN takes a cap on its instructions only once. */
static void bench_keeps_clear_of_onednn_crashes(void **state)
{
    (void)state;
    if (shell("convoy explain '" LAYER "' --solver onednn")->status == 3) {
        print_message("skipped: the onednn module is absent\n");
        skip();
    }
    write_text("crashes.txt", "x=1x5x9x9 w=5x1x3x3 groups=5 residual=1 layout=nhwc\n"
                              "op=avgpool x=1x4x4x4 kernel=2 act=leaky_relu layout=nhwc\n");
    json_t *lines =
        json_lines(expect(0, "convoy bench crashes.txt --isa generic --json" QUICK)->out);
    for (size_t i = 0; i < 2; i++)
        assert_true(number_at(json_array_get(lines, i), "vendor_seconds") > 0);
    json_decref(lines);
}

static void absent_and_foreign_modules_are_named(void **state)
{
    (void)state;
    expect(0, "mkdir modules && echo text >modules/convoy_onednn.so");
    const outcome *o = expect(0, "CONVOY_MODULE_PATH=modules convoy info");
    assert_contains(o->out, "convoy_cuda.so is not in CONVOY_MODULE_PATH");
    assert_contains(o->out, "cannot load the onednn module");
    expect(0, "cp \"$CONVOY_MODULE_PATH/stale_module.so\" modules/convoy_onednn.so");
    assert_contains(
        expect(3, "CONVOY_MODULE_PATH=modules convoy bench '" LAYER "' --solver onednn")->err,
        "belongs to another build");
    expect(0, "cp \"$CONVOY_MODULE_PATH/faulty_module.so\" modules/convoy_cuda.so");
    assert_contains(
        expect(3, "CONVOY_MODULE_PATH=modules convoy bench '" LAYER "' --device cuda")->err,
        "another module than the cuda one");
}

static void explain_lists_every_candidate_and_the_limit(void **state)
{
    (void)state;
    json_t *line = json_of(0, "convoy explain '" LAYER " seconds=1e-9' --measure --json" QUICK);
    const json_t *candidates = json_object_get(line, "candidates"), *candidate;
    size_t i;
    assert_string_equal(text_at(json_array_get(candidates, 0), "solver"), text_at(line, "solver"));
    json_array_foreach(candidates, i, candidate)
        assert_true(!json_object_get(candidate, "declined") !=
                    !json_object_get(candidate, "estimated_seconds"));
    assert_near(number_at(line, "bytes"), 4 * 16 * (144 + 144 + 100));
    assert_contains(text_at(line, "beyond_fp32_peak"), "Winograd");
    const json_t *steps = json_object_get(line, "steps");
    assert_near(number_at(steps, "staging") + number_at(steps, "multiplying") +
                    number_at(steps, "finishing"),
                1);
    assert_true(json_array_size(json_object_get(line, "advice")) > 0);
    json_decref(line);
    assert_contains(expect(3, "convoy explain '" LAYER " math=direct' --solver cpu.winograd")->out,
                    "declined: math=direct");
}

static void explain_plans_for_every_described_gpu(void **state)
{
    (void)state;
    json_t *lines =
        json_lines(expect(0, "for gpu in 'Jetson TX2' 1080ti T4 A100 'RTX 4090' orin H100; do "
                             "convoy explain '" LAYER "' --gpu \"$gpu\" --json || exit; done")
                       ->out);
    assert_int_equal(json_array_size(lines), 7);
    for (size_t i = 0; i < 7; i++) {
        const json_t *line = json_array_get(lines, i);
        assert_contains(text_at(line, "solver"), "cuda.");
        assert_true(
            number_at(json_array_get(json_object_get(line, "kernels"), 0), "blocks_per_sm") >= 1);
    }
    json_decref(lines);
    assert_contains(expect(2, "convoy explain '" LAYER "' --gpu K80")->err, "A100");
}

static void a_gpu_answers_to_the_drivers_name(void **state)
{
    (void)state;
    expect(0, "show() { convoy occupancy --gpu \"$1\" --block 64 --registers 32; }; "
              "for pair in 'NVIDIA Tegra X2=TX2' 'NVIDIA GeForce GTX 1080 Ti=1080ti' 'Tesla T4=T4' "
              "'A100-SXM4-40GB=A100' 'GeForce RTX 4090=4090' 'NVIDIA H100 80GB HBM3=H100'; do "
              "show \"${pair%%=*}\" >a && show \"${pair#*=}\" >b && cmp a b || exit; done");
    expect(2, "convoy occupancy --gpu 'NVIDIA H100 PCIe' --block 64 --registers 32");
}

static void occupancy_names_the_limit_and_the_way_out(void **state)
{
    (void)state;
    json_t *line =
        json_of(0, "convoy occupancy --gpu tx2 --block 256 --registers 128 --shared 34KiB --json");
    assert_near(number_at(line, "blocks_per_sm"), 1);
    assert_near(number_at(line, "occupancy"), 0.125);
    assert_string_equal(text_at(line, "limited_by"), "shared memory");
    assert_near(number_at(json_object_get(line, "one_more"), "shared_bytes"), 32768);
    json_decref(line);
    assert_contains(
        expect(0, "convoy occupancy --gpu 'GTX 1080 Ti' --block 256 --registers 128 --shared 34816")
            ->out,
        "blocks/SM    2\n");
    assert_contains(expect(2, "convoy occupancy --gpu T4 --block 2048 --registers 8")->err,
                    "at most 1024");
}

static void profile_weighs_by_count_and_ranks_by_what_could_be_won(void **state)
{
    (void)state;
    static char page[1 << 16];
    write_text("net.txt", "name=once " LAYER "\nname=<b>thrice " LAYER " count=3\n");
    json_t *lines =
        json_lines(expect(0, "convoy profile net.txt --json --html page.html" QUICK)->out);
    assert_string_equal(text_at(json_array_get(lines, 0), "name"), "<b>thrice");
    assert_near(number_at(json_array_get(lines, 0), "share"), 0.75);
    json_decref(lines);
    read_into("page.html", page, sizeof page);
    assert_contains(page, "&#60;b&#62;thrice");
    assert_null(strstr(page, "<b>thrice"));
    assert_contains(page, "<circle class=ours");
    assert_true(strstr(page, "<svg") < strstr(page, "<table"));

    write_text("net.txt",
               "name=often " LAYER " count=30 seconds=1\nname=slow " LAYER " seconds=100\n");
    lines = json_lines(expect(0, "convoy profile net.txt --json" QUICK)->out);
    assert_string_equal(text_at(json_array_get(lines, 0), "name"), "slow");
    json_decref(lines);
}

/* The program gets one core, and a loop that wants all of it. */
static void timings_on_a_shared_core_are_marked(void **state)
{
    (void)state;
    static char page[1 << 16];
    if (access("/proc/self/schedstat", R_OK) != 0) {
        print_message("skipped: this kernel does not say how long threads wait\n");
        skip();
    }
    char command[512];
    snprintf(command, sizeof command,
             "pin='taskset -c %d'; $pin timeout 60 sh -c 'while :; do :; done' & rival=$!; "
             "for job in 'bench --json' bench 'profile --html page.html'; do "
             "$pin \"$CONVOY_PROGRAM\" $job '" LAYER "' --no-vendor --budget 0.05 >>shared; done; "
             "kill $rival; cat shared",
             sched_getcpu());
    const outcome *o = expect(0, command);
    assert_contains(o->out, "\"steady\": false");
    assert_contains(o->err, "1 of 1 timings stayed unsteady: the machine is busy");
    assert_contains(o->out, "s?");
    assert_contains(o->out, "\n? 1 of 1 timings stayed unsteady");
    read_into("page.html", page, sizeof page);
    assert_contains(page, "<span class=unsteady");
}

static void tune_keeps_other_machines_and_is_followed(void **state)
{
    (void)state;
    static const char foreign[] =
        "hardware=Other/avx2 vendor=none solver=cpu.gone time=1 " LAYER "\n";
    char text[1024];
    snprintf(text, sizeof text, "convoy-tuning 1\n%s", foreign);
    write_text("t", text);
    expect(0,
           "for i in 1 2; do convoy tune '" LAYER "' --solver ref --no-vendor -o t" QUICK "; done");
    assert_string_equal(expect(0, "wc -l <t")->out, "3\n");
    read_into("t", text, sizeof text);
    assert_contains(text, foreign);
    json_t *line = json_of(0, "convoy explain 'name=any " LAYER "' --tuning t --json");
    assert_string_equal(text_at(line, "solver"), "ref");
    json_decref(line);

    assert_contains(
        expect(0, "sed s/=ref/=cpu.direct:gone/ t >u; convoy explain '" LAYER "' --tuning u")->out,
        "tuning     ignored: ");
    assert_contains(expect(0, "sed s/vendor=none/vendor=oneDNN_0.1/ t >u; convoy explain '" LAYER
                              "' --tuning u")
                        ->out,
                    "it was timed with oneDNN_0.1");
    write_text("notes", "my notes\n");
    assert_contains(expect(2, "convoy tune '" LAYER "' -o notes")->err,
                    "notes: line 1: not a tuning file");
    assert_string_equal(expect(0, "cat notes")->out, "my notes\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(usage_errors_give_2_and_absent_devices_3),
        cmocka_unit_test(tensors_that_together_outgrow_memory_are_refused),
        cmocka_unit_test(bench_gives_its_keys_without_a_vendor),
        cmocka_unit_test(bench_keeps_clear_of_onednn_crashes),
        cmocka_unit_test(absent_and_foreign_modules_are_named),
        cmocka_unit_test(explain_lists_every_candidate_and_the_limit),
        cmocka_unit_test(explain_plans_for_every_described_gpu),
        cmocka_unit_test(a_gpu_answers_to_the_drivers_name),
        cmocka_unit_test(occupancy_names_the_limit_and_the_way_out),
        cmocka_unit_test(timings_on_a_shared_core_are_marked),
        cmocka_unit_test(profile_weighs_by_count_and_ranks_by_what_could_be_won),
        cmocka_unit_test(tune_keeps_other_machines_and_is_followed),
    };
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
