/* The dump follows the snippet, and says more: the direction, the output and all strides.
 *     ConvolutionParams
 *         data_type = CUDNN_DATA_FLOAT
 *         padding = [1, 1, 0]
 *     input: TensorDescriptor 0x1000
 *         dimA = 4, 48, 20, 20,
 * Pasting often loses the line breaks, so this looks for phrases anywhere in a line. */
#include "formats/import/pytorch.h"

#include <string.h>

#include "formats/import/layer.h"

/* Moves past the phrase if the text starts with it. */
static bool take(const char **text, const char *phrase)
{
    const size_t length = strlen(phrase);
    const bool found = **text == *phrase && strncmp(*text, phrase, length) == 0;
    *text += found ? length : 0;
    return found;
}

static void set_word(cvy_log_word *word, const char *text)
{
    const size_t length =
        strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789");
    snprintf(word->text, sizeof word->text, "%.*s", (int)length, text);
}

/* A dump's first value for each field counts: the program's own output may follow it. */
static void set_numbers(cvy_log_numbers *numbers, const char *text)
{
    if (numbers->count == 0)
        numbers->count = cvy_read_integers(text, ", ", numbers->at, CONVOY_MAX_DIMS);
}

static bool same_numbers(const cvy_log_numbers *numbers, const int64_t *values, int count)
{
    return numbers->count == count && !memcmp(numbers->at, values, (size_t)count * sizeof *values);
}

/* The lists have three entries at any rank, with zeros after the last axis. */
static void fit_to_rank(cvy_logged_operation *op)
{
    const int rank = op->x.size.count - 2;
    op->pad.count = op->stride.count = op->dilation.count = rank;
    for (int a = 0; a < rank; a++) {
        op->stride.at[a] += op->stride.at[a] == 0;
        op->dilation.at[a] += op->dilation.at[a] == 0;
    }
}

static void add_dump(const cvy_pytorch_error *e, cvy_tally *tally)
{
    cvy_logged_call call = {.count = 1, .operations = {e->dump}};
    cvy_logged_operation *op = call.operations;
    fit_to_rank(op);
    op->alpha = 1;
    op->y.type = op->x.type;
    set_word(&op->kind, "cudnnConvolutionForward");
    if (e->of_data_gradient) {
        set_word(&op->kind, "cudnnConvolutionBackwardData");
        op->x = op->y;
        op->y = e->dump.x;
    } else if (e->of_weight_gradient) {
        set_word(&op->kind, "cudnnConvolutionBackwardFilter");
    }
    cvy_add_cudnn_call(tally, &call);
}

void cvy_end_pytorch_error(cvy_pytorch_error *e, cvy_tally *tally)
{
    const cvy_logged_operation *d = &e->dump;
    const convoy_problem *p = &e->snippet.problem;
    const int dims = d->x.size.count;
    const bool whole = dims > 2 && d->y.size.count == dims && d->w.size.count == dims &&
                       d->pad.count > 0 && d->stride.count > 0 && d->dilation.count > 0;
    const bool has_snippet = e->snippet.has_layer && e->snippet.dims > 0;
    if (!whole || (has_snippet && !same_numbers(&d->x.size, p->x, e->snippet.dims)))
        cvy_add_snippet(&e->snippet, tally);
    if (whole)
        add_dump(e, tally);
    else if (e->in_dump && !has_snippet)
        cvy_tally_skip(tally, "a ConvolutionParams dump that is cut off: the sizes are in the "
                              "three descriptors after it, and in the snippet before it");
    *e = (cvy_pytorch_error){0};
}

static void read_dump_field(cvy_pytorch_error *e, const char **text, cvy_tally *tally)
{
    cvy_logged_operation *d = &e->dump;
    if (take(text, "padding = ["))
        set_numbers(&d->pad, *text);
    else if (take(text, "stride = ["))
        set_numbers(&d->stride, *text);
    else if (take(text, "dilation = ["))
        set_numbers(&d->dilation, *text);
    else if (take(text, "allow_tf32 = true"))
        set_word(&d->math, "CUDNN_DEFAULT_MATH");
    else if (take(text, "allow_tf32 = false"))
        e->snippet.forbids_tf32 = true;
    else if (take(text, "input: TensorDescriptor"))
        e->tensor = &d->x;
    else if (take(text, "output: TensorDescriptor"))
        e->tensor = &d->y;
    else if (take(text, "weight: FilterDescriptor"))
        e->tensor = &d->w;
    else if (e->tensor && take(text, "dimA = "))
        set_numbers(&e->tensor->size, *text);
    else if (e->tensor && take(text, "strideA = "))
        set_numbers(&e->tensor->strides, *text);
    else if (take(text, "tensor_format = "))
        set_word(&d->w.format, *text);
    else if (take(text, "grad_input: 0x") || take(text, "Backward data"))
        e->of_data_gradient = true;
    else if (take(text, "grad_weight: 0x") || take(text, "Backward filter"))
        e->of_weight_gradient = true;
    else if (take(text, "algorithm: "))
        cvy_end_pytorch_error(e, tally);
    else
        ++*text;
}

bool cvy_read_pytorch_line(cvy_pytorch_error *e, const char *line, cvy_tally *tally)
{
    static const char dump_start[] = "data_type = CUDNN_DATA_";
    if (!e->in_dump && !strstr(line, dump_start) && !cvy_mentions_torch(line))
        return false;
    bool recognised = false;
    for (const char *text = line; *text;) {
        const cvy_statement statement = cvy_statement_at(text);
        if (strncmp(text, dump_start, strlen(dump_start)) == 0) {
            if (e->in_dump)
                cvy_end_pytorch_error(e, tally);
            take(&text, "data_type = ");
            set_word(&e->dump.x.type, text);
            e->in_dump = recognised = true;
        } else if (statement != CVY_NO_STATEMENT) {
            if (e->in_dump || cvy_starts_another_snippet(&e->snippet, statement))
                cvy_end_pytorch_error(e, tally);
            text = cvy_read_statement(&e->snippet, statement, text);
            recognised |= e->snippet.has_layer;
        } else if (e->in_dump) {
            read_dump_field(e, &text, tally);
        } else {
            text++;
        }
    }
    return recognised;
}
