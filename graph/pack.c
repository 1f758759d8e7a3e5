/* Folds a graph's constants and packs its filters. */
#include "core/arith.h"
#include "core/element.h"
#include "graph/constants.h"
#include "graph/plan.h"

enum { FORMULAS_AT_ONCE = 128 };

static bool check_parameter(const convoy_graph_pack_args *args, int parameter, convoy_dtype dtype,
                            cvy_reason *why)
{
    if (!args->parameters)
        return cvy_decline(why, "parameters is NULL");
    if (cvy_check_pointer("its data", args->parameters[parameter - 1],
                          (size_t)cvy_element_bytes(dtype), why))
        return true;
    cvy_locate(why, "parameter %d", parameter - 1);
    return false;
}

/* Each parameter that is read has a term. All are checked before anything is written. */
static bool check_parameters(const convoy_graph_plan *plan, const convoy_graph_pack_args *args,
                             cvy_reason *why)
{
    const cvy_program *p = &plan->program;
    const cvy_footprint packed = cvy_block_footprint(plan->packed_bytes);
    const cvy_footprint workspace = cvy_block_footprint(plan->workspace_bytes);
    for (const cvy_term *term = p->terms; term < p->terms + p->term_count; term++) {
        if (!term->parameter)
            continue;
        if (!check_parameter(args, term->parameter, term->dtype, why))
            return false;
        const void *data = args->parameters[term->parameter - 1];
        const cvy_footprint own =
            cvy_block_footprint((size_t)(term->length * cvy_element_bytes(term->dtype)));
        if (cvy_share_bytes(data, &own, args->packed, &packed) ||
            cvy_share_bytes(data, &own, args->workspace, &workspace))
            return cvy_decline(why, "parameter %d shares memory with packed or the workspace",
                               term->parameter - 1);
    }
    return true;
}

static convoy_status fold_constants(const convoy_graph_plan *plan,
                                    const convoy_graph_pack_args *args, cvy_reason *why)
{
    const cvy_program *p = &plan->program;
    const cvy_device *d = plan->device;
    cvy_formula formulas[FORMULAS_AT_ONCE];
    convoy_status status = CONVOY_OK;
    for (int round = 0, last_round = 0; round <= last_round && status == CONVOY_OK; round++) {
        int count = 0;
        for (int i = 1; i < p->tensor_count && status == CONVOY_OK; i++) {
            const cvy_graph_tensor *t = &p->tensors[i];
            const int own_round = t->term && t->uses ? p->terms[t->term].round : -1;
            last_round = (int)cvy_max(last_round, own_round);
            if (own_round == round)
                cvy_write_formula(p, t, args->parameters, args->packed, &formulas[count++]);
            if (count == FORMULAS_AT_ONCE || (count > 0 && i == p->tensor_count - 1)) {
                status = d->ops->tensor->fold(d, formulas, count, args->stream, why);
                count = 0;
            }
        }
    }
    return status;
}

/* Writes the summed taps of a layer after upsampling, or a pad's ones, into the workspace. */
static convoy_status make_filter(const convoy_graph_plan *plan, const convoy_graph_pack_args *args,
                                 int step, cvy_reason *why)
{
    const cvy_program *p = &plan->program;
    const cvy_graph_layer *layer = &plan->layers.of_step[step];
    const cvy_graph_tensor *vector = &p->tensors[p->steps[step].slots[CVY_SLOT_FILTER_VECTOR]];
    void *values = (char *)args->packed + vector->offset;
    char *filter = cvy_aligned_workspace(args->workspace);
    if (layer->summing) {
        const convoy_run_args sum = {.x = args->parameters[layer->parameter - 1],
                                     .scale = values,
                                     .y = filter,
                                     .workspace = filter + cvy_filter_bytes(layer),
                                     .workspace_bytes = layer->summing->entry.workspace_bytes,
                                     .stream = args->stream};
        return cvy_run(layer->summing, &sum, why);
    }
    const cvy_elementwise convert = {
        .extent = cvy_extent_of(&vector->view),
        .x = {values, CONVOY_F32, {.channel = 1}},
        .y = {filter, layer->plan->core.problem.w_dtype, {.channel = 1}}};
    return plan->device->ops->tensor->elementwise(plan->device, &convert, args->stream, why);
}

convoy_status cvy_graph_pack(const convoy_graph_plan *plan, const convoy_graph_pack_args *args,
                             cvy_reason *why)
{
    if (!cvy_check_graph_memory(plan, args->packed, args->workspace, args->workspace_bytes, why) ||
        !check_parameters(plan, args, why))
        return CONVOY_ERROR_INVALID;
    convoy_status status = fold_constants(plan, args, why);
    for (int s = 1; s < plan->layers.count && status == CONVOY_OK; s++) {
        const cvy_graph_layer *layer = &plan->layers.of_step[s];
        if (!layer->plan || layer->plan->entry.candidate.packed_bytes == 0)
            continue;
        const bool is_made = cvy_filter_bytes(layer) > 0;
        if (is_made && (status = make_filter(plan, args, s, why)) != CONVOY_OK)
            break;
        const void *filter = is_made ? cvy_aligned_workspace(args->workspace)
                                     : args->parameters[layer->parameter - 1];
        status =
            cvy_pack(layer->plan, filter, (char *)args->packed + layer->offset, args->stream, why);
        if (status == CONVOY_OK && layer->sum_bias)
            status = plan->device->ops->copy(
                plan->device, (char *)args->packed + layer->sum_bias_offset,
                args->parameters[layer->sum_bias - 1], cvy_sum_bias_bytes(layer), CVY_WITHIN_DEVICE,
                args->stream, why);
    }
    return status;
}
