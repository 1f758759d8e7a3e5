/* Adds up the columns' elements that fall on each output. Compiled once for each instruction set.
 */
#include "cpu/col2im/col2im.h"
#include "cpu/simd/lanes.h"
#include "cpu/window/transfer.h"

/* Taps first, first + stride, ... of an output read inputs `input`, `input` - 1, ... of the box. */
typedef struct {
    int64_t first, count, input;
} taps;

/* Some of them may lie outside the box. */
static taps taps_of(const cvy_problem *p, const cvy_image_box *in, int a, int64_t output)
{
    const int64_t position = output + p->pad[a], stride = p->stride[a];
    const int64_t input = position / stride - (position % stride < 0);
    const int64_t first = position - input * stride;
    return (taps){first, cvy_steps(p->kernel[a] - first, stride), input - in->axis[a].first};
}

static taps taps_inside(const cvy_problem *p, const cvy_image_box *in, int a, int64_t output)
{
    const taps all = taps_of(p, in, a, output);
    const int64_t skipped = cvy_max(all.input - in->axis[a].count + 1, 0);
    return (taps){all.first + skipped * p->stride[a], cvy_min(all.count, all.input + 1) - skipped,
                  all.input - skipped};
}

/* The rows of the columns that one row of outputs reads, at the first tap along W. */
static int list_rows(const cvy_problem *p, const cvy_patch *columns, taps d, taps h, int64_t *rows)
{
    int count = 0;
    for (int64_t i = 0; i < d.count; i++) {
        for (int64_t j = 0; j < h.count; j++) {
            const int64_t tap = (d.first + i * p->stride[CVY_D]) * p->kernel[CVY_H] + h.first +
                                j * p->stride[CVY_H];
            rows[count++] = tap * p->kernel[CVY_W] * columns->channel +
                            (d.input - i) * columns->axis[CVY_D] +
                            (h.input - j) * columns->axis[CVY_H];
        }
    }
    return count;
}

/* One row of one channel. */
typedef struct {
    const float *columns;
    const int64_t *rows;
    int row_count;
    int64_t tap_step, inputs; /* from one column to the next; the length of a row */
    int64_t stride;
} row_source;

/* A vector of one phase's outputs, from its output q on. */
CVY_INLINE vec sum_phase(const row_source *s, taps w, int64_t q)
{
    vec sum = vec_zero();
    for (int64_t j = 0; j < w.count; j++) {
        const int64_t input = w.input + q - j;
        const vec_mask inside = vec_lanes_inside(input, s->inputs);
        const float *from = s->columns + (w.first + j * s->stride) * s->tap_step + input;
        for (int r = 0; r < s->row_count; r++)
            sum += vec_load_masked(from + s->rows[r], inside);
    }
    return sum;
}

/* Phases count from the tile's first output. */
static void gather_row(const row_source *s, const taps *phases, int64_t outputs, float *to)
{
    const int64_t stride = s->stride;
    for (int64_t q = 0, first = 0; first < outputs; q += VEC_LANES, first += stride * VEC_LANES) {
        if (stride == 2) {
            const vec even = sum_phase(s, phases[0], q), odd = sum_phase(s, phases[1], q);
            vec_store_part(to + first, vec_zip_low(even, odd), vec_count(outputs - first));
            vec_store_part(to + first + VEC_LANES, vec_zip_high(even, odd),
                           vec_count(outputs - first - VEC_LANES));
            continue;
        }
        for (int64_t r = 0; r < stride; r++) {
            const vec sums = sum_phase(s, phases[r], q);
            if (stride == 1)
                vec_store_part(to + first, sums, vec_count(outputs - first));
            else
                for (int64_t i = 0, o = first + r; i < VEC_LANES && o < outputs; i++, o += stride)
                    to[o] = sums[i];
        }
    }
}

static void gather(const cvy_problem *p, const cvy_image_box *in, const cvy_patch *columns,
                   const cvy_image_box *tile, const cvy_patch *sums)
{
    taps phases[CVY_MOST_COLUMNS];
    int64_t rows[CVY_MOST_COLUMNS];
    row_source s = {.rows = rows,
                    .tap_step = columns->channel,
                    .inputs = in->axis[CVY_W].count,
                    .stride = p->stride[CVY_W]};
    for (int64_t r = 0; r < s.stride; r++)
        phases[r] = taps_of(p, in, CVY_W, tile->axis[CVY_W].first + r);
    for (int64_t d = 0; d < tile->axis[CVY_D].count; d++) {
        const taps planes = taps_inside(p, in, CVY_D, tile->axis[CVY_D].first + d);
        for (int64_t h = 0; h < tile->axis[CVY_H].count; h++) {
            s.row_count = list_rows(p, columns, planes,
                                    taps_inside(p, in, CVY_H, tile->axis[CVY_H].first + h), rows);
            float *to = sums->data + d * sums->axis[CVY_D] + h * sums->axis[CVY_H];
            for (int64_t k = 0; k < p->out_channels; k++) {
                s.columns = columns->data + k * cvy_volume(p->kernel) * columns->channel;
                gather_row(&s, phases, tile->axis[CVY_W].count, to + k * sums->channel);
            }
        }
    }
}

const cvy_col2im_kernel CVY_ISA_NAME(cvy_col2im) = {gather, cvy_box_epilogue};
