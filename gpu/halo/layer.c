/* Turns plain, transposed and paired axes into lines, and finds how x and y can be accessed. */
#include "gpu/halo/layer.h"

#include <inttypes.h>

#include "core/arith.h"
#include "core/element.h"

enum {
    ROW_MULTIPLE = 16,
    WIDEST_GRANULE = 64,
    PAIRED_OUTPUTS = 2,
    FEWEST_CHANNELS = 8,  /* of a group, in or out */
    MOST_STEPS = 1 << 18, /* of one sum: keeps a wait far below the limit at which it traps */
    MOST_CHANNEL_STEPS = 1 << 29, /* of all phases of an output channel */
    MOST_ROWS = 1 << 24,          /* of all groups */
    MOST_TAP_PADDING = 64,        /* packed taps for each real one */
    LONGEST_AXIS = 1 << 30,       /* with its padding: leaves room for a tile's overhang */
    VECTOR_BYTES = 16,
    PACKED_ALIGNMENT = 256
};

static cvy_halo_line plain_line(const cvy_problem *p, int a, int up)
{
    const int64_t stride = p->stride[a], reach = (p->kernel[a] - 1) * p->dilation[a];
    const int64_t dilation = up > 1 ? cvy_gcd(stride, p->dilation[a]) : p->dilation[a];
    return (cvy_halo_line){
        .positions = (int)cvy_ceil_div(p->out[a], up),
        .taps = (int)((reach + (up - 1) * stride) / dilation + 1),
        .stride = (int)(up * stride),
        .dilation = (int)dilation,
        .pad = (int)p->pad[a],
        .up = up,
        .per_tap = dilation,
        .per_phase = -stride,
    };
}

/* Phases are counted before the padding is cropped, so that all of them read the same inputs. */
static cvy_halo_line transposed_line(const cvy_problem *p, int a)
{
    const int64_t up = p->stride[a], crop = p->pad[a] % up;
    const int64_t dilation = p->dilation[a] % up == 0 ? p->dilation[a] / up : 1;
    const int64_t last_tap = (p->kernel[a] - 1) * p->dilation[a] / up / dilation;
    return (cvy_halo_line){
        .positions = (int)cvy_ceil_div(p->out[a] + crop, up),
        .taps = (int)(last_tap + 1),
        .stride = 1,
        .dilation = (int)dilation,
        .pad = (int)(last_tap * dilation - p->pad[a] / up),
        .up = (int)up,
        .crop = (int)crop,
        .origin = last_tap * dilation * up,
        .per_tap = -dilation * up,
        .per_phase = 1,
    };
}

static int axis_to_pair(const cvy_problem *p)
{
    if (p->op != CONVOY_OP_CONV || p->math == CONVOY_MATH_DIRECT ||
        p->out_channels > WIDEST_GRANULE / PAIRED_OUTPUTS)
        return CVY_HALO_UNPAIRED;
    for (int a = 0; a < CVY_AXES; a++) {
        if (p->kernel[a] >= 3 && p->stride[a] == 1 && p->dilation[a] == 1)
            return a;
    }
    return CVY_HALO_UNPAIRED;
}

int64_t cvy_halo_reach(const cvy_strides *strides, const int64_t size[CVY_AXES])
{
    int64_t reach = 0;
    for (int a = 0; a < CVY_AXES; a++)
        reach += (size[a] - 1) * strides->axis[a];
    return reach;
}

static bool sizes_fit(const cvy_problem *p, cvy_reason *why)
{
    for (int a = 0; a < CVY_AXES; a++) {
        const int64_t length = cvy_max(p->in[a] + p->pad[a] + p->pad_end[a], p->out[a]);
        if (length > LONGEST_AXIS)
            return cvy_decline(why, "an axis has %" PRId64 " elements, at most %d", length,
                               LONGEST_AXIS);
    }
    const int64_t reach =
        cvy_max(cvy_max(cvy_halo_reach(&p->x, p->in), cvy_halo_reach(&p->y, p->out)),
                cvy_max(cvy_max(p->x.channel, p->y.channel),
                        cvy_max(p->residual.channel, cvy_halo_reach(&p->residual, p->out))));
    if (reach > INT32_MAX)
        return cvy_decline(why, "an offset within one image is %" PRId64 ", beyond 32 bits", reach);
    return true;
}

/* A granule is narrow enough that 64 rows hold several W phases, which lie side by side in y. */
static bool arrange_rows(cvy_halo_layer *layer, cvy_reason *why)
{
    const int64_t channels = cvy_round_up(layer->problem.out_channels, ROW_MULTIPLE);
    double rows = (double)channels;
    for (int a = 0; a < CVY_AXES; a++)
        rows *= layer->line[a].up;
    if (rows * (double)layer->problem.groups > 4.0 * MOST_ROWS || rows > MOST_ROWS)
        return cvy_decline(why, "its channels and phases make %.0f rows, at most %d", rows,
                           MOST_ROWS);
    layer->rows = (int)rows;
    layer->granule = (int)channels;
    if (layer->rows > channels) {
        const int64_t side_by_side = cvy_gcd(layer->line[CVY_W].up, WIDEST_GRANULE / ROW_MULTIPLE);
        layer->granule = (int)cvy_gcd(channels, WIDEST_GRANULE / side_by_side);
    }
    layer->granules = (int)(channels / layer->granule);
    return true;
}

static bool count_taps(cvy_halo_layer *layer, cvy_reason *why)
{
    const cvy_problem *p = &layer->problem;
    double taps = 1, phases = 1;
    for (int a = 0; a < CVY_AXES; a++) {
        taps *= layer->line[a].taps;
        phases *= layer->line[a].up;
    }
    const double padding = taps * phases / (double)cvy_volume(p->kernel);
    if (padding > MOST_TAP_PADDING)
        return cvy_decline(why, "its phases would multiply the taps by %.0f", padding);
    if (padding > 1 && p->math == CONVOY_MATH_DIRECT)
        return cvy_decline(why, "math=direct rules out the zero weights that uneven phases need");
    layer->channel_steps = (int)cvy_ceil_div(p->in_channels, layer->step_channels);
    if (taps * layer->channel_steps > MOST_STEPS)
        return cvy_decline(why, "a sum has %.0f terms, at most %d", taps * (double)p->in_channels,
                           MOST_STEPS * layer->step_channels);
    if (taps * layer->channel_steps * phases > MOST_CHANNEL_STEPS)
        return cvy_decline(why, "an output channel's phases have %.0f weights, too many to pack",
                           taps * phases * (double)p->in_channels);
    layer->taps = (int)taps;
    layer->phases = (int)phases;
    layer->lacks_taps = padding > 1;
    return true;
}

/* Whether every pixel, or every line along W if `from` is CVY_H, starts at such a multiple.
 * A batch of 1 is no exception, since the loader affects a scaled tile's bits. */
static bool starts_at(const cvy_strides *s, const int64_t size[CVY_AXES], int from,
                      int64_t multiple)
{
    bool all = s->image % multiple == 0;
    for (int a = from; a >= 0; a--)
        all &= size[a] == 1 || s->axis[a] % multiple == 0;
    return all;
}

static cvy_halo_loader best_loader(const cvy_halo_layer *layer)
{
    const cvy_problem *p = &layer->problem;
    const int vector = VECTOR_BYTES / layer->element_bytes, stride = layer->line[CVY_W].stride;
    if (p->x.channel == 1 && p->in_channels % vector == 0 && starts_at(&p->x, p->in, CVY_W, vector))
        return CVY_HALO_VECTORS;
    if (p->x.axis[CVY_W] == 1 && p->in[CVY_W] % 2 == 0 && p->x.channel % 2 == 0 &&
        starts_at(&p->x, p->in, CVY_H, 2) && p->in_channels % 8 == 0 &&
        p->pad_mode == CONVOY_PAD_ZEROS && (stride == 1 || stride % 2 == 0))
        return CVY_HALO_PAIRS;
    return CVY_HALO_ELEMENTS;
}

static bool has_even_rows(const cvy_problem *p, const cvy_strides *s)
{
    return s->axis[CVY_W] == 1 && p->out[CVY_W] % 2 == 0 && s->channel % 2 == 0 &&
           starts_at(s, p->out, CVY_H, 2);
}

/* A pair is two W phases, or without those two positions. */
static bool suits_pairs(const cvy_halo_layer *layer)
{
    const cvy_problem *p = &layer->problem;
    const cvy_halo_line *w = &layer->line[CVY_W];
    return has_even_rows(p, &p->y) && (!p->epilogue.residual || has_even_rows(p, &p->residual)) &&
           p->out_channels % ROW_MULTIPLE == 0 && (w->up == 1 || w->up % 2 == 0) &&
           w->crop % 2 == 0;
}

static cvy_halo_storer best_storer(const cvy_halo_layer *layer)
{
    const cvy_problem *p = &layer->problem;
    if (p->y.channel != 1)
        return suits_pairs(layer) ? CVY_HALO_BY_PAIR : CVY_HALO_BY_PIXEL;
    const bool residual_suits =
        !p->epilogue.residual ||
        (p->residual.channel == 1 && starts_at(&p->residual, p->out, CVY_W, 4));
    return p->out_channels % 4 == 0 && starts_at(&p->y, p->out, CVY_W, 4) && residual_suits
               ? CVY_HALO_BY_VECTOR
               : CVY_HALO_BY_CHANNEL;
}

static cvy_halo_math math_of(const cvy_problem *p)
{
    if (p->dtype == CONVOY_F32)
        return p->math == CONVOY_MATH_TF32 ? CVY_HALO_TF32 : CVY_HALO_SPLIT;
    return p->dtype == CONVOY_F16 ? CVY_HALO_F16 : CVY_HALO_BF16;
}

int cvy_halo_forms(const cvy_problem *p, cvy_halo_form forms[CVY_HALO_MAX_FORMS])
{
    const int axis = axis_to_pair(p);
    int count = 0;
    for (int paired = axis != CVY_HALO_UNPAIRED; paired >= 0; paired--) {
        const cvy_halo_form form = {math_of(p), paired ? axis : CVY_HALO_UNPAIRED};
        if (form.math == CVY_HALO_TF32)
            forms[count++] = (cvy_halo_form){CVY_HALO_SCALED, form.paired_axis};
        forms[count++] = form;
    }
    return count;
}

bool cvy_halo_layer_of(const cvy_problem *p, cvy_halo_form form, cvy_halo_layer *layer,
                       cvy_reason *why)
{
    if (p->dtype == CONVOY_F32 && p->math == CONVOY_MATH_DIRECT)
        return cvy_decline(why, "math=direct rules out tensor cores for f32");
    if (p->groups > 1 && cvy_max(p->in_channels, p->out_channels) < FEWEST_CHANNELS)
        return cvy_decline(why, "a group has %" PRId64 " input channels, needs %d", p->in_channels,
                           FEWEST_CHANNELS);

    if (form.math == CVY_HALO_TF32 && cvy_has_prologue(&p->prologue))
        return cvy_decline(why, "TF32 operands take no prologue");
    if (!cvy_gpu_fuses_prologue(p, why))
        return false;

    *layer = (cvy_halo_layer){.problem = *p,
                              .math = form.math,
                              .prologue = cvy_has_prologue(&p->prologue),
                              .paired_axis = form.paired_axis};
    cvy_fold_axes(&layer->problem);
    p = &layer->problem;
    if (!sizes_fit(p, why))
        return false;
    for (int a = 0; a < CVY_AXES; a++) {
        cvy_halo_line *line = &layer->line[a];
        *line = p->op == CONVOY_OP_TRANSPOSED
                    ? transposed_line(p, a)
                    : plain_line(p, a, a == form.paired_axis ? PAIRED_OUTPUTS : 1);
        line->in = (int)p->in[a];
        line->out = (int)p->out[a];
    }
    layer->element_bytes = (int)cvy_element_bytes(p->dtype);
    layer->planes = layer->math == CVY_HALO_SPLIT ? 2 : 1;
    layer->scaled = form.math == CVY_HALO_SCALED || form.math == CVY_HALO_SPLIT;
    layer->step_channels = CVY_HALO_STEP_BYTES / (form.math == CVY_HALO_TF32 ? 4 : 2);
    layer->writes_back =
        p->statistics && (p->epilogue.residual || p->epilogue.act != CONVOY_ACT_NONE);
    layer->traffic_bytes = cvy_traffic_bytes(p);
    layer->loader = best_loader(layer);
    layer->storer = best_storer(layer);
    return arrange_rows(layer, why) && count_taps(layer, why);
}

static size_t scale_bytes(const cvy_halo_layer *layer, int64_t of_group)
{
    const int64_t bytes = layer->problem.groups * of_group * (int64_t)sizeof(float);
    return layer->scaled ? (size_t)cvy_round_up(bytes, PACKED_ALIGNMENT) : 0;
}

size_t cvy_halo_row_scale_bytes(const cvy_halo_layer *layer)
{
    return scale_bytes(layer, layer->problem.out_channels);
}

size_t cvy_halo_scale_bytes(const cvy_halo_layer *layer)
{
    return cvy_halo_row_scale_bytes(layer) +
           scale_bytes(layer, (int64_t)layer->channel_steps * layer->step_channels);
}

size_t cvy_halo_packed_bytes(const cvy_halo_layer *layer)
{
    const int64_t steps =
        layer->problem.groups * layer->planes * layer->channel_steps * layer->taps;
    return cvy_halo_scale_bytes(layer) + (size_t)(steps * layer->rows * CVY_HALO_STEP_BYTES);
}

uint64_t cvy_halo_format(const cvy_halo_layer *layer)
{
    const int64_t words[] = {layer->math, layer->paired_axis, layer->scaled};
    return cvy_weight_format(&layer->problem, "cuda.halo", words, CVY_COUNT(words));
}
