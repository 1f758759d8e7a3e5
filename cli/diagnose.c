/* convoy diagnose: says why someone else's y differs. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/layer.h"
#include "cli/print.h"
#include "core/keys.h"

/* Any shape of the right size is taken, since another order of the axes may be the very fault. */
static convoy_status read_result(const char *path, const convoy_problem *normal, cvy_operand_id id,
                                 cvy_array *y, cvy_reason *why)
{
    const cvy_array wanted = cli_array_for(normal, id);
    const convoy_status status = cli_read_array(path, wanted.dtype, y, why);
    if (status != CONVOY_OK)
        return status;
    const bool flat = wanted.dims == 1 && id != CVY_OPERAND_DBIAS;
    if (flat ? y->elements < wanted.elements : y->elements != wanted.elements)
        return cvy_invalid(why, "%s is shaped %s, but the problem and its layout give %s", path,
                           cvy_join(y->shape, y->dims).text,
                           cvy_join(wanted.shape, wanted.dims).text);
    if (!flat && memcmp(y->shape, wanted.shape, sizeof wanted.shape) != 0)
        cli_note("%s is shaped %s; reading its elements as %s", path,
                 cvy_join(y->shape, y->dims).text, cvy_join(wanted.shape, wanted.dims).text);
    return CONVOY_OK;
}

static convoy_status read_results(const cli_options *options, cli_layer *layer, cvy_reason *why)
{
    convoy_status status = CONVOY_OK;
    for (cvy_operand_id id = CVY_INPUT_OPERANDS; id < CVY_OPERANDS && status == CONVOY_OK; id++)
        if (options->files[id])
            status = read_result(options->files[id], &layer->problem, id, &layer->arrays[id], why);
        else if (cvy_operand_outline(&layer->problem, id).present)
            status = cvy_invalid(why, "diagnose needs --%s FILE, the result to examine",
                                 cli_flag_of(id).text);
    return status;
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
    int64_t rounded = 0;
    for (cvy_operand_id id = 0; id < CVY_INPUT_OPERANDS; id++)
        rounded +=
            cvy_operand_outline(&layer->problem, id).is_tensor ? layer->arrays[id].rounded : 0;
    if (layer->problem.dtype == CONVOY_F32 || rounded == 0)
        return;
    for (int i = 0; i < report->cause_count; i++)
        if (strcmp(report->causes[i], "unexplained") == 0)
            cli_note("the input files were rounded to %s here, and y may come from the unrounded "
                     "values or from another rounding: try dtype=f32",
                     cvy_dtype_name(layer->problem.dtype));
}

static cli_exit diagnose_layer(const cli_options *options, convoy_context *context,
                               const cli_layer *layer)
{
    const convoy_tensors tensors = cli_layer_tensors(layer);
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
    cli_layer layer;
    convoy_context *context = NULL;
    cvy_reason why;
    cli_exit status = cli_layer_load(options, &layer);
    if (status == CLI_FINE)
        status = cli_fail(read_results(options, &layer, &why), &why);
    if (status == CLI_FINE)
        status = cli_open_context(options, &context);
    if (status == CLI_FINE)
        status = diagnose_layer(options, context, &layer);
    convoy_context_destroy(context);
    cli_layer_free(&layer);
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
    CLI_OPERAND_FLAGS "device threads isa set only json y dx dw",
    diagnose};
