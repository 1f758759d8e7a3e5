/* Prepares plans, and checks the arguments of their runs. */
#include "dispatch/plan.h"

#include <stdio.h>
#include <stdlib.h>

#include "dispatch/resources.h"
#include "dispatch/solvers.h"
#include "dispatch/tuned.h"

void convoy_plan_destroy(convoy_plan *plan)
{
    if (!plan)
        return;
    cvy_release_state(&plan->core);
    free(plan);
}

convoy_status cvy_plan_from_entry(const cvy_query *query, const cvy_entry *entry,
                                  convoy_plan **plan, cvy_reason *why)
{
    convoy_plan *made = malloc(sizeof *made);
    if (!made)
        return cvy_no_memory(why, "a plan");
    made->core = (cvy_plan){.given = *query->problem,
                            .machine = &query->context->machine,
                            .device = entry->device,
                            .candidate = entry->candidate,
                            .workers = entry->workers};
    cvy_lower(query->problem, &made->core.problem);
    made->context = query->context;
    made->entry = *entry;
    made->options = query->options;
    if (query->options.solver) {
        snprintf(made->wanted_solver, sizeof made->wanted_solver, "%s", query->options.solver);
        made->options.solver = made->wanted_solver;
    }

    const cvy_solver *solver = entry->candidate.solver;
    const convoy_status status = solver->prepare ? solver->prepare(&made->core, why) : CONVOY_OK;
    if (status != CONVOY_OK) {
        cvy_locate(why, "%s", entry->name);
        free(made);
        return status;
    }
    const size_t workspace = cvy_workspace_total(&made->core.candidate, entry->workers);
    if (query->options.workspace_cap && workspace > query->options.workspace_cap) {
        convoy_plan_destroy(made);
        return cvy_fail(why, CONVOY_ERROR_DECLINED,
                        "%s: needs %zu bytes of workspace, over the cap of %zu", entry->name,
                        workspace, query->options.workspace_cap);
    }
    made->entry.candidate = made->core.candidate;
    made->entry.workspace_bytes = workspace;
    cvy_list_buffers(query->problem, made->core.candidate.packed_bytes, workspace, &made->buffers);
    *plan = made;
    return CONVOY_OK;
}

/* A vendor can back out while preparing, and a module may lack a kernel for this GPU. */
static convoy_status plan_next_best(const cvy_query *query, convoy_plan **plan, cvy_reason *why)
{
    cvy_query wider = *query;
    cvy_survey survey;
    wider.breadth = CVY_CONTENDERS;
    convoy_status status = cvy_survey_create(&wider, &survey, why);
    if (status != CONVOY_OK)
        return status;
    status = CONVOY_ERROR_DECLINED;
    for (int i = 0; i < survey.viable && status == CONVOY_ERROR_DECLINED; i++)
        status = cvy_plan_from_entry(query, &survey.entries[i], plan, why);
    cvy_survey_destroy(&survey);
    return status;
}

convoy_status cvy_plan_create(const cvy_query *query, convoy_plan **plan, cvy_reason *why)
{
    cvy_entry best;
    convoy_status status = cvy_choose_tuned(query, &best, why);
    if (status != CONVOY_OK)
        return status;
    status = cvy_plan_from_entry(query, &best, plan, why);
    if (status == CONVOY_ERROR_DECLINED && !query->options.batch_invariant)
        status = plan_next_best(query, plan, why);
    return status;
}

static bool check_device(const convoy_plan *plan, cvy_reason *why)
{
    return plan->core.device || cvy_decline(why, "a plan for a described GPU cannot run");
}

convoy_status cvy_pack(const convoy_plan *plan, const void *w, void *packed, void *stream,
                       cvy_reason *why)
{
    const cvy_plan *core = &plan->core;
    if (core->candidate.packed_bytes == 0)
        return CONVOY_OK;
    if (!check_device(plan, why) || !cvy_check_pack_buffers(&plan->buffers, w, packed, why))
        return CONVOY_ERROR_INVALID;
    return core->candidate.solver->pack(core, w, packed, stream, why);
}

static bool check_run(const convoy_plan *plan, const convoy_run_args *args, cvy_reason *why)
{
    const size_t workspace = plan->entry.workspace_bytes;
    if (workspace > 0 && args->workspace_bytes < workspace)
        return cvy_decline(why, "the workspace has %zu bytes, but this plan needs %zu",
                           args->workspace_bytes, workspace);
    return check_device(plan, why) &&
           cvy_check_run_buffers(&plan->buffers, &plan->core.given, args, why);
}

convoy_status cvy_run(const convoy_plan *plan, const convoy_run_args *args, cvy_reason *why)
{
    return cvy_run_observed(plan, args, NULL, why);
}

static cvy_args solver_args(const convoy_plan *plan, const convoy_run_args *args)
{
    const size_t gap = -(uintptr_t)args->workspace % CVY_WORKSPACE_ALIGNMENT;
    return (cvy_args){.x = args->x,
                      .packed = args->packed,
                      .residual = args->residual,
                      .scale = args->scale,
                      .bias = args->bias,
                      .slope = args->slope,
                      .pre_scale = args->pre_scale,
                      .pre_bias = args->pre_bias,
                      .y = args->y,
                      .workspace =
                          plan->entry.workspace_bytes ? (char *)args->workspace + gap : NULL,
                      .stream = args->stream,
                      .statistics = args->statistics,
                      .dy = args->dy,
                      .dx = args->dx,
                      .dw = args->dw,
                      .dbias = args->dbias,
                      .sum_bias = args->sum_bias,
                      .x_zero = args->x_zero};
}

convoy_status cvy_conversion_share(const convoy_plan *plan, const convoy_run_args *args,
                                   double *share, cvy_reason *why)
{
    const cvy_solver *solver = plan->core.candidate.solver;
    const cvy_args aligned = solver_args(plan, args);
    *share = 0;
    return solver->conversion_share ? solver->conversion_share(&plan->core, &aligned, share, why)
                                    : CONVOY_OK;
}

/* The weight gradient of an empty batch. */
static convoy_status sum_nothing(const convoy_plan *plan, const convoy_run_args *args,
                                 cvy_reason *why)
{
    const cvy_device *d = plan->core.device;
    const cvy_problem *p = &plan->core.problem;
    const size_t bytes = cvy_tensor_bytes(&plan->core.given, CVY_W_TENSOR);
    const convoy_status status = d->ops->fill(d, args->dw, 0, bytes, args->stream, why);
    if (status != CONVOY_OK || !args->dbias)
        return status;
    return d->ops->fill(d, args->dbias, 0, (size_t)(p->groups * p->out_channels) * sizeof(float),
                        args->stream, why);
}

convoy_status cvy_run_observed(const convoy_plan *plan, const convoy_run_args *args,
                               cvy_observer *observer, cvy_reason *why)
{
    const bool empty = plan->core.problem.batch == 0;
    if (empty && plan->core.problem.pass != CONVOY_PASS_DW)
        return CONVOY_OK;
    if (!check_run(plan, args, why))
        return CONVOY_ERROR_INVALID;
    if (empty)
        return sum_nothing(plan, args, why);
    cvy_args checked = solver_args(plan, args);
    checked.observer = observer;
    return plan->core.candidate.solver->run(&plan->core, &checked, why);
}
