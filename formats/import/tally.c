/* Merges equal layers, and equal remarks. */
#include "formats/import/tally.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "core/arith.h"
#include "core/shape.h"
#include "formats/import/layer.h"

/* Remarks quote the file, whose bytes must not reach a terminal as they are. */
static void add_remark(cvy_tally *tally, const char *kind, const char *format, va_list arguments)
{
    cvy_reason text;
    const int start = snprintf(text.text, sizeof text.text, "%s: ", kind);
    vsnprintf(text.text + start, sizeof text.text - start, format, arguments);
    for (char *c = text.text; *c; c++)
        if (*c < ' ' || *c > '~')
            *c = '?';
    int i = 0;
    while (i < tally->remark_count && i < CVY_MAX_REMARKS &&
           strcmp(tally->remarks[i].text.text, text.text) != 0)
        i++;
    cvy_remark *remark = &tally->remarks[i];
    if (remark->count++ > 0)
        return;
    tally->remark_count++;
    cvy_explain(&remark->text, "%s",
                i < CVY_MAX_REMARKS ? text.text : "further kinds of skips and warnings");
    cvy_explain(&remark->first_at, "%s:%lld", tally->source->name,
                (long long)tally->source->number);
}

void cvy_tally_skip(cvy_tally *tally, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add_remark(tally, "skipped", format, arguments);
    va_end(arguments);
}

void cvy_tally_warn(cvy_tally *tally, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add_remark(tally, "warning", format, arguments);
    va_end(arguments);
}

static convoy_status count_layer(cvy_tally *tally, convoy_problem *normal, cvy_reason *why)
{
    const cvy_problem_text key = cvy_format(normal, false);
    if (tally->restating)
        normal->count = 0;
    const json_t *place = json_object_get(tally->places, key.text);
    if (place) {
        convoy_problem *known = &tally->layers.problems[json_integer_value(place)];
        known->count = cvy_min(known->count + normal->count, CVY_MAX_ELEMENTS);
        known->seconds += normal->seconds;
        return CONVOY_OK;
    }
    if (!tally->places)
        tally->places = json_object();
    if (json_object_set_new(tally->places, key.text, json_integer(tally->layers.count)) != 0)
        return cvy_no_memory(why, "the list of layers");
    return cvy_list_append(&tally->layers, normal, why);
}

void cvy_tally_add(cvy_tally *tally, const convoy_problem *given, const int64_t *output)
{
    convoy_problem fitted = *given, normal;
    cvy_reason why;
    if ((output && !cvy_fit_output(&fitted, output, &why)) ||
        cvy_normalise(&fitted, &normal, &why) != CONVOY_OK)
        cvy_tally_skip(tally, "%s", why.text);
    else if (tally->status == CONVOY_OK)
        tally->status = count_layer(tally, &normal, &tally->why);
}

void cvy_tally_report(const cvy_tally *tally, void (*remark)(void *, const char *), void *argument)
{
    for (const cvy_remark *r = tally->remarks; r < tally->remarks + tally->remark_count; r++) {
        cvy_reason line;
        cvy_explain(&line, "%s: %s", r->first_at.text, r->text.text);
        if (r->count > 1)
            cvy_append(&line, " (%lld times)", (long long)r->count);
        remark(argument, line.text);
    }
}

/* To the six digits that logs give. */
static double mean_seconds(const convoy_problem *layer)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%g", layer->seconds / (double)layer->count);
    return strtod(digits, NULL);
}

convoy_status cvy_tally_deliver(const cvy_tally *tally, cvy_problem_list *list, cvy_reason *why)
{
    if (tally->status != CONVOY_OK)
        return cvy_fail(why, tally->status, "%s", tally->why.text);
    if (tally->layers.count == 0)
        return cvy_invalid(why, "holds no convolution or pooling that can be imported");
    convoy_status status = CONVOY_OK;
    for (int i = 0; i < tally->layers.count && status == CONVOY_OK; i++) {
        convoy_problem layer = tally->layers.problems[i];
        layer.count = cvy_max(layer.count, 1);
        layer.seconds = mean_seconds(&layer);
        status = cvy_list_add(list, cvy_format(&layer, true).text, why);
    }
    return status;
}

void cvy_tally_destroy(cvy_tally *tally)
{
    json_decref(tally->places);
    free(tally->layers.problems);
}
