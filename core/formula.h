/* Arithmetic on constants that have a value for each channel, such as a batch norm's. A formula
 * is a short program for a stack machine, so that one GPU launch can evaluate many. */
#ifndef CVY_CORE_FORMULA_H
#define CVY_CORE_FORMULA_H

#include <math.h>

#include "convoy.h"

enum { CVY_FORMULA_STEPS = 32, CVY_FORMULA_OPERANDS = 10, CVY_FORMULA_DEPTH = 8 };

/* A step below CVY_FORMULA_OPERANDS pushes that operand. The others replace the top one or two
 * values, of which the top is the right-hand one. */
enum {
    CVY_STEP_ADD = CVY_FORMULA_OPERANDS,
    CVY_STEP_SUBTRACT,
    CVY_STEP_MULTIPLY,
    CVY_STEP_DIVIDE,
    CVY_STEP_SQRT
};

/* data[i * stride], or `number` where data is NULL. */
typedef struct cvy_formula_operand {
    const void *data;
    float number;
    uint8_t dtype, stride;
} cvy_formula_operand;

/* result[i] for each i below length, computed in f64. */
typedef struct cvy_formula {
    float *result;
    int32_t length, step_count;
    uint8_t steps[CVY_FORMULA_STEPS];
    cvy_formula_operand operands[CVY_FORMULA_OPERANDS];
} cvy_formula;

/* result[i], on the host or in a CUDA kernel. `load` reads an element of an operand. */
#if defined(__CUDACC__)
__device__
#endif
    static inline float
    cvy_evaluate_formula(const cvy_formula *f, int32_t i,
                         float (*load)(const void *, convoy_dtype, int64_t))
{
    double stack[CVY_FORMULA_DEPTH] = {0};
    int depth = 0;
    for (int s = 0; s < f->step_count; s++) {
        const int step = f->steps[s];
        if (step < CVY_FORMULA_OPERANDS) {
            const cvy_formula_operand *o = &f->operands[step];
            stack[depth++] =
                o->data ? load(o->data, (convoy_dtype)o->dtype, (int64_t)i * o->stride) : o->number;
        } else if (step == CVY_STEP_SQRT && depth >= 1) {
            stack[depth - 1] = sqrt(stack[depth - 1]);
        } else if (depth >= 2) {
            const double right = stack[--depth], left = stack[depth - 1];
            stack[depth - 1] = step == CVY_STEP_ADD        ? left + right
                               : step == CVY_STEP_SUBTRACT ? left - right
                               : step == CVY_STEP_MULTIPLY ? left * right
                                                           : left / right;
        }
    }
    return (float)stack[0];
}

#endif
