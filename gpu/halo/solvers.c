/* cuda.halo: dense convolutions on Hopper's tensor cores. docs/gpu-halo.md describes the design. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/arith.h"
#include "gpu/halo/cost.h"
#include "gpu/halo/kernels/pack.h"
#include "gpu/halo/parameters.h"
#include "gpu/halo/shortlist.h"
#include "gpu/launch.h"
#include "gpu/norm/merge.h"
#include "gpu/variant.h"

enum { HOPPER = 90, WARP = 32, MOST_GRID_ROWS = 65535 };

static const char *const math_names[] = {[CVY_HALO_TF32] = "tf32",
                                         [CVY_HALO_F16] = "f16",
                                         [CVY_HALO_BF16] = "bf16",
                                         [CVY_HALO_SCALED] = "scaled",
                                         [CVY_HALO_SPLIT] = "split"};

/* What a candidate tells prepare(). */
typedef struct {
    cvy_halo_choice choice;
    cvy_halo_form form;
} note;
_Static_assert(sizeof(note) <= CVY_CHOICE_WORDS * sizeof(int64_t), "the note fits a candidate");

typedef struct {
    cvy_halo_parameter parameter;
    cvy_halo_layer layer;
    cvy_halo_tiling tiling;
    cvy_halo_chunks chunks; /* without the pointers */
    cvy_reduction merging;
    cvy_call call, merge, find_scales, pack;
} state;

/* Such as 64x200r-hw64-b2-tma-s4-w3: docs/gpu-halo.md has the key. */
static void name_variant(const note *n, char variant[CVY_VARIANT_SIZE])
{
    static const char *const inner_names[] = {"o", "w", "hw"};
    const cvy_halo_choice *c = &n->choice;
    snprintf(variant, CVY_VARIANT_SIZE, "%s-%dx%d%c-%s%d-b%d-s%d-%c%d%s", math_names[n->form.math],
             c->rows, c->positions, c->side_by_side ? 'r' : 'p', inner_names[c->inner],
             c->slot_bytes, c->bands, c->splits, c->tma ? 'e' : 't', c->producers,
             n->form.paired_axis == CVY_HALO_UNPAIRED ? "" : "-woven");
}

/* False unless the text is the whole name of a choice in that form. */
static bool read_variant(const char *text, note *n)
{
    cvy_halo_choice *c = &n->choice;
    int *const numbers[] = {&c->rows,  &c->positions, &c->slot_bytes,
                            &c->bands, &c->splits,    &c->producers};
    const char *rest = strchr(text, '-');
    if (!rest || !cvy_variant_numbers(rest, numbers, CVY_COUNT(numbers)))
        return false;
    c->side_by_side = strstr(rest, "r-") != NULL;
    c->inner = strstr(rest, "-hw")  ? CVY_INNER_HW
               : strstr(rest, "-o") ? CVY_INNER_NONE
                                    : CVY_INNER_W;
    c->tma = c->producers == 0;
    char name[CVY_VARIANT_SIZE];
    name_variant(n, name);
    return strcmp(name, text) == 0;
}

static bool offer_tiling(const cvy_request *request, const cvy_halo_layer *layer,
                         const cvy_halo_choice *choice, cvy_offers *offers)
{
    cvy_halo_tiling tiling;
    if (!cvy_halo_tile(layer, &request->machine->gpu, choice, &tiling))
        return false;
    const note n = {*choice, {layer->math, layer->paired_axis}};
    cvy_candidate candidate = {
        .seconds = cvy_halo_seconds(layer, &request->machine->gpu, &tiling),
        .workspace_bytes = cvy_halo_moment_bytes(layer, &tiling),
        .packed_bytes = cvy_halo_packed_bytes(layer),
        .weight_format = cvy_halo_format(layer),
        .accuracy = {.tf32 = layer->math == CVY_HALO_TF32 || layer->math == CVY_HALO_SCALED,
                     .split = layer->scaled,
                     .tensor_cores = true},
    };
    name_variant(&n, candidate.variant);
    memcpy(candidate.choice, &n, sizeof n);
    cvy_offer(offers, &candidate);
    return true;
}

/* For batch invariance the list is made for one image, so that it is the same for every batch. */
static cvy_halo_layer model_of(const cvy_request *request, cvy_halo_form form,
                               const cvy_halo_layer *layer)
{
    cvy_halo_layer model = *layer;
    if (request->batch_invariant) {
        cvy_problem image = *request->problem;
        image.batch = 1;
        cvy_halo_layer_of(&image, form, &model, &(cvy_reason){""});
    }
    return model;
}

/* A tiling that is named need not be on the shortlist, which changes with the prices. */
static bool offer_named(const cvy_request *request, cvy_halo_form form, cvy_offers *offers,
                        cvy_reason *why)
{
    note n = {{.invariant = request->batch_invariant}, form};
    cvy_halo_layer layer;
    if (!read_variant(request->variant, &n) ||
        !cvy_halo_layer_of(request->problem, form, &layer, why))
        return false;
    const cvy_halo_layer model = model_of(request, form, &layer);
    return cvy_halo_would_try(&model, &request->machine->gpu, &n.choice) &&
           offer_tiling(request, &layer, &n.choice, offers);
}

static bool offer_layer(const cvy_request *request, cvy_halo_form form, cvy_offers *offers,
                        cvy_reason *why)
{
    cvy_halo_layer layer;
    if (!cvy_halo_layer_of(request->problem, form, &layer, why))
        return false;
    if (request->breadth == CVY_LIKELY && request->weight_format &&
        request->weight_format != cvy_halo_format(&layer))
        return cvy_decline(why, "reads weights in another format than the one asked for");
    const cvy_halo_layer model = model_of(request, form, &layer);
    cvy_halo_choice choices[CVY_HALO_SHORTLIST];
    const int count = cvy_halo_shortlist(&model, &request->machine->gpu, request->breadth,
                                         request->batch_invariant, choices);
    bool any = false;
    for (int i = 0; i < count; i++)
        any |= offer_tiling(request, &layer, &choices[i], offers);
    return any ||
           cvy_decline(why, "no tiling keeps its positions and offsets within 32 bits%s",
                       request->problem->statistics ? ", and its moments within 32 MiB" : "");
}

static bool list(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    const int capability = request->machine->gpu.capability;
    if (capability != HOPPER)
        return cvy_decline(why, "compute capability is %d.%d, needs 9.0", capability / 10,
                           capability % 10);
    if (request->problem->statistics && request->batch_invariant)
        return cvy_decline(why, "its statistics follow its tiles, which depend on the batch");
    cvy_halo_form forms[CVY_HALO_MAX_FORMS];
    const int count = cvy_halo_forms(request->problem, forms);
    for (int i = 0; i < count && request->variant; i++)
        if (offer_named(request, forms[i], offers, why))
            return true;
    bool any = false;
    for (int i = 0; i < count; i++)
        any |= offer_layer(request, forms[i], offers, why);
    return any;
}

/* Scaled layers have blocks of two output channels, so that there are enough blocks, unless w has
 * those channels side by side. */
static void divide_packing(const cvy_halo_layer *l, cvy_halo_chunks *chunks, cvy_launch *launch)
{
    const int channels = l->granules * l->granule;
    const int rows = l->scaled && l->problem.w.out > 1 ? 2 : CVY_HALO_MOST_PACK_ROWS;
    *chunks = (cvy_halo_chunks){
        .taps = cvy_divider_of(l->taps),
        .halves = cvy_divider_of(2 * (int64_t)l->channel_steps),
        .group_blocks = cvy_divider_of(channels / rows),
        .count = l->taps * 2 * l->channel_steps * (l->rows / channels),
        .row_bits = __builtin_ctz((unsigned)rows),
    };
    const int64_t all = (int64_t)chunks->count * rows;
    const int64_t turns =
        cvy_ceil_div(all, l->scaled ? CVY_HALO_MOST_PACK_THREADS : CVY_HALO_PACK_THREADS);
    *launch = (cvy_launch){.grid = {(uint32_t)(l->problem.groups * channels / rows),
                                    l->scaled ? 1 : (uint32_t)cvy_min(turns, MOST_GRID_ROWS)},
                           .threads = (uint32_t)cvy_round_up(cvy_ceil_div(all, turns), WARP),
                           .start_early = true};
}

static convoy_status find_packers(const cvy_device *device, state *s, cvy_reason *why)
{
    const cvy_halo_layer *l = &s->layer;
    const int64_t inputs = l->problem.groups * l->channel_steps * l->step_channels;
    s->find_scales.launch = (cvy_launch){.grid = {(uint32_t)(inputs / CVY_HALO_SCALE_CHANNELS)},
                                         .threads = CVY_HALO_MOST_PACK_THREADS,
                                         .start_early = true};
    divide_packing(l, &s->chunks, &s->pack.launch);
    const convoy_status status =
        cvy_call_find(&s->find_scales, device, 0, why, "halo.channel_scales");
    return status ? status
                  : cvy_call_find(&s->pack, device, 0, why, "halo.pack.%s", math_names[l->math]);
}

static convoy_status find_merger(const cvy_device *device, state *s, cvy_reason *why)
{
    const cvy_problem *p = &s->layer.problem;
    if (!p->statistics)
        return CONVOY_OK;
    s->merging = cvy_merge_reduction(p->batch * p->groups * p->out_channels,
                                     (int64_t)s->layer.phases * s->tiling.moment_parts);
    s->merge.launch = (cvy_launch){.grid = {(uint32_t)cvy_reduction_blocks(&s->merging)},
                                   .threads = CVY_PASS_THREADS,
                                   .start_early = true};
    return cvy_call_find(&s->merge, device, 0, why, "moments.merge");
}

static convoy_status set_up(const cvy_plan *plan, state *s, cvy_reason *why)
{
    note n;
    memcpy(&n, plan->candidate.choice, sizeof n);
    if (!cvy_halo_layer_of(&plan->problem, n.form, &s->layer, why) ||
        !cvy_halo_tile(&s->layer, &plan->machine->gpu, &n.choice, &s->tiling))
        return cvy_fail(why, CONVOY_ERROR_DECLINED, "%s does not suit this problem",
                        plan->candidate.variant);
    cvy_halo_parameter_of(&s->layer, &s->tiling, &s->parameter);
    s->call.launch = (cvy_launch){
        .grid = {(uint32_t)s->tiling.blocks},
        .threads = CVY_HALO_THREADS,
        .shared_bytes = (uint32_t)s->tiling.shared_bytes,
        .cluster = n.choice.splits > 1 ? (uint32_t)n.choice.splits : 0,
        .start_early = true,
    };
    convoy_status status = find_packers(plan->device, s, why);
    if (status == CONVOY_OK)
        status = find_merger(plan->device, s, why);
    return status ? status
                  : cvy_call_find(&s->call, plan->device, CVY_HALO_REGISTERS, why, "halo.%s",
                                  math_names[s->layer.math]);
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    state *s = aligned_alloc(_Alignof(state), sizeof *s);
    if (!s)
        return cvy_no_memory(why, "a plan");
    const convoy_status status = set_up(plan, s, why);
    if (status == CONVOY_OK)
        plan->state = s;
    else
        free(s);
    return status;
}

static convoy_status pack(const cvy_plan *plan, const void *w, void *packed, void *stream,
                          cvy_reason *why)
{
    const state *s = plan->state;
    const cvy_halo_layer *l = &s->layer;
    cvy_halo_chunks chunks = s->chunks;
    chunks.pack = cvy_halo_pack_parameter_of(l, w, packed);
    const convoy_status status =
        l->scaled ? cvy_call_launch(&s->find_scales, plan->device, &chunks.pack, stream, why)
                  : CONVOY_OK;
    return status ? status : cvy_call_launch(&s->pack, plan->device, &chunks, stream, why);
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    const state *s = plan->state;
    cvy_halo_parameter parameter = s->parameter;
    convoy_status status =
        cvy_halo_bind(&s->layer, &s->tiling, plan->device, args, &parameter, why);
    if (status == CONVOY_OK)
        status = cvy_call_launch(&s->call, plan->device, &parameter, args->stream, why);
    if (status != CONVOY_OK || !parameter.moments)
        return status;
    const cvy_merge_parameter merge = {s->merging, parameter.moments, args->statistics};
    return cvy_call_launch(&s->merge, plan->device, &merge, args->stream, why);
}

static void describe(const cvy_plan *plan, cvy_description *description)
{
    const state *s = plan->state;
    const cvy_halo_tiling *t = &s->tiling;
    snprintf(description->tiles, sizeof description->tiles,
             "%d tiles of %d channels by %d positions, each summed by %d block%s over %d stages; "
             "x comes by %s into a ring of %d, and weights %s",
             t->items / t->choice.splits, t->tile_rows, t->tile_positions, t->choice.splits,
             t->choice.splits > 1 ? "s" : "", t->stages, t->choice.tma ? "TMA" : "threads",
             t->pixel_ring, t->weights_stay ? "stay in shared memory" : "stream past");
    cvy_call_describe(&s->call, description);
    if (plan->problem.statistics)
        cvy_call_describe(&s->merge, description);
}

static const cvy_solver halo = {
    .name = "cuda.halo",
    .device = CONVOY_DEVICE_CUDA,
    .capabilities = {CVY_FORWARD, CVY_CONVOLUTIONS, CVY_FLOAT_TYPES, CVY_MAPPED_PADDINGS,
                     CVY_ALL_ACTS, CVY_PROLOGUE | CVY_STATISTICS},
    .list = list,
    .prepare = prepare,
    .pack = pack,
    .run = run,
    .describe = describe,
};

const cvy_solver *const cvy_gpu_halo_solvers[] = {&halo, NULL};
