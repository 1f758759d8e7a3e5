/* How the halo kernel's packers divide their work. */
#ifndef CVY_GPU_HALO_KERNELS_PACK_H
#define CVY_GPU_HALO_KERNELS_PACK_H

#include "gpu/halo/kernels/parameters.h"

enum {
    CVY_HALO_MOST_PACK_THREADS = 1024,
    CVY_HALO_SCALE_CHANNELS = 4, /* input channels of a block that finds their scales */
    CVY_HALO_MOST_PACK_ROWS = 8  /* output channels of a block that packs */
};

/* An output channel has `count` chunks of 16 bytes: taps, by halves of channel steps, by phases. */
typedef struct cvy_halo_chunks {
    cvy_halo_pack_parameter pack;
    cvy_divider taps, halves, group_blocks;
    int count, row_bits; /* the latter: a block has 2^row_bits output channels */
} cvy_halo_chunks;

#endif
