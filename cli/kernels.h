/* Shows a plan's GPU kernels with their occupancy. */
#ifndef CVY_CLI_KERNELS_H
#define CVY_CLI_KERNELS_H

#include <jansson.h>

#include "core/solver.h"

/* A table headed by `title`; nothing where there are no kernels. */
void cli_print_kernels(const char *title, const cvy_gpu *gpu, const cvy_description *description);

json_t *cli_kernels_json(const cvy_gpu *gpu, const cvy_description *description);

#endif
