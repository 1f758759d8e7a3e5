/* convoy verify: audits solvers and vendors, and reports what it finds. */
#include <inttypes.h>
#include <stdlib.h>

#include "check/generate.h"
#include "check/shrink.h"
#include "cli/auditor.h"
#include "cli/print.h"
#include "core/text.h"
#include "core/units.h"
#include "cpu/device.h"
#include "formats/junit.h"

#define SHRINK_SECONDS 10.0

/* A broken solver fails again and again in the same way. */
enum { MOST_SHRINKS = 10, RESULT_COLUMNS = 8 };

typedef struct {
    const cli_options *options;
    cli_auditor auditor;
    cvy_junit junit;
    cli_column columns[RESULT_COLUMNS + 1];
    int checked, wrong, skipped, declined, varying, losing_nan, shrinks;
} session;

/* One candidate on one problem, ready to print. */
typedef struct {
    const convoy_problem *problem;
    const cli_audited *row;
    cvy_reason notes;
    cvy_problem_text shrunk; /* may be empty */
} result;

/* --------------------------------------------------------------------------------- shrinking */

typedef struct {
    cli_auditor *auditor;
    const cli_audited *row;
    double deadline;
} reproduction;

static bool fails_alike(void *argument, const convoy_problem *normal)
{
    const reproduction *r = argument;
    if (cvy_now() > r->deadline)
        return false;
    const cli_audit *audit = cli_audit_problem(r->auditor, normal, r->row->name);
    for (const cli_audited *row = audit->rows; row < audit->rows + audit->count; row++)
        if (row->findings.failed && row->died == r->row->died)
            return true;
    return false;
}

static cvy_problem_text shrink(session *s, const convoy_problem *p, const cli_audited *row)
{
    reproduction r = {&s->auditor, row, cvy_now() + SHRINK_SECONDS};
    const convoy_problem small = cvy_shrink(p, fails_alike, &r);
    return cvy_format(&small, false);
}

/* ---------------------------------------------------------------------------------- printing */

static cvy_reason notes_of(const cli_audited *row)
{
    const cvy_findings *f = &row->findings;
    cvy_reason notes = {""}, trimmed;
    if (row->no_memory)
        cvy_append(&notes, "; %s", f->failure.text);
    if (f->loses_nan)
        cvy_append(&notes, "; loses NaN, as documented");
    if (f->varies)
        cvy_append(&notes, "; bits vary from run to run");
    if (!f->failed && !row->no_memory && row->kinds_done < CVY_DATA_EVEN_KINDS)
        cvy_append(&notes, "; normal data only");
    cvy_explain(&trimmed, "%s", notes.text + (*notes.text ? 2 : 0));
    return trimmed;
}

static const char *verdict_of(const cli_audited *row)
{
    return row->died ? "DIED" : row->findings.failed ? "WRONG" : row->no_memory ? "skipped" : "ok";
}

static bool knows_precision(const cvy_findings *f)
{
    return f->effective_bits > 0;
}

static void print_row(const session *s, const result *r)
{
    const cli_audited *row = r->row;
    const cvy_findings *f = &row->findings;
    cvy_reason remarks;
    cvy_explain(&remarks, "%s%s%s", cvy_name_causes(f->causes).text,
                f->causes && *r->notes.text ? "; " : "", r->notes.text);
    const cli_cell precision =
        cli_format("%s %4.1f", cvy_width_name(f->precision), f->effective_bits);
    const cvy_quantity time = cvy_seconds_text(isfinite(row->seconds) ? row->seconds : 0);
    cli_table_row(s->columns, (const char *[RESULT_COLUMNS]){
                                  cli_label(r->problem).text, row->name, verdict_of(row),
                                  isfinite(row->seconds) ? time.text : "",
                                  cvy_bytes_text((double)row->workspace_bytes).text,
                                  knows_precision(f) ? precision.text : "",
                                  cli_format("%.3g", f->error_over_bound).text, remarks.text});
    if (f->failed)
        printf("    %s\n    %s\n", cvy_format(r->problem, false).text, f->failure.text);
    if (*r->shrunk.text)
        printf("    shrinks to: %s\n", r->shrunk.text);
}

static void print_json(const result *r)
{
    const cli_audited *row = r->row;
    const cvy_findings *f = &row->findings;
    json_t *causes = json_array();
    for (cvy_cause cause = 0; cause < CVY_CAUSE_COUNT; cause++)
        if (cvy_has_cause(f->causes, cause))
            json_array_append_new(causes, json_string(cvy_cause_name(cause)));
    cli_json_line(
        r->problem,
        json_pack("{ss sb so so so sI ss? so sb ss ss? ss?}", "solver", row->name, "ok", !f->failed,
                  "error_over_bound", cli_json_number(f->error_over_bound), "causes", causes,
                  "seconds", cli_json_number(row->seconds), "workspace_bytes",
                  (json_int_t)row->workspace_bytes, "precision",
                  knows_precision(f) ? cvy_width_name(f->precision) : NULL, "effective_bits",
                  cli_json_number(knows_precision(f) ? f->effective_bits : NAN), "deterministic",
                  !f->varies, "notes", r->notes.text, "finding", f->failed ? f->failure.text : NULL,
                  "shrunk", *r->shrunk.text ? r->shrunk.text : NULL));
}

static void add_case(session *s, const result *r)
{
    const cvy_findings *f = &r->row->findings;
    char details[3 * CONVOY_PROBLEM_TEXT_SIZE];
    snprintf(details, sizeof details, "problem: %s\ncauses: %s\nnotes: %s\n%s%s",
             cvy_format(r->problem, false).text, cvy_name_causes(f->causes).text, r->notes.text,
             *r->shrunk.text ? "shrinks to: " : "", r->shrunk.text);
    cvy_junit_add(&s->junit, &(cvy_junit_case){cli_label(r->problem).text, r->row->name,
                                               f->failed           ? CVY_JUNIT_FAILED
                                               : r->row->no_memory ? CVY_JUNIT_SKIPPED
                                                                   : CVY_JUNIT_PASSED,
                                               f->failure.text, details, r->row->seconds});
}

static void report_row(session *s, const convoy_problem *p, const cli_audited *row, bool shrinks)
{
    const cvy_findings *f = &row->findings;
    result r = {p, row, .notes = notes_of(row)};
    if (shrinks)
        r.shrunk = shrink(s, p, row);
    if (s->options->json && row->no_memory)
        cli_note("%s: skipped %s: %s", cli_label(p).text, row->name, f->failure.text);
    else if (s->options->json)
        print_json(&r);
    else if (f->failed || !s->options->random)
        print_row(s, &r);
    if (s->options->junit)
        add_case(s, &r);
    s->checked += !row->no_memory;
    s->skipped += row->no_memory;
    s->wrong += f->failed;
    s->varying += f->varies;
    s->losing_nan += f->loses_nan;
}

static void print_summary(const session *s, int problems)
{
    const struct {
        int count;
        const char *what;
    } extras[] = {{s->declined, "problems declined"},
                  {s->skipped, "results skipped for lack of memory"},
                  {s->losing_nan, "results lose NaN"},
                  {s->varying, "results vary from run to run"}};
    printf("%d problems, %d results checked, %d wrong", problems, s->checked, s->wrong);
    for (size_t i = 0; i < sizeof extras / sizeof *extras; i++)
        if (extras[i].count)
            printf("; %d %s", extras[i].count, extras[i].what);
    putchar('\n');
}

/* ------------------------------------------------------------------------------- the command */

static cli_exit report_refusal(session *s, const convoy_problem *p, cli_audit *audit)
{
    if (s->options->junit)
        cvy_junit_add(&s->junit, &(cvy_junit_case){cli_label(p).text, "any solver",
                                                   CVY_JUNIT_SKIPPED, audit->why.text, "", NAN});
    s->declined += audit->status == CONVOY_ERROR_DECLINED;
    if (audit->status == CONVOY_ERROR_DECLINED && s->options->random)
        return CLI_FINE;
    return cli_fail_problem(p, audit->status, &audit->why);
}

/* The rows are copied, since shrinking uses the auditor again. */
static cli_exit report_audit(session *s, const convoy_problem *p, cli_audit *audit)
{
    cli_exit status = audit->status ? report_refusal(s, p, audit) : CLI_FINE;
    const int count = audit->count;
    cli_audited *rows = calloc((size_t)count + 1, sizeof *rows);
    if (!rows)
        return cli_bad_usage("out of memory for the results");
    memcpy(rows, audit->rows, (size_t)count * sizeof *rows);
    for (const cli_audited *row = rows; row < rows + count; row++) {
        const bool failed = row->findings.failed;
        if (!failed && !row->no_memory && (row->passed_over || row->kinds_done == 0))
            continue;
        const bool first = failed && status != CLI_WRONG;
        report_row(s, p, row, first && s->options->random && s->shrinks++ < MOST_SHRINKS);
        status = cli_worse(status, failed ? CLI_WRONG : CLI_FINE);
    }
    free(rows);
    return status;
}

static cli_exit verify_list(session *s, const cvy_problem_list *list)
{
    cli_exit status = CLI_FINE;
    for (int i = 0; i < list->count; i++) {
        const convoy_problem *p = &list->problems[i];
        cli_progress(i, list->count, p);
        cli_audit *audit = cli_audit_problem(&s->auditor, p, NULL);
        if (audit->fatal || audit->status == CONVOY_ERROR_INVALID)
            return cli_worse(status, audit->fatal ? audit->fatal : report_refusal(s, p, audit));
        if (i == 0 && !s->options->json)
            cli_table_header(s->columns);
        status = cli_worse(status, report_audit(s, p, audit));
    }
    cli_progress_clear();
    if (!s->options->json)
        print_summary(s, list->count);
    if (s->checked == 0 && status == CLI_FINE)
        cli_note("no solver took any problem: %s", ((cli_audit *)s->auditor.worker.job)->why.text);
    return s->checked == 0 ? cli_worse(status, CLI_UNAVAILABLE) : status;
}

/* A pass in --set picks the problems that can have it. */
static cvy_draw draw_for(const char *set)
{
    convoy_problem before, after;
    cvy_reason unused;
    if (cvy_parse_partial("", set, &before, &unused) != CONVOY_OK)
        return CVY_DRAW_ANY;
    if (cvy_is_quantized(&before))
        return CVY_DRAW_QUANTIZED;
    if (cvy_parse_partial("pass=dx", set, &after, &unused) != CONVOY_OK ||
        before.pass != after.pass)
        return CVY_DRAW_ANY;
    return after.pass == CONVOY_PASS_DX   ? CVY_DRAW_DX
           : after.pass == CONVOY_PASS_DW ? CVY_DRAW_DW
                                          : CVY_DRAW_PLAIN;
}

/* Leaves out the problems that --set makes invalid. */
static cli_exit draw_problems(const cli_options *options, cvy_problem_list *list)
{
    cvy_reason why = {"none has a name that matches --only"};
    *list = (cvy_problem_list){.overrides = options->set, .only = options->only};
    if (options->argument_count > 0)
        return cli_bad_usage("give either problems or --random");
    if (options->random > CVY_MAX_PROBLEMS)
        return cli_bad_usage("--random takes at most %d", CVY_MAX_PROBLEMS);
    for (int64_t i = 0; i < options->random; i++) {
        const convoy_problem p =
            cvy_draw_problem(draw_for(options->set), (uint64_t)options->seed, i, 0);
        if (cvy_list_add(list, cvy_format(&p, true).text, &why) == CONVOY_ERROR_MEMORY)
            return cli_fail(CONVOY_ERROR_MEMORY, &why);
    }
    return list->count ? CLI_FINE : cli_bad_usage("no random problem is left: %s", why.text);
}

static cli_exit verify_with_report(const cli_options *options, const cvy_problem_list *list)
{
    session s = {options, .columns = {{"problem", -cli_label_width(list)},
                                      {"solver", -36},
                                      {"result", -7},
                                      {"time", 9},
                                      {"workspace", 9},
                                      {"precision", 9},
                                      {"error/bound", 11},
                                      {"causes and notes", -1}}};
    cvy_reason why;
    if (options->junit && cvy_junit_open(options->junit, &s.junit, &why) != CONVOY_OK)
        return cli_fail(CONVOY_ERROR_IO, &why);
    cli_exit status = cli_fail(cli_auditor_open(&s.auditor, options, &why), &why);
    if (status == CLI_FINE)
        status = verify_list(&s, list);
    cli_auditor_close(&s.auditor);
    if (options->junit && status != CLI_FINE && status != CLI_WRONG)
        cvy_junit_add(&s.junit,
                      &(cvy_junit_case){"convoy verify", "every problem is checked",
                                        CVY_JUNIT_ERROR, "see the standard error", "", NAN});
    if (options->junit)
        status =
            cli_worse(status, cli_fail(cvy_junit_close(&s.junit, "convoy verify", &why), &why));
    return status;
}

static cli_exit verify(const cli_options *options)
{
    cvy_problem_list list;
    cli_exit status =
        options->random ? draw_problems(options, &list) : cli_read_problems(options, &list);
    if (status == CLI_FINE)
        status = verify_with_report(options, &list);
    free(list.problems);
    return status;
}

const cli_command cli_verify_command = {
    "verify",
    "PROBLEMS",
    "check solvers and vendors against the reference",
    "Runs each accepting solver's favourite candidate on normal, positive, exact-integer and NaN\n"
    "data, and once more to see that its bits repeat. Convoy's own solvers also get masks, fill\n"
    "values, causal filters, HDR, a loud image, mixed units, large integers and extreme\n"
    "magnitudes. --solver onednn or cudnn with --all audits every implementation or engine.\n"
    "A crash or a hang is a finding, and the audit goes on.\n"
    "With --random the table has only the failures, each shrunk to a small problem.\n",
    CLI_PLAN_FLAGS CLI_PROBLEM_FLAGS "all random seed timeout junit",
    verify};
