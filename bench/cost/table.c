/* Finds the numbers of a C initialiser, outside its comments and names. */
#include "bench/cost/table.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "formats/file.h"

#define PRICE_FORMAT "%.3g"

enum { MOST_TABLE_BYTES = 1 << 20 };

double cvy_round_price(double price)
{
    char text[32];
    snprintf(text, sizeof text, PRICE_FORMAT, price);
    return strtod(text, NULL);
}

/* The start of the next number, or the end of the text. */
static const char *next_number(const char *text)
{
    while (*text && !isdigit((unsigned char)*text)) {
        const char *comment_end = strncmp(text, "/*", 2) == 0 ? strstr(text, "*/") : NULL;
        if (comment_end)
            text = comment_end;
        else if (!isalpha((unsigned char)*text))
            text++;
        else
            while (isalnum((unsigned char)*text) || *text == '_')
                text++;
    }
    return text;
}

static convoy_status check_numbers(const char *text, const double *old, int count, cvy_reason *why)
{
    for (int i = 0; i < count; i++) {
        const char *number = next_number(text);
        char *end;
        if (strtod(number, &end) != old[i] || end == number)
            return cvy_invalid(why, "number %d is \"%.*s\", but this program has %g there", i + 1,
                               (int)(end - number), number, old[i]);
        text = end;
    }
    return *next_number(text) ? cvy_invalid(why, "there are over %d numbers", count) : CONVOY_OK;
}

static void write_numbers(const char *text, const double *prices, int count, FILE *file)
{
    for (int i = 0; i < count; i++) {
        const char *number = next_number(text);
        char *end;
        (void)strtod(number, &end);
        fprintf(file, "%.*s%g", (int)(number - text), text, prices[i]);
        text = end;
    }
    fputs(text, file);
}

convoy_status cvy_rewrite_table(const char *path, const double *old, const double *prices,
                                int count, cvy_reason *why)
{
    char *text;
    cvy_output output;
    convoy_status status = cvy_read_text(path, MOST_TABLE_BYTES, &text, why);
    if (status != CONVOY_OK)
        return status;
    if ((status = check_numbers(text, old, count, why)) != CONVOY_OK) {
        cvy_locate(why, "%s", path);
    } else if ((status = cvy_output_open(path, &output, why)) == CONVOY_OK) {
        write_numbers(text, prices, count, output.stream);
        status = cvy_output_commit(&output, why);
    }
    free(text);
    return status;
}
