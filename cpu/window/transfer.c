/* Cuts boxes into the longest rows that cpu/io/io.h can move. */
#include "cpu/window/transfer.h"

#include "core/element.h"
#include "cpu/io/io.h"
#include "cpu/simd/vector.h"

static bool continues(const cvy_image_box *box, const int64_t stride[CVY_AXES], int axis,
                      int64_t pixels)
{
    return box->axis[axis].count == 1 || stride[axis] == pixels * stride[CVY_W];
}

/* Merges H, and then D, into W where the rows follow one another in a patch and in two tensors. */
static cvy_tile_size merge_rows(const cvy_image_box *box, const cvy_patch *patch,
                                const cvy_strides *a, const cvy_strides *b)
{
    cvy_tile_size rows = {box->channels.count,
                          {box->axis[CVY_D].count, box->axis[CVY_H].count, box->axis[CVY_W].count}};
    for (int axis = CVY_H; axis >= CVY_D; axis--) {
        const int64_t pixels = rows.axis[CVY_W];
        if (!continues(box, patch->axis, axis, pixels) || !continues(box, a->axis, axis, pixels) ||
            !continues(box, b->axis, axis, pixels))
            break;
        rows.axis[CVY_W] *= rows.axis[axis];
        rows.axis[axis] = 1;
    }
    return rows;
}

/* Runs of 16-bit elements that are contiguous in their tensor and in scratch. */
typedef struct {
    uint16_t *halves;
    float *floats;
    int64_t count, length, halves_step, floats_step;
} runs;

CVY_INLINE void convert_vector(runs r, convoy_dtype dtype, bool narrows, int64_t i, int lanes)
{
    if (narrows)
        vec_store_as(r.halves, dtype, i, vec_load_as(r.floats, CONVOY_F32, i, lanes), lanes);
    else
        vec_store_as(r.floats, CONVOY_F32, i, vec_load_as(r.halves, dtype, i, lanes), lanes);
}

CVY_INLINE void convert_runs(runs r, convoy_dtype dtype, bool narrows)
{
    for (; r.count > 0; r.count--, r.halves += r.halves_step, r.floats += r.floats_step) {
        int64_t i = 0;
        for (; i + VEC_LANES <= r.length; i += VEC_LANES)
            convert_vector(r, dtype, narrows, i, VEC_LANES);
        if (i < r.length)
            convert_vector(r, dtype, narrows, i, (int)(r.length - i));
    }
}

/* Between a box of a 16-bit tensor and a patch. False where their contiguous axes differ. */
CVY_INLINE bool convert_box(convoy_dtype dtype, const void *tensor, const cvy_strides *s,
                            const cvy_image_box *box, const cvy_patch *patch, bool narrows)
{
    const bool planar = s->axis[CVY_W] == 1 && patch->axis[CVY_W] == 1;
    if (dtype == CONVOY_F32 || !(planar || (s->channel == 1 && patch->channel == 1)))
        return false;
    const cvy_tile_size rows = merge_rows(box, patch, s, s);
    runs r = {.count = planar ? rows.channels : rows.axis[CVY_W],
              .length = planar ? rows.axis[CVY_W] : rows.channels,
              .halves_step = planar ? s->channel : s->axis[CVY_W],
              .floats_step = planar ? patch->channel : patch->axis[CVY_W]};
    if (r.halves_step == r.length && r.floats_step == r.length) {
        r.length *= r.count;
        r.count = 1;
    }
    uint16_t *first = (uint16_t *)tensor + cvy_box_offset(box, s);
    for (int64_t d = 0; d < rows.axis[CVY_D]; d++) {
        for (int64_t h = 0; h < rows.axis[CVY_H]; h++) {
            r.halves = first + d * s->axis[CVY_D] + h * s->axis[CVY_H];
            r.floats = patch->data + d * patch->axis[CVY_D] + h * patch->axis[CVY_H];
            if (dtype == CONVOY_F16)
                convert_runs(r, CONVOY_F16, narrows);
            else
                convert_runs(r, CONVOY_BF16, narrows);
        }
    }
    return true;
}

static void stage_padded(const cvy_problem *p, const cvy_args *args, const cvy_image_box *box,
                         const cvy_patch *to, cvy_load_job *row)
{
    const int64_t start = box->image * p->x.image + box->channels.first * p->x.channel;
    row->size = p->in[CVY_W];
    row->first = box->axis[CVY_W].first;
    row->pixels = box->axis[CVY_W].count;
    for (int64_t d = 0; d < box->axis[CVY_D].count; d++) {
        const int64_t plane = cvy_pad_source(box->axis[CVY_D].first + d, p->in[CVY_D], p->pad_mode);
        for (int64_t h = 0; h < box->axis[CVY_H].count; h++) {
            const int64_t line =
                cvy_pad_source(box->axis[CVY_H].first + h, p->in[CVY_H], p->pad_mode);
            const int64_t offset = start + plane * p->x.axis[CVY_D] + line * p->x.axis[CVY_H];
            row->x = plane < 0 || line < 0
                         ? NULL
                         : (const char *)args->x + offset * cvy_element_bytes(p->dtype);
            row->to = to->data + d * to->axis[CVY_D] + h * to->axis[CVY_H];
            cvy_load_row(row);
        }
    }
}

void cvy_stage_box(const cvy_problem *p, const cvy_args *args, const cvy_image_box *box,
                   const cvy_patch *to)
{
    cvy_load_job row = cvy_layer_loader(p);
    row.channels = box->channels.count;
    row.to_pitch = (cvy_pitch){to->channel, to->axis[CVY_W]};
    cvy_enter(args, CVY_STAGING);
    bool inside = true;
    for (int a = 0; a < CVY_AXES; a++) {
        if (box->axis[a].count == 0)
            return;
        inside = inside && box->axis[a].first >= 0 && cvy_span_end(box->axis[a]) <= p->in[a];
    }
    if (!inside) {
        stage_padded(p, args, box, to, &row);
        return;
    }
    if (convert_box(p->dtype, args->x, &p->x, box, to, false))
        return;
    const cvy_tile_size rows = merge_rows(box, to, &p->x, &p->x);
    const int64_t start = cvy_box_offset(box, &p->x);
    row.size = row.pixels = rows.axis[CVY_W];
    for (int64_t d = 0; d < rows.axis[CVY_D]; d++) {
        for (int64_t h = 0; h < rows.axis[CVY_H]; h++) {
            const int64_t offset = start + d * p->x.axis[CVY_D] + h * p->x.axis[CVY_H];
            row.x = (const char *)args->x + offset * cvy_element_bytes(p->dtype);
            row.to = to->data + d * to->axis[CVY_D] + h * to->axis[CVY_H];
            cvy_load_row(&row);
        }
    }
}

void cvy_box_epilogue(const cvy_problem *p, const cvy_args *args, const cvy_image_box *box,
                      const cvy_patch *sums)
{
    cvy_store_box(p, args, box, sums,
                  !args->scale && !args->bias && !args->residual &&
                      p->epilogue.act == CONVOY_ACT_NONE);
}

static cvy_io_matrix row_of(cvy_io_matrix m, const cvy_strides *s, const cvy_image_box *box,
                            int64_t d, int64_t h)
{
    return cvy_matrix_at(m, cvy_box_offset(box, s) - box->channels.first * s->channel +
                                d * s->axis[CVY_D] + h * s->axis[CVY_H]);
}

void cvy_store_box(const cvy_problem *p, const cvy_args *args, const cvy_image_box *box,
                   const cvy_patch *from, bool has_had_epilogue)
{
    cvy_enter(args, CVY_FINISHING);
    if (has_had_epilogue && convert_box(p->dtype, args->y, &p->y, box, from, true))
        return;
    const cvy_tile_size rows = merge_rows(box, from, &p->y, args->residual ? &p->residual : &p->y);
    cvy_epilogue_job row = cvy_layer_epilogue(p, args, box->channels.first);
    if (has_had_epilogue)
        row = (cvy_epilogue_job){.y = row.y, .activation = cvy_no_activation()};
    const cvy_io_matrix y = row.y, residual = row.residual;
    row.sums = (cvy_io_matrix){NULL, CONVOY_F32, {from->channel, from->axis[CVY_W]}};
    row.channels = rows.channels;
    row.pixels = rows.axis[CVY_W];
    for (int64_t d = 0; d < rows.axis[CVY_D]; d++) {
        for (int64_t h = 0; h < rows.axis[CVY_H]; h++) {
            row.sums.data = from->data + d * from->axis[CVY_D] + h * from->axis[CVY_H];
            row.y = row_of(y, &p->y, box, d, h);
            row.residual = row_of(residual, &p->residual, box, d, h);
            cvy_run_epilogue(&row);
        }
    }
}
