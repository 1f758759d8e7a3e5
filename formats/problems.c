/* Reads problem files as UTF-8, with any line ending. */
#include "formats/problems.h"

#include <fnmatch.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "core/shape.h"
#include "core/text.h"

/* Ten million lines, comments included. */
enum { MAX_LINES = 50 * CVY_MAX_PROBLEMS };

convoy_status cvy_check_name(const convoy_problem *problem, cvy_reason *why)
{
    json_t *string = json_string(problem->name);
    json_decref(string);
    return string ? CONVOY_OK
                  : cvy_invalid(why, "the name is not UTF-8: save or type it in that encoding");
}

convoy_status cvy_list_add(cvy_problem_list *list, const char *text, cvy_reason *why)
{
    convoy_problem given, normal;
    convoy_status status;
    if (list->only) {
        status = cvy_parse_partial(text, list->overrides, &given, why);
        if (status != CONVOY_OK || fnmatch(list->only, given.name, 0) != 0)
            return status;
    }
    if ((status = cvy_parse(text, list->overrides, &given, why)) != CONVOY_OK ||
        (status = cvy_normalise(&given, &normal, why)) != CONVOY_OK ||
        (status = cvy_check_name(&normal, why)) != CONVOY_OK)
        return status;
    return cvy_list_append(list, &normal, why);
}

convoy_status cvy_list_append(cvy_problem_list *list, const convoy_problem *normal, cvy_reason *why)
{
    if (list->count == CVY_MAX_PROBLEMS)
        return cvy_invalid(why, "more than the limit of %d problems", CVY_MAX_PROBLEMS);
    if (list->count == list->capacity) {
        convoy_problem *grown =
            reallocarray(list->problems, 2 * list->capacity + 16, sizeof *grown);
        if (!grown)
            return cvy_no_memory(why, "the list of problems");
        list->problems = grown;
        list->capacity = 2 * list->capacity + 16;
    }
    list->problems[list->count++] = *normal;
    return CONVOY_OK;
}

convoy_status cvy_next_problem_line(cvy_lines *lines, cvy_reason *why)
{
    const convoy_status status = cvy_lines_next(lines, why);
    if (status == CONVOY_OK && lines->number > MAX_LINES)
        return cvy_invalid(why, "more than the limit of %d lines", MAX_LINES);
    return status;
}
