/* Moves pixels between a tensor and a worker's channels-last buffer, and widens them there. */
#ifndef CVY_CPU_DOT_MOVE_H
#define CVY_CPU_DOT_MOVE_H

#include "cpu/isa.h"

/* A move may touch this many pixels of its buffer beyond the last. */
enum { CVY_MOVE_SPARE_PIXELS = 64 };

/* Strides are in bytes. */
typedef struct cvy_move {
    char *tensor, *buffer;
    int64_t pixels, channels;
    int64_t pixel_stride, channel_stride; /* in the tensor */
    int64_t pitch;                        /* of pixels in the buffer */
    int element;                          /* bytes: 1, 2 or 4 */
    uint8_t flip;                         /* a gather inverts these bits of each byte */
} cvy_move;

/* Gives each channel a word of neighbouring taps, for a depthwise kernel. With n = taps - 1, term j
 * of word [row][i][c] is from[row][i * step + (n - j) * tap_step][c]. Terms beyond n hold any byte.
 */
typedef struct cvy_expansion {
    const char *from;
    char *to;
    int64_t rows, from_row, to_row; /* the last two in bytes */
    int64_t positions, step, tap_step;
    int taps, term_bits;
    int channels, pitch; /* elements in a pixel, on both sides */
} cvy_expansion;

typedef struct cvy_move_ops {
    /* May write zeros after a pixel's channels, and anything after the last pixel: fill a buffer
     * in ascending order. */
    void (*gather)(const cvy_move *move);
    void (*scatter)(const cvy_move *move);
    /* u8 to s16, in whole lines of `from`. */
    void (*widen)(const char *from, char *to, int64_t count);
    void (*expand)(const cvy_expansion *expansion);
} cvy_move_ops;

CVY_ISA_DECLARE(cvy_move_ops, cvy_moves);

#endif
