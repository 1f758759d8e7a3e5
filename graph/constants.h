/* Arithmetic on constants, kept as terms until packing evaluates them on the device. */
#ifndef CVY_GRAPH_CONSTANTS_H
#define CVY_GRAPH_CONSTANTS_H

#include "core/formula.h"
#include "graph/program.h"

int cvy_number_term(cvy_program *program, float number);
int cvy_parameter_term(cvy_program *program, const cvy_node *parameter);

/* A side of 0 is left out, so that it stands for 1 in a product and for 0 in a sum. That is the
 * right side of a square root. Sides too long for one formula are stored first. */
int cvy_combine(cvy_program *program, int step, int left, int right);

/* A packed vector that holds a term, or 0 for none. */
int cvy_constant_vector(cvy_program *program, int term, int64_t length);

/* The formula that writes a packed vector. */
void cvy_write_formula(const cvy_program *program, const cvy_graph_tensor *vector,
                       const void *const *parameters, char *packed, cvy_formula *formula);

#endif
