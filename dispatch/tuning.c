/* Reads, merges and writes tuning entries. */
#include "dispatch/tuning.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/shape.h"
#include "core/text.h"
#include "core/writer.h"

#define SIGNATURE "convoy-tuning"
#define BLANKS " \t"

enum { FORMAT_VERSION = 1 };

static int compare_keys(const cvy_tuned *a, const cvy_tuned *b)
{
    int order = strcmp(a->problem, b->problem);
    order = order ? order : strcmp(a->hardware, b->hardware);
    return order ? order : strcmp(a->vendor, b->vendor);
}

static int compare_entries(const void *left, const void *right)
{
    const cvy_tuned *a = left, *b = right;
    const int order = compare_keys(a, b);
    return order ? order : (a->age > b->age) - (a->age < b->age);
}

static void free_entry(const cvy_tuned *entry)
{
    free((char *)entry->problem);
}

static void truncate_to(cvy_tuning *tuning, int64_t count)
{
    while (tuning->count > count)
        free_entry(&tuning->entries[--tuning->count]);
}

void cvy_tuning_free(cvy_tuning *tuning)
{
    truncate_to(tuning, 0);
    free(tuning->entries);
    *tuning = (cvy_tuning){0};
}

static void sort_and_merge(cvy_tuning *tuning)
{
    cvy_tuned *entries = tuning->entries;
    int64_t kept = 0;
    if (tuning->count > 0)
        qsort(entries, tuning->count, sizeof *entries, compare_entries);
    for (int64_t i = 0; i < tuning->count; i++) {
        if (i + 1 < tuning->count && compare_keys(&entries[i], &entries[i + 1]) == 0)
            free_entry(&entries[i]);
        else
            entries[kept++] = entries[i];
    }
    tuning->count = kept;
}

static convoy_status append(cvy_tuning *tuning, const cvy_tuned *entry, cvy_reason *why)
{
    /* Asking for a power of two makes realloc move the array only when that changes. */
    size_t capacity = 1;
    while (capacity <= (size_t)tuning->count)
        capacity *= 2;
    cvy_tuned *grown = reallocarray(tuning->entries, capacity, sizeof *grown);
    if (!grown)
        return cvy_no_memory(why, "the tuning table");
    tuning->entries = grown;

    cvy_tuned copy = *entry;
    const char **fields[] = {&copy.problem, &copy.hardware, &copy.vendor, &copy.solver, &copy.time};
    size_t bytes = 0;
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        bytes += strlen(*fields[i]) + 1;
    char *at = malloc(bytes);
    if (!at)
        return cvy_no_memory(why, "a tuning entry");
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        char *next = stpcpy(at, *fields[i]) + 1;
        *fields[i] = at;
        at = next;
    }
    copy.age = tuning->added++;
    tuning->entries[tuning->count++] = copy;
    return CONVOY_OK;
}

/* Cuts the next word off the line, and gives what follows `key` in it. */
static bool take_word(char **line, const char *key, const char **value, cvy_reason *why)
{
    char *word = *line + strspn(*line, BLANKS);
    const size_t length = strcspn(word, BLANKS);
    if (length <= strlen(key) || strncasecmp(word, key, strlen(key)) != 0 || !word[length])
        return cvy_decline(why, "expected %sVALUE and more, but found \"%.60s\"", key, word);
    word[length] = '\0';
    *value = word + strlen(key);
    *line = word + length + 1;
    return true;
}

static convoy_status read_entry(cvy_tuning *tuning, char *line, cvy_reason *why)
{
    cvy_tuned entry;
    convoy_problem given, normal;
    if (!take_word(&line, "hardware=", &entry.hardware, why) ||
        !take_word(&line, "vendor=", &entry.vendor, why) ||
        !take_word(&line, "solver=", &entry.solver, why) ||
        !take_word(&line, "time=", &entry.time, why))
        return CONVOY_ERROR_INVALID;
    convoy_status status = cvy_parse(line, NULL, &given, why);
    if (status == CONVOY_OK)
        status = cvy_normalise(&given, &normal, why);
    if (status != CONVOY_OK)
        return status;
    const cvy_problem_text problem = cvy_format(&normal, false);
    entry.problem = problem.text;
    return append(tuning, &entry, why);
}

static convoy_status read_signature(const char *line, cvy_reason *why)
{
    line += strspn(line, BLANKS);
    if (strncasecmp(line, SIGNATURE, strlen(SIGNATURE)) != 0)
        return cvy_invalid(why, "not a tuning file: those start with \"" SIGNATURE " %d\"",
                           FORMAT_VERSION);
    char *end;
    const long version = strtol(line + strlen(SIGNATURE), &end, 10);
    if (version != FORMAT_VERSION || !cvy_is_blank(end))
        return cvy_invalid(why, "\"%.40s\" is not format %d, the newest that Convoy %s reads", line,
                           FORMAT_VERSION, PACKAGE_VERSION);
    return CONVOY_OK;
}

static convoy_status read_lines(cvy_tuning *tuning, char *text, cvy_reason *why)
{
    bool signed_off = false;
    for (long number = 1; *text; number++) {
        char *line = text + cvy_mark_bytes(text), *end = line + strcspn(line, "\r\n");
        text = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        if (cvy_is_blank(line))
            continue;
        /* Two files that were joined have two signatures. */
        const bool is_entry = signed_off && strncmp(line, SIGNATURE, strlen(SIGNATURE)) != 0;
        const convoy_status status =
            is_entry ? read_entry(tuning, line, why) : read_signature(line, why);
        if (status != CONVOY_OK) {
            cvy_locate(why, "line %ld", number);
            return status;
        }
        signed_off = true;
    }
    return signed_off ? CONVOY_OK : read_signature("", why);
}

convoy_status cvy_tuning_read(cvy_tuning *tuning, const char *text, cvy_reason *why)
{
    if (strnlen(text, CVY_MAX_TUNING_BYTES + 1) > CVY_MAX_TUNING_BYTES)
        return cvy_invalid(why, "longer than the limit of %d bytes", CVY_MAX_TUNING_BYTES);
    char *copy = strdup(text);
    if (!copy)
        return cvy_no_memory(why, "the tuning text");
    const int64_t before = tuning->count;
    const convoy_status status = read_lines(tuning, copy, why);
    free(copy);
    if (status == CONVOY_OK)
        sort_and_merge(tuning);
    else
        truncate_to(tuning, before);
    return status;
}

convoy_status cvy_tuning_put(cvy_tuning *tuning, const cvy_tuned *entry, const char *rival,
                             cvy_reason *why)
{
    const convoy_status status = append(tuning, entry, why);
    if (status != CONVOY_OK)
        return status;
    /* The beaten entries take the winner's vendor, so that the merge drops them as older. */
    const cvy_tuned *added = &tuning->entries[tuning->count - 1];
    for (cvy_tuned *old = tuning->entries; old < added; old++)
        if (strcmp(old->problem, added->problem) == 0 &&
            strcmp(old->hardware, added->hardware) == 0 &&
            (strcmp(old->vendor, rival) == 0 || strcmp(old->vendor, CVY_NO_VENDOR) == 0))
            old->vendor = added->vendor;
    sort_and_merge(tuning);
    return CONVOY_OK;
}

convoy_status cvy_tuning_write(const cvy_tuning *tuning, char **text, cvy_reason *why)
{
    cvy_writer writer;
    if (cvy_writer_open(&writer)) {
        fprintf(writer.stream, SIGNATURE " %d\n", FORMAT_VERSION);
        for (int64_t i = 0; i < tuning->count; i++) {
            const cvy_tuned *e = &tuning->entries[i];
            fprintf(writer.stream, "hardware=%s vendor=%s solver=%s time=%s %s\n", e->hardware,
                    e->vendor, e->solver, e->time, e->problem);
        }
    }
    return cvy_writer_close(&writer, text, why);
}

const cvy_tuned *cvy_tuning_find(const cvy_tuning *tuning, const char *problem, int64_t *count)
{
    int64_t first = 0, end = tuning->count;
    while (first < end) {
        const int64_t middle = (first + end) / 2;
        if (strcmp(tuning->entries[middle].problem, problem) < 0)
            first = middle + 1;
        else
            end = middle;
    }
    while (end < tuning->count && strcmp(tuning->entries[end].problem, problem) == 0)
        end++;
    *count = end - first;
    return *count ? tuning->entries + first : NULL;
}
