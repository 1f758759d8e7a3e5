/* Reads the settings of cgroup v2, or their counterparts in v1. */
#include "dispatch/quota.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/units.h"

/* What one group allows, or 0 for no limit. */
typedef double (*folder_reader)(const char *folder);

bool cvy_read_first_line(const char *path, char *line, int capacity)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    const bool read = fgets(line, capacity, file) != NULL;
    fclose(file);
    if (read)
        line[strcspn(line, "\n")] = '\0';
    return read;
}

static bool read_setting(const char *folder, const char *name, char *line, int capacity)
{
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path &&
           cvy_read_first_line(path, line, capacity);
}

/* No limit is written "max" in v2 and -1 in v1. */
static double folder_cores(const char *folder)
{
    char quota[64], period[64];
    const char *period_text = period;
    if (read_setting(folder, "cpu.max", quota, sizeof quota))
        period_text = quota + strcspn(quota, " ");
    else if (!read_setting(folder, "cpu.cfs_quota_us", quota, sizeof quota) ||
             !read_setting(folder, "cpu.cfs_period_us", period, sizeof period))
        return 0;
    const long long allowed = strtoll(quota, NULL, 10), every = strtoll(period_text, NULL, 10);
    return allowed > 0 && every > 0 ? (double)allowed / (double)every : 0;
}

static double folder_bytes(const char *folder)
{
    char limit[64];
    return read_setting(folder, "memory.max", limit, sizeof limit) ||
                   read_setting(folder, "memory.limit_in_bytes", limit, sizeof limit)
               ? (double)strtoull(limit, NULL, 10)
               : 0;
}

static double tighter(double a, double b)
{
    return a > 0 && (b == 0 || a < b) ? a : b;
}

/* A container sees its own group at the top of the mount, so the walk goes all the way up. */
static double group_quota(const char *root, const char *controllers, const char *group,
                          folder_reader allowed)
{
    char folder[PATH_MAX];
    const int top = snprintf(NULL, 0, "%s/sys/fs/cgroup/%s", root, controllers);
    snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s/", root, controllers, group);
    double quota = 0;
    for (char *slash; (slash = strrchr(folder, '/')) && slash - folder >= top;) {
        *slash = '\0';
        quota = tighter(quota, allowed(folder));
    }
    return quota;
}

static double tightest_quota(const char *root, const char *controller, folder_reader allowed)
{
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *groups = fopen(line, "re");
    if (!groups)
        return 0;
    double quota = 0;
    while (fgets(line, sizeof line, groups)) { /* id:controllers:path */
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (group && (!*controllers || strstr(controllers, controller)))
            quota = tighter(quota, group_quota(root, controllers, group, allowed));
    }
    fclose(groups);
    return quota;
}

double cvy_cpu_quota(const char *root)
{
    return tightest_quota(root, "cpu", folder_cores);
}

/* Less the pages of files, which the kernel can take back. */
static double pages_in_use(const char *root)
{
    char folder[PATH_MAX], line[128], *rest = NULL;
    snprintf(folder, sizeof folder, "%s/proc/self", root);
    if (!read_setting(folder, "statm", line, sizeof line))
        return 0;
    const long long resident = strtoll(line + strcspn(line, " "), &rest, 10);
    return (double)(resident - strtoll(rest, NULL, 10));
}

convoy_status cvy_require_memory(const char *root, double bytes, cvy_reason *why)
{
    const double page = (double)sysconf(_SC_PAGESIZE);
    const double installed = (double)sysconf(_SC_PHYS_PAGES) * page;
    const double limit = tighter(tightest_quota(root, "memory", folder_bytes), installed);
    const double left = limit - pages_in_use(root) * page;
    if (bytes > left)
        return cvy_fail(why, CONVOY_ERROR_MEMORY,
                        "out of memory: the tensors take %s, and this process has %s left",
                        cvy_bytes_text(bytes).text, cvy_bytes_text(left > 0 ? left : 0).text);
    return CONVOY_OK;
}
