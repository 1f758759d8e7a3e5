/* A command is an operation with its type, such as convfp16, and then flags with one value each.
 * The same letter means different things to conv and to pool. */
#include "formats/import/miopen.h"

#include <ctype.h>
#include <string.h>

#include "core/arith.h"
#include "core/shape.h"
#include "formats/import/layer.h"

#define PROGRAM "MIOpenDriver"

enum { FORWARD = 1, DATA_GRADIENT = 2, WEIGHT_GRADIENT = 4 };

/* Those from SIZE to OUTPUT_PAD have three settings each, for d, h and w. */
enum { SIZE = 0, KERNEL = 3, STRIDE = 6, PAD = 9, DILATION = 12, OUTPUT_PAD = 15, BATCH = 18 };
enum { IN = BATCH + 1, OUT, GROUPS, RANK, DIRECTIONS, BIAS, NUMBERS };
enum { MODE = NUMBERS, PAD_MODE, X_LAYOUT, Y_LAYOUT, W_LAYOUT, INPUT, SETTINGS };

/* The flag's spellings for a convolution and for a pooling, and the driver's default. */
static const struct {
    const char *conv, *pool, *usual;
} flags[SETTINGS] = {[SIZE] = {"-! --in_d", "-D --in_d", "32"},
                     {"-H --in_h", "-H --in_h", "32"},
                     {"-W --in_w", "-W --in_w", "32"},
                     [KERNEL] = {"-@ --fil_d", "-Z --win_d", "3"},
                     {"-y --fil_h", "-y --win_h", "3"},
                     {"-x --fil_w", "-x --win_w", "3"},
                     [STRIDE] = {"-# --conv_stride_d", "-s --pool_stride_d", "1"},
                     {"-u --conv_stride_h --conv_stride_0", "-v --pool_stride_h", "1"},
                     {"-v --conv_stride_w --conv_stride_1", "-u --pool_stride_w", "1"},
                     [PAD] = {"-$ --pad_d", "-o --pad_d", "0"},
                     {"-p --pad_h", "-p --pad_h", "0"},
                     {"-q --pad_w", "-q --pad_w", "0"},
                     [DILATION] = {"-^ --dilation_d", "", "1"},
                     {"-l --dilation_h", "", "1"},
                     {"-j --dilation_w", "", "1"},
                     [OUTPUT_PAD] = {"-% --trans_output_pad_d", "", "0"},
                     {"-Y --trans_output_pad_h", "", "0"},
                     {"-X --trans_output_pad_w", "", "0"},
                     [BATCH] = {"-n --batchsize", "-n --batchsize", "100"},
                     [IN] = {"-c --in_channels", "-c --in_channels", "3"},
                     [OUT] = {"-k --out_channels", "", "32"},
                     [GROUPS] = {"-g --group_count", "", "1"},
                     [RANK] = {"-_ --spatial_dim", "-d --spatial_dim", "2"},
                     [DIRECTIONS] = {"-F --forw", "-F --forw", "0"},
                     [BIAS] = {"-b --bias", "", "0"},
                     [MODE] = {"-m --mode", "-m --mode", ""},
                     [PAD_MODE] = {"-z --pad_mode", "-z --pad_mode", ""},
                     [X_LAYOUT] = {"-I --in_layout", "", ""},
                     [Y_LAYOUT] = {"-O --out_layout", "", ""},
                     [W_LAYOUT] = {"-f --fil_layout", "", ""},
                     [INPUT] = {"", "--input", ""}};

typedef struct command {
    bool pooling, logged;
    const char *text[SETTINGS];
    int64_t value[NUMBERS];
} command;

/* Where the operation starts, or NULL. Prose that only names the program has no flag after it. */
static const char *find_operation(const char *line)
{
    for (const char *at = line; (at = strstr(at, PROGRAM));) {
        at += strlen(PROGRAM);
        at += strncmp(at, ".exe", strlen(".exe")) == 0 ? strlen(".exe") : 0;
        const char *operation = at + strspn(at, CVY_SPACES);
        const char *after = operation + strcspn(operation, CVY_SPACES);
        if (operation > at && isalpha((unsigned char)*operation) &&
            after[strspn(after, CVY_SPACES)] == '-')
            return operation;
    }
    return NULL;
}

bool cvy_is_miopen_command(const char *line)
{
    return find_operation(line) != NULL;
}

static char *next_word(char **rest)
{
    char *word = NULL;
    while (*rest && (!word || !*word))
        word = strsep(rest, CVY_SPACES "\"'`;\\");
    return word && *word ? word : NULL;
}

static bool read_flags(char *rest, command *c, cvy_reason *why)
{
    for (int i = 0; i < SETTINGS; i++)
        c->text[i] = flags[i].usual;
    for (const char *flag; (flag = next_word(&rest)) && *flag == '-';) {
        const char *value = next_word(&rest);
        if (!value)
            return cvy_decline(why, "a command that is cut off after %.20s", flag);
        for (int i = 0; i < SETTINGS; i++)
            if (cvy_is_one_of(flag, strlen(flag), c->pooling ? flags[i].pool : flags[i].conv))
                c->text[i] = value;
    }
    /* Newer drivers describe a pooling's input in one word, under the old letter for its width. */
    if (c->pooling && strchr(c->text[SIZE + 2], 'x'))
        c->text[INPUT] = c->text[SIZE + 2];
    for (int i = *c->text[INPUT] ? KERNEL : 0; i < NUMBERS; i++)
        if (c->text[i][strspn(c->text[i], "0123456789")] ||
            !cvy_read_integers(c->text[i], "", &c->value[i], 1) || c->value[i] > CVY_MAX_IMPORTED)
            return cvy_decline(why, "%.2s %.20s, which is no number from 0 to %d",
                               c->pooling ? flags[i].pool : flags[i].conv, c->text[i],
                               CVY_MAX_IMPORTED);
    /* The log gives the depth of a 3D pooling, but not its rank. */
    if (c->pooling && c->text[SIZE] != flags[SIZE].usual)
        c->value[RANK] = 3;
    return true;
}

static convoy_layout layout_of(const char *name, cvy_tally *tally)
{
    if (cvy_is_one_of(name, strlen(name), "NHWC NDHWC"))
        return CONVOY_LAYOUT_NHWC;
    if (*name && !cvy_is_one_of(name, strlen(name), "NCHW NCDHW"))
        cvy_tally_warn(tally, "the layout %.20s has no counterpart, and becomes nchw", name);
    return CONVOY_LAYOUT_NCHW;
}

/* Sizes, and then strides or a layout: 1x8x6x6,288x1x48x8 or 1x8x6x6,NHWC. */
static void read_input(const char *text, convoy_problem *p, cvy_tally *tally)
{
    int64_t strides[CONVOY_MAX_DIMS];
    const char *rest = text + strcspn(text, ",");
    rest += *rest == ',';
    p->rank = cvy_read_integers(text, "x", p->x, CONVOY_MAX_DIMS) - 2;
    if (p->rank > 0 && cvy_read_integers(rest, "x", strides, CONVOY_MAX_DIMS) == p->rank + 2) {
        memcpy(p->x_strides, strides, (size_t)(p->rank + 2) * sizeof *strides);
        p->layout = strides[1] < strides[p->rank + 1] ? CONVOY_LAYOUT_NHWC : CONVOY_LAYOUT_NCHW;
    } else {
        p->layout = layout_of(rest, tally);
    }
}

static bool read_window(const command *c, convoy_problem *p, cvy_reason *why)
{
    const bool transposed = p->op == CONVOY_OP_TRANSPOSED;
    if (p->rank != 2 && p->rank != 3)
        return cvy_decline(why, "a command whose input is neither 2D nor 3D");
    for (int a = 0; a < p->rank; a++) {
        const int64_t *value = c->value + 3 - p->rank + a;
        if (!*c->text[INPUT])
            p->x[2 + a] = value[SIZE];
        if (value[STRIDE] < 1 || value[DILATION] < 1)
            return cvy_decline(why, "a stride or a dilation of 0");
        (c->pooling ? p->kernel : p->w + 2)[a] = value[KERNEL];
        p->stride[a] = value[STRIDE];
        p->dilation[a] = value[DILATION];
        p->output_padding[a] = transposed ? value[OUTPUT_PAD] : 0;
        p->pad[a] = value[PAD];
        if (transposed)
            continue;
        if (strcmp(c->text[PAD_MODE], "same") == 0)
            p->padding = CONVOY_PADDING_SAME;
        if (p->padding == CONVOY_PADDING_SAME || strcmp(c->text[PAD_MODE], "valid") == 0)
            p->pad[a] = 0;
    }
    return true;
}

/* The log gives a transposed layer's output channels for one group, and the driver takes all. */
static bool read_convolution(const command *c, convoy_problem *p, cvy_tally *tally, cvy_reason *why)
{
    const bool transposed = strcmp(c->text[MODE], "trans") == 0;
    const int64_t in = c->value[IN], out = c->value[OUT], groups = cvy_max(c->value[GROUPS], 1);
    const bool of_one_group = transposed && c->logged && groups > 1;
    if (in % groups != 0 || (out % groups != 0 && !of_one_group))
        return cvy_decline(why, "a convolution needs -c and -k, both multiples of -g");
    if (of_one_group)
        cvy_tally_warn(tally, "took -k of a logged transposed layer as one group's channels");
    p->op = transposed ? CONVOY_OP_TRANSPOSED : CONVOY_OP_CONV;
    p->groups = groups;
    p->w[0] = transposed ? in : out;
    p->w[1] = of_one_group ? out : (transposed ? out : in) / groups;
    p->bias = c->value[BIAS] != 0;
    p->layout = layout_of(c->text[X_LAYOUT], tally);
    p->y_layout = layout_of(c->text[Y_LAYOUT], tally);
    if (!read_window(c, p, why))
        return false;
    if (layout_of(c->text[W_LAYOUT], tally) == CONVOY_LAYOUT_NHWC)
        cvy_set_channels_last_weights(p);
    return true;
}

static bool read_pooling(const command *c, convoy_problem *p, cvy_tally *tally, cvy_reason *why)
{
    const char *mode = c->text[MODE];
    if (*mode && !cvy_is_one_of(mode, strlen(mode), "max avg avg_in"))
        return cvy_decline(why, "the pooling mode %.20s is none of max, avg and avg_in", mode);
    p->op = *mode == 'a' ? CONVOY_OP_AVGPOOL : CONVOY_OP_MAXPOOL;
    p->count_pad = strcmp(mode, "avg_in") == 0;
    if (*c->text[INPUT])
        read_input(c->text[INPUT], p, tally);
    return read_window(c, p, why);
}

/* The same weights, from the layer's output to its input. */
static void add_data_gradient(const convoy_problem *given, cvy_tally *tally)
{
    convoy_problem layer;
    cvy_reason why;
    if (cvy_normalise(given, &layer, &why) != CONVOY_OK) {
        cvy_tally_skip(tally, "%s", why.text);
        return;
    }
    convoy_problem p = layer;
    p.op = layer.op == CONVOY_OP_CONV ? CONVOY_OP_TRANSPOSED : CONVOY_OP_CONV;
    p.bias = 0;
    p.layout = layer.y_layout;
    p.y_layout = layer.layout;
    cvy_output_shape(&layer, p.x);
    memset(p.output_padding, 0, sizeof p.output_padding);
    cvy_tally_add(tally, &p, layer.x + 2);
}

static bool read_operation(const char *word, command *c, convoy_problem *p, cvy_reason *why)
{
    c->pooling = strncmp(word, "pool", strlen("pool")) == 0;
    if (!c->pooling && strncmp(word, "conv", strlen("conv")) != 0)
        return cvy_decline(why, PROGRAM " %.20s: only conv and pool are imported", word);
    const char *type = word + strlen("conv");
    p->dtype = !strcmp(type, "fp16")    ? CONVOY_F16
               : !strcmp(type, "bfp16") ? CONVOY_BF16
                                        : CONVOY_F32;
    return !*type || p->dtype != CONVOY_F32 ||
           cvy_decline(why, "the type %.20s is none of f32, f16 and bf16", type);
}

static bool add_command(char *rest, command *c, cvy_tally *tally, cvy_reason *why)
{
    convoy_problem p = {0};
    const char *operation = next_word(&rest);
    if (!read_operation(operation ? operation : "", c, &p, why) || !read_flags(rest, c, why))
        return false;
    p.rank = (int)c->value[RANK];
    p.x[0] = c->value[BATCH];
    p.x[1] = c->value[IN];
    if (!(c->pooling ? read_pooling : read_convolution)(c, &p, tally, why))
        return false;
    /* To the driver -F 0 is every direction, but the log writes it for a pooling's gradient. */
    const int64_t directions = c->value[DIRECTIONS]      ? c->value[DIRECTIONS]
                               : c->pooling && c->logged ? DATA_GRADIENT
                                                         : ~0;
    if (directions & FORWARD)
        cvy_tally_add(tally, &p, NULL);
    if (directions & DATA_GRADIENT && !c->pooling)
        add_data_gradient(&p, tally);
    p.pass = c->pooling ? CONVOY_PASS_DX : CONVOY_PASS_DW;
    if (directions & (c->pooling ? DATA_GRADIENT : WEIGHT_GRADIENT))
        cvy_tally_add(tally, &p, NULL);
    return true;
}

/* A search for the best kernel is no run, and nor is the driver's echo of its own arguments. */
void cvy_read_miopen_command(cvy_miopen_log *log, char *line, cvy_tally *tally)
{
    const bool has_path = strstr(line, "/" PROGRAM) || strstr(line, "\\" PROGRAM);
    command c = {.logged = strstr(line, "Command [") != NULL};
    cvy_reason why;
    tally->restating = strstr(line, "LogCmdFind") || (log->after_path && !has_path);
    log->after_path = has_path;
    if (!add_command(line + (find_operation(line) - line), &c, tally, &why))
        cvy_tally_skip(tally, "%s", why.text);
    tally->restating = false;
}
