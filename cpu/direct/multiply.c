/* Passes the panels of one chunk over the tiles of one block. */
#include "core/arith.h"
#include "cpu/direct/worker.h"

enum { STEPS_TO_FETCH_Y = 48 }; /* a shorter tile would be slowed by it */

/* Returns how many rows of M a small-K kernel took. It leaves no lone small tile. */
static int64_t multiply_small_k(const cvy_direct_worker *w, cvy_tile_job *job,
                                const cvy_m_row *m_rows, int64_t count, int64_t nr)
{
    const cvy_scheme *s = w->s;
    const bool whole = s->method.along_pixels ? !w->ragged : job->columns == nr * s->tiles->lanes;
    const cvy_tile_kernel kernel = s->small_k_tiles->kernels[s->method.along_pixels][nr - 1];
    if (!whole || !kernel || job->steps < s->tiles->round)
        return 0;
    const int64_t size = s->tiles->most_mr[nr], rest = count % size;
    const int64_t tiles = count / size - (rest > 0 && 2 * rest < size);
    if (tiles <= 0)
        return 0;
    kernel(job, m_rows, tiles);
    return tiles * size;
}

/* Tiles differ in size by at most one row. */
static void multiply_panels(const cvy_direct_worker *w, cvy_tile_job *job, const cvy_m_row *m_rows,
                            int64_t count)
{
    const cvy_scheme *s = w->s;
    const bool along_pixels = s->method.along_pixels;
    const int64_t nr = cvy_nr_for(s, job->columns);
    const int64_t done = s->small_k ? multiply_small_k(w, job, m_rows, count, nr) : 0;
    m_rows += done;
    count -= done;
    if (count == 0)
        return;
    const cvy_tile_kernel *kernels = s->method.packing.lanes
                                         ? s->dots->kernels[nr - 1]
                                         : s->tiles->kernels[along_pixels][nr - 1];
    const int64_t tiles = cvy_ceil_div(count, s->tiles->most_mr[nr]);
    const int64_t size = cvy_ceil_div(count, tiles), smaller = tiles * size - count;
    job->run_steps = job->steps / (along_pixels ? nr : size);
    kernels[size - 1](job, m_rows, tiles - smaller);
    if (smaller > 0)
        kernels[size - 2](job, m_rows + (tiles - smaller) * size, smaller);
}

static void aim_at_y(cvy_tile_job *job, const cvy_epilogue_job *block)
{
    job->y = (void *)block->y.data;
    job->residual = block->residual.data;
    job->scale = block->scale;
    job->bias = block->bias;
    job->y_n_stride = block->y.pitch.channel;
    job->residual_n_stride = block->residual.pitch.channel;
    job->dtype = block->y.dtype;
    job->activation = block->activation;
}

/* Has each tile fetch the lines that lie so far beyond its own in y and the residual. */
static void fetch_outputs(const cvy_scheme *s, cvy_tile_job *job, int64_t y, int64_t residual)
{
    if (!job->y || !s->y_is_far || job->dtype != CONVOY_F32 || job->streams ||
        job->steps < STEPS_TO_FETCH_Y)
        return;
    job->fetches = true;
    job->y_ahead = (const float *)job->y + y;
    if (job->residual && job->residual != job->y)
        job->residual_ahead = (const float *)job->residual + residual;
}

/* The next band mostly starts where this one ends. */
static void fetch_next_band(const cvy_scheme *s, cvy_tile_job *job, const cvy_m_row *first,
                            const cvy_m_row *last)
{
    const cvy_problem *p = &s->problem;
    const int64_t pixels = s->method.along_pixels ? s->tiles->lanes : 1;
    fetch_outputs(s, job, last->y - first->y + pixels * cvy_output_step(p, &p->y, CVY_W),
                  last->residual - first->residual +
                      pixels * cvy_output_step(p, &p->residual, CVY_W));
}

static int64_t n_count(const cvy_chunk_walk *walk)
{
    return walk->part.phases * walk->block.out_channels;
}

/* The place of a chunk's panel among the packed weights. */
static int64_t panel_weights(const cvy_scheme *s, const cvy_chunk_walk *walk, int64_t column)
{
    const int64_t columns = cvy_min(s->method.packing.panel, n_count(walk) - column);
    return walk->block.group * cvy_group_weights(&s->problem) + walk->part.weights +
           (walk->block.first_channel + column) * walk->steps_in_all + walk->steps_done * columns;
}

static float *first_sums(const cvy_direct_worker *w, const cvy_chunk_walk *walk)
{
    const cvy_sums_layout *layout = &w->s->sums;
    int64_t first = (walk->part.phase[CVY_W] - walk->block.phase[CVY_W]) * layout->phase;
    for (int a = 0; a < CVY_AXES; a++)
        first += walk->skipped[a] * layout->axis[a];
    return w->sums + first * cvy_sum_floats(&w->s->method.packing);
}

/* Columns [first, end) are whole panels, or the narrow last one. */
static void choose_panels(const cvy_direct_worker *w, const cvy_chunk_walk *walk, cvy_tile_job *job,
                          int64_t first, int64_t end)
{
    job->n_first = first;
    job->n_end = end;
    job->columns = cvy_min(w->s->method.packing.panel, end - first);
    job->weights = (const float *)w->args->packed + panel_weights(w->s, walk, first) -
                   first * walk->steps_in_all;
}

/* Every panel passes over a band of M, whose inputs stay in L1. */
static void multiply_by_bands(const cvy_direct_worker *w, const cvy_chunk_walk *walk,
                              cvy_tile_job *job)
{
    const cvy_scheme *s = w->s;
    const int64_t columns = n_count(walk), whole = columns - columns % s->method.packing.panel;
    for (int64_t first = 0, count; first < w->m_count; first += count) {
        const int64_t left = w->m_count - first; /* a lone small tile would run slowly */
        count = left < s->band + s->mr ? left : s->band;
        fetch_next_band(s, job, w->m_rows + first, w->m_rows + first + count - 1);
        if (whole > 0) {
            choose_panels(w, walk, job, 0, whole);
            multiply_panels(w, job, w->m_rows + first, count);
        }
        if (whole < columns) {
            choose_panels(w, walk, job, whole, columns);
            multiply_panels(w, job, w->m_rows + first, count);
        }
    }
}

/* Each panel passes over all of M, and fetches the next. */
static void multiply_by_panels(const cvy_direct_worker *w, const cvy_chunk_walk *walk,
                               const cvy_chunk_walk *next, cvy_tile_job *job)
{
    const cvy_scheme *s = w->s;
    const int64_t columns = n_count(walk);
    fetch_outputs(s, job, s->method.packing.panel * job->y_n_stride,
                  s->method.packing.panel * job->residual_n_stride);
    for (int64_t first = 0, end; first < columns; first = end) {
        end = cvy_min(first + s->method.packing.panel, columns);
        choose_panels(w, walk, job, first, end);
        /* A lone tile would fetch only some of the lines, which upsets the hardware's own. */
        if (s->weights_are_far && w->m_count > s->mr && (end < columns || next)) {
            const int64_t following =
                end < columns ? panel_weights(s, walk, end) : panel_weights(s, next, 0);
            job->weights_ahead = following - panel_weights(s, walk, first);
            job->turn = 0;
            job->fetches = true;
        }
        multiply_panels(w, job, w->m_rows, w->m_count);
    }
}

static void multiply_one_pixel(const cvy_direct_worker *w, const cvy_chunk_walk *walk,
                               const float *x)
{
    const cvy_scheme *s = w->s;
    const int64_t columns = n_count(walk), panel = s->method.packing.panel;
    const int64_t together = cvy_even_piece(cvy_ceil_div(columns, panel), CVY_GEMV_PANELS, 1);
    cvy_gemv_job job = {.x = x, .offsets = w->offsets, .k = cvy_chunk_steps(&walk->chunk)};
    if (walk->steps_done == 0)
        memset(w->sums, 0, (size_t)s->sums.count * sizeof(float));
    for (int64_t first = 0; first < columns; first += panel) {
        job.panels[job.panel_count++] =
            (cvy_gemv_panel){(const float *)w->args->packed + panel_weights(s, walk, first),
                             w->sums + first, cvy_min(panel, columns - first)};
        if (job.panel_count == together || first + panel >= columns) {
            s->gemv(&job);
            job.panel_count = 0;
        }
    }
}

void cvy_direct_multiply(const cvy_direct_worker *w, const cvy_chunk_walk *walk,
                         const cvy_chunk_walk *next, const float *x)
{
    const cvy_scheme *s = w->s;
    if (s->gemv) {
        multiply_one_pixel(w, walk, x);
        return;
    }
    const int64_t steps = cvy_chunk_steps(&walk->chunk);
    const int64_t most_rounds =
        cvy_ceil_div(n_count(walk), s->method.packing.panel) * cvy_ceil_div(w->m_count, s->mr) *
        (steps / (s->method.packing.lanes ? CVY_LINE_FLOATS : s->tiles->round));
    cvy_tile_job job = {
        .x = x,
        .offsets = w->offsets,
        .steps = steps,
        .weights_n_stride = walk->steps_in_all,
        .sums = first_sums(w, walk),
        .sums_n_stride = s->sums.channel,
        .resumes = walk->steps_done > 0 || s->method.clipped,
        .fetches = w->ahead.count > 0,
        .x_ahead = s->x_ahead,
        .ahead = w->ahead.lines,
        .pace = cvy_min(CVY_WHOLE_LINE, w->ahead.count * CVY_WHOLE_LINE / (most_rounds + 1))};
    if (s->fused && walk->steps_done + steps == walk->steps_in_all) {
        const cvy_epilogue_job epilogue = cvy_block_epilogue(w, &walk->block);
        aim_at_y(&job, &epilogue);
        job.streams = s->streams && (uintptr_t)job.y % CVY_LINE_BYTES == 0;
    }
    if (s->band > 0)
        multiply_by_bands(w, walk, &job);
    else
        multiply_by_panels(w, walk, next, &job);
}
