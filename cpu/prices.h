/* What each event costs on one core of a microarchitecture. docs/cost-model.md has the model.
 *
 * Prices are in cycles unless they are factors or shares, and every member is a double. They are
 * fitted together, so one of them alone need not be what its name says. No microkernel includes
 * this header. */
#ifndef CVY_CPU_PRICES_H
#define CVY_CPU_PRICES_H

/* What the vectors of a register tile run along. */
enum { CVY_ALONG_CHANNELS, CVY_ALONG_PIXELS, CVY_ALONG_K, CVY_TILE_DIRECTIONS };

typedef struct cvy_direct_prices {
    double call, chunk;
    double listed_m_row, clipped_m_row; /* once, and again in each clipped chunk */
    /* One step of a register tile: the longest of its multiply-adds, their latency and its loads,
     * and a little more for each operand. */
    double fma[CVY_TILE_DIRECTIONS]; /* factors on the peak rate */
    double fma_latency, load;
    double mr[CVY_TILE_DIRECTIONS], nr[CVY_TILE_DIRECTIONS];
    double dot_step, dot_load; /* factors, for dot products */
    /* Starting and storing a tile in each chunk, and each of its vectors of sums. */
    double tile[CVY_TILE_DIRECTIONS], sum[CVY_TILE_DIRECTIONS], resumed_sum[CVY_TILE_DIRECTIONS];
    double small_k_tile[2], small_k_sum[2], ragged_sum;
    /* Factors on the tiles' time, for the way that their inputs lie. */
    double planar_points[2], planar_taps[2]; /* by direction: of a 1x1 layer, of others */
    double streamed_planes[2];               /* in place along pixels: usual, crowded */
    double narrow_planes[2];                 /* the same with vectors under a line */
    double far_planes[3];                    /* in place: usual, a long chunk, crowded */
    double pixels_in_place[3];               /* channels last: usual, crowded, a large kernel */
    /* Staging: rows, their contiguous runs, and their vectors or elements. */
    double staged_row, staged_run[2], copied_vector[2]; /* by planar */
    double halved_vector, converted_vector;
    double transposed_element, gathered_element[3]; /* neighbours, lines of few or many channels */
    double narrow_group_pixel;
    /* The epilogue. */
    double gelu_vector, smooth_vector, residual_vector[2], narrowed_vector; /* by fused */
    double epilogue_row[2];                                                 /* apart, joined */
    double epilogue_vector, dot_output, scattered_output;
    double transposed_output[2], transposed_pixel[2]; /* by direction */
    /* Lines from beyond L2 that multiplying does not hide. */
    double weight_line[CVY_TILE_DIRECTIONS], far_weight_line[CVY_TILE_DIRECTIONS];
    double far_x_line[2][2]; /* by planar x, and by staged */
    double far_y_line[2][2]; /* by planar y, and by fused */
    double refetched_weight_line, refetched_x_line;
    /* Streaming the tensors: factors on the nominal time, and the share that is not hidden. */
    double from_l3, from_memory, cold_weights, unhidden[CVY_TILE_DIRECTIONS];
    /* Corrections for particular shapes. */
    double by_nr[2][4]; /* factors on a step: 1 to 4 vectors; up to 2, 4, 6 or 8 channels */
    double transposed_square[2]; /* staged, whole or not; by whether it is thinned first */
    double near_crowded_planes;  /* a factor, where planes lie a multiple of 4 KiB apart */
    double far_split_line, far_crowded_line; /* of y along pixels: unaligned, or in such planes */
    double far_skipped_line;                 /* of a planar x, where a stride skips inputs */
    double partly_staged[2]; /* factors, where some blocks read in place: dot products, phases */
    double phase_line[2];    /* of x, from beyond L2 for another phase; by direction */
    double split_planes;     /* a factor, where vectors in place straddle the lines of planes */
    double ragged_row[2];    /* along pixels, for a row that ends within a vector: x, y */
    double phased_output[2]; /* more for an output of stacked phases; by planar y */
} cvy_direct_prices;

typedef struct cvy_winograd_prices {
    double call;
    /* Vector work on a line, in multiply-adds of a line at the peak rate. */
    double peak_line, input_line, staged_line, transposed_line, folded_line;
    double converted_line[2], converted_back_line[2]; /* by planar */
    double sum_line, output_line, transposed_back_line, smooth_line, residual_line;
    double multiply_add[4]; /* by the lines of a panel */
    double weight_line, tile_run;
    /* Scalar work. */
    double input_row[2], output_row[2]; /* by planar */
    double strip, product;
    /* A line that streams from L2 or L3, one of a strip that L1 cannot keep, and one of a block
     * that L2 cannot keep. */
    double l2_line, l3_line, spilled_strip_line, spilled_input_line, spilled_sum_line;
    double far_x_line[2], far_y_line[2]; /* by planar: more for each that comes from beyond L2 */
    double cold_weight_line, crowded_weight_line; /* more when first read; or if L2 is full */
    double from_memory, traffic;                  /* factors */
    double unhidden, hindrance;                   /* shares of the time to fetch weights */
    /* More for a line with each point of its transform. */
    double input_point, staged_point, sum_point, output_point;
    double few_tiles; /* for a line of weights, and each tile that a block lacks to fill its
                         registers twice */
    /* A transformed input that a panel reads from beyond L2, and one of a block far beyond it. */
    double reread_input_line, far_input_line;
} cvy_winograd_prices;

/* What depthwise layers and poolings share. */
typedef struct cvy_window_prices {
    /* Between a tensor and scratch. */
    double copied_vector[2], transposed_vector[2]; /* by direction; by a whole line's width */
    double converted_vector[2];                    /* more for 16 bits: copied, transposed */
    double gathered_element, converted_element;
    double finishing[2]; /* factors: usual, planes to channels last */
    double staged_row;
    double kernel_conversion[2]; /* of a 16-bit vector within a kernel: loaded, stored */
    /* The square kernel. Its convolutions go by stride. */
    double square_column, square_row[2], square_conv[2], square_join[2], square_plane;
    /* Streaming the tensors: factors on the nominal time. */
    double from_l3, from_memory;
} cvy_window_prices;

enum { CVY_PRICED_DEPTHWISE_VARIANTS = 8, CVY_PRICED_POOL_VARIANTS = 7 };

typedef struct cvy_depthwise_prices {
    double call, tile, weight_line;
    double work[CVY_PRICED_DEPTHWISE_VARIANTS];     /* factors, by variant */
    double unhidden[CVY_PRICED_DEPTHWISE_VARIANTS]; /* the share of streaming, likewise */
    double line_staging; /* a factor, where whole lines of a channels-last x are staged */
    double smooth_vector, clamped_vector, residual_vector;
    /* The sliding kernel, by direction. */
    double column[2], run[2], fma[2], line[2], line_run[2];
    double load[3]; /* along channels, along pixels, and those at a stride of two */
    double weight_load, refetched_load, spilled_load, stalled_load, masked_run, masked_load,
        rotation;
    double channel_row[2], channel_block, partial_column[2],
        spread_vector;     /* by transposed; spread */
    double pixel_block[3]; /* usual, narrow, a row */
    double pixel_plane, ring_plane, ring_row[2], ring_copy, ring_gather;
    double row_channel, row_vector, row_tap[2], edge_vector, edge_tap;
    double short_pixel, short_vector, short_tap, short_epilogue;
    double doubling_pixel[2], doubling_plane, doubling_column, doubling_vectors, doubling_call;
    double doubling_rows; /* a factor, along pixels */
    double block_2x2, weight_2x2, input_2x2, overflow_2x2, crowded_2x2;
} cvy_depthwise_prices;

typedef struct cvy_pool_prices {
    double call, tile;
    double work[CVY_PRICED_POOL_VARIANTS];     /* factors, by variant */
    double unhidden[CVY_PRICED_POOL_VARIANTS]; /* the share of streaming, likewise */
    double unhidden_staged;
    double tap[2];             /* average, maximum */
    double pass, long_taps[3]; /* factors for over 3, 8 and 16 taps */
    double direct_output, direct_store, direct_window[2], direct_row[2], direct_gather;
    double window_pixel, cube_pixel;
    double separable_call[2], separable_run[2], split_phase, narrow_rows; /* by direction */
    double long_call, long_vector, long_output;
} cvy_pool_prices;

/* A prologue or statistics within a solver. The second is in multiply-adds of a line. */
typedef struct cvy_fusion_prices {
    double scaled_line, smooth_line, measured_line;
    double measured_channel; /* of an image, whose parts are merged */
} cvy_fusion_prices;

typedef struct cvy_col2im_prices {
    double tile, product;                 /* the second: a factor on the direct solver's time */
    double row, vector, tap, lone_output; /* of gathering */
    double unhidden;
} cvy_col2im_prices;

enum { CVY_PRICED_ONEDNN_KINDS = 11 };

/* These are not fitted with the rest. */
typedef struct cvy_onednn_prices {
    double efficiency[CVY_PRICED_ONEDNN_KINDS]; /* shares of the peak, by kind of layer */
    double tile_speed;                          /* of AMX, over the peak of vectors */
    /* For each output: of starting and storing a dense sum, and of a smooth activation. */
    double sum_operations, activation_operations;
    /* Factors on the time to stream bytes: a layer hides part of its traffic, a conversion
     * transposes, and small tensors stay in the last cache. */
    double layer_traffic, conversion_traffic, cached_traffic;
    double step;
} cvy_onednn_prices;

/* These are not fitted with the rest, and count multiply-adds of a line at the peak rate. */
typedef struct cvy_gradient_prices {
    double staged_line[2], staged_row; /* by planar */
    double swept_point;                /* a transform's line, for each of its points */
    double stored_line[2];             /* of a transform's result: in L2, and more beyond it */
    double tile, tile_sum[2];          /* a register tile, and each of its sums likewise */
    double product, depthwise[2];      /* factors: dense; by sliding */
    double weight_line, block;
    double unhidden;                                  /* the share of streaming the tensors */
    double pooled_tap[2], pooled_window, pooled_line; /* by staged */
} cvy_gradient_prices;

/* The dot-product instructions. These are not fitted with the rest. */
typedef struct cvy_dot_prices {
    double epilogue, copy, transpose; /* for a vector of outputs, and of staged bytes */
    double expansion, sliding;        /* of a depthwise layer's words: in memory, in registers */
    double unit;
} cvy_dot_prices;

typedef struct cvy_pack_prices {
    double call;
    double line[2], far_line[2]; /* packed, by transformed; more for those beyond L2 */
} cvy_pack_prices;

/* An element-wise pass: each line that is read or written, by where it lies. */
typedef struct cvy_pass_prices {
    double call, l2_line, l3_line, memory_line;
} cvy_pass_prices;

typedef struct cvy_cpu_prices {
    cvy_direct_prices direct;
    cvy_winograd_prices winograd;
    cvy_window_prices window;
    cvy_depthwise_prices depthwise;
    cvy_pool_prices pool;
    cvy_fusion_prices fusion;
    cvy_col2im_prices col2im;
    cvy_onednn_prices onednn;
    cvy_gradient_prices gradient;
    cvy_dot_prices dot;
    cvy_pack_prices pack;
    cvy_pass_prices pass;
} cvy_cpu_prices;

extern const cvy_cpu_prices cvy_generic_prices, cvy_emerald_rapids_prices, cvy_ice_lake_prices;

/* Unlike fmax(), this is never a call. */
static inline double cvy_larger(double a, double b)
{
    return a > b ? a : b;
}

/* How much of a working set misses a cache. Misses start early, since the cache holds more. */
static inline double cvy_share_beyond(double working_bytes, double cache_bytes)
{
    const double share = working_bytes / cache_bytes - 0.5;
    return share < 0 ? 0 : share > 1 ? 1 : share;
}

/* The time of two things that run side by side, where a share of the shorter still shows. */
static inline double cvy_side_by_side(double a, double b, double unhidden)
{
    return a > b ? a + unhidden * b : b + unhidden * a;
}

#endif
