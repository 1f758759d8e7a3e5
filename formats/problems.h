/* Lists of problems, and the files that hold them a line each. */
#ifndef CVY_FORMATS_PROBLEMS_H
#define CVY_FORMATS_PROBLEMS_H

#include "formats/lines.h"

enum { CVY_MAX_PROBLEMS = 200000 };

/* Problems in normal form. Starts zeroed; the caller frees `problems`. */
typedef struct cvy_problem_list {
    convoy_problem *problems;
    int count, capacity;
    const char *overrides; /* keys that replace each problem's own; may be NULL */
    const char *only;      /* a glob that names must match; may be NULL */
} cvy_problem_list;

/* JSON, HTML and XML need a name in UTF-8. */
convoy_status cvy_check_name(const convoy_problem *problem, cvy_reason *why);

/* Parses one problem with the overrides, and adds it unless `only` leaves it out. */
convoy_status cvy_list_add(cvy_problem_list *list, const char *text, cvy_reason *why);

/* Adds a problem as it is. */
convoy_status cvy_list_append(cvy_problem_list *list, const convoy_problem *normal,
                              cvy_reason *why);

/* cvy_lines_next(), up to the most lines that a file of problems may have. */
convoy_status cvy_next_problem_line(cvy_lines *lines, cvy_reason *why);

#endif
