/* Lists the departures of each cause. */
#include "check/diagnosis/departure.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "check/diagnosis/ways.h"
#include "core/arith.h"
#include "core/keys.h"

enum { AXES = CONVOY_MAX_RANK, DIMS = CONVOY_MAX_DIMS, MOST_PARTS = 16 };

typedef struct {
    const cvy_reference *r;
    const convoy_problem *p;
    cvy_departure *list;
    int count;
} listing;

static void add(listing *l, cvy_departure d, const char *format, ...) CVY_PRINTF(3);

static void add(listing *l, cvy_departure d, const char *format, ...)
{
    for (int i = 0; i < l->count; i++)
        if (l->list[i].cause == d.cause && l->list[i].how == d.how &&
            l->list[i].number == d.number && l->list[i].order == d.order &&
            memcmp(l->list[i].value, d.value, sizeof d.value) == 0) {
            l->list[i].rare &= d.rare;
            return;
        }
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(d.text, sizeof d.text, format, arguments);
    va_end(arguments);
    if (l->count < CVY_MAX_DEPARTURES)
        l->list[l->count++] = d;
}

static void add_whole(listing *l, cvy_departure d, bool rare)
{
    d.rare = rare;
    add(l, d, "%s", d.text);
}

static cvy_departure departure(cvy_cause cause, int how, int64_t value)
{
    return (cvy_departure){.cause = cause, .how = how, .value = {value}};
}

static unsigned all_axes(const convoy_problem *p)
{
    return (1u << p->rank) - 1;
}

static unsigned axes_with_taps(const convoy_problem *p)
{
    unsigned axes = 0;
    for (int a = 0; a < p->rank; a++)
        axes |= (unsigned)(p->kernel[a] > 1) << a;
    return axes;
}

static void list_flips(listing *l)
{
    const unsigned every = cvy_is_pooling(l->p->op) ? 0 : axes_with_taps(l->p);
    for (unsigned axes = every; axes; axes = (axes - 1) & every) {
        cvy_reason names = {""};
        for (int a = 0; a < l->p->rank; a++)
            if (axes >> a & 1)
                cvy_append(&names, ", %c", "dhw"[AXES - l->p->rank + a]);
        add(l, departure(CVY_CAUSE_FLIPPED_KERNEL, 0, axes), "the kernel is flipped on %s%s",
            names.text + 2, axes == every ? l->p->flip ? " (flip=0)" : " (flip=1)" : " only");
    }
}

static void list_terms(listing *l)
{
    static const char *const uses[] = {"", "is missing", "is doubled", "comes after the activation",
                                       "is multiplied by the scale"};
    const convoy_problem *p = l->p;
    const bool present[] = {p->bias, p->scale, p->residual};
    for (cvy_cause cause = CVY_CAUSE_BIAS; cause <= CVY_CAUSE_RESIDUAL; cause++)
        for (int use = CVY_TERM_MISSING; use <= CVY_TERM_SCALED; use++)
            if (present[cause - CVY_CAUSE_BIAS] && (use != CVY_TERM_LATE || p->act) &&
                (use != CVY_TERM_SCALED || p->scale))
                add(l, departure(cause, use, 0), "the %s %s", cvy_cause_name(cause),
                    cause == CVY_CAUSE_SCALE && use == CVY_TERM_SCALED ? "is applied twice"
                                                                       : uses[use]);
}

static void list_activations(listing *l)
{
    static const double slopes[] = {0.01, 0.1, 0.2, 0.3}; /* others are fitted */
    const convoy_act stated = l->p->act;
    for (convoy_act act = CONVOY_ACT_NONE; act <= CONVOY_ACT_MISH; act++) {
        cvy_departure d = departure(CVY_CAUSE_ACTIVATION, ACT_OTHER, act);
        d.rare = act > CONVOY_ACT_RELU;
        if (act != stated && act != CONVOY_ACT_LEAKY_RELU)
            add(l, d, "the activation is %s",
                act == CONVOY_ACT_NONE        ? "missing"
                : act == CONVOY_ACT_GELU_TANH ? "gelu_tanh, GELU's tanh form"
                                              : cvy_act_name(act));
    }
    for (int i = 0; i < CVY_COUNT(slopes); i++)
        add_whole(l, cvy_leaky_slope(slopes[i]), true);
    if (stated > CONVOY_ACT_RELU6)
        add(l, departure(CVY_CAUSE_ACTIVATION, ACT_TWICE, 0), "the activation is applied twice");
}

static int64_t other_pad(const convoy_problem *p, int a, int way)
{
    const int64_t extent = cvy_window_extent(p, a), pad = p->pad[a];
    const int64_t ways[] = {pad + 1,    pad - 1, p->pad_end[a], 0,       pad + p->pad_end[a],
                            extent - 1, pad + 2, pad - 2,       2 * pad, (extent - 1) / 2};
    return ways[way];
}

static void list_shifts(listing *l)
{
    enum { COMMON_WAYS = 5, WAYS = 10 };
    const convoy_problem *p = l->p;
    for (unsigned axes = all_axes(p); axes; axes--)
        for (int way = 0; way < WAYS; way++) {
            cvy_departure d = departure(CVY_CAUSE_PADDING, PAD_SHIFTED, 0);
            int64_t pads[AXES], any = 0;
            for (int a = 0; a < p->rank; a++) {
                pads[a] = axes >> a & 1 ? other_pad(p, a, way) : p->pad[a];
                any |= d.value[a] = pads[a] - p->pad[a];
            }
            d.rare = axes != all_axes(p) || way >= COMMON_WAYS;
            if (any)
                add(l, d, "the padding before is %s, not %s", cvy_join(pads, p->rank).text,
                    cvy_join(p->pad, p->rank).text);
        }
}

static bool takes_pad_mode(const cvy_reference *r, convoy_pad_mode mode)
{
    convoy_problem changed = r->problem, normal;
    cvy_reason unused;
    changed.pad_mode = mode;
    if (r->x_operand == CVY_OPERAND_DY)
        changed.op = CONVOY_OP_CONV;
    return cvy_normalise(&changed, &normal, &unused) == CONVOY_OK;
}

static void list_padding_modes(listing *l)
{
    static const char *const modes[] = {[CONVOY_PAD_ZEROS] = "zeros",
                                        [CONVOY_PAD_REFLECT] = "a mirror that leaves out the edge",
                                        [CONVOY_PAD_REPLICATE] = "copies of the edge",
                                        [CONVOY_PAD_CIRCULAR] = "the other end of the axis",
                                        [CONVOY_PAD_SYMMETRIC] = "a mirror that repeats the edge"};
    const convoy_problem *p = l->p;
    if (p->op == CONVOY_OP_AVGPOOL)
        add(l, departure(CVY_CAUSE_PADDING, PAD_OTHER_DIVISOR, 0),
            "the divisor %s the padding (count_pad=%d)", p->count_pad ? "leaves out" : "counts",
            !p->count_pad);
    if (cvy_is_pooling(p->op) && p->pass == CONVOY_PASS_Y)
        add(l, departure(CVY_CAUSE_PADDING, PAD_IS_DATA, 0), "%s",
            p->op == CONVOY_OP_AVGPOOL ? "the divisor is always the whole window"
                                       : "the padding counts as zeros");
    const bool recast = l->r->x_operand == CVY_OPERAND_DY;
    const bool pads_x = l->r->form != CVY_ROUTED_SUMS && (p->op == CONVOY_OP_TRANSPOSED) == recast;
    for (convoy_pad_mode mode = 0; mode < CVY_COUNT(modes) && pads_x; mode++) {
        cvy_reason key;
        cvy_explain(&key, " (pad_mode=%s)", cvy_pad_mode_name(mode));
        if (mode != p->pad_mode)
            add(l, departure(CVY_CAUSE_PADDING, PAD_MODE, mode), "the padding is %s%s", modes[mode],
                takes_pad_mode(l->r, mode) ? key.text : "");
    }
}

static void list_dilation(listing *l, unsigned axes, int way)
{
    const convoy_problem *p = l->p;
    cvy_departure d = departure(CVY_CAUSE_DILATION, DILATION_ALONE, 0);
    int64_t any = 0;
    for (int a = 0; a < p->rank; a++) {
        const int64_t ways[] = {p->dilation[a] + 1, cvy_max(p->dilation[a] - 1, 1), 1};
        d.value[a] = axes >> a & 1 ? ways[way] : p->dilation[a];
        any |= d.value[a] - p->dilation[a];
    }
    d.rare = axes != axes_with_taps(p);
    for (; any && d.how <= DILATION_AND_PAD; d.how++)
        add(l, d, "the dilation is %s%s", cvy_join(d.value, p->rank).text,
            d.how == DILATION_AND_PAD ? ", with padding that keeps the kernel centred" : "");
}

static void list_dilations(listing *l)
{
    const unsigned every = axes_with_taps(l->p);
    for (unsigned axes = every; axes; axes = (axes - 1) & every)
        for (int way = 0; way < 3; way++)
            list_dilation(l, axes, way);
}

static void list_groupings(listing *l)
{
    static const char *const texts[] = {
        [CVY_GROUPS_DEAL_OUTPUTS] = "outputs belong to the groups in turn",
        [CVY_GROUPS_DEAL_INPUTS] = "inputs belong to the groups in turn",
        [CVY_GROUPS_DEAL_BOTH] = "inputs and outputs belong to the groups in turn",
        [CVY_GROUPS_ALL_FIRST] = "every group reads the first group's inputs",
        [CVY_GROUPS_REVERSED] = "the groups' inputs are in reverse order",
        [CVY_GROUPS_NEXT] = "each group reads the next group's inputs",
        [CVY_GROUPS_PREVIOUS] = "each group reads the previous group's inputs",
        [CVY_GROUPS_SHUFFLED] = "the groups' outputs are interleaved",
        [CVY_GROUPS_UNSHUFFLED] = "each group's first outputs come first, then the second ones"};
    const convoy_problem *p = l->p;
    if (cvy_is_pooling(p->op))
        return;
    for (int how = CVY_GROUPS_DEAL_OUTPUTS; p->groups > 1 && how < CVY_COUNT(texts); how++)
        add(l, departure(CVY_CAUSE_GROUPS, how, 0), "%s", texts[how]);
    const int64_t common = cvy_gcd(l->r->x.size[1], l->r->y.size[1]) / p->groups;
    const bool packs = p->op == CONVOY_OP_CONV && p->w_layout == CONVOY_W_OIHW;
    for (int64_t i = 2; i <= MOST_PARTS + 1 && i <= common; i++) {
        cvy_departure d =
            departure(CVY_CAUSE_GROUPS, CVY_GROUPS_SPLIT_DIAGONAL, i <= MOST_PARTS ? i : common);
        d.rare = i > 2;
        for (; common % d.value[0] == 0 && d.how < CVY_GROUPS_SPLIT_PACKED + packs; d.how++)
            add(l, d, "there are %" PRId64 " groups", p->groups * d.value[0]);
    }
}

/* Reversals, and every order of three colours. Others are fitted. */
static void list_channel_orders(listing *l)
{
    static const int64_t colours[][3] = {{1, 0, 2}, {0, 2, 1}, {1, 2, 0}, {2, 0, 1}};
    const int64_t inputs = l->r->x.size[1], outputs = l->r->y.size[1];
    if (inputs > 1)
        add_whole(l, cvy_channel_order(CVY_ORDER_OF_X, NULL, inputs), false);
    if (outputs > 1)
        add_whole(l, cvy_channel_order(CVY_ORDER_OF_Y, NULL, outputs), true);
    for (int i = 0; i < CVY_COUNT(colours) && inputs == 3; i++)
        add_whole(l, cvy_channel_order(CVY_ORDER_OF_X, colours[i], inputs), true);
}

/* The index-th permutation of the axes, from the outermost in memory. False past the last. */
static bool permutation(int dims, int index, int order[DIMS])
{
    int left[DIMS] = {0, 1, 2, 3, 4};
    for (int i = 0; i < dims; i++) {
        const int pick = index % (dims - i);
        index /= dims - i;
        order[i] = left[pick];
        memmove(left + pick, left + pick + 1, (size_t)(DIMS - 1 - pick) * sizeof *left);
    }
    return index == 0;
}

/* Spatial axes together and in order, as in NHWC or HWIO. */
static bool is_usual_order(int dims, const int *order, bool weights)
{
    int first = 0;
    while (first < 2 && order[first] < 2)
        first++;
    for (int a = 2; a < dims; a++)
        if (order[first + a - 2] != a)
            return false;
    return weights || order[0] == 0;
}

/* Whether an order of w's axes is the stated one but for the two channel axes. */
static bool swaps_channel_axes(const convoy_problem *p, int dims, const int *order)
{
    int stated[DIMS];
    cvy_memory_order(p, CVY_W_TENSOR, stated);
    for (int i = 0; i < dims; i++)
        if (order[i] != (stated[i] < 2 ? 1 - stated[i] : stated[i]))
            return false;
    return true;
}

static void list_layouts(listing *l, cvy_cause cause, const cvy_view *view, const char *letters)
{
    int order[DIMS] = {0};
    if (cvy_view_elements(view) == 0 || cvy_view_span(view) < cvy_view_elements(view))
        return;
    for (int index = 0; permutation(view->dims, index, order); index++) {
        cvy_departure d = departure(cause, LAYOUT_ALONE, 0);
        char name[DIMS + 1] = "";
        int64_t stride = 1;
        bool differs = false;
        for (int i = view->dims - 1; i >= 0; i--) {
            const int axis = order[i];
            name[i] = letters[axis < 2 ? axis : axis + DIMS - view->dims];
            d.value[axis] = view->size[axis] > 1 ? stride : 0;
            differs |= view->size[axis] > 1 && stride != view->stride[axis];
            stride *= view->size[axis];
        }
        const bool weights = *letters != 'n';
        d.rare = !is_usual_order(view->dims, order, weights);
        const char *swapped = weights && swaps_channel_axes(l->p, view->dims, order)
                                  ? ", with its two channel axes swapped"
                                  : "";
        if (differs)
            add(l, d, "%c was %s densely in the order %s%s", *cvy_cause_name(cause),
                cause == CVY_CAUSE_Y_LAYOUT ? "written" : "read", name, swapped);
        d.how = LAYOUT_CONVERTED;
        if (differs && !d.rare && cvy_view_span(view) == stride && l->r->form == CVY_LAYER_SUMS)
            add(l, d,
                cause == CVY_CAUSE_Y_LAYOUT
                    ? "%c was written as stated, but converted as if from %s%s"
                    : "%c was converted to %s%s, but read as stated",
                *cvy_cause_name(cause), name, swapped);
        d.how = LAYOUT_WITH_RESIDUAL;
        if (differs && cause == CVY_CAUSE_Y_LAYOUT && l->p->residual &&
            cvy_view_span(&l->r->residual) >= stride)
            add(l, d, "y and the residual were taken densely in the order %s", name);
    }
}

/* Those that only change where a sum's terms lie. */
static void list_for_gradient(listing *l)
{
    const cvy_reference *r = l->r;
    list_padding_modes(l);
    list_shifts(l);
    list_dilations(l);
    list_layouts(l, CVY_CAUSE_X_LAYOUT, &r->x, "ncdhw");
    if (cvy_reference_has_w(r))
        list_layouts(l, CVY_CAUSE_W_LAYOUT, &r->w, "ncdhw");
    list_layouts(l, CVY_CAUSE_Y_LAYOUT, &r->y,
                 r->form == CVY_ROUTED_SUMS         ? "ncdhw"
                 : l->p->op == CONVOY_OP_TRANSPOSED ? "iodhw"
                                                    : "oidhw");
}

int cvy_list_departures(const cvy_reference *stated, cvy_departure list[CVY_MAX_DEPARTURES])
{
    listing l = {stated, &stated->problem, list, 0};
    list_flips(&l);
    if (stated->form != CVY_LAYER_SUMS) {
        list_for_gradient(&l);
        return l.count;
    }
    list_terms(&l);
    list_padding_modes(&l); /* zeros around a max pooling can look just like a ReLU */
    if (l.p->pass == CONVOY_PASS_Y)
        list_activations(&l);
    list_shifts(&l);
    list_dilations(&l);
    list_channel_orders(&l);
    list_groupings(&l);
    list_layouts(&l, CVY_CAUSE_X_LAYOUT, &stated->x, "ncdhw");
    if (!cvy_is_pooling(l.p->op))
        list_layouts(&l, CVY_CAUSE_W_LAYOUT, &stated->w,
                     l.p->op == CONVOY_OP_TRANSPOSED ? "iodhw" : "oidhw");
    list_layouts(&l, CVY_CAUSE_Y_LAYOUT, &stated->y, "ncdhw");
    return l.count;
}
