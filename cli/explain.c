/* convoy explain: the candidates for a problem, why one of them wins, and what limits it. */
#include <stdlib.h>

#include "cli/findings.h"
#include "cli/print.h"
#include "cli/timing.h"
#include "dispatch/explain.h"
#include "dispatch/modules.h"

/* Without timing, the vendor's best is unknown: this takes the one that it would choose itself. */
static void describe_cudnn(const cvy_query *query, cvy_measurement *m)
{
    const cvy_query named = {
        query->context, query->problem, {.solver = cvy_module_name(CVY_MODULE_CUDNN)}, CVY_LIKELY};
    convoy_plan *plan;
    if (cvy_plan_create(&named, &plan, &m->no_vendor) != CONVOY_OK)
        return;
    snprintf(m->vendor.solver, sizeof m->vendor.solver, "%s", plan->entry.name);
    cvy_plan_describe(plan, &m->vendor_description);
    convoy_plan_destroy(plan);
}

static convoy_status measure(const cli_options *options, const cvy_query *query, cli_findings *f,
                             cvy_reason *why)
{
    cvy_bench_options how = cli_bench_options(options);
    how.anatomy = true;
    convoy_status status = cvy_measure(query, &how, &f->measurement, why);
    if (status != CONVOY_OK)
        return status;
    f->measured = true;
    cvy_measure_advice(query, &how, &f->measurement, &f->advice);
    const cvy_solver *solver = f->plan->core.candidate.solver;
    f->dissected = solver->device == CONVOY_DEVICE_CPU && !solver->vendor;
    return f->dissected ? cvy_measure_anatomy(f->plan, &f->anatomy, why) : CONVOY_OK;
}

static convoy_status investigate(const cli_options *options, const cvy_query *query,
                                 cli_findings *f, cvy_reason *why)
{
    const cvy_solver *solver = f->plan->core.candidate.solver;
    cvy_plan_describe(f->plan, &f->description);
    convoy_status status = options->measure
                               ? measure(options, query, f, why)
                               : cvy_measure_limit(f->plan, &f->measurement.limit, why);
    if (status == CONVOY_OK && query->problem->seconds > 0)
        status = cvy_measure_fp32_peak(f->plan, &f->fp32_flops, why);
    if (!options->measure && !options->no_vendor && solver->device == CONVOY_DEVICE_CUDA &&
        !solver->vendor)
        describe_cudnn(query, &f->measurement);
    return status;
}

static json_t *choice_json(const convoy_plan *plan, const cvy_survey *survey)
{
    json_t *candidates = json_array();
    for (const cvy_entry *e = survey->entries; e < survey->entries + survey->count; e++)
        json_array_append_new(
            candidates,
            e->viable ? json_pack("{ss so sI}", "solver", e->name, "estimated_seconds",
                                  cli_json_number(e->seconds), "workspace_bytes",
                                  (json_int_t)e->workspace_bytes)
                      : json_pack("{ss ss}", "solver", e->name, "declined", e->declined.text));
    if (!plan)
        return json_pack("{sn sn so}", "solver", "workspace_bytes", "candidates", candidates);
    const cvy_entry *choice = &plan->entry;
    return json_pack("{ss sI si sb ss? so}", "solver", choice->name, "workspace_bytes",
                     (json_int_t)choice->workspace_bytes, "threads", choice->workers, "tuned",
                     choice->tuned, "tuning_ignored",
                     *choice->untuned.text ? choice->untuned.text : NULL, "candidates", candidates);
}

/* `findings` is NULL for an empty batch, and `plan` too where every solver declined. */
static void report(const cli_options *options, const convoy_problem *problem,
                   const convoy_plan *plan, const cvy_survey *survey, const cli_findings *findings)
{
    if (options->json) {
        json_t *object = choice_json(plan, survey);
        if (findings)
            cli_findings_json(findings, object);
        cli_json_line(problem, object);
        return;
    }
    cli_progress_clear();
    printf("problem    %s\n", cvy_format(problem, true).text);
    cvy_write_explanation(stdout, plan, survey);
    if (findings)
        cli_print_findings(findings);
}

static cli_exit explain_one(const cli_batch *batch, const convoy_problem *problem)
{
    const cvy_query query = cli_query(batch, problem);
    convoy_plan *plan = NULL;
    cvy_survey survey = {0};
    cvy_reason refusal, why;
    const convoy_status planned = cvy_plan_create(&query, &plan, &refusal);
    if (planned != CONVOY_OK && planned != CONVOY_ERROR_DECLINED)
        return cli_fail_problem(problem, planned, &refusal);

    cli_findings findings = {.plan = plan};
    const bool has_work = plan && problem->x[0] > 0;
    convoy_status status =
        plan ? cvy_plan_survey(plan, &survey, &why) : cvy_survey_create(&query, &survey, &why);
    if (status == CONVOY_OK && has_work)
        status = investigate(batch->options, &query, &findings, &why);
    if (status == CONVOY_OK)
        report(batch->options, problem, plan, &survey, has_work ? &findings : NULL);
    cvy_survey_destroy(&survey);
    convoy_plan_destroy(plan);
    if (status != CONVOY_OK)
        return cli_fail_problem(problem, status, &why);
    return cli_worse(cli_fail_problem(problem, planned, &refusal),
                     cli_check_timing(problem, &findings.measurement.ours));
}

static cli_exit explain_all(const cli_batch *batch)
{
    cli_exit status = CLI_FINE;
    for (int i = 0; i < batch->list.count; i++) {
        if (i > 0 && !batch->options->json)
            puts("\n");
        cli_progress(i, batch->list.count, &batch->list.problems[i]);
        status = cli_worse(status, explain_one(batch, &batch->list.problems[i]));
    }
    return status;
}

static cli_exit run(const cli_options *options)
{
    if (options->gpu && options->measure)
        return cli_bad_usage("--measure needs a GPU that is present: use --device cuda for --gpu");
    return cli_with_batch(options, explain_all);
}

const cli_command cli_explain_command = {
    "explain",
    "PROBLEMS",
    "show the candidates, why one wins, and what limits it",
    "Lists every candidate with its estimate or its reason for declining, the chosen tiles, the\n"
    "occupancy of our GPU kernels and cuDNN's, and whether compute or memory sets the limit.\n"
    "seconds= in a problem holds your own kernel's time against the peak.\n",
    CLI_PLAN_FLAGS CLI_PROBLEM_FLAGS "batch-invariant gpu measure no-vendor budget",
    run};
