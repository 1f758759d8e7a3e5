/* cuda.dx.pool: the data gradient of both poolings. A max pooling first marks each window's winner
 * in the workspace, for as many images at a time as fit there. */
#include <stdio.h>
#include <stdlib.h>

#include "core/arith.h"
#include "core/element.h"
#include "gpu/gradient/layer.h"
#include "gpu/gradient/pool.h"
#include "gpu/gradient/solvers.h"
#include "gpu/launch.h"
#include "gpu/prices.h"

enum { MOST_MARKED_TAPS = 256, MOST_BLOCKS = 1 << 30, VECTOR_BYTES = 16 };

static const char *const kinds[] = {"average", "marked", "search"};

typedef struct {
    cvy_call mark[2], gather[2]; /* for any pointers, and for aligned ones */
    cvy_pool_dx_kind kind;
    int64_t images; /* of a launch */
    int64_t runs;   /* of a pixel's channels */
    bool vectors;
} state;

static int64_t span_of(const cvy_problem *p, const cvy_strides *s, const int64_t size[CVY_AXES])
{
    int64_t span = (p->batch - 1) * s->image + (p->groups - 1) * s->channel + 1;
    for (int a = 0; a < CVY_AXES; a++)
        span += (size[a] + p->pad[a] + p->kernel[a] * p->dilation[a]) * cvy_max(s->axis[a], 1);
    return cvy_max(span, p->batch * p->groups * cvy_volume(size));
}

static bool is_large(const cvy_problem *p)
{
    return cvy_max(span_of(p, &p->x, p->in), span_of(p, &p->y, p->out)) > INT32_MAX;
}

static bool has_vectors(const cvy_problem *p)
{
    int64_t strides = p->x.image | p->y.image;
    for (int a = 0; a < CVY_AXES; a++)
        strides |= p->x.axis[a] | p->y.axis[a];
    return p->x.channel == 1 && p->y.channel == 1 && p->groups % CVY_POOL_DX_RUN == 0 &&
           strides * cvy_element_bytes(p->dtype) % VECTOR_BYTES == 0 && !is_large(p);
}

static int64_t runs_of(const cvy_problem *p)
{
    return is_large(p) ? p->groups : cvy_ceil_div(p->groups, CVY_POOL_DX_RUN);
}

static int64_t marks_of_image(const cvy_problem *p)
{
    return runs_of(p) * CVY_POOL_DX_RUN * cvy_volume(p->out);
}

static void offer(const cvy_request *request, cvy_pool_dx_kind kind, int64_t images,
                  cvy_offers *offers)
{
    const cvy_problem *p = request->problem;
    const cvy_gpu *gpu = &request->machine->gpu;
    const double taps = (double)cvy_volume(p->kernel);
    const bool marks = kind == CVY_POOL_DX_MARKED;
    const double passes = kind == CVY_POOL_DX_AVERAGE ? 1 : marks ? 2 : taps + 1;
    const double clocks = gpu->prices->gradient.pooled_tap * passes * cvy_operations(p);
    cvy_candidate c = {
        .seconds = gpu->prices->pass.launch / gpu->hertz * (1 + marks) +
                   hypot(clocks / (gpu->multiprocessors * gpu->hertz),
                         cvy_traffic_bytes(p) / gpu->memory_bytes_per_second),
        .workspace_bytes = marks ? (size_t)(images * marks_of_image(p)) : 0,
        .choice = {kind, images},
    };
    snprintf(c.variant, sizeof c.variant, "%s", kinds[kind]);
    cvy_offer(offers, &c);
}

static bool list(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    (void)why;
    const cvy_problem *p = request->problem;
    const int64_t fit = (int64_t)cvy_gradient_room(request) / marks_of_image(p);
    offer(request, p->op == CONVOY_OP_AVGPOOL ? CVY_POOL_DX_AVERAGE : CVY_POOL_DX_SEARCH, p->batch,
          offers);
    if (p->op == CONVOY_OP_MAXPOOL && cvy_volume(p->kernel) <= MOST_MARKED_TAPS && fit > 0 &&
        !is_large(p))
        offer(request, CVY_POOL_DX_MARKED, cvy_even_piece(p->batch, fit, 1), offers);
    return true;
}

static cvy_pool_items items_of(const cvy_pool_dx_run *job, const int64_t size[CVY_AXES],
                               int64_t images, int64_t runs)
{
    cvy_pool_items items = {.count = images * runs * cvy_volume(size)};
    items.size[job->channels_last ? 0 : CVY_AXES] = runs;
    for (int a = 0; a < CVY_AXES; a++)
        items.size[CVY_W - a + job->channels_last] = size[a];
    for (int i = 0; i <= CVY_AXES && items.count <= INT32_MAX; i++)
        items.by[i] = cvy_divider_of(items.size[i]);
    return items;
}

static cvy_strides marks_of(const cvy_pool_dx_run *job, int64_t runs)
{
    const int64_t pixels = cvy_volume(job->problem.out);
    cvy_strides s = {.image = runs * pixels, .channel = job->channels_last ? 1 : pixels};
    for (int a = CVY_W; a >= 0; a--)
        s.axis[a] = a < CVY_W            ? s.axis[a + 1] * job->problem.out[a + 1]
                    : job->channels_last ? runs
                                         : 1;
    return s;
}

static cvy_call sized(cvy_call call, int64_t items)
{
    call.launch = (cvy_launch){
        .grid = {(uint32_t)cvy_min(cvy_ceil_div(items, CVY_POOL_DX_THREADS), MOST_BLOCKS)},
        .threads = CVY_POOL_DX_THREADS};
    return call;
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    const cvy_problem *p = &plan->problem;
    const char *type = is_large(p) ? "large" : cvy_kernel_type(p->dtype);
    state s = {.kind = (cvy_pool_dx_kind)plan->candidate.choice[0],
               .images = plan->candidate.choice[1],
               .runs = runs_of(p),
               .vectors = has_vectors(p)};
    convoy_status status = CONVOY_OK;
    for (int aligned = 0; aligned < 2 && status == CONVOY_OK; aligned++) {
        const char *way = aligned && s.vectors ? ".vectors" : "";
        status = cvy_call_find(&s.gather[aligned], plan->device, 56, why, "dx.%s.%s%s",
                               kinds[s.kind], type, way);
        if (status == CONVOY_OK && s.kind == CVY_POOL_DX_MARKED)
            status =
                cvy_call_find(&s.mark[aligned], plan->device, 56, why, "dx.mark.%s%s", type, way);
    }
    if (status != CONVOY_OK)
        return status;
    if (!(plan->state = malloc(sizeof s)))
        return cvy_no_memory(why, "a plan");
    *(state *)plan->state = s;
    return CONVOY_OK;
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    const state *s = plan->state;
    const cvy_problem *p = &plan->problem;
    const int64_t element = cvy_element_bytes(p->dtype);
    const bool aligned =
        ((uintptr_t)args->x | (uintptr_t)args->dy | (uintptr_t)args->dx) % VECTOR_BYTES == 0;
    cvy_pool_dx_run job = {.problem = *p,
                           .winners = args->workspace,
                           .channels_last = s->vectors || p->x.channel < p->x.axis[CVY_W]};
    job.marks = marks_of(&job, s->runs);
    for (int a = 0; a < CVY_AXES; a++) {
        job.stride[a] = cvy_divider_of(p->stride[a]);
        job.dilation[a] = cvy_divider_of(p->kernel[a] > 1 ? p->dilation[a] : 1);
    }
    convoy_status status = CONVOY_OK;
    for (int64_t first = 0; first < p->batch && status == CONVOY_OK; first += s->images) {
        const int64_t images = cvy_min(s->images, p->batch - first);
        job.x = args->x ? (const char *)args->x + first * p->x.image * element : NULL;
        job.dx = (char *)args->dx + first * p->x.image * element;
        job.dy = (const char *)args->dy + first * p->y.image * element;
        job.inputs = items_of(&job, p->in, images, s->runs);
        job.outputs = items_of(&job, p->out, images, s->runs);
        const cvy_call mark = sized(s->mark[aligned], job.outputs.count);
        const cvy_call gather = sized(s->gather[aligned], job.inputs.count);
        if (s->kind == CVY_POOL_DX_MARKED)
            status = cvy_call_launch(&mark, plan->device, &job, args->stream, why);
        if (status == CONVOY_OK)
            status = cvy_call_launch(&gather, plan->device, &job, args->stream, why);
    }
    return status;
}

static void describe(const cvy_plan *plan, cvy_description *description)
{
    const state *s = plan->state;
    const cvy_problem *p = &plan->problem;
    const int64_t runs = s->images * s->runs;
    const cvy_call mark = sized(s->mark[1], runs * cvy_volume(p->out));
    const cvy_call gather = sized(s->gather[1], runs * cvy_volume(p->in));
    snprintf(description->tiles, sizeof description->tiles, "a thread has 1 pixel x %d channels",
             is_large(p) ? 1 : CVY_POOL_DX_RUN);
    if (s->kind == CVY_POOL_DX_MARKED)
        cvy_call_describe(&mark, description);
    cvy_call_describe(&gather, description);
}

const cvy_solver cvy_cuda_pool_gradient = {
    .name = "cuda.dx.pool",
    .device = CONVOY_DEVICE_CUDA,
    .capabilities = {CVY_DATA_GRADIENT, CVY_POOLINGS, CVY_FLOAT_TYPES, CVY_ZERO_PADDING,
                     1 << CONVOY_ACT_NONE, 0},
    .list = list,
    .prepare = prepare,
    .run = run,
    .describe = describe,
};
