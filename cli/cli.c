/* Errors, the context and the list of problems. */
#include "cli/cli.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/print.h"
#include "core/keys.h"
#include "core/text.h"
#include "formats/file.h"
#include "formats/import/import.h"
#include "gpu/catalogue.h"

static void say(const char *format, va_list arguments)
{
    cli_progress_clear();
    fflush(stdout);
    fputs("convoy: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
}

void cli_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
}

cli_exit cli_bad_usage(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
    return CLI_BAD_INPUT;
}

cli_exit cli_fail(convoy_status status, const cvy_reason *why)
{
    if (status == CONVOY_OK)
        return CLI_FINE;
    cli_note("%s", why->text);
    return status == CONVOY_ERROR_DECLINED || status == CONVOY_ERROR_DEVICE ? CLI_UNAVAILABLE
                                                                            : CLI_BAD_INPUT;
}

cli_exit cli_fail_problem(const convoy_problem *normal, convoy_status status, cvy_reason *why)
{
    if (status != CONVOY_OK)
        cvy_locate(why, "%s", cli_label(normal).text);
    return cli_fail(status, why);
}

cli_exit cli_worse(cli_exit a, cli_exit b)
{
    return a == CLI_FINE || b == CLI_WRONG ? b : a;
}

convoy_status cli_read_tuning(const char *path, cvy_tuning *tuning, cvy_reason *why)
{
    char *text;
    convoy_status status = cvy_read_text(path, CVY_MAX_TUNING_BYTES, &text, why);
    if (status != CONVOY_OK)
        return status;
    if ((status = cvy_tuning_read(tuning, text, why)) != CONVOY_OK)
        cvy_locate(why, "%s", path);
    free(text);
    return status;
}

cli_exit cli_open_context(const cli_options *options, convoy_context **context)
{
    cvy_reason why;
    cvy_gpu gpu;
    convoy_context_options wanted = options->context;
    convoy_status status = options->gpu ? cvy_gpu_named(options->gpu, &gpu, &why) : CONVOY_OK;
    if (options->gpu && wanted.device == CONVOY_DEVICE_CUDA)
        wanted.device = CONVOY_DEVICE_CPU;
    if (status == CONVOY_OK)
        status = cvy_context_create(&wanted, context, &why);
    if (status != CONVOY_OK)
        return cli_fail(status, &why);
    if (options->gpu)
        cvy_context_describe_gpu(*context, &gpu);
    if (wanted.isa > (*context)->cpu.isa)
        cli_note("this processor lacks %s; using %s", cvy_isa_name(wanted.isa),
                 cvy_isa_name((*context)->cpu.isa));
    if (options->tuning)
        status = cli_read_tuning(options->tuning, &(*context)->tuning, &why);
    if (status != CONVOY_OK) {
        convoy_context_destroy(*context);
        *context = NULL;
    }
    return cli_fail(status, &why);
}

static void print_remark(void *unused, const char *text)
{
    (void)unused;
    cli_note("%s", text);
}

static convoy_status read_op(const char *name, cvy_import_options *how, cvy_reason *why)
{
    *how = (cvy_import_options){.has_op = name, .follow_batches = true, .remark = print_remark};
    while (name && strcmp(name, cvy_op_name(how->op)) != 0)
        if (how->op++ == CONVOY_OP_AVGPOOL)
            return cvy_invalid(why, "--op %s is none of conv, transposed, maxpool and avgpool",
                               name);
    return CONVOY_OK;
}

static convoy_status read_argument(char *argument, const cvy_import_options *how,
                                   cvy_problem_list *list, cvy_reason *why)
{
    const bool is_file = access(argument, F_OK) == 0;
    const bool is_descriptor = !is_file && cvy_is_importable(argument);
    if (!is_file && !is_descriptor && strchr(argument, '=')) {
        const convoy_status status = cvy_list_add(list, argument, why);
        if (status != CONVOY_OK && !strchr(argument, ' '))
            cvy_append(why, " (put quotes around a whole problem)");
        return status;
    }
    FILE *file = is_descriptor ? fmemopen(argument, strlen(argument), "r") : fopen(argument, "re");
    if (!file)
        return cvy_file_error(argument, why);
    const convoy_status status = cvy_import(list, file, argument, how, why);
    fclose(file);
    return status;
}

cli_exit cli_read_problems(const cli_options *options, cvy_problem_list *list)
{
    cvy_reason why;
    convoy_problem unused;
    cvy_import_options how;
    *list = (cvy_problem_list){.overrides = options->set, .only = options->only};
    if (options->argument_count == 0)
        return cli_bad_usage("give a file of problems, or one in quotes such as "
                             "'x=1x64x56x56 w=64x64x3x3 pad=1'");
    convoy_status status = cvy_parse_partial("", options->set, &unused, &why);
    if (status != CONVOY_OK)
        cvy_locate(&why, "--set");
    else
        status = read_op(options->op, &how, &why);
    for (int i = 0; i < options->argument_count && status == CONVOY_OK; i++)
        status = read_argument(options->arguments[i], &how, list, &why);
    if (status == CONVOY_OK && list->count == 0)
        status = options->only
                     ? cvy_invalid(&why, "no problem's name matches %s", options->only)
                     : cvy_invalid(&why, "there are no problems in %s", options->arguments[0]);
    if (status != CONVOY_OK) {
        free(list->problems);
        *list = (cvy_problem_list){0};
    }
    return cli_fail(status, &why);
}

cli_exit cli_with_batch(const cli_options *options, cli_exit (*work)(const cli_batch *batch))
{
    cli_batch batch = {.options = options};
    cli_exit status = cli_read_problems(options, &batch.list);
    if (status == CLI_FINE)
        status = cli_open_context(options, &batch.context);
    if (status == CLI_FINE)
        status = work(&batch);
    cli_progress_clear();
    convoy_context_destroy(batch.context);
    free(batch.list.problems);
    return status;
}

cvy_query cli_query(const cli_batch *batch, const convoy_problem *normal)
{
    cvy_query query = {batch->context, normal, batch->options->plan, CVY_LIKELY};
    if (normal->pass == CONVOY_PASS_DX) /* training packs for every run */
        query.options.runs_per_packing = 1;
    return query;
}
