/* Walks over the tilings that are worth an estimate. */
#ifndef CVY_GPU_HALO_SEARCH_H
#define CVY_GPU_HALO_SEARCH_H

#include "gpu/halo/tiling.h"

typedef struct cvy_halo_search cvy_halo_search;

struct cvy_halo_search {
    const cvy_halo_layer *layer;
    const cvy_gpu *gpu;
    bool invariant;
    bool thorough; /* otherwise it skips what is unlikely to have the lowest estimate */
    void (*found)(cvy_halo_search *search, const cvy_halo_tiling *tiling, double seconds);
    const cvy_halo_choice *only; /* unless NULL, a thorough search skips all others */
};

void cvy_halo_explore(cvy_halo_search *search);

#endif
