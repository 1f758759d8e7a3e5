/* packing [SOLVER] <problems
 *
 * Times packing on one thread of the CPU, beside writing the packed bytes with memset(). */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "bench/cost/stage.h"
#include "core/text.h"
#include "cpu/device.h"
#include "dispatch/plan.h"

enum { ROUNDS = 7 };

static convoy_status compare(const convoy_plan *plan, cvy_stage *stage, cvy_reason *why)
{
    const size_t bytes = plan->core.candidate.packed_bytes;
    convoy_run_args args;
    const void *w;
    convoy_status status = cvy_stage_layer(stage, &plan->core.given, bytes, 0, &args, &w, why);
    double packing = INFINITY, writing = INFINITY;
    for (int round = 0; round < ROUNDS && status == CONVOY_OK && bytes > 0; round++) {
        const double start = cvy_now();
        memset((void *)args.packed, round, bytes);
        const double between = cvy_now();
        status = cvy_pack(plan, w, (void *)args.packed, NULL, why);
        packing = fmin(packing, cvy_now() - between);
        writing = fmin(writing, between - start);
    }
    if (status == CONVOY_OK && bytes > 0)
        printf("%-20s %-40s %8zu KiB %9.1f us %6.2fx\n", plan->core.given.name, plan->entry.name,
               bytes >> 10, packing * 1e6, packing / writing);
    return status;
}

static convoy_status time_line(const cvy_query *blank, const char *line, cvy_stage *stage,
                               cvy_reason *why)
{
    convoy_problem given, normal;
    cvy_query query = *blank;
    convoy_plan *plan;
    convoy_status status;
    query.problem = &normal;
    if ((status = cvy_parse(line, NULL, &given, why)) != CONVOY_OK ||
        (status = cvy_normalise(&given, &normal, why)) != CONVOY_OK ||
        (status = cvy_plan_create(&query, &plan, why)) != CONVOY_OK)
        return status == CONVOY_ERROR_DECLINED ? CONVOY_OK : status;
    status = compare(plan, stage, why);
    convoy_plan_destroy(plan);
    return status;
}

int main(int argc, char **argv)
{
    convoy_context *context = NULL;
    cvy_reason why;
    convoy_status status =
        cvy_context_create(&(convoy_context_options){.threads = 1}, &context, &why);
    const cvy_query query = {context, .options.solver = argc > 1 ? argv[1] : NULL};
    cvy_stage stage = {.device = context ? &context->cpu : NULL};
    char line[CONVOY_PROBLEM_TEXT_SIZE];
    while (status == CONVOY_OK && fgets(line, sizeof line, stdin))
        status = cvy_is_blank(line) ? CONVOY_OK : time_line(&query, line, &stage, &why);
    cvy_stage_clear(&stage);
    convoy_context_destroy(context);
    if (status != CONVOY_OK)
        fprintf(stderr, "packing: %s\n", why.text);
    return status != CONVOY_OK;
}
