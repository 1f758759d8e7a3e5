/* Writes a plan's choice and the candidates that lost to it. */
#include "dispatch/explain.h"

#include <stdio.h>
#include <string.h>

#include "core/arith.h"
#include "core/units.h"
#include "core/writer.h"

convoy_status cvy_plan_survey(const convoy_plan *plan, cvy_survey *survey, cvy_reason *why)
{
    cvy_query query = {plan->context, &plan->core.given, plan->options, CVY_LIKELY};
    if (plan->entry.tuned) {
        query.breadth = CVY_CONTENDERS;
        query.options.allow_vendors |= plan->entry.candidate.solver->vendor;
    }
    return cvy_survey_create(&query, survey, why);
}

void cvy_plan_describe(const convoy_plan *plan, cvy_description *description)
{
    memset(description, 0, sizeof *description);
    if (plan->core.candidate.solver->describe)
        plan->core.candidate.solver->describe(&plan->core, description);
}

static void write_choice(FILE *out, const convoy_plan *plan)
{
    const cvy_entry *chosen = &plan->entry;
    cvy_description description;
    cvy_plan_describe(plan, &description);
    fprintf(out, "solver     %s\n", chosen->name);
    if (chosen->tuned)
        fputs("tuning     followed\n", out);
    else if (*chosen->untuned.text)
        fprintf(out, "tuning     ignored: %s\n", chosen->untuned.text);
    if (*description.tiles)
        fprintf(out, "tiles      %s\n", description.tiles);
    if (chosen->device && chosen->device->kind == CONVOY_DEVICE_CPU)
        fprintf(out, "threads    %d, with %s\n", chosen->workers,
                cvy_isa_name(chosen->device->isa));
    fprintf(out, "workspace  %s\n", cvy_bytes_text((double)chosen->workspace_bytes).text);
    fprintf(out, "weights    %s packed\n",
            cvy_bytes_text((double)chosen->candidate.packed_bytes).text);
}

static void write_candidates(FILE *out, const cvy_entry *chosen, const cvy_survey *survey)
{
    int width = (int)strlen("candidate");
    for (int i = 0; i < survey->count; i++)
        width = (int)cvy_max(width, (int64_t)strlen(survey->entries[i].name));
    fprintf(out, "\n%-*s  %9s\n", width, "candidate", "estimate");
    bool before_choice = true;
    for (const cvy_entry *e = survey->entries; e < survey->entries + survey->count; e++) {
        fprintf(out, "%-*s  %9s  ", width, e->name,
                e->viable ? cvy_seconds_text(e->seconds).text : "-");
        if (!e->viable) {
            fprintf(out, "declined: %s\n", e->declined.text);
        } else if (strcmp(e->name, chosen->name) == 0) {
            fputs("chosen\n", out);
            before_choice = false;
        } else if (chosen->tuned) {
            fputs("not the tuning file's\n", out);
        } else if (before_choice) {
            fputs("passed over: for batch invariance, or because it could not be prepared\n", out);
        } else {
            fprintf(out, "%.2fx the estimate\n", e->seconds / chosen->seconds);
        }
    }
}

void cvy_write_explanation(FILE *out, const convoy_plan *plan, const cvy_survey *survey)
{
    static const cvy_entry none;
    if (plan)
        write_choice(out, plan);
    write_candidates(out, plan ? &plan->entry : &none, survey);
}

convoy_status cvy_plan_explanation(const convoy_plan *plan, char **text, cvy_reason *why)
{
    cvy_survey survey;
    const convoy_status status = cvy_plan_survey(plan, &survey, why);
    if (status != CONVOY_OK)
        return status;
    cvy_writer writer;
    if (cvy_writer_open(&writer))
        cvy_write_explanation(writer.stream, plan, &survey);
    cvy_survey_destroy(&survey);
    return cvy_writer_close(&writer, text, why);
}
