/* Vendors' logs and shape files as problems. The samples also seed the fuzzers. */
#include "core/arith.h"
#include "tests/program.h"

#define SAMPLES "\"$CONVOY_SOURCE\"/tests/fuzz/seeds/"

static int lines_in(const char *text)
{
    int count = 0;
    for (; *text; text++)
        count += *text == '\n';
    return count;
}

static void reads_legacy_cudnn_calls(void **state)
{
    (void)state;
    const outcome *o = expect(0, "convoy import " SAMPLES "cudnn/legacy.log");
    assert_string_equal(
        o->out,
        "x=2x4x9x9 w=6x2x3x3 stride=2x1 pad=1x0 groups=2 flip=1 x_strides=648x81x9x1 math=tf32 "
        "count=2\n"
        "x=1x4x8x8 w=6x4x1x3 pad=0x1 bias=1 residual=1 act=relu layout=nhwc w_layout=ohwi count=1\n"
        "op=transposed x=1x6x4x4 w=6x4x3x3 stride=2 pad=1 output_padding=1x0 dtype=f16 count=1\n"
        "pass=dw x=1x4x8x6 w=4x4x3x3 stride=2 pad=1 math=tf32 count=1\n"
        "op=maxpool pass=dx x=1x4x8x6 kernel=2 stride=2 count=1\n"
        "op=avgpool x=1x4x7x6 kernel=2 stride=2 pad_end=1x0 count=1\n");
    assert_contains(o->err, "warning: mode 0 (CUDNN_CONVOLUTION) flips the kernel");
    assert_contains(o->err, "skipped: a call of cuDNN's that is cut off");
    assert_int_equal(lines_in(o->err), 2);
}

static void counts_a_cudnn_graph_once(void **state)
{
    (void)state;
    const outcome *o = expect(0, "convoy import " SAMPLES "cudnn/graph.log");
    assert_string_equal(o->out,
                        "x=1x4x8x8 w=6x4x3x1 stride=2x1 pad_end=1x0 bias=1 act=relu6 layout=nhwc "
                        "y_layout=nchw w_layout=ohwi math=tf32 count=1\n"
                        "op=maxpool x=1x4x8x8 kernel=3 stride=2 pad=1 layout=nhwc count=1\n");
    assert_contains(o->err, "skipped: a graph with no convolution or pooling");
    assert_int_equal(lines_in(o->err), 1);
}

static void reads_onednn_2(void **state)
{
    (void)state;
    const outcome *o = expect(0, "convoy import " SAMPLES "onednn/version2.log");
    assert_string_equal(
        o->out,
        "x=1x3x20x20 w=8x3x3x3 stride=2 pad=1 bias=1 residual=1 act=leaky_relu alpha=0.25 "
        "layout=nhwc count=2 seconds=0.002\n"
        "op=avgpool x=1x8x10x10 kernel=3 stride=2 pad_end=1 count_pad=1 seconds=0.0005 count=1\n"
        "op=transposed x=4x10x6 w=10x3x3 stride=2 pad=1 output_padding=1 groups=2 seconds=0.002 "
        "count=1\n"
        "pass=dw x=4x6x12 w=10x3x3 stride=2 pad=1 groups=2 seconds=0.002 count=1\n");
    assert_contains(o->err, "version2.log:4: skipped: reorder");
    assert_contains(o->err, "version2.log:6: warning: the layout aBcd8b");
    assert_contains(o->err, "version2.log:10: skipped: a line of oneDNN's that is cut off");
}

static void reads_onednn_3(void **state)
{
    (void)state;
    const outcome *o = expect(0, "convoy import " SAMPLES "onednn/version3.log");
    assert_string_equal(
        o->out,
        "op=transposed x=1x6x5x7 w=6x4x3x3 stride=2 pad=1 output_padding=1x0 scale=1 bias=1 "
        "residual=1 act=relu6 dtype=bf16 layout=nhwc y_layout=nchw seconds=0.00025 count=1\n"
        "x=2x4x6x7x8 w=4x4x3x1x3 pad=0x0x1 dilation=2x1x1 bias=1 math=tf32 seconds=0.0015 count=1\n"
        "op=maxpool x=1x4x9 kernel=3 stride=2 dilation=2 layout=nhwc seconds=0.000125 count=1\n");
    assert_contains(o->err, "warning: left out the post-ops eltwise_hardswish");
    assert_contains(o->err, "skipped: the type u8 is none of");
}

static void follows_benchdnn_options(void **state)
{
    (void)state;
    const outcome *o = expect(0, "convoy import " SAMPLES "benchdnn/batch");
    assert_string_equal(o->out,
                        "name=net:square x=2x4x9x9 w=6x4x3x3 layout=nhwc count=3\n"
                        "name=net:square x=2x4x9x9 w=6x4x3x3 dtype=bf16 layout=nhwc count=3\n"
                        "name=split_word x=5x4x10 w=4x2x3 stride=2 pad_end=1 groups=2 bias=1 "
                        "residual=1 act=silu count=1\n"
                        "pass=dw x=2x1x4 w=1x1x1 count=1\n"
                        "op=transposed x=1x2x4x4x4 w=2x3x2x2x2 stride=2 count=1\n"
                        "op=maxpool x=1x3x8x6 kernel=3x1 stride=2x1 pad_end=1x0 count=1\n"
                        "op=avgpool x=1x3x8x6 kernel=3x1 stride=2x1 pad_end=1x0 count=1\n");
    assert_contains(o->err, "batch:4: warning: ignored the option --skip-impl");
    assert_contains(o->err, "an output of 10 from an input of 30 needs negative padding");
    assert_contains(o->err, "ic3iw8kw3oops is no descriptor");
    assert_contains(o->err, "--batch=elsewhere, which cannot be opened");
}

static void takes_the_op_from_the_caller(void **state)
{
    (void)state;
    write_text("shapes", "mb1ic2oc3iw4kw2sw2\n");
    const outcome *o = expect(0, "convoy import shapes");
    assert_string_equal(o->out, "x=1x2x4 w=3x2x2 stride=2 bias=1 count=1\n");
    assert_contains(o->err, "read as conv (see --op transposed)");
    o = expect(0, "convoy import shapes --op transposed --set bias=0");
    assert_string_equal(o->out, "op=transposed x=1x2x4 w=2x3x2 stride=2 count=1\n");
    assert_string_equal(o->err, "");
    assert_string_equal(expect(0, "convoy import mb1ic2iw4kw2 --op avgpool")->out,
                        "op=avgpool x=1x2x4 kernel=2 count=1\n");
    assert_contains(expect(2, "convoy import shapes --op maxpool")->err, "has no oc");
    assert_contains(expect(2, "convoy import shapes --op deconv")->err, "--op deconv is none of");
}

static void includes_batches_from_beside_the_file(void **state)
{
    (void)state;
    expect(0, "mkdir set");
    write_text("set/inner", "ic2oc2iw4kw1\n");
    write_text("set/outer", "--conv --dir=FWD_I --mb=1,3 --batch=inner --mb=3 --batch=inner\n");
    assert_string_equal(expect(0, "convoy import set/outer")->out,
                        "x=1x2x4 w=2x2x1 count=1\nx=3x2x4 w=2x2x1 count=2\n");
    write_text("loop", "--batch=loop\n");
    assert_contains(expect(2, "convoy import loop")->err, "include itself?");
}

static void survives_how_logs_get_saved(void **state)
{
    (void)state;
    static const char *const changes[] = {
        "awk '{ printf \"%s\\r\\n\", $0 }'", "tr '\\n' '\\r'", "sed 's/^/12:00:01 worker | /'",
        "{ printf '\\357\\273\\277'; cat; }",
        "{ cat; head -c 200000 /dev/zero | tr '\\0' x; head -c 9 /dev/zero; }"};
    expect(0, "cat " SAMPLES "cudnn/graph.log " SAMPLES "onednn/version3.log >both.log && "
              "convoy import both.log >clean && test $(wc -l <clean) = 5");
    for (int i = 0; i < CVY_COUNT(changes); i++) {
        char command[256];
        snprintf(command, sizeof command, "%s <both.log | convoy import /dev/stdin | cmp - clean",
                 changes[i]);
        expect(0, command);
    }
}

static void merges_repeats_and_bounds_its_remarks(void **state)
{
    (void)state;
    const outcome *o = expect(
        0,
        "awk 'BEGIN { for (i = 0; i < 20000; i++) { print \"ic1oc1iw1kw1\"; print \"x\" i } }' | "
        "convoy import /dev/stdin --op conv");
    assert_string_equal(o->out, "x=2x1x1 w=1x1x1 bias=1 count=20000\n");
    assert_contains(o->err, "further kinds of skips and warnings (19960 times)");
}

static void refuses_what_holds_no_layer(void **state)
{
    (void)state;
    write_text("idle.log", "onednn_verbose,v1,info,cpu,isa:Intel AVX2\n");
    assert_contains(expect(2, "convoy import idle.log")->err, "idle.log: holds no convolution");
    write_text("typo.txt", "# layers\nx=1x1x4 w=1x1x1 strid=2\nx=1x1x4 w=1x1x1\n");
    assert_contains(expect(2, "convoy import typo.txt")->err, "typo.txt:2: unknown key");
    write_bytes("log.gz", "\x1f\x8b\x08\0\0", 5);
    assert_contains(expect(2, "convoy import log.gz")->err, "compressed");
    write_bytes("model.onnx", "\x08\x03\0", 3);
    assert_contains(expect(2, "convoy import model.onnx")->err, "python -m convoy.onnx");
}

static void other_commands_take_these_files(void **state)
{
    (void)state;
    json_t *lines =
        json_lines(expect(0, "convoy explain --json " SAMPLES "onednn/version3.log")->out);
    assert_int_equal(json_array_size(lines), 3);
    json_decref(lines);
    assert_contains(expect(0, "convoy verify --threads 1 " SAMPLES "cudnn/legacy.log")->out,
                    "6 problems");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(reads_legacy_cudnn_calls),
                                       cmocka_unit_test(counts_a_cudnn_graph_once),
                                       cmocka_unit_test(reads_onednn_2),
                                       cmocka_unit_test(reads_onednn_3),
                                       cmocka_unit_test(follows_benchdnn_options),
                                       cmocka_unit_test(takes_the_op_from_the_caller),
                                       cmocka_unit_test(includes_batches_from_beside_the_file),
                                       cmocka_unit_test(survives_how_logs_get_saved),
                                       cmocka_unit_test(merges_repeats_and_bounds_its_remarks),
                                       cmocka_unit_test(refuses_what_holds_no_layer),
                                       cmocka_unit_test(other_commands_take_these_files)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
