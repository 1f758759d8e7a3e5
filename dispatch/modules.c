/* Finds modules in CONVOY_MODULE_PATH, else beside the library, else where they were installed. */
#include "dispatch/modules.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const names[CVY_MODULE_COUNT] = {"cuda", "cudnn", "onednn"};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    const cvy_module *table;
    char version[128];
} loaded[CVY_MODULE_COUNT];

const char *cvy_module_name(cvy_module_id id)
{
    return names[id];
}

/* The folder of the library, or of the program that it is linked into. */
static bool own_folder(char folder[PATH_MAX])
{
    Dl_info info;
    struct link_map *map;
    if (!dladdr1(names, &info, (void **)&map, RTLD_DL_LINKMAP) ||
        !realpath(*map->l_name ? map->l_name : "/proc/self/exe", folder))
        return false;
    *strrchr(folder, '/') = '\0';
    return true;
}

static bool exists(char path[PATH_MAX], const char *folder, int length, const char *below,
                   const char *name)
{
    return snprintf(path, PATH_MAX, "%.*s%s/convoy_%s.so", length, folder, below, name) <
               PATH_MAX &&
           access(path, F_OK) == 0;
}

static bool find(const char *name, char path[PATH_MAX], cvy_reason *why)
{
    const char *list = secure_getenv("CONVOY_MODULE_PATH");
    if (list && *list) {
        for (const char *at = list; *(at += strspn(at, ":")); at += strcspn(at, ":"))
            if (exists(path, at, (int)strcspn(at, ":"), "", name))
                return true;
        return cvy_decline(why, "convoy_%s.so is not in CONVOY_MODULE_PATH (%s)", name, list);
    }
    /* As installed, from lib/ and from bin/; then as built. */
    static const char *const places[] = {"/convoy", "/../lib/convoy", "", "/.libs", NULL};
    char folder[PATH_MAX];
    if (own_folder(folder))
        for (const char *const *place = places; *place; place++)
            if (exists(path, folder, PATH_MAX, *place, name))
                return true;
    return exists(path, CVY_MODULE_DIR, PATH_MAX, "", name) ||
           cvy_decline(why,
                       "convoy_%s.so was not built, or is neither beside the library nor in %s",
                       name, CVY_MODULE_DIR);
}

static bool open_module(cvy_module_id id, cvy_reason *why)
{
    char path[PATH_MAX];
    if (!find(names[id], path, why))
        return false;
    /* Vendor libraries leave threads and exit handlers behind, so nothing is ever unloaded. */
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return cvy_decline(why, "cannot load the %s module: %s", names[id], dlerror());
    const cvy_module *table = dlsym(handle, CVY_MODULE_SYMBOL);
    if (!table)
        return cvy_decline(why, "%s is not a Convoy module", path);
    if (table->abi != CVY_MODULE_ABI || strcmp(table->package_version, PACKAGE_VERSION) != 0)
        return cvy_decline(why, "%s belongs to another build than this Convoy %s", path,
                           PACKAGE_VERSION);
    if (id == CVY_MODULE_CUDA ? !table->ops
                              : !table->solver || strcmp(table->solver->name, names[id]) != 0)
        return cvy_decline(why, "%s is another module than the %s one", path, names[id]);
    if (table->open(loaded[id].version, sizeof loaded[id].version, why) != CONVOY_OK)
        return false;
    loaded[id].table = table;
    return true;
}

/* A failure is not remembered: it may have been a passing lack of memory. */
const cvy_module *cvy_module_load(cvy_module_id id, cvy_reason *why)
{
    pthread_mutex_lock(&lock);
    const cvy_module *table = loaded[id].table || open_module(id, why) ? loaded[id].table : NULL;
    pthread_mutex_unlock(&lock);
    return table;
}

const char *cvy_module_version(cvy_module_id id)
{
    cvy_reason why;
    return cvy_module_load(id, &why) ? loaded[id].version : "";
}
