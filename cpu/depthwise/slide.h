/* The one microkernel of depthwise and narrow grouped convolution.
 *
 * It holds a few outputs that are neighbours along one axis, the sliding axis. A run is a few taps
 * along that axis, as far apart as the outputs are, so that each input that is loaded feeds every
 * tap of the run. A line is one choice of all the other taps. What the lanes hold is the caller's
 * business: channels while it slides along W, or pixels of a row while it slides along H. */
#ifndef CVY_CPU_DEPTHWISE_SLIDE_H
#define CVY_CPU_DEPTHWISE_SLIDE_H

#include "cpu/depthwise/depthwise.h"
#include "cpu/io/activate.h"
#include "cpu/simd/lanes.h"

enum { CVY_SLIDE_OUTPUTS = VEC_REGISTERS >= 32 ? 14 : 7 };

/* The same work again, further on: in the next rows or channels, or for the next outputs. */
typedef struct cvy_slide_repeat {
    int64_t count, x, w, y, residual, channel;
} cvy_slide_repeat;

typedef struct cvy_slide cvy_slide;

/* Computes up to CVY_SLIDE_OUTPUTS outputs in every column of every repeat. */
typedef void (*cvy_slide_kernel)(const cvy_slide *s);

/* A column is one vector across the lanes' axis. Offsets and steps count floats. */
struct cvy_slide {
    cvy_slide_kernel kernel;
    const cvy_slide_line *lines,
        *lines_end; /* no line's lane is below the first's or above the last's */
    const cvy_slide_run *runs;
    int64_t run_count;
    int64_t run_stride; /* inputs of a run from one output to the next: 1 or 2 */
    int outputs;
    cvy_slide_repeat repeat;

    const float *x;             /* at position 0 of the sliding axis, for the first output */
    int64_t x_position, x_step; /* to the next position, and to a run's next input */
    int64_t x_lanes;            /* beyond these lie zeros, which are not read */
    int64_t x_lane_mask;        /* the column of channels at lane l reads from l & x_lane_mask */
    /* Where two columns share cache lines, the one at a lane with this bit takes the lines from the
     * last, which are the likeliest to be still in a crowded cache. */
    int64_t backward_lane;
    const float *w;
    int64_t w_step, w_column; /* to a run's next tap, and to the next column */
    /* In narrow groups the sums move one lane round their group after each pass over all taps. */
    int64_t passes, w_pass;
    int32_t rotation[VEC_LANES];

    int64_t lanes;     /* of all columns together */
    int64_t lane_step; /* how many fewer each further output has */
    float *y;
    const float *residual;
    int64_t y_step, residual_step;
    const float *scale, *bias; /* may be NULL */
    bool prefetches;
    int64_t x_ahead, y_ahead; /* from a block to the stretch that it prefetches */
    cvy_activation activation;
    /* For each run, bit i says whether its input i exists. */
    uint64_t *present;
};

/* Neighbouring outputs along the sliding axis. Their windows start `stride` positions apart from
 * `start`, and inputs exist in [0, size). */
typedef struct cvy_slide_range {
    int64_t outputs, start, stride, size;
    int64_t spacing;
    const float *x; /* at position 0 */
    float *y;
    const float *residual;
    int64_t y_pitch, residual_pitch;
    cvy_slide_repeat repeat;
} cvy_slide_range;

#define cvy_slide_channels_kernel CVY_ISA_NAME(cvy_slide_channels_kernel)
#define cvy_slide_pixels_kernel CVY_ISA_NAME(cvy_slide_pixels_kernel)
#define cvy_slide_over CVY_ISA_NAME(cvy_slide_over)

/* The kernel for a slide's runs. With a run_stride of 2, pixels are taken 2 apart as well. */
cvy_slide_kernel cvy_slide_channels_kernel(const cvy_slide *s);
cvy_slide_kernel cvy_slide_pixels_kernel(const cvy_slide *s);

/* Calls the kernel for a whole range, setting the fields that say where. */
void cvy_slide_over(cvy_slide *s, const cvy_slide_range *range);

/* The inputs that a tile's outputs reach. Padding of zeros is left out, and then never read. */
static inline cvy_image_box cvy_slide_inputs(const cvy_problem *p, const cvy_image_box *tile)
{
    cvy_image_box in = *tile;
    for (int a = 0; a < CVY_AXES; a++) {
        in.axis[a] = cvy_window_span(p, a, tile->axis[a]);
        if (p->pad_mode == CONVOY_PAD_ZEROS)
            in.axis[a] = cvy_span_clip(in.axis[a], p->in[a]);
    }
    return in;
}

/* The taps of one output, across the sliding axis, that fall on a tile's inputs. */
typedef struct cvy_slide_taps {
    int64_t count, input, input_step, tap, tap_step; /* inputs count from the tile's first */
} cvy_slide_taps;

static inline cvy_slide_taps cvy_slide_taps_of(const cvy_phases *axis, int64_t output,
                                               cvy_span inputs)
{
    const int64_t q = axis->count == 1 ? output : cvy_steps(output + 1, axis->count) - 1;
    const cvy_phase *phase = &axis->phase[output - q * axis->count];
    const int64_t start = q * axis->stride - phase->pad - inputs.first;
    const cvy_span taps = cvy_inside(start, phase->dilation, phase->taps, inputs.count);
    return (cvy_slide_taps){taps.count, start + taps.first * phase->dilation, phase->dilation,
                            phase->first_tap + taps.first * phase->tap_step, phase->tap_step};
}

/* Fills in the usual values. Staged sums get their epilogue later. */
static inline void cvy_slide_begin(cvy_slide *s, const cvy_problem *p,
                                   const cvy_depthwise_layout *layout, float *scratch)
{
    s->present = (uint64_t *)(scratch + layout->present_at);
    s->run_stride = layout->run_stride;
    s->x_lanes = INT64_MAX / 2;
    s->x_lane_mask = -1;
    s->passes = 1;
    s->prefetches = layout->prefetch && !layout->stage_x && !layout->stage_y;
    s->backward_lane = s->x_ahead = s->y_ahead = s->w_pass = s->w_column = s->lane_step = 0;
    s->scale = s->bias = s->residual = NULL;
    s->activation = layout->fuses_epilogue ? cvy_activation_of(&p->epilogue) : cvy_no_activation();
}

#endif
