/* The loops of the direct solver. For each chunk of a walk: find or stage its window, and multiply.
 * For each block whose epilogue did not run on the registers: run it by rows. */
#include "cpu/direct/run.h"

#include <stdatomic.h>

#include "core/element.h"
#include "cpu/direct/worker.h"
#include "cpu/io/fusion.h"
#include "cpu/parallel.h"

enum { TASKS_PER_WORKER = 8 };

typedef struct {
    const cvy_plan *plan;
    const cvy_scheme *scheme;
    const cvy_args *args;
    int64_t blocks, tasks;
} run_state;

static cvy_m_row m_step(const cvy_direct_worker *w, int axis)
{
    const cvy_problem *p = &w->s->problem;
    return (cvy_m_row){w->layout.axis[axis].output, cvy_output_step(p, &p->y, axis),
                       cvy_output_step(p, &p->residual, axis), (int32_t)w->s->sums.axis[axis], 0};
}

static cvy_m_row advance(cvy_m_row m_row, cvy_m_row step, int64_t count)
{
    return (cvy_m_row){m_row.x + count * step.x, m_row.y + count * step.y,
                       m_row.residual + count * step.residual,
                       (int32_t)(m_row.sums + count * step.sums), m_row.pixels};
}

static void list_m_rows(cvy_direct_worker *w)
{
    const cvy_scheme *s = w->s;
    const int64_t lanes = s->method.along_pixels ? s->tiles->lanes : 1;
    const int64_t joined = s->method.style.joined_rows ? w->outputs[CVY_H] : 1;
    const int64_t width = w->outputs[CVY_W] * joined;
    const int64_t vectors = cvy_ceil_div(width, lanes);
    cvy_m_row step[CVY_BOX_AXES], *next = w->m_rows;
    for (int a = 0; a < CVY_BOX_AXES; a++)
        step[a] = m_step(w, a);
    const cvy_m_row along = advance((cvy_m_row){0}, step[CVY_W], lanes);
    for (int64_t n = 0; n < w->outputs[CVY_N]; n++)
        for (int64_t d = 0; d < w->outputs[CVY_D]; d++) {
            const cvy_m_row plane =
                advance(advance((cvy_m_row){0}, step[CVY_N], n), step[CVY_D], d);
            for (int64_t h = 0; h < w->outputs[CVY_H]; h += joined) {
                cvy_m_row m_row = advance(plane, step[CVY_H], h);
                m_row.pixels = (int32_t)lanes;
                for (int64_t i = 0; i < vectors; i++, m_row = advance(m_row, along, 1))
                    *next++ = m_row;
                next[-1].pixels = (int32_t)(width - (vectors - 1) * lanes);
            }
        }
    w->m_count = next - w->m_rows;
    w->ragged = width != vectors * lanes;
}

static void update_tables(cvy_direct_worker *w, const cvy_chunk_walk *walk,
                          const cvy_window *layout)
{
    const bool moved = memcmp(layout, &w->layout, sizeof *layout) != 0;
    if (moved) {
        w->layout = *layout;
        w->staged.channels = 0;
    }
    if (moved || memcmp(walk->outputs, w->outputs, sizeof w->outputs) != 0) {
        memcpy(w->outputs, walk->outputs, sizeof w->outputs);
        list_m_rows(w);
    }
    if (moved || memcmp(&walk->chunk, &w->chunk, sizeof w->chunk) != 0) {
        w->chunk = walk->chunk;
        cvy_window_offsets(layout, &w->chunk, w->s->method.packing.channel_block, w->offsets);
    }
}

/* The last vector of a ragged row hangs over. In planes without gaps it then reads more of x,
 * unless the chunk has x's last plane. */
static bool may_hang_over(const cvy_scheme *s, const cvy_chunk_walk *walk)
{
    const cvy_problem *p = &s->problem;
    const int64_t planes_after =
        p->groups * p->in_channels - walk->source.channel - walk->chunk.channels;
    return cvy_spares_ragged_rows(p) && cvy_has_dense_planes(p) &&
           planes_after * p->x.channel >= s->tiles->lanes;
}

static bool reads_in_place(const cvy_scheme *s, const cvy_chunk_walk *walk)
{
    const cvy_problem *p = &s->problem;
    const bool ragged = s->method.along_pixels && walk->outputs[CVY_W] % s->tiles->lanes;
    if (!s->method.in_place || (ragged && !may_hang_over(s, walk)))
        return false;
    int64_t reach = (walk->chunk.channels - 1) * p->x.channel;
    for (int a = 0; a < CVY_AXES; a++) {
        if (walk->source.first[a] < 0 || cvy_walk_last_input(walk, a) >= p->in[a])
            return false;
        reach += (walk->chunk.taps[a] - 1) * walk->part.axis[a].dilation * p->x.axis[a];
    }
    return reach <= INT32_MAX;
}

static bool same_source(const cvy_window_source *a, const cvy_window_source *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* Readies the tables for a chunk, and returns its window. */
static const float *open_window(cvy_direct_worker *w, const cvy_chunk_walk *walk)
{
    const cvy_scheme *s = w->s;
    const cvy_problem *p = &s->problem;
    if (walk->steps_in_all == 0) {
        update_tables(w, walk, &(cvy_window){0});
        return w->window;
    }
    if (reads_in_place(s, walk)) {
        const cvy_window layout = cvy_window_in_place(p, &walk->part);
        int64_t origin = cvy_source_origin(p, &walk->source);
        for (int a = 0; a < CVY_AXES; a++)
            origin += walk->source.first[a] * p->x.axis[a];
        update_tables(w, walk, &layout);
        return (const float *)w->args->x + origin;
    }
    const cvy_window layout =
        cvy_window_staged(&walk->part, walk->outputs, &walk->chunk, s->method.style);
    update_tables(w, walk, &layout);
    if (!same_source(&walk->source, &w->staged)) {
        if (s->method.along_pixels && w->staged.channels < walk->source.channels)
            cvy_window_clear_gaps(&layout, walk->source.channels, w->window);
        w->staged = walk->source;
        cvy_window_stage(p, &walk->part, &layout, w->args, &w->staged, s->io, w->window);
    }
    return w->window;
}

cvy_epilogue_job cvy_block_epilogue(const cvy_direct_worker *w, const cvy_output_block *block)
{
    const cvy_scheme *s = w->s;
    const cvy_problem *p = &s->problem;
    const int64_t spacing = s->phases > 1 ? 1 : cvy_y_step(p, CVY_W);
    cvy_epilogue_job job =
        cvy_layer_epilogue(p, w->args, block->group * p->out_channels + block->first_channel);
    job.sums =
        (cvy_io_matrix){w->sums, CONVOY_F32, {s->sums.channel, s->sums.axis[CVY_W] / s->phases}};
    job.residual = cvy_matrix_at(job.residual, cvy_block_pixel(p, &p->residual, block));
    job.y = cvy_matrix_at(job.y, cvy_block_pixel(p, &p->y, block));
    job.residual.pitch.pixel *= spacing;
    job.y.pitch.pixel *= spacing;
    job.channels = block->out_channels;
    return job;
}

static void run_block_epilogue(const cvy_direct_worker *w, const cvy_output_block *block)
{
    const cvy_epilogue_job first = cvy_block_epilogue(w, block);
    const int64_t width = cvy_block_width(w->s, block);
    cvy_m_row step[CVY_BOX_AXES];
    for (int a = 0; a < CVY_BOX_AXES; a++)
        step[a] = m_step(w, a);
    const bool rows_join = step[CVY_H].sums == width * first.sums.pitch.pixel &&
                           step[CVY_H].y == width * first.y.pitch.pixel &&
                           step[CVY_H].residual == width * first.residual.pitch.pixel;
    const int64_t joined = rows_join ? block->outputs[CVY_H] : 1;
    cvy_epilogue_job row = first;
    if (w->s->method.packing.lanes)
        w->s->dots->add_lanes(w->sums, w->s->sums.count);
    row.pixels = width * joined;
    for (int64_t n = 0; n < block->outputs[CVY_N]; n++)
        for (int64_t d = 0; d < block->outputs[CVY_D]; d++) {
            const cvy_m_row plane =
                advance(advance((cvy_m_row){0}, step[CVY_N], n), step[CVY_D], d);
            for (int64_t h = 0; h < block->outputs[CVY_H]; h += joined) {
                const cvy_m_row at = advance(plane, step[CVY_H], h);
                row.sums = cvy_matrix_at(first.sums, at.sums);
                row.residual = cvy_matrix_at(first.residual, at.residual);
                row.y = cvy_matrix_at(first.y, at.y);
                w->s->io->epilogue(&row);
            }
        }
}

static void measure_block(const cvy_direct_worker *w, const cvy_chunk_walk *walk)
{
    const cvy_scheme *s = w->s;
    const cvy_problem *p = &s->problem;
    const cvy_output_block *block = &walk->block;
    cvy_output_box box = {.channel = block->group * p->out_channels + block->first_channel,
                          .channels = block->out_channels};
    for (int a = 0; a < CVY_AXES; a++) {
        box.step[a] = a == CVY_W && s->phases > 1 ? 1 : cvy_y_step(p, a);
        box.first[a] = block->first[a] * cvy_y_step(p, a) + block->phase[a];
        box.count[a] = a == CVY_W ? cvy_block_width(s, block) : block->outputs[a];
    }
    for (int64_t n = 0; n < block->outputs[CVY_N]; n++) {
        int64_t part = box.image = block->first[CVY_N] + n;
        for (int i = CVY_AT_D; i <= CVY_AT_PHASE_W; i++)
            part = part * s->blocks[i] + walk->at[i];
        cvy_measure_box(p, w->args, s->io, &box, part, 0);
    }
}

static bool ends_block(const cvy_chunk_walk *next)
{
    return !next || cvy_walk_begins_block(next);
}

static void list_block_end(cvy_direct_worker *w, const cvy_output_block *block)
{
    const cvy_scheme *s = w->s;
    const cvy_args *args = w->args;
    if (!s->y_is_far || s->fused)
        return;
    cvy_list_outputs(&w->ahead, s, block, &s->problem.y, args->y);
    if (args->residual && args->residual != args->y)
        cvy_list_outputs(&w->ahead, s, block, &s->problem.residual, args->residual);
}

/* A phase without taps has no time to fetch in, so the chunk before it fetches for it too. */
static void look_ahead(cvy_direct_worker *w, const cvy_chunk_walk *walk, const cvy_chunk_walk *next)
{
    const cvy_scheme *s = w->s;
    w->ahead.count = 0;
    w->ahead.lines[0] = (const char *)w->offsets; /* the kernel always fetches something */
    if (walk->steps_in_all == 0)
        return;
    if (ends_block(next))
        list_block_end(w, &walk->block);
    cvy_chunk_walk later;
    while (next && next->steps_in_all == 0) {
        const cvy_output_block block = next->block;
        later = *next;
        next = cvy_walk_advance(&later, s) ? &later : NULL;
        if (ends_block(next))
            list_block_end(w, &block);
    }
    if (s->x_is_far && next && !same_source(&walk->source, &next->source))
        cvy_list_inputs(&w->ahead, s, next, w->args->x);
}

static void clear_sums(const cvy_direct_worker *w)
{
    memset(w->sums, 0, (size_t)(w->s->map.ahead - w->s->map.sums));
}

/* Whether vectors of sums have lanes that are read, but that no tile writes. */
static bool has_idle_sums(const cvy_scheme *s)
{
    const cvy_method *m = &s->method;
    return !m->along_pixels && !m->clipped &&
           (m->packing.lanes || m->packing.stacked || s->problem.out_channels % s->tiles->lanes);
}

static void compute_chunk(cvy_direct_worker *w, const cvy_chunk_walk *walk,
                          const cvy_chunk_walk *next)
{
    const cvy_scheme *s = w->s;
    cvy_enter(w->args, CVY_STAGING);
    if (s->method.clipped && cvy_walk_begins_block(walk))
        clear_sums(w);
    if (cvy_volume(walk->outputs) > 0) {
        const float *x = open_window(w, walk);
        look_ahead(w, walk, next);
        cvy_enter(w->args, CVY_MULTIPLYING);
        cvy_direct_multiply(w, walk, next, x);
    }
    if ((!s->fused || s->problem.statistics) && ends_block(next)) {
        cvy_enter(w->args, CVY_FINISHING);
        if (!s->fused)
            run_block_epilogue(w, &walk->block);
        if (s->problem.statistics)
            measure_block(w, walk);
    }
}

/* A run of blocks mostly share their tables. */
void cvy_direct_run_blocks(const cvy_scheme *s, const cvy_args *args, char *scratch, int64_t first,
                           int64_t count)
{
    const cvy_scratch_map *map = &s->map;
    cvy_direct_worker w = {
        .s = s,
        .args = args,
        .m_rows = (cvy_m_row *)scratch,
        .offsets = (int32_t *)(scratch + map->offsets),
        .window = (float *)(scratch + map->window),
        .sums = (float *)(scratch + map->sums),
        .ahead = {(const char **)(scratch + map->ahead),
                  .capacity = (map->end - map->ahead) / (int64_t)sizeof(char *)}};
    if (has_idle_sums(s))
        clear_sums(&w);
    cvy_chunk_walk next;
    for (bool more = cvy_walk_begin(&next, s, first, count); more;) {
        const cvy_chunk_walk walk = next;
        more = cvy_walk_advance(&next, s);
        compute_chunk(&w, &walk, more ? &next : NULL);
    }
    if (s->streams) /* such stores are not ordered with the pool's own */
        atomic_thread_fence(memory_order_seq_cst);
}

static void run_task(void *argument, int64_t task, int worker)
{
    const run_state *r = argument;
    const int64_t first = r->blocks * task / r->tasks, end = r->blocks * (task + 1) / r->tasks;
    cvy_direct_run_blocks(r->scheme, r->args, cvy_worker_scratch(r->plan, r->args, worker), first,
                          end - first);
}

void cvy_direct_run(const cvy_plan *plan, const cvy_scheme *s, const cvy_args *args)
{
    run_state r = {plan, s, args, cvy_block_count(s), 1};
    if (plan->workers > 1)
        r.tasks = cvy_min(r.blocks, plan->workers * TASKS_PER_WORKER);
    const int64_t parts = s->problem.statistics ? cvy_statistics_parts(s) : 0;
    cvy_begin_statistics(&s->problem, args, parts);
    cvy_parallel_for(&plan->device->pool, plan->workers, r.tasks, run_task, &r);
    cvy_end_statistics(&s->problem, args, parts);
}
