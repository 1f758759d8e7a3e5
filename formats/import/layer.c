/* What all importers do to fit a vendor's layer to a problem. */
#include "formats/import/layer.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/arith.h"
#include "core/shape.h"

enum { RELU6_LIMIT = 6 };

int cvy_read_integers(const char *text, const char *separators, int64_t *values, int most)
{
    int count = 0;
    for (char *end; *text >= '0' && *text <= '9'; text = end + strspn(end, separators)) {
        if (count == most)
            return 0;
        values[count++] = strtoll(text, &end, 10);
    }
    return count;
}

double cvy_read_decimal(const char *text)
{
    char number[64];
    snprintf(number, sizeof number, "%.*s", (int)sizeof number - 1, text);
    char *mark = number + strspn(number, "+-0123456789");
    if (*mark == ',')
        *mark = '.';
    return strtod(number, NULL);
}

static bool check_range(const char *what, int64_t value, int64_t least, cvy_reason *why)
{
    return (value >= least && value <= CVY_MAX_IMPORTED) ||
           cvy_decline(why, "%s of %" PRId64 " is outside %" PRId64 " to %d", what, value, least,
                       CVY_MAX_IMPORTED);
}

static bool fit_axis(convoy_problem *p, int a, int64_t output, cvy_reason *why)
{
    const int64_t input = p->x[2 + a], stride = p->stride[a], pad = p->pad[a];
    const int64_t kernel = cvy_is_pooling(p->op) ? p->kernel[a] : p->w[2 + a];
    if (!check_range("an input", input, 1, why) || !check_range("an output", output, 1, why) ||
        !check_range("a kernel", kernel, 1, why) || !check_range("a stride", stride, 1, why) ||
        !check_range("a dilation", p->dilation[a], 1, why) ||
        !check_range("a padding", pad, 0, why) || !check_range("a padding", p->pad_end[a], 0, why))
        return false;
    const bool transposed = p->op == CONVOY_OP_TRANSPOSED;
    const int64_t extent = (kernel - 1) * p->dilation[a] + 1;
    const int64_t needed = transposed ? (input - 1) * stride + extent - pad - output
                                      : (output - 1) * stride + extent - pad - input;
    const int64_t slack = transposed ? cvy_max(stride, p->dilation[a]) : stride;
    if (p->pad_end[a] < needed || p->pad_end[a] >= needed + slack)
        p->pad_end[a] = cvy_max(needed, 0);
    if (transposed)
        p->output_padding[a] = p->pad_end[a] - needed;
    return p->pad_end[a] < needed + slack ||
           cvy_decline(
               why, "an output of %" PRId64 " from an input of %" PRId64 " needs negative padding",
               output, input);
}

bool cvy_fit_output(convoy_problem *p, const int64_t *output, cvy_reason *why)
{
    p->padding = CONVOY_PADDING_UNEVEN;
    for (int a = 0; a < p->rank; a++)
        if (!fit_axis(p, a, output[a], why))
            return false;
    return true;
}

void cvy_set_layouts(convoy_problem *p, convoy_layout x, convoy_layout y)
{
    p->layout = x == CONVOY_LAYOUT_DEFAULT ? y : x;
    p->y_layout = y;
}

void cvy_set_channels_last_weights(convoy_problem *p)
{
    for (int a = 0; a < p->rank; a++)
        if (p->w[1] > 1 && p->w[2 + a] > 1)
            p->w_layout = CONVOY_W_OHWI;
}

cvy_fused cvy_clipped_relu(double slope, double lower, double upper)
{
    const bool unbounded = upper >= FLT_MAX;
    if (lower == 0 && slope == 0 && (unbounded || upper == RELU6_LIMIT))
        return (cvy_fused){CVY_ACTIVATION, unbounded ? CONVOY_ACT_RELU : CONVOY_ACT_RELU6, 0};
    if (lower == 0 && unbounded && fabs(slope) <= FLT_MAX)
        return (cvy_fused){CVY_ACTIVATION, CONVOY_ACT_LEAKY_RELU, (float)slope};
    return (cvy_fused){.term = CVY_NO_TERM};
}

/* A scale after a bias, or a second bias, folds into the first one's values: the work is the same.
 */
bool cvy_fuse(convoy_problem *p, cvy_fused next)
{
    if (next.term == CVY_NO_TERM || p->act != CONVOY_ACT_NONE ||
        (p->residual && (next.term == CVY_SCALE || next.term == CVY_ADD)))
        return false;
    p->scale |= next.term == CVY_SCALE;
    p->bias |= next.term == CVY_BIAS;
    p->residual |= next.term == CVY_ADD;
    p->act = next.act;
    p->alpha = next.alpha;
    return true;
}
