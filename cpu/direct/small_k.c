/* Tiles for short sums, where starting and storing a general tile would take a fifth of the time.
 * The epilogue is chosen once for all tiles. Compiled once for each instruction set. */
#include "cpu/direct/sum.h"

typedef enum { ADDS, ADDS_AND_RECTIFIES, ADDS_AND_CLAMPS, SCALES_AND_CLAMPS } epilogue_kind;

/* A copy of the job, which no store to y can change. */
typedef struct {
    cvy_tile_job job;
    int64_t bias_mask; /* of a column, so that one panel of absent biases serves for all */
    int64_t y_ahead;
} small_k_job;

CVY_INLINE vec apply_epilogue(tile_shape t, epilogue_kind e, const small_k_job *b, int64_t column,
                              int j, vec sum)
{
    const vec bias = b_operand(t, b->job.bias + (column & b->bias_mask), j);
    const vec v = e == SCALES_AND_CLAMPS
                      ? vec_fma(sum, b_operand(t, b->job.scale + column, j), bias)
                      : sum + bias;
    if (e == ADDS)
        return v;
    return e == ADDS_AND_RECTIFIES ? vec_at_least(v, vec_zero())
                                   : vec_clamp(v, b->job.activation.low, b->job.activation.high);
}

CVY_INLINE void multiply_tile(tile_shape t, epilogue_kind e, const small_k_job *b, tile_place at)
{
    const cvy_tile_job *job = &b->job;
    tile sums;
    cursor c = begin_sum(t, job, at);
    clear_tile(t, sums);
    const int32_t *end = c.at + (job->steps & -ROUND);
    CVY_OPAQUE(end); /* or each round computes it */
    do
        add_round(t, sums, &c);
    while (c.at != end);
    add_rest(t, job, sums, &c, full_columns(t));
    const int64_t stride = t.along_pixels ? job->y_n_stride : VEC_LANES;
    EACH (s, t.mr) {
        float *const y = (float *)job->y + column_offset(t, at, 0, stride) + at.m_rows[s].y;
        EACH (u, t.nr) {
            if (!t.along_pixels && u % VECTORS_IN_LINE == 0)
                vec_prefetch(y + u * stride + b->y_ahead);
            vec_store(y + u * stride, apply_epilogue(t, e, b, at.column, u, sums[s][u]));
        }
    }
}

/* The inner loop follows y's contiguous axis. */
CVY_INLINE void multiply_tiles_as(tile_shape t, epilogue_kind e, const small_k_job *b,
                                  const cvy_m_row *m_rows, const cvy_m_row *end)
{
    const int64_t n_first = b->job.n_first, n_end = b->job.n_end;
    if (t.along_pixels)
        for (int64_t column = n_first; column < n_end; column += full_columns(t))
            for (const cvy_m_row *first = m_rows; first != end; first += t.mr)
                multiply_tile(t, e, b, (tile_place){first, column});
    else
        for (const cvy_m_row *first = m_rows; first != end; first += t.mr)
            for (int64_t column = n_first; column < n_end; column += full_columns(t))
                multiply_tile(t, e, b, (tile_place){first, column});
}

CVY_INLINE void multiply_tiles(tile_shape t, const cvy_tile_job *job, const cvy_m_row *m_rows,
                               int64_t tiles)
{
    float absent[CVY_MAX_NR * VEC_LANES];
    small_k_job b = {*job, -1, t.mr * (m_rows[1].y - m_rows[0].y)};
    if (!job->bias) {
        for (int i = 0; i < full_columns(t); i++)
            absent[i] = no_bias();
        b.job.bias = absent;
        b.bias_mask = 0;
    }
    const cvy_m_row *const end = m_rows + tiles * t.mr;
    if (job->scale)
        multiply_tiles_as(t, SCALES_AND_CLAMPS, &b, m_rows, end);
    else if (job->activation.act == CONVOY_ACT_NONE)
        multiply_tiles_as(t, ADDS, &b, m_rows, end);
    else if (job->activation.act == CONVOY_ACT_RELU)
        multiply_tiles_as(t, ADDS_AND_RECTIFIES, &b, m_rows, end);
    else
        multiply_tiles_as(t, ADDS_AND_CLAMPS, &b, m_rows, end);
}

#define HAS_KERNEL(p, u) ((u) <= MOST_NR(p) && (!(p) || (u) == MOST_NR(p) || (u) == MOST_NR(p) - 2))
#define DEFINE_KERNEL(p, u)                                                                        \
    static void small_k_##p##_##u(cvy_tile_job *job, const cvy_m_row *m_rows, int64_t n)           \
    {                                                                                              \
        if (HAS_KERNEL(p, u))                                                                      \
            multiply_tiles((tile_shape){p, MOST_MR(u), u}, job, m_rows, n);                        \
    }
#define LIST_KERNEL(p, u) [p][(u)-1] = HAS_KERNEL(p, u) ? small_k_##p##_##u : NULL,
/* clang-format off */
#define FOR_PANELS(X) X(0, 1) X(0, 2) X(0, 3) X(0, 4) X(1, 4) X(1, 6) X(1, 8)
/* clang-format on */

FOR_PANELS(DEFINE_KERNEL)

const cvy_small_k_set CVY_ISA_NAME(cvy_small_k_tiles) = {{FOR_PANELS(LIST_KERNEL)}};
