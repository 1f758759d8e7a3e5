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

cvy_array cli_array_for(const convoy_problem *normal, cvy_role role)
{
    const cvy_view view = cvy_view_of(normal, role);
    cvy_array array = {.dims = 1, .elements = cvy_view_span(&view), .dtype = normal->dtype};
    array.shape[0] = array.elements;
    if (is_view(normal, role))
        return array;
    int order[CONVOY_MAX_DIMS];
    cvy_memory_order(normal, role, order);
    array.dims = view.dims;
    for (int i = 0; i < view.dims; i++)
        array.shape[i] = view.size[order[i]];
    return array;
}

static convoy_status read_files(const cli_options *options, const convoy_problem *partial,
                                cli_layer *layer, cvy_reason *why)
{
    const struct {
        const char *flag, *path;
        bool needed;
        convoy_dtype dtype;
        cvy_array *array;
    } files[] = {
        {"x", options->x, true, partial->dtype, &layer->x},
        {"w", options->w, !cvy_is_pooling(partial->op), partial->dtype, &layer->w},
        {"scale", options->scale, partial->scale, CONVOY_F32, &layer->scale},
        {"bias", options->bias, partial->bias, CONVOY_F32, &layer->bias},
        {"residual", options->residual, partial->residual, partial->dtype, &layer->residual},
    };
    if (options->w && cvy_is_pooling(partial->op))
        return cvy_invalid(why, "op=%s takes no --w", cvy_op_name(partial->op));
    convoy_status status = CONVOY_OK;
    for (size_t i = 0; i < sizeof files / sizeof *files && status == CONVOY_OK; i++) {
        if (files[i].path)
            status = cli_read_array(files[i].path, files[i].dtype, files[i].array, why);
        else if (files[i].needed)
            status = cvy_invalid(why, "this problem needs --%s FILE", files[i].flag);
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

static convoy_status complete_problem(const cli_options *options, const char *text,
                                      const convoy_problem *partial, cli_layer *layer,
                                      cvy_reason *why)
{
    cvy_reason words = {""};
    convoy_status status = CONVOY_OK;
    if (partial->x[1] == 0)
        status = is_view(partial, CVY_X)
                     ? cvy_invalid(why, "x_strides needs x=")
                     : infer_shape(partial, CVY_X, options->x, &layer->x, &words, why);
    if (status == CONVOY_OK && options->w && partial->w[0] == 0)
        status = infer_shape(partial, CVY_W_TENSOR, options->w, &layer->w, &words, why);
    if (status != CONVOY_OK)
        return status;
    cvy_append(&words, "%s%s%s", options->scale && !partial->scale ? " scale=1" : "",
               options->bias && !partial->bias ? " bias=1" : "",
               options->residual && !partial->residual ? " residual=1" : "");
    char *whole;
    convoy_problem given;
    if (asprintf(&whole, "%s\n%s", text, words.text) < 0)
        return cvy_no_memory(why, "the problem");
    status = cvy_parse(whole, options->set, &given, why);
    free(whole);
    return status == CONVOY_OK ? cvy_normalise(&given, &layer->problem, why) : status;
}

static bool check_tensor(const convoy_problem *normal, cvy_role role, const char *path,
                         const cvy_array *array, cvy_reason *why)
{
    const cvy_array wanted = cli_array_for(normal, role);
    if (!path)
        return true;
    if (is_view(normal, role))
        return array->elements >= wanted.elements ||
               cvy_decline(why, "%s has %" PRId64 " elements, but the strides reach %" PRId64, path,
                           array->elements, wanted.elements);
    return (array->dims == wanted.dims &&
            memcmp(array->shape, wanted.shape, wanted.dims * sizeof *wanted.shape) == 0) ||
           cvy_decline(why, "%s is shaped %s, but the problem and its layout need %s", path,
                       cvy_join(array->shape, array->dims).text,
                       cvy_join(wanted.shape, wanted.dims).text);
}

/* Takes K values however they are shaped, such as 1 x K x 1 x 1. */
static bool check_per_channel(const convoy_problem *normal, const char *path,
                              const cvy_array *array, cvy_reason *why)
{
    const int64_t channels = cvy_view_of(normal, CVY_Y).size[1];
    return !path || array->elements == channels ||
           cvy_decline(why, "%s has %" PRId64 " values, but y has %" PRId64 " channels", path,
                       array->elements, channels);
}

static convoy_status load(const cli_options *options, const char *text, cli_layer *layer,
                          cvy_reason *why)
{
    convoy_problem partial;
    const convoy_problem *normal = &layer->problem;
    convoy_status status = cvy_parse_partial(text, options->set, &partial, why);
    if (status == CONVOY_OK)
        status = cvy_check_name(&partial, why);
    if (status == CONVOY_OK)
        status = read_files(options, &partial, layer, why);
    if (status == CONVOY_OK)
        status = complete_problem(options, text, &partial, layer, why);
    if (status != CONVOY_OK)
        return status;
    const bool fits =
        check_tensor(normal, CVY_X, options->x, &layer->x, why) &&
        check_tensor(normal, CVY_W_TENSOR, options->w, &layer->w, why) &&
        check_tensor(normal, CVY_RESIDUAL, options->residual, &layer->residual, why) &&
        check_per_channel(normal, options->scale, &layer->scale, why) &&
        check_per_channel(normal, options->bias, &layer->bias, why);
    return fits ? CONVOY_OK : CONVOY_ERROR_INVALID;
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
    free(layer->x.data);
    free(layer->w.data);
    free(layer->scale.data);
    free(layer->bias.data);
    free(layer->residual.data);
}
