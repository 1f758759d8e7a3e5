/* Owns a problem's tensors on the host and on the device, and runs plans on them. */
#include "check/trial.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "check/scan.h"
#include "check/summaries.h"
#include "core/arith.h"
#include "core/element.h"
#include "dispatch/quota.h"

enum { DEFAULT_BUDGET = 6000000, HUGE_PAGE_BYTES = 2 << 20 };

typedef struct {
    size_t bytes;
    void *host, *device; /* the same on a CPU */
} buffer;

struct cvy_trial {
    const cvy_device *device;
    const cvy_heap *heap;
    cvy_pool pool;
    buffer buffers[CVY_OPERANDS];
    cvy_operand_id result;
    convoy_problem normal;
    cvy_data data;
    cvy_reference reference;
    cvy_weighting weighting;
    cvy_sample sample;
};

static convoy_status allocate(const cvy_device *device, const cvy_heap *heap, size_t bytes,
                              size_t alignment, void **memory, cvy_reason *why)
{
    *memory = NULL;
    if (bytes == 0)
        return CONVOY_OK;
    if (!heap)
        return device->ops->allocate(device, bytes, memory, why);
    *memory = heap->allocate(heap->self, bytes, alignment);
    return *memory ? CONVOY_OK : cvy_no_memory(why, "a test buffer");
}

static void release(const cvy_device *device, const cvy_heap *heap, void *memory)
{
    if (memory && heap)
        heap->release(heap->self, memory);
    else if (memory)
        device->ops->release(device, memory);
}

/* Faulting in small pages would take longer than making the data. */
static void *allocate_host(size_t bytes)
{
    if (bytes < HUGE_PAGE_BYTES)
        return malloc(bytes);
    bytes = (size_t)cvy_round_up((int64_t)bytes, HUGE_PAGE_BYTES);
    void *memory = aligned_alloc(HUGE_PAGE_BYTES, bytes);
    if (memory)
        (void)madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

static convoy_status allocate_buffers(cvy_trial *t, const convoy_problem *p, cvy_reason *why)
{
    double total = 0;
    for (cvy_operand_id id = 0; id < CVY_OPERANDS; id++) {
        t->buffers[id].bytes = cvy_operand_of(p, id).bytes;
        total += (double)t->buffers[id].bytes;
    }
    const convoy_status room = cvy_require_memory("", total, why);
    if (room != CONVOY_OK)
        return room;
    for (cvy_operand_id i = 0; i < CVY_OPERANDS; i++) {
        buffer *b = &t->buffers[i];
        const convoy_dtype dtype = cvy_operand_outline(p, i).dtype;
        const convoy_status status = allocate(t->device, t->heap, b->bytes,
                                              (size_t)cvy_element_bytes(dtype), &b->device, why);
        if (status != CONVOY_OK)
            return status;
        if (t->device->kind == CONVOY_DEVICE_CPU || b->bytes == 0)
            b->host = b->device;
        else if (!(b->host = allocate_host(b->bytes)))
            return cvy_no_memory(why, "a test tensor");
    }
    return CONVOY_OK;
}

static convoy_status transfer(const cvy_trial *t, int which, cvy_direction direction,
                              cvy_reason *why)
{
    const buffer *b = &t->buffers[which];
    if (b->host == b->device)
        return CONVOY_OK;
    const bool up = direction == CVY_TO_DEVICE;
    return t->device->ops->copy(t->device, up ? b->device : b->host, up ? b->host : b->device,
                                b->bytes, direction, NULL, why);
}

static convoy_status make_inputs(cvy_trial *t, const convoy_problem *p,
                                 const cvy_trial_options *options, cvy_reason *why)
{
    cvy_data *data = &t->data;
    convoy_tensors inputs = {.size = sizeof inputs};
    for (cvy_operand_id id = 0; id < CVY_OPERANDS; id++) {
        cvy_set_operand(&inputs, id, t->buffers[id].host);
        if (id < CVY_INPUT_OPERANDS)
            data->operands[id] = t->buffers[id].host;
    }
    cvy_data_fill(data, p, options->kind, options->seed, &t->pool);
    if (options->adjust)
        options->adjust(data, p, options->adjustment);
    convoy_status status = CONVOY_OK;
    for (int i = 0; i < CVY_INPUT_OPERANDS && status == CONVOY_OK; i++)
        status = transfer(t, i, CVY_TO_DEVICE, why);
    if (status != CONVOY_OK)
        return status;

    const cvy_sampling sampling = {options->budget ? options->budget : DEFAULT_BUDGET,
                                   options->seed, data->planted, data->planted_count};
    t->reference = cvy_reference_of(p, &inputs);
    if (!cvy_is_quantized(p))
        status = cvy_weighting_create(&t->reference, &t->weighting, why);
    if (status == CONVOY_OK)
        status = cvy_sample_create(&t->reference, &sampling, &t->sample, why);
    if (status != CONVOY_OK)
        return status;
    cvy_sample_compute(&t->sample, &t->reference, &t->pool);
    return t->device->ops->synchronize(t->device, NULL, why);
}

static cvy_pool host_pool(const cvy_device *device)
{
    if (device->kind == CONVOY_DEVICE_CPU)
        return device->pool;
    cpu_set_t cores;
    return (cvy_pool){.threads =
                          sched_getaffinity(0, sizeof cores, &cores) ? 1 : CPU_COUNT(&cores)};
}

convoy_status cvy_trial_create_with(const convoy_problem *normal, const cvy_device *device,
                                    const cvy_trial_options *options, cvy_trial **trial,
                                    cvy_reason *why)
{
    cvy_trial *t = calloc(1, sizeof *t);
    if (!t)
        return cvy_no_memory(why, "a trial");
    t->normal = *normal;
    t->device = device;
    t->heap = options->heap;
    t->result = cvy_result_of(normal->pass);
    t->pool = options->pool ? *options->pool : host_pool(device);
    convoy_status status = allocate_buffers(t, normal, why);
    if (status == CONVOY_OK)
        status = make_inputs(t, normal, options, why);
    if (status != CONVOY_OK) {
        cvy_trial_destroy(t);
        return status;
    }
    *trial = t;
    return CONVOY_OK;
}

convoy_status cvy_trial_create(const convoy_problem *normal, const cvy_device *device,
                               cvy_data_kind kind, uint64_t seed, cvy_trial **trial,
                               cvy_reason *why)
{
    const cvy_trial_options options = {.kind = kind, .seed = seed};
    return cvy_trial_create_with(normal, device, &options, trial, why);
}

void cvy_trial_destroy(cvy_trial *trial)
{
    if (!trial)
        return;
    for (cvy_operand_id i = 0; i < CVY_OPERANDS; i++) {
        if (trial->buffers[i].host != trial->buffers[i].device)
            free(trial->buffers[i].host);
        release(trial->device, trial->heap, trial->buffers[i].device);
    }
    cvy_weighting_destroy(&trial->weighting);
    cvy_sample_destroy(&trial->sample);
    free(trial);
}

convoy_tensors cvy_trial_inputs(const cvy_trial *trial)
{
    convoy_tensors tensors = {.size = sizeof tensors};
    for (cvy_operand_id id = 0; id < CVY_OPERANDS; id++)
        cvy_set_operand(&tensors, id, trial->buffers[id].device);
    return tensors;
}

void *cvy_trial_y(const cvy_trial *trial)
{
    return trial->buffers[trial->result].device;
}

const cvy_reference *cvy_trial_reference(const cvy_trial *trial)
{
    return &trial->reference;
}

const void *cvy_trial_output(const cvy_trial *trial)
{
    return trial->buffers[trial->result].host;
}

const cvy_data_facts *cvy_trial_facts(const cvy_trial *trial)
{
    return &trial->data.facts;
}

const cvy_pool *cvy_trial_pool(const cvy_trial *trial)
{
    return &trial->pool;
}

uint64_t cvy_trial_digest(const cvy_trial *trial)
{
    uint64_t digest = 0;
    for (cvy_operand_id id = CVY_INPUT_OPERANDS; id < CVY_OPERANDS; id++) {
        const cvy_operand o = cvy_operand_of(&trial->normal, id);
        if (o.bytes > 0)
            digest = 3 * digest +
                     cvy_digest(&trial->pool,
                                &(cvy_host_tensor){trial->buffers[id].host, o.dtype, o.view});
    }
    return digest;
}

/* -------------------------------------------------------------------------------- bindings */

/* Poison shows a kernel that counts on what a buffer held before. */
static convoy_status allocate_poisoned(const cvy_trial *t, size_t bytes, size_t alignment,
                                       void **memory, cvy_reason *why)
{
    const convoy_status status = allocate(t->device, t->heap, bytes, alignment, memory, why);
    if (status != CONVOY_OK || bytes == 0)
        return status;
    return t->device->ops->fill(t->device, *memory, CVY_POISON, bytes, NULL, why);
}

convoy_status cvy_trial_bind(cvy_trial *trial, const convoy_plan *plan, cvy_binding *binding,
                             cvy_reason *why)
{
    const convoy_tensors in = cvy_trial_inputs(trial);
    convoy_plan_details details = {.size = sizeof details};
    convoy_status status = convoy_plan_info(plan, &details);
    if (status != CONVOY_OK)
        return cvy_fail(why, status, "%s", convoy_last_error());
    cvy_binding b = {plan, cvy_run_args_of(&in), in.w, trial->device, trial->heap};
    b.args.workspace_bytes = details.workspace_bytes;
    void *packed = NULL;
    status = allocate_poisoned(trial, details.packed_bytes, CONVOY_PACKED_ALIGNMENT, &packed, why);
    b.args.packed = packed;
    if (status == CONVOY_OK)
        status = allocate_poisoned(trial, details.workspace_bytes, 1, &b.args.workspace, why);
    if (status == CONVOY_OK && packed)
        status = cvy_pack(plan, in.w, packed, NULL, why);
    if (status == CONVOY_OK)
        status = trial->device->ops->synchronize(trial->device, NULL, why);
    if (status != CONVOY_OK)
        cvy_trial_unbind(&b);
    *binding = b;
    return status;
}

void cvy_trial_unbind(cvy_binding *binding)
{
    release(binding->device, binding->heap, (void *)binding->args.packed);
    release(binding->device, binding->heap, binding->args.workspace);
    *binding = (cvy_binding){0};
}

convoy_status cvy_binding_run(void *binding, void *stream, cvy_reason *why)
{
    const cvy_binding *b = binding;
    convoy_run_args args = b->args;
    args.stream = stream;
    return cvy_run(b->plan, &args, why);
}

convoy_status cvy_binding_step(void *binding, void *stream, cvy_reason *why)
{
    const cvy_binding *b = binding;
    const convoy_status status = b->plan->core.given.pass == CONVOY_PASS_DX
                                     ? cvy_pack(b->plan, b->w, (void *)b->args.packed, stream, why)
                                     : CONVOY_OK;
    return status == CONVOY_OK ? cvy_binding_run(binding, stream, why) : status;
}

/* --------------------------------------------------------------------------------- judging */

convoy_status cvy_trial_poison(cvy_trial *trial, cvy_reason *why)
{
    const cvy_device *d = trial->device;
    convoy_status status = CONVOY_OK;
    for (cvy_operand_id id = CVY_INPUT_OPERANDS; id < CVY_OPERANDS && status == CONVOY_OK; id++) {
        const buffer *b = &trial->buffers[id];
        if (b->bytes > 0)
            status = d->ops->fill(d, b->device, CVY_POISON, b->bytes, NULL, why);
    }
    return status;
}

convoy_status cvy_trial_fetch(cvy_trial *trial, cvy_reason *why)
{
    convoy_status status = CONVOY_OK;
    for (int id = CVY_INPUT_OPERANDS; id < CVY_OPERANDS && status == CONVOY_OK; id++)
        status = transfer(trial, id, CVY_TO_HOST, why);
    return status != CONVOY_OK ? status : trial->device->ops->synchronize(trial->device, NULL, why);
}

cvy_verdict cvy_trial_verdict(const cvy_trial *trial, const cvy_accuracy *accuracy)
{
    const cvy_reference *r = &trial->reference;
    cvy_nearby nearby = {0};
    const cvy_tolerance tolerance = {*accuracy, trial->data.facts, &trial->weighting, &nearby};
    cvy_verdict verdict = {.error_over_bound = INFINITY};
    if (!cvy_math_admits(&r->problem, accuracy, &verdict.finding))
        return verdict;
    if (accuracy->foreign && accuracy->gain > 0 &&
        cvy_nearby_create(r, accuracy->reach, &nearby, &verdict.finding) != CONVOY_OK)
        return verdict;
    verdict = cvy_judge(r, &trial->sample, &tolerance, cvy_trial_output(trial), &trial->pool);
    cvy_judge_summaries(r, &tolerance, &trial->pool, &verdict);
    cvy_nearby_destroy(&nearby);
    return verdict;
}

convoy_status cvy_trial_run(cvy_trial *trial, cvy_binding *binding, cvy_reason *why)
{
    const cvy_device *device = trial->device;
    const buffer *y = &trial->buffers[CVY_OPERAND_Y];
    convoy_status status = cvy_trial_poison(trial, why);
    if (status == CONVOY_OK && y->bytes > 0 && binding->args.residual == y->device)
        status = device->ops->copy(device, y->device, trial->buffers[CVY_OPERAND_RESIDUAL].device,
                                   y->bytes, CVY_WITHIN_DEVICE, NULL, why);
    if (status == CONVOY_OK)
        status = cvy_binding_run(binding, NULL, why);
    return status == CONVOY_OK ? cvy_trial_fetch(trial, why) : status;
}

convoy_status cvy_trial_judge(cvy_trial *trial, cvy_binding *binding, cvy_verdict *verdict,
                              cvy_reason *why)
{
    const convoy_status status = cvy_trial_run(trial, binding, why);
    if (status == CONVOY_OK)
        *verdict = cvy_trial_verdict(trial, &binding->plan->core.candidate.accuracy);
    return status;
}
