/* Tells the sliding kernel where the lines of each window lie, in x itself or in its staged copy.
 */
#ifndef CVY_CPU_DOT_LINES_H
#define CVY_CPU_DOT_LINES_H

#include "cpu/dot/stage.h"

/* Lists the lines of every row of a box, for `columns` of it after the first `skipped`. `x` leads
 * to the staged box, or to the whole tensor. `lines` comes with its padding. */
void cvy_dot_list_lines(const cvy_dot_scheme *s, const cvy_dot_box *box, const char *x,
                        int64_t skipped, const char **starts, cvy_dot_lines *lines);

#endif
