/* Transforms the weights, in f64, into the order in which the products read them. */
#include <stdlib.h>

#include "core/arith.h"
#include "core/element.h"
#include "cpu/parallel.h"
#include "cpu/winograd/state.h"

typedef struct line {
    double lane[CVY_LINE];
} line;

typedef struct packing {
    const cvy_problem *problem;
    const cvy_tiling *tiling;
    const void *w;
    float *packed;
    double matrix[CVY_AXES][CVY_MAX_POINTS][CVY_MAX_POINTS];
    line *scratch; /* for each worker, twice a line for each position */
} packing;

/* One panel of one phase. */
typedef struct panel {
    int64_t group, first_channel, lines;
    int phase[CVY_AXES];
    /* Along each axis: a point's live pieces, and the products before that point. */
    int live[CVY_AXES][CVY_MAX_POINTS], before[CVY_AXES][CVY_MAX_POINTS + 1];
    float *packed;
} panel;

/* The taps of one piece, from input channel c to a line of output channels from k on. */
static void gather(const packing *job, const panel *at, const int piece[CVY_AXES], int64_t c,
                   int64_t k, line *taps)
{
    const cvy_problem *p = job->problem;
    const cvy_axis_tiling *axis = job->tiling->axis;
    const int count = axis[CVY_D].taps * axis[CVY_H].taps * axis[CVY_W].taps;
    const int64_t lanes = c < job->tiling->channels ? cvy_min(CVY_LINE, p->out_channels - k) : 0;
    const cvy_unfolded from = cvy_unfold(p, axis, c);
    memset(taps, 0, count * sizeof *taps);
    for (int i = 0; i < count; i++) {
        int64_t index =
            p->w.origin + at->group * p->w.group + k * p->w.out + from.channel * p->w.in;
        bool real = true;
        for (int a = CVY_W, rest = i; a >= CVY_D; rest /= axis[a--].taps) {
            const int64_t tap =
                cvy_piece_tap(&axis[a], at->phase[a], piece[a], rest % axis[a].taps) *
                    axis[a].folded +
                from.residue[a];
            real = real && tap < p->kernel[a];
            index += real ? tap * p->w.axis[a] : 0;
        }
        for (int64_t lane = 0; real && lane < lanes; lane++)
            taps[i].lane[lane] = cvy_load(job->w, p->dtype, index + lane * p->w.out);
    }
}

/* [outer][tap][inner] to [outer][point][inner]. */
static void transform_axis(const packing *job, int a, int outer, int inner, const line *from,
                           line *to)
{
    const cvy_axis_tiling *axis = &job->tiling->axis[a];
    for (int o = 0; o < outer; o++)
        for (int point = 0; point < axis->points; point++)
            for (int i = 0; i < inner; i++) {
                line sum = {{0}};
                for (int tap = 0; tap < axis->taps; tap++) {
                    const line *value = &from[(o * axis->taps + tap) * inner + i];
                    for (int lane = 0; lane < CVY_LINE; lane++)
                        sum.lane[lane] += job->matrix[a][point][tap] * value->lane[lane];
                }
                *to++ = sum;
            }
}

static const line *transform(const packing *job, line *from, line *to)
{
    const cvy_axis_tiling *axis = job->tiling->axis;
    int outer = 1, inner = axis[CVY_D].taps * axis[CVY_H].taps * axis[CVY_W].taps;
    for (int a = 0; a < CVY_AXES; outer *= axis[a++].points) {
        inner /= axis[a].taps;
        if (axis[a].points == 1)
            continue;
        transform_axis(job, a, outer, inner, from, to);
        line *const done = to;
        to = from;
        from = done;
    }
    return from;
}

/* Writes a piece's line at each position where that piece is live. */
static void scatter(const packing *job, const panel *at, const int piece[CVY_AXES],
                    const line *values, float *to)
{
    const cvy_axis_tiling *axis = job->tiling->axis;
    const int64_t piece_floats = job->tiling->depth * at->lines * CVY_LINE;
    const int64_t all_h = at->before[CVY_H][axis[CVY_H].points];
    const int64_t all_w = at->before[CVY_W][axis[CVY_W].points];
    for (int d = 0; d < axis[CVY_D].points; d++)
        for (int h = 0; h < axis[CVY_H].points; h++)
            for (int w = 0; w < axis[CVY_W].points; w++, values++) {
                const int64_t live_d = at->live[CVY_D][d], live_h = at->live[CVY_H][h];
                const int64_t live_w = at->live[CVY_W][w];
                if (piece[CVY_D] >= live_d || piece[CVY_H] >= live_h || piece[CVY_W] >= live_w)
                    continue;
                const int64_t before =
                    at->before[CVY_D][d] * all_h * all_w +
                    live_d * (at->before[CVY_H][h] * all_w + live_h * at->before[CVY_W][w]) +
                    (piece[CVY_D] * live_h + piece[CVY_H]) * live_w + piece[CVY_W];
                for (int lane = 0; lane < CVY_LINE; lane++)
                    to[before * piece_floats + lane] = (float)values->lane[lane];
            }
}

static panel find_panel(const packing *job, int64_t index)
{
    const cvy_tiling *t = job->tiling;
    const int64_t panels = cvy_ceil_div(t->out_lines, t->panel), first = index % panels * t->panel;
    panel at = {.first_channel = first * CVY_LINE,
                .lines = cvy_min(t->panel, t->out_lines - first)};
    int64_t rows = t->depth;
    index /= panels;
    for (int a = CVY_W; a >= CVY_D; a--) {
        const cvy_axis_tiling *axis = &t->axis[a];
        at.phase[a] = (int)(index % axis->phases);
        index /= axis->phases;
        for (int point = 0; point < axis->points; point++) {
            at.live[a][point] = cvy_live_pieces(axis, at.phase[a], point);
            at.before[a][point + 1] = at.before[a][point] + at.live[a][point];
        }
        rows *= at.before[a][axis->points];
    }
    at.group = index;
    at.packed = job->packed + cvy_phase_weights(t, at.group, at.phase) + rows * at.first_channel;
    return at;
}

static void pack_panel(void *argument, int64_t index, int worker)
{
    const packing *job = argument;
    const cvy_tiling *t = job->tiling;
    const panel at = find_panel(job, index);
    line *taps = job->scratch + 2 * t->positions * worker;
    const int pieces_h = t->axis[CVY_H].pieces, pieces_w = t->axis[CVY_W].pieces;
    for (int i = 0; i < t->pieces; i++) {
        const int piece[CVY_AXES] = {i / pieces_w / pieces_h, i / pieces_w % pieces_h,
                                     i % pieces_w};
        for (int64_t c = 0; c < t->depth; c++)
            for (int64_t k = 0; k < at.lines; k++) {
                gather(job, &at, piece, c, at.first_channel + k * CVY_LINE, taps);
                scatter(job, &at, piece, transform(job, taps, taps + t->positions),
                        at.packed + (c * at.lines + k) * CVY_LINE);
            }
    }
}

convoy_status cvy_winograd_pack(const cvy_plan *plan, const void *w, void *packed, void *stream,
                                cvy_reason *why)
{
    (void)stream;
    const cvy_winograd *winograd = plan->state;
    const cvy_tiling *t = &winograd->tiling;
    packing job = {.problem = &plan->problem, .tiling = t, .w = w, .packed = packed};
    int64_t panels = plan->problem.groups * cvy_ceil_div(t->out_lines, t->panel);
    for (int a = 0; a < CVY_AXES; a++) {
        cvy_transform_weights(&winograd->transform[a], job.matrix[a]);
        panels *= t->axis[a].phases;
    }
    job.scratch = malloc(2 * t->positions * plan->workers * sizeof(line));
    if (!job.scratch)
        return cvy_no_memory(why, "transforming the weights");
    cvy_parallel_for(&plan->device->pool, plan->workers, panels, pack_panel, &job);
    free(job.scratch);
    return CONVOY_OK;
}
