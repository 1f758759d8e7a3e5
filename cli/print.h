/* Tables, JSON lines and progress. */
#ifndef CVY_CLI_PRINT_H
#define CVY_CLI_PRINT_H

#include <jansson.h>

#include "core/text.h"
#include "formats/problems.h"

/* A problem's name, or its text where it has none. */
cvy_problem_text cli_label(const convoy_problem *normal);

/* The widest label, in characters. */
int cli_label_width(const cvy_problem_list *list);

/* Rows are printed as they come, so widths are fixed beforehand: negative to align left. A wider
 * cell takes its room from the cells after it. A list of columns ends with a NULL title. */
typedef struct cli_column {
    const char *title;
    int width;
} cli_column;

void cli_table_header(const cli_column *columns);
void cli_table_row(const cli_column *columns, const char *const *cells);

/* One short cell, formatted. */
typedef struct cli_cell {
    char text[64];
} cli_cell;

cli_cell cli_format(const char *format, ...) CVY_PRINTF(1);

/* Prints one line with `name`, `problem` and then the keys of `fields`, which it releases. */
void cli_json_line(const convoy_problem *normal, json_t *fields);

/* null for a value that is not finite. */
json_t *cli_json_number(double value);

/* Shows "[3/41] label" on standard error if that is a terminal. Any other output clears it. */
void cli_progress(int64_t done, int64_t total, const convoy_problem *normal);
void cli_progress_clear(void);

#endif
