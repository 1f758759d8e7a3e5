/* Weighs each channel of x by its weights, so that no bound depends on the channels' units. */
#include "ref/window.h"

#include <stdlib.h>

#include "core/element.h"

static int64_t tap_count(const cvy_reference *r)
{
    return r->w.size[2] * r->w.size[3] * r->w.size[4];
}

/* In every layout of w the taps are evenly spaced, in row-major order. */
static int64_t tap_stride(const cvy_reference *r)
{
    return r->w.stride[r->w.dims - 1];
}

convoy_status cvy_weighting_create(const cvy_reference *r, cvy_weighting *weighting,
                                   cvy_reason *why)
{
    *weighting = (cvy_weighting){0};
    if (cvy_is_pooling(r->problem.op))
        return CONVOY_OK;
    const int64_t taps = tap_count(r), step = tap_stride(r);
    double *norms = weighting->norms = calloc((size_t)r->x.size[1], sizeof *norms);
    bool *live = weighting->live = calloc((size_t)taps, sizeof *live);
    if (!norms || !live) {
        cvy_weighting_destroy(weighting);
        return cvy_no_memory(why, "the weights' norms");
    }
    for (int64_t k = 0; k < r->y.size[1]; k++) {
        const cvy_filter f = cvy_reference_filter(r, k);
        for (int64_t c = 0; c < f.channels; c++)
            for (int64_t t = 0; t < taps; t++) {
                const double w = cvy_load(r->inputs.w, r->problem.dtype,
                                          f.origin + c * f.channel_stride + t * step);
                live[t] |= w != 0;
                norms[f.first_channel + c] += isfinite(w) ? w * w : 0;
            }
    }
    for (int64_t c = 0; c < r->x.size[1]; c++)
        norms[c] = sqrt(norms[c]);
    return CONVOY_OK;
}

void cvy_weighting_destroy(cvy_weighting *weighting)
{
    free(weighting->norms);
    free(weighting->live);
    *weighting = (cvy_weighting){0};
}

typedef struct {
    const cvy_reference *r;
    const cvy_weighting *weighting;
    cvy_filter filter;
    double peak;
} peak_search;

static void raise_peak(void *argument, const cvy_point *input, const cvy_point *tap)
{
    peak_search *s = argument;
    const cvy_reference *r = s->r;
    const cvy_weighting *weighting = s->weighting;
    if (weighting->live && !weighting->live[cvy_point_offset(&r->w, tap) / tap_stride(r)])
        return;
    const int64_t pixel = cvy_point_offset(&r->x, input), first = s->filter.first_channel;
    for (int64_t c = first; c < first + s->filter.channels; c++) {
        const double x = fabsf(cvy_load(r->inputs.x, r->problem.dtype, pixel + c * r->x.stride[1]));
        const double weighted = weighting->norms ? weighting->norms[c] * x : x;
        if (weighted > s->peak && isfinite(weighted))
            s->peak = weighted;
    }
}

double cvy_window_peak(const cvy_reference *r, const cvy_weighting *weighting,
                       const cvy_point *output)
{
    peak_search s = {r, weighting, cvy_reference_filter(r, output->at[1]), 0};
    cvy_reference_taps(r, output, raise_peak, &s);
    return s.peak;
}

cvy_sum cvy_sum_at_peak(const cvy_reference *r, const cvy_weighting *weighting, int64_t k,
                        double peak)
{
    if (!weighting->norms)
        return (cvy_sum){.magnitude = peak, .norm = peak, .terms = 1};
    const cvy_filter f = cvy_reference_filter(r, k);
    const int64_t taps = tap_count(r), step = tap_stride(r);
    cvy_sum sum = {0};
    for (int64_t c = 0; c < f.channels; c++) {
        const double norm = weighting->norms[f.first_channel + c], x = norm > 0 ? peak / norm : 0;
        for (int64_t t = 0; t < taps; t++)
            cvy_sum_add(&sum, x * cvy_load(r->inputs.w, r->problem.dtype,
                                           f.origin + c * f.channel_stride + t * step));
    }
    sum.norm = sqrt(sum.norm);
    return sum;
}
