/* convoy verify and convoy diagnose, as users run them. */
#include "formats/npy.h"
#include "tests/planted.h"
#include "tests/program.h"

#define FAULTY                                                                                     \
    "ln -sf \"$CONVOY_MODULE_PATH/faulty_module.so\" convoy_onednn.so; "                           \
    "export CONVOY_MODULE_PATH=\"$PWD\"; convoy verify --threads 1 "
#define LAYER "'name=a<b&c x=1x8x30 w=4x8x3 act=relu' "

static void expect_causes(const json_t *line, bool ok, const char *causes)
{
    char *text = json_dumps(json_object_get(line, "causes"), JSON_COMPACT);
    assert_string_equal(text, causes);
    assert_int_equal(json_is_true(json_object_get(line, "ok")), ok);
    free(text);
}

static void an_audit_outlives_every_fault(void **state)
{
    static const struct {
        const char *solver, *causes, *finding;
    } rows[] = {
        {"onednn:crashes", "[]", "crashed"},
        {"onednn:hangs", "[]", "hung"},
        {"onednn:fails", "[]", "status <&> 7"},
        {"onednn:flips", "[\"flipped_kernel\"]", "outputs are wrong"},
        {"onednn:rounds", "[\"tf32\"]", "normal data"},
        {"onednn:varies", "[]", "other bits"},
        {"onednn:loses_nan", "[\"nan\"]", NULL},
        {"onednn:skips", "[\"unwritten\"]", "poison"},
        {"onednn:sound", "[]", NULL},
    };
    (void)state;
    json_t *lines = json_lines(
        expect(1, FAULTY LAYER "--solver onednn --all --timeout 2 --json --junit j.xml")->out);
    assert_int_equal(json_array_size(lines), sizeof rows / sizeof *rows);
    for (size_t i = 0; i < json_array_size(lines); i++) {
        const json_t *line = json_array_get(lines, i);
        assert_string_equal(text_at(line, "solver"), rows[i].solver);
        expect_causes(line, !rows[i].finding, rows[i].causes);
        if (rows[i].finding)
            assert_contains(text_at(line, "finding"), rows[i].finding);
    }
    assert_string_equal(text_at(json_array_get(lines, 4), "precision"), "tf32");
    assert_true(number_at(json_array_get(lines, 8), "seconds") > 0);
    json_decref(lines);
    const char *xml = expect(0, "cat j.xml")->out;
    assert_contains(xml, "tests=\"9\" failures=\"7\"");
    assert_contains(xml, "classname=\"a&#60;b&#38;c\"");
    assert_contains(xml, "status &#60;&#38;&#62; 7");
}

static void a_documented_habit_is_a_note(void **state)
{
    (void)state;
    assert_contains(expect(0, FAULTY LAYER "--solver onednn:loses")->out, "loses NaN");
}

static void a_random_failure_is_shrunk(void **state)
{
    (void)state;
    assert_contains(expect(1, FAULTY "--solver onednn:skips --random 1 --set pass=y")->out,
                    "shrinks to: op=transposed x=1x1x1 w=1x3x1\n");
    expect(1, FAULTY "--solver onednn:skips 'op=transposed x=1x1x1 w=1x3x1'");
}

static void our_solvers_raise_no_alarm(void **state)
{
    (void)state;
    assert_contains(expect(0, "convoy verify --threads 1 --random 60 --seed 2")->out, ", 0 wrong");
    expect(0, "convoy verify --threads 1 --all \"$CONVOY_SOURCE/bench/suites/edges.txt\"");
}

static void verify_refuses_bad_usage(void **state)
{
    (void)state;
    assert_contains(expect(2, "convoy verify --random 3 " LAYER)->err, "either");
    assert_contains(expect(2, "convoy verify --random 3 --set acct=relu")->err, "acct");
    assert_contains(expect(2, "convoy verify --solver none " LAYER)->err, "no solver");
    assert_contains(expect(2, "convoy verify --junit no/j.xml " LAYER)->err, "no/j.xml");
    expect(3, "convoy verify --solver cpu.winograd --set math=direct --junit j.xml " LAYER);
    assert_contains(expect(0, "cat j.xml")->out, "errors=\"1\"");
    expect(0, "convoy verify --set 'name=a\xef\xbf\xbf-z' --junit j.xml " LAYER);
    assert_contains(expect(0, "cat j.xml")->out, "classname=\"a-z\"");
    expect(3, "convoy verify --solver cpu.winograd --set math=direct --random 3");
}

static void save(const char *path, const cvy_view *view, void *data)
{
    cvy_array array = {view->dims, .elements = cvy_view_elements(view), .data = data};
    cvy_reason why;
    memcpy(array.shape, view->size, sizeof array.shape);
    assert_ok(cvy_npy_write(path, &array, &why), &why);
}

#define DIAGNOSE "convoy diagnose --threads 1 --x x.npy --w w.npy "

static void diagnose_reads_files(void **state)
{
    (void)state;
    scene s = scene_open("x=2x16x9x9 w=8x16x3x3", CVY_DATA_UNIFORM);
    scene_round_inputs(&s, round_to_tf32_even, "flip=1");
    save("x.npy", &s.reference.x, s.data.x);
    save("w.npy", &s.reference.w, s.data.w);
    save("y.npy", &s.reference.y, s.y);
    scene_close(&s);
    json_t *lines = json_lines(expect(1, DIAGNOSE "--y y.npy --json")->out);
    expect_causes(json_array_get(lines, 0), false, "[\"flipped_kernel\",\"tf32\"]");
    json_decref(lines);
    assert_contains(expect(1, DIAGNOSE "--y y.npy")->out, "CUDNN_CROSS_CORRELATION");
    assert_contains(expect(0, DIAGNOSE "--y y.npy 'flip=1 math=tf32'")->out, "ok: tf32\n");

    expect(0, "convoy run y_layout=nhwc --x x.npy --w w.npy -o last.npy");
    const outcome *result = expect(1, DIAGNOSE "--y last.npy");
    assert_contains(result->out, "WRONG: y_layout\n");
    assert_contains(result->err, "shaped 2x7x7x8");
    assert_contains(expect(2, DIAGNOSE "--y x.npy")->err, "give 2x8x7x7");
    assert_contains(expect(2, DIAGNOSE)->err, "--y");
}

static void gradients_go_through_files(void **state)
{
    (void)state;
    scene s = scene_open("pass=dw x=2x8x9x9 w=4x8x3x3", CVY_DATA_NORMAL);
    save("x.npy", &s.reference.x, s.data.x);
    save("dy.npy", &s.reference.w, s.data.dy);
    scene_close(&s);
#define DW "'pass=dw w=4x8x3x3' --x x.npy --dy dy.npy "
#define DX "'pass=dx x=2x8x9x9' --w dw.npy --dy dy.npy "
    expect(0, "convoy run " DW "-o dw.npy --dbias db.npy && convoy run " DX "-o dx.npy");
    expect(0, "convoy diagnose " DW "--dw dw.npy --dbias db.npy");
    assert_contains(expect(1, "convoy diagnose " DX "--dx dx.npy --set flip=1")->out, "flipped");
    assert_contains(expect(2, "convoy diagnose " DX "--y dx.npy")->err, "pass=dx takes no --y");
    assert_contains(expect(2, "convoy run " DW "-o dw.npy --set bias=1")->err, "needs --dbias");
    assert_contains(expect(2, "convoy run " DW "-o half.npy --dbias absent/db.npy")->err,
                    "absent/db.npy");
    expect(1, "test -e half.npy");
    assert_contains(expect(2, "convoy run pass=dx --w dw.npy --dy dy.npy -o dx.npy")->err, "x=");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_audit_outlives_every_fault),
        cmocka_unit_test(a_documented_habit_is_a_note),
        cmocka_unit_test(a_random_failure_is_shrunk),
        cmocka_unit_test(our_solvers_raise_no_alarm),
        cmocka_unit_test(verify_refuses_bad_usage),
        cmocka_unit_test(diagnose_reads_files),
        cmocka_unit_test(gradients_go_through_files),
    };
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
