/* Makes plans, and keeps the most recent ones. */
#include "plugins/onnxruntime/plans.h"

#include <stdlib.h>
#include <string.h>

#include "plugins/onnxruntime/report.h"

enum { KEPT_PLANS = 32 };

static void destroy(cvy_ort_plan *plan)
{
    if (plan)
        convoy_graph_plan_destroy(plan->plan);
    free(plan);
}

/* `views` has room for the inputs and the outputs. */
static convoy_status fill(const cvy_ort_part *part, const convoy_graph_plan *like,
                          cvy_ort_plan *plan, convoy_view *views)
{
    convoy_view *outputs = views + part->inputs.count;
    for (int i = 0; i < part->inputs.count; i++)
        views[i] = cvy_ort_view_of(&part->inputs.at[i].form, &plan->shapes[i]);
    convoy_status status = convoy_graph_output_shapes(part->graph, views, outputs);
    if (status)
        return status;
    for (int i = 0; i < part->outputs.count; i++) {
        const cvy_ort_form *form = &part->outputs.at[i].form;
        cvy_ort_shape *shape = &plan->shapes[part->inputs.count + i];
        *shape = cvy_ort_shape_of(form, outputs[i].shape);
        outputs[i] = cvy_ort_view_of(form, shape);
    }
    const convoy_graph_plan_options options = {.size = sizeof options,
                                               .inputs = views,
                                               .outputs = outputs,
                                               .like = like,
                                               .runs_per_packing = part->varying};
    status = convoy_graph_plan_create(part->session->context, part->graph, &options, &plan->plan);
    plan->details.size = sizeof plan->details;
    return status ? status : convoy_graph_plan_info(plan->plan, &plan->details);
}

/* `inputs` is NULL for the declared or plausible shapes. */
static convoy_status create(const cvy_ort_part *part, const cvy_ort_shape *inputs,
                            cvy_ort_plan **made)
{
    const size_t ports = part->inputs.count + part->outputs.count;
    cvy_ort_plan *plan = calloc(1, sizeof *plan + ports * sizeof *plan->shapes);
    convoy_view *views = calloc(ports, sizeof *views);
    for (int i = 0; plan && i < part->inputs.count; i++) {
        const cvy_ort_form *form = &part->inputs.at[i].form;
        plan->shapes[i] = inputs ? inputs[i] : cvy_ort_shape_of(form, form->shape);
    }
    const convoy_graph_plan *like = part->first && !part->varying ? part->first->plan : NULL;
    const convoy_status status =
        plan && views ? fill(part, like, plan, views) : CONVOY_ERROR_MEMORY;
    free(views);
    if (status)
        destroy(plan);
    *made = status ? NULL : plan;
    return status;
}

convoy_status cvy_ort_plan_first(cvy_ort_part *part)
{
    const convoy_status status = cvy_ort_need_context(part->session);
    return status ? status : create(part, NULL, &part->first);
}

void cvy_ort_plans_free(cvy_ort_part *part)
{
    destroy(part->first);
    while (part->recent) {
        cvy_ort_plan *plan = part->recent;
        part->recent = plan->next;
        destroy(plan);
    }
}

static bool suits(const cvy_ort_part *part, const cvy_ort_plan *plan, const cvy_ort_shape *inputs)
{
    for (int i = 0; i < part->inputs.count; i++)
        if (!cvy_ort_same_shape(&plan->shapes[i], &inputs[i]))
            return false;
    return true;
}

static cvy_ort_plan *find(cvy_ort_part *part, const cvy_ort_shape *inputs)
{
    pthread_mutex_lock(&part->lock);
    cvy_ort_plan **link = &part->recent;
    while (*link && !suits(part, *link, inputs))
        link = &(*link)->next;
    cvy_ort_plan *plan = *link;
    if (plan) {
        *link = plan->next;
        plan->next = part->recent;
        part->recent = plan;
        plan->holders++;
    }
    pthread_mutex_unlock(&part->lock);
    return plan;
}

static void keep(cvy_ort_part *part, cvy_ort_plan *plan)
{
    pthread_mutex_lock(&part->lock);
    plan->holders = 2;
    plan->next = part->recent;
    cvy_ort_plan *last = part->recent = plan;
    for (int kept = 1; last->next && kept < KEPT_PLANS; kept++)
        last = last->next;
    cvy_ort_plan *oldest = last->next;
    last->next = NULL;
    pthread_mutex_unlock(&part->lock);
    if (oldest)
        cvy_ort_plan_release(part, oldest);
}

/* A model can declare shapes that its runs then contradict, which the runtime often tolerates. */
static OrtStatus *check_input(const cvy_ort_part *part, const cvy_ort_port *port,
                              const cvy_ort_shape *shape)
{
    bool fits = shape->rank == port->declared.rank;
    for (int i = 0; fits && i < shape->rank; i++) {
        const int64_t declared = port->declared.dims[i];
        const bool may_change = port->form.axis[i] != CVY_ORT_NO_AXIS && !part->fixed;
        fits = declared == shape->dims[i] || declared == CVY_ORT_UNKNOWN || may_change;
    }
    return fits ? NULL
                : cvy_ort_error(CVY_ORT_INVALID_ARGUMENT,
                                "%s does not have the shape that the model declares for it",
                                port->name);
}

static OrtStatus *check_plan(const cvy_ort_part *part, const cvy_ort_plan *plan)
{
    for (int i = 0; i < part->outputs.count; i++) {
        const convoy_view *view = &plan->details.outputs[i];
        const convoy_view ours =
            cvy_ort_view_of(&part->outputs.at[i].form, &plan->shapes[part->inputs.count + i]);
        if (memcmp(view->shape, ours.shape, view->dims * sizeof *view->shape) != 0)
            return cvy_ort_error(CVY_ORT_INVALID_ARGUMENT,
                                 "%s does not have the shape that the model declares for it",
                                 part->outputs.at[i].name);
    }
    if (!part->varying && part->first &&
        plan->details.weight_format != part->first->details.weight_format)
        return cvy_ort_error(CVY_ORT_FAIL, "no plan for these sizes reads the packed weights");
    return NULL;
}

OrtStatus *cvy_ort_plan_hold(cvy_ort_part *part, const cvy_ort_shape *inputs, cvy_ort_plan **plan)
{
    if ((*plan = suits(part, part->first, inputs) ? part->first : find(part, inputs)))
        return NULL;
    OrtStatus *status = NULL;
    for (int i = 0; !status && i < part->inputs.count; i++)
        status = check_input(part, &part->inputs.at[i], &inputs[i]);
    if (status)
        return status;
    /* Outside the lock, so that other runs go on. Two may make the same plan, which is harmless. */
    const convoy_status made = create(part, inputs, plan);
    if (made)
        return made == CONVOY_ERROR_MEMORY ? cvy_ort_no_memory() : cvy_ort_status(made);
    if ((status = check_plan(part, *plan))) {
        destroy(*plan);
        return status;
    }
    cvy_ort_report_plan(part, (*plan)->plan);
    keep(part, *plan);
    return NULL;
}

void cvy_ort_plan_release(cvy_ort_part *part, cvy_ort_plan *plan)
{
    if (plan == part->first)
        return;
    pthread_mutex_lock(&part->lock);
    const int holders = --plan->holders;
    pthread_mutex_unlock(&part->lock);
    if (!holders)
        destroy(plan);
}
