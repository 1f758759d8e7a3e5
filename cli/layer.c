/* Completes a problem from its files' shapes, and checks the files against it. */
#include "cli/layer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/keys.h"
#include "core/text.h"

convoy_status cli_read_array(const char *path, convoy_dtype dtype, cvy_array *array,
                             cvy_reason *why)
{
    const convoy_status status = cvy_npy_read(path, dtype, array, why);
    if (status == CONVOY_OK && cvy_is_integer(dtype))
        return array->overflowed == 0
                   ? CONVOY_OK
                   : cvy_invalid(why, "%s: %" PRId64 " of %" PRId64 " elements are outside %s",
                                 path, array->overflowed, array->elements, cvy_dtype_name(dtype));
    const int usual_bits = dtype == CONVOY_F16 ? 16 : 32;
    if (status == CONVOY_OK && array->overflowed > 0)
        return cvy_invalid(
            why,
            "%s: %" PRId64 " of %" PRId64 " elements, of sizes up to %g, overflow %s "
            "and would become infinite: scale the data%s",
            path, array->overflowed, array->elements, array->largest_overflow,
            cvy_dtype_name(dtype), dtype == CONVOY_F16 ? ", or use dtype=f32 or dtype=bf16" : "");
    if (status == CONVOY_OK && (array->stored_bits != usual_bits || array->rounded > 0))
        cli_note("%s: converted float%d to %s, which rounded %" PRId64 " of %" PRId64 " elements",
                 path, array->stored_bits, cvy_dtype_name(dtype), array->rounded, array->elements);
    return status;
}

static bool is_view(const convoy_problem *normal, cvy_role role)
{
    if (role == CVY_W_TENSOR)
        return false;
    return cvy_has_strides(role == CVY_X ? normal->x_strides : normal->y_strides) ||
           (role == CVY_RESIDUAL && cvy_has_strides(normal->residual_strides));
}

cvy_array cli_array_for(const convoy_problem *normal, cvy_operand_id id)
{
    const cvy_operand o = cvy_operand_of(normal, id);
    cvy_array array = {.dims = 1, .elements = cvy_view_span(&o.view), .dtype = o.dtype};
    array.shape[0] = array.elements;
    if (o.is_tensor && is_view(normal, o.role))
        return array;
    int order[CONVOY_MAX_DIMS] = {0, 1, 2};
    if (o.is_tensor)
        cvy_memory_order(normal, o.role, order);
    array.dims = o.view.dims;
    for (int i = 0; i < o.view.dims; i++)
        array.shape[i] = o.view.size[order[i]];
    return array;
}

convoy_tensors cli_layer_tensors(const cli_layer *layer)
{
    convoy_tensors tensors = {.size = sizeof tensors};
    for (cvy_operand_id id = 0; id < CVY_OPERANDS; id++)
        cvy_set_operand(&tensors, id, layer->arrays[id].data);
    return tensors;
}

cvy_reason cli_flag_of(cvy_operand_id id)
{
    cvy_reason flag;
    cvy_explain(&flag, "%s", cvy_operand_name(id));
    for (char *c = flag.text; (c = strchr(c, '_'));)
        *c = '-';
    return flag;
}

/* The keys that the files imply, and that the problem does not have yet. */
static cvy_reason implied_keys(const cli_options *options, const convoy_problem *partial)
{
    static const char *const keys[CVY_OPERANDS] = {
        [CVY_OPERAND_RESIDUAL] = "residual=1", [CVY_OPERAND_SCALE] = "scale=1",
        [CVY_OPERAND_BIAS] = "bias=1",         [CVY_OPERAND_PRE_SCALE] = "pre_scale=1",
        [CVY_OPERAND_PRE_BIAS] = "pre_bias=1", [CVY_OPERAND_STATISTICS] = "statistics=1",
        [CVY_OPERAND_DBIAS] = "bias=1",        [CVY_OPERAND_SUM_BIAS] = "sum_bias=1"};
    cvy_reason words = {""};
    for (cvy_operand_id id = 0; id < CVY_OPERANDS; id++)
        if (options->files[id] && keys[id] && !cvy_operand_outline(partial, id).present)
            cvy_append(&words, " %s", keys[id]);
    return words;
}

static convoy_status read_files(const cli_options *options, const convoy_problem *partial,
                                cli_layer *layer, cvy_reason *why)
{
    for (cvy_operand_id id = 0; id < CVY_OPERANDS; id++)
        if (options->files[id] && !cvy_operand_outline(partial, id).present)
            return id == CVY_OPERAND_SLOPE ? cvy_invalid(why, "--slope needs act=prelu")
                   : id == CVY_OPERAND_W && cvy_is_pooling(partial->op)
                       ? cvy_invalid(why, "op=%s takes no --w", cvy_op_name(partial->op))
                       : cvy_invalid(why, "pass=%s takes no --%s", cvy_pass_name(partial->pass),
                                     cli_flag_of(id).text);
    convoy_status status = CONVOY_OK;
    for (cvy_operand_id id = 0; id < CVY_INPUT_OPERANDS && status == CONVOY_OK; id++) {
        const cvy_operand o = cvy_operand_outline(partial, id);
        if (options->files[id])
            status = cli_read_array(options->files[id], o.dtype, &layer->arrays[id], why);
        else if (o.present)
            status = cvy_invalid(why, "this problem needs --%s FILE", cli_flag_of(id).text);
    }
    return status;
}

/* Appends the x= or w= that a file's shape gives under the problem's layout. */
static convoy_status infer_shape(const convoy_problem *partial, cvy_role role, const char *path,
                                 const cvy_array *array, cvy_reason *words, cvy_reason *why)
{
    if (array->dims < 3)
        return cvy_invalid(why, "%s is shaped (%s), but needs two axes and 1 to 3 spatial ones",
                           path, cvy_join(array->shape, array->dims).text);
    convoy_problem ranked = *partial;
    int order[CONVOY_MAX_DIMS];
    int64_t size[CONVOY_MAX_DIMS];
    ranked.rank = array->dims - 2;
    cvy_memory_order(&ranked, role, order);
    for (int i = 0; i < array->dims; i++)
        size[order[i]] = array->shape[i];
    cvy_append(words, " %s=%s", role == CVY_X ? "x" : "w", cvy_join(size, array->dims).text);
    return CONVOY_OK;
}

static convoy_status infer_shapes(const cli_options *options, const convoy_problem *partial,
                                  const cli_layer *layer, cvy_reason *words, cvy_reason *why)
{
    const char *x = options->files[CVY_OPERAND_X], *w = options->files[CVY_OPERAND_W];
    convoy_status status = CONVOY_OK;
    if (partial->x[1] == 0)
        status = !x ? cvy_invalid(why, "pass=dx needs x=, the shape of dx")
                 : is_view(partial, CVY_X)
                     ? cvy_invalid(why, "x_strides needs x=")
                     : infer_shape(partial, CVY_X, x, &layer->arrays[CVY_OPERAND_X], words, why);
    if (status == CONVOY_OK && w && partial->w[0] == 0)
        status = infer_shape(partial, CVY_W_TENSOR, w, &layer->arrays[CVY_OPERAND_W], words, why);
    return status;
}

/* cvy_parse() or cvy_parse_partial(), with more words after the text. */
static convoy_status parse_with(convoy_status (*parse)(const char *, const char *, convoy_problem *,
                                                       cvy_reason *),
                                const char *text, const cvy_reason *words, const char *set,
                                convoy_problem *problem, cvy_reason *why)
{
    char *whole;
    if (asprintf(&whole, "%s\n%s", text, words->text) < 0)
        return cvy_no_memory(why, "the problem");
    const convoy_status status = parse(whole, set, problem, why);
    free(whole);
    return status;
}

/* Values for each channel are taken however they are shaped, such as 1 x K x 1 x 1. */
static bool check_array(const convoy_problem *normal, cvy_operand_id id, const char *path,
                        const cvy_array *array, cvy_reason *why)
{
    const cvy_operand o = cvy_operand_of(normal, id);
    const cvy_array wanted = cli_array_for(normal, id);
    const bool of_x = id == CVY_OPERAND_PRE_SCALE || id == CVY_OPERAND_PRE_BIAS;
    if (!o.is_tensor)
        return array->elements == wanted.elements ||
               cvy_decline(why, "%s has %" PRId64 " values, but %c has %s channels%s", path,
                           array->elements, of_x ? 'x' : 'y',
                           cvy_join(wanted.shape, wanted.dims).text,
                           of_x && array->elements == normal->x[0] * wanted.elements
                               ? " (did you mean pre_per_image=1?)"
                               : "");
    if (is_view(normal, o.role))
        return array->elements >= wanted.elements ||
               cvy_decline(why, "%s has %" PRId64 " elements, but the strides reach %" PRId64, path,
                           array->elements, wanted.elements);
    return (array->dims == wanted.dims &&
            memcmp(array->shape, wanted.shape, wanted.dims * sizeof *wanted.shape) == 0) ||
           cvy_decline(why, "%s is shaped %s, but the problem and its layout need %s", path,
                       cvy_join(array->shape, array->dims).text,
                       cvy_join(wanted.shape, wanted.dims).text);
}

static convoy_status load(const cli_options *options, const char *text, cli_layer *layer,
                          cvy_reason *why)
{
    convoy_problem given;
    convoy_status status = cvy_parse_partial(text, options->set, &given, why);
    if (status != CONVOY_OK || (status = cvy_check_name(&given, why)) != CONVOY_OK)
        return status;
    cvy_reason words = implied_keys(options, &given);
    if ((status = parse_with(cvy_parse_partial, text, &words, options->set, &given, why)) ||
        (status = read_files(options, &given, layer, why)) ||
        (status = infer_shapes(options, &given, layer, &words, why)) ||
        (status = parse_with(cvy_parse, text, &words, options->set, &given, why)) ||
        (status = cvy_normalise(&given, &layer->problem, why)))
        return status;
    for (cvy_operand_id id = 0; id < CVY_INPUT_OPERANDS; id++)
        if (options->files[id] &&
            !check_array(&layer->problem, id, options->files[id], &layer->arrays[id], why))
            return CONVOY_ERROR_INVALID;
    return CONVOY_OK;
}

cli_exit cli_layer_load(const cli_options *options, cli_layer *layer)
{
    cvy_reason why;
    *layer = (cli_layer){0};
    if (options->argument_count > 1)
        return cli_bad_usage("give one problem, with quotes around the whole of it");
    const char *text = options->argument_count ? options->arguments[0] : "";
    if (!*text || (access(text, F_OK) != 0 && strchr(text, '=')))
        return cli_fail(load(options, text, layer, &why), &why);

    cvy_problem_list list;
    cli_exit status = cli_read_problems(options, &list);
    if (status == CLI_FINE && list.count > 1)
        status = cli_bad_usage("%s has %d problems: pick one with --only", text, list.count);
    if (status == CLI_FINE)
        status = cli_fail(load(options, cvy_format(list.problems, true).text, layer, &why), &why);
    free(list.problems);
    return status;
}

void cli_layer_free(cli_layer *layer)
{
    for (cvy_operand_id id = 0; id < CVY_OPERANDS; id++)
        free(layer->arrays[id].data);
}
