/* Stages, lists and sums boxes, row by row. Compiled once for each instruction set. */
#include "cpu/gradient/box.h"

#include "cpu/io/io.h"
#include "cpu/simd/vector.h"

enum { LINE = CVY_GRADIENT_LINE };

/* Makes one long row of whole rows that follow each other in memory. */
static void join_rows(cvy_images *t, cvy_pixel_box *box)
{
    for (int a = CVY_H; a >= CVY_D; a--) {
        const bool whole = box->first[CVY_W] == 0 && box->size[CVY_W] == t->size[CVY_W];
        if (!whole || box->step[CVY_W] != 1 || box->step[a] != 1 || box->first[a] < 0 ||
            box->first[a] + box->size[a] > t->size[a] ||
            t->strides.axis[a] != t->size[CVY_W] * t->strides.axis[CVY_W])
            return;
        box->first[CVY_W] = box->first[a] * t->size[CVY_W];
        box->size[CVY_W] *= box->size[a];
        t->size[CVY_W] *= t->size[a];
        box->first[a] = 0;
        box->size[a] = t->size[a] = 1;
    }
}

static int64_t source_of(const cvy_images *t, const cvy_pixel_box *box, int a, int64_t i)
{
    return cvy_pad_source(box->first[a] + i * box->step[a], t->size[a], t->pad_mode);
}

/* Pixel 0 of a row, in the box's first channel. NULL for a row of zeros. */
static const char *row_at(const cvy_images *t, const cvy_pixel_box *box, int64_t image, int64_t d,
                          int64_t h)
{
    const int64_t plane = source_of(t, box, CVY_D, d), row = source_of(t, box, CVY_H, h);
    if (plane < 0 || row < 0)
        return NULL;
    const cvy_strides *s = &t->strides;
    return (const char *)t->data + ((box->image + image) * s->image + box->channel * s->channel +
                                    plane * s->axis[CVY_D] + row * s->axis[CVY_H]) *
                                       cvy_element_bytes(t->dtype);
}

void cvy_stage_pixels(const cvy_images *from, const cvy_pixel_box *given, float *to, int64_t pitch)
{
    cvy_images t = *from;
    cvy_pixel_box box = *given;
    join_rows(&t, &box);
    cvy_load_job row = {.x_pitch = {t.strides.channel, t.strides.axis[CVY_W]},
                        .dtype = t.dtype,
                        .pad_mode = t.pad_mode,
                        .size = t.size[CVY_W],
                        .first = box.first[CVY_W],
                        .step = box.step[CVY_W],
                        .channels = box.channels,
                        .pixels = box.size[CVY_W],
                        .to = to,
                        .to_pitch = {1, pitch}};
    const bool blocked = pitch == LINE && row.step == 1;
    if (!blocked && pitch % LINE == 0 && box.channels < pitch)
        memset(to, 0, (size_t)(cvy_box_pixels(&box) * pitch) * sizeof *to);
    if (pitch == 1)
        row.to_pitch.channel = row.pixels;
    for (int64_t image = 0; image < box.images; image++)
        for (int64_t d = 0; d < box.size[CVY_D]; d++)
            for (int64_t h = 0; h < box.size[CVY_H]; h++, row.to += row.pixels * pitch) {
                row.x = row_at(&t, &box, image, d, h);
                if (blocked)
                    cvy_load_blocked_row(&row);
                else
                    cvy_load_row(&row);
            }
}

static void list_run(cvy_fetch_list *list, const char *first, int64_t bytes)
{
    const char *line = first - (uintptr_t)first % CVY_LINE_BYTES;
    const int64_t count = cvy_min((first + bytes - line + CVY_LINE_BYTES - 1) / CVY_LINE_BYTES,
                                  list->capacity - list->count);
    const char **to = list->lines + list->count;
    for (int64_t i = 0; i < count; i++)
        to[i] = line + i * CVY_LINE_BYTES;
    list->count += count;
}

void cvy_list_pixels(const cvy_images *from, const cvy_pixel_box *given, cvy_fetch_list *list)
{
    cvy_images t = *from;
    cvy_pixel_box box = *given;
    for (int a = 0; a < CVY_AXES; a++) { /* leaves out the padding */
        const int64_t before = cvy_ceil_div(cvy_max(-box.first[a], 0), box.step[a]);
        box.first[a] += before * box.step[a];
        box.size[a] =
            cvy_min(box.size[a] - before, cvy_ceil_div(t.size[a] - box.first[a], box.step[a]));
        if (box.size[a] <= 0)
            return;
    }
    join_rows(&t, &box);
    const int64_t bytes = cvy_element_bytes(t.dtype), pixels = box.size[CVY_W];
    const int64_t channel = t.strides.channel * bytes, along = t.strides.axis[CVY_W] * bytes;
    const int64_t pixel = along * box.step[CVY_W];
    int64_t runs = box.channels, gap = channel, length = (pixels - 1) * pixel + bytes;
    if (channel == bytes && pixel < box.channels * bytes + CVY_LINE_BYTES)
        runs = 1, length += (box.channels - 1) * bytes;
    else if (channel == bytes)
        runs = pixels, gap = pixel, length = box.channels * bytes;
    else if (pixel > CVY_LINE_BYTES)
        return;
    for (int64_t image = 0; image < box.images; image++)
        for (int64_t d = 0; d < box.size[CVY_D]; d++)
            for (int64_t h = 0; h < box.size[CVY_H]; h++) {
                const char *row = row_at(&t, &box, image, d, h) + box.first[CVY_W] * along;
                for (int64_t i = 0; i < runs; i++)
                    list_run(list, row + i * gap, length);
            }
}

/* Of `count` vectors that lie `step` apart, each with its first `lanes` lanes. */
CVY_INLINE vec sum_vectors(const void *data, convoy_dtype dtype, int64_t first, int64_t step,
                           int64_t count, int lanes)
{
    enum { CHAINS = 4 };
    vec sum[CHAINS] = {0};
    int64_t i = 0;
    for (; i + CHAINS <= count; i += CHAINS) {
        CVY_UNROLL
        for (int j = 0; j < CHAINS; j++)
            sum[j] += vec_load_as(data, dtype, first + (i + j) * step, lanes);
    }
    for (; i < count; i++)
        sum[0] += vec_load_as(data, dtype, first + i * step, lanes);
    return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

/* Of one channel of a plane whose rows are dense, or of a vector of channels that are. */
CVY_INLINE vec sum_plane(const void *plane, convoy_dtype dtype, const cvy_strides *s,
                         const cvy_pixel_box *box, int64_t c, bool planar)
{
    const int64_t width = box->size[CVY_W], whole = width / VEC_LANES;
    const int lanes = vec_count(box->channels - c);
    vec sum = vec_zero();
    for (int64_t h = 0; h < box->size[CVY_H]; h++) {
        const int64_t row =
            c * s->channel + h * s->axis[CVY_H] + box->first[CVY_W] * s->axis[CVY_W];
        if (planar)
            sum += sum_vectors(plane, dtype, row, VEC_LANES, whole, VEC_LANES) +
                   vec_load_as(plane, dtype, row + whole * VEC_LANES, (int)(width % VEC_LANES));
        else if (lanes == VEC_LANES)
            sum += sum_vectors(plane, dtype, row, s->axis[CVY_W], width, VEC_LANES);
        else
            sum += sum_vectors(plane, dtype, row, s->axis[CVY_W], width, lanes);
    }
    return sum;
}

static void add_plane(const void *plane, const cvy_images *t, const cvy_pixel_box *box,
                      double *sums)
{
    const cvy_strides *s = &t->strides;
    const bool planar = s->axis[CVY_W] == 1;
    if (!planar && s->channel != 1) {
        for (int64_t c = 0; c < box->channels; c++)
            for (int64_t h = 0; h < box->size[CVY_H]; h++)
                for (int64_t w = box->first[CVY_W]; w < box->first[CVY_W] + box->size[CVY_W]; w++)
                    sums[c] += cvy_load(plane, t->dtype,
                                        c * s->channel + h * s->axis[CVY_H] + w * s->axis[CVY_W]);
        return;
    }
    for (int64_t c = 0; c < box->channels; c += planar ? 1 : VEC_LANES) {
        const vec sum = t->dtype == CONVOY_F32 ? sum_plane(plane, CONVOY_F32, s, box, c, planar)
                                               : sum_plane(plane, t->dtype, s, box, c, planar);
        if (planar)
            sums[c] += vec_sum(sum);
        for (int lane = 0; !planar && lane < vec_count(box->channels - c); lane++)
            sums[c + lane] += sum[lane];
    }
}

void cvy_sum_pixels(const cvy_images *from, const cvy_pixel_box *given, double *sums)
{
    cvy_images t = *from;
    cvy_pixel_box box = *given;
    if (cvy_box_pixels(&box) == 0)
        return;
    join_rows(&t, &box);
    for (int64_t image = 0; image < box.images; image++)
        for (int64_t d = 0; d < box.size[CVY_D]; d++)
            add_plane(row_at(&t, &box, image, d, 0), &t, &box, sums);
}

const cvy_box_ops CVY_ISA_NAME(cvy_boxes) = {cvy_list_pixels, cvy_sum_pixels};
