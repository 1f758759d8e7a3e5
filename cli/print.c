/* Writes to the terminal. */
#include "cli/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/arith.h"

enum { COLUMN_GAP = 2, PROGRESS_LABEL_BYTES = 60 };

static bool progress_shown;

cvy_problem_text cli_label(const convoy_problem *normal)
{
    cvy_problem_text label;
    if (!*normal->name)
        return cvy_format(normal, false);
    snprintf(label.text, sizeof label.text, "%s", normal->name);
    return label;
}

static int characters(const char *utf8)
{
    int count = 0;
    for (; *utf8; utf8++)
        count += (*utf8 & 0xc0) != 0x80;
    return count;
}

int cli_label_width(const cvy_problem_list *list)
{
    int width = 0;
    for (int i = 0; i < list->count; i++)
        width = (int)cvy_max(width, characters(cli_label(&list->problems[i]).text));
    return width;
}

static void print_cells(const cli_column *columns, const char *const *cells)
{
    int at = 0, start = 0;
    cli_progress_clear();
    for (int i = 0; columns[i].title; i++) {
        const char *cell = cells ? cells[i] : columns[i].title;
        const int width = (int)cvy_max(abs(columns[i].width), characters(columns[i].title));
        const int wanted = columns[i].width < 0 ? start : start + width - characters(cell);
        const int spaces = (int)cvy_max(wanted - at, i > 0 ? COLUMN_GAP : 0);
        if (*cell) {
            printf("%*s%s", spaces, "", cell);
            at += spaces + characters(cell);
        }
        start += width + COLUMN_GAP;
    }
    putchar('\n');
    fflush(stdout);
}

void cli_table_header(const cli_column *columns)
{
    print_cells(columns, NULL);
}

void cli_table_row(const cli_column *columns, const char *const *cells)
{
    print_cells(columns, cells);
}

cli_cell cli_format(const char *format, ...)
{
    cli_cell cell;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cell.text, sizeof cell.text, format, arguments);
    va_end(arguments);
    return cell;
}

json_t *cli_json_number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

void cli_json_line(const convoy_problem *normal, json_t *fields)
{
    json_t *line = normal ? json_pack("{ss ss}", "name", normal->name, "problem",
                                      cvy_format(normal, false).text)
                          : json_object();
    cli_progress_clear();
    if (json_object_update(line, fields) != 0 ||
        json_dumpf(line, stdout, JSON_REAL_PRECISION(8)) != 0) {
        fputs("convoy: cannot write a line of JSON\n", stderr);
        exit(2);
    }
    putchar('\n');
    fflush(stdout);
    json_decref(line);
    json_decref(fields);
}

void cli_progress(int64_t done, int64_t total, const convoy_problem *normal)
{
    if (!isatty(STDERR_FILENO))
        return;
    fprintf(stderr, "\r[%" PRId64 "/%" PRId64 "] %.*s\033[K", done + 1, total, PROGRESS_LABEL_BYTES,
            cli_label(normal).text);
    progress_shown = true;
}

void cli_progress_clear(void)
{
    if (progress_shown)
        fputs("\r\033[K", stderr);
    progress_shown = false;
}
