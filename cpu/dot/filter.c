/* Cuts up a filter, and packs it. */
#include "cpu/dot/filter.h"

#include <assert.h>
#include <stdlib.h>

#include "core/arith.h"
#include "core/integer.h"
#include "cpu/parallel.h"

cvy_phase cvy_dot_axis_phase(const cvy_problem *p, int axis, int64_t r)
{
    if (p->op == CONVOY_OP_TRANSPOSED)
        return cvy_axis_phase(p, axis, r);
    return (cvy_phase){p->out[axis], p->kernel[axis], 0, 1, p->dilation[axis], p->pad[axis]};
}

cvy_dot_phase cvy_dot_phase_at(const cvy_problem *p, const cvy_dot_filter *f, int64_t index)
{
    cvy_dot_phase phase;
    for (int a = CVY_W; a >= CVY_D; a--) {
        phase.r[a] = index % cvy_dot_axis_phases(p, a);
        phase.axis[a] = cvy_dot_axis_phase(p, a, phase.r[a]);
        index /= cvy_dot_axis_phases(p, a);
    }
    const int64_t taps = phase.axis[CVY_W].taps;
    const int64_t rows = phase.axis[CVY_D].taps * phase.axis[CVY_H].taps;
    if (f->form == CVY_DOT_SLIDING) {
        phase.run_steps = phase.row_steps = taps <= 3 ? 3 : CVY_DOT_SLIDING_TAPS;
        phase.steps = cvy_ceil_div(rows, CVY_DOT_SLIDING_LINES) * phase.row_steps;
        return phase;
    }
    if (f->form == CVY_DOT_DENSE) {
        const int64_t terms = (f->joined ? taps : 1) * f->block_in;
        phase.run_steps = cvy_round_up(cvy_ceil_div(terms, f->terms), f->kernel->depth);
        phase.row_steps = (f->joined ? 1 : taps) * phase.run_steps;
    } else {
        phase.run_steps = phase.row_steps = cvy_ceil_div(taps, f->word_taps);
    }
    phase.steps = rows * phase.row_steps;
    return phase;
}

static int64_t most_row_taps(const cvy_problem *p)
{
    return cvy_ceil_div(p->kernel[CVY_W], llabs(cvy_dot_axis_phase(p, CVY_W, 0).tap_step));
}

/* Merging and joining multiply other inputs by zero, which only integers can bear. */
static void group_channels(const cvy_problem *p, cvy_dot_filter *f)
{
    const cvy_dot_kernel *kernel = f->kernel;
    const bool integers = kernel->operands != CVY_DOT_BF16;
    const int64_t merged = integers ? cvy_clamp(kernel->lanes / p->out_channels, 1, p->groups) : 1;
    f->block_in = merged * p->in_channels;
    f->block_out = merged * p->out_channels;
    const int64_t run = (int64_t)f->terms * kernel->depth;
    const bool aligned = f->block_out % kernel->lanes == 0 && (integers || f->block_in % run == 0);
    const int64_t blocks =
        aligned ? cvy_clamp(CVY_DOT_PANEL / f->block_out, 1, cvy_ceil_div(p->groups, merged)) : 1;
    f->set_in = blocks * f->block_in;
    f->set_out = blocks * f->block_out;
    f->joined = integers && blocks == 1 && f->block_in % run != 0 && most_row_taps(p) > 1 &&
                cvy_dot_axis_phase(p, CVY_W, 0).dilation == 1;
}

/* The widest that fits a tile and wastes no lanes, if sums are long enough to pay for adding them.
 */
static int choose_span(const cvy_problem *p, const cvy_dot_filter *f)
{
    enum { LEAST_SPANS = 6 };
    const cvy_dot_kernel *kernel = f->kernel;
    const int64_t words = f->block_in / f->terms * cvy_volume(p->kernel) / f->phases;
    for (int span = kernel->most_span; span > 1; span /= 2)
        if (f->block_out * span <= (int64_t)kernel->vectors * kernel->lanes &&
            f->block_in % ((int64_t)span * f->terms) == 0 && words >= (int64_t)LEAST_SPANS * span)
            return span;
    return 1;
}

cvy_dot_filter cvy_dot_filter_of(const cvy_problem *p, const cvy_dot_kernel *kernel,
                                 cvy_dot_form form)
{
    assert(kernel || form != CVY_DOT_DENSE); /* only a pooling has no kernel */
    cvy_dot_filter f = {.kernel = kernel, .form = form, .span = 1, .phases = 1};
    f.terms = kernel ? cvy_dot_terms(kernel->operands) : 1;
    f.word_taps = (int)cvy_min(f.terms, most_row_taps(p));
    if (form == CVY_DOT_DENSE)
        group_channels(p, &f);
    else
        f.block_in = f.block_out = f.set_in = f.set_out = cvy_min(p->groups, CVY_DOT_PANEL);
    f.sets = cvy_ceil_div(p->groups * p->out_channels, f.set_out);
    f.columns = cvy_round_up(f.set_out, kernel ? kernel->lanes : 1);
    for (int a = 0; a < CVY_AXES; a++)
        f.phases *= cvy_dot_axis_phases(p, a);
    if (form == CVY_DOT_DENSE)
        f.span = choose_span(p, &f);
    for (int64_t i = 0; i < f.phases; i++)
        f.steps += cvy_dot_phase_at(p, &f, i).steps;
    return f;
}

cvy_dot_slice cvy_dot_slice_at(const cvy_dot_filter *f, int64_t column, int64_t outputs)
{
    const int lanes = f->kernel->lanes;
    const int64_t block = column < f->block_out ? 0 : column / f->block_out;
    const int64_t end = cvy_min(outputs, (block + 1) * f->block_out);
    const int width = (int)cvy_min(end - column, (int64_t)f->kernel->vectors * lanes);
    return (cvy_dot_slice){f->form == CVY_DOT_DENSE ? block * f->block_in : column, width,
                           cvy_parts(width, lanes)};
}

uint64_t cvy_dot_weight_format(const cvy_problem *p, const cvy_dot_filter *f)
{
    const cvy_dot_kernel *k = f->kernel;
    if (!k)
        return 0;
    const int64_t words[] = {f->form, k->operands,           k->lanes, k->vectors, k->depth,
                             f->span, p->quantization.w_zero};
    return cvy_weight_format(p, "cpu.dot", words, CVY_COUNT(words));
}

typedef struct {
    const cvy_problem *p;
    const cvy_dot_filter *f;
    const void *w;
    char *packed;
    int64_t panels; /* of a set */
    int span_shift; /* from a term to its span of bytes */
} packing;

/* Writes the weight at `index` as one term of a column whose spans are `pitch` bytes apart.
 * Gives its value, if that is an integer. */
static inline int32_t pack_term(const packing *k, int64_t index, char *column, int64_t pitch,
                                int64_t term)
{
    const cvy_dot_operands operands = k->f->kernel->operands;
    const int32_t value = operands == CVY_DOT_BF16 ? ((const uint16_t *)k->w)[index]
                                                   : cvy_load_integer(k->w, k->p->w_dtype, index) -
                                                         k->p->quantization.w_zero;
    const int shift = k->span_shift;
    if (operands == CVY_DOT_BYTES)
        column[(term >> shift) * pitch + (term & ((1 << shift) - 1))] = (char)value;
    else
        ((uint16_t *)(column + (term >> 1) * pitch))[term & 1] = (uint16_t)value;
    return operands == CVY_DOT_BF16 ? 0 : value;
}

/* Where tap t of a row starts among a phase's terms. */
static int64_t first_term(const cvy_dot_filter *f, const cvy_dot_phase *phase, int64_t row,
                          int64_t t)
{
    const int64_t row_terms = phase->row_steps * f->terms;
    if (f->form == CVY_DOT_SLIDING)
        return row / CVY_DOT_SLIDING_LINES * row_terms + t * f->terms + row % CVY_DOT_SLIDING_LINES;
    if (f->form == CVY_DOT_DEPTHWISE)
        return row * row_terms + t / f->word_taps * f->terms + f->word_taps - 1 - t % f->word_taps;
    return row * row_terms + t * (f->joined ? f->block_in : phase->run_steps * f->terms);
}

/* One phase of one output channel. Gives the sum of its weights. */
static int32_t pack_column(const packing *given, const cvy_dot_phase *phase, int64_t output,
                           char *column, int64_t pitch)
{
    const packing k = *given;
    const cvy_problem *p = k.p;
    const int64_t group = output / p->out_channels, channels = p->in_channels, in = p->w.in;
    const int64_t diagonal = k.f->form == CVY_DOT_DENSE ? group * channels % k.f->block_in : 0;
    int64_t origin = p->w.origin + group * p->w.group + output % p->out_channels * p->w.out;
    int64_t step[CVY_AXES];
    for (int a = 0; a < CVY_AXES; a++) {
        origin += phase->axis[a].first_tap * p->w.axis[a];
        step[a] = phase->axis[a].tap_step * p->w.axis[a];
    }
    int32_t sum = 0;
    for (int64_t d = 0, row = 0; d < phase->axis[CVY_D].taps; d++)
        for (int64_t h = 0; h < phase->axis[CVY_H].taps; h++, row++)
            for (int64_t t = 0; t < phase->axis[CVY_W].taps; t++) {
                const int64_t tap = origin + d * step[CVY_D] + h * step[CVY_H] + t * step[CVY_W];
                const int64_t term = first_term(k.f, phase, row, t) + diagonal;
                for (int64_t c = 0; c < channels; c++)
                    sum += pack_term(&k, tap + c * in, column, pitch, term + c);
            }
    return sum;
}

static void pack_panel(void *argument, int64_t task, int worker)
{
    (void)worker;
    const packing *k = argument;
    const cvy_dot_filter *f = k->f;
    const int64_t set = task / k->panels, first = task % k->panels * CVY_DOT_PANEL;
    const int64_t columns = cvy_min(CVY_DOT_PANEL, f->columns - first);
    const int64_t outputs =
        cvy_min(f->set_out, k->p->groups * k->p->out_channels - set * f->set_out);
    memset(k->packed + cvy_dot_slice_offset(f, set, first), 0,
           (size_t)(columns * f->steps * CVY_DOT_WORD));
    for (int64_t i = 0, first_step = 0; i < f->phases; i++) {
        const cvy_dot_phase phase = cvy_dot_phase_at(k->p, f, i);
        int32_t *sums = (int32_t *)(k->packed + cvy_dot_sums_offset(f, i, set));
        memset(sums + first, 0, (size_t)columns * sizeof *sums);
        for (int64_t c = first; c < cvy_min(outputs, first + CVY_DOT_PANEL);) {
            const cvy_dot_slice slice = cvy_dot_slice_at(f, c, outputs);
            const int64_t pitch = (int64_t)slice.vectors * f->kernel->lanes * CVY_DOT_WORD;
            char *words = k->packed + cvy_dot_slice_offset(f, set, c) + first_step * pitch;
            for (int j = 0; j < slice.width; j++, c++, words += (int64_t)f->span * CVY_DOT_WORD)
                sums[c] = pack_column(k, &phase, set * f->set_out + c, words, f->span * pitch);
        }
        first_step += phase.steps;
    }
}

void cvy_dot_pack(const cvy_problem *p, const cvy_dot_filter *f, const cvy_pool *pool, int workers,
                  const void *w, void *packed)
{
    packing k = {p,
                 f,
                 w,
                 packed,
                 cvy_ceil_div(f->columns, CVY_DOT_PANEL),
                 __builtin_ctz(f->span * CVY_DOT_WORD)};
    cvy_parallel_for(pool, workers, f->sets * k.panels, pack_panel, &k);
}
