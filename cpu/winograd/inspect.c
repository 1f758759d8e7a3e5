/* Recognises the filters that must not be transformed. For any other, each search ends early. */
#include <math.h>
#include <stdlib.h>

#include "core/element.h"
#include "cpu/winograd/state.h"

/* Beside larger weights, the underflow of transformed inputs could show. */
static const float LARGEST_NORM = 0x1p40f;
static const double NEGLIGIBLE = 0x1p-12; /* of a norm */
enum { FEW_INPUTS = 5 };

/* With integer inputs, their sums must be exact. */
static bool holds_only_integers(const cvy_problem *p, const void *w)
{
    for (int64_t i = 0; i < p->groups * cvy_group_weights(p); i++) {
        const float weight = cvy_load(w, p->dtype, i);
        if (weight != truncf(weight))
            return false;
    }
    return true;
}

static bool tap_is_zero(const cvy_problem *p, const void *w, int64_t origin)
{
    for (int64_t g = 0; g < p->groups; g++)
        for (int64_t k = 0; k < p->out_channels; k++)
            for (int64_t c = 0; c < p->in_channels; c++)
                if (cvy_load(w, p->dtype, origin + g * p->w.group + k * p->w.out + c * p->w.in) !=
                    0)
                    return false;
    return true;
}

/* A causal mask must let nothing through, and a transform would pass rounding errors. */
static bool masks_a_tap(const cvy_problem *p, const void *w)
{
    for (int64_t d = 0; d < p->kernel[CVY_D]; d++)
        for (int64_t h = 0; h < p->kernel[CVY_H]; h++)
            for (int64_t i = 0; i < p->kernel[CVY_W]; i++)
                if (tap_is_zero(p, w,
                                p->w.origin + d * p->w.axis[CVY_D] + h * p->w.axis[CVY_H] +
                                    i * p->w.axis[CVY_W]))
                    return true;
    return false;
}

/* Of the weights from input channel c to output channel k of a group. */
static double kernel_squares(const cvy_problem *p, const void *w, int64_t group, int64_t k,
                             int64_t c)
{
    const int64_t first = group * p->w.group + k * p->w.out + c * p->w.in;
    double squares = 0;
    for (int64_t tap = 0; tap < cvy_volume(p->kernel); tap++) {
        const double weight = cvy_load(w, p->dtype, first + tap * llabs(p->w.axis[CVY_W]));
        squares += weight * weight;
    }
    return squares;
}

/* Peaks are taken over all input channels. A channel that an output does not read can so hide what
 * is uneven in those that it does. These two find the filters that are built that way. */
static bool ignores_most_inputs(const cvy_problem *p, const void *w, const float *norms,
                                int64_t group, int64_t k)
{
    int64_t read = 0, ignored = 0;
    for (int64_t c = 0; c < p->in_channels && read < FEW_INPUTS; c++)
        if (norms[c] > 0)
            ++*(kernel_squares(p, w, group, k, c) > 0 ? &read : &ignored);
    return read > 0 && read < FEW_INPUTS && ignored > read;
}

static bool feeds_one_output(const cvy_problem *p, const void *w, double norm, int64_t group,
                             int64_t c)
{
    int readers = 0;
    for (int64_t k = 0; k < p->out_channels && readers < 2; k++)
        readers += kernel_squares(p, w, group, k, c) >= NEGLIGIBLE * NEGLIGIBLE * norm * norm;
    return readers < 2;
}

static bool group_needs_direct_sums(const cvy_problem *p, const void *w, const float *norms,
                                    int64_t group)
{
    float largest = 0;
    for (int64_t c = 0; c < p->in_channels; c++)
        largest = fmaxf(largest, norms[c]);
    if (largest >= LARGEST_NORM)
        return true;
    /* Training leaves dead channels, whose weights are anything but even. */
    for (int64_t c = 0; c < p->in_channels; c++)
        if (norms[c] > NEGLIGIBLE * largest && feeds_one_output(p, w, norms[c], group, c))
            return true;
    for (int64_t k = 0; k < p->out_channels; k++)
        if (ignores_most_inputs(p, w, norms, group, k))
            return true;
    return false;
}

bool cvy_needs_direct_sums(const cvy_problem *p, const void *w, const float *norms)
{
    for (int64_t g = 0; g < p->groups; g++)
        if (group_needs_direct_sums(p, w, norms + g * p->in_channels, g))
            return true;
    return holds_only_integers(p, w) || masks_a_tap(p, w);
}
