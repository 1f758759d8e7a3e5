/* Computes one output as a theory has it. */
#include "check/diagnosis/theory.h"

#include "check/scan.h"
#include "ref/gradient.h"

typedef struct {
    const cvy_theory *theory;
    cvy_filter filter;
    int64_t image;
    int64_t channel_step; /* between the filter's inputs */
    int64_t first, end;   /* of the filter's channels, for one pass over the taps */
    cvy_sum sum;
    double kept, pending; /* the narrow running sum, and the block that has yet to join it */
    int64_t pending_terms;
} summing;

static int64_t channel_in_place(const cvy_theory *t, cvy_ordered which, int64_t c)
{
    const int64_t count = (which == CVY_ORDER_OF_X ? &t->reference.x : &t->reference.y)->size[1];
    return t->ordered != which ? c : t->order ? t->order[c] : count - 1 - c;
}

static void split_filter(summing *s, int64_t k, int64_t outputs)
{
    const cvy_theory *t = s->theory;
    const int64_t part = k % outputs / (outputs / t->parts);
    s->filter.channels /= t->parts;
    s->filter.first_channel += part * s->filter.channels;
    if (t->grouping == CVY_GROUPS_SPLIT_DIAGONAL)
        s->filter.origin += part * s->filter.channels * s->filter.channel_stride;
    if (t->grouping == CVY_GROUPS_SPLIT_PACKED)
        s->filter.origin /= t->parts;
}

static void choose_filter(summing *s, int64_t k)
{
    const cvy_reference *r = &s->theory->reference;
    const cvy_grouping how = s->theory->grouping;
    const int64_t groups = r->problem.groups, outputs = r->y.size[1] / groups;
    if (how == CVY_GROUPS_SHUFFLED)
        k = k % groups * outputs + k / groups;
    if (how == CVY_GROUPS_UNSHUFFLED)
        k = k % outputs * groups + k / outputs;
    s->filter = cvy_reference_filter(r, k);
    int64_t group = k / outputs;
    if (how == CVY_GROUPS_DEAL_OUTPUTS || how == CVY_GROUPS_DEAL_BOTH)
        group = k % groups;
    else if (how == CVY_GROUPS_ALL_FIRST)
        group = 0;
    else if (how == CVY_GROUPS_REVERSED)
        group = groups - 1 - group;
    else if (how == CVY_GROUPS_NEXT || how == CVY_GROUPS_PREVIOUS)
        group = (group + (how == CVY_GROUPS_NEXT ? 1 : groups - 1)) % groups;
    const bool dealt = how == CVY_GROUPS_DEAL_INPUTS || how == CVY_GROUPS_DEAL_BOTH;
    s->filter.first_channel = dealt ? group : group * s->filter.channels;
    s->channel_step = dealt ? groups : 1;
    if (how >= CVY_GROUPS_SPLIT_DIAGONAL)
        split_filter(s, k, outputs);
}

static void close_block(summing *s)
{
    const cvy_accumulator *a = &s->theory->arithmetic.accumulator;
    if (a->rounds_blocks)
        s->pending = cvy_narrow((float)s->pending, a->width, CVY_TIES_TO_EVEN);
    s->kept = cvy_narrow((float)(s->kept + s->pending), a->width, CVY_TIES_TO_EVEN);
    s->pending = 0;
    s->pending_terms = 0;
}

static int64_t weight_offset(const cvy_theory *t, const cvy_point *tap)
{
    const cvy_view *w = &t->reference.w;
    int64_t offset = 0;
    for (int d = 2; d < w->dims; d++)
        offset += (t->flipped_axes >> (d - 2) & 1 ? w->size[d] - 1 - tap->at[d] : tap->at[d]) *
                  w->stride[d];
    return offset;
}

static inline float load(const cvy_theory *t, cvy_role role, const void *tensor, int64_t offset)
{
    const cvy_reference *r = &t->reference;
    if (t->converted[role].dims) {
        const cvy_point point = cvy_point_from_offset(&t->converted[role], offset);
        offset = cvy_point_offset(role == CVY_X ? &r->x : role == CVY_Y ? &r->y : &r->w, &point);
    }
    return cvy_load(tensor, r->problem.dtype, offset);
}

double cvy_theory_output(const cvy_theory *t, const void *y, const cvy_point *output)
{
    return load(t, CVY_Y, y, cvy_point_offset(&t->reference.y, output));
}

enum { ON_PADDING = -1 }; /* in place of a pixel's offset */

static void add_unusual_terms(summing *s, int64_t pixel, int64_t w_at)
{
    const cvy_theory *t = s->theory;
    const cvy_reference *r = &t->reference;
    const cvy_arithmetic a = t->arithmetic;
    const cvy_width x_width = a.spares_x ? CVY_AS_F32 : a.operands;
    const cvy_width w_width = a.spares_w ? CVY_AS_F32 : a.operands;
    const int64_t w_step = s->filter.channel_stride;
    const bool narrow = a.accumulator.width != CVY_AS_F32;
    cvy_sum sum = s->sum;
    for (int64_t c = s->first; c < s->end; c++) {
        const int64_t channel =
            channel_in_place(t, CVY_ORDER_OF_X, s->filter.first_channel + c * s->channel_step);
        const cvy_input x = pixel == ON_PADDING
                                ? (cvy_input){t->padding_value, 0}
                                : cvy_reference_input(r, s->image, channel,
                                                      load(t, CVY_X, r->inputs.x,
                                                           pixel + channel * r->x.stride[1]));
        const double w = cvy_is_pooling(r->problem.op)
                             ? 1
                             : cvy_narrow(load(t, CVY_W_TENSOR, r->inputs.w, w_at + c * w_step),
                                          w_width, a.rounding);
        const double term = cvy_narrow((float)x.value, x_width, a.rounding) * w;
        if (x.doubt != 0)
            cvy_sum_add_doubt(&sum, x.doubt * fabs(w));
        if (r->problem.op == CONVOY_OP_MAXPOOL)
            cvy_sum_raise(&sum, term);
        else
            cvy_sum_add(&sum, term);
        if (narrow) {
            s->pending += term;
            if (++s->pending_terms == a.accumulator.block)
                close_block(s);
        }
    }
    s->sum = sum;
    if (narrow && a.accumulator.block == 0 && !a.accumulator.taps_innermost)
        close_block(s);
}

static void add_tap(void *argument, const cvy_point *input, const cvy_point *tap)
{
    summing *s = argument;
    const cvy_theory *t = s->theory;
    const cvy_reference *r = &t->reference;
    int64_t x_at = cvy_point_offset(&r->x, input) + s->filter.first_channel * r->x.stride[1];
    int64_t w_at = weight_offset(t, tap) + s->filter.origin;
    if (t->arithmetic.operands || t->arithmetic.accumulator.width || t->converted[CVY_X].dims ||
        t->converted[CVY_W_TENSOR].dims || t->ordered == CVY_ORDER_OF_X ||
        cvy_is_pooling(r->problem.op) || cvy_asks_for_prologue(&r->problem)) {
        add_unusual_terms(s, cvy_point_offset(&r->x, input), w_at);
        return;
    }
    cvy_sum sum = s->sum;
    for (int64_t c = 0; c < s->filter.channels; c++) {
        cvy_sum_add(&sum, (double)cvy_load(r->inputs.x, r->problem.dtype, x_at) *
                              cvy_load(r->inputs.w, r->problem.dtype, w_at));
        x_at += s->channel_step * r->x.stride[1];
        w_at += s->filter.channel_stride;
    }
    s->sum = sum;
}

static void add_constant_padding(summing *s, const cvy_point *output)
{
    const cvy_reference *r = &s->theory->reference;
    const convoy_problem *p = &r->problem;
    cvy_view taps = r->w;
    taps.size[0] = taps.size[1] = 1;
    for (int64_t i = 0; i < cvy_view_elements(&taps); i++) {
        const cvy_point tap = cvy_point_at(&taps, i);
        bool outside = false;
        for (int a = 0; a < p->rank; a++) {
            const int64_t t = p->flip ? p->kernel[a] - 1 - tap.at[2 + a] : tap.at[2 + a];
            outside |=
                cvy_reference_source(
                    r, a, output->at[2 + a] * p->stride[a] + t * p->dilation[a] - p->pad[a]) < 0;
        }
        if (outside)
            add_unusual_terms(s, ON_PADDING, weight_offset(s->theory, &tap) + s->filter.origin);
    }
}

static void count_tap(void *taps, const cvy_point *input, const cvy_point *tap)
{
    (void)input, (void)tap;
    ++*(int64_t *)taps;
}

static void add_padding(const cvy_reference *r, const cvy_point *output, cvy_sum *sum)
{
    const int64_t *kernel = r->problem.kernel, window = kernel[0] * kernel[1] * kernel[2];
    int64_t taps = 0;
    cvy_reference_taps(r, output, count_tap, &taps);
    if (r->problem.op == CONVOY_OP_AVGPOOL)
        sum->terms = window;
    else if (taps < window)
        cvy_sum_raise(sum, 0);
}

static float round_operand(const void *arithmetic, cvy_role role, float value)
{
    const cvy_arithmetic *a = arithmetic;
    const bool spared = role == CVY_X ? a->spares_x : a->spares_w;
    return cvy_narrow(value, spared ? CVY_AS_F32 : a->operands, a->rounding);
}

static cvy_sum gradient_sum_at(const cvy_theory *t, cvy_point output)
{
    for (int d = 2; d < t->reference.y.dims; d++)
        if (t->flipped_axes >> (d - 2) & 1)
            output.at[d] = t->reference.y.size[d] - 1 - output.at[d];
    return cvy_gradient_sum(&t->reference, &output, t->arithmetic.operands ? round_operand : NULL,
                            &t->arithmetic);
}

static cvy_sum sum_at(const cvy_theory *t, const cvy_point *output)
{
    if (t->reference.form != CVY_LAYER_SUMS)
        return gradient_sum_at(t, *output);
    const cvy_accumulator *a = &t->arithmetic.accumulator;
    summing s = {
        .theory = t, .image = output->at[0], .sum = cvy_sum_start(t->reference.problem.op)};
    choose_filter(&s, channel_in_place(t, CVY_ORDER_OF_FILTERS, output->at[1]));
    for (; s.end < s.filter.channels; s.first = s.end) {
        s.end = a->taps_innermost ? s.first + 1 : s.filter.channels;
        cvy_reference_taps(&t->reference, output, add_tap, &s);
        if (t->padding_value != 0)
            add_constant_padding(&s, output);
        if (a->width != CVY_AS_F32 && (a->block == 0 || s.end == s.filter.channels))
            close_block(&s);
    }
    if (a->width != CVY_AS_F32)
        s.sum.value = s.kept;
    if (t->padding_is_data)
        add_padding(&t->reference, output, &s.sum);
    return s.sum;
}

static double activate(const cvy_theory *t, double alpha, double v)
{
    if (t->activates_twice)
        v = cvy_reference_activate(&t->reference.problem, alpha, v);
    return cvy_reference_activate(&t->reference.problem, alpha, v);
}

/* What a term comes to, where `absent` stands for none. */
static double used(cvy_term_use use, double term, double scale, double absent)
{
    return use == CVY_TERM_MISSING   ? absent
           : use == CVY_TERM_DOUBLED ? 2 * term
           : use == CVY_TERM_SCALED  ? scale * term
                                     : term;
}

cvy_exact cvy_theory_at(const cvy_theory *t, const cvy_point *output)
{
    cvy_point source = *output;
    source.at[1] = channel_in_place(t, CVY_ORDER_OF_Y, output->at[1]);
    cvy_exact e = cvy_reference_finish(&t->reference, &source, sum_at(t, &source));
    if (!t->factors && !t->offsets && !t->scale && !t->bias && !t->residual && !t->activates_twice)
        return e;
    e.bias = used(t->bias, e.bias, e.scale, 0);
    e.residual = used(t->residual, e.residual, e.scale, 0);
    e.scale = used(t->scale, e.scale, e.scale, 1);
    e.bias += t->offsets ? t->offsets[output->at[1]] : 0;
    e.scale *= t->factors ? t->factors[output->at[1]] : 1;
    const bool late_scale = t->scale == CVY_TERM_LATE, late_bias = t->bias == CVY_TERM_LATE;
    const bool late_residual = t->residual == CVY_TERM_LATE;
    e.argument = (late_scale ? 1 : e.scale) * e.sum.value + (late_bias ? 0 : e.bias) +
                 (late_residual ? 0 : e.residual);
    e.value = (late_scale ? e.scale : 1) * activate(t, e.alpha, e.argument) +
              (late_bias ? e.bias : 0) + (late_residual ? e.residual : 0);
    return e;
}
