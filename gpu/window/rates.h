/* The constants of the window solvers' estimates, in clocks unless they are factors. They were
 * fitted together to times on an H100, so one of them alone need not be what its name says. */
#ifndef CVY_GPU_WINDOW_RATES_H
#define CVY_GPU_WINDOW_RATES_H

static const struct {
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

    /* A point kernel */
    double point_issue, point_shared, point_latency, point_wait; /* factors */
} rates = {
    .launch = 1790,
    .issue = 1.17,
    .shared = 0.613,
    .lines = 3.24,
    .tensor = 1.73,
    .l2_byte = 0.0534,
    .round = 1490,
    .latency = 2.5,
    .wait = 1110,
    .memory = 1.05,
    .missed = 0.339,
    .unhidden = 0.163,
    .tail = 0.0217,
    .task = {{0.717, 0.526}, {0.376, 0.455}, {1.09, 0.961}},
    .passes = {{2.09, 1.87}, {0.513, 0.687}, {0.922, 0.836}},
    .warp = 58.2,
    .step = 44.3,
    .item = 226,
    .staged = 8.47,
    .stored = 6.98,
    .block = 175,
    .step_latency = 923,
    .row_latency = 15.1,
    .task_latency = 1.89,
    .store_latency = 16.8,
    .point_issue = 1.44,
    .point_shared = 0.906,
    .point_latency = 1.58,
    .point_wait = 0.393,
};

#endif
