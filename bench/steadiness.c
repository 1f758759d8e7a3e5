/* A shared core can slow every sample alike, which their spread does not show. Linux records it. */
#include "bench/steadiness.h"

#include <dirent.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/device.h"
#include "dispatch/quota.h"

/* One rival on the same core makes a thread wait half of the time. */
#define MOST_WAITING 0.2
#define MOST_SPREAD 0.25

bool cvy_is_steady(cvy_disturbance disturbance)
{
    return disturbance.waiting <= MOST_WAITING && disturbance.spread <= MOST_SPREAD;
}

/* schedstat holds the nanoseconds on a core, and then those in its queue. */
void cvy_waits_read(cvy_waits *waits)
{
    DIR *tasks = opendir("/proc/self/task");
    waits->count = 0;
    for (const struct dirent *task;
         tasks && waits->count < CVY_WATCHED_THREADS && (task = readdir(tasks));) {
        char path[64], line[96];
        const long thread = strtol(task->d_name, NULL, 10);
        snprintf(path, sizeof path, "/proc/self/task/%ld/schedstat", thread);
        if (cvy_read_first_line(path, line, sizeof line))
            waits->threads[waits->count++] =
                (struct cvy_wait){thread, 1e-9 * strtod(line + strcspn(line, " "), NULL)};
    }
    if (tasks)
        closedir(tasks);
    waits->when = cvy_now();
}

double cvy_waiting_since(const cvy_waits *before)
{
    cvy_waits now;
    double most = 0;
    cvy_waits_read(&now);
    for (const struct cvy_wait *a = now.threads; a < now.threads + now.count; a++) {
        double seconds = a->seconds;
        for (const struct cvy_wait *b = before->threads; b < before->threads + before->count; b++)
            seconds -= b->thread == a->thread ? b->seconds : 0;
        most = fmax(most, seconds);
    }
    return fmin(1, most / (now.when - before->when));
}
