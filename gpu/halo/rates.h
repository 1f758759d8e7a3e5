/* The cost model's constants, in nominal clocks. They were fitted together, by least squares on the
 * logarithms of times measured on an H100, so one of them alone need not be what its name says. */
#ifndef CVY_GPU_HALO_RATES_H
#define CVY_GPU_HALO_RATES_H

static const struct {
    /* Multiplying */
    double tensor[2];  /* clocks for each ideal one: plain, split */
    double least_step; /* the tensor clocks below which a step gets no faster */
    double step;       /* for each product of a step */
    double piece;      /* for each piece */
    double stage;      /* for each stage */
    double drain;      /* split: for each piece */
    double drain_sum;  /* split: for each piece and sum */
    double park;       /* for each sum */

    /* Shared memory */
    double shared_read;      /* for each ideal clock that wgmma reads */
    double shared_write;     /* for each byte staged or copied */
    double shared_load;      /* for each byte that threads load */
    double shared_output[3]; /* for each sum, by storer */

    /* Pixels by the engine */
    double engine_latency[2]; /* of a stage: from L2, from memory */
    double engine_slot;       /* for each slot */
    double engine_stage;      /* for each stage */
    double held_stages;       /* of the ring, which are not on their way */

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

    /* Finishing */
    double round[3];    /* for a warp's 32 by 32 outputs, by storer */
    double paired;      /* its factor where pixels go in pairs */
    double wide_round;  /* more for f32 */
    double interleaved; /* more where many W phases go by pixel */
    double residual[2]; /* likewise: from L2, from memory */
    double smooth;      /* likewise, for an activation with an exponential */
    double short_run;   /* likewise, where rows are no multiple of 64 */

    /* Global memory */
    double l2_byte;         /* with the cache to itself */
    double l2_byte_crowded; /* with all multiprocessors at work */
    double l2_input[2];     /* bytes moved for each of x: by threads, by the engine */
    double store_byte[3];   /* with all multiprocessors at work, by storer */
    double short_store;     /* more by pixel, over a band's bytes */
    double memory_byte;     /* times the nominal time */

    /* Once for a launch */
    double start[2];      /* of a launch: with threads, with the engine */
    double first_stage;   /* the part of its time that shows */
    double last_finish;   /* likewise */
    double cluster;       /* for adding up splits */
    double cluster_sum;   /* likewise, for each sum */
    double cluster_block; /* likewise, for each block */

    /* The rough estimate, which is not fitted */
    double rough_row;      /* for each row of a step */
    double rough_position; /* for each position of a channel step */
    double rough_output;   /* for each output of the last tile */
} rates = {
    .tensor = {0.637, 0.941},
    .least_step = 40,
    .step = 8.89,
    .piece = 73.4,
    .stage = 172,
    .drain = 33.5,
    .drain_sum = 0.0115,
    .park = 0.139,
    .shared_read = 1.3,
    .shared_write = 0.000955,
    .shared_load = 0.0255,
    .shared_output = {0.29, 0.0785, 0.197},
    .engine_latency = {1770, 2360},
    .engine_slot = 1.31,
    .engine_stage = 525,
    .held_stages = 0.765,
    .staging = {652, 1420},
    .load_latency = {449, 830},
    .batch = {202, 342, 77.3},
    .wide_pairs = 0.432,
    .convert = {105, 5, 4.28, 224, 239},
    .word = {5.45, 5, 1.59},
    .narrow_slot = 448,
    .short_row = 452,
    .strided = 1.14,
    .table = 532,
    .table_entry = 356,
    .weight_latency = 2190,
    .weight_byte = 0.0138,
    .weight_copy = 519,
    .held_pieces = 0.2,
    .round = {1430, 3550, 1490},
    .paired = 1.41,
    .wide_round = 62.6,
    .interleaved = 3640,
    .residual = {1710, 1130},
    .smooth = 947,
    .short_run = 1200,
    .l2_byte = 0.0059,
    .l2_byte_crowded = 0.0117,
    .l2_input = {4.62, 1.85},
    .store_byte = {0.102, 0.449, 0.0454},
    .short_store = 12.2,
    .memory_byte = 1.18,
    .start = {6570, 6470},
    .first_stage = 0.168,
    .last_finish = 0.0795,
    .cluster = 839,
    .cluster_sum = 0.118,
    .cluster_block = 122,
    .rough_row = 0.3,
    .rough_position = 1.5,
    .rough_output = 0.1,
};

#endif
