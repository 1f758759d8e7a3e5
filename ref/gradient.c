/* Each gradient by its definition: every product of the forward layer that holds the element. */
#include "ref/gradient.h"

#include "core/element.h"

enum { AXES = CONVOY_MAX_RANK };

typedef struct {
    const cvy_reference *r;
    cvy_operand_rounder round;
    const void *argument;
    cvy_sum sum;
} summing;

static inline double operand(const summing *s, cvy_role role, int64_t offset)
{
    const cvy_reference *r = s->r;
    const float value =
        cvy_load(role == CVY_X ? r->inputs.x : r->inputs.w, r->dtypes[role], offset);
    return s->round ? s->round(s->argument, role, value) : value;
}

/* ---------------------------------------------------------------------------------- weights */

cvy_channel_pair cvy_channels_of_weight(const cvy_reference *r, const cvy_point *weight)
{
    const int64_t group = weight->at[0] / (r->y.size[0] / r->problem.groups);
    const int64_t second = group * r->y.size[1] + weight->at[1];
    return r->problem.op == CONVOY_OP_TRANSPOSED ? (cvy_channel_pair){weight->at[0], second}
                                                 : (cvy_channel_pair){second, weight->at[0]};
}

/* A tap joins each pixel i of the tensor that is walked to pixel i * stride + shift of the other.
 */
typedef struct {
    const cvy_view *walked, *other;
    cvy_role walked_role, other_role;
    int64_t shift[AXES];
} joint;

static void add_pixels(summing *s, const joint *j, int axis, int64_t walked_at, int64_t other_at)
{
    const convoy_problem *p = &s->r->problem;
    const int64_t size = j->other->size[2 + axis];
    for (int64_t i = 0; i < j->walked->size[2 + axis]; i++) {
        int64_t o = i * p->stride[axis] + j->shift[axis];
        if ((o < 0 || o >= size) && (o = cvy_padded_source(p->pad_mode, size, o)) < 0)
            continue;
        const int64_t a = walked_at + i * j->walked->stride[2 + axis];
        const int64_t b = other_at + o * j->other->stride[2 + axis];
        if (axis + 1 < p->rank)
            add_pixels(s, j, axis + 1, a, b);
        else
            cvy_sum_add(&s->sum, operand(s, j->walked_role, a) * operand(s, j->other_role, b));
    }
}

static void add_weight_terms(summing *s, const cvy_point *weight)
{
    const cvy_reference *r = s->r;
    const convoy_problem *p = &r->problem;
    const cvy_channel_pair channels = cvy_channels_of_weight(r, weight);
    const bool up = p->op == CONVOY_OP_TRANSPOSED;
    joint j = up ? (joint){&r->x, &r->w, CVY_X, CVY_W_TENSOR, {0}}
                 : (joint){&r->w, &r->x, CVY_W_TENSOR, CVY_X, {0}};
    for (int a = 0; a < AXES; a++) {
        const int64_t t = p->flip ? p->kernel[a] - 1 - weight->at[2 + a] : weight->at[2 + a];
        j.shift[a] = t * p->dilation[a] - p->pad[a];
    }
    for (int64_t n = 0; n < r->x.size[0]; n++) {
        const int64_t x_at = n * r->x.stride[0] + channels.x * r->x.stride[1];
        const int64_t dy_at = n * r->w.stride[0] + channels.dy * r->w.stride[1];
        add_pixels(s, &j, 0, up ? x_at : dy_at, up ? dy_at : x_at);
    }
}

cvy_exact cvy_bias_gradient(const cvy_reference *r, int64_t k)
{
    const cvy_view *dy = &r->w;
    cvy_sum sum = {0};
    for (int64_t n = 0; n < dy->size[0]; n++)
        for (int64_t d = 0; d < dy->size[2]; d++)
            for (int64_t h = 0; h < dy->size[3]; h++) {
                const int64_t row = cvy_point_offset(dy, &(cvy_point){{n, k, d, h}});
                for (int64_t w = 0; w < dy->size[4]; w++)
                    cvy_sum_add(&sum, cvy_load(r->inputs.w, r->dtypes[CVY_W_TENSOR],
                                               row + w * dy->stride[4]));
            }
    sum.norm = sqrt(sum.norm);
    return (cvy_exact){.sum = sum, .scale = 1, .argument = sum.value, .value = sum.value};
}

/* --------------------------------------------------------------------------------- poolings */

/* The input at tap `t` of a window, or false on the padding. */
static bool window_input(const cvy_reference *r, const cvy_point *window, const int64_t t[AXES],
                         cvy_point *input)
{
    const convoy_problem *p = &r->problem;
    *input = *window;
    for (int a = 0; a < AXES; a++) {
        input->at[2 + a] = window->at[2 + a] * p->stride[a] + t[a] * p->dilation[a] - p->pad[a];
        if (input->at[2 + a] < 0 || input->at[2 + a] >= r->y.size[2 + a])
            return false;
    }
    return true;
}

static bool next_tap(const convoy_problem *p, int64_t t[AXES])
{
    for (int a = AXES - 1; a >= 0; a--) {
        if (++t[a] < p->kernel[a])
            return true;
        t[a] = 0;
    }
    return false;
}

/* PyTorch's rule: the first of equal maxima wins, but the last NaN. */
static bool wins_window(const summing *s, const cvy_point *window, const cvy_point *candidate)
{
    cvy_point input, winner = {{-1}};
    double largest = -INFINITY;
    int64_t t[AXES] = {0};
    do {
        if (!window_input(s->r, window, t, &input))
            continue;
        const double x = operand(s, CVY_X, cvy_point_offset(&s->r->x, &input));
        if (winner.at[0] < 0 || x > largest || isnan(x)) {
            largest = x;
            winner = input;
        }
    } while (next_tap(&s->r->problem, t));
    return memcmp(&winner, candidate, sizeof winner) == 0;
}

static double divisor_of(const cvy_reference *r, const cvy_point *window)
{
    const convoy_problem *p = &r->problem;
    double taps = 1;
    for (int a = 0; a < AXES; a++) {
        const int64_t low = p->count_pad ? -p->pad[a] : 0;
        const int64_t end = r->y.size[2 + a] + (p->count_pad ? p->pad_end[a] : 0);
        int64_t inside = 0;
        for (int64_t t = 0; t < p->kernel[a]; t++) {
            const int64_t i = window->at[2 + a] * p->stride[a] + t * p->dilation[a] - p->pad[a];
            inside += i >= low && i < end;
        }
        taps *= (double)inside;
    }
    return taps;
}

static void add_windows(summing *s, const cvy_point *input, cvy_point *window, int axis)
{
    const cvy_reference *r = s->r;
    const convoy_problem *p = &r->problem;
    const bool maximum = p->op == CONVOY_OP_MAXPOOL;
    const cvy_view *dy = maximum ? &r->w : &r->x;
    if (axis == p->rank) {
        const double term =
            operand(s, maximum ? CVY_W_TENSOR : CVY_X, cvy_point_offset(dy, window));
        if (!maximum || wins_window(s, window, input))
            cvy_sum_add(&s->sum, maximum ? term : term / divisor_of(r, window));
        return;
    }
    for (int64_t t = 0; t < p->kernel[axis]; t++) {
        const int64_t start = input->at[2 + axis] + p->pad[axis] - t * p->dilation[axis];
        window->at[2 + axis] = start / p->stride[axis];
        if (start >= 0 && start % p->stride[axis] == 0 && window->at[2 + axis] < dy->size[2 + axis])
            add_windows(s, input, window, axis + 1);
    }
}

cvy_sum cvy_gradient_sum(const cvy_reference *r, const cvy_point *output, cvy_operand_rounder round,
                         const void *argument)
{
    summing s = {.r = r, .round = round, .argument = argument};
    cvy_point window = *output;
    if (r->form == CVY_WEIGHT_SUMS)
        add_weight_terms(&s, output);
    else
        add_windows(&s, output, &window, 0);
    return s.sum;
}
