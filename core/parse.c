/* Reads the problem text. */
#include <ctype.h>
#include <locale.h>
#include <math.h>
#include <string.h>

#include "core/shape.h"
#include "core/text.h"
#include "core/words.h"

/* x comes first in the table, and sets the rank that the other lists must have. */
static bool read_numbers(const cvy_key *key, cvy_slice value, convoy_problem *p, cvy_reason *why)
{
    int64_t numbers[CONVOY_MAX_DIMS], *field = cvy_key_field(key, p), any = 0;
    const int count = cvy_read_list(key, value, numbers, why);
    if (count == 0)
        return false;
    if (key->kind == CVY_KEY_DIMS && p->rank == 0) {
        if (count < 3)
            return cvy_decline(why, "%s=%.*s needs two axes and then 1 to 3 spatial ones",
                               key->name, CVY_QUOTE(value));
        p->rank = count - 2;
    }
    const int needed = cvy_key_numbers(key, p->rank ? p->rank : cvy_min(count, CONVOY_MAX_RANK));
    if (count != needed && (count != 1 || key->kind != CVY_KEY_AXES))
        return cvy_decline(why, "%s=%.*s has %d numbers, but needs %d%s", key->name,
                           CVY_QUOTE(value), count, needed,
                           key->kind == CVY_KEY_NUMBER ? "" : " to go with x");
    for (int i = 0; i < needed; i++)
        any |= field[i] = numbers[count == 1 ? 0 : i];
    return any || key->kind != CVY_KEY_DIMS ||
           cvy_decline(why, "%s=%.*s is all zeros", key->name, CVY_QUOTE(value));
}

static bool read_padding(const cvy_key *key, cvy_slice value, convoy_problem *p, cvy_reason *why)
{
    if (cvy_key_field(key, p) == p->pad_end) {
        if (p->padding != CONVOY_PADDING_EVEN)
            return cvy_decline(why, "pad_end=%.*s cannot go with pad=%s", CVY_QUOTE(value),
                               p->padding == CONVOY_PADDING_SAME ? "same" : "causal");
        p->padding = CONVOY_PADDING_UNEVEN;
    } else if (isalpha((unsigned char)*value.start)) {
        p->padding = cvy_spells(value, "same") ? CONVOY_PADDING_SAME : CONVOY_PADDING_CAUSAL;
        return cvy_spells(value, "same") || cvy_spells(value, "causal") ||
               cvy_decline(why, "pad=%.*s is not numbers, same or causal", CVY_QUOTE(value));
    }
    return read_numbers(key, value, p, why);
}

static bool read_value(const cvy_key *key, cvy_slice value, convoy_problem *p, cvy_reason *why)
{
    void *field = cvy_key_field(key, p);
    switch (key->kind) {
    case CVY_KEY_NAME:
        if ((size_t)value.length >= sizeof p->name)
            return cvy_decline(why, "name=%.*s... is longer than %zu bytes", CVY_QUOTE(value),
                               sizeof p->name - 1);
        memcpy(p->name, value.start, value.length);
        return true;
    case CVY_KEY_CHOICE:
        if (!cvy_read_choice(key, value, field, why))
            return false;
        if (field == &p->act && p->act == CONVOY_ACT_CLIP) { /* a bound that is left out */
            p->clip_min = -INFINITY;
            p->clip_max = INFINITY;
        }
        return true;
    case CVY_KEY_FLOAT:
        if (!cvy_read_real(key, value, field, why))
            return false;
        /* In the struct, 0 stands for the default. */
        if (key->usual && *(const float *)field == 0)
            return cvy_decline(why, "%s=%.*s must be above 0", key->name, CVY_QUOTE(value));
        if (field == &p->alpha && p->alpha == 0 && cvy_act_has_alpha(p->act))
            p->act = CONVOY_ACT_RELU;
        if (field == &p->pre_alpha && p->pre_alpha == 0 && cvy_act_has_alpha(p->pre_act))
            p->pre_act = CONVOY_ACT_RELU;
        return true;
    case CVY_KEY_DOUBLE:
        return cvy_read_real(key, value, field, why);
    default:
        return field == p->pad || field == p->pad_end ? read_padding(key, value, p, why)
                                                      : read_numbers(key, value, p, why);
    }
}

static bool read_words(const char *text, const char *overrides, convoy_problem *p, cvy_reason *why)
{
    cvy_slice values[CVY_KEY_COUNT] = {{0}}, replacements[CVY_KEY_COUNT] = {{0}};
    if (!cvy_split_words(cvy_keys, CVY_KEY_COUNT, text, values, why) ||
        (overrides && !cvy_split_words(cvy_keys, CVY_KEY_COUNT, overrides, replacements, why)))
        return false;
    for (int k = 0; k < CVY_KEY_COUNT; k++) {
        const cvy_slice value = replacements[k].start ? replacements[k] : values[k];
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
    line += strspn(line, CVY_SPACES);
    return *line == '\0' || *line == '#';
}
