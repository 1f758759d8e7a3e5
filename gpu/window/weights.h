/* Packed weights: a table for each way in which a kernel reads them. Which tables there are follows
 * from the filter alone, so one format serves every size, layout and method. */
#ifndef CVY_GPU_WINDOW_WEIGHTS_H
#define CVY_GPU_WINDOW_WEIGHTS_H

#include "core/problem.h"
#include "gpu/divider.h"

/* Every table is [run][plane][row of the filter][tap][word], in words of 4 bytes. A word of a band
 * table is a TF32 value or two 16-bit ones; any other is a float. */
typedef enum cvy_table_kind {
    CVY_TABLE_BY_TAP,      /* one run; a plane is an input channel, and a word an output channel */
    CVY_TABLE_PLANAR,      /* a run is an output channel, and a plane an input channel */
    CVY_TABLE_ACROSS,      /* depthwise; a run is 4 channels, with a word for each */
    CVY_TABLE_DOTTED,      /* runs and planes are 4 channels; a tap is [output][input] */
    CVY_TABLE_PLANAR_BAND, /* as planar; the 16-bit word t holds taps t - 1 and t */
    /* A run is 8 output channels, and a plane 16 bytes of input channels. A tap has those 16 bytes
     * for each output channel, or only the word on the diagonal where it is depthwise. */
    CVY_TABLE_ACROSS_BAND,
    CVY_TABLE_KINDS
} cvy_table_kind;

/* Narrow groups are merged until they fill a run and whole planes. */
typedef struct cvy_table {
    int64_t at, bytes; /* no bytes where the filter has no such table */
    int runs, planes;  /* planes are padded to an even count, since a band core takes pairs */
    int run_channels, plane_channels;
    int group_runs, group_planes; /* of a merged group */
    int tap_words, row_words, filter_words;
} cvy_table;

enum { CVY_PACK_THREADS = 256, CVY_BAND_RUN = 8 };

typedef struct cvy_window_pack_parameter {
    const void *w;
    uint32_t *table;
    cvy_weight_strides strides;
    convoy_dtype dtype;
    cvy_table_kind kind;
    int words, kernel[CVY_AXES], in_channels, all_out_channels;
    int plane_channels, group_planes;
    cvy_divider out_channels, height, group_runs;
    cvy_divider planes, filter_words, row_words, tap_words;
} cvy_window_pack_parameter;

/* One launch fills all tables. Each has the blocks from the previous one's end to its own. */
typedef struct cvy_window_tables {
    cvy_window_pack_parameter table[CVY_TABLE_KINDS];
    int end[CVY_TABLE_KINDS];
} cvy_window_tables;

#endif
