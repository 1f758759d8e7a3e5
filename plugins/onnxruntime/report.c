/* Writes the report: a record a line, with tabs between its fields. */
#include "plugins/onnxruntime/report.h"

#include <stdlib.h>
#include <string.h>

#include "plugins/onnxruntime/plans.h"

static void write_record(FILE *file, const char *kind, int part, int count,
                         const char *const *fields)
{
    flockfile(file);
    fprintf(file, "%s\t%d", kind, part);
    for (int i = 0; i < count; i++) {
        putc('\t', file);
        for (const char *c = fields[i]; *c; c++) {
            static const char special[] = "\\\t\n\r", escaped[] = "\\tnr";
            const char *found = strchr(special, *c);
            if (found)
                putc('\\', file);
            putc(found ? escaped[found - special] : *c, file);
        }
    }
    putc('\n', file);
    fflush(file);
    funlockfile(file);
}

void cvy_ort_report_node(const cvy_ort_session *session, const cvy_ort_node *node,
                         const cvy_ort_part *part, const char *why)
{
    const cvy_ort_value *output = node->output_count ? node->outputs[0] : NULL;
    const char *const fields[] = {node->op, node->name, output ? output->name : "",
                                  part ? "" : why};
    if (session->report)
        write_record(session->report, "node", part ? part->number : 0, 4, fields);
}

/* Of a graph where the plan is NULL. */
static convoy_status describe(const cvy_ort_part *part, const convoy_graph_plan *plan, char *text,
                              size_t capacity, size_t *needed)
{
    return plan ? convoy_graph_plan_explain(plan, text, capacity, needed)
                : convoy_graph_format(part->graph, text, capacity, needed);
}

void cvy_ort_report_plan(const cvy_ort_part *part, const convoy_graph_plan *plan)
{
    char nothing[1];
    size_t needed;
    if (!part->session->report || describe(part, plan, nothing, sizeof nothing, &needed))
        return;
    char *text = malloc(needed);
    if (text && !describe(part, plan, text, needed, &needed))
        write_record(part->session->report, plan ? "plan" : "graph", part->number, 1,
                     (const char *[]){text});
    free(text);
}

void cvy_ort_report_part(const cvy_ort_part *part)
{
    cvy_ort_report_plan(part, NULL);
    cvy_ort_report_plan(part, part->first->plan);
}
