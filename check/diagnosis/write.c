/* A diagnosis as text. */
#include <inttypes.h>

#include "check/diagnosis/diagnose.h"
#include "check/judge.h"

static void write_cause(const cvy_diagnosis *d, cvy_cause cause, FILE *out)
{
    fprintf(out, "\n%s: %s.\n", cvy_cause_name(cause), d->details[cause]);
    for (const char *line = cvy_cause_advice(cause); *line; line = strchr(line, '\n') + 1)
        if (cvy_keys_apply(&d->problem, line))
            fprintf(out, "  %.*s\n", (int)strcspn(line, "\n"), line);
}

static void write_evidence(const cvy_diagnosis *d, FILE *out)
{
    fprintf(out, "\n%-32s %14s %16s\n", "hypothesis", "rms error / y", "beyond the bound");
    for (int i = 0; i < d->step_count; i++)
        fprintf(out, "%s%-*s %14.2e %15.1f%%\n", i ? "+ " : "", i ? 30 : 32, d->steps[i].text,
                d->steps[i].relative_rms, 100 * d->steps[i].share_wrong);
    fprintf(out, "\nEffective precision: %.1f bits.\n", d->effective_bits);
    fprintf(out, "Worst element: y[%s] = %.9g, expected %.9g +- %.2g.\n",
            cvy_box_text(d->problem.rank, &d->worst, &d->worst).text, d->got, d->expected,
            d->bound);
    if (d->recomputed == d->outputs)
        fprintf(out, "All %" PRId64 " outputs were recomputed in f64.\n", d->outputs);
    else
        fprintf(out, "%" PRId64 " of %" PRId64 " outputs were recomputed in f64%s.\n",
                d->recomputed, d->outputs,
                d->screened ? ", among them the furthest from an fp32 result"
                            : "; a fault in a few of the others would be missed");
}

static void write_roles(const convoy_problem *p, FILE *out)
{
    if (p->pass == CONVOY_PASS_DW)
        fputs("Here y stands for dw, with n and k for its first two axes, and w for dy.\n", out);
    else if (p->pass == CONVOY_PASS_DX)
        fprintf(out, "Here y stands for dx, and %c for dy.\n",
                p->op == CONVOY_OP_MAXPOOL ? 'w' : 'x');
}

void cvy_diagnosis_write(const cvy_diagnosis *d, FILE *out)
{
    fprintf(out, "%s%s%s\n", d->faults ? "WRONG" : "ok", d->causes ? ": " : "",
            cvy_name_causes(d->causes).text);
    write_roles(&d->problem, out);
    for (cvy_cause cause = 0; cause < CVY_CAUSE_COUNT; cause++)
        if (cvy_has_cause(d->causes, cause))
            write_cause(d, cause, out);
    if (d->outputs == 0)
        return;
    write_evidence(d, out);
    fprintf(out, "\nThe error %s, by image, channel and position:\n",
            d->map_is_of_remainder ? "that is left" : "against the problem as stated");
    cvy_map_draw(&d->map, out);
}
