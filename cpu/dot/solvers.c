/* cpu.dot: convolutions by the instructions that multiply narrow elements and sum them in 32 bits.
 * cpu.dot_pool: quantized poolings, in the same loops. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/integer.h"
#include "cpu/dot/run.h"

enum { KERNEL_INDEX, FORM, ROOM }; /* in a candidate's choice */

static bool make_scheme(const cvy_problem *p, const cvy_cpu *cpu, const int64_t *choice,
                        cvy_dot_scheme *s)
{
    const cvy_dot_form form = (cvy_dot_form)choice[FORM];
    const cvy_dot_kernel *kernel =
        form == CVY_DOT_POOLING ? NULL : cvy_dot_kernel_at(cpu, (int)choice[KERNEL_INDEX]);
    *s = (cvy_dot_scheme){.problem = cvy_dot_simplify(p)};
    s->filter = cvy_dot_filter_of(&s->problem, kernel, form);
    return cvy_dot_choose_boxes(s, cpu, (size_t)choice[ROOM]);
}

static bool offer(const cvy_request *request, cvy_offers *offers, int index, cvy_dot_form form,
                  cvy_reason *why)
{
    static const char *const forms[] = {"dense", "depthwise", "sliding", ""};
    const cvy_cpu *cpu = &request->machine->cpu;
    const size_t room = request->workspace_cap < INT64_MAX ? request->workspace_cap : INT64_MAX;
    cvy_candidate c = {.choice = {index, form, (int64_t)room}};
    cvy_dot_scheme s;
    if (!make_scheme(request->problem, cpu, c.choice, &s))
        return cvy_decline(why, "one output's window passes the limit of 256 MiB");
    const cvy_dot_kernel *kernel = s.filter.kernel;
    if (kernel)
        snprintf(c.variant, sizeof c.variant, "%s,%s", kernel->name, forms[form]);
    c.seconds = cvy_dot_seconds(&s, cpu);
    c.worker_bytes = (size_t)s.scratch.bytes;
    c.packed_bytes = cvy_dot_packed_bytes(&s.filter);
    c.weight_format = cvy_dot_weight_format(request->problem, &s.filter);
    c.untried = kernel && kernel->untried;
    c.accuracy.flushes = request->problem->dtype == CONVOY_BF16;
    cvy_offer(offers, &c);
    return true;
}

static bool takes_operands(const cvy_dot_kernel *kernel, const cvy_problem *p)
{
    if (p->dtype == CONVOY_BF16 || kernel->operands == CVY_DOT_BF16)
        return p->dtype == CONVOY_BF16 && kernel->operands == CVY_DOT_BF16;
    return kernel->operands == CVY_DOT_S16 ||
           cvy_integer_min(p->w_dtype) - p->quantization.w_zero == INT8_MIN;
}

static bool can_slide(const cvy_problem *p)
{
    return p->op == CONVOY_OP_CONV && p->kernel[CVY_D] * p->kernel[CVY_H] > 1 &&
           p->kernel[CVY_W] > 1 && p->kernel[CVY_W] <= CVY_DOT_SLIDING_TAPS &&
           p->stride[CVY_W] <= 2 && p->dilation[CVY_W] == 1;
}

static bool list(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    const cvy_problem *p = request->problem;
    if (p->dtype == CONVOY_BF16 && p->math == CONVOY_MATH_DIRECT)
        return cvy_decline(why, "math=direct rules out instructions that flush subnormals");
    if (p->op == CONVOY_OP_TRANSPOSED &&
        (double)p->stride[CVY_D] * (double)p->stride[CVY_H] * (double)p->stride[CVY_W] >
            CVY_DOT_MOST_PHASES)
        return cvy_decline(why, "the product of the strides passes the limit of %d",
                           CVY_DOT_MOST_PHASES);
    cvy_explain(why, "dtype is bf16, and this processor has neither AVX-512 BF16 nor AMX");
    const bool depthwise = p->in_channels == 1 && p->out_channels == 1 && p->groups > 1;
    bool any = false;
    const cvy_dot_kernel *kernel;
    for (int i = 0; (kernel = cvy_dot_kernel_at(&request->machine->cpu, i)); i++) {
        if (!takes_operands(kernel, p))
            continue;
        any |= offer(request, offers, i,
                     depthwise && kernel->depthwise ? CVY_DOT_DEPTHWISE : CVY_DOT_DENSE, why);
        if (depthwise && kernel->sliding && can_slide(p))
            any |= offer(request, offers, i, CVY_DOT_SLIDING, why);
    }
    return any;
}

static bool list_pooling(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    if (!cvy_is_quantized(request->given))
        return cvy_decline(why, "dtype and y_dtype are f32, needs u8 or s8 for one of them");
    return offer(request, offers, 0, CVY_DOT_POOLING, why);
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    cvy_dot_scheme s;
    if (!make_scheme(&plan->problem, &plan->machine->cpu, plan->candidate.choice, &s))
        return cvy_fail(why, CONVOY_ERROR_DECLINED, "the window is too large for this batch");
    cvy_dot_divide(&s, &plan->machine->cpu, plan->workers);
    const cvy_dot_filter *f = &s.filter;
    if (f->kernel && f->kernel->enable && !f->kernel->enable())
        return cvy_fail(why, CONVOY_ERROR_DECLINED, "the operating system does not permit %s",
                        f->kernel->name);
    cvy_dot_state *state = malloc(sizeof *state + (size_t)f->phases * sizeof(cvy_dot_phase) +
                                  (size_t)f->steps * sizeof(int32_t));
    if (!state)
        return cvy_no_memory(why, "a plan");
    int32_t *steps = (int32_t *)(state->phases + f->phases);
    state->scheme = s;
    state->steps = steps;
    for (int64_t i = 0; i < f->phases; steps += state->phases[i++].steps) {
        state->phases[i] = cvy_dot_phase_at(&s.problem, f, i);
        if (f->form != CVY_DOT_SLIDING)
            cvy_dot_list_steps(&s, &state->phases[i], steps);
    }
    plan->state = state;
    return CONVOY_OK;
}

static convoy_status pack(const cvy_plan *plan, const void *w, void *packed, void *stream,
                          cvy_reason *why)
{
    (void)stream, (void)why;
    const cvy_dot_scheme *s = &((const cvy_dot_state *)plan->state)->scheme;
    cvy_dot_pack(&s->problem, &s->filter, &plan->device->pool, plan->workers, w, packed);
    return CONVOY_OK;
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    (void)why;
    cvy_dot_run(plan, args);
    return CONVOY_OK;
}

static void describe(const cvy_plan *plan, cvy_description *description)
{
    const cvy_dot_scheme *s = &((const cvy_dot_state *)plan->state)->scheme;
    snprintf(description->tiles, sizeof description->tiles,
             "boxes of %" PRId64 " images x %" PRId64 "x%" PRId64 "x%" PRId64 " positions, %" PRId64
             " columns at a time; sums of %" PRId64 " steps in %" PRId64 " phases; x is %s",
             s->axis[CVY_BOX_N].box, s->axis[CVY_BOX_D].box, s->axis[CVY_BOX_H].box,
             s->axis[CVY_BOX_W].box, s->columns, s->filter.steps, s->filter.phases,
             s->in_place ? "read in place" : "staged");
}

static const cvy_solver dot = {
    .name = "cpu.dot",
    .device = CONVOY_DEVICE_CPU,
    .capabilities = {CVY_FORWARD, CVY_CONVOLUTIONS, CVY_BYTE_TYPES | 1 << CONVOY_BF16,
                     CVY_MAPPED_PADDINGS, CVY_ALL_ACTS, CVY_QUANTIZED | CVY_MIXED_TYPES},
    .list = list,
    .prepare = prepare,
    .pack = pack,
    .run = run,
    .describe = describe};

static const cvy_solver dot_pool = {
    .name = "cpu.dot_pool",
    .device = CONVOY_DEVICE_CPU,
    .capabilities = {CVY_FORWARD, CVY_POOLINGS, CVY_BYTE_TYPES | 1 << CONVOY_F32, CVY_ZERO_PADDING,
                     CVY_ALL_ACTS, CVY_QUANTIZED | CVY_MIXED_TYPES},
    .list = list_pooling,
    .prepare = prepare,
    .run = run,
    .describe = describe};

const cvy_solver *const cvy_cpu_dot_solvers[] = {&dot, &dot_pool, NULL};
