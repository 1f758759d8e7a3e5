/* The cost model's constants, in nominal clocks. They were fitted together, by least squares on the
 * logarithms of times measured on an H100, so one of them alone need not be what its name says. */
#ifndef CVY_GPU_HALO_RATES_H
#define CVY_GPU_HALO_RATES_H

static const struct {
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
} rates = {
    .tensor = {0.752, 1.02},
    .least_step = 40,
    .step = 12.4,
    .piece = 117,
    .stage = 196,
    .promote = 5.44,
    .promote_sum = 0.0142,
    .buffer = 0.132,
    .shared_read = 1.23,
    .shared_write = 1.11e-05,
    .shared_load = 0.0311,
    .shared_output = {0.159, 0.117, 0.15, 0.138},
    .tma_latency = {1710, 1690},
    .tma_slot = 2.12,
    .tma_stage = 2.33,
    .held_stages = 0.894,
    .staging = {41.6, 851},
    .load_latency = {513, 765},
    .batch = {290, 415, 81.4},
    .wide_pairs = 0.312,
    .convert = {151, 5, 4.17, 255, 286},
    .word = {4.77, 4.31, 0.061},
    .narrow_slot = 646,
    .short_row = 364,
    .strided = 5.68,
    .table = 1680,
    .table_entry = 347,
    .weight_latency = 1740,
    .weight_byte = 0.00109,
    .weight_copy = 452,
    .held_pieces = 0.031,
    .round = {1930, 1260, 14400, 1530},
    .wide_round = 247,
    .interleaved = 329,
    .residual = {1550, 2100},
    .smooth = 475,
    .shared_loop = 895,
    .short_run = 655,
    .l2_byte = 0.00256,
    .l2_byte_crowded = 0.0195,
    .l2_input = {2.61, 0.0806},
    .store_byte = {0.0762, 0.0593, 0.443, 0.0342},
    .short_store = 5.51,
    .memory_byte = 1.17,
    .reread = 0.146,
    .start = {5870, 7310},
    .first_stage = 0.318,
    .last_epilogue = 0.319,
    .cluster = 197,
    .cluster_sum = 0.195,
    .cluster_block = 239,
    .rough_row = 0.3,
    .rough_position = 1.5,
    .rough_output = 0.1,
};

#endif
