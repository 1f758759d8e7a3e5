/* The problem text: words of the form key=value. Neither direction depends on the locale. */
#ifndef CVY_CORE_TEXT_H
#define CVY_CORE_TEXT_H

#include "core/error.h"

enum { CVY_MAX_LINE_BYTES = 65536 };

/* Reads and checks a problem, but leaves it as given, so that pad=same still follows a later
 * change of x. Keys in `overrides`, which may be NULL, replace those in the text. */
convoy_status cvy_parse(const char *text, const char *overrides, convoy_problem *given,
                        cvy_reason *why);

/* The same without the rules of shape.h, for text that may lack x= and w=. */
convoy_status cvy_parse_partial(const char *text, const char *overrides, convoy_problem *given,
                                cvy_reason *why);

/* The length of a UTF-8 byte order mark at the start of a line, where joined files have them. */
int cvy_mark_bytes(const char *line);

/* True where a line holds only white space or a comment. */
bool cvy_is_blank(const char *line);

/* Whether a word is in a list of words with spaces between them. */
bool cvy_is_one_of(const char *word, size_t length, const char *words);

typedef struct cvy_problem_text {
    char text[CONVOY_PROBLEM_TEXT_SIZE];
} cvy_problem_text;

/* The canonical text of a problem in normal form: keys in one order, and no defaults. Without
 * labels it leaves out name, count and seconds, and so identifies the computation. */
cvy_problem_text cvy_format(const convoy_problem *normal, bool labels);

#endif
