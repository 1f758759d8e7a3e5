/* Takes the units in order, and joins each to the groups that it reads from where it can. */
#include "plugins/onnxruntime/partition.h"

#include <stdlib.h>

typedef struct {
    int steps;
    bool constant_filter, varying;
    int seen; /* by the search of this number */
} group;

typedef struct {
    const cvy_ort_translation *t;
    int *first, *next; /* until the end, `next` is in no order */
    group *groups;     /* at their first nodes */
    int *pending;
    int searches;
} joiner;

static int producer_group(const joiner *j, const cvy_ort_value *value)
{
    return value && value->producer ? j->first[value->producer - j->t->model->nodes] : -1;
}

static void join(joiner *j, int a, int b)
{
    const int kept = a < b ? a : b, gone = a < b ? b : a;
    int last = gone;
    for (int n = gone; n >= 0; n = j->next[n])
        j->first[last = n] = kept;
    j->next[last] = j->next[kept];
    j->next[kept] = gone;
    j->groups[kept].steps += j->groups[gone].steps;
    j->groups[kept].constant_filter |= j->groups[gone].constant_filter;
    j->groups[kept].varying |= j->groups[gone].varying;
}

/* Whether `later` needs something of `earlier` in memory: a parameter, or another form. */
static bool reads_from_memory(const joiner *j, int earlier, int later)
{
    for (int n = later; n >= 0; n = j->next[n]) {
        const cvy_ort_unit *u = &j->t->units[n];
        for (int i = 0; i < u->step_count; i++)
            if (!u->steps[i].joins && producer_group(j, u->steps[i].source) == earlier)
                return true;
    }
    return false;
}

/* Whether a path leads from `earlier` to `later` through a third group. */
static bool has_detour(joiner *j, int earlier, int later)
{
    int count = 0;
    j->pending[count++] = later;
    j->groups[later].seen = ++j->searches;
    while (count) {
        const int at = j->pending[--count];
        for (int n = at; n >= 0; n = j->next[n]) {
            const cvy_ort_node *node = &j->t->model->nodes[n];
            for (int i = 0; i < node->input_count; i++) {
                const int from = producer_group(j, node->inputs[i]);
                if (from == earlier && at != later)
                    return true;
                if (from < 0 || from == earlier || j->groups[from].seen == j->searches)
                    continue;
                j->groups[from].seen = j->searches;
                j->pending[count++] = from;
            }
        }
    }
    return false;
}

static bool can_join(joiner *j, int earlier, int later)
{
    const group *a = &j->groups[earlier], *b = &j->groups[later];
    /* A part with a varying parameter packs all its filters on each run. */
    if ((a->varying || b->varying) && (a->constant_filter || b->constant_filter))
        return false;
    return a->steps + b->steps <= CONVOY_MAX_NODES && !reads_from_memory(j, earlier, later) &&
           !has_detour(j, earlier, later);
}

static void join_all(joiner *j, int count)
{
    const cvy_ort_unit *units = j->t->units;
    for (int n = 0; n < count; n++) {
        j->first[n] = n;
        j->next[n] = -1;
        j->groups[n] = (group){units[n].step_count, units[n].constant_filter, units[n].varying, 0};
    }
    for (int n = 0; n < count; n++)
        if (units[n].owner != &units[n])
            join(j, j->first[n], j->first[units[n].owner - units]);
    /* A refusal can lapse once the third group has joined one of the two, so each unit goes round
     * its operands until nothing changes. */
    for (int n = 0; n < count; n++)
        for (int i = 0; units[n].claimed && i < units[n].step_count; i++) {
            const cvy_ort_step *step = &units[n].steps[i];
            const int from = step->joins ? producer_group(j, step->source) : j->first[n];
            if (from != j->first[n] && can_join(j, from, j->first[n])) {
                join(j, from, j->first[n]);
                i = -1;
            }
        }
    for (int n = 0; n < count; n++)
        j->next[n] = -1;
    for (int n = count - 1; n >= 0; n--)
        if (j->first[n] != n) {
            j->next[n] = j->next[j->first[n]];
            j->next[j->first[n]] = n;
        }
}

OrtStatus *cvy_ort_partition(const cvy_ort_translation *t, cvy_ort_groups *groups)
{
    const int count = t->model->node_count;
    joiner j = {.t = t,
                .first = calloc(count + 1, sizeof *j.first),
                .next = calloc(count + 1, sizeof *j.next),
                .groups = calloc(count + 1, sizeof *j.groups),
                .pending = calloc(count + 1, sizeof *j.pending)};
    const bool allocated = j.first && j.next && j.groups && j.pending;
    if (allocated)
        join_all(&j, count);
    *groups = (cvy_ort_groups){j.first, j.next};
    free(j.groups);
    free(j.pending);
    return allocated ? NULL : cvy_ort_no_memory();
}

void cvy_ort_groups_free(cvy_ort_groups *groups)
{
    free(groups->first);
    free(groups->next);
}
