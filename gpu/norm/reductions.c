/* Chooses and launches the kernels that reduce along some axes: moments, and the channel norm. How
 * moments are divided depends on one image alone, so the batch changes no bit. */
#include <inttypes.h>

#include "core/arith.h"
#include "gpu/norm/merge.h"
#include "gpu/norm/ops.h"

enum {
    WARP = 32,
    WIDEST = 8,
    /* A thread's share of moments. It sums in f32, so the most keeps its error to a few ulp. */
    USUAL_ITEMS = 8,
    FEWEST_SPLIT_ITEMS = 8,
    MOST_UNSPLIT_ITEMS = 32,
    MOST_ITEMS = 64,
    FILLING_BLOCKS = 512, /* about what a large GPU runs at once */
    ROW_VECTORS = 8,      /* that a block takes of a pixel's channels: a line of the cache */
    FEWEST_MEMBERS = CVY_PASS_THREADS / WARP,
    /* Of a channel norm whose neighbouring threads take neighbouring pixels. */
    CHANNEL_ITEMS = 16,
    FEWEST_WIDE_VECTORS = 1 << 14
};

/* An operand's vectors along the first axis of `along`, which all of `others` must keep aligned. */
static int width_of(const cvy_nest *along, const cvy_nest *others, int operand, int most)
{
    int64_t multiples = cvy_nest_width(along, operand, 0, most);
    for (int a = 0; a < others->axes; a++)
        multiples |= others->axis[a].stride[operand];
    return multiples % 4 != 0 ? 1 : (int)(multiples & -multiples);
}

static bool is_inner(const cvy_nest *nest, const cvy_nest *other)
{
    return other->axis[0].size == 1 ||
           (nest->axis[0].size > 1 &&
            nest->axis[0].stride[CVY_PASS_X] < other->axis[0].stride[CVY_PASS_X]);
}

/* ---------------------------------------------------------------------------------- moments */

static int64_t splits_of(int64_t items, int64_t members, int64_t wanted)
{
    return cvy_clamp(wanted, cvy_ceil_div(items, members * MOST_ITEMS),
                     cvy_ceil_div(items, members * FEWEST_SPLIT_ITEMS));
}

size_t cvy_cuda_moments_workspace(const cvy_extent *extent)
{
    const int64_t splits = splits_of(cvy_volume(extent->size), FEWEST_MEMBERS, FILLING_BLOCKS);
    return splits > 1
               ? (size_t)(extent->batch * extent->channels * splits) * sizeof(cvy_partial_moments)
               : 0;
}

convoy_status cvy_cuda_moments(const cvy_device *d, const cvy_moments *op, void *stream,
                               cvy_reason *why)
{
    static const char *const names[][2] = {[1] = {"moments.1", "moments.1"},
                                           [4] = {"moments.along4", "moments.across4"},
                                           [8] = {"moments.along8", "moments.across8"}};
    const cvy_extent *e = &op->extent;
    const int64_t count = e->batch * e->channels, volume = cvy_volume(e->size);
    if (cvy_max(count, volume) > INT32_MAX - (1 << 24))
        return cvy_fail(why, CONVOY_ERROR_DECLINED,
                        "moments of %" PRId64 " channels of %" PRId64 " pixels: one is near 2^31",
                        count, volume);
    if (count == 0 || volume == 0)
        return CONVOY_OK;

    /* In place of y, the outputs are numbered. */
    const cvy_tensor tensors[CVY_PASS_OPERANDS] = {
        op->x, cvy_channel_tensor(true, op->statistics, e->channels)};
    cvy_nest outputs, pixels;
    cvy_nest_init(&outputs, &(cvy_extent){e->batch, e->channels, {1, 1, 1}}, tensors, CVY_PASS_Y);
    cvy_nest_init(&pixels, &(cvy_extent){1, 1, {e->size[CVY_D], e->size[CVY_H], e->size[CVY_W]}},
                  tensors, CVY_PASS_X);
    const bool across = e->channels > 1 && is_inner(&outputs, &pixels);
    const int width = across ? width_of(&outputs, &pixels, CVY_PASS_X, WIDEST)
                             : width_of(&pixels, &outputs, CVY_PASS_X, WIDEST);

    cvy_moments_parameter p = {
        .x = outputs.operand[CVY_PASS_X], .partial = op->workspace, .statistics = op->statistics};
    cvy_reduction *r = &p.reduction;
    cvy_nest_index(&outputs, across ? width : 1, 1, &r->outputs);
    cvy_nest_index(&pixels, across ? 1 : width, 1, &p.pixels);
    const int64_t of_image = cvy_ceil_div(e->channels, across ? width : 1);
    const int output_bits =
        across ? cvy_thread_bits(cvy_min(of_image, width == 1 ? WARP : ROW_VECTORS)) : 0;
    r->items = p.pixels.count;
    r->outputs_inner = across;
    r->member_bits = (int32_t)cvy_min(cvy_thread_bits(cvy_ceil_div(r->items, USUAL_ITEMS)),
                                      CVY_PASS_THREAD_BITS - output_bits);
    const int64_t image_blocks = cvy_ceil_div(of_image, CVY_PASS_THREADS >> r->member_bits);
    const bool one_launch = r->items <= MOST_UNSPLIT_ITEMS << r->member_bits;
    const int64_t splits =
        one_launch ? 1 : splits_of(r->items, 1 << r->member_bits, FILLING_BLOCKS / image_blocks);
    p.splits = cvy_divider_of(splits);

    const cvy_pass_target target = {d, stream, why};
    const convoy_status status =
        cvy_launch_pass(&target, names[width][across], cvy_reduction_blocks(r) * splits, &p);
    if (status != CONVOY_OK || splits == 1)
        return status;
    const cvy_merge_parameter merge = {cvy_merge_reduction(count, splits), p.partial, p.statistics};
    return cvy_launch_pass(&target, "moments.merge", cvy_reduction_blocks(&merge.reduction),
                           &merge);
}

/* ----------------------------------------------------------------------------- channel norm */

typedef struct norm_request {
    cvy_pass_target target;
    const cvy_channel_norm *op;
    cvy_tensor tensors[CVY_PASS_OPERANDS];
} norm_request;

/* Many networks have three times a power of two channels, which fill three vectors of a thread. */
static const char *norm_kernel(int width, bool across, bool three)
{
    static const char *const names[][3] = {
        {"channel_norm.across4", "channel_norm.along4x3", "channel_norm.along4x4"},
        {"channel_norm.across8", "channel_norm.along8x3", "channel_norm.along8x4"}};
    return width == 1 ? "channel_norm.1" : names[width == WIDEST][across ? 0 : three ? 1 : 2];
}

static convoy_status normalise_part(cvy_nest *pixels, const void *argument)
{
    const norm_request *request = argument;
    const cvy_channel_norm *op = request->op;
    cvy_nest channels;
    cvy_nest_init(&channels, &(cvy_extent){1, op->extent.channels, {1, 1, 1}}, request->tensors,
                  CVY_PASS_X);
    const bool across = is_inner(pixels, &channels);
    int width = WIDEST;
    for (int o = CVY_PASS_X; o <= CVY_PASS_Y; o++) {
        channels.operand[o] = pixels->operand[o];
        width =
            across ? width_of(pixels, &channels, o, width) : width_of(&channels, pixels, o, width);
    }
    for (int o = CVY_PASS_SCALE; o <= CVY_PASS_BIAS && !across; o++)
        width = channels.operand[o].data ? width_of(&channels, pixels, o, width) : width;

    if (!across && op->extent.channels > width * CVY_PASS_ITEMS(width) * CVY_PASS_THREADS)
        width = 1;
    if (across && width == WIDEST && cvy_nest_elements(pixels) < WIDEST * FEWEST_WIDE_VECTORS)
        width /= 2;

    cvy_channel_norm_parameter p = {
        .x = pixels->operand[CVY_PASS_X],
        .y = pixels->operand[CVY_PASS_Y],
        .scale = channels.operand[CVY_PASS_SCALE],
        .bias = channels.operand[CVY_PASS_BIAS],
        .activation = cvy_gpu_activation_of(&op->epilogue, op->slope),
        .x_step = op->x.strides.channel,
        .y_step = op->y.strides.channel,
        .centred = op->centred,
        .epsilon = op->epsilon,
    };
    p.scale.repeats = p.bias.repeats = across;
    cvy_reduction *r = &p.reduction;
    cvy_nest_index(pixels, across ? width : 1, 1, &r->outputs);
    r->items = (int32_t)(op->extent.channels / (across ? 1 : width));
    r->outputs_inner = across;
    /* Along channels, a pixel that fits its threads' registers is read only once. Across, a block
     * keeps enough pixels to fill its sectors. */
    const int64_t most_across = CVY_PASS_THREADS / (width == 1 ? WARP / 2 : WARP / 4);
    r->member_bits =
        cvy_thread_bits(across ? cvy_min(cvy_ceil_div(r->items, CHANNEL_ITEMS), most_across)
                               : cvy_ceil_div(r->items, CVY_REDUCTION_ITEMS(width)));
    const bool three = r->items <= 3 << r->member_bits;
    return cvy_launch_pass(&request->target, norm_kernel(width, across, three),
                           cvy_reduction_blocks(r), &p);
}

convoy_status cvy_cuda_channel_norm(const cvy_device *d, const cvy_channel_norm *op, void *stream,
                                    cvy_reason *why)
{
    const norm_request request = {
        {d, stream, why},
        op,
        {[CVY_PASS_X] = op->x,
         [CVY_PASS_Y] = op->y,
         [CVY_PASS_SCALE] = cvy_channel_tensor(op->epilogue.scale, op->scale, 0),
         [CVY_PASS_BIAS] = cvy_channel_tensor(op->epilogue.bias, op->bias, 0)}};
    cvy_extent extent = op->extent;
    extent.channels = cvy_min(extent.channels, 1);
    cvy_nest pixels;
    cvy_nest_init(&pixels, &extent, request.tensors, CVY_PASS_X);
    return cvy_nest_for_parts(&pixels, normalise_part, &request);
}
