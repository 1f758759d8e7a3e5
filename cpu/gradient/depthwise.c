/* The weight gradient of depthwise layers and narrow groups. Each lane has a walked channel of its
 * own, and meets its group's field channels one after another. Compiled once for each instruction
 * set. */
#include "cpu/gradient/offsets.h"
#include "cpu/simd/lanes.h"

enum {
    LINE = CVY_GRADIENT_LINE,
    MOST_TAPS = 9, /* a pointer for each */
    MOST_SLIDING = VEC_REGISTERS / 2,
    PIXELS = 4, /* that a sliding window meets at once */
    SLIDING_FETCHES = 3 * PIXELS,
};

/* One vector of channels. sums[tap] += the sum over p of field[tap][p] * walked[p] */
typedef struct {
    const float *field, *walked;
    float *sums;
    int64_t pixels;
    int64_t tap[MOST_TAPS]; /* offsets, as for each pixel: these two are not for a sliding window */
    const int32_t *offsets;
    const char *const *fetch;
    int64_t fetches;
} run;

CVY_INLINE void add_sums(float *sums, const vec *sum, int taps)
{
    CVY_UNROLL
    for (int tap = 0; tap < taps; tap++)
        vec_store(sums + tap * LINE, vec_load(sums + tap * LINE) + sum[tap]);
}

CVY_INLINE void add_pixel(vec *sum, const float *const *field, int64_t offset, const float *walked,
                          int taps)
{
    const vec b = vec_load(walked);
    CVY_UNROLL
    for (int tap = 0; tap < taps; tap++)
        sum[tap] = vec_fma(vec_load(field[tap] + offset), b, sum[tap]);
}

CVY_INLINE void multiply_taps(const run *r, int taps)
{
    vec sum[MOST_TAPS] = {0};
    const float *field[MOST_TAPS], *walked = r->walked;
    const int32_t *offset = r->offsets, *const end = offset + r->pixels;
    CVY_UNROLL
    for (int tap = 0; tap < taps; tap++)
        field[tap] = r->field + r->tap[tap];
    const int64_t each = cvy_parts((int)r->fetches, (int)r->pixels);
    for (const char *const *fetch = r->fetch, *const *last = fetch + r->fetches; fetch < last;
         offset++, walked += LINE) {
        for (const char *const *stop = fetch + cvy_min(each, last - fetch); fetch < stop; fetch++)
            vec_prefetch_l2(*fetch);
        add_pixel(sum, field, *offset, walked, taps);
    }
    for (; offset < end; offset++, walked += LINE)
        add_pixel(sum, field, *offset, walked, taps);
    add_sums(r->sums, sum, taps);
}

CVY_INLINE void slide_over(vec *sum, const float *field, const float *walked, int taps, int pixels)
{
    vec b[PIXELS];
    CVY_UNROLL
    for (int p = 0; p < pixels; p++)
        b[p] = vec_load(walked + p * LINE);
    CVY_UNROLL
    for (int i = 0; i < taps + pixels - 1; i++) {
        const vec a = vec_in_register(vec_load(field + i * LINE));
        CVY_UNROLL
        for (int p = 0; p < pixels; p++)
            if (i - p >= 0 && i - p < taps)
                sum[i - p] = vec_fma(a, b[p], sum[i - p]);
    }
}

CVY_INLINE void multiply_sliding(const run *r, int taps)
{
    vec sum[MOST_SLIDING] = {0};
    const float *field = r->field, *walked = r->walked;
    const char *const *fetch = r->fetch, *const *const last = fetch + r->fetches;
    int64_t left = r->pixels;
    for (; left >= PIXELS; left -= PIXELS, field += PIXELS * LINE, walked += PIXELS * LINE) {
        for (int i = 0; i < SLIDING_FETCHES && fetch < last; i++)
            vec_prefetch_l2(*fetch++);
        slide_over(sum, field, walked, taps, PIXELS);
    }
    for (; left > 0; left--, field += LINE, walked += LINE)
        slide_over(sum, field, walked, taps, 1);
    add_sums(r->sums, sum, taps);
}

#define KERNELS(taps)                                                                              \
    static void taps_##taps(const run *r)                                                          \
    {                                                                                              \
        if ((taps) <= MOST_TAPS)                                                                   \
            multiply_taps(r, taps);                                                                \
    }                                                                                              \
    static void sliding_##taps(const run *r)                                                       \
    {                                                                                              \
        if ((taps) <= MOST_SLIDING)                                                                \
            multiply_sliding(r, taps);                                                             \
    }
#define NAMES(taps) {taps_##taps, sliding_##taps},
#define ALL(each)                                                                                  \
    each(1) each(2) each(3) each(4) each(5) each(6) each(7) each(8) each(9) each(10) each(11)      \
        each(12) each(13) each(14) each(15) each(16)

ALL(KERNELS)
static void (*const kernels[][2])(const run *) = {ALL(NAMES)};

/* A line of channels of a block, staged. */
typedef struct {
    cvy_dw_work *task;
    const cvy_pixel_box *block;
    cvy_pixel_box box; /* of the field */
    cvy_field_steps steps;
    const float *field, *walked;
    const int32_t *offsets;
    float *sums;
    double fetch_rate; /* for each product of a tap and a pixel */
} staged;

static void run_line(const staged *b, run r, int64_t taps, bool slides)
{
    cvy_fetch_list *list = &b->task->fetch;
    const int64_t room = slides ? r.pixels / PIXELS * SLIDING_FETCHES : list->count;
    const int64_t wanted = (int64_t)(b->fetch_rate * (double)(taps * r.pixels)) + 1;
    r.fetch = list->lines + list->next;
    r.fetches = cvy_min(cvy_min(wanted, room), list->count - list->next);
    list->next += r.fetches;
    for (int lane = 0; lane < LINE; lane += VEC_LANES, r.fetches = 0) {
        kernels[taps - 1][slides](&r);
        r.field += VEC_LANES;
        r.walked += VEC_LANES;
        r.sums += VEC_LANES;
    }
}

static void multiply_by_offsets(const staged *b)
{
    const cvy_dw_work *t = b->task;
    const int64_t taps = cvy_volume(t->taps), pixels = cvy_box_pixels(b->block);
    const int64_t together = cvy_even_piece(taps, MOST_TAPS, 1);
    const int64_t depth = cvy_even_piece(pixels, t->scheme->depth, 1);
    run r = {.field = b->field};
    int64_t at[CVY_AXES] = {0};
    for (int64_t first = 0; first < taps; first += together) {
        const int64_t count = cvy_min(together, taps - first);
        for (int64_t i = 0; i < count; i++) {
            r.tap[i] = at[CVY_D] * b->steps.tap[CVY_D] + at[CVY_H] * b->steps.tap[CVY_H] +
                       at[CVY_W] * b->steps.tap[CVY_W];
            for (int a = CVY_W; a >= CVY_D && ++at[a] == t->taps[a]; a--)
                at[a] = 0;
        }
        r.sums = b->sums + first * LINE;
        for (int64_t done = 0; done < pixels; done += depth) {
            r.walked = b->walked + done * LINE;
            r.offsets = b->offsets + done;
            r.pixels = cvy_min(depth, pixels - done);
            run_line(b, r, count, false);
        }
    }
}

/* Whether a tap of a walked pixel meets only zero padding along an axis. */
static bool meets_zeros(const staged *b, int a, int64_t pixel, int64_t tap)
{
    const cvy_correlation *c = &b->task->scheme->c;
    const int64_t i = b->box.first[a] + pixel * c->stride[a] + tap * c->dilation[a];
    return c->field.pad_mode == CONVOY_PAD_ZEROS && (i < 0 || i >= c->field.size[a]);
}

static void slide_along_row(const staged *b, int64_t row)
{
    const int64_t *taps = b->task->taps, *size = b->block->size;
    const int64_t together = cvy_even_piece(taps[CVY_W], MOST_SLIDING, 1);
    const int64_t h = row % size[CVY_H], d = row / size[CVY_H] % size[CVY_D];
    run r = {.walked = b->walked + row * size[CVY_W] * LINE, .pixels = size[CVY_W]};
    for (int64_t td = 0; td < taps[CVY_D]; td++)
        for (int64_t th = 0; th < taps[CVY_H]; th++) {
            if (meets_zeros(b, CVY_D, d, td) || meets_zeros(b, CVY_H, h, th))
                continue;
            for (int64_t tw = 0; tw < taps[CVY_W]; tw += together) {
                r.field = b->field + b->offsets[row * size[CVY_W]] + td * b->steps.tap[CVY_D] +
                          th * b->steps.tap[CVY_H] + tw * LINE;
                r.sums = b->sums + ((td * taps[CVY_H] + th) * taps[CVY_W] + tw) * LINE;
                run_line(b, r, cvy_min(together, taps[CVY_W] - tw), true);
            }
        }
}

/* Gives each lane the row-th channel of its group. Lanes past the last channel repeat it. */
static void deal_channels(const staged *b, const cvy_pixel_box *walked, int64_t row,
                          const float *from, float *to)
{
    const cvy_dw_scheme *s = b->task->scheme;
    const int64_t pixels = cvy_box_pixels(&b->box), pitch = s->field_pitch;
    for (int first = 0; first < LINE; first += VEC_LANES) {
        int32_t index[VEC_LANES];
        for (int i = 0; i < VEC_LANES; i++) {
            const int64_t k = walked->channel + cvy_min(first + i, walked->channels - 1);
            index[i] =
                (int32_t)(k / s->c.walked_channels * s->c.field_channels + row - b->box.channel);
        }
        /* An aligned load where that holds them all. */
        const int32_t base = index[VEC_LANES - 1] / VEC_LANES == index[0] / VEC_LANES
                                 ? index[0] - index[0] % VEC_LANES
                                 : index[0];
        const ivec lanes = vec_load_index(index) - base;
        if (index[VEC_LANES - 1] - base < VEC_LANES)
            for (int64_t p = 0; p < pixels; p++)
                vec_store(to + p * LINE + first,
                          vec_permute(vec_load(from + p * pitch + base), lanes));
        else
            for (int64_t p = 0; p < pixels; p++)
                for (int i = 0; i < VEC_LANES; i++)
                    to[p * LINE + first + i] = from[p * pitch + index[i]];
    }
}

/* The sums are [line][row][tap][16]. */
static void add(cvy_dw_work *t, const cvy_pixel_box *block, bool first)
{
    const cvy_dw_scheme *s = t->scheme;
    const int64_t lines = cvy_lines_of(t->columns), taps = cvy_volume(t->taps);
    const bool dealt = s->c.field_channels * s->c.walked_channels > 1;
    float *field = t->scratch + s->scratch.field, *walked = t->scratch + s->scratch.walked;
    float *spare = t->scratch + s->scratch.spare[0];
    int32_t *offsets = (int32_t *)(t->scratch + s->scratch.offsets);
    staged b = {t,
                block,
                cvy_field_box(t, block),
                .field = dealt ? spare : field,
                .walked = walked,
                .offsets = offsets,
                .sums = t->scratch + s->scratch.sums};
    b.steps = cvy_list_offsets(t, block, &b.box, LINE, offsets);
    b.fetch_rate =
        (double)t->fetch.count / (double)(lines * t->rows * taps * cvy_box_pixels(block));
    if (first)
        memset(b.sums, 0, (size_t)(lines * t->rows * taps * LINE) * sizeof(float));
    for (int64_t line = 0; line < lines; line++) {
        const cvy_pixel_box part = cvy_line_of_box(*block, line);
        b.box = cvy_field_box(t, &part);
        cvy_enter(t->args, CVY_STAGING);
        cvy_stage_pixels(&t->field, &b.box, field, s->field_pitch);
        cvy_stage_pixels(&t->walked, &part, walked, LINE);
        cvy_enter(t->args, CVY_MULTIPLYING);
        for (int64_t row = 0; row < t->rows; row++, b.sums += taps * LINE) {
            if (dealt)
                deal_channels(&b, &part, row, field, spare);
            if (!s->slides)
                multiply_by_offsets(&b);
            for (int64_t i = 0; s->slides && i < cvy_box_pixels(block) / block->size[CVY_W]; i++)
                slide_along_row(&b, i);
        }
    }
}

static void read_unit(cvy_dw_work *t, const cvy_dw_unit *u)
{
    const int64_t taps = cvy_volume(t->taps);
    const float *from =
        t->scratch + t->scheme->scratch.sums + (u->line * t->rows + u->row) * taps * LINE;
    for (int64_t row = 0; row < u->rows; row++)
        for (int64_t tap = 0; tap < taps; tap++, from += LINE)
            memcpy(cvy_unit_at(t, u, row, tap), from, LINE * sizeof(float));
}

const cvy_dw_method_ops CVY_ISA_NAME(cvy_dw_depthwise) = {add, read_unit};
