/* Lays out and fills windows. */
#include "cpu/direct/window.h"

#include <string.h>

#include "core/arith.h"
#include "core/element.h"

cvy_window cvy_window_in_place(const cvy_problem *p, const cvy_part *part)
{
    cvy_window window = {.channel = p->x.channel};
    for (int a = 0; a < CVY_AXES; a++)
        window.axis[a] = (cvy_window_axis){.output = part->stride[a] * p->x.axis[a],
                                           .tap = part->axis[a].dilation * p->x.axis[a],
                                           .strands = 1};
    window.axis[CVY_N].output = p->x.image;
    return window;
}

/* The shortest of the forms that the style allows, with distances counted in inputs. */
static cvy_window_axis split_axis(int64_t outputs, int64_t taps, int64_t stride, int64_t dilation,
                                  cvy_staging_style style)
{
    const cvy_window_axis by_tap = {1, .strands = taps, .length = outputs, .spacing = stride};
    if (style.joined_rows)
        return by_tap;
    if (style.keeps_w)
        return (cvy_window_axis){stride, .tap = dilation, .strands = 1,
                                 .length = (outputs - 1) * stride + (taps - 1) * dilation + 1,
                                 .spacing = 1};
    const int64_t common = stride == 1 ? 1 : cvy_gcd(stride, dilation);
    const int64_t period = stride / common, shift = dilation / common;
    const int64_t length = outputs + (taps - 1) / period * shift;
    if (period * length >= taps * outputs)
        return by_tap;
    return (cvy_window_axis){1, .tap = shift, .strands = period, .length = length,
                             .spacing = stride};
}

/* An odd number of cache lines spreads neighbours over all the sets of a cache. */
static int64_t spread(int64_t floats)
{
    return floats < 4 * CVY_LINE_FLOATS ? floats
                                        : cvy_round_up(floats, CVY_LINE_FLOATS) | CVY_LINE_FLOATS;
}

cvy_window cvy_window_staged(const cvy_part *part, const int64_t outputs[CVY_BOX_AXES],
                             const cvy_chunk *chunk, cvy_staging_style style)
{
    cvy_window window;
    int64_t size = style.planar ? 1 : spread(chunk->channels);
    for (int a = CVY_W; a >= CVY_D; a--) {
        cvy_window_axis *axis = &window.axis[a];
        *axis = split_axis(outputs[a], chunk->taps[a], part->stride[a], part->axis[a].dilation,
                           a == CVY_W ? style : (cvy_staging_style){0});
        axis->element = size;
        axis->output *= size;
        axis->tap *= size;
        size *= axis->length;
    }
    window.axis[CVY_N] = (cvy_window_axis){size, .length = outputs[CVY_N], .element = size};
    size *= outputs[CVY_N];
    for (int a = CVY_W; a >= CVY_D; a--) {
        window.axis[a].strand = size;
        size *= window.axis[a].strands;
    }
    window.channel = style.planar ? spread(size) : 1;
    window.floats = style.planar ? window.channel * chunk->channels : size;
    return window;
}

void cvy_window_clear_gaps(const cvy_window *window, int64_t channels, float *to)
{
    const cvy_window_axis *outermost = &window->axis[CVY_D];
    to += outermost->strands * outermost->strand;
    for (int64_t c = 0; c < channels; c++, to += window->channel)
        memset(to, 0, CVY_LINE_BYTES);
}

static int64_t tap_offset(const cvy_window_axis *axis, int64_t tap)
{
    if (axis->strands == 1)
        return tap * axis->tap;
    return tap % axis->strands * axis->strand + tap / axis->strands * axis->tap;
}

static int32_t *block_offsets(const cvy_window *window, const cvy_chunk *chunk, int64_t first,
                              int64_t end, int32_t *offsets)
{
    const int64_t channel = window->channel;
    for (int64_t d = 0; d < chunk->taps[CVY_D]; d++)
        for (int64_t h = 0; h < chunk->taps[CVY_H]; h++) {
            const int64_t row =
                tap_offset(&window->axis[CVY_D], d) + tap_offset(&window->axis[CVY_H], h);
            for (int64_t w = 0; w < chunk->taps[CVY_W]; w++) {
                const int64_t tap = row + tap_offset(&window->axis[CVY_W], w);
                for (int64_t c = first; c < end; c++)
                    *offsets++ = (int32_t)(tap + c * channel);
            }
        }
    return offsets;
}

void cvy_window_offsets(const cvy_window *window, const cvy_chunk *chunk, int64_t channel_block,
                        int32_t *offsets)
{
    const int64_t taps = cvy_volume(chunk->taps);
    if (taps == 0)
        return;
    const int64_t whole = taps == 1 ? 0 : chunk->channels / channel_block * channel_block;
    if (whole > 0)
        block_offsets(window, chunk, 0, channel_block, offsets);
    for (int64_t i = channel_block * taps; i < whole * taps; i++)
        offsets[i] = (int32_t)(offsets[i - channel_block * taps] + channel_block * window->channel);
    if (whole < chunk->channels)
        block_offsets(window, chunk, whole, chunk->channels, offsets + whole * taps);
}

typedef struct {
    const cvy_problem *p;
    const cvy_part *part;
    const cvy_window *window;
    const int64_t *first;
    const cvy_io_ops *io;
    cvy_load_job row;
} window_loader;

static void stage_row(window_loader *s, const char *x, float *to)
{
    const cvy_window_axis *axis = &s->window->axis[CVY_W];
    s->row.x = x;
    for (int64_t strand = 0; strand < axis->strands; strand++) {
        s->row.first = s->first[CVY_W] + strand * s->part->axis[CVY_W].dilation;
        s->row.to = to + strand * axis->strand;
        s->io->load(&s->row);
    }
}

/* The slice of x at one place of a strand, or NULL for zeros. */
static const char *slice(const window_loader *s, int a, const char *x, int64_t strand, int64_t i)
{
    const int64_t position =
        s->first[a] + strand * s->part->axis[a].dilation + i * s->window->axis[a].spacing;
    const int64_t source = cvy_pad_source(position, s->p->in[a], s->p->pad_mode);
    return x && source >= 0 ? x + source * s->p->x.axis[a] * cvy_element_bytes(s->p->dtype) : NULL;
}

static void stage_plane(window_loader *s, const char *x, float *to)
{
    const cvy_window_axis *axis = &s->window->axis[CVY_H];
    for (int64_t i = 0; i < axis->length; i++)
        for (int64_t strand = 0; strand < axis->strands; strand++)
            stage_row(s, slice(s, CVY_H, x, strand, i),
                      to + strand * axis->strand + i * axis->element);
}

static void stage_image(window_loader *s, const char *x, float *to)
{
    const cvy_window_axis *axis = &s->window->axis[CVY_D];
    for (int64_t i = 0; i < axis->length; i++)
        for (int64_t strand = 0; strand < axis->strands; strand++)
            stage_plane(s, slice(s, CVY_D, x, strand, i),
                        to + strand * axis->strand + i * axis->element);
}

void cvy_window_stage(const cvy_problem *p, const cvy_part *part, const cvy_window *window,
                      const cvy_args *args, const cvy_window_source *source, const cvy_io_ops *io,
                      float *to)
{
    const cvy_window_axis *w = &window->axis[CVY_W], *images = &window->axis[CVY_N];
    window_loader s = {p, part, window, source->first, io, cvy_layer_loader(p)};
    s.row.step = w->spacing;
    s.row.channels = source->channels;
    s.row.pixels = w->length;
    s.row.to_pitch = (cvy_pitch){window->channel, w->element};
    for (int64_t n = 0; n < images->length; n++) {
        const int64_t origin = cvy_source_origin(p, source) + n * p->x.image;
        s.row.prologue = cvy_prologue_at(p, args, source->image + n, source->channel);
        stage_image(&s, (const char *)args->x + origin * cvy_element_bytes(p->dtype),
                    to + n * images->element);
    }
}
