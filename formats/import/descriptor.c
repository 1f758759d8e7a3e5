/* Descriptors, format tags, types and post-ops, as oneDNN writes them. */
#include "formats/import/descriptor.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/arith.h"
#include "core/keys.h"
#include "core/shape.h"
#include "core/text.h"
#include "formats/import/layer.h"

/* The keys of the axes d, h and w follow those of the channels. */
enum { G, MB, IC, OC, FIRST_AXIS };
enum { INPUT, OUTPUT, KERNEL, STRIDE, PAD, DILATION, AXIS_KEYS };
enum { AXES = 3, KEYS = FIRST_AXIS + AXES * AXIS_KEYS, ABSENT = -1, USUAL_BATCH = 2 };

static const char *const keys[KEYS] = {"g",  "mb", "ic", "oc", "id", "od", "kd", "sd",
                                       "pd", "dd", "ih", "oh", "kh", "sh", "ph", "dh",
                                       "iw", "ow", "kw", "sw", "pw", "dw"};

typedef struct descriptor {
    int64_t value[KEYS];
    const char *name;
} descriptor;

/* Moves past one key and its number. */
static bool read_key(const char **text, descriptor *d)
{
    for (int k = 0; k < KEYS; k++) {
        const size_t length = strlen(keys[k]);
        if (strncmp(*text, keys[k], length) != 0 || !isdigit((unsigned char)(*text)[length]))
            continue;
        char *end;
        d->value[k] = strtoll(*text + length, &end, 10);
        *text = end + strspn(end, "_");
        return true;
    }
    return false;
}

bool cvy_starts_descriptor(const char *word)
{
    descriptor unused;
    int count = 0;
    while (count < 2 && read_key(&word, &unused))
        count++;
    return count == 2;
}

static bool parse(const char *text, descriptor *d, cvy_reason *why)
{
    for (int k = 0; k < KEYS; k++)
        d->value[k] = ABSENT;
    const char *at = text + (*text == '"' || *text == '\'');
    while (*at && !strchr("n\"'", *at))
        if (!read_key(&at, d))
            return cvy_decline(why, "%.80s is no descriptor, from \"%.12s\" on", text, at);
    d->name = *at == 'n' ? at + 1 : "";
    for (int k = 0; k < KEYS; k++)
        if (d->value[k] > CVY_MAX_IMPORTED)
            return cvy_decline(why, "%s passes the limit of %d", keys[k], CVY_MAX_IMPORTED);
    return true;
}

bool cvy_is_pooling_descriptor(const char *text)
{
    descriptor d;
    cvy_reason ignored;
    return parse(text, &d, &ignored) && d.value[OC] == ABSENT;
}

static int64_t given_or(int64_t value, int64_t usual)
{
    return value == ABSENT ? usual : value;
}

/* Finds the keys of each spatial axis, and returns the rank. The outermost axis that is mentioned
 * stands for those after it, if none of them is. */
static int find_axes(const descriptor *d, const int64_t *axes[AXES])
{
    int rank = 0, mentioned = 0;
    for (int a = 0; a < AXES; a++) {
        const int64_t *axis = &d->value[FIRST_AXIS + a * AXIS_KEYS];
        bool any = false;
        for (int k = 0; k < AXIS_KEYS; k++)
            any |= axis[k] != ABSENT;
        mentioned += any;
        if (any || rank > 0)
            axes[rank++] = axis;
    }
    for (int a = 1; a < rank && mentioned == 1; a++)
        axes[a] = axes[0];
    return rank;
}

/* Derives the output or the padding, whichever is left out, as benchdnn does. */
static bool read_axis(const int64_t *axis, int a, convoy_problem *p, int64_t *output,
                      cvy_reason *why)
{
    const int64_t input = axis[INPUT], stride = given_or(axis[STRIDE], 1);
    if (input < 1 || axis[KERNEL] < 1 || stride < 1)
        return cvy_decline(why, "each axis needs an input, a kernel and a stride of at least 1");
    p->x[2 + a] = input;
    p->kernel[a] = axis[KERNEL];
    p->stride[a] = stride;
    p->dilation[a] = given_or(axis[DILATION], 0) + 1;
    const int64_t extent = cvy_window_extent(p, a), pad = given_or(axis[PAD], 0);
    const bool transposed = p->op == CONVOY_OP_TRANSPOSED;
    *output = given_or(axis[OUTPUT], transposed ? (input - 1) * stride + extent - 2 * pad
                                                : (input - extent + 2 * pad) / stride + 1);
    p->pad[a] = pad;
    if (axis[PAD] == ABSENT && axis[OUTPUT] != ABSENT)
        p->pad[a] = transposed ? ((input - 1) * stride - *output + extent) / 2
                               : ((*output - 1) * stride - input + extent) / 2;
    p->pad_end[a] = p->pad[a];
    return true;
}

/* A layer and its data gradient have the same weights, in PyTorch's order. */
static bool read_channels(const descriptor *d, bool gradient, convoy_problem *p, int64_t *output,
                          cvy_reason *why)
{
    const int64_t in = d->value[IC], out = d->value[OC], groups = cvy_max(d->value[G], 1);
    p->x[1] = in;
    if (cvy_is_pooling(p->op))
        return (in > 0 && out == ABSENT) || cvy_decline(why, "a pooling needs ic, and has no oc");
    if (in < 1 || out < 1 || in % groups != 0 || out % groups != 0)
        return cvy_decline(why, "a convolution needs ic and oc, both multiples of g");
    const bool transposed = p->op == CONVOY_OP_TRANSPOSED;
    p->groups = groups;
    p->w[0] = transposed ? in : out;
    p->w[1] = (transposed ? out : in) / groups;
    memcpy(p->w + 2, p->kernel, sizeof p->kernel);
    if (!gradient)
        return true;
    p->op = transposed ? CONVOY_OP_CONV : CONVOY_OP_TRANSPOSED;
    p->x[1] = out;
    for (int a = 0; a < p->rank; a++) {
        const int64_t input = p->x[2 + a];
        p->x[2 + a] = output[a];
        output[a] = input;
    }
    return true;
}

/* A name such as "res2a*3" ends with how often the network has that layer. */
static void read_name(const char *name, convoy_problem *p)
{
    size_t length = 0;
    for (; *name && length < sizeof p->name - 1; name++)
        if (*name != '"' && *name != '\'')
            p->name[length++] = (char)(*name > ' ' && *name <= '~' ? *name : '_');
    char *star = strrchr(p->name, '*'), *end;
    const int64_t count = star ? strtoll(star + 1, &end, 10) : 0;
    if (count > 0 && count <= CVY_MAX_IMPORTED && !*end) {
        p->count = count;
        *star = '\0';
    }
}

/* A convolution's dx is given as the layer that runs from its output to its input. */
static bool runs_backwards(const cvy_dnnl_words *words)
{
    return words->pass == CONVOY_PASS_DX && !cvy_is_pooling(words->op);
}

static bool read_shape(const cvy_dnnl_words *words, convoy_problem *p, int64_t *output,
                       cvy_reason *why)
{
    descriptor d;
    const int64_t *axes[AXES];
    if (!parse(words->descriptor, &d, why))
        return false;
    p->rank = find_axes(&d, axes);
    if (p->rank == 0)
        return cvy_decline(why, "%.80s has no spatial axis", words->descriptor);
    for (int a = 0; a < p->rank; a++)
        if (!read_axis(axes[a], a, p, &output[a], why))
            return false;
    p->x[0] = words->batch ? words->batch : given_or(d.value[MB], USUAL_BATCH);
    read_name(d.name, p);
    return read_channels(&d, runs_backwards(words), p, output, why);
}

static convoy_layout layout_of(const char *tag, cvy_tally *tally)
{
    const size_t length = strlen(tag);
    if (cvy_is_one_of(tag, length, "abx abc abcd abcde ncw nchw ncdhw"))
        return CONVOY_LAYOUT_NCHW;
    if (cvy_is_one_of(tag, length, "axb acb acdb acdeb nwc nhwc ndhwc"))
        return CONVOY_LAYOUT_NHWC;
    if (*tag && strcmp(tag, "any") != 0)
        cvy_tally_warn(tally,
                       "the layout %.20s has no counterpart; --set layout=nhwc changes the "
                       "one taken instead",
                       tag);
    return CONVOY_LAYOUT_DEFAULT;
}

/* The field of that number in a post-op such as clip:0:6, or the empty end. */
static const char *field(const char *post_op, int index)
{
    for (; index > 0; index--) {
        post_op += strcspn(post_op, ":+;");
        post_op += *post_op == ':';
    }
    return post_op;
}

static bool field_is(const char *post_op, int index, const char *words)
{
    const char *at = field(post_op, index);
    return cvy_is_one_of(at, strcspn(at, ":+;"), words);
}

static double number_in(const char *post_op, int index)
{
    const char *at = field(post_op, index);
    return *at == '+' ? 0 : cvy_read_decimal(at);
}

static cvy_fused read_post_op(const char *op)
{
    /* A mask has a bit for each axis along which the operand varies: 1 for N, 2 for the channels.
     */
    const bool per_channel = field_is(op, 2, "2 per_oc per_dim_1");
    if (field_is(op, 0, "sum"))
        return (cvy_fused){.term = CVY_ADD};
    if (field_is(op, 0, "mul binary_mul") && per_channel)
        return (cvy_fused){.term = CVY_SCALE};
    if (field_is(op, 0, "add binary_add") && per_channel)
        return (cvy_fused){.term = CVY_BIAS};
    if (field_is(op, 0, "add binary_add") &&
        (field_is(op, 2, "per_tensor") || number_in(op, 2) > 3))
        return (cvy_fused){.term = CVY_ADD};
    if (field_is(op, 0, "relu eltwise_relu"))
        return cvy_clipped_relu(number_in(op, 1), 0, INFINITY);
    if (field_is(op, 0, "clip clip_v2 eltwise_clip eltwise_clip_v2"))
        return cvy_clipped_relu(0, number_in(op, 1), number_in(op, 2));
    if (field_is(op, 0, "brelu bounded_relu eltwise_bounded_relu"))
        return cvy_clipped_relu(0, 0, number_in(op, 1));
    const convoy_act act = field_is(op, 0, "gelu_erf eltwise_gelu_erf") ? CONVOY_ACT_GELU
                           : field_is(op, 0, "swish eltwise_swish") && number_in(op, 1) == 1
                               ? CONVOY_ACT_SILU
                           : field_is(op, 0, "logistic eltwise_logistic") ? CONVOY_ACT_SIGMOID
                           : field_is(op, 0, "tanh eltwise_tanh")         ? CONVOY_ACT_TANH
                                                                          : CONVOY_ACT_NONE;
    return (cvy_fused){.term = act == CONVOY_ACT_NONE ? CVY_NO_TERM : CVY_ACTIVATION, .act = act};
}

/* Before version 2.3, semicolons stood between them. */
static void read_post_ops(const char *text, convoy_problem *p, cvy_tally *tally)
{
    while (*text && cvy_fuse(p, read_post_op(text))) {
        text += strcspn(text, "+;");
        text += strspn(text, "+;");
    }
    if (*text)
        cvy_tally_warn(tally, "left out the post-ops %.80s", text);
}

/* benchdnn may give three types, as bf16:bf16:f32 or bf16bf16f32: the source's comes first. */
static bool read_type(const char *text, convoy_problem *p, cvy_reason *why)
{
    for (p->dtype = CONVOY_BF16; p->dtype != CONVOY_F32; p->dtype--)
        if (strstr(text, cvy_dtype_name(p->dtype)) == text)
            return true;
    return !*text || strstr(text, "f32") == text ||
           cvy_decline(why, "the type %.20s is none of f32, f16 and bf16", text);
}

void cvy_add_dnnl_layer(cvy_tally *tally, const cvy_dnnl_words *words)
{
    convoy_problem p = {.op = words->op,
                        .pass = runs_backwards(words) ? CONVOY_PASS_Y : words->pass,
                        .count_pad = words->count_pad,
                        .bias = words->bias,
                        .seconds = words->seconds};
    int64_t output[CONVOY_MAX_RANK];
    cvy_reason why;
    if (!read_type(words->type, &p, &why) || !read_shape(words, &p, output, &why)) {
        cvy_tally_skip(tally, "%s", why.text);
    } else {
        const convoy_layout source = layout_of(words->source_tag, tally);
        const convoy_layout destination = layout_of(words->destination_tag, tally);
        cvy_set_layouts(&p, runs_backwards(words) ? destination : source,
                        runs_backwards(words) ? source : destination);
        /* Each of these modes allows at least TF32's rounding. */
        if (p.dtype == CONVOY_F32 && field_is(words->fpmath, 0, "tf32 bf16 f16 any"))
            p.math = CONVOY_MATH_TF32;
        read_post_ops(words->post_ops, &p, tally);
        cvy_tally_add(tally, &p, output);
    }
}
