/* cpu.dw: the solver for weight gradients. It lists the schemes that suit a problem. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/gradient/solvers.h"
#include "cpu/gradient/task.h"

enum {
    LINE = CVY_GRADIENT_LINE,
    MOST_OPTIONS = 12,
    SHORTLIST = 12,
    LEAST_CHANNELS = 8, /* for a transform, on each side */
    SMALL_CAP = 48 << 10
};

/* A transform's rms error over a chunked direct sum's. The forward solver's limit for short sums,
 * 40 u S2, is 8 times that sum's, and it rises with the length as a serial sum's error does. */
#define LEAST_GAIN_LIMIT 8.0
#define GAIN_PER_ROOT_TERM 0.14
#define MOST_GAIN 50.0

/* What prepare() needs to make the scheme again. */
typedef struct {
    size_t cap;
    cvy_dw_method method;
    bool exchanged;
    int points[CVY_AXES], taps[CVY_AXES];
} recipe;

_Static_assert(sizeof(recipe) <= sizeof(int64_t[CVY_CHOICE_WORDS]), "a recipe is a choice");

static bool make_scheme(const cvy_problem *p, const recipe *r, const cvy_cpu *cpu, cvy_dw_scheme *s)
{
    *s = (cvy_dw_scheme){r->method, .c = cvy_correlation_of(p)};
    if (r->exchanged && !cvy_exchange_roles(&s->c))
        return false;
    for (int a = 0; a < CVY_AXES && r->method == CVY_DW_WINOGRAD; a++)
        s->axis[a] = cvy_dw_axis_of(&s->c, a, r->points[a], r->taps[a]);
    return cvy_dw_divide(s, cpu, r->cap);
}

static bool make_plan(const cvy_problem *p, const recipe *r, const cvy_cpu *cpu, cvy_dw_plan *plan)
{
    if (r->method != CVY_DW_WINOGRAD)
        return make_scheme(p, r, cpu, &plan->scheme);
    /* The two schemes take turns in the workspace, but either may have the larger shared part. */
    recipe own = *r;
    if (!make_scheme(p, &(recipe){.cap = r->cap / 2, .method = CVY_DW_DIRECT}, cpu, &plan->direct))
        return false;
    own.cap -= cvy_dw_shared_bytes(&plan->direct);
    return make_scheme(p, &own, cpu, &plan->scheme);
}

static double gain_of(const recipe *r)
{
    double gain = 1;
    for (int a = 0; a < CVY_AXES; a++)
        gain *= cvy_transform_gain(r->points[a] - r->taps[a] + 1, r->taps[a]);
    return gain;
}

static void name_variant(const recipe *r, bool small, char variant[CVY_VARIANT_SIZE])
{
    static const char *const methods[CVY_DW_METHODS] = {"direct", "winograd", "depthwise"};
    cvy_reason name;
    cvy_explain(&name, "%s", methods[r->method]);
    for (int pass = 0; pass < 2 && r->method == CVY_DW_WINOGRAD; pass++) {
        const char *before = pass ? "r" : ",m";
        for (int a = 0; a < CVY_AXES; a++)
            if (a == CVY_W || r->points[a] > 1 || *before == 'x') {
                cvy_append(&name, "%s%d", before,
                           pass ? r->taps[a] : r->points[a] - r->taps[a] + 1);
                before = "x";
            }
    }
    snprintf(variant, CVY_VARIANT_SIZE, "%.60s%s%s", name.text, r->exchanged ? ",exchanged" : "",
             small ? ",small" : "");
}

static bool offer(const cvy_request *request, recipe r, bool small, cvy_offers *offers)
{
    const cvy_cpu *cpu = &request->machine->cpu;
    const size_t most = small ? SMALL_CAP : CVY_DW_MOST_WORKSPACE;
    r.cap = request->workspace_cap < most ? request->workspace_cap : most;
    cvy_dw_plan plan;
    if (!make_plan(request->problem, &r, cpu, &plan))
        return false;
    const cvy_dw_scheme *s = &plan.scheme, *other = r.method == CVY_DW_WINOGRAD ? &plan.direct : s;
    cvy_candidate c = {
        .seconds = cvy_dw_seconds(s, cpu),
        .workspace_bytes =
            (size_t)cvy_max((int64_t)cvy_dw_shared_bytes(s), (int64_t)cvy_dw_shared_bytes(other)),
        .worker_bytes = (size_t)cvy_max(s->scratch.end, other->scratch.end) * sizeof(float),
        .accuracy = {.gain = r.method == CVY_DW_WINOGRAD ? (float)gain_of(&r) : 0,
                     .chunk = s->slides     ? s->size[CVY_W]
                              : s->in_place ? cvy_min(s->depth, s->size[CVY_W])
                                            : cvy_min(s->depth, s->images * cvy_volume(s->size))}};
    name_variant(&r, small, c.variant);
    memcpy(c.choice, &r, sizeof r);
    cvy_offer(offers, &c);
    return true;
}

/* ------------------------------------------------------------------------------------ transforms
 */

typedef struct {
    int count;
    cvy_dw_axis axis[MOST_OPTIONS];
    double products[MOST_OPTIONS], share[MOST_OPTIONS]; /* for each walked pixel; and its points */
} options;

/* No transform, and for each count of points the two lengths of piece with the fewest products. */
static options options_along(const cvy_correlation *c, int a)
{
    options o = {1, {cvy_dw_axis_of(c, a, 1, 1)}, {(double)c->kernel[a]}, {1}};
    for (int points = 4; points <= CVY_MAX_POINTS; points += 2) {
        const int first = o.count;
        for (int taps = 2; taps < points && taps <= CVY_MAX_TAPS; taps++) {
            const cvy_dw_axis axis = cvy_dw_axis_of(c, a, points, taps);
            const int64_t size = c->walked.size[a];
            const double share = (double)cvy_round_up(size, axis.outputs * axis.lattice) /
                                 (double)size * points / axis.outputs;
            const double products = share * (double)axis.pieces;
            int at = o.count;
            if (at == first + 2)
                at = first + (o.products[first + 1] > o.products[first]);
            if (products >= (at < o.count ? o.products[at] : o.products[0]) ||
                taps > cvy_ceil_div(c->kernel[a], axis.tap_step))
                continue;
            o.axis[at] = axis;
            o.products[at] = products;
            o.share[at] = share;
            o.count += at == o.count;
        }
    }
    return o;
}

typedef struct {
    int count, most;
    recipe recipes[SHORTLIST];
    double costs[SHORTLIST];
} shortlist;

static void consider(shortlist *list, const recipe *r, double cost)
{
    if (list->count == list->most && cost >= list->costs[list->count - 1])
        return;
    int at = list->count < list->most ? list->count++ : list->count - 1;
    for (; at > 0 && list->costs[at - 1] > cost; at--) {
        list->recipes[at] = list->recipes[at - 1];
        list->costs[at] = list->costs[at - 1];
    }
    list->recipes[at] = *r;
    list->costs[at] = cost;
}

/* Ranks the combinations by a rough count, and leaves the best to the estimate. */
static bool offer_transforms(const cvy_request *request, const cvy_correlation *c,
                             cvy_offers *offers)
{
    enum { TRANSFORM_PRICE = 24, BACK_PRICE = 24, WIDEST_PART = 128 };
    const double terms = (double)c->batch * (double)cvy_volume(c->walked.size);
    const double limit = fmin(MOST_GAIN, fmax(LEAST_GAIN_LIMIT, GAIN_PER_ROOT_TERM * sqrt(terms)));
    const double rows = (double)cvy_min(c->field_channels, WIDEST_PART);
    const double columns = (double)cvy_min(c->walked_channels, WIDEST_PART);
    const options o[] = {options_along(c, CVY_D), options_along(c, CVY_H), options_along(c, CVY_W)};
    shortlist list = {.most = request->breadth == CVY_LIKELY ? SHORTLIST / 2 : SHORTLIST};
    for (int i = 1; i < o[CVY_D].count * o[CVY_H].count * o[CVY_W].count; i++) {
        recipe r = {.method = CVY_DW_WINOGRAD};
        double products = 1, share = 1, sums = 1;
        for (int a = 0, rest = i; a < CVY_AXES; rest /= o[a++].count) {
            const int pick = rest % o[a].count;
            r.points[a] = o[a].axis[pick].points;
            r.taps[a] = o[a].axis[pick].taps;
            products *= o[a].products[pick];
            share *= o[a].share[pick];
            sums *= (double)(r.points[a] * o[a].axis[pick].pieces);
        }
        if (gain_of(&r) <= limit)
            consider(&list, &r,
                     products + TRANSFORM_PRICE * (products / columns + share / rows) +
                         BACK_PRICE * sums / terms);
    }
    bool offered = false;
    for (int i = 0; i < list.count; i++)
        offered |= offer(request, list.recipes[i], false, offers);
    return offered;
}

static bool list(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    const cvy_correlation c = cvy_correlation_of(request->problem);
    const bool narrow = c.groups > 1 && c.field_channels <= LINE && c.walked_channels < LINE;
    bool offered = false;
    for (int small = 0; small <= (request->breadth == CVY_EVERY); small++) {
        offered |= offer(request, (recipe){.method = CVY_DW_DIRECT}, small, offers);
        if (c.walked_channels % (2 * LINE) != 0 && c.field_channels > c.walked_channels)
            offered |=
                offer(request, (recipe){.method = CVY_DW_DIRECT, .exchanged = true}, small, offers);
        if (narrow)
            offered |= offer(request, (recipe){.method = CVY_DW_DEPTHWISE}, small, offers);
    }
    if (request->problem->math != CONVOY_MATH_DIRECT &&
        cvy_min(c.field_channels, c.walked_channels) >= LEAST_CHANNELS)
        offered |= offer_transforms(request, &c, offers);
    return offered ||
           cvy_decline(why, "needs more than %zu bytes of workspace", request->workspace_cap);
}

static void prepare_transform(cvy_dw_transform *t, const cvy_dw_axis *axis)
{
    double back[CVY_MAX_POINTS][CVY_MAX_POINTS];
    cvy_transform_init(&t->inputs, axis->outputs, axis->taps);
    cvy_transform_weights(&t->inputs, back);
    t->from_zero = (float)back[0][0];
    for (int pair = 0; 2 * pair + 2 < axis->points; pair++)
        for (int tap = 0; tap < axis->taps; tap++)
            t->from_pair[pair][tap] = (float)back[2 * pair + 1][tap];
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    cvy_dw_plan *state = calloc(1, sizeof *state);
    if (!state)
        return cvy_no_memory(why, "a plan");
    recipe r;
    memcpy(&r, plan->candidate.choice, sizeof r);
    make_plan(&plan->problem, &r, &plan->machine->cpu, state);
    cvy_dw_share_out(&state->scheme, &plan->machine->cpu, plan->workers);
    if (r.method == CVY_DW_WINOGRAD)
        cvy_dw_share_out(&state->direct, &plan->machine->cpu, plan->workers);
    for (int a = 0; a < CVY_AXES; a++)
        prepare_transform(&state->transform[a], &state->scheme.axis[a]);
    plan->state = state;
    return CONVOY_OK;
}

static void describe(const cvy_plan *plan, cvy_description *description)
{
    const cvy_dw_scheme *s = &((const cvy_dw_plan *)plan->state)->scheme;
    snprintf(description->tiles, sizeof description->tiles,
             "parts: %" PRId64 " of %" PRId64 "x%" PRId64 " channels; slices: %" PRId64
             "; blocks: %" PRId64 " of %" PRId64 "x%" PRId64 "x%" PRId64 "x%" PRId64 " pixels",
             s->parts, s->part_rows, s->part_columns, s->slices, s->blocks, s->images,
             s->size[CVY_D], s->size[CVY_H], s->size[CVY_W]);
}

const cvy_solver cvy_cpu_dw_solver = {.name = "cpu.dw",
                                      .device = CONVOY_DEVICE_CPU,
                                      .capabilities = {CVY_WEIGHT_GRADIENT, CVY_CONVOLUTIONS,
                                                       CVY_FLOAT_TYPES, CVY_MAPPED_PADDINGS,
                                                       1 << CONVOY_ACT_NONE, 0},
                                      .list = list,
                                      .prepare = prepare,
                                      .run = cvy_dw_run,
                                      .describe = describe};
