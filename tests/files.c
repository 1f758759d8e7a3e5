/* Problem files and .npy files as people save them, and what a failed write leaves behind. */
#include <math.h>
#include <signal.h>

#include "formats/file.h"
#include "formats/npy.h"
#include "tests/program.h"

/* A version 1 file with this dictionary and these bytes. */
static void write_npy(const char *path, const char *dictionary, const void *data, size_t bytes)
{
    char file[512] = "\x93NUMPY\x01";
    const size_t length = strlen(dictionary);
    file[8] = (char)length;
    memcpy(file + 10, dictionary, length + 1);
    memcpy(file + 10 + length, data, bytes);
    write_bytes(path, file, 10 + length + bytes);
}

static void assert_holds(const char *path, int dims, const float *expected, int count)
{
    cvy_array array;
    cvy_reason why;
    assert_ok(cvy_npy_read(path, CONVOY_F32, &array, &why), &why);
    assert_int_equal(array.dims, dims);
    assert_int_equal(array.elements, count);
    assert_memory_equal(array.data, expected, count * sizeof *expected);
    free(array.data);
}

static void npy_reads_in_any_order_and_float_type(void **state)
{
    (void)state;
    const float expected[] = {1, 2, 3, 4, 5, 6};
    const double by_columns[] = {1, 4, 2, 5, 3, 6};
    const unsigned char big_halves[] = {0x3c, 0, 0x40, 0, 0x42, 0, 0x44, 0, 0x45, 0, 0x46, 0};
    write_npy("a.npy", "{'descr': '<f8', 'fortran_order': True, 'shape': (2, 3), }\n", by_columns,
              sizeof by_columns);
    assert_holds("a.npy", 2, expected, 6);
    write_npy("a.npy", "{'shape': (6,), 'fortran_order': False, 'descr': '>f2'}\n", big_halves,
              sizeof big_halves);
    assert_holds("a.npy", 1, expected, 6);
}

static void bad_npy_files_are_refused_with_the_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{'descr': '<i4', 'fortran_order': False, 'shape': (1,), }\n", "'<i4'"},
        {"{'descr': '<f4', 'fortran_order': False, 'shape': (9,), }\n", "cut short"},
        {"{'descr': '<f4', 'fortran_order': False, 'shape': (99999999999,), }\n", "cut short"},
        {"{'descr': '<f4', 'fortran_order': False, 'shape': (99999999999, 99999999999), }\n",
         "over the limit"},
        {"{'descr': '<f4', 'fortran_order': False, }\n", "no shape"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        cvy_array array;
        cvy_reason why;
        write_npy("a.npy", cases[i][0], "1234", 4);
        assert_int_equal(cvy_npy_read("a.npy", CONVOY_F32, &array, &why), CONVOY_ERROR_INVALID);
        assert_contains(why.text, "a.npy");
        assert_contains(why.text, cases[i][1]);
    }
}

static void values_that_overflow_in_conversion_are_refused(void **state)
{
    (void)state;
    static const char dictionary[] = "{'descr': '<f8', 'fortran_order': False, 'shape': (1, 1, 2)}";
    static const struct {
        const char *dtype;
        double fits, overflows;
    } cases[] = {{"f16", 65519, -65520}, {"bf16", 3.38e38, 3.4e38}, {"f32", 3.4e38, 1e39}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char command[128];
        snprintf(command, sizeof command,
                 "rm -f y.npy; convoy run 'op=maxpool kernel=1 dtype=%s' --x x.npy -o y.npy",
                 cases[i].dtype);
        write_npy("x.npy", dictionary, (double[]){cases[i].fits, INFINITY}, 2 * sizeof(double));
        expect(0, command);
        write_npy("x.npy", dictionary, (double[]){1, cases[i].overflows}, 2 * sizeof(double));
        assert_contains(expect(2, command)->err, "x.npy: 1 of 2 elements");
        assert_int_not_equal(access("y.npy", F_OK), 0);
    }
}

static void write_small_layer(void)
{
    const double x[] = {1, 10, 2, 20, 4, 40}; /* three positions of two channels */
    const float w[] = {1, 2, 3, 4}, bias[] = {-200};
    write_npy("x.npy", "{'descr': '<f8', 'fortran_order': False, 'shape': (1, 3, 2), }\n", x,
              sizeof x);
    write_npy("w.npy", "{'descr': '<f4', 'fortran_order': False, 'shape': (1, 2, 2), }\n", w,
              sizeof w);
    write_npy("b.npy", "{'descr': '<f4', 'fortran_order': False, 'shape': (1,), }\n", bias,
              sizeof bias);
}

static void run_computes_a_layer_from_files(void **state)
{
    (void)state;
    write_small_layer();
    const outcome *o =
        expect(0, "convoy run 'layout=nhwc act=relu' --x x.npy --w w.npy --bias b.npy -o y.npy");
    assert_contains(o->err, "x.npy: converted float64 to f32");
    assert_holds("y.npy", 3, (const float[]){0, 30}, 2);
    assert_contains(expect(2, "convoy run 'x=1x2x3' --x x.npy --w w.npy -o y.npy")->err,
                    "x.npy is shaped 1x3x2, but the problem and its layout need 1x2x3");
    assert_contains(expect(2, "convoy run 'layout=nhwc scale=1' --x x.npy --w w.npy -o y.npy")->err,
                    "--scale");
    assert_holds("y.npy", 3, (const float[]){0, 30}, 2);
}

/* A limit on the size of files fails a write as a full disk does. */
static void a_failed_write_leaves_the_old_file_and_no_draft(void **state)
{
    (void)state;
    char text[4096];
    write_small_layer();
    expect(0, "mkdir full && echo old > full/y.npy");
    assert_contains(expect(2, "ulimit -f 16; convoy run 'layout=nhwc pad=9000' --x x.npy --w w.npy "
                              "-o full/y.npy")
                        ->err,
                    "full/y.npy: File too large");
    read_into("full/y.npy", text, sizeof text);
    assert_string_equal(text, "old\n");

    expect(0, "(echo convoy-tuning 1; for i in $(seq 400); do "
              "echo hardware=h$i vendor=none solver=s time=1 x=1x1x1 w=1x1x1; done) >full/t; cp "
              "full/t t");
    expect(2, "ulimit -f 16; convoy tune 'x=1x2x3 w=1x2x2' --no-vendor -o full/t");
    expect(0, "cmp t full/t");
    assert_string_equal(expect(0, "ls full")->out, "t\ny.npy\n");
}

static void a_link_is_never_replaced(void **state)
{
    (void)state;
    write_small_layer();
    expect(0, "ln -s target.npy link.npy");
    assert_contains(expect(2, "convoy run layout=nhwc --x x.npy --w w.npy -o link.npy")->err,
                    "link.npy: is a link that leads to no file");
    expect(0, "test -L link.npy && touch target.npy");
    expect(0, "convoy run layout=nhwc --x x.npy --w w.npy -o link.npy");
    expect(0, "test -L link.npy && test -s target.npy");
}

static void a_kill_while_writing_leaves_the_old_file(void **state)
{
    (void)state;
    write_text("kept", "old\n");
    const pid_t child = fork();
    if (child == 0) {
        cvy_output output;
        cvy_reason why;
        if (cvy_output_open("kept", &output, &why) == CONVOY_OK &&
            fputs("half", output.stream) >= 0 && fflush(output.stream) == 0)
            raise(SIGKILL);
        _exit(1);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status));
    assert_string_equal(expect(0, "cat kept")->out, "old\n");
}

static void problem_files_read_alike_however_they_were_saved(void **state)
{
    (void)state;
    static const char *const forms[] = {
        "name=a x=1x2x9x9 w=2x2x3x3 stride=2x1\nname=b op=maxpool x=1x2x9 kernel=3\n",
        ("\xef\xbb\xbfname=a\tX=1,2,9,9 W=2X2X3X3 STRIDE=2,1\r\n\r\n  # note\r\nname=b OP=MaxPool "
         "x=1x2x9 kernel=3"),
        "name=a x=1x2x9x9 w=2x2x3x3 stride=2x1 # why\rname=b op=maxpool x=1x2x9 kernel=3  \r",
    };
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        write_text("layers.txt", forms[i]);
        json_t *lines = json_lines(expect(0, "convoy explain layers.txt --json")->out);
        assert_int_equal(json_array_size(lines), 2);
        assert_string_equal(text_at(json_array_get(lines, 0), "name"), "a");
        assert_string_equal(text_at(json_array_get(lines, 0), "problem"),
                            "x=1x2x9x9 w=2x2x3x3 stride=2x1");
        assert_string_equal(text_at(json_array_get(lines, 1), "problem"),
                            "op=maxpool x=1x2x9 kernel=3");
        json_decref(lines);
    }
}

static void a_bad_problem_file_is_refused_with_its_line(void **state)
{
    (void)state;
    write_text("layers.txt", "# note\r\nx=1x2x9 w=2x2x3\r\nx=1x2x9 w=2x2x3 strid=2\r\n");
    const outcome *o = expect(2, "convoy bench layers.txt");
    assert_contains(o->err, "layers.txt:3: unknown key \"strid\" (did you mean stride?)");
    assert_string_equal(o->out, "");
    write_bytes("layers.txt", "\xff\xfex\0=\0", 6);
    assert_contains(expect(2, "convoy bench layers.txt")->err, "UTF-16");
    assert_contains(expect(2, "convoy run name=caf\xe9 --x x.npy -o y.npy")->err, "not UTF-8");
    expect(0, "{ echo hello; head -c 70000 /dev/zero | tr '\\0' =; } >noisy.log");
    assert_contains(expect(2, "convoy import noisy.log")->err, "line 2: the line is longer");
    assert_contains(expect(2, "yes x | tr -d '\\n' | head -c 99999 >long; convoy bench long")->err,
                    "limit");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(npy_reads_in_any_order_and_float_type),
        cmocka_unit_test(bad_npy_files_are_refused_with_the_cause),
        cmocka_unit_test(values_that_overflow_in_conversion_are_refused),
        cmocka_unit_test(run_computes_a_layer_from_files),
        cmocka_unit_test(a_failed_write_leaves_the_old_file_and_no_draft),
        cmocka_unit_test(a_link_is_never_replaced),
        cmocka_unit_test(a_kill_while_writing_leaves_the_old_file),
        cmocka_unit_test(problem_files_read_alike_however_they_were_saved),
        cmocka_unit_test(a_bad_problem_file_is_refused_with_its_line),
    };
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
