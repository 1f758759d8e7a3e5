/* What oneDNN keeps for the whole process. */
#include "cpu/onednn/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "cpu/isa.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static dnnl_engine_t shared_engine;
static cvy_dnnl_packing *packings;
static int (*get_threads)(void);
static void (*set_threads)(int);

convoy_status cvy_dnnl_open(char *version, size_t capacity, cvy_reason *why)
{
    const dnnl_version_t *v = dnnl_version();
    if (v->major != DNNL_VERSION_MAJOR)
        return cvy_fail(why, CONVOY_ERROR_DEVICE, "built for oneDNN %d, but version %d was loaded",
                        DNNL_VERSION_MAJOR, v->major);
    /* By name, to reach the OpenMP runtime that oneDNN is bound to, whichever built this file. */
    if (v->cpu_runtime == DNNL_RUNTIME_OMP) {
        get_threads = (int (*)(void))dlsym(RTLD_DEFAULT, "omp_get_max_threads");
        set_threads = (void (*)(int))dlsym(RTLD_DEFAULT, "omp_set_num_threads");
    }
    if (v->cpu_runtime != DNNL_RUNTIME_SEQ && !(get_threads && set_threads))
        return cvy_fail(why, CONVOY_ERROR_DEVICE,
                        "this oneDNN uses %s, so its threads cannot be set; it needs OpenMP",
                        dnnl_runtime2str(v->cpu_runtime));
    snprintf(version, capacity, "oneDNN %d.%d.%d", v->major, v->minor, v->patch);
    return CONVOY_OK;
}

int cvy_dnnl_swap_threads(int threads)
{
    const int before = get_threads ? get_threads() : threads;
    if (before != threads)
        set_threads(threads);
    return before;
}

bool cvy_dnnl_engine(convoy_isa isa, dnnl_engine_t *engine, cvy_reason *why)
{
    const bool capped = isa < cvy_best_isa();
    const dnnl_cpu_isa_t cap = isa == CONVOY_ISA_AVX2 ? dnnl_cpu_isa_avx2 : dnnl_cpu_isa_sse41;
    dnnl_status_t status = dnnl_success;
    pthread_mutex_lock(&lock);
    if (!shared_engine) {
        if (capped)
            dnnl_set_max_cpu_isa(cap); /* whether it took effect shows below */
        status = dnnl_engine_create(&shared_engine, dnnl_cpu, 0);
    }
    *engine = shared_engine;
    pthread_mutex_unlock(&lock);
    if (status != dnnl_success)
        return cvy_decline(why, "oneDNN has no CPU engine: %s", dnnl_status2str(status));
    const dnnl_cpu_isa_t in_use = dnnl_get_effective_cpu_isa();
    if (capped && (in_use & ~cap))
        return cvy_decline(why, "oneDNN already uses %s in this process, and cannot drop to %s",
                           dnnl_cpu_isa2str(in_use), dnnl_cpu_isa2str(cap));
    return true;
}

const cvy_dnnl_packing *cvy_dnnl_recall(uint64_t format)
{
    pthread_mutex_lock(&lock);
    const cvy_dnnl_packing *packing = packings;
    pthread_mutex_unlock(&lock);
    while (packing && packing->format != format)
        packing = packing->next;
    return packing;
}

dnnl_status_t cvy_dnnl_remember(uint64_t format, cvy_dnnl_md_ref md, bool lifted, bool winograd)
{
    if (cvy_dnnl_recall(format))
        return dnnl_success;
    cvy_dnnl_packing *packing = malloc(sizeof *packing);
    if (!packing)
        return dnnl_out_of_memory;
    *packing = (cvy_dnnl_packing){.format = format, .lifted = lifted, .winograd = winograd};
    const dnnl_status_t status = cvy_dnnl_md_clone(&packing->md, md);
    if (status != dnnl_success) {
        free(packing);
        return status;
    }
    pthread_mutex_lock(&lock);
    packing->next = packings;
    packings = packing;
    pthread_mutex_unlock(&lock);
    return dnnl_success;
}
