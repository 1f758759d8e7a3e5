/* Transforms the weights, in f64, into the order in which the products read them. */
#include <float.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "core/arith.h"
#include "core/element.h"
#include "cpu/parallel.h"
#include "cpu/weights.h"
#include "cpu/winograd/state.h"
#include "cpu/winograd/weights.h"

enum {
    MOST_TAPS = CVY_MAX_TAPS * CVY_MAX_TAPS * CVY_MAX_TAPS,
    MOST_POSITIONS = CVY_MAX_POINTS * CVY_MAX_POINTS * CVY_MAX_POINTS,
    MOST_CHANNELS = 32 /* of a block */
};

/* A task takes a block of input channels through every panel, and so learns their norms. */
typedef struct {
    const cvy_problem *problem;
    const cvy_winograd *winograd;
    const cvy_weight_kernel *kernel;
    const void *w;
    float *packed;
    cvy_weight_axis axis[CVY_AXES];
    int64_t block_channels, blocks;
    bool streams;
    /* Each worker has the kernel's scratch, and then the staged block. */
    int64_t kernel_doubles, worker_doubles;
    double *scratch;
} packer;

/* One panel of one phase, for a block of input channels. */
typedef struct panel {
    const packer *packer;
    cvy_weight_block block;
    cvy_staged_weights weights;
    int64_t pitch; /* its output channels, in whole lines */
    double *scratch, *squares;
    int phase[CVY_AXES];
    /* Along each axis: a point's live pieces, and the products before that point. */
    int live[CVY_AXES][CVY_MAX_POINTS], before[CVY_AXES][CVY_MAX_POINTS + 1];
    float *packed;
} panel;

/* Where each tap of a piece lies in the staged block, at one residue of the folded strides. */
static void list_taps(const panel *at, const int piece[CVY_AXES], const cvy_unfolded *fold,
                      const float **from)
{
    const cvy_problem *p = at->packer->problem;
    const cvy_axis_tiling *axis = at->packer->winograd->tiling.axis;
    int64_t tap[CVY_AXES][CVY_MAX_TAPS] = {{0}};
    for (int a = 0; a < CVY_AXES; a++)
        for (int i = 0; i < axis[a].taps; i++)
            tap[a][i] = cvy_piece_tap(&axis[a], at->phase[a], piece[a], i) * axis[a].folded +
                        fold->residue[a];
    for (int d = 0; d < axis[CVY_D].taps; d++)
        for (int h = 0; h < axis[CVY_H].taps; h++)
            for (int i = 0; i < axis[CVY_W].taps; i++) {
                const bool exists = tap[CVY_D][d] < p->kernel[CVY_D] &&
                                    tap[CVY_H][h] < p->kernel[CVY_H] &&
                                    tap[CVY_W][i] < p->kernel[CVY_W];
                *from++ = !exists ? NULL
                                  : at->weights.origin + tap[CVY_D][d] * at->weights.axis[CVY_D] +
                                        tap[CVY_H][h] * at->weights.axis[CVY_H] +
                                        tap[CVY_W][i] * at->weights.axis[CVY_W];
            }
}

/* Where the folded channel `depth` goes, for each position at which the piece is live. */
static void list_positions(const panel *at, const int piece[CVY_AXES], int64_t depth, float **to)
{
    const cvy_winograd_tiling *t = &at->packer->winograd->tiling;
    const cvy_axis_tiling *axis = t->axis;
    const int64_t all_h = at->before[CVY_H][axis[CVY_H].points];
    const int64_t all_w = at->before[CVY_W][axis[CVY_W].points];
    for (int d = 0; d < axis[CVY_D].points; d++)
        for (int h = 0; h < axis[CVY_H].points; h++)
            for (int w = 0; w < axis[CVY_W].points; w++) {
                const int64_t live_d = at->live[CVY_D][d], live_h = at->live[CVY_H][h];
                const int64_t live_w = at->live[CVY_W][w];
                const bool live =
                    piece[CVY_D] < live_d && piece[CVY_H] < live_h && piece[CVY_W] < live_w;
                const int64_t before =
                    at->before[CVY_D][d] * all_h * all_w +
                    live_d * (at->before[CVY_H][h] * all_w + live_h * at->before[CVY_W][w]) +
                    (piece[CVY_D] * live_h + piece[CVY_H]) * live_w + piece[CVY_W];
                *to++ = live ? at->packed + (before * t->depth + depth) * at->pitch : NULL;
            }
}

/* The last channels are followed by zeros. */
static void pack_piece(const panel *at, const int piece[CVY_AXES], int64_t fold)
{
    const packer *k = at->packer;
    const cvy_winograd_tiling *t = &k->winograd->tiling;
    const cvy_unfolded unfolded = cvy_unfold(k->problem, t->axis, fold);
    const int64_t depth = fold + at->block.first_in, channels = at->block.in_channels;
    const float *from[MOST_TAPS];
    float *to[MOST_POSITIONS];
    list_taps(at, piece, &unfolded, from);
    list_positions(at, piece, depth, to);
    k->kernel->transform(&(cvy_weight_job){k->axis, from, to, channels, at->pitch, at->weights.in,
                                           at->squares, at->scratch, k->streams});
    const int64_t zeros = depth + channels == t->channels ? t->depth - t->channels : 0;
    for (int64_t i = 0; i < t->positions && zeros > 0; i++)
        if (to[i])
            memset(to[i] + channels * at->pitch, 0, (size_t)(zeros * at->pitch) * sizeof(float));
}

static void enter_phase(panel *at, int64_t index)
{
    const cvy_winograd_tiling *t = &at->packer->winograd->tiling;
    int64_t rows = t->depth;
    for (int a = CVY_W; a >= CVY_D; a--) {
        const cvy_axis_tiling *axis = &t->axis[a];
        at->phase[a] = (int)(index % axis->phases);
        index /= axis->phases;
        for (int point = 0; point < axis->points; point++) {
            at->live[a][point] = cvy_live_pieces(axis, at->phase[a], point);
            at->before[a][point + 1] = at->before[a][point] + at->live[a][point];
        }
        rows *= at->before[a][axis->points];
    }
    at->packed = at->packer->packed + cvy_phase_weights(t, at->block.group, at->phase) +
                 rows * at->block.first_out;
}

static void pack_phase(const panel *at)
{
    const packer *k = at->packer;
    const cvy_winograd_tiling *t = &k->winograd->tiling;
    const int pieces_h = t->axis[CVY_H].pieces, pieces_w = t->axis[CVY_W].pieces;
    for (int i = 0; i < t->pieces; i++)
        for (int64_t fold = 0; fold < t->channels; fold += k->problem->in_channels) {
            const int piece[] = {i / pieces_w / pieces_h, i / pieces_w % pieces_h, i % pieces_w};
            pack_piece(at, piece, fold);
        }
}

/* A norm that is not 0 is at least FLT_MIN, so that it is never flushed or slow. A NaN or an
 * infinity among the weights gives FLT_MAX. */
static void store_norms(const panel *at)
{
    const packer *k = at->packer;
    float *norms = k->packed + k->winograd->packed.norms +
                   at->block.group * k->problem->in_channels + at->block.first_in;
    for (int64_t c = 0; c < at->block.in_channels; c++)
        norms[c] = at->squares[c] == 0 ? 0 : (float)fmin(sqrt(at->squares[c]) + FLT_MIN, FLT_MAX);
}

static void pack_block(void *argument, int64_t task, int worker)
{
    const packer *k = argument;
    const cvy_problem *p = k->problem;
    const cvy_winograd_tiling *t = &k->winograd->tiling;
    const int phases = t->axis[CVY_D].phases * t->axis[CVY_H].phases * t->axis[CVY_W].phases;
    double squares[MOST_CHANNELS] = {0};
    panel at = {k,
                {task / k->blocks, .first_in = task % k->blocks * k->block_channels},
                .scratch = k->scratch + worker * k->worker_doubles,
                .squares = squares};
    cvy_weight_block *block = &at.block;
    float *staged = (float *)(at.scratch + k->kernel_doubles);
    block->in_channels = cvy_min(k->block_channels, p->in_channels - block->first_in);
    for (; block->first_out < p->out_channels; block->first_out += block->out_channels) {
        block->out_channels = cvy_min(t->panel * CVY_LINE, p->out_channels - block->first_out);
        at.pitch = cvy_round_up(block->out_channels, CVY_LINE);
        if (block->out_channels < at.pitch)
            memset(staged, 0,
                   (size_t)(block->in_channels * cvy_volume(p->kernel) * at.pitch) * sizeof(float));
        at.weights = cvy_stage_weights(p, k->winograd->io, k->w, block, staged, at.pitch);
        for (int phase = 0; phase < phases; phase++) {
            enter_phase(&at, phase);
            pack_phase(&at);
        }
    }
    store_norms(&at);
    if (k->streams) /* such stores are not ordered with the pool's own */
        atomic_thread_fence(memory_order_seq_cst);
}

static convoy_status transform_filter(const cvy_plan *plan, const void *w, float *packed,
                                      cvy_reason *why)
{
    const cvy_problem *p = &plan->problem;
    const cvy_winograd *winograd = plan->state;
    const int64_t pitch = winograd->tiling.panel * CVY_LINE, positions = winograd->tiling.positions;
    packer k = {p, winograd, CVY_ISA_PICK(cvy_winograd_weights, plan->machine->cpu.isa), w,
                .packed = packed};
    for (int a = 0; a < CVY_AXES; a++) {
        k.axis[a].taps = winograd->tiling.axis[a].taps;
        k.axis[a].points = winograd->tiling.axis[a].points;
        cvy_transform_weights(&winograd->transform[a], k.axis[a].matrix);
    }
    /* The last cache would not keep so much for the run. */
    k.streams = winograd->packed.norms * (int64_t)sizeof(float) > plan->machine->cpu.l3_bytes / 3 &&
                (uintptr_t)packed % CVY_LINE_BYTES == 0;
    k.block_channels = cvy_min(cvy_weight_block_channels(p, pitch), MOST_CHANNELS);
    k.blocks = cvy_ceil_div(p->in_channels, k.block_channels);
    k.kernel_doubles = 2 * positions * CVY_LINE;
    k.worker_doubles = k.kernel_doubles + k.block_channels * cvy_volume(p->kernel) * pitch / 2;
    const int workers = (int)cvy_min(plan->workers, p->groups * k.blocks);
    k.scratch =
        aligned_alloc(CVY_LINE_BYTES, (size_t)(workers * k.worker_doubles) * sizeof(double));
    if (!k.scratch)
        return cvy_no_memory(why, "transforming the weights");
    cvy_parallel_for(&plan->device->pool, workers, p->groups * k.blocks, pack_block, &k);
    free(k.scratch);
    return CONVOY_OK;
}

convoy_status cvy_winograd_pack(const cvy_plan *plan, const void *w, void *packed, void *stream,
                                cvy_reason *why)
{
    (void)stream;
    const cvy_winograd *winograd = plan->state;
    const cvy_packed_layout *layout = &winograd->packed;
    float *floats = packed;
    const convoy_status status = transform_filter(plan, w, floats, why);
    if (status != CONVOY_OK)
        return status;
    memset(floats + layout->direct_only, 0,
           (size_t)(layout->direct - layout->direct_only) * sizeof(float));
    floats[layout->direct_only] =
        cvy_needs_direct_sums(&plan->problem, w, floats + layout->norms) ? 1 : 0;
    return cvy_pack_filter(plan, &winograd->direct.method.packing, w, floats + layout->direct, why);
}
