/* Lists the direct solver's methods for a problem, and estimates each. */
#include "cpu/direct/methods.h"

#include "cpu/direct/estimate.h"
#include "cpu/io/fusion.h"

enum {
    MOST_SCRATCH = 4 << 20,
    MOST_CLIPPED_BLOCK = 256,
    MOST_DOT_COLUMNS = 12,
    MOST_STACKED_COLUMNS = 4096 /* one pixel's sums must fit the least scratch */
};

typedef struct {
    const cvy_request *request;
    cvy_method_listener *listener;
    cvy_scheme scheme;
    double unpadded_share, traffic;
} listing;

uint64_t cvy_packing_format(const cvy_problem *p, const cvy_packing *packing)
{
    const int64_t words[] = {packing->panel, packing->channel_block, packing->stacked,
                             packing->lanes};
    return cvy_weight_format(p, "cpu.direct", words, CVY_COUNT(words));
}

cvy_fusion_cost cvy_direct_fusion_cost(const cvy_request *request, const cvy_method *method)
{
    const cvy_problem *p = request->problem;
    if (!p->statistics && !cvy_has_prologue(&p->prologue))
        return (cvy_fusion_cost){0};
    cvy_scheme s;
    cvy_make_scheme(&s, p, method, &request->machine->cpu, 1);
    return (cvy_fusion_cost){cvy_fusion_seconds(p, &request->machine->cpu, cvy_staged_floats(&s)),
                             cvy_statistics_bytes(p, cvy_statistics_parts(&s))};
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
    const cvy_cpu *cpu = &l->request->machine->cpu;
    method.scratch_bytes = scratch_for(l, &method);
    cvy_scheme_adopt(&l->scheme, &method, cpu);
    l->listener->take(l->listener, &method, cvy_direct_seconds(&l->scheme, cpu, l->traffic));
}

/* The ways to bring x to the tiles. */
static void consider_sources(listing *l, cvy_method method)
{
    const cvy_scheme *s = &l->scheme;
    const cvy_problem *p = &s->problem;
    if (!l->listener->admits(l->listener, &method.packing))
        return;
    const int64_t stride = s->largest.stride[CVY_W];
    method.style.planar = method.along_pixels || (p->x.channel != 1 && !method.packing.lanes);
    method.style.keeps_w =
        !method.along_pixels && p->dilation[CVY_W] == 1 && stride <= p->kernel[CVY_W];
    consider(l, method);
    const int64_t lane_step = method.along_pixels    ? stride * p->x.axis[CVY_W]
                              : method.packing.lanes ? p->x.channel
                                                     : 1;
    if (p->dtype == CONVOY_F32 && lane_step == 1 && !cvy_has_prologue(&p->prologue)) {
        method.in_place = true;
        consider(l, method);
    }
    method.in_place = false;
    if (!method.along_pixels && method.style.planar && p->in_channels >= s->tiles->lanes) {
        method.style.planar = false;
        consider(l, method);
    }
    if (method.along_pixels && cvy_rows_can_join(s)) {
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
    const int64_t channels = p->in_channels, channel_block = cvy_min(channels, CVY_LINE_FLOATS);
    const bool is_widest = panel == l->scheme.tiles->most_nr[0] * l->scheme.tiles->lanes;
    if (can_stack(p) && p->out_channels % panel != 0)
        consider_sources(l, (cvy_method){.packing = {panel, channel_block, .stacked = true}});
    if (is_widest && p->out_channels <= panel - l->scheme.tiles->lanes)
        return;
    consider_sources(l, (cvy_method){.packing = {.panel = panel, .channel_block = channel_block}});
    if (cvy_part_taps(&l->scheme.largest) == 1 || !(lists_all(l) || l->unpadded_share < 0.98))
        return;
    const int64_t piece = cvy_even_piece(channels, MOST_CLIPPED_BLOCK, 1);
    const cvy_packing by_tap = {
        .panel = panel, .channel_block = cvy_min(channels, cvy_round_up(piece, channel_block))};
    if (p->pad_mode == CONVOY_PAD_ZEROS)
        consider_sources(l, (cvy_method){by_tap, .clipped = true});
    else if (l->request->weight_format && by_tap.channel_block != channel_block)
        consider_sources(l, (cvy_method){.packing = by_tap});
}

static void consider_pixels(listing *l, int64_t panel)
{
    const cvy_problem *p = &l->scheme.problem;
    if (panel == l->scheme.tiles->most_nr[1] && p->out_channels <= panel - 2)
        return;
    consider_sources(l, (cvy_method){{.panel = panel, .channel_block = 1}, .along_pixels = true});
}

static void consider_dots(listing *l)
{
    const cvy_problem *p = &l->scheme.problem;
    const cvy_tile_set *tiles = l->scheme.tiles;
    if (p->in_channels % CVY_LINE_FLOATS != 0 || p->out_channels > MOST_DOT_COLUMNS)
        return;
    const int64_t panel = cvy_even_piece(p->out_channels, tiles->most_nr[0], 1);
    consider_sources(l, (cvy_method){.packing = {panel, CVY_LINE_FLOATS, tiles->lanes, 0}});
}

void cvy_list_methods(const cvy_request *request, cvy_method_listener *listener)
{
    const cvy_problem *p = request->problem;
    listing l = {.request = request, .listener = listener, .unpadded_share = cvy_unpadded_share(p)};
    cvy_scheme_begin(&l.scheme, p, &request->machine->cpu);
    l.traffic = cvy_traffic_bytes(&l.scheme.problem);
    const cvy_tile_set *tiles = l.scheme.tiles;
    consider_channels(&l, (tiles->most_nr[0] - 1) * tiles->lanes);
    consider_channels(&l, tiles->most_nr[0] * tiles->lanes);
    consider_pixels(&l, tiles->most_nr[1] - 2);
    consider_pixels(&l, tiles->most_nr[1]);
    consider_dots(&l);
}
