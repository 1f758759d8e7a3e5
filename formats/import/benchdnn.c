/* A batch file is words: options, which last until --reset, and descriptors. An option may list
 * values, and a descriptor then stands for every combination. */
#include "formats/import/benchdnn.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "core/shape.h"
#include "formats/import/descriptor.h"
#include "formats/import/layer.h"

#define OTHER_DRIVERS                                                                              \
    "--binary --bnorm --brgemm --concat --eltwise --gnorm --graph --ip --lnorm --lrn --matmul "    \
    "--prelu --reduction --reorder --resampling --rnn --sdpa --self --shuffle --softmax --sum "    \
    "--zeropad"

/* Options that say how to run a layer, and not what it is. */
#define RUN_OPTIONS                                                                                \
    "--allow-enum-tags-only --allow-unimpl --attr-scratchpad --canonical --engine --fast-ref "     \
    "--fix-times-per-prb --max-ms-per-prb --mode --mode-modifier --perf-template --verbose"

enum { MAX_WORD = 2048, MAX_COMBINATIONS = 4096, MAX_DEPTH = 8, MAX_BATCHES = 2000 };

enum { DIR, TYPE, BIAS_TYPE, BATCH, SOURCE, DESTINATION, ALG, POST_OPS, FPMATH, OPTIONS };

static const struct {
    const char *name;
    int option;
} names[] = {{"--dir", DIR},
             {"--dt", TYPE},
             {"--cfg", TYPE},
             {"--bia-dt", BIAS_TYPE},
             {"--mb", BATCH},
             {"--stag", SOURCE},
             {"--tag", SOURCE},
             {"--dtag", DESTINATION},
             {"--alg", ALG},
             {"--attr-post-ops", POST_OPS},
             {"--merge", POST_OPS},
             {"--attr-fpmath", FPMATH},
             {NULL, 0}};

/* The values of an option, one after another with a NUL between them. */
typedef struct values {
    int commas;
    char text[MAX_WORD];
} values;

typedef struct cvy_benchdnn {
    const cvy_import_options *given;
    cvy_tally *tally;
    char driver[sizeof "--resampling"]; /* empty until the file names one */
    values options[OPTIONS];
    char word[MAX_WORD]; /* so far: a backslash continues it */
    int depth, batches;
} reader;

static convoy_status read_lines(reader *r, cvy_lines *lines, cvy_reason *why);

bool cvy_is_benchdnn_batch(const char *text)
{
    text += strspn(text, CVY_SPACES);
    return (strncmp(text, "--", 2) == 0 && islower((unsigned char)text[2])) ||
           cvy_starts_descriptor(text);
}

/* The file's driver outranks the caller's op, which outranks the look of the descriptor. */
static void choose_op(const reader *r, const char *alg, cvy_dnnl_words *words)
{
    const bool said = !*r->driver && r->given->has_op;
    const bool pooling = *r->driver ? strcmp(r->driver, "--pool") == 0
                         : said     ? cvy_is_pooling(r->given->op)
                                    : cvy_is_pooling_descriptor(words->descriptor);
    if (pooling && *alg) {
        words->op = strstr(alg, "max") ? CONVOY_OP_MAXPOOL : CONVOY_OP_AVGPOOL;
        words->count_pad = strstr(alg, "avg_p") || strstr(alg, "include");
    } else if (r->given->has_op && (said || (pooling && cvy_is_pooling(r->given->op)))) {
        words->op = r->given->op;
    } else {
        words->op = pooling                              ? CONVOY_OP_MAXPOOL
                    : strcmp(r->driver, "--deconv") == 0 ? CONVOY_OP_TRANSPOSED
                                                         : CONVOY_OP_CONV;
        if (!*r->driver)
            cvy_tally_warn(r->tally, "the file names no driver, so this is read as %s",
                           pooling ? "maxpool (see --op avgpool)" : "conv (see --op transposed)");
    }
}

static void add_combination(reader *r, const char *descriptor, const char *const value[OPTIONS])
{
    const char *direction = value[DIR];
    cvy_dnnl_words words = {.pass = strcmp(direction, "bwd_d") == 0 ? CONVOY_PASS_DX
                                    : cvy_is_one_of(direction, strlen(direction), "bwd_w bwd_wb")
                                        ? CONVOY_PASS_DW
                                        : CONVOY_PASS_Y,
                            .batch = strtoll(value[BATCH], NULL, 10),
                            .descriptor = descriptor,
                            .type = value[TYPE],
                            .source_tag = value[SOURCE],
                            .destination_tag = value[DESTINATION],
                            .post_ops = value[POST_OPS],
                            .fpmath = value[FPMATH]};
    if (*direction && strncmp(direction, "fwd_", strlen("fwd_")) != 0 &&
        words.pass == CONVOY_PASS_Y) {
        cvy_tally_skip(r->tally, "--dir=%.20s, which is no direction of one layer", direction);
        return;
    }
    choose_op(r, value[ALG], &words);
    if (!cvy_is_pooling(words.op) && words.pass != CONVOY_PASS_DX)
        words.bias = *value[BIAS_TYPE] ? strcmp(value[BIAS_TYPE], "undef") != 0
                                       : !*direction || cvy_is_one_of(direction, strlen(direction),
                                                                      "fwd_b bwd_wb");
    cvy_add_dnnl_layer(r->tally, &words);
}

static void add_descriptor(reader *r, const char *descriptor)
{
    if (cvy_is_one_of(r->driver, strlen(r->driver), OTHER_DRIVERS)) {
        cvy_tally_skip(r->tally, "%s, which is no convolution or pooling", r->driver);
        return;
    }
    int combinations = 1;
    for (int o = 0; o < OPTIONS && combinations <= MAX_COMBINATIONS; o++)
        combinations *= r->options[o].commas + 1;
    if (combinations > MAX_COMBINATIONS) {
        cvy_tally_skip(r->tally, "a shape under more than %d combinations of options",
                       MAX_COMBINATIONS);
        return;
    }
    for (int c = 0; c < combinations; c++) {
        const char *value[OPTIONS];
        for (int o = 0, rest = c; o < OPTIONS; rest /= r->options[o++].commas + 1) {
            value[o] = r->options[o].text;
            for (int i = rest % (r->options[o].commas + 1); i > 0; i--)
                value[o] += strlen(value[o]) + 1;
        }
        add_combination(r, descriptor, value);
    }
}

/* Beside the file that names it, or else from the current folder. */
static FILE *open_batch(const char *includer, const char *name, char path[PATH_MAX])
{
    const char *slash = strrchr(includer, '/');
    struct stat found;
    snprintf(path, PATH_MAX, "%.*s%s", slash ? (int)(slash + 1 - includer) : 0, includer, name);
    if (*name == '/' || stat(path, &found) != 0)
        snprintf(path, PATH_MAX, "%s", name);
    return stat(path, &found) == 0 && S_ISREG(found.st_mode) ? fopen(path, "re") : NULL;
}

static convoy_status include_batch(reader *r, const char *name, cvy_reason *why)
{
    if (r->depth == MAX_DEPTH || ++r->batches > MAX_BATCHES)
        return cvy_invalid(why,
                           "--batch passes the limit of %d levels or %d files: does a file "
                           "include itself?",
                           MAX_DEPTH, MAX_BATCHES);
    char path[PATH_MAX];
    const cvy_lines *includer = r->tally->source;
    FILE *file = r->given->follow_batches ? open_batch(includer->name, name, path) : NULL;
    if (!file) {
        cvy_tally_skip(r->tally, "--batch=%.200s, which cannot be opened", name);
        return CONVOY_OK;
    }
    cvy_lines lines = {.file = file, .name = path};
    r->tally->source = &lines;
    r->depth++;
    const convoy_status status = read_lines(r, &lines, why);
    r->depth--;
    r->tally->source = includer;
    fclose(file);
    return status;
}

/* benchdnn ignores case, except in tags, where it marks blocking. No post-op starts with a digit,
 * so there a comma before one is a decimal comma. */
static void set_option(reader *r, int option, const char *text, size_t length)
{
    values *list = &r->options[option];
    const bool is_tag = option == SOURCE || option == DESTINATION;
    char *to = list->text;
    list->commas = 0;
    for (const char *c = text; c < text + length; c++) {
        const bool separates = *c == ',' && !(option == POST_OPS && isdigit((unsigned char)c[1]));
        list->commas += separates;
        if (*c != '"' && *c != '\'')
            *to++ = (char)(separates ? '\0' : is_tag ? *c : tolower((unsigned char)*c));
    }
    *to = '\0';
}

/* Before version 2, one option held them all: --attr=oscale=per_oc:2;post_ops='sum;relu'. */
static void set_old_attributes(reader *r, const char *text)
{
    const char *start = strstr(text, "post_ops=");
    start = start ? start + strlen("post_ops=") : "";
    start += strspn(start, "\\'");
    set_option(r, POST_OPS, start, strcspn(start, "\\'"));
    if (strstr(text, "scale") || strstr(text, "zero_points"))
        cvy_tally_warn(r->tally, "ignored the scales and zero points of --attr");
}

static convoy_status read_option(reader *r, char *word, cvy_reason *why)
{
    const char *name = strsep(&word, "="), *value = word ? word : "";
    int i = 0;
    while (names[i].name && strcmp(names[i].name, name) != 0)
        i++;
    const int option = names[i].option;
    if (names[i].name)
        set_option(r, option, value, strlen(value));
    else if (strcmp(name, "--batch") == 0)
        return include_batch(r, value, why);
    else if (strcmp(name, "--reset") == 0)
        memset(r->options, 0, sizeof r->options);
    else if (strcmp(name, "--attr") == 0)
        set_old_attributes(r, value);
    else if (cvy_is_one_of(name, strlen(name), "--conv --deconv --pool " OTHER_DRIVERS))
        snprintf(r->driver, sizeof r->driver, "%s", name);
    else if (!cvy_is_one_of(name, strlen(name), RUN_OPTIONS))
        cvy_tally_warn(r->tally, "ignored the option %.40s", name);
    return CONVOY_OK;
}

static convoy_status finish_word(reader *r, cvy_reason *why)
{
    char word[MAX_WORD];
    memcpy(word, r->word, strlen(r->word) + 1);
    *r->word = '\0';
    if (strncmp(word, "--", 2) == 0)
        return read_option(r, word, why);
    if (*word && *word != '-') /* as -v1 is */
        add_descriptor(r, word);
    return CONVOY_OK;
}

static size_t word_length(const char *text)
{
    size_t length = 0;
    for (bool quoted = false; text[length] && (quoted || !strchr(CVY_SPACES, text[length]));
         length++)
        quoted ^= text[length] == '"';
    return length;
}

convoy_status cvy_read_benchdnn_line(cvy_benchdnn *r, const char *text, cvy_reason *why)
{
    convoy_status status = CONVOY_OK;
    while (status == CONVOY_OK && *(text += strspn(text, CVY_SPACES)) && *text != '#') {
        const size_t length = word_length(text), held = strlen(r->word);
        const bool continues = text[length - 1] == '\\';
        if (held + length >= MAX_WORD)
            return cvy_invalid(why, "a word is longer than the limit of %d bytes", MAX_WORD - 1);
        snprintf(r->word + held, MAX_WORD - held, "%.*s", (int)length - continues, text);
        text += length;
        if (!continues)
            status = finish_word(r, why);
    }
    return status;
}

static convoy_status read_lines(reader *r, cvy_lines *lines, cvy_reason *why)
{
    convoy_status status = CONVOY_OK;
    while (status == CONVOY_OK && r->tally->status == CONVOY_OK && cvy_lines_remain(lines))
        if ((status = cvy_next_problem_line(lines, why)) == CONVOY_OK)
            status = cvy_read_benchdnn_line(r, lines->text, why);
    return cvy_lines_locate(lines, status == CONVOY_OK ? finish_word(r, why) : status, why);
}

cvy_benchdnn *cvy_benchdnn_create(const cvy_import_options *options, cvy_tally *tally)
{
    reader *r = malloc(sizeof *r);
    if (r)
        *r = (reader){.given = options, .tally = tally};
    return r;
}

convoy_status cvy_end_benchdnn(cvy_benchdnn *r, cvy_reason *why)
{
    return finish_word(r, why);
}

/* NULL where the line has none. Prose that only names the program has no arguments after it. */
static const char *find_arguments(const char *line)
{
    static const char *const programs[] = {CVY_BENCHDNN_RESULT, "benchdnn.exe", "benchdnn"};
    for (size_t i = 0; i < sizeof programs / sizeof *programs; i++)
        for (const char *at = line; (at = strstr(at, programs[i]));) {
            at += strlen(programs[i]);
            const char *word = at + strspn(at, CVY_SPACES);
            if (word > at && (cvy_is_benchdnn_batch(word) || strncmp(word, "-v", 2) == 0))
                return word;
        }
    return NULL;
}

bool cvy_is_benchdnn_command(const char *line)
{
    return find_arguments(line) != NULL;
}

/* Ends the text where the shell or a Markdown quote takes over. An unquoted semicolon within a word
 * is a post-op's. */
static void cut_after_arguments(char *text)
{
    for (bool quoted = false; *text; text++) {
        quoted ^= *text == '"';
        const bool ends_word = !text[1] || text[1] == ' ';
        if (!quoted && (strchr("|<>&`", *text) || (*text == ';' && ends_word) ||
                        strncmp(text, " 2>", strlen(" 2>")) == 0))
            break;
    }
    *text = '\0';
}

void cvy_read_benchdnn_command(char *line, const cvy_import_options *options, cvy_tally *tally)
{
    reader r = {.given = options, .tally = tally};
    cvy_reason why;
    char *arguments = line + (find_arguments(line) - line);
    cut_after_arguments(arguments);
    if (cvy_read_benchdnn_line(&r, arguments, &why) != CONVOY_OK ||
        finish_word(&r, &why) != CONVOY_OK)
        cvy_tally_skip(tally, "%s", why.text);
}
