/* How a tensor-core kernel divides a weight gradient, and the geometry that follows from that.
 *
 * A product has 64 rows and n columns. Each side consists of atoms of 8 to 64 channels. The atoms
 * of b are taps or further channels; those of a are shifts of a, which stand for further taps. */
#ifndef CVY_GPU_GRADIENT_TILING_H
#define CVY_GPU_GRADIENT_TILING_H

#include "gpu/gradient/kernels/product.h"

/* What all tilings of one plan share. */
typedef struct cvy_dw_setting {
    cvy_dw_layer layer;
    const cvy_gpu *gpu;
    bool wgmma;
    bool k_major; /* the matrix kernel: each row of a stage is a channel */
    int parts;    /* that stand for a value */
    size_t room;  /* bytes for the partial sums */
} cvy_dw_setting;

typedef struct cvy_dw_tiling {
    int16_t fold;                   /* the innermost axis's taps count as channels of b */
    int16_t width[CVY_DW_OPERANDS]; /* channels of an atom */
    int16_t groups;                 /* of an atom, on a product's diagonal; 0 for a part of one */
    int16_t axis[CVY_DW_OPERANDS];  /* whose taps the atoms are; 0 for channels of b, or one atom */
    int16_t atoms[CVY_DW_OPERANDS];
    /* A block has a product for each combination of these. With `groups`, b's channel blocks go
     * with a's. */
    int16_t channel_products[CVY_DW_OPERANDS], tap_products[CVY_DW_AXES];
    int16_t box[CVY_DW_AXES];
    int slices;
} cvy_dw_tiling;

/* A block's tap t on one axis is low + lows * (shift + shifts * high). */
typedef struct cvy_dw_taps_of_axis {
    int kernel, lows, shifts, highs, tiles;
    int last;            /* the largest tap that is an offset in b, and no shift of a */
    int shift;           /* positions between two shifts */
    int period, spacing; /* tap t + period meets what tap t meets `spacing` positions later */
} cvy_dw_taps_of_axis;

/* A transposed layer's dy is b, which a stage does not hold exactly once. */
static inline bool cvy_dw_fuses_bias(const cvy_dw_setting *setting)
{
    return setting->layer.bias && !setting->layer.transposed && !setting->k_major;
}

/* What does not depend on the box. */
typedef struct cvy_dw_products {
    int channels[CVY_DW_OPERANDS]; /* of a group, with the folded taps */
    int blocks[CVY_DW_OPERANDS], pitch[CVY_DW_OPERANDS], slots[CVY_DW_OPERANDS];
    int channel_tiles[CVY_DW_OPERANDS], group_tiles, tile_groups;
    cvy_dw_taps_of_axis taps[CVY_DW_AXES];
    int n, count, each;
    int first[CVY_DW_AXES], extent[CVY_DW_AXES], bias_shift; /* of the positions to go through */
    int64_t tiles;
    int inner_tiles; /* for one tile of a's channels; a launch has a multiple of these */
    cvy_dw_loader loader[CVY_DW_OPERANDS]; /* for aligned tensors, and a box that TMA can take */
} cvy_dw_products;

/* One operand in a stage. */
typedef struct cvy_dw_region {
    int rows[CVY_DW_AXES], step[CVY_DW_AXES];
    int position_rows[CVY_DW_AXES], tap_rows[CVY_DW_AXES]; /* between positions, and between taps */
    int copies, lines;
    int copy_bytes;
    bool starts_even; /* along the innermost axis, in every block */
    cvy_dw_loader loader;
} cvy_dw_region;

typedef struct cvy_dw_stage {
    cvy_dw_region region[CVY_DW_OPERANDS];
    int steps, paired_axis; /* along which a step's halves lie */
    int boxes;
    int part_bytes, bytes, spare_bytes; /* those follow the last stage */
    int stages;
    bool crowds_l1; /* threads load, and the stages leave their loads little of the cache */
} cvy_dw_stage;

/* The most products of n columns that a warpgroup can hold, where n is the least that the kernel
 * has for that many `columns`. */
int cvy_dw_most_products(const cvy_dw_setting *setting, int columns);

cvy_dw_taps_of_axis cvy_dw_taps_on(const cvy_dw_layer *layer, const cvy_dw_tiling *tiling,
                                   int axis);

/* Both are false for a tiling that the kernel cannot run. Too large a stage gives stages < 2. */
bool cvy_dw_find_products(const cvy_dw_setting *setting, const cvy_dw_tiling *tiling,
                          cvy_dw_products *p);
bool cvy_dw_find_stage(const cvy_dw_setting *setting, const cvy_dw_tiling *tiling,
                       const cvy_dw_products *p, cvy_dw_stage *stage);

/* Shared memory without the stages, and the stages to have, with so many runs of items. */
int cvy_dw_fixed_bytes(const cvy_dw_stage *stage, int runs);
int cvy_dw_stages_beside(const cvy_dw_setting *setting, const cvy_dw_stage *stage, int runs);

/* The best loader for a tensor that starts at a multiple of `alignment` bytes. */
cvy_dw_loader cvy_dw_loader_for(const cvy_dw_setting *setting, const cvy_dw_tiling *tiling,
                                const cvy_dw_products *p, int operand, int alignment, bool tma);

/* The lanes that load one line of a region, and the runs of those for all its lines. */
int cvy_dw_line_items(const cvy_dw_region *region, cvy_dw_loader loader);
int cvy_dw_runs(const cvy_dw_region *region, cvy_dw_loader loader);

/* The bytes of one tile's partial sums. */
static inline int64_t cvy_dw_tile_bytes(const cvy_dw_products *p)
{
    return (int64_t)sizeof(float) * p->count * CVY_DW_M * p->n;
}

/* The tiles of one launch. Where the partial sums of all would not fit, there are several. */
int cvy_dw_launch_tiles(const cvy_dw_setting *setting, const cvy_dw_products *p);

#endif
