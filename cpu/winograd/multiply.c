/* Walks a block's positions, and cuts each one's sum over pieces and channels into products. */
#include <string.h>

#include "core/arith.h"
#include "cpu/winograd/state.h"

/* Each product is held back until the next is known, whose operands it then prefetches. */
typedef struct queue {
    const cvy_product_kernel *kernel;
    cvy_line_product held; /* none while .inputs is NULL */
    /* The wanted lines are spread evenly over the lines of weights. */
    const cvy_line_list *wanted;
    double due, pace;
} queue;

static void release(queue *q, const float *next_inputs, const float *next_weights, int lines)
{
    q->held.next_inputs = next_inputs;
    q->held.next_weights = next_weights;
    q->held.next_weight_lines = lines;
    if (!q->held.inputs)
        return;
    if (q->wanted->count > 0) {
        q->due += q->pace * (q->held.pieces * q->held.depth * q->held.lines);
        q->held.wanted = q->held.wanted_end;
        q->held.wanted_end = q->wanted->lines + cvy_min((int64_t)q->due, q->wanted->count);
    }
    q->kernel->multiply(&q->held);
}

/* One phase of some columns, part of the way through its weights. */
typedef struct {
    const cvy_cell_block *block;
    const cvy_columns *columns;
    queue *queue;
    const float *weights, *inputs; /* of the phase's first panel; of this position */
    float *sums;                   /* of this position */
    int64_t rows, row;             /* of weights in a panel: all, and those done */
    bool add;
} walk;

/* Multiplies a run of the inputs, from that line on, by every panel. */
static void multiply_run(walk *w, int64_t in_line, int pieces, int depth)
{
    cvy_line_product *p = &w->queue->held;
    const int64_t panel = w->block->winograd->tiling.panel;
    const float *inputs = w->inputs + in_line * p->line_stride;
    for (int64_t line = 0; line < w->columns->lines; line += panel) {
        const int lines = (int)cvy_min(panel, w->columns->lines - line);
        const float *weights =
            w->weights + ((w->columns->first_line + line) * w->rows + w->row * lines) * CVY_LINE;
        release(w->queue, inputs, weights, pieces * depth * lines);
        p->inputs = inputs;
        p->weights = weights;
        p->sums = w->sums + line * p->line_stride;
        p->lines = lines;
        p->pieces = pieces;
        p->depth = depth;
        p->add = w->add;
    }
    w->row += (int64_t)pieces * depth;
    w->add = true;
}

/* Cuts neighbouring pieces into runs. */
static void multiply_pieces(walk *w, int first, int count)
{
    const cvy_winograd_tiling *t = &w->block->winograd->tiling;
    for (int piece = first; piece < first + count; piece += t->run_pieces)
        for (int64_t c = 0; c < t->depth; c += t->run_depth)
            multiply_run(w, piece * t->in_lines + c / CVY_LINE,
                         (int)cvy_min(t->run_pieces, first + count - piece),
                         (int)cvy_min(t->run_depth, t->depth - c));
}

static void multiply_position(walk *w, const int live[CVY_AXES])
{
    const cvy_winograd *winograd = w->block->winograd;
    const int along_h = winograd->tiling.axis[CVY_H].pieces;
    const int along_w = winograd->tiling.axis[CVY_W].pieces;
    w->add = false;
    if (live[CVY_H] == along_h && live[CVY_W] == along_w)
        multiply_pieces(w, 0, live[CVY_D] * along_h * along_w);
    else
        for (int d = 0; d < live[CVY_D]; d++)
            for (int h = 0; h < live[CVY_H]; h++)
                multiply_pieces(w, (d * along_h + h) * along_w, live[CVY_W]);
    if (!w->add)
        memset(w->sums, 0, w->columns->lines * winograd->scratch.line_stride * sizeof(float));
}

static void multiply_phase(const cvy_cell_block *block, const cvy_columns *columns, int64_t first,
                           int64_t end, queue *q)
{
    const cvy_winograd_tiling *t = &block->winograd->tiling;
    const cvy_scratch_layout *scratch = &block->winograd->scratch;
    walk w = {.block = block,
              .columns = columns,
              .queue = q,
              .weights = (const float *)block->args->packed +
                         cvy_phase_weights(t, block->group, columns->phase),
              .inputs = block->inputs,
              .sums = block->sums + columns->phase[CVY_W] * t->positions * scratch->sum_stride,
              .rows = t->depth};
    int live[CVY_AXES][CVY_MAX_POINTS];
    for (int a = 0; a < CVY_AXES; a++) {
        w.rows *= cvy_axis_products(&t->axis[a], columns->phase[a]);
        for (int point = 0; point < t->axis[a].points; point++)
            live[a][point] = cvy_live_pieces(&t->axis[a], columns->phase[a], point);
    }
    int64_t position = 0;
    for (int d = 0; d < t->axis[CVY_D].points; d++)
        for (int h = 0; h < t->axis[CVY_H].points; h++)
            for (int i = 0; i < t->axis[CVY_W].points && position < end; i++, position++) {
                if (position < first)
                    w.row += t->depth * live[CVY_D][d] * live[CVY_H][h] * live[CVY_W][i];
                else
                    multiply_position(&w, (int[]){live[CVY_D][d], live[CVY_H][h], live[CVY_W][i]});
                w.inputs += scratch->input_stride;
                w.sums += scratch->sum_stride;
            }
}

/* None where the columns' phase has no taps. */
static int64_t count_weight_lines(const cvy_winograd_tiling *t, const cvy_columns *columns)
{
    return cvy_axis_products(&t->axis[CVY_D], columns->phase[CVY_D]) *
           cvy_axis_products(&t->axis[CVY_H], columns->phase[CVY_H]) *
           cvy_products_before(&t->axis[CVY_W], t->axis[CVY_W].phases) * t->depth * columns->lines;
}

void cvy_winograd_multiply(const cvy_cell_block *block, const cvy_columns *columns, int64_t first,
                           int64_t end)
{
    const cvy_winograd_tiling *t = &block->winograd->tiling;
    const cvy_line_list wanted = cvy_winograd_list_outputs(block, columns);
    queue q = {.kernel = block->winograd->product,
               .held = {.line_stride = block->winograd->scratch.line_stride,
                        .tiles = (int)(block->even_cells * t->cell_tiles),
                        .wanted = wanted.lines,
                        .wanted_end = wanted.lines},
               .wanted = &wanted};
    if (wanted.count > 0)
        q.pace = (double)wanted.count / (double)cvy_max(count_weight_lines(t, columns), 1);
    cvy_columns phase = *columns;
    for (int i = 0; i < t->axis[CVY_W].phases; i++) {
        phase.phase[CVY_W] = i;
        multiply_phase(block, &phase, first, end, &q);
    }
    release(&q, block->inputs, q.held.weights, 0);
}
