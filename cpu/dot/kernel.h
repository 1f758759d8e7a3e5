/* The descriptor of a dot-product microkernel, of which each instruction has one.
 *
 * Every kernel works in 32-bit words, which hold four bytes, two s16 or two bf16. One step of a sum
 * multiplies a word of x by a word of weights for each output channel. */
#ifndef CVY_CPU_DOT_KERNEL_H
#define CVY_CPU_DOT_KERNEL_H

#include "core/machine.h"

enum {
    CVY_DOT_WORD = 4,       /* bytes */
    CVY_DOT_PANEL = 64,     /* output channels that share an epilogue: a cache line of bytes */
    CVY_DOT_SPARE_ROWS = 16 /* the pixels that a kernel may read, and sum, beyond its job */
};

/* The sliding kernel's words hold so many lines of x, which have either 3 taps or the most. */
enum { CVY_DOT_SLIDING_LINES = 3, CVY_DOT_SLIDING_TAPS = 5 };

typedef enum cvy_dot_operands {
    CVY_DOT_BYTES, /* u8 times s8, summed in s32 */
    CVY_DOT_S16,   /* both widened, summed in s32 */
    CVY_DOT_BF16   /* summed in f32 */
} cvy_dot_operands;

/* What the sliding kernel reads: rows of outputs, each with the lines of x in its window. */
typedef struct cvy_dot_lines {
    /* `of_row` for each row, at `first_column` or the nearest column of x. Any may be `padding`. */
    const char *const *starts;
    int64_t of_row, row_pixels;
    int64_t first_column, width; /* a column outside 0 .. width - 1 is padding too */
    int64_t pitch;               /* of columns, in bytes */
    const char *padding;         /* a panel of x's zero point */
    int skipped_words;           /* the channels start so far into the panel that is read */
    int taps, stride;
} cvy_dot_lines;

/* sums[i][k] = start[k] + the sum over s of dot(word at x + pixels[i] + steps[s], w[s][k]).
 * A depthwise kernel reads the k-th word from there, so that each channel has its own. The sliding
 * kernel makes such words itself, from `lines`. */
typedef struct cvy_dot_job {
    const char *x;
    const int64_t *pixels;
    int count;
    int64_t pixel_bytes; /* between neighbours in a row */
    const cvy_dot_lines *lines;
    const int32_t *steps;
    int64_t step_count; /* at least 1 */
    const char *w;      /* step_count rows of `vectors` vectors */
    int channels, vectors;
    int span; /* so many steps' weights are interleaved, channel by channel */
    const int32_t *start;
    int32_t *sums; /* rows of CVY_DOT_PANEL */
    /* The kernel fetches from here into L2, and moves on by ahead_bytes with each step. */
    uintptr_t ahead;
    int64_t ahead_bytes;
} cvy_dot_job;

typedef struct cvy_dot_kernel {
    const char *name;
    cvy_dot_operands operands;
    unsigned features; /* that it needs */
    bool untried;      /* on real hardware */
    int lanes;         /* words in a vector */
    int vectors;       /* the most in a job: NR. Their lanes divide CVY_DOT_PANEL */
    int rows;          /* pixels in a tile of that width: MR */
    int strip;         /* pixels in a job, for choice */
    int depth;         /* steps come in runs of so many neighbouring words */
    int most_span;     /* 0 for a kernel that takes no spans */
    double cycles;     /* for one step of one pixel and vector */
    void (*dense)(cvy_dot_job *job);
    /* These may be NULL. enable() comes before a plan's first run, and the other two surround the
     * work of a task. */
    void (*depthwise)(cvy_dot_job *job);
    void (*sliding)(cvy_dot_job *job);
    bool (*enable)(void);
    void (*begin)(void);
    void (*end)(void);
} cvy_dot_kernel;

static inline int cvy_dot_terms(cvy_dot_operands operands)
{
    return operands == CVY_DOT_BYTES ? 4 : 2;
}

/* The kernels that a processor can run, and then NULL. */
const cvy_dot_kernel *cvy_dot_kernel_at(const cvy_cpu *cpu, int index);

#endif
