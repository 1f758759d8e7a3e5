/* What the solvers for depthwise and narrow grouped convolution share with their kernels. */
#ifndef CVY_CPU_DEPTHWISE_DEPTHWISE_H
#define CVY_CPU_DEPTHWISE_DEPTHWISE_H

#include "cpu/isa.h"
#include "cpu/window/tile.h"

enum {
    CVY_SLIDE_TAPS = 7,           /* of one run: their weights stay in registers */
    CVY_SHORT_TAPS = 4,           /* of the filters that short.c takes */
    CVY_DOUBLING_TAPS = 4,        /* along H and W, of the filters that doubling.c takes */
    CVY_PREFETCH_FLOATS = 512,    /* how far ahead in a stream */
    CVY_DEPTHWISE_MAX_PHASES = 32 /* along one axis */
};

/* Lines and runs are explained in slide.h. x and w are offsets in floats. */
typedef struct cvy_slide_line {
    int64_t x, w;
    int64_t lane; /* of x's row, that the first column of pixels starts at */
} cvy_slide_line;

typedef struct cvy_slide_run {
    int64_t position; /* of its first tap, from the window's */
    int64_t w;
    int taps;
} cvy_slide_run;

/* Output r + count * q has the taps of phase[r], the first at input q * stride - phase[r].pad.
 * Only a transposed convolution has more than one phase. */
typedef struct cvy_phases {
    int64_t count, stride;
    cvy_phase phase[CVY_DEPTHWISE_MAX_PHASES];
} cvy_phases;

/* Packed weights are f32 [vector of output channels][slot][tap][lane], with one lane where the
 * kernel's own lanes are pixels. */
typedef struct cvy_depthwise_packing {
    int64_t lanes, slots, taps;
    /* Lanes that the sums move round, in groups whose size is a power of two; otherwise 1. */
    int64_t rotation;
} cvy_depthwise_packing;

/* Where tap 0 from input c of its group to output channel k lies. A slot is an input channel,
 * except that with a rotation a lane keeps its input, and the slot says where its sum ends up. */
static inline int64_t cvy_packed_offset(const cvy_depthwise_packing *packing, int64_t k, int64_t c)
{
    const int64_t turns = packing->rotation - 1, lane = k & (packing->lanes - 1);
    const int64_t slot = (c & ~turns) + turns - ((c - k) & turns);
    return ((k - lane) * packing->slots + slot * packing->lanes) * packing->taps + (lane & ~turns) +
           (c & turns);
}

/* The staged variants apply at every size of input, and to every layout and type. */
typedef enum cvy_depthwise_variant {
    CVY_DEPTHWISE_SHORT,
    CVY_DEPTHWISE_CHANNELS,
    CVY_DEPTHWISE_STAGED_CHANNELS,
    CVY_DEPTHWISE_PIXELS,
    CVY_DEPTHWISE_STAGED_PIXELS,
    CVY_DEPTHWISE_DOUBLING, /* with either kind of lane, and the weights of channels */
    CVY_DEPTHWISE_SQUARE,   /* in vectors of pixels */
    CVY_DEPTHWISE_2X2,      /* in vectors of channels */
    CVY_DEPTHWISE_VARIANTS
} cvy_depthwise_variant;

/* The choices that an estimate rests on. */
typedef struct cvy_depthwise_layout {
    cvy_depthwise_variant variant;
    cvy_tile_walk tiling;
    cvy_tile_size unit; /* the multiples that a tile's sizes must or should be */
    cvy_depthwise_packing packing;
    int vector;  /* lanes */
    int outputs; /* of the microkernel */
    cvy_lanes lanes;
    bool stage_x, stage_y, prefetch;
    bool fuses_epilogue; /* the kernel applies the epilogue; a staged y is then only moved */
    bool spreads;       /* lanes are channels, and each gets a copy of each of its group's inputs */
    bool along_row;     /* lanes are pixels, and there is one row, so outputs are its vectors */
    int64_t spacing;    /* between a microkernel's outputs, so that dilated taps form runs */
    int64_t run_step;   /* taps from one of a run to the next */
    int64_t run_stride; /* inputs of a run from one output to the next: 1, or 2 for a single run */
    int64_t ring_planes;
    /* Where the parts of a worker's scratch start, in floats. The table of lines comes first. */
    int64_t present_at, runs_at, offsets_at, x_at, y_at, extra_at, scratch_floats;
} cvy_depthwise_layout;

typedef struct cvy_depthwise_plan {
    cvy_depthwise_layout layout;
    cvy_phases axis[CVY_AXES];
    /* The runs of phase r of the sliding axis start at runs[first_run[r]]. */
    int64_t first_run[CVY_DEPTHWISE_MAX_PHASES + 1];
    cvy_slide_run runs[];
} cvy_depthwise_plan;

typedef struct cvy_depthwise_kernel {
    int lanes, outputs; /* of the microkernel */
    cvy_tile_work work;
    bool converts; /* it can take 16-bit tensors where they lie, if it stages neither */
} cvy_depthwise_kernel;

CVY_ISA_DECLARE(cvy_depthwise_kernel, cvy_depthwise_channels);
CVY_ISA_DECLARE(cvy_depthwise_kernel, cvy_depthwise_pixels);

CVY_ISA_DECLARE(cvy_depthwise_kernel, cvy_depthwise_rows);
CVY_ISA_DECLARE(cvy_depthwise_kernel, cvy_depthwise_short);
CVY_ISA_DECLARE(cvy_depthwise_kernel, cvy_depthwise_doubling);
CVY_ISA_DECLARE(cvy_depthwise_kernel, cvy_depthwise_square);
CVY_ISA_DECLARE(cvy_depthwise_kernel, cvy_depthwise_2x2);

/* Tiles a problem. False where the variant does not apply. */
bool cvy_depthwise_lay_out(const cvy_problem *p, const cvy_cpu *cpu, cvy_depthwise_variant variant,
                           int64_t scratch_limit, cvy_depthwise_layout *layout);

/* One thread's time. */
double cvy_depthwise_seconds(const cvy_problem *p, const cvy_cpu *cpu,
                             const cvy_depthwise_layout *layout);

static inline int cvy_sliding_axis(const cvy_depthwise_layout *layout)
{
    return layout->lanes == CVY_LANES_PIXELS && !layout->along_row ? CVY_H : CVY_W;
}

static inline int64_t cvy_phase_count(const cvy_problem *p, int axis)
{
    return p->op == CONVOY_OP_TRANSPOSED ? p->stride[axis] : 1;
}

#endif
