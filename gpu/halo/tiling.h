/* One way to cut a layer into tiles, and the shared memory and roles that follow from it. */
#ifndef CVY_GPU_HALO_TILING_H
#define CVY_GPU_HALO_TILING_H

#include "core/machine.h"
#include "gpu/halo/layer.h"

/* Inner taps read one staged halo at different offsets. Each outer tap gets stages of its own. */
typedef enum cvy_halo_inner { CVY_INNER_NONE, CVY_INNER_W, CVY_INNER_HW } cvy_halo_inner;

typedef struct cvy_halo_choice {
    int rows, positions; /* of one consumer */
    int side_by_side;
    int slot_bytes; /* 32, 64 or 128; split products need 64 */
    int inner;      /* a cvy_halo_inner */
    int bands;      /* of columns, which keep a wide image's halo small */
    int tma;
    int splits;
    int producers; /* warps; 0 where TMA needs none */
    int invariant; /* an image's bits must not depend on the batch */
} cvy_halo_choice;

typedef struct cvy_halo_cut {
    int inner_taps, phases, halo, period;
    int lead; /* extra padding in front, which aligns pairs */
} cvy_halo_cut;

typedef struct cvy_halo_tiling {
    cvy_halo_choice choice;
    cvy_halo_storer storer;
    cvy_halo_loader loader;
    cvy_halo_cut cut[CVY_AXES];
    int band_width, image_period, images_per_tile;
    int tile_rows, tile_positions, tiles, row_tiles, items, blocks; /* tiles: of positions */
    int moment_parts; /* of one image, channel and phase; 0 without statistics */
    int inner_taps, stage_channel_steps, stages_per_tap, stages, stages_per_split;
    int span, slots, phase_bytes, stage_bytes, piece_steps, piece_bytes;
    int piece_taps, piece_channel_steps, pieces; /* of a whole sum */
    int pixel_ring, weight_ring;
    bool weights_stay; /* the ring holds all that a block ever needs */
    bool buffer_overlays_rings;
    int table_at, buffer_at, pixels_at, weights_at, shared_bytes;
    int epilogue_warps, map_dims;
} cvy_halo_tiling;

/* False where the choice does not suit the layer or does not fit the GPU. */
bool cvy_halo_tile(const cvy_halo_layer *layer, const cvy_gpu *gpu, const cvy_halo_choice *choice,
                   cvy_halo_tiling *tiling);

/* The workspace, which holds the tiles' moments. */
size_t cvy_halo_moment_bytes(const cvy_halo_layer *layer, const cvy_halo_tiling *tiling);

/* The length of the flat run, with one band. */
double cvy_halo_run_length(const cvy_halo_layer *layer, cvy_halo_inner inner);

/* TMA's box along an axis: its first position, and how far its last lies past x's last. */
void cvy_halo_box(const cvy_halo_line *line, const cvy_halo_cut *cut, int *lower, int *upper);

#endif
