/* A graph's plan, for people. */
#include "core/keys.h"
#include "core/units.h"
#include "graph/plan.h"

const char *cvy_step_name(const convoy_graph_plan *plan, int step)
{
    static const char *const passes[] = {[CVY_SPREAD] = "spread",
                                         [CVY_LOOKUP] = "lookup",
                                         [CVY_ELEMENTWISE] = "elementwise",
                                         [CVY_MOMENTS] = "moments",
                                         [CVY_NORM_FACTORS] = "norm_factors",
                                         [CVY_CHANNEL_NORM] = "channel_norm"};
    const convoy_plan *layer = plan->layers.of_step[step].plan;
    return layer ? layer->entry.name : passes[plan->program.steps[step].kind];
}

void cvy_write_covered(FILE *out, const convoy_graph_plan *plan, int step)
{
    const int first = plan->first_covered[step], end = plan->first_covered[step + 1];
    if (first == end)
        fprintf(out, "for %s", cvy_plan_label(plan, plan->program.steps[step].node).text);
    for (int i = first; i < end; i++)
        fprintf(out, "%s%s", i > first ? " " : "", cvy_plan_label(plan, plan->covered[i]).text);
}

/* Why a pass is no part of a layer. NULL for a step that can be nothing else. */
static const char *reason_for(const cvy_program *p, const cvy_graph_step *step)
{
    const cvy_graph_tensor *x = &p->tensors[step->slots[CVY_SLOT_X]];
    const cvy_graph_tensor *y = &p->tensors[step->slots[CVY_SLOT_Y]];
    if (step->kind == CVY_MOMENTS)
        return "x is not one layer's result";
    if (step->kind == CVY_SPREAD)
        return step->shuffles ? NULL : "no convolution that can be transposed is its only use";
    if (step->kind != CVY_ELEMENTWISE)
        return NULL;
    if (step->slots[CVY_SLOT_FACTOR])
        return "a layer multiplies by no tensor";
    if (step->slots[CVY_SLOT_RESIDUAL])
        return "neither side is a layer's only use with room for a residual";
    if (!step->slots[CVY_SLOT_SCALE] && !step->slots[CVY_SLOT_BIAS] && !step->post.act)
        return x->dtype == y->dtype ? "a copy, since x lies elsewhere" : "a scale must be f32";
    return "it fits no epilogue, and is no convolution's own input";
}

void cvy_write_graph_explanation(FILE *out, const convoy_graph_plan *plan)
{
    const cvy_program *p = &plan->program;
    fprintf(out, "layout     %s inside\n", plan->layout == CONVOY_LAYOUT_NHWC ? "nhwc" : "nchw");
    fprintf(out, "packed     %s\n", cvy_bytes_text((double)plan->packed_bytes).text);
    fprintf(out, "workspace  %s\n", cvy_bytes_text((double)plan->workspace_bytes).text);
    fprintf(out, "estimate   %s\n", cvy_seconds_text(cvy_graph_seconds(plan)).text);
    for (int s = 1; s < p->step_count; s++) {
        const cvy_view *y = &p->tensors[p->steps[s].slots[CVY_SLOT_Y]].view;
        const char *reason = reason_for(p, &p->steps[s]);
        fprintf(out, "%4d  %9s  %-18s %-36s ", s - 1,
                cvy_seconds_text(cvy_step_seconds(plan, s)).text, cvy_join(y->size, y->dims).text,
                cvy_step_name(plan, s));
        cvy_write_covered(out, plan, s);
        if (reason)
            fprintf(out, " (%s)", reason);
        fputc('\n', out);
    }
}
