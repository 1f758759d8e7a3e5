/* What each event costs on a multiprocessor. docs/cost-model.md has the model.
 *
 * Prices are in nominal clocks unless they are factors or shares, and every member is a double.
 * They are fitted together, so one of them alone need not be what its name says. No kernel includes
 * this header. */
#ifndef CVY_GPU_PRICES_H
#define CVY_GPU_PRICES_H

/* A step on one stage: a fixed part, and parts for each piece that a thread copies and each line
 * that a warp touches. */
typedef struct cvy_step_prices {
    double fixed, piece, line;
} cvy_step_prices;

/* One kind of implicit-GEMM kernel. */
typedef struct cvy_gemm_kind_prices {
    double launch, block, tile;
    cvy_step_prices load, store, residual;
    double epilogue; /* of CVY_N_BLOCK outputs of each pixel */
    double operand;  /* to bring a chunk of weights for one n to the tensor cores */
    double split;    /* more for a chunk of split products */
    double crowd;    /* the share of a warpgroup's chain during which it keeps others waiting */
    double l2_bytes; /* in a clock */
    double warpgroup, weight_byte; /* to start a block */
    double unhidden;               /* the share of its work that other blocks do not hide */
    double width[3];               /* factors on a chain, for an N of 32, 64 and more */
} cvy_gemm_kind_prices;

typedef struct cvy_gemm_prices {
    double cluster, rank;   /* clocks to gather a cluster's sums, and more for each of its blocks */
    double curve;           /* clocks more for a block of N, for an activation that is no clamp */
    double prologue[2];     /* clocks more for a chunk of x: piecewise, smooth */
    double memory;          /* the share of the nominal bandwidth that a kernel reaches */
    double partial_sectors; /* how much more a byte of y costs in rows that start anywhere */
    double cached;          /* the share of the L2 cache that tensors can count on */
    double scattered_output; /* bytes that cuda.lean moves for an output of a planar y */
} cvy_gemm_prices;

typedef struct cvy_linear_prices {
    double launch, block, weights; /* the last: for a chunk of one n */
    double chunk, tensor;          /* for each chunk, and for each n of it */
    double epilogue, residual;     /* for CVY_N_BLOCK outputs of a tile's pixels */
    double curve[2];               /* likewise: for SiLU and its kind, for GELU */
    double tile, wait, alone;      /* in a warpgroup's chain: fixed, for a residual, and a factor */
    double latency;                /* of a stage of x */
    double l2_bytes, memory;       /* in a clock; a factor */
} cvy_linear_prices;

/* Instructions of a warp, but for the last two lines. */
typedef struct cvy_strip_prices {
    double start, weight, product, input, row, activation, residual;
    double launch, wait[2]; /* the latter for a row: from L2, from memory */
    double alone, memory;   /* factors */
} cvy_strip_prices;

/* What one warp issues, and what it waits for when it runs alone. */
typedef struct cvy_plain_prices {
    double launch, k[2]; /* by tile */
    double stage, tap, n, tile, latency;
} cvy_plain_prices;

typedef struct cvy_halo_prices {
    /* Multiplying */
    double tensor[2];   /* clocks for each ideal one: plain, split */
    double least_step;  /* the tensor clocks below which a step gets no faster */
    double step;        /* for each product of a step */
    double piece;       /* for each piece */
    double stage;       /* for each stage */
    double promote;     /* split: for each piece */
    double promote_sum; /* split: for each piece and sum */
    double buffer;      /* for each sum */

    /* Shared memory */
    double shared_read;      /* for each ideal clock that wgmma reads */
    double shared_write;     /* for each byte staged or copied */
    double shared_load;      /* for each byte that threads load */
    double shared_output[4]; /* for each sum, by storer */

    /* Pixels by TMA */
    double tma_latency[2]; /* of a stage: from L2, from memory */
    double tma_slot;       /* for each slot */
    double tma_stage;      /* for each stage */
    double held_stages;    /* of the ring, which are not on their way */

    /* Pixels by threads */
    double staging[2];      /* for each stage: plain, scaled */
    double load_latency[2]; /* of a round of loads: from L2, from memory */
    double batch[3];        /* for a thread's 16 words, by loader */
    double wide_pairs;      /* its factor for pairs of f32 */
    double convert[5];      /* likewise, by math */
    double prologue[2];     /* for a thread's 16 inputs: piecewise, smooth */
    double word[3];         /* for a warp's word, by loader */
    double narrow_slot;     /* likewise, over a slot's bytes */
    double short_row;       /* likewise, over a band's bytes */
    double strided;         /* likewise, where a stride skips inputs */
    double table;           /* for each table */
    double table_entry;     /* for a thread's entry */

    /* Weights */
    double weight_latency; /* of a piece */
    double weight_byte;    /* its growth with each byte */
    double weight_copy;    /* the least for a piece */
    double held_pieces;    /* of the ring, which are not on their way */

    /* The epilogue */
    double round[4];    /* for a warp's 32 by 32 outputs, by storer */
    double wide_round;  /* more for f32 */
    double interleaved; /* more where many W phases go by pixel */
    double residual[2]; /* likewise: from L2, from memory */
    double smooth;      /* likewise, for an activation with an exponential */
    double shared_loop; /* likewise, for any activation but ReLU */
    double short_run;   /* likewise, where rows are no multiple of 64 */

    /* Statistics */
    double moments[2];     /* for a warp's 16 rows of one image, and for each position of them */
    double write_back;     /* more for a round of the epilogue */
    double shared_moments; /* shared memory, for each sum that is read or written again */
    double merge;          /* the second launch */

    /* Global memory */
    double l2_byte;         /* with the cache to itself */
    double l2_byte_crowded; /* with all multiprocessors at work */
    double l2_input[2];     /* bytes moved for each of x: by threads, by TMA */
    double store_byte[4];   /* with all multiprocessors at work, by storer */
    double short_store;     /* more by pixel, over a band's bytes */
    double memory_byte;     /* times the nominal time */
    double reread;          /* the share of later outer taps' inputs that left L2 */

    /* Once for a launch */
    double start[2];      /* of a launch: with threads, with TMA */
    double first_stage;   /* the part of its time that shows */
    double last_epilogue; /* likewise */
    double cluster;       /* for adding up splits */
    double cluster_sum;   /* likewise, for each sum */
    double cluster_block; /* likewise, for each block */

    /* The rough estimate, which is not fitted */
    double rough_row;      /* for each row of a step */
    double rough_position; /* for each position of a channel step */
    double rough_output;   /* for each output of the last tile */

    /* Corrections for particular shapes */
    double unhidden[4]; /* shares that show beside the slowest part: multiplying, staging, the
                           epilogue, traffic */
    double by_math[5], by_halo[3], by_slot[2][3]; /* factors on an item; slots of x by TMA or not */
    double by_splits[6];                          /* factors on a launch */
    double paired, side_by_side, one_stage;       /* factors on an item */
    double tma_strided;                           /* more for a slot, at a stride */
    double first_weights;                         /* for each byte that stays in shared memory */
} cvy_halo_prices;

typedef struct cvy_gpu_window_prices {
    /* A launch */
    double launch;
    double issue, shared, lines, tensor; /* factors for those parts of a multiprocessor */
    double l2_byte;
    double round, latency, wait; /* for a round of blocks, its latency, and its trips to memory */
    double memory;               /* times the nominal time */
    double missed;   /* the share of bytes read again that have left L2, if blocks drift apart */
    double unhidden; /* the share of a block's work that only other blocks can overlap */
    double tail;     /* of the last round, during which multiprocessors fall idle */

    /* A tile */
    double task[3][2];   /* factors for instructions, by cvy_tile_kind: planar, across */
    double passes[3][2]; /* likewise, for passes through shared memory */
    double warp, step, item, staged, stored; /* instructions of a warp, for each */
    double block;                            /* likewise, once */
    double step_latency, row_latency, task_latency, store_latency;
    double table_row, weight_warp, weight_byte; /* instructions */
    double scattering; /* for an input that goes through registers, in the choice of cores */
    double hopper_mma; /* the share of Hopper's peak that mma reaches */
    double gathering, gathered_split, gathered_byte; /* the second launch of split-K */

    /* A point kernel */
    /* Factors. The last index tells whether channels are inner, and the one before weights. */
    double point_issue, point_shared[2], point_latency, point_wait[2][2];
    /* Instructions, for a pooling and for a convolution. */
    double point_thread[2], point_round[2], point_load[2], point_lane[2], point_transposed;
    double point_join, point_split; /* for a split sum, and for each halving of it */
    double point_split_lane;        /* likewise, for each lane of a vector */
    double point_load_wait[2]; /* trips to memory for each load, where rounds do not overlap them */
    double point_output[2];    /* factors on L2's bytes: for y, and for x */

    /* Corrections for particular shapes */
    double start[4];    /* more for a launch: by cvy_tile_kind, and for a point kernel */
    double block_start; /* for each block that a multiprocessor takes */
    double warp_start;  /* in a tile's latency, for each warp */
    double chain[3][2]; /* factors on that latency, as for `task` */
    double later_tile;  /* a factor on it, after a block's first tile */
    double shown_chain; /* the share of the chain that shows beside the slowest part */
    double point_weight_line, point_tap_line, point_waste; /* factors on lines and on sectors */
    double pool_tap[2]; /* more instructions to slide over a tap: average, maximum */
    double long_block;  /* the share that blocks of many tiles lose, as they fall out of step */
} cvy_gpu_window_prices;

/* These are not fitted with the rest, and are good to about a third. */
typedef struct cvy_cudnn_prices {
    /* By fp32, TF32 and 16 bits: shares of the peak, and the wait for the root of a sum's length.
     */
    double conv[3], transposed[3], root_sum[3];
    double compiled_depthwise, other_depthwise, pooling; /* shares of the fp32 peak */
    double bandwidth, launch;
    double own_conversion;    /* a factor: these take in the weights too */
    double rank, unsuggested; /* engines that no heuristic ranks first are slower, as a rule */
} cvy_cudnn_prices;

/* By whether products are split. A byte is a factor on its nominal time in memory. */
typedef struct cvy_gpu_pack_prices {
    double launch[2], byte[2];
} cvy_gpu_pack_prices;

typedef struct cvy_gpu_pass_prices {
    double launch, l2_byte, memory; /* the last is a factor on the nominal time */
} cvy_gpu_pass_prices;

typedef struct cvy_gpu_gradient_prices {
    /* Multiplying a stage */
    double product[2];     /* clocks for each ideal one: wgmma, mma */
    double shared_read;    /* for each ideal clock that wgmma reads */
    double step;           /* the least for a step of one warpgroup */
    double stage, promote; /* the latter for each product and column, in three parts */
    double bias;           /* for a warp's step */

    /* Loading a stage. The last four loaders are the threads'. */
    double unit[4], chunk[4]; /* for a warp's unit, and for each eight of its channels */
    double part;              /* more for such a chunk, for each further part */
    double producer;          /* for each warp and stage */
    double crowded;           /* a factor, where the stages leave little of the L1 cache */
    double tma_row, tma_copy, l2_byte, line; /* the last for each line of a channel that is read */
    double shared_byte; /* which threads stage, and which holds the tensor cores up */
    double box;         /* which nothing hides */
    double latency;     /* of a stage, which the others in the ring hide */

    /* A launch */
    double start, stored_byte, memory; /* the last is a factor on the nominal time */
    double join, join_weight, join_sum;
    double plain_step[2]; /* of a block: dense, thin */
    double pooled_tap;
} cvy_gpu_gradient_prices;

typedef struct cvy_gpu_prices {
    cvy_gemm_kind_prices mma, small, gather, lean, matrix, stem;
    cvy_gemm_prices gemm;
    cvy_linear_prices linear;
    cvy_strip_prices strip;
    cvy_plain_prices plain;
    cvy_halo_prices halo;
    cvy_gpu_window_prices window;
    cvy_cudnn_prices cudnn;
    cvy_gpu_pack_prices pack;
    cvy_gpu_pass_prices pass;
    cvy_gpu_gradient_prices gradient;
} cvy_gpu_prices;

extern const cvy_gpu_prices cvy_generic_gpu_prices, cvy_hopper_prices;

#endif
