/* Trades speed for packed bytes, a layer at a time. */
#include "graph/cap.h"

#include <stdlib.h>

#include "core/units.h"

typedef struct {
    uint64_t format;
    size_t bytes;
    double seconds;
} option;

enum { MOST_OPTIONS = 8 };

/* Each option is slower and smaller than the one before it. */
typedef struct {
    option options[MOST_OPTIONS];
    int count, chosen;
} ladder;

static option option_of(const cvy_candidate *candidate)
{
    return (option){candidate->weight_format, cvy_workspace_round(candidate->packed_bytes),
                    candidate->seconds};
}

static convoy_status build_ladder(const cvy_query *common, const convoy_plan *plan, ladder *l,
                                  cvy_reason *why)
{
    cvy_query query = *common;
    cvy_survey survey;
    query.problem = &plan->core.given;
    query.breadth = CVY_CONTENDERS;
    const convoy_status status = cvy_survey_create(&query, &survey, why);
    if (status != CONVOY_OK)
        return status;
    l->options[l->count++] = option_of(&plan->entry.candidate);
    for (int i = 0; i < survey.viable; i++) {
        const option next = option_of(&survey.entries[i].candidate);
        if (next.bytes < l->options[l->count - 1].bytes)
            l->options[l->count < MOST_OPTIONS ? l->count++ : l->count - 1] = next;
    }
    cvy_survey_destroy(&survey);
    return CONVOY_OK;
}

/* Takes the cheapest step down any ladder, and gives the bytes that it saves; 0 if none is left. */
static size_t step_down(ladder *ladders, int count)
{
    ladder *best = NULL;
    int best_option = 0;
    double least = INFINITY;
    for (ladder *l = ladders; l < ladders + count; l++)
        for (int i = l->chosen + 1; i < l->count; i++) {
            const option *now = &l->options[l->chosen], *next = &l->options[i];
            const double price =
                (next->seconds - now->seconds) / (double)(now->bytes - next->bytes);
            if (price < least) {
                least = price;
                best = l;
                best_option = i;
            }
        }
    if (!best)
        return 0;
    const size_t saved = best->options[best->chosen].bytes - best->options[best_option].bytes;
    best->chosen = best_option;
    return saved;
}

convoy_status cvy_shrink_formats(const cvy_query *query, const cvy_program *program,
                                 const cvy_layers *layers, size_t excess, uint64_t *formats,
                                 cvy_reason *why)
{
    ladder *ladders = calloc((size_t)layers->count, sizeof *ladders);
    if (!ladders)
        return cvy_no_memory(why, "a choice of weight formats");
    convoy_status status = CONVOY_OK;
    for (int s = 1; s < layers->count && status == CONVOY_OK; s++)
        if (layers->of_step[s].plan)
            status = build_ladder(query, layers->of_step[s].plan, &ladders[s], why);
    for (size_t saved = 0, more; status == CONVOY_OK && saved < excess; saved += more)
        if ((more = step_down(ladders, layers->count)) == 0)
            status = cvy_fail(why, CONVOY_ERROR_DECLINED,
                              "even the smallest packed weights pass packed_cap by %s",
                              cvy_bytes_text((double)(excess - saved)).text);
    for (int s = 1; s < layers->count; s++)
        if (ladders[s].count > 0)
            formats[program->steps[s].node] = ladders[s].options[ladders[s].chosen].format;
    free(ladders);
    return status;
}
