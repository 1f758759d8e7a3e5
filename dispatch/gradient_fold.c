/* cpu.fold and cuda.fold: the data gradient of a convolution whose padding copies x. The child
 * computes the gradient of the padded x, one tile at a time, in the workspace. Element-wise passes
 * then add each copy to its source, in a fixed order. */
#include <stdlib.h>
#include <string.h>

#include "core/arith.h"
#include "core/element.h"
#include "core/tensor_ops.h"
#include "dispatch/child.h"
#include "dispatch/cost.h"
#include "dispatch/solvers.h"

/* What a tile may take. The smaller ones serve under a cap on the workspace. */
static const struct {
    const char *label;
    int64_t bytes[2]; /* by device */
} budgets[] = {{NULL, {2 << 20, 40 << 20}}, {"small", {256 << 10, 2 << 20}}, {"least", {0, 0}}};

/* Leaves a parent and its child together within the limits of docs/guarantees.md. */
static const size_t most_workspace[] = {(8 << 20) - 4096, (64 << 20) - 4096};

/* Tiles are cut from dy, and all have one size: the last along an axis moves back to fit. */
typedef struct {
    int64_t images, rows[CVY_AXES];
} tiling;

typedef struct {
    cvy_child child;
    tiling tile;
} state;

static int64_t extent_of(const cvy_problem *p, int a)
{
    return (p->kernel[a] - 1) * p->dilation[a] + 1;
}

/* The rows of dy that two neighbouring tiles must share. */
static int64_t overlap_of(const cvy_problem *p, int a)
{
    return cvy_ceil_div(extent_of(p, a), p->stride[a]) - 1;
}

static bool is_cut(const cvy_problem *p, const tiling *t, int a)
{
    return t->rows[a] < p->out[a];
}

/* The padded positions that a tile covers. */
static int64_t positions_of(const cvy_problem *p, const tiling *t, int a)
{
    return is_cut(p, t, a) ? t->rows[a] * p->stride[a] + extent_of(p, a) - 1
                           : p->pad[a] + p->in[a] + p->pad_end[a];
}

static double image_bytes(const cvy_problem *p, const tiling *t)
{
    double bytes = (double)(p->groups * p->in_channels * cvy_element_bytes(p->dtype));
    for (int a = 0; a < CVY_AXES; a++)
        bytes *= (double)positions_of(p, t, a);
    return bytes;
}

static int64_t tiles_along(const cvy_problem *p, const tiling *t, int a)
{
    return is_cut(p, t, a) ? 1 + cvy_ceil_div(p->out[a] - t->rows[a], t->rows[a] - overlap_of(p, a))
                           : 1;
}

/* Cuts the outer axes first, for as long as tiles stay well above their overlap. The cuts do not
 * depend on the batch, so neither do an image's bits. */
static tiling choose_tile(const cvy_problem *p, int64_t budget)
{
    tiling t = {1, {p->out[CVY_D], p->out[CVY_H], p->out[CVY_W]}};
    for (int64_t overlaps = 8; overlaps >= 1; overlaps /= 2)
        for (int a = 0; a < CVY_AXES; a++) {
            const int64_t least = overlaps * overlap_of(p, a) + 1;
            while (t.rows[a] > least && image_bytes(p, &t) > (double)budget)
                t.rows[a] = cvy_max(least, t.rows[a] * 7 / 8);
        }
    for (int a = 0; a < CVY_AXES; a++)
        if (is_cut(p, &t, a))
            t.rows[a] = overlap_of(p, a) +
                        cvy_ceil_div(p->out[a] - overlap_of(p, a), tiles_along(p, &t, a));
    t.images =
        cvy_even_piece(p->batch, cvy_max(1, (int64_t)((double)budget / image_bytes(p, &t))), 1);
    return t;
}

static convoy_status rewrite(const convoy_problem *given, const cvy_problem *p, const tiling *t,
                             cvy_rewrite *padded, cvy_reason *why)
{
    convoy_problem tile = *given;
    memcpy(tile.y_strides, cvy_view_of(given, CVY_Y).stride, sizeof tile.y_strides);
    memset(tile.x_strides, 0, sizeof tile.x_strides);
    tile.pad_mode = CONVOY_PAD_ZEROS;
    tile.x[0] = t->images;
    for (int i = 0; i < given->rank; i++) {
        tile.x[2 + i] = positions_of(p, t, CVY_AXES - given->rank + i);
        tile.pad[i] = tile.pad_end[i] = 0;
    }
    const convoy_status status = cvy_rewrite_as(&tile, padded, why);
    if (status != CONVOY_OK)
        return status;
    padded->workspace_bytes = cvy_tensor_bytes(&padded->given, CVY_X);
    padded->runs = cvy_ceil_div(p->batch, t->images);
    for (int a = 0; a < CVY_AXES; a++)
        padded->runs *= tiles_along(p, t, a);
    return CONVOY_OK;
}

static double folding_seconds(const cvy_request *request, convoy_device device,
                              const cvy_rewrite *padded)
{
    const cvy_problem *p = request->problem;
    double seconds =
        cvy_pass_seconds(request->machine, device, 2 * (double)padded->workspace_bytes);
    for (int a = 0; a < CVY_AXES; a++)
        seconds +=
            (double)(p->pad[a] + p->pad_end[a]) * cvy_pass_seconds(request->machine, device, 0);
    return seconds * (double)padded->runs;
}

static bool list_for(const cvy_solver *solver, const cvy_request *request, cvy_offers *offers,
                     cvy_reason *why)
{
    const convoy_device device = solver->device;
    cvy_request capped = *request;
    if (capped.workspace_cap > most_workspace[device])
        capped.workspace_cap = most_workspace[device];
    const bool all = request->breadth == CVY_EVERY || request->workspace_cap != SIZE_MAX;
    bool offered = false;
    tiling before = {0};
    for (int i = 0; i < (all ? CVY_COUNT(budgets) : 1); i++) {
        const tiling t = choose_tile(request->problem, budgets[i].bytes[device]);
        cvy_rewrite padded;
        if (memcmp(&t, &before, sizeof t) == 0 && !request->batch_invariant)
            continue;
        before = t;
        if (rewrite(request->given, request->problem, &t, &padded, why) != CONVOY_OK)
            continue;
        padded.label = budgets[i].label;
        padded.seconds = folding_seconds(request, device, &padded);
        offered |= cvy_list_children(solver, &capped, &padded, offers, why);
    }
    return offered;
}

static bool list_on_cpu(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    return list_for(&cvy_cpu_fold_solver, request, offers, why);
}

static bool list_on_gpu(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    return list_for(&cvy_gpu_fold_solver, request, offers, why);
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    int i = CVY_COUNT(budgets) - 1;
    while (i > 0 && !cvy_has_label(&plan->candidate, budgets[i].label))
        i--;
    state *s = malloc(sizeof *s);
    if (!s)
        return cvy_no_memory(why, "a child plan");
    s->tile = choose_tile(&plan->problem, budgets[i].bytes[plan->candidate.solver->device]);
    cvy_rewrite padded;
    convoy_status status = rewrite(&plan->given, &plan->problem, &s->tile, &padded, why);
    padded.label = budgets[i].label;
    if (status != CONVOY_OK || (status = cvy_child_create(plan, &padded, &s->child, why))) {
        free(s);
        return status;
    }
    plan->state = s;
    return CONVOY_OK;
}

/* ------------------------------------------------------------------------------------- running */

/* After a failure the functions below do nothing. */
typedef struct {
    const cvy_plan *plan;
    const cvy_args *args;
    const tiling *tile;
    bool any_cut;
    /* The tile in hand. It is complete, and was not in an earlier one, from `begin` to `end`. */
    int64_t first_image, new_images;
    int64_t row[CVY_AXES], begin[CVY_AXES], end[CVY_AXES]; /* padded positions from 0 */
    convoy_status status;
    cvy_reason *why;
} folding;

static void advance(cvy_tensor *tensor, int64_t elements)
{
    tensor->data = (char *)tensor->data + elements * cvy_element_bytes(tensor->dtype);
}

static void move(folding *f, cvy_elementwise op, bool adds)
{
    const cvy_device *device = f->plan->device;
    op.epilogue.residual = adds;
    if (adds)
        op.residual = op.y;
    if (f->status == CONVOY_OK)
        f->status = device->ops->tensor->elementwise(device, &op, f->args->stream, f->why);
}

/* The positions from q on, short of `end`, that stand for consecutive inputs from *source on. */
static int64_t run_from(const cvy_problem *p, int a, int64_t q, int64_t end, int64_t *source)
{
    const int64_t i = q - p->pad[a];
    *source = cvy_pad_source(i, p->in[a], p->pad_mode);
    const bool ascends = *source == i || p->pad_mode == CONVOY_PAD_CIRCULAR;
    return ascends ? cvy_min(end - q, p->in[a] - *source) : 1;
}

/* `run` holds the run that starts at q. Where the padding goes on to repeat it, adds the
 * repeats to it in pairs: added one by one, a 16-bit sum would stop growing after a few hundred.
 * Gives the positions that the run then stands for. */
static int64_t add_repeats(folding *f, const cvy_elementwise *run, int a, int64_t q)
{
    const cvy_problem *p = &f->plan->problem;
    const int64_t count = run->extent.size[a];
    const bool repeats = p->pad_mode == CONVOY_PAD_REPLICATE ||
                         (p->pad_mode == CONVOY_PAD_CIRCULAR && count == p->in[a]);
    if (!repeats || (q >= p->pad[a] && q < p->pad[a] + p->in[a]))
        return count;
    const int64_t span = (q < p->pad[a] ? cvy_min(p->pad[a], f->end[a]) : f->end[a]) - q;
    for (int64_t left = span, kept; left > count; left = kept) {
        kept = cvy_round_up(cvy_ceil_div(left, 2), count);
        cvy_elementwise half = *run;
        half.y = half.x;
        half.extent.size[a] = left - kept;
        advance(&half.x, kept * run->x.strides.axis[a]);
        move(f, half, true);
    }
    return span;
}

/* On an axis that is whole, adds the copies to their sources within the tile, and leaves op.x
 * without its padding. */
static void fold_in_place(folding *f, cvy_elementwise *op, int a)
{
    const cvy_problem *p = &f->plan->problem;
    const int64_t stride = op->x.strides.axis[a];
    for (int64_t q = 0, source, count; q < f->end[a]; q += count) {
        count = run_from(p, a, q, f->end[a], &source);
        if (source == q - p->pad[a])
            continue;
        cvy_elementwise part = *op;
        part.y = part.x;
        part.extent.size[a] = count;
        advance(&part.x, q * stride);
        advance(&part.y, (source + p->pad[a]) * stride);
        count = add_repeats(f, &part, a, q);
        move(f, part, true);
    }
    advance(&op->x, p->pad[a] * stride);
    op->extent.size[a] = p->in[a];
}

/* On an axis that is cut, a source may lie in another tile, so the sums are made in dx. */
static void deliver(folding *f, const cvy_elementwise *op, int a)
{
    const cvy_problem *p = &f->plan->problem;
    while (a < CVY_AXES && !is_cut(p, f->tile, a))
        a++;
    if (a == CVY_AXES) {
        move(f, *op, f->any_cut);
        return;
    }
    for (int64_t q = f->begin[a], source, count; q < f->end[a]; q += count) {
        cvy_elementwise part = *op;
        part.extent.size[a] = run_from(p, a, q, f->end[a], &source);
        advance(&part.x, (q - f->begin[a]) * op->x.strides.axis[a]);
        advance(&part.y, source * op->y.strides.axis[a]);
        count = add_repeats(f, &part, a, q);
        deliver(f, &part, a + 1);
    }
}

static void run_tile(folding *f)
{
    const cvy_problem *p = &f->plan->problem;
    const cvy_strides *held = &((const state *)f->plan->state)->child.plan.problem.x;
    const int64_t old_images = f->tile->images - f->new_images;
    cvy_tensor dy = {(void *)f->args->dy, p->y_dtype, p->y};
    cvy_elementwise op = {.extent = {f->new_images, p->groups * p->in_channels, {0}},
                          .x = {f->args->workspace, p->dtype, *held},
                          .y = {f->args->dx, p->dtype, p->x}};
    advance(&dy, f->first_image * p->y.image);
    advance(&op.x, old_images * held->image);
    advance(&op.y, (f->first_image + old_images) * p->x.image);
    for (int a = 0; a < CVY_AXES; a++) {
        advance(&dy, f->row[a] * p->y.axis[a]);
        advance(&op.x, (f->begin[a] - f->row[a] * p->stride[a]) * held->axis[a]);
        op.extent.size[a] = f->end[a] - f->begin[a];
    }
    cvy_args padded = *f->args;
    padded.dy = dy.data;
    padded.dx = f->args->workspace;
    if (f->status == CONVOY_OK)
        f->status = cvy_run_child(f->plan, &padded, f->why);
    for (int a = 0; a < CVY_AXES; a++)
        if (!is_cut(p, f->tile, a))
            fold_in_place(f, &op, a);
    deliver(f, &op, 0);
}

static void run_tiles(folding *f, int a)
{
    const cvy_problem *p = &f->plan->problem;
    if (a == CVY_AXES) {
        run_tile(f);
        return;
    }
    const int64_t rows = f->tile->rows[a], tiles = tiles_along(p, f->tile, a);
    f->end[a] = 0;
    for (int64_t i = 0; i < tiles; i++) {
        f->row[a] = cvy_min(i * (rows - overlap_of(p, a)), p->out[a] - rows);
        f->begin[a] = f->end[a];
        f->end[a] = i + 1 < tiles ? (f->row[a] + rows) * p->stride[a]
                                  : p->pad[a] + p->in[a] + p->pad_end[a];
        run_tiles(f, a + 1);
    }
}

/* Broadcasts a zero from the workspace, since dx may have gaps. */
static void clear_dx(folding *f)
{
    const cvy_problem *p = &f->plan->problem;
    const cvy_device *device = f->plan->device;
    cvy_elementwise op = {.extent = {p->batch, p->groups * p->in_channels, {0}},
                          .x = {.data = f->args->workspace, .dtype = p->dtype},
                          .y = {f->args->dx, p->dtype, p->x}};
    memcpy(op.extent.size, p->in, sizeof p->in);
    f->status = device->ops->fill(device, op.x.data, 0, sizeof(float), f->args->stream, f->why);
    move(f, op, false);
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    const cvy_problem *p = &plan->problem;
    folding f = {plan, args, &((const state *)plan->state)->tile, .why = why};
    for (int a = 0; a < CVY_AXES; a++)
        f.any_cut |= is_cut(p, f.tile, a);
    if (f.any_cut)
        clear_dx(&f);
    for (int64_t done = 0; done < p->batch; done += f.new_images) {
        f.first_image = cvy_min(done, p->batch - f.tile->images);
        f.new_images = cvy_min(f.tile->images, p->batch - done);
        run_tiles(&f, 0);
    }
    return f.status;
}

#define SHARED_FIELDS                                                                              \
    .capabilities = {CVY_DATA_GRADIENT,    1 << CONVOY_OP_CONV,                                    \
                     CVY_FLOAT_TYPES,      CVY_MAPPED_PADDINGS & ~CVY_ZERO_PADDING,                \
                     1 << CONVOY_ACT_NONE, 0},                                                     \
    .prepare = prepare, .pack = cvy_pack_child, .run = run, .describe = cvy_describe_child,        \
    .release = cvy_release_child

const cvy_solver cvy_cpu_fold_solver = {"cpu.fold", CONVOY_DEVICE_CPU, .list = list_on_cpu,
                                        SHARED_FIELDS};
const cvy_solver cvy_gpu_fold_solver = {"cuda.fold", CONVOY_DEVICE_CUDA, .list = list_on_gpu,
                                        SHARED_FIELDS};
