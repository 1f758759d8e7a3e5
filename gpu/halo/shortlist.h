/* Keeps the tilings that the solver offers. */
#ifndef CVY_GPU_HALO_SHORTLIST_H
#define CVY_GPU_HALO_SHORTLIST_H

#include "core/solver.h"
#include "gpu/halo/tiling.h"

enum { CVY_HALO_SHORTLIST = 64 };

/* Gives the number of choices, all different. Each breadth includes the narrower ones. */
int cvy_halo_shortlist(const cvy_halo_layer *layer, const cvy_gpu *gpu, cvy_breadth breadth,
                       bool invariant, cvy_halo_choice choices[CVY_HALO_SHORTLIST]);

/* Whether a thorough search meets this choice, and finds that it works. */
bool cvy_halo_would_try(const cvy_halo_layer *layer, const cvy_gpu *gpu,
                        const cvy_halo_choice *choice);

#endif
