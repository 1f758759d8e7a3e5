/* cpu.dx and cuda.dx: the data gradient of a layer with zero padding, as a forward layer that reads
 * dy. A transposed layer's is a convolution. A convolution's is a transposed layer, or at a stride
 * of 1 a convolution with the flipped filter, which more solvers take. */
#include <stdlib.h>
#include <string.h>

#include "core/arith.h"
#include "core/element.h"
#include "dispatch/child.h"
#include "dispatch/solvers.h"

typedef struct {
    cvy_child child;
    int64_t skipped_bytes; /* of dy, before the first element that reaches dx */
} state;

/* The layer from dy to dx, but for its op and padding. */
static convoy_problem reversed(const convoy_problem *p)
{
    const cvy_view x = cvy_view_of(p, CVY_X), y = cvy_view_of(p, CVY_Y);
    convoy_problem back = *p;
    back.pass = CONVOY_PASS_Y;
    back.layout = p->y_layout;
    back.y_layout = p->layout;
    memcpy(back.x, y.size, sizeof back.x);
    memcpy(back.x_strides, y.stride, sizeof back.x_strides);
    memcpy(back.y_strides, x.stride, sizeof back.y_strides);
    memset(back.output_padding, 0, sizeof back.output_padding);
    return back;
}

/* Negative padding becomes a smaller view of the input. Gives the elements before that view. */
static int64_t crop(convoy_problem *p)
{
    int64_t skipped = 0;
    for (int a = 0; a < p->rank; a++) {
        const int64_t before = cvy_max(-p->pad[a], 0), after = cvy_max(-p->pad_end[a], 0);
        p->x[2 + a] -= before + after;
        p->pad[a] += before;
        p->pad_end[a] += after;
        skipped += before * p->x_strides[2 + a];
    }
    return skipped;
}

static void as_convolution(const convoy_problem *p, convoy_problem *back)
{
    back->op = CONVOY_OP_CONV;
    for (int a = 0; a < p->rank; a++) /* output padding past the stride would add an output */
        if (p->output_padding[a] >= p->stride[a])
            back->pad_end[a] -= p->output_padding[a] - (p->stride[a] - 1);
}

static void as_transposed(const convoy_problem *p, convoy_problem *back)
{
    back->op = CONVOY_OP_TRANSPOSED;
    for (int a = 0; a < p->rank; a++)
        back->output_padding[a] =
            (p->x[2 + a] + p->pad[a] + p->pad_end[a] - cvy_window_extent(p, a)) % p->stride[a];
}

static void as_flipped(const convoy_problem *p, convoy_problem *back)
{
    back->w[0] = p->x[1];
    back->w[1] = p->w[0] / p->groups;
    for (int a = 0; a < p->rank; a++) {
        back->pad[a] = cvy_window_extent(p, a) - 1 - p->pad[a];
        back->pad_end[a] = cvy_window_extent(p, a) - 1 - p->pad_end[a];
    }
}

static cvy_weight_strides flipped_weights(const cvy_problem *p)
{
    cvy_weight_strides w = {p->w.origin, p->w.group, .out = p->w.in, .in = p->w.out};
    for (int a = 0; a < CVY_AXES; a++) {
        w.origin += (p->kernel[a] - 1) * p->w.axis[a];
        w.axis[a] = -p->w.axis[a];
    }
    return w;
}

static convoy_status rewrite(const convoy_problem *given, const cvy_problem *p,
                             cvy_rewrite *forward, int64_t *skipped, cvy_reason *why)
{
    const bool flips = p->op == CONVOY_OP_CONV && p->stride[CVY_D] == 1 && p->stride[CVY_H] == 1 &&
                       p->stride[CVY_W] == 1;
    convoy_problem back = reversed(given);
    (flips ? as_flipped : p->op == CONVOY_OP_CONV ? as_transposed : as_convolution)(given, &back);
    *skipped = crop(&back);
    const convoy_status status = cvy_rewrite_as(&back, forward, why);
    if (status == CONVOY_OK && flips)
        forward->problem.w = flipped_weights(p);
    return status;
}

static bool list_for(const cvy_solver *solver, const cvy_request *request, cvy_offers *offers,
                     cvy_reason *why)
{
    cvy_rewrite forward;
    int64_t skipped;
    return rewrite(request->given, request->problem, &forward, &skipped, why) == CONVOY_OK &&
           cvy_list_children(solver, request, &forward, offers, why);
}

static bool list_on_cpu(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    return list_for(&cvy_cpu_dx_solver, request, offers, why);
}

static bool list_on_gpu(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    return list_for(&cvy_gpu_dx_solver, request, offers, why);
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    state *s = malloc(sizeof *s);
    if (!s)
        return cvy_no_memory(why, "a child plan");
    cvy_rewrite forward;
    int64_t skipped;
    convoy_status status = rewrite(&plan->given, &plan->problem, &forward, &skipped, why);
    if (status != CONVOY_OK || (status = cvy_child_create(plan, &forward, &s->child, why))) {
        free(s);
        return status;
    }
    s->skipped_bytes = skipped * cvy_element_bytes(plan->problem.y_dtype);
    plan->state = s;
    return CONVOY_OK;
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    const state *s = plan->state;
    cvy_args forward = *args;
    forward.x = (const char *)args->dy + s->skipped_bytes;
    forward.y = args->dx;
    forward.dy = forward.dx = NULL;
    return cvy_run_child(plan, &forward, why);
}

#define SHARED_FIELDS                                                                              \
    .capabilities = {CVY_DATA_GRADIENT, CVY_CONVOLUTIONS,     CVY_FLOAT_TYPES,                     \
                     CVY_ZERO_PADDING,  1 << CONVOY_ACT_NONE, 0},                                  \
    .prepare = prepare, .pack = cvy_pack_child, .run = run, .describe = cvy_describe_child,        \
    .release = cvy_release_child

const cvy_solver cvy_cpu_dx_solver = {"cpu.dx", CONVOY_DEVICE_CPU, .list = list_on_cpu,
                                      SHARED_FIELDS};
const cvy_solver cvy_gpu_dx_solver = {"cuda.dx", CONVOY_DEVICE_CUDA, .list = list_on_gpu,
                                      SHARED_FIELDS};
