/* The matrix product at the heart of a dense weight gradient. For microkernel files only. */
#ifndef CVY_CPU_GRADIENT_PRODUCT_H
#define CVY_CPU_GRADIENT_PRODUCT_H

#include "cpu/gradient/task.h"

/* sums[row][column] += the sum over p of field[offsets[p] + row] * walked[column][p] */
typedef struct cvy_dw_product {
    const float *field;
    const int32_t *offsets;
    const float *walked;
    int64_t walked_line; /* floats from one line of columns to the next */
    float *sums;
    int64_t depth;
    bool first; /* the sums hold nothing yet */
    cvy_fetch_list *fetch;
    int64_t fetches; /* for each register tile */
} cvy_dw_product;

#define cvy_dw_multiply CVY_ISA_NAME(cvy_dw_multiply)
#define cvy_dw_register_tiles CVY_ISA_NAME(cvy_dw_register_tiles)

/* For neighbouring rows and one panel, whose sums are [row][line][16]. */
void cvy_dw_multiply(const cvy_dw_product *product, int64_t rows, int lines);
int64_t cvy_dw_register_tiles(int64_t rows, int lines);

/* A task's sums are [panel][row][line][16]. Gives row 0 of a line, and the floats to the next row.
 */
static inline int64_t cvy_line_of_sums(const cvy_dw_work *t, int64_t all_rows, int64_t line,
                                       int64_t *row_step)
{
    const int64_t first = line - line % t->scheme->panel_lines;
    *row_step =
        cvy_min(t->scheme->panel_lines, cvy_lines_of(t->columns) - first) * CVY_GRADIENT_LINE;
    return (first * all_rows + line - first) * CVY_GRADIENT_LINE;
}

#endif
