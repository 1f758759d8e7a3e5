/* An interpreter for the small tensors that hold sizes and paddings. */
#include "plugins/onnxruntime/sizes.h"

#include <math.h>
#include <string.h>

#include "plugins/onnxruntime/axes.h"

enum {
    MAX_ELEMENTS = 16,
    MAX_VISITS = 1000,
    MAX_DEPTH = 64,
    /* Sums, remainders and limits with constants up to this one repeat or settle within the
     * consecutive trials. The further trials are far apart, and would show a slow drift. */
    LARGEST_CONSTANT = 32,
    CONSECUTIVE_TRIALS = 67, /* a prime, past twice that constant */
    FAR_TRIALS = 8
};

int cvy_ort_trials(const cvy_ort_shape *declared)
{
    return cvy_ort_count(declared) == CVY_ORT_UNKNOWN ? CONSECUTIVE_TRIALS + FAR_TRIALS : 1;
}

cvy_ort_shape cvy_ort_trial_shape(const cvy_ort_shape *declared, int trial)
{
    cvy_ort_shape shape = *declared;
    /* The axes start at 1, and go through the sizes in different orders, so that none can pass for
     * another. */
    for (int i = 0; i < shape.rank; i++)
        if (shape.dims[i] == CVY_ORT_UNKNOWN)
            shape.dims[i] = trial < CONSECUTIVE_TRIALS
                                ? 1 + trial * (i + 1) % CONSECUTIVE_TRIALS
                                : (37 << (trial - CONSECUTIVE_TRIALS + 1)) + trial * (i + 1);
    return shape;
}

/* Up to two axes. A vector has one column. */
typedef struct {
    int count, columns;
    double at[MAX_ELEMENTS];
} numbers;

typedef struct {
    const cvy_ort_value *x;
    const cvy_ort_shape *x_shape;
    int named_axes; /* of x, from the first: those whose names are believed */
    int visits, depth;
} interpreter;

static bool evaluate(interpreter *in, const cvy_ort_value *value, numbers *y);

static bool read_constant(const cvy_ort_value *value, numbers *y)
{
    const int64_t count = cvy_ort_count(&value->shape);
    const void *data = count <= MAX_ELEMENTS ? cvy_ort_data(value) : NULL;
    if ((count && !data) || value->shape.rank > 1)
        return false;
    for (; y->count < count; y->count++) {
        if (value->type == CVY_ORT_INT64)
            y->at[y->count] = (double)((const int64_t *)data)[y->count];
        else if (value->type == CVY_ORT_INT32)
            y->at[y->count] = ((const int32_t *)data)[y->count];
        else if (value->type == CVY_ORT_FLOAT)
            y->at[y->count] = ((const float *)data)[y->count];
        else if (value->type == CVY_ORT_DOUBLE)
            y->at[y->count] = ((const double *)data)[y->count];
        else
            return false;
    }
    return true;
}

static int64_t clamp(int64_t index, int64_t count, int64_t low, int64_t high)
{
    index += index < 0 ? count : 0;
    return index < low ? low : index > high ? high : index;
}

/* Another tensor's size is known where the model gives it the same name as one of x's. Nothing
 * checks those names, though, and people call the rows of every tensor "height". So past the batch,
 * they are believed only for a Reshape, whose number of elements must agree too, and where the
 * nodes between the two prove it. */
static double size_of(const interpreter *in, const cvy_ort_value *tensor, int64_t axis)
{
    const char *symbol = tensor->symbols[axis];
    if (tensor == in->x)
        return (double)in->x_shape->dims[axis];
    for (int i = 0; symbol && *symbol && i < in->x_shape->rank; i++)
        if (in->x->symbols[i] && !strcmp(in->x->symbols[i], symbol) &&
            (i < in->named_axes || (i == axis && cvy_ort_keeps_size(in->x, tensor, i))))
            return (double)in->x_shape->dims[i];
    return tensor->shape.dims[axis] == CVY_ORT_UNKNOWN ? NAN : (double)tensor->shape.dims[axis];
}

static bool shape_of(interpreter *in, const cvy_ort_node *node, numbers *y)
{
    const int rank = node->inputs[0]->shape.rank;
    if (rank == CVY_ORT_UNKNOWN)
        return false;
    const int64_t end = clamp(cvy_ort_int(node, "end", rank), rank, 0, rank);
    for (int64_t i = clamp(cvy_ort_int(node, "start", 0), rank, 0, rank); i < end; i++)
        y->at[y->count++] = size_of(in, node->inputs[0], i);
    return true;
}

static bool gather(interpreter *in, const cvy_ort_node *node, numbers *y)
{
    numbers from;
    cvy_ort_list indices;
    if (!evaluate(in, node->inputs[0], &from) || from.columns != 1 ||
        !cvy_ort_ints(node, NULL, 1, &indices) || indices.count > MAX_ELEMENTS ||
        node->inputs[1]->shape.rank > 1 || cvy_ort_int(node, "axis", 0))
        return false;
    for (; y->count < indices.count; y->count++) {
        const int64_t index = indices.at[y->count];
        if (index < -from.count || index >= from.count)
            return false;
        y->at[y->count] = from.at[index < 0 ? index + from.count : index];
    }
    return true;
}

/* Of the first axis, forwards or backwards. */
static bool slice(interpreter *in, const cvy_ort_node *node, numbers *y)
{
    numbers from;
    cvy_ort_list starts, ends, axes, steps;
    if (!evaluate(in, node->inputs[0], &from) || !cvy_ort_ints(node, "starts", 1, &starts) ||
        !cvy_ort_ints(node, "ends", 2, &ends) || !cvy_ort_ints(node, "axes", 3, &axes) ||
        !cvy_ort_ints(node, NULL, 4, &steps) || starts.count != 1 || ends.count != 1 ||
        (axes.count && axes.at[0]))
        return false;
    const int64_t rows = from.count / from.columns, step = steps.count ? steps.at[0] : 1;
    const int64_t last = step < 0 ? rows - 1 : rows;
    const int64_t end = clamp(ends.at[0], rows, step < 0 ? -1 : 0, last);
    if (!rows || (step != 1 && step != -1))
        return false;
    y->columns = from.columns;
    for (int64_t row = clamp(starts.at[0], rows, 0, last); (end - row) * step > 0; row += step)
        for (int column = 0; column < from.columns; column++)
            y->at[y->count++] = from.at[row * from.columns + column];
    return true;
}

static bool concat(interpreter *in, const cvy_ort_node *node, numbers *y)
{
    for (int i = 0; i < node->input_count; i++) {
        numbers piece;
        if (!evaluate(in, node->inputs[i], &piece) || piece.columns != 1 ||
            y->count + piece.count > MAX_ELEMENTS)
            return false;
        memcpy(y->at + y->count, piece.at, piece.count * sizeof *piece.at);
        y->count += piece.count;
    }
    return node->outputs[0]->shape.rank == 1;
}

static bool reshape(interpreter *in, const cvy_ort_node *node, numbers *y)
{
    cvy_ort_list to;
    if (!evaluate(in, node->inputs[0], y) || !cvy_ort_ints(node, NULL, 1, &to) || to.count > 2)
        return false;
    if (to.count == 2 && (to.at[1] < 1 || y->count % to.at[1] || to.at[1] > MAX_ELEMENTS))
        return false;
    y->columns = to.count == 2 ? (int)to.at[1] : 1;
    return true;
}

static bool transpose(interpreter *in, const cvy_ort_node *node, numbers *y)
{
    numbers from;
    cvy_ort_list order;
    if (!evaluate(in, node->inputs[0], &from) || from.columns == 1 || !from.count ||
        !cvy_ort_ints(node, "perm", -1, &order) || (order.count && order.at[0] != 1))
        return false;
    *y = (numbers){.count = from.count, .columns = from.count / from.columns};
    for (int i = 0; i < y->count; i++)
        y->at[i] = from.at[i % y->columns * from.columns + i / y->columns];
    return true;
}

static bool unary(interpreter *in, const cvy_ort_node *node, numbers *y)
{
    if (!evaluate(in, node->inputs[0], y))
        return false;
    for (int i = 0; i < y->count; i++)
        y->at[i] = cvy_ort_is(node, "Ceil")    ? ceil(y->at[i])
                   : cvy_ort_is(node, "Floor") ? floor(y->at[i])
                   : cvy_ort_is(node, "Neg")   ? -y->at[i]
                                               : y->at[i];
    return node->outputs[0]->shape.rank <= 1 && y->columns == 1;
}

static double combine(const cvy_ort_node *node, int operand, double a, double b)
{
    if (cvy_ort_is(node, "Mod")) {
        const double rest = fmod(a, b);
        return rest * b < 0 && !cvy_ort_int(node, "fmod", 0) ? rest + b : rest;
    }
    if (cvy_ort_is(node, "Max") || (cvy_ort_is(node, "Clip") && operand == 1))
        return fmax(a, b);
    return cvy_ort_is(node, "Add")   ? a + b
           : cvy_ort_is(node, "Sub") ? a - b
           : cvy_ort_is(node, "Mul") ? a * b
           : cvy_ort_is(node, "Div") ? a / b
                                     : fmin(a, b);
}

static bool arithmetic(interpreter *in, const cvy_ort_node *node, numbers *y)
{
    for (int i = 0; i < node->input_count; i++) {
        numbers b;
        if (!node->inputs[i])
            continue;
        if (!evaluate(in, node->inputs[i], &b) || b.columns != 1 || !b.count ||
            (i && b.count != y->count && b.count != 1 && y->count != 1))
            return false;
        const numbers a = *y;
        y->count = b.count > a.count ? b.count : a.count;
        for (int j = 0; j < y->count; j++) {
            const double operand = b.at[b.count == 1 ? 0 : j];
            if (isnan(operand) || (node->inputs[i]->constant && fabs(operand) > LARGEST_CONSTANT))
                return false;
            y->at[j] = i ? combine(node, i, a.at[a.count == 1 ? 0 : j], operand) : operand;
        }
    }
    return node->input_count > 1;
}

typedef bool operation(interpreter *in, const cvy_ort_node *node, numbers *y);

static operation *operation_of(const cvy_ort_node *node)
{
    static const struct {
        const char *op;
        operation *run;
    } operations[] = {{"Shape", shape_of}, {"Gather", gather},   {"Slice", slice},
                      {"Concat", concat},  {"Reshape", reshape}, {"Transpose", transpose},
                      {"Cast", unary},     {"Identity", unary},  {"Unsqueeze", unary},
                      {"Squeeze", unary},  {"Ceil", unary},      {"Floor", unary},
                      {"Neg", unary},      {"Add", arithmetic},  {"Sub", arithmetic},
                      {"Mul", arithmetic}, {"Div", arithmetic},  {"Mod", arithmetic},
                      {"Max", arithmetic}, {"Min", arithmetic},  {"Clip", arithmetic}};
    for (size_t i = 0; i < sizeof operations / sizeof *operations; i++)
        if (cvy_ort_is(node, operations[i].op))
            return operations[i].run;
    return NULL;
}

static bool evaluate(interpreter *in, const cvy_ort_value *value, numbers *y)
{
    *y = (numbers){.columns = 1};
    if (value->constant)
        return read_constant(value, y);
    operation *run = operation_of(value->producer);
    if (!run || ++in->visits > MAX_VISITS || in->depth == MAX_DEPTH)
        return false;
    in->depth++;
    const bool known = run(in, value->producer, y);
    in->depth--;
    for (int i = 0; known && i < y->count; i++) {
        if (value->type == CVY_ORT_INT64 || value->type == CVY_ORT_INT32)
            y->at[i] = trunc(y->at[i]);
        else if (value->type == CVY_ORT_FLOAT)
            y->at[i] = (float)y->at[i];
        else if (value->type != CVY_ORT_DOUBLE)
            return false;
    }
    return known;
}

static bool integers_of(interpreter in, const cvy_ort_value *value, cvy_ort_list *list)
{
    numbers y;
    if (!evaluate(&in, value, &y))
        return false;
    for (list->count = 0; list->count < y.count; list->count++) {
        if (!(fabs(y.at[list->count]) < 0x1p53))
            return false;
        list->at[list->count] = (int64_t)y.at[list->count];
    }
    return true;
}

bool cvy_ort_evaluate(const cvy_ort_value *value, const cvy_ort_value *x,
                      const cvy_ort_shape *x_shape, cvy_ort_list *list)
{
    return integers_of((interpreter){.x = x, .x_shape = x_shape, .named_axes = 1}, value, list);
}

bool cvy_ort_reshaped(const cvy_ort_node *reshape, const cvy_ort_value *x,
                      const cvy_ort_shape *x_shape, const cvy_ort_shape *from, cvy_ort_shape *to)
{
    cvy_ort_list given = {0};
    int open = CVY_ORT_NO_AXIS;
    const interpreter in = {.x = x, .x_shape = x_shape, .named_axes = x_shape->rank};
    if (!integers_of(in, reshape->inputs[1], &given) || given.count > CVY_ORT_MAX_RANK)
        return false;
    *to = (cvy_ort_shape){.rank = given.count};
    for (int i = 0; i < to->rank; i++) {
        to->dims[i] = given.at[i];
        if (given.at[i] == 0 && i < from->rank && !cvy_ort_int(reshape, "allowzero", 0))
            to->dims[i] = from->dims[i];
        if (given.at[i] == -1 && open == CVY_ORT_NO_AXIS)
            to->dims[open = i] = 1;
    }
    const int64_t count = cvy_ort_count(from), rest = cvy_ort_count(to);
    if (count <= 0 || rest <= 0)
        return false;
    if (open != CVY_ORT_NO_AXIS)
        to->dims[open] = count / rest;
    return cvy_ort_count(to) == count;
}

/* A node is reached once from each of its users, and covered from the last. */
void cvy_ort_cover_sizes(cvy_ort_unit *u, const cvy_ort_value *value)
{
    cvy_ort_node *node = value ? value->producer : NULL;
    const int covered = u->translation->covered_count;
    if (!node || !operation_of(node) || cvy_ort_covered_uses(u, value) != value->uses ||
        !cvy_ort_cover(u, node) || u->translation->covered_count == covered)
        return;
    for (int i = 0; !cvy_ort_is(node, "Shape") && i < node->input_count; i++)
        cvy_ort_cover_sizes(u, node->inputs[i]);
}
