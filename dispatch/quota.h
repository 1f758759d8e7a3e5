/* The quotas of the process's control group, which hwloc does not see. */
#ifndef CVY_DISPATCH_QUOTA_H
#define CVY_DISPATCH_QUOTA_H

#include <stdbool.h>

#include "core/error.h"

/* The tightest quota, in cores, of the group and its ancestors; 0 for none. `root` goes before
 * /proc and /sys. */
double cvy_cpu_quota(const char *root);

/* Refuses tensors that would take the process past the machine's memory or the group's limit. An
 * allocation would not: Linux grants more than it has, and kills the process that then uses it. */
convoy_status cvy_require_memory(const char *root, double bytes, cvy_reason *why);

/* Reads a one-line file of the kernel's, without the newline. */
bool cvy_read_first_line(const char *path, char *line, int capacity);

#endif
