/* What oneDNN keeps for the whole process: its engine, its instruction set and its threads. */
#ifndef CVY_CPU_ONEDNN_LIBRARY_H
#define CVY_CPU_ONEDNN_LIBRARY_H

#include "core/error.h"
#include "cpu/onednn/api.h"

convoy_status cvy_dnnl_open(char *version, size_t capacity, cvy_reason *why);

/* oneDNN's instruction set can be capped once, so the first call settles it. Later ones decline if
 * they need a lower cap. */
bool cvy_dnnl_engine(convoy_isa isa, dnnl_engine_t *engine, cvy_reason *why);

/* Sets the threads for this thread's calls to oneDNN, and returns what to restore. */
int cvy_dnnl_swap_threads(int threads);

/* oneDNN's choice of layout for the weights changes with the input's size. These remember, for as
 * long as the module is loaded, which layout a weight format stands for. */
typedef struct cvy_dnnl_packing {
    uint64_t format;
    cvy_dnnl_md md;
    bool lifted, winograd;
    struct cvy_dnnl_packing *next;
} cvy_dnnl_packing;

dnnl_status_t cvy_dnnl_remember(uint64_t format, cvy_dnnl_md_ref md, bool lifted, bool winograd);
const cvy_dnnl_packing *cvy_dnnl_recall(uint64_t format);

#endif
