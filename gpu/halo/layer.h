/* A problem as the halo kernel sees it: a plain convolution whose rows of weights may belong to
 * several output phases. */
#ifndef CVY_GPU_HALO_LAYER_H
#define CVY_GPU_HALO_LAYER_H

#include "gpu/halo/kernels/parameters.h"

/* Tap j of position q reads input q * stride + j * dilation - pad, for each of the outputs
 * q * up + r - crop with r below up. */
typedef struct cvy_halo_line {
    int in, out, positions, taps, stride, dilation, pad, up, crop;
    int64_t origin, per_tap, per_phase; /* as in cvy_halo_taps */
} cvy_halo_line;

/* Few output channels leave most of a wgmma idle. Pairing gives each position two neighbouring
 * outputs along an axis, as twice the rows; it pays where their windows mostly overlap. */
enum { CVY_HALO_UNPAIRED = -1 };

/* What a weight format depends on, besides the filter. */
typedef struct cvy_halo_form {
    cvy_halo_math math;
    int paired_axis;
} cvy_halo_form;

enum { CVY_HALO_MAX_FORMS = 4 };

typedef struct cvy_halo_layer {
    cvy_problem problem; /* with its axes folded */
    cvy_halo_math math;
    cvy_halo_line line[CVY_AXES];
    int paired_axis;
    bool scaled;                 /* f32 tensors in f16 operands */
    int rows, granule, granules; /* as in cvy_halo_rows */
    int channel_steps, taps, phases;
    bool prologue;        /* which only threads can apply, as they stage x */
    bool writes_back;     /* as in cvy_halo_parameter */
    bool lacks_taps;      /* some phase has zeros in the place of a tap */
    double traffic_bytes; /* of all its tensors */
    int element_bytes, step_channels, planes;
    cvy_halo_loader loader; /* the best by threads, if x is aligned */
    cvy_halo_storer storer; /* the best, if y and the residual are aligned */
} cvy_halo_layer;

static inline bool cvy_halo_by_pixels(cvy_halo_storer storer)
{
    return storer == CVY_HALO_BY_PIXEL || storer == CVY_HALO_BY_PAIR;
}

/* Declines what the kernel cannot index, and what it could only do with mostly zero weights. */
bool cvy_halo_layer_of(const cvy_problem *p, cvy_halo_form form, cvy_halo_layer *layer,
                       cvy_reason *why);

/* The forms worth trying, at least one. They do not depend on the size of x. */
int cvy_halo_forms(const cvy_problem *p, cvy_halo_form forms[CVY_HALO_MAX_FORMS]);

/* The greatest offset within one image, channels aside. */
int64_t cvy_halo_reach(const cvy_strides *strides, const int64_t size[CVY_AXES]);

/* Packed weights are a scaled layer's row scales and channel scales, and then the steps. */
size_t cvy_halo_row_scale_bytes(const cvy_halo_layer *layer);
size_t cvy_halo_scale_bytes(const cvy_halo_layer *layer);
size_t cvy_halo_packed_bytes(const cvy_halo_layer *layer);
uint64_t cvy_halo_format(const cvy_halo_layer *layer);

#endif
