/* Chooses outputs within a budget of work, and computes the reference at them. */
#include "check/sample.h"

#include <stdlib.h>

#include "check/random.h"
#include "cpu/parallel.h"

enum {
    FEWEST_POINTS = 192,
    OUTPUT_COST = 64,    /* of choosing an output, its epilogue and its bound, in products */
    FEWEST_WEIGHTS = 64, /* each is a sum over the whole batch */
    TAP_COST = 4,
    PROLOGUE_COST = 8, /* times that of a product */
    TASK_COST = 1 << 17,
    EDGE_DEPTH = 4,
    TILE_REACH = 6, /* outputs beyond a window that a tile may share with it */
};

static int64_t taps_per_output(const cvy_reference *r)
{
    const convoy_problem *p = &r->problem;
    const bool spreads = p->op == CONVOY_OP_TRANSPOSED || r->form == CVY_ROUTED_SUMS;
    int64_t taps = 1;
    for (int a = 0; a < p->rank; a++)
        taps *= spreads ? cvy_ceil_div(p->kernel[a], p->stride[a]) : p->kernel[a];
    return taps;
}

int64_t cvy_terms_per_output(const cvy_reference *r)
{
    if (r->form != CVY_WEIGHT_SUMS)
        return taps_per_output(r) * (r->x.size[1] / r->problem.groups);
    const cvy_view *walked = r->problem.op == CONVOY_OP_TRANSPOSED ? &r->x : &r->w;
    return cvy_view_elements(walked) / walked->size[1];
}

int64_t cvy_output_cost(const cvy_reference *r)
{
    const convoy_problem *p = &r->problem;
    const int64_t terms = cvy_terms_per_output(r);
    if (r->form == CVY_WEIGHT_SUMS)
        return terms + OUTPUT_COST;
    if (r->form == CVY_ROUTED_SUMS)
        return terms * TAP_COST * p->kernel[0] * p->kernel[1] * p->kernel[2] + OUTPUT_COST;
    return terms * (cvy_asks_for_prologue(p) ? PROLOGUE_COST : 1) + taps_per_output(r) * TAP_COST +
           OUTPUT_COST;
}

static cvy_point corner(const cvy_view *y, int64_t index)
{
    cvy_point point = {{0}};
    for (int d = 0; d < y->dims; d++)
        point.at[d] = (index >> d & 1) * (y->size[d] - 1);
    return point;
}

static cvy_point anywhere(const cvy_view *y, bool favour_edges, cvy_random *random)
{
    cvy_point point = {{0}};
    for (int d = 0; d < y->dims; d++) {
        const int64_t last = y->size[d] - 1;
        if (favour_edges && cvy_one_in(random, 2)) {
            const int64_t depth = cvy_random_in(random, 0, cvy_min(EDGE_DEPTH - 1, last));
            point.at[d] = cvy_one_in(random, 3) ? depth : last - depth;
        } else {
            point.at[d] = cvy_random_in(random, 0, last);
        }
    }
    return point;
}

/* An output that depends on an input, or shares a tile with one that does. */
static cvy_point around(const cvy_reference *r, const cvy_point *input, cvy_random *random)
{
    const convoy_problem *p = &r->problem;
    const int64_t inputs = r->x.size[1] / p->groups, outputs = r->y.size[1] / p->groups;
    cvy_point point = {{input->at[0]}};
    point.at[1] = input->at[1] / inputs * outputs + cvy_random_in(random, -1, outputs);
    const int64_t beyond = cvy_one_in(random, 2) ? 1 : TILE_REACH;
    for (int a = 0; a < p->rank; a++) {
        const int64_t i = input->at[2 + a];
        const int64_t shift =
            cvy_random_in(random, -beyond, p->kernel[a] - 1 + beyond) * p->dilation[a] - p->pad[a];
        if (r->form == CVY_ROUTED_SUMS)
            point.at[2 + a] = (p->op == CONVOY_OP_MAXPOOL ? i : i * p->stride[a]) + shift;
        else
            point.at[2 + a] = p->op == CONVOY_OP_TRANSPOSED ? i * p->stride[a] + shift
                                                            : (i - shift) / p->stride[a];
    }
    for (int d = 0; d < r->y.dims; d++)
        point.at[d] = cvy_clamp(point.at[d], 0, r->y.size[d] - 1);
    return point;
}

/* An element of dw that an input's channel goes into. */
static cvy_point weight_of(const cvy_reference *r, const cvy_point *input, cvy_random *random)
{
    const int64_t channel = input->at[1], rows = r->y.size[0] / r->problem.groups;
    cvy_point point = anywhere(&r->y, false, random);
    if (r->problem.op == CONVOY_OP_TRANSPOSED) {
        point.at[0] = channel;
    } else {
        point.at[0] = channel / r->y.size[1] * rows + point.at[0] % rows;
        point.at[1] = channel % r->y.size[1];
    }
    return point;
}

static cvy_point choose(const cvy_reference *r, const cvy_sampling *s, int64_t i,
                        cvy_random *random)
{
    if (i < 1 << r->y.dims)
        return corner(&r->y, i);
    if (s->input_count > 0 && i % 2 == 0)
        return (r->form == CVY_WEIGHT_SUMS ? weight_of
                                           : around)(r, &s->inputs[i / 2 % s->input_count], random);
    return anywhere(&r->y, i % 4 == 1, random);
}

convoy_status cvy_sample_create(const cvy_reference *r, const cvy_sampling *sampling,
                                cvy_sample *sample, cvy_reason *why)
{
    const int64_t outputs = cvy_view_elements(&r->y);
    const int64_t affordable = cvy_max(sampling->budget / cvy_output_cost(r),
                                       r->form == CVY_WEIGHT_SUMS ? FEWEST_WEIGHTS : FEWEST_POINTS);
    *sample = (cvy_sample){.count = cvy_min(outputs, affordable)};
    sample->points = calloc((size_t)sample->count + 1, sizeof *sample->points);
    sample->exact = calloc((size_t)sample->count + 1, sizeof *sample->exact);
    if (!sample->points || !sample->exact) {
        cvy_sample_destroy(sample);
        return cvy_no_memory(why, "the reference's values");
    }
    cvy_random random = cvy_random_stream(sampling->seed, 0);
    for (int64_t i = 0; i < sample->count; i++)
        sample->points[i] =
            sample->count == outputs ? cvy_point_at(&r->y, i) : choose(r, sampling, i, &random);
    return CONVOY_OK;
}

void cvy_sample_destroy(cvy_sample *sample)
{
    free(sample->points);
    free(sample->exact);
    *sample = (cvy_sample){0};
}

typedef struct {
    cvy_sample *sample;
    const cvy_reference *reference;
    int64_t points_per_task;
} compute_job;

static void compute_task(void *argument, int64_t task, int worker)
{
    (void)worker;
    const compute_job *job = argument;
    const int64_t end = cvy_min((task + 1) * job->points_per_task, job->sample->count);
    for (int64_t i = task * job->points_per_task; i < end; i++)
        job->sample->exact[i] = cvy_reference_at(job->reference, &job->sample->points[i]);
}

void cvy_sample_compute(cvy_sample *sample, const cvy_reference *r, const cvy_pool *pool)
{
    compute_job job = {sample, r, cvy_ceil_div(TASK_COST, cvy_output_cost(r))};
    cvy_parallel_for(pool, pool->threads, cvy_ceil_div(sample->count, job.points_per_task),
                     compute_task, &job);
}
