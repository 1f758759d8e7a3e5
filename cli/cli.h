/* What the commands of the convoy program share: options, inputs and exit statuses. */
#ifndef CVY_CLI_CLI_H
#define CVY_CLI_CLI_H

#include "dispatch/plan.h"
#include "formats/problems.h"
#include "ref/operands.h"

typedef enum cli_exit {
    CLI_FINE,
    CLI_WRONG,      /* a result is wrong */
    CLI_BAD_INPUT,  /* or nothing to do */
    CLI_UNAVAILABLE /* the device is, or every solver declined */
} cli_exit;

/* A field for each flag; zero where it was not given. */
typedef struct cli_options {
    convoy_context_options context; /* --device --threads --isa */
    convoy_plan_options plan;       /* --solver --allow-vendors --workspace-cap --batch-invariant */
    const char *set, *only, *tuning, *gpu, *op;
    const char *files[CVY_OPERANDS]; /* --x --w --dy and the other operands */
    const char *output, *html, *junit;
    int32_t json, all, measure, no_vendor, no_verify;
    int64_t random, seed, block, registers;
    size_t shared;
    double budget, timeout;
    char **arguments;
    int argument_count;
} cli_options;

typedef struct cli_command {
    const char *name, *arguments, *summary;
    const char *details; /* for --help; ends with a newline */
    const char *flags;   /* the names that it takes, separated by spaces */
    cli_exit (*run)(const cli_options *options);
} cli_command;

#define CLI_PLAN_FLAGS "device threads isa solver allow-vendors workspace-cap tuning "
#define CLI_OPERAND_FLAGS                                                                          \
    "x w dy scale bias residual slope pre-scale pre-bias sum-bias statistics dbias "
#define CLI_PROBLEM_FLAGS "set only op json "

/* Prints "convoy: ..." on standard error, and gives the exit status that goes with `status`. */
cli_exit cli_fail(convoy_status status, const cvy_reason *why);
cli_exit cli_bad_usage(const char *format, ...) CVY_PRINTF(1);
void cli_note(const char *format, ...) CVY_PRINTF(1);

/* The status of a whole run from those of its rows: a wrong result outranks the rest. */
cli_exit cli_worse(cli_exit a, cli_exit b);

/* Adds a tuning file's entries. A refusal names the file. */
convoy_status cli_read_tuning(const char *path, cvy_tuning *tuning, cvy_reason *why);

/* These print their own errors. The context has the tuning file and the described GPU. */
cli_exit cli_open_context(const cli_options *options, convoy_context **context);

/* The arguments as files or quoted problems, after --set and --only. An empty list is an error. */
cli_exit cli_read_problems(const cli_options *options, cvy_problem_list *list);

/* A context and the problems, for a command that goes through a list. */
typedef struct cli_batch {
    const cli_options *options;
    convoy_context *context;
    cvy_problem_list list;
} cli_batch;

/* Opens both, calls `work`, and closes them. */
cli_exit cli_with_batch(const cli_options *options, cli_exit (*work)(const cli_batch *batch));

cvy_query cli_query(const cli_batch *batch, const convoy_problem *normal);

/* cli_fail() for one problem of several: the message starts with its label. */
cli_exit cli_fail_problem(const convoy_problem *normal, convoy_status status, cvy_reason *why);

#endif
