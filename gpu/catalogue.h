/* What is known of GPUs without asking one: rates by compute capability, and some whole cards. */
#ifndef CVY_GPU_CATALOGUE_H
#define CVY_GPU_CATALOGUE_H

#include "core/error.h"
#include "core/machine.h"

/* Fills in the nominal flops from the capability, the multiprocessors and the clock. */
void cvy_gpu_rate(cvy_gpu *gpu);

/* A described GPU, rated. Case, spaces and dashes do not count, and a name may lack its leading
 * words: "tx2", "1080-ti". The driver's name for it serves too. The reason for an unknown name
 * lists the known ones. */
convoy_status cvy_gpu_named(const char *name, cvy_gpu *gpu, cvy_reason *why);

/* The names of the described GPUs; NULL past the last. */
const char *cvy_gpu_name(int index);

#endif
