/* A problem with seeded data, on which plans are run and judged. */
#ifndef CVY_CHECK_TRIAL_H
#define CVY_CHECK_TRIAL_H

#include "check/data.h"
#include "check/judge.h"
#include "dispatch/plan.h"

/* Where a device's buffers come from, so that tests can put guard pages around them. Alignment is
 * the least that the buffer needs. */
typedef struct cvy_heap {
    void *(*allocate)(void *self, size_t bytes, size_t alignment); /* NULL: out of memory */
    void (*release)(void *self, void *memory);
    void *self;
} cvy_heap;

typedef struct cvy_trial_options {
    cvy_data_kind kind;
    uint64_t seed;
    int64_t budget;       /* products that the reference may compute; 0: a few million */
    const cvy_heap *heap; /* NULL: the device's. It must outlive the trial and its bindings. */
    const cvy_pool *pool; /* for work on the host. NULL: a CPU's own, or a thread for each core */
    /* If set, changes the seeded data, and its facts, before anything reads them. */
    void (*adjust)(cvy_data *data, const convoy_problem *normal, const void *argument);
    const void *adjustment;
} cvy_trial_options;

typedef struct cvy_trial cvy_trial;

/* Makes the inputs on the host, and copies them to the device. `normal` is from cvy_normalise(). */
convoy_status cvy_trial_create(const convoy_problem *normal, const cvy_device *device,
                               cvy_data_kind kind, uint64_t seed, cvy_trial **trial,
                               cvy_reason *why);
convoy_status cvy_trial_create_with(const convoy_problem *normal, const cvy_device *device,
                                    const cvy_trial_options *options, cvy_trial **trial,
                                    cvy_reason *why);
void cvy_trial_destroy(cvy_trial *trial);

/* A plan with its own packed weights and workspace, and the trial's tensors. */
typedef struct cvy_binding {
    const convoy_plan *plan;
    convoy_run_args args;
    const void *w; /* on the device */
    const cvy_device *device;
    const cvy_heap *heap;
} cvy_binding;

convoy_status cvy_trial_bind(cvy_trial *trial, const convoy_plan *plan, cvy_binding *binding,
                             cvy_reason *why);
/* Takes a zeroed binding too. */
void cvy_trial_unbind(cvy_binding *binding);

/* A cvy_work whose argument is a binding. */
convoy_status cvy_binding_run(void *binding, void *stream, cvy_reason *why);
/* The work to time. A gradient's weights change with every step, so it packs them first. */
convoy_status cvy_binding_step(void *binding, void *stream, cvy_reason *why);

/* Poisons the results, runs the plan once and fetches them. If binding->args.residual has been set
 * to args.y, y starts as the residual instead. */
convoy_status cvy_trial_run(cvy_trial *trial, cvy_binding *binding, cvy_reason *why);

/* Also holds the result against the reference, whose values the trial computes once. A candidate
 * that claims more error than `math` admits fails. */
convoy_status cvy_trial_judge(cvy_trial *trial, cvy_binding *binding, cvy_verdict *verdict,
                              cvy_reason *why);

/* The steps of cvy_trial_judge(), for work that is not a plan's. */
convoy_status cvy_trial_poison(cvy_trial *trial, cvy_reason *why);
convoy_status cvy_trial_fetch(cvy_trial *trial, cvy_reason *why);
cvy_verdict cvy_trial_verdict(const cvy_trial *trial, const cvy_accuracy *accuracy);

/* All tensors on the device, and the main result among them: y, dx or dw. */
convoy_tensors cvy_trial_inputs(const cvy_trial *trial);
void *cvy_trial_y(const cvy_trial *trial);

/* The tensors on the host, with the results as last fetched. */
const cvy_reference *cvy_trial_reference(const cvy_trial *trial);
const void *cvy_trial_output(const cvy_trial *trial);
const cvy_data_facts *cvy_trial_facts(const cvy_trial *trial);
const cvy_pool *cvy_trial_pool(const cvy_trial *trial);
uint64_t cvy_trial_digest(const cvy_trial *trial);

#endif
