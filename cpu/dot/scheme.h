/* How a run is divided. The outputs are cut into *boxes*. For each box and set, a worker stages the
 * inputs channels-last with their padding, and then computes it a panel and a phase at a time. */
#ifndef CVY_CPU_DOT_SCHEME_H
#define CVY_CPU_DOT_SCHEME_H

#include "core/arith.h"
#include "cpu/dot/filter.h"

/* The batch is a fourth axis, with one tap. */
enum { CVY_BOX_N, CVY_BOX_D, CVY_BOX_H, CVY_BOX_W, CVY_BOX_AXES };

/* Position q of phase r is output r + q * phases, and reads inputs from q * stride + first to
 * `reach` beyond that. */
typedef struct cvy_dot_axis {
    int64_t in, out, phases, positions;
    int64_t stride, dilation, taps, first, reach; /* taps: the most in a phase */
    int64_t x, y, residual;                       /* the tensors' strides, in bytes */
    int64_t box, boxes;                           /* positions in a box; boxes on this axis */
    /* Each tap has its own staged copy of the box, where that is less than all that they span. */
    bool apart;
    int64_t extent, staged_bytes; /* staged positions, and the bytes between them */
    /* Bytes between positions where the kernel reads, and between outputs where the epilogue
     * writes y and reads the residual. */
    int64_t read_bytes, y_bytes, residual_bytes;
} cvy_dot_axis;

/* Offsets in a worker's scratch. */
typedef struct cvy_dot_scratch {
    int64_t sums, pixels, y_at, residual_at, divisors, lines, staged, widened, y, residual, bytes;
} cvy_dot_scratch;

typedef struct cvy_dot_scheme {
    cvy_problem problem; /* with its axes folded */
    cvy_dot_filter filter;
    convoy_isa isa;
    cvy_dot_axis axis[CVY_BOX_AXES];
    bool in_place;                  /* the kernel reads x itself */
    bool y_planar, residual_planar; /* it goes through a buffer, since its channels lie apart */
    int strip;                      /* pixels between one epilogue and the next */
    /* A depthwise layer expands a few columns of a box at a time, so that they stay in L1. It keeps
     * every `word_step`-th staged position, `words` in a row. The sliding
     * kernel takes columns that fit a strip. Elsewhere `columns` is the box's. */
    int64_t columns, word_step, words;
    int64_t panels, shared_panels; /* of a set; those that one staging serves */
    cvy_dot_scratch scratch;
} cvy_dot_scheme;

static inline int64_t cvy_dot_position_step(const cvy_dot_axis *a)
{
    return a->apart ? 1 : a->stride;
}

static inline int64_t cvy_dot_tap_step(const cvy_dot_axis *a)
{
    return a->apart ? a->box : a->dilation;
}

/* The staged positions that a box of `size` positions reads. */
static inline int64_t cvy_dot_extent(const cvy_dot_axis *a, int64_t size)
{
    return a->apart ? (a->taps - 1) * a->box + size : (size - 1) * a->stride + a->reach + 1;
}

/* For the sliding kernel: those of a window, in whole words. */
static inline int64_t cvy_dot_lines_of_row(const cvy_dot_scheme *s)
{
    return cvy_round_up(s->axis[CVY_BOX_D].taps * s->axis[CVY_BOX_H].taps, CVY_DOT_SLIDING_LINES);
}

/* The words in a row that a depthwise layer reads for so many columns. */
int64_t cvy_dot_row_words(const cvy_dot_scheme *s, int64_t columns);

/* The problem as a scheme sees it, which is what its filter must be made from. */
cvy_problem cvy_dot_simplify(const cvy_problem *given);

/* Completes a scheme that has its problem and filter. `room` bounds the scratch, as far as one
 * output's window allows. False if even that is too large to address. */
bool cvy_dot_choose_boxes(cvy_dot_scheme *s, const cvy_cpu *cpu, size_t room);

/* Makes enough units of work for so many workers. The scratch does not grow. */
void cvy_dot_divide(cvy_dot_scheme *s, const cvy_cpu *cpu, int workers);

/* A unit of work is a box, a set, and the panels that share its staging. */
int64_t cvy_dot_units(const cvy_dot_scheme *s);

/* Writes a phase's offsets from a pixel to the word that each step reads. */
void cvy_dot_list_steps(const cvy_dot_scheme *s, const cvy_dot_phase *phase, int32_t *steps);

double cvy_dot_seconds(const cvy_dot_scheme *s, const cvy_cpu *cpu);

#endif
