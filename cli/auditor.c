/* The worker records its progress in shared memory, and its successor goes on from there. */
#include "cli/auditor.h"

#include <stdlib.h>

#include "bench/clock.h"

#define USUAL_TIMEOUT_SECONDS 60.0
#define SLOWEST_OPERATIONS_PER_SECOND 2e7 /* of a vendor's reference code */

enum { RANDOM_BUDGET = 600000, LARGE_TENSOR_BYTES = 128 << 20 };

/* ----------------------------------------------------------------------------- in the worker */

typedef struct {
    cli_auditor *auditor;
    cli_audit *audit;
    cvy_query query;
    cvy_survey survey;
    convoy_plan **plans;
    cvy_trial *trial;
    const cvy_device *trial_device;
    bool tainted; /* a device reported a fault, which may last as long as the process */
} sitting;

static void turn_to(sitting *s, int row)
{
    s->audit->current = row;
    cli_worker_beat(&s->auditor->worker);
}

static convoy_status list_rows(sitting *s, cvy_reason *why)
{
    cli_audit *audit = s->audit;
    if (s->survey.viable > CLI_MAX_AUDITED)
        return cvy_invalid(why, "there are over %d candidates: narrow them with --solver",
                           CLI_MAX_AUDITED);
    for (int i = 0; i < s->survey.viable; i++) {
        const char *name = s->survey.entries[i].name;
        if (i < audit->count && strcmp(audit->rows[i].name, name) == 0)
            continue;
        audit->rows[i] = (cli_audited){
            .passed_over = *audit->only && strcmp(audit->only, name) != 0, .seconds = NAN};
        memcpy(audit->rows[i].name, name, sizeof audit->rows[i].name);
    }
    audit->count = s->survey.viable;
    s->plans = calloc((size_t)audit->count + 1, sizeof(convoy_plan *));
    return s->plans ? CONVOY_OK : cvy_no_memory(why, "the plans");
}

static bool is_favourite(const sitting *s, int i)
{
    for (int j = 0; j < i; j++)
        if (!s->audit->rows[j].passed_over && !s->audit->rows[j].no_memory &&
            s->survey.entries[j].candidate.solver == s->survey.entries[i].candidate.solver)
            return false;
    return true;
}

/* Other data find little that a small problem would not, so only a full audit spends on them. */
static bool takes_kind(const sitting *s, int i, cvy_data_kind kind)
{
    const convoy_problem *p = &s->audit->problem;
    const bool vendor = s->survey.entries[i].candidate.solver->vendor;
    if (vendor && kind >= CVY_DATA_EVEN_KINDS)
        return false;
    return kind == CVY_DATA_NORMAL || (s->auditor->options->all && vendor) ||
           cvy_tensor_bytes(p, CVY_X) + cvy_tensor_bytes(p, CVY_Y) <= LARGE_TENSOR_BYTES;
}

static bool is_due(sitting *s, int i, cvy_data_kind kind)
{
    cli_audited *row = &s->audit->rows[i];
    row->passed_over |= !s->auditor->options->all && !is_favourite(s, i);
    return !row->passed_over && !row->no_memory && !row->findings.failed &&
           row->kinds_done == (int)kind && takes_kind(s, i, kind);
}

static void drop_trial(sitting *s)
{
    turn_to(s, -1);
    cvy_trial_destroy(s->trial);
    s->trial = NULL;
}

static convoy_status ready_trial(sitting *s, const cvy_device *device, cvy_data_kind kind,
                                 cvy_reason *why)
{
    const cli_options *options = s->auditor->options;
    if (s->trial && s->trial_device == device)
        return CONVOY_OK;
    drop_trial(s);
    s->trial_device = device;
    const cvy_trial_options wanted = {kind, (uint64_t)options->seed,
                                      options->random ? RANDOM_BUDGET : 0,
                                      .pool = &s->auditor->context->cpu.pool};
    return cvy_trial_create_with(&s->audit->problem, device, &wanted, &s->trial, why);
}

/* Work that cannot be recorded has no time. */
static double time_binding(cvy_binding *binding)
{
    cvy_reason why;
    cvy_clock clock = {.device = binding->device, .work = cvy_binding_step, .argument = binding};
    const double seconds =
        cvy_clock_settle(&clock, &why) == CONVOY_OK ? cvy_clock_seconds(&clock) : NAN;
    cvy_clock_close(&clock);
    return seconds;
}

static convoy_status audit_plan(sitting *s, int i, cvy_data_kind kind, cvy_reason *why)
{
    cli_audited *row = &s->audit->rows[i];
    const convoy_plan *plan = s->plans[i];
    cvy_binding binding = {0};
    cvy_diagnosis diagnosis;
    const cvy_subject subject = {&s->audit->problem, cvy_binding_run, &binding,
                                 .declared = &plan->core.candidate.accuracy};
    row->workspace_bytes = plan->entry.workspace_bytes;
    convoy_status status = cvy_trial_bind(s->trial, plan, &binding, why);
    if (status == CONVOY_OK)
        status = cvy_audit_trial(&subject, s->trial, kind, &row->findings, &diagnosis, why);
    if (status == CONVOY_OK && kind == CVY_DATA_NORMAL && !s->auditor->options->random) {
        turn_to(s, i);
        row->seconds = time_binding(&binding);
    }
    cvy_trial_unbind(&binding);
    return status;
}

static void audit_row(sitting *s, int i, cvy_data_kind kind)
{
    cli_audited *row = &s->audit->rows[i];
    cvy_reason why;
    turn_to(s, i);
    convoy_status status =
        s->plans[i] ? CONVOY_OK
                    : cvy_plan_from_entry(&s->query, &s->survey.entries[i], &s->plans[i], &why);
    if (status == CONVOY_OK)
        status = audit_plan(s, i, kind, &why);
    if (status == CONVOY_OK) {
        row->kinds_done++;
    } else if (status == CONVOY_ERROR_DECLINED) {
        row->passed_over = true;
    } else if (status == CONVOY_ERROR_MEMORY) {
        row->no_memory = true;
        row->findings.failure = why;
    } else {
        cvy_findings_fail(&row->findings, kind, why.text);
        row->findings.error_over_bound = INFINITY;
        s->tainted = status == CONVOY_ERROR_DEVICE;
    }
}

static convoy_status audit_rows(sitting *s, cvy_reason *why)
{
    bool any = false;
    for (cvy_data_kind kind = 0; kind < CVY_DATA_KINDS; kind++) {
        for (int i = 0; i < s->audit->count; i++) {
            if (!is_due(s, i, kind))
                continue;
            const convoy_status status = ready_trial(s, s->survey.entries[i].device, kind, why);
            if (status != CONVOY_OK)
                return status;
            audit_row(s, i, kind);
            if (s->tainted)
                return CONVOY_OK;
        }
        drop_trial(s);
    }
    for (int i = 0; i < s->audit->count; i++)
        any |= !s->audit->rows[i].passed_over;
    cvy_entry unused;
    if (!any && (s->audit->count > 0 || cvy_choose(&s->query, &unused, why) == CONVOY_OK))
        cvy_explain(why, "every candidate backed out while it was prepared");
    return any ? CONVOY_OK : CONVOY_ERROR_DECLINED;
}

static bool serve(cli_worker *worker, void *argument)
{
    cli_auditor *auditor = argument;
    cli_audit *audit = worker->job;
    const cli_options *options = auditor->options;
    if (!auditor->context && (audit->fatal = cli_open_context(options, &auditor->context)))
        return false;
    sitting s = {auditor, audit,
                 .query = {auditor->context, &audit->problem, options->plan,
                           options->all ? CVY_EVERY : CVY_LIKELY}};
    if (*audit->only)
        s.query.options.solver = audit->only;
    audit->status = cvy_survey_create(&s.query, &s.survey, &audit->why);
    if (audit->status == CONVOY_OK)
        audit->status = list_rows(&s, &audit->why);
    if (audit->status == CONVOY_OK)
        audit->status = audit_rows(&s, &audit->why);
    drop_trial(&s);
    for (int i = 0; s.plans && i < audit->count; i++) {
        turn_to(&s, i);
        convoy_plan_destroy(s.plans[i]);
    }
    free((void *)s.plans);
    cvy_survey_destroy(&s.survey);
    audit->finished = !s.tainted;
    return !s.tainted && audit->status != CONVOY_ERROR_DEVICE;
}

/* ----------------------------------------------------------------------------- in the parent */

convoy_status cli_auditor_open(cli_auditor *auditor, const cli_options *options, cvy_reason *why)
{
    *auditor = (cli_auditor){options, .worker = {.serve = serve, .argument = auditor}};
    return cli_worker_open(&auditor->worker, sizeof(cli_audit), why);
}

void cli_auditor_close(cli_auditor *auditor)
{
    cli_worker_close(&auditor->worker);
}

static double timeout_for(const cli_options *options, const convoy_problem *normal)
{
    cvy_problem lowered;
    cvy_lower(normal, &lowered);
    return options->timeout > 0
               ? options->timeout
               : USUAL_TIMEOUT_SECONDS + cvy_operations(&lowered) / SLOWEST_OPERATIONS_PER_SECOND;
}

/* A death between candidates is put down to the solvers as a whole, and ends the problem. */
static void record_death(const cli_options *options, cli_audit *audit, const cvy_reason *how)
{
    const bool between = audit->current < 0 || audit->rows[audit->current].died;
    audit->count -= between && audit->count == CLI_MAX_AUDITED;
    cli_audited *row = &audit->rows[between ? audit->count++ : audit->current];
    if (between) {
        *row = (cli_audited){.findings.failed = true, .seconds = NAN};
        snprintf(row->name, sizeof row->name, "%s",
                 *audit->only           ? audit->only
                 : options->plan.solver ? options->plan.solver
                                        : "planner");
        cvy_explain(&row->findings.failure, "outside any one candidate: %s", how->text);
    } else {
        cvy_findings_fail(&row->findings, (cvy_data_kind)(row->kinds_done % CVY_DATA_KINDS),
                          how->text);
    }
    row->died = true;
    row->findings.error_over_bound = INFINITY;
    audit->finished = between;
}

cli_audit *cli_audit_problem(cli_auditor *auditor, const convoy_problem *normal, const char *only)
{
    cli_audit *audit = auditor->worker.job;
    memset(audit, 0, offsetof(cli_audit, rows));
    audit->problem = *normal;
    snprintf(audit->only, sizeof audit->only, "%s", only ? only : "");
    while (!audit->finished && !audit->fatal && audit->status == CONVOY_OK) {
        cvy_reason how;
        audit->current = -1;
        const convoy_status status =
            cli_worker_call(&auditor->worker, timeout_for(auditor->options, normal), &how);
        if (status == CONVOY_ERROR_DEVICE)
            record_death(auditor->options, audit, &how);
        else
            audit->fatal = status ? cli_fail(status, &how) : audit->fatal;
    }
    return audit;
}
