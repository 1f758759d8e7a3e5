/* Runs the convoy program in a scratch folder, for tests of the command line. */
#ifndef CVY_TESTS_PROGRAM_H
#define CVY_TESTS_PROGRAM_H

#include <ftw.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/test.h"

static char scratch_folder[] = "/tmp/convoy-test-XXXXXX";

/* A group's setup and teardown. */
static inline int enter_scratch(void **state)
{
    (void)state;
    return !mkdtemp(scratch_folder) || chdir(scratch_folder) != 0;
}

static inline int remove_entry(const char *path, const struct stat *s, int kind, struct FTW *walk)
{
    (void)s, (void)kind, (void)walk;
    return remove(path);
}

static inline int leave_scratch(void **state)
{
    (void)state;
    return chdir("/") != 0 || nftw(scratch_folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) != 0;
}

static inline void write_bytes(const char *path, const void *bytes, size_t length)
{
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, length, file), length);
    assert_int_equal(fclose(file), 0);
}

static inline void write_text(const char *path, const char *text)
{
    write_bytes(path, text, strlen(text));
}

static inline void read_into(const char *path, char *text, size_t capacity)
{
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    text[fread(text, 1, capacity - 1, file)] = '\0';
    fclose(file);
}

typedef struct outcome {
    int status;
    char out[1 << 17], err[1 << 13];
} outcome;

/* Runs a shell command in which `convoy` is the program. The result lasts until the next call. */
static inline const outcome *shell(const char *command)
{
    static outcome result;
    char line[4096];
    snprintf(line, sizeof line, "convoy() { \"$CONVOY_PROGRAM\" \"$@\"; }; (%s) >.out 2>.err",
             command);
    const int status = system(line); /* NOLINT(cert-env33-c) */
    result.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    read_into(".out", result.out, sizeof result.out);
    read_into(".err", result.err, sizeof result.err);
    return &result;
}

static inline const outcome *expect(int status, const char *command)
{
    const outcome *result = shell(command);
    if (result->status != status)
        fail_msg("%s gave %d, not %d:\n%s%s", command, result->status, status, result->out,
                 result->err);
    return result;
}

/* The objects of a command's JSON lines, as an array that the caller releases. */
static inline json_t *json_lines(const char *text)
{
    json_t *lines = json_array();
    for (; *text; text += strcspn(text, "\n") + 1) {
        json_t *line = json_loadb(text, strcspn(text, "\n"), 0, NULL);
        assert_true(json_is_object(line));
        json_array_append_new(lines, line);
    }
    return lines;
}

static inline const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    if (!text)
        fail_msg("%s is no string", key);
    return text;
}

static inline double number_at(const json_t *object, const char *key)
{
    if (!json_is_number(json_object_get(object, key)))
        fail_msg("%s is no number", key);
    return json_number_value(json_object_get(object, key));
}

#endif
