/* A layer has a LayerType, which names its implementation, and where TensorRT's classic builder
 * made it, a ParameterType with the parameters. Sizes are N, C, spatial in every format. */
#include "formats/import/tensorrt.h"

#include <math.h>
#include <string.h>

#include "core/arith.h"
#include "core/shape.h"
#include "formats/import/layer.h"

#define LAYER_KEY "\"LayerType\""

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool is_whole(const json_t *value)
{
    const double number = json_number_value(value);
    return json_is_number(value) && fabs(number) <= CVY_MAX_IMPORTED && number == floor(number);
}

static int64_t number_of(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return is_whole(value) ? (int64_t)json_number_value(value) : json_is_true(value);
}

static bool has(const json_t *object, const char *key, const char *part)
{
    return strcasestr(text_of(object, key), part) != NULL;
}

static const json_t *first_tensor(const json_t *layer, const char *key)
{
    return json_array_get(json_object_get(layer, key), 0);
}

/* A list that is absent leaves the values as they are. */
static bool read_list(const json_t *object, const char *key, int64_t *values, int count)
{
    const json_t *list = json_object_get(object, key);
    if (json_array_size(list) != (size_t)count)
        return !list;
    for (int i = 0; i < count; i++) {
        const json_t *value = json_array_get(list, (size_t)i);
        if (!is_whole(value))
            return false;
        values[i] = (int64_t)json_number_value(value);
    }
    return true;
}

/* Newer releases give the two apart, or only the type. */
static bool is_described_as(const json_t *tensor, const char *part)
{
    return has(tensor, "Format/Datatype", part) || has(tensor, "Datatype", part) ||
           has(tensor, "Format", part);
}

static bool read_type(const json_t *x, convoy_problem *p, cvy_reason *why)
{
    if (is_described_as(x, "bf16") || is_described_as(x, "bfloat16"))
        p->dtype = CONVOY_BF16;
    else if (is_described_as(x, "fp16") || is_described_as(x, "half"))
        p->dtype = CONVOY_F16;
    else if (!is_described_as(x, "fp32") && !is_described_as(x, "float"))
        return cvy_decline(why, "the type of \"%.80s%.20s\" is none of f32, f16 and bf16",
                           text_of(x, "Format/Datatype"), text_of(x, "Datatype"));
    return true;
}

static convoy_layout layout_of(const json_t *tensor, cvy_tally *tally)
{
    if (is_described_as(tensor, "vectorized")) {
        cvy_tally_warn(tally, "a channel-vectorized format has no counterpart; --set layout=nhwc "
                              "changes the one taken instead");
        return CONVOY_LAYOUT_DEFAULT;
    }
    return is_described_as(tensor, "channel major") ? CONVOY_LAYOUT_NHWC
           : is_described_as(tensor, "row major")   ? CONVOY_LAYOUT_NCHW
                                                    : CONVOY_LAYOUT_DEFAULT;
}

static bool read_op(const json_t *layer, convoy_problem *p, cvy_reason *why)
{
    const char *kind = text_of(layer, "LayerType");
    if (has(layer, "ParameterType", "pooling")) {
        const char *mode = text_of(layer, "PoolingType");
        p->op = strcmp(mode, "MAX") == 0 ? CONVOY_OP_MAXPOOL : CONVOY_OP_AVGPOOL;
        p->count_pad = p->op == CONVOY_OP_AVGPOOL &&
                       json_object_get(layer, "AverageCountExcludesPadding") &&
                       !number_of(layer, "AverageCountExcludesPadding");
        return cvy_is_one_of(mode, strlen(mode), "MAX AVERAGE") ||
               cvy_decline(why, "the pooling %.20s is neither MAX nor AVERAGE", mode);
    }
    if (has(layer, "ParameterType", "convolution")) {
        const bool transposed = strcasestr(kind, "deconv") || has(layer, "ParameterType", "deconv");
        p->op = transposed ? CONVOY_OP_TRANSPOSED : CONVOY_OP_CONV;
        return true;
    }
    if (strcasestr(kind, "conv") || strcasestr(kind, "pool") || strcmp(kind, "correlation") == 0)
        return cvy_decline(why,
                           "%.40s, whose window TensorRT does not give; python -m convoy.onnx "
                           "reads it from the model",
                           kind);
    return cvy_decline(why, "%.40s, which is no convolution or pooling", kind);
}

static bool read_sizes(const json_t *layer, convoy_problem *p, int64_t *y, cvy_reason *why)
{
    const json_t *x = first_tensor(layer, "Inputs");
    const int dims =
        (int)cvy_min(CONVOY_MAX_DIMS, (int64_t)json_array_size(json_object_get(x, "Dimensions")));
    const int rank = p->rank = dims - 2;
    const bool pooling = cvy_is_pooling(p->op);
    for (int a = 0; a < CONVOY_MAX_RANK; a++)
        p->stride[a] = p->dilation[a] = a < rank;
    if (rank < 1 || !read_list(x, "Dimensions", p->x, dims) ||
        !read_list(first_tensor(layer, "Outputs"), "Dimensions", y, dims) ||
        !read_list(layer, pooling ? "WindowSize" : "Kernel", pooling ? p->kernel : p->w + 2,
                   rank) ||
        !read_list(layer, "Stride", p->stride, rank) ||
        !read_list(layer, "Dilation", p->dilation, rank) ||
        !read_list(layer, "PrePadding", p->pad, rank) ||
        !read_list(layer, "PostPadding", p->pad_end, rank))
        return cvy_decline(why,
                           "a layer of TensorRT's whose sizes are missing or no whole numbers");
    for (int i = 1; i < dims; i++)
        if (p->x[i] < 0 || y[i] < 0)
            return cvy_decline(why, "a layer with dynamic sizes (-1): inspect the engine with its "
                                    "input shapes set, as trtexec --shapes does");
    if (pooling)
        return true;
    if (json_object_get(layer, "Groups") && number_of(layer, "Groups") < 1)
        return cvy_decline(why, "a layer of TensorRT's whose Groups is no positive number");
    const bool transposed = p->op == CONVOY_OP_TRANSPOSED;
    p->groups = cvy_max(number_of(layer, "Groups"), 1);
    p->w[0] = transposed ? p->x[1] : y[1];
    p->w[1] = (transposed ? y[1] : p->x[1]) / p->groups;
    return true;
}

/* These modes leave PrePadding at 0. Any extra padding goes to the end that the name says. */
static void resolve_same_padding(const json_t *layer, convoy_problem *p, const int64_t *y)
{
    for (int a = 0; a < p->rank && has(layer, "PaddingMode", "SAME"); a++) {
        const bool transposed = p->op == CONVOY_OP_TRANSPOSED;
        const double few = (double)(transposed ? p->x : y)[2 + a];
        const double many = (double)(transposed ? y : p->x)[2 + a];
        const double kernel = (double)(cvy_is_pooling(p->op) ? p->kernel[a] : p->w[2 + a]);
        const double needed =
            (few - 1) * (double)p->stride[a] + (kernel - 1) * (double)p->dilation[a] + 1 - many;
        const int64_t total = needed > 0 && needed < CVY_MAX_IMPORTED ? (int64_t)needed : 0;
        p->pad[a] = (total + has(layer, "PaddingMode", "LOWER")) / 2;
        p->pad_end[a] = total - p->pad[a];
    }
}

static void read_epilogue(const json_t *layer, convoy_problem *p, cvy_tally *tally)
{
    const char *name = text_of(layer, "Activation");
    p->bias = number_of(layer, "HasBias") || number_of(json_object_get(layer, "Bias"), "Count") > 0;
    p->residual = number_of(layer, "HasResidual") != 0;
    if (strcmp(name, "RELU") == 0 || (!*name && number_of(layer, "HasReLU")))
        p->act = CONVOY_ACT_RELU;
    else if (strcmp(name, "SWISH") == 0)
        p->act = CONVOY_ACT_SILU;
    else if (strcmp(name, "SIGMOID") == 0)
        p->act = CONVOY_ACT_SIGMOID;
    else if (strcmp(name, "TANH") == 0)
        p->act = CONVOY_ACT_TANH;
    else if (strcmp(name, "GELU_ERF") == 0)
        p->act = CONVOY_ACT_GELU;
    else if (*name && strcmp(name, "NONE") != 0)
        cvy_tally_warn(tally, "left out the activation %.20s, whose constants are not given", name);
}

static void add_layer(const json_t *layer, cvy_tally *tally)
{
    const json_t *x = first_tensor(layer, "Inputs");
    convoy_problem p = {0};
    int64_t y[CONVOY_MAX_DIMS] = {0};
    cvy_reason why;
    if (!read_op(layer, &p, &why) || !read_sizes(layer, &p, y, &why) || !read_type(x, &p, &why)) {
        cvy_tally_skip(tally, "%s", why.text);
        return;
    }
    if (p.x[0] < 0) {
        cvy_tally_warn(tally, "took a batch of 1 for a dynamic one");
        p.x[0] = 1;
    }
    const convoy_layout layout = layout_of(x, tally);
    cvy_set_layouts(&p, layout, layout_of(first_tensor(layer, "Outputs"), tally));
    resolve_same_padding(layer, &p, y);
    read_epilogue(layer, &p, tally);
    if (p.dtype == CONVOY_F32 && has(layer, "TacticName", "tf32"))
        p.math = CONVOY_MATH_TF32;
    cvy_tally_add(tally, &p, y + 2);
}

/* In the one-line form, lists and numbers are JSON, but words have no quotes. */
static void copy_fields(const char *text, const char *const *keys, json_t *object)
{
    for (; *keys; keys++) {
        char label[48];
        snprintf(label, sizeof label, ", %s: ", *keys);
        const char *value = strstr(text, label);
        if (!value)
            continue;
        value += strlen(label);
        json_t *parsed = json_loads(value, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, NULL);
        json_object_set_new(object, *keys,
                            parsed ? parsed : json_stringn(value, strcspn(value, ",}")));
    }
}

static void add_line(const char *line, cvy_tally *tally)
{
    static const char *const layer_keys[] = {"LayerType",
                                             "ParameterType",
                                             "Kernel",
                                             "WindowSize",
                                             "PoolingType",
                                             "PaddingMode",
                                             "PrePadding",
                                             "PostPadding",
                                             "Stride",
                                             "Dilation",
                                             "Groups",
                                             "Bias",
                                             "HasBias",
                                             "HasReLU",
                                             "HasResidual",
                                             "Activation",
                                             "AverageCountExcludesPadding",
                                             "TacticName",
                                             NULL};
    static const char *const tensor_keys[] = {"Dimensions", "Format/Datatype", "Datatype", "Format",
                                              NULL};
    static const char *const sides[][2] = {{"Inputs", ", Inputs: "}, {"Outputs", ", Outputs: "}};
    json_t *layer = json_object();
    copy_fields(line, layer_keys, layer);
    for (int i = 0; i < CVY_COUNT(sides); i++) {
        const char *start = strstr(line, sides[i][1]);
        json_t *tensor = json_object();
        copy_fields(start ? start : "", tensor_keys, tensor);
        json_object_set_new(layer, sides[i][0], json_pack("[o]", tensor));
    }
    add_layer(layer, tally);
    json_decref(layer);
}

bool cvy_read_tensorrt_text(cvy_objects *json, const char *text, bool ends_line, cvy_tally *tally)
{
    if (strstr(text, ", LayerType: ")) {
        add_line(text, tally);
        return true;
    }
    const bool only_names = strstr(text, "\"Layers\": [\"") || strstr(text, "\"Layers\":[\"");
    const bool recognised = only_names || strstr(text, LAYER_KEY);
    if (only_names)
        cvy_tally_skip(tally, "layers that are only named: build the engine with "
                              "--profilingVerbosity=detailed");
    for (const char *object; (object = cvy_next_object(json, &text, LAYER_KEY));) {
        json_error_t error;
        json_t *layer = json_loads(object, 0, &error);
        if (layer)
            add_layer(layer, tally);
        else
            cvy_tally_skip(tally, "a layer of TensorRT's that is not JSON: %s", error.text);
        json_decref(layer);
    }
    if (ends_line)
        cvy_end_objects_line(json);
    return recognised;
}

void cvy_end_tensorrt_text(const cvy_objects *json, cvy_tally *tally)
{
    if (cvy_object_is_open(json, LAYER_KEY))
        cvy_tally_skip(tally, "a layer of TensorRT's that is cut off");
}
