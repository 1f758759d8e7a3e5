/* convoy diagnose: says why someone else's y differs. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/layer.h"
#include "cli/print.h"
#include "core/keys.h"

/* Any shape of the right size is taken, since another order of the axes may be the very fault. */
static convoy_status read_y(const char *path, const convoy_problem *normal, cvy_array *y,
                            cvy_reason *why)
{
    const cvy_array wanted = cli_array_for(normal, CVY_Y);
    const convoy_status status = cli_read_array(path, normal->dtype, y, why);
    if (status != CONVOY_OK)
        return status;
    const bool flat = wanted.dims == 1;
    if (flat ? y->elements < wanted.elements : y->elements != wanted.elements)
        return cvy_invalid(why, "%s is shaped %s, but the problem and its layout give %s", path,
                           cvy_join(y->shape, y->dims).text,
                           cvy_join(wanted.shape, wanted.dims).text);
    if (!flat && memcmp(y->shape, wanted.shape, sizeof wanted.shape) != 0)
        cli_note("%s is shaped %s; reading its elements as %s", path,
                 cvy_join(y->shape, y->dims).text, cvy_join(wanted.shape, wanted.dims).text);
    return CONVOY_OK;
}

static void print_json(const convoy_problem *normal, const convoy_report *report)
{
    json_t *causes = json_array();
    for (int i = 0; i < report->cause_count; i++)
        json_array_append_new(causes, json_string(report->causes[i]));
    cli_json_line(normal,
                  json_pack("{sb so so sf ss}", "ok", report->ok, "causes", causes,
                            "error_over_bound", cli_json_number(report->error_over_bound),
                            "effective_bits", report->effective_bits, "text", report->text));
}

/* The library sees only the rounded inputs, so it cannot try what the files held. */
static void hint_at_rounded_files(const cli_layer *layer, const convoy_report *report)
{
    if (layer->problem.dtype == CONVOY_F32 ||
        layer->x.rounded + layer->w.rounded + layer->residual.rounded == 0)
        return;
    for (int i = 0; i < report->cause_count; i++)
        if (strcmp(report->causes[i], "unexplained") == 0)
            cli_note("the input files were rounded to %s here, and y may come from the unrounded "
                     "values or from another rounding: try dtype=f32",
                     cvy_dtype_name(layer->problem.dtype));
}

static cli_exit diagnose_layer(const cli_options *options, convoy_context *context,
                               const cli_layer *layer, const cvy_array *y)
{
    const convoy_tensors tensors = {.size = sizeof tensors,
                                    .x = layer->x.data,
                                    .w = layer->w.data,
                                    .scale = layer->scale.data,
                                    .bias = layer->bias.data,
                                    .residual = layer->residual.data,
                                    .y = y->data};
    convoy_report *report;
    cvy_reason why;
    const convoy_status status = convoy_diagnose(context, &layer->problem, &tensors, &report);
    if (status != CONVOY_OK)
        return cli_fail(cvy_fail(&why, status, "%s", convoy_last_error()), &why);
    if (options->json)
        print_json(&layer->problem, report);
    else
        printf("%s\n%s", cvy_format(&layer->problem, true).text, report->text);
    hint_at_rounded_files(layer, report);
    const cli_exit result = report->ok ? CLI_FINE : CLI_WRONG;
    convoy_report_destroy(report);
    return result;
}

static cli_exit diagnose(const cli_options *options)
{
    if (!options->y)
        return cli_bad_usage("diagnose needs --y FILE, the result to examine");
    cli_layer layer;
    cvy_array y = {0};
    convoy_context *context = NULL;
    cvy_reason why;
    cli_exit status = cli_layer_load(options, &layer);
    if (status == CLI_FINE)
        status = cli_fail(read_y(options->y, &layer.problem, &y, &why), &why);
    if (status == CLI_FINE)
        status = cli_open_context(options, &context);
    if (status == CLI_FINE)
        status = diagnose_layer(options, context, &layer, &y);
    convoy_context_destroy(context);
    cli_layer_free(&layer);
    free(y.data);
    return status;
}

const cli_command cli_diagnose_command = {
    "diagnose",
    "PROBLEM --x FILE --w FILE --y FILE",
    "say why someone else's result differs",
    "Takes the inputs of convoy run and a y from elsewhere. Says whether y is right for the\n"
    "problem and its math, and names each departure that recomputing confirms: a flipped kernel,\n"
    "TF32, another layout or padding, a missing term, an unwritten region and others. The work is\n"
    "done on the CPU.\n",
    "device threads isa set only json x w scale bias residual y",
    diagnose};
