/* Weighs each channel of x by its weights, so that no bound depends on the channels' units. */
#include "ref/window.h"

#include <stdlib.h>

#include "core/arith.h"
#include "core/element.h"
#include "ref/gradient.h"

static int64_t tap_count(const cvy_reference *r)
{
    return r->w.size[2] * r->w.size[3] * r->w.size[4];
}

/* In every layout of w the taps are evenly spaced, in row-major order. */
static int64_t tap_stride(const cvy_reference *r)
{
    return r->w.stride[r->w.dims - 1];
}

static inline void include(cvy_channel_size *size, float value)
{
    if (!isfinite(value)) {
        size->non_finite = true;
        return;
    }
    cvy_sum_add(&size->sum, value);
    size->peak = fabsf(value) > size->peak ? fabsf(value) : size->peak;
}

/* Its inner loop runs along the channels or the last axis, whichever is denser. */
static cvy_channel_size *measure_channels(const void *data, convoy_dtype dtype,
                                          const cvy_view *view)
{
    cvy_channel_size *sizes = calloc((size_t)view->size[1], sizeof *sizes);
    const int last = view->dims - 1, inner = view->stride[1] < view->stride[last] ? 1 : last;
    cvy_view lines = *view;
    lines.size[inner] = 1;
    for (int64_t line = 0, count = sizes ? cvy_view_elements(&lines) : 0; line < count; line++) {
        const cvy_point start = cvy_point_at(&lines, line);
        const int64_t first = cvy_point_offset(view, &start);
        for (int64_t i = 0; i < view->size[inner]; i++)
            include(&sizes[inner == 1 ? i : start.at[1]],
                    cvy_load(data, dtype, first + i * view->stride[inner]));
    }
    return sizes;
}

static convoy_status measure_both(const cvy_reference *r, cvy_weighting *weighting, cvy_reason *why)
{
    weighting->of_x = measure_channels(r->inputs.x, r->dtypes[CVY_X], &r->x);
    weighting->of_dy = measure_channels(r->inputs.w, r->dtypes[CVY_W_TENSOR], &r->w);
    if (weighting->of_x && weighting->of_dy)
        return CONVOY_OK;
    cvy_weighting_destroy(weighting);
    return cvy_no_memory(why, "the channels' sizes");
}

convoy_status cvy_weighting_create(const cvy_reference *r, cvy_weighting *weighting,
                                   cvy_reason *why)
{
    *weighting = (cvy_weighting){0};
    if (cvy_is_pooling(r->problem.op))
        return CONVOY_OK;
    if (r->form == CVY_WEIGHT_SUMS)
        return measure_both(r, weighting, why);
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
                const double w = cvy_load(r->inputs.w, r->dtypes[CVY_W_TENSOR],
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
    free(weighting->of_x);
    free(weighting->of_dy);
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
        const float given = cvy_load(r->inputs.x, r->dtypes[CVY_X], pixel + c * r->x.stride[1]);
        const double x = fabs(cvy_reference_input(r, input->at[0], c, given).value);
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
            cvy_sum_add(&sum, x * cvy_load(r->inputs.w, r->dtypes[CVY_W_TENSOR],
                                           f.origin + c * f.channel_stride + t * step));
    }
    sum.norm = sqrt(sum.norm);
    return sum;
}

cvy_sum cvy_sum_at_channel_peaks(const cvy_reference *r, const cvy_weighting *weighting,
                                 const cvy_point *weight)
{
    const cvy_channel_pair pair = cvy_channels_of_weight(r, weight);
    const cvy_channel_size *x = &weighting->of_x[pair.x], *dy = &weighting->of_dy[pair.dy];
    return (cvy_sum){.magnitude = fmax(x->peak * dy->sum.magnitude, dy->peak * x->sum.magnitude),
                     .norm = fmax(x->peak * sqrt(dy->sum.norm), dy->peak * sqrt(x->sum.norm)),
                     .terms = cvy_max(x->sum.terms, dy->sum.terms)};
}

bool cvy_channels_hold_non_finite(const cvy_reference *r, const cvy_weighting *weighting,
                                  const cvy_point *weight)
{
    const cvy_channel_pair pair = cvy_channels_of_weight(r, weight);
    return weighting->of_x[pair.x].non_finite || weighting->of_dy[pair.dy].non_finite;
}
