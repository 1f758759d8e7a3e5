/* A child process that does jobs, so that its crash or hang ends one job and not the program. */
#ifndef CVY_CLI_WORKER_H
#define CVY_CLI_WORKER_H

#include <sys/types.h>

#include "core/error.h"

/* The parent must not have used threads or a GPU, since the child is forked from it. */
typedef struct cli_worker {
    void *job; /* memory that both share; it starts zeroed */
    /* Runs in the child for each job. It gives false to have a fresh child do the next. */
    bool (*serve)(struct cli_worker *worker, void *argument);
    void *argument;
    struct cli_pulse *pulse;
    size_t bytes;
    pid_t child;
    int requests[2], replies;
} cli_worker;

convoy_status cli_worker_open(cli_worker *worker, size_t job_bytes, cvy_reason *why);
void cli_worker_close(cli_worker *worker);

/* Has the job done. CONVOY_ERROR_DEVICE, with what happened, where the child died or let `timeout`
 * seconds pass without a beat. */
convoy_status cli_worker_call(cli_worker *worker, double timeout, cvy_reason *why);

/* The child's sign of progress. */
void cli_worker_beat(cli_worker *worker);

#endif
