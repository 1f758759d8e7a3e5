/* The index arithmetic of a product. A transposed layer becomes a convolution of stride 1 whose
 * N holds the phases: pixel q reads the inputs up to q and writes the `stride` outputs from
 * q * stride - pad on. So both x and y are seen through windows that may pass their edges. */
#include "gpu/gemm/lower.h"

#include <inttypes.h>
#include <math.h>

#include "core/arith.h"
#include "core/element.h"

enum {
    MOST_COUNT = 1 << 29,   /* of pixels, or of positions on an axis */
    MOST_WEIGHTS = 1 << 28, /* of one group, padding included */
    BOUND_BITS = 30,
    WIDEST_TILE = 128,
    MOST_WASTE = 64 /* products with a missing tap of a transposed layer, for each real one */
};

/* On one axis, pixel q covers start + q * step + i * spacing for each i below count. */
typedef struct window {
    int64_t start, step, count, spacing, size;
} window;

typedef struct view {
    window axis[CVY_AXES];
    int64_t channels;
    bool channels_inner;
    bool folds_back; /* positions past an edge stand for others within it */
} view;

typedef struct geometry {
    int64_t batch, groups, grid[CVY_AXES];
    view in, out;
} geometry;

static geometry geometry_of(const cvy_problem *p, int order)
{
    geometry g = {
        .batch = p->batch,
        .groups = p->groups,
        .in = {.channels = p->in_channels,
               .channels_inner = !(order & CVY_TAPS_INNER),
               .folds_back = p->pad_mode != CONVOY_PAD_ZEROS},
        .out = {.channels = p->out_channels, .channels_inner = !(order & CVY_PHASES_INNER)}};
    for (int a = 0; a < CVY_AXES; a++) {
        const int64_t stride = p->stride[a], pad = p->pad[a];
        if (p->op == CONVOY_OP_CONV) {
            g.grid[a] = p->out[a];
            g.in.axis[a] = (window){-pad, stride, p->kernel[a], p->dilation[a], p->in[a]};
            g.out.axis[a] = (window){0, 1, 1, 1, p->out[a]};
            continue;
        }
        const int64_t first = pad / stride, behind = (p->kernel[a] - 1) * p->dilation[a] / stride;
        const int64_t spacing = stride == 1 ? p->dilation[a] : 1;
        g.grid[a] = (p->out[a] - 1 + pad) / stride - first + 1;
        g.in.axis[a] = (window){first - behind, 1, behind / spacing + 1, spacing, p->in[a]};
        g.out.axis[a] = (window){first * stride - pad, stride, stride, 1, p->out[a]};
    }
    return g;
}

static int64_t span_of(const window *w)
{
    return (w->count - 1) * w->spacing + 1;
}

static int64_t end_of(const window *w, int64_t pixels)
{
    return w->start + (pixels - 1) * w->step + span_of(w);
}

static bool passes_edge(const window *w, int64_t pixels)
{
    return w->start < 0 || end_of(w, pixels) > w->size;
}

static double count_of(const view *v)
{
    double count = (double)v->channels;
    for (int a = 0; a < CVY_AXES; a++)
        count *= (double)v->axis[a].count;
    return count;
}

static int channel_digit(const view *v)
{
    return v->channels_inner ? 0 : CVY_DIGITS - 1;
}

static int axis_digit(const view *v, int axis)
{
    return CVY_W - axis + v->channels_inner;
}

static bool lower_side(const geometry *g, const view *v, cvy_side *side, cvy_reason *why)
{
    *side = (cvy_side){.count = (int32_t)count_of(v),
                       .channel_digit = channel_digit(v),
                       .one_digit = count_of(v) == (double)v->channels && v->channels_inner,
                       .guards = 2 * CVY_PRESENT};
    side->radix[channel_digit(v)] = cvy_divider_of(v->channels);
    int used = 0;
    for (int a = 0; a < CVY_AXES; a++) {
        const window *w = &v->axis[a];
        const int64_t end = end_of(w, g->grid[a]);
        side->radix[axis_digit(v, a)] = cvy_divider_of(w->count);
        if (!passes_edge(w, g->grid[a]))
            continue;
        if (cvy_max(end, w->size) > MOST_COUNT)
            return cvy_decline(why, "a padded axis has %" PRId64 " positions, over 2^29", end);

        const int bits = (int)cvy_divider_of(span_of(w)).shift + 1;
        if (used + 2 * bits > BOUND_BITS)
            return cvy_decline(why, "a padded window of %" PRId64 " is too long for this rank",
                               span_of(w));
        const cvy_bound b = {(int32_t)w->start,  (int32_t)w->step, (int32_t)w->spacing,
                             (int32_t)w->size,   1 << (bits - 1),  1u << used,
                             1u << (used + bits)};
        side->bound[a] = b;
        side->guards |= b.reach * (b.low | b.high);
        side->word[axis_digit(v, a)] = (uint32_t)w->spacing * (b.low - b.high);
        used += 2 * bits;
    }
    return true;
}

/* The offset between `count` things that lie `steps` strides apart. Adds their extent. */
static int32_t pitch(int64_t count, int64_t steps, int64_t stride, double *extent)
{
    const double distance = count > 1 ? (double)steps * (double)stride : 0;
    *extent += (double)(count - 1) * distance;
    return (int32_t)fmin(distance, INT32_MAX);
}

/* Merges the axes of pixels that follow on from each other, and sees whether two are left. */
static void flatten(const geometry *g, cvy_offsets *o)
{
    int64_t count[2] = {1, 1}, offset[2] = {0, 0};
    int level = 0;
    for (int a = CVY_W; a >= -1; a--) {
        const int64_t n = a < 0 ? g->batch : g->grid[a], step = a < 0 ? o->image : o->pixel[a];
        if (n == 1)
            continue;
        if (count[level] > 1 && step != count[level] * offset[level] && ++level == 2)
            return;
        if (count[level] == 1)
            offset[level] = step;
        count[level] *= n;
    }
    o->flat = true;
    o->run = cvy_divider_of(count[0]);
    o->along = (int32_t)offset[0];
    o->across = (int32_t)offset[1];
}

static bool lower_offsets(const geometry *g, const view *v, const cvy_strides *s, const char *name,
                          cvy_offsets *o, cvy_reason *why)
{
    double extent = 0, origin = 0;
    o->image = pitch(g->batch, 1, s->image, &extent);
    o->group = pitch(g->groups, v->channels, s->channel, &extent);
    o->digit[channel_digit(v)] = pitch(v->channels, 1, s->channel, &extent);
    for (int a = 0; a < CVY_AXES; a++) {
        const window *w = &v->axis[a];
        o->pixel[a] = pitch(g->grid[a], w->step, s->axis[a], &extent);
        o->digit[axis_digit(v, a)] = pitch(w->count, w->spacing, s->axis[a], &extent);
        if (v->folds_back && passes_edge(w, g->grid[a]))
            o->axis[a] = pitch(cvy_max(w->size, 2), 1, s->axis[a], &extent);
        origin += (double)w->start * (double)s->axis[a];
        extent += fabs((double)w->start * (double)s->axis[a]);
    }
    if (extent >= INT32_MAX)
        return cvy_decline(why, "%s spans %.3g elements with its padding, over 2^31", name, extent);
    o->origin = (int32_t)origin;
    flatten(g, o);
    return true;
}

static bool counts_fit(const cvy_problem *p, const geometry *g, cvy_reason *why)
{
    const double k_count = count_of(&g->in), n_count = count_of(&g->out);
    const double real = (double)(cvy_volume(p->kernel) * p->in_channels) * (double)p->out_channels;
    const int64_t pixels = g->batch * cvy_volume(g->grid);
    if (pixels > MOST_COUNT)
        return cvy_decline(why, "there are %" PRId64 " pixels, over 2^29", pixels);
    if (k_count * n_count > MOST_WASTE * real)
        return cvy_decline(why, "only 1 in %.0f taps of a phase exists", k_count * n_count / real);
    if ((k_count + CVY_CHUNK_BYTES) * (n_count + CVY_N_BLOCK) * (double)p->groups > MOST_WEIGHTS)
        return cvy_decline(why, "%" PRId64 " groups of %.0f x %.0f weights pack to over 2^28",
                           p->groups, k_count, n_count);
    return true;
}

bool cvy_lower_product(const cvy_problem *given, int order, cvy_product *product, cvy_reason *why)
{
    cvy_problem p = *given;
    cvy_fold_axes(&p);
    const geometry g = geometry_of(&p, order);
    *product = (cvy_product){.element_bytes = (int32_t)cvy_element_bytes(p.dtype)};
    if (!counts_fit(&p, &g, why) || !lower_side(&g, &g.in, &product->k, why) ||
        !lower_side(&g, &g.out, &product->n, why) ||
        !lower_offsets(&g, &g.in, &p.x, "x", &product->x, why) ||
        !lower_offsets(&g, &g.out, &p.y, "y", &product->y, why) ||
        (p.epilogue.residual &&
         !lower_offsets(&g, &g.out, &p.residual, "the residual", &product->residual, why)))
        return false;

    const int n_count = product->n.count;
    product->pixels = (int32_t)(g.batch * cvy_volume(g.grid));
    for (int a = 0; a < CVY_AXES; a++)
        product->grid[a] = cvy_divider_of(g.grid[a]);
    product->one_row = cvy_volume(g.grid) == g.grid[CVY_W];
    product->pad_mode = product->k.guards == 2 * CVY_PRESENT ? CONVOY_PAD_ZEROS : p.pad_mode;
    product->lacks_taps =
        (int64_t)product->k.count * n_count > cvy_volume(p.kernel) * p.in_channels * p.out_channels;
    product->channels = (int32_t)p.out_channels;
    product->chunks =
        (int32_t)cvy_ceil_div(product->k.count * (int64_t)product->element_bytes, CVY_CHUNK_BYTES);
    product->width =
        (int32_t)cvy_round_up(n_count, n_count > WIDEST_TILE / 2 ? WIDEST_TILE : WIDEST_TILE / 2);
    return true;
}

/* Whether the window's elements lie closer together than the channels do. */
static bool window_is_inner(const view *v, const cvy_strides *s)
{
    for (int a = CVY_W; a >= 0; a--)
        if (v->axis[a].count > 1)
            return v->channels == 1 || s->axis[a] < s->channel;
    return false;
}

int cvy_best_order(const cvy_problem *p)
{
    const geometry g = geometry_of(p, 0);
    return (window_is_inner(&g.in, &p->x) ? CVY_TAPS_INNER : 0) |
           (window_is_inner(&g.out, &p->y) ? CVY_PHASES_INNER : 0);
}
