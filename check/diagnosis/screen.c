/* Computes y with a fast solver and keeps the largest differences of each stretch. */
#include "check/diagnosis/screen.h"

#include <float.h>

#include "core/arith.h"
#include "core/integer.h"
#include "cpu/parallel.h"
#include "dispatch/plan.h"
#include "dispatch/quota.h"

#define LONGEST_SCREEN_SECONDS 5.0
#define MEDIAN_STEP 1.125

/* A large input makes large and harmless differences around it, which must not hide a fault in the
 * same stretch. So each difference is taken as a share, in two ways. */
enum {
    OF_NEARBY, /* of what a transform may mix into the output */
    OF_OUTPUT, /* of the output itself, or of a typical one where it cancels */
    MEASURES,
    STRETCHES = CVY_MAX_SUSPECTS / MEASURES
};

typedef struct {
    cvy_point point;
    double share;
} suspect;

typedef struct {
    const cvy_evidence *e;
    const void *expected; /* NULL: anything finite */
    int64_t outputs, stretch;
    suspect suspects[STRETCHES][MEASURES];
} comparison;

static void step(const cvy_view *view, cvy_point *point)
{
    for (int d = view->dims - 1; d >= 0 && ++point->at[d] == view->size[d]; d--)
        point->at[d] = 0;
}

static void propose(suspect *best, const cvy_point *point, double difference, double size)
{
    const double share = isfinite(difference) ? difference / (size + FLT_MIN) : INFINITY;
    if (share > best->share)
        *best = (suspect){*point, share};
}

/* Moves an estimate of the median by a fixed ratio, so that no outlier moves it far. */
static double follow(double median, double size)
{
    if (size == 0 || !isfinite(size))
        return median;
    return median == 0 ? size : size > median ? median * MEDIAN_STEP : median / MEDIAN_STEP;
}

static void compare_stretch(void *argument, int64_t task, int worker)
{
    (void)worker;
    comparison *c = argument;
    const cvy_evidence *e = c->e;
    const cvy_reference *r = &e->stated;
    const int64_t first = task * c->stretch, end = cvy_min(first + c->stretch, c->outputs);
    suspect best[MEASURES] = {0};
    double typical = 0;
    cvy_point point = cvy_point_at(&r->y, first);
    for (int64_t i = first; i < end; i++, step(&r->y, &point)) {
        const int64_t offset = cvy_point_offset(&r->y, &point), k = point.at[1];
        const double got = cvy_load_number(e->y, r->dtypes[CVY_Y], offset);
        const double expected = c->expected ? cvy_load_number(c->expected, r->dtypes[CVY_Y], offset)
                                : isfinite(got) ? got
                                                : 0;
        if (got == expected || (isnan(got) && isnan(expected)))
            continue;
        const double difference = fabs(got - expected);
        if (cvy_is_quantized(&r->problem)) {
            propose(&best[OF_OUTPUT], &point, difference, 1);
            continue;
        }
        const double size = fabs(expected) + (r->problem.bias ? fabsf(r->inputs.bias[k]) : 0);
        const double nearby = cvy_nearby_sum(&e->nearby, &point).norm *
                              (r->problem.scale ? fabsf(r->inputs.scale[k]) : 1);
        if (isfinite(got) || !cvy_nearby_has_non_finite(&e->nearby, &point))
            propose(&best[OF_NEARBY], &point, difference, size + nearby);
        typical = follow(typical, size);
        propose(&best[OF_OUTPUT], &point, difference, size + typical);
    }
    memcpy(c->suspects[task], best, sizeof best);
}

static void add_suspects(cvy_evidence *e, const void *expected)
{
    comparison c = {e, expected, .outputs = cvy_view_elements(&e->stated.y)};
    c.stretch = cvy_ceil_div(c.outputs, STRETCHES);
    cvy_parallel_for(e->pool, e->pool->threads, cvy_ceil_div(c.outputs, c.stretch), compare_stretch,
                     &c);
    for (int i = 0; i < STRETCHES; i++) {
        const suspect *both = c.suspects[i];
        if (both[OF_NEARBY].share > 0)
            e->points[e->count++] = both[OF_NEARBY].point;
        if (both[OF_OUTPUT].share > 0 &&
            (both[OF_NEARBY].share == 0 ||
             memcmp(&both[0].point, &both[1].point, sizeof(cvy_point)) != 0))
            e->points[e->count++] = both[OF_OUTPUT].point;
    }
}

static convoy_status compare_with(const convoy_plan *plan, cvy_evidence *e, cvy_reason *why)
{
    const cvy_device *cpu = plan->core.device;
    const convoy_problem *p = &plan->core.given;
    const cvy_operand_id result = cvy_result_of(p->pass);
    const size_t sizes[] = {plan->core.candidate.packed_bytes, plan->entry.workspace_bytes,
                            cvy_operand_of(p, result).bytes};
    void *buffers[CVY_COUNT(sizes)] = {NULL};
    convoy_status status = CONVOY_OK;
    for (int i = 0; i < CVY_COUNT(sizes) && status == CONVOY_OK; i++)
        status = cpu->ops->allocate(cpu, sizes[i], &buffers[i], why);
    convoy_tensors tensors = e->stated.given;
    for (cvy_operand_id id = CVY_INPUT_OPERANDS; id < CVY_OPERANDS; id++)
        cvy_set_operand(&tensors, id, id == result ? buffers[2] : NULL);
    convoy_run_args args = cvy_run_args_of(&tensors);
    args.packed = buffers[0];
    args.workspace = buffers[1];
    args.workspace_bytes = sizes[1];
    if (status == CONVOY_OK)
        status = cvy_pack(plan, tensors.w, buffers[0], NULL, why);
    if (status == CONVOY_OK)
        status = cvy_run(plan, &args, why);
    if (status == CONVOY_OK)
        add_suspects(e, buffers[2]);
    for (int i = 0; i < CVY_COUNT(sizes); i++)
        cpu->ops->release(cpu, buffers[i]);
    return status;
}

static bool is_affordable(const convoy_plan *plan)
{
    const size_t bytes =
        plan->core.candidate.packed_bytes +
        cvy_tensor_bytes(&plan->core.given, cvy_result_role(plan->core.given.pass));
    cvy_reason unused;
    return plan->entry.seconds <= LONGEST_SCREEN_SECONDS &&
           cvy_require_memory("", (double)bytes, &unused) == CONVOY_OK;
}

convoy_status cvy_screen(const convoy_context *context, const convoy_problem *normal,
                         cvy_evidence *e, bool *screened, cvy_reason *why)
{
    convoy_context on_cpu = *context;
    convoy_problem direct = *normal;
    on_cpu.wanted = CONVOY_DEVICE_CPU;
    on_cpu.tuning = (cvy_tuning){0};
    direct.math = CONVOY_MATH_DIRECT;
    direct.statistics = 0;
    direct.bias &= direct.pass == CONVOY_PASS_Y;
    convoy_plan *plan = NULL;
    convoy_status status =
        cvy_plan_create(&(cvy_query){&on_cpu, &direct, {0}, CVY_LIKELY}, &plan, why);
    *screened = status == CONVOY_OK && is_affordable(plan);
    if (*screened) {
        status = compare_with(plan, e, why);
    } else if (status == CONVOY_OK || status == CONVOY_ERROR_DECLINED) {
        add_suspects(e, NULL);
        status = CONVOY_OK;
    }
    convoy_plan_destroy(plan);
    return status;
}
