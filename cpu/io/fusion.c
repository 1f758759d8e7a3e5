/* Prologues and statistics within a solver: when they apply, their price, and the parts. */
#include "cpu/io/fusion.h"

#include "core/arith.h"
#include "cpu/prices.h"

bool cvy_accepts_fusion(const cvy_request *request, cvy_reason *why)
{
    if (request->problem->statistics && request->batch_invariant)
        return cvy_decline(why, "its statistics depend on the batch, and batch_invariant is set");
    return true;
}

static int64_t output_channels(const cvy_problem *p)
{
    return p->groups * p->out_channels;
}

double cvy_fusion_seconds(const cvy_problem *p, const cvy_cpu *cpu, double loaded)
{
    const cvy_fusion_prices *price = &cpu->prices->fusion;
    const double multiply_add = 2 * CVY_LINE_FLOATS * cpu->hertz / cpu->flops;
    const double inputs = (double)(p->batch * p->groups * p->in_channels * cvy_volume(p->in));
    double cycles = 0;
    if (cvy_has_prologue(&p->prologue))
        cycles += price->scaled_line * loaded;
    if (!cvy_act_is_piecewise(p->prologue.act))
        cycles += price->smooth_line * multiply_add * fmax(loaded - inputs, 0);
    if (p->statistics)
        cycles += (double)(p->batch * output_channels(p)) *
                  (price->measured_line * (double)cvy_volume(p->out) +
                   price->measured_channel * CVY_LINE_FLOATS);
    return cycles / CVY_LINE_FLOATS / cpu->hertz;
}

typedef struct {
    int64_t image, pixels;
    cvy_moment moments[];
} statistics_part;

static size_t part_bytes(const cvy_problem *p)
{
    return sizeof(statistics_part) + (size_t)output_channels(p) * sizeof(cvy_moment);
}

size_t cvy_statistics_bytes(const cvy_problem *p, int64_t parts)
{
    return p->statistics ? (size_t)parts * part_bytes(p) : 0;
}

static statistics_part *part_at(const cvy_problem *p, const cvy_args *args, int64_t index)
{
    return (statistics_part *)((char *)args->workspace + (size_t)index * part_bytes(p));
}

void cvy_begin_statistics(const cvy_problem *p, const cvy_args *args, int64_t parts)
{
    for (int64_t i = 0; i < parts; i++)
        part_at(p, args, i)->pixels = 0;
}

int64_t cvy_measure_box(const cvy_problem *p, const cvy_args *args, const cvy_io_ops *io,
                        const cvy_output_box *box, int64_t part, int64_t before)
{
    statistics_part *to = part_at(p, args, part);
    int64_t count[CVY_AXES], step[CVY_AXES];
    int64_t first = box->image * p->y.image + box->channel * p->y.channel;
    for (int a = 0; a < CVY_AXES; a++) {
        count[a] = box->count[a];
        step[a] = box->step[a] * p->y.axis[a];
        first += box->first[a] * p->y.axis[a];
    }
    for (int a = CVY_H; a >= CVY_D; a--) /* rows that follow one another are one row */
        if (step[a] == count[CVY_W] * step[CVY_W]) {
            count[CVY_W] *= count[a];
            count[a] = 1;
        }
    const cvy_io_matrix y = {args->y, p->y_dtype, {p->y.channel, step[CVY_W]}};
    for (int64_t d = 0; d < count[CVY_D]; d++)
        for (int64_t h = 0; h < count[CVY_H]; h++, before += count[CVY_W])
            io->add_moments(&(cvy_moments_job){
                cvy_matrix_at(y, first + d * step[CVY_D] + h * step[CVY_H]), box->channels,
                count[CVY_W], before, to->moments + box->channel});
    if (box->channel == 0) {
        to->image = box->image;
        to->pixels = before;
    }
    return before;
}

void cvy_end_statistics(const cvy_problem *p, const cvy_args *args, int64_t parts)
{
    const int64_t channels = output_channels(p);
    statistics_part *total = NULL;
    for (int64_t i = 0; i < parts; i++) {
        statistics_part *part = part_at(p, args, i);
        if (part->pixels == 0)
            continue;
        if (total && total->image == part->image) {
            for (int64_t c = 0; c < channels; c++)
                cvy_merge_moment(&total->moments[c], total->pixels, part->moments[c], part->pixels);
            total->pixels += part->pixels;
        } else {
            total = part;
        }
        if (total->pixels == cvy_volume(p->out))
            cvy_store_statistics(args->statistics + 2 * total->image * channels, total->moments,
                                 channels, total->pixels);
    }
}
