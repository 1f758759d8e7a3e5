/* Audits the candidates of one problem in a worker process. */
#ifndef CVY_CLI_AUDITOR_H
#define CVY_CLI_AUDITOR_H

#include "check/audit.h"
#include "cli/cli.h"
#include "cli/worker.h"

enum { CLI_MAX_AUDITED = 8192 };

typedef struct cli_audited {
    char name[CONVOY_SOLVER_NAME_SIZE];
    cvy_findings findings;
    bool passed_over; /* it is not its solver's favourite, or it backed out */
    bool no_memory;   /* and so was skipped; findings.failure says for what */
    bool died;        /* it crashed or hung */
    int kinds_done;
    double seconds; /* NaN where it was not timed */
    size_t workspace_bytes;
} cli_audited;

typedef struct cli_audit {
    convoy_problem problem;
    char only[CONVOY_SOLVER_NAME_SIZE]; /* a candidate's whole name, or empty */
    cli_exit fatal;                     /* the worker has said why it cannot go on */
    convoy_status status;
    cvy_reason why;
    bool finished;
    int count, current; /* the candidate at work, or -1 */
    cli_audited rows[CLI_MAX_AUDITED];
} cli_audit;

typedef struct cli_auditor {
    const cli_options *options;
    cli_worker worker;
    convoy_context *context; /* in the worker alone */
} cli_auditor;

convoy_status cli_auditor_open(cli_auditor *auditor, const cli_options *options, cvy_reason *why);
void cli_auditor_close(cli_auditor *auditor);

/* The result lasts until the next call. `only` may be NULL. */
cli_audit *cli_audit_problem(cli_auditor *auditor, const convoy_problem *normal, const char *only);

#endif
