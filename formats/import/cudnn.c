/* A record is a heading, then fields that nest by four spaces, then a time:
 *     I! CuDNN (v91900 56) function cudnnConvolutionForward() called:
 *     i!     xDesc: type=cudnnTensorDescriptor_t:
 *     i!         dimA: type=int; val=[1,4,8,8];
 *     i! Time: ...
 * A field's meaning depends on its group: strideA is a tensor's or a convolution's. */
#include "formats/import/cudnn.h"

#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "core/arith.h"
#include "core/text.h"
#include "formats/import/layer.h"

enum { INDENT = 4 };

typedef enum value_kind { WORD, NUMBERS, REAL } value_kind;

/* A group of NULL means any. */
typedef struct field {
    const char *group, *name;
    value_kind kind;
    size_t offset;
} field;

#define OF_TENSOR(member) offsetof(cvy_logged_tensor, member)
#define OF_OPERATION(member) offsetof(cvy_logged_operation, member)

static const field tensor_fields[] = {{NULL, "dataType", WORD, OF_TENSOR(type)},
                                      {NULL, "type", WORD, OF_TENSOR(type)},
                                      {NULL, "format", WORD, OF_TENSOR(format)},
                                      {NULL, "isVirtual", WORD, OF_TENSOR(is_virtual)},
                                      {NULL, "dimA", NUMBERS, OF_TENSOR(size)},
                                      {NULL, "strideA", NUMBERS, OF_TENSOR(strides)},
                                      {NULL, NULL, WORD, 0}};

static const field operation_fields[] = {{"activationDesc", "mode", WORD, OF_OPERATION(activation)},
                                         {"activationDesc", "coef", REAL, OF_OPERATION(upper)},
                                         {NULL, "mode", WORD, OF_OPERATION(mode)},
                                         {NULL, "mathType", WORD, OF_OPERATION(math)},
                                         {NULL, "windowDimA", NUMBERS, OF_OPERATION(window)},
                                         {NULL, "padA", NUMBERS, OF_OPERATION(pad)},
                                         {NULL, "paddingA", NUMBERS, OF_OPERATION(pad)},
                                         {NULL, "lowerPadA", NUMBERS, OF_OPERATION(pad)},
                                         {NULL, "prePaddingA", NUMBERS, OF_OPERATION(pad)},
                                         {NULL, "upperPadA", NUMBERS, OF_OPERATION(pad_end)},
                                         {NULL, "postPaddingA", NUMBERS, OF_OPERATION(pad_end)},
                                         {"convDesc", "strideA", NUMBERS, OF_OPERATION(stride)},
                                         {"poolingDesc", "strideA", NUMBERS, OF_OPERATION(stride)},
                                         {"resampleDesc", "strideA", NUMBERS, OF_OPERATION(stride)},
                                         {NULL, "dilationA", NUMBERS, OF_OPERATION(dilation)},
                                         {NULL, "alpha", REAL, OF_OPERATION(alpha)},
                                         {NULL, "alpha1", REAL, OF_OPERATION(alpha)},
                                         {NULL, "alpha2", REAL, OF_OPERATION(alpha2)},
                                         {NULL, "beta", REAL, OF_OPERATION(beta)},
                                         {NULL, "ReluLowerClipSlope", REAL, OF_OPERATION(slope)},
                                         {NULL, "ReluLowerClip", REAL, OF_OPERATION(lower)},
                                         {NULL, "ReluUpperClip", REAL, OF_OPERATION(upper)},
                                         {NULL, NULL, WORD, 0}};

static cvy_log_word word_at(const char *text)
{
    cvy_log_word word;
    const size_t length = cvy_min((int64_t)strcspn(text, " ;:("), sizeof word.text - 1);
    memcpy(word.text, text, length);
    word.text[length] = '\0';
    return word;
}

/* [1,4,8,8], or a pooling's fractions: [3/1,3/1]. */
static cvy_log_numbers numbers_at(const char *text)
{
    cvy_log_numbers numbers = {0};
    for (char before = '['; *text == before && numbers.count < CONVOY_MAX_DIMS; before = ',') {
        char *end;
        numbers.at[numbers.count++] = strtoll(text + 1, &end, 10);
        if (end == text + 1)
            return (cvy_log_numbers){0};
        text = strncmp(end, "/1", 2) == 0 ? end + 2 : end;
    }
    return *text == ']' ? numbers : (cvy_log_numbers){0};
}

static void store(const field *fields, const char *group, const char *name, const char *value,
                  void *into)
{
    const field *f = fields;
    while (f->name && (strcmp(f->name, name) != 0 || (f->group && strcmp(f->group, group) != 0)))
        f++;
    void *member = (char *)into + f->offset;
    if (f->name && f->kind == WORD)
        *(cvy_log_word *)member = word_at(value);
    else if (f->name && f->kind == NUMBERS)
        *(cvy_log_numbers *)member = numbers_at(value);
    else if (f->name)
        *(double *)member = cvy_read_decimal(value);
}

static cvy_logged_tensor *tensor_named(cvy_logged_operation *op, const char *group)
{
    const size_t length = strlen(group);
    /* These names follow the direction in which the call runs. */
    const bool turned = cvy_logged_pass(op) != CONVOY_PASS_Y;
    if (cvy_is_one_of(group, length, "srcDesc dyDesc"))
        return turned ? &op->y : &op->x;
    if (cvy_is_one_of(group, length, "destDesc dxDesc"))
        return turned ? &op->x : &op->y;
    if (cvy_is_one_of(group, length, "xDesc yDesc"))
        return *group == 'x' ? &op->x : &op->y;
    if (cvy_is_one_of(group, length, "bDesc zDesc"))
        return &op->operand;
    return cvy_is_one_of(group, length, "wDesc dwDesc") ? &op->w : NULL;
}

static void begin_operation(cvy_logged_call *call, const char *kind)
{
    call->count += call->count < CVY_LOGGED_OPERATIONS;
    call->operations[call->count - 1] =
        (cvy_logged_operation){.kind = word_at(kind), .alpha = 1, .upper = INFINITY};
}

static void read_field(cvy_cudnn_log *log, const char *text)
{
    const size_t spaces = strspn(text, " "), depth = spaces / INDENT;
    const char *type = strstr(text, ": type="), *value = strstr(text, "; val=");
    if (!type || depth == 0 || depth >= CVY_LOG_DEPTH)
        return;
    cvy_logged_call *call = &log->call;
    log->groups[depth] = word_at(text + spaces);
    const char *name = log->groups[depth].text, *group = log->groups[depth - 1].text;
    if (call->is_graph && strcmp(name, "operation") == 0)
        begin_operation(call, type + strlen(": type="));
    call->tensor_cores |= strcmp(name, "CUDNN_NUMERICAL_NOTE_TENSOR_CORE") == 0;
    if (!value || call->count == 0)
        return;
    value += strlen("; val=");
    cvy_logged_operation *op = &call->operations[call->count - 1];
    cvy_logged_tensor *tensor = tensor_named(op, group);
    if (tensor)
        store(tensor_fields, group, name, value, tensor);
    else
        store(operation_fields, group, name, value, op);
}

/* A graph is logged as it is built and again inside its execution: only the execution counts. */
static void begin_call(cvy_cudnn_log *log, const char *function)
{
    static const char *const computing[] = {"cudnnBackendExecute",
                                            "cudnnConvolutionForward",
                                            "cudnnConvolutionBiasActivationForward",
                                            "cudnnConvolutionBackwardData",
                                            "cudnnConvolutionBackwardFilter",
                                            "cudnnPoolingForward",
                                            "cudnnPoolingBackward"};
    const cvy_log_word name = word_at(function);
    for (int i = 0; i < CVY_COUNT(computing); i++)
        log->in_call |= strcmp(name.text, computing[i]) == 0;
    cvy_logged_call *call = &log->call;
    call->is_graph = strcmp(name.text, computing[0]) == 0;
    call->tensor_cores = false;
    call->count = 0;
    if (log->in_call && !call->is_graph)
        begin_operation(call, name.text);
}

void cvy_end_cudnn_log(cvy_cudnn_log *log, cvy_tally *tally)
{
    if (log->in_call && log->call.count > 0)
        cvy_tally_skip(tally, "a call of cuDNN's that is cut off");
    log->in_call = false;
}

bool cvy_read_cudnn_line(cvy_cudnn_log *log, const char *line, cvy_tally *tally)
{
    const char *heading = strstr(line, "I! CuDNN (v");
    if (heading) {
        const char *function = strstr(heading, ") function ");
        cvy_end_cudnn_log(log, tally);
        begin_call(log, function ? function + strlen(") function ") : "");
        return true;
    }
    const char *text = log->in_call ? strstr(line, "i! ") : NULL;
    if (!text)
        return false;
    text += strlen("i! ");
    if (strncmp(text, "Time:", strlen("Time:")) == 0) {
        cvy_add_cudnn_call(tally, &log->call);
        log->in_call = false;
    } else if (strncmp(text + strspn(text, " "), "status:", strlen("status:")) == 0) {
        log->in_call = false; /* a second record gives a call's result */
    } else {
        read_field(log, text);
    }
    return true;
}
