/* Words of the form key=value, for any table of keys. */
#ifndef CVY_CORE_WORDS_H
#define CVY_CORE_WORDS_H

#include <string.h>

#include "core/arith.h"
#include "core/keys.h"

#define CVY_SPACES " \t\r\n\v\f"

typedef struct cvy_slice {
    const char *start; /* NULL where the key is absent */
    int length;
} cvy_slice;

enum { CVY_QUOTED_BYTES = 80 };

/* For "%.*s". */
#define CVY_QUOTE(s) (int)cvy_min((s).length, CVY_QUOTED_BYTES), (s).start

static inline bool cvy_spells(cvy_slice s, const char *word)
{
    return strlen(word) == (size_t)s.length && strncasecmp(s.start, word, s.length) == 0;
}

/* Finds each key's value; `values` starts zeroed. A # starts a comment, except inside a name. */
bool cvy_split_words(const cvy_key *keys, int count, const char *text, cvy_slice *values,
                     cvy_reason *why);

/* These follow the thread's locale, which the caller sets to "C". */
bool cvy_read_choice(const cvy_key *key, cvy_slice value, void *field, cvy_reason *why);
bool cvy_read_real(const cvy_key *key, cvy_slice value, void *field, cvy_reason *why);

/* Gives how many numbers there were, or 0 after an error. */
int cvy_read_list(const cvy_key *key, cvy_slice value, int64_t numbers[CONVOY_MAX_DIMS],
                  cvy_reason *why);

/* The fewest digits that read back as the same number, with a point whatever the locale. */
cvy_numbers_text cvy_real_text(double value, bool single);

#endif
