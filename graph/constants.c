/* Builds terms, and turns them into formulas. */
#include "graph/constants.h"

#include "core/arith.h"

static int add_term(cvy_program *program, cvy_term term)
{
    program->terms[program->term_count] = term;
    return program->term_count++;
}

static int add_operand(cvy_program *program, cvy_term term)
{
    term.steps = term.operands = term.depth = 1;
    return add_term(program, term);
}

int cvy_number_term(cvy_program *program, float number)
{
    return add_operand(program, (cvy_term){.number = number, .length = 1});
}

int cvy_parameter_term(cvy_program *program, const cvy_node *parameter)
{
    return add_operand(program, (cvy_term){.parameter = parameter->index + 1,
                                           .dtype = parameter->given.dtype,
                                           .length = cvy_view_elements(&parameter->shape)});
}

int cvy_constant_vector(cvy_program *program, int term, int64_t length)
{
    if (term == 0)
        return 0;
    const int vector = cvy_new_vector(program, 1, length);
    program->tensors[vector].space = CVY_IN_PACKED;
    program->tensors[vector].term = term;
    return vector;
}

/* The same value as an operand. Its vector counts as used, though no step reads it. */
static int store(cvy_program *program, int term)
{
    const cvy_term *t = &program->terms[term];
    const int vector = cvy_constant_vector(program, term, t->length);
    program->tensors[vector].uses = 1;
    return add_operand(program,
                       (cvy_term){.tensor = vector, .length = t->length, .round = t->round + 1});
}

static cvy_term joined(const cvy_program *program, int step, int left, int right)
{
    const cvy_term *a = &program->terms[left], *b = &program->terms[right];
    return (cvy_term){.step = step,
                      .left = left,
                      .right = right,
                      .length = cvy_max(a->length, b->length),
                      .steps = a->steps + b->steps + 1,
                      .operands = a->operands + b->operands,
                      .depth = (int)cvy_max(a->depth, b->depth + 1),
                      .round = (int)cvy_max(a->round, b->round)};
}

int cvy_combine(cvy_program *program, int step, int left, int right)
{
    if (step != CVY_STEP_SQRT && (left == 0 || right == 0))
        return left + right;
    for (;;) {
        const cvy_term term = joined(program, step, left, right);
        if (term.steps <= CVY_FORMULA_STEPS && term.operands <= CVY_FORMULA_OPERANDS &&
            term.depth <= CVY_FORMULA_DEPTH)
            return add_term(program, term);
        int *longer = program->terms[left].steps >= program->terms[right].steps ? &left : &right;
        *longer = store(program, *longer);
    }
}

typedef struct {
    const cvy_program *program;
    const void *const *parameters;
    const char *packed;
    cvy_formula *formula;
    int operands;
} writing;

/* The recursion is no deeper than a formula is long. */
static void write_term(writing *w, int index)
{
    const cvy_term *term = &w->program->terms[index];
    cvy_formula *f = w->formula;
    if (term->step) {
        write_term(w, term->left);
        if (term->right)
            write_term(w, term->right);
        f->steps[f->step_count++] = (uint8_t)term->step;
        return;
    }
    const void *data = term->parameter ? w->parameters[term->parameter - 1]
                       : term->tensor  ? w->packed + w->program->tensors[term->tensor].offset
                                       : NULL;
    f->operands[w->operands] =
        (cvy_formula_operand){data, term->number, (uint8_t)term->dtype, term->length > 1};
    f->steps[f->step_count++] = (uint8_t)w->operands++;
}

void cvy_write_formula(const cvy_program *program, const cvy_graph_tensor *vector,
                       const void *const *parameters, char *packed, cvy_formula *formula)
{
    *formula = (cvy_formula){.result = (float *)(void *)(packed + vector->offset),
                             .length = (int32_t)vector->view.size[1]};
    write_term(&(writing){program, parameters, packed, formula, 0}, vector->term);
}
