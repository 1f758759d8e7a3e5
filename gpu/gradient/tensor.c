/* Weight gradients on tensor cores: cuda.dw.wgmma, cuda.dw.mma and cuda.dw.matrix. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/arith.h"
#include "core/element.h"
#include "gpu/gradient/join.h"
#include "gpu/gradient/parameters.h"
#include "gpu/gradient/search.h"
#include "gpu/gradient/solvers.h"

enum { A = CVY_DW_A, B = CVY_DW_B, INNER = CVY_DW_INNER };

/* These keep every coordinate and offset within 31 bits. */
enum { MOST_SIZE = 1 << 29, MOST_STRIDE = 1 << 10, MOST_DILATION = 1 << 16, MOST_TAPS = 1 << 12 };

enum { LIKELY_ARRANGEMENTS = 6, CONTENDING_BOXES = 4 /* of the best two */ };

typedef struct {
    cvy_dw_tiling tiling;
    size_t room;
} choice;

_Static_assert(sizeof(choice) <= sizeof(int64_t) * CVY_CHOICE_WORDS, "a candidate holds a choice");

typedef struct {
    cvy_dw_product_run run;
    cvy_dw_design design;
    cvy_call call;
    cvy_dw_bias bias; /* unless the kernel takes the bias along */
    cvy_dw_join join;
} state;

static bool has_bias_pass(const cvy_dw_setting *setting)
{
    return setting->layer.bias && !cvy_dw_fuses_bias(setting);
}

static cvy_dw_setting setting_of(const cvy_solver *solver, const cvy_problem *p, const cvy_gpu *gpu,
                                 size_t room)
{
    const bool k_major = solver == &cvy_cuda_dw_matrix, whole = k_major || p->dtype != CONVOY_F32;
    /* The bias's partial sums get a part of the room. Those of a fused bias are under a 32nd of the
     * weights', since a product has at least that many columns. */
    return (cvy_dw_setting){.layer = cvy_dw_layer_of(p),
                            .gpu = gpu,
                            .wgmma = solver != &cvy_cuda_dw_mma,
                            .k_major = k_major,
                            .parts = whole                         ? 1
                                     : p->math == CONVOY_MATH_TF32 ? 2
                                                                   : 3,
                            .room = room - room / 32};
}

static bool is_two_matrices(const cvy_problem *p, const cvy_dw_layer *layer, cvy_reason *why)
{
    if (p->dtype == CONVOY_F32 && p->math != CONVOY_MATH_TF32)
        return cvy_decline(why, "f32 needs math=tf32");
    for (int a = 0; a < CVY_DW_AXES; a++)
        if (layer->kernel[a] > 1 || layer->stride[a] > 1 || layer->pad[a] > 0 ||
            layer->tensor[A].size[a] != layer->tensor[B].size[a])
            return cvy_decline(why, "needs one tap, and no stride or padding");
    for (const cvy_dw_tensor *t = layer->tensor; t < layer->tensor + CVY_DW_OPERANDS; t++) {
        bool even = t->stride[INNER] == 1;
        for (int a = -1; a < INNER; a++) {
            const int64_t stride = a < 0 ? t->channel_stride : t->stride[a];
            even &= (a >= 0 && t->size[a] == 1) ||
                    (stride > 0 && stride * cvy_element_bytes(p->dtype) % 16 == 0);
        }
        if (!even)
            return cvy_decline(
                why, "needs channels first, in rows that lie multiples of 16 bytes apart");
    }
    return true;
}

static bool fits_32_bits(const cvy_dw_layer *layer, cvy_reason *why)
{
    for (int o = 0; o < CVY_DW_OPERANDS; o++) {
        const cvy_dw_tensor *t = &layer->tensor[o];
        int64_t span = (layer->groups * t->channels - 1) * t->channel_stride + 1;
        for (int a = 0; a < CVY_DW_AXES; a++)
            span += (t->size[a] - 1) * t->stride[a];
        if (span > INT32_MAX || cvy_dw_positions(t) > MOST_SIZE)
            return cvy_decline(why,
                               "a tensor spans %" PRId64 " elements in %" PRId64
                               " pixels, needs under 2^31 in at most 2^29",
                               span, cvy_dw_positions(t));
    }
    for (int a = 0; a < CVY_DW_AXES; a++)
        if (layer->stride[a] > MOST_STRIDE || layer->dilation[a] > MOST_DILATION ||
            layer->kernel[a] > MOST_TAPS)
            return cvy_decline(why,
                               "stride, dilation and kernel are %d, %d and %d, needs at most "
                               "%d, %d and %d",
                               layer->stride[a], layer->dilation[a], layer->kernel[a], MOST_STRIDE,
                               MOST_DILATION, MOST_TAPS);
    return true;
}

static size_t sum_bytes(const cvy_dw_design *d)
{
    return (size_t)cvy_dw_launch_tiles(&d->setting, &d->products) * (size_t)d->tiling.slices *
           (size_t)cvy_dw_tile_bytes(&d->products);
}

/* Completes a design from its setting and tiling. Gives the bytes of the bias's partial sums. */
static size_t complete(cvy_dw_design *d, size_t room, cvy_dw_bias *bias)
{
    const cvy_dw_layer *layer = &d->setting.layer;
    cvy_dw_find_products(&d->setting, &d->tiling, &d->products);
    cvy_dw_find_stage(&d->setting, &d->tiling, &d->products, &d->stage);
    if (has_bias_pass(&d->setting)) {
        cvy_dw_plan_bias(layer, d->setting.gpu, room - d->setting.room, bias);
        return cvy_dw_bias_bytes(bias);
    }
    return layer->bias * sizeof(float) *
           (size_t)(d->tiling.slices * layer->groups * layer->tensor[A].channels);
}

/* A variant's name is its tiling, as in 64.1cx32.3h-f0-g0-1x2.1x1x3-1x1x6x32. */
#define VARIANT "%hd.%hd%cx%hd.%hd%c-f%hd-g%hd-%hdx%hd.%hdx%hdx%hd-%hdx%hdx%hdx%hd"
/* NOLINTBEGIN(bugprone-macro-parentheses): `t` may start with & */
#define VARIANT_FIELDS(t, a_axis, b_axis)                                                          \
    t.width[A], t.atoms[A], a_axis, t.width[B], t.atoms[B], b_axis, t.fold, t.groups,              \
        t.channel_products[A], t.channel_products[B], t.tap_products[1], t.tap_products[2],        \
        t.tap_products[3], t.box[0], t.box[1], t.box[2], t.box[3]
/* NOLINTEND(bugprone-macro-parentheses) */

enum { VARIANT_FIELD_COUNT = 17 };
static const char axis_letters[] = "cdhw";

/* It need not be a valid one: the search only compares its own with it. */
static bool read_variant(const char *variant, cvy_dw_tiling *tiling)
{
    char letter[CVY_DW_OPERANDS];
    *tiling = (cvy_dw_tiling){.tap_products = {1}};
    /* NOLINTNEXTLINE(cert-err34-c,bugprone-unchecked-string-to-number-conversion): see above */
    const int fields = sscanf(variant, VARIANT, VARIANT_FIELDS(&(*tiling), &letter[A], &letter[B]));
    for (int o = 0; o < CVY_DW_OPERANDS && fields == VARIANT_FIELD_COUNT; o++)
        tiling->axis[o] = (int16_t)strcspn(axis_letters, (char[]){letter[o], '\0'});
    return fields == VARIANT_FIELD_COUNT;
}

static bool offer(const cvy_dw_setting *setting, const cvy_dw_tiling *tiling, double seconds,
                  size_t room, cvy_offers *offers)
{
    cvy_dw_design d = {.setting = *setting, .tiling = *tiling};
    cvy_dw_bias bias;
    const size_t bias_bytes = complete(&d, room, &bias);
    cvy_candidate c = {
        .seconds =
            seconds +
            (has_bias_pass(setting) ? cvy_dw_bias_seconds(&setting->layer, setting->gpu) : 0),
        .workspace_bytes = sum_bytes(&d) + bias_bytes,
        .accuracy = {.tf32 = setting->layer.dtype == CONVOY_F32 && setting->parts < 3,
                     .split = setting->parts == 3,
                     .tensor_cores = true,
                     .chunk = cvy_dw_chunk(&d)},
    };
    snprintf(
        c.variant, sizeof c.variant, VARIANT,
        VARIANT_FIELDS((*tiling), axis_letters[tiling->axis[A]], axis_letters[tiling->axis[B]]));
    memcpy(c.choice, &(choice){*tiling, room}, sizeof(choice));
    if (c.workspace_bytes <= room)
        cvy_offer(offers, &c);
    return c.workspace_bytes <= room;
}

static bool list(const cvy_solver *solver, const cvy_request *request, cvy_offers *offers,
                 cvy_reason *why)
{
    const cvy_problem *p = request->problem;
    const cvy_gpu *gpu = &request->machine->gpu;
    const size_t room = cvy_gradient_room(request);
    const cvy_dw_setting setting = setting_of(solver, p, gpu, room);
    const bool likely = request->breadth == CVY_LIKELY;
    if (setting.wgmma ? gpu->capability != 90 : gpu->capability < 80)
        return cvy_decline(why, "the GPU is sm_%d, needs %s", gpu->capability,
                           setting.wgmma ? "sm_90" : "sm_80 or later");
    if (p->math == CONVOY_MATH_DIRECT)
        return cvy_decline(why, "math=direct rules out tensor cores");
    if ((setting.k_major && !is_two_matrices(p, &setting.layer, why)) ||
        !fits_32_bits(&setting.layer, why))
        return false;

    /* A longer list starts with the shorter one. */
    cvy_dw_tiling named;
    const cvy_dw_tiling *wanted =
        request->variant && read_variant(request->variant, &named) ? &named : NULL;
    cvy_dw_ranking arranged = {.most = likely ? LIKELY_ARRANGEMENTS : CVY_DW_MOST_RANKED,
                               .wanted = wanted};
    cvy_dw_rank_products(&setting, &arranged);
    bool offered = false;
    for (int i = 0; i < arranged.count; i++) {
        cvy_dw_ranking boxed = {.most = likely || i > 1 ? 1 : CONTENDING_BOXES, .wanted = wanted};
        cvy_dw_rank_boxes(&setting, &arranged.entry[i].tiling, &boxed);
        for (int j = 0; j < boxed.count; j++)
            offered |=
                offer(&setting, &boxed.entry[j].tiling, boxed.entry[j].seconds, room, offers);
    }
    if (wanted && !offered)
        return cvy_decline(why, "%s is no tiling of this layer", request->variant);
    return offered ||
           cvy_decline(why, "no tiling fits the shared memory and %zu bytes of workspace", room);
}

static bool list_wgmma(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    return list(&cvy_cuda_dw_wgmma, request, offers, why);
}

static bool list_mma(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    return list(&cvy_cuda_dw_mma, request, offers, why);
}

static bool list_matrix(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    return list(&cvy_cuda_dw_matrix, request, offers, why);
}

/* Aims the kernel and the join at the tiles from `first` on. */
static void aim(const state *s, int first, cvy_dw_product_run *run, cvy_call *call,
                cvy_dw_join *join)
{
    const cvy_dw_design *d = &s->design;
    const cvy_dw_products *p = &d->products;
    const int tiles = (int)cvy_min(cvy_dw_launch_tiles(&d->setting, p), p->tiles - first);
    int64_t rows[2];
    for (int i = 0; i < 2; i++) {
        const int64_t outer = (first + i * tiles) / p->inner_tiles;
        rows[i] = cvy_min(outer / p->channel_tiles[A] * run->operand[A].group_pitch +
                              outer % p->channel_tiles[A] * run->operand[A].tile_pitch,
                          run->operand[A].channels);
    }
    run->first_tile = first;
    run->tiles = cvy_divider_of(tiles);
    call->launch.grid[0] = (uint32_t)(tiles * d->tiling.slices);
    join->run.origin -= (uint32_t)first * (uint32_t)(p->count * CVY_DW_M * CVY_DW_ROW);
    join->run.slice_floats = tiles * cvy_dw_tile_bytes(p) / (int64_t)sizeof(float);
    if (first + tiles < p->tiles)
        join->run.bias_slices = 0;
    cvy_dw_aim_join(join, rows[0], rows[1]);
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    const cvy_solver *solver = plan->candidate.solver;
    choice chosen;
    memcpy(&chosen, plan->candidate.choice, sizeof chosen);
    state s = {
        .design = {.setting = setting_of(solver, &plan->problem, &plan->machine->gpu, chosen.room),
                   .tiling = chosen.tiling}};
    const cvy_dw_design *d = &s.design;
    const cvy_dw_layer *layer = &d->setting.layer;
    const bool wgmma = d->setting.wgmma;
    const bool joins_bias = complete(&s.design, chosen.room, &s.bias) > 0;
    cvy_dw_fill_parameters(d, &s.run, &s.join.run);
    s.join.run.fused_bias = cvy_dw_fuses_bias(&d->setting);
    s.join.run.bias_slices = !joins_bias                  ? 0
                             : has_bias_pass(&d->setting) ? s.bias.run.slices
                                                          : d->tiling.slices;
    s.call.launch =
        (cvy_launch){.threads = 32 * (4 * CVY_DW_CONSUMERS +
                                      (wgmma ? CVY_DW_WGMMA_PRODUCERS : CVY_DW_MMA_PRODUCERS)),
                     .start_early = true};

    convoy_status status = cvy_call_find(&s.call, plan->device, wgmma ? 128 : 168, why, "%s.%s.%d",
                                         solver->name + strlen("cuda."),
                                         cvy_kernel_type(layer->dtype), d->setting.parts);
    if (status == CONVOY_OK)
        status = cvy_dw_find_join(&s.join, plan->device, why);
    if (status == CONVOY_OK && has_bias_pass(&d->setting))
        status = cvy_dw_find_bias(&s.bias, plan->device, why);
    if (status != CONVOY_OK)
        return status;
    if (!(plan->state = aligned_alloc(_Alignof(state), sizeof s)))
        return cvy_no_memory(why, "a plan");
    *(state *)plan->state = s;
    return CONVOY_OK;
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    const state *s = plan->state;
    const cvy_dw_design *d = &s->design;
    const cvy_dw_layer *layer = &d->setting.layer;
    const cvy_dw_buffers buffers = cvy_dw_buffers_of(layer, args);
    float *const bias_sums = (float *)((char *)args->workspace + sum_bytes(d));
    cvy_dw_product_run job = s->run;
    job.sums = args->workspace;
    job.bias_sums = cvy_dw_fuses_bias(&d->setting) ? bias_sums : NULL;
    convoy_status status = CONVOY_OK;
    for (int o = 0; o < CVY_DW_OPERANDS && status == CONVOY_OK; o++)
        status = cvy_dw_bind_operand(d, o, buffers.tensor[o], plan->device, &job, why);
    if (status == CONVOY_OK && has_bias_pass(&d->setting))
        status = cvy_dw_run_bias(&s->bias, plan->device, args, bias_sums, why);

    for (int first = 0; first < d->products.tiles && status == CONVOY_OK;
         first += (int)job.tiles.value) {
        cvy_call call = s->call;
        cvy_dw_join join = s->join;
        call.launch.shared_bytes = cvy_dw_divide_shared(d, &job);
        aim(s, first, &job, &call, &join);
        join.run.buffers = buffers;
        join.run.sums = job.sums;
        join.run.bias_sums = bias_sums;
        status = cvy_call_launch(&call, plan->device, &job, args->stream, why);
        if (status == CONVOY_OK)
            status = cvy_call_launch(&join.call, plan->device, &join.run, args->stream, why);
    }
    return status;
}

static void describe(const cvy_plan *plan, cvy_description *description)
{
    static const char *const loaders[] = {"TMA", "vectors", "pairs", "pixels", "table"};
    const state *s = plan->state;
    const cvy_dw_design *d = &s->design;
    cvy_dw_product_run job = s->run;
    cvy_call call = s->call;
    cvy_dw_join join = s->join;
    for (int o = 0; o < CVY_DW_OPERANDS; o++)
        job.operand[o].runs = cvy_dw_runs(&d->stage.region[o], d->stage.region[o].loader);
    call.launch.shared_bytes = cvy_dw_divide_shared(d, &job);
    aim(s, 0, &job, &call, &join);
    snprintf(description->tiles, sizeof description->tiles,
             "%" PRId64 " tiles of %d products of 64 x %d, split-K %d; %d boxes of %d positions in "
             "%d stages, loaded by %s and %s",
             d->products.tiles, d->products.count, d->products.n, d->tiling.slices, d->stage.boxes,
             d->stage.steps * CVY_DW_K, d->stage.stages, loaders[d->stage.region[A].loader],
             loaders[d->stage.region[B].loader]);
    if (has_bias_pass(&d->setting))
        cvy_call_describe(&s->bias.call, description);
    cvy_call_describe(&call, description);
    cvy_call_describe(&join.call, description);
}

#define TENSOR_SOLVER(solver_name, list_kind)                                                      \
    {                                                                                              \
        .name = (solver_name), .device = CONVOY_DEVICE_CUDA, .capabilities = CVY_DW_CAPABILITIES,  \
        .list = (list_kind), .prepare = prepare, .run = run, .describe = describe                  \
    }

const cvy_solver cvy_cuda_dw_wgmma = TENSOR_SOLVER("cuda.dw.wgmma", list_wgmma);
const cvy_solver cvy_cuda_dw_mma = TENSOR_SOLVER("cuda.dw.mma", list_mma);
const cvy_solver cvy_cuda_dw_matrix = TENSOR_SOLVER("cuda.dw.matrix", list_matrix);
