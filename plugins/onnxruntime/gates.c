/* Activations that exporters spell out. Each is a polynomial in x and a gate, such as erf, whose
 * argument is a polynomial in x. Comparing coefficients finds them in any order of terms. */
#include <math.h>

#include "plugins/onnxruntime/operators.h"

enum { TERMS = 4, MAX_DEPTH = 6 };

typedef struct {
    double plain[TERMS], gated[TERMS]; /* the factors of x^i, and of x^i times the gate */
} polynomial;

#define ROOT_2_OVER_PI 0.7978845608028654

static const struct {
    const char *gate,
        *before; /* `before` is a second function, between the argument and the gate */
    polynomial argument, whole;
    convoy_act act;
} activations[] = {
    {"Erf", NULL, {.plain = {0, M_SQRT1_2}}, {{0, 0.5}, {0, 0.5}}, CONVOY_ACT_GELU},
    {"Tanh",
     NULL,
     {.plain = {0, ROOT_2_OVER_PI, 0, 0.044715 * ROOT_2_OVER_PI}},
     {{0, 0.5}, {0, 0.5}},
     CONVOY_ACT_GELU_TANH},
    {"Tanh", "Softplus", {.plain = {0, 1}}, {.gated = {0, 1}}, CONVOY_ACT_MISH},
    {"Clip", NULL, {.plain = {3, 1}}, {.gated = {0, 1 / 6.0}}, CONVOY_ACT_HARDSWISH},
};

typedef struct {
    cvy_ort_unit *unit;
    const cvy_ort_value *x;
    const cvy_ort_node *gate; /* NULL within its argument */
} expansion;

static bool is_arithmetic(const cvy_ort_node *node)
{
    return cvy_ort_is(node, "Add") || cvy_ort_is(node, "Mul") || cvy_ort_is(node, "Div") ||
           cvy_ort_is(node, "Pow");
}

/* Fails if the product has a higher power than a polynomial holds. */
static bool multiply(polynomial *a, const polynomial *b)
{
    polynomial product = {0};
    for (int i = 0; i < TERMS; i++)
        for (int j = 0; j < TERMS; j++) {
            const double plain = a->plain[i] * b->plain[j];
            const double gated = a->plain[i] * b->gated[j] + a->gated[i] * b->plain[j];
            if (a->gated[i] * b->gated[j] != 0 || (i + j >= TERMS && (plain != 0 || gated != 0)))
                return false;
            if (i + j < TERMS) {
                product.plain[i + j] += plain;
                product.gated[i + j] += gated;
            }
        }
    *a = product;
    return true;
}

/* Writes a value as a polynomial, and covers the nodes that compute it. */
static bool expand(const expansion *e, const cvy_ort_value *value, int depth, polynomial *p)
{
    cvy_ort_node *node = value->producer;
    float number;
    polynomial b;
    *p = (polynomial){.plain = {0, value == e->x}, .gated = {node && node == e->gate}};
    if (value == e->x || (node && node == e->gate))
        return true;
    if (cvy_ort_scalar(value, &number)) {
        p->plain[0] = number;
        return value->shape.rank <= e->x->shape.rank;
    }
    if (!depth || !node || !is_arithmetic(node) || !cvy_ort_cover(e->unit, node) ||
        !expand(e, node->inputs[0], depth - 1, p) || !expand(e, node->inputs[1], depth - 1, &b))
        return false;
    if (cvy_ort_is(node, "Mul"))
        return multiply(p, &b);
    if (cvy_ort_is(node, "Add")) {
        for (int i = 0; i < TERMS; i++) {
            p->plain[i] += b.plain[i];
            p->gated[i] += b.gated[i];
        }
        return true;
    }
    if (!cvy_ort_scalar(node->inputs[1], &number))
        return false;
    if (cvy_ort_is(node, "Div"))
        return multiply(p, &(polynomial){.plain = {1.0 / number}});
    b = *p;
    return multiply(p, &b) && (number == 2 || (number == 3 && multiply(p, &b)));
}

/* Within the rounding of constants that were written with six digits. */
static bool expands_to(const expansion *e, const cvy_ort_value *value, const polynomial *wanted)
{
    polynomial p;
    bool same = expand(e, value, MAX_DEPTH, &p);
    for (int i = 0; same && i < TERMS; i++)
        same = fabs(p.plain[i] - wanted->plain[i]) <= 4e-6 * wanted->plain[i] &&
               fabs(p.gated[i] - wanted->gated[i]) <= 4e-6 * wanted->gated[i];
    return same;
}

/* Looks back through arithmetic whose results nothing else reads. */
static cvy_ort_node *find_gate(const cvy_ort_node *node, const char *op, int depth)
{
    for (int i = 0; depth && node && is_arithmetic(node) && i < 2; i++) {
        cvy_ort_node *producer = node->inputs[i]->uses == 1 ? node->inputs[i]->producer : NULL;
        cvy_ort_node *gate =
            cvy_ort_is(producer, op) ? producer : find_gate(producer, op, depth - 1);
        if (gate)
            return gate;
    }
    return NULL;
}

/* The gate and its factor both read x, so it is the first value with a second use. */
static cvy_ort_value *find_x(cvy_ort_value *value)
{
    for (int depth = 0; depth < MAX_DEPTH && value->uses == 1; depth++) {
        if (!is_arithmetic(value->producer))
            break;
        value = value->producer->inputs[value->producer->inputs[0]->constant];
    }
    return value;
}

static bool is_relu6(const cvy_ort_node *clip)
{
    float low, high;
    return cvy_ort_scalar(cvy_ort_input(clip, 1), &low) &&
           cvy_ort_scalar(cvy_ort_input(clip, 2), &high) && low == 0 && high == 6;
}

bool cvy_ort_spelt_activation(cvy_ort_unit *u, const cvy_ort_node *node)
{
    for (size_t i = 0; i < sizeof activations / sizeof *activations; i++) {
        cvy_ort_node *gate = find_gate(node, activations[i].gate, MAX_DEPTH), *first = gate;
        if (gate && activations[i].before)
            first = cvy_ort_made_by(gate->inputs[0], activations[i].before);
        if (!first || (cvy_ort_is(gate, "Clip") && !is_relu6(gate)))
            continue;
        cvy_ort_value *x = find_x(first->inputs[0]);
        u->translation->covered_count = 1;
        if (!cvy_ort_cover(u, gate) || !cvy_ort_cover(u, first) ||
            !expands_to(&(expansion){u, x, NULL}, first->inputs[0], &activations[i].argument) ||
            !expands_to(&(expansion){u, x, gate}, node->outputs[0], &activations[i].whole))
            continue;
        cvy_ort_form form;
        if (!cvy_ort_any_form(u, x, &form))
            return false;
        const convoy_node step = {.act = activations[i].act};
        return cvy_ort_give(u, 0, cvy_ort_activate(u, step, cvy_ort_read(u, x, &form)), &form);
    }
    return false;
}
