/* The solvers that take a convolution as a product on the tensor cores: cuda.mma and cuda.small on
 * sm_80 and later; the others on Hopper. They share weight formats. */
#include <inttypes.h>
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/arith.h"
#include "gpu/gemm/kernels/pack.h"
#include "gpu/gemm/linear.h"
#include "gpu/gemm/lower.h"
#include "gpu/gemm/solvers.h"
#include "gpu/gemm/tiling.h"
#include "gpu/launch.h"

enum { PIECE_BYTES = 16, MOST_STEM_CHANNELS = 32 };
enum { CHOICE_TILE, CHOICE_ORDER };

static const char *const kind_names[CVY_GEMM_KINDS] = {"mma",    "small", "gather", "lean",
                                                       "matrix", "stem",  "linear"};

typedef struct form {
    cvy_product_run run;
    cvy_call call;
} form;

/* cuda.matrix, cuda.stem and cuda.linear need aligned tensors. Others get cuda.gather, which gives
 * the same bits. */
typedef struct state {
    cvy_tile tile;
    cvy_accesses accesses;
    form usual, spare;
    cvy_call find_scales, pack;
    int64_t weight_bytes;
} state;

static const cvy_tile SPARE_TILE = {CVY_WGMMA, 64, 4, 2, 1};

/* Lays the stages out for the run's pointers, and tells whether the kernel can copy them. */
static bool lay_out(cvy_gemm_kind kind, cvy_accesses accesses, bool residual, cvy_product_run *run)
{
    const cvy_product *p = &run->product;
    cvy_lay_stages(run, accesses);
    return kind < CVY_MATRIX ||
           ((kind == CVY_STEM || cvy_lay_matrix(&p->k, &p->x, &run->x_stage)) &&
            cvy_lay_matrix(&p->n, &p->y, &run->y_stage) &&
            (!residual || cvy_lay_matrix(&p->n, &p->residual, &run->residual_stage)));
}

static uint64_t format_of(const cvy_problem *p, int order)
{
    const int64_t words[] = {order, cvy_parts_of(p)};
    return cvy_weight_format(p, "cuda.gemm", words, CVY_COUNT(words));
}

static int64_t weight_bytes(const cvy_problem *p, const cvy_product *product)
{
    return p->groups * product->chunks * product->width * CVY_CHUNK_BYTES * cvy_parts_of(p);
}

/* Of a split product, with their padding. */
static int64_t padded_k(const cvy_problem *p, const cvy_product *product)
{
    return p->groups * product->chunks * (CVY_CHUNK_BYTES / (int64_t)sizeof(float));
}

static int64_t packed_bytes(const cvy_problem *p, const cvy_product *product)
{
    const size_t scales = offsetof(cvy_k_scales, scale) + padded_k(p, product) * sizeof(float);
    return weight_bytes(p, product) + (cvy_parts_of(p) == 2 ? (int64_t)scales : 0);
}

static bool accepts(const cvy_problem *p, const cvy_gpu *gpu, cvy_gemm_kind kind, cvy_reason *why)
{
    const bool hopper = kind >= CVY_WGMMA;
    if (hopper ? gpu->capability != 90 : gpu->capability < 80)
        return cvy_decline(why, "compute capability is %d.%d, needs %s", gpu->capability / 10,
                           gpu->capability % 10, hopper ? "9.0" : "8.0 or later");
    if (p->math == CONVOY_MATH_DIRECT)
        return cvy_decline(why, "math=direct rules out tensor cores");
    if (kind == CVY_STEM && p->in_channels > MOST_STEM_CHANNELS)
        return cvy_decline(why, "a group has %" PRId64 " input channels, over %d", p->in_channels,
                           MOST_STEM_CHANNELS);
    if ((kind == CVY_STEM || kind == CVY_LEAN) && p->pad_mode != CONVOY_PAD_ZEROS)
        return cvy_decline(why, "pad_mode is not zeros");
    return kind == CVY_LINEAR ? cvy_suits_linear(p, why) : cvy_gpu_fuses_prologue(p, why);
}

/* Whether each 16 bytes of K lie together in x, and n is a channel. */
static bool suits_lean(const cvy_product *p, cvy_reason *why)
{
    if (p->k.channel_digit != 0 || p->x.digit[0] != 1)
        return cvy_decline(why, "x or the packed weights do not have their channels last");
    if (p->k.radix[0].value * p->element_bytes % CVY_WIDEST_PIECE != 0)
        return cvy_decline(why, "%" PRIu32 " input channels are no multiple of %d bytes",
                           p->k.radix[0].value, CVY_WIDEST_PIECE);
    return p->n.one_digit || cvy_decline(why, "a transposed layer has a stride");
}

/* That of the weights that the caller holds, if they are ours. */
static int order_of(const cvy_request *request)
{
    for (int order = 0; request->weight_format && order < CVY_ORDERS; order++)
        if (format_of(request->problem, order) == request->weight_format)
            return order;
    return cvy_best_order(request->problem);
}

static void offer_tile(const cvy_gemm_task *task, int order, int index, double seconds,
                       cvy_offers *offers)
{
    const cvy_problem *p = task->problem;
    const cvy_tile *tile = cvy_tile_at(index);
    const bool split = task->parts == 2;
    cvy_candidate c = {
        .seconds = seconds,
        .packed_bytes = (size_t)packed_bytes(p, &task->product),
        .weight_format = format_of(p, order),
        .accuracy = {.tf32 = p->dtype == CONVOY_F32 && !split,
                     .split = split,
                     .tensor_cores = true},
        .choice = {[CHOICE_TILE] = index, [CHOICE_ORDER] = order},
    };
    snprintf(c.variant, sizeof c.variant, "n%d.t%d.d%d.c%d", tile->n, tile->warpgroups, tile->depth,
             tile->cluster);
    cvy_offer(offers, &c);
}

static bool list_kind(cvy_gemm_kind kind, const cvy_request *request, cvy_offers *offers,
                      cvy_reason *why)
{
    const cvy_problem *p = request->problem;
    const cvy_gpu *gpu = &request->machine->gpu;
    if (!accepts(p, gpu, kind, why))
        return false;
    if (kind == CVY_LINEAR && request->batch_invariant)
        return cvy_decline(why, "a batch may not suit TMA where one image does");
    const int order = order_of(request);
    cvy_gemm_task task;
    if (!cvy_task_of(p, order, &task, why) || (kind == CVY_LEAN && !suits_lean(&task.product, why)))
        return false;
    if (kind >= CVY_MATRIX && task.product.lacks_taps)
        return cvy_decline(why, "the phases of this transposed layer have different taps");
    if (cvy_has_prologue(&p->prologue) &&
        (task.product.k.count != p->in_channels || task.product.k.guards != 2 * CVY_PRESENT))
        return cvy_decline(why, "a prologue needs each output to read one pixel of x");
    /* A batch may lack the alignment of the one image that chose the variant. */
    cvy_product_run aligned = {.product = task.product};
    if ((kind == CVY_MATRIX || kind == CVY_STEM) && !(request->batch_invariant && p->batch > 1) &&
        !lay_out(kind, task.accesses, p->epilogue.residual, &aligned))
        return cvy_decline(
            why, "%s padding, or rows that are neither evenly spaced nor of whole 16 bytes",
            kind == CVY_STEM ? "y has" : "x or y has");

    const bool only_best = request->breadth == CVY_LIKELY && !request->batch_invariant;
    int best = -1;
    double least = INFINITY;
    const cvy_tile *tile;
    for (int i = 0; (tile = cvy_tile_at(i)); i++) {
        cvy_gemm_tiling tiling;
        if (tile->kind != kind || !cvy_tile_task(&task, gpu, *tile, &tiling))
            continue;
        const double seconds = cvy_tiling_seconds(&task, gpu, &tiling);
        if (!only_best)
            offer_tile(&task, order, i, seconds, offers);
        if (seconds < least) {
            best = i;
            least = seconds;
        }
    }
    if (best < 0)
        return cvy_decline(why, "no tile with K = %d fits %s", task.product.k.count, gpu->name);
    if (only_best)
        offer_tile(&task, order, best, least, offers);
    return true;
}

static convoy_status prepare_form(const cvy_plan *plan, const cvy_gemm_task *task, cvy_tile tile,
                                  form *f, cvy_reason *why)
{
    const cvy_problem *p = &plan->problem;
    cvy_gemm_tiling t;
    if (!cvy_tile_task(task, &plan->machine->gpu, tile, &t))
        return cvy_fail(why, CONVOY_ERROR_DECLINED, "the tile needs over 2^31 blocks");
    *f = (form){
        .run = {.product = task->product,
                .splits = cvy_divider_of((int64_t)tile.warpgroups * tile.cluster),
                .cluster = cvy_divider_of(tile.cluster),
                .n_tiles = cvy_divider_of(t.n_tiles),
                .groups = cvy_divider_of(p->groups),
                .peers = t.peers,
                .peer_pixels = (int32_t)cvy_ceil_div(t.pixel_tiles, t.peers) * CVY_TILE_PIXELS,
                .depth = tile.depth,
                .slots = t.slots,
                .image_pixels = cvy_divider_of(task->product.pixels / p->batch)},
        .call.launch = {.grid = {(uint32_t)t.blocks},
                        .threads = (uint32_t)t.block.threads,
                        .shared_bytes = (uint32_t)t.dynamic_bytes,
                        .cluster = tile.cluster > 1 ? (uint32_t)tile.cluster : 0,
                        .start_early = true},
    };
    const char *name = tile.kind == CVY_MATRIX && cvy_has_prologue(&p->prologue)
                           ? "matrix.prologue"
                           : kind_names[tile.kind];
    const char *math = p->dtype != CONVOY_F32 ? cvy_kernel_type(p->dtype)
                       : task->parts == 2     ? "split"
                                              : "tf32";
    const convoy_status status = cvy_call_find(&f->call, plan->device, t.block.registers, why,
                                               tile.kind == CVY_LEAN ? "%s.%s.%d.%d" : "%s.%s.%d",
                                               name, math, tile.n, tile.warpgroups);
    if (!plan->device)
        f->call.kernel.static_shared_bytes = t.block.shared_bytes - t.dynamic_bytes;
    else if (status == CONVOY_OK && tile.cluster > 1 && !f->call.kernel.can_start_early)
        return cvy_fail(why, CONVOY_ERROR_DECLINED,
                        "clusters need a build for sm_90 (see --with-cuda-archs)");
    cvy_call_spread(&f->call, &plan->machine->gpu);
    return status;
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    cvy_gemm_task task;
    if (!cvy_task_of(&plan->problem, (int)plan->candidate.choice[CHOICE_ORDER], &task, why))
        return CONVOY_ERROR_DECLINED;
    const int64_t bytes = weight_bytes(&plan->problem, &task.product);
    const int64_t pieces = bytes / PIECE_BYTES / task.parts;
    const int64_t k_count = padded_k(&plan->problem, &task.product);
    state s = {
        .tile = *cvy_tile_at((int)plan->candidate.choice[CHOICE_TILE]),
        .accesses = task.accesses,
        .weight_bytes = bytes,
        .find_scales.launch = {.grid = {(uint32_t)(k_count / CVY_SCALE_K)},
                               .threads = CVY_SCALE_THREADS,
                               .start_early = true},
        .pack.launch = {.grid = {(uint32_t)(pieces / CVY_PRODUCT_PACK_THREADS)},
                        .threads = CVY_PRODUCT_PACK_THREADS,
                        .start_early = true},
    };
    convoy_status status = prepare_form(plan, &task, s.tile, &s.usual, why);
    if (status == CONVOY_OK && s.tile.kind >= CVY_MATRIX)
        status = prepare_form(plan, &task, SPARE_TILE, &s.spare, why);
    if (status == CONVOY_OK)
        status = cvy_call_find(&s.pack, plan->device, 0, why, "product.pack.%s",
                               plan->problem.dtype != CONVOY_F32 ? "16"
                               : task.parts == 2                 ? "split"
                                                                 : "tf32");
    if (status == CONVOY_OK)
        status = cvy_call_find(&s.find_scales, plan->device, 0, why, "product.k_scales");
    if (status != CONVOY_OK)
        return status;
    if (!(plan->state = malloc(sizeof s)))
        return cvy_no_memory(why, "a plan");
    *(state *)plan->state = s;
    return CONVOY_OK;
}

static convoy_status pack(const cvy_plan *plan, const void *w, void *packed, void *stream,
                          cvy_reason *why)
{
    const state *s = plan->state;
    const cvy_product_pack job = {
        .product = s->usual.run.product,
        .problem = plan->problem,
        .words = s->weight_bytes / (int64_t)sizeof(uint32_t),
        .parts = cvy_parts_of(&plan->problem),
        .w = w,
        .packed = packed,
        .k_scales = (void *)((char *)packed + s->weight_bytes),
    };
    const cvy_device *d = plan->device;
    const convoy_status status =
        job.parts == 2 ? cvy_call_launch(&s->find_scales, d, &job, stream, why) : CONVOY_OK;
    return status == CONVOY_OK ? cvy_call_launch(&s->pack, d, &job, stream, why) : status;
}

static cvy_product_run job_of(const cvy_plan *plan, const form *f, const cvy_args *args)
{
    const state *s = plan->state;
    cvy_product_run job = f->run;
    job.x = args->x;
    job.packed = args->packed;
    job.k_scales = (const void *)((const char *)args->packed + s->weight_bytes);
    job.prologue = cvy_gpu_prologue_of(&plan->problem.prologue, args);
    job.epilogue = cvy_gpu_epilogue_of(&plan->problem.epilogue, args);
    job.y = args->y;
    return job;
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    const state *s = plan->state;
    cvy_product_run job = job_of(plan, &s->usual, args);
    if (s->tile.kind == CVY_LINEAR && cvy_linear_is_aligned(args))
        return cvy_launch_linear(plan, &s->usual.call, &job, args->stream, why);
    if (s->tile.kind != CVY_LINEAR && lay_out(s->tile.kind, s->accesses, args->residual, &job))
        return cvy_call_launch(&s->usual.call, plan->device, &job, args->stream, why);
    job = job_of(plan, &s->spare, args);
    cvy_lay_stages(&job, s->accesses);
    return cvy_call_launch(&s->spare.call, plan->device, &job, args->stream, why);
}

static void describe(const cvy_plan *plan, cvy_description *description)
{
    static const char *const along[] = {"channels", "pixels", "pixels of two phases"};
    const state *s = plan->state;
    const cvy_accesses *a = &s->accesses;
    snprintf(description->tiles, sizeof description->tiles,
             "%d pixels x %d of N; loads %d bytes of %s, stores %d bytes of %s", CVY_TILE_PIXELS,
             s->tile.n, a->x.piece_bytes, a->x.rows == CVY_PIXEL_ROWS ? "K" : "pixels",
             a->y.piece_bytes, along[a->y.rows]);
    cvy_call_describe(&s->usual.call, description);
}

static bool list_mma(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    return list_kind(CVY_MMA, request, offers, why);
}

static bool list_small(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    return list_kind(CVY_SMALL, request, offers, why);
}

static bool list_gather(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    return list_kind(CVY_WGMMA, request, offers, why);
}

static bool list_lean(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    return list_kind(CVY_LEAN, request, offers, why);
}

static bool list_matrix(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    return list_kind(CVY_MATRIX, request, offers, why);
}

static bool list_stem(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    return list_kind(CVY_STEM, request, offers, why);
}

static bool list_linear(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    return list_kind(CVY_LINEAR, request, offers, why);
}

#define SOLVER(solver_name, lister, features)                                                      \
    {                                                                                              \
        .name = (solver_name), .device = CONVOY_DEVICE_CUDA,                                       \
        .capabilities = {CVY_FORWARD,         CVY_CONVOLUTIONS, CVY_FLOAT_TYPES,                   \
                         CVY_MAPPED_PADDINGS, CVY_ALL_ACTS,     (features)},                       \
        .list = (lister), .prepare = prepare, .pack = pack, .run = run, .describe = describe       \
    }

const cvy_solver cvy_cuda_mma = SOLVER("cuda.mma", list_mma, 0);
const cvy_solver cvy_cuda_small = SOLVER("cuda.small", list_small, 0);
const cvy_solver cvy_cuda_gather = SOLVER("cuda.gather", list_gather, 0);
const cvy_solver cvy_cuda_lean = SOLVER("cuda.lean", list_lean, 0);
const cvy_solver cvy_cuda_stem = SOLVER("cuda.stem", list_stem, 0);
const cvy_solver cvy_cuda_linear = SOLVER("cuda.linear", list_linear, 0);
const cvy_solver cvy_cuda_matrix = SOLVER("cuda.matrix", list_matrix, CVY_PROLOGUE);
