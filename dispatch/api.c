/* The public calls for problems, contexts and plans. */
#include "dispatch/api.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/keys.h"
#include "core/text.h"
#include "dispatch/explain.h"

/* No struct will grow this far, so a larger size was never set. */
enum { LARGEST_STRUCT_BYTES = 4096 };

static _Thread_local cvy_reason last_error;

convoy_status cvy_publish(convoy_status status, const cvy_reason *why)
{
    if (status != CONVOY_OK)
        last_error = *why;
    return status;
}

convoy_status cvy_missing(const char *function, const char *argument)
{
    return cvy_invalid(&last_error, "%s: %s is NULL", function, argument);
}

static convoy_status read_size(const char *type, const void *callers, size_t *size, cvy_reason *why)
{
    memcpy(size, callers, sizeof *size);
    if (*size <= sizeof *size || *size > LARGEST_STRUCT_BYTES)
        return cvy_invalid(why, "the size field of a %s is %zu: set it to sizeof(%s)", type, *size,
                           type);
    return CONVOY_OK;
}

convoy_status cvy_take_struct(const char *type, const void *callers, void *ours, size_t size,
                              cvy_reason *why)
{
    size_t given = 0;
    if (callers && read_size(type, callers, &given, why) != CONVOY_OK)
        return CONVOY_ERROR_INVALID;
    for (size_t i = size; i < given; i++)
        if (((const char *)callers)[i] != 0)
            return cvy_invalid(why, "this %s sets a field that Convoy %s does not know", type,
                               PACKAGE_VERSION);
    memset(ours, 0, size);
    if (callers)
        memcpy(ours, callers, given < size ? given : size);
    memcpy(ours, &size, sizeof size);
    return CONVOY_OK;
}

convoy_status cvy_give_struct(const char *type, const void *ours, size_t size, void *callers,
                              cvy_reason *why)
{
    size_t room;
    if (read_size(type, callers, &room, why) != CONVOY_OK)
        return CONVOY_ERROR_INVALID;
    memset(callers, 0, room);
    memcpy(callers, ours, room < size ? room : size);
    memcpy(callers, &room, sizeof room);
    return CONVOY_OK;
}

convoy_status cvy_take_problem(const convoy_problem *callers, convoy_problem *normal,
                               cvy_reason *why)
{
    convoy_problem given;
    const convoy_status status =
        cvy_take_struct("convoy_problem", callers, &given, sizeof given, why);
    return status == CONVOY_OK ? cvy_normalise(&given, normal, why) : status;
}

convoy_status cvy_give_text(convoy_status status, char *ours, char *text, size_t capacity,
                            size_t *needed)
{
    if (status != CONVOY_OK)
        return status;
    if (text)
        snprintf(text, capacity, "%s", ours);
    if (needed)
        *needed = strlen(ours) + 1;
    free(ours);
    return CONVOY_OK;
}

const char *convoy_version(void)
{
    return PACKAGE_VERSION;
}

const char *convoy_last_error(void)
{
    return last_error.text;
}

/* Cut to fit an older caller's struct, a problem with a newer key would be another problem. */
static bool check_room(const convoy_problem *p, size_t room, cvy_reason *why)
{
    size_t set = room;
    while (set < sizeof *p && ((const char *)p)[set] == 0)
        set++;
    if (set >= sizeof *p)
        return true;
    const cvy_key *holder = NULL;
    for (const cvy_key *key = cvy_keys; key < cvy_keys + CVY_KEY_COUNT; key++)
        if (key->offset <= set && (!holder || key->offset > holder->offset))
            holder = key;
    return cvy_decline(why,
                       "a convoy_problem of %zu bytes has no field for %s: compile with the "
                       "convoy.h of Convoy %s",
                       room, holder ? holder->name : "this text", PACKAGE_VERSION);
}

convoy_status convoy_problem_parse(const char *text, convoy_problem *problem)
{
    CVY_REQUIRE(text);
    CVY_REQUIRE(problem);
    convoy_problem given;
    const convoy_status status = cvy_parse(text, NULL, &given, &last_error);
    size_t room;
    if (status != CONVOY_OK)
        return status;
    if (read_size("convoy_problem", problem, &room, &last_error) != CONVOY_OK ||
        !check_room(&given, room, &last_error))
        return CONVOY_ERROR_INVALID;
    return cvy_give_struct("convoy_problem", &given, sizeof given, problem, &last_error);
}

convoy_status convoy_problem_format(const convoy_problem *problem, char *text, size_t capacity)
{
    CVY_REQUIRE(problem);
    CVY_REQUIRE(text);
    convoy_problem normal;
    const convoy_status status = cvy_take_problem(problem, &normal, &last_error);
    if (status != CONVOY_OK)
        return status;
    const cvy_problem_text line = cvy_format(&normal, true);
    if (strlen(line.text) >= capacity)
        return cvy_invalid(&last_error, "the problem's text needs %zu bytes, but there are %zu",
                           strlen(line.text) + 1, capacity);
    memcpy(text, line.text, strlen(line.text) + 1);
    return CONVOY_OK;
}

convoy_status convoy_problem_output_shape(const convoy_problem *problem,
                                          int64_t shape[CONVOY_MAX_DIMS])
{
    CVY_REQUIRE(problem);
    CVY_REQUIRE(shape);
    convoy_problem normal;
    const convoy_status status = cvy_take_problem(problem, &normal, &last_error);
    if (status == CONVOY_OK)
        cvy_output_shape(&normal, shape);
    return status;
}

convoy_status convoy_context_create(const convoy_context_options *options, convoy_context **context)
{
    CVY_REQUIRE(context);
    cvy_reason why;
    convoy_context_options all;
    convoy_status status =
        cvy_take_struct("convoy_context_options", options, &all, sizeof all, &why);
    if (status == CONVOY_OK)
        status = cvy_context_create(&all, context, &why);
    return cvy_publish(status, &why);
}

convoy_status convoy_tuning_import(convoy_context *context, const char *text)
{
    CVY_REQUIRE(context);
    CVY_REQUIRE(text);
    return cvy_tuning_read(&context->tuning, text, &last_error);
}

convoy_status convoy_tuning_export(const convoy_context *context, char *text, size_t capacity,
                                   size_t *needed)
{
    CVY_REQUIRE(context);
    char *whole = NULL;
    const convoy_status status = cvy_tuning_write(&context->tuning, &whole, &last_error);
    return cvy_give_text(status, whole, text, capacity, needed);
}

convoy_status convoy_plan_create(convoy_context *context, const convoy_problem *problem,
                                 const convoy_plan_options *options, convoy_plan **plan)
{
    CVY_REQUIRE(context);
    CVY_REQUIRE(problem);
    CVY_REQUIRE(plan);
    cvy_reason why;
    convoy_problem normal;
    cvy_query query = {.context = context, .problem = &normal};
    convoy_status status = cvy_take_problem(problem, &normal, &why);
    if (status == CONVOY_OK)
        status = cvy_take_struct("convoy_plan_options", options, &query.options,
                                 sizeof query.options, &why);
    if (status == CONVOY_OK)
        status = cvy_plan_create(&query, plan, &why);
    return cvy_publish(status, &why);
}

convoy_status convoy_plan_info(const convoy_plan *plan, convoy_plan_details *details)
{
    CVY_REQUIRE(plan);
    CVY_REQUIRE(details);
    const cvy_entry *entry = &plan->entry;
    convoy_plan_details all = {
        .device = entry->device ? entry->device->kind : CONVOY_DEVICE_CUDA,
        .device_index = entry->device ? entry->device->index : 0,
        .threads = entry->workers,
        .workspace_bytes = entry->workspace_bytes,
        .packed_bytes = entry->candidate.packed_bytes,
        .weight_format = entry->candidate.weight_format,
        .estimated_seconds = entry->seconds,
    };
    memcpy(all.solver, entry->name, strlen(entry->name));
    return cvy_give_struct("convoy_plan_details", &all, sizeof all, details, &last_error);
}

convoy_status convoy_plan_explain(const convoy_plan *plan, char *text, size_t capacity,
                                  size_t *needed)
{
    CVY_REQUIRE(plan);
    cvy_reason why;
    char *explanation = NULL;
    const convoy_status status = cvy_plan_explanation(plan, &explanation, &why);
    return cvy_publish(cvy_give_text(status, explanation, text, capacity, needed), &why);
}

convoy_status convoy_pack(const convoy_plan *plan, const void *w, void *packed, void *stream)
{
    CVY_REQUIRE(plan);
    cvy_reason why;
    return cvy_publish(cvy_pack(plan, w, packed, stream, &why), &why);
}

convoy_status convoy_run(const convoy_plan *plan, const convoy_run_args *args)
{
    CVY_REQUIRE(plan);
    CVY_REQUIRE(args);
    cvy_reason why;
    convoy_run_args all;
    convoy_status status = cvy_take_struct("convoy_run_args", args, &all, sizeof all, &why);
    if (status == CONVOY_OK)
        status = cvy_run(plan, &all, &why);
    return cvy_publish(status, &why);
}
