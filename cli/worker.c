/* One byte down a pipe starts a job, and one byte back ends it. */
#include "cli/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cpu/device.h"

enum { POLL_MILLISECONDS = 50 };

struct cli_pulse {
    _Alignas(64) _Atomic unsigned beats;
};

static convoy_status system_error(const char *doing, cvy_reason *why)
{
    return cvy_fail(why, CONVOY_ERROR_IO, "cannot %s: %s", doing, strerror(errno));
}

convoy_status cli_worker_open(cli_worker *worker, size_t job_bytes, cvy_reason *why)
{
    worker->bytes = sizeof *worker->pulse + job_bytes;
    void *shared =
        mmap(NULL, worker->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return cvy_no_memory(why, "a worker");
    worker->pulse = shared;
    worker->job = worker->pulse + 1;
    /* An ignored SIGCHLD, which is inherited, would discard the child's status. */
    signal(SIGCHLD, SIG_DFL);
    return CONVOY_OK;
}

void cli_worker_beat(cli_worker *worker)
{
    worker->pulse->beats++;
}

static _Noreturn void serve(cli_worker *worker, int replies)
{
    char goes_on = 1;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(worker->requests[1]);
    while (goes_on && read(worker->requests[0], &goes_on, 1) == 1) {
        goes_on = (char)worker->serve(worker, worker->argument);
        fflush(stdout);
        if (write(replies, &goes_on, 1) != 1)
            break;
    }
    _exit(0);
}

static void close_pipe(const int ends[2])
{
    close(ends[0]);
    close(ends[1]);
}

/* The parent keeps both ends of the requests, so that writing never raises SIGPIPE. */
static convoy_status start(cli_worker *worker, cvy_reason *why)
{
    int replies[2];
    if (pipe2(worker->requests, O_CLOEXEC) != 0)
        return system_error("make a pipe", why);
    convoy_status status = pipe2(replies, O_CLOEXEC) ? system_error("make a pipe", why) : CONVOY_OK;
    fflush(NULL);
    const pid_t child = status == CONVOY_OK ? fork() : -1;
    if (child == 0)
        serve(worker, replies[1]);
    if (child > 0) {
        worker->child = child;
        worker->replies = replies[0];
        close(replies[1]);
        return CONVOY_OK;
    }
    if (status == CONVOY_OK) {
        status = system_error("start a process", why);
        close_pipe(replies);
    }
    close_pipe(worker->requests);
    return status;
}

/* Gives the child's wait status. */
static int stop(cli_worker *worker, bool by_force)
{
    int status = 0;
    if (by_force)
        kill(worker->child, SIGKILL);
    close_pipe(worker->requests);
    while (waitpid(worker->child, &status, 0) < 0 && errno == EINTR) {
    }
    close(worker->replies);
    worker->child = 0;
    return status;
}

void cli_worker_close(cli_worker *worker)
{
    if (worker->child)
        stop(worker, false);
    if (worker->pulse)
        munmap(worker->pulse, worker->bytes);
}

static bool replies_in_time(const cli_worker *worker, double timeout)
{
    struct pollfd reply = {worker->replies, POLLIN, 0};
    unsigned beats = worker->pulse->beats;
    for (double since = cvy_now(); poll(&reply, 1, POLL_MILLISECONDS) <= 0;) {
        if (worker->pulse->beats != beats) {
            beats = worker->pulse->beats;
            since = cvy_now();
        }
        if (cvy_now() - since > timeout)
            return false;
    }
    return true;
}

convoy_status cli_worker_call(cli_worker *worker, double timeout, cvy_reason *why)
{
    char goes_on = 1;
    const convoy_status status = worker->child ? CONVOY_OK : start(worker, why);
    if (status != CONVOY_OK)
        return status;
    if (write(worker->requests[1], &goes_on, 1) != 1)
        return system_error("reach a worker", why);
    if (!replies_in_time(worker, timeout)) {
        stop(worker, true);
        return cvy_fail(why, CONVOY_ERROR_DEVICE, "hung: no progress in %.3g s", timeout);
    }
    if (read(worker->replies, &goes_on, 1) == 1) {
        if (!goes_on)
            stop(worker, false);
        return CONVOY_OK;
    }
    const int ending = stop(worker, false);
    return WIFSIGNALED(ending)
               ? cvy_fail(why, CONVOY_ERROR_DEVICE, "crashed: %s", strsignal(WTERMSIG(ending)))
               : cvy_fail(why, CONVOY_ERROR_DEVICE, "crashed: exit status %d", WEXITSTATUS(ending));
}
