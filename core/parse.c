/* Reads the problem text. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/arith.h"
#include "core/keys.h"
#include "core/shape.h"
#include "core/text.h"

#define SPACES " \t\r\n\v\f"

enum { QUOTED_BYTES = 80, LONGEST_KEY = 32 };

typedef struct {
    const char *start; /* NULL where the key is absent */
    int length;
} slice;

/* For "%.*s". */
#define QUOTE(s) (int)cvy_min((s).length, QUOTED_BYTES), (s).start

static bool spells(slice s, const char *word)
{
    return strlen(word) == (size_t)s.length && strncasecmp(s.start, word, s.length) == 0;
}

static int edit_distance(slice typed, const char *key)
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

static const cvy_key *nearest_key(slice typed)
{
    const cvy_key *nearest = cvy_keys;
    int least = INT32_MAX;
    for (const cvy_key *key = cvy_keys; key < cvy_keys + CVY_KEY_COUNT; key++) {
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

static int key_index(slice name)
{
    for (int k = 0; k < CVY_KEY_COUNT; k++)
        if (spells(name, cvy_keys[k].name))
            return k;
    return -1;
}

/* Characters that word processors put in look like ASCII, so the message names the byte. A name
 * may hold any, but for spaces that would hide the next key in it. */
static bool check_characters(slice word, bool is_name, cvy_reason *why)
{
    for (int i = 0; i < word.length; i++) {
        const unsigned char byte = (unsigned char)word.start[i];
        const bool no_break_space = byte == 0xc2 && word.start[i + 1] == '\xa0';
        if (no_break_space || (!is_name && !isgraph(byte)))
            return cvy_decline(why, "%s (byte 0x%02x) after \"%.*s\": retype it in plain ASCII",
                               no_break_space ? "a no-break space" : "an unexpected character",
                               byte, (int)cvy_min(i, QUOTED_BYTES), word.start);
    }
    return true;
}

/* Finds each key's value. A # starts a comment, except inside a name. */
static bool split(const char *text, slice values[CVY_KEY_COUNT], cvy_reason *why)
{
    if (strnlen(text, CVY_MAX_LINE_BYTES + 1) > CVY_MAX_LINE_BYTES)
        return cvy_decline(why, "the problem is longer than the limit of %d bytes",
                           CVY_MAX_LINE_BYTES);
    while (*(text += strspn(text, SPACES))) {
        if (*text == '#') {
            text += strcspn(text, "\n");
            continue;
        }
        const bool is_name = strncasecmp(text, "name=", strlen("name=")) == 0;
        const slice word = {text, (int)strcspn(text, is_name ? SPACES : SPACES "#")};
        const slice name = {text, (int)strcspn(text, SPACES "#=")};
        text += word.length;
        if (!check_characters(word, is_name, why))
            return false;
        if (name.length == word.length || name.length == 0)
            return cvy_decline(why, "\"%.*s\" is not key=value (no spaces around = or in a value)",
                               QUOTE(word));
        const int k = key_index(name);
        if (k < 0)
            return cvy_decline(why, "unknown key \"%.*s\" (did you mean %s?)", QUOTE(name),
                               nearest_key(name)->name);
        const slice value = {name.start + name.length + 1, word.length - name.length - 1};
        if (values[k].start)
            return cvy_decline(why, "%s is given twice, as %.*s and %.*s", cvy_keys[k].name,
                               QUOTE(values[k]), QUOTE(value));
        if (value.length == 0)
            return cvy_decline(why, "%s= has no value (no spaces around =)", cvy_keys[k].name);
        values[k] = value;
    }
    return true;
}

static bool read_choice(const cvy_key *key, slice value, convoy_problem *p, cvy_reason *why)
{
    char list[128] = "";
    for (int32_t i = 0; key->words[i]; i++)
        if (spells(value, key->words[i])) {
            memcpy(cvy_key_field(key, p), &i, sizeof i);
            return true;
        }
    for (const char *const *word = key->words; *word; word++) {
        const size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s%s", used ? ", " : "", *word);
    }
    return cvy_decline(why, "%s=%.*s is not one of %s", key->name, QUOTE(value), list);
}

static bool read_real(const cvy_key *key, slice value, convoy_problem *p, cvy_reason *why)
{
    char *end;
    errno = 0;
    if (key->kind == CVY_KEY_FLOAT)
        *(float *)cvy_key_field(key, p) = strtof(value.start, &end);
    else
        *(double *)cvy_key_field(key, p) = strtod(value.start, &end);
    return (end == value.start + value.length && errno == 0) ||
           cvy_decline(why, "%s=%.*s is not a number in range, such as 0.2 or 1e-3", key->name,
                       QUOTE(value));
}

/* Gives how many numbers there were, or 0 after an error. */
static int read_list(const cvy_key *key, slice value, int64_t numbers[CONVOY_MAX_DIMS],
                     cvy_reason *why)
{
    const char *at = value.start, *const stop = at + value.length;
    for (int count = 0;; at++) {
        char *end = (char *)at;
        errno = 0;
        const int64_t number = at < stop ? strtoll(at, &end, 10) : 0;
        if (end == at || (end < stop && !strchr("xX,", *end)))
            return cvy_decline(why, "%s=%.*s: expected whole numbers joined by x, such as 2x1",
                               key->name, QUOTE(value));
        if (errno != 0 || number < key->least || number > key->most)
            return cvy_decline(why, "%s=%.*s: each number must be from %" PRId64 " to %" PRId64,
                               key->name, QUOTE(value), key->least, key->most);
        if (count == CONVOY_MAX_DIMS)
            return cvy_decline(why, "%s=%.*s has too many axes: at most 3 are spatial", key->name,
                               QUOTE(value));
        numbers[count++] = number;
        if ((at = end) == stop)
            return count;
    }
}

/* x comes first in the table, and sets the rank that the other lists must have. */
static bool read_numbers(const cvy_key *key, slice value, convoy_problem *p, cvy_reason *why)
{
    int64_t numbers[CONVOY_MAX_DIMS], *field = cvy_key_field(key, p), any = 0;
    const int count = read_list(key, value, numbers, why);
    if (count == 0)
        return false;
    if (key->kind == CVY_KEY_DIMS && p->rank == 0) {
        if (count < 3)
            return cvy_decline(why, "%s=%.*s needs two axes and then 1 to 3 spatial ones",
                               key->name, QUOTE(value));
        p->rank = count - 2;
    }
    const int needed = cvy_key_numbers(key, p->rank ? p->rank : cvy_min(count, CONVOY_MAX_RANK));
    if (count != needed && (count != 1 || key->kind != CVY_KEY_AXES))
        return cvy_decline(why, "%s=%.*s has %d numbers, but needs %d%s", key->name, QUOTE(value),
                           count, needed, key->kind == CVY_KEY_NUMBER ? "" : " to go with x");
    for (int i = 0; i < needed; i++)
        any |= field[i] = numbers[count == 1 ? 0 : i];
    return any || key->kind != CVY_KEY_DIMS ||
           cvy_decline(why, "%s=%.*s is all zeros", key->name, QUOTE(value));
}

static bool read_padding(const cvy_key *key, slice value, convoy_problem *p, cvy_reason *why)
{
    if (cvy_key_field(key, p) == p->pad_end) {
        if (p->padding != CONVOY_PADDING_EVEN)
            return cvy_decline(why, "pad_end=%.*s cannot go with pad=%s", QUOTE(value),
                               p->padding == CONVOY_PADDING_SAME ? "same" : "causal");
        p->padding = CONVOY_PADDING_UNEVEN;
    } else if (isalpha((unsigned char)*value.start)) {
        p->padding = spells(value, "same") ? CONVOY_PADDING_SAME : CONVOY_PADDING_CAUSAL;
        return spells(value, "same") || spells(value, "causal") ||
               cvy_decline(why, "pad=%.*s is not numbers, same or causal", QUOTE(value));
    }
    return read_numbers(key, value, p, why);
}

static bool read_value(const cvy_key *key, slice value, convoy_problem *p, cvy_reason *why)
{
    const void *field = cvy_key_field(key, p);
    switch (key->kind) {
    case CVY_KEY_NAME:
        if ((size_t)value.length >= sizeof p->name)
            return cvy_decline(why, "name=%.*s... is longer than %zu bytes", QUOTE(value),
                               sizeof p->name - 1);
        memcpy(p->name, value.start, value.length);
        return true;
    case CVY_KEY_CHOICE:
        if (!read_choice(key, value, p, why))
            return false;
        if (field == &p->act && p->act == CONVOY_ACT_CLIP) { /* a bound that is left out */
            p->clip_min = -INFINITY;
            p->clip_max = INFINITY;
        }
        return true;
    case CVY_KEY_FLOAT:
        if (!read_real(key, value, p, why))
            return false;
        /* In the struct, 0 stands for the default. */
        if (key->usual && *(const float *)field == 0)
            return cvy_decline(why, "%s=%.*s must be above 0", key->name, QUOTE(value));
        if (field == &p->alpha && p->alpha == 0 && cvy_act_has_alpha(p->act))
            p->act = CONVOY_ACT_RELU;
        if (field == &p->pre_alpha && p->pre_alpha == 0 && cvy_act_has_alpha(p->pre_act))
            p->pre_act = CONVOY_ACT_RELU;
        return true;
    case CVY_KEY_DOUBLE:
        return read_real(key, value, p, why);
    default:
        return field == p->pad || field == p->pad_end ? read_padding(key, value, p, why)
                                                      : read_numbers(key, value, p, why);
    }
}

static bool read_words(const char *text, const char *overrides, convoy_problem *p, cvy_reason *why)
{
    slice values[CVY_KEY_COUNT] = {{0}}, replacements[CVY_KEY_COUNT] = {{0}};
    if (!split(text, values, why) || (overrides && !split(overrides, replacements, why)))
        return false;
    for (int k = 0; k < CVY_KEY_COUNT; k++) {
        const slice value = replacements[k].start ? replacements[k] : values[k];
        if (value.start && !read_value(&cvy_keys[k], value, p, why))
            return false;
    }
    return true;
}

convoy_status cvy_parse_partial(const char *text, const char *overrides, convoy_problem *given,
                                cvy_reason *why)
{
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return cvy_no_memory(why, "the C locale");
    const locale_t callers = uselocale(plain);
    convoy_problem p = {.size = sizeof p};
    const bool read = read_words(text, overrides, &p, why);
    uselocale(callers);
    freelocale(plain);
    if (read)
        *given = p;
    return read ? CONVOY_OK : CONVOY_ERROR_INVALID;
}

convoy_status cvy_parse(const char *text, const char *overrides, convoy_problem *given,
                        cvy_reason *why)
{
    convoy_problem p, normal;
    convoy_status status = cvy_parse_partial(text, overrides, &p, why);
    if (status != CONVOY_OK)
        return status;
    if ((p.x[0] | p.x[1] | p.x[2] | p.x[3] | p.x[4]) == 0)
        return cvy_invalid(why, "x= is missing: a problem reads like x=1x64x56x56 w=64x64x3x3");
    status = cvy_normalise(&p, &normal, why);
    if (status == CONVOY_OK)
        *given = p;
    return status;
}

int cvy_mark_bytes(const char *line)
{
    static const char mark[] = "\xef\xbb\xbf";
    return strncmp(line, mark, strlen(mark)) == 0 ? (int)strlen(mark) : 0;
}

bool cvy_is_one_of(const char *word, size_t length, const char *words)
{
    for (const char *at = words; *at; at += strspn(at, " ")) {
        const size_t size = strcspn(at, " ");
        if (size == length && strncmp(at, word, length) == 0)
            return true;
        at += size;
    }
    return false;
}

bool cvy_is_blank(const char *line)
{
    line += strspn(line, SPACES);
    return *line == '\0' || *line == '#';
}
