/* Recognises the filters that must not be transformed. For any other, each search ends at once. */
#include <math.h>

#include "core/element.h"
#include "cpu/winograd/state.h"

/* Beside larger weights, the underflow of transformed inputs could show. */
static const float LARGEST_NORM = 0x1p40f;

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

bool cvy_needs_direct_sums(const cvy_problem *p, const void *w, const float *norms)
{
    for (int64_t c = 0; c < p->groups * p->in_channels; c++)
        if (norms[c] >= LARGEST_NORM)
            return true;
    return holds_only_integers(p, w) || masks_a_tap(p, w);
}
