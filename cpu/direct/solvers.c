/* cpu.direct: every conv and transposed problem, by plain products and sums. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/arith.h"
#include "cpu/direct/estimate.h"
#include "cpu/direct/run.h"

enum {
    MOST_SCRATCH = 4 << 20,
    MOST_CLIPPED_WEAVE = 256,
    MOST_DOT_COLUMNS = 12,
    MOST_STACKED_COLUMNS = 4096 /* one pixel's sums must fit the least scratch */
};

_Static_assert(sizeof(cvy_method) <= sizeof(int64_t[CVY_CHOICE_WORDS]), "a choice holds a method");

typedef struct {
    const cvy_request *request;
    cvy_offers *offers;
    cvy_scheme scheme;
    double unpadded_share;
    cvy_method best; /* for CVY_LIKELY */
    double best_seconds;
} listing;

static uint64_t format_of(const cvy_problem *p, const cvy_packing *packing)
{
    const int64_t words[] = {packing->panel, packing->weave, packing->stacked, packing->lanes};
    return cvy_weight_format(p, "cpu.direct", words, CVY_COUNT(words));
}

static const char *source_name(const cvy_problem *p, const cvy_method *method)
{
    if (method->in_place)
        return "";
    return !method->style.planar && p->x.channel != 1 ? ",turned" : ",staged";
}

static void offer(const listing *l, const cvy_method *method, double seconds, bool small)
{
    const cvy_problem *p = l->request->problem;
    const cvy_packing *packing = &method->packing;
    cvy_candidate candidate = {.seconds = seconds,
                               .worker_bytes = (size_t)method->scratch_bytes,
                               .packed_bytes = cvy_packed_bytes(p),
                               .weight_format = format_of(p, packing)};
    snprintf(candidate.variant, sizeof candidate.variant, "%s%d%s%s%s%s%s%s",
             method->along_pixels ? "pixels"
             : packing->lanes     ? "dots"
                                  : "channels",
             (int)packing->panel, method->along_pixels && packing->weave > 1 ? ",woven" : "",
             packing->stacked ? ",stacked" : "", method->clipped ? ",clipped" : "",
             source_name(p, method), method->style.joined_rows ? ",joined" : "",
             small ? ",small" : "");
    memcpy(candidate.choice, method, sizeof *method);
    cvy_offer(l->offers, &candidate);
}

static int64_t scratch_for(const listing *l, const cvy_method *method)
{
    const cvy_request *request = l->request;
    const int64_t halves = cvy_wants_large_blocks(&l->scheme, method) ? 3 : 1;
    const size_t wanted =
        (size_t)cvy_min(halves * request->machine->cpu.l2_bytes / 2, MOST_SCRATCH);
    return cvy_max(CVY_DIRECT_LEAST_SCRATCH,
                   (int64_t)(wanted < request->workspace_cap ? wanted : request->workspace_cap));
}

static void consider(listing *l, cvy_method method)
{
    const cvy_request *request = l->request;
    const cvy_cpu *cpu = &request->machine->cpu;
    method.scratch_bytes = scratch_for(l, &method);
    cvy_scheme_adopt(&l->scheme, &method, cpu);
    const double seconds = cvy_direct_seconds(&l->scheme, cpu);
    if (request->breadth != CVY_LIKELY) {
        offer(l, &method, seconds, false);
    } else if (seconds < l->best_seconds || l->best_seconds == 0) {
        l->best = method;
        l->best_seconds = seconds;
    }
    if (request->breadth == CVY_EVERY && !method.in_place) {
        method.scratch_bytes = CVY_DIRECT_LEAST_SCRATCH;
        offer(l, &method, 1.2 * seconds, true);
    }
}

static bool rows_can_join(const cvy_scheme *s)
{
    const cvy_problem *p = &s->problem;
    const int64_t width = p->out[CVY_W];
    return cvy_y_step(p, CVY_W) == 1 && cvy_y_step(p, CVY_H) == 1 && p->out[CVY_H] > 1 &&
           width % s->tiles->lanes != 0 && p->y.axis[CVY_H] == width * p->y.axis[CVY_W] &&
           p->residual.axis[CVY_H] == width * p->residual.axis[CVY_W];
}

/* The ways to bring x to the tiles. */
static void consider_sources(listing *l, cvy_method method)
{
    const cvy_scheme *s = &l->scheme;
    const cvy_problem *p = &s->problem;
    const uint64_t format = l->request->weight_format;
    if (format && format != format_of(l->request->problem, &method.packing))
        return;
    const int64_t stride = s->largest.stride[CVY_W];
    method.style.planar = method.along_pixels || (p->x.channel != 1 && !method.packing.lanes);
    method.style.keeps_w =
        !method.along_pixels && p->dilation[CVY_W] == 1 && stride <= p->kernel[CVY_W];
    consider(l, method);
    const int64_t lane_step = method.along_pixels    ? stride * p->x.axis[CVY_W]
                              : method.packing.lanes ? p->x.channel
                                                     : 1;
    if (p->dtype == CONVOY_F32 && lane_step == 1) {
        method.in_place = true;
        consider(l, method);
    }
    method.in_place = false;
    if (!method.along_pixels && method.style.planar && p->in_channels >= s->tiles->lanes) {
        method.style.planar = false;
        consider(l, method);
    }
    if (method.along_pixels && rows_can_join(s)) {
        method.style.joined_rows = true;
        consider(l, method);
    }
}

static bool can_stack(const cvy_problem *p)
{
    return cvy_y_step(p, CVY_W) > 1 && p->dilation[CVY_W] == 1 &&
           p->stride[CVY_W] * p->out_channels <= MOST_STACKED_COLUMNS;
}

/* Whether to list methods that cannot win: they are there for tests, tuning files and weights that
 * were packed for another size of input. */
static bool lists_all(const listing *l)
{
    return l->request->breadth == CVY_EVERY || l->request->weight_format;
}

static void consider_channels(listing *l, int64_t panel)
{
    const cvy_problem *p = &l->scheme.problem;
    const int64_t channels = p->in_channels, weave = cvy_min(channels, CVY_LINE_FLOATS);
    const bool is_widest = panel == l->scheme.tiles->most_units[0] * l->scheme.tiles->lanes;
    if (can_stack(p) && p->out_channels % panel != 0)
        consider_sources(l, (cvy_method){.packing = {panel, weave, .stacked = true}});
    if (is_widest && p->out_channels <= panel - l->scheme.tiles->lanes)
        return;
    consider_sources(l, (cvy_method){.packing = {.panel = panel, .weave = weave}});
    if (cvy_part_taps(&l->scheme.largest) == 1 || !(lists_all(l) || l->unpadded_share < 0.98))
        return;
    const int64_t piece = cvy_even_piece(channels, MOST_CLIPPED_WEAVE, 1);
    const cvy_packing by_tap = {.panel = panel,
                                .weave = cvy_min(channels, cvy_round_up(piece, weave))};
    if (p->pad_mode == CONVOY_PAD_ZEROS)
        consider_sources(l, (cvy_method){by_tap, .clipped = true});
    else if (l->request->weight_format && by_tap.weave != weave)
        consider_sources(l, (cvy_method){.packing = by_tap});
}

static void consider_pixels(listing *l, int64_t panel)
{
    const cvy_problem *p = &l->scheme.problem;
    if (panel == l->scheme.tiles->most_units[1] && p->out_channels <= panel - 2)
        return;
    consider_sources(l, (cvy_method){{.panel = panel, .weave = 1}, .along_pixels = true});
    /* Chunks of one channel would read each line of a channels-last x many times. */
    const cvy_packing woven = {.panel = panel, .weave = cvy_min(p->in_channels, CVY_LINE_FLOATS)};
    if (woven.weave > 1 && cvy_part_taps(&l->scheme.largest) >= CVY_MANY_TAPS &&
        (lists_all(l) || p->x.channel == 1))
        consider_sources(l, (cvy_method){woven, .along_pixels = true});
}

static void consider_dots(listing *l)
{
    const cvy_problem *p = &l->scheme.problem;
    const cvy_tile_set *tiles = l->scheme.tiles;
    if (p->in_channels % CVY_LINE_FLOATS != 0 || p->out_channels > MOST_DOT_COLUMNS)
        return;
    const int64_t panel = cvy_even_piece(p->out_channels, tiles->most_units[0], 1);
    consider_sources(l, (cvy_method){.packing = {panel, CVY_LINE_FLOATS, tiles->lanes, 0}});
}

static bool list(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    const cvy_problem *p = request->problem;
    if (cvy_is_pooling(p->op))
        return cvy_decline(why, "op is a pooling, needs conv or transposed");
    listing l = {.request = request, .offers = offers, .unpadded_share = cvy_unpadded_share(p)};
    cvy_scheme_begin(&l.scheme, p, &request->machine->cpu);
    const cvy_tile_set *tiles = l.scheme.tiles;
    consider_channels(&l, (tiles->most_units[0] - 1) * tiles->lanes);
    consider_channels(&l, tiles->most_units[0] * tiles->lanes);
    consider_pixels(&l, tiles->most_units[1] - 2);
    consider_pixels(&l, tiles->most_units[1]);
    consider_dots(&l);
    if (request->breadth != CVY_LIKELY)
        return true;
    if (l.best_seconds == 0)
        return cvy_decline(why, "reads weights in another format than the one asked for");
    offer(&l, &l.best, l.best_seconds, false);
    return true;
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    cvy_scheme *s = malloc(sizeof *s);
    if (!s)
        return cvy_no_memory(why, "a plan");
    cvy_method method;
    memcpy(&method, plan->candidate.choice, sizeof method);
    cvy_scheme_begin(s, &plan->problem, &plan->machine->cpu);
    cvy_scheme_adopt(s, &method, &plan->machine->cpu);
    cvy_scheme_block(s, &plan->machine->cpu, plan->workers);
    plan->state = s;
    return CONVOY_OK;
}

static convoy_status pack(const cvy_plan *plan, const void *w, void *packed, void *stream,
                          cvy_reason *why)
{
    (void)stream, (void)why;
    const cvy_scheme *s = plan->state;
    cvy_pack_filter(&s->problem, &s->method.packing, w, packed);
    return CONVOY_OK;
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    (void)why;
    cvy_direct_run(plan, args);
    return CONVOY_OK;
}

static void describe(const cvy_plan *plan, cvy_description *description)
{
    const cvy_scheme *s = plan->state;
    snprintf(
        description->tiles, sizeof description->tiles,
        "blocks of %" PRId64 " images x %" PRId64 " channels x %" PRId64 "x%" PRId64 "x%" PRId64
        " outputs, in chunks of %" PRId64 " channels x %" PRId64 " taps; finished %s",
        s->outputs[CVY_N], s->out_channels, s->outputs[CVY_D], s->outputs[CVY_H], s->outputs[CVY_W],
        s->chunk.channels, cvy_volume(s->chunk.taps), s->fused ? "in registers" : "by rows");
}

static const cvy_solver direct = {.name = "cpu.direct",
                                  .device = CONVOY_DEVICE_CPU,
                                  .list = list,
                                  .prepare = prepare,
                                  .pack = pack,
                                  .run = run,
                                  .describe = describe};

const cvy_solver *const cvy_cpu_direct_solvers[] = {&direct, NULL};
