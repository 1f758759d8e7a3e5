/* Makes departures from their particulars, and applies any departure to a theory. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "check/diagnosis/departure.h"
#include "check/diagnosis/ways.h"

enum { LISTED_CHANNELS = 8 };

void cvy_word_departure(cvy_departure *d, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(d->text, sizeof d->text, format, arguments);
    va_end(arguments);
}

cvy_departure cvy_constant_padding(double value)
{
    cvy_departure d = {CVY_CAUSE_PADDING, PAD_CONSTANT, .number = value};
    cvy_word_departure(&d, "the padding is the constant %g", value);
    return d;
}

cvy_departure cvy_leaky_slope(double slope)
{
    cvy_departure d = {CVY_CAUSE_ACTIVATION, ACT_SLOPE, .number = slope};
    cvy_word_departure(&d, "the activation is act=leaky_relu with alpha=%g", slope);
    return d;
}

static cvy_reason order_text(const int64_t *order, int64_t channels)
{
    int64_t moved = 0, last_moved = 0, mirrored = 0;
    for (int64_t c = 0; order && c < channels; c++) {
        mirrored += order[c] == channels - 1 - c;
        moved += order[c] != c;
        last_moved = order[c] != c ? c : last_moved;
    }
    cvy_reason text = {"are in the order"};
    if (!order || mirrored == channels)
        return (cvy_reason){"are reversed"};
    if (moved == 2 && order[order[last_moved]] == last_moved) {
        cvy_explain(&text, "%" PRId64 " and %" PRId64 " are swapped", order[last_moved],
                    last_moved);
        return text;
    }
    for (int64_t c = 0; c < channels && c < LISTED_CHANNELS; c++)
        cvy_append(&text, "%s %" PRId64, c ? "," : "", order[c]);
    if (channels > LISTED_CHANNELS)
        cvy_append(&text, " and so on, with %" PRId64 " of %" PRId64 " out of place", moved,
                   channels);
    return text;
}

cvy_departure cvy_channel_order(cvy_ordered which, const int64_t *order, int64_t channels)
{
    static const char *const names[] = {[CVY_ORDER_OF_X] = "x's channels",
                                        [CVY_ORDER_OF_Y] = "y's channels",
                                        [CVY_ORDER_OF_FILTERS] = "w's filters"};
    cvy_departure d = {CVY_CAUSE_CHANNEL_ORDER, (int)which, .order = order};
    cvy_word_departure(&d, "%s %s%s", names[which], order_text(order, channels).text,
                       !order && channels == 3 ? ", as BGR is to RGB" : "");
    return d;
}

/* ---------------------------------------------------------------------------------- applying */

static void change_padding(cvy_theory *t, const cvy_departure *d)
{
    convoy_problem *p = &t->reference.problem;
    for (int a = 0; d->how == PAD_SHIFTED && a < p->rank; a++) {
        p->pad[a] += d->value[a];
        p->pad_end[a] -= d->value[a];
    }
    if (d->how == PAD_MODE || d->how == PAD_CONSTANT)
        p->pad_mode = (convoy_pad_mode)d->value[0];
    t->padding_value = d->number;
    if (d->how == PAD_OTHER_DIVISOR || d->how == PAD_IS_DATA)
        p->count_pad = d->how == PAD_OTHER_DIVISOR && !p->count_pad;
    t->padding_is_data = d->how == PAD_IS_DATA;
}

static void change_dilation(convoy_problem *p, const cvy_departure *d)
{
    for (int a = 0; a < p->rank; a++) {
        const int64_t growth = (d->value[a] - p->dilation[a]) * (p->kernel[a] - 1);
        p->dilation[a] = d->value[a];
        p->pad[a] += d->how == DILATION_AND_PAD ? growth / 2 : 0;
        p->pad_end[a] += d->how == DILATION_AND_PAD ? growth - growth / 2 : 0;
    }
}

static void change_activation(cvy_theory *t, const cvy_departure *d)
{
    convoy_problem *p = &t->reference.problem;
    t->activates_twice = d->how == ACT_TWICE;
    if (d->how == ACT_OTHER) {
        p->act = (convoy_act)d->value[0];
        p->alpha = cvy_default_alpha(p->act);
    }
    if (d->how == ACT_SLOPE) {
        p->act = CONVOY_ACT_LEAKY_RELU;
        p->alpha = (float)d->number;
    }
}

bool cvy_is_layout(const cvy_departure *d)
{
    return d->cause >= CVY_CAUSE_X_LAYOUT && d->cause <= CVY_CAUSE_Y_LAYOUT;
}

bool cvy_is_conversion(const cvy_departure *d)
{
    return cvy_is_layout(d) && d->how == LAYOUT_CONVERTED;
}

static void change_layout(cvy_theory *t, const cvy_departure *d, cvy_role role, cvy_view *view)
{
    cvy_view other = *view;
    memcpy(other.stride, d->value, sizeof d->value);
    *(d->how == LAYOUT_CONVERTED ? &t->converted[role] : view) = other;
    if (d->how == LAYOUT_WITH_RESIDUAL)
        t->reference.residual = other;
}

void cvy_depart(cvy_theory *t, const cvy_departure *d)
{
    cvy_reference *r = &t->reference;
    switch (d->cause) {
    case CVY_CAUSE_FLIPPED_KERNEL:
        t->flipped_axes = (unsigned)d->value[0];
        break;
    case CVY_CAUSE_X_LAYOUT:
        change_layout(t, d, CVY_X, &r->x);
        break;
    case CVY_CAUSE_W_LAYOUT:
        change_layout(t, d, CVY_W_TENSOR, &r->w);
        break;
    case CVY_CAUSE_Y_LAYOUT:
        change_layout(t, d, CVY_Y, &r->y);
        break;
    case CVY_CAUSE_PADDING:
        change_padding(t, d);
        break;
    case CVY_CAUSE_DILATION:
        change_dilation(&r->problem, d);
        break;
    case CVY_CAUSE_GROUPS:
        t->grouping = (cvy_grouping)d->how;
        t->parts = d->value[0];
        break;
    case CVY_CAUSE_CHANNEL_ORDER:
        t->ordered = (cvy_ordered)d->how;
        t->order = d->order;
        break;
    case CVY_CAUSE_BIAS:
        t->bias = (cvy_term_use)d->how;
        t->offsets = d->terms;
        t->doubt = fmax(t->doubt, d->number);
        break;
    case CVY_CAUSE_SCALE:
        t->scale = (cvy_term_use)d->how;
        t->factors = d->terms;
        t->doubt = fmax(t->doubt, d->number);
        break;
    case CVY_CAUSE_RESIDUAL:
        t->residual = (cvy_term_use)d->how;
        break;
    default:
        change_activation(t, d);
    }
}
