/* What an import has found: each distinct layer once, and each kind of remark once. */
#ifndef CVY_FORMATS_IMPORT_TALLY_H
#define CVY_FORMATS_IMPORT_TALLY_H

#include <jansson.h>

#include "formats/problems.h"

enum { CVY_MAX_REMARKS = 40 };

typedef struct cvy_remark {
    cvy_reason text, first_at;
    int64_t count;
} cvy_remark;

/* Starts with `source` set, and the rest zero. */
typedef struct cvy_tally {
    const cvy_lines *source; /* that is being read */
    cvy_problem_list layers; /* whose `seconds` are totals */
    json_t *places;          /* from a layer's text to its index */
    bool restating; /* layers now added are mentioned but not run: each counts once if never run */
    convoy_status status; /* of the first failure, after which nothing is added */
    cvy_reason why;
    int remark_count;
    cvy_remark remarks[CVY_MAX_REMARKS + 1]; /* the last stands for all further kinds */
} cvy_tally;

/* Counts a layer as often as its `count` says, or skips it if it is no valid problem. Padding at
 * the end and output padding are adjusted to give these spatial output sizes, unless NULL. */
void cvy_tally_add(cvy_tally *tally, const convoy_problem *given, const int64_t *output);

void cvy_tally_skip(cvy_tally *tally, const char *format, ...) CVY_PRINTF(2);
void cvy_tally_warn(cvy_tally *tally, const char *format, ...) CVY_PRINTF(2);

void cvy_tally_report(const cvy_tally *tally, void (*remark)(void *, const char *), void *argument);
convoy_status cvy_tally_deliver(const cvy_tally *tally, cvy_problem_list *list, cvy_reason *why);
void cvy_tally_destroy(cvy_tally *tally);

#endif
