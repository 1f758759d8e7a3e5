/* Splits text into key=value words, and reads their values. */
#include "core/words.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/text.h"

enum { LONGEST_KEY = 32 };

static int edit_distance(cvy_slice typed, const char *key)
{
    int row[LONGEST_KEY + 1];
    const int length = (int)strlen(key);
    for (int j = 0; j <= length; j++)
        row[j] = j;
    for (int i = 0; i < cvy_min(typed.length, LONGEST_KEY); i++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            const int replace = diagonal + (tolower((unsigned char)typed.start[i]) != key[j - 1]);
            diagonal = row[j];
            row[j] = (int)cvy_min(replace, cvy_min(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

static const cvy_key *nearest_key(const cvy_key *keys, int count, cvy_slice typed)
{
    const cvy_key *nearest = keys;
    int least = INT32_MAX;
    for (const cvy_key *key = keys; key < keys + count; key++) {
        /* A longer form of a key, such as padding or kernel_size, is as near as one slip. */
        const size_t length = strlen(key->name);
        const bool extends = length > 2 && (size_t)typed.length > length &&
                             strncasecmp(typed.start, key->name, length) == 0;
        const int distance = extends ? 3 : 2 * edit_distance(typed, key->name);
        if (distance < least) {
            least = distance;
            nearest = key;
        }
    }
    return nearest;
}

static int key_index(const cvy_key *keys, int count, cvy_slice name)
{
    for (int k = 0; k < count; k++)
        if (cvy_spells(name, keys[k].name))
            return k;
    return -1;
}

/* Characters that word processors put in look like ASCII, so the message names the byte. A name
 * may hold any, but for spaces that would hide the next key in it. */
static bool check_characters(cvy_slice word, bool is_name, cvy_reason *why)
{
    for (int i = 0; i < word.length; i++) {
        const unsigned char byte = (unsigned char)word.start[i];
        const bool no_break_space = byte == 0xc2 && word.start[i + 1] == '\xa0';
        if (no_break_space || (!is_name && !isgraph(byte)))
            return cvy_decline(why, "%s (byte 0x%02x) after \"%.*s\": retype it in plain ASCII",
                               no_break_space ? "a no-break space" : "an unexpected character",
                               byte, (int)cvy_min(i, CVY_QUOTED_BYTES), word.start);
    }
    return true;
}

bool cvy_split_words(const cvy_key *keys, int count, const char *text, cvy_slice *values,
                     cvy_reason *why)
{
    if (strnlen(text, CVY_MAX_LINE_BYTES + 1) > CVY_MAX_LINE_BYTES)
        return cvy_decline(why, "the problem is longer than the limit of %d bytes",
                           CVY_MAX_LINE_BYTES);
    while (*(text += strspn(text, CVY_SPACES))) {
        if (*text == '#') {
            text += strcspn(text, "\n");
            continue;
        }
        const bool is_name = strncasecmp(text, "name=", strlen("name=")) == 0;
        const cvy_slice word = {text, (int)strcspn(text, is_name ? CVY_SPACES : CVY_SPACES "#")};
        const cvy_slice name = {text, (int)strcspn(text, CVY_SPACES "#=")};
        text += word.length;
        if (!check_characters(word, is_name, why))
            return false;
        if (name.length == word.length || name.length == 0)
            return cvy_decline(why, "\"%.*s\" is not key=value (no spaces around = or in a value)",
                               CVY_QUOTE(word));
        const int k = key_index(keys, count, name);
        if (k < 0)
            return cvy_decline(why, "unknown key \"%.*s\" (did you mean %s?)", CVY_QUOTE(name),
                               nearest_key(keys, count, name)->name);
        const cvy_slice value = {name.start + name.length + 1, word.length - name.length - 1};
        if (values[k].start)
            return cvy_decline(why, "%s is given twice, as %.*s and %.*s", keys[k].name,
                               CVY_QUOTE(values[k]), CVY_QUOTE(value));
        if (value.length == 0)
            return cvy_decline(why, "%s= has no value (no spaces around =)", keys[k].name);
        values[k] = value;
    }
    return true;
}

bool cvy_read_choice(const cvy_key *key, cvy_slice value, void *field, cvy_reason *why)
{
    char list[256] = "";
    for (int32_t i = 0; key->words[i]; i++)
        if (cvy_spells(value, key->words[i])) {
            memcpy(field, &i, sizeof i);
            return true;
        }
    for (const char *const *word = key->words; *word; word++) {
        const size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s%s", used ? ", " : "", *word);
    }
    return cvy_decline(why, "%s=%.*s is not one of %s", key->name, CVY_QUOTE(value), list);
}

bool cvy_read_real(const cvy_key *key, cvy_slice value, void *field, cvy_reason *why)
{
    char *end;
    errno = 0;
    if (key->kind == CVY_KEY_FLOAT)
        *(float *)field = strtof(value.start, &end);
    else
        *(double *)field = strtod(value.start, &end);
    return (end == value.start + value.length && errno == 0) ||
           cvy_decline(why, "%s=%.*s is not a number in range, such as 0.2 or 1e-3", key->name,
                       CVY_QUOTE(value));
}

int cvy_read_list(const cvy_key *key, cvy_slice value, int64_t numbers[CONVOY_MAX_DIMS],
                  cvy_reason *why)
{
    const char *at = value.start, *const stop = at + value.length;
    for (int count = 0;; at++) {
        char *end = (char *)at;
        errno = 0;
        const int64_t number = at < stop ? strtoll(at, &end, 10) : 0;
        if (end == at || (end < stop && !strchr("xX,", *end)))
            return cvy_decline(why, "%s=%.*s: expected whole numbers joined by x, such as 2x1",
                               key->name, CVY_QUOTE(value));
        if (errno != 0 || number < key->least || number > key->most)
            return cvy_decline(why, "%s=%.*s: each number must be from %" PRId64 " to %" PRId64,
                               key->name, CVY_QUOTE(value), key->least, key->most);
        if (count == CONVOY_MAX_DIMS)
            return cvy_decline(why, "%s=%.*s has too many axes: at most 3 are spatial", key->name,
                               CVY_QUOTE(value));
        numbers[count++] = number;
        if ((at = end) == stop)
            return count;
    }
}

cvy_numbers_text cvy_real_text(double value, bool single)
{
    cvy_numbers_text real;
    for (int digits = 6; digits <= 17; digits++) {
        snprintf(real.text, sizeof real.text, "%.*g", digits, value);
        if (single ? strtof(real.text, NULL) == value : strtod(real.text, NULL) == value)
            break;
    }
    char *point = real.text + strspn(real.text, "-0123456789");
    if (isfinite(value) && *point && *point != 'e') {
        const char *fraction = point + strcspn(point, "0123456789");
        memmove(point + 1, fraction, strlen(fraction) + 1);
        *point = '.';
    }
    return real;
}
