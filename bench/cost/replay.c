/* Estimates recorded candidates, and scores the planner's choices among them. */
#include "bench/cost/replay.h"

#include <math.h>
#include <string.h>

#include "core/text.h"
#include "dispatch/cost.h"
#include "dispatch/planner.h"

typedef struct matcher {
    cvy_offers offers;
    const cvy_machine *machine;
    const cvy_solver *solver;
    const cvy_record *records;
    cvy_estimate *estimates;
    int first, end;
} matcher;

static void match(cvy_offers *offers, const cvy_candidate *offered)
{
    const matcher *m = (matcher *)offers;
    for (int i = m->first; i < m->end; i++)
        if (m->estimates[i].run == 0 && m->records[i].solver == m->solver &&
            strcmp(m->records[i].variant, offered->variant) == 0) {
            cvy_candidate candidate = *offered;
            candidate.solver = m->solver;
            m->estimates[i] =
                (cvy_estimate){candidate.seconds, cvy_packing_seconds(m->machine, &candidate)};
            return;
        }
}

void cvy_estimate_records(const cvy_timings *timings, const cvy_machine *machine,
                          const cvy_timed_layer *layer, int first, int end, cvy_estimate *estimates)
{
    memset(estimates + first, 0, (size_t)(end - first) * sizeof *estimates);
    if (layer->pass_bytes > 0) {
        estimates[0].run =
            cvy_pass_seconds(machine, timings->context.wanted, (double)layer->pass_bytes);
        return;
    }
    cvy_problem problem;
    cvy_reason why;
    cvy_lower(&layer->problem, &problem);
    cvy_request request = {&problem, &layer->problem, machine, .workspace_cap = SIZE_MAX};
    matcher m = {{match}, machine, NULL, timings->records + layer->first, estimates, first, end};
    /* Most solvers answer with their whole list, which settles their other records too. */
    for (int i = first; i < end; i++) {
        m.solver = m.records[i].solver;
        request.variant = m.records[i].variant;
        for (request.breadth = CVY_CONTENDERS; request.breadth <= CVY_EVERY; request.breadth++)
            if (estimates[i].run == 0 && cvy_is_capable(&m.solver->capabilities, &problem, &why))
                m.solver->list(&request, &m.offers, &why);
    }
}

/* The mean of some logarithms. */
typedef struct average {
    double sum;
    int count;
} average;

static void add_log(average *a, double log_ratio)
{
    a->sum += log_ratio;
    a->count++;
}

static double factor_of(average a)
{
    return a.count ? exp(a.sum / a.count) : 1;
}

/* The record of the planner's choice, or -1. */
static int find_choice(const cvy_timings *timings, const cvy_timed_layer *layer)
{
    const cvy_query query = {.context = &timings->context, .problem = &layer->problem};
    const cvy_record *records = timings->records + layer->first;
    cvy_entry choice;
    if (cvy_choose(&query, &choice, &(cvy_reason){""}) != CONVOY_OK)
        return -1;
    for (int i = 0; i < layer->count; i++)
        if (records[i].solver == choice.candidate.solver &&
            strcmp(records[i].variant, choice.candidate.variant) == 0)
            return i;
    return -1;
}

static void list_record(FILE *list, const char *role, const cvy_record *r, const cvy_estimate *e)
{
    fprintf(list, "    %s %s:%s %.4g us, estimated %.4g\n", role, r->solver->name, r->variant,
            cvy_record_seconds(r) * 1e6, e->run * 1e6);
}

cvy_score cvy_replay(const cvy_timings *timings, FILE *list, double least_listed)
{
    cvy_score score = {0};
    average bias = {0}, error = {0}, packing = {0}, pass = {0};
    for (const cvy_timed_layer *layer = timings->layers;
         layer < timings->layers + timings->layer_count; layer++) {
        const cvy_record *r = timings->records + layer->first;
        cvy_estimate e[CVY_MOST_RECORDS];
        cvy_estimate_records(timings, &timings->context.machine, layer, 0, layer->count, e);
        if (layer->pass_bytes > 0) {
            add_log(&pass, fabs(log(e->run / r->warm)));
            continue;
        }
        int best = -1, lowest = -1;
        double warmest = INFINITY;
        for (int i = 0; i < layer->count; i++) {
            if (e[i].run == 0)
                continue;
            if (best < 0 || cvy_record_seconds(&r[i]) < cvy_record_seconds(&r[best]))
                best = i;
            lowest = lowest < 0 || e[i].run < e[lowest].run ? i : lowest;
            warmest = fmin(warmest, r[i].warm);
            if (r[i].packing > 0 && e[i].packing > 0)
                add_log(&packing, fabs(log(e[i].packing / r[i].packing)));
        }
        if (best < 0)
            continue;
        const int found = find_choice(timings, layer), chosen = found < 0 ? lowest : found;
        const double seconds = cvy_record_seconds(&r[chosen]);
        const double loss = seconds / cvy_record_seconds(&r[best]) - 1;
        score.layers++;
        score.unrecorded += found < 0;
        score.mean_loss += loss;
        score.warm_loss += r[chosen].warm / warmest - 1;
        score.worst_loss = fmax(score.worst_loss, loss);
        score.far_off += loss > CVY_FAR_OFF;
        add_log(&bias, log(e[chosen].run / seconds));
        add_log(&error, fabs(log(e[chosen].run / seconds)));
        if (list && loss > least_listed) {
            fprintf(list, "%.0f%% %s\n", 100 * loss, cvy_format(&layer->problem, false).text);
            list_record(list, "chosen", &r[chosen], &e[chosen]);
            list_record(list, "best  ", &r[best], &e[best]);
        }
    }
    score.mean_loss /= fmax(score.layers, 1);
    score.warm_loss /= fmax(score.layers, 1);
    score.bias = factor_of(bias);
    score.error = factor_of(error);
    score.packing_error = factor_of(packing);
    score.pass_error = factor_of(pass);
    return score;
}

void cvy_print_score(FILE *file, const char *title, const cvy_score *s)
{
    fprintf(
        file,
        "%s: %d layers, %d choices unrecorded\n"
        "  the choice loses %.1f%% on average (%.1f%% warm), %.0f%% at worst, over %.0f%% on %d\n"
        "  its estimate is %.2fx its time, and off by %.0f%%; packing by %.0f%%, a pass by "
        "%.0f%%\n",
        title, s->layers, s->unrecorded, 100 * s->mean_loss, 100 * s->warm_loss,
        100 * s->worst_loss, 100 * CVY_FAR_OFF, s->far_off, s->bias, 100 * (s->error - 1),
        100 * (s->packing_error - 1), 100 * (s->pass_error - 1));
}
