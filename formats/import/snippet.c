/* Reads the two calls that matter, as PyTorch prints them and as people write them:
 *     data = torch.randn([4, 48, 20, 20], dtype=torch.half).to(memory_format=torch.channels_last)
 *     net = torch.nn.Conv2d(48, 24, kernel_size=[3, 3], padding=[1, 1], groups=1) */
#include "formats/import/snippet.h"

#include <string.h>

#include "core/arith.h"
#include "formats/import/layer.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyz_0123456789"
#define TF32_SETTING "cudnn.allow_tf32"

enum { IN, OUT, KERNEL, STRIDE, PADDING, DILATION, GROUPS, BIAS, MODE, OUTPUT_PADDING, PARAMETERS };
enum { LONGEST_STATEMENT = 512 };

static const char *const names[PARAMETERS] = {
    "in_channels", "out_channels", "kernel_size", "stride",       "padding",
    "dilation",    "groups",       "bias",        "padding_mode", "output_padding"};

/* The order of a transposed layer's parameters; a convolution's is that of the enumeration. */
static const int transposed_order[PARAMETERS] = {
    IN, OUT, KERNEL, STRIDE, PADDING, OUTPUT_PADDING, GROUPS, BIAS, DILATION, MODE};

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

bool cvy_mentions_torch(const char *line)
{
    return strstr(line, "torch.") || strstr(line, "nn.Conv");
}

cvy_statement cvy_statement_at(const char *text)
{
    static const char *const makers[] = {"torch.randn(", "torch.rand(", "torch.zeros(",
                                         "torch.ones(", "torch.empty("};
    for (int i = 0; i < CVY_COUNT(makers) && *text == 't'; i++)
        if (starts_with(text, makers[i]))
            return CVY_INPUT_STATEMENT;
    return starts_with(text, "nn.Conv")      ? CVY_LAYER_STATEMENT
           : starts_with(text, TF32_SETTING) ? CVY_TF32_SETTING
                                             : CVY_NO_STATEMENT;
}

bool cvy_starts_another_snippet(const cvy_snippet *s, cvy_statement next)
{
    return s->has_layer && (s->dims > 0 || next == CVY_LAYER_STATEMENT);
}

/* Past the comma that ends an argument, or at the bracket or the end that closes the call. */
static const char *next_argument(const char *text)
{
    for (int depth = 0; *text && (depth > 0 || *text != ')'); text++) {
        depth += (*text == '(' || *text == '[') - (*text == ')' || *text == ']');
        if (depth == 0 && *text == ',')
            return text + 1 + strspn(text + 1, " ");
    }
    return text;
}

/* One number for all `count` places, or a list of that many. An absent argument is `usual`. */
static bool read_values(const char *text, int64_t usual, int64_t *values, int count)
{
    const bool is_list = text && (*text == '[' || *text == '(');
    values[0] = usual;
    const int given =
        text ? cvy_read_integers(text + is_list, is_list ? ", " : "", values, count) : 1;
    for (int i = 1; i < count && given == 1; i++)
        values[i] = values[0];
    const char *end = text && !is_list ? text + strspn(text, "0123456789 ") : ",";
    return (given == 1 || given == count) && (*end == ',' || *end == ')');
}

static bool is_quoted(const char *text, const char *word)
{
    return text && (*text == '"' || *text == '\'') && starts_with(text + 1, word);
}

static bool read_padding(const char *const given[PARAMETERS], convoy_problem *p)
{
    p->pad_mode = is_quoted(given[MODE], "reflect")     ? CONVOY_PAD_REFLECT
                  : is_quoted(given[MODE], "replicate") ? CONVOY_PAD_REPLICATE
                  : is_quoted(given[MODE], "circular")  ? CONVOY_PAD_CIRCULAR
                                                        : CONVOY_PAD_ZEROS;
    if (is_quoted(given[PADDING], "same"))
        p->padding = CONVOY_PADDING_SAME;
    return is_quoted(given[PADDING], "same") || is_quoted(given[PADDING], "valid") ||
           read_values(given[PADDING], 0, p->pad, p->rank);
}

/* Finds where each parameter's value starts. False if the call does not close on its line. */
static bool find_arguments(const char *text, bool transposed, const char *given[PARAMETERS])
{
    for (int place = 0; *text && *text != ')'; text = next_argument(text), place++) {
        const size_t length = strspn(text, NAME_LETTERS);
        const char *sign = text + length + strspn(text + length, " ");
        if (*sign != '=' && place < PARAMETERS)
            given[transposed ? transposed_order[place] : place] = text;
        for (int i = 0; i < PARAMETERS && *sign == '='; i++)
            if (cvy_is_one_of(text, length, names[i]))
                given[i] = sign + 1 + strspn(sign + 1, " ");
    }
    return *text == ')';
}

/* cuDNN is not given the bias, so only one that is asked for by name or place counts. */
static void read_layer(cvy_snippet *s, const char *text)
{
    text += strlen("nn.Conv");
    const bool transposed = starts_with(text, "Transpose");
    text += transposed ? strlen("Transpose") : 0;
    const char *given[PARAMETERS] = {0};
    if (*text < '1' || *text > '3' || !starts_with(text + 1, "d(") ||
        !find_arguments(text + 3 + strspn(text + 3, " "), transposed, given) || !given[KERNEL])
        return;
    convoy_problem p = s->problem;
    int64_t in, out;
    p.rank = *text - '0';
    p.op = transposed ? CONVOY_OP_TRANSPOSED : CONVOY_OP_CONV;
    p.bias = given[BIAS] && starts_with(given[BIAS], "True");
    if (!read_values(given[IN], 0, &in, 1) || !read_values(given[OUT], 0, &out, 1) ||
        !read_values(given[GROUPS], 1, &p.groups, 1) || p.groups < 1 ||
        !read_values(given[KERNEL], 0, p.w + 2, p.rank) ||
        !read_values(given[STRIDE], 1, p.stride, p.rank) ||
        !read_values(given[DILATION], 1, p.dilation, p.rank) ||
        !read_values(given[OUTPUT_PADDING], 0, p.output_padding, p.rank) ||
        !read_padding(given, &p))
        return;
    p.w[0] = transposed ? in : out;
    p.w[1] = (transposed ? out : in) / p.groups;
    s->problem = p;
    s->in_channels = in;
    s->has_layer = true;
}

/* PyTorch's snippet calls bfloat16 "unsupported". */
static void read_type_and_layout(cvy_snippet *s, const char *statement)
{
    if (strstr(statement, "bfloat16") || strstr(statement, "torch.unsupported"))
        s->problem.dtype = CONVOY_BF16;
    else if (strstr(statement, ".half") || strstr(statement, "float16"))
        s->problem.dtype = CONVOY_F16;
    else if (strstr(statement, ".double") || strstr(statement, "float64"))
        s->other_type = "double";
    s->channels_last |= strstr(statement, "channels_last") != NULL;
}

static void read_input(cvy_snippet *s, const char *text)
{
    int64_t sizes[CONVOY_MAX_DIMS] = {0};
    const char *first = text + strcspn(text, "(");
    first += strspn(first, "([ ");
    const int dims = cvy_read_integers(first, ", ", sizes, CONVOY_MAX_DIMS);
    const char *end = first + strspn(first, "0123456789, ");
    if (dims < 3 || !(*end == ')' || *end == ']' || end[strspn(end, NAME_LETTERS)] == '='))
        return;
    memcpy(s->problem.x, sizes, sizeof sizes);
    s->dims = dims;
}

const char *cvy_read_statement(cvy_snippet *s, cvy_statement statement, const char *text)
{
    char own[LONGEST_STATEMENT];
    size_t length = 1;
    while (text[length] && length < sizeof own - 1 && !cvy_statement_at(text + length))
        length++;
    snprintf(own, sizeof own, "%.*s", (int)length, text);
    if (statement == CVY_TF32_SETTING) {
        const char *value = own + strlen(TF32_SETTING);
        s->forbids_tf32 = starts_with(value + strspn(value, " ="), "False");
        return text + strlen(TF32_SETTING);
    }
    (statement == CVY_LAYER_STATEMENT ? read_layer : read_input)(s, own);
    read_type_and_layout(s, own);
    return text + 1;
}

void cvy_add_snippet(const cvy_snippet *s, cvy_tally *tally)
{
    convoy_problem p = s->problem;
    if (!s->has_layer)
        return;
    if (s->dims != p.rank + 2 || p.x[1] != s->in_channels) {
        cvy_tally_skip(tally,
                       "an nn.Conv%dd with no torch.randn(...) beside it that gives its "
                       "input's sizes",
                       p.rank);
    } else if (s->other_type) {
        cvy_tally_skip(tally, "the type %s is none of f32, f16 and bf16", s->other_type);
    } else {
        if (p.dtype == CONVOY_F32 && !s->forbids_tf32)
            p.math = CONVOY_MATH_TF32;
        if (s->channels_last) {
            p.layout = CONVOY_LAYOUT_NHWC;
            cvy_set_channels_last_weights(&p);
        }
        cvy_tally_add(tally, &p, NULL);
    }
}
