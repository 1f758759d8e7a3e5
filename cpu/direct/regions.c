/* Merges regions of y, and runs each as a problem of its own. */
#include "cpu/direct/regions.h"

#include "cpu/direct/run.h"

/* A region of this many pixels multiplies for longer than its weights take to arrive. */
enum { PIXELS_TO_HIDE_WEIGHTS = 64 };

void cvy_begin_regions(cvy_region_queue *queue, const cvy_plan *plan, const cvy_method *method,
                       cvy_args args, char *scratch)
{
    queue->plan = plan;
    queue->method = method;
    queue->args = args;
    queue->scratch = scratch;
    queue->count = 0;
}

/* Grows `region` by `other`, if together they form a box. */
static bool absorb(cvy_region *region, const cvy_region *other)
{
    int along = -1;
    for (int a = 0; a < CVY_REGION_AXES; a++) {
        if (region->first[a] == other->first[a] && region->end[a] == other->end[a])
            continue;
        if (along >= 0 || (region->end[a] != other->first[a] && other->end[a] != region->first[a]))
            return false;
        along = a;
    }
    for (int a = 0; a < CVY_REGION_AXES; a++) {
        region->first[a] = cvy_min(region->first[a], other->first[a]);
        region->end[a] = cvy_max(region->end[a], other->end[a]);
    }
    return true;
}

void cvy_queue_region(cvy_region_queue *queue, cvy_region region)
{
    for (int i = queue->count - 1; i >= 0; i--)
        if (absorb(&region, &queue->regions[i])) {
            queue->regions[i] = queue->regions[--queue->count];
            i = queue->count;
        }
    queue->regions[queue->count++] = region;
    if (queue->count == CVY_MOST_REGIONS)
        cvy_flush_regions(queue);
}

static int64_t extent(const cvy_region *region, int axis)
{
    return region->end[axis] - region->first[axis];
}

/* Each image of x stays whole, so the padding keeps its meaning. It shifts, and may be negative. */
static cvy_problem crop_problem(const cvy_problem *whole, const cvy_region *region)
{
    cvy_problem p = *whole;
    p.statistics = false;
    p.batch = extent(region, CVY_N);
    p.groups = extent(region, CVY_REGION_GROUP);
    for (int a = 0; a < CVY_AXES; a++) {
        const int64_t per_output = p.op == CONVOY_OP_TRANSPOSED ? 1 : -p.stride[a];
        p.pad[a] += per_output * region->first[a];
        p.pad_end[a] += per_output * (p.out[a] - region->end[a]);
        p.out[a] = extent(region, a);
    }
    return p;
}

static int64_t output_offset(const cvy_strides *strides, const cvy_region *region, int64_t channel)
{
    int64_t offset = region->first[CVY_N] * strides->image + channel * strides->channel;
    for (int a = 0; a < CVY_AXES; a++)
        offset += region->first[a] * strides->axis[a];
    return offset;
}

static cvy_args crop_args(const cvy_problem *p, const cvy_region *region, cvy_args args)
{
    const int64_t bytes = cvy_element_bytes(p->dtype), group = region->first[CVY_REGION_GROUP];
    const int64_t channel = group * p->out_channels;
    args.x = (const char *)args.x +
             (region->first[CVY_N] * p->x.image + group * p->in_channels * p->x.channel) * bytes;
    args.packed = (const float *)args.packed + group * cvy_group_weights(p);
    args.y = (char *)args.y + output_offset(&p->y, region, channel) * bytes;
    if (args.residual)
        args.residual =
            (const char *)args.residual + output_offset(&p->residual, region, channel) * bytes;
    const cvy_prologue_terms pre =
        cvy_prologue_at(p, &args, region->first[CVY_N], group * p->in_channels);
    args.pre_scale = pre.scale;
    args.pre_bias = pre.bias;
    args.scale = cvy_terms_from(args.scale, channel);
    args.bias = cvy_terms_from(args.bias, channel);
    args.slope = cvy_terms_from(args.slope, channel);
    return args;
}

/* Computes what the region has of panels [first, end). */
static void run_region(const cvy_region_queue *queue, const cvy_region *region, int64_t first,
                       int64_t end)
{
    first = cvy_max(first, region->first[CVY_REGION_PANEL]);
    end = cvy_min(end, region->end[CVY_REGION_PANEL]);
    if (first >= end)
        return;
    const cvy_cpu *cpu = &queue->plan->machine->cpu;
    const cvy_problem p = crop_problem(&queue->plan->problem, region);
    const cvy_args args = crop_args(&p, region, queue->args);
    cvy_method method = *queue->method;
    cvy_scheme s;
    cvy_scheme_begin(&s, &p, cpu);
    s.first_channel = first * method.packing.panel;
    s.channels = cvy_min(end * method.packing.panel, p.out_channels) - s.first_channel;
    method.style.joined_rows &= cvy_rows_can_join(&s);
    cvy_scheme_adopt(&s, &method, cpu);
    cvy_scheme_block(&s, cpu, 1);
    cvy_direct_run_blocks(&s, &args, queue->scratch, 0, cvy_block_count(&s));
}

static bool is_small(const cvy_region *region)
{
    int64_t pixels = 1;
    for (int a = 0; a < CVY_BOX_AXES; a++)
        pixels *= extent(region, a);
    return pixels < PIXELS_TO_HIDE_WEIGHTS;
}

/* Small regions take turns with as many panels as L2 keeps. */
void cvy_flush_regions(cvy_region_queue *queue)
{
    const cvy_problem *p = &queue->plan->problem;
    const int64_t panel = queue->method->packing.panel;
    const int64_t panels = cvy_ceil_div(p->out_channels, panel);
    const int64_t panel_bytes =
        panel * p->in_channels * cvy_volume(p->kernel) * (int64_t)sizeof(float);
    const int64_t kept = cvy_max(queue->plan->machine->cpu.l2_bytes / 2 / panel_bytes, 1);
    const cvy_region *const end = queue->regions + queue->count;
    const int64_t turn = queue->count > 1 ? kept : panels;
    for (int64_t first = 0; first < panels; first += turn)
        for (const cvy_region *region = queue->regions; region < end; region++)
            if (is_small(region))
                run_region(queue, region, first, first + turn);
    for (const cvy_region *region = queue->regions; region < end; region++)
        if (!is_small(region))
            run_region(queue, region, 0, panels);
    queue->count = 0;
}
