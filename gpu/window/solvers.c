/* The solvers for layers whose outputs sum over few channels, or have few channels themselves, so
 * that a matrix product has too little to reuse. They differ only in which layers they admit. */
#include <inttypes.h>
#include <stdlib.h>

#include "gpu/window/window.h"

enum { MOST_GROUP_CHANNELS = 16, MOST_HEAD_CHANNELS = 8 };

static const cvy_window_method *const methods[CVY_WINDOW_METHODS] = {
    [CVY_BY_POINT] = &cvy_point_method,
    [CVY_BY_STRIP] = &cvy_strip_method,
    [CVY_BY_TILE] = &cvy_tile_method};

static const cvy_window_method *method_of(const cvy_plan *plan)
{
    return methods[plan->candidate.choice[0]];
}

/* Where all methods decline, the reason is that of the last one tried, the tile method. */
static bool list_methods(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    cvy_problem p = *request->problem;
    cvy_window_search search = {
        .request = request, .problem = &p, .gpu = &request->machine->gpu, .offers = offers};
    if (request->batch_invariant)
        p.batch = 1;
    if (!cvy_is_pooling(p.op) && !cvy_size_weights(&p, &search.blank, why))
        return false;
    bool offered = false;
    for (int m = 0; m < CVY_WINDOW_METHODS; m++) {
        search.blank.choice[0] = m;
        offered |= methods[m]->list(&search, why);
    }
    return offered;
}

static bool list_depthwise(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    const cvy_problem *p = request->problem;
    if (p->in_channels != 1)
        return cvy_decline(why, "a group has %" PRId64 " input channels, needs 1", p->in_channels);
    return list_methods(request, offers, why);
}

static bool list_grouped(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    const cvy_problem *p = request->problem;
    if (p->in_channels < 2 || p->in_channels > MOST_GROUP_CHANNELS)
        return cvy_decline(why, "a group has %" PRId64 " input channels, needs 2 to %d",
                           p->in_channels, MOST_GROUP_CHANNELS);
    if (p->out_channels > 2 * MOST_GROUP_CHANNELS)
        return cvy_decline(why, "a group has %" PRId64 " output channels, needs at most %d",
                           p->out_channels, 2 * MOST_GROUP_CHANNELS);
    return list_methods(request, offers, why);
}

static bool list_head(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    const cvy_problem *p = request->problem;
    if (p->in_channels <= MOST_GROUP_CHANNELS)
        return cvy_decline(why, "a group has %" PRId64 " input channels, needs over %d",
                           p->in_channels, MOST_GROUP_CHANNELS);
    if (p->out_channels > MOST_HEAD_CHANNELS)
        return cvy_decline(why, "a group has %" PRId64 " output channels, needs at most %d",
                           p->out_channels, MOST_HEAD_CHANNELS);
    return list_methods(request, offers, why);
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    void *state = calloc(1, method_of(plan)->state_bytes);
    if (!state)
        return cvy_no_memory(why, "a plan");
    const convoy_status status = method_of(plan)->prepare(plan, state, why);
    if (status)
        free(state);
    else
        plan->state = state;
    return status;
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    return method_of(plan)->run(plan, plan->state, args, why);
}

static void describe(const cvy_plan *plan, cvy_description *description)
{
    method_of(plan)->describe(plan->state, description);
}

#define WINDOW_SOLVER(solver_name, ops, list_kind, pack_weights)                                   \
    {                                                                                              \
        .name = (solver_name),                                                                     \
        .device = CONVOY_DEVICE_CUDA, .capabilities = {CVY_FORWARD,     (ops),                     \
                                                       CVY_FLOAT_TYPES, CVY_MAPPED_PADDINGS,       \
                                                       CVY_ALL_ACTS,    0},                        \
        .list = (list_kind), .prepare = prepare, .pack = (pack_weights), .run = run,               \
        .describe = describe                                                                       \
    }

static const cvy_solver pool = WINDOW_SOLVER("cuda.pool", CVY_POOLINGS, list_methods, NULL);
static const cvy_solver depthwise =
    WINDOW_SOLVER("cuda.depthwise", CVY_CONVOLUTIONS, list_depthwise, cvy_window_pack);
static const cvy_solver grouped =
    WINDOW_SOLVER("cuda.grouped", CVY_CONVOLUTIONS, list_grouped, cvy_window_pack);
static const cvy_solver head =
    WINDOW_SOLVER("cuda.head", CVY_CONVOLUTIONS, list_head, cvy_window_pack);

const cvy_solver *const cvy_gpu_window_solvers[] = {&pool, &depthwise, &grouped, &head, NULL};
