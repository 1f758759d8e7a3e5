/* cpu.direct: every conv and transposed problem, by plain products and sums. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/direct/methods.h"
#include "cpu/direct/run.h"
#include "cpu/io/fusion.h"

_Static_assert(sizeof(cvy_method) <= sizeof(int64_t[CVY_CHOICE_WORDS]), "a choice holds a method");

typedef struct {
    cvy_method_listener listener;
    const cvy_request *request;
    cvy_offers *offers;
    cvy_method best; /* for CVY_LIKELY */
    double best_seconds;
} listing;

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
    const cvy_fusion_cost fusion = cvy_direct_fusion_cost(l->request, method);
    cvy_candidate candidate = {.seconds = seconds + fusion.seconds,
                               .workspace_bytes = fusion.workspace_bytes,
                               .worker_bytes = (size_t)method->scratch_bytes,
                               .packed_bytes = cvy_packed_bytes(p),
                               .weight_format = cvy_packing_format(p, packing)};
    snprintf(candidate.variant, sizeof candidate.variant, "%s%d%s%s%s%s%s",
             method->along_pixels ? "pixels"
             : packing->lanes     ? "dots"
                                  : "channels",
             (int)packing->panel, packing->stacked ? ",stacked" : "",
             method->clipped ? ",clipped" : "", source_name(p, method),
             method->style.joined_rows ? ",joined" : "", small ? ",small" : "");
    memcpy(candidate.choice, method, sizeof *method);
    cvy_offer(l->offers, &candidate);
}

static bool admits(cvy_method_listener *listener, const cvy_packing *packing)
{
    const cvy_request *request = ((listing *)listener)->request;
    return !request->weight_format ||
           request->weight_format == cvy_packing_format(request->problem, packing);
}

static void take(cvy_method_listener *listener, const cvy_method *method, double seconds)
{
    listing *l = (listing *)listener;
    if (l->request->breadth != CVY_LIKELY) {
        offer(l, method, seconds, false);
    } else if (seconds < l->best_seconds || l->best_seconds == 0) {
        l->best = *method;
        l->best_seconds = seconds;
    }
    if (l->request->breadth == CVY_EVERY && !method->in_place) {
        cvy_method small = *method;
        small.scratch_bytes = CVY_DIRECT_LEAST_SCRATCH;
        offer(l, &small, 1.2 * seconds, true);
    }
}

static bool list(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    if (!cvy_accepts_fusion(request, why))
        return false;
    listing l = {{admits, take}, .request = request, .offers = offers};
    cvy_list_methods(request, &l.listener);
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
    cvy_make_scheme(s, &plan->problem, &method, &plan->machine->cpu, plan->workers);
    plan->state = s;
    return CONVOY_OK;
}

static convoy_status pack(const cvy_plan *plan, const void *w, void *packed, void *stream,
                          cvy_reason *why)
{
    (void)stream;
    const cvy_scheme *s = plan->state;
    return cvy_pack_filter(plan, &s->method.packing, w, packed, why);
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    (void)why;
    cvy_direct_run(plan, plan->state, args);
    return CONVOY_OK;
}

static void describe(const cvy_plan *plan, cvy_description *description)
{
    const cvy_scheme *s = plan->state;
    snprintf(
        description->tiles, sizeof description->tiles,
        "blocks of %" PRId64 " images x %" PRId64 " channels x %" PRId64 "x%" PRId64 "x%" PRId64
        " outputs, in chunks of %" PRId64 " channels x %" PRId64 " taps; epilogue %s",
        s->outputs[CVY_N], s->out_channels, s->outputs[CVY_D], s->outputs[CVY_H], s->outputs[CVY_W],
        s->chunk.channels, cvy_volume(s->chunk.taps), s->fused ? "in registers" : "by rows");
}

static const cvy_solver direct = {.name = "cpu.direct",
                                  .device = CONVOY_DEVICE_CPU,
                                  .capabilities = {CVY_FORWARD, CVY_CONVOLUTIONS, CVY_FLOAT_TYPES,
                                                   CVY_MAPPED_PADDINGS, CVY_ALL_ACTS,
                                                   CVY_PROLOGUE | CVY_STATISTICS},
                                  .list = list,
                                  .prepare = prepare,
                                  .pack = pack,
                                  .run = run,
                                  .describe = describe};

const cvy_solver *const cvy_cpu_direct_solvers[] = {&direct, NULL};
