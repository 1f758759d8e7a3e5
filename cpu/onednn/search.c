/* Which routes and implementations to offer. */
#include "cpu/onednn/search.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/arith.h"
#include "core/keys.h"
#include "cpu/onednn/estimate.h"
#include "cpu/onednn/library.h"
#include "cpu/onednn/quantized.h"

enum { MAX_OFFERS = 192 };

#define HEAVY_OPERATIONS 3e9

/* F(4x4, 3x3), the larger of oneDNN's two transforms. */
enum { WINOGRAD_GAIN = 64, WINOGRAD_REACH = 3 };

_Static_assert(sizeof(cvy_dnnl_route) <= sizeof(int64_t[CVY_CHOICE_WORDS]), "a route is a choice");

typedef struct search {
    const cvy_request *request;
    cvy_offers *offers;
    dnnl_engine_t engine;
    const cvy_dnnl_packing *held;
    bool with_last_resorts;
    int count;
    char offered[MAX_OFFERS][CVY_VARIANT_SIZE];
} search;

static bool repeats(const cvy_strides *s, int64_t batch, int64_t channels, const int64_t *size)
{
    bool any = (batch > 1 && s->image == 0) || (channels > 1 && s->channel == 0);
    for (int a = 0; a < CVY_AXES; a++)
        any |= size[a] > 1 && s->axis[a] == 0;
    return any;
}

static bool accepts_window(const cvy_problem *p, int a, cvy_reason *why)
{
    const int64_t extent = (p->kernel[a] - 1) * p->dilation[a] + 1;
    const int64_t overhang = (p->out[a] - 1) * p->stride[a] + extent - p->pad[a] - p->in[a];
    if (cvy_max(p->pad[a], overhang) >= extent || (p->kernel[a] > 1 && p->dilation[a] > p->in[a]))
        return cvy_decline(why, "a window of %" PRId64 " may hold nothing but padding", extent);
    if (p->count_pad && overhang > p->pad_end[a])
        return cvy_decline(why, "with count_pad=1, oneDNN would count what ceil_mode=1 adds");
    return true;
}

static bool accepts(const cvy_problem *p, cvy_reason *why)
{
    if (repeats(&p->x, p->batch, p->groups * p->in_channels, p->in) ||
        repeats(&p->y, p->batch, p->groups * p->out_channels, p->out) ||
        (p->epilogue.residual &&
         repeats(&p->residual, p->batch, p->groups * p->out_channels, p->out)))
        return cvy_decline(why, "a view has a stride of 0, which oneDNN does not take");
    if (p->pass == CONVOY_PASS_DW && p->w.origin != 0)
        return cvy_decline(why, "flip is 1, and oneDNN cannot write dw backwards");
    for (int a = 0; a < CVY_AXES && cvy_is_pooling(p->op); a++)
        if (!accepts_window(p, a, why))
            return false;
    return cvy_dnnl_accepts_quantization(p, why);
}

static cvy_accuracy accuracy_of(const cvy_dnnl_pipeline *line, const cvy_problem *p, bool winograd)
{
    cvy_accuracy accuracy = {.tf32 = p->math == CONVOY_MATH_TF32 && p->dtype == CONVOY_F32 &&
                                     strstr(line->implementation, "amx"),
                             .narrow_steps = p->dtype != CONVOY_F32,
                             .swallows_nan =
                                 p->op == CONVOY_OP_MAXPOOL || p->epilogue.act != CONVOY_ACT_NONE};
    if (winograd) {
        accuracy.gain = WINOGRAD_GAIN;
        accuracy.reach[CVY_H] = accuracy.reach[CVY_W] = WINOGRAD_REACH;
    }
    return accuracy;
}

void cvy_dnnl_name(const cvy_dnnl_route *route, const cvy_dnnl_pipeline *line,
                   char name[CVY_VARIANT_SIZE])
{
    static const char *const fusions[] = {"", ",sum", ",split"};
    const bool mixed = strcmp(line->x_layout, line->y_layout) != 0;
    snprintf(name, CVY_VARIANT_SIZE, "%.64s,%s%s%s%s%s", line->implementation, line->x_layout,
             mixed ? "-" : "", mixed ? line->y_layout : "", route->lifted ? ",2d" : "",
             fusions[route->fusion]);
}

void cvy_dnnl_set_sizes(cvy_candidate *c, const cvy_problem *p, const cvy_dnnl_route *route,
                        const cvy_dnnl_pipeline *line)
{
    c->workspace_bytes = line->workspace_bytes;
    if (!line->packed_weights)
        return;
    /* Packed integers carry corrections for an s8 x, and for its zero point. */
    const int corrections = (p->dtype == CONVOY_S8) + 2 * (p->quantization.x_zero != 0);
    int64_t words[1 + CVY_DNNL_LAYOUT_WORDS] = {route->lifted + 2 * corrections};
    const int count = 1 + cvy_dnnl_md_words(line->packed_weights, words + 1);
    c->weight_format = cvy_weight_format(p, "onednn", words, count);
    c->packed_bytes = dnnl_memory_desc_get_size(line->packed_weights);
}

static cvy_candidate candidate_of(const cvy_request *request, const cvy_dnnl_route *route,
                                  const cvy_dnnl_pipeline *line)
{
    const cvy_problem *p = request->problem;
    cvy_candidate c = {.seconds = cvy_dnnl_seconds(line, p, &request->machine->cpu),
                       .accuracy = accuracy_of(line, p, route->winograd)};
    cvy_dnnl_name(route, line, c.variant);
    memcpy(c.choice, route, sizeof *route);
    cvy_dnnl_set_sizes(&c, p, route, line);
    return c;
}

/* Different routes often arrive at the same primitives, and so at the same name. */
static void offer_once(search *s, const cvy_candidate *c)
{
    const cvy_request *request = s->request;
    if (s->count == MAX_OFFERS || c->workspace_bytes > request->workspace_cap ||
        (request->weight_format && c->weight_format && c->weight_format != request->weight_format))
        return;
    for (int i = 0; i < s->count; i++)
        if (strcmp(s->offered[i], c->variant) == 0)
            return;
    memcpy(s->offered[s->count++], c->variant, sizeof c->variant);
    cvy_offer(s->offers, c);
}

static bool route_applies(const search *s, const cvy_dnnl_route *route)
{
    const cvy_problem *p = s->request->problem;
    if (s->held && (route->lifted != s->held->lifted || route->winograd != s->held->winograd))
        return false;
    if (route->winograd && (p->op != CONVOY_OP_CONV || p->math == CONVOY_MATH_DIRECT))
        return false;
    if (route->fusion == CVY_DNNL_SUMMED && (!p->epilogue.residual || cvy_is_pooling(p->op)))
        return false;
    if (cvy_is_integer(p->dtype) && !cvy_dnnl_quantized_route_applies(p, route))
        return false;
    return !route->lifted || s->request->given->rank == 1;
}

static bool uses_sse41(const cvy_dnnl_pipeline *line)
{
    return strstr(line->implementation, "sse41");
}

/* These add each window's share to dx in dx's own type. */
static bool rounds_pooled_sums(const cvy_problem *p, const cvy_dnnl_pipeline *line)
{
    bool overlap = false;
    for (int a = 0; a < CVY_AXES; a++)
        overlap |= (p->kernel[a] - 1) * p->dilation[a] >= p->stride[a];
    return overlap && p->dtype != CONVOY_F32 &&
           (strstr(line->implementation, "ref") ||
            (strstr(line->implementation, "jit") && strcmp(line->x_layout, "nchw") != 0));
}

/* oneDNN is wrong or crashes here, so only a check of every implementation should meet it. */
static bool is_faulty(const cvy_problem *p, const cvy_dnnl_route *route,
                      const cvy_dnnl_pipeline *line)
{
    const bool binary_post_op =
        p->epilogue.scale || (p->epilogue.residual && route->fusion == CVY_DNNL_FUSED);
    if (p->pass != CONVOY_PASS_Y)
        return cvy_is_pooling(p->op) && rounds_pooled_sums(p, line);
    if (route->fusion == CVY_DNNL_SPLIT)
        return p->batch * cvy_volume(p->out) == 1 &&
               (p->epilogue.scale || (p->epilogue.bias && cvy_is_pooling(p->op)));
    if (cvy_is_pooling(p->op))
        return p->epilogue.residual ||
               (p->epilogue.act != CONVOY_ACT_NONE && uses_sse41(line) && DNNL_VERSION_MAJOR < 3);
    if (route->fusion == CVY_DNNL_SUMMED && strstr(line->implementation, "jit_dw:sse41"))
        return strcmp(line->y_layout, "nhwc") == 0;
    return binary_post_op && strstr(line->implementation, "gemm:jit") && DNNL_VERSION_MAJOR < 3;
}

static bool is_wanted(const search *s, const cvy_candidate *c, const cvy_dnnl_pipeline *line)
{
    if (s->request->breadth != CVY_EVERY && c->faulty)
        return false;
    const bool outdated = s->request->breadth == CVY_CONTENDERS &&
                          s->request->machine->cpu.isa != CONVOY_ISA_GENERIC && uses_sse41(line);
    return s->with_last_resorts ||
           !(outdated || cvy_dnnl_is_last_resort(line, s->request->problem));
}

/* Offers up to `most` of oneDNN's implementations on a route. It repeats those that it has cached.
 */
static void try_route(search *s, cvy_dnnl_route route, int most)
{
    if (!route_applies(s, &route))
        return;
    route.held = s->held ? s->held->md : NULL;
    route.format_is_fixed = s->request->weight_format != 0;
    char first[CVY_VARIANT_SIZE] = "";
    for (bool more = true; more && most > 0; route.implementation++) {
        cvy_dnnl_pipeline line;
        more = cvy_dnnl_build(&line, s->request->problem, s->request->given->rank, &route,
                              s->engine) == dnnl_success;
        if (more) {
            cvy_candidate c = candidate_of(s->request, &route, &line);
            c.faulty = is_faulty(s->request->problem, &route, &line);
            most -= strcmp(first, c.variant) != 0;
            if (!*first)
                memcpy(first, c.variant, sizeof first);
            if (is_wanted(s, &c, &line))
                offer_once(s, &c);
        }
        cvy_dnnl_destroy(&line);
    }
}

/* With `first_only`, stops at the first route that gives something. */
static void try_all(search *s, bool first_only)
{
    for (int kind = 0; kind < 3; kind++)
        for (int fusion = 0; fusion < CVY_DNNL_FUSIONS; fusion++)
            for (int forms = 0; forms < CVY_DNNL_FORMS && !(first_only && s->count > 0); forms++)
                try_route(s,
                          (cvy_dnnl_route){.forms = (cvy_dnnl_forms)forms,
                                           .fusion = (cvy_dnnl_fusion)fusion,
                                           .lifted = kind == 1,
                                           .winograd = kind == 2},
                          MAX_OFFERS);
}

static void try_likely(search *s)
{
    const cvy_problem *p = s->request->problem;
    for (int lifted = 0; lifted < 2; lifted++) {
        try_route(s, (cvy_dnnl_route){.forms = CVY_DNNL_CHANNELS_LAST, .lifted = lifted}, 1);
        if (p->y.channel != 1)
            try_route(s, (cvy_dnnl_route){.forms = CVY_DNNL_CALLERS, .lifted = lifted}, 1);
    }
}

/* oneDNN's first choice is nearly always its best on a route; the exceptions are older kernels that
 * come second. Those, and a separate epilogue, win only where memory matters more than arithmetic.
 */
static void try_contenders(search *s)
{
    const cvy_problem *p = s->request->problem;
    const bool heavy = cvy_operations(p) > HEAVY_OPERATIONS;
    const bool sums = p->epilogue.residual && !cvy_is_pooling(p->op);
    const cvy_dnnl_fusion usual = sums ? CVY_DNNL_SUMMED : CVY_DNNL_FUSED;
    try_route(s, (cvy_dnnl_route){.forms = CVY_DNNL_CHOSEN, .fusion = usual, .winograd = true}, 1);
    for (int lifted = 0; lifted < 2; lifted++) {
        for (int forms = 0; forms < CVY_DNNL_FORMS; forms++) {
            cvy_dnnl_route route = {
                .forms = (cvy_dnnl_forms)forms, .fusion = usual, .lifted = lifted};
            try_route(s, route, !heavy || forms == CVY_DNNL_CHOSEN ? 2 : 1);
            route.fusion = CVY_DNNL_SPLIT;
            if (!heavy || (forms == CVY_DNNL_CHANNELS_LAST && (p->epilogue.scale || sums)))
                try_route(s, route, heavy ? 1 : 2);
        }
    }
}

static void explore(search *s)
{
    const cvy_breadth breadth = s->request->breadth;
    if (breadth != CVY_EVERY)
        try_likely(s);
    if (breadth == CVY_CONTENDERS)
        try_contenders(s);
    if (s->count == 0 && breadth != CVY_EVERY)
        try_all(s, true);
    s->with_last_resorts = true;
    if (s->count == 0)
        try_all(s, breadth != CVY_EVERY);
}

bool cvy_dnnl_list(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    search s = {.request = request, .offers = offers};
    if (request->batch_invariant)
        return cvy_decline(why, "oneDNN's order of sums may change with the batch");
    if (!accepts(request->problem, why) ||
        !cvy_dnnl_engine(request->machine->cpu.isa, &s.engine, why))
        return false;
    s.held = cvy_is_pooling(request->problem->op) ? NULL : cvy_dnnl_recall(request->weight_format);
    const int threads = cvy_dnnl_swap_threads(request->machine->cpu.threads);
    explore(&s);
    cvy_dnnl_swap_threads(threads);
    if (s.count > 0)
        return true;
    return cvy_decline(why, "oneDNN has no implementation of this %s layer for %s%s%s",
                       cvy_dtype_name(request->problem->dtype),
                       dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa()),
                       request->weight_format ? " in that weight format" : "",
                       request->workspace_cap != SIZE_MAX ? " within the workspace cap" : "");
}
