/* What people paste into bug reports, as problems. The samples also seed the fuzzers. */
#include "core/arith.h"
#include "tests/program.h"

#define SAMPLES "\"$CONVOY_SOURCE\"/tests/fuzz/seeds/pasted/"
#define IMPORT " | convoy import /dev/stdin"

/* A text or a shell command, and what it must give. */
typedef const char *const example[2];

static void assert_texts_give(const example *examples, int count)
{
    for (int i = 0; i < count; i++) {
        write_text("pasted", examples[i][0]);
        assert_string_equal(expect(0, "convoy import pasted")->out, examples[i][1]);
    }
}

static void assert_commands_give(const example *examples, int count)
{
    for (int i = 0; i < count; i++)
        assert_string_equal(expect(0, examples[i][0])->out, examples[i][1]);
}

#define FORWARD "x=2x6x10x9 w=8x3x3x3 stride=2 pad=1x0 groups=2 layout=nhwc w_layout=ohwi count="
#define ERROR SAMPLES "pytorch.txt"

static void pytorchs_error_gives_one_layer_from_any_part(void **state)
{
    (void)state;
    static const example examples[] = {
        {"cat " ERROR IMPORT, FORWARD "1\n"},
        {"head -n 10 " ERROR IMPORT, FORWARD "1\n"},
        {"head -n 25 " ERROR IMPORT, FORWARD "1\n"},
        {"tail -n +12 " ERROR IMPORT, FORWARD "1\n"},
        {"tr -s '\\n ' ' ' <" ERROR IMPORT, FORWARD "1\n"},
        {"awk '{ printf \"%s\\\\n\", $0 }' " ERROR IMPORT, FORWARD "1\n"},
        {"cat " ERROR " " ERROR " | sed 's/^/[rank0]: /'" IMPORT, FORWARD "2\n"},
        {"sed s/Forward/'Backward filter'/ " ERROR IMPORT, "pass=dw " FORWARD "1\n"},
        {"sed s/Forward/'Backward data'/ " ERROR IMPORT,
         "op=transposed x=2x8x5x4 w=8x3x3x3 stride=2 pad=1x0 output_padding=1x0 groups=2 "
         "layout=nhwc w_layout=ohwi count=1\n"}};
    assert_commands_give(examples, CVY_COUNT(examples));
    assert_contains(expect(2, "sed -n 12,20p " ERROR IMPORT)->err, "dump that is cut off");
}

static void snippets_and_dumps_of_every_rank_are_read(void **state)
{
    (void)state;
    static const example examples[] = {
        {"data = torch.randn([1, 2, 4, 5, 6], dtype=torch.unsupported)\n"
         "net = torch.nn.Conv3d(2, 3, kernel_size=[1, 2, 3], dilation=[1, 1, 2], groups=1)\n",
         "x=1x2x4x5x6 w=3x2x1x2x3 dilation=1x1x2 dtype=bf16 count=1\n"},
        {"m = nn.ConvTranspose1d(4, 6, 3, 2, 1, 1, 2, True).half()\nx = torch.rand(1, 4, 9)\n",
         "op=transposed x=1x4x9 w=4x3x3 stride=2 pad=1 output_padding=1 groups=2 bias=1 dtype=f16 "
         "count=1\n"},
        {"x = torch.ones((1, 4, 9, 9))\nnn.Conv2d(4, 2, (3, 5), padding='same', "
         "padding_mode=\"reflect\")(x)\n",
         "x=1x4x9x9 w=2x4x3x5 pad=1x2 pad_mode=reflect math=tf32 count=1\n"},
        {"data_type = CUDNN_DATA_HALF padding = [0, 1, 2] stride = [1, 1, 1] dilation = [1, 1, 1] "
         "input: TensorDescriptor dimA = 1, 2, 4, 5, 6, strideA = 240, 120, 30, 6, 1, "
         "output: TensorDescriptor dimA = 1, 3, 4, 6, 8, strideA = 576, 192, 48, 8, 1, "
         "weight: FilterDescriptor dimA = 3, 2, 1, 2, 3,",
         "x=1x2x4x5x6 w=3x2x1x2x3 pad=0x1x2 dtype=f16 count=1\n"}};
    assert_texts_give(examples, CVY_COUNT(examples));
    write_text("sum", "x = torch.randn(1, 4, 9 * 2)\nnn.Conv1d(4, 2, 3)\n");
    assert_contains(expect(2, "convoy import sum")->err, "no torch.randn");
}

static void commands_count_only_their_runs(void **state)
{
    (void)state;
    const outcome *o = expect(0, "convoy import " SAMPLES "commands.txt");
    assert_string_equal(
        o->out,
        "x=2x4x9x8 w=6x4x3x1 stride=2x1 pad=1x0 dtype=bf16 layout=nhwc w_layout=ohwi count=1\n"
        "op=avgpool x=1x8x6x6 kernel=3x2 stride=2x1 pad=1x0 count_pad=1 dtype=f16 layout=nhwc "
        "count=1\n"
        "op=transposed x=1x2x4 w=2x3x2 stride=2 residual=1 act=leaky_relu alpha=0.5 count=1\n"
        "x=1x4x6x6 w=2x4x3x3 pad=1 bias=1 act=silu dtype=f16 count=1\n");
    assert_string_equal(o->err, "");
    assert_string_equal(expect(0, "convoy import 'MIOpenDriver conv -n 1 -F 1'")->out,
                        "x=1x3x32x32 w=32x3x3x3 count=1\n");
}

static void miopens_flags_have_its_meanings(void **state)
{
    (void)state;
    static const example examples[] = {
        {"MIOpenDriver conv --batchsize 1 --in_channels 4 --in_h 8 --in_w 8 --out_channels 6 "
         "--conv_stride_h 2 --bias 1",
         "x=1x4x8x8 w=6x4x3x3 stride=2x1 bias=1 count=1\n"
         "op=transposed x=1x6x3x6 w=6x4x3x3 stride=2x1 output_padding=1x0 count=1\n"
         "pass=dw x=1x4x8x8 w=6x4x3x3 stride=2x1 bias=1 count=1\n"},
        {"Run `MIOpenDriver conv -n 1 -c 4 -! 5 -H 6 -W 7 -k 6 -@ 2 -# 2 -% 1 -_ 3 -m trans -g 2 "
         "-F 1` to see it",
         "op=transposed x=1x4x5x6x7 w=4x3x2x3x3 stride=2x1x1 output_padding=1x0x0 groups=2 "
         "count=1\n"},
        {"./MIOpenDriver pool -n 1 -c 2 -D 4 -H 5 -W 6 -Z 2 -m avg\n"
         "MIOpenDriver pool -n 1 -c 2 -D 4 -H 5 -W 6 -Z 2 -m avg\n",
         "op=avgpool x=1x2x4x5x6 kernel=2x3x3 count=1\n"
         "op=avgpool pass=dx x=1x2x4x5x6 kernel=2x3x3 count=1\n"},
        {"MIOpenDriver pool -W 1x2x5x6,NHWC -z same -F 1",
         "op=maxpool x=1x2x5x6 kernel=3 pad=1 layout=nhwc count=1\n"}};
    assert_texts_give(examples, CVY_COUNT(examples));
    assert_contains(expect(2, "convoy import 'MIOpenDriver convint8 -n 1'")->err, "type int8");
    assert_contains(expect(2, "convoy import 'MIOpenDriver conv -n $N'")->err, "no number");
    assert_contains(expect(2, "convoy import './benchdnn --ip mb1ic2iw3oc4'")->err, "--ip, which");
}

#define ENGINE SAMPLES "tensorrt.json"
#define STEM                                                                                       \
    "x=1x4x9x8 w=6x2x3x3 stride=2 pad=1 pad_end=1x0 groups=2 bias=1 residual=1 act=relu "          \
    "y_layout=nhwc math=tf32 count=1\n"
#define LAYERS                                                                                     \
    STEM "op=transposed x=1x6x3x4x4 w=6x2x3x3x3 stride=2 pad=1 pad_end=0 dtype=f16 count=1\n"      \
         "op=maxpool x=1x8x8x8 kernel=3 stride=2 pad_end=1 dtype=bf16 layout=nhwc count=1\n"

static void tensorrts_layers_are_read_however_they_are_cut(void **state)
{
    (void)state;
    static const example examples[] = {{"cat " ENGINE IMPORT, LAYERS},
                                       {"head -n 13 " ENGINE IMPORT, STEM},
                                       {"sed 's/^/12:00:01 worker | /' " ENGINE IMPORT, LAYERS},
                                       {"sed 's/\\([0-9]\\),/\\1,\\n/g' " ENGINE IMPORT, LAYERS},
                                       {"{ head -n 3 " ENGINE "; printf %65300s; tail -n +4 " ENGINE
                                        "; } | tr -d '\\n'" IMPORT,
                                        LAYERS}};
    assert_commands_give(examples, CVY_COUNT(examples));
    assert_contains(expect(0, examples[0][0])->err, "correlation, whose window TensorRT does not");
    assert_contains(expect(0, examples[1][0])->err, "cut off");
    assert_contains(expect(2, "head -n 9 " ENGINE " | sed s/-1,/null,/" IMPORT)->err, "no whole");
    write_text("names", "{\"Layers\": [\"stem\"\n,\"up\"\n]}\n");
    assert_contains(expect(2, "convoy import names")->err, "--profilingVerbosity=detailed");
}

#define EXECUTION                                                                                  \
    "dnnl_verbose,exec,cpu,convolution,jit,forward_inference,src_f32::blocked:abc:f0 "             \
    "dst_f32::blocked:abc:f0,"
#define SHAPE ",alg:convolution_direct,mb1_ic2oc3_iw4ow4kw1sw1dw0pw0,"
#define LAYER "x=1x2x4 w=3x2x1 "

static void old_spellings_and_decimal_commas_are_read(void **state)
{
    (void)state;
    static const example examples[] = {
        {EXECUTION SHAPE "3,8125", LAYER "seconds=0.0038125 count=1\n"},
        {EXECUTION SHAPE "1,5e+03", LAYER "seconds=1.5 count=1\n"},
        {EXECUTION SHAPE "1,500.25", LAYER "count=1\n"},
        {EXECUTION "attr-post-ops:eltwise_relu:0,25" SHAPE "2",
         LAYER "act=leaky_relu alpha=0.25 seconds=0.002 count=1\n"},
        {EXECUTION "post_ops:'sum;eltwise_bounded_relu:6;';" SHAPE "2",
         LAYER "residual=1 act=relu6 seconds=0.002 count=1\n"},
        {EXECUTION ",alg:convolution_direct,mb1_ic1,024oc3_iw4ow4kw1sw1dw0pw0,2",
         "x=1x1024x4 w=3x1024x1 seconds=0.002 count=1\n"},
        {"mkldnn_verbose,exec,convolution,jit:avx2,forward_inference,fsrc:nwc fwei:oiw fbia:x "
         "fdst:nwc" SHAPE "2",
         LAYER "bias=1 layout=nhwc seconds=0.002 count=1\n"},
        {"--conv --dir=FWD_I --attr-post-ops=relu:0,25 mb1ic2oc3iw4kw1",
         LAYER "act=leaky_relu alpha=0.25 count=1\n"}};
    assert_texts_give(examples, CVY_COUNT(examples));
}

static void a_log_may_start_like_anything(void **state)
{
    (void)state;
    static const example examples[] = {
        {"name=run1\n" EXECUTION SHAPE "2", LAYER "seconds=0.002 count=1\n"},
        {"x=1x1x4 w=1x1x1\n" EXECUTION SHAPE "2", LAYER "seconds=0.002 count=1\n"},
        {"--epochs 3\n" EXECUTION SHAPE "2", LAYER "seconds=0.002 count=1\n"},
        {"# MIOpenDriver conv -n 1\n" LAYER "# benchdnn --conv ic1oc1iw1kw1", LAYER "count=1\n"}};
    assert_texts_give(examples, CVY_COUNT(examples));
}

static void anything_else_gets_the_list_of_formats(void **state)
{
    (void)state;
    static const char *const texts[] = {"It is slow.\n", "lr=0.1 epochs=3\n", "{\"a\": 1}\n",
                                        "--epochs 3\n", "name=run1\nloss 0.3\n"};
    for (int i = 0; i < CVY_COUNT(texts); i++) {
        write_text("other", texts[i]);
        const outcome *o = expect(2, "convoy import other");
        assert_contains(o->err, "MIOpenDriver commands, and TensorRT's layer information");
        assert_null(strstr(o->err, "key=value"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pytorchs_error_gives_one_layer_from_any_part),
        cmocka_unit_test(snippets_and_dumps_of_every_rank_are_read),
        cmocka_unit_test(commands_count_only_their_runs),
        cmocka_unit_test(miopens_flags_have_its_meanings),
        cmocka_unit_test(tensorrts_layers_are_read_however_they_are_cut),
        cmocka_unit_test(old_spellings_and_decimal_commas_are_read),
        cmocka_unit_test(a_log_may_start_like_anything),
        cmocka_unit_test(anything_else_gets_the_list_of_formats)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
