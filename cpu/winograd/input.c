/* Takes a block from x to transformed inputs. */
#include "core/element.h"
#include "cpu/winograd/strip.h"

/* What a strip reads along W: one run of pixels, or with lattices apart one for each point of each
 * piece. */
typedef struct {
    int64_t origin[CVY_AXES]; /* of the first tile */
    int64_t lowest_offset;    /* among the pieces along W */
    int64_t runs, run_pixels;
    int64_t first_line, end_line;
    int64_t ahead; /* elements from this line of x to the one that is staged next */
} source;

static source find_source(const strip *s)
{
    const cvy_winograd_tiling *t = &s->block->winograd->tiling;
    const cvy_axis_tiling *w = &t->axis[CVY_W];
    source from = {.lowest_offset = cvy_piece_offset(w, w->transposed ? w->pieces - 1 : 0),
                   .runs = t->apart ? w->pieces * w->points : 1,
                   .run_pixels = cvy_run_pixels(t, s->cells)};
    for (int a = 0; a < CVY_AXES; a++)
        from.origin[a] = cvy_tile_input(&t->axis[a], s->tile[a]);
    return from;
}

static void stage_row(const strip *s, const source *from, cvy_load_job *row, float *to)
{
    const cvy_problem *p = s->block->problem;
    const cvy_winograd_tiling *t = &s->block->winograd->tiling;
    const cvy_axis_tiling *w = &t->axis[CVY_W];
    for (int run = 0; run < from->runs; run++, to += from->run_pixels * CVY_LINE) {
        row->first = from->origin[CVY_W] +
                     (t->apart ? cvy_piece_offset(w, run / w->points) + run % w->points * w->in_step
                               : from->lowest_offset);
        row->pixels = from->run_pixels;
        row->to = to;
        if (p->pad_mode != CONVOY_PAD_ZEROS) {
            row->pixels = cvy_clamp(p->in[CVY_W] + p->pad_end[CVY_W] - row->first, 0, row->pixels);
            memset(to + row->pixels * CVY_LINE, 0,
                   (from->run_pixels - row->pixels) * CVY_LINE_BYTES);
        }
        s->block->winograd->io->load_blocked(row);
    }
}

/* `first` gives the first row's position along D and H. */
static void stage_strip(const strip *s, const source *from, const int64_t first[2], int64_t line)
{
    const cvy_cell_block *block = s->block;
    const cvy_problem *p = block->problem;
    const cvy_axis_tiling *axis = block->winograd->tiling.axis;
    const grid g = {
        line * CVY_LINE, {first[CVY_D], first[CVY_H]}, {axis[CVY_D].in_step, axis[CVY_H].in_step}};
    cvy_load_job row = strip_loader(s, g.channel, cvy_min(CVY_LINE, p->in_channels - g.channel));
    row.ahead = from->ahead;
    for (int i = 0; i < axis[CVY_D].points; i++)
        for (int j = 0; j < axis[CVY_H].points; j++) {
            row.x = find_row(s, &g, i, j);
            stage_row(s, from, &row,
                      staged_row(block, block->winograd->scratch.in_row_stride, i, j));
        }
}

static int64_t unfold_position(const strip *s, int a, int64_t position, const cvy_unfolded *u)
{
    const int64_t folded = s->block->winograd->tiling.axis[a].folded;
    return folded > 1 ? position * folded + u->residue[a] - s->block->problem->pad[a] : position;
}

/* Stages what one residue has of a line, from folded channel c on. Returns how many channels. */
static int64_t stage_residue(const strip *s, const source *from, const int64_t first[2], int64_t c)
{
    const cvy_problem *p = s->block->problem;
    const cvy_winograd *winograd = s->block->winograd;
    const cvy_axis_tiling *axis = winograd->tiling.axis;
    const cvy_unfolded u = cvy_unfold(p, axis, c);
    grid g = {.channel = u.channel};
    for (int a = CVY_D; a <= CVY_H; a++) {
        g.first[a] = unfold_position(s, a, first[a], &u);
        g.step[a] = axis[a].in_step * axis[a].folded;
    }
    cvy_load_job row =
        strip_loader(s, u.channel, cvy_min(p->in_channels - u.channel, CVY_LINE - c % CVY_LINE));
    row.first = unfold_position(s, CVY_W, from->origin[CVY_W] + from->lowest_offset, &u);
    row.step = axis[CVY_W].folded;
    row.pixels = cvy_clamp(cvy_ceil_div(p->in[CVY_W] + p->pad_end[CVY_W] - row.first, row.step), 0,
                           from->run_pixels);
    for (int i = 0; i < axis[CVY_D].points; i++)
        for (int j = 0; j < axis[CVY_H].points; j++) {
            row.x = find_row(s, &g, i, j);
            row.to = staged_row(s->block, winograd->scratch.in_row_stride, i, j) + c % CVY_LINE;
            if (row.x && row.pixels > 0)
                winograd->io->load(&row);
        }
    return row.channels;
}

static void stage_folded_strip(const strip *s, const source *from, const int64_t first[2],
                               int64_t line)
{
    const cvy_winograd *winograd = s->block->winograd;
    const cvy_winograd_tiling *t = &winograd->tiling;
    for (int row = 0; row < t->axis[CVY_D].points * t->axis[CVY_H].points; row++)
        memset(s->block->staged + row * winograd->scratch.in_row_stride, 0,
               from->run_pixels * CVY_LINE_BYTES);
    for (int64_t c = line * CVY_LINE; c < cvy_min((line + 1) * CVY_LINE, t->channels);)
        c += stage_residue(s, from, first, c);
}

/* Where the transform along W finds a strip's pixels. */
typedef struct pixels {
    const float *first;
    int64_t pitch, ahead;
} pixels;

/* `to` is the strip's place among the inputs of position 0 and the first piece along W. */
static void transform_along(const strip *s, const source *from, const pixels *in, float *to)
{
    const cvy_winograd *winograd = s->block->winograd;
    const cvy_winograd_tiling *t = &winograd->tiling;
    const cvy_axis_tiling *w = &t->axis[CVY_W];
    const cvy_scratch_layout *scratch = &winograd->scratch;
    cvy_axis_sweep sweep = {
        .transform = &winograd->transform[CVY_W],
        .from_strides = {.point = (t->apart ? from->run_pixels : w->in_step) * in->pitch,
                         .item = (t->apart ? w->lattice_step : w->outputs * w->in_step) * in->pitch,
                         .row = scratch->in_row_stride},
        .to_strides = {.point = scratch->input_stride,
                       .item = t->cell_tiles * CVY_LINE,
                       .row = w->points * scratch->input_stride},
        .rows = t->axis[CVY_D].points * t->axis[CVY_H].points,
        .items = s->cells};
    for (int piece = 0; piece < w->pieces; piece++) {
        const int64_t pixel = t->apart ? piece * w->points * from->run_pixels
                                       : cvy_piece_offset(w, piece) - from->lowest_offset;
        sweep.ahead = piece < w->residues ? in->ahead : 0;
        for (int64_t lattice = 0; lattice < t->cell_tiles; lattice++) {
            sweep.from = in->first + (pixel + lattice * w->lattice_step) * in->pitch;
            sweep.to = to + piece * t->in_lines * scratch->line_stride + lattice * CVY_LINE;
            winograd->sweeps->input[w->points](&sweep);
        }
    }
}

/* Pixels [begin, end) of a strip's rows, as they lie in x. */
typedef struct in_place {
    const float *x; /* NULL where they must be staged */
    int64_t begin, end;
} in_place;

/* Full lines of f32 need no staging: the first transform reads them where they lie. That takes rows
 * within x, and zeros in the padding beside them. */
static in_place find_in_place(const strip *s, const source *from, const int64_t first[2],
                              int64_t line)
{
    const cvy_problem *p = s->block->problem;
    const cvy_axis_tiling *tiling = s->block->winograd->tiling.axis;
    const int64_t left = from->origin[CVY_W] + from->lowest_offset;
    in_place in = {NULL, cvy_max(-left, 0), cvy_min(p->in[CVY_W] - left, from->run_pixels)};
    if (p->dtype != CONVOY_F32 || p->x.channel != 1 || (line + 1) * CVY_LINE > p->in_channels ||
        cvy_has_prologue(&p->prologue) || from->runs > 1 || in.begin >= in.end ||
        (p->pad_mode != CONVOY_PAD_ZEROS && in.end - in.begin < from->run_pixels))
        return in;
    for (int a = CVY_D; a <= CVY_H; a++)
        if (first[a] < 0 || first[a] + (tiling[a].points - 1) * tiling[a].in_step >= p->in[a])
            return in;
    in.x = (const float *)s->block->args->x +
           element_index(&p->x, s->image, s->block->group * p->in_channels + line * CVY_LINE,
                         (int64_t[]){first[CVY_D], first[CVY_H], left + in.begin});
    return in;
}

static void transform_from_x(const cvy_cell_block *block, const source *from, const in_place *in,
                             int axis)
{
    const cvy_problem *p = block->problem;
    const cvy_winograd *winograd = block->winograd;
    const cvy_axis_tiling *tiling = winograd->tiling.axis;
    const int64_t begin = in->begin, end = in->end;
    const int other = CVY_H - axis;
    const int64_t row_stride = winograd->scratch.in_row_stride;
    cvy_axis_sweep sweep = sweep_across(block, axis, row_stride, tiling[other].points, end - begin);
    sweep.from = in->x;
    sweep.from_strides = (cvy_sweep_strides){.point = tiling[axis].in_step * p->x.axis[axis],
                                             .item = p->x.axis[CVY_W],
                                             .row = tiling[other].in_step * p->x.axis[other]};
    sweep.to += begin * CVY_LINE;
    sweep.ahead = from->ahead;
    winograd->sweeps->input[tiling[axis].points](&sweep);
    for (int row = 0; row < tiling[CVY_D].points * tiling[CVY_H].points; row++) {
        float *to = block->staged + row * row_stride;
        if (begin > 0)
            memset(to, 0, begin * CVY_LINE_BYTES);
        if (end < from->run_pixels)
            memset(to + end * CVY_LINE, 0, (from->run_pixels - end) * CVY_LINE_BYTES);
    }
}

static pixels transform_across(const strip *s, const source *from, const int64_t first[2],
                               int64_t line)
{
    const cvy_winograd *winograd = s->block->winograd;
    const cvy_axis_tiling *axis = winograd->tiling.axis;
    const cvy_problem *p = s->block->problem;
    const in_place in = find_in_place(s, from, first, line);
    int a = axis[CVY_D].points > 1 ? CVY_D : CVY_H;
    if (in.x && axis[a].points == 1 && axis[CVY_W].lattices == 1 &&
        in.end - in.begin == from->run_pixels)
        return (pixels){in.x, p->x.axis[CVY_W], from->ahead};
    if (in.x)
        transform_from_x(s->block, from, &in, a++);
    else if (winograd->tiling.channels > p->in_channels)
        stage_folded_strip(s, from, first, line);
    else
        stage_strip(s, from, first, line);
    for (; a <= CVY_H; a++) {
        const cvy_axis_sweep sweep =
            sweep_across(s->block, a, winograd->scratch.in_row_stride, axis[CVY_H - a].points,
                         from->runs * from->run_pixels);
        if (axis[a].points > 1)
            winograd->sweeps->input[axis[a].points](&sweep);
    }
    return (pixels){s->block->staged, CVY_LINE, 0};
}

/* `to_next` leads from the strip's first element of x to the next strip's. */
static void input_strip(const strip *s, source *from, int piece_d, int piece_h, int64_t to_next)
{
    const cvy_winograd *winograd = s->block->winograd;
    const cvy_winograd_tiling *t = &winograd->tiling;
    const int64_t first[] = {from->origin[CVY_D] + cvy_piece_offset(&t->axis[CVY_D], piece_d),
                             from->origin[CVY_H] + cvy_piece_offset(&t->axis[CVY_H], piece_h)};
    const int64_t piece = (piece_d * t->axis[CVY_H].pieces + piece_h) * t->axis[CVY_W].pieces;
    const int64_t to_line = CVY_LINE * s->block->problem->x.channel;
    for (int64_t line = from->first_line; line < from->end_line; line++) {
        from->ahead =
            line + 1 < from->end_line ? to_line : to_next - (line - from->first_line) * to_line;
        const pixels in = transform_across(s, from, first, line);
        transform_along(s, from, &in,
                        s->block->inputs + s->done * t->cell_tiles * CVY_LINE +
                            (piece * t->in_lines + line) * winograd->scratch.line_stride);
    }
}

void cvy_winograd_input(const cvy_cell_block *block, int64_t first, int64_t end)
{
    const cvy_axis_tiling *axis = block->winograd->tiling.axis;
    const cvy_strides *x = &block->problem->x;
    strip next = {.block = block};
    for (bool more = next_strip(&next); more;) {
        const strip s = next;
        more = next_strip(&next);
        source from = find_source(&s);
        from.first_line = first;
        from.end_line = end;
        const int64_t to_next = element_index(x, next.image, 0, find_source(&next).origin) -
                                element_index(x, s.image, 0, from.origin);
        for (int d = 0; d < axis[CVY_D].pieces; d++)
            for (int h = 0; h < axis[CVY_H].pieces; h++)
                input_strip(&s, &from, d, h, to_next);
    }
}
