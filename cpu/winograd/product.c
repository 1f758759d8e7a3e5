/* The matrix product at one position: broadcast transformed inputs times vectors of weights. */
#include "cpu/simd/lanes.h"
#include "cpu/winograd/kernels.h"

enum {
    LINE_VECTORS = CVY_LINE / VEC_LANES,
    WIDEST_VECTORS = VEC_REGISTERS / 8,
    WIDEST_LINES = WIDEST_VECTORS > LINE_VECTORS ? WIDEST_VECTORS / LINE_VECTORS : 1,
    ACCUMULATORS = VEC_REGISTERS * 3 / 4,
    MOST_ROWS = 12
};

/* Groups of equally many tiles, and where the prefetches of weights have got to. */
typedef struct pass {
    const cvy_line_product *product;
    int tile, lane, groups;
    const char *weights_ahead;
    int64_t weights_step;
    const char *const *wanted;
} pass;

CVY_INLINE int panel_width(int vectors)
{
    return vectors > LINE_VECTORS ? vectors * VEC_LANES : CVY_LINE;
}

/* Kept apart from other state, or clang leaves it in memory. */
typedef vec tile_sums[MOST_ROWS][WIDEST_VECTORS];

/* Where a group of tiles has got to in its operands. */
typedef struct group {
    const float *inputs, *weights;
    const char *weights_ahead;
    int64_t weights_step;
    const char *const *wanted;
} group;

/* The groups share the fetching of the next weights, so each fetches at most half as many rows as
 * it uses, unless it is alone. */
CVY_INLINE void prefetch_weights(group *g, int width)
{
    const int row_bytes = width * (int)sizeof(float);
    CVY_UNROLL
    for (int i = 0; i < 2 * row_bytes; i += CVY_LINE_BYTES)
        vec_prefetch_l2(g->weights_ahead + i);
    if (__builtin_expect(g->weights_step > 2 * row_bytes, 0)) {
        CVY_UNROLL
        for (int i = 2 * row_bytes; i < CVY_DEPTH_STEP * row_bytes; i += CVY_LINE_BYTES)
            vec_prefetch_l2(g->weights_ahead + i);
    }
    g->weights_ahead += g->weights_step;
}

CVY_INLINE void multiply_steps(tile_sums sum, group *g, int rows, int vectors)
{
    const int width = panel_width(vectors);
    prefetch_weights(g, width);
    CVY_UNROLL
    for (int c = 0; c < CVY_DEPTH_STEP; c++) {
        const float *w = g->weights + c * width;
        CVY_UNROLL
        for (int r = 0; r < rows; r++) {
            const vec x = vec_splat(g->inputs[r * CVY_LINE + c]);
            CVY_UNROLL
            for (int v = 0; v < vectors; v++) {
                const vec weight = vec_load(w + v * VEC_LANES);
                /* Used once, a broadcast can be part of its multiply-add. */
                sum[r][v] = vectors == 1 ? vec_fma(x, weight, sum[r][v])
                                         : vec_accumulate(sum[r][v], x, weight);
            }
        }
    }
    g->weights += CVY_DEPTH_STEP * width;
}

CVY_INLINE void prefetch_rows(const float *lines, int rows)
{
    CVY_OPAQUE(lines); /* or each row's address is kept on the stack */
    CVY_UNROLL
    for (int r = 0; r < rows; r++)
        vec_prefetch(lines + r * CVY_LINE);
}

CVY_INLINE void prefetch_wanted(group *g, const cvy_line_product *p)
{
    if (g->wanted >= p->wanted_end)
        return;
    CVY_UNROLL
    for (int i = 0; i < CVY_FETCH_BURST; i++)
        vec_prefetch_l2(g->wanted[i]);
    g->wanted += CVY_FETCH_BURST;
}

CVY_INLINE void multiply_piece(tile_sums sum, group *g, int rows, int vectors,
                               const cvy_line_product *p, int64_t to_ahead)
{
    const float *line = g->inputs;
    int left = p->depth;
    do {
        const float *const end = line + (left < CVY_LINE ? left : CVY_LINE);
        prefetch_rows(line + to_ahead, rows);
        prefetch_wanted(g, p);
        do {
            multiply_steps(sum, g, rows, vectors);
            g->inputs += CVY_DEPTH_STEP;
            CVY_OPAQUE(g->inputs); /* or the trips are counted, at a cost to each line */
        } while (g->inputs < end);
        g->inputs = line += p->line_stride;
        left -= CVY_LINE;
    } while (left > 0);
}

CVY_INLINE float *sum_address(float *sums, int64_t line_stride, int r, int v)
{
    return sums + v / LINE_VECTORS * line_stride + r * CVY_LINE + v % LINE_VECTORS * VEC_LANES;
}

CVY_INLINE void store_sums(tile_sums sum, int rows, int vectors, float *sums,
                           const cvy_line_product *p)
{
    const int64_t line_stride = p->line_stride;
    if (p->add) {
        CVY_UNROLL
        for (int i = 0; i < rows * vectors; i++)
            sum[i / vectors][i % vectors] +=
                vec_load(sum_address(sums, line_stride, i / vectors, i % vectors));
    }
    CVY_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        vec_store(sum_address(sums, line_stride, i / vectors, i % vectors),
                  sum[i / vectors][i % vectors]);
}

CVY_INLINE void multiply_groups(pass *s, int rows, int vectors)
{
    const cvy_line_product *p = s->product;
    const float *inputs = p->inputs + s->tile * CVY_LINE;
    const float *const last = p->inputs + (p->tiles - rows) * CVY_LINE;
    const float *const weights = p->weights + s->lane;
    float *sums = p->sums + s->tile * CVY_LINE + s->lane;
    group g = {
        .weights_ahead = s->weights_ahead, .weights_step = s->weights_step, .wanted = s->wanted};
    tile_sums sum;
    s->tile += s->groups * rows;
    for (int left = s->groups; left > 0; left--) {
        const int64_t to_ahead = inputs < last ? rows * CVY_LINE : p->next_inputs - inputs;
        CVY_UNROLL
        for (int v = 0; v < vectors; v++) {
            CVY_UNROLL
            for (int r = 0; r < rows; r++)
                sum[r][v] = vec_zero();
        }
        g.inputs = inputs;
        g.weights = weights;
        int pieces = p->pieces;
        do
            multiply_piece(sum, &g, rows, vectors, p, to_ahead);
        while (--pieces > 0);
        store_sums(sum, rows, vectors, sums, p);
        inputs += rows * CVY_LINE;
        sums += rows * CVY_LINE;
    }
    s->weights_ahead = g.weights_ahead;
    s->wanted = g.wanted;
}

#define UP_TO_6(X, lines) X(1, lines) X(2, lines) X(3, lines) X(4, lines) X(5, lines) X(6, lines)
#define UP_TO_8(X, lines) UP_TO_6(X, lines) X(7, lines) X(8, lines)
#define UP_TO_12(X, lines) UP_TO_8(X, lines) X(9, lines) X(10, lines) X(11, lines) X(12, lines)
#if VEC_LANES == 16
#define EACH_SHAPE(X) UP_TO_12(X, 1) UP_TO_12(X, 2) UP_TO_8(X, 3) UP_TO_6(X, 4)
#else
#define EACH_SHAPE(X) UP_TO_6(X, 1)
#endif

CVY_INLINE int pass_vectors(int lines)
{
    return lines * LINE_VECTORS < WIDEST_VECTORS ? lines * LINE_VECTORS : WIDEST_VECTORS;
}

#define DEFINE_SHAPE(rows, lines)                                                                  \
    static void multiply_##rows##x##lines(pass *s)                                                 \
    {                                                                                              \
        multiply_groups(s, rows, pass_vectors(lines));                                             \
    }
EACH_SHAPE(DEFINE_SHAPE)

#define LIST_SHAPE(rows, lines) [lines][rows] = multiply_##rows##x##lines,
static void (*const shapes[WIDEST_LINES + 1][MOST_ROWS + 1])(pass *) = {EACH_SHAPE(LIST_SHAPE)};

/* Tiles are split evenly among groups, and the next panel's prefetches among all their steps. */
static void multiply(const cvy_line_product *p)
{
    const unsigned vectors = pass_vectors(p->lines), tiles = p->tiles;
    const unsigned most = ACCUMULATORS / vectors < MOST_ROWS ? ACCUMULATORS / vectors : MOST_ROWS;
    const unsigned groups = (tiles + most - 1) / most, rows = tiles / groups;
    const unsigned steps = groups * p->pieces * p->depth / CVY_DEPTH_STEP;
    const unsigned step = (p->next_weight_lines * CVY_LINE_BYTES + steps - 1) / steps;
    for (int lane = 0; lane < p->lines * CVY_LINE; lane += vectors * VEC_LANES) {
        pass s = {.product = p,
                  .lane = lane,
                  .groups = tiles % groups,
                  .weights_ahead = (const char *)p->next_weights,
                  .weights_step = step,
                  .wanted = p->wanted};
        if (s.groups > 0)
            shapes[p->lines][rows + 1](&s);
        s.groups = groups - s.groups;
        shapes[p->lines][rows](&s);
    }
}

const cvy_product_kernel CVY_ISA_NAME(cvy_winograd_product) = {WIDEST_LINES, multiply};
