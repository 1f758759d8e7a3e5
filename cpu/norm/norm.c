/* The CPU's tensor operations. Blocks follow from the tensors alone, never from the threads. */
#include "core/arith.h"
#include "core/formula.h"
#include "cpu/norm/blocks.h"

/* A block is large enough to hide the cost of starting it, and small enough to share out evenly. */
enum { BLOCK_ELEMENTS = 1 << 15, MOMENT_CHANNELS = 256, MOST_MOMENT_PARTS = 64 };

static int64_t pixels_for(int64_t channels)
{
    return cvy_round_up(cvy_ceil_div(BLOCK_ELEMENTS, cvy_max(channels, 1)), 4 * CVY_LINE_FLOATS);
}

/* ---- Element-wise ---- */

typedef struct {
    cvy_elementwise op;
    cvy_pixel_grid grid;
    const cvy_io_ops *io;
} elementwise_run;

/* Dense pixels whose channels do not fill whole vectors are taken several as one, with their terms
 * repeated. Returns how many pixels that took. */
static int64_t run_widened(const cvy_io_ops *io, cvy_epilogue_job job)
{
    enum { GROUP = 4 * CVY_LINE_FLOATS, MOST = 1024, LEAST_REPEATS = 8 };
    const int64_t channels = job.channels, together = GROUP / cvy_gcd(channels, GROUP);
    if (channels % CVY_LINE_FLOATS == 0 || channels == 1 || channels * together > MOST ||
        job.pixels < LEAST_REPEATS * together)
        return 0;
    cvy_io_matrix *const matrices[] = {&job.sums, &job.factor, &job.residual, &job.y};
    for (int i = 0; i < CVY_COUNT(matrices); i++) {
        cvy_pitch *pitch = &matrices[i]->pitch;
        if (matrices[i]->data && (pitch->channel != 1 || pitch->pixel != channels))
            return 0;
        pitch->pixel *= together;
    }
    const float **const terms[] = {&job.scale, &job.bias, &job.slope};
    _Alignas(CVY_LINE_BYTES) float repeated[CVY_COUNT(terms)][MOST];
    for (int i = 0; i < CVY_COUNT(terms); i++) {
        for (int64_t pixel = 0; *terms[i] && pixel < together; pixel++)
            memcpy(repeated[i] + pixel * channels, *terms[i], (size_t)channels * sizeof(float));
        *terms[i] = *terms[i] ? repeated[i] : NULL;
    }
    job.channels *= together;
    job.pixels /= together;
    io->epilogue(&job);
    return job.pixels * together;
}

static void elementwise_block(const void *argument, const cvy_pass_block *b)
{
    const elementwise_run *run = argument;
    const cvy_elementwise *op = &run->op;
    const int64_t term = b->span * op->image_stride + b->channel;
    cvy_epilogue_job job = {.scale = cvy_terms_from(op->scale, term),
                            .bias = cvy_terms_from(op->bias, term),
                            .slope = cvy_terms_from(op->slope, b->channel),
                            .channels = b->channels,
                            .activation = cvy_activation_of(&op->epilogue)};
    cvy_io_matrix *const matrices[] = {&job.sums, &job.factor, &job.residual, &job.y};
    for (int64_t pixel = b->pixel; pixel < b->end; pixel += job.pixels) {
        job.pixels = cvy_grid_row(&run->grid, b->channel, pixel, b->end, matrices);
        const int64_t done = run_widened(run->io, job);
        if (done > 0)
            job.pixels = done;
        else
            run->io->epilogue(&job);
    }
}

/* A factor with one f32 for each image and channel is a scale, which the epilogue applies faster.
 */
static void take_gate_as_scale(cvy_elementwise *op)
{
    const cvy_strides *s = &op->factor.strides;
    if (!op->factor.data || op->scale || op->bias || op->factor.dtype != CONVOY_F32 ||
        s->channel != 1 || op->factor.data == op->y.data)
        return;
    for (int a = 0; a < CVY_AXES; a++)
        if (s->axis[a] != 0 && op->extent.size[a] > 1)
            return;
    op->scale = op->factor.data;
    op->image_stride = s->image;
    op->factor.data = NULL;
}

/* Where no term tells the channels apart and they lie side by side, they only lengthen the rows. */
static void merge_channels(cvy_elementwise *op)
{
    cvy_tensor *const tensors[] = {&op->x, &op->factor, &op->residual, &op->y};
    if (op->scale || op->bias || op->slope)
        return;
    for (int t = 0; t < CVY_COUNT(tensors); t++)
        if (tensors[t]->data && (tensors[t]->strides.channel != 1 ||
                                 tensors[t]->strides.axis[CVY_W] != op->extent.channels))
            return;
    for (int t = 0; t < CVY_COUNT(tensors); t++)
        tensors[t]->strides.axis[CVY_W] = 1;
    op->extent.size[CVY_W] *= op->extent.channels;
    op->extent.channels = 1;
}

static convoy_status elementwise(const cvy_device *d, const cvy_elementwise *given, void *stream,
                                 cvy_reason *why)
{
    (void)stream, (void)why;
    elementwise_run run = {*given, .io = CVY_ISA_PICK(cvy_io, d->isa)};
    cvy_elementwise *op = &run.op;
    op->scale = op->epilogue.scale ? op->scale : NULL;
    op->bias = op->epilogue.bias ? op->bias : NULL;
    op->slope = op->epilogue.act == CONVOY_ACT_PRELU ? op->slope : NULL;
    op->residual.data = op->epilogue.residual ? op->residual.data : NULL;
    take_gate_as_scale(op);
    merge_channels(op);
    run.grid = (cvy_pixel_grid){.tensors = {&op->x, &op->factor, &op->residual, &op->y},
                                .tensor_count = 4};
    cvy_merge_pixel_axes(&run.grid, &op->extent);

    const cvy_extent *e = &op->extent;
    const int64_t pixels = cvy_volume(e->size);
    const bool per_image = op->image_stride != 0 && (op->scale || op->bias);
    cvy_block_split split = {.channels = e->channels,
                             .spans = per_image ? e->batch : 1,
                             .span_pixels = per_image ? pixels : e->batch * pixels,
                             .block_channels = e->channels,
                             .run = elementwise_block,
                             .argument = &run};
    if (op->y.strides.channel != 1) /* a transposition takes a cache line of channels at a time */
        split.block_channels =
            cvy_round_up(cvy_ceil_div(BLOCK_ELEMENTS, cvy_max(run.grid.size[0], 1)),
                         op->x.strides.channel == 1 ? 4 * CVY_LINE_FLOATS : 1);
    split.block_pixels = pixels_for(cvy_min(split.block_channels, e->channels));
    cvy_run_blocks(d, &split);
    return CONVOY_OK;
}

/* ---- Moments ---- */

typedef struct {
    const cvy_moments *op;
    cvy_pixel_grid grid;
    const cvy_io_ops *io;
    int64_t parts;
} moments_run;

/* Each image is cut into parts, whatever the batch. Their moments wait in the workspace. */
static int64_t part_pixels(const cvy_extent *e)
{
    const int64_t even = cvy_ceil_div(cvy_volume(e->size), MOST_MOMENT_PARTS);
    return cvy_max(4096, cvy_round_up(even, CVY_LINE_FLOATS));
}

static size_t moments_workspace(const cvy_extent *e)
{
    return (size_t)(e->batch * cvy_ceil_div(cvy_volume(e->size), part_pixels(e)) * e->channels) *
           sizeof(cvy_moment);
}

static void moments_block(const void *argument, const cvy_pass_block *b)
{
    const moments_run *run = argument;
    const int64_t first = (b->span * run->parts + b->part) * run->op->extent.channels + b->channel;
    cvy_moments_job job = {.channels = b->channels,
                           .moments = (cvy_moment *)run->op->workspace + first};
    cvy_io_matrix *const matrices[] = {&job.x};
    for (; job.before < b->end - b->pixel; job.before += job.pixels) {
        job.pixels = cvy_grid_row(&run->grid, b->channel, b->pixel + job.before, b->end, matrices);
        run->io->add_moments(&job);
    }
}

static convoy_status moments(const cvy_device *d, const cvy_moments *op, void *stream,
                             cvy_reason *why)
{
    (void)stream, (void)why;
    const cvy_extent *e = &op->extent;
    const int64_t pixels = cvy_volume(e->size), part = part_pixels(e);
    moments_run run = {op,
                       {.tensors = {&op->x}, .tensor_count = 1},
                       CVY_ISA_PICK(cvy_io, d->isa),
                       cvy_ceil_div(pixels, part)};
    if (pixels == 0)
        return CONVOY_OK;
    cvy_merge_pixel_axes(&run.grid, e);
    const bool planar = op->x.strides.channel != 1 && pixels >= CVY_LINE_FLOATS * CVY_LINE_FLOATS;
    cvy_run_blocks(d, &(cvy_block_split){e->channels, e->batch, pixels,
                                         planar ? CVY_LINE_FLOATS : MOMENT_CHANNELS, part,
                                         moments_block, &run});
    for (int64_t n = 0; n < e->batch; n++) {
        cvy_moment *const total = (cvy_moment *)op->workspace + n * run.parts * e->channels;
        for (int64_t i = 1; i < run.parts; i++)
            for (int64_t c = 0; c < e->channels; c++)
                cvy_merge_moment(&total[c], i * part, total[i * e->channels + c],
                                 cvy_min(part, pixels - i * part));
        cvy_store_statistics(op->statistics + 2 * n * e->channels, total, e->channels, pixels);
    }
    return CONVOY_OK;
}

/* ---- Norms ---- */

static convoy_status norm_factors(const cvy_device *d, const cvy_norm_factors *op, void *stream,
                                  cvy_reason *why)
{
    (void)d, (void)stream, (void)why;
    const int64_t width = op->channels / op->groups;
    for (int64_t first = 0; first < op->batch * op->channels; first += width) {
        const float *statistics = op->statistics + 2 * first;
        double mean = 0, variance = 0;
        for (int64_t i = 0; i < width; i++)
            mean += statistics[2 * i];
        mean /= (double)width;
        for (int64_t i = 0; i < width; i++)
            variance +=
                statistics[2 * i + 1] + (statistics[2 * i] - mean) * (statistics[2 * i] - mean);
        const double gain = 1 / sqrt(variance / (double)width + op->epsilon);
        for (int64_t i = 0, c = first % op->channels; i < width; i++, c++) {
            /* The bias cancels the mean under the scale as it is rounded. */
            const float scale = (float)(op->gamma ? gain * op->gamma[c] : gain);
            op->scale[first + i] = scale;
            op->bias[first + i] = (float)((op->beta ? op->beta[c] : 0) - mean * scale);
        }
    }
    return CONVOY_OK;
}

typedef struct {
    const cvy_channel_norm *op;
    cvy_pixel_grid grid;
    cvy_channel_norm_kernel kernel;
} channel_norm_run;

static void channel_norm_block(const void *argument, const cvy_pass_block *b)
{
    const channel_norm_run *run = argument;
    const cvy_channel_norm *op = run->op;
    cvy_epilogue_job job = {.scale = op->epilogue.scale ? op->scale : NULL,
                            .bias = op->epilogue.bias ? op->bias : NULL,
                            .slope = op->slope,
                            .channels = b->channels,
                            .activation = cvy_activation_of(&op->epilogue)};
    cvy_io_matrix *const matrices[] = {&job.sums, &job.y};
    for (int64_t pixel = b->pixel; pixel < b->end; pixel += job.pixels) {
        job.pixels = cvy_grid_row(&run->grid, 0, pixel, b->end, matrices);
        run->kernel(&job, op->centred, op->epsilon);
    }
}

static convoy_status channel_norm(const cvy_device *d, const cvy_channel_norm *op, void *stream,
                                  cvy_reason *why)
{
    (void)stream, (void)why;
    const cvy_extent *e = &op->extent;
    channel_norm_run run = {op,
                            {.tensors = {&op->x, &op->y}, .tensor_count = 2},
                            *CVY_ISA_PICK(cvy_normalise_channels, d->isa)};
    cvy_merge_pixel_axes(&run.grid, e);
    cvy_run_blocks(d,
                   &(cvy_block_split){e->channels, 1, e->batch * cvy_volume(e->size), e->channels,
                                      pixels_for(e->channels), channel_norm_block, &run});
    return CONVOY_OK;
}

/* ---- Constants ---- */

static convoy_status fold(const cvy_device *d, const cvy_formula *formulas, int count, void *stream,
                          cvy_reason *why)
{
    (void)d, (void)stream, (void)why;
    for (const cvy_formula *f = formulas; f < formulas + count; f++)
        for (int32_t i = 0; i < f->length; i++)
            f->result[i] = cvy_evaluate_formula(f, i, cvy_load);
    return CONVOY_OK;
}

const cvy_tensor_ops cvy_cpu_tensor_ops = {.elementwise = elementwise,
                                           .moments_workspace = moments_workspace,
                                           .moments = moments,
                                           .norm_factors = norm_factors,
                                           .channel_norm = channel_norm,
                                           .fold = fold};
